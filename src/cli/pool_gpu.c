#include "cli/pool_gpu.h"

#include "base/cuda/copy.h"

struct copy {
    uint64_t to, from;
    const uint64_t *to_at, *from_at;
    uint64_t count, size;
};

static tow_status copy_each(CUstream stream, const void *arg)
{
    const struct copy *copy = arg;
    tow_status status = TOW_OK;
    for (uint64_t i = 0; status == TOW_OK && i < copy->count; i++)
        status = tow_cuda_call(cuMemcpyAsync, copy->to + copy->to_at[i],
                               copy->from + copy->from_at[i], copy->size, stream);
    return status;
}

static tow_status run(struct copy copy)
{
    CUcontext context;
    struct tow_gpu_queue *queue = NULL;
    tow_status status = tow_cuda_primary(0, &context);
    return tow_gpu_finish(&queue, status == TOW_OK ? tow_gpu_run(&queue, context, copy_each, &copy)
                                                   : status);
}

tow_status pool_gpu_create(struct pool *pool, tow_domain *domain, tow_agent *agent)
{
    tow_allocation made = {pool->size, TOW_MEM_CUDA, .flags = TOW_REGISTER_QUIET};
    tow_registration *registration;
    tow_list *list = NULL;
    const uint64_t start = 0;
    tow_status status = tow_domain_alloc(domain, &made, &registration);
    pool->gpu = (uintptr_t)made.address;
    if (status == TOW_OK)
        status =
            run((struct copy){pool->gpu, (uintptr_t)pool->bytes, &start, &start, 1, pool->size});
    if (status == TOW_OK)
        status = tow_list_create(TOW_MEM_CUDA, &list);
    if (status == TOW_OK)
        status = tow_list_add(list, pool->gpu, pool->size, 0);
    if (status == TOW_OK)
        status = tow_register_list(agent, list, 0);
    tow_list_destroy(list);
    return status;
}

bool pool_gpu_check_and_restore(const struct pool *pool, const struct picks *picks)
{
    const uint64_t *at = picks->of[pool->owner], host = (uintptr_t)pool->bytes;
    bool right =
        run((struct copy){host, pool->gpu, at, at, picks->count, picks->block_size}) == TOW_OK;
    right &= pool_check_and_restore(pool, picks);
    return run((struct copy){pool->gpu, host, at, at, picks->count, picks->block_size}) == TOW_OK &&
           right;
}

tow_status pool_gpu_copy(const struct pool *to, const struct pool *from, const struct picks *picks)
{
    return run((struct copy){to->gpu, from->gpu, picks->of[to->owner], picks->of[from->owner],
                             picks->count, picks->block_size});
}
