/* The blocks of a WRITE, sorted into the objects that they make up. */
#pragma once

#include "lists/plan.h"

/* What a store accepts. */
struct tow_object_limits {
    uint64_t bytes;   /* in an object */
    const char *rule; /* states `bytes` in a message */
    unsigned parts;   /* of an object */
};

/* A tile is a run of consecutive pairs of blocks that is contiguous in memory and in the object. */
struct tow_object_tile {
    const char *key; /* belongs to the object's region */
    uint64_t offset, length, local;
    uint32_t first, pairs;
    const struct tow_region *memory;
};

/* The tiles of a WRITE, sorted by key and then by offset. The owner frees `tiles`. */
struct tow_object_layout {
    struct tow_object_tile *tiles;
    size_t count, capacity;
    size_t taken; /* by tow_object_layout_take() */
    const struct tow_object_limits *limits;
};

/* One object of a layout, and the parts in which it is sent. An empty object has no part. */
struct tow_object_shape {
    const struct tow_object_tile *tiles;
    size_t tile_count;
    uint64_t size, part_size;
    unsigned parts;
};

/* Fails, with nothing to free, unless the blocks of each object cover it from offset 0 with no gap
 * or overlap, and it is within `limits`. */
tow_status tow_object_layout_make(const struct tow_plan *plan,
                                  const struct tow_object_limits *limits,
                                  struct tow_object_layout *layout);

/* Takes the next object; tiles must be left. Its parts have `part_size` bytes, or more if there
 * would be too many parts. */
struct tow_object_shape tow_object_layout_take(struct tow_object_layout *layout,
                                               uint64_t part_size);
