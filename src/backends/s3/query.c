#include "backends/s3/query.h"

#include <semaphore.h>

struct query {
    struct tow_op op;
    const char *const *keys;
    size_t count;
    tow_stat *stats;
    sem_t ended;
};

struct asking {
    struct tow_s3_job job;
    size_t next;
    bool all_taken;
};

struct question {
    struct tow_s3_call call;
    struct tow_s3_job *job;
};

static bool wanted(struct tow_s3_call *call)
{
    return !TOW_CONTAINER(call, struct question, call)->job->halted;
}

/* A HEAD's 404 does not say whether the object or the bucket is missing. Credentials may well be
 * good for objects only, so being refused the bucket is no failure. */
static tow_status check_bucket(struct tow_s3_job *job, struct tow_s3_worker *worker)
{
    if (job->pool->bucket_seen)
        return TOW_OK;
    struct question question = {{.method = "HEAD", .wanted = wanted}, job};
    tow_status status = tow_s3_call(&worker->connection, &question.call);
    if (status != TOW_OK && question.call.reply.status != 403)
        return status;
    job->pool->bucket_seen = true;
    return TOW_OK;
}

static bool step(struct tow_s3_job *job, struct tow_s3_worker *worker)
{
    struct asking *asking = (struct asking *)job;
    if (job->halted || asking->all_taken)
        return false;
    struct query *query = TOW_CONTAINER(job->op, struct query, op);
    size_t index = asking->next++;
    asking->all_taken = asking->next == query->count;
    char key[TOW_S3_KEY_MAX + 1];
    tow_text_copy(key, sizeof(key), query->keys[index]);
    struct question question = {{.method = "HEAD", .key = key, .wanted = wanted}, job};

    tow_s3_step_unlock(worker);
    tow_status status = *key ? tow_s3_call(&worker->connection, &question.call) : TOW_OK;
    bool exists = *key && status == TOW_OK;
    if (status == TOW_ERR_NOT_FOUND)
        status = check_bucket(job, worker);
    tow_s3_step_lock(worker);

    const struct tow_s3_reply *reply = &question.call.reply;
    if (status != TOW_OK)
        tow_s3_job_fail(job, status);
    else if (exists && !job->halted)
        query->stats[index] =
            (tow_stat){.exists = true, .size = reply->length, .modified = reply->modified};
    return true;
}

static enum tow_s3_phase phase(struct tow_s3_job *job)
{
    bool over = job->halted || (((struct asking *)job)->all_taken && !job->workers);
    return over ? TOW_S3_FINISHED : TOW_S3_WORKING;
}

static const struct tow_s3_kind asking_kind = {sizeof(struct asking), step, phase};

static void wake_caller(struct tow_op *op)
{
    sem_post(&TOW_CONTAINER(op, struct query, op)->ended);
}

tow_status tow_s3_query(struct tow_s3_pool *pool, const char *const *keys, size_t count,
                        tow_stat *stats)
{
    if (!count)
        return TOW_OK;
    struct query query = {.op.complete = wake_caller, .keys = keys, .count = count, .stats = stats};
    sem_init(&query.ended, 0, 0);
    tow_s3_pool_submit(pool, &query.op, &asking_kind);
    while (sem_wait(&query.ended) != 0)
        continue;
    sem_destroy(&query.ended);
    return tow_fault_raise(&query.op.fault);
}
