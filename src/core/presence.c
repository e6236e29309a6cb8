#include "core/presence.h"

#include "core/notify.h"
#include "core/routing.h"
#include "towline/peer.h"

#include <stdlib.h>

#define HEARTBEAT_NS (500 * TOW_MS)

struct tow_watch {
    struct tow_chain link;
    tow_departure departure;
};

/* Under the peer's lock. */
static void report(struct tow_peer *peer, const struct tow_fault *fault)
{
    struct tow_agent *agent = peer->agent;
    struct tow_watch *watch = peer->presence.watch;
    peer->presence.watch = NULL;
    watch->departure.status = fault->status;
    tow_text_copy(watch->departure.reason, sizeof(watch->departure.reason), fault->message);
    pthread_mutex_lock(&agent->departures_lock);
    tow_chain_append(&agent->departures, &watch->link);
    pthread_mutex_unlock(&agent->departures_lock);
}

/* Under the peer's lock. A shortage, here or there, does not mean that the peer has gone. */
static void conclude(struct tow_peer *peer, const struct tow_fault *fault)
{
    struct tow_presence *presence = &peer->presence;
    presence->answer = *fault;
    presence->answered = presence->asked;
    presence->repeated = false;
    if (presence->watch && !peer->retired && fault->status != TOW_OK &&
        fault->status != TOW_ERR_NO_MEMORY && fault->status != TOW_ERR_LIMIT)
        report(peer, fault);
    presence->due_at = tow_now() + tow_min(HEARTBEAT_NS, peer->agent->settings.timeout_ns);
}

/* A connection may have broken while both ends live, so only a second loss counts. */
static void probe_done(struct tow_op *op)
{
    struct tow_peer *peer = TOW_CONTAINER(op, struct tow_peer, presence.job.op);
    struct tow_presence *presence = &peer->presence;
    tow_ref_get(&peer->ref); /* with no job left, a retired peer may go */
    pthread_mutex_lock(&peer->lock);
    tow_job_end(peer, &presence->job);
    presence->running = false;
    tow_status status = op->fault.status;
    bool broke = status == TOW_ERR_PEER_LOST || status == TOW_ERR_BAD_DATA || status == TOW_ERR_IO;
    bool again = tow_messenger_reroute(peer, &presence->job) || (broke && !presence->repeated);
    if (again) {
        presence->repeated = true;
        presence->due_at = 0;
    } else {
        conclude(peer, &op->fault);
    }
    pthread_mutex_unlock(&peer->lock);
    tow_task_wake(&presence->task);
    tow_wakeup_raise(&peer->agent->wakeup);
    tow_ref_put(&peer->ref);
}

/* Under the peer's lock. Returns the carrier to submit the probe to, or NULL if it is over. */
static struct tow_carrier *begin_probe(struct tow_peer *peer, uint64_t now)
{
    struct tow_presence *presence = &peer->presence;
    struct tow_carrier *messenger = tow_messenger_of(peer);
    struct tow_fault fault = {0};
    presence->asked = presence->wanted;
    tow_fault_keep(&fault, messenger ? tow_peer_check_open(peer) : tow_routes_fail(peer, NULL));
    if (fault.status != TOW_OK) {
        conclude(peer, &fault);
        return NULL;
    }
    presence->running = true;
    tow_job_begin(peer, &presence->job, now);
    return messenger;
}

static enum tow_step step(struct tow_task *task)
{
    struct tow_peer *peer = TOW_CONTAINER(task, struct tow_peer, presence.task);
    struct tow_presence *presence = &peer->presence;
    uint64_t now = tow_now();
    pthread_mutex_lock(&peer->lock);
    bool due = !presence->running && (presence->wanted != presence->answered ||
                                      (presence->watch && presence->due_at <= now));
    struct tow_carrier *messenger = due ? begin_probe(peer, now) : NULL;
    uint64_t next = presence->watch && !presence->running ? presence->due_at : TOW_NEVER;
    pthread_mutex_unlock(&peer->lock);
    tow_task_wake_at(task, next);
    if (messenger)
        tow_job_submit(peer, &presence->job, messenger);
    else if (due)
        tow_wakeup_raise(&peer->agent->wakeup);
    return TOW_STEP_IDLE;
}

void tow_presence_init(struct tow_peer *peer)
{
    struct tow_presence *presence = &peer->presence;
    tow_task_init(&presence->task, peer->agent->host.loop, &peer->ref, step, NULL);
    presence->job.op.is_probe = true;
    presence->job.op.batch = "";
    presence->job.op.complete = probe_done;
}

void tow_presence_end(struct tow_peer *peer, bool reported)
{
    pthread_mutex_lock(&peer->lock);
    struct tow_fault fault = {0};
    bool watched = peer->presence.watch;
    tow_fault_keep(&fault, tow_peer_check_open(peer));
    if (watched && reported)
        report(peer, &fault);
    free(peer->presence.watch);
    peer->presence.watch = NULL;
    pthread_mutex_unlock(&peer->lock);
    if (watched) {
        tow_task_wake(&peer->presence.task);
        tow_wakeup_raise(&peer->agent->wakeup);
    }
}

struct question {
    struct tow_peer *peer;
    uint64_t number;
};

static bool is_answered(void *arg)
{
    const struct question *question = arg;
    return question->peer->presence.answered >= question->number || question->peer->agent->closed;
}

struct ping {
    const uint64_t *incarnation;
    uint64_t *number;
    int timeout_ms;
};

static tow_status ask(struct tow_peer *peer, const struct ping *ping)
{
    struct tow_presence *presence = &peer->presence;
    if (ping->incarnation && *ping->incarnation != peer->identity.incarnation)
        return tow_fail(TOW_ERR_NOT_FOUND, "another agent has taken the name \"%.100s\"",
                        peer->identity.name);
    /* Each peer's numbers start from 1, and this may be the successor of the one that was asked. */
    if (!*ping->number || *ping->number > presence->wanted) {
        *ping->number = ++presence->wanted;
        tow_task_wake(&presence->task);
    }
    struct question question = {peer, *ping->number};
    if (!tow_wakeup_wait(&peer->agent->wakeup, is_answered, &question,
                         tow_deadline(ping->timeout_ms)))
        return TOW_PENDING;
    if (peer->agent->closed)
        return tow_agent_fail_closed(peer->agent);
    pthread_mutex_lock(&peer->lock);
    tow_status status = presence->answer.status;
    if (status != TOW_OK)
        tow_set_error("peer \"%.100s\" does not answer: %s", peer->identity.name,
                      presence->answer.message);
    pthread_mutex_unlock(&peer->lock);
    return status;
}

static tow_status start_watching(struct tow_peer *peer, const struct ping *unused)
{
    struct tow_watch *watch = calloc(1, sizeof(*watch));
    if (!watch)
        return tow_fail_memory();
    tow_text_copy(watch->departure.peer, sizeof(watch->departure.peer), peer->identity.name);
    watch->departure.incarnation = peer->identity.incarnation;
    pthread_mutex_lock(&peer->lock);
    tow_status status = tow_peer_check_open(peer);
    if (status == TOW_OK && !peer->presence.watch) {
        peer->presence.watch = watch;
        peer->presence.due_at = 0;
        watch = NULL;
    }
    pthread_mutex_unlock(&peer->lock);
    free(watch);
    tow_task_wake(&peer->presence.task);
    return status;
}

/* The agent itself is always there. */
static tow_status with_peer(tow_agent *agent, const char *name,
                            tow_status (*call)(struct tow_peer *, const struct ping *),
                            const struct ping *ping)
{
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    struct tow_peer *peer;
    status = tow_peer_find(agent, name, &peer);
    if (status == TOW_OK) {
        status = peer == agent->self ? TOW_OK : call(peer, ping);
        tow_ref_put(&peer->ref);
    }
    tow_agent_leave(agent);
    return status;
}

tow_status tow_peer_ping_step(tow_agent *agent, const char *peer, const uint64_t *incarnation,
                              uint64_t *ping, int timeout_ms)
{
    if (!agent || !ping)
        return tow_fail_null();
    return with_peer(agent, peer, ask, &(struct ping){incarnation, ping, timeout_ms});
}

tow_status tow_peer_ping(tow_agent *agent, const char *peer, int timeout_ms)
{
    return agent ? tow_peer_ping_step(agent, peer, NULL, &(uint64_t){0}, timeout_ms)
                 : tow_fail_null();
}

tow_status tow_peer_watch(tow_agent *agent, const char *peer)
{
    return agent ? with_peer(agent, peer, start_watching, NULL) : tow_fail_null();
}

struct taker {
    struct tow_agent *agent;
    struct tow_chain *taken;
};

static bool take_or_closed(void *arg)
{
    struct taker *taker = arg;
    pthread_mutex_lock(&taker->agent->departures_lock);
    taker->taken = tow_chain_pop(&taker->agent->departures);
    pthread_mutex_unlock(&taker->agent->departures_lock);
    return taker->taken || taker->agent->closed;
}

tow_status tow_departure_take(tow_agent *agent, int timeout_ms, tow_departure *departure)
{
    if (!agent || !departure)
        return tow_fail_null();
    if (tow_agent_inherited(agent))
        return tow_agent_fail_closed(agent);
    struct taker taker = {agent, NULL};
    if (!tow_wakeup_wait(&agent->wakeup, take_or_closed, &taker, tow_deadline(timeout_ms)))
        return TOW_PENDING;
    if (!taker.taken)
        return tow_agent_fail_closed(agent);
    struct tow_watch *watch = TOW_CONTAINER(taker.taken, struct tow_watch, link);
    *departure = watch->departure;
    free(watch);
    return TOW_OK;
}

void tow_departures_destroy(struct tow_agent *agent)
{
    tow_chain_each (link, &agent->departures)
        free(TOW_CONTAINER(link, struct tow_watch, link));
}
