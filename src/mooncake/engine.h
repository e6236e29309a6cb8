/* Mooncake's transfer engine: an agent, a listener for its metadata, and Mooncake's rules. Any
 * number of threads may share one. */
#pragma once

#include "mooncake/pending.h"

struct mc_engine {
    pid_t owner; /* a forked child must not use it */
    tow_agent *agent;
    tow_discovery *discovery;
    struct mc_regions regions;
    struct mc_targets targets;
    struct mc_pending pending;
};

/* Takes the arguments of Mooncake's initialize(). After a failure there is nothing to close. */
tow_status mc_engine_open(struct mc_engine *engine, const char *host, const char *metadata_server,
                          const char *protocol, const char *devices);

/* No other call may be running. It does nothing to an engine that is zeroed or closed, or in a
 * forked child. */
void mc_engine_close(struct mc_engine *engine);

/* Runs a batch to its end. */
tow_status mc_transfer(struct mc_engine *engine, const struct mc_order *order);

/* Asks a target for its metadata now, and gives the start of its oldest region, or 0. */
mc_code mc_probe(struct mc_engine *engine, const char *target, uint64_t *first_address);
