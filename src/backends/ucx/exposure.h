/* Limits where UCX can be reached. Its TCP and shared-memory transports carry out any put or get
 * that arrives, so they open only if the user asks, and TCP only on the addresses of `bind`. */
#ifndef TOW_BACKENDS_UCX_EXPOSURE_H
#define TOW_BACKENDS_UCX_EXPOSURE_H

#include "backends/ucx/context.h"

/* Narrows the transports and devices that the user's settings have left in `config`. */
tow_status tow_ucx_exposure_limit(struct tow_ucx_context *context, ucp_config_t *config);

/* Fails with the reason if the worker with this address has more than that, or if the route was
 * left to `auto` and the worker can reach nobody. */
tow_status tow_ucx_exposure_check(const struct tow_ucx_context *context, struct tow_reader address);

#endif
