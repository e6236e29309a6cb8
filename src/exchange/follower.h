/* Loads peers from etcd. It drops one that withdraws, or whose keys have gone and that does not
 * answer, and loads it again if its keys return. */
#pragma once

#include "exchange/leads.h"
#include "exchange/store.h"
#include "towline/agent.h"

struct tow_follower {
    tow_agent *agent;
    struct tow_store *store;
    struct tow_ledger *ledger;
    struct tow_leads leads;
    uint64_t tended_at, tend_at;
};

/* Takes over `place`, and settles one piece of the ledger's work, now or later. */
void tow_follower_add(struct tow_follower *follower, const char *peer, struct tow_place place);

/* Takes note of a change in etcd. With NULL, any key may have changed. */
void tow_follower_notice(struct tow_follower *follower, const struct tow_change *change);

bool tow_follower_has_work(const struct tow_follower *follower);

/* A failure means that etcd could not serve, and the work is still to do. */
tow_status tow_follower_work(struct tow_follower *follower);

/* Fails every lookup that is waiting, with `fault`. The peers that are loaded stay followed. */
void tow_follower_give_up(struct tow_follower *follower, const struct tow_fault *fault);

/* Fails the lookups that have waited too long and pings the peers whose keys are missing. Returns
 * when to call again. */
uint64_t tow_follower_tend(struct tow_follower *follower, const struct tow_fault *outage);
