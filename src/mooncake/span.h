/* A registered range. Mooncake's callers give bare addresses, so the type and the device of a range
 * are those of the span that holds it. Host and GPU memory never share an address. */
#pragma once

#include "towline/types.h"

/* The types of memory are TOW_MEM_HOST and TOW_MEM_CUDA. */
#define MC_TYPES 2

struct mc_span {
    uint64_t address, length, device;
    tow_memory type;
};

/* For sorting and searching spans that are not empty. Those that overlap count as equal. */
static inline int mc_span_compare(const void *left, const void *right)
{
    const struct mc_span *one = left, *other = right;
    if (one->address < other->address)
        return other->address - one->address < one->length ? 0 : -1;
    return one->address - other->address < other->length ? 0 : 1;
}

static inline bool mc_span_holds(const struct mc_span *span, uint64_t address, uint64_t length)
{
    return address >= span->address && length <= span->length &&
           address - span->address <= span->length - length;
}
