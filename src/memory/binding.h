/* A list of blocks, each tied to the region that holds it. */
#pragma once

#include "memory/cache.h"

struct tow_binding {
    struct tow_runs *runs;      /* the list's own, unless a run had to be split between regions */
    struct tow_regions regions; /* may be none, if every block is empty */
    uint32_t *region_of;
    bool borrows; /* it holds no reference to its regions */
};

/* Ties each run to a region of the table, whose lock it takes. On failure, release nothing. */
tow_status tow_bind(struct tow_table *table, tow_memory type, struct tow_runs *runs,
                    struct tow_binding *binding);

/* The same for the agent's own memory. What is in no region comes from the cache, for `domain`. */
tow_status tow_bind_cached(struct tow_cache *cache, uint8_t domain, tow_memory type,
                           struct tow_runs *runs, struct tow_binding *binding);

/* What binding needs of a scope's region. A plan may have rows in a million of those, and would
 * spend most of its time waiting for them to be read. */
struct tow_area_bounds {
    tow_block block;
    tow_memory type;
};

/* Ties rows to the regions of their areas, which the caller keeps for as long as the binding. */
tow_status tow_bind_rows(const struct tow_regions *areas, const struct tow_area_bounds *bounds,
                         tow_memory type, const tow_rows *rows, size_t count,
                         struct tow_binding *binding);

void tow_binding_release(struct tow_binding *binding);

static inline struct tow_side tow_binding_side(const struct tow_binding *binding, tow_memory type)
{
    return (struct tow_side){binding->runs,
                             binding->regions.at,
                             (uint32_t)binding->regions.count,
                             binding->region_of,
                             NULL,
                             type};
}
