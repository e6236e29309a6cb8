/* The fences that an agent has set, by the peer's name. They change and are read under the lock of
 * the agent's own regions. */
#ifndef TOW_CORE_FENCE_H
#define TOW_CORE_FENCE_H

#include "base/chain.h"
#include "spi/fence.h"

struct tow_fences {
    struct tow_fenced **buckets; /* NULL until the first */
    struct tow_chain lifted;     /* those that are not held, oldest first */
    size_t count;
    uint64_t last_number;
    struct tow_fence floor; /* the latest that was dropped for room, which now stands for all */

    /* Hashes of the names that Towline initiators have given, or NULL until the first. It needs no
     * lock, and forgets some once there are many thousands. */
    _Atomic(_Atomic uint64_t *) met;
};

void tow_fences_init(struct tow_fences *fences);
void tow_fences_destroy(struct tow_fences *fences);

/* For a route that serves an initiator of this name, which is thus known to obey fences. */
struct tow_fence tow_fences_find(struct tow_fences *fences, const char *name);

#endif
