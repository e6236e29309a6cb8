/* Spare blocks of memory of one size. They let a post get by without allocating. The owner's lock
 * guards a stock. */
#pragma once

#include "base/util.h"

struct tow_stock {
    size_t size;  /* of each block */
    size_t keeps; /* the most spare blocks; any more are freed */
    size_t count;
    void *first; /* each spare block starts with a pointer to the next */
};

/* A block with any content. It allocates only if the stock is empty, and may then give NULL. */
void *tow_stock_take(struct tow_stock *stock);

/* Takes a block back. */
void tow_stock_give(struct tow_stock *stock, void *block);

/* Allocates until there are `count` spare blocks, or memory is short. */
void tow_stock_fill(struct tow_stock *stock, size_t count);

/* Frees the spare blocks. */
void tow_stock_clear(struct tow_stock *stock);
