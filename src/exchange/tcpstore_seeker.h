/* Loads peers from a TCPStore. The store has no watch, so a key that is not there yet is polled
 * for, and a peer that has been loaded is not followed. */
#pragma once

#include "exchange/leads.h"
#include "exchange/tcpstore_line.h"

struct tow_seeker {
    struct tow_line *line;
    struct tow_leads leads; /* of the open lookups; the stale ones are to be read now */
    uint64_t busy_since;    /* when a lookup came while none was open */
    uint64_t poll_at;       /* when all leads become stale */
};

void tow_seeker_init(struct tow_seeker *seeker, struct tow_line *line);

/* Takes over `place`, and settles one piece of the ledger's work, now or later. */
void tow_seeker_add(struct tow_seeker *seeker, const char *peer, struct tow_place place);

/* When tow_seeker_work() next has something to do. */
uint64_t tow_seeker_next(const struct tow_seeker *seeker);

/* A failure means that the store could not serve, and the work is still to do. */
tow_status tow_seeker_work(struct tow_seeker *seeker);

/* Fails the lookups that have waited too long. Returns when to call again. */
uint64_t tow_seeker_expire(struct tow_seeker *seeker, const struct tow_fault *outage);
