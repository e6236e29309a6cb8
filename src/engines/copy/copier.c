#include "engines/copy/copier.h"

#include "base/copy.h"
#include "base/os.h"
#include "base/placement.h"

#define GPU_CHUNK_BYTES (16 * TOW_MIB) /* takes two GPUs about as long as a host chunk takes */
#define INLINE_BYTES (64 * TOW_KIB)
#define INLINE_BLOCKS 64
#define ROWS_LEAST 128

/* One thread's share of the copying. A polling caller takes the place of the last hand. */
struct tow_hand {
    struct tow_task task;
    struct tow_gang *gang;
};

static struct tow_copier *copier_of(struct tow_carrier *carrier)
{
    return TOW_CONTAINER(carrier, struct tow_copier, carrier);
}

static struct tow_task *last_hand(struct tow_gang *gang)
{
    return &gang->hands[gang->copier->hand_count - 1].task;
}

/* Whether the op goes on with enough short rows of host memory for a chunk of their own. */
static bool find_rows(const struct tow_gang *gang, const struct tow_op *op,
                      struct tow_piece_rows *rows)
{
    const struct tow_copier *copier = gang->copier;
    struct tow_row_walk walk = {op->plan, op->cursor, TOW_CHUNK_BYTES};
    if (op->plan->blocks < ROWS_LEAST || gang != &copier->on_host || !copier->takes_rows ||
        !tow_row_walk_next(&walk, rows) || walk.at.block - rows->count != op->cursor.block ||
        rows->first.length > TOW_ROW_BYTES || rows->count < ROWS_LEAST)
        return false;
    bool joins =
        rows->local_stride == rows->first.length && rows->remote_stride == rows->first.length;
    rows->count = joins && op->plan->merge ? 0 : copier->takes_rows(rows);
    return rows->count >= ROWS_LEAST;
}

/* Called under the queue's lock, which it releases. */
static void copy_next(struct tow_gang *gang, struct tow_op *op)
{
    struct tow_queue *queue = &gang->queue;
    bool on_gpus = op->plan->local.type == TOW_MEM_CUDA && op->plan->remote.type == TOW_MEM_CUDA;
    struct tow_piece_rows rows;
    bool has_rows = find_rows(gang, op, &rows);
    struct tow_slice slice = tow_queue_cut(queue, op, on_gpus ? GPU_CHUNK_BYTES : TOW_CHUNK_BYTES,
                                           has_rows ? rows.count : TOW_CHUNK_PIECES);
    uint64_t resumes = queue->resumes;
    tow_queue_unlock(queue);

    struct tow_chunk chunk;
    if (has_rows)
        tow_chunk_fill_rows(&chunk, op, &rows);
    else
        tow_chunk_fill(&chunk, op, &slice);
    bool is_timed = gang == &gang->copier->on_host && !tow_op_is_small(op);
    uint64_t began_at = is_timed ? tow_paging_begin() : 0;
    tow_status status = gang->copier->copy(gang->copier, &chunk);
    if (is_timed && status == TOW_OK) {
        tow_meter_copied(op->meter, tow_paging_end(&gang->paging, began_at, slice.bytes));
        tow_worker_follow_memory(tow_pointer(chunk.pieces->local), slice.bytes);
    }
    if (status == TOW_OK) {
        tow_poke(&gang->moved_at, tow_now());
        tow_op_advance(op, slice.bytes);
    }

    TOW_CHAIN(ended);
    tow_queue_lock(queue);
    if (status == TOW_PENDING) {
        tow_queue_defer(op, resumes);
    } else if (status != TOW_OK && op->fault.status == TOW_OK) {
        tow_fault_keep(&op->fault, status);
        op->retry = chunk.retry;
        op->fence = chunk.fence;
    }
    bool deferred = op->restarts;
    tow_queue_return(queue, op, &ended);
    bool restarted = deferred && tow_queue_next(queue);
    tow_queue_unlock(queue);
    if (restarted)
        tow_task_wake(&gang->hands->task);
    tow_ops_complete(&ended);
}

static bool work(struct tow_gang *gang)
{
    tow_queue_lock(&gang->queue);
    struct tow_op *op = tow_queue_next(&gang->queue);
    if (op)
        copy_next(gang, op);
    else
        tow_queue_unlock(&gang->queue);
    return op;
}

/* Each hand calls in the next, so that a post wakes one thread however many there are. */
static enum tow_step step(struct tow_task *task)
{
    struct tow_hand *hand = TOW_CONTAINER(task, struct tow_hand, task);
    struct tow_gang *gang = hand->gang;
    if (task != last_hand(gang) && gang->queue.has_work)
        (&hand[1].task == last_hand(gang) ? tow_task_defer : tow_task_wake)(&hand[1].task);
    return work(gang) ? TOW_STEP_BUSY : TOW_STEP_IDLE;
}

static tow_status hire(struct tow_gang *gang, struct tow_loop *loop)
{
    const struct tow_copier *copier = gang->copier;
    gang->hands = calloc(copier->hand_count, sizeof(*gang->hands));
    for (unsigned i = 0; gang->hands && i < copier->hand_count; i++) {
        tow_task_init(&gang->hands[i].task, loop, copier->owner, step, NULL);
        gang->hands[i].gang = gang;
    }
    return gang->hands ? TOW_OK : tow_fail_memory();
}

static void submit(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_copier *copier = copier_of(carrier);
    const struct tow_plan *plan = op->plan;
    bool with_gpu = plan->local.type == TOW_MEM_CUDA || plan->remote.type == TOW_MEM_CUDA;
    struct tow_gang *gang = with_gpu ? &copier->on_gpu : &copier->on_host;
    tow_queue_lock(&gang->queue);
    if (!gang->hands) {
        struct tow_loop *loop;
        tow_status status = copier->services->gpu_loop(copier->services, &loop);
        tow_fault_keep(&op->fault, status == TOW_OK ? hire(gang, loop) : status);
    }
    if (!tow_queue_add(&gang->queue, op)) {
        tow_queue_unlock(&gang->queue);
        op->complete(op);
    } else if (plan->bytes <= INLINE_BYTES && plan->blocks <= INLINE_BLOCKS &&
               !(with_gpu && tow_is_worker)) {
        copy_next(gang, op);
    } else {
        tow_queue_unlock(&gang->queue);
        tow_task_wake(&gang->hands->task);
    }
}

/* If threads are inside chunks of the op, the last to come out ends it. */
static void stop(struct tow_carrier *carrier, struct tow_op *op)
{
    struct tow_queue *queues[] = {&copier_of(carrier)->on_host.queue,
                                  &copier_of(carrier)->on_gpu.queue};
    TOW_CHAIN(ended);
    for (size_t i = 0; i < TOW_COUNT(queues); i++) {
        tow_queue_lock(queues[i]);
        if (tow_queue_must_stop(queues[i], op))
            tow_queue_stop(queues[i], op, &ended);
        tow_queue_unlock(queues[i]);
    }
    tow_ops_complete(&ended);
}

static bool help_gang(struct tow_gang *gang)
{
    tow_task_help_begin(last_hand(gang));
    bool worked = gang->queue.has_work && work(gang);
    if (worked)
        tow_task_help_end(last_hand(gang));
    return worked;
}

static bool help(struct tow_carrier *carrier)
{
    struct tow_copier *copier = copier_of(carrier);
    return help_gang(&copier->on_host) ||
           (copier->on_gpu.queue.has_work && help_gang(&copier->on_gpu));
}

static void hand_over(struct tow_carrier *carrier)
{
    struct tow_copier *copier = copier_of(carrier);
    if (copier->on_host.queue.has_work)
        tow_task_hand_over(last_hand(&copier->on_host));
    if (copier->on_gpu.queue.has_work)
        tow_task_hand_over(last_hand(&copier->on_gpu));
}

/* A parked op waits for the peer, whatever the others do. */
static uint64_t moved_at(struct tow_carrier *carrier, const struct tow_op *op)
{
    struct tow_gang *on_host = &copier_of(carrier)->on_host, *on_gpu = &copier_of(carrier)->on_gpu;
    if (tow_queue_has_parked(&on_host->queue, op) || tow_queue_has_parked(&on_gpu->queue, op))
        return 0;
    return tow_peek(op->holder == &on_gpu->queue ? &on_gpu->moved_at : &on_host->moved_at);
}

void tow_copier_resume(struct tow_copier *copier, const struct tow_fault *fault,
                       enum tow_retry retry)
{
    struct tow_gang *gangs[] = {&copier->on_host, &copier->on_gpu};
    TOW_CHAIN(ended);
    for (size_t i = 0; i < TOW_COUNT(gangs); i++) {
        struct tow_queue *queue = &gangs[i]->queue;
        tow_queue_lock(queue);
        bool restarts = !fault && !tow_chain_empty(&queue->parked);
        tow_queue_resume(queue, fault, retry, &ended);
        tow_queue_unlock(queue);
        if (restarts)
            tow_task_wake(&gangs[i]->hands->task);
    }
    tow_ops_complete(&ended);
}

tow_status tow_copier_init(struct tow_copier *copier, struct tow_services *services,
                           struct tow_ref *owner, tow_copy_chunk copy)
{
    static const struct tow_carrier_ops ops = {submit, stop, moved_at, help, hand_over};
    *copier = (struct tow_copier){{&ops}, copy, services, owner, services->settings->threads};
    copier->on_host.copier = copier->on_gpu.copier = copier;
    tow_queue_init(&copier->on_host.queue);
    tow_queue_init(&copier->on_gpu.queue);
    return hire(&copier->on_host, services->loop);
}

void tow_copier_destroy(struct tow_copier *copier)
{
    free(copier->on_host.hands);
    free(copier->on_gpu.hands);
}
