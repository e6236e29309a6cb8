/* Limits where UCX can be reached. Its TCP and shared-memory transports carry out any put or get
 * that arrives, so they open only if the user asks, and TCP only on the addresses of `bind`. */
#pragma once

#include "backends/ucx/library.h"
#include "net/net.h"
#include "spi/services.h"

struct tow_ucx_exposure {
    const struct tow_settings *settings;
    bool is_named;              /* the user has asked for the route by name */
    bool rdma_only;             /* the user has named neither the route nor its transports */
    struct tow_addresses bound; /* where UCX may listen for TCP; empty for anywhere */

    /* NET_DEVICES and TLS as the user has left them, from malloc. NULL until they are read. */
    char *given_devices, *given_transports;
};

/* Fills in a zeroed `exposure`, and narrows the transports and devices that the user's settings
 * have left in `config`. */
tow_status tow_ucx_exposure_limit(struct tow_ucx_exposure *exposure,
                                  const struct tow_services *services, ucp_config_t *config);

/* Fails with the reason if the worker with this address has opened more than was allowed, or if the
 * route was left to `auto` and the worker can reach nobody. */
tow_status tow_ucx_exposure_check(const struct tow_ucx_exposure *exposure,
                                  struct tow_reader address);

/* Call when UCX has failed to start or has started without RDMA, with that as this thread's last
 * error. If a port is active, it adds the cause and the cure to the error. */
void tow_ucx_diagnose(const struct tow_ucx_exposure *exposure);
