#ifndef TOW_CORE_AGENT_H
#define TOW_CORE_AGENT_H

#include "base/os.h"
#include "core/fence.h"
#include "core/inbox.h"
#include "core/metrics.h"
#include "core/stream_wait.h"
#include "core/trace.h"
#include "core/users.h"
#include "core/wakeup.h"
#include "memory/cache.h"
#include "towline/agent.h"

enum {
    TOW_PEER_BUCKETS = 1024
};

struct tow_peer;

struct tow_agent {
    struct tow_ref ref; /* the handle's, and one for each peer */
    struct tow_host host;
    struct tow_settings settings;
    struct tow_registry registry;
    struct tow_users users;
    struct tow_fences fences;
    struct tow_cache cache;
    struct tow_wakeup wakeup;
    struct tow_inbox inbox;
    struct tow_stream_wait stream_wait;

    /* Set when the routes open: bits by route number, and why each that failed to start did. */
    _Atomic uint32_t permitted;
    _Atomic(char *) route_off[TOW_ROUTES_MAX];
    atomic_bool routes_open;
    unsigned fork_count;

    pthread_mutex_t close_lock;
    struct tow_fault close_result;
    atomic_bool closed;
    atomic_uint callers; /* between tow_agent_enter() and tow_agent_leave() */

    pthread_mutex_t load_lock;  /* held throughout a load or an invalidation */
    pthread_mutex_t peers_lock; /* taken before any peer's lock */
    uint64_t peers_made;
    struct tow_peer *self;
    struct tow_peer *named[TOW_PEER_BUCKETS];
    struct tow_chain peers; /* all that are connected, named or not; holds a reference to each */
    struct tow_ranges incarnations; /* the same peers, to find one that may be revived */

    pthread_mutex_t invalidations_lock;
    struct tow_chain invalidations;

    pthread_mutex_t departures_lock; /* taken after any peer's */
    struct tow_chain departures;

    atomic_uint busy_outboxes;
    pthread_mutex_t undelivered_lock;
    struct tow_fault undelivered;          /* the first loss since the last flush, */
    char undelivered_to[TOW_NAME_MAX + 1]; /* and whose it was */

    atomic_uint unattended; /* see core/farewell.h */
    atomic_bool winding_down;
    atomic_uint cut_short; /* requests that closing has cancelled */

    struct tow_trace trace;
    struct tow_totals totals;
};

/* In the child of a fork the agent's threads are gone and its locks may be held for ever. */
static inline bool tow_agent_inherited(const struct tow_agent *agent)
{
    return agent->fork_count != tow_fork_count();
}

tow_status tow_agent_fail_closed(const struct tow_agent *agent);

/* Closing waits for the calls that are between these two. */
tow_status tow_agent_enter(struct tow_agent *agent);
void tow_agent_leave(struct tow_agent *agent);

#endif
