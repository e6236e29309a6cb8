/* Checks of the process's limits, for the steps in which UCX does not survive reaching one. */
#pragma once

#include "backends/ucx/library.h"

enum {
    TOW_UCX_WORKER_DESCRIPTORS = 64,
    TOW_UCX_SOCKET_DESCRIPTORS = 4 /* for an endpoint over TCP, which has one for each UCX lane */
};

/* Fails with TOW_ERR_NO_MEMORY unless `count` descriptors are free, besides those left to the
 * application. `count` is at most a worker's. UCX opens descriptors by itself, and at some points
 * it aborts if they run out, so this comes before each step that makes it open some. */
tow_status tow_ucx_need_descriptors(unsigned count, const char *what);

/* Fails unless the limit on locked memory leaves room for another worker's queues on every RDMA
 * device. UCX must not be left to find that out: it tries again for ever, and never returns. */
tow_status tow_ucx_need_lockable(ucp_context_h context);
