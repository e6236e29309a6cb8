/* The fences that an agent has set, by the peer's name. They change and are read under the lock of
 * the agent's own regions. */
#pragma once

#include "peers/table.h"

struct tow_fences {
    struct tow_ranges by_name;
    struct tow_chain lifted; /* the fences that are not held, oldest first */
    size_t count;
    uint64_t last_number;
    struct tow_fence floor; /* the latest that was dropped for room; it binds names with none */

    /* Hashes of the names that Towline initiators have given, or NULL until the first. It needs no
     * lock, and forgets some once there are many thousands. */
    _Atomic(_Atomic uint64_t *) met;
};

void tow_fences_init(struct tow_fences *fences);
void tow_fences_destroy(struct tow_fences *fences);

/* Serves tow_peer_fence(). It blocks until the peers of that name are out of all memory. */
tow_status tow_fences_set(struct tow_fences *fences, struct tow_peers *peers, const char *name,
                          bool hold);

/* The fence on an initiator that a route is serving. That also shows that the name obeys fences. */
struct tow_fence tow_fences_find(struct tow_fences *fences, const char *name);
