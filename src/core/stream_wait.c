#include "core/stream_wait.h"

#include "base/cuda/driver.h"

tow_status tow_mark_make(void *stream, void *context, struct tow_mark *mark)
{
    CUcontext own = tow_stream_is_default(stream) ? context : NULL;
    struct tow_cuda_visit visit;
    tow_status status = tow_cuda_start();
    if (status != TOW_OK)
        return status;
    if (!own && tow_cuda_call(cuStreamGetCtx, stream, &own) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "the stream has no context: %s", tow_last_error());
    *mark = (struct tow_mark){own};
    status = tow_cuda_enter(mark->context, &visit);
    if (status != TOW_OK)
        return status;
    status = tow_cuda_call(cuEventCreate, (CUevent *)&mark->event, TOW_CU_EVENT_DISABLE_TIMING);
    if (status == TOW_OK && (status = tow_cuda_call(cuEventRecord, mark->event, stream)) != TOW_OK)
        tow_cu.cuEventDestroy(mark->event);
    tow_cuda_leave(&visit);
    return status;
}

void tow_mark_drop(struct tow_mark *mark)
{
    struct tow_cuda_visit visit;
    if (tow_cuda_enter(mark->context, &visit) != TOW_OK)
        return;
    tow_cu.cuEventDestroy(mark->event);
    tow_cuda_leave(&visit);
}

static tow_status poll_mark(const struct tow_mark *mark)
{
    struct tow_cuda_visit visit;
    tow_status status = tow_cuda_enter(mark->context, &visit);
    if (status != TOW_OK)
        return status;
    unsigned result = tow_cu.cuEventQuery(mark->event);
    tow_cuda_leave(&visit);
    return result == TOW_CUDA_ERROR_NOT_READY ? TOW_PENDING
                                              : tow_cuda_check(result, "the work on the stream");
}

static struct tow_stream_wait *wait_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_stream_wait, carrier);
}

/* Under the lock. Moves the op to `over` if its wait has ended. */
static void look_at(struct tow_op *op, struct tow_chain *over)
{
    tow_status status = tow_op_failed(op) ? TOW_OK : poll_mark(op->after);
    if (status == TOW_PENDING)
        return;
    tow_fault_keep(&op->fault, status);
    op->holder = NULL;
    tow_chain_move(over, &op->link);
}

/* Lets go of the lock, and then of the ops in `over`. Returns whether there were any. */
static bool unlock_and_pass(struct tow_stream_wait *wait, struct tow_chain *over)
{
    pthread_mutex_unlock(&wait->lock);
    bool any = !tow_chain_empty(over);
    for (struct tow_chain *link; (link = tow_chain_pop(over));) {
        struct tow_op *op = TOW_CONTAINER(link, struct tow_op, link);
        tow_mark_drop(op->after);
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
    tow_chain_each (link, &wait->ops)
        look_at(TOW_CONTAINER(link, struct tow_op, link), &over);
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
    tow_chain_append(&wait->ops, &op->link);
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

static void hand_over(struct tow_carrier *carrier)
{
}

static uint64_t moved_at(struct tow_carrier *carrier, const struct tow_op *op)
{
    return 0;
}

void tow_stream_wait_init(struct tow_stream_wait *wait, struct tow_loop *loop,
                          struct tow_ref *owner, void (*pass)(struct tow_op *))
{
    static const struct tow_carrier_ops ops = {submit, stop, help, hand_over, moved_at};
    wait->carrier.ops = &ops;
    wait->pass = pass;
    pthread_mutex_init(&wait->lock, NULL);
    tow_chain_init(&wait->ops);
    tow_task_init(&wait->task, loop, owner, step, NULL);
}
