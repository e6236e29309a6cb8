/* Requests are counted by their peer, under the lock that ends them anyway, so that threads with
 * different peers share nothing. */
#pragma once

#include "spi/transport.h"
#include "towline/metrics.h"

struct tow_bounds {
    size_t count;
    uint64_t ns[TOW_BOUNDS_MAX]; /* the upper ends of a histogram's buckets, ascending */
};

struct tow_counts {
    tow_traffic traffic[TOW_ROUTES_MAX][2];
};

static inline void tow_histogram_add(tow_histogram *histogram, const struct tow_bounds *bounds,
                                     uint64_t ns)
{
    size_t bucket = 0;
    while (bucket < bounds->count && ns > bounds->ns[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_ns += ns;
    histogram->last_ns = ns;
}

void tow_counts_add(struct tow_counts *to, const struct tow_counts *from);
