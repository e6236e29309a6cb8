/* What an initiator does differently for a NIXL agent: the hooks of struct tow_rma_nixl_ops.
 *
 * A probe has UCX wire up a new endpoint to the agent. Nothing cheaper will do. A flush with
 * nothing before it never leaves the process. NIXL delivers or logs every active message. A get
 * could crash NIXL, which tells nobody of the memory that it frees. */
#pragma once

#include "engines/rma/driver.h"

tow_status tow_ucx_notify_nixl(struct tow_rma_worker *worker, void *ep, struct tow_reader batch);
tow_status tow_ucx_probe_start(struct tow_rma_worker *worker, struct tow_rma_probe *probe,
                               struct tow_reader address);
tow_status tow_ucx_probe_check(struct tow_rma_probe *probe);
void tow_ucx_probe_stop(struct tow_rma_worker *worker, struct tow_rma_probe *probe);
