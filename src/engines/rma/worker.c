#include "engines/rma/worker.h"

#include "base/os.h"
#include "base/patience.h"
#include "spi/op.h"

#define LINGER_NS (200 * TOW_MS)

enum {
    PROGRESS_ROUNDS = 32,
    SETTLING_ROUNDS = 64
};

/* The lock has just been taken. */
static void enter_gpu(struct tow_rma_worker *worker)
{
    void *gpu = worker->core->gpu;
    worker->is_on_gpu = gpu && tow_gpu()->enter(gpu, &worker->visit) == TOW_OK;
}

void tow_rma_worker_lock(struct tow_rma_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    enter_gpu(worker);
}

static bool try_lock(struct tow_rma_worker *worker)
{
    if (pthread_mutex_trylock(&worker->lock) != 0)
        return false;
    enter_gpu(worker);
    return true;
}

void tow_rma_worker_unlock(struct tow_rma_worker *worker)
{
    if (worker->is_on_gpu)
        tow_gpu()->leave(&worker->visit);
    pthread_mutex_unlock(&worker->lock);
}

static bool make_progress(struct tow_rma_worker *leader)
{
    bool any = false;
    for (struct tow_rma_worker *one = leader; one; one = one->next)
        any |= one->handle && one->driver->progress(one);
    return any;
}

static bool run_round(struct tow_rma_worker *worker, struct tow_chain *ended)
{
    unsigned rounds = 0;
    while (rounds < PROGRESS_ROUNDS && make_progress(worker))
        rounds++;
    worker->due = TOW_NEVER;
    bool busy = worker->role->tend(worker, ended, &worker->due) || rounds;
    for (struct tow_rma_worker *one = worker; one && worker->driver->tend; one = one->next)
        busy |= one->handle && one->driver->tend(one);
    return busy;
}

static bool run_round_and_unlock(struct tow_rma_worker *worker)
{
    TOW_CHAIN(ended);
    bool busy = run_round(worker, &ended);
    tow_rma_worker_unlock(worker);
    tow_ops_complete(&ended);
    return busy;
}

static enum tow_step step(struct tow_task *task)
{
    struct tow_rma_worker *worker = TOW_CONTAINER(task, struct tow_rma_worker, task);
    if (worker->wanted)
        return TOW_STEP_POLL;
    tow_rma_worker_lock(worker);
    return run_round_and_unlock(worker) ? TOW_STEP_BUSY : TOW_STEP_POLL;
}

static bool is_sending(const struct tow_rma_worker *leader)
{
    while (leader && !(leader->handle && leader->driver->is_sending(leader)))
        leader = leader->next;
    return leader;
}

static bool park(struct tow_task *task)
{
    struct tow_rma_worker *worker = TOW_CONTAINER(task, struct tow_rma_worker, task);
    tow_rma_worker_lock(worker);
    uint64_t now = tow_now(), due = worker->due;
    bool is_quiet = true;
    for (struct tow_rma_worker *one = worker; one && is_quiet; one = one->next)
        is_quiet = !one->handle || one->driver->await(one, now, &due);
    if (is_quiet && due != worker->timer)
        tow_task_wake_at(task, worker->timer = due);
    tow_rma_worker_unlock(worker);
    return is_quiet && due > now;
}

/* Each round looks at what is due, so a worker that is polled needs no timer. */
static void rest(struct tow_task *task)
{
}

bool tow_rma_worker_help(struct tow_rma_worker *worker)
{
    tow_task_help_begin(&worker->task);
    bool busy = !worker->wanted && try_lock(worker) && run_round_and_unlock(worker);
    /* This round may have used up the event that the sleeping task was armed for. */
    tow_task_defer(&worker->task);
    if (busy)
        tow_task_help_end(&worker->task);
    return busy;
}

void tow_rma_worker_enter(struct tow_rma_worker *worker)
{
    worker->wanted++;
    tow_rma_worker_lock(worker);
    worker->wanted--;
}

void tow_rma_worker_leave(struct tow_rma_worker *worker)
{
    tow_rma_worker_unlock(worker);
    tow_task_hand_over(&worker->task);
}

void tow_rma_worker_init(struct tow_rma_worker *worker, struct tow_rma_context *context,
                         const struct tow_rma_role *role)
{
    *worker = (struct tow_rma_worker){.context = context,
                                      .core = context->core,
                                      .driver = context->core->driver,
                                      .role = role,
                                      .leader = worker,

                                      .due = TOW_NEVER,
                                      .timer = TOW_NEVER};
    pthread_mutex_init(&worker->lock, NULL);
    tow_task_init(&worker->task, context->core->services->loop, &context->core->ref, step, park);
    worker->task.rest = rest;
}

tow_status tow_rma_worker_open(struct tow_rma_worker *worker)
{
    worker->opened_at = TOW_NEVER;
    tow_status status = worker->driver->open(worker);
    if (status != TOW_OK)
        tow_rma_worker_close(worker);
    worker->opened_at = tow_now();
    return status;
}

void tow_rma_worker_follow(struct tow_rma_worker *worker, struct tow_rma_worker *leader)
{
    worker->leader = leader;
    worker->next = leader->next;
    leader->next = worker;
}

void tow_rma_worker_settle(struct tow_rma_worker *worker)
{
    for (int i = 0; i < SETTLING_ROUNDS && worker->driver->progress(worker); i++)
        continue;
}

void tow_rma_worker_linger(struct tow_rma_worker *worker, struct tow_chain *ended)
{
    struct tow_patience patience = tow_patience_start(LINGER_NS, tow_now());
    for (unsigned rounds = 0; !tow_patience_spent(&patience, tow_now());) {
        if (run_round(worker, ended))
            continue;
        if (!is_sending(worker) && worker->due > tow_now() + 10 * LINGER_NS)
            break;
        tow_backoff(&rounds);
    }
}

void tow_rma_worker_close(struct tow_rma_worker *worker)
{
    if (worker->handle)
        worker->driver->close(worker);
    free(worker->address.data);
    worker->address = (struct tow_writer){0};
    worker->handle = NULL;
}

void tow_rma_disconnect(struct tow_rma_worker *worker, struct tow_rma_connection *connection,
                        enum tow_rma_parting how)
{
    worker->driver->disconnect(worker, connection, worker->core->can_force ? how : TOW_RMA_GENTLY);
    connection->ep = NULL;
}

void tow_rma_connection_fail(struct tow_rma_connection *connection, tow_status status)
{
    tow_fault_keep(&connection->failure, status);
    if (connection->failed)
        connection->failed(connection);
}
