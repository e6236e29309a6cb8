/* A model that has only been allocated has no pages yet, and faulting them in 4 KiB at a time is
 * slower than a disk. So a load has the kernel supply huge pages first. */
#pragma once

#include "tensors/tile.h"

/* For a tile whose near side is about to be filled, as is all the rest of its tensor. `area` is
 * where that is. It acts on the huge pages that start in the tile, lie in the tensor and seem to be
 * untouched. It changes neither their bytes nor the flags of their mapping, and may do nothing. */
void tow_huge_supply(const struct tow_tile *tile, tow_block area);
