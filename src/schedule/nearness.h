/* Where in this host an op's memory is, so that the links close to it can be preferred. */
#pragma once

#include "lists/plan.h"
#include "net/topology.h"

/* The spot of the local side's first block that has bytes: its GPU, or the NUMA node of its first
 * page. NULL if that is unknown or the plan has no bytes. It takes constant time, and none to speak
 * of until tow_topology_load() has succeeded. */
const struct tow_spot *tow_spot_of_plan(const struct tow_plan *plan);
