/* Work that no caller waits for, which is detached requests and queued notifications: letting it
 * finish before an agent or its process ends. */
#ifndef TOW_CORE_FAREWELL_H
#define TOW_CORE_FAREWELL_H

#include "base/util.h"

/* How long a peer may stay silent once the agent is winding down. */
#define TOW_FAREWELL_SILENCE_NS (5000 * TOW_MS)

struct tow_agent;

/* Each counts one detached request that is running, or one peer with notifications queued. */
void tow_unattended_begin(struct tow_agent *agent);
void tow_unattended_end(struct tow_agent *agent);

#endif
