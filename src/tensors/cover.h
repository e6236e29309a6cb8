/* Cutting a box of indices into cells, such that each shard has all of a cell or none of it. */
#pragma once

#include "tensors/catalog.h"

/* The indices from `low` up to `high` in each dimension. */
struct tow_box {
    size_t rank;
    uint64_t low[TOW_RANK_MAX], high[TOW_RANK_MAX];
};

/* A party's shard. */
struct tow_shard {
    const uint64_t *offset, *shape;
    const struct tow_entry *entry;
    uint32_t party;
    bool casts; /* its dtype is not ours */
};

/* Whether a shard has any of a box that is not empty. */
static inline bool tow_shard_meets(const struct tow_shard *shard, const struct tow_box *box)
{
    bool meets = true;
    for (size_t i = 0; i < box->rank; i++)
        meets &= tow_max(shard->offset[i], box->low[i]) <
                 tow_min(shard->offset[i] + shard->shape[i], box->high[i]);
    return meets;
}

/* Gets a cell and the shards that have it, of which there are none in a gap. */
typedef tow_status (*tow_cell_visit)(void *arg, const struct tow_box *cell,
                                     const struct tow_shard *const *shards, size_t count);

/* Visits the cells of a box until one visit fails. Each shard meets the box. `shards` has room for
 * `count` more pointers for each dimension, and is rearranged. */
tow_status tow_cover(struct tow_box *box, const struct tow_shard **shards, size_t count,
                     tow_cell_visit visit, void *arg);
