#include "core/prepared.h"

#include "core/list.h"
#include "core/routing.h"
#include "towline/peer.h"

#include <stdlib.h>

static void destroy_prepared(struct tow_ref *ref)
{
    tow_prepared *prepared = TOW_CONTAINER(ref, tow_prepared, ref);
    tow_binding_release(&prepared->binding);
    if (prepared->cached)
        tow_cache_released(&prepared->peer->agent->cache);
    tow_ref_put(&prepared->peer->ref);
    free(prepared);
}

static bool is_direct(const struct tow_region *region, const void *unused)
{
    return region->facts.direct;
}

/* The domain that gains from pinning the local side of requests with `remote`, or else 0. */
static uint8_t domain_for(tow_memory type, const tow_prepared *remote)
{
    struct tow_peer *peer = remote->peer;
    struct tow_plan plan = {.local.type = type,
                            .remote = tow_binding_side(&remote->binding, remote->type),
                            .blocks = remote->binding.runs->blocks};
    if (tow_is_storage(remote->type) && !tow_side_find(&plan.remote, plan.blocks, is_direct, NULL))
        return 0;
    uint32_t routes = tow_routes_suiting(peer, &plan);
    pthread_mutex_lock(&peer->lock);
    routes &= peer->usable;
    pthread_mutex_unlock(&peer->lock);
    const struct tow_backend *backend = routes ? tow_routes[__builtin_ctz(routes)]->backend : NULL;
    return backend && backend->domain.pin ? backend->id : 0;
}

/* With `remote`, the blocks need not be registered. */
static tow_status prepare(struct tow_peer *peer, const tow_list *list, const tow_prepared *remote,
                          tow_prepared **out)
{
    tow_prepared *prepared = calloc(1, sizeof(*prepared));
    if (!prepared)
        return tow_fail_memory();
    prepared->life = peer->life;
    struct tow_runs *runs = tow_list_snapshot(list);
    prepared->cached = remote;
    tow_status status = remote
                            ? tow_bind_cached(&peer->agent->cache, domain_for(list->type, remote),
                                              list->type, runs, &prepared->binding)
                            : tow_bind(peer->table, list->type, runs, &prepared->binding);
    tow_ref_put(&runs->ref);
    if (status != TOW_OK) {
        free(prepared);
        return tow_fail(status, "%s \"%.100s\": %s", peer->table->remote ? "peer" : "agent",
                        peer->identity.name, tow_last_error());
    }
    tow_ref_init(&prepared->ref, destroy_prepared);
    tow_ref_get(&peer->ref);
    prepared->peer = peer;
    prepared->type = list->type;
    *out = prepared;
    return TOW_OK;
}

/* With a NULL list this only looks for the peer. */
static tow_status find_and_prepare(tow_agent *agent, const char *name, const tow_list *list,
                                   tow_prepared **prepared)
{
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    struct tow_peer *peer;
    status = tow_peer_find(agent, name, &peer);
    if (status == TOW_OK) {
        status = list ? prepare(peer, list, NULL, prepared) : TOW_OK;
        tow_ref_put(&peer->ref);
    }
    tow_agent_leave(agent);
    return status;
}

tow_status tow_prepare(tow_agent *agent, const char *peer, const tow_list *list,
                       tow_prepared **prepared)
{
    if (!agent || !list || !prepared)
        return tow_fail_null();
    return find_and_prepare(agent, peer, list, prepared);
}

tow_status tow_prepare_unregistered(const tow_list *list, const tow_prepared *remote,
                                    tow_prepared **prepared)
{
    if (!list || !remote || !prepared)
        return tow_fail_null();
    tow_agent *agent = remote->peer->agent;
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    status = prepare(agent->self, list, tow_is_storage(list->type) ? NULL : remote, prepared);
    tow_agent_leave(agent);
    return status;
}

tow_status tow_peer_check(tow_agent *agent, const char *peer, const tow_list *list)
{
    if (!agent)
        return tow_fail_null();
    tow_prepared *prepared = NULL;
    tow_status status = find_and_prepare(agent, peer, list, &prepared);
    tow_prepared_release(prepared);
    return status;
}

tow_status tow_prepared_check_open(const tow_prepared *prepared)
{
    const struct tow_peer *peer = prepared->peer;
    if (peer->retired || prepared->life == peer->life)
        return tow_peer_check_open(peer);
    return tow_fail(TOW_ERR_NOT_FOUND, "peer \"%s\" was invalidated after this list was prepared",
                    peer->identity.name);
}

size_t tow_prepared_count(const tow_prepared *prepared)
{
    return prepared ? prepared->binding.runs->blocks : 0;
}

void tow_prepared_release(tow_prepared *prepared)
{
    if (prepared && !tow_agent_inherited(prepared->peer->agent))
        tow_ref_put(&prepared->ref);
}
