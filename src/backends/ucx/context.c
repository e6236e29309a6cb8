#include "backends/ucx/context.h"

#include "backends/ucx/resources.h"
#include "backends/ucx/tuning.h"
#include "base/codec.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

enum {
    START_TRIES = 3
};

static uint64_t digest_of_live_interfaces(void)
{
    struct ifaddrs *all;
    uint64_t digest = 0;
    if (getifaddrs(&all) != 0)
        return 0;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (one->ifa_addr && one->ifa_addr->sa_family != AF_PACKET && (one->ifa_flags & IFF_UP))
            digest += tow_crc32c(0, one->ifa_name, strlen(one->ifa_name));
    }
    freeifaddrs(all);
    return digest;
}

/* UCX reads the routing table once in a process, by default at its first connection. If a link is
 * down just then, UCX never has a route over it, and crashes when a peer connects that way. So this
 * makes UCX read the table while the devices that it has found are still up. */
static ucs_status_t start(const ucp_params_t *params, const ucp_config_t *config,
                          ucp_context_h *handle)
{
    for (int tries = 1;; tries++) {
        uint64_t before = tow_ucp.route_exists ? digest_of_live_interfaces() : 0;
        ucs_status_t result =
            tow_ucp.init_version(1, tow_ucp.minor_version, params, config, handle);
        if (result != UCS_OK || !tow_ucp.route_exists)
            return result;
        if (tries == START_TRIES || digest_of_live_interfaces() == before)
            break;
        tow_ucp.cleanup(*handle);
        *handle = NULL;
    }
    const struct sockaddr_in anywhere = {.sin_family = AF_INET};
    tow_ucp.route_exists(0, (const struct sockaddr *)&anywhere, NULL);
    return UCS_OK;
}

tow_status tow_ucx_context_open(struct tow_ucx_context *context)
{
    const struct tow_services *services = context->base.core->services;
    const struct tow_nic_settings *settings = &services->settings->nics;
    const char *device = context->base.device;
    /* TOW_ERR_NO_MEMORY would fail the whole agent, whose other routes need fewer descriptors. */
    if (tow_ucx_need_descriptors(TOW_UCX_WORKER_DESCRIPTORS, "UCX") != TOW_OK)
        return TOW_ERR_LIMIT;
    ucp_config_t *config;
    ucs_status_t result = tow_ucp.config_read(NULL, NULL, &config);
    if (result != UCS_OK)
        return tow_fail(
            TOW_ERR_UNSUPPORTED,
            "UCX cannot read its UCX_* variables: %s; correct the one that it has logged",
            tow_ucp.status_string(result));
    const ucp_params_t params = {.field_mask =
                                     UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                                 .features = UCP_FEATURE_RMA | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
                                 .mt_workers_shared = 1};
    tow_status status = tow_ucx_tune(config, settings, device);
    if (status == TOW_OK)
        status = tow_ucx_exposure_limit(&context->exposure, services, config);
    if (status == TOW_OK && device &&
        tow_ucp.config_modify(config, "NET_DEVICES", device) != UCS_OK)
        status = tow_fail(TOW_ERR_UNSUPPORTED, "UCX refuses NET_DEVICES=%s", device);
    if (status == TOW_OK)
        result = start(&params, config, &context->handle);
    tow_ucp.config_release(config);
    if (status != TOW_OK)
        return status;
    if (result != UCS_OK)
        return tow_fail(TOW_ERR_IO,
                        "UCX cannot start: %s; check TOW_UCX_DEVICES, UCX_NET_DEVICES and UCX_TLS",
                        tow_ucp.status_string(result));
    ucp_context_attr_t granted = {.field_mask =
                                      UCP_ATTR_FIELD_THREAD_MODE | UCP_ATTR_FIELD_MEMORY_TYPES};
    if (tow_ucp.context_query(context->handle, &granted) != UCS_OK ||
        granted.thread_mode != UCS_THREAD_MODE_MULTI)
        return tow_fail(
            TOW_ERR_UNSUPPORTED,
            "this UCX was built without --enable-mt; set TOW_UCX_LIB to one that has it");
    context->takes_cuda = granted.memory_types >> UCS_MEMORY_TYPE_CUDA & 1;
    return TOW_OK;
}

void tow_ucx_context_close(struct tow_ucx_context *context)
{
    if (context->handle)
        tow_ucp.cleanup(context->handle);
    free(context->exposure.given_devices);
    free(context->exposure.given_transports);
}
