#include "memory/adoption.h"

#include "base/os.h"

#include <unistd.h>

/* Held for writing while pages move, and for reading by other registrations of host memory. */
static pthread_rwlock_t moving = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_mutex_t residents_lock = PTHREAD_MUTEX_INITIALIZER;
static TOW_CHAIN(residents);

static void start_afresh(void)
{
    tow_rwlock_init(&moving);
    pthread_mutex_init(&residents_lock, NULL);
    tow_chain_init(&residents);
}
TOW_AFTER_FORK(start_afresh)

void tow_resident_join(struct tow_resident *resident, struct tow_table *table)
{
    resident->table = table;
    pthread_mutex_lock(&residents_lock);
    tow_chain_append(&residents, &resident->node);
    pthread_mutex_unlock(&residents_lock);
}

void tow_resident_leave(struct tow_resident *resident)
{
    pthread_mutex_lock(&residents_lock);
    tow_chain_remove(&resident->node);
    pthread_mutex_unlock(&residents_lock);
}

struct span {
    uint64_t start, end;
};

/* Of the regions that overlap `span`, the one that starts first; or the span's end, empty. */
static struct span first_region_in(struct span span)
{
    struct span first = {span.end, span.end};
    pthread_mutex_lock(&residents_lock);
    tow_chain_each (node, &residents) {
        struct tow_table *table = TOW_CONTAINER(node, struct tow_resident, node)->table;
        pthread_rwlock_rdlock(&table->lock);
        const struct tow_range *range =
            tow_ranges_first_overlapping(&table->ranges[TOW_MEM_HOST], 0, span.start, span.end);
        if (range && range->start < first.start)
            first = (struct span){range->start, range->end};
        pthread_rwlock_unlock(&table->lock);
    }
    pthread_mutex_unlock(&residents_lock);
    return first;
}

static void adopt(struct span span)
{
    if (span.start < span.end && first_region_in(span).start == span.end)
        tow_device_of(TOW_MEM_HOST)->adopt(span.start, span.end);
}

static void disown(struct span span)
{
    while (span.start < span.end) {
        struct span kept = first_region_in(span);
        if (span.start < kept.start)
            tow_device_of(TOW_MEM_HOST)->disown(span.start, kept.start);
        span.start = kept.end;
    }
}

/* Joins ranges that meet at a page boundary, since some callers register a pool page by page. */
static void gather(struct span *span, struct span next, void (*act)(struct span))
{
    if (next.start == span->end && next.start % (uint64_t)getpagesize() == 0) {
        span->end = next.end;
        return;
    }
    act(*span);
    *span = next;
}

static void each_span(const struct tow_runs *blocks, void (*act)(struct span))
{
    struct span span = {0};
    size_t hint = 0;
    for (uint32_t i = 0; i < blocks->blocks; i++) {
        tow_block block = tow_runs_block(blocks, i, &hint);
        gather(&span, (struct span){block.address, block.address + block.length}, act);
    }
    act(span);
}

void tow_adoption_begin(tow_memory type, const struct tow_runs *wanted)
{
    if (type == TOW_MEM_HOST)
        (wanted ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&moving);
    if (wanted)
        each_span(wanted, adopt);
}

void tow_adoption_end(tow_memory type, const struct tow_runs *unwanted)
{
    if (unwanted)
        each_span(unwanted, disown);
    if (type == TOW_MEM_HOST)
        pthread_rwlock_unlock(&moving);
}

static bool is_adopted(const struct tow_region *region)
{
    return region->type == TOW_MEM_HOST && !region->facts.anonymous &&
           tow_device_of(TOW_MEM_HOST)->has_adopted(region->range.start, region->range.end);
}

static int by_address(const void *a, const void *b)
{
    const struct tow_region *const *first = a, *const *second = b;
    return tow_compare({(*first)->range.start, (*second)->range.start});
}

void tow_adoption_release(struct tow_region **regions, size_t count)
{
    bool any_adopted = false;
    for (size_t i = 0; !any_adopted && i < count; i++)
        any_adopted = is_adopted(regions[i]);
    if (!any_adopted)
        return;
    qsort(regions, count, sizeof(struct tow_region *), by_address);
    struct span span = {0};
    pthread_rwlock_wrlock(&moving);
    for (size_t i = 0; i < count; i++) {
        if (regions[i]->adopts && is_adopted(regions[i]))
            gather(&span, (struct span){regions[i]->range.start, regions[i]->range.end}, disown);
    }
    disown(span);
    tow_device_of(TOW_MEM_HOST)->disown(0, 0); /* for what was unmapped under another region */
    pthread_rwlock_unlock(&moving);
}
