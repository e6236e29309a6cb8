#include "engines/rma/instance.h"

#include "base/log.h"
#include "spi/transport.h"

void tow_rma_init(struct tow_rma *rma, const struct tow_rma_driver *driver,
                  const struct tow_route *route, struct tow_services *services,
                  void (*destroy)(struct tow_ref *ref))
{
    struct tow_rma_core *core = &rma->core;
    *core = (struct tow_rma_core){driver, route, services, .context_count = 1};
    tow_ref_init(&core->ref, destroy);
    pthread_mutex_init(&core->lock, NULL);
    tow_chain_init(&core->gpu_keys);
}

/* Each warning is given once, and after that only informs. */
tow_status tow_rma_end_prepare(struct tow_rma *rma, const struct tow_region *region, bool has_rdma,
                               tow_status status, void *const *made)
{
    const struct tow_rma_key *key = *made;
    const char *route = rma->core.route->name;
    if (status == TOW_ERR_NO_MEMORY)
        return status;
    if (status != TOW_OK)
        tow_log(atomic_exchange(&rma->warned_of_region, true) ? TOW_LOG_INFO : TOW_LOG_WARN,
                "route %s will not reach the region at %#lx: %s", route, region->range.start,
                tow_last_error());
    else if (key->gpu && !key->on_nics)
        tow_log(!has_rdma || atomic_exchange(&rma->warned_of_staging, true) ? TOW_LOG_INFO
                                                                            : TOW_LOG_WARN,
                "route %s will stage the GPU region at %#lx through host memory: %s", route,
                region->range.start, tow_last_error());
    return TOW_OK;
}

void tow_rma_dispose(void *instance, void *key)
{
    tow_rma_key_destroy(&((struct tow_rma *)instance)->core, key);
}
