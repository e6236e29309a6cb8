/* Finds out why UCX has no RDMA transport on a host that has an active RDMA port. UCX itself says
 * nothing when it skips a device or a module that it cannot use. */
#pragma once

#include "backends/ucx/exposure.h"

/* Call when UCX has failed to start or has started without RDMA, with that as this thread's last
 * error. If a port is active, it adds the cause and the cure to the error. */
void tow_ucx_diagnose(const struct tow_ucx_exposure *exposure);
