/* The regions that a target has lent to its sessions, and the recall of them for a deregistration
 * or a fence. Each lease is listed by its region and by its session, so that no call looks at any
 * other. */
#ifndef TOW_BACKENDS_UCX_LEASES_H
#define TOW_BACKENDS_UCX_LEASES_H

#include "backends/ucx/keys.h"

#include <pthread.h>

struct tow_ucx_leases {
    pthread_mutex_t lock;        /* for all in this file; taken after the worker's */
    struct tow_ranges keys;      /* by serial */
    struct tow_ranges borrowers; /* those that hold a lease, by a hash of the name */
    struct tow_chain to_recall;  /* borrowers that have yet to be told */
    atomic_bool has_recalls;
    struct tow_task *teller; /* is woken to tell them */
};

/* A session, as the holder of leases. */
struct tow_ucx_borrower {
    char name[TOW_NAME_MAX + 1];
    struct tow_ranges leases; /* by the region's serial */
    struct tow_range by_name;
    struct tow_chain in_recall;
    uint64_t returns; /* how often it has given all back */
    bool recalled;
    bool fenced; /* a fence waits for its leases */
};

void tow_ucx_leases_init(struct tow_ucx_leases *leases, struct tow_task *teller);
void tow_ucx_borrower_init(struct tow_ucx_borrower *borrower, const char *name);

/* The life of a region: it may be lent, it may be lent no more, and it is gone. */
void tow_ucx_leases_offer(struct tow_ucx_leases *leases, struct tow_ucx_key *key, uint64_t serial);
void tow_ucx_leases_revoke(struct tow_ucx_leases *leases, struct tow_ucx_key *key);
void tow_ucx_leases_forget(struct tow_ucx_leases *leases, struct tow_ucx_key *key);

/* Writes a verdict for each of `count` serials. */
void tow_ucx_leases_lend(struct tow_ucx_leases *leases, struct tow_ucx_borrower *borrower,
                         struct tow_reader serials, uint8_t *verdicts, size_t count);

/* Ends all of the borrower's leases, if `returns` is higher than any before. */
void tow_ucx_leases_take_back(struct tow_ucx_leases *leases, struct tow_ucx_borrower *borrower,
                              uint64_t returns);

/* Ends them whatever came before, so that the borrower may be freed. */
void tow_ucx_leases_end(struct tow_ucx_leases *leases, struct tow_ucx_borrower *borrower);

/* Under the lock. NULL unless the borrower has a lease on that region. */
const struct tow_region *tow_ucx_leased_region(const struct tow_ucx_borrower *borrower,
                                               uint64_t serial);

/* A borrower that must now be sent a RECALL, or NULL. */
struct tow_ucx_borrower *tow_ucx_leases_next_recall(struct tow_ucx_leases *leases);

/* Recalls the leases on these revoked regions and waits for them. */
tow_status tow_ucx_leases_drain(struct tow_ucx_leases *leases, struct tow_region *const *regions,
                                size_t count, uint64_t deadline);

/* The backend's fence() and await_fence(). */
void tow_ucx_leases_fence(struct tow_ucx_leases *leases, const char *name);
tow_status tow_ucx_leases_await_fence(struct tow_ucx_leases *leases, const char *name,
                                      uint64_t deadline);

#endif
