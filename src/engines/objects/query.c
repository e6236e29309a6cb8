/* Which objects exist: the store's stat() for each key, in parallel. */
#include "engines/objects/pool.h"

#include <semaphore.h>

struct query {
    struct tow_op op;
    const char *const *keys;
    size_t count;
    tow_stat *stats;
    sem_t ended;
};

struct asking {
    struct tow_chore chore;
    struct tow_strand strand; /* for the next key */
    size_t next;              /* the index of that key */
};

static void step(struct tow_strand *strand, struct tow_object_thread *thread)
{
    struct tow_chore *chore = strand->chore;
    struct asking *asking = (struct asking *)chore;
    struct query *query = TOW_CONTAINER(chore->op, struct query, op);
    bool asks = strand != &chore->own;
    size_t index = asking->next;
    asking->next += asks;
    chore->all_begun = asking->next == query->count;
    tow_strand_close(strand);
    if (!chore->all_begun && !tow_strand_open(&asking->strand, chore, query->keys[asking->next]))
        return;
    if (!asks)
        return;
    char *key = strdup(query->keys[index]); /* the caller returns as soon as another key fails */

    tow_chore_step_unlock(thread);
    tow_stat stat = {0};
    tow_status status = key ? TOW_OK : tow_fail_memory();
    if (key && *key)
        status = thread->pool->store->stat(thread, key, &stat);
    free(key);
    tow_chore_step_lock(thread);

    if (status != TOW_OK)
        tow_chore_fail(chore, status);
    else if (!chore->halted)
        query->stats[index] = stat;
}

static const struct tow_chore_kind asking_kind = {sizeof(struct asking), step};

static void wake_caller(struct tow_op *op)
{
    sem_post(&TOW_CONTAINER(op, struct query, op)->ended);
}

tow_status tow_object_query(struct tow_object_pool *pool, const char *const *keys, size_t count,
                            tow_stat *stats)
{
    if (!count)
        return TOW_OK;
    struct query query = {.op.complete = wake_caller, .keys = keys, .count = count, .stats = stats};
    tow_chain_init(&query.op.node);
    sem_init(&query.ended, 0, 0);
    tow_object_pool_submit(pool, &query.op, &asking_kind);
    while (sem_wait(&query.ended) != 0)
        continue;
    sem_destroy(&query.ended);
    return tow_fault_raise(&query.op.fault);
}
