#include "engines/objects/pool.h"

#include "base/log.h"
#include "base/os.h"
#include "schedule/verdicts.h"

#define TIDY_NS (1000 * TOW_MS)
#define CLOSE_NS (2000 * TOW_MS)

/* An op's `state` is the kind of chore that it needs and, once it is `pending`, that chore. */

static struct tow_object_pool *pool_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_object_pool, carrier);
}

/* Releases the lock, and completes the ops that have ended. */
static void unlock(struct tow_object_pool *pool)
{
    TOW_CHAIN(ended);
    for (struct tow_chain *node; (node = tow_chain_pop(&pool->ended));)
        tow_chain_append(&ended, node);
    tow_queue_unlock(&pool->queue);
    tow_ops_complete(&ended);
}

void tow_chore_interrupt(struct tow_chore *chore)
{
    struct tow_object_pool *pool = chore->pool;
    for (unsigned i = 0; chore->threads && i < pool->count; i++) {
        if (pool->threads[i]->chore == chore)
            tow_http_connection_wake(&pool->threads[i]->connection);
    }
}

/* Gives the chore a turn. A halted chore goes first if its op is waiting for it to tidy up. */
static void offer(struct tow_chore *chore)
{
    struct tow_chain *ready = &chore->pool->ready;
    if (chore->halted && chore->op) {
        tow_chain_remove(&chore->turn);
        tow_chain_append(ready->next, &chore->turn);
    } else if (tow_chain_empty(&chore->turn)) {
        tow_chain_append(ready, &chore->turn);
    }
}

static enum tow_chore_phase phase_of(struct tow_chore *chore)
{
    if (chore->kind->phase)
        return chore->kind->phase(chore);
    bool over = chore->halted || (chore->all_begun && !chore->threads);
    return over ? TOW_CHORE_FINISHED : TOW_CHORE_WORKING;
}

static void halt(struct tow_chore *chore)
{
    chore->halted = true;
    if (phase_of(chore) != TOW_CHORE_FINISHED) {
        offer(chore);
        pthread_cond_signal(&chore->pool->work);
    }
    tow_chore_interrupt(chore);
}

void tow_chore_fail(struct tow_chore *chore, tow_status status)
{
    if (chore->halted)
        return;
    tow_op_fail_whole(chore->op, status);
    halt(chore);
}

/* Ends the op once the chore is finished or has had TIDY_NS to tidy up, and no thread is inside the
 * op's memory. Frees the chore once it is finished and has neither an op nor a thread. */
static void settle(struct tow_chore *chore)
{
    enum tow_chore_phase phase = phase_of(chore);
    if (chore->op && phase == TOW_CHORE_TIDYING && !chore->ends_at) {
        chore->ends_at = tow_now() + TIDY_NS;
        tow_chain_append(&chore->pool->tidying, &chore->wait);
        tow_task_wake(&chore->pool->timer);
    }
    if (chore->op && (phase == TOW_CHORE_FINISHED ||
                      (phase == TOW_CHORE_TIDYING && tow_now() >= chore->ends_at))) {
        if (!chore->halted)
            halt(chore);
        if (!chore->inside) {
            tow_queue_return(&chore->pool->queue, chore->op, &chore->pool->ended);
            tow_chain_remove(&chore->wait);
            chore->op = NULL;
        }
    }
    if (chore->op || chore->threads || phase != TOW_CHORE_FINISHED)
        return;
    tow_chain_remove(&chore->turn);
    if (chore->kind->destroy)
        chore->kind->destroy(chore);
    free(chore);
}

/* A thread raises `inside` and then reads `halted`, while settle() sets `halted` and then reads
 * `inside`. So at least one of them sees the other's change. */
bool tow_chore_enter(struct tow_chore *chore)
{
    chore->inside++;
    if (!chore->halted)
        return true;
    tow_chore_leave(chore);
    return false;
}

void tow_chore_leave(struct tow_chore *chore)
{
    struct tow_object_pool *pool = chore->pool;
    if (--chore->inside || !chore->halted)
        return;
    tow_queue_lock(&pool->queue);
    settle(chore);
    unlock(pool);
}

bool tow_object_pool_unsettled(const struct tow_object_pool *pool, const char *key)
{
    for (unsigned i = 0; i < pool->count; i++) {
        const struct tow_object_thread *thread = pool->threads[i];
        if (thread->commits && thread->chore->halted && strcmp(thread->commits, key) == 0)
            return true;
    }
    return false;
}

static void adopt(struct tow_object_pool *pool, struct tow_op *op)
{
    const struct tow_chore_kind *kind = op->state;
    struct tow_chore *chore = calloc(1, kind->size);
    if (!chore) {
        tow_op_fail_whole(op, tow_fail_memory());
        tow_queue_withdraw(&pool->queue, op, &pool->ended);
        return;
    }
    chore->kind = kind;
    chore->pool = pool;
    chore->op = op;
    op->state = chore;
    tow_queue_issue(&pool->queue, op, false);
    tow_chain_init(&chore->wait);
    tow_chain_append(&pool->ready, &chore->turn);
}

/* A chore goes to the back before its step, so a small op never waits for a whole large op. */
static void take_turn(struct tow_object_thread *thread, struct tow_chore *chore)
{
    tow_chain_move(&thread->pool->ready, &chore->turn);
    thread->chore = chore;
    chore->threads++;
    if (chore->kind->step(chore, thread))
        offer(chore);
    else
        tow_chain_remove(&chore->turn);
    chore->threads--;
    thread->chore = NULL;
    settle(chore);
}

static void *work(void *arg)
{
    struct tow_object_thread *thread = arg;
    struct tow_object_pool *pool = thread->pool;
    tow_queue_lock(&pool->queue);
    for (;;) {
        if (!tow_chain_empty(&pool->ended)) {
            unlock(pool);
            tow_queue_lock(&pool->queue);
        } else if (tow_queue_next(&pool->queue)) {
            adopt(pool, tow_queue_next(&pool->queue));
        } else if (!tow_chain_empty(&pool->ready)) {
            take_turn(thread, TOW_CONTAINER(pool->ready.next, struct tow_chore, turn));
        } else if (pool->closing) {
            break;
        } else {
            pthread_cond_wait(&pool->work, &pool->queue.lock);
        }
    }
    tow_queue_unlock(&pool->queue);
    return NULL;
}

static tow_status add_thread(struct tow_object_pool *pool)
{
    struct tow_object_thread *thread = calloc(1, sizeof(*thread));
    if (!thread)
        return tow_fail_memory();
    thread->pool = pool;
    tow_status status =
        tow_http_connection_init(&thread->connection, &pool->client, pool->count == 0);
    if (status == TOW_OK &&
        (status = tow_thread_start(&thread->id, pool->store->thread_name, work, thread)) != TOW_OK)
        tow_http_connection_destroy(&thread->connection);
    if (status == TOW_OK)
        pool->threads[pool->count++] = thread;
    else
        free(thread);
    return status;
}

/* One thread is kept spare, so that a post never has to start a thread. */
void tow_chore_step_unlock(struct tow_object_thread *thread)
{
    struct tow_object_pool *pool = thread->pool;
    if (++pool->busy < pool->count)
        pthread_cond_signal(&pool->work);
    else if (pool->count < pool->connections && !pool->closing && add_thread(pool) != TOW_OK)
        tow_log(TOW_LOG_DEBUG, "%s stays at %u connections: %s", pool->store->name, pool->count,
                tow_last_error());
    unlock(pool);
}

void tow_chore_step_lock(struct tow_object_thread *thread)
{
    tow_queue_lock(&thread->pool->queue);
    thread->pool->busy--;
}

void tow_object_pool_submit(struct tow_object_pool *pool, struct tow_op *op,
                            const struct tow_chore_kind *kind)
{
    tow_queue_lock(&pool->queue);
    op->state = (void *)kind;
    if (!tow_queue_add(&pool->queue, op))
        tow_chain_append(&pool->ended, &op->node);
    else if (op->plan && !op->plan->blocks)
        tow_queue_withdraw(&pool->queue, op, &pool->ended);
    pthread_cond_signal(&pool->work);
    unlock(pool);
}

static void stop(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_object_pool *pool = pool_of(carrier);
    tow_queue_lock(&pool->queue);
    bool stops = tow_queue_must_stop(&pool->queue, op);
    if (stops && !op->pending) {
        tow_queue_stop(&pool->queue, op, &pool->ended);
    } else if (stops) {
        struct tow_chore *chore = op->state;
        tow_chore_fail(chore, TOW_OK);
        if (!chore->threads && pool->busy == pool->count)
            chore->ends_at = tow_now(); /* its tidying would wait for other chores' calls */
        settle(chore);
    }
    unlock(pool);
}

/* Ends the ops that have waited TIDY_NS for their tidying. It runs on the event loop, since all the
 * pool's threads may be blocked. */
static enum tow_step expire(struct tow_task *task)
{
    struct tow_object_pool *pool = TOW_CONTAINER(task, struct tow_object_pool, timer);
    uint64_t now = tow_now(), next = TOW_NEVER;
    tow_queue_lock(&pool->queue);
    tow_chain_each (node, &pool->tidying) {
        struct tow_chore *chore = TOW_CONTAINER(node, struct tow_chore, wait);
        if (chore->ends_at > now) {
            next = chore->ends_at;
            break;
        }
        tow_chain_remove(node);
        settle(chore);
    }
    unlock(pool);
    tow_task_wake_at(task, next);
    return TOW_STEP_IDLE;
}

/* The progress of any call counts. Each call also has its own timeout, so other traffic cannot hide
 * a call that has stalled. */
static uint64_t moved_at(struct tow_carrier *carrier, const struct tow_op *op)
{
    return tow_peek(&pool_of(carrier)->client.moved_at);
}

static void submit(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_object_pool *pool = pool_of(carrier);
    tow_object_pool_submit(pool, op,
                           op->direction == TOW_READ ? pool->store->reading : pool->store->writing);
}

static const struct tow_carrier_ops carrier_ops = {
    .submit = submit, .stop = stop, .moved_at = moved_at, .naps = true};

void tow_object_pool_init(struct tow_object_pool *pool, const struct tow_object_store *store,
                          struct tow_services *services, void (*destroy)(struct tow_ref *ref))
{
    tow_ref_init(&pool->endpoint.ref, destroy);
    pool->carrier.ops = &carrier_ops;
    pool->store = store;
    pool->client.name = store->name;
    pool->client.timeout_ns = services->settings->timeout_ns;
    pool->client.closes_at = TOW_NEVER;
    tow_task_init(&pool->timer, services->loop, &pool->endpoint.ref, expire, NULL);
    tow_queue_init(&pool->queue);
    pool->work = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    tow_chain_init(&pool->ended);
    tow_chain_init(&pool->tidying);
    tow_chain_init(&pool->ready);
}

tow_status tow_object_pool_start(struct tow_object_pool *pool)
{
    tow_queue_lock(&pool->queue);
    tow_status status = add_thread(pool);
    tow_queue_unlock(&pool->queue);
    return status;
}

void tow_object_pool_stop(struct tow_object_pool *pool)
{
    tow_queue_lock(&pool->queue);
    pool->closing = true;
    pool->client.closes_at = tow_now() + CLOSE_NS;
    pthread_cond_broadcast(&pool->work);
    unsigned count = pool->count;
    tow_queue_unlock(&pool->queue);
    for (unsigned i = 0; i < count; i++)
        pthread_join(pool->threads[i]->id, NULL);
    tow_queue_lock(&pool->queue);
    for (; pool->count; pool->count--) {
        tow_http_connection_destroy(&pool->threads[pool->count - 1]->connection);
        free(pool->threads[pool->count - 1]);
    }
    tow_queue_unlock(&pool->queue);
}
