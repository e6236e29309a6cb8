/* The blocks of a WRITE, put in the order of the objects that they tile. */
#ifndef TOW_BACKENDS_S3_LAYOUT_H
#define TOW_BACKENDS_S3_LAYOUT_H

#include "lists/plan.h"

/* Consecutive pairs that are contiguous on both sides. */
struct tow_s3_tile {
    const char *key; /* the region's */
    uint64_t offset, length, local;
    uint32_t first, pairs;
    const struct tow_region *memory;
};

/* Sorted by key, then offset. The owner frees `tiles`. */
struct tow_s3_layout {
    struct tow_s3_tile *tiles;
    size_t count, capacity;
};

/* Fails, with nothing to free, unless the blocks of each object tile it from 0. */
tow_status tow_s3_layout_make(const struct tow_plan *plan, struct tow_s3_layout *layout);

#endif
