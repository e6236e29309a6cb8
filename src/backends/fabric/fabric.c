#include "backends/fabric/fabric.h"

#include "backends/fabric/accesses.h"
#include "backends/fabric/dialer.h"
#include "backends/fabric/instance.h"
#include "backends/fabric/keys.h"
#include "backends/fabric/worker.h"
#include "base/log.h"
#include "engines/rma/endpoint.h"
#include "net/rdma.h"

/* A peer has the same provider, and is taken to have the same kind of NIC. */
static void judge(const struct tow_rma_core *core, struct tow_reader address,
                  struct tow_rma_far_end *far)
{
    const struct tow_fabric_nic *nic = tow_fabric_nic_of(core->contexts[1]);
    far->by_rdma = nic->base.card.place.is_rdma;
    far->copies = nic->imitates;
}

static const struct tow_rma_driver driver = {
    .library = "libfabric",
    .id = TOW_FABRIC_ID,
    .open = tow_fabric_worker_open,
    .close = tow_fabric_worker_close,
    .progress = tow_fabric_worker_progress,
    .tend = tow_fabric_worker_tend,
    .await = tow_fabric_worker_await,
    .is_sending = tow_fabric_worker_is_sending,
    .address_is_whole = tow_fabric_address_is_whole,
    .judge = judge,
    .connect = tow_fabric_connect,
    .accept = tow_fabric_accept,
    .disconnect = tow_fabric_disconnect,
    .nudge = tow_fabric_nudge,
    .send = tow_fabric_send,
    .access = tow_fabric_access,
    .flush = tow_fabric_flush,
    .map = tow_fabric_map,
    .unmap = tow_fabric_unmap,
    .key_is_whole = tow_fabric_key_is_whole,
    .open_key = tow_fabric_key_open,
    .close_key = free,
    .reaches = tow_fabric_key_reaches,
    .nearest = tow_fabric_key_nearest,
};

static void destroy(struct tow_ref *ref)
{
    struct tow_fabric *fabric = TOW_CONTAINER(ref, struct tow_fabric, rma.core.ref);
    tow_fabric_nics_free(fabric);
    free(fabric);
}

static void fabric_close(void *instance)
{
    struct tow_fabric *fabric = instance;
    tow_fabric_nics_close(fabric);
    tow_fi.freeinfo(fabric->provider.all);
    tow_ref_put(&fabric->rma.core.ref);
}

/* For a route that the user has not named. */
static tow_status check_worthwhile(const struct tow_settings *common,
                                   const struct tow_fabric_settings *settings)
{
    if (!settings->is_wanted && !tow_rdma_has_efa())
        return tow_fail(TOW_ERR_NOT_FOUND,
                        "there is no EFA device; TOW_ROUTES=auto,fabric turns it on anyway");
    if (common->key_file)
        return tow_fail(TOW_ERR_NO_ROUTE, "a cluster key is set, and cannot protect libfabric; "
                                          "TOW_ROUTES=auto,fabric turns it on anyway");
    return TOW_OK;
}

static void announce(const struct tow_fabric *fabric)
{
    static atomic_bool warned;
    if (fabric->rma.core.services->settings->key_file && !atomic_exchange(&warned, true))
        tow_log(TOW_LOG_WARN,
                "the cluster key does not protect route fabric: its bytes are not encrypted");
    if (fabric->provider.is_rdma)
        tow_rdma_note_used();
    tow_log(TOW_LOG_INFO, "route fabric has the provider %s on %u NIC%s", fabric->provider.name,
            fabric->rma.nics.count, fabric->rma.nics.count == 1 ? "" : "s");
}

static tow_status start(struct tow_services *services, const struct tow_fabric_settings *settings,
                        void **instance)
{
    bool is_named = services->named >> TOW_FABRIC_ID & 1;
    tow_status status = is_named ? TOW_OK : check_worthwhile(services->settings, settings);
    if (status != TOW_OK || (status = tow_libfabric_load()) != TOW_OK)
        return status;
    struct tow_fabric *fabric = calloc(1, sizeof(*fabric));
    if (!fabric)
        return tow_fail_memory();
    tow_rma_init(&fabric->rma, &driver, &tow_fabric_route, services, destroy);
    fabric->rma.core.can_force = true;
    fabric->host_gbps = settings->host_gbps;
    status = tow_fabric_provider_find(&fabric->provider, !is_named && !settings->is_wanted,
                                      services->settings->bind);
    if (status == TOW_OK)
        status = tow_fabric_nics_open(fabric);
    if (status != TOW_OK) {
        fabric_close(fabric);
        return status;
    }
    announce(fabric);
    if (settings->is_wanted && fabric->provider.is_rdma)
        services->rdma_route = &tow_fabric_route;
    *instance = fabric;
    return TOW_OK;
}

/* Whoever has asked for the route learns in other ways that it is off. */
static tow_status fabric_open(struct tow_services *services, const void *given, void **instance)
{
    static atomic_bool warned;
    const struct tow_fabric_settings *settings = given;
    tow_status status = start(services, settings, instance);
    bool is_asked_for = settings->is_wanted || (services->named >> TOW_FABRIC_ID & 1);
    if (status != TOW_OK && status != TOW_ERR_NOT_FOUND && !is_asked_for &&
        !atomic_exchange(&warned, true))
        tow_log(TOW_LOG_WARN, "this host has EFA, but route fabric is off: %s", tow_last_error());
    return status;
}

static tow_status prepare(void *instance, const struct tow_region *region, void **key)
{
    struct tow_fabric *fabric = instance;
    tow_status status =
        tow_fabric_key_create(&fabric->rma.core, region, true, fabric->host_gbps, key);
    return tow_rma_end_prepare(&fabric->rma, region, fabric->provider.is_rdma, status, key);
}

static tow_status pin(void *instance, const struct tow_region *region, void **key)
{
    struct tow_fabric *fabric = instance;
    return tow_fabric_key_create(&fabric->rma.core, region, false, fabric->host_gbps, key);
}

static const char *objection(const struct tow_region *region)
{
    return region->keys[TOW_FABRIC_ID] ? NULL
                                       : "could not be registered with its owner's libfabric";
}

const struct tow_backend tow_fabric_backend = {
    .name = "fabric",
    .id = TOW_FABRIC_ID,
    .routes = {&tow_fabric_route},
    .settings = TOW_FABRIC_SETTINGS,
    .open = fabric_open,
    .close = fabric_close,
    .address = tow_fabric_put_address,
    .connect = tow_fabric_endpoint_connect,
    .disconnect = tow_rma_endpoint_disconnect,
    .domain = {TOW_FABRIC_DOMAIN_SUMMARY, TOW_RMA_DOMAIN, .prepare = prepare, .pin = pin,
               .pack = tow_fabric_key_pack, .unpack = tow_fabric_key_unpack},
    .one_sided = {TOW_RMA_ONE_SIDED, .leave_bit = 1 << 6},
};

const struct tow_route tow_fabric_route = {
    .name = "fabric",
    .summary = TOW_FABRIC_ROUTE_SUMMARY,
    .backend = &tow_fabric_backend,
    .local_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .remote_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .rank = TOW_FABRIC_RANK,
    .recovers = true,

    .latency_ns = 20000,
    .block_ns = 300,
    .bytes_per_ns = 10,
    .attach = tow_rma_endpoint_attach,
    .objection = objection,
};
