#include "engines/storage/stock.h"

void *tow_stock_take(struct tow_stock *stock)
{
    void **block = stock->first;
    if (!block)
        return malloc(stock->size);
    stock->first = *block;
    stock->count--;
    return block;
}

void tow_stock_give(struct tow_stock *stock, void *block)
{
    if (stock->count >= stock->keeps) {
        free(block);
        return;
    }
    *(void **)block = stock->first;
    stock->first = block;
    stock->count++;
}

void tow_stock_fill(struct tow_stock *stock, size_t count)
{
    for (void *block; stock->count < tow_min(count, stock->keeps) && (block = malloc(stock->size));)
        tow_stock_give(stock, block);
}

void tow_stock_clear(struct tow_stock *stock)
{
    while (stock->first)
        free(tow_stock_take(stock));
}
