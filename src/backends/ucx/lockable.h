/* RDMA locks all memory that it registers, UCX's own queues included, and `ulimit -l` limits that.
 */
#ifndef TOW_BACKENDS_UCX_LOCKABLE_H
#define TOW_BACKENDS_UCX_LOCKABLE_H

#include "backends/ucx/context.h"

/* The bytes that this process may lock. UINT64_MAX if there is no limit. */
uint64_t tow_ucx_lockable_bytes(void);

/* Fails with that limit and how to lift it. */
tow_status tow_ucx_fail_lockable(void);

/* Fails unless the limit leaves room for another worker's queues on every RDMA device. UCX must not
 * be left to find that out: it tries again for ever, and never returns. */
tow_status tow_ucx_need_lockable(const struct tow_ucx_context *context);

#endif
