#include "core/routing.h"

#include "base/log.h"
#include "base/parse.h"
#include "base/rdma.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A slower route gets one request in this many, times how much slower it is, to prove otherwise. */
enum {
    RETRY_EVERY = 32
};

static tow_status parse_routes(const char *text, uint32_t *permitted, uint32_t *named)
{
    char item[64];
    tow_status status;
    while ((status = tow_parse_item(&text, item, sizeof(item))) == TOW_OK) {
        bool all = tow_word_in(item, "auto all");
        uint32_t bits = 0;
        for (size_t i = 0; tow_routes[i]; i++)
            bits |= (uint32_t)(all || tow_word_in(item, tow_routes[i]->name)) << i;
        if (!bits)
            return tow_fail(TOW_ERR_INVALID, "there is no route \"%s\"; `tow info` lists them",
                            item);
        *permitted |= bits;
        *named |= all ? 0 : bits;
    }
    return status < 0 ? status : TOW_OK;
}

static tow_status keep_reason(char **slot)
{
    free(*slot);
    *slot = strdup(tow_last_error());
    return *slot ? TOW_OK : tow_fail_memory();
}

static tow_status open_route(struct tow_agent *agent, const struct tow_route *route, bool named)
{
    const struct tow_backend *backend = route->backend;
    tow_status status = route->worthwhile && !named ? route->worthwhile(&agent->settings) : TOW_OK;
    if (status == TOW_OK && route->available)
        status = route->available();
    if (status != TOW_OK || agent->registry.backends[backend->id])
        return status;
    void *instance = NULL;
    agent->host.named &= ~(1u << backend->id);
    agent->host.named |= (unsigned)named << backend->id;
    status = backend->open(&agent->host, &instance);
    tow_status joined =
        instance ? tow_registry_join(&agent->registry, backend->id, instance) : TOW_OK;
    return status == TOW_OK ? joined : status;
}

tow_status tow_routes_open(struct tow_agent *agent, const char *wanted)
{
    uint32_t permitted = 0, named = 0;
    wanted = wanted && *wanted ? wanted : "auto";
    bool none = tow_word_in(wanted, "none");
    if (!none && parse_routes(wanted, &permitted, &named) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "TOW_ROUTES: %s", tow_last_error());
    for (size_t i = 0; tow_routes[i]; i++)
        permitted |= (uint32_t)tow_routes[i]->backend->local << i;
    agent->permitted = permitted;
    for (size_t i = 0; tow_routes[i]; i++) {
        const struct tow_route *route = tow_routes[i];
        tow_status status = permitted >> i & 1 ? open_route(agent, route, named >> i & 1) : TOW_OK;
        if (status == TOW_OK)
            continue;
        agent->permitted &= ~(1u << i);
        if (!agent->route_off[i])
            agent->route_off[i] = strdup(tow_last_error());
        if (status == TOW_ERR_INVALID || status == TOW_ERR_NO_MEMORY || (named >> i & 1))
            return tow_fail(status, "route %s: %s", route->name, tow_last_error());
        tow_log(TOW_LOG_INFO, "route %s is off: %s", route->name, tow_last_error());
        if (route->uses_rdma)
            tow_rdma_warn_unused();
    }
    agent->routes_open = !none;
    return TOW_OK;
}

tow_status tow_agent_open_routes(tow_agent *agent, const char *routes)
{
    if (!agent)
        return tow_fail_null();
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    pthread_mutex_lock(&agent->load_lock);
    status = agent->routes_open ? tow_fail(TOW_ERR_INVALID, "the agent's routes are open already")
                                : tow_routes_open(agent, routes ? routes : getenv("TOW_ROUTES"));
    pthread_mutex_unlock(&agent->load_lock);
    tow_agent_leave(agent);
    return status;
}

tow_status tow_agent_configure_ucx(tow_agent *agent, const tow_setting *settings)
{
    if (!agent)
        return tow_fail_null();
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    pthread_mutex_lock(&agent->load_lock);
    status = agent->routes_open ? tow_fail(TOW_ERR_INVALID, "the agent's routes are open already")
                                : tow_settings_change_ucx(&agent->settings, settings);
    pthread_mutex_unlock(&agent->load_lock);
    tow_agent_leave(agent);
    return status;
}

tow_status tow_routes_check_open(const struct tow_agent *agent)
{
    if (agent->routes_open)
        return TOW_OK;
    return tow_fail(TOW_ERR_NO_ROUTE, "agent \"%s\" has opened no routes",
                    agent->host.identity.name);
}

/* NULL if the route is on. */
static const char *why_off(const struct tow_agent *agent, size_t route)
{
    if (agent->permitted >> route & 1)
        return NULL;
    const char *failure = agent->route_off[route];
    return failure ? failure : "not permitted by TOW_ROUTES";
}

void tow_routes_close(struct tow_agent *agent)
{
    for (size_t id = 0; id < TOW_BACKENDS_MAX; id++) {
        if (agent->registry.backends[id])
            tow_backends[id]->close(agent->registry.backends[id]);
    }
}

tow_status tow_agent_route(tow_agent *agent, size_t index, tow_route_info *info)
{
    if (!agent || !info)
        return tow_fail_null();
    if (index >= TOW_ROUTES_MAX || !tow_routes[index])
        return tow_fail(TOW_ERR_NOT_FOUND, "there is no route number %zu", index);
    const struct tow_route *route = tow_routes[index];
    const char *reason = why_off(agent, index);
    if (!reason && route->backend->local && route->available && route->available() != TOW_OK)
        reason = tow_last_error();
    *info = (tow_route_info){
        .name = route->name,
        .summary = route->summary,
        .usable = !reason,
        .storage = !(route->remote_types & (1u << TOW_MEM_HOST | 1u << TOW_MEM_CUDA))};
    tow_text_copy(info->reason, sizeof(info->reason), reason ? reason : "");
    return TOW_OK;
}

static tow_status connect_backend(struct tow_peer *peer, const struct tow_backend *backend,
                                  const struct tow_reader *addresses)
{
    if (backend->local == (addresses != NULL))
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer is %s",
                        addresses ? "another agent" : "this agent itself");
    if (addresses && !addresses[backend->id].data)
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer does not offer it");
    return backend->connect(peer->agent->registry.backends[backend->id], &peer->identity,
                            addresses ? addresses[backend->id] : (struct tow_reader){0},
                            &peer->endpoints[backend->id]);
}

static tow_status check_reaches_nixl(const struct tow_peer *peer)
{
    for (size_t i = 0; tow_routes[i]; i++) {
        const char *reason = why_off(peer->agent, i);
        if (tow_routes[i]->backend->nixl_name && reason)
            return tow_fail(TOW_ERR_NO_ROUTE,
                            "\"%.100s\" is a NIXL agent, which only route %s reaches; turn that on "
                            "with TOW_ROUTES=auto,%s (it is off: %.*s)",
                            peer->identity.name, tow_routes[i]->name, tow_routes[i]->name,
                            (int)strcspn(reason, ";"), reason);
    }
    return TOW_OK;
}

tow_status tow_routes_attach(struct tow_peer *peer, const struct tow_reader *addresses)
{
    if (peer->identity.is_nixl && check_reaches_nixl(peer) != TOW_OK)
        return TOW_ERR_NO_ROUTE;
    struct tow_fault refusals[TOW_BACKENDS_MAX] = {0};
    for (size_t i = 0; tow_routes[i]; i++) {
        const struct tow_route *route = tow_routes[i];
        uint8_t id = route->backend->id;
        if (!(peer->agent->permitted >> i & 1))
            continue;
        if (!peer->endpoints[id] && refusals[id].status == TOW_OK)
            tow_fault_keep(&refusals[id], connect_backend(peer, route->backend, addresses));
        tow_status status = tow_fault_raise(&refusals[id]);
        if (status == TOW_OK)
            status = route->attach(peer->endpoints[id], &peer->paths[i]);
        if (status == TOW_OK)
            peer->usable |= 1u << i;
        else if (status == TOW_ERR_NO_ROUTE)
            status = keep_reason(&peer->route_off[i]);
        if (status != TOW_OK)
            return status;
    }
    return TOW_OK;
}

static tow_status attach_late(struct tow_peer *peer, size_t route)
{
    struct tow_path path; /* attach() fills it in */
    tow_status status =
        tow_routes[route]->attach(peer->endpoints[tow_routes[route]->backend->id], &path);
    if (status != TOW_OK)
        return status == TOW_ERR_NO_ROUTE ? TOW_OK : status;
    pthread_mutex_lock(&peer->lock);
    peer->paths[route].data = path.data;
    peer->paths[route].messenger = path.messenger;
    peer->usable |= 1u << route;
    free(peer->route_off[route]);
    peer->route_off[route] = NULL;
    pthread_mutex_unlock(&peer->lock);
    return TOW_OK;
}

static tow_status connect_late(struct tow_peer *peer, const struct tow_backend *backend,
                               const struct tow_reader *addresses)
{
    tow_status status = connect_backend(peer, backend, addresses);
    for (size_t i = 0; status == TOW_OK && tow_routes[i]; i++) {
        if (tow_routes[i]->backend == backend && (peer->agent->permitted >> i & 1))
            status = attach_late(peer, i);
    }
    return status == TOW_ERR_NO_ROUTE ? TOW_OK : status;
}

tow_status tow_routes_readdress(struct tow_peer *peer, const struct tow_reader *addresses)
{
    tow_status status = TOW_OK;
    for (size_t id = 0; status == TOW_OK && id < TOW_BACKENDS_MAX; id++) {
        const struct tow_backend *backend = tow_backends[id];
        void *instance = peer->agent->registry.backends[id];
        if (!instance || !backend->readdress || !addresses[id].data)
            continue;
        status = peer->endpoints[id]
                     ? backend->readdress(instance, peer->endpoints[id], addresses[id])
                     : connect_late(peer, backend, addresses);
    }
    return status;
}

static const char *objection(const struct tow_route *route, const struct tow_region *region)
{
    if (!route->backend->local && !(region->domains >> route->backend->id & 1))
        return "is registered only in other domains";
    return route->objection ? route->objection(region) : NULL;
}

static bool objects(const struct tow_region *region, const void *route)
{
    return objection(route, region);
}

static const struct tow_region *unsuitable_region(const struct tow_peer *peer, int route,
                                                  const struct tow_plan *plan)
{
    if (!plan || (!tow_routes[route]->objection && !peer->table->choosy))
        return NULL;
    return tow_side_find(&plan->remote, plan->blocks, objects, tow_routes[route]);
}

static bool takes_types(int route, const struct tow_plan *plan)
{
    return !plan || ((tow_routes[route]->local_types >> plan->local.type) &
                     (tow_routes[route]->remote_types >> plan->remote.type) & 1);
}

uint32_t tow_routes_suiting(const struct tow_peer *peer, const struct tow_plan *plan)
{
    uint32_t suiting = 0;
    for (int i = 0; tow_routes[i]; i++)
        suiting |= (uint32_t)(peer->paths[i].data && takes_types(i, plan) &&
                              !unsuitable_region(peer, i, plan))
                   << i;
    return suiting;
}

/* Chooses among routes of one rank. */
static int compete(struct tow_peer *peer, uint32_t rivals, const struct tow_plan *plan,
                   unsigned class, bool commit)
{
    double estimates[TOW_ROUTES_MAX];
    int best = TOW_NO_ROUTE, least_known = TOW_NO_ROUTE;
    for (int i = 0; tow_routes[i]; i++) {
        if (!(rivals >> i & 1))
            continue;
        const struct tow_cost *cost = &peer->costs[i][class];
        estimates[i] = tow_cost_estimate(cost, tow_routes[i], plan, NULL);
        if (best < 0 || estimates[i] < estimates[best])
            best = i;
        if (!tow_cost_known(cost) &&
            (least_known < 0 || cost->samples < peer->costs[least_known][class].samples))
            least_known = i;
    }
    if (least_known >= 0)
        return least_known;
    for (int i = 0; commit && best >= 0 && tow_routes[i]; i++) {
        struct tow_cost *cost = &peer->costs[i][class];
        if (i == best || !(rivals >> i & 1))
            continue;
        /* Of two small requests in a row, the first wakes the target and the second shows what the
         * route can do while that is awake. */
        if (++cost->passed_over * estimates[best] > RETRY_EVERY * estimates[i]) {
            cost->passed_over = 0;
            cost->trials_running = cost->trials_left = plan->bytes < 64 * TOW_KIB ? 2 : 1;
        }
        if (cost->trials_left) {
            cost->trials_left--;
            return i;
        }
    }
    return best;
}

int tow_route_choose(struct tow_peer *peer, uint32_t candidates, const struct tow_plan *plan,
                     tow_direction direction, bool commit)
{
    candidates &= peer->usable;
    if (!candidates)
        return TOW_NO_ROUTE;
    int first = __builtin_ctz(candidates);
    uint32_t rivals = 0;
    for (uint32_t left = candidates; left; left &= left - 1) {
        int i = __builtin_ctz(left);
        if (tow_carrier_unsettled(peer->paths[i].data))
            return i;
        rivals |= (uint32_t)(tow_routes[i]->rank == tow_routes[first]->rank) << i;
    }
    if (rivals == 1u << first)
        return first;
    return compete(peer, rivals, plan, tow_cost_class(plan, direction), commit);
}

void tow_route_turn_off(struct tow_peer *peer, int route, const char *reason)
{
    if (!(peer->usable >> route & 1) ||
        (tow_routes[route]->recovers && peer->usable == 1u << route))
        return;
    peer->usable &= ~(1u << route);
    peer->route_off[route] = strdup(reason);
    const struct tow_backend *backend = tow_routes[route]->backend;
    if (backend->leave) {
        backend->leave(peer->endpoints[backend->id]);
        peer->left |= 1u << backend->id;
    }
    tow_log(TOW_LOG_WARN, "route %s to \"%s\" is off from now on: %s", tow_routes[route]->name,
            peer->identity.name, reason);
}

bool tow_route_can_carry(const struct tow_peer *peer, int route, const struct tow_plan *plan)
{
    if (!(peer->usable >> route & 1)) {
        const char *reason = why_off(peer->agent, (size_t)route);
        reason = reason ? reason : peer->route_off[route];
        tow_set_error("%s", reason ? reason : "it has failed");
        return false;
    }
    if (!takes_types(route, plan)) {
        tow_set_error("it does not pair %s with %s memory", tow_memory_name(plan->local.type),
                      tow_memory_name(plan->remote.type));
        return false;
    }
    const struct tow_region *region = unsuitable_region(peer, route, plan);
    if (region)
        tow_set_error("the region at %#lx %s", region->range.start,
                      objection(tow_routes[route], region));
    return !region;
}

tow_status tow_routes_fail(const struct tow_peer *peer, const struct tow_plan *plan)
{
    char reasons[TOW_MESSAGE_SIZE] = "";
    size_t used = 0;
    for (int i = 0; tow_routes[i] && used < sizeof(reasons); i++) {
        if ((peer->agent->permitted >> i & 1) &&
            tow_routes[i]->backend->local != peer->table->remote &&
            !tow_route_can_carry(peer, i, plan))
            used += (size_t)snprintf(reasons + used, sizeof(reasons) - used, "%s%s: %s",
                                     used ? "; " : "", tow_routes[i]->name, tow_last_error());
    }
    return tow_fail(TOW_ERR_NO_ROUTE, "no permitted route reaches \"%.100s\" (%s)",
                    peer->identity.name, used ? reasons : "TOW_ROUTES permits none");
}
