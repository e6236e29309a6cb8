/* Notifications that have arrived and not been taken. */
#pragma once

#include "base/chain.h"
#include "base/util.h"
#include "peers/receipts.h"
#include "towline/agent.h"

#include <pthread.h>

struct tow_inbox {
    pthread_mutex_t lock;
    struct tow_chain letters;
    _Atomic uint64_t bytes; /* with overhead, so 0 only when empty */
    uint64_t limit;
    struct tow_receipts receipts;
};

void tow_inbox_init(struct tow_inbox *inbox);
void tow_inbox_destroy(struct tow_inbox *inbox);

/* Serves deliver() of struct tow_services. */
tow_status tow_inbox_put(struct tow_inbox *inbox, const char *sender, const void *batch,
                         size_t size, void (*acknowledge)(void *), void *arg);

/* NULL if it is empty. */
tow_notification *tow_inbox_take(struct tow_inbox *inbox);
