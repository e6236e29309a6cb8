/* The packer gathers tiles into legs. For each party it keeps one leg of each sort open. */
#pragma once

#include "tensors/leg.h"

struct tow_packer {
    const struct tow_order *order;
    struct tow_legs *legs;
    struct tow_bin **bins;   /* by party, each a short list */
    struct tow_reads *reads; /* by party, in place of bins; NULL until one is a checkpoint */
};

/* The packer must be ended even if this fails. */
tow_status tow_packer_begin(struct tow_packer *packer, const struct tow_order *order,
                            struct tow_legs *legs);

/* Adds a tile of the tensor `root`, which it may rearrange. `casts` says that the dtypes differ. */
tow_status tow_packer_add(struct tow_packer *packer, uint32_t party, uint32_t root,
                          struct tow_tile *tile, bool casts);

/* Finishes the open legs, unless `status` is a failure, and returns the outcome. */
tow_status tow_packer_end(struct tow_packer *packer, tow_status status);
