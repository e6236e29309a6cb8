#include "schedule/schedule.h"

#include "base/os.h"

/* Each look of the watchdog reads every job, so it takes at most this many looks in one timeout,
 * besides those that TOW_VOUCH_EVERY_NS asks for. */
#define LOOKS_MAX 32
#define LINGER_NS (20 * TOW_MS)

/* Under the lock: sets the job's `abort`. Unless another thread is about to stop the job, it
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
    tow_chain_append(stopping, &job->stop_node);
}

/* Without the lock. A job that has no carrier yet needs no call: its carrier will see `abort`. */
static void stop_jobs(struct tow_schedule *schedule, struct tow_chain *stopping)
{
    for (struct tow_chain *node; (node = tow_chain_pop(stopping));) {
        struct tow_job *job = TOW_CONTAINER(node, struct tow_job, stop_node);
        pthread_mutex_lock(&schedule->lock);
        job->is_stopping = false;
        pthread_mutex_unlock(&schedule->lock);
        struct tow_carrier *carrier = job->carrier;
        if (carrier)
            carrier->ops->stop(carrier, &job->op);
        tow_ref_put(job->owner);
    }
}

static uint64_t timeout_of(const struct tow_schedule *schedule)
{
    return schedule->winding_down && *schedule->winding_down
               ? tow_min(schedule->timeout_ns, TOW_FAREWELL_SILENCE_NS)
               : schedule->timeout_ns;
}

/* As in winding down, a peer has to make progress, while storage keeps its whole timeout. */
static void vouch_for(const struct tow_schedule *schedule, const struct tow_job *job, uint64_t now)
{
    if (job->delays_exit && job->op.abort == TOW_OK)
        tow_exit_vouch(schedule->winding_down ? job->patience.moved_at : now);
}

/* Ends the jobs that have stood still for the timeout, and finishes a retired schedule once its
 * last job is over and its abandoned writes have landed. */
static enum tow_step enforce_deadlines(struct tow_task *task)
{
    struct tow_schedule *schedule = TOW_CONTAINER(task, struct tow_schedule, watchdog);
    uint64_t timeout = timeout_of(schedule), now = tow_now(), next = now + timeout / 8;
    TOW_CHAIN(stopping);
    pthread_mutex_lock(&schedule->lock);
    tow_chain_each (node, &schedule->jobs) {
        struct tow_job *job = TOW_CONTAINER(node, struct tow_job, node);
        struct tow_carrier *carrier = job->carrier;
        uint64_t moved_at = carrier ? carrier->ops->moved_at(carrier, &job->op) : now;
        if (job->patience.period > timeout)
            job->patience = tow_patience_start(timeout, now);
        tow_patience_renew(&job->patience, tow_max(job->started_at, moved_at));
        if (tow_patience_spent(&job->patience, now))
            flag(job, TOW_ERR_TIMEOUT,
                 timeout < schedule->timeout_ns ? "no progress while the agent was closing"
                                                : "no progress within the timeout (TOW_TIMEOUT_MS)",
                 &stopping);
        else
            next = tow_min(next, tow_patience_next(&job->patience));
        vouch_for(schedule, job, now);
    }
    next = tow_min(tow_max(next, now + timeout / LOOKS_MAX), now + TOW_VOUCH_EVERY_NS);
    bool busy = !tow_chain_empty(&schedule->jobs), finished = !busy && schedule->retired;
    /* Starting to tick costs a post a system call, so it goes on for a while after the last job. */
    if (!busy && !finished && schedule->has_begun_any) {
        next = tow_min(next, now + LINGER_NS);
        busy = true;
    }
    schedule->has_begun_any = false;
    schedule->ticking = busy;
    if (finished && schedule->is_unsettled(schedule) && now < schedule->retired_at + timeout) {
        next = now + 10 * TOW_MS;
        finished = false;
        busy = true;
    }
    pthread_mutex_unlock(&schedule->lock);

    tow_task_wake_at(task, tow_min(busy ? next : TOW_NEVER, schedule->inspect(schedule)));
    stop_jobs(schedule, &stopping);
    if (finished)
        schedule->finish(schedule);
    return TOW_STEP_IDLE;
}

void tow_schedule_init(struct tow_schedule *schedule, struct tow_loop *loop, struct tow_ref *owner)
{
    pthread_mutex_init(&schedule->lock, NULL);
    tow_chain_init(&schedule->jobs);
    tow_task_init(&schedule->watchdog, loop, owner, enforce_deadlines, NULL);
}

void tow_job_begin(struct tow_schedule *schedule, struct tow_job *job, uint64_t now)
{
    job->started_at = now;
    job->is_new = true;
    job->patience = tow_patience_start(schedule->timeout_ns, now);
    atomic_store_explicit(&job->op.abort, TOW_OK, memory_order_relaxed);
    atomic_store_explicit(&job->carrier, NULL, memory_order_relaxed);
    tow_chain_append(&schedule->jobs, &job->node);
    tow_poke(&job->runs, tow_peek(&job->runs) + 1);
    if (!schedule->ticking)
        tow_task_defer(&schedule->watchdog);
    schedule->ticking = schedule->has_begun_any = true;
}

void tow_job_end(struct tow_schedule *schedule, struct tow_job *job)
{
    struct tow_fault *fault = &job->op.fault;
    if (fault->status != TOW_OK && !fault->message[0])
        tow_text_copy(fault->message, sizeof(fault->message), job->abort_cause);
    tow_chain_remove(&job->node);
    tow_poke(&job->runs, tow_peek(&job->runs) + 1);
    if (schedule->retired && tow_chain_empty(&schedule->jobs))
        tow_task_wake(&schedule->watchdog);
}

void tow_job_submit(struct tow_schedule *schedule, struct tow_job *job, struct tow_carrier *carrier)
{
    struct tow_op *op = &job->op;
    tow_op_reset(op);
    op->left = schedule->left;
    job->carrier = carrier; /* whoever sets `abort` sees this, or the carrier sees `abort` */
    carrier->ops->submit(carrier, op);
}

uint64_t tow_job_stop(struct tow_schedule *schedule, struct tow_job *job, tow_status status,
                      const char *cause)
{
    TOW_CHAIN(stopping);
    pthread_mutex_lock(&schedule->lock);
    uint64_t run = job->runs;
    if (run % 2)
        flag(job, status, cause, &stopping);
    pthread_mutex_unlock(&schedule->lock);
    stop_jobs(schedule, &stopping);
    return run;
}

void tow_job_await(struct tow_schedule *schedule, const struct tow_job *job, uint64_t run)
{
    for (unsigned rounds = 0; run % 2 && job->runs == run;)
        tow_backoff(&rounds);
    /* The thread that ends a job has more to record under the lock. */
    pthread_mutex_lock(&schedule->lock);
    pthread_mutex_unlock(&schedule->lock);
}

static bool any_job(struct tow_schedule *schedule, bool (*match)(struct tow_job *))
{
    pthread_mutex_lock(&schedule->lock);
    struct tow_chain *node = schedule->jobs.next;
    while (node != &schedule->jobs && !match(TOW_CONTAINER(node, struct tow_job, node)))
        node = node->next;
    pthread_mutex_unlock(&schedule->lock);
    return node != &schedule->jobs;
}

void tow_schedule_abort(struct tow_schedule *schedule, bool (*match)(struct tow_job *),
                        tow_status status, const char *cause)
{
    TOW_CHAIN(stopping);
    pthread_mutex_lock(&schedule->lock);
    tow_chain_each (node, &schedule->jobs) {
        struct tow_job *job = TOW_CONTAINER(node, struct tow_job, node);
        if (match(job))
            flag(job, status, cause, &stopping);
    }
    pthread_mutex_unlock(&schedule->lock);
    stop_jobs(schedule, &stopping);
    for (unsigned rounds = 0; any_job(schedule, match);)
        tow_backoff(&rounds);
}
