/* Confirms the provisional facts of one of the agent's own regions (see glance() in spi/device.h).
 *
 * Until then the region counts as fragile, which is safe but slow. Whatever leads to a transfer
 * confirms the region first: exporting it, binding blocks to it, and checking a peer's access. So
 * no transfer sees its facts change. */
#pragma once

#include "spi/domain.h"

/* The values of a region's `doubt`. */
enum {
    TOW_CONFIRMED,
    TOW_UNCONFIRMED,
    TOW_BEING_CONFIRMED
};

void tow_region_confirm_slowly(struct tow_region *region);

/* Any thread may call it, under any lock. The first call makes a few system calls. */
static inline void tow_region_confirm(struct tow_region *region)
{
    if (atomic_load_explicit(&region->doubt, memory_order_acquire) != TOW_CONFIRMED)
        tow_region_confirm_slowly(region);
}
