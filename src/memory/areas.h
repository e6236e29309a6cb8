/* The areas of a scope (towline/scope.h), as callers describe them. */
#pragma once

#include "lists/runs.h"
#include "spi/domain.h"

/* Checks an area, and gives the range from its first byte to its last. */
tow_status tow_area_measure(const tow_area *area, tow_block *bounds);

/* Makes the pattern of an area that has been measured, with malloc. NULL if it has no repeats. */
tow_status tow_area_pattern(const tow_area *area, struct tow_pattern **pattern);

/* Others may be writing to the gaps of an area, so one that has any is never adopted. */
static inline bool tow_area_is_adoptable(const tow_area *area)
{
    return area->type == TOW_MEM_HOST && !area->repeat_count;
}

/* Lists the blocks of the adoptable areas. On success the caller has a reference. */
tow_status tow_areas_adoptable(const tow_area *areas, size_t count, struct tow_runs **blocks);
