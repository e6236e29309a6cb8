#include "backends/ucx/ucx.h"

#include "backends/ucx/connection.h"
#include "backends/ucx/endpoint.h"
#include "backends/ucx/keys.h"
#include "backends/ucx/nics.h"
#include "backends/ucx/nixl.h"
#include "backends/ucx/packed.h"
#include "base/log.h"
#include "engines/rma/stages.h"
#include "net/rdma.h"

static const struct tow_rma_driver driver = {
    .library = "UCX",
    .id = TOW_UCX_ID,
    .open = tow_ucx_worker_open,
    .close = tow_ucx_worker_close,
    .progress = tow_ucx_worker_progress,
    .await = tow_ucx_worker_await,
    .is_sending = tow_ucx_worker_is_sending,
    .address_is_whole = tow_ucx_address_is_whole,
    .judge = tow_ucx_judge,
    .connect = tow_ucx_connect,
    .accept = tow_ucx_accept,
    .disconnect = tow_ucx_disconnect,
    .send = tow_ucx_send,
    .access = tow_ucx_access,
    .flush = tow_ucx_flush,
    .map = tow_ucx_map,
    .unmap = tow_ucx_unmap,
    .key_is_whole = tow_ucx_rkey_is_whole,
    .open_key = tow_ucx_key_open,
    .close_key = tow_ucx_key_close,
    .reaches = tow_ucx_key_reaches,
    .nearest = tow_ucx_key_nearest,
    .nixl = {tow_ucx_notify_nixl, tow_ucx_probe_start, tow_ucx_probe_check, tow_ucx_probe_stop},
};

static void destroy(struct tow_ref *ref)
{
    struct tow_ucx *ucx = TOW_CONTAINER(ref, struct tow_ucx, rma.core.ref);
    tow_ucx_nics_free(&ucx->rma.nics);
    free(ucx);
}

static void ucx_close(void *instance)
{
    struct tow_ucx *ucx = instance;
    for (unsigned i = 0; i < ucx->initiator_count; i++)
        tow_rma_initiator_close(&ucx->initiators[i]);
    tow_ucx_nics_close_initiators(&ucx->rma.nics);
    if (ucx->rma.target.worker.handle)
        tow_rma_target_close(&ucx->rma.target);
    tow_ucx_nics_close(&ucx->rma.nics);
    if (ucx->context.handle)
        tow_rma_stages_close(&ucx->context.base);
    tow_ucx_context_close(&ucx->context);
    tow_ref_put(&ucx->rma.core.ref);
}

static tow_status worthwhile(const struct tow_settings *settings)
{
    if (settings->key_file)
        return tow_fail(TOW_ERR_NO_ROUTE, "a cluster key is set, and cannot protect UCX; "
                                          "TOW_ROUTES=auto,ucx turns it on anyway");
    struct tow_rdma_port port = {0};
    if (tow_rdma_find_active(&port))
        return tow_rdma_check_access(NULL);
    return tow_fail(TOW_ERR_NOT_FOUND, "%s; TOW_ROUTES=auto,ucx turns it on anyway",
                    *port.name ? "no RDMA port is active" : "there is no RDMA device");
}

static void warn_of_key(void)
{
    static atomic_bool warned;
    if (!atomic_exchange(&warned, true))
        tow_log(TOW_LOG_WARN, "the cluster key does not protect route ucx: whoever can connect to "
                              "UCX can read and write this process's memory");
}

static tow_status ucx_open(struct tow_services *services, const void *given, void **instance)
{
    const struct tow_ucx_settings *settings = given;
    unsigned count = (unsigned)tow_max(1, tow_max(settings->workers, settings->threads));
    struct tow_ucx *ucx = calloc(1, sizeof(*ucx) + count * sizeof(*ucx->initiators));
    if (!ucx)
        return tow_fail_memory();
    struct tow_rma_core *core = &ucx->rma.core;
    tow_rma_init(&ucx->rma, &driver, &tow_ucx_route, services, destroy);
    tow_rma_context_init(core->contexts[0] = &ucx->context.base, core, 0);
    core->can_force = !settings->ignores_errors;
    /* UCX then copies by CUDA's IPC if it can, and else in small pieces, with copies that block. */
    core->never_stages = settings->method == TOW_UCX_BY_RMA;
    ucx->context.method = settings->method;
    tow_status status = tow_ucx_context_open(&ucx->context);
    if (status == TOW_OK)
        status = tow_rma_target_open(&ucx->rma.target, &ucx->context.base);
    /* The other failures name their cause already. */
    if (status == TOW_ERR_IO || (status == TOW_ERR_NO_ROUTE && !ucx->context.transports))
        tow_ucx_diagnose(&ucx->context.exposure);
    if (status != TOW_OK) {
        ucx_close(ucx);
        return status;
    }
    if (!(ucx->context.transports & TOW_UCX_RDMA)) {
        tow_set_error("UCX finds no RDMA transport");
        tow_ucx_diagnose(&ucx->context.exposure);
        tow_rdma_warn_unused();
    }
    for (; ucx->initiator_count < count; ucx->initiator_count++)
        tow_rma_initiator_init(&ucx->initiators[ucx->initiator_count], &ucx->context.base);
    /* If the interfaces cannot be listed, the address is given out as it is. */
    tow_ucx_homes_find(&ucx->homes, tow_rma_worker_address(&ucx->rma.target.worker));
    tow_ucx_nics_open(ucx);
    if (services->settings->key_file)
        warn_of_key();
    char names[128];
    tow_log(TOW_LOG_INFO, "route ucx has the transports %s",
            tow_ucx_transports_text(ucx->context.transports, names, sizeof(names)));
    *instance = ucx;
    return TOW_OK;
}

static tow_status prepare(void *instance, const struct tow_region *region, void **out)
{
    struct tow_ucx *ucx = instance;
    tow_status status = tow_ucx_key_create(&ucx->rma.core, region, true, out);
    return tow_rma_end_prepare(&ucx->rma, region, ucx->context.nics, status, out);
}

static tow_status pin(void *instance, const struct tow_region *region, void **key)
{
    return tow_ucx_key_create(&((struct tow_ucx *)instance)->rma.core, region, false, key);
}

static void put_address(const struct tow_ucx *ucx, struct tow_writer *out)
{
    tow_ucx_homes_put_address(&ucx->homes, tow_rma_worker_address(&ucx->rma.target.worker), out);
}

static void nixl_address(void *instance, struct tow_writer *out)
{
    struct tow_ucx *ucx = instance;
    ucx->is_known = true;
    put_address(ucx, out);
}

/* If UCX handles errors, it makes an endpoint for each initiator before it lets that initiator put
 * or get. An endpoint that no session has taken over may be a NIXL agent's. */
static bool has_strangers(void *instance, bool if_unsure)
{
    struct tow_ucx *ucx = instance;
    struct tow_rma_worker *worker = &ucx->rma.target.worker;
    if (!ucx->is_known || !worker->core->can_force)
        return ucx->is_known && if_unsure;
    tow_rma_worker_enter(worker);
    tow_rma_worker_settle(worker);
    worker->role->tend(worker, NULL, &worker->due);
    uint64_t endpoints = tow_ucx_count_endpoints(worker);
    bool any = endpoints == UINT64_MAX ? if_unsure : endpoints > ucx->rma.target.accepted;
    tow_rma_worker_leave(worker);
    return any;
}

static tow_status ucx_address(void *instance, struct tow_writer *out)
{
    const struct tow_ucx *ucx = instance;
    tow_put_u8(out, ucx->rma.core.can_force);
    put_address(ucx, out);
    tow_ucx_nics_put_lineup(&ucx->rma.nics, out);
    return TOW_OK;
}

/* GPU memory that has no key is staged. */
static const char *objection(const struct tow_region *region)
{
    return region->keys[TOW_UCX_ID] || region->type == TOW_MEM_CUDA
               ? NULL
               : "could not be registered with its owner's UCX";
}

const struct tow_backend tow_ucx_backend = {
    .name = "ucx",
    .id = TOW_UCX_ID,
    .routes = {&tow_ucx_route},
    .settings = TOW_UCX_SETTINGS,
    .domain = {.summary = "peers anywhere and NIXL agents, by UCX",
               .sockets = true,
               .may_leak = true, /* NIXL's agents hold no lease */
               .prepare = prepare,
               .pin = pin,
               .pack = tow_ucx_key_pack,
               .is_blank = tow_ucx_key_is_blank,
               .unpack = tow_ucx_key_unpack,
               TOW_RMA_DOMAIN},
    .open = ucx_open,
    .close = ucx_close,
    .address = ucx_address,
    .nixl = {"UCX", nixl_address, has_strangers},
    .connect = tow_ucx_endpoint_connect,
    .readdress = tow_ucx_endpoint_readdress,
    .one_sided = {TOW_RMA_ONE_SIDED, .leave_bit = 1 << 5},
    .disconnect = tow_rma_endpoint_disconnect,
};

const struct tow_route tow_ucx_route = {
    .name = "ucx",
    .summary = "RDMA, and NIXL agents: UCX's put and get",
    .backend = &tow_ucx_backend,
    .local_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .remote_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .rank = 8,
    .recovers = true,
    .uses_rdma = true,
    .latency_ns = 10000,
    .block_ns = 200,
    .bytes_per_ns = 10,
    .worthwhile = worthwhile,
    .available = tow_libucp_load,
    .attach = tow_rma_endpoint_attach,
    .objection = objection,
};
