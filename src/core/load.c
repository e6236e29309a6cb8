/* Exporting the agent's metadata, and committing a peer's. */
#include "core/list.h"
#include "core/metadata.h"
#include "core/routing.h"
#include "towline/peer.h"

#include <stdlib.h>

void tow_bytes_free(tow_bytes *bytes)
{
    if (!bytes)
        return;
    free(bytes->data);
    *bytes = (tow_bytes){0};
}

static tow_status list_all(const struct tow_table *table, struct tow_regions *regions)
{
    if (!tow_table_list(table, regions))
        return tow_fail_memory();
    size_t kept = 0;
    for (size_t i = 0; i < regions->count; i++) {
        const struct tow_region *region = regions->at[i];
        if (!region->dead && region->domains && !tow_is_storage(region->type))
            regions->at[kept++] = regions->at[i];
    }
    regions->count = kept;
    return TOW_OK;
}

static bool push_live_fails(struct tow_region *region, void *regions)
{
    return !region->dead && region->domains && !tow_regions_push(regions, region);
}

static tow_status list_some(const struct tow_table *table, const tow_list *list,
                            struct tow_regions *regions)
{
    struct tow_runs *blocks = tow_list_snapshot(list);
    tow_status status = TOW_OK;
    if (blocks->blocks && tow_is_storage(list->type))
        status =
            tow_fail(TOW_ERR_NO_ROUTE, "only its own agent reaches storage, so metadata has none");
    size_t hint = 0;
    for (uint32_t i = 0; status == TOW_OK && i < blocks->blocks; i++) {
        tow_block block = tow_runs_block(blocks, i, &hint);
        size_t before = regions->count;
        if (tow_table_match(table, tow_list_type(list), &block, push_live_fails, regions))
            status = tow_fail_memory();
        else if (regions->count == before)
            status = tow_fail(TOW_ERR_NOT_REGISTERED,
                              "block %u (%#lx, %lu bytes) is not a registered region", i,
                              block.address, block.length);
    }
    tow_ref_put(&blocks->ref);
    return status;
}

static tow_status export(tow_agent *agent, const tow_list *list, enum tow_coverage coverage,
                         tow_bytes *blob)
{
    tow_status status = tow_routes_check_open(agent);
    if (status == TOW_OK)
        status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    struct tow_table *table = &agent->registry.table;
    struct tow_regions regions = {0};
    struct tow_writer out = {0};
    pthread_rwlock_rdlock(&table->lock);
    if (coverage == TOW_ALL_REGIONS)
        status = list_all(table, &regions);
    else if (list)
        status = list_some(table, list, &regions);
    if (coverage == TOW_REGIONS_ONLY && regions.count == 0)
        coverage = TOW_SOME_REGIONS;
    if (status == TOW_OK)
        status =
            tow_metadata_write(&agent->host.identity, &agent->registry, &regions, coverage, &out);
    pthread_rwlock_unlock(&table->lock);
    tow_agent_leave(agent);
    free(regions.at);
    if (status == TOW_OK)
        *blob = (tow_bytes){out.data, out.size};
    else
        free(out.data);
    return status;
}

tow_status tow_metadata_export(tow_agent *agent, tow_bytes *blob)
{
    return agent && blob ? export(agent, NULL, TOW_ALL_REGIONS, blob) : tow_fail_null();
}

tow_status tow_metadata_export_partial(tow_agent *agent, const tow_list *regions, unsigned flags,
                                       tow_bytes *blob)
{
    if (!agent || !blob)
        return tow_fail_null();
    if (flags & ~(unsigned)TOW_EXPORT_CONNECTION)
        return tow_fail(TOW_ERR_INVALID, "unknown export flags %#x", flags);
    return export(agent, regions, flags ? TOW_SOME_REGIONS : TOW_REGIONS_ONLY, blob);
}

static bool has_serial(struct tow_region *region, void *serial)
{
    return region->serial == *(const uint64_t *)serial;
}

/* In a peer's table, `uses` marks the regions that the current blob lists. */
static void merge_region(struct tow_peer *peer, struct tow_region *region)
{
    struct tow_table *table = peer->table;
    tow_block block = tow_region_block(region);
    struct tow_region *known =
        tow_table_match(table, region->type, &block, has_serial, &region->serial);
    bool alone = region->uses;
    /* A full blob that went past this serial without it has shown the region to be gone. */
    if (!known && region->serial <= peer->known_serial)
        return;
    if (!known)
        tow_table_insert(table, known = region);
    known->uses = 1;
    for (struct tow_region *old; alone && (old = tow_table_overlap(table, known, known->serial));)
        tow_table_remove(table, old);
}

static bool is_any(struct tow_region *region, void *unused)
{
    return true;
}

/* NIXL's blobs say neither how old they are nor whether they list everything. So each counts as the
 * newest, and only replaces regions whose key has changed. A serial here is the number of the last
 * load that listed the region, above the checksum of its key. */
static void merge_nixl(struct tow_peer *peer, const struct tow_metadata *metadata)
{
    struct tow_table *table = peer->table;
    pthread_rwlock_wrlock(&table->lock);
    uint64_t load = ++peer->known_serial << 32;
    for (size_t i = 0; i < metadata->regions.count; i++) {
        struct tow_region *region = metadata->regions.at[i];
        tow_block block = tow_region_block(region);
        struct tow_region *known = tow_table_match(table, region->type, &block, is_any, NULL);
        region->serial |= load;
        if (known && known->serial >= load)
            continue;
        if (known && (uint32_t)known->serial == (uint32_t)region->serial) {
            known->serial = region->serial;
            continue;
        }
        if (known)
            tow_table_remove(table, known);
        tow_table_insert(table, region);
    }
    pthread_rwlock_unlock(&table->lock);
}

static tow_status merge(struct tow_peer *peer, const struct tow_metadata *metadata)
{
    struct tow_table *table = peer->table;
    struct tow_regions before = {0};
    if (peer->identity.is_nixl) {
        merge_nixl(peer, metadata);
        return TOW_OK;
    }
    pthread_rwlock_wrlock(&table->lock);
    bool newest = metadata->coverage == TOW_ALL_REGIONS &&
                  metadata->last_serial >= peer->known_serial &&
                  metadata->deaths >= peer->known_deaths;
    if (newest && !tow_table_list(table, &before)) {
        pthread_rwlock_unlock(&table->lock);
        free(before.at);
        return tow_fail_memory();
    }
    for (size_t i = 0; i < before.count; i++) {
        tow_ref_get(&before.at[i]->ref);
        before.at[i]->uses = 0;
    }
    for (size_t i = 0; i < metadata->regions.count; i++)
        merge_region(peer, metadata->regions.at[i]);
    for (size_t i = 0; i < before.count; i++) {
        struct tow_region *region = before.at[i];
        if (!region->uses && !region->dead && region->serial <= metadata->last_serial)
            tow_table_remove(table, region);
    }
    if (newest) {
        peer->known_serial = metadata->last_serial;
        peer->known_deaths = metadata->deaths;
    }
    pthread_rwlock_unlock(&table->lock);
    tow_regions_release(&before);
    return TOW_OK;
}

static tow_status commit(tow_agent *agent, const struct tow_metadata *metadata)
{
    const struct tow_identity *identity = &metadata->identity;
    if (identity->incarnation == agent->host.identity.incarnation) {
        tow_peer_rename(agent, agent->host.identity.name, NULL);
        return TOW_OK;
    }
    struct tow_peer *peer;
    if (tow_peer_find(agent, identity->name, &peer) == TOW_OK) {
        bool same = peer->identity.is_nixl == identity->is_nixl &&
                    (peer->identity.incarnation == identity->incarnation ||
                     (identity->is_nixl && metadata->coverage == TOW_REGIONS_ONLY));
        tow_status status = same ? merge(peer, metadata) : TOW_OK;
        if (same && status == TOW_OK && !identity->is_nixl)
            status = tow_routes_readdress(peer, metadata->addresses);
        tow_ref_put(&peer->ref);
        if (same)
            return status;
    }
    if (metadata->coverage == TOW_REGIONS_ONLY)
        return tow_fail(TOW_ERR_NOT_FOUND,
                        "this partial metadata does not say how to reach \"%s\"; load a blob with "
                        "its connection first",
                        identity->name);
    peer = tow_peer_revive(agent, identity);
    bool revived = peer;
    tow_status status =
        peer ? TOW_OK : tow_peer_create(agent, identity, metadata->addresses, &peer);
    if (status != TOW_OK)
        return status;
    merge(peer, metadata); /* into an empty table, which cannot fail */
    tow_peer_rename(agent, identity->name, peer);
    return revived && !identity->is_nixl ? tow_routes_readdress(peer, metadata->addresses) : TOW_OK;
}

tow_status tow_peer_load(tow_agent *agent, const void *blob, size_t size, char *name)
{
    if (!agent || !blob)
        return tow_fail_null();
    tow_status status = tow_routes_check_open(agent);
    if (status == TOW_OK)
        status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    struct tow_metadata metadata;
    status = tow_metadata_read(blob, size, &metadata);
    if (status == TOW_OK) {
        pthread_mutex_lock(&agent->load_lock);
        status = commit(agent, &metadata);
        pthread_mutex_unlock(&agent->load_lock);
    }
    if (status == TOW_OK && name)
        tow_text_copy(name, TOW_NAME_MAX + 1, metadata.name);
    tow_regions_release(&metadata.regions);
    tow_agent_leave(agent);
    return status;
}

tow_status tow_metadata_identify(const void *blob, size_t size, char *name, uint64_t *incarnation)
{
    if (!blob)
        return tow_fail_null();
    struct tow_metadata metadata;
    tow_status status = tow_metadata_read(blob, size, &metadata);
    if (status == TOW_OK && name)
        tow_text_copy(name, TOW_NAME_MAX + 1, metadata.name);
    if (status == TOW_OK && incarnation)
        *incarnation = metadata.identity.incarnation;
    tow_regions_release(&metadata.regions);
    return status;
}
