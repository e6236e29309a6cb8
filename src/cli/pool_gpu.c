/* A pool's twin on GPU 0, which is checked through the pool's own memory. */
#include "cli/pool.h"

#include "spi/device.h"

struct copy {
    uint64_t to, from;
    const uint64_t *to_at, *from_at;
    uint64_t count, size;
};

/* One call of the driver for each block, as a program without Towline would make. */
static tow_status run(const struct pool *on, struct copy copy)
{
    struct tow_facts facts;
    struct tow_ticket *ticket = NULL;
    tow_status status = tow_gpu()->detect(NULL, on->gpu, 1, &facts);
    for (uint64_t i = 0; status == TOW_OK && i < copy.count; i++) {
        struct tow_device_move move = {copy.to + copy.to_at[i], copy.from + copy.from_at[i],
                                       copy.size};
        status = tow_gpu()->copy(&ticket, facts.context, &move, 1);
    }
    return tow_gpu()->wait(&ticket, status);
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
        status = run(
            pool, (struct copy){pool->gpu, (uintptr_t)pool->bytes, &start, &start, 1, pool->size});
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
    bool right = run(pool, (struct copy){host, pool->gpu, at, at, picks->count,
                                         picks->block_size}) == TOW_OK;
    right &= pool_check_and_restore(pool, picks);
    return run(pool, (struct copy){pool->gpu, host, at, at, picks->count, picks->block_size}) ==
               TOW_OK &&
           right;
}

tow_status pool_gpu_copy(const struct pool *to, const struct pool *from, const struct picks *picks)
{
    return run(to, (struct copy){to->gpu, from->gpu, picks->of[to->owner], picks->of[from->owner],
                                 picks->count, picks->block_size});
}
