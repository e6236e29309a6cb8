#include "base/cuda/copy.h"

#include <pthread.h>
#include <stdlib.h>

/* Queues are never freed: that could only happen at exit, when the driver may be gone. */
struct tow_gpu_queue {
    struct tow_gpu_queue *next;
    atomic_bool taken;
    CUcontext context;
    unsigned long long context_id; /* a later context may have the same address */
    CUstream stream;
    pthread_mutex_t lock; /* whoever waits first keeps the result for the owner */
    unsigned result;
};

static _Atomic(struct tow_gpu_queue *) queues;
static atomic_bool batches_refused;

/* Where a GPU sees pinned memory at another address, as under WSL, a batch would fault for good. */
static void check_batches(void)
{
    int count = 0;
    tow_cu.cuDeviceGetCount(&count);
    for (int i = 0; i < count; i++) {
        int device = 0, same = 0;
        tow_cu.cuDeviceGet(&device, i);
        tow_cu.cuDeviceGetAttribute(
            &same, TOW_CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, device);
        if (!same)
            batches_refused = true;
    }
}

static tow_status take(CUcontext context, struct tow_gpu_queue **out)
{
    unsigned long long id;
    tow_status status = tow_cuda_call(cuCtxGetId, context, &id);
    if (status != TOW_OK)
        return status;
    for (*out = queues; *out; *out = (*out)->next) {
        if ((*out)->context_id == id && !(*out)->taken && !atomic_exchange(&(*out)->taken, true))
            return TOW_OK;
    }
    check_batches();
    struct tow_gpu_queue *queue = malloc(sizeof(*queue));
    if (!queue)
        return tow_fail_memory();
    *queue = (struct tow_gpu_queue){queues, true, context, id, NULL, PTHREAD_MUTEX_INITIALIZER};
    status = tow_cuda_call(cuStreamCreate, &queue->stream, TOW_CU_STREAM_NON_BLOCKING);
    if (status != TOW_OK) {
        free(queue);
        return status;
    }
    while (!atomic_compare_exchange_weak(&queues, &queue->next, queue))
        continue;
    *out = queue;
    return TOW_OK;
}

/* Under the queue's lock. */
static void synchronize(struct tow_gpu_queue *queue)
{
    struct tow_cuda_visit visit;
    bool entered = tow_cuda_enter(queue->context, &visit) == TOW_OK;
    unsigned result = tow_cu.cuStreamSynchronize(queue->stream);
    if (entered)
        tow_cuda_leave(&visit);
    queue->result = queue->result ? queue->result : result;
}

tow_status tow_gpu_wait(struct tow_gpu_queue **slot)
{
    struct tow_gpu_queue *queue = *slot;
    if (!queue)
        return TOW_OK;
    pthread_mutex_lock(&queue->lock);
    synchronize(queue);
    unsigned result = queue->result;
    queue->result = TOW_CUDA_SUCCESS;
    queue->taken = false;
    pthread_mutex_unlock(&queue->lock);
    *slot = NULL;
    return tow_cuda_check(result, "a copy of GPU memory");
}

tow_status tow_gpu_finish(struct tow_gpu_queue **queue, tow_status status)
{
    if (status == TOW_OK)
        return tow_gpu_wait(queue);
    struct tow_fault fault = {0};
    tow_fault_keep(&fault, status);
    tow_gpu_wait(queue);
    return tow_fault_raise(&fault);
}

void tow_gpu_settle(void)
{
    for (struct tow_gpu_queue *queue = queues; queue; queue = queue->next) {
        pthread_mutex_lock(&queue->lock);
        if (queue->taken)
            synchronize(queue);
        pthread_mutex_unlock(&queue->lock);
    }
}

tow_status tow_gpu_run(struct tow_gpu_queue **queue, CUcontext context,
                       tow_status (*call)(CUstream stream, const void *arg), const void *arg)
{
    struct tow_cuda_visit visit;
    tow_status status = *queue && (*queue)->context != context ? tow_gpu_wait(queue) : TOW_OK;
    if (status == TOW_OK)
        status = tow_cuda_enter(context, &visit);
    if (status != TOW_OK)
        return status;
    if (!*queue)
        status = take(context, queue);
    if (status == TOW_OK)
        status = call((*queue)->stream, arg);
    tow_cuda_leave(&visit);
    return status;
}

/* How many moves, from the first, are rows of one size that lie evenly apart on both sides. */
static size_t count_rows(const struct tow_gpu_move *moves, size_t count)
{
    if (count < 2)
        return 1;
    uint64_t to = moves[1].to - moves->to, from = moves[1].from - moves->from;
    size_t rows = 1;
    while (rows < count && tow_min(to, from) >= moves->size && tow_max(to, from) <= INT32_MAX &&
           moves[rows].joins && moves[rows].size == moves->size &&
           moves[rows].to == moves->to + rows * to && moves[rows].from == moves->from + rows * from)
        rows++;
    return rows;
}

/* The driver may refuse a pitch that it did not choose. */
static bool copy_rows(const struct tow_gpu_move *moves, size_t rows, CUstream stream)
{
    struct tow_cu_copy_2d copy = {.srcMemoryType = TOW_CU_MEMORYTYPE_UNIFIED,
                                  .srcDevice = moves->from,
                                  .srcPitch = moves[1].from - moves->from,
                                  .dstMemoryType = TOW_CU_MEMORYTYPE_UNIFIED,
                                  .dstDevice = moves->to,
                                  .dstPitch = moves[1].to - moves->to,
                                  .WidthInBytes = moves->size,
                                  .Height = rows};
    return tow_cu.cuMemcpy2DAsync(&copy, stream) == TOW_CUDA_SUCCESS;
}

struct batch {
    CUdeviceptr to[TOW_GPU_MOVES], from[TOW_GPU_MOVES];
    size_t sizes[TOW_GPU_MOVES], count;
};

static bool has_batches(void)
{
    return (tow_cu.cuMemcpyBatchAsync_v2 || tow_cu.cuMemcpyBatchAsync) && !batches_refused;
}

static bool copy_batch(struct batch *batch, CUstream stream)
{
    struct tow_cu_batch how = {.srcAccessOrder = TOW_CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    size_t first = 0, failed;
    unsigned result =
        tow_cu.cuMemcpyBatchAsync_v2
            ? tow_cu.cuMemcpyBatchAsync_v2(batch->to, batch->from, batch->sizes, batch->count, &how,
                                           &first, 1, stream)
            : tow_cu.cuMemcpyBatchAsync(batch->to, batch->from, batch->sizes, batch->count, &how,
                                        &first, 1, &failed, stream);
    if (result == TOW_CUDA_ERROR_NOT_SUPPORTED)
        batches_refused = true;
    return result == TOW_CUDA_SUCCESS;
}

struct moves {
    const struct tow_gpu_move *at;
    size_t count;
};

static tow_status start(CUstream stream, const void *arg)
{
    const struct moves *moves = arg;
    struct batch batch;
    batch.count = 0;
    size_t worth_a_call = has_batches() ? 16 : 2;
    for (size_t i = 0; i < moves->count;) {
        size_t rows = count_rows(moves->at + i, moves->count - i);
        if (rows >= worth_a_call && copy_rows(moves->at + i, rows, stream)) {
            i += rows;
            continue;
        }
        /* The last of a short run may be the first of a long one. */
        for (size_t end = i + tow_max(rows - 1, 1); i < end; i++, batch.count++) {
            batch.to[batch.count] = moves->at[i].to;
            batch.from[batch.count] = moves->at[i].from;
            batch.sizes[batch.count] = moves->at[i].size;
        }
    }
    if (batch.count > 1 && has_batches() && copy_batch(&batch, stream))
        return TOW_OK;
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < batch.count; i++)
        status = tow_cuda_call(cuMemcpyAsync, batch.to[i], batch.from[i], batch.sizes[i], stream);
    return status;
}

tow_status tow_gpu_copy(struct tow_gpu_queue **queue, CUcontext context,
                        const struct tow_gpu_move *moves, size_t count)
{
    return count ? tow_gpu_run(queue, context, start, &(struct moves){moves, count}) : TOW_OK;
}
