/* A registered range. Mooncake's callers give bare addresses, so the type and the device of a range
 * are those of the estate that holds it. Host and GPU memory never share an address. */
#pragma once

#include "towline/types.h"

/* The types of memory are TOW_MEM_HOST and TOW_MEM_CUDA. */
#define MC_TYPES 2

struct mc_estate {
    uint64_t address, length, device;
    tow_memory type;
};

/* For sorting and searching estates that are not empty. Those that overlap count as equal. */
static inline int mc_estate_compare(const void *left, const void *right)
{
    const struct mc_estate *one = left, *other = right;
    if (one->address < other->address)
        return other->address - one->address < one->length ? 0 : -1;
    return one->address - other->address < other->length ? 0 : 1;
}

static inline bool mc_estate_holds(const struct mc_estate *estate, uint64_t address,
                                   uint64_t length)
{
    return address >= estate->address && length <= estate->length &&
           address - estate->address <= estate->length - length;
}
