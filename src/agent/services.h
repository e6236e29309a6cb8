/* Serves the calls that backends make, from the agent's parts. */
#ifndef TOW_AGENT_SERVICES_H
#define TOW_AGENT_SERVICES_H

#include "agent/agent.h"

void tow_services_init(struct tow_agent *agent);

#endif
