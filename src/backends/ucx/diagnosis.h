/* Finds out why UCX has no RDMA transport on a host that has an active RDMA port. UCX itself skips
 * a device or a module that it cannot use without a word. */
#ifndef TOW_BACKENDS_UCX_DIAGNOSIS_H
#define TOW_BACKENDS_UCX_DIAGNOSIS_H

#include "backends/ucx/context.h"

/* Call when UCX has failed to start or has started without RDMA, with that as this thread's last
 * error. If a port is active, it adds the cause and the cure to the error. */
void tow_ucx_diagnose(const struct tow_ucx_context *context);

/* The bytes that this process may lock, as RDMA does with all memory that it registers. UINT64_MAX
 * if there is no limit. */
uint64_t tow_ucx_lockable_bytes(void);

/* Fails with that limit and how to lift it. */
tow_status tow_ucx_fail_lockable(void);

#endif
