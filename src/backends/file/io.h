/* An I/O: one stretch of a file, and the memory that it moves to or from. */
#pragma once

#include "engines/storage/carrier.h"
#include "engines/storage/open_file.h"

#include <sys/uio.h>

#define TOW_IO_BYTES TOW_MIB

enum {
    TOW_IO_VECTORS = 128
};

struct tow_io {
    struct tow_chain node;
    struct tow_detour detour;
    struct tow_file_part *part;
    struct tow_op *op;
    struct tow_file *file;
    const struct tow_region *memory; /* NULL if it spans several regions, as only host memory may */
    bool writes;
    bool syncs;             /* it moves nothing, and makes the file durable */
    bool fragile;           /* some of its memory may raise SIGBUS; see struct tow_facts */
    struct tow_slice slice; /* counts positions in the op's order, if the op has an order */

    /* What is left: `size` bytes at `offset` in the file, and `count` vectors from `next`. */
    uint64_t offset, size;
    uint64_t failed_bytes; /* what was left when it failed */
    struct iovec *next;
    unsigned count;
    struct iovec vectors[TOW_IO_VECTORS];
};

static inline struct tow_io *tow_io_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_io, node);
}

/* Fills `io` with the part's next blocks that are adjacent in its file, and advances the cursor.
 * The I/O is empty if those blocks are. For a part with no more blocks, `io` becomes its sync. */
void tow_io_cut(struct tow_io *io, struct tow_file_part *part);

/* Whether what is left is aligned as O_DIRECT needs. */
bool tow_io_aligned(const struct tow_io *io);

/* Records that `size` more bytes have moved. */
void tow_io_advance(struct tow_io *io, uint64_t size);

/* Reads what is in the page cache, without waiting for a device. It reports no error. */
void tow_io_try(struct tow_io *io);

/* Blocks until all is moved, whatever its alignment. Only for threads that take no signals, since a
 * size limit raises SIGXFSZ. */
tow_status tow_io_run(struct tow_io *io);

/* Runs a batch whose I/Os all go in one direction and together fit a stage. `run` does one I/O: it
 * blocks, and records that I/O's failure itself. This function fails if a GPU copy fails, and then
 * no I/O of the batch can be trusted. */
tow_status tow_io_run_staged(struct tow_chain *batch, void (*run)(struct tow_io *io, void *arg),
                             void *arg);

/* Whether file order is likely to save more than the sorting costs. It takes constant time. */
bool tow_order_pays(const struct tow_op *op);

/* Returns the pairs' indices in file order, from malloc. NULL if the pairs are in file order
 * already, or if memory is short. */
uint32_t *tow_order_make(const struct tow_plan *plan);
