/* UCP's workers and endpoints. Unless a function says otherwise, it is the driver's hook of that
 * name (engines/rma/driver.h). */
#pragma once

#include "backends/ucx/context.h"
#include "engines/rma/worker.h"

/* The ids of active messages. */
enum {
    TOW_UCX_AM_NIXL = 0,   /* a notification: an envelope with the fields "name" and "msg" */
    TOW_UCX_AM_TOWLINE = 7 /* see engines/rma/protocol.h */
};

/* The `handle` of a struct tow_rma_worker. */
struct tow_ucx_worker {
    ucp_worker_h handle;
    int fd;                     /* becomes readable when UCX has work */
    unsigned transports;        /* of its address, as in packed.h */
    ucp_datatype_t type;        /* makes UCX call back for a parcel's bytes */
    struct tow_chain under_way; /* parcels, and also endpoints that are closing */
};

static inline struct tow_ucx_worker *tow_ucx_worker_of(const struct tow_rma_worker *worker)
{
    return worker->handle;
}

tow_status tow_ucx_worker_open(struct tow_rma_worker *worker);
void tow_ucx_worker_close(struct tow_rma_worker *worker);
bool tow_ucx_worker_progress(struct tow_rma_worker *worker);
bool tow_ucx_worker_await(struct tow_rma_worker *worker, uint64_t now, uint64_t *due);
bool tow_ucx_worker_is_sending(const struct tow_rma_worker *worker);

/* Not a hook. Counts the worker's endpoints, including those that UCX made by itself for whoever
 * connected. UINT64_MAX if this UCX does not tell. */
uint64_t tow_ucx_count_endpoints(const struct tow_rma_worker *worker);
