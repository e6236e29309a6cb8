/* A tile is a box of elements that has a place in memory on each of two sides. */
#pragma once

#include "tensors/catalog.h"

enum tow_tile_side {
    TOW_NEAR, /* the local side of a request */
    TOW_FAR
};

struct tow_axis {
    uint64_t count;
    int64_t stride[2]; /* in bytes, by side */
};

struct tow_tile {
    const struct tow_entry *entry[2]; /* whose elements they are: ours, and the party's */
    int64_t start[2];                 /* the offset of the first element, by side */
    size_t rank;
    struct tow_axis axes[TOW_RANK_MAX];
};

/* The bytes of the struct that are in use. */
static inline size_t tow_tile_size(const struct tow_tile *tile)
{
    return offsetof(struct tow_tile, axes) + tile->rank * sizeof(struct tow_axis);
}

static inline uint64_t tow_tile_elements(const struct tow_tile *tile)
{
    uint64_t count = 1;
    for (size_t i = 0; i < tile->rank; i++)
        count *= tile->axes[i].count;
    return count;
}

/* Rearranges the axes so that the `side` is walked forwards, with its widest stride first, and so
 * that they are as few as can be. Each element keeps its two places. */
void tow_tile_sort(struct tow_tile *tile, enum tow_tile_side side);

/* Gives the `side` new places with no gap, from offset `start` on. They keep their order. */
void tow_tile_pack(struct tow_tile *tile, enum tow_tile_side side, uint64_t start);

/* Gives the `side` of a tile the places that `from`, which has the same axes, has on `from_side`.
 */
void tow_tile_take_side(struct tow_tile *tile, enum tow_tile_side side, const struct tow_tile *from,
                        enum tow_tile_side from_side);

/* Steps `index` through all the axes but those whose bit is in `fixed`, and moves `offsets` along.
 * Both start as for the first element. Returns false after the last. */
bool tow_tile_step(const struct tow_tile *tile, unsigned fixed, uint64_t *index, int64_t *offsets);

/* How a sorted tile falls into tow_rows, if its items are of one size on both sides. */
struct tow_ruling {
    uint64_t length;     /* of a row */
    struct tow_axis run; /* along which one tow_rows goes */
    unsigned fixed;      /* bits: the axes that those two stand for */
    uint64_t runs;       /* how many tow_rows it takes */
};

struct tow_ruling tow_tile_rule(const struct tow_tile *tile);

/* The two sides of a request. Starts zeroed. */
struct tow_row_lists {
    tow_rows *at[2];
    size_t count, capacity[2];
    uint64_t blocks;
};

/* Appends a tile that has no negative stride, and whose sides lie in these `areas`. */
tow_status tow_row_lists_add(struct tow_row_lists *lists, const struct tow_tile *tile,
                             const struct tow_ruling *ruling, const uint32_t areas[2]);

/* Makes a request of the lists, and empties them. */
tow_status tow_row_lists_request(struct tow_row_lists *lists, tow_direction direction,
                                 tow_scope *const scopes[2], const tow_memory types[2],
                                 tow_request **request);

void tow_row_lists_destroy(struct tow_row_lists *lists);
