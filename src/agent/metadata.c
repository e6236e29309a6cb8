/* Exporting the agent's metadata, and loading a peer's. */
#include "agent/agent.h"

#include "lists/list.h"
#include "metadata/metadata.h"
#include "net/gate.h"
#include "peers/table.h"
#include "towline/peer.h"

static bool is_for_peers(const struct tow_region *region)
{
    return !region->dead && region->domains && !region->scope;
}

static tow_status list_all(const struct tow_table *table, struct tow_regions *regions)
{
    if (!tow_table_list(table, regions))
        return tow_fail_memory();
    size_t kept = 0;
    for (size_t i = 0; i < regions->count; i++) {
        const struct tow_region *region = regions->at[i];
        if (is_for_peers(region) && !tow_is_storage(region->type))
            regions->at[kept++] = regions->at[i];
    }
    regions->count = kept;
    return TOW_OK;
}

static bool push_live_fails(struct tow_region *region, void *regions)
{
    return is_for_peers(region) && !tow_regions_push(regions, region);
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
    tow_status status = tow_agent_enter_with_routes(agent);
    if (status != TOW_OK)
        return status;
    tow_gate_warm_up();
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
        status = tow_metadata_write(&agent->services.identity, &agent->registry, &regions, coverage,
                                    &out);
    pthread_rwlock_unlock(&table->lock);
    tow_lifetime_leave(&agent->lifetime);
    free(regions.at);
    return tow_writer_finish(&out, status, blob);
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

tow_status tow_peer_load(tow_agent *agent, const void *blob, size_t size, char *name)
{
    tow_status status = agent && blob ? tow_agent_enter_with_routes(agent) : tow_fail_null();
    if (status != TOW_OK)
        return status;
    tow_gate_warm_up();
    return tow_agent_leave(agent, tow_peers_load(&agent->peers, blob, size, name));
}
