#include "schedule/stream_wait.h"

static struct tow_stream_wait *wait_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_stream_wait, carrier);
}

/* Under the lock. Moves the op to `over` if its wait has ended. */
static void look_at(struct tow_stream_wait *wait, struct tow_op *op, struct tow_chain *over)
{
    tow_status status = tow_op_failed(op) ? TOW_OK : tow_gpu()->poll_mark(op->after);
    if (status == TOW_PENDING)
        return;
    tow_fault_keep(&op->fault, status);
    tow_queue_withdraw(&wait->queue, op, over);
}

/* Lets go of the lock, and then of the ops in `over`. Returns whether there were any. */
static bool unlock_and_pass(struct tow_stream_wait *wait, struct tow_chain *over)
{
    tow_queue_unlock(&wait->queue);
    bool any = !tow_chain_empty(over);
    for (struct tow_chain *node; (node = tow_chain_pop(over));) {
        struct tow_op *op = tow_op_of(node);
        tow_gpu()->drop_mark(op->after);
        (op->fault.status == TOW_OK ? wait->pass : op->complete)(op);
    }
    return any;
}

/* Returns whether any op is left. */
static bool look(struct tow_stream_wait *wait, bool *any_over)
{
    TOW_CHAIN(over);
    tow_queue_lock(&wait->queue);
    tow_chain_each (node, &wait->queue.ready)
        look_at(wait, tow_op_of(node), &over);
    bool left = !tow_chain_empty(&wait->queue.ready);
    *any_over = unlock_and_pass(wait, &over);
    return left;
}

/* The driver has no descriptor to sleep on, and a callback would stall the caller's stream. */
static enum tow_step step(struct tow_task *task)
{
    bool any_over;
    if (look(TOW_CONTAINER(task, struct tow_stream_wait, task), &any_over))
        tow_task_wake_at(task, tow_now() + 100 * TOW_US);
    return TOW_STEP_IDLE;
}

static void submit(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_stream_wait *wait = wait_of(carrier);
    TOW_CHAIN(over);
    tow_queue_lock(&wait->queue);
    if (tow_queue_add(&wait->queue, op))
        look_at(wait, op, &over);
    else
        tow_chain_append(&over, &op->node);
    if (!unlock_and_pass(wait, &over))
        tow_task_wake(&wait->task);
}

static bool help(struct tow_carrier *carrier)
{
    bool any_over;
    look(wait_of(carrier), &any_over);
    return any_over;
}

static void stop(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_stream_wait *wait = wait_of(carrier);
    TOW_CHAIN(over);
    tow_queue_lock(&wait->queue);
    if (tow_queue_must_stop(&wait->queue, op))
        look_at(wait, op, &over);
    unlock_and_pass(wait, &over);
}

static uint64_t moved_at(struct tow_carrier *carrier, const struct tow_op *op)
{
    return 0;
}

void tow_stream_wait_init(struct tow_stream_wait *wait, struct tow_loop *loop,
                          struct tow_ref *owner, void (*pass)(struct tow_op *))
{
    static const struct tow_carrier_ops ops = {submit, stop, moved_at, help};
    wait->carrier.ops = &ops;
    wait->pass = pass;
    tow_queue_init(&wait->queue);
    tow_task_init(&wait->task, loop, owner, step, NULL);
}
