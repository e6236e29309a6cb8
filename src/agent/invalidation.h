/* Deregistering without waiting for peers. */
#pragma once

#include "agent/agent.h"
#include "towline/domain.h"

/* Deregisters the region. TOW_PENDING means that a peer is still inside it, and that `completion`
 * will be called on the loop once it has left. After any other result it is not called. */
tow_status tow_invalidate(struct tow_agent *agent, struct tow_region *region,
                          const tow_completion *completion);

/* Completes those that still wait, as the agent closes. */
void tow_invalidations_end(struct tow_invalidations *invalidations, tow_status status);
