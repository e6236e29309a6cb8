/* Copying a tile within host memory, in any order of its elements and with a cast. */
#pragma once

#include "tensors/tile.h"

/* Whether the two entries have the same dtype. */
static inline bool tow_dtypes_agree(const struct tow_entry *a, const struct tow_entry *b)
{
    return a->item_size == b->item_size && strcmp(a->dtype, b->dtype) == 0;
}

/* Whether an entry has one of the dtypes that can be cast to each other. */
bool tow_dtype_casts(const struct tow_entry *entry);

/* Fills the side `to` of a tile from the other. `bases` are what its offsets count from, by side.
 * It rearranges the tile. */
void tow_convert(struct tow_tile *tile, enum tow_tile_side to, char *const bases[2]);
