/* Uses a struct tow_ranges to find nodes by a number, which must be below UINT64_MAX. */
#pragma once

#include "base/ranges.h"

#include <stddef.h>

/* The number can be read back as `node->start`. Remove the node with tow_ranges_remove(). */
static inline void tow_index_insert(struct tow_ranges *index, struct tow_range *node,
                                    uint64_t number)
{
    *node = (struct tow_range){.start = number, .end = number + 1};
    tow_ranges_insert(index, node);
}

/* A node with this number, or NULL. */
static inline struct tow_range *tow_index_find(const struct tow_ranges *index, uint64_t number)
{
    return number == UINT64_MAX ? NULL : tow_ranges_first_covering(index, 0, number, number + 1);
}
