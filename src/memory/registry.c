#include "memory/registry.h"

#include "base/patience.h"
#include "memory/confirm.h"

#include <stdlib.h>
#include <string.h>

void tow_registry_init(struct tow_registry *registry)
{
    for (tow_memory type = 0; (int)type < TOW_MEMORY_TYPES; type++) {
        if (tow_kind_of(type) && tow_kind_of(type)->prepare)
            tow_kind_of(type)->prepare();
    }
    tow_table_init(&registry->table, false);
    tow_tenant_join(&registry->tenant, &registry->table);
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
    struct tow_region *region = tow_region_create(type, block);
    if (!region || !tow_regions_push(fresh, region)) {
        free(region);
        return tow_fail_memory();
    }
    return TOW_OK;
}

static tow_status detect(const struct tow_kind *kind, void **scratch, struct tow_region *region)
{
    tow_block block = tow_region_block(region);
    tow_status status = (kind->glance ? kind->glance : kind->detect)(scratch, block.address,
                                                                     block.length, &region->facts);
    atomic_init(&region->doubt, region->facts.provisional ? TOW_UNCONFIRMED : TOW_CONFIRMED);
    return status;
}

static tow_status describe_all(struct tow_registry *registry, tow_memory type,
                               const struct tow_runs *blocks, char *const *names,
                               struct tow_regions *fresh)
{
    const struct tow_kind *kind = tow_kind_of(type);
    const struct tow_backend *keeper = names ? tow_keeper_of(type) : NULL;
    if (!kind && !keeper)
        return tow_fail(TOW_ERR_UNSUPPORTED, "%s memory is not supported", tow_memory_name(type));
    if (blocks->blocks > TOW_REGIONS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "an agent holds at most %u regions", TOW_REGIONS_MAX);
    void *scratch = NULL;
    size_t hint = 0;
    tow_status status = TOW_OK;
    for (uint32_t i = 0; status == TOW_OK && i < blocks->blocks; i++) {
        tow_block block = block_at(type, blocks, i, &hint);
        status = make_region(type, &block, fresh);
        if (status == TOW_OK && keeper)
            status = keeper->domain.claim(registry->backends[keeper->id], fresh->at[i], names[i],
                                          &fresh->at[i]->keys[keeper->id]);
        else if (status == TOW_OK)
            status = detect(kind, &scratch, fresh->at[i]);
        if (status != TOW_OK && keeper)
            tow_set_error("cannot register block %u: %s", i, tow_last_error());
        else if (status != TOW_OK)
            tow_set_error("cannot register block %u (%#lx, %lu bytes): %s", i, block.address,
                          block.length, tow_last_error());
    }
    if (kind)
        kind->detect_end(scratch);
    return status;
}

static bool is_in(const struct tow_region *region, size_t id)
{
    return !tow_is_storage(region->type) && (region->domains >> id & 1);
}

static void revoke_keys(struct tow_registry *registry, struct tow_region *region)
{
    for (size_t id = 0; id < TOW_BACKENDS_MAX; id++) {
        if (region->keys[id] && tow_backends[id]->domain.revoke)
            tow_backends[id]->domain.revoke(registry->backends[id], region->keys[id]);
    }
}

static tow_status pin(struct tow_registry *registry, struct tow_region *region, uint8_t id)
{
    const struct tow_domain_ops *domain = &tow_backends[id]->domain;
    region->pinned_by = id;
    return domain->pin ? domain->pin(registry->backends[id], region, &region->pin) : TOW_OK;
}

static void unpin(struct tow_registry *registry, struct tow_region *region)
{
    uint8_t id = region->pinned_by;
    region->stale = true;
    if (region->pin)
        tow_backends[id]->domain.unpin(registry->backends[id], region->pin);
    region->pin = NULL;
}

tow_status tow_registry_pin(struct tow_registry *registry, struct tow_region *region, uint8_t id)
{
    if (!tow_backends[id]->domain.pin)
        return TOW_OK;
    pthread_rwlock_wrlock(&registry->table.lock);
    tow_status status = pin(registry, region, id);
    pthread_rwlock_unlock(&registry->table.lock);
    return status;
}

void tow_registry_unpin(struct tow_registry *registry, struct tow_region *region)
{
    if (!region->pin)
        return;
    pthread_rwlock_wrlock(&registry->table.lock);
    unpin(registry, region);
    pthread_rwlock_unlock(&registry->table.lock);
}

static void remove_keys(struct tow_registry *registry, struct tow_region *region)
{
    if (region->pin)
        unpin(registry, region);
    for (size_t id = 0; id < TOW_BACKENDS_MAX; id++) {
        if (region->keys[id])
            tow_backends[id]->domain.remove(registry->backends[id], region->keys[id]);
        region->keys[id] = NULL;
    }
}

/* Closing a file can take long, so the keys of storage are removed once the lock is free. */
static void forget(struct tow_registry *registry, struct tow_region *region)
{
    if (!tow_is_storage(region->type))
        remove_keys(registry, region);
    tow_table_remove(&registry->table, region);
}

/* The same address may hold other memory by now, if the first was freed while registered. */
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

/* Gives `*slot` a use, first swapping it for its twin if it is registered already. */
static tow_status admit(struct tow_registry *registry, struct tow_region **slot)
{
    struct tow_region *region = *slot;
    tow_block block = tow_region_block(region);
    struct tow_region *twin = region->by_handle ? NULL
                                                : tow_table_match(&registry->table, region->type,
                                                                  &block, is_twin, region);
    if (twin) {
        tow_ref_get(&twin->ref);
        tow_ref_put(&region->ref);
        twin->uses++;
        *slot = twin;
        return TOW_OK;
    }
    if (region->facts.id) /* what it overlaps may have been freed while registered */
        tow_ranges_overlapping(&registry->table.ranges[region->type], region->range.space,
                               region->range.start, region->range.end, outdate, &region->facts.id);
    region->uses = 1;
    region->serial = ++registry->last_serial;
    tow_table_insert(&registry->table, region);
    if (registry->table.count > TOW_REGIONS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "an agent holds at most %u regions", TOW_REGIONS_MAX);
    tow_status status = TOW_OK;
    for (size_t id = 0; status == TOW_OK && id < TOW_BACKENDS_MAX; id++) {
        if (registry->backends[id] && tow_backends[id]->domain.add && is_in(region, id))
            status =
                tow_backends[id]->domain.add(registry->backends[id], region, &region->keys[id]);
    }
    return status;
}

tow_status tow_registry_join(struct tow_registry *registry, uint8_t id, void *instance)
{
    const struct tow_domain_ops *domain = &tow_backends[id]->domain;
    struct tow_regions all = {0};
    pthread_rwlock_wrlock(&registry->table.lock);
    registry->backends[id] = instance;
    tow_status status =
        !domain->add || tow_table_list(&registry->table, &all) ? TOW_OK : tow_fail_memory();
    for (size_t i = 0; status == TOW_OK && i < all.count; i++) {
        if (!all.at[i]->dead && is_in(all.at[i], id))
            status = domain->add(instance, all.at[i], &all.at[i]->keys[id]);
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
    size_t admitted = 0;
    pthread_rwlock_wrlock(&registry->table.lock);
    while (status == TOW_OK && admitted < fresh.count) {
        fresh.at[admitted]->facts.writable &= !read_only;
        fresh.at[admitted]->denies = (uint8_t)denies;
        if (tow_is_storage(type))
            status = check_device(&registry->table, fresh.at[admitted]);
        if (status == TOW_OK)
            status = tow_supersede(&registry->table, &registry->rounds[type], fresh.at[admitted],
                                   superseded);
        if (status == TOW_OK)
            status = admit(registry, &fresh.at[admitted++]);
        if (status == TOW_OK)
            fresh.at[admitted - 1]->adopts |= adopts;
    }
    while (status != TOW_OK && admitted) {
        struct tow_region *region = fresh.at[--admitted];
        if (--region->uses == 0) {
            revoke_keys(registry, region);
            forget(registry, region);
        }
    }
    pthread_rwlock_unlock(&registry->table.lock);
    tow_adoption_end(type, adopts && status != TOW_OK ? blocks : NULL);
    tow_regions_release(&fresh);
    return status;
}

void tow_registry_retire(struct tow_registry *registry, struct tow_regions *superseded)
{
    for (size_t i = 0; i < superseded->count; i++)
        remove_keys(registry, superseded->at[i]);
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
        region->domains = (uint8_t)(remote << domain);
        region->facts.writable &= !read_only;
        pthread_rwlock_wrlock(&registry->table.lock);
        status = admit(registry, &region);
        if (status == TOW_OK && !remote)
            status = pin(registry, region, domain);
        if (status == TOW_OK) {
            tow_ref_get(&region->ref);
            *out = region;
        } else {
            revoke_keys(registry, region);
            forget(registry, region);
        }
        pthread_rwlock_unlock(&registry->table.lock);
    }
    tow_adoption_end(type, NULL);
    tow_regions_release(&fresh);
    return status;
}

/* One whose deregistration failed, or the stub of a superseded one, comes first, then the newest.
 */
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

/* Undoes the counting. A region that someone else has killed meanwhile is theirs to finish. */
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
        revoke_keys(registry, withdrawal->dying.at[i]);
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

tow_status tow_registry_withdraw_one(struct tow_registry *registry, struct tow_region *region,
                                     struct tow_withdrawal *withdrawal)
{
    *withdrawal = (struct tow_withdrawal){0};
    pthread_rwlock_wrlock(&registry->table.lock);
    return kill_dying(registry, withdrawal, take_uses(withdrawal, region, 1));
}

static tow_status drain(struct tow_registry *registry, size_t id, const struct tow_regions *dying,
                        struct tow_patience *patience)
{
    tow_status status;
    do
        status = tow_backends[id]->domain.drain(registry->backends[id], dying->at, dying->count,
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
        if ((types >> type & 1) && tow_kind_of(type) && tow_kind_of(type)->settle)
            tow_kind_of(type)->settle();
    }
    struct tow_patience patience = tow_patience_start(timeout_ns, tow_now());
    for (size_t id = 0; status == TOW_OK && dying->count && id < TOW_BACKENDS_MAX; id++) {
        if (registry->backends[id] && tow_backends[id]->domain.drain)
            status = drain(registry, id, dying, &patience);
    }
    pthread_rwlock_wrlock(&registry->table.lock);
    for (size_t i = 0; status == TOW_OK && i < dying->count; i++)
        forget(registry, dying->at[i]);
    if (status != TOW_OK)
        return_uses(withdrawal, true);
    pthread_rwlock_unlock(&registry->table.lock);
    for (size_t i = 0; status == TOW_OK && i < dying->count; i++)
        remove_keys(registry, dying->at[i]);
    if (status == TOW_OK)
        tow_adoption_release(dying->at, dying->count);
    release(withdrawal);
    return status;
}

void tow_registry_destroy(struct tow_registry *registry)
{
    tow_tenant_leave(&registry->tenant);
    for (size_t type = 0; type < TOW_MEMORY_TYPES; type++) {
        for (struct tow_region *region;
             (region = tow_region_of(registry->table.ranges[type].root));) {
            revoke_keys(registry, region);
            remove_keys(registry, region);
            tow_adoption_release(&region, 1);
            tow_table_remove(&registry->table, region);
        }
    }
    tow_table_destroy(&registry->table);
}
