/* The regions of one agent or one peer, indexed by address. The table holds a reference to each.
 * Callers take its lock: for writing to change it, for reading otherwise. */
#pragma once

#include "spi/transport.h"

#include <pthread.h>

enum {
    TOW_MEMORY_TYPES = TOW_MEM_FILE + 1
};

struct tow_table {
    pthread_rwlock_t lock;
    struct tow_ranges ranges[TOW_MEMORY_TYPES];
    size_t count;
    _Atomic uint64_t deaths; /* advances after any region is marked dead */
    atomic_bool choosy;      /* it has held a region that some backends must not serve */
    bool remote;             /* may hold regions that their owner has deregistered */
};

/* An array of regions. */
struct tow_regions {
    struct tow_region **at;
    size_t count, capacity;
};

bool tow_regions_push(struct tow_regions *regions, struct tow_region *region);

/* Drops a reference to each region and frees the array. */
void tow_regions_release(struct tow_regions *regions);

/* The block must not wrap. Whatever keys are left at the end go to their domain's release(). */
struct tow_region *tow_region_create(tow_memory type, const tow_block *block);

/* Creates a region and appends it, so that the array holds its only reference. */
tow_status tow_regions_add_new(struct tow_regions *regions, tow_memory type, const tow_block *block,
                               struct tow_region **region);

static inline struct tow_region *tow_region_of(struct tow_range *range)
{
    return range ? TOW_CONTAINER(range, struct tow_region, range) : NULL;
}

void tow_table_init(struct tow_table *table, bool remote);
void tow_table_clear(struct tow_table *table);
void tow_table_destroy(struct tow_table *table);

void tow_table_insert(struct tow_table *table, struct tow_region *region);
/* If the table is empty, inserts the first regions, for as long as they are in order and do not
 * overlap. That is much quicker than one by one. Returns how many. */
size_t tow_table_fill(struct tow_table *table, const struct tow_regions *regions);
/* Marks the region dead, and keeps it in the table. */
void tow_table_kill(struct tow_table *table, struct tow_region *region);
/* Marks the region dead, and drops it from the table. */
void tow_table_remove(struct tow_table *table, struct tow_region *region);

/* The best live region that holds the block and is in no scope, or NULL. */
struct tow_region *tow_table_find(const struct tow_table *table, tow_memory type,
                                  const tow_block *block);

/* The first region that is exactly `block`, and that `visit` accepts unless that is NULL. */
struct tow_region *tow_table_match(const struct tow_table *table, tow_memory type,
                                   const tow_block *block,
                                   bool (*visit)(struct tow_region *, void *), void *arg);

/* A region that overlaps `region` and has a serial below `serial`, other than itself, or NULL. */
struct tow_region *tow_table_overlap(const struct tow_table *table, const struct tow_region *region,
                                     uint64_t serial);

/* Appends all regions, by type and address, without taking references. */
bool tow_table_list(const struct tow_table *table, struct tow_regions *regions);

/* See check() in struct tow_services. */
tow_status tow_table_check(const struct tow_table *table, struct tow_access *access);
