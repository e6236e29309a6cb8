/* The ledger counts a discovery's queued work, and keeps the first failure for
 * tow_discovery_flush(). To settle a piece of work is to end it here. */
#pragma once

#include "base/error.h"

#include <pthread.h>

struct tow_ledger {
    atomic_uint open;
    pthread_mutex_t lock;
    struct tow_fault fault;
};

void tow_ledger_add(struct tow_ledger *ledger);

/* Ends `count` pieces of work. A failure is logged and kept, with this thread's last error. */
void tow_ledger_settle(struct tow_ledger *ledger, unsigned count, tow_status status);

/* Pieces of the ledger's work that end together, once the agent's keys in a store are right. */
struct tow_waiters {
    struct tow_ledger *ledger;
    uint64_t timeout_ns; /* after which they are told of an outage */
    uint64_t deadline;
    unsigned count;
};

void tow_waiters_add(struct tow_waiters *waiters);
void tow_waiters_settle(struct tow_waiters *waiters, tow_status status);

/* Reports `outage` to those who have waited too long; what they asked for still stands. Returns
 * when to call again. */
uint64_t tow_waiters_expire(struct tow_waiters *waiters, const struct tow_fault *outage);

/* TOW_PENDING at the deadline, or else the first failure since the last call. */
tow_status tow_ledger_wait(struct tow_ledger *ledger, uint64_t deadline);
