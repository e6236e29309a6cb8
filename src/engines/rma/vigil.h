/* A target's watch over its initiators, where the library does not report a peer's death by itself.
 * It nudges each session now and then, and often while that owes its leases. A session that owes
 * them and stays silent is cut off, so no frozen peer holds up a deregistration or a fence.
 * Every call is under the target's lock. */
#pragma once

#include "engines/rma/session.h"

struct tow_rma_vigil {
    struct tow_chain quiet, owing; /* sessions, by whether a recall waits for them */
    uint64_t quiet_at, owing_at;   /* when each of the two is next looked at */
};

void tow_rma_vigil_init(struct tow_rma_vigil *vigil);

/* Watches a session that has been welcomed, until its `in_vigil` is taken out. */
void tow_rma_vigil_add(struct tow_rma_vigil *vigil, struct tow_rma_session *session);

/* The session has been sent a RECALL. */
void tow_rma_vigil_await(struct tow_rma_vigil *vigil, struct tow_rma_session *session);

/* Does what is due, and lowers `*due` to the next time. */
void tow_rma_vigil_keep(struct tow_rma_vigil *vigil, struct tow_rma_leases *leases, uint64_t *due);
