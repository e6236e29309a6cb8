#include "core/notify.h"

#include "base/log.h"
#include "core/farewell.h"
#include "core/routing.h"

#include <stdlib.h>
#include <string.h>

#define BATCH_BYTES (64 * TOW_KIB)
#define OUTBOX_BYTES (256 * TOW_MIB)
#define FULL_LASTS_NS (100 * TOW_MS)

struct batch {
    struct tow_chain link;
    struct tow_writer bytes;
    size_t count;
};

tow_status tow_batch_add(struct tow_writer *batch, const void *data, size_t size)
{
    if (size > TOW_NOTIFICATION_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a notification has at most %u bytes, not %zu",
                        TOW_NOTIFICATION_MAX, size);
    if (!tow_grow(&batch->data, &batch->capacity, batch->size + sizeof(uint32_t) + size, 1))
        return tow_fail_memory();
    tow_put_u32(batch, (uint32_t)size);
    tow_put(batch, data, size);
    return TOW_OK;
}

static struct batch *batch_of(struct tow_chain *link)
{
    return TOW_CONTAINER(link, struct batch, link);
}

struct tow_carrier *tow_messenger_of(const struct tow_peer *peer)
{
    for (size_t i = 0; tow_routes[i]; i++) {
        if (peer->paths[i].messenger && (!tow_routes[i]->recovers || (peer->usable >> i & 1)))
            return peer->paths[i].messenger;
    }
    return NULL;
}

bool tow_messenger_reroute(struct tow_peer *peer, const struct tow_job *job)
{
    if (job->op.retry != TOW_RETRY_ROUTE_OFF)
        return false;
    for (int i = 0; tow_routes[i]; i++) {
        if (tow_routes[i]->recovers && peer->paths[i].messenger == job->carrier)
            tow_route_turn_off(peer, i, job->op.fault.message);
    }
    return tow_messenger_of(peer) != job->carrier;
}

static size_t drop_first(struct tow_peer *peer)
{
    struct batch *batch = batch_of(tow_chain_pop(&peer->outbox));
    size_t count = batch->count;
    peer->outbox_bytes -= batch->bytes.size;
    free(batch->bytes.data);
    free(batch);
    return count;
}

static void batch_done(struct tow_op *op);

static void begin_first(struct tow_peer *peer)
{
    struct tow_op *op = &peer->outbox_job.op;
    const struct batch *batch = batch_of(peer->outbox.next);
    op->batch = batch->bytes.data;
    op->batch_size = batch->bytes.size;
    op->complete = batch_done;
    tow_job_begin(peer, &peer->outbox_job, tow_now());
}

/* Those behind a lost batch go with it, so that the receiver never sees a gap in one burst. */
static void report_loss(struct tow_peer *peer, const struct tow_fault *fault)
{
    struct tow_agent *agent = peer->agent;
    size_t count = 0;
    if (fault->status == TOW_ERR_LIMIT)
        peer->full_at = tow_now();
    while (!tow_chain_empty(&peer->outbox))
        count += drop_first(peer);
    tow_set_error("%zu notification%s may not have reached \"%.100s\": %s", count,
                  count == 1 ? "" : "s", peer->identity.name, fault->message);
    tow_log(TOW_LOG_WARN, "%s", tow_last_error());
    if (fault->status != TOW_ERR_LIMIT)
        tow_fault_keep(&peer->loss, fault->status);
    pthread_mutex_lock(&agent->undelivered_lock);
    if (agent->undelivered.status == TOW_OK)
        tow_text_copy(agent->undelivered_to, sizeof(agent->undelivered_to), peer->identity.name);
    tow_fault_keep(&agent->undelivered, fault->status);
    pthread_mutex_unlock(&agent->undelivered_lock);
}

static void batch_done(struct tow_op *op)
{
    struct tow_peer *peer = TOW_CONTAINER(op, struct tow_peer, outbox_job.op);
    tow_ref_get(&peer->ref); /* with no job left, a retired peer may go */
    pthread_mutex_lock(&peer->lock);
    tow_job_end(peer, &peer->outbox_job);
    if (op->fault.status == TOW_OK)
        drop_first(peer);
    else if (!tow_messenger_reroute(peer, &peer->outbox_job))
        report_loss(peer, &op->fault);
    bool more = !tow_chain_empty(&peer->outbox);
    if (more)
        begin_first(peer);
    struct tow_carrier *messenger = tow_messenger_of(peer);
    pthread_mutex_unlock(&peer->lock);

    if (more) {
        tow_job_submit(peer, &peer->outbox_job, messenger);
    } else {
        tow_unattended_end(peer->agent);
        if (--peer->agent->busy_outboxes == 0)
            tow_wakeup_raise(&peer->agent->wakeup);
    }
    tow_ref_put(&peer->ref);
}

static tow_status append(struct tow_peer *peer, const void *data, size_t size)
{
    /* A caller who never flushes hears of a loss here. */
    if (peer->loss.status != TOW_OK) {
        tow_status status =
            tow_fail(peer->loss.status, "this one is not sent; before it, %s", peer->loss.message);
        peer->loss.status = TOW_OK;
        return status;
    }
    if (peer->full_at) {
        if (tow_now() > peer->full_at + FULL_LASTS_NS)
            peer->full_at = 0;
        return tow_fail(TOW_ERR_LIMIT,
                        "\"%s\" has just refused notifications: it holds too many untaken ones, or "
                        "too many connections",
                        peer->identity.name);
    }
    if (size <= TOW_NOTIFICATION_MAX && peer->outbox_bytes + size > OUTBOX_BYTES)
        return tow_fail(TOW_ERR_LIMIT, "%lu bytes of notifications already wait for \"%s\"",
                        peer->outbox_bytes, peer->identity.name);
    struct tow_chain *last = peer->outbox.prev;
    bool fresh = last == peer->outbox.next || batch_of(last)->bytes.size + size > BATCH_BYTES;
    struct batch *batch = fresh ? calloc(1, sizeof(*batch)) : batch_of(last);
    if (!batch)
        return tow_fail_memory();
    size_t before = batch->bytes.size;
    tow_status status = tow_batch_add(&batch->bytes, data, size);
    peer->outbox_bytes += batch->bytes.size - before;
    batch->count += status == TOW_OK;
    if (fresh && status == TOW_OK)
        tow_chain_append(&peer->outbox, &batch->link);
    else if (fresh)
        free(batch);
    return status;
}

static tow_status notify_peer(struct tow_peer *peer, const void *data, size_t size)
{
    pthread_mutex_lock(&peer->lock);
    struct tow_carrier *messenger = tow_messenger_of(peer);
    bool idle = tow_chain_empty(&peer->outbox);
    tow_status status = messenger ? tow_peer_check_open(peer) : tow_routes_fail(peer, NULL);
    if (status == TOW_OK)
        status = append(peer, data, size);
    if (status == TOW_OK && idle) {
        peer->agent->busy_outboxes++;
        tow_unattended_begin(peer->agent);
        begin_first(peer);
    }
    pthread_mutex_unlock(&peer->lock);
    if (status == TOW_OK && idle)
        tow_job_submit(peer, &peer->outbox_job, messenger);
    return status;
}

static tow_status notify_self(struct tow_host *host, const void *data, size_t size)
{
    struct tow_writer batch = {0};
    tow_status status = tow_batch_add(&batch, data, size);
    if (status == TOW_OK)
        status = host->deliver(host, host->identity.name, batch.data, batch.size, NULL, NULL);
    free(batch.data);
    return status;
}

tow_status tow_notify(tow_agent *agent, const char *name, const void *data, size_t size)
{
    if (!agent || (!data && size))
        return tow_fail_null();
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    struct tow_peer *peer;
    status = tow_peer_find(agent, name, &peer);
    if (status == TOW_OK) {
        status = peer == agent->self ? notify_self(&agent->host, data, size)
                                     : notify_peer(peer, data, size);
        tow_ref_put(&peer->ref);
    }
    tow_agent_leave(agent);
    return status;
}

static bool all_sent(void *agent)
{
    return ((struct tow_agent *)agent)->busy_outboxes == 0;
}

bool tow_outboxes_wait(struct tow_agent *agent, uint64_t deadline)
{
    return tow_wakeup_wait(&agent->wakeup, all_sent, agent, deadline);
}

/* The caller has been told, so its next notification to that peer may try again. */
static void forget_loss(tow_agent *agent, const char *name)
{
    struct tow_peer *peer;
    if (tow_agent_enter(agent) != TOW_OK)
        return;
    if (tow_peer_find(agent, name, &peer) == TOW_OK) {
        pthread_mutex_lock(&peer->lock);
        peer->loss.status = TOW_OK;
        pthread_mutex_unlock(&peer->lock);
        tow_ref_put(&peer->ref);
    }
    tow_agent_leave(agent);
}

tow_status tow_notify_flush(tow_agent *agent, int timeout_ms)
{
    if (!agent)
        return tow_fail_null();
    if (tow_agent_inherited(agent))
        return tow_agent_fail_closed(agent);
    if (!tow_outboxes_wait(agent, tow_deadline(timeout_ms)))
        return TOW_PENDING;
    char name[TOW_NAME_MAX + 1];
    struct tow_fault loss = {0};
    pthread_mutex_lock(&agent->undelivered_lock);
    if (agent->undelivered.status != TOW_OK) {
        loss = agent->undelivered;
        memcpy(name, agent->undelivered_to, sizeof(name));
    }
    agent->undelivered.status = TOW_OK;
    pthread_mutex_unlock(&agent->undelivered_lock);
    if (loss.status != TOW_OK)
        forget_loss(agent, name);
    return tow_fault_raise(&loss);
}

struct taker {
    struct tow_agent *agent;
    tow_notification *taken;
};

static bool take_or_closed(void *arg)
{
    struct taker *taker = arg;
    taker->taken = tow_inbox_take(&taker->agent->inbox);
    return taker->taken || taker->agent->closed;
}

tow_status tow_notification_take(tow_agent *agent, int timeout_ms, tow_notification **notification)
{
    if (!agent || !notification)
        return tow_fail_null();
    *notification = NULL;
    if (tow_agent_inherited(agent))
        return tow_agent_fail_closed(agent);
    struct taker taker = {agent, NULL};
    if (!take_or_closed(&taker) &&
        (timeout_ms == 0 ||
         !tow_wakeup_wait(&agent->wakeup, take_or_closed, &taker, tow_deadline(timeout_ms))))
        return TOW_PENDING;
    *notification = taker.taken;
    return taker.taken ? TOW_OK : tow_agent_fail_closed(agent);
}
