#include "backends/file/dispatcher.h"

#include "backends/file/bounce.h"
#include "schedule/verdicts.h"

#include <fcntl.h>

#define URING_BYTES (64 * TOW_MIB)   /* io_uring gets no more I/O of a volume that has this much */
#define BOUNCED_BYTES (16 * TOW_MIB) /* likewise for threads; see bounced_bytes() */
#define BATCH_BYTES (512 * TOW_KIB)  /* a thread's batch ends with the I/O that reaches this */
#define INLINE_BYTES (64 * TOW_KIB)  /* the largest op that a post works on itself */

enum {
    BATCH_IOS = 16, /* the most that a thread takes at once */
    SPARE_IOS = 256,
    BLOCKING_THREADS = 64,
    STAGED_THREADS = 16,
    CREW_THREADS = 4096, /* for all volumes; the arbiter keeps a crew far smaller as a rule */

    /* A volume has the spare slots for one file that stalls at full depth, and this many more. */
    STALLED_FILES = 16,
    PROBES = 4
};

_Static_assert((int)TOW_IO_CLASSES <= (int)TOW_SLOT_KINDS, "each class is a kind of slot");

static struct tow_dispatcher *dispatcher_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_dispatcher, base.carrier);
}

/* The class for aligned I/O that waits for a device. */
static enum tow_io_class deep_class(const struct tow_dispatcher *self)
{
    return self->call_uring ? TOW_IO_URING : TOW_IO_BLOCKING;
}

static unsigned class_of(struct tow_file_carrier *base, const struct tow_file_part *part)
{
    const struct tow_op *op = part->admission->op;
    const struct tow_file *file = tow_part_file(part);
    if (!part->cut.stretch)
        return TOW_IO_BLOCKING;
    if (op->plan->local.type == TOW_MEM_CUDA)
        return TOW_IO_STAGED;
    if (file->flags & O_DIRECT)
        return part->is_unaligned ? TOW_IO_BLOCKING : deep_class(dispatcher_of(&base->carrier));
    if (op->direction == TOW_WRITE)
        return file->flags & O_DSYNC ? TOW_IO_BLOCKING : TOW_IO_DIRTYING;
    return file->reads_block ? TOW_IO_BLOCKING : TOW_IO_CACHED;
}

static bool needs_sync(const struct tow_op *op, const struct tow_file *file)
{
    return op->durable;
}

static void drop_detour(struct tow_file_carrier *base, struct tow_detour *detour)
{
    tow_stock_give(&dispatcher_of(&base->carrier)->spare_ios,
                   TOW_CONTAINER(detour, struct tow_io, detour));
}

/* Threads do this before they may block, so that posts find memory however much has stalled. One
 * batch is for the thread itself. */
static void restock(struct tow_dispatcher *self)
{
    tow_file_carrier_restock(&self->base);
    tow_stock_fill(&self->spare_ios, 2 * (size_t)BATCH_IOS);
}

/* A caller that works adds a core, so it also adds a slot. */
static void count_callers(struct tow_dispatcher *self, int more)
{
    self->base.arbiter.rules[TOW_IO_CACHED].limit += (unsigned)more;
}

/* Even a read that does not wait for its bytes can block, as when the queue of a stalled disk is
 * full. So a caller takes only its own op, or a file whose reads are being served by the cache. */
static struct tow_turn *next_for_caller(struct tow_dispatcher *self)
{
    count_callers(self, 1);
    struct tow_turn *turn = tow_arbiter_next(&self->base.arbiter, TOW_IO_CACHED);
    count_callers(self, -1);
    if (!turn || turn->account->stalled)
        return NULL;
    bool is_own = self->base.queue.op_count == 1;
    return is_own || tow_file_turn_of(turn)->part->tenant->is_cached ? turn : NULL;
}

/* Calls io_uring for each volume that has a turn for it, and returns a turn that it cannot serve,
 * or NULL. A volume with a stalled file gets threads, since the kernel's own workers for io_uring
 * are few and that file may hold them all. */
static struct tow_turn *call_uring(struct tow_dispatcher *self)
{
    struct tow_turn *unserved = NULL;
    tow_chain_each (node, &self->base.arbiter.volumes) {
        struct tow_volume *volume = tow_volume_of(node);
        struct tow_budget *budget = &volume->budgets[TOW_IO_URING];
        struct tow_turn *turn = tow_budget_next(budget);
        if (turn &&
            (budget->stalled || !self->call_uring || !self->call_uring(self->uring, volume->id)))
            unserved = turn;
    }
    return unserved;
}

/* Calls a thread for each class that has work, except `served`, whose thread is about to look. */
static void call_threads(struct tow_dispatcher *self, enum tow_io_class served)
{
    bool has_work[TOW_IO_URING] = {
        [TOW_IO_CACHED] = tow_file_carrier_next_to_admit(&self->base) != NULL,
        [TOW_IO_BLOCKING] = call_uring(self) != NULL,
    };
    for (enum tow_io_class io_class = 0; io_class < TOW_IO_URING; io_class++) {
        if (io_class != served &&
            (has_work[io_class] || tow_arbiter_next(&self->base.arbiter, io_class)))
            tow_crew_call(&self->crews[io_class]);
    }
    atomic_store_explicit(&self->can_help, next_for_caller(self) != NULL, memory_order_relaxed);
}

void tow_dispatcher_call_threads(struct tow_dispatcher *self)
{
    call_threads(self, TOW_IO_CLASSES);
}

/* A new stall is a reason to try again for a thread that could not be started earlier. io_uring's
 * thread is woken so that it takes back the I/Os that are stuck behind the stalled ones. */
static void answer_carrier(struct tow_file_carrier *base, bool has_new_stalls)
{
    struct tow_dispatcher *self = dispatcher_of(&base->carrier);
    for (size_t io_class = 0; has_new_stalls && io_class < TOW_COUNT(self->crews); io_class++)
        tow_crew_start(&self->crews[io_class], CREW_THREADS);
    tow_chain_each (node, &base->arbiter.volumes) {
        struct tow_volume *volume = tow_volume_of(node);
        if (has_new_stalls && self->call_uring && volume->budgets[TOW_IO_URING].stalled)
            self->call_uring(self->uring, volume->id);
    }
    call_threads(self, TOW_IO_CLASSES);
}

/* Whether an I/O that has just been cut can be done by the class that its part waited in. */
static bool suits(const struct tow_io *io, enum tow_io_class io_class)
{
    if (io_class == TOW_IO_URING)
        return io->size && !io->part->is_unaligned;
    return io_class != TOW_IO_STAGED || io->size;
}

/* Serves a turn, and returns the I/O to start. NULL if that has taken a detour, or if its op has
 * failed for lack of memory. */
static struct tow_io *serve_turn(struct tow_dispatcher *self, struct tow_turn *turn,
                                 struct tow_chain *ended)
{
    struct tow_file_part *part = tow_file_turn_of(turn)->part;
    enum tow_io_class io_class = turn->account->budget->kind;
    if (turn != &part->own.turn) {
        struct tow_io *io = TOW_CONTAINER(turn, struct tow_io, detour.turn.turn);
        tow_detour_end(&self->base, &io->detour);
        return io;
    }
    struct tow_io *io = tow_stock_take(&self->spare_ios);
    if (!io) {
        tow_op_fail_whole(part->admission->op, tow_fail_memory());
        tow_admission_halt(&self->base, part->admission, ended);
        return NULL;
    }
    tow_io_cut(io, part);
    part->is_unaligned = (io->file->flags & O_DIRECT) && io->size && !tow_io_aligned(io);
    tow_part_issue(&self->base, part);
    if (suits(io, io_class))
        return io;
    tow_detour_begin(&self->base, part, &io->detour, TOW_IO_BLOCKING);
    return NULL;
}

/* Takes back an I/O, finished or not, whose slot has been given back. */
static void take_back(struct tow_dispatcher *self, enum tow_io_class from, struct tow_io *io,
                      struct tow_chain *ended)
{
    struct tow_file_part *part = io->part;
    if (from == TOW_IO_CACHED)
        part->tenant->is_cached = !io->size;
    if (io->size && !io->op->abort && !part->admission->halted) {
        bool has_missed = from == TOW_IO_CACHED && !io->file->reads_block;
        tow_detour_begin(&self->base, part, &io->detour,
                         has_missed ? deep_class(self) : TOW_IO_BLOCKING);
        return;
    }
    if (io->size && !tow_op_failed_whole(io->op))
        tow_op_fail_whole(io->op, TOW_OK);
    if (!io->syncs)
        tow_op_advance(io->op, io->slice.bytes - io->size - io->failed_bytes);
    tow_stock_give(&self->spare_ios, io);
    tow_part_return(&self->base, part, ended);
}

/* The volume is looked up for each turn, since it goes with its last op. */
bool tow_dispatcher_feed_uring(struct tow_dispatcher *self, uint64_t volume_id,
                               struct tow_chain *batch, struct tow_chain *ended)
{
    for (struct tow_volume *volume;
         (volume = tow_arbiter_volume(&self->base.arbiter, volume_id));) {
        struct tow_budget *budget = &volume->budgets[TOW_IO_URING];
        struct tow_turn *turn =
            budget->stalled || !self->call_uring ? NULL : tow_budget_next(budget);
        if (!turn)
            return budget->stalled;
        struct tow_account *account = turn->account;
        restock(self);
        struct tow_io *io = serve_turn(self, turn, ended);
        if (io) {
            tow_account_take(account, io->slice.bytes);
            tow_chain_append(batch, &io->node);
        }
    }
    return false;
}

/* An I/O that io_uring gives back unfinished may only have been cancelled, so it is no progress. */
void tow_dispatcher_return_from_uring(struct tow_dispatcher *self, struct tow_chain *batch,
                                      struct tow_chain *ended)
{
    uint64_t now = tow_now();
    for (struct tow_chain *node; (node = tow_chain_pop(batch));) {
        struct tow_io *io = tow_io_of(node);
        struct tow_account *account = &io->part->tenant->accounts[TOW_IO_URING];
        if (!io->size)
            tow_account_advance(account, now);
        tow_account_give(account, io->slice.bytes);
        take_back(self, TOW_IO_URING, io, ended);
    }
}

/* Takes the lock, records the failure of what is left of the I/O, and marks the I/O finished. */
static void fail_io(struct tow_dispatcher *self, struct tow_io *io, tow_status status)
{
    tow_queue_lock(&self->base.queue);
    if (io->syncs)
        tow_op_fail_whole(io->op, status);
    else
        tow_part_fail_rest(io->part, &io->slice, io->size, status);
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
        } else if (io_class == TOW_IO_CACHED) {
            if (io->size && tow_file_check(io->file, io->op->stamp) == TOW_OK)
                tow_io_try(io);
        } else if (io_class != TOW_IO_STAGED && (io->size || io->syncs)) {
            run_blocking(io, self);
        }
    }
}

/* A batch is from one op and one file, so that it never ties their fate to another's. A file that
 * is not known to be cached gets one try at first, since each miss leaves an I/O waiting. */
static void take_batch(struct tow_dispatcher *self, struct tow_turn *turn, struct tow_chain *batch,
                       struct tow_chain *ended)
{
    struct tow_account *account = turn->account;
    enum tow_io_class io_class = account->budget->kind;
    const struct tow_file_part *part = tow_file_turn_of(turn)->part;
    bool takes_many = io_class == TOW_IO_DIRTYING || io_class == TOW_IO_STAGED ||
                      (io_class == TOW_IO_CACHED && (part->tenant->is_cached || part->lead));
    uint64_t stamp = turn->stamp, room = takes_many ? BATCH_IOS : 1, bytes = 0;
    for (struct tow_io *io; (io = serve_turn(self, turn, ended));) {
        tow_chain_append(batch, &io->node);
        if (--room == 0 || (bytes += io->size) >= BATCH_BYTES)
            break;
        turn = tow_budget_next(account->budget);
        if (!turn || turn->account != account || turn->stamp != stamp)
            break;
    }
}

/* The size of a large read that needs a bounce buffer, or else 0. A few of those keep a disk busy,
 * and more would only take memory and crowd the CPU's cache. */
static uint64_t bounced_bytes(const struct tow_io *io, enum tow_io_class io_class)
{
    bool bounces = io_class == TOW_IO_BLOCKING && !io->writes && io->size > TOW_BOUNCE_LARGE &&
                   !tow_io_aligned(io);
    return bounces ? io->size : 0;
}

/* Runs the batch that starts with `turn`. It is called under the lock, and releases it during the
 * I/O. With `calls`, other threads are first called to the work that is left. */
static void work(struct tow_dispatcher *self, struct tow_turn *turn, bool calls,
                 struct tow_chain *ended)
{
    struct tow_account *account = turn->account;
    enum tow_io_class io_class = account->budget->kind;
    TOW_CHAIN(batch);
    take_batch(self, turn, &batch, ended);
    if (tow_chain_empty(&batch))
        return;
    uint64_t bounced = bounced_bytes(tow_io_of(batch.next), io_class);
    tow_account_take(account, bounced);
    if (calls)
        call_threads(self, TOW_IO_CLASSES);
    tow_queue_unlock(&self->base.queue);
    run(self, io_class, &batch);
    tow_queue_lock(&self->base.queue);
    tow_account_advance(account, tow_now());
    tow_account_give(account, bounced);
    for (struct tow_chain *node; (node = tow_chain_pop(&batch));)
        take_back(self, io_class, tow_io_of(node), ended);
}

/* The threads for cached reads also admit the ops. */
static bool crew_work(struct tow_crew *crew)
{
    struct tow_dispatcher *self = TOW_CONTAINER(crew->lock, struct tow_dispatcher, base.queue.lock);
    enum tow_io_class io_class = (enum tow_io_class)(crew - self->crews);
    TOW_CHAIN(ended);
    restock(self);
    struct tow_op *op =
        io_class == TOW_IO_CACHED ? tow_file_carrier_next_to_admit(&self->base) : NULL;
    struct tow_turn *turn = op ? NULL : tow_arbiter_next(&self->base.arbiter, io_class);
    if (!turn && io_class == TOW_IO_BLOCKING)
        turn = call_uring(self);
    if (op)
        tow_file_carrier_admit(&self->base, op, &ended);
    else if (turn)
        work(self, turn, true, &ended);
    else
        return false;
    call_threads(self, io_class);
    tow_file_carrier_complete(&self->base, &ended);
    return true;
}

/* Tries the page cache for each part of a small op, unless other work should go first. While
 * `ended` is empty and the lock is held, the op has not ended. */
static void read_inline(struct tow_dispatcher *self, struct tow_admission *admission,
                        struct tow_chain *ended)
{
    count_callers(self, 1);
    for (uint32_t i = 0; tow_chain_empty(ended) && i < admission->split.part_count;) {
        struct tow_file_part *part = tow_split_part(&admission->split, i);
        struct tow_account *account = part->own.turn.account;
        if (account && account->budget->kind == TOW_IO_CACHED && !account->stalled &&
            self->spare_ios.count >= BATCH_IOS &&
            tow_budget_next(account->budget) == &part->own.turn)
            work(self, &part->own.turn, false, ended);
        else
            i++;
    }
    count_callers(self, -1);
}

static void submit(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_dispatcher *self = dispatcher_of(carrier);
    TOW_CHAIN(ended);
    tow_queue_lock(&self->base.queue);
    tow_file_carrier_add(&self->base, op, &ended);
    if (op->state && op->plan->blocks <= BATCH_IOS && op->plan->bytes <= INLINE_BYTES)
        read_inline(self, op->state, &ended);
    call_threads(self, TOW_IO_CLASSES);
    tow_queue_unlock(&self->base.queue);
    tow_ops_complete(&ended);
}

static bool help(struct tow_carrier *carrier)
{
    struct tow_dispatcher *self = dispatcher_of(carrier);
    if (!atomic_load_explicit(&self->can_help, memory_order_relaxed))
        return false;
    TOW_CHAIN(ended);
    tow_queue_lock(&self->base.queue);
    struct tow_turn *turn = next_for_caller(self);
    if (turn) {
        count_callers(self, 1);
        work(self, turn, true, &ended);
        count_callers(self, -1);
    }
    call_threads(self, TOW_IO_CLASSES);
    tow_queue_unlock(&self->base.queue);
    tow_ops_complete(&ended);
    return turn != NULL;
}

void *tow_dispatcher_create(size_t size, struct tow_services *services)
{
    static const struct tow_file_carrier_ops ops = {
        .carrier = {submit, tow_file_carrier_stop, tow_file_carrier_moved_at, help, .naps = true},
        .kind_of = class_of,
        .needs_sync = needs_sync,
        .call_threads = answer_carrier,
        .order_pays = tow_order_pays,
        .make_order = tow_order_make,
        .drop_detour = drop_detour,
    };
    static const char *const names[] = {"tow-file-read", "tow-file-write", "tow-file-io",
                                        "tow-file-gpu"};
    struct tow_dispatcher *self = tow_file_carrier_create(size, &ops, services);
    if (!self)
        return NULL;
    self->cache_threads = services->settings->threads;
    self->spare_ios = (struct tow_stock){sizeof(struct tow_io), SPARE_IOS};
    for (size_t io_class = 0; io_class < TOW_COUNT(self->crews); io_class++)
        tow_crew_init(&self->crews[io_class], names[io_class], &self->base.queue.lock, crew_work);
    return self;
}

tow_status tow_dispatcher_start(struct tow_dispatcher *self, unsigned depth)
{
    struct tow_slot_rules *rules = self->base.arbiter.rules;
    const unsigned limits[] = {self->cache_threads, self->cache_threads,
                               (unsigned)tow_min(depth, BLOCKING_THREADS),
                               (unsigned)tow_min(depth, STAGED_THREADS), depth};
    for (size_t io_class = 0; io_class < TOW_IO_CLASSES; io_class++)
        rules[io_class] = (struct tow_slot_rules){
            limits[io_class], limits[io_class] + STALLED_FILES * PROBES, PROBES};
    /* The kernel locks a file for each write to its page cache, so a second thread would spin. */
    rules[TOW_IO_DIRTYING].exclusive = true;
    rules[TOW_IO_URING].bytes = URING_BYTES;
    rules[TOW_IO_BLOCKING].bytes = BOUNCED_BYTES;
    restock(self);
    tow_status status = TOW_OK;
    for (size_t io_class = 0; status == TOW_OK && io_class < TOW_COUNT(self->crews); io_class++)
        status = tow_crew_start(&self->crews[io_class], CREW_THREADS);
    return status;
}

void tow_dispatcher_stop(struct tow_dispatcher *self)
{
    for (size_t io_class = 0; io_class < TOW_COUNT(self->crews); io_class++)
        tow_crew_stop(&self->crews[io_class]);
    tow_stock_clear(&self->spare_ios);
}
