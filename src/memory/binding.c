#include "memory/binding.h"

#include "memory/confirm.h"

struct binder {
    struct tow_table *table;
    struct tow_cache *cache; /* if set, the table is not locked */
    uint8_t domain;
    tow_memory type;
    const struct tow_runs *source;
    struct tow_binding *binding;
    size_t bound, region_of_capacity;
    struct tow_region *region; /* of the last run */
    uint32_t region_index;
    uint32_t *seen; /* open addressing: an index into the binding's regions, plus one */
    size_t seen_size;
};

static uint32_t *seen_slot(const struct binder *binder, const struct tow_region *region)
{
    size_t mask = binder->seen_size - 1;
    size_t at = ((uintptr_t)region * UINT64_C(0x9e3779b97f4a7c15) >> 32) & mask;
    while (binder->seen[at] && binder->binding->regions.at[binder->seen[at] - 1] != region)
        at = (at + 1) & mask;
    return &binder->seen[at];
}

static bool switch_region(struct binder *binder, struct tow_region *region)
{
    struct tow_regions *regions = &binder->binding->regions;
    if (regions->count * 2 >= binder->seen_size) {
        free(binder->seen);
        binder->seen_size = tow_max(16, binder->seen_size * 4);
        binder->seen = calloc(binder->seen_size, sizeof(*binder->seen));
        if (!binder->seen)
            return false;
        for (size_t i = 0; i < regions->count; i++)
            *seen_slot(binder, regions->at[i]) = (uint32_t)i + 1;
    }
    uint32_t *slot = seen_slot(binder, region);
    if (!*slot) {
        if (!tow_regions_push(regions, region))
            return false;
        tow_ref_get(&region->ref);
        tow_region_confirm(region);
        *slot = (uint32_t)regions->count;
    }
    binder->region = region;
    binder->region_index = *slot - 1;
    return true;
}

/* Whether no other region could offer more. What is denied to peers does not bind the owner. */
static bool has_all_rights(const struct binder *binder, const struct tow_region *region)
{
    return region->facts.writable && !(region->denies && binder->table && binder->table->remote);
}

static bool holds(const struct binder *binder, const struct tow_region *region,
                  const struct tow_run *run)
{
    return region && has_all_rights(binder, region) && region->device == run->device &&
           run->address >= region->range.start && run->address <= region->range.end &&
           run->length <= region->range.end - run->address;
}

/* Blocks that fill at least a quarter of their span are cached as one range. */
static struct tow_region *cache_span(struct binder *binder, const struct tow_run *run,
                                     uint64_t start, uint64_t end, uint64_t blocks)
{
    struct tow_region *region = NULL;
    if (blocks > 1 && end > start && (end - start) / 4 / blocks <= run->length)
        tow_cache_get(binder->cache, binder->type, &(tow_block){start, end - start, run->device},
                      end - start != blocks * run->length, binder->domain, &region);
    if (region && !region->facts.writable) {
        tow_ref_put(&region->ref);
        return NULL;
    }
    return region;
}

static tow_status find_cached(struct binder *binder, const struct tow_run *run)
{
    tow_block block = tow_run_block(run, run->first);
    pthread_rwlock_rdlock(&binder->table->lock);
    struct tow_region *region = tow_table_find(binder->table, binder->type, &block);
    if (region)
        tow_ref_get(&region->ref);
    pthread_rwlock_unlock(&binder->table->lock);
    const struct tow_runs *all = binder->source;
    if (!region && !binder->region && !all->many_devices)
        region = cache_span(binder, run, all->low, all->high, all->blocks);
    uint64_t last = tow_run_block(run, run->first + run->count - 1).address;
    if (!region && last + run->length >= last)
        region = cache_span(binder, run, run->address, last + run->length, run->count);
    tow_status status =
        region ? TOW_OK
               : tow_cache_get(binder->cache, binder->type, &block, false, binder->domain, &region);
    if (status != TOW_OK)
        return tow_fail(status, "block %u: %s", run->first, tow_last_error());
    status = switch_region(binder, region) ? TOW_OK : tow_fail_memory();
    tow_ref_put(&region->ref);
    return status;
}

static tow_status find_region(struct binder *binder, const struct tow_run *run)
{
    if (holds(binder, binder->region, run))
        return TOW_OK;
    if (binder->cache)
        return find_cached(binder, run);
    tow_block block = tow_run_block(run, run->first);
    struct tow_region *region = tow_table_find(binder->table, binder->type, &block);
    if (region)
        return switch_region(binder, region) ? TOW_OK : tow_fail_memory();
    if (block.address + block.length < block.address)
        return tow_fail(TOW_ERR_INVALID, "the end of block %u (%#lx, %lu bytes) overflows",
                        run->first, block.address, block.length);
    return tow_fail(TOW_ERR_NOT_REGISTERED,
                    "block %u (%#lx, %lu bytes, device %lu) lies in no registered %s region",
                    run->first, block.address, block.length, block.device,
                    tow_memory_name(binder->type));
}

/* From the first split on, the binding needs runs of its own. */
static bool take_own_runs(struct binder *binder)
{
    struct tow_runs *own = tow_runs_create();
    if (!own)
        return false;
    tow_ref_put(&binder->binding->runs->ref);
    binder->binding->runs = own;
    if (tow_runs_reserve(own, binder->bound, 0) != TOW_OK)
        return false;
    for (size_t i = 0; i < binder->bound; i++)
        tow_runs_append(own, binder->source->at[i]);
    return true;
}

static bool record(struct binder *binder, struct tow_run part, bool split)
{
    struct tow_binding *binding = binder->binding;
    if (split && binding->runs == binder->source && !take_own_runs(binder))
        return false;
    if (binding->runs != binder->source) {
        if (tow_runs_reserve(binding->runs, 1, 0) != TOW_OK)
            return false;
        tow_runs_append(binding->runs, part);
    }
    if (binder->bound == binder->region_of_capacity &&
        !tow_grow(&binding->region_of, &binder->region_of_capacity,
                  tow_max(binder->bound + 1, binder->source->count), sizeof(uint32_t)))
        return false;
    binding->region_of[binder->bound++] = binder->region_index;
    return true;
}

/* An empty block of memory needs no region, and an empty tensor's address is 0. No byte of it is
 * ever touched, so it is counted with the region of the block before it, or else the first one. */
static bool is_nowhere(const struct binder *binder, const struct tow_run *run)
{
    if (run->length || tow_is_storage(binder->type))
        return false;
    tow_block block = tow_run_block(run, run->first);
    if (binder->cache)
        pthread_rwlock_rdlock(&binder->table->lock);
    bool found = tow_table_find(binder->table, binder->type, &block);
    if (binder->cache)
        pthread_rwlock_unlock(&binder->table->lock);
    return !found;
}

static tow_status bind_run(struct binder *binder, struct tow_run run)
{
    while (run.count) {
        if (is_nowhere(binder, &run))
            return record(binder, run, false) ? TOW_OK : tow_fail_memory();
        tow_status status = find_region(binder, &run);
        if (status != TOW_OK)
            return status;
        struct tow_run part = run;
        uint64_t room = binder->region->range.end - run.address - run.length;
        if (run.count > 1 && run.stride)
            part.count = (uint32_t)tow_min(run.count, room / run.stride + 1);
        if (!record(binder, part, part.count < run.count))
            return tow_fail_memory();
        run.address += part.count * run.stride;
        run.first += part.count;
        run.count -= part.count;
    }
    return TOW_OK;
}

static tow_status bind_all(struct binder *binder)
{
    const struct tow_runs *runs = binder->source;
    if (runs->count && !runs->many_devices && !binder->cache) {
        tow_block bounds = {runs->low, runs->high - runs->low, runs->at[0].device};
        struct tow_region *region = tow_table_find(binder->table, binder->type, &bounds);
        if (region && has_all_rights(binder, region) && runs->high != UINT64_MAX)
            return switch_region(binder, region) ? TOW_OK : tow_fail_memory();
    }
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < runs->count; i++)
        status = bind_run(binder, runs->at[i]);
    return status;
}

static tow_status bind_with(struct binder binder, struct tow_runs *runs,
                            struct tow_binding *binding)
{
    tow_ref_get(&runs->ref);
    *binding = (struct tow_binding){.runs = runs};
    binder.source = runs;
    binder.binding = binding;
    tow_status status = bind_all(&binder);
    free(binder.seen);
    if (status != TOW_OK)
        tow_binding_release(binding);
    return status;
}

tow_status tow_bind(struct tow_table *table, tow_memory type, struct tow_runs *runs,
                    struct tow_binding *binding)
{
    pthread_rwlock_rdlock(&table->lock);
    tow_status status = bind_with((struct binder){.table = table, .type = type}, runs, binding);
    pthread_rwlock_unlock(&table->lock);
    return status;
}

tow_status tow_bind_cached(struct tow_cache *cache, uint8_t domain, tow_memory type,
                           struct tow_runs *runs, struct tow_binding *binding)
{
    return bind_with((struct binder){&cache->registry->table, cache, domain, type}, runs, binding);
}

static bool lie_in(const tow_block *block, const tow_rows *rows)
{
    uint64_t end;
    return rows->count && rows->length &&
           !__builtin_mul_overflow(rows->stride, rows->count - 1, &end) &&
           !__builtin_add_overflow(end, rows->offset, &end) &&
           !__builtin_add_overflow(end, rows->length, &end) && end <= block->length;
}

/* The binding has room for `count` runs and regions. */
static tow_status add_rows(struct tow_binding *binding, const struct tow_regions *areas,
                           const struct tow_area_bounds *bounds, tow_memory type,
                           const tow_rows *rows, size_t count)
{
    struct tow_regions *regions = &binding->regions;
    for (size_t i = 0; i < count; i++) {
        const tow_rows *one = &rows[i];
        const struct tow_area_bounds *area = one->area < areas->count ? &bounds[one->area] : NULL;
        if (!area || area->type != type || !lie_in(&area->block, one))
            return tow_fail(TOW_ERR_INVALID,
                            "the rows at index %zu are empty, or not in an area of %s memory", i,
                            tow_memory_name(type));
        if (one->count > TOW_BLOCKS_MAX - binding->runs->blocks)
            return tow_fail(TOW_ERR_LIMIT, "a list holds at most %u blocks", TOW_BLOCKS_MAX);
        if (!i || one->area != one[-1].area)
            regions->at[regions->count++] = areas->at[one->area];
        binding->region_of[i] = (uint32_t)regions->count - 1;
        tow_runs_append(binding->runs,
                        (struct tow_run){area->block.address + one->offset, one->length,
                                         one->stride, area->block.device, 0, one->count});
    }
    return TOW_OK;
}

tow_status tow_bind_rows(const struct tow_regions *areas, const struct tow_area_bounds *bounds,
                         tow_memory type, const tow_rows *rows, size_t count,
                         struct tow_binding *binding)
{
    struct tow_runs *runs = tow_runs_create();
    if (!runs)
        return tow_fail_memory();
    *binding = (struct tow_binding){runs,
                                    {reallocarray(NULL, count + 1, sizeof(struct tow_region *))},
                                    reallocarray(NULL, count + 1, sizeof(uint32_t)),
                                    .borrows = true};
    tow_status status = binding->regions.at && binding->region_of
                            ? tow_runs_reserve(runs, count, count)
                            : tow_fail_memory();
    if (status == TOW_OK)
        status = add_rows(binding, areas, bounds, type, rows, count);
    if (status != TOW_OK)
        tow_binding_release(binding);
    return status;
}

void tow_binding_release(struct tow_binding *binding)
{
    tow_ref_put(&binding->runs->ref);
    if (binding->borrows)
        binding->regions.count = 0;
    tow_regions_release(&binding->regions);
    free(binding->region_of);
}
