/* A link that fails while it is idle goes unnoticed, and the target would wait in vain for its
 * leases. So when a rail gives its leases back or abandons its session, the peer's other rails
 * repeat that. A target takes such a notice from any connection, and any number of times. */
#pragma once

#include "engines/rma/rail.h"
#include "schedule/striper.h"

enum {
    TOW_RMA_NOTICES = 128 /* the newest that a relay keeps */
};

struct tow_rma_relay {
    const struct tow_striper *striper; /* of the rails' links */

    pthread_mutex_t lock; /* it is taken after a worker's */
    struct tow_chain rails;
    struct tow_rma_header notices[TOW_RMA_NOTICES];
    _Atomic uint64_t count; /* of all notices so far */
};

void tow_rma_relay_init(struct tow_rma_relay *relay, const struct tow_striper *striper);

/* Has a rail repeat the others' notices, for as long as the relay exists. */
void tow_rma_relay_add(struct tow_rma_relay *relay, struct tow_rma_rail *rail);

/* Under the worker's lock: has the other rails send a RETURN or an ABANDONED for this one's
 * session. It does nothing for a peer without links. */
void tow_rma_relay_post(struct tow_rma_rail *rail, enum tow_rma_verb verb, uint64_t number);

/* Whether the rail of any link but link 0 has an op. */
bool tow_rma_relay_has_busy_links(struct tow_rma_relay *relay);

/* Under the worker's lock, for a rail that is up: sends the notices that it has yet to repeat. */
void tow_rma_relay_repeat(struct tow_rma_rail *rail);
