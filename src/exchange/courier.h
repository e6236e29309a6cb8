/* Carries frames to listeners, in order for each, over connections that it keeps. */
#pragma once

#include "exchange/channel.h"
#include "exchange/ledger.h"

struct tow_courier {
    tow_agent *agent;
    struct tow_ledger *ledger;
    uint64_t timeout_ns;
    bool keyed;
    atomic_uint undelivered;

    pthread_mutex_t lock;
    struct tow_chain destinations; /* holds a reference to each */
    size_t destination_count;
};

/* Needs tow_courier_free() even if it fails. */
tow_status tow_courier_init(struct tow_courier *courier, tow_agent *agent,
                            struct tow_ledger *ledger, uint64_t timeout_ns);

/* Takes over `body`, even on failure. */
tow_status tow_courier_post(struct tow_courier *courier, struct tow_loop *loop, const char *address,
                            enum tow_verb verb, tow_bytes body);

/* Sends a SEND and waits for its end. `name` gets that of the peer, unless it is NULL. */
tow_status tow_courier_fetch(struct tow_courier *courier, struct tow_loop *loop,
                             const char *address, char *name);

/* Waits until nothing is queued, or for the deadline. */
void tow_courier_drain(struct tow_courier *courier, uint64_t deadline);

/* Call once the loop has stopped. */
void tow_courier_free(struct tow_courier *courier);
