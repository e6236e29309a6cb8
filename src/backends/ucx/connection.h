/* UCP's endpoints, and the requests on them. Unless a function says otherwise, it is the driver's
 * hook of that name (engines/rma/driver.h). */
#pragma once

#include "backends/ucx/worker.h"

tow_status tow_ucx_connect(struct tow_rma_worker *worker, struct tow_reader address,
                           struct tow_rma_connection *connection);
bool tow_ucx_accept(struct tow_rma_worker *worker, void *arrived_on, struct tow_reader address,
                    struct tow_rma_connection *connection);
void tow_ucx_disconnect(struct tow_rma_worker *worker, struct tow_rma_connection *connection,
                        enum tow_rma_parting how);
tow_status tow_ucx_send(struct tow_rma_worker *worker, void *ep, struct tow_rma_parcel *parcel);
void tow_ucx_access(struct tow_rma_worker *worker, void *ep, const struct tow_rma_access *access,
                    void *token);
void tow_ucx_flush(struct tow_rma_worker *worker, void *ep, void *token);

/* Not a hook. Turns UCX's result on a connection into a status, and a failure into this thread's
 * last error. */
tow_status tow_ucx_outcome(ucs_status_t result);
