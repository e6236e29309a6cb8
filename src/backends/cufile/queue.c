#include "backends/cufile/queue.h"

#include "backends/cufile/batch.h"
#include "backends/cufile/driver.h"
#include "base/log.h"
#include "schedule/verdicts.h"

#include <fcntl.h>
#include <stdlib.h>

/* In an op, `stamp` is when it began and `pending` counts its entries. `state` is NULL, or has a
 * flag for each remote region that must be synced. While `waiting`, that is being done, and the
 * cursor counts regions. */

/* cuFile's own buffers, which too many entries exhaust, are the whole process's. */
static atomic_uint entries_in_flight;

static struct tow_cufile_queue *queue_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_cufile_queue, carrier);
}

static bool take_room(const struct tow_cufile_queue *queue)
{
    for (unsigned taken = entries_in_flight; taken < queue->options.depth;) {
        if (atomic_compare_exchange_weak(&entries_in_flight, &taken, taken + 1))
            return true;
    }
    return false;
}

static bool failed_whole(const struct tow_op *op)
{
    return op->fault.status != TOW_OK && !op->verdicts;
}

/* With TOW_OK the cause is the op's abort. */
static void halt(struct tow_op *op, tow_status status, enum tow_retry retry)
{
    tow_chain_remove(&op->node);
    if (status != TOW_OK && failed_whole(op))
        return;
    tow_op_fail_whole(op, status);
    op->retry = retry;
}

/* Moves on an op that has nothing under way. */
static void settle(struct tow_cufile_queue *queue, struct tow_op *op, struct tow_chain *ended)
{
    if (op->pending || !tow_chain_empty(&op->node))
        return;
    bool unsynced = op->state && !op->waiting && !failed_whole(op);
    if (unsynced && !op->abort) {
        op->waiting = true;
        op->cursor = (struct tow_position){0};
        tow_chain_append(&queue->ops, &op->node);
        tow_crew_call(&queue->crew);
        return;
    }
    if (unsynced)
        halt(op, TOW_OK, TOW_RETRY_NEVER);
    free(op->state);
    op->holder = NULL;
    tow_chain_append(ended, &op->node);
}

static void refuse(struct tow_cufile_queue *queue, struct tow_op *op, tow_status status)
{
    halt(op, status, TOW_RETRY_ELSEWHERE);
    if (!queue->has_warned)
        tow_log(TOW_LOG_WARN,
                "%s; such requests go through host memory, unless they demand the direct path "
                "(this is said only once)",
                tow_last_error());
    queue->has_warned = true;
}

static void end_entry(void *owner, struct tow_cufile_entry *entry, enum tow_cufile_outcome outcome,
                      tow_status status)
{
    struct tow_cufile_queue *queue = owner;
    struct tow_op *op = entry->op;
    struct tow_chain ended;
    uint32_t first = 0, count = 0;
    tow_chain_init(&ended);
    if (outcome == TOW_ENTRY_FAILED)
        tow_cufile_entry_unfinished(entry, &first, &count);
    entry->op = NULL;
    entries_in_flight--;
    tow_poke(&queue->moved_at, tow_now());
    pthread_mutex_lock(&queue->lock);
    if (outcome == TOW_ENTRY_FAILED)
        tow_op_fail_blocks(op, first, count, status);
    else if (outcome == TOW_ENTRY_REFUSED)
        refuse(queue, op, status);
    else if (outcome == TOW_ENTRY_ABORTED)
        halt(op, TOW_OK, TOW_RETRY_NEVER);
    op->pending--;
    settle(queue, op, &ended);
    pthread_mutex_unlock(&queue->lock);
    tow_ops_complete(&ended);
}

static struct tow_cufile_batch *batch_for(struct tow_cufile_queue *queue, CUcontext context)
{
    tow_chain_each (node, &queue->spare_batches) {
        struct tow_cufile_batch *batch = TOW_CONTAINER(node, struct tow_cufile_batch, node);
        if (batch->context == context) {
            tow_chain_remove(node);
            batch->count = 0;
            return batch;
        }
    }
    unsigned capacity = (unsigned)queue->options.batch;
    struct tow_cufile_batch *batch = malloc(sizeof(*batch) + capacity * sizeof(*batch->entries));
    if (batch)
        *batch = (struct tow_cufile_batch){.context = context,
                                           .capacity = capacity,
                                           .flags = queue->options.flags,
                                           .end = end_entry,
                                           .owner = queue};
    return batch;
}

/* cuFile may write through a descriptor of its own, so O_DSYNC is not left to it. */
static bool note_dirty(struct tow_op *op, const struct tow_cufile_entry *entry)
{
    if (op->direction == TOW_READ ||
        !(op->durable || (tow_cufile_entry_file(entry)->flags & O_DSYNC)))
        return true;
    if (!op->state && !(op->state = calloc(op->plan->remote.region_count, sizeof(bool))))
        return false;
    ((bool *)op->state)[entry->file_index] = true;
    return true;
}

/* Adds an entry of the first op to `*batch`, which starts NULL. False if that one does not fit. */
static bool cut(struct tow_cufile_queue *queue, struct tow_cufile_batch **batch,
                struct tow_chain *ended)
{
    struct tow_op *op = tow_op_of(queue->ops.next);
    struct tow_position cursor = op->cursor;
    struct tow_cufile_entry entry;
    tow_cufile_entry_cut(&entry, op, &cursor, queue->options.entry_size);
    if (entry.rest.length) {
        CUcontext context = entry.rest.local_region->facts.context;
        if ((*batch && (*batch)->context != context) || !take_room(queue))
            return false;
        if ((*batch || (*batch = batch_for(queue, context))) && note_dirty(op, &entry)) {
            (*batch)->entries[(*batch)->count++] = entry;
            op->pending++;
        } else {
            entries_in_flight--;
            halt(op, tow_fail_memory(), TOW_RETRY_NEVER);
        }
    }
    op->cursor = cursor;
    tow_chain_remove(&op->node);
    if (cursor.block < op->plan->blocks && !failed_whole(op))
        tow_chain_append(&queue->ops, &op->node);
    settle(queue, op, ended);
    return true;
}

/* The three steps below are under the lock, and let go of it meanwhile. */

static void move_batch(struct tow_cufile_queue *queue)
{
    struct tow_cufile_batch *batch = NULL;
    struct tow_chain ended;
    tow_chain_init(&ended);
    while (!tow_chain_empty(&queue->ops) && !tow_op_of(queue->ops.next)->waiting &&
           (!batch || batch->count < batch->capacity) && cut(queue, &batch, &ended))
        continue;
    bool more = !tow_chain_empty(&queue->ops), no_room = entries_in_flight >= queue->options.depth;
    if (more && !no_room)
        tow_crew_call(&queue->crew);
    pthread_mutex_unlock(&queue->lock);
    tow_ops_complete(&ended);
    if (batch)
        tow_cufile_batch_run(batch);
    else if (more && no_room)
        nanosleep(&(struct timespec){.tv_nsec = 50 * TOW_US}, NULL);
    pthread_mutex_lock(&queue->lock);
    if (batch)
        tow_chain_append(&queue->spare_batches, &batch->node);
}

static void sync_file(struct tow_cufile_queue *queue, struct tow_op *op, struct tow_chain *ended)
{
    const struct tow_side *side = &op->plan->remote;
    const bool *dirty = op->state;
    uint32_t index = op->cursor.block;
    while (index < side->region_count && !dirty[index])
        index++;
    op->cursor.block = index + 1;
    tow_chain_remove(&op->node);
    if (op->cursor.block < side->region_count) {
        tow_chain_append(&queue->ops, &op->node);
        tow_crew_call(&queue->crew);
    }
    if (index < side->region_count) {
        op->pending++;
        pthread_mutex_unlock(&queue->lock);
        struct tow_file *file = tow_file_of(side->regions[index]);
        tow_status status = tow_file_check(file, op->stamp);
        if (status == TOW_OK)
            status = tow_file_sync(file, op->stamp);
        tow_poke(&queue->moved_at, tow_now());
        pthread_mutex_lock(&queue->lock);
        op->pending--;
        if (status != TOW_OK)
            halt(op, status, TOW_RETRY_NEVER);
    }
    settle(queue, op, ended);
}

/* It holds no op, so a request still ends on time if this takes long. */
static void start_cufile(struct tow_cufile_queue *queue, struct tow_chain *ended)
{
    pthread_mutex_unlock(&queue->lock);
    tow_status status = tow_cufile_start();
    tow_poke(&queue->moved_at, tow_now());
    pthread_mutex_lock(&queue->lock);
    while (status != TOW_OK && !tow_chain_empty(&queue->ops)) {
        struct tow_op *op = tow_op_of(queue->ops.next);
        halt(op, status, TOW_RETRY_ROUTE_OFF);
        settle(queue, op, ended);
    }
}

static bool work(struct tow_crew *crew)
{
    struct tow_cufile_queue *queue = TOW_CONTAINER(crew, struct tow_cufile_queue, crew);
    if (tow_chain_empty(&queue->ops))
        return false;
    struct tow_chain ended;
    tow_chain_init(&ended);
    if (!tow_cufile_started())
        start_cufile(queue, &ended);
    else if (tow_op_of(queue->ops.next)->waiting)
        sync_file(queue, tow_op_of(queue->ops.next), &ended);
    else
        move_batch(queue);
    if (!tow_chain_empty(&ended)) {
        pthread_mutex_unlock(&queue->lock);
        tow_ops_complete(&ended);
        pthread_mutex_lock(&queue->lock);
    }
    return true;
}

static void submit(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_cufile_queue *queue = queue_of(carrier);
    pthread_mutex_lock(&queue->lock);
    bool queued = !tow_op_failed(op) && op->plan->blocks;
    tow_status status =
        queued ? tow_crew_start(&queue->crew, (unsigned)queue->options.threads) : TOW_OK;
    if (status != TOW_OK) {
        refuse(queue, op, status);
        queued = false;
    }
    if (queued) {
        queue->used = true;
        op->holder = queue;
        op->stamp = queue->last_stamp = tow_max(queue->last_stamp + 1, tow_now());
        tow_chain_append(&queue->ops, &op->node);
        tow_crew_call(&queue->crew);
    }
    pthread_mutex_unlock(&queue->lock);
    if (!queued)
        op->complete(op);
}

/* What cuFile has is left to finish. Cancelling would hit other ops' entries, and promises nothing
 * about a transfer that a device has begun. */
static void stop(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_cufile_queue *queue = queue_of(carrier);
    struct tow_chain ended;
    tow_chain_init(&ended);
    pthread_mutex_lock(&queue->lock);
    if (op->holder == queue && op->abort && !tow_chain_empty(&op->node)) {
        halt(op, TOW_OK, TOW_RETRY_NEVER);
        settle(queue, op, &ended);
    }
    pthread_mutex_unlock(&queue->lock);
    tow_ops_complete(&ended);
}

static uint64_t moved_at(struct tow_carrier *carrier, const struct tow_op *op)
{
    return tow_peek(&queue_of(carrier)->moved_at);
}

void tow_cufile_queue_init(struct tow_cufile_queue *queue)
{
    static const struct tow_carrier_ops ops = {
        .submit = submit, .stop = stop, .moved_at = moved_at};
    queue->carrier.ops = &ops;
    pthread_mutex_init(&queue->lock, NULL);
    tow_chain_init(&queue->ops);
    tow_chain_init(&queue->spare_batches);
    tow_crew_init(&queue->crew, "tow-cufile", &queue->lock, work);
}

void tow_cufile_queue_stop(struct tow_cufile_queue *queue)
{
    tow_crew_stop(&queue->crew);
    for (struct tow_chain *node; (node = tow_chain_pop(&queue->spare_batches));)
        tow_cufile_batch_free(TOW_CONTAINER(node, struct tow_cufile_batch, node));
}
