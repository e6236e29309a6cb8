/* The settings that Towline gives UCX. docs/ucx.md compares them with NIXL's. */
#pragma once

#include "backends/ucx/library.h"
#include "spi/services.h"

/* Applies Towline's choices, and then the user's. `device` is the NIC that the context keeps to, or
 * NULL. */
tow_status tow_ucx_tune(ucp_config_t *config, const struct tow_nic_settings *settings,
                        const char *device);
