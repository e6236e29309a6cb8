/* Gets a sign of life from a NIXL agent, by having UCX wire up a new endpoint to it.
 *
 * Nothing cheaper will do. A flush with nothing before it never leaves the process. NIXL delivers
 * or logs every active message. A get could crash NIXL, which tells nobody of the memory that it
 * frees. */
#pragma once

#include "backends/ucx/worker.h"

/* A rail needs only one, since the agent sends a peer one ping at a time. */
struct tow_ucx_probe {
    struct tow_ucx_connection connection;
    void *flush; /* UCX's request, which ends when the endpoint is wired up */
    bool is_answered;
};

/* The probe must be stopped even if this fails. */
tow_status tow_ucx_probe_start(struct tow_ucx_probe *probe, struct tow_ucx_worker *worker,
                               const void *address);

/* TOW_OK if the peer has answered, TOW_PENDING if it still may, or else the failure. */
tow_status tow_ucx_probe_check(struct tow_ucx_probe *probe);

/* Closes the probe's endpoint, if it has one. */
void tow_ucx_probe_stop(struct tow_ucx_probe *probe, struct tow_ucx_worker *worker);
