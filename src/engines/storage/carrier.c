#include "engines/storage/carrier.h"

#include "schedule/verdicts.h"

static void destroy(struct tow_ref *ref)
{
    free(TOW_CONTAINER(ref, struct tow_file_carrier, endpoint.ref));
}

void *tow_file_carrier_create(size_t size, const struct tow_carrier_ops *ops)
{
    struct tow_file_carrier *self = calloc(1, size);
    if (!self)
        return NULL;
    self->carrier.ops = ops;
    tow_ref_init(&self->endpoint.ref, destroy);
    tow_queue_init(&self->queue);
    return self;
}

tow_status tow_file_carrier_connect(void *instance, const struct tow_identity *peer,
                                    struct tow_reader address, struct tow_endpoint **endpoint)
{
    *endpoint = &((struct tow_file_carrier *)instance)->endpoint;
    tow_ref_get(&(*endpoint)->ref);
    return TOW_OK;
}

tow_status tow_file_carrier_attach(struct tow_endpoint *endpoint, struct tow_path *path)
{
    path->data = &TOW_CONTAINER(endpoint, struct tow_file_carrier, endpoint)->carrier;
    return TOW_OK;
}

/* An op whose last I/O has started cannot end any sooner, so it keeps its outcome. A durable WRITE
 * whose last sync outlasts the timeout therefore succeeds. */
void tow_file_carrier_stop(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_file_carrier *self = TOW_CONTAINER(carrier, struct tow_file_carrier, carrier);
    TOW_CHAIN(ended);
    tow_queue_lock(&self->queue);
    if (tow_queue_must_stop(&self->queue, op)) {
        if (!tow_chain_empty(&op->node))
            tow_queue_stop(&self->queue, op, &ended);
        if (self->recall)
            self->recall(self, op, &ended);
    }
    tow_queue_unlock(&self->queue);
    tow_ops_complete(&ended);
}

uint64_t tow_file_carrier_moved_at(struct tow_carrier *carrier, const struct tow_op *op)
{
    return tow_peek(&TOW_CONTAINER(carrier, struct tow_file_carrier, carrier)->moved_at);
}

/* No two ops share a stamp, so tow_file_check() never skips an op for an earlier one's check. */
bool tow_file_carrier_add(struct tow_file_carrier *self, struct tow_op *op)
{
    if (tow_op_failed(op) || op->plan->blocks == 0)
        return false;
    op->stamp = self->last_stamp = tow_max(self->last_stamp + 1, tow_now());
    return tow_queue_add(&self->queue, op);
}

void tow_file_carrier_complete(struct tow_file_carrier *self, struct tow_chain *ended)
{
    if (tow_chain_empty(ended))
        return;
    tow_queue_unlock(&self->queue);
    tow_ops_complete(ended);
    tow_queue_lock(&self->queue);
}

bool tow_sync_round_follows(struct tow_op *op, bool needed)
{
    if (op->waiting) {
        free(op->state);
        return false;
    }
    if (!needed || tow_op_failed_whole(op))
        return false;
    if (op->abort)
        tow_op_fail_whole(op, TOW_OK);
    else if (!(op->state = calloc(op->plan->remote.region_count, sizeof(bool))))
        tow_op_fail_whole(op, tow_fail_memory());
    else
        op->waiting = true;
    return op->waiting;
}

struct tow_file *tow_sync_round_next(struct tow_op *op)
{
    const struct tow_plan *plan = op->plan;
    if (!plan->remote.region_of) {
        op->cursor.block = plan->blocks;
        return tow_file_of(plan->remote.regions[0]);
    }
    struct tow_walk walk = {0};
    uint64_t stop = tow_min(plan->blocks, (uint64_t)op->cursor.block + TOW_CUT_PAIRS_MAX);
    while (op->cursor.block < stop) {
        struct tow_piece piece = tow_plan_pair(plan, &walk, op->cursor.block++);
        bool *had_turn = (bool *)op->state + plan->remote.region_of[walk.remote_run];
        if (!*had_turn) {
            *had_turn = true;
            if (++op->cursor.offset == plan->remote.region_count) /* it counts the files */
                op->cursor.block = (uint32_t)plan->blocks;
            return tow_file_of(piece.region);
        }
    }
    return NULL;
}

void tow_op_fail_rest(struct tow_op *op, const struct tow_slice *slice, uint64_t rest,
                      const uint32_t *order, tow_status status)
{
    struct tow_walk walk = {0};
    uint64_t done = slice->begin.offset + slice->bytes - rest;
    uint32_t stop = slice->end.block + (slice->end.offset > 0);
    for (uint32_t position = slice->begin.block; position < stop; position++) {
        uint32_t pair = order ? order[position] : position;
        uint64_t length = tow_plan_pair(op->plan, &walk, pair).length;
        if (length > done)
            tow_op_fail_blocks(op, pair, 1, status);
        done -= tow_min(done, length);
    }
}
