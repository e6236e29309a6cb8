#include "schedule/stream_wait.h"

static struct tow_stream_wait *wait_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_stream_wait, carrier);
}

/* Under the lock. Moves the op to `over` if its wait has ended. */
static void look_at(struct tow_op *op, struct tow_chain *over)
{
    tow_status status = tow_op_failed(op) ? TOW_OK : tow_gpu()->poll_mark(op->after);
    if (status == TOW_PENDING)
        return;
    tow_fault_keep(&op->fault, status);
    op->holder = NULL;
    tow_chain_move(over, &op->node);
}

/* Lets go of the lock, and then of the ops in `over`. Returns whether there were any. */
static bool unlock_and_pass(struct tow_stream_wait *wait, struct tow_chain *over)
{
    pthread_mutex_unlock(&wait->lock);
    bool any = !tow_chain_empty(over);
    for (struct tow_chain *node; (node = tow_chain_pop(over));) {
        struct tow_op *op = TOW_CONTAINER(node, struct tow_op, node);
        tow_gpu()->drop_mark(op->after);
        (op->fault.status == TOW_OK ? wait->pass : op->complete)(op);
    }
    return any;
}

/* Returns whether any op is left. */
static bool look(struct tow_stream_wait *wait, bool *any_over)
{
    struct tow_chain over;
    tow_chain_init(&over);
    pthread_mutex_lock(&wait->lock);
    tow_chain_each (node, &wait->ops)
        look_at(TOW_CONTAINER(node, struct tow_op, node), &over);
    bool left = !tow_chain_empty(&wait->ops);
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
    struct tow_chain over;
    tow_chain_init(&over);
    pthread_mutex_lock(&wait->lock);
    op->holder = wait;
    tow_chain_append(&wait->ops, &op->node);
    look_at(op, &over);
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
    struct tow_chain over;
    tow_chain_init(&over);
    pthread_mutex_lock(&wait->lock);
    if (op->holder == wait && op->abort)
        look_at(op, &over);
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
    pthread_mutex_init(&wait->lock, NULL);
    tow_chain_init(&wait->ops);
    tow_task_init(&wait->task, loop, owner, step, NULL);
}
