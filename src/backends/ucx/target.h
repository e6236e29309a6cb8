/* The side that peers connect to: their sessions, leases and notifications. Its worker starts no
 * transfer, so that closing one of its endpoints never breaks one of the agent's own. */
#ifndef TOW_BACKENDS_UCX_TARGET_H
#define TOW_BACKENDS_UCX_TARGET_H

#include "backends/ucx/history.h"
#include "backends/ucx/interfaces.h"
#include "backends/ucx/leases.h"
#include "backends/ucx/parcel.h"

struct tow_ucx_session;

struct tow_ucx_target {
    struct tow_ucx_worker worker;
    uint8_t proof[TOW_UCX_PROOF_SIZE];
    struct tow_ucx_leases leases;
    struct tow_ucx_homes homes;
    atomic_bool is_known; /* its address has been given out in the form that NIXL reads */

    /* Under the worker's lock. */
    struct tow_ranges sessions, initiators; /* the sessions, by id and by their initiator */
    struct tow_chain needy;                 /* sessions to welcome or to end */
    struct tow_ucx_archive archive;
    uint64_t endpoints; /* that sessions have */
    bool is_closing;
};

tow_status tow_ucx_target_open(struct tow_ucx_target *target, struct tow_ucx_context *context);
void tow_ucx_target_close(struct tow_ucx_target *target);

/* The backend's has_strangers(). */
bool tow_ucx_target_has_strangers(struct tow_ucx_target *target, bool if_unsure);

/* The backend's dismiss(). */
void tow_ucx_target_dismiss(struct tow_ucx_target *target, uint64_t initiator);

#endif
