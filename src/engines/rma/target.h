/* The worker that peers connect to, with their sessions, leases and notifications. It starts no
 * transfer, so that closing one of its connections never breaks a transfer of the agent's own.
 *
 * The NICs' workers follow the main one. So one lock covers all sessions, and a message on one link
 * can end those of another. */
#pragma once

#include "engines/rma/batches.h"
#include "engines/rma/history.h"
#include "engines/rma/leases.h"
#include "engines/rma/vigil.h"
#include "engines/rma/worker.h"

struct tow_rma_target {
    struct tow_rma_leases leases; /* must come first */
    struct tow_rma_worker worker;

    /* A greeting must hold one of these, which are for metadata and for the blob of a scope. */
    uint8_t proof[TOW_RMA_PROOF_SIZE], scope_proof[TOW_RMA_PROOF_SIZE];

    /* Under the worker's lock. */
    struct tow_ranges sessions;   /* by id */
    struct tow_ranges initiators; /* the same, by half their initiator's incarnation */
    struct tow_chain needy;       /* sessions to welcome or to end */
    struct tow_chain owing;       /* sessions whose answers wait for the GPU */
    struct tow_rma_batches batches;
    struct tow_rma_archive archive;
    struct tow_rma_vigil vigil;
    uint64_t accepted; /* how many of the main worker's connections belong to a session */
    bool is_closing;
};

/* Reads an agent's name into a buffer of TOW_NAME_MAX + 1 bytes. False if it is malformed. */
bool tow_rma_take_name(struct tow_reader name, char *into);

/* Makes the worker. If that fails, nothing is left to close. */
tow_status tow_rma_target_open(struct tow_rma_target *target, struct tow_rma_context *context);

/* Opens a worker with a NIC's context, for tow_rma_target_add(). */
tow_status tow_rma_target_open_worker(struct tow_rma_worker *worker,
                                      struct tow_rma_context *context);

/* Serves peers on that worker too, and closes it in the end. */
void tow_rma_target_add(struct tow_rma_target *target, struct tow_rma_worker *worker);

/* Ends every session and destroys the workers. The loop has stopped. */
void tow_rma_target_close(struct tow_rma_target *target);

/* The hook of this name in spi/transport.h. The backend's instance starts with its target. */

void tow_rma_dismiss(void *instance, uint64_t initiator, unsigned left);
