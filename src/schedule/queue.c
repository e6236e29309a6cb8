#include "schedule/queue.h"

#include "schedule/verdicts.h"

void tow_queue_init(struct tow_queue *queue)
{
    *queue = (struct tow_queue){.lock = PTHREAD_MUTEX_INITIALIZER};
    tow_chain_init(&queue->ready);
    tow_chain_init(&queue->parked);
}

static void place(struct tow_op *op, void *holder, struct tow_chain *chain)
{
    atomic_store_explicit(&op->holder, holder, memory_order_relaxed);
    tow_chain_move(chain, &op->node);
}

bool tow_queue_add(struct tow_queue *queue, struct tow_op *op)
{
    if (tow_op_failed(op))
        return false;
    place(op, queue, &queue->ready);
    queue->op_count++;
    return true;
}

void tow_queue_issue(struct tow_queue *queue, struct tow_op *op, bool more)
{
    op->pending++;
    if (more)
        tow_chain_move(&queue->ready, &op->node);
    else
        tow_chain_remove(&op->node);
}

struct tow_slice tow_queue_cut(struct tow_queue *queue, struct tow_op *op, uint64_t most_bytes,
                               uint32_t most_blocks)
{
    struct tow_slice slice = op->plan ? tow_plan_cut(op->plan, &op->cursor, most_bytes, most_blocks)
                                      : (struct tow_slice){.bytes = op->batch_size};
    tow_queue_issue(queue, op, op->plan && op->cursor.block < op->plan->blocks);
    return slice;
}

/* Decides what becomes of an op, once it has no slice to give and none under way. */
static void settle(struct tow_queue *queue, struct tow_op *op, struct tow_chain *ended)
{
    if (op->pending || !tow_chain_empty(&op->node))
        return;
    bool restarts = op->restarts && !tow_op_failed(op);
    op->restarts = false;
    if (!restarts && !(queue->another_round && queue->another_round(queue, op))) {
        place(op, NULL, ended);
        queue->op_count--;
        return;
    }
    op->cursor = (struct tow_position){0};
    if (restarts && op->resumes_seen == queue->resumes)
        place(op, &queue->parked, &queue->parked);
    else
        place(op, queue, &queue->ready);
}

void tow_queue_return(struct tow_queue *queue, struct tow_op *op, struct tow_chain *ended)
{
    if (tow_op_failed_whole(op))
        tow_chain_remove(&op->node);
    op->pending--;
    settle(queue, op, ended);
}

void tow_queue_withdraw(struct tow_queue *queue, struct tow_op *op, struct tow_chain *ended)
{
    tow_chain_remove(&op->node);
    settle(queue, op, ended);
}

void tow_queue_stop(struct tow_queue *queue, struct tow_op *op, struct tow_chain *ended)
{
    if (!tow_op_failed_whole(op))
        tow_op_fail_whole(op, TOW_OK);
    tow_queue_withdraw(queue, op, ended);
}

void tow_queue_defer(struct tow_op *op, uint64_t resumes)
{
    op->resumes_seen = op->restarts ? tow_min(op->resumes_seen, resumes) : resumes;
    op->restarts = true;
    tow_chain_remove(&op->node);
}

void tow_queue_park(struct tow_queue *queue, struct tow_op *op)
{
    place(op, &queue->parked, &queue->parked);
}

void tow_op_fail_with(struct tow_op *op, const struct tow_fault *fault, enum tow_retry retry)
{
    if (tow_op_failed(op))
        return;
    op->fault = *fault;
    op->retry = retry;
}

static void fail_each(struct tow_queue *queue, struct tow_chain *ops, const struct tow_fault *fault,
                      enum tow_retry retry, struct tow_chain *ended)
{
    tow_chain_each (node, ops) {
        tow_op_fail_with(tow_op_of(node), fault, retry);
        tow_queue_withdraw(queue, tow_op_of(node), ended);
    }
}

void tow_queue_resume(struct tow_queue *queue, const struct tow_fault *fault, enum tow_retry retry,
                      struct tow_chain *ended)
{
    queue->resumes++;
    if (fault)
        fail_each(queue, &queue->parked, fault, retry, ended);
    tow_chain_each (node, &queue->parked)
        place(tow_op_of(node), queue, &queue->ready);
}

void tow_queue_restart(struct tow_queue *queue)
{
    tow_chain_each (node, &queue->ready)
        tow_queue_park(queue, tow_op_of(node));
    tow_chain_each (node, &queue->parked)
        tow_op_of(node)->cursor = (struct tow_position){0};
    tow_queue_resume(queue, NULL, TOW_RETRY_NEVER, NULL);
}

void tow_queue_abandon(struct tow_queue *queue, struct tow_op *op, bool writes)
{
    op->pending--;
    queue->abandoned_writes += writes;
    if (writes)
        queue->unsettled = true;
}

void tow_queue_heard(struct tow_queue *queue, bool was_abandoned_write)
{
    queue->abandoned_writes -= was_abandoned_write;
    if (queue->unsettled && !queue->abandoned_writes)
        queue->unsettled = false;
}

void tow_queue_fail(struct tow_queue *queue, const struct tow_fault *fault, enum tow_retry retry,
                    bool writes_lost, struct tow_chain *ended)
{
    fail_each(queue, &queue->ready, fault, retry, ended);
    fail_each(queue, &queue->parked, fault, retry, ended);
    queue->abandoned_writes = 0;
    if (writes_lost)
        queue->unsettled = true;
}
