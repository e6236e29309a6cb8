/* Loading metadata: making a peer of it, or merging it into the peer that has its name. */
#include "peers/table.h"

#include "metadata/metadata.h"
#include "peers/routing.h"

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
        struct tow_region *known = tow_table_match(table, region->type, &block, NULL, NULL);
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
    size_t filled = peer->known_serial ? 0 : tow_table_fill(table, &metadata->regions);
    for (size_t i = filled; i < metadata->regions.count; i++)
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

static tow_status fail_unreachable(const struct tow_identity *identity)
{
    return tow_fail(TOW_ERR_NOT_FOUND,
                    "this partial metadata does not say how to reach \"%s\"; load a blob with "
                    "its connection first",
                    identity->name);
}

/* A peer that was first loaded from a scope's blob keeps the connections of that. So from its other
 * metadata it needs a key to show on them. Requests read the key only once `has_whole_key` is
 * set. */
static tow_status take_whole_key(struct tow_peer *peer, const struct tow_metadata *metadata)
{
    if (!peer->identity.is_scoped || metadata->identity.is_scoped || peer->has_whole_key)
        return TOW_OK;
    if (metadata->coverage == TOW_REGIONS_ONLY)
        return fail_unreachable(&metadata->identity);
    tow_status status = tow_whole_key_make(metadata->identity.secret, &peer->whole_key);
    peer->has_whole_key = status == TOW_OK;
    return status;
}

static bool is_about(const struct tow_metadata *metadata, const struct tow_peer *peer)
{
    const struct tow_identity *identity = &metadata->identity;
    return peer->identity.is_nixl == identity->is_nixl &&
           (peer->identity.incarnation == identity->incarnation ||
            (identity->is_nixl && metadata->coverage == TOW_REGIONS_ONLY));
}

static tow_status update(struct tow_peer *peer, const struct tow_metadata *metadata)
{
    tow_status status = take_whole_key(peer, metadata);
    if (status == TOW_OK)
        status = merge(peer, metadata);
    if (status == TOW_OK && !metadata->identity.is_nixl)
        status = tow_routes_readdress(peer, metadata->addresses);
    return status;
}

static tow_status commit(struct tow_peers *peers, const struct tow_metadata *metadata)
{
    const struct tow_identity *identity = &metadata->identity;
    if (identity->incarnation == peers->services->identity.incarnation) {
        tow_peer_rename(peers, peers->services->identity.name, NULL);
        return TOW_OK;
    }
    struct tow_peer *peer;
    if (tow_peer_find(peers, identity->name, &peer) == TOW_OK) {
        bool same = is_about(metadata, peer);
        tow_status status = same ? update(peer, metadata) : TOW_OK;
        tow_ref_put(&peer->ref);
        if (same)
            return status;
    }
    if (metadata->coverage == TOW_REGIONS_ONLY)
        return fail_unreachable(identity);
    tow_status status = TOW_OK;
    if ((peer = tow_peer_revive(peers, identity)))
        status = update(peer, metadata);
    else if ((status = tow_peer_create(peers, identity, metadata->addresses, &peer)) == TOW_OK)
        merge(peer, metadata); /* into an empty table, which cannot fail */
    if (peer)
        tow_peer_rename(peers, identity->name, peer);
    return status;
}

tow_status tow_peers_commit(struct tow_peers *peers, const struct tow_metadata *metadata,
                            struct tow_peer **peer)
{
    pthread_mutex_lock(&peers->load_lock);
    tow_status status = commit(peers, metadata);
    if (status == TOW_OK && peer)
        status = tow_peer_find(peers, metadata->name, peer);
    pthread_mutex_unlock(&peers->load_lock);
    return status;
}

tow_status tow_peers_load(struct tow_peers *peers, const void *blob, size_t size, char *name)
{
    struct tow_metadata metadata;
    tow_status status = tow_metadata_read(blob, size, &metadata);
    if (status == TOW_OK)
        status = tow_peers_commit(peers, &metadata, NULL);
    if (status == TOW_OK && name)
        tow_text_copy(name, TOW_NAME_MAX + 1, metadata.name);
    tow_regions_release(&metadata.regions);
    return status;
}
