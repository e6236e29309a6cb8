/* Gets a sign of life from a NIXL agent, by having UCX wire up a new endpoint to it.
 *
 * Nothing cheaper will do. A flush with nothing before it never leaves the process; NIXL delivers
 * or logs every active message; and a get could crash it, since it tells nobody of freed memory. */
#ifndef TOW_BACKENDS_UCX_PROBE_H
#define TOW_BACKENDS_UCX_PROBE_H

#include "backends/ucx/worker.h"

struct tow_ucx_probe {
    struct tow_op *op; /* NULL unless it runs; the core sends a peer one at a time */
    struct tow_ucx_watch watch;
    void *flush;
};

/* A failure goes into the op. */
void tow_ucx_probe_start(struct tow_ucx_probe *probe, struct tow_ucx_worker *worker,
                         const void *address, struct tow_op *op);

/* Says whether the peer has answered, and if so clears the op's `state`. A failure goes into the
 * op. */
bool tow_ucx_probe_check(struct tow_ucx_probe *probe);

/* Lets go of the op and the endpoint, if it has them. */
void tow_ucx_probe_stop(struct tow_ucx_probe *probe, struct tow_ucx_worker *worker);

#endif
