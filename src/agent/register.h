#pragma once

#include "agent/agent.h"
#include "towline/domain.h"

/* What to deregister: `regions`, or if there are none the `blocks` of a `type`, or if those are
 * NULL everything. */
struct tow_removal {
    struct tow_agent *agent;
    struct tow_regions regions;
    tow_memory type;
    const struct tow_runs *blocks;
};

/* Fails the requests that use the regions, and waits up to `timeout_ns` for peers that are inside
 * them. After TOW_ERR_TIMEOUT the regions are dead but still registered. */
tow_status tow_remove(const struct tow_removal *removal, uint64_t timeout_ns);

/* Deregisters the region. TOW_PENDING means that a peer is still inside it, and that `completion`
 * will be called once it has left or the agent closes. After any other result it is not called. */
tow_status tow_invalidate(struct tow_agent *agent, struct tow_region *region,
                          const tow_completion *completion);

/* Completes those that still wait, as the agent closes. */
void tow_invalidations_end(struct tow_invalidations *invalidations, tow_status status);
