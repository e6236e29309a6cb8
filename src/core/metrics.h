/* What an agent counts. Requests are counted by their peer, under the lock that ends them anyway,
 * so that threads with different peers share nothing. A peer that goes leaves its counts to the
 * agent.
 */
#ifndef TOW_CORE_METRICS_H
#define TOW_CORE_METRICS_H

#include "spi/transport.h"
#include "towline/metrics.h"

struct tow_counts {
    tow_traffic traffic[TOW_ROUTES_MAX][2];
};

struct tow_volume {
    _Atomic uint64_t total, last;
};

struct tow_totals {
    struct tow_counts departed; /* under the agent's peers_lock */
    _Atomic uint64_t errors[TOW_STATUS_COUNT];
    struct tow_volume registered, deregistered;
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

void tow_volume_add(struct tow_volume *volume, tow_memory type, const struct tow_runs *blocks);

#endif
