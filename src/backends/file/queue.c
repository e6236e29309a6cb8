#include "backends/file/queue.h"

#include "backends/file/order.h"
#include "backends/file/staged.h"
#include "schedule/verdicts.h"

#include <fcntl.h>
#include <stdlib.h>

#define QUEUED_BYTES (64 * TOW_MIB)
#define BATCH_BYTES (512 * TOW_KIB)
#define INLINE_BYTES (64 * TOW_KIB)

enum {
    IO_COUNT = 256,
    BATCH_IOS = 16,
    BLOCKING_THREADS = 64,
    STAGED_THREADS = 16
};

/* In an op, `stamp` is when it began, `pending` counts its I/Os, and `waiting` says that its data
 * is written and its files are being synced. Until then `state` is its order. */

static struct tow_file_queue *queue_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_file_queue, carrier);
}

static enum tow_file_lane deep_lane(const struct tow_file_queue *queue)
{
    return queue->call_ring ? TOW_LANE_RING : TOW_LANE_BLOCKING;
}

static enum tow_file_lane first_lane(const struct tow_file_queue *queue, const struct tow_io *io)
{
    if (!io->file)
        return TOW_LANE_CACHED;
    if (io->syncs)
        return TOW_LANE_BLOCKING;
    if (io->op->plan->local.type == TOW_MEM_CUDA)
        return TOW_LANE_STAGED;
    if (io->file->flags & O_DIRECT)
        return tow_io_aligned(io) ? deep_lane(queue) : TOW_LANE_BLOCKING;
    if (io->writes)
        return io->file->flags & O_DSYNC ? TOW_LANE_BLOCKING : TOW_LANE_DIRTYING;
    return io->file->reads_block ? TOW_LANE_BLOCKING : TOW_LANE_CACHED;
}

static void fill(struct tow_file_queue *queue)
{
    while (!tow_chain_empty(&queue->spare) && queue->bytes < QUEUED_BYTES) {
        bool sorts = !tow_chain_empty(&queue->unsorted);
        if (!sorts && tow_chain_empty(&queue->ops))
            break;
        struct tow_op *op = tow_op_of(tow_chain_pop(sorts ? &queue->unsorted : &queue->ops));
        struct tow_io *io = tow_io_of(tow_chain_pop(&queue->spare));
        (sorts ? tow_io_cut_sort : op->waiting ? tow_io_cut_sync : tow_io_cut)(io, op);
        op->pending++;
        queue->bytes += io->slice.bytes;
        tow_chain_append(&queue->lanes[first_lane(queue, io)], &io->node);
        if (!sorts && op->cursor.block < op->plan->blocks)
            tow_chain_append(&queue->ops, &op->node);
    }
}

/* The kernel locks a file for each write to its page cache, so a second thread would only spin. */
static bool can_start(const struct tow_io *io, enum tow_file_lane lane)
{
    return lane != TOW_LANE_DIRTYING || !io->file->being_dirtied;
}

static struct tow_io *next_io(struct tow_file_queue *queue, enum tow_file_lane lane)
{
    struct tow_chain *waiting = &queue->lanes[lane];
    tow_chain_each (node, waiting) {
        if (can_start(tow_io_of(node), lane))
            return tow_io_of(node);
    }
    return NULL;
}

static void mark_dirtying(struct tow_chain *batch, bool being_dirtied)
{
    tow_chain_each (node, batch)
        tow_io_of(node)->file->being_dirtied = being_dirtied;
}

/* Finds hands for every lane but the one whose thread is about to look again. */
static void call_hands(struct tow_file_queue *queue, enum tow_file_lane served)
{
    for (enum tow_file_lane lane = 0; lane < TOW_FILE_LANES; lane++) {
        if (lane == served || !next_io(queue, lane))
            continue;
        if (lane == TOW_LANE_RING)
            queue->call_ring(queue->ring);
        else
            tow_crew_call(&queue->crews[lane]);
    }
    atomic_store_explicit(&queue->can_help, !tow_chain_empty(&queue->lanes[TOW_LANE_CACHED]),
                          memory_order_relaxed);
}

/* Moves on an op that has no I/O left. */
static void settle(struct tow_file_queue *queue, struct tow_op *op, struct tow_chain *ended)
{
    if (op->pending || !tow_chain_empty(&op->node))
        return;
    free(op->state);
    op->state = NULL;
    bool unsynced = op->durable && !op->waiting && (op->fault.status == TOW_OK || op->verdicts);
    if (unsynced && op->abort) {
        tow_op_fail_whole(op, TOW_OK);
    } else if (unsynced && !(op->state = calloc(op->plan->remote.region_count, sizeof(bool)))) {
        tow_op_fail_whole(op, tow_fail_memory());
    } else if (unsynced) {
        op->waiting = true;
        op->cursor = (struct tow_position){0};
        tow_chain_append(&queue->ops, &op->node);
        return;
    }
    op->holder = NULL;
    tow_chain_append(ended, &op->node);
}

static void retire(struct tow_file_queue *queue, struct tow_io *io, struct tow_chain *ended)
{
    queue->bytes -= io->slice.bytes;
    tow_chain_move(&queue->spare, &io->node);
    io->op->pending--;
    if (io->sorts && io->op->abort)
        tow_op_fail_whole(io->op, TOW_OK);
    else if (io->sorts)
        tow_chain_append(&queue->ops, &io->op->node);
    settle(queue, io->op, ended);
}

/* Gives up an unfinished I/O of an op whose `abort` is set. */
static void abandon(struct tow_file_queue *queue, struct tow_io *io, struct tow_chain *ended)
{
    tow_op_fail_whole(io->op, TOW_OK);
    retire(queue, io, ended);
}

void tow_file_queue_return(struct tow_file_queue *queue, enum tow_file_lane from,
                           struct tow_chain *batch, struct tow_chain *ended)
{
    if (!tow_chain_empty(batch))
        tow_poke(&queue->moved_at, tow_now());
    tow_chain_each (node, batch) {
        struct tow_io *io = tow_io_of(node);
        if (io->size == 0)
            retire(queue, io, ended);
        else if (io->op->abort)
            abandon(queue, io, ended);
        else if (from == TOW_LANE_CACHED && !io->file->reads_block)
            tow_chain_move(&queue->lanes[deep_lane(queue)], node);
        else
            tow_chain_move(&queue->lanes[TOW_LANE_BLOCKING], node);
    }
    fill(queue);
    call_hands(queue, from);
}

static void fail_io(struct tow_file_queue *queue, struct tow_io *io, tow_status status)
{
    pthread_mutex_lock(&queue->lock);
    if (io->syncs)
        tow_op_fail_whole(io->op, status);
    else
        tow_io_fail_unfinished(io, status);
    pthread_mutex_unlock(&queue->lock);
    io->failed_bytes = io->size;
    io->size = 0;
}

static void run_blocking(struct tow_io *io, void *queue)
{
    tow_status status = tow_file_check(io->file, io->op->stamp);
    if (status != TOW_OK || (status = tow_io_run(io)) != TOW_OK)
        fail_io(queue, io, status);
}

static void run(struct tow_file_queue *queue, enum tow_file_lane lane, struct tow_chain *batch)
{
    tow_status staged =
        lane == TOW_LANE_STAGED ? tow_io_run_staged(batch, run_blocking, queue) : TOW_OK;
    tow_chain_each (node, batch) {
        struct tow_io *io = tow_io_of(node);
        if (staged != TOW_OK) {
            io->size = io->slice.bytes;
            fail_io(queue, io, staged);
        } else if (io->sorts) {
            io->op->state = tow_order_make(io->op->plan);
        } else if (lane == TOW_LANE_CACHED) {
            if (io->file && tow_file_check(io->file, io->op->stamp) == TOW_OK)
                tow_io_try(io);
        } else if (lane != TOW_LANE_STAGED) {
            run_blocking(io, queue);
        }
    }
}

/* Where an I/O may block, a batch is of one op, so that stopping an op never waits for another. */
static void take_batch(struct tow_file_queue *queue, enum tow_file_lane lane,
                       struct tow_chain *batch)
{
    struct tow_io *first = next_io(queue, lane);
    if (!first)
        return;
    bool mixes = lane == TOW_LANE_CACHED;
    uint64_t room = lane == TOW_LANE_BLOCKING ? 1 : BATCH_IOS, bytes = 0;
    room = mixes ? room : tow_min(room, first->op->pending);
    tow_chain_each (node, &queue->lanes[lane]) {
        struct tow_io *io = tow_io_of(node);
        if (!(mixes || io->op == first->op) || !can_start(io, lane))
            continue;
        tow_chain_move(batch, node);
        if (--room == 0 || (bytes += io->size) >= BATCH_BYTES)
            break;
    }
}

/* Under the lock, which it lets go of meanwhile. */
static bool work(struct tow_file_queue *queue, enum tow_file_lane lane, bool stays)
{
    struct tow_chain batch, ended;
    tow_chain_init(&batch);
    tow_chain_init(&ended);
    fill(queue);
    take_batch(queue, lane, &batch);
    if (lane == TOW_LANE_DIRTYING)
        mark_dirtying(&batch, true);
    call_hands(queue, TOW_FILE_LANES);
    if (tow_chain_empty(&batch))
        return false;
    pthread_mutex_unlock(&queue->lock);
    run(queue, lane, &batch);
    pthread_mutex_lock(&queue->lock);
    if (lane == TOW_LANE_DIRTYING)
        mark_dirtying(&batch, false);
    tow_file_queue_return(queue, lane, &batch, &ended);
    if (!stays)
        call_hands(queue, TOW_FILE_LANES);
    if (!tow_chain_empty(&ended)) {
        pthread_mutex_unlock(&queue->lock);
        tow_ops_complete(&ended);
        pthread_mutex_lock(&queue->lock);
    }
    return true;
}

static bool crew_work(struct tow_crew *crew)
{
    struct tow_file_queue *queue = TOW_CONTAINER(crew->lock, struct tow_file_queue, lock);
    return work(queue, (enum tow_file_lane)(crew - queue->crews), true);
}

static void submit(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_file_queue *queue = queue_of(carrier);
    pthread_mutex_lock(&queue->lock);
    if (tow_op_failed(op) || op->plan->blocks == 0) {
        pthread_mutex_unlock(&queue->lock);
        op->complete(op);
        return;
    }
    bool alone = tow_chain_empty(&queue->ops) && tow_chain_empty(&queue->lanes[TOW_LANE_CACHED]);
    op->holder = queue;
    op->stamp = queue->last_stamp = tow_max(queue->last_stamp + 1, tow_now());
    tow_chain_append(tow_order_pays(op) ? &queue->unsorted : &queue->ops, &op->node);
    if (alone && op->plan->blocks <= BATCH_IOS && op->plan->bytes <= INLINE_BYTES) {
        work(queue, TOW_LANE_CACHED, false);
    } else if (alone && op->plan->blocks <= BATCH_IOS && op->direction == TOW_WRITE) {
        fill(queue);
        call_hands(queue, TOW_FILE_LANES);
    } else {
        queue->can_help = true;
        tow_crew_call(&queue->crews[TOW_LANE_CACHED]);
    }
    pthread_mutex_unlock(&queue->lock);
}

/* Takes back the op's I/Os that wait in a lane. The lanes hold at most IO_COUNT, however many ops
 * there are. */
static void recall(struct tow_file_queue *queue, struct tow_op *op, struct tow_chain *ended)
{
    for (size_t lane = 0; op->pending && lane < TOW_FILE_LANES; lane++) {
        tow_chain_each (node, &queue->lanes[lane]) {
            if (tow_io_of(node)->op == op)
                abandon(queue, tow_io_of(node), ended);
        }
    }
}

/* What the kernel has is left to finish: only then is its memory free. */
static void stop(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_file_queue *queue = queue_of(carrier);
    struct tow_chain ended;
    tow_chain_init(&ended);
    pthread_mutex_lock(&queue->lock);
    if (op->holder == queue && op->abort) {
        if (!tow_chain_empty(&op->node)) {
            tow_op_fail_whole(op, TOW_OK);
            tow_chain_remove(&op->node);
            settle(queue, op, &ended);
        }
        recall(queue, op, &ended);
        fill(queue);
        call_hands(queue, TOW_FILE_LANES);
    }
    pthread_mutex_unlock(&queue->lock);
    tow_ops_complete(&ended);
}

static bool help(struct tow_carrier *carrier)
{
    struct tow_file_queue *queue = queue_of(carrier);
    if (!atomic_load_explicit(&queue->can_help, memory_order_relaxed))
        return false;
    pthread_mutex_lock(&queue->lock);
    bool worked = work(queue, TOW_LANE_CACHED, false);
    pthread_mutex_unlock(&queue->lock);
    return worked;
}

static uint64_t moved_at(struct tow_carrier *carrier, const struct tow_op *op)
{
    return tow_peek(&queue_of(carrier)->moved_at);
}

void tow_file_queue_init(struct tow_file_queue *queue)
{
    static const struct tow_carrier_ops ops = {
        .submit = submit, .stop = stop, .help = help, .moved_at = moved_at, .naps = true};
    static const char *const names[] = {"tow-file-read", "tow-file-write", "tow-file-io",
                                        "tow-file-gpu"};
    queue->carrier.ops = &ops;
    pthread_mutex_init(&queue->lock, NULL);
    tow_chain_init(&queue->ops);
    tow_chain_init(&queue->unsorted);
    tow_chain_init(&queue->spare);
    for (size_t lane = 0; lane < TOW_FILE_LANES; lane++)
        tow_chain_init(&queue->lanes[lane]);
    for (size_t lane = 0; lane < TOW_COUNT(queue->crews); lane++)
        tow_crew_init(&queue->crews[lane], names[lane], &queue->lock, crew_work);
}

tow_status tow_file_queue_start(struct tow_file_queue *queue, unsigned copiers, unsigned depth)
{
    if (!queue->ios) {
        queue->ios = calloc(IO_COUNT, sizeof(*queue->ios));
        if (!queue->ios)
            return tow_fail_memory();
        for (size_t i = 0; i < IO_COUNT; i++)
            tow_chain_append(&queue->spare, &queue->ios[i].node);
    }
    tow_status status = TOW_OK;
    const unsigned most[] = {copiers, copiers, (unsigned)tow_min(depth, BLOCKING_THREADS),
                             (unsigned)tow_min(depth, STAGED_THREADS)};
    for (size_t lane = 0; status == TOW_OK && lane < TOW_COUNT(queue->crews); lane++)
        status = tow_crew_start(&queue->crews[lane], most[lane]);
    return status;
}

void tow_file_queue_stop(struct tow_file_queue *queue)
{
    for (size_t lane = 0; lane < TOW_COUNT(queue->crews); lane++)
        tow_crew_stop(&queue->crews[lane]);
    free(queue->ios);
}
