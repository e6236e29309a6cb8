/* A target is whatever engine listens at a "host:port". Callers never exchange metadata, so it is
 * fetched from there when it is first needed, and again whenever it seems out of date. */
#pragma once

#include "base/chain.h"
#include "base/util.h"
#include "mooncake/estate.h"
#include "towline/discovery.h"

#include <pthread.h>

/* What one fetch found at a target. It never changes. */
struct mc_inventory {
    struct tow_ref ref;
    uint64_t asked_at;           /* by tow_now(); it has all that was registered before then */
    char peer[TOW_NAME_MAX + 1]; /* the agent's name, which no other engine has */
    uint64_t first_address;      /* of its oldest region, with host memory first; or 0 */
    size_t count;
    struct mc_estate estates[]; /* by address */
};

struct mc_targets {
    tow_agent *agent;
    tow_discovery *discovery;
    pthread_mutex_t lock;
    pthread_cond_t fetched;
    size_t fetch_count;      /* now running */
    void *tree;              /* for tsearch() */
    struct tow_chain by_use; /* the same targets, least recently used first */
    uint64_t idle_ns;        /* after which one is forgotten, when a new one is added */
};

void mc_targets_init(struct mc_targets *targets, tow_agent *agent, tow_discovery *discovery);
void mc_targets_free(struct mc_targets *targets);

/* Gives a reference to an inventory that was asked for at `since` or later; with 0, any will do. It
 * blocks if that takes a fetch. Threads that need one at the same time share it. */
tow_status mc_targets_inventory(struct mc_targets *targets, const char *address, uint64_t since,
                                struct mc_inventory **inventory);

/* Makes the next call for `address` fetch anew. */
void mc_targets_doubt(struct mc_targets *targets, const char *address);

/* The estate that holds a range, which is not empty, or NULL. */
const struct mc_estate *mc_inventory_find(const struct mc_inventory *inventory, uint64_t address,
                                          uint64_t length);
