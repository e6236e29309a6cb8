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

/* TOW_PENDING at the deadline, or else the first failure since the last call. */
tow_status tow_ledger_wait(struct tow_ledger *ledger, uint64_t deadline);
