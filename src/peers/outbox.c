#include "peers/outbox.h"

#include "base/log.h"
#include "peers/routing.h"

#define BATCH_BYTES (64 * TOW_KIB)
#define OUTBOX_BYTES (256 * TOW_MIB)
#define FULL_LASTS_NS (100 * TOW_MS)

struct batch {
    struct tow_chain node;
    struct tow_writer bytes;
    size_t count;
    bool delays_exit;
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

static struct batch *batch_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct batch, node);
}

struct tow_carrier *tow_messenger_of(const struct tow_peer *peer)
{
    struct tow_carrier *last_resort = NULL;
    for (size_t i = 0; tow_routes[i]; i++) {
        if (!peer->paths[i].messenger || (tow_routes[i]->recovers && !(peer->usable >> i & 1)))
            continue;
        if (!tow_routes[i]->data_only)
            return peer->paths[i].messenger;
        last_resort = peer->paths[i].messenger;
    }
    return last_resort;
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
    struct batch *batch = batch_of(tow_chain_pop(&peer->outbox.batches));
    size_t count = batch->count;
    peer->outbox.bytes -= batch->bytes.size;
    free(batch->bytes.data);
    free(batch);
    return count;
}

static void begin_first(struct tow_peer *peer)
{
    struct tow_op *op = &peer->outbox.job.op;
    const struct batch *batch = batch_of(peer->outbox.batches.next);
    op->batch = batch->bytes.data;
    op->batch_size = batch->bytes.size;
    peer->outbox.job.delays_exit = batch->delays_exit;
    tow_job_begin(&peer->schedule, &peer->outbox.job, tow_now());
}

/* The batches behind a lost one are dropped too, so the receiver never sees a gap in one burst. */
static void report_loss(struct tow_peer *peer, const struct tow_fault *fault)
{
    struct tow_peers_shared *shared = peer->shared;
    size_t count = 0;
    if (fault->status == TOW_ERR_LIMIT)
        peer->outbox.full_at = tow_now();
    while (!tow_chain_empty(&peer->outbox.batches))
        count += drop_first(peer);
    tow_set_error("%zu notification%s may not have reached \"%.100s\": %s", count,
                  count == 1 ? "" : "s", peer->identity.name, fault->message);
    tow_log(TOW_LOG_WARN, "%s", tow_last_error());
    if (fault->status != TOW_ERR_LIMIT)
        tow_fault_keep(&peer->outbox.loss, fault->status);
    pthread_mutex_lock(&shared->lock);
    if (shared->undelivered.status == TOW_OK)
        tow_text_copy(shared->undelivered_to, sizeof(shared->undelivered_to), peer->identity.name);
    tow_fault_keep(&shared->undelivered, fault->status);
    pthread_mutex_unlock(&shared->lock);
}

static void batch_done(struct tow_op *op)
{
    struct tow_peer *peer = TOW_CONTAINER(op, struct tow_peer, outbox.job.op);
    tow_ref_get(&peer->ref); /* with no job left, a retired peer may go */
    tow_peer_lock(peer);
    tow_job_end(&peer->schedule, &peer->outbox.job);
    if (op->fault.status == TOW_OK)
        drop_first(peer);
    else if (!tow_messenger_reroute(peer, &peer->outbox.job))
        report_loss(peer, &op->fault);
    bool more = !tow_chain_empty(&peer->outbox.batches);
    if (more)
        begin_first(peer);
    struct tow_carrier *messenger = tow_messenger_of(peer);
    tow_peer_unlock(peer);

    if (more) {
        tow_job_submit(&peer->schedule, &peer->outbox.job, messenger);
    } else {
        tow_unattended_end(&peer->shared->unattended);
        if (--peer->shared->busy_outboxes == 0)
            tow_wakeup_raise(&peer->lifetime->wakeup);
    }
    tow_ref_put(&peer->ref);
}

static tow_status append(struct tow_peer *peer, const void *data, size_t size)
{
    /* A caller who never flushes hears of a loss here. */
    if (peer->outbox.loss.status != TOW_OK) {
        tow_status status =
            tow_fail(peer->outbox.loss.status, "this one is not sent; before it, %s",
                     peer->outbox.loss.message);
        peer->outbox.loss.status = TOW_OK;
        return status;
    }
    if (peer->outbox.full_at) {
        if (tow_now() > peer->outbox.full_at + FULL_LASTS_NS)
            peer->outbox.full_at = 0;
        return tow_fail(TOW_ERR_LIMIT,
                        "\"%s\" has just refused notifications: it holds too many untaken ones, or "
                        "too many connections",
                        peer->identity.name);
    }
    if (size <= TOW_NOTIFICATION_MAX && peer->outbox.bytes + size > OUTBOX_BYTES)
        return tow_fail(TOW_ERR_LIMIT, "%lu bytes of notifications already wait for \"%s\"",
                        peer->outbox.bytes, peer->identity.name);
    struct tow_chain *last = peer->outbox.batches.prev;
    bool fresh =
        last == peer->outbox.batches.next || batch_of(last)->bytes.size + size > BATCH_BYTES;
    struct batch *batch = fresh ? calloc(1, sizeof(*batch)) : batch_of(last);
    if (!batch)
        return tow_fail_memory();
    batch->delays_exit |= !tow_exit_has_begun();
    size_t before = batch->bytes.size;
    tow_status status = tow_batch_add(&batch->bytes, data, size);
    peer->outbox.bytes += batch->bytes.size - before;
    batch->count += status == TOW_OK;
    if (fresh && status == TOW_OK)
        tow_chain_append(&peer->outbox.batches, &batch->node);
    else if (fresh)
        free(batch);
    return status;
}

tow_status tow_outbox_add(struct tow_peer *peer, const void *data, size_t size)
{
    tow_peer_lock(peer);
    struct tow_carrier *messenger = tow_messenger_of(peer);
    bool idle = tow_chain_empty(&peer->outbox.batches);
    tow_status status = messenger ? tow_peer_check_open(peer) : tow_routes_fail(peer, NULL);
    if (status == TOW_OK)
        status = append(peer, data, size);
    if (status == TOW_OK && idle) {
        peer->outbox.job.op.complete = batch_done;
        peer->shared->busy_outboxes++;
        tow_unattended_begin(&peer->shared->unattended);
        begin_first(peer);
    }
    tow_peer_unlock(peer);
    if (status == TOW_OK && idle)
        tow_job_submit(&peer->schedule, &peer->outbox.job, messenger);
    return status;
}

tow_status tow_notify_self(struct tow_services *services, const void *data, size_t size)
{
    struct tow_writer batch = {0};
    tow_status status = tow_batch_add(&batch, data, size);
    if (status == TOW_OK)
        status = services->deliver(services, services->identity.name, batch.data, batch.size, NULL,
                                   NULL);
    free(batch.data);
    return status;
}

void tow_outbox_forget_loss(struct tow_peer *peer)
{
    tow_peer_lock(peer);
    peer->outbox.loss.status = TOW_OK;
    tow_peer_unlock(peer);
}

static bool all_sent(void *shared)
{
    return ((struct tow_peers_shared *)shared)->busy_outboxes == 0;
}

bool tow_outboxes_wait(struct tow_peers_shared *shared, uint64_t deadline)
{
    return tow_wakeup_wait(shared->unattended.wakeup, all_sent, shared, deadline);
}

void tow_outboxes_take_loss(struct tow_peers_shared *shared, struct tow_fault *loss, char *name)
{
    pthread_mutex_lock(&shared->lock);
    if (shared->undelivered.status != TOW_OK) {
        *loss = shared->undelivered;
        memcpy(name, shared->undelivered_to, sizeof(shared->undelivered_to));
    }
    shared->undelivered.status = TOW_OK;
    pthread_mutex_unlock(&shared->lock);
}
