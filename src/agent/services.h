/* Serves the calls that backends make, from the agent's parts. */
#pragma once

#include "agent/agent.h"

void tow_services_init(struct tow_agent *agent);
