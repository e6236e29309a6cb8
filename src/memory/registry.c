#include "memory/registry.h"

#include "base/patience.h"
#include "memory/areas.h"
#include "memory/confirm.h"

void tow_registry_init(struct tow_registry *registry)
{
    for (tow_memory type = 0; (int)type < TOW_MEMORY_TYPES; type++) {
        if (tow_device_of(type) && tow_device_of(type)->prepare)
            tow_device_of(type)->prepare();
    }
    tow_table_init(&registry->table, false);
    tow_resident_join(&registry->resident, &registry->table);
}

/* Storage of length 0 reaches as far as an offset can. */
static tow_block block_at(tow_memory type, const struct tow_runs *blocks, uint32_t index,
                          size_t *hint)
{
    tow_block block = tow_runs_block(blocks, index, hint);
    uint64_t room = INT64_MAX - tow_min(block.address, INT64_MAX);
    if (tow_is_storage(type) && (block.length == 0 || block.length > room))
        block.length = room;
    return block;
}

static tow_status make_region(tow_memory type, const tow_block *block, struct tow_regions *fresh)
{
    uint64_t end;
    if (block->length == 0)
        return tow_fail(TOW_ERR_INVALID, "it is empty");
    if (__builtin_add_overflow(block->address, block->length, &end) || end == UINT64_MAX)
        return tow_fail(TOW_ERR_INVALID, "its end overflows");
    struct tow_region *region;
    return tow_regions_add_new(fresh, type, block, &region);
}

static tow_status detect(const struct tow_device *device, void **scratch, struct tow_region *region)
{
    tow_block block = tow_region_block(region);
    tow_status status = (device->glance ? device->glance : device->detect)(
        scratch, block.address, block.length, &region->facts);
    atomic_init(&region->doubt, region->facts.provisional ? TOW_UNCONFIRMED : TOW_CONFIRMED);
    return status == TOW_OK ? tow_ready_for_transfers(region->type, block.address, &region->facts)
                            : status;
}

static tow_status claim(struct tow_registry *registry, struct tow_region *region, const char *name)
{
    const struct tow_backend *keeper = tow_keeper_of(registry->instances.at, region->type, name);
    if (!keeper)
        return tow_fail(TOW_ERR_UNSUPPORTED, "no backend keeps it");
    region->keeper = keeper->id;
    return keeper->storage.claim(registry->instances.at[keeper->id], region, name,
                                 &region->keys[keeper->id]);
}

/* Makes a region for each block, and finds out what its memory or storage is. */
static tow_status describe_all(struct tow_registry *registry, tow_memory type,
                               const struct tow_runs *blocks, char *const *names,
                               struct tow_regions *fresh)
{
    const struct tow_device *device = tow_device_of(type);
    if (!device && !names)
        return tow_fail(TOW_ERR_UNSUPPORTED, "%s memory is not supported", tow_memory_name(type));
    if (blocks->blocks > TOW_REGIONS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "an agent holds at most %u regions", TOW_REGIONS_MAX);
    void *scratch = NULL;
    size_t hint = 0;
    tow_status status = TOW_OK;
    for (uint32_t i = 0; status == TOW_OK && i < blocks->blocks; i++) {
        tow_block block = block_at(type, blocks, i, &hint);
        status = make_region(type, &block, fresh);
        if (status == TOW_OK && !device)
            status = claim(registry, fresh->at[i], names[i]);
        else if (status == TOW_OK)
            status = detect(device, &scratch, fresh->at[i]);
        if (status != TOW_OK && !device)
            tow_set_error("cannot register block %u: %s", i, tow_last_error());
        else if (status != TOW_OK)
            tow_set_error("cannot register block %u (%#lx, %lu bytes): %s", i, block.address,
                          block.length, tow_last_error());
    }
    if (scratch)
        device->detect_end(scratch);
    return status;
}

/* Whether a registration repeats `region`. An equal address is not enough, since the first memory
 * may have been freed while it was registered. */
static bool is_twin(struct tow_region *region, void *arg)
{
    const struct tow_region *other = arg;
    const struct tow_facts *a = &region->facts, *b = &other->facts;
    return !region->dead && !region->by_handle && region->denies == other->denies &&
           a->id == b->id && a->writable == b->writable && a->shared == b->shared &&
           a->driver_owned == b->driver_owned && a->file_device == b->file_device &&
           a->file_inode == b->file_inode && a->file_offset == b->file_offset;
}

static bool names_another(struct tow_range *range, void *name)
{
    const struct tow_region *region = tow_region_of(range);
    return !region->dead &&
           (name && region->name ? strcmp(name, region->name) != 0 : name != region->name);
}

/* Blocks name storage by its device alone, so a number must not stand for two things. */
static tow_status check_device(const struct tow_table *table, const struct tow_region *region)
{
    const struct tow_range *range = &region->range;
    const struct tow_region *other = tow_region_of(
        tow_ranges_overlapping(&table->ranges[region->type], range->space, range->start, range->end,
                               names_another, region->name));
    if (!other)
        return TOW_OK;
    return tow_fail(TOW_ERR_INVALID, "device %lu stands for \"%s\" already, and not for \"%s\"",
                    region->device, other->name ? other->name : "a descriptor",
                    region->name ? region->name : "a descriptor");
}

static bool outdate(struct tow_range *range, void *id)
{
    struct tow_region *region = tow_region_of(range);
    if (region->facts.id && region->facts.id != *(const uint64_t *)id)
        region->stale = true;
    return false;
}

/* Under the lock. Enters a region in the table and in the domains. The backends in `prepared` have
 * seen it; any other has opened since. */
static tow_status publish(struct tow_registry *registry, struct tow_region *region,
                          uint32_t prepared)
{
    if (region->facts.id) /* what it overlaps may have been freed while registered */
        tow_ranges_overlapping(&registry->table.ranges[region->type], region->range.space,
                               region->range.start, region->range.end, outdate, &region->facts.id);
    region->uses = 1;
    region->serial = ++registry->last_serial | (region->scope ? TOW_SCOPED_SERIAL : 0);
    tow_table_insert(&registry->table, region);
    if (registry->table.count > TOW_REGIONS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "an agent holds at most %u regions", TOW_REGIONS_MAX);
    struct tow_instances *instances = &registry->instances;
    tow_status status = tow_keys_prepare(instances, instances->open & ~prepared, region);
    return status == TOW_OK ? tow_keys_add(instances, instances->open, region) : status;
}

/* Under the lock. The keys are disposed of later, without it. */
static void forget(struct tow_registry *registry, struct tow_region *region)
{
    tow_keys_remove(&registry->instances, region);
    tow_table_remove(&registry->table, region);
}

/* Under the lock. The registered region that a fresh one repeats, or NULL. */
static struct tow_region *twin_of(const struct tow_registry *registry, struct tow_region *fresh)
{
    tow_block block = tow_region_block(fresh);
    return fresh->by_handle
               ? NULL
               : tow_table_match(&registry->table, fresh->type, &block, is_twin, fresh);
}

/* Enters the fresh regions, all or none. One that repeats a registration only adds a use to that.
 * Keys are made before the write lock is taken, and freed after it. */
static tow_status admit_all(struct tow_registry *registry, const struct tow_regions *fresh,
                            tow_status status, struct tow_regions *superseded)
{
    uint32_t prepared = registry->instances.open;
    size_t admitted = 0;
    for (size_t i = 0; status == TOW_OK && registry->instances.prepares && i < fresh->count; i++) {
        pthread_rwlock_rdlock(&registry->table.lock);
        fresh->at[i]->twin = twin_of(registry, fresh->at[i]); /* only a hint, once unlocked */
        pthread_rwlock_unlock(&registry->table.lock);
        if (!fresh->at[i]->twin)
            status = tow_keys_prepare(&registry->instances, prepared, fresh->at[i]);
    }

    pthread_rwlock_wrlock(&registry->table.lock);
    while (status == TOW_OK && admitted < fresh->count) {
        struct tow_region *region = fresh->at[admitted];
        if (tow_is_storage(region->type))
            status = check_device(&registry->table, region);
        if (status == TOW_OK)
            status = tow_supersede(&registry->table, &registry->rounds[region->type], region,
                                   superseded);
        if (status != TOW_OK)
            break;
        admitted++;
        uint32_t keyed = region->twin ? 0 : prepared;
        if ((region->twin = twin_of(registry, region))) {
            region->twin->uses++;
            region->twin->adopts |= region->adopts;
        } else {
            status = publish(registry, region, keyed);
        }
    }
    while (status != TOW_OK && admitted--) {
        struct tow_region *region = fresh->at[admitted];
        region = region->twin ? region->twin : region;
        if (region->uses && --region->uses == 0) { /* it has none if it has been superseded */
            tow_keys_revoke(&registry->instances, region);
            forget(registry, region);
        }
    }
    pthread_rwlock_unlock(&registry->table.lock);

    for (size_t i = 0; i < fresh->count; i++) {
        if (status != TOW_OK || fresh->at[i]->twin)
            tow_keys_dispose(&registry->instances, fresh->at[i]);
    }
    return status;
}

tow_status tow_registry_join(struct tow_registry *registry, uint8_t id, void *instance)
{
    struct tow_instances *instances = &registry->instances;
    struct tow_regions all = {0};
    pthread_rwlock_wrlock(&registry->table.lock);
    instances->at[id] = instance;
    instances->prepares |= tow_backends[id]->domain.prepare != NULL;
    instances->open |= 1u << id;
    tow_status status = tow_table_list(&registry->table, &all) ? TOW_OK : tow_fail_memory();
    for (size_t i = 0; status == TOW_OK && i < all.count; i++) {
        if (!all.at[i]->dead &&
            (status = tow_keys_prepare(instances, 1u << id, all.at[i])) == TOW_OK)
            status = tow_keys_add(instances, 1u << id, all.at[i]);
    }
    pthread_rwlock_unlock(&registry->table.lock);
    free(all.at);
    return status;
}

tow_status tow_registry_add(struct tow_registry *registry, tow_memory type,
                            const struct tow_runs *blocks, char *const *names, bool read_only,
                            unsigned denies, bool adopts, struct tow_regions *superseded)
{
    struct tow_regions fresh = {0};
    adopts &= type == TOW_MEM_HOST && blocks->blocks <= TOW_REGIONS_MAX;
    tow_adoption_begin(type, adopts ? blocks : NULL);
    tow_status status = describe_all(registry, type, blocks, names, &fresh);
    for (size_t i = 0; i < fresh.count; i++) {
        fresh.at[i]->facts.writable &= !read_only;
        fresh.at[i]->denies = (uint8_t)denies;
        fresh.at[i]->adopts = adopts;
    }
    status = admit_all(registry, &fresh, status, superseded);
    tow_adoption_end(type, adopts && status != TOW_OK ? blocks : NULL);
    tow_regions_release(&fresh);
    return status;
}

void tow_registry_retire(struct tow_registry *registry, struct tow_regions *superseded)
{
    for (size_t i = 0; i < superseded->count; i++)
        tow_keys_dispose(&registry->instances, superseded->at[i]);
    tow_regions_release(superseded);
}

tow_status tow_registry_add_to(struct tow_registry *registry, uint8_t domain, bool remote,
                               tow_memory type, const tow_block *block, bool read_only,
                               struct tow_region **out)
{
    struct tow_run run = {block->address, block->length, 0, block->device, 0, 1};
    struct tow_regions fresh = {0};
    tow_adoption_begin(type, NULL);
    tow_status status = describe_all(
        registry, type, &(struct tow_runs){.at = &run, .count = 1, .blocks = 1}, NULL, &fresh);
    if (status == TOW_OK) {
        struct tow_region *region = fresh.at[0];
        region->by_handle = true;
        region->domains = (uint32_t)remote << domain;
        region->facts.writable &= !read_only;
        status =
            admit_all(registry, &fresh,
                      remote ? TOW_OK : tow_keys_pin(&registry->instances, region, domain), NULL);
        if (status == TOW_OK)
            tow_ref_get(&(*out = region)->ref);
    }
    tow_adoption_end(type, NULL);
    tow_regions_release(&fresh);
    return status;
}

/* `scratch` is that of each type's detect(). */
static tow_status describe_area(const tow_area *area, void **scratch, struct tow_regions *fresh)
{
    tow_block bounds;
    tow_status status = tow_area_measure(area, &bounds);
    if (status == TOW_OK)
        status = make_region(area->type, &bounds, fresh);
    if (status != TOW_OK)
        return status;
    struct tow_region *region = fresh->at[fresh->count - 1];
    status = detect(tow_device_of(area->type), &scratch[area->type], region);
    if (status != TOW_OK)
        return status;
    tow_region_confirm(region);
    region->by_handle = true;
    region->facts.writable &= !area->read_only;
    return tow_area_pattern(area, &region->pattern);
}

tow_status tow_registry_add_scope(struct tow_registry *registry, uint64_t scope,
                                  const tow_area *areas, size_t count, bool adopts, size_t *culprit,
                                  struct tow_regions *regions)
{
    if (count > TOW_REGIONS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "an agent holds at most %u regions", TOW_REGIONS_MAX);
    struct tow_runs *adopted = NULL;
    tow_status status = adopts ? tow_areas_adoptable(areas, count, &adopted) : TOW_OK;
    if (status != TOW_OK)
        return status;
    void *scratch[TOW_MEMORY_TYPES] = {0};
    tow_adoption_begin(TOW_MEM_HOST, adopted);
    for (size_t i = 0; status == TOW_OK && i < count; i++) {
        if ((status = describe_area(&areas[i], scratch, regions)) != TOW_OK) {
            *culprit = i;
            break;
        }
        regions->at[i]->scope = scope;
        regions->at[i]->adopts = adopts && tow_area_is_adoptable(&areas[i]);
    }
    for (tow_memory type = 0; (int)type < TOW_MEMORY_TYPES; type++) {
        if (scratch[type])
            tow_device_of(type)->detect_end(scratch[type]);
    }
    status = admit_all(registry, regions, status, NULL);
    tow_adoption_end(TOW_MEM_HOST, status != TOW_OK ? adopted : NULL);
    if (adopted)
        tow_ref_put(&adopted->ref);
    return status;
}

/* Among equal regions, a deregistration takes a dead one first, and else the newest. A dead one is
 * left from a deregistration that failed, or is the stub of a superseded file. */
static bool prefer_for_removal(struct tow_region *region, void *arg)
{
    struct tow_region **best = arg;
    if (region->uses && !region->by_handle &&
        (!*best || region->dead || region->serial > (*best)->serial))
        *best = region;
    return *best == region && region->dead;
}

static tow_status take_uses(struct tow_withdrawal *withdrawal, struct tow_region *region,
                            uint64_t uses)
{
    if (!tow_regions_push(&withdrawal->matched, region))
        return tow_fail_memory();
    tow_ref_get(&region->ref);
    region->uses -= uses;
    if (region->uses == 0 && !tow_regions_push(&withdrawal->dying, region))
        return tow_fail_memory();
    return TOW_OK;
}

static tow_status match_blocks(struct tow_table *table, tow_memory type,
                               const struct tow_runs *blocks, struct tow_withdrawal *withdrawal)
{
    size_t hint = 0;
    tow_status status = TOW_OK;
    for (uint32_t i = 0; status == TOW_OK && i < blocks->blocks; i++) {
        tow_block block = block_at(type, blocks, i, &hint);
        struct tow_region *region = NULL;
        tow_table_match(table, type, &block, prefer_for_removal, &region);
        if (!region)
            return tow_fail(TOW_ERR_NOT_REGISTERED,
                            "block %u (%#lx, %lu bytes, device %lu) is not a registered %s region",
                            i, block.address, block.length, block.device, tow_memory_name(type));
        status = take_uses(withdrawal, region, 1);
    }
    return status;
}

static tow_status match_everything(struct tow_table *table, struct tow_withdrawal *withdrawal)
{
    struct tow_regions all = {0};
    tow_status status = tow_table_list(table, &all) ? TOW_OK : tow_fail_memory();
    for (size_t i = 0; status == TOW_OK && i < all.count; i++)
        status = take_uses(withdrawal, all.at[i], all.at[i]->uses);
    free(all.at);
    return status;
}

/* Gives back the uses that a failed deregistration took. If another thread has killed a region
 * meanwhile, finishing that one is left to it. */
static void return_uses(struct tow_withdrawal *withdrawal, bool killed)
{
    for (size_t i = 0; killed && i < withdrawal->dying.count; i++)
        withdrawal->dying.at[i]->returning = true;
    for (size_t i = 0; i < withdrawal->matched.count; i++) {
        struct tow_region *region = withdrawal->matched.at[i];
        region->uses += !killed || !region->dead || region->returning;
    }
    for (size_t i = 0; i < withdrawal->dying.count; i++)
        withdrawal->dying.at[i]->returning = false;
}

static void release(struct tow_withdrawal *withdrawal)
{
    tow_regions_release(&withdrawal->matched);
    free(withdrawal->dying.at);
}

/* Under the lock, which it releases. `status` is that of the matching. */
static tow_status kill_dying(struct tow_registry *registry, struct tow_withdrawal *withdrawal,
                             tow_status status)
{
    struct tow_table *table = &registry->table;
    for (size_t i = 0; status == TOW_OK && i < withdrawal->dying.count; i++) {
        tow_table_kill(table, withdrawal->dying.at[i]);
        tow_keys_revoke(&registry->instances, withdrawal->dying.at[i]);
    }
    if (status != TOW_OK)
        return_uses(withdrawal, false);
    pthread_rwlock_unlock(&table->lock);
    if (status != TOW_OK)
        release(withdrawal);
    return status;
}

tow_status tow_registry_withdraw(struct tow_registry *registry, tow_memory type,
                                 const struct tow_runs *blocks, struct tow_withdrawal *withdrawal)
{
    struct tow_table *table = &registry->table;
    *withdrawal = (struct tow_withdrawal){0};
    pthread_rwlock_wrlock(&table->lock);
    return kill_dying(registry, withdrawal,
                      blocks ? match_blocks(table, type, blocks, withdrawal)
                             : match_everything(table, withdrawal));
}

tow_status tow_registry_withdraw_these(struct tow_registry *registry,
                                       const struct tow_regions *regions,
                                       struct tow_withdrawal *withdrawal)
{
    *withdrawal = (struct tow_withdrawal){0};
    pthread_rwlock_wrlock(&registry->table.lock);
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < regions->count; i++)
        status = take_uses(withdrawal, regions->at[i], 1);
    return kill_dying(registry, withdrawal, status);
}

static tow_status drain(struct tow_registry *registry, size_t id, const struct tow_regions *dying,
                        struct tow_patience *patience)
{
    tow_status status;
    do
        status = tow_backends[id]->domain.drain(registry->instances.at[id], dying->at, dying->count,
                                                tow_patience_next(patience));
    while (status == TOW_ERR_TIMEOUT && !tow_patience_spent(patience, tow_now()));
    return status;
}

tow_status tow_registry_settle(struct tow_registry *registry, struct tow_withdrawal *withdrawal,
                               uint64_t timeout_ns)
{
    struct tow_regions *dying = &withdrawal->dying;
    tow_status status = TOW_OK;
    unsigned types = 0;
    for (size_t i = 0; i < dying->count; i++)
        types |= 1u << dying->at[i]->type;
    for (tow_memory type = 0; types >> type; type++) {
        if ((types >> type & 1) && tow_device_of(type) && tow_device_of(type)->settle)
            tow_device_of(type)->settle();
    }
    struct tow_patience patience = tow_patience_start(timeout_ns, tow_now());
    for (size_t id = 0; status == TOW_OK && dying->count && id < tow_backends_end; id++) {
        if (registry->instances.at[id] && tow_backends[id]->domain.drain)
            status = drain(registry, id, dying, &patience);
    }
    pthread_rwlock_wrlock(&registry->table.lock);
    for (size_t i = 0; status == TOW_OK && i < dying->count; i++)
        forget(registry, dying->at[i]);
    if (status != TOW_OK)
        return_uses(withdrawal, true);
    pthread_rwlock_unlock(&registry->table.lock);
    for (size_t i = 0; status == TOW_OK && i < dying->count; i++)
        tow_keys_dispose(&registry->instances, dying->at[i]);
    if (status == TOW_OK)
        tow_adoption_release(dying->at, dying->count);
    release(withdrawal);
    return status;
}

void tow_registry_destroy(struct tow_registry *registry)
{
    tow_resident_leave(&registry->resident);
    for (size_t type = 0; type < TOW_MEMORY_TYPES; type++) {
        for (struct tow_region *region;
             (region = tow_region_of(registry->table.ranges[type].root));) {
            tow_keys_revoke(&registry->instances, region);
            tow_keys_remove(&registry->instances, region);
            tow_keys_dispose(&registry->instances, region);
            tow_adoption_release(&region, 1);
            tow_table_remove(&registry->table, region);
        }
    }
    tow_table_destroy(&registry->table);
}
