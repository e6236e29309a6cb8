/* A READ: ranged GETs, cut from the plan as workers come free. */
#include "backends/s3/pool.h"
#include "base/copy.h"
#include "engines/staging/stage.h"
#include "schedule/verdicts.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

enum {
    RANGE_PAIRS = 16384 /* bounds the time for which cutting holds the lock */
};

/* What the first reply said of an object, which holds for all its other ranges. */
struct object {
    const char *key; /* stored after the struct */
    bool missing;
    char etag[TOW_S3_TAG_SIZE];
};

struct reading {
    struct tow_s3_job job;
    struct tow_position cursor;
    struct tow_walk walk;
    bool all_cut;
    void *objects; /* a tree, by key */
};

/* Pairs that follow each other in one object, wherever their local blocks are. */
struct range {
    struct tow_s3_call call;
    struct tow_s3_job *job;
    struct object *object;
    struct tow_position first, next; /* where the first byte goes, and the next */
    uint32_t last;                   /* pair */
    struct tow_walk walk;
    struct tow_stage *stage; /* holds what has come for a GPU since pair `unstored` */
    uint32_t unstored;
};

static struct range *range_of(struct tow_s3_call *call)
{
    return TOW_CONTAINER(call, struct range, call);
}

/* This and scatter() alone touch the caller's memory, inside the job. */
static tow_status store(struct range *range)
{
    struct tow_stage *stage = range->stage;
    tow_status status = tow_stage_wait(stage, tow_stage_store(stage, stage->size));
    tow_stage_clear(stage);
    if (status != TOW_OK)
        range->next = (struct tow_position){range->unstored, 0};
    range->unstored = range->next.block;
    return status;
}

static tow_status stage_piece(struct range *range, const struct tow_piece *pair,
                              struct tow_move move)
{
    tow_status status = TOW_OK;
    if (!range->stage) {
        range->unstored = range->next.block;
        status = tow_stage_take(pair->local_region, &range->stage);
    } else if (range->stage->count == TOW_STAGE_SPANS ||
               range->stage->size + move.size > TOW_STAGE_BYTES) {
        status = store(range);
    }
    if (status == TOW_OK)
        memcpy(tow_stage_add(range->stage, pair->local_region, (uintptr_t)move.to, move.size),
               move.from, move.size);
    return status;
}

static tow_status scatter(struct tow_s3_call *call, const void *from, size_t size)
{
    struct range *range = range_of(call);
    if (!tow_s3_job_enter(range->job))
        return TOW_ERR_CANCELED;
    tow_status status = TOW_OK;
    const struct tow_plan *plan = range->job->op->plan;
    for (const char *bytes = from; size;) {
        struct tow_piece pair = tow_plan_pair(plan, &range->walk, range->next.block);
        size_t length = tow_min(size, pair.length - range->next.offset);
        struct tow_move move = {tow_pointer(pair.local + range->next.offset), bytes, length};
        if (plan->local.type != TOW_MEM_CUDA)
            status = tow_copy_safely(&move, 1, plan->bytes >= TOW_STREAMING_BYTES,
                                     length && pair.local_region->facts.fragile);
        else
            status = stage_piece(range, &pair, move);
        if (status != TOW_OK)
            break;
        bytes += length;
        size -= length;
        range->next.offset += length;
        if (range->next.offset == pair.length)
            range->next = (struct tow_position){range->next.block + 1, 0};
    }
    tow_s3_job_leave(range->job);
    return status;
}

static void start_over(struct tow_s3_call *call)
{
    struct range *range = range_of(call);
    range->next = range->first;
    tow_stage_give(&range->stage);
}

static bool wanted(struct tow_s3_call *call)
{
    return !range_of(call)->job->halted;
}

static tow_status admit(struct tow_s3_call *call)
{
    struct range *range = range_of(call);
    char *pinned = range->object->etag;
    pthread_mutex_lock(&range->job->pool->lock);
    if (!*pinned)
        tow_text_copy(pinned, TOW_S3_TAG_SIZE, call->reply.etag);
    bool same = strcmp(pinned, call->reply.etag) == 0;
    pthread_mutex_unlock(&range->job->pool->lock);
    return same ? TOW_OK : tow_fail(TOW_ERR_IO, "it was replaced while it was being read");
}

static int by_key(const void *a, const void *b)
{
    return strcmp(((const struct object *)a)->key, ((const struct object *)b)->key);
}

static struct object *find_object(struct reading *reading, const char *key)
{
    struct object **known = tfind(&(struct object){.key = key}, &reading->objects, by_key);
    if (known)
        return *known;
    size_t size = strlen(key) + 1;
    struct object *object = calloc(1, sizeof(*object) + size);
    if (!object)
        return NULL;
    object->key = memcpy(object + 1, key, size);
    if (tsearch(object, &reading->objects, by_key))
        return object;
    free(object);
    return NULL;
}

/* Returns the key, or NULL if it met only empty pairs. */
static const char *cut(struct reading *reading, struct range *range)
{
    const struct tow_plan *plan = reading->job.op->plan;
    uint64_t most = reading->job.pool->service.config.part_size;
    struct tow_position *at = &reading->cursor;
    struct tow_s3_call *call = &range->call;
    const struct tow_region *region = NULL;
    for (unsigned i = 0; i < RANGE_PAIRS && at->block < plan->blocks && call->size < most; i++) {
        struct tow_piece pair = tow_plan_pair(plan, &reading->walk, at->block);
        if (pair.length && !region) {
            region = pair.region;
            range->first = range->next = *at;
            call->offset = pair.remote + at->offset;
        } else if (region && (!plan->merge || pair.region != region ||
                              pair.remote != call->offset + call->size)) {
            break;
        }
        uint64_t length = tow_min(pair.length - at->offset, most - call->size);
        call->size += length;
        range->last = at->block;
        at->offset += length;
        if (at->offset == pair.length)
            *at = (struct tow_position){at->block + 1, 0};
    }
    reading->all_cut = at->block == plan->blocks;
    return region ? region->name : NULL;
}

static tow_status fetch(struct tow_s3_worker *worker, struct range *range, bool missing)
{
    struct tow_s3_call *call = &range->call;
    call->key = range->object->key;
    if (missing)
        return TOW_ERR_NOT_FOUND; /* the op has the cause from the range that found out */
    tow_status status = tow_s3_call(&worker->connection, call);
    if (range->stage && tow_s3_job_enter(range->job)) {
        tow_status stored = store(range);
        status = stored == TOW_OK ? status : stored;
        tow_s3_job_leave(range->job);
    }
    tow_stage_give(&range->stage);
    if (status != TOW_OK || call->received == call->size)
        return status;
    return tow_fail(TOW_ERR_IO, "object \"%.200s\": the read goes past its end, at byte %lu",
                    call->key, call->offset + call->received);
}

static bool step(struct tow_s3_job *job, struct tow_s3_worker *worker)
{
    struct reading *reading = (struct reading *)job;
    if (job->halted || reading->all_cut)
        return false;
    struct range range = {.call = {.method = "GET",
                                   .wanted = wanted,
                                   .admit = admit,
                                   .scatter = scatter,
                                   .rewind = start_over},
                          .job = job};
    const char *key = cut(reading, &range);
    if (key && !(range.object = find_object(reading, key))) {
        tow_s3_job_fail(job, tow_fail_memory());
        return false;
    }
    bool missing = key && range.object->missing;
    tow_s3_step_unlock(worker);
    tow_status status = key ? fetch(worker, &range, missing) : TOW_OK;
    tow_s3_step_lock(worker);
    if (status == TOW_OK || job->halted)
        return true;
    range.object->missing |= status == TOW_ERR_NOT_FOUND;
    if (range.call.general)
        tow_s3_job_fail(job, status);
    else
        tow_op_fail_blocks(job->op, range.next.block, range.last + 1 - range.next.block, status);
    return true;
}

static enum tow_s3_phase phase(struct tow_s3_job *job)
{
    bool over = job->halted || (((struct reading *)job)->all_cut && !job->workers);
    return over ? TOW_S3_FINISHED : TOW_S3_WORKING;
}

static void destroy(struct tow_s3_job *job)
{
    tdestroy(((struct reading *)job)->objects, free);
}

const struct tow_s3_kind tow_s3_reading = {sizeof(struct reading), step, phase, destroy};
