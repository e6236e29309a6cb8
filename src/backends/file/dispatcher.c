#include "backends/file/dispatcher.h"

#include "schedule/verdicts.h"

#include <fcntl.h>

#define IN_USE_BYTES (64 * TOW_MIB) /* no I/O is cut while those in use hold this much */
#define BATCH_BYTES (512 * TOW_KIB) /* a thread's batch ends with the I/O that reaches this */
#define INLINE_BYTES (64 * TOW_KIB) /* the largest op that a post works on itself */

enum {
    IO_COUNT = 256,
    BATCH_IOS = 16, /* the most that a thread takes at once */
    BLOCKING_THREADS = 64,
    STAGED_THREADS = 16
};

/* Until the sync round, an op's `state` is its order (io.h), or points here if it is due to be
 * sorted. The sorting is then a round of one I/O, ahead of the data round. */
static char unsorted;

static struct tow_dispatcher *dispatcher_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_dispatcher, base.carrier);
}

/* The class for aligned I/O that waits for a device. */
static enum tow_io_class deep_class(const struct tow_dispatcher *self)
{
    return self->call_uring ? TOW_IO_URING : TOW_IO_BLOCKING;
}

static enum tow_io_class first_class(const struct tow_dispatcher *self, const struct tow_io *io)
{
    if (!io->file)
        return TOW_IO_CACHED;
    if (io->syncs)
        return TOW_IO_BLOCKING;
    if (io->op->plan->local.type == TOW_MEM_CUDA)
        return TOW_IO_STAGED;
    if (io->file->flags & O_DIRECT)
        return tow_io_aligned(io) ? deep_class(self) : TOW_IO_BLOCKING;
    if (io->writes)
        return io->file->flags & O_DSYNC ? TOW_IO_BLOCKING : TOW_IO_DIRTYING;
    return io->file->reads_block ? TOW_IO_BLOCKING : TOW_IO_CACHED;
}

/* Cuts I/Os from the ops, in turn, for as long as there is room. */
static void fill(struct tow_dispatcher *self)
{
    struct tow_op *op;
    while (!tow_chain_empty(&self->spare) && self->bytes < IN_USE_BYTES &&
           (op = tow_queue_next(&self->base.queue))) {
        struct tow_io *io = tow_io_of(tow_chain_pop(&self->spare));
        bool sorts = op->state == &unsorted;
        (sorts ? tow_io_cut_sort : op->waiting ? tow_io_cut_sync : tow_io_cut)(io, op);
        tow_queue_issue(&self->base.queue, op, !sorts && op->cursor.block < op->plan->blocks);
        self->bytes += io->slice.bytes;
        tow_chain_append(&self->classes[first_class(self, io)], &io->node);
    }
}

/* The kernel locks a file for each write to its page cache, so a second thread would only spin. */
static bool can_start(const struct tow_io *io, enum tow_io_class io_class)
{
    return io_class != TOW_IO_DIRTYING || !io->file->being_dirtied;
}

static struct tow_io *next_io(struct tow_dispatcher *self, enum tow_io_class io_class)
{
    struct tow_chain *waiting = &self->classes[io_class];
    tow_chain_each (node, waiting) {
        if (can_start(tow_io_of(node), io_class))
            return tow_io_of(node);
    }
    return NULL;
}

static void mark_dirtying(struct tow_chain *batch, bool being_dirtied)
{
    tow_chain_each (node, batch)
        tow_io_of(node)->file->being_dirtied = being_dirtied;
}

/* Calls a thread for each class that has work, except `served`, whose thread is about to look. */
static void call_threads(struct tow_dispatcher *self, enum tow_io_class served)
{
    for (enum tow_io_class io_class = 0; io_class < TOW_IO_CLASSES; io_class++) {
        if (io_class == served || !next_io(self, io_class))
            continue;
        if (io_class == TOW_IO_URING)
            self->call_uring(self->uring);
        else
            tow_crew_call(&self->crews[io_class]);
    }
    atomic_store_explicit(&self->can_help, !tow_chain_empty(&self->classes[TOW_IO_CACHED]),
                          memory_order_relaxed);
}

static bool another_round(struct tow_queue *queue, struct tow_op *op)
{
    /* Only the sorting ends with the cursor still at the first block. */
    if (op->cursor.block == 0 && !tow_op_failed(op))
        return true;
    if (!op->waiting) {
        if (op->state != &unsorted)
            free(op->state);
        op->state = NULL;
    }
    return tow_sync_round_follows(op, op->durable);
}

static void retire(struct tow_dispatcher *self, struct tow_io *io, struct tow_chain *ended)
{
    self->bytes -= io->slice.bytes;
    tow_chain_move(&self->spare, &io->node);
    tow_queue_return(&self->base.queue, io->op, ended);
}

/* Gives up an unfinished I/O of an op whose `abort` is set. */
static void abandon(struct tow_dispatcher *self, struct tow_io *io, struct tow_chain *ended)
{
    tow_op_fail_whole(io->op, TOW_OK);
    retire(self, io, ended);
}

void tow_dispatcher_return(struct tow_dispatcher *self, enum tow_io_class from,
                           struct tow_chain *batch, struct tow_chain *ended)
{
    if (!tow_chain_empty(batch))
        tow_poke(&self->base.moved_at, tow_now());
    tow_chain_each (node, batch) {
        struct tow_io *io = tow_io_of(node);
        if (io->size == 0)
            retire(self, io, ended);
        else if (io->op->abort)
            abandon(self, io, ended);
        else if (from == TOW_IO_CACHED && !io->file->reads_block)
            tow_chain_move(&self->classes[deep_class(self)], node);
        else
            tow_chain_move(&self->classes[TOW_IO_BLOCKING], node);
    }
    fill(self);
    call_threads(self, from);
}

/* Takes the lock, records the failure of what is left of the I/O, and marks the I/O finished. */
static void fail_io(struct tow_dispatcher *self, struct tow_io *io, tow_status status)
{
    tow_queue_lock(&self->base.queue);
    if (io->syncs)
        tow_op_fail_whole(io->op, status);
    else
        tow_op_fail_rest(io->op, &io->slice, io->size, io->op->state, status);
    tow_queue_unlock(&self->base.queue);
    io->failed_bytes = io->size;
    io->size = 0;
}

static void run_blocking(struct tow_io *io, void *self)
{
    tow_status status = tow_file_check(io->file, io->op->stamp);
    if (status != TOW_OK || (status = tow_io_run(io)) != TOW_OK)
        fail_io(self, io, status);
}

static void run(struct tow_dispatcher *self, enum tow_io_class io_class, struct tow_chain *batch)
{
    tow_status staged =
        io_class == TOW_IO_STAGED ? tow_io_run_staged(batch, run_blocking, self) : TOW_OK;
    tow_chain_each (node, batch) {
        struct tow_io *io = tow_io_of(node);
        if (staged != TOW_OK) {
            io->size = io->slice.bytes;
            fail_io(self, io, staged);
        } else if (io->sorts) {
            io->op->state = tow_order_make(io->op->plan);
        } else if (io_class == TOW_IO_CACHED) {
            if (io->file && tow_file_check(io->file, io->op->stamp) == TOW_OK)
                tow_io_try(io);
        } else if (io_class != TOW_IO_STAGED) {
            run_blocking(io, self);
        }
    }
}

/* In a class whose I/O may block, a batch is from a single op, so that stopping an op never waits
 * for another op. */
static void take_batch(struct tow_dispatcher *self, enum tow_io_class io_class,
                       struct tow_chain *batch)
{
    struct tow_io *first = next_io(self, io_class);
    if (!first)
        return;
    bool mixes = io_class == TOW_IO_CACHED;
    uint64_t room = io_class == TOW_IO_BLOCKING ? 1 : BATCH_IOS, bytes = 0;
    room = mixes ? room : tow_min(room, first->op->pending);
    tow_chain_each (node, &self->classes[io_class]) {
        struct tow_io *io = tow_io_of(node);
        if (!(mixes || io->op == first->op) || !can_start(io, io_class))
            continue;
        tow_chain_move(batch, node);
        if (--room == 0 || (bytes += io->size) >= BATCH_BYTES)
            break;
    }
}

/* Runs one batch of a class, and returns whether there was any. It is called under the lock, and
 * releases it during the I/O. `stays` says that this thread will look at the class again. */
static bool work(struct tow_dispatcher *self, enum tow_io_class io_class, bool stays)
{
    struct tow_chain batch, ended;
    tow_chain_init(&batch);
    tow_chain_init(&ended);
    fill(self);
    take_batch(self, io_class, &batch);
    if (io_class == TOW_IO_DIRTYING)
        mark_dirtying(&batch, true);
    call_threads(self, TOW_IO_CLASSES);
    if (tow_chain_empty(&batch))
        return false;
    tow_queue_unlock(&self->base.queue);
    run(self, io_class, &batch);
    tow_queue_lock(&self->base.queue);
    if (io_class == TOW_IO_DIRTYING)
        mark_dirtying(&batch, false);
    tow_dispatcher_return(self, io_class, &batch, &ended);
    if (!stays)
        call_threads(self, TOW_IO_CLASSES);
    tow_file_carrier_complete(&self->base, &ended);
    return true;
}

static bool crew_work(struct tow_crew *crew)
{
    struct tow_dispatcher *self = TOW_CONTAINER(crew->lock, struct tow_dispatcher, base.queue.lock);
    return work(self, (enum tow_io_class)(crew - self->crews), true);
}

static void submit(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_dispatcher *self = dispatcher_of(carrier);
    tow_queue_lock(&self->base.queue);
    bool alone =
        !tow_queue_next(&self->base.queue) && tow_chain_empty(&self->classes[TOW_IO_CACHED]);
    if (!tow_file_carrier_add(&self->base, op)) {
        tow_queue_unlock(&self->base.queue);
        op->complete(op);
        return;
    }
    op->state = tow_order_pays(op) ? &unsorted : NULL;
    if (alone && op->plan->blocks <= BATCH_IOS && op->plan->bytes <= INLINE_BYTES) {
        work(self, TOW_IO_CACHED, false);
    } else if (alone && op->plan->blocks <= BATCH_IOS && op->direction == TOW_WRITE) {
        fill(self);
        call_threads(self, TOW_IO_CLASSES);
    } else {
        self->can_help = true;
        tow_crew_call(&self->crews[TOW_IO_CACHED]);
    }
    tow_queue_unlock(&self->base.queue);
}

/* The classes hold at most IO_COUNT I/Os, so this takes no longer when there are many ops. */
static void recall(struct tow_file_carrier *base, struct tow_op *op, struct tow_chain *ended)
{
    struct tow_dispatcher *self = dispatcher_of(&base->carrier);
    for (size_t io_class = 0; op->pending && io_class < TOW_IO_CLASSES; io_class++) {
        tow_chain_each (node, &self->classes[io_class]) {
            if (tow_io_of(node)->op == op)
                abandon(self, tow_io_of(node), ended);
        }
    }
    fill(self);
    call_threads(self, TOW_IO_CLASSES);
}

static bool help(struct tow_carrier *carrier)
{
    struct tow_dispatcher *self = dispatcher_of(carrier);
    if (!atomic_load_explicit(&self->can_help, memory_order_relaxed))
        return false;
    tow_queue_lock(&self->base.queue);
    bool worked = work(self, TOW_IO_CACHED, false);
    tow_queue_unlock(&self->base.queue);
    return worked;
}

void *tow_dispatcher_create(size_t size)
{
    static const struct tow_carrier_ops ops = {submit, tow_file_carrier_stop,
                                               tow_file_carrier_moved_at, help, .naps = true};
    static const char *const names[] = {"tow-file-read", "tow-file-write", "tow-file-io",
                                        "tow-file-gpu"};
    struct tow_dispatcher *self = tow_file_carrier_create(size, &ops);
    if (!self)
        return NULL;
    self->base.queue.another_round = another_round;
    self->base.recall = recall;
    tow_chain_init(&self->spare);
    for (size_t io_class = 0; io_class < TOW_IO_CLASSES; io_class++)
        tow_chain_init(&self->classes[io_class]);
    for (size_t io_class = 0; io_class < TOW_COUNT(self->crews); io_class++)
        tow_crew_init(&self->crews[io_class], names[io_class], &self->base.queue.lock, crew_work);
    return self;
}

tow_status tow_dispatcher_start(struct tow_dispatcher *self, unsigned cache_threads, unsigned depth)
{
    if (!self->ios) {
        self->ios = calloc(IO_COUNT, sizeof(*self->ios));
        if (!self->ios)
            return tow_fail_memory();
        for (size_t i = 0; i < IO_COUNT; i++)
            tow_chain_append(&self->spare, &self->ios[i].node);
    }
    tow_status status = TOW_OK;
    const unsigned most[] = {cache_threads, cache_threads,
                             (unsigned)tow_min(depth, BLOCKING_THREADS),
                             (unsigned)tow_min(depth, STAGED_THREADS)};
    for (size_t io_class = 0; status == TOW_OK && io_class < TOW_COUNT(self->crews); io_class++)
        status = tow_crew_start(&self->crews[io_class], most[io_class]);
    return status;
}

void tow_dispatcher_stop(struct tow_dispatcher *self)
{
    for (size_t io_class = 0; io_class < TOW_COUNT(self->crews); io_class++)
        tow_crew_stop(&self->crews[io_class]);
    free(self->ios);
}
