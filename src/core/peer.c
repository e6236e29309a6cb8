#include "core/peer.h"

#include "core/farewell.h"
#include "core/presence.h"
#include "core/routing.h"
#include "towline/peer.h"

#include <stdlib.h>
#include <string.h>

/* Each look of the watchdog reads every job, so it takes no more than these in one timeout. */
#define LOOKS_MAX 32

static const char closed_cause[] = "the agent is closed";

static void destroy(struct tow_ref *ref)
{
    struct tow_peer *peer = TOW_CONTAINER(ref, struct tow_peer, ref);
    tow_table_destroy(&peer->own_table);
    for (size_t id = 0; id < TOW_BACKENDS_MAX; id++) {
        if (peer->endpoints[id])
            tow_ref_put(&peer->endpoints[id]->ref);
    }
    for (size_t i = 0; i < TOW_ROUTES_MAX; i++)
        free(peer->route_off[i]);
    free((char *)peer->identity.name);
    pthread_mutex_destroy(&peer->lock);
    tow_ref_put(&peer->agent->ref);
    free(peer);
}

/* Does nothing if the peer has been revived, or disconnected already. */
static void disconnect(struct tow_peer *peer, void *unused)
{
    pthread_mutex_lock(&peer->agent->peers_lock);
    pthread_mutex_lock(&peer->lock);
    bool due = peer->retired && tow_chain_empty(&peer->jobs) && !tow_chain_empty(&peer->link);
    if (due) {
        tow_chain_remove(&peer->link);
        tow_ranges_remove(&peer->agent->incarnations, &peer->by_incarnation);
        tow_users_drop_peer(peer);
        tow_counts_add(&peer->agent->totals.departed, &peer->counts);
    }
    pthread_mutex_unlock(&peer->lock);
    pthread_mutex_unlock(&peer->agent->peers_lock);
    if (!due)
        return;
    for (size_t id = 0; id < TOW_BACKENDS_MAX; id++) {
        if (peer->endpoints[id] && tow_backends[id]->disconnect)
            tow_backends[id]->disconnect(peer->endpoints[id]);
    }
    tow_ref_put(&peer->ref);
}

/* Under the peer's lock: sets the job's `abort`. Unless another thread is about to stop the job, it
 * joins `stopping`, which holds a reference to it. */
static void flag(struct tow_job *job, tow_status status, const char *cause,
                 struct tow_chain *stopping)
{
    if (job->op.abort != TOW_OK)
        return;
    job->abort_cause = cause;
    job->op.abort = status;
    if (job->is_stopping)
        return;
    job->is_stopping = true;
    tow_ref_get(job->owner);
    tow_chain_append(stopping, &job->stop_link);
}

/* Without the peer's lock. A job that reaches a carrier later is refused there. */
static void stop_jobs(struct tow_peer *peer, struct tow_chain *stopping)
{
    for (struct tow_chain *link; (link = tow_chain_pop(stopping));) {
        struct tow_job *job = TOW_CONTAINER(link, struct tow_job, stop_link);
        pthread_mutex_lock(&peer->lock);
        job->is_stopping = false;
        pthread_mutex_unlock(&peer->lock);
        struct tow_carrier *carrier = job->carrier;
        if (carrier)
            carrier->ops->stop(carrier, &job->op);
        tow_ref_put(job->owner);
    }
}

static bool is_unsettled(const struct tow_peer *peer)
{
    bool any = false;
    for (size_t i = 0; tow_routes[i]; i++)
        any |= peer->paths[i].data && tow_carrier_unsettled(peer->paths[i].data);
    return any;
}

/* Storage keeps its whole timeout to the end, since it may be slow without being gone. */
static uint64_t timeout_of(const struct tow_peer *peer)
{
    const struct tow_agent *agent = peer->agent;
    return agent->winding_down && peer->table->remote
               ? tow_min(agent->settings.timeout_ns, TOW_FAREWELL_SILENCE_NS)
               : agent->settings.timeout_ns;
}

/* Ends the jobs that have stood still for the timeout, and disconnects a retired peer once its
 * last job is over and its abandoned writes have landed. */
static enum tow_step watch(struct tow_task *task)
{
    struct tow_peer *peer = TOW_CONTAINER(task, struct tow_peer, watchdog);
    uint64_t timeout = timeout_of(peer), now = tow_now(), next = now + timeout / 8;
    struct tow_chain stopping;
    tow_chain_init(&stopping);
    pthread_mutex_lock(&peer->lock);
    tow_chain_each (link, &peer->jobs) {
        struct tow_job *job = TOW_CONTAINER(link, struct tow_job, link);
        struct tow_carrier *carrier = job->carrier;
        uint64_t moved_at = carrier ? carrier->ops->moved_at(carrier, &job->op) : now;
        if (job->patience.period > timeout)
            job->patience = tow_patience_start(timeout, now);
        tow_patience_renew(&job->patience, tow_max(job->started_at, moved_at));
        if (tow_patience_spent(&job->patience, now))
            flag(job, TOW_ERR_TIMEOUT,
                 timeout < peer->agent->settings.timeout_ns
                     ? "no progress while the agent was closing"
                     : "no progress within the timeout (TOW_TIMEOUT_MS)",
                 &stopping);
        else
            next = tow_min(next, tow_patience_next(&job->patience));
    }
    next = tow_max(next, now + timeout / LOOKS_MAX);
    bool busy = !tow_chain_empty(&peer->jobs), finished = !busy && peer->retired;
    peer->watched = busy;
    if (finished && is_unsettled(peer) && now < peer->retired_at + timeout) {
        next = now + 10 * TOW_MS;
        finished = false;
        busy = true;
    }
    pthread_mutex_unlock(&peer->lock);

    tow_task_wake_at(task, busy ? next : TOW_NEVER);
    stop_jobs(peer, &stopping);
    if (finished)
        disconnect(peer, NULL);
    return TOW_STEP_IDLE;
}

tow_status tow_peer_create(struct tow_agent *agent, const struct tow_identity *identity,
                           const struct tow_reader *addresses, struct tow_peer **out)
{
    struct tow_peer *peer = calloc(1, sizeof(*peer));
    if (!peer)
        return tow_fail_memory();
    tow_ref_init(&peer->ref, destroy);
    tow_ref_get(&agent->ref);
    peer->agent = agent;
    peer->identity = *identity;
    peer->identity.name = strdup(identity->name);
    peer->table = addresses ? &peer->own_table : &agent->registry.table;
    tow_table_init(&peer->own_table, true);
    pthread_mutex_init(&peer->lock, NULL);
    tow_chain_init(&peer->jobs);
    tow_chain_init(&peer->outbox);
    tow_chain_init(&peer->expected_link);
    tow_task_init(&peer->watchdog, agent->host.loop, &peer->ref, watch, NULL);
    peer->outbox_job.owner = peer->presence.job.owner = &peer->ref;
    tow_presence_init(peer);

    tow_status status =
        peer->identity.name ? tow_routes_attach(peer, addresses) : tow_fail_memory();
    if (status != TOW_OK) {
        tow_ref_put(&peer->ref);
        return status;
    }
    pthread_mutex_lock(&agent->peers_lock);
    peer->number = ++agent->peers_made;
    tow_chain_append(&agent->peers, &peer->link);
    peer->by_incarnation =
        (struct tow_range){identity->incarnation, peer->number, peer->number + 1};
    tow_ranges_insert(&agent->incarnations, &peer->by_incarnation);
    pthread_mutex_unlock(&agent->peers_lock);
    *out = peer;
    return TOW_OK;
}

static bool has_path(const struct tow_peer *peer)
{
    bool any = false;
    for (size_t i = 0; tow_routes[i]; i++)
        any |= peer->paths[i].data || peer->paths[i].messenger;
    return any;
}

static bool can_revive(struct tow_range *range, void *arg)
{
    const struct tow_peer *peer = TOW_CONTAINER(range, struct tow_peer, by_incarnation);
    const struct tow_identity *identity = arg;
    return has_path(peer) && strcmp(peer->identity.name, identity->name) == 0 &&
           memcmp(peer->identity.secret, identity->secret, sizeof(identity->secret)) == 0;
}

struct tow_peer *tow_peer_revive(struct tow_agent *agent, const struct tow_identity *identity)
{
    pthread_mutex_lock(&agent->peers_lock);
    struct tow_range *found = tow_ranges_overlapping(&agent->incarnations, identity->incarnation, 0,
                                                     UINT64_MAX, can_revive, (void *)identity);
    struct tow_peer *peer = found ? TOW_CONTAINER(found, struct tow_peer, by_incarnation) : NULL;
    if (peer) {
        pthread_mutex_lock(&peer->lock);
        peer->retired = NULL;
        peer->life++;
        pthread_mutex_unlock(&peer->lock);
    }
    pthread_mutex_unlock(&agent->peers_lock);
    if (peer) {
        pthread_rwlock_wrlock(&peer->table->lock);
        tow_table_clear(peer->table);
        peer->known_serial = peer->known_deaths = 0;
        pthread_rwlock_unlock(&peer->table->lock);
    }
    return peer;
}

static struct tow_peer **slot_of(struct tow_agent *agent, const char *name)
{
    struct tow_peer **slot = &agent->named[tow_crc32c(0, name, strlen(name)) % TOW_PEER_BUCKETS];
    while (*slot && strcmp((*slot)->identity.name, name) != 0)
        slot = &(*slot)->next_named;
    return slot;
}

tow_status tow_peer_find(struct tow_agent *agent, const char *name, struct tow_peer **out)
{
    struct tow_peer *peer = NULL;
    if (name) {
        pthread_mutex_lock(&agent->peers_lock);
        peer = *slot_of(agent, name);
        if (peer)
            tow_ref_get(&peer->ref);
        pthread_mutex_unlock(&agent->peers_lock);
    }
    if (!peer && name && strcmp(name, agent->host.identity.name) != 0)
        return tow_fail(TOW_ERR_NOT_FOUND, "no metadata is loaded for peer \"%s\"", name);
    if (!peer) {
        peer = agent->self;
        tow_ref_get(&peer->ref);
    }
    *out = peer;
    return TOW_OK;
}

/* Queued notifications are still sent. */
static bool ends_with_peer(struct tow_job *job)
{
    return job->is_request || job->op.is_probe;
}

static void retire(struct tow_peer *peer, void *cause)
{
    pthread_mutex_lock(&peer->lock);
    peer->retired = cause;
    peer->retired_at = tow_now();
    tow_status status = tow_peer_check_open(peer);
    pthread_mutex_unlock(&peer->lock);
    tow_peer_abort(peer, ends_with_peer, status, cause);
    tow_presence_end(peer, cause != closed_cause);
    tow_task_wake(&peer->watchdog);
}

void tow_peer_rename(struct tow_agent *agent, const char *name, struct tow_peer *peer)
{
    pthread_mutex_lock(&agent->peers_lock);
    struct tow_peer **slot = slot_of(agent, name), *old = *slot;
    if (old) {
        tow_ref_get(&old->ref);
        *slot = old->next_named;
    }
    if (peer) {
        peer->next_named = *slot;
        *slot = peer;
    }
    pthread_mutex_unlock(&agent->peers_lock);
    if (!old)
        return;
    retire(old, peer ? "another agent has taken its name" : "its metadata was invalidated");
    tow_ref_put(&old->ref);
}

void tow_peers_each(struct tow_agent *agent, void (*visit)(struct tow_peer *, void *), void *arg)
{
    /* Peers are in order of creation, so their numbers mark the place while the lock is let go. */
    pthread_mutex_lock(&agent->peers_lock);
    struct tow_chain *link = agent->peers.next;
    while (link != &agent->peers) {
        struct tow_peer *peer = TOW_CONTAINER(link, struct tow_peer, link);
        uint64_t number = peer->number;
        tow_ref_get(&peer->ref);
        pthread_mutex_unlock(&agent->peers_lock);
        visit(peer, arg);
        pthread_mutex_lock(&agent->peers_lock);
        link = tow_chain_empty(link) ? agent->peers.next : link->next;
        while (link != &agent->peers &&
               TOW_CONTAINER(link, struct tow_peer, link)->number <= number)
            link = link->next;
        tow_ref_put(&peer->ref);
    }
    pthread_mutex_unlock(&agent->peers_lock);
}

void tow_peers_retire_all(struct tow_agent *agent)
{
    tow_peers_each(agent, retire, (void *)closed_cause);
}

void tow_peers_drop_all(struct tow_agent *agent)
{
    tow_peers_each(agent, disconnect, NULL);
}

tow_status tow_peer_check_open(const struct tow_peer *peer)
{
    if (!peer->retired)
        return TOW_OK;
    if (peer->retired == closed_cause)
        return tow_agent_fail_closed(peer->agent);
    return tow_fail(TOW_ERR_NOT_FOUND, "peer \"%s\" is gone: %s", peer->identity.name,
                    peer->retired);
}

void tow_job_begin(struct tow_peer *peer, struct tow_job *job, uint64_t now)
{
    job->started_at = now;
    job->is_new = true;
    job->patience = tow_patience_start(peer->agent->settings.timeout_ns, now);
    atomic_store_explicit(&job->op.abort, TOW_OK, memory_order_relaxed);
    atomic_store_explicit(&job->carrier, NULL, memory_order_relaxed);
    tow_chain_append(&peer->jobs, &job->link);
    tow_poke(&job->runs, tow_peek(&job->runs) + 1);
    if (!peer->watched)
        tow_task_defer(&peer->watchdog);
    peer->watched = true;
}

void tow_job_end(struct tow_peer *peer, struct tow_job *job)
{
    struct tow_fault *fault = &job->op.fault;
    if (fault->status != TOW_OK && !fault->message[0])
        tow_text_copy(fault->message, sizeof(fault->message), job->abort_cause);
    tow_chain_remove(&job->link);
    tow_poke(&job->runs, tow_peek(&job->runs) + 1);
    if (peer->retired && tow_chain_empty(&peer->jobs))
        tow_task_wake(&peer->watchdog);
}

void tow_job_submit(struct tow_peer *peer, struct tow_job *job, struct tow_carrier *carrier)
{
    struct tow_op *op = &job->op;
    op->fault.status = TOW_OK;
    op->retry = TOW_RETRY_NEVER;
    op->left = peer->left;
    op->cursor = (struct tow_position){0};
    op->state = NULL;
    op->pending = 0;
    op->waiting = false;
    tow_chain_init(&op->link);
    job->carrier = carrier; /* whoever sets `abort` sees this, or the carrier sees `abort` */
    carrier->ops->submit(carrier, op);
}

uint64_t tow_job_stop(struct tow_peer *peer, struct tow_job *job, tow_status status,
                      const char *cause)
{
    struct tow_chain stopping;
    tow_chain_init(&stopping);
    pthread_mutex_lock(&peer->lock);
    uint64_t run = job->runs;
    if (run % 2)
        flag(job, status, cause, &stopping);
    pthread_mutex_unlock(&peer->lock);
    stop_jobs(peer, &stopping);
    return run;
}

void tow_job_await(struct tow_peer *peer, const struct tow_job *job, uint64_t run)
{
    for (unsigned rounds = 0; run % 2 && job->runs == run;)
        tow_backoff(&rounds);
    /* The thread that ends a job has more to record under the lock. */
    pthread_mutex_lock(&peer->lock);
    pthread_mutex_unlock(&peer->lock);
}

static bool any_job(struct tow_peer *peer, bool (*match)(struct tow_job *))
{
    pthread_mutex_lock(&peer->lock);
    struct tow_chain *link = peer->jobs.next;
    while (link != &peer->jobs && !match(TOW_CONTAINER(link, struct tow_job, link)))
        link = link->next;
    pthread_mutex_unlock(&peer->lock);
    return link != &peer->jobs;
}

void tow_peer_abort(struct tow_peer *peer, bool (*match)(struct tow_job *), tow_status status,
                    const char *cause)
{
    struct tow_chain stopping;
    tow_chain_init(&stopping);
    pthread_mutex_lock(&peer->lock);
    tow_chain_each (link, &peer->jobs) {
        struct tow_job *job = TOW_CONTAINER(link, struct tow_job, link);
        if (match(job))
            flag(job, status, cause, &stopping);
    }
    pthread_mutex_unlock(&peer->lock);
    stop_jobs(peer, &stopping);
    for (unsigned rounds = 0; any_job(peer, match);)
        tow_backoff(&rounds);
}

static bool has_name(struct tow_agent *agent, const char *name, const uint64_t *incarnation)
{
    pthread_mutex_lock(&agent->peers_lock);
    const struct tow_peer *peer = *slot_of(agent, name);
    bool has = peer && (!incarnation || peer->identity.incarnation == *incarnation);
    pthread_mutex_unlock(&agent->peers_lock);
    return has;
}

static tow_status invalidate(tow_agent *agent, const char *name, const uint64_t *incarnation)
{
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    pthread_mutex_lock(&agent->load_lock);
    if (has_name(agent, name, incarnation))
        tow_peer_rename(agent, name, NULL);
    else
        status = tow_fail(TOW_ERR_NOT_FOUND, "no metadata is loaded for peer \"%s\"", name);
    pthread_mutex_unlock(&agent->load_lock);
    tow_agent_leave(agent);
    return status;
}

tow_status tow_peer_invalidate(tow_agent *agent, const char *name)
{
    return agent && name ? invalidate(agent, name, NULL) : tow_fail_null();
}

tow_status tow_peer_invalidate_incarnation(tow_agent *agent, const char *name, uint64_t incarnation)
{
    return agent && name ? invalidate(agent, name, &incarnation) : tow_fail_null();
}
