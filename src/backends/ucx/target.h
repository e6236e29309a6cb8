/* The worker that peers connect to, with their sessions, leases and notifications. It starts no
 * transfer, so that closing one of its endpoints never breaks a transfer of the agent's own.
 *
 * The NICs' workers follow the main one. So one lock covers all sessions, and a message on one link
 * can end those of another. */
#pragma once

#include "backends/ucx/batches.h"
#include "backends/ucx/interfaces.h"
#include "backends/ucx/worker.h"
#include "engines/rma/history.h"
#include "engines/rma/leases.h"

struct tow_ucx_target {
    struct tow_rma_leases leases; /* must come first */
    struct tow_ucx_worker worker;
    const struct tow_route *route;
    /* A greeting must hold one of these, which are for metadata and for the blob of a scope. */
    uint8_t proof[TOW_RMA_PROOF_SIZE], scope_proof[TOW_RMA_PROOF_SIZE];
    struct tow_ucx_homes homes;
    atomic_bool is_known; /* its address has been given out in the form that NIXL reads */

    /* Under the worker's lock. */
    struct tow_ranges sessions;   /* by id */
    struct tow_ranges initiators; /* the same, by half their initiator's incarnation */
    struct tow_chain needy;       /* sessions to welcome or to end */
    struct tow_chain owing;       /* sessions whose answers wait for the GPU */
    struct tow_ucx_batches batches;
    struct tow_rma_archive archive;
    uint64_t endpoints; /* how many of the main worker's belong to a session */
    bool is_closing;
};

/* Makes the worker. If that fails, nothing is left to close. */
tow_status tow_ucx_target_open(struct tow_ucx_target *target, struct tow_ucx_context *context,
                               const struct tow_route *route);

/* Opens a worker with a NIC's context, for tow_ucx_target_add(). */
tow_status tow_ucx_target_open_worker(struct tow_ucx_worker *worker,
                                      struct tow_ucx_context *context);

/* Serves peers on that worker too, and closes it in the end. */
void tow_ucx_target_add(struct tow_ucx_target *target, struct tow_ucx_worker *worker);

/* Ends every session and destroys the workers. The loop has stopped. */
void tow_ucx_target_close(struct tow_ucx_target *target);

/* The hooks of these names in spi/transport.h. The backend's instance starts with its target. */
bool tow_ucx_has_strangers(void *instance, bool if_unsure);
void tow_ucx_dismiss(void *instance, uint64_t initiator, unsigned left);
