#include "engines/objects/read.h"
#include "base/copy.h"
#include "engines/staging/stage.h"
#include "engines/storage/split.h"
#include "schedule/verdicts.h"

#include <search.h>

enum {
    RANGE_PAIRS = 16384 /* bounds the time for which cutting holds the lock */
};

/* What the first reply about an object said. It must hold for all other ranges of that object. */
struct object {
    const char *key; /* stored after the struct */
    bool missing;
    char etag[TOW_ETAG_SIZE];
};

/* The pairs of one remote region. */
struct part {
    struct tow_part cut;
    struct tow_strand strand;
};

struct reading {
    struct tow_chore chore;
    struct tow_split split; /* its parts are from malloc */
    uint32_t parts_left;    /* that have more to cut */
    struct tow_walk walk;
    void *objects; /* a tree, by key */
};

/* Pairs that follow each other in one object, wherever their local blocks are. */
struct range {
    struct tow_object_range get;
    struct tow_chore *chore;
    struct object *object;
    char *kept_etag; /* the region's, if all its reads must get one version; see read.h */
    struct tow_position first, next; /* where the first byte goes, and the next */
    uint32_t last;                   /* the index of its last pair */
    struct tow_walk walk;
    struct tow_stage *stage; /* holds what has come for a GPU since pair `unstored` */
    uint32_t unstored;
    uint64_t counted; /* the most bytes that any attempt has received */
};

static struct range *range_of(struct tow_object_range *get)
{
    return TOW_CONTAINER(get, struct range, get);
}

/* Copies the staged bytes to the GPU. The thread must have entered the chore. */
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

tow_status tow_object_range_scatter(struct tow_object_range *get, const void *from, size_t size)
{
    struct range *range = range_of(get);
    if (!tow_chore_enter(range->chore))
        return TOW_ERR_CANCELED;
    tow_status status = TOW_OK;
    const struct tow_plan *plan = range->chore->op->plan;
    for (size_t done = 0; done < size;) {
        struct tow_piece pair = tow_plan_pair(plan, &range->walk, range->next.block);
        size_t length = tow_min(size - done, pair.length - range->next.offset);
        struct tow_move move = {tow_pointer(pair.local + range->next.offset),
                                (const char *)from + done, length};
        if (plan->local.type != TOW_MEM_CUDA)
            status = tow_copy_safely(&move, 1, plan->bytes >= TOW_STREAMING_BYTES,
                                     length && pair.local_region->facts.fragile);
        else
            status = stage_piece(range, &pair, move);
        if (status != TOW_OK)
            break;
        done += length;
        range->next.offset += length;
        if (range->next.offset == pair.length)
            range->next = (struct tow_position){range->next.block + 1, 0};
    }
    if (status == TOW_OK) {
        get->received += size;
        tow_op_advance(range->chore->op, get->received - tow_min(range->counted, get->received));
        range->counted = tow_max(range->counted, get->received);
    }
    tow_chore_leave(range->chore);
    return status;
}

void tow_object_range_rewind(struct tow_object_range *get)
{
    struct range *range = range_of(get);
    get->received = 0;
    range->next = range->first;
    tow_stage_give(&range->stage);
}

tow_status tow_object_range_admit(struct tow_object_range *get, const char *etag)
{
    struct range *range = range_of(get);
    tow_queue_lock(&range->chore->pool->queue);
    bool is_kept = range->kept_etag && !range->chore->halted; /* else the region may be gone */
    char *known = is_kept ? range->kept_etag : range->object->etag;
    if (!*known)
        tow_text_copy(known, TOW_ETAG_SIZE, etag);
    bool same = strcmp(known, etag) == 0;
    tow_queue_unlock(&range->chore->pool->queue);
    if (same)
        return TOW_OK;
    return tow_fail(TOW_ERR_IO, is_kept ? "it has been replaced since it was first read"
                                        : "it was replaced while it was being read");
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

/* Fills `range` from the part's cursor on. Returns the key, or NULL if it met only empty pairs. */
static const char *cut(struct reading *reading, struct part *part, struct range *range)
{
    const struct tow_plan *plan = reading->chore.op->plan;
    uint64_t most = reading->chore.pool->part_size;
    struct tow_position *at = &part->cut.cursor;
    uint32_t end = part->cut.stretch->end;
    struct tow_object_range *get = &range->get;
    const struct tow_region *region = NULL;
    for (unsigned i = 0; i < RANGE_PAIRS && at->block < end && get->size < most; i++) {
        struct tow_piece pair = tow_plan_pair(plan, &reading->walk, at->block);
        if (pair.length && !region) {
            region = pair.region;
            range->kept_etag = region->keys[region->keeper];
            range->first = range->next = *at;
            get->offset = pair.remote + at->offset;
        } else if (region && (!plan->merge || pair.remote != get->offset + get->size)) {
            break;
        }
        uint64_t length = tow_min(pair.length - at->offset, most - get->size);
        get->size += length;
        range->last = at->block;
        at->offset += length;
        if (at->offset == pair.length)
            *at = (struct tow_position){at->block + 1, 0};
    }
    if (!tow_part_goes_on(&part->cut, &reading->split)) {
        tow_strand_close(&part->strand);
        reading->chore.all_begun = --reading->parts_left == 0;
    }
    return region ? region->name : NULL;
}

static tow_status fetch(struct tow_object_thread *thread, struct range *range, bool missing)
{
    struct tow_object_range *get = &range->get;
    get->key = range->object->key;
    if (missing)
        return TOW_ERR_NOT_FOUND; /* the op has the cause from the range that found out */
    tow_status status = thread->pool->store->get(thread, get);
    if (range->stage && tow_chore_enter(range->chore)) {
        tow_status stored = store(range);
        status = stored == TOW_OK ? status : stored;
        tow_chore_leave(range->chore);
    }
    tow_stage_give(&range->stage);
    if (status != TOW_OK || get->received == get->size)
        return status;
    return tow_fail(TOW_ERR_IO, "object \"%.200s\": the read goes past its end, at byte %lu",
                    get->key, get->offset + get->received);
}

/* Returns the memory of the parts, or NULL. */
static void *split_op(struct tow_split *split, struct tow_op *op)
{
    *split = (struct tow_split){op->plan, NULL, &op->abort, sizeof(struct part)};
    void *memory = malloc(tow_split_measure(split));
    if (memory)
        tow_split_make(split, memory);
    return memory;
}

/* The first step gives each object a strand. */
static void open_parts(struct reading *reading, struct tow_object_thread *thread)
{
    struct tow_chore *chore = &reading->chore;
    struct tow_split *split = &reading->split;
    void *memory = NULL;
    tow_strand_close(&chore->own);
    if (tow_split_is_quick(chore->op->plan)) {
        memory = split_op(split, chore->op);
    } else {
        tow_chore_step_unlock(thread);
        if (tow_chore_enter(chore)) {
            memory = split_op(split, chore->op);
            tow_chore_leave(chore);
        }
        tow_chore_step_lock(thread);
    }
    if (!chore->halted && (!memory || chore->op->abort))
        tow_chore_fail(chore, memory ? TOW_OK : tow_fail_memory());
    for (uint32_t i = 0; !chore->halted && i < split->part_count; i++) {
        struct part *part = tow_split_part(split, i);
        reading->parts_left += tow_strand_open(&part->strand, chore, part->cut.region->name);
    }
}

static void get_range(struct reading *reading, struct part *part, struct tow_object_thread *thread)
{
    struct tow_chore *chore = &reading->chore;
    struct range range = {.chore = chore};
    const char *key = cut(reading, part, &range);
    if (key && !(range.object = find_object(reading, key))) {
        tow_chore_fail(chore, tow_fail_memory());
        return;
    }
    bool missing = key && range.object->missing;
    tow_chore_step_unlock(thread);
    tow_status status = key ? fetch(thread, &range, missing) : TOW_OK;
    tow_chore_step_lock(thread);
    if (status == TOW_OK || chore->halted)
        return;
    range.object->missing |= status == TOW_ERR_NOT_FOUND;
    if (range.get.general)
        tow_chore_fail(chore, status);
    else
        tow_op_fail_blocks(chore->op, range.next.block, range.last + 1 - range.next.block, status);
}

static void step(struct tow_strand *strand, struct tow_object_thread *thread)
{
    struct reading *reading = (struct reading *)strand->chore;
    if (strand == &strand->chore->own)
        open_parts(reading, thread);
    else
        get_range(reading, TOW_CONTAINER(strand, struct part, strand), thread);
}

static void destroy(struct tow_chore *chore)
{
    struct reading *reading = (struct reading *)chore;
    tdestroy(reading->objects, free);
    free(reading->split.parts);
}

const struct tow_chore_kind tow_object_reading = {sizeof(struct reading), step, NULL, destroy};
