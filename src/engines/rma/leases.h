/* The target's side of leases: which regions it has lent to which sessions, and their recall for a
 * deregistration or a fence. Each lease is listed both by its region and by its session, so no call
 * looks at a lease that it does not concern. */
#pragma once

#include "engines/rma/protocol.h"

#include <pthread.h>

struct tow_rma_leases {
    struct tow_services *services;
    const char *route;           /* its name, for errors */
    uint8_t domain;              /* the backend's id */
    struct tow_task *teller;     /* is woken to send the recalls */
    pthread_mutex_t lock;        /* guards all in this file; taken after a backend's locks */
    struct tow_ranges offers;    /* by serial */
    struct tow_ranges borrowers; /* those that hold a lease, by a hash of the name */
    struct tow_chain to_recall;  /* borrowers that have yet to be sent a RECALL */
    atomic_bool has_recalls;
};

/* A region that may be lent. The backend's key for the region starts with this. */
struct tow_rma_offer {
    const struct tow_region *region;
    struct tow_range by_serial;
    struct tow_chain leases;
    bool revoked;
};

/* A session, as the holder of leases. */
struct tow_rma_borrower {
    char name[TOW_NAME_MAX + 1];
    struct tow_ranges leases; /* by the region's serial */
    struct tow_range by_name;
    struct tow_chain in_recall;
    int32_t revision; /* of its initiator */
    uint64_t returns; /* how often it has given all its leases back */
    bool recalled;
    bool fenced; /* a fence waits for its leases */
};

/* The payload of a GRANT. */
struct tow_rma_verdicts {
    uint64_t fence_age;
    uint8_t at[TOW_RMA_ASK_MAX];
};

void tow_rma_leases_init(struct tow_rma_leases *leases, struct tow_services *services,
                         const char *route, uint8_t domain, struct tow_task *teller);

/* Also tells the agent that an initiator of this name obeys fences. */
void tow_rma_borrower_init(struct tow_rma_leases *leases, struct tow_rma_borrower *borrower,
                           const char *name);

/* Serves an ASK. It turns `header` into that of the GRANT, and returns the size of the payload. */
size_t tow_rma_leases_grant(struct tow_rma_leases *leases, struct tow_rma_borrower *borrower,
                            struct tow_rma_header *header, struct tow_reader serials,
                            struct tow_rma_verdicts *verdicts);

/* Serves a RETURN: ends all of the borrower's leases, if `returns` is higher than any before. */
void tow_rma_leases_take_back(struct tow_rma_leases *leases, struct tow_rma_borrower *borrower,
                              uint64_t returns);

/* Ends all of the borrower's leases in any case, so that the borrower may be freed. */
void tow_rma_leases_end(struct tow_rma_leases *leases, struct tow_rma_borrower *borrower);

/* Fails unless each span lies in memory of this type that the borrower has leased and may access
 * this way. Gives each span's region, which its lease keeps registered. */
tow_status tow_rma_leases_check(struct tow_rma_leases *leases,
                                const struct tow_rma_borrower *borrower,
                                const struct tow_rma_spans *spans, tow_memory type, bool write,
                                const struct tow_region **regions);

/* The region with this serial, or NULL unless the borrower has a lease on it. */
const struct tow_region *tow_rma_leases_region(struct tow_rma_leases *leases,
                                               const struct tow_rma_borrower *borrower,
                                               uint64_t serial);

/* Whether the borrower has any lease. */
bool tow_rma_leases_are_held(struct tow_rma_leases *leases,
                             const struct tow_rma_borrower *borrower);

/* Whether a recall waits for the borrower's leases. */
bool tow_rma_leases_are_recalled(struct tow_rma_leases *leases,
                                 const struct tow_rma_borrower *borrower);

/* A borrower that must now be sent a RECALL, or NULL. */
struct tow_rma_borrower *tow_rma_leases_next_recall(struct tow_rma_leases *leases);

/* The hooks of these names in spi/domain.h and spi/transport.h, for a backend whose instance starts
 * with a struct tow_rma_leases. */
tow_status tow_rma_add(void *instance, const struct tow_region *region, void **key);
void tow_rma_revoke(void *instance, void *key);
tow_status tow_rma_drain(void *instance, struct tow_region *const *regions, size_t count,
                         uint64_t deadline);
void tow_rma_remove(void *instance, void *key);
void tow_rma_fence(void *instance, const char *name);
tow_status tow_rma_await_fence(void *instance, const char *name, uint64_t deadline);
