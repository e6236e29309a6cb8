/* The public calls about peers and notifications. */
#include "agent/agent.h"

#include "peers/outbox.h"
#include "peers/presence.h"

#include <sched.h>

#define POLLS_IN_A_RUN 32
#define SPINNING_RUN_NS (100 * TOW_US)

static tow_status invalidate(tow_agent *agent, const char *name, const uint64_t *incarnation)
{
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    return tow_agent_leave(agent, tow_peers_invalidate(&agent->peers, name, incarnation));
}

tow_status tow_peer_invalidate(tow_agent *agent, const char *name)
{
    return agent && name ? invalidate(agent, name, NULL) : tow_fail_null();
}

tow_status tow_peer_invalidate_incarnation(tow_agent *agent, const char *name, uint64_t incarnation)
{
    return agent && name ? invalidate(agent, name, &incarnation) : tow_fail_null();
}

tow_status tow_peer_fence(tow_agent *agent, const char *peer, unsigned flags)
{
    if (!agent || !peer)
        return tow_fail_null();
    if (flags & ~(unsigned)TOW_FENCE_HOLD)
        return tow_fail(TOW_ERR_INVALID, "unknown fence flags %#x", flags);
    if (!*peer || strlen(peer) > TOW_NAME_MAX)
        return tow_fail(TOW_ERR_INVALID, "a peer's name has 1 to %d bytes", TOW_NAME_MAX);
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    return tow_agent_leave(
        agent, tow_fences_set(&agent->fences, &agent->peers, peer, flags & TOW_FENCE_HOLD));
}

/* Enters the agent and finds a peer. On success leave_peer() must follow. */
static tow_status enter_peer(tow_agent *agent, const char *name, struct tow_peer **peer)
{
    tow_status status = tow_agent_enter(agent);
    if (status == TOW_OK && (status = tow_peer_find(&agent->peers, name, peer)) != TOW_OK)
        tow_agent_leave(agent, status);
    return status;
}

static tow_status leave_peer(tow_agent *agent, struct tow_peer *peer, tow_status status)
{
    tow_ref_put(&peer->ref);
    return tow_agent_leave(agent, status);
}

tow_status tow_peer_ping_step(tow_agent *agent, const char *name, const uint64_t *incarnation,
                              uint64_t *ping, int timeout_ms)
{
    struct tow_peer *peer;
    tow_status status = agent && ping ? enter_peer(agent, name, &peer) : tow_fail_null();
    if (status != TOW_OK)
        return status;
    return leave_peer(agent, peer,
                      peer == agent->peers.self
                          ? TOW_OK
                          : tow_presence_ping(peer, incarnation, ping, timeout_ms));
}

tow_status tow_peer_ping(tow_agent *agent, const char *peer, int timeout_ms)
{
    return agent ? tow_peer_ping_step(agent, peer, NULL, &(uint64_t){0}, timeout_ms)
                 : tow_fail_null();
}

tow_status tow_peer_watch(tow_agent *agent, const char *name)
{
    struct tow_peer *peer;
    tow_status status = agent ? enter_peer(agent, name, &peer) : tow_fail_null();
    if (status != TOW_OK)
        return status;
    return leave_peer(agent, peer, peer == agent->peers.self ? TOW_OK : tow_presence_watch(peer));
}

tow_status tow_notify(tow_agent *agent, const char *name, const void *data, size_t size)
{
    struct tow_peer *peer;
    tow_status status = agent && (data || !size) ? enter_peer(agent, name, &peer) : tow_fail_null();
    if (status != TOW_OK)
        return status;
    return leave_peer(agent, peer,
                      peer == agent->peers.self ? tow_notify_self(&agent->services, data, size)
                                                : tow_outbox_add(peer, data, size));
}

tow_status tow_notify_flush(tow_agent *agent, int timeout_ms)
{
    if (!agent)
        return tow_fail_null();
    if (tow_agent_inherited(agent))
        return tow_lifetime_fail(&agent->lifetime);
    if (!tow_outboxes_wait(&agent->peers.shared, tow_deadline(timeout_ms)))
        return TOW_PENDING;
    char name[TOW_NAME_MAX + 1];
    struct tow_fault loss = {0};
    struct tow_peer *peer;
    tow_outboxes_take_loss(&agent->peers.shared, &loss, name);
    if (loss.status != TOW_OK && enter_peer(agent, name, &peer) == TOW_OK) {
        tow_outbox_forget_loss(peer);
        leave_peer(agent, peer, TOW_OK);
    }
    return tow_fault_raise(&loss);
}

/* Waits for a departure if `departure` is given, and otherwise for a notification. */
struct taker {
    struct tow_agent *agent;
    tow_notification **notification;
    tow_departure *departure;
    bool taken;
};

static bool take_or_closed(void *arg)
{
    struct taker *taker = arg;
    struct tow_agent *agent = taker->agent;
    taker->taken = taker->departure
                       ? tow_departures_take(&agent->peers.shared, taker->departure)
                       : (*taker->notification = tow_inbox_take(&agent->inbox)) != NULL;
    return taker->taken || agent->lifetime.closed;
}

/* A target that spins for a notification may share its core with the worker that moves the bytes.
 * So it gives way after each run of polls that came too quickly for it to have had other work. */
static void give_way_if_spinning(void)
{
    static _Thread_local struct {
        unsigned polls;
        uint64_t began_at;
    } run;
    if (++run.polls % POLLS_IN_A_RUN)
        return;
    if (tow_now() - run.began_at < SPINNING_RUN_NS)
        sched_yield();
    run.began_at = tow_now();
}

static tow_status take(struct taker taker, int timeout_ms)
{
    struct tow_lifetime *lifetime = &taker.agent->lifetime;
    if (!tow_lifetime_inherited(lifetime) && !take_or_closed(&taker)) {
        if (timeout_ms == 0)
            give_way_if_spinning();
        if (timeout_ms == 0 ||
            !tow_wakeup_wait(&lifetime->wakeup, take_or_closed, &taker, tow_deadline(timeout_ms)))
            return TOW_PENDING;
    }
    return taker.taken ? TOW_OK : tow_lifetime_fail(lifetime);
}

tow_status tow_notification_take(tow_agent *agent, int timeout_ms, tow_notification **notification)
{
    if (!agent || !notification)
        return tow_fail_null();
    *notification = NULL;
    return take((struct taker){agent, notification}, timeout_ms);
}

tow_status tow_departure_take(tow_agent *agent, int timeout_ms, tow_departure *departure)
{
    return agent && departure ? take((struct taker){agent, NULL, departure}, timeout_ms)
                              : tow_fail_null();
}

static int compare_serials(const void *left, const void *right)
{
    const struct tow_region *const *one = left, *const *other = right;
    return tow_compare({(*one)->serial, (*other)->serial});
}

static tow_status list_regions(struct tow_table *table, tow_list *list)
{
    struct tow_regions all = {0};
    pthread_rwlock_rdlock(&table->lock);
    tow_status status = tow_table_list(table, &all) ? TOW_OK : tow_fail_memory();
    size_t kept = 0;
    for (size_t i = 0; i < all.count; i++) {
        if (all.at[i]->type == tow_list_type(list) && !all.at[i]->dead)
            all.at[kept++] = all.at[i];
    }
    if (kept)
        qsort(all.at, kept, sizeof(struct tow_region *), compare_serials);
    for (size_t i = 0; status == TOW_OK && i < kept; i++) {
        tow_block block = tow_region_block(all.at[i]);
        status = tow_list_add_blocks(list, &block, 1);
    }
    pthread_rwlock_unlock(&table->lock);
    free(all.at);
    return status;
}

tow_status tow_peer_regions(tow_agent *agent, const char *name, tow_memory type, tow_list **regions)
{
    struct tow_peer *peer;
    tow_status status = agent && regions ? enter_peer(agent, name, &peer) : tow_fail_null();
    if (status != TOW_OK)
        return status;
    tow_list *list = NULL;
    status = tow_list_create(type, &list);
    if (status == TOW_OK)
        status = list_regions(peer->table, list);
    if (status == TOW_OK)
        *regions = list;
    else
        tow_list_destroy(list);
    return leave_peer(agent, peer, status);
}
