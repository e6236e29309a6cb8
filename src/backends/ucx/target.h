/* The side that peers connect to: their sessions, leases and notifications. Its worker starts no
 * transfer, so that closing one of its endpoints never breaks one of the agent's own. */
#ifndef TOW_BACKENDS_UCX_TARGET_H
#define TOW_BACKENDS_UCX_TARGET_H

#include "backends/ucx/keys.h"
#include "backends/ucx/parcel.h"

struct tow_ucx_session;

struct tow_ucx_target {
    struct tow_ucx_worker worker;
    uint8_t proof[TOW_UCX_PROOF_SIZE];
    struct tow_ranges sessions; /* by id, under the worker's lock */

    pthread_mutex_t leases_lock; /* taken after the worker's */
    struct tow_ranges keys;      /* by serial */
    struct tow_ucx_session **seats;
    size_t seat_count, seat_capacity;
    uint64_t last_lease;
    atomic_bool attention; /* some session needs tending */
};

tow_status tow_ucx_target_open(struct tow_ucx_target *target, struct tow_ucx_context *context);
void tow_ucx_target_close(struct tow_ucx_target *target);

void tow_ucx_target_offer(struct tow_ucx_target *target, struct tow_ucx_key *key, uint64_t serial);
void tow_ucx_target_revoke(struct tow_ucx_target *target, struct tow_ucx_key *key);
void tow_ucx_target_forget(struct tow_ucx_target *target, struct tow_ucx_key *key);

/* Recalls the leases on these revoked regions and waits for them. */
tow_status tow_ucx_target_drain(struct tow_ucx_target *target, struct tow_region *const *regions,
                                size_t count, uint64_t deadline);

/* The backend's dismiss(), fence() and await_fence(). */
void tow_ucx_target_dismiss(struct tow_ucx_target *target, uint64_t initiator);
void tow_ucx_target_fence(struct tow_ucx_target *target, const char *name);
tow_status tow_ucx_target_await_fence(struct tow_ucx_target *target, const char *name,
                                      uint64_t deadline);

#endif
