#include "backends/common/copier.h"

#include "backends/common/stream.h"
#include "base/copy.h"
#include "base/cuda/copy.h"

#include <stdlib.h>

#define CHUNK_BYTES (512 * TOW_KIB)
#define GPU_CHUNK_BYTES (16 * TOW_MIB) /* which a GPU copies in about the same time */
#define INLINE_BYTES (64 * TOW_KIB)
#define INLINE_BLOCKS 64

/* One thread's share of the copying. The last hand is the one that a polling caller replaces. */
struct tow_hand {
    struct tow_task task;
    struct tow_copier *copier;
};

static struct tow_copier *copier_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_copier, carrier);
}

static struct tow_op *op_of(struct tow_chain *link)
{
    return TOW_CONTAINER(link, struct tow_op, link);
}

static struct tow_task *stand_in(struct tow_copier *copier)
{
    return &copier->hands[copier->hand_count - 1].task;
}

static void unlock(struct tow_copier *copier)
{
    atomic_store_explicit(&copier->has_work, !tow_chain_empty(&copier->queue),
                          memory_order_relaxed);
    pthread_mutex_unlock(&copier->lock);
}

static CUcontext context_of(const struct tow_chunk *chunk, const struct tow_piece *piece)
{
    const struct tow_region *region =
        chunk->plan->local.type == TOW_MEM_CUDA ? piece->local_region : piece->region;
    return chunk->context ? chunk->context : region->facts.context;
}

static tow_status copy_on_gpu(const struct tow_chunk *chunk)
{
    struct tow_gpu_move moves[TOW_CHUNK_PIECES];
    struct tow_gpu_queue *queue = NULL;
    tow_status status = TOW_OK;
    bool reads = chunk->direction == TOW_READ;
    for (size_t i = 0, count = 0; status == TOW_OK && i < chunk->count; i++) {
        const struct tow_piece *piece = &chunk->pieces[i];
        moves[count++] = (struct tow_gpu_move){reads ? piece->local : piece->remote,
                                               reads ? piece->remote : piece->local, piece->length,
                                               i && piece->region == piece[-1].region &&
                                                   piece->local_region == piece[-1].local_region};
        if (i + 1 == chunk->count || context_of(chunk, piece + 1) != context_of(chunk, piece)) {
            status = tow_gpu_copy(&queue, context_of(chunk, piece), moves, count);
            count = 0;
        }
    }
    return tow_gpu_finish(&queue, status);
}

void tow_chunk_fill(struct tow_chunk *chunk, const struct tow_op *op, const struct tow_slice *slice)
{
    chunk->plan = op->plan;
    chunk->direction = op->direction;
    chunk->context = NULL;
    chunk->fragile = false;
    chunk->after_fence = op->after_fence;
    chunk->fence = (struct tow_fence){0};
    chunk->retry = TOW_RETRY_NEVER;
    chunk->count = tow_plan_pieces(op->plan, slice, chunk->pieces);
}

/* A GPU reaches pinned memory by itself, but the driver copies all other with this thread. */
static bool is_fragile(const struct tow_chunk *chunk, bool with_gpu)
{
    bool fragile = chunk->fragile;
    for (size_t i = 0; !fragile && i < chunk->count; i++) {
        const struct tow_facts *local = &chunk->pieces[i].local_region->facts;
        const struct tow_facts *remote = &chunk->pieces[i].region->facts;
        fragile = (local->fragile && !(with_gpu && local->pinned)) ||
                  (remote->fragile && !(with_gpu && remote->pinned));
    }
    return fragile;
}

/* Between a GPU and fragile memory, by way of a buffer that the driver may touch. */
static tow_status copy_by_buffer(struct tow_chunk *chunk)
{
    char *buffer = malloc(CHUNK_BYTES), *next = buffer;
    if (!buffer)
        return tow_fail_memory();
    bool host_is_local = chunk->plan->local.type == TOW_MEM_HOST;
    bool from_host = host_is_local == (chunk->direction == TOW_WRITE);
    struct tow_move moves[TOW_CHUNK_PIECES];
    for (size_t i = 0; i < chunk->count; i++) {
        struct tow_piece *piece = &chunk->pieces[i];
        uint64_t *host = host_is_local ? &piece->local : &piece->remote;
        moves[i] = from_host ? (struct tow_move){next, tow_pointer(*host), piece->length}
                             : (struct tow_move){tow_pointer(*host), next, piece->length};
        *host = (uintptr_t)next;
        next += piece->length;
    }
    tow_status status = from_host ? tow_copy_checked(moves, chunk->count) : TOW_OK;
    if (status == TOW_OK)
        status = copy_on_gpu(chunk);
    if (status == TOW_OK && !from_host)
        status = tow_copy_checked(moves, chunk->count);
    free(buffer);
    return status;
}

tow_status tow_chunk_copy(struct tow_chunk *chunk)
{
    if (chunk->plan->local.type == TOW_MEM_CUDA || chunk->plan->remote.type == TOW_MEM_CUDA)
        return is_fragile(chunk, true) ? copy_by_buffer(chunk) : copy_on_gpu(chunk);
    struct tow_move moves[TOW_CHUNK_PIECES];
    for (size_t i = 0; i < chunk->count; i++) {
        const struct tow_piece *piece = &chunk->pieces[i];
        char *local = tow_pointer(piece->local), *remote = tow_pointer(piece->remote);
        moves[i] = chunk->direction == TOW_READ ? (struct tow_move){local, remote, piece->length}
                                                : (struct tow_move){remote, local, piece->length};
    }
    return tow_copy_safely(moves, chunk->count, chunk->plan->bytes >= TOW_STREAMING_BYTES,
                           is_fragile(chunk, false));
}

/* Under the lock. An op's `holder` is `parked` while it waits there, and otherwise `queue`. */
static void hold(struct tow_op *op, struct tow_chain *chain)
{
    atomic_store_explicit(&op->holder, chain, memory_order_relaxed);
    tow_chain_move(chain, &op->link);
}

/* Under the lock. */
static void let_go(struct tow_op *op, struct tow_chain *ended)
{
    atomic_store_explicit(&op->holder, NULL, memory_order_relaxed);
    tow_chain_move(ended, &op->link);
}

/* Under the lock: decides about an op that no thread is copying and that is in no queue. */
static void settle(struct tow_copier *copier, struct tow_op *op, struct tow_chain *ended)
{
    bool whole = op->cursor.block == op->plan->blocks && !op->waiting;
    if (whole || tow_op_failed(op)) {
        let_go(op, ended);
        return;
    }
    op->waiting = false;
    op->cursor = (struct tow_position){0};
    hold(op, op->stamp == copier->resumes ? &copier->parked : &copier->queue);
}

/* Called under the lock, which it releases. */
static void copy_next(struct tow_copier *copier, struct tow_op *op)
{
    bool on_gpus = op->plan->local.type == TOW_MEM_CUDA && op->plan->remote.type == TOW_MEM_CUDA;
    struct tow_slice slice = tow_plan_cut(
        op->plan, &op->cursor, on_gpus ? GPU_CHUNK_BYTES : CHUNK_BYTES, TOW_CHUNK_PIECES);
    op->pending++;
    if (op->cursor.block == op->plan->blocks)
        tow_chain_remove(&op->link);
    else
        tow_chain_move(&copier->queue, &op->link);
    uint64_t resumes = copier->resumes;
    unlock(copier);

    struct tow_chunk chunk;
    tow_chunk_fill(&chunk, op, &slice);
    tow_status status = copier->copy(copier, &chunk);
    if (status == TOW_OK)
        tow_poke(&copier->moved_at, tow_now());

    struct tow_chain ended;
    tow_chain_init(&ended);
    pthread_mutex_lock(&copier->lock);
    if (status == TOW_PENDING) {
        op->stamp = op->waiting ? tow_min(op->stamp, resumes) : resumes;
        op->waiting = true;
    } else if (status != TOW_OK && op->fault.status == TOW_OK) {
        tow_fault_keep(&op->fault, status);
        op->retry = chunk.retry;
        op->fence = chunk.fence;
    }
    if (status != TOW_OK)
        tow_chain_remove(&op->link);
    bool requeued = false;
    if (--op->pending == 0 && tow_chain_empty(&op->link)) {
        settle(copier, op, &ended);
        requeued = copier->queue.prev == &op->link;
    }
    unlock(copier);
    if (requeued)
        tow_task_wake(&copier->hands[0].task);
    tow_ops_complete(&ended);
}

static bool work(struct tow_copier *copier)
{
    pthread_mutex_lock(&copier->lock);
    if (tow_chain_empty(&copier->queue)) {
        unlock(copier);
        return false;
    }
    copy_next(copier, op_of(copier->queue.next));
    return true;
}

/* Each hand calls in the next, so that a post wakes one thread however many there are. */
static enum tow_step step(struct tow_task *task)
{
    struct tow_hand *hand = TOW_CONTAINER(task, struct tow_hand, task);
    struct tow_copier *copier = hand->copier;
    if (task != stand_in(copier) && copier->has_work) {
        if (&hand[1].task == stand_in(copier))
            tow_task_defer(&hand[1].task);
        else
            tow_task_wake(&hand[1].task);
    }
    return work(copier) ? TOW_STEP_BUSY : TOW_STEP_IDLE;
}

static void submit(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_copier *copier = copier_of(carrier);
    pthread_mutex_lock(&copier->lock);
    if (tow_op_failed(op)) {
        unlock(copier);
        op->complete(op);
    } else if (op->plan->bytes <= INLINE_BYTES && op->plan->blocks <= INLINE_BLOCKS) {
        hold(op, &copier->queue);
        copy_next(copier, op);
    } else {
        hold(op, &copier->queue);
        unlock(copier);
        tow_task_wake(&copier->hands[0].task);
    }
}

/* If threads are inside chunks of the op, the last to come out ends it. */
static void stop(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_copier *copier = copier_of(carrier);
    struct tow_chain ended;
    tow_chain_init(&ended);
    pthread_mutex_lock(&copier->lock);
    const void *holder = op->holder;
    if ((holder == &copier->queue || holder == &copier->parked) && op->abort) {
        tow_op_failed(op);
        tow_chain_remove(&op->link);
        if (op->pending == 0)
            let_go(op, &ended);
    }
    unlock(copier);
    tow_ops_complete(&ended);
}

static bool help(struct tow_carrier *carrier)
{
    struct tow_copier *copier = copier_of(carrier);
    tow_task_help_begin(stand_in(copier));
    bool worked = copier->has_work && work(copier);
    tow_task_help_end(stand_in(copier));
    return worked;
}

static void hand_over(struct tow_carrier *carrier)
{
    if (copier_of(carrier)->has_work)
        tow_task_hand_over(stand_in(copier_of(carrier)));
}

static uint64_t moved_at(struct tow_carrier *carrier, const struct tow_op *op)
{
    struct tow_copier *copier = copier_of(carrier);
    return op->holder == &copier->parked ? 0 : tow_peek(&copier->moved_at);
}

void tow_copier_resume(struct tow_copier *copier, const struct tow_fault *fault,
                       enum tow_retry retry)
{
    struct tow_chain ended;
    tow_chain_init(&ended);
    pthread_mutex_lock(&copier->lock);
    copier->resumes++;
    bool any = !tow_chain_empty(&copier->parked);
    tow_chain_each (link, &copier->parked) {
        if (fault) {
            op_of(link)->fault = *fault;
            op_of(link)->retry = retry;
            let_go(op_of(link), &ended);
        } else {
            hold(op_of(link), &copier->queue);
        }
    }
    unlock(copier);
    if (any && !fault)
        tow_task_wake(&copier->hands[0].task);
    tow_ops_complete(&ended);
}

tow_status tow_copier_init(struct tow_copier *copier, const struct tow_host *host,
                           struct tow_ref *owner, tow_copy_chunk copy)
{
    static const struct tow_carrier_ops ops = {
        .submit = submit, .stop = stop, .help = help, .hand_over = hand_over, .moved_at = moved_at};
    *copier = (struct tow_copier){.carrier.ops = &ops, .copy = copy};
    pthread_mutex_init(&copier->lock, NULL);
    tow_chain_init(&copier->queue);
    tow_chain_init(&copier->parked);
    copier->hand_count = host->settings->threads;
    copier->hands = calloc(copier->hand_count, sizeof(*copier->hands));
    if (!copier->hands)
        return tow_fail_memory();
    for (unsigned i = 0; i < copier->hand_count; i++) {
        tow_task_init(&copier->hands[i].task, host->loop, owner, step, NULL);
        copier->hands[i].copier = copier;
    }
    return TOW_OK;
}

void tow_copier_destroy(struct tow_copier *copier)
{
    free(copier->hands);
    pthread_mutex_destroy(&copier->lock);
}
