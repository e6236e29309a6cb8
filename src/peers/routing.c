#include "peers/routing.h"

#include "base/log.h"
#include "net/rdma.h"

/* A slower route gets one request in this many, times how much slower it is, in case it has
 * become faster. One that has just lost the lead, perhaps by chance, is tried again sooner. */
enum {
    RETRY_EVERY = 32,
    HASTE = 4
};

static tow_status keep_reason(char **slot)
{
    free(*slot);
    *slot = strdup(tow_last_error());
    return *slot ? TOW_OK : tow_fail_memory();
}

static bool is_refusal(tow_status status)
{
    return status == TOW_ERR_NO_ROUTE || status == TOW_ERR_DENIED;
}

/* A peer without RDMA, in a cluster that has it, is probably set up wrongly. */
static tow_status fail_not_offered(const struct tow_backend *backend)
{
    struct tow_rdma_port port;
    if (backend->routes[0]->uses_rdma && tow_rdma_find_active(&port))
        return tow_fail(TOW_ERR_DENIED, "the peer does not offer it; `tow check` there says why");
    return tow_fail(TOW_ERR_NO_ROUTE, "the peer does not offer it");
}

/* Routes that recover use the same NICs, so none is a spare for another. Nor could one have the
 * target end the other's connections, as the wire does. So a peer gets only the first of them. */
static const struct tow_route *rival_of(const struct tow_peer *peer,
                                        const struct tow_backend *backend)
{
    for (size_t i = 0; backend->routes[0]->recovers && tow_routes[i]; i++) {
        if (tow_routes[i]->recovers && peer->endpoints[tow_routes[i]->backend->id])
            return tow_routes[i];
    }
    return NULL;
}

static tow_status connect_backend(struct tow_peer *peer, const struct tow_backend *backend,
                                  const struct tow_reader *addresses)
{
    if (backend->local == (addresses != NULL))
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer is %s",
                        addresses ? "another agent" : "this agent itself");
    const struct tow_route *rival = rival_of(peer, backend);
    if (rival)
        return tow_fail(TOW_ERR_NO_ROUTE, "route %s serves the peer in its place", rival->name);
    if (addresses && !addresses[backend->id].data)
        return fail_not_offered(backend);
    return backend->connect(peer->routes->instances->at[backend->id], &peer->identity,
                            addresses ? addresses[backend->id] : (struct tow_reader){0},
                            &peer->endpoints[backend->id]);
}

static tow_status check_reaches_nixl(const struct tow_peer *peer)
{
    for (size_t i = 0; tow_routes[i]; i++) {
        const char *reason = tow_routes_why_off(peer->routes, i);
        if (tow_routes[i]->backend->nixl.name && reason)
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
    struct tow_fault refusals[tow_backends_end];
    memset(refusals, 0, sizeof(refusals));
    for (size_t i = 0; tow_routes[i]; i++) {
        const struct tow_route *route = tow_routes[i];
        uint8_t id = route->backend->id;
        if (!(peer->routes->permitted >> i & 1))
            continue;
        if (!peer->endpoints[id] && refusals[id].status == TOW_OK)
            tow_fault_keep(&refusals[id], connect_backend(peer, route->backend, addresses));
        tow_status status = tow_fault_raise(&refusals[id]);
        if (status == TOW_OK)
            status = route->attach(peer->endpoints[id], &peer->paths[i]);
        peer->thwarted |= (uint32_t)(status == TOW_ERR_DENIED) << i;
        if (status == TOW_OK)
            peer->usable |= 1u << i;
        else if (is_refusal(status))
            status = keep_reason(&peer->route_off[i]);
        if (status != TOW_OK)
            return status;
    }
    return TOW_OK;
}

static tow_status attach_late(struct tow_peer *peer, size_t route)
{
    struct tow_path path = {.shuns_gpu = false};
    tow_status status =
        tow_routes[route]->attach(peer->endpoints[tow_routes[route]->backend->id], &path);
    if (status != TOW_OK)
        return is_refusal(status) ? TOW_OK : status;
    tow_peer_lock(peer);
    peer->paths[route].data = path.data;
    peer->paths[route].messenger = path.messenger;
    peer->paths[route].shuns_gpu = path.shuns_gpu;
    tow_route_turn_on(peer, route);
    tow_peer_unlock(peer);
    return TOW_OK;
}

static tow_status connect_late(struct tow_peer *peer, const struct tow_backend *backend,
                               const struct tow_reader *addresses)
{
    tow_status status = connect_backend(peer, backend, addresses);
    for (size_t i = 0; status == TOW_OK && tow_routes[i]; i++) {
        if (tow_routes[i]->backend == backend && (peer->routes->permitted >> i & 1))
            status = attach_late(peer, i);
    }
    return is_refusal(status) ? TOW_OK : status;
}

tow_status tow_routes_readdress(struct tow_peer *peer, const struct tow_reader *addresses)
{
    tow_status status = TOW_OK;
    for (size_t id = 0; status == TOW_OK && id < tow_backends_end; id++) {
        const struct tow_backend *backend = tow_backends[id];
        void *instance = peer->routes->instances->at[id];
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
    if (route->backend->storage.types && region->keeper != route->backend->id)
        return "is kept by another backend";
    return route->objection ? route->objection(region) : NULL;
}

static bool objects(const struct tow_region *region, const void *route)
{
    return objection(route, region);
}

static const struct tow_region *unsuitable_region(const struct tow_peer *peer, int route,
                                                  const struct tow_plan *plan)
{
    bool choosy = tow_routes[route]->objection || tow_routes[route]->backend->storage.prefix;
    if (!plan || (!choosy && !peer->table->choosy))
        return NULL;
    return tow_side_find(&plan->remote, plan->blocks, objects, tow_routes[route]);
}

static bool takes_types(int route, const struct tow_plan *plan)
{
    return !plan || ((tow_routes[route]->local_types >> plan->local.type) &
                     (tow_routes[route]->remote_types >> plan->remote.type) & 1);
}

bool tow_route_is_meant_for(const struct tow_peer *peer, int route, const struct tow_plan *plan)
{
    return tow_routes[route]->backend->local != peer->table->remote && takes_types(route, plan);
}

uint32_t tow_routes_reaching(const struct tow_peer *peer, const struct tow_region *region,
                             uint32_t routes)
{
    for (int i = 0; tow_routes[i]; i++) {
        if ((routes >> i & 1) &&
            (!peer->paths[i].data || !(tow_routes[i]->remote_types >> region->type & 1) ||
             objection(tow_routes[i], region)))
            routes &= ~(1u << i);
    }
    return routes;
}

uint32_t tow_routes_suiting(const struct tow_peer *peer, const struct tow_plan *plan,
                            uint32_t reaching)
{
    uint32_t suiting = 0;
    for (int i = 0; tow_routes[i]; i++)
        suiting |= (uint32_t)(peer->paths[i].data && takes_types(i, plan) &&
                              ((reaching >> i & 1) || !unsuitable_region(peer, i, plan)))
                   << i;
    return suiting;
}

/* The route that has to be measured before `rivals` can be compared, or TOW_NO_ROUTE. A large
 * request on the wrong route costs much, so only the one that is expected to win is measured so. */
static int next_to_measure(const struct tow_peer *peer, uint32_t rivals,
                           const struct tow_plan *plan, unsigned class)
{
    int next = TOW_NO_ROUTE;
    double least = 0;
    for (; rivals; rivals &= rivals - 1) {
        int i = __builtin_ctz(rivals);
        double measure = plan->bytes >= TOW_COST_LARGE_BYTES ? tow_cost_expect(i, plan, class)
                                                             : peer->costs[i][class].samples;
        if (next == TOW_NO_ROUTE || measure < least) {
            next = i;
            least = measure;
        }
    }
    return tow_cost_known(&peer->costs[next][class]) ? TOW_NO_ROUTE : next;
}

/* Chooses among routes of one rank. */
static int compete(struct tow_peer *peer, uint32_t rivals, const struct tow_plan *plan,
                   unsigned class, bool commit)
{
    double estimates[TOW_ROUTES_MAX];
    int best = next_to_measure(peer, rivals, plan, class);
    if (best != TOW_NO_ROUTE)
        return best;
    for (uint32_t left = rivals; left; left &= left - 1) {
        int i = __builtin_ctz(left);
        const struct tow_cost *cost = &peer->costs[i][class];
        if (!commit && !tow_cost_known(cost)) /* a forecast passes over trials, as below */
            continue;
        estimates[i] = tow_cost_estimate(cost, tow_routes[i], plan, NULL);
        double expected = tow_cost_known(cost) ? estimates[i] : tow_cost_expect(i, plan, class);
        if (!cost->samples || expected < estimates[i]) /* its first samples pay for connecting */
            estimates[i] = expected;
        if (best < 0 || estimates[i] < estimates[best])
            best = i;
    }
    for (int i = 0; commit && best >= 0 && tow_routes[i]; i++) {
        struct tow_cost *cost = &peer->costs[i][class];
        if (i == best) {
            cost->haste = HASTE;
            cost->passed_over = 0;
        }
        if (i == best || !(rivals >> i & 1))
            continue;
        /* Of two small requests in a row, the first wakes the target and the second shows what the
         * route can do while that is awake. */
        if (++cost->passed_over * estimates[best] > (RETRY_EVERY >> cost->haste) * estimates[i]) {
            cost->passed_over = 0;
            cost->haste -= cost->haste > 0;
            cost->trials_running = cost->trials_left = plan->bytes < 64 * TOW_KIB ? 2 : 1;
        }
        if (cost->trials_left) {
            cost->trials_left--;
            return i;
        }
    }
    return best;
}

bool tow_route_shuns(const struct tow_peer *peer, int route, const struct tow_plan *plan)
{
    return peer->paths[route].shuns_gpu &&
           (plan->local.type == TOW_MEM_CUDA || plan->remote.type == TOW_MEM_CUDA);
}

static bool is_rival(const struct tow_route *route, const struct tow_route *first,
                     const struct tow_plan *plan)
{
    return route->rank == first->rank && (plan->bytes <= TOW_SMALL_BYTES ||
                                          plan->bytes >= route->block_worth_trying * plan->blocks);
}

int tow_route_choose(struct tow_peer *peer, uint32_t candidates, const struct tow_plan *plan,
                     tow_direction direction, bool commit)
{
    candidates &= peer->usable;
    if (!candidates)
        return TOW_NO_ROUTE;
    int first = TOW_NO_ROUTE;
    uint32_t rivals = 0;
    for (uint32_t left = candidates; left; left &= left - 1) {
        int i = __builtin_ctz(left);
        if (tow_carrier_unsettled(peer->paths[i].data))
            return i;
        if (tow_route_shuns(peer, i, plan))
            continue;
        first = first == TOW_NO_ROUTE ? i : first;
        rivals |= (uint32_t)(i == first || is_rival(tow_routes[i], tow_routes[first], plan)) << i;
    }
    if (first == TOW_NO_ROUTE)
        return __builtin_ctz(candidates);
    if (rivals == 1u << first)
        return first;
    return compete(peer, rivals, plan, tow_cost_class(plan, direction), commit);
}

/* The route has come or gone, which changes the choice of it and of every route that is no faster.
 */
static void announce_anew(struct tow_peer *peer, int route)
{
    uint32_t faster = 0;
    for (int i = 0; tow_routes[i]->rank < tow_routes[route]->rank; i++)
        faster |= 1u << i;
    for (size_t local = 0; local < TOW_COUNT(peer->choices.told); local++) {
        for (size_t remote = 0; remote < TOW_COUNT(peer->choices.told); remote++) {
            if ((tow_routes[route]->local_types >> local) &
                (tow_routes[route]->remote_types >> remote) & 1)
                peer->choices.told[local][remote] &= faster;
        }
    }
}

void tow_route_turn_off(struct tow_peer *peer, int route, const char *reason)
{
    if (!(peer->usable >> route & 1) ||
        (tow_routes[route]->recovers && peer->usable == 1u << route))
        return;
    peer->usable &= ~(1u << route);
    peer->route_off[route] = strdup(reason);
    const struct tow_backend *backend = tow_routes[route]->backend;
    if (backend->one_sided.leave) {
        backend->one_sided.leave(peer->endpoints[backend->id]);
        unsigned bits =
            (peer->schedule.left & ~(TOW_GENERATIONS - 1u)) | backend->one_sided.leave_bit;
        peer->schedule.left = (uint8_t)(bits | peer->recovery.generation++ % TOW_GENERATIONS);
    }
    if (tow_routes[route]->recovers) {
        peer->recovery.resting |= 1u << route;
        tow_task_wake(&peer->schedule.watchdog);
    }
    announce_anew(peer, route);
    tow_log(peer->has_failed >> route & 1 ? TOW_LOG_INFO : TOW_LOG_WARN,
            "route %s to \"%s\" is off %s: %s", tow_routes[route]->name, peer->identity.name,
            tow_routes[route]->recovers ? "until it works again" : "from now on", reason);
    peer->has_failed |= 1u << route;
}

void tow_route_turn_on(struct tow_peer *peer, int route)
{
    peer->usable |= 1u << route;
    peer->recovery.resting &= ~(1u << route);
    free(peer->route_off[route]);
    peer->route_off[route] = NULL;
    announce_anew(peer, route);
}

bool tow_route_can_carry(const struct tow_peer *peer, int route, const struct tow_plan *plan)
{
    if (!(peer->usable >> route & 1)) {
        const char *reason = tow_routes_why_off(peer->routes, (size_t)route);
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

bool tow_routes_describe_link(const struct tow_peer *peer, size_t index, tow_link_info *info)
{
    for (size_t i = 0; tow_routes[i]; i++) {
        struct tow_carrier *carrier = peer->paths[i].data;
        for (size_t link = 0; carrier && carrier->ops->describe_link &&
                              carrier->ops->describe_link(carrier, link, info);
             link++) {
            info->route = tow_routes[i]->name;
            if (index-- == 0)
                return true;
        }
    }
    return false;
}

tow_status tow_routes_fail(const struct tow_peer *peer, const struct tow_plan *plan)
{
    char reasons[TOW_MESSAGE_SIZE] = "";
    size_t used = 0;
    for (int i = 0; tow_routes[i] && used < sizeof(reasons); i++) {
        if ((peer->routes->permitted >> i & 1) &&
            tow_routes[i]->backend->local != peer->table->remote &&
            !tow_route_can_carry(peer, i, plan))
            used += (size_t)snprintf(reasons + used, sizeof(reasons) - used, "%s%s: %s",
                                     used ? "; " : "", tow_routes[i]->name, tow_last_error());
    }
    return tow_fail(TOW_ERR_NO_ROUTE, "no permitted route reaches \"%.100s\" (%s)",
                    peer->identity.name, used ? reasons : "TOW_ROUTES permits none");
}
