/* The registration cache: regions for memory that nobody registered. They serve only as the local
 * side of requests, so no peer ever reaches one. Each may be pinned in one domain. */
#pragma once

#include "memory/page_monitor.h"
#include "memory/registry.h"

struct tow_cache_settings {
    uint64_t alignment, regions, bytes, unreleased, overhead_ns;
};

struct tow_cache_counts {
    uint64_t hits, misses, evictions, invalidations;
    uint64_t regions, bytes, unreleased;
    bool watching;
};

struct tow_cache {
    struct tow_registry *registry;
    const struct tow_cache_settings *settings;
    struct tow_task cleaner;
    atomic_bool any_stale;

    pthread_mutex_t lock;
    struct tow_ranges index;
    struct tow_chain valid; /* the least recently used first */
    struct tow_chain stale;
    struct tow_cache_counts counts;
    struct tow_monitor_reader monitor;
    bool joined;
};

void tow_cache_init(struct tow_cache *cache, struct tow_registry *registry,
                    const struct tow_cache_settings *settings, struct tow_loop *loop,
                    struct tow_ref *owner);

/* Once no request is active, and before the backends close. */
void tow_cache_close(struct tow_cache *cache);

/* Gives a reference to a region that holds `block`, pinned in `domain` if that can be done. Memory
 * that cannot be kept gets a region of its own, which is never pinned and has `uses` 0. With `gaps`
 * the caller uses only parts of the block. */
tow_status tow_cache_get(struct tow_cache *cache, tow_memory type, const tow_block *block,
                         bool gaps, uint8_t domain, struct tow_region **region);

/* Marks as stale those of `regions` whose pages have changed. They may be any local regions. */
void tow_cache_refresh(struct tow_cache *cache, const struct tow_regions *regions);

/* Call this after dropping references to its regions. It takes no lock. */
void tow_cache_released(struct tow_cache *cache);

/* With `flush` it first drops all that is not in use, and makes the rest of host memory stale. */
struct tow_cache_counts tow_cache_count(struct tow_cache *cache, bool flush);
