#include "backends/s3/pool.h"

#include "base/log.h"
#include "base/os.h"
#include "schedule/verdicts.h"

#include <stdlib.h>
#include <string.h>

#define TIDY_NS (1000 * TOW_MS)
#define CLOSE_NS (2000 * TOW_MS)

/* In an op, `waiting` says that it is in `fresh`. Its `state` is then the kind of job that it
 * needs, and later that job. */

static struct tow_s3_pool *pool_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_s3_pool, carrier);
}

static void unlock(struct tow_s3_pool *pool)
{
    struct tow_chain ended;
    tow_chain_init(&ended);
    for (struct tow_chain *node; (node = tow_chain_pop(&pool->ended));)
        tow_chain_append(&ended, node);
    pthread_mutex_unlock(&pool->lock);
    tow_ops_complete(&ended);
}

static void end_op(struct tow_s3_pool *pool, struct tow_op *op)
{
    op->holder = NULL;
    tow_chain_move(&pool->ended, &op->node);
}

void tow_s3_job_interrupt(struct tow_s3_job *job)
{
    struct tow_s3_pool *pool = job->pool;
    for (unsigned i = 0; job->workers && i < pool->count; i++) {
        if (pool->workers[i]->job == job)
            tow_s3_connection_wake(&pool->workers[i]->connection);
    }
}

/* A halted job whose op still waits for its tidying goes to the front. */
static void offer(struct tow_s3_job *job)
{
    struct tow_chain *ready = &job->pool->ready;
    if (job->halted && job->op) {
        tow_chain_remove(&job->turn);
        tow_chain_append(ready->next, &job->turn);
    } else if (tow_chain_empty(&job->turn)) {
        tow_chain_append(ready, &job->turn);
    }
}

static void halt(struct tow_s3_job *job)
{
    job->halted = true;
    if (job->kind->phase(job) != TOW_S3_FINISHED) {
        offer(job);
        pthread_cond_signal(&job->pool->work);
    }
    tow_s3_job_interrupt(job);
}

void tow_s3_job_fail(struct tow_s3_job *job, tow_status status)
{
    if (job->halted)
        return;
    tow_op_fail_whole(job->op, status);
    halt(job);
}

/* Ends the op when its time has come, and frees the job when that has. */
static void settle(struct tow_s3_job *job)
{
    enum tow_s3_phase phase = job->kind->phase(job);
    if (job->op && phase == TOW_S3_TIDYING && !job->ends_at) {
        job->ends_at = tow_now() + TIDY_NS;
        tow_chain_append(&job->pool->tidying, &job->wait);
        tow_task_wake(&job->pool->timer);
    }
    if (job->op &&
        (phase == TOW_S3_FINISHED || (phase == TOW_S3_TIDYING && tow_now() >= job->ends_at))) {
        if (!job->halted)
            halt(job);
        if (!job->inside) {
            end_op(job->pool, job->op);
            tow_chain_remove(&job->wait);
            job->op = NULL;
        }
    }
    if (job->op || job->workers || phase != TOW_S3_FINISHED)
        return;
    tow_chain_remove(&job->turn);
    if (job->kind->destroy)
        job->kind->destroy(job);
    free(job);
}

/* This counts itself in and then reads `halted`; settle() does the reverse. So one of the two sees
 * the other. */
bool tow_s3_job_enter(struct tow_s3_job *job)
{
    job->inside++;
    if (!job->halted)
        return true;
    tow_s3_job_leave(job);
    return false;
}

void tow_s3_job_leave(struct tow_s3_job *job)
{
    struct tow_s3_pool *pool = job->pool;
    if (--job->inside || !job->halted)
        return;
    pthread_mutex_lock(&pool->lock);
    settle(job);
    unlock(pool);
}

bool tow_s3_pool_unsettled(const struct tow_s3_pool *pool, const char *key)
{
    for (unsigned i = 0; i < pool->count; i++) {
        const struct tow_s3_worker *worker = pool->workers[i];
        if (worker->commits && worker->job->halted && strcmp(worker->commits, key) == 0)
            return true;
    }
    return false;
}

static void adopt(struct tow_s3_pool *pool, struct tow_op *op)
{
    const struct tow_s3_kind *kind = op->state;
    struct tow_s3_job *job = calloc(1, kind->size);
    if (!job) {
        tow_op_fail_whole(op, tow_fail_memory());
        end_op(pool, op);
        return;
    }
    job->kind = kind;
    job->pool = pool;
    job->op = op;
    op->state = job;
    op->waiting = false;
    tow_chain_init(&job->wait);
    tow_chain_append(&pool->ready, &job->turn);
}

/* A job goes to the back before its step, so that small ones never wait for a large one to end. */
static void take_turn(struct tow_s3_worker *worker, struct tow_s3_job *job)
{
    tow_chain_move(&worker->pool->ready, &job->turn);
    worker->job = job;
    job->workers++;
    if (job->kind->step(job, worker))
        offer(job);
    else
        tow_chain_remove(&job->turn);
    job->workers--;
    worker->job = NULL;
    settle(job);
}

static void *work(void *arg)
{
    struct tow_s3_worker *worker = arg;
    struct tow_s3_pool *pool = worker->pool;
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        if (!tow_chain_empty(&pool->ended)) {
            unlock(pool);
            pthread_mutex_lock(&pool->lock);
        } else if (!tow_chain_empty(&pool->fresh)) {
            adopt(pool, TOW_CONTAINER(tow_chain_pop(&pool->fresh), struct tow_op, node));
        } else if (!tow_chain_empty(&pool->ready)) {
            take_turn(worker, TOW_CONTAINER(pool->ready.next, struct tow_s3_job, turn));
        } else if (pool->closing) {
            break;
        } else {
            pthread_cond_wait(&pool->work, &pool->lock);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static tow_status add_worker(struct tow_s3_pool *pool)
{
    struct tow_s3_worker *worker = calloc(1, sizeof(*worker));
    if (!worker)
        return tow_fail_memory();
    worker->pool = pool;
    tow_status status =
        tow_s3_connection_init(&worker->connection, &pool->service, pool->count == 0);
    if (status == TOW_OK &&
        (status = tow_thread_start(&worker->thread, "tow-s3", work, worker)) != TOW_OK)
        tow_s3_connection_destroy(&worker->connection);
    if (status == TOW_OK)
        pool->workers[pool->count++] = worker;
    else
        free(worker);
    return status;
}

/* One worker is kept spare, so that a post never has to start a thread. */
void tow_s3_step_unlock(struct tow_s3_worker *worker)
{
    struct tow_s3_pool *pool = worker->pool;
    if (++pool->busy < pool->count)
        pthread_cond_signal(&pool->work);
    else if (pool->count < pool->service.config.connections && !pool->closing &&
             add_worker(pool) != TOW_OK)
        tow_log(TOW_LOG_DEBUG, "s3 stays at %u connections: %s", pool->count, tow_last_error());
    unlock(pool);
}

void tow_s3_step_lock(struct tow_s3_worker *worker)
{
    pthread_mutex_lock(&worker->pool->lock);
    worker->pool->busy--;
}

void tow_s3_pool_submit(struct tow_s3_pool *pool, struct tow_op *op, const struct tow_s3_kind *kind)
{
    pthread_mutex_lock(&pool->lock);
    bool over = tow_op_failed(op) || (op->plan && !op->plan->blocks);
    op->state = (void *)kind;
    op->waiting = true;
    op->holder = over ? NULL : pool;
    tow_chain_append(over ? &pool->ended : &pool->fresh, &op->node);
    pthread_cond_signal(&pool->work);
    unlock(pool);
}

static void stop(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_s3_pool *pool = pool_of(carrier);
    pthread_mutex_lock(&pool->lock);
    bool stops = op->holder == pool && op->abort;
    if (stops && op->waiting) {
        tow_op_failed(op);
        end_op(pool, op);
    } else if (stops) {
        struct tow_s3_job *job = op->state;
        tow_s3_job_fail(job, TOW_OK);
        if (!job->workers && pool->busy == pool->count)
            job->ends_at = tow_now(); /* its tidying would wait for other jobs' calls */
        settle(job);
    }
    unlock(pool);
}

/* Ends the ops that have waited long enough for their tidying, which no worker may be free to. */
static enum tow_step expire(struct tow_task *task)
{
    struct tow_s3_pool *pool = TOW_CONTAINER(task, struct tow_s3_pool, timer);
    uint64_t now = tow_now(), next = TOW_NEVER;
    pthread_mutex_lock(&pool->lock);
    tow_chain_each (node, &pool->tidying) {
        struct tow_s3_job *job = TOW_CONTAINER(node, struct tow_s3_job, wait);
        if (job->ends_at > now) {
            next = job->ends_at;
            break;
        }
        tow_chain_remove(node);
        settle(job);
    }
    unlock(pool);
    tow_task_wake_at(task, next);
    return TOW_STEP_IDLE;
}

/* Each call also keeps its own time, so other traffic cannot hide one that has stalled. */
static uint64_t moved_at(struct tow_carrier *carrier, const struct tow_op *op)
{
    return tow_peek(&pool_of(carrier)->service.moved_at);
}

static void submit(struct tow_carrier *carrier, struct tow_op *op)
{
    tow_s3_pool_submit(pool_of(carrier), op,
                       op->direction == TOW_READ ? &tow_s3_reading : &tow_s3_writing);
}

static const struct tow_carrier_ops carrier_ops = {
    .submit = submit, .stop = stop, .moved_at = moved_at, .naps = true};

static void destroy(struct tow_ref *ref)
{
    struct tow_s3_pool *pool = TOW_CONTAINER(ref, struct tow_s3_pool, endpoint.ref);
    tow_s3_config_free(&pool->service.config);
    pthread_cond_destroy(&pool->work);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

struct tow_s3_pool *tow_s3_pool_create(struct tow_services *services)
{
    struct tow_s3_pool *pool = calloc(1, sizeof(*pool));
    if (!pool)
        return NULL;
    tow_ref_init(&pool->endpoint.ref, destroy);
    pool->carrier.ops = &carrier_ops;
    pool->service.timeout_ns = services->settings->timeout_ns;
    pool->service.closes_at = TOW_NEVER;
    tow_task_init(&pool->timer, services->loop, &pool->endpoint.ref, expire, NULL);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work, NULL);
    tow_chain_init(&pool->fresh);
    tow_chain_init(&pool->ended);
    tow_chain_init(&pool->tidying);
    tow_chain_init(&pool->ready);
    return pool;
}

tow_status tow_s3_pool_start(struct tow_s3_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    tow_status status = add_worker(pool);
    pthread_mutex_unlock(&pool->lock);
    return status;
}

void tow_s3_pool_stop(struct tow_s3_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pool->service.closes_at = tow_now() + CLOSE_NS;
    pthread_cond_broadcast(&pool->work);
    unsigned count = pool->count;
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < count; i++)
        pthread_join(pool->workers[i]->thread, NULL);
    pthread_mutex_lock(&pool->lock);
    for (; pool->count; pool->count--) {
        tow_s3_connection_destroy(&pool->workers[pool->count - 1]->connection);
        free(pool->workers[pool->count - 1]);
    }
    pthread_mutex_unlock(&pool->lock);
}
