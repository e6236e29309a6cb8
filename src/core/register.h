#ifndef TOW_CORE_REGISTER_H
#define TOW_CORE_REGISTER_H

#include "core/agent.h"

/* Fails the requests that use a dead region of the agent's own, and waits until they have ended. */
void tow_stop_users(struct tow_agent *agent);

#endif
