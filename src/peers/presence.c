#include "peers/presence.h"

#include "peers/outbox.h"
#include "peers/routing.h"

#define HEARTBEAT_NS (500 * TOW_MS)

struct tow_watch {
    struct tow_chain node;
    tow_departure departure;
};

/* Under the peer's lock. */
static void report(struct tow_peer *peer, const struct tow_fault *fault)
{
    struct tow_watch *watch = peer->presence.watch;
    peer->presence.watch = NULL;
    watch->departure.status = fault->status;
    tow_text_copy(watch->departure.reason, sizeof(watch->departure.reason), fault->message);
    pthread_mutex_lock(&peer->shared->lock);
    tow_chain_append(&peer->shared->departures, &watch->node);
    pthread_mutex_unlock(&peer->shared->lock);
}

/* Under the peer's lock. A shortage, here or there, does not mean that the peer has gone. */
static void conclude(struct tow_peer *peer, const struct tow_fault *fault)
{
    struct tow_presence *presence = &peer->presence;
    presence->answer = *fault;
    presence->answered = presence->asked;
    presence->repeated = false;
    if (presence->watch && !peer->schedule.retired && fault->status != TOW_OK &&
        fault->status != TOW_ERR_NO_MEMORY && fault->status != TOW_ERR_LIMIT)
        report(peer, fault);
    presence->due_at = tow_now() + tow_min(HEARTBEAT_NS, peer->schedule.timeout_ns);
}

/* A connection may have broken while both ends live, so only a second loss counts. */
static void probe_done(struct tow_op *op)
{
    struct tow_peer *peer = TOW_CONTAINER(op, struct tow_peer, presence.job.op);
    struct tow_presence *presence = &peer->presence;
    tow_ref_get(&peer->ref); /* with no job left, a retired peer may go */
    tow_peer_lock(peer);
    tow_job_end(&peer->schedule, &presence->job);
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
    tow_peer_unlock(peer);
    tow_task_wake(&presence->task);
    tow_wakeup_raise(&peer->lifetime->wakeup);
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
    tow_job_begin(&peer->schedule, &presence->job, now);
    return messenger;
}

static enum tow_step step(struct tow_task *task)
{
    struct tow_peer *peer = TOW_CONTAINER(task, struct tow_peer, presence.task);
    struct tow_presence *presence = &peer->presence;
    uint64_t now = tow_now();
    tow_peer_lock(peer);
    bool due = !presence->running && (presence->wanted != presence->answered ||
                                      (presence->watch && presence->due_at <= now));
    struct tow_carrier *messenger = due ? begin_probe(peer, now) : NULL;
    uint64_t next = presence->watch && !presence->running ? presence->due_at : TOW_NEVER;
    tow_peer_unlock(peer);
    tow_task_wake_at(task, next);
    if (messenger)
        tow_job_submit(&peer->schedule, &presence->job, messenger);
    else if (due)
        tow_wakeup_raise(&peer->lifetime->wakeup);
    return TOW_STEP_IDLE;
}

void tow_presence_init(struct tow_peer *peer, struct tow_loop *loop)
{
    struct tow_presence *presence = &peer->presence;
    tow_task_init(&presence->task, loop, &peer->ref, step, NULL);
    presence->job.op.is_probe = true;
    presence->job.op.batch = "";
    presence->job.op.complete = probe_done;
}

void tow_presence_end(struct tow_peer *peer, bool reported)
{
    tow_peer_lock(peer);
    struct tow_fault fault = {0};
    bool watched = peer->presence.watch;
    tow_fault_keep(&fault, tow_peer_check_open(peer));
    if (watched && reported)
        report(peer, &fault);
    free(peer->presence.watch);
    peer->presence.watch = NULL;
    tow_peer_unlock(peer);
    if (watched) {
        tow_task_wake(&peer->presence.task);
        tow_wakeup_raise(&peer->lifetime->wakeup);
    }
}

struct question {
    struct tow_peer *peer;
    uint64_t number;
};

static bool is_answered(void *arg)
{
    const struct question *question = arg;
    return question->peer->presence.answered >= question->number ||
           question->peer->lifetime->closed;
}

tow_status tow_presence_ping(struct tow_peer *peer, const uint64_t *incarnation, uint64_t *number,
                             int timeout_ms)
{
    struct tow_presence *presence = &peer->presence;
    if (incarnation && *incarnation != peer->identity.incarnation)
        return tow_fail(TOW_ERR_NOT_FOUND, "another agent has taken the name \"%.100s\"",
                        peer->identity.name);
    /* A number that is too high is from an earlier peer of this name, as each counts from 1. */
    if (!*number || *number > presence->wanted) {
        *number = ++presence->wanted;
        tow_task_wake(&presence->task);
    }
    struct question question = {peer, *number};
    if (!tow_wakeup_wait(&peer->lifetime->wakeup, is_answered, &question, tow_deadline(timeout_ms)))
        return TOW_PENDING;
    if (peer->lifetime->closed)
        return tow_lifetime_fail(peer->lifetime);
    tow_peer_lock(peer);
    tow_status status = presence->answer.status;
    if (status != TOW_OK)
        tow_set_error("peer \"%.100s\" does not answer: %s", peer->identity.name,
                      presence->answer.message);
    tow_peer_unlock(peer);
    return status;
}

tow_status tow_presence_watch(struct tow_peer *peer)
{
    struct tow_watch *watch = calloc(1, sizeof(*watch));
    if (!watch)
        return tow_fail_memory();
    tow_text_copy(watch->departure.peer, sizeof(watch->departure.peer), peer->identity.name);
    watch->departure.incarnation = peer->identity.incarnation;
    tow_peer_lock(peer);
    tow_status status = tow_peer_check_open(peer);
    if (status == TOW_OK && !peer->presence.watch) {
        peer->presence.watch = watch;
        peer->presence.due_at = 0;
        watch = NULL;
    }
    tow_peer_unlock(peer);
    free(watch);
    tow_task_wake(&peer->presence.task);
    return status;
}

bool tow_departures_take(struct tow_peers_shared *shared, tow_departure *departure)
{
    pthread_mutex_lock(&shared->lock);
    struct tow_chain *node = tow_chain_pop(&shared->departures);
    pthread_mutex_unlock(&shared->lock);
    if (!node)
        return false;
    *departure = TOW_CONTAINER(node, struct tow_watch, node)->departure;
    free(TOW_CONTAINER(node, struct tow_watch, node));
    return true;
}
