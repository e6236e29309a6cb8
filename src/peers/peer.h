/* A peer: another agent's metadata, and the ways to reach it. The agent is its own peer too. */
#pragma once

#include "base/lifetime.h"
#include "memory/table.h"
#include "peers/cost.h"
#include "peers/routes.h"
#include "peers/tallies.h"
#include "peers/unattended.h"
#include "schedule/schedule.h"
#include "schedule/stream_wait.h"

/* What the peers of one agent report to its callers. */
struct tow_peers_shared {
    struct tow_unattended unattended;
    atomic_uint busy_outboxes;

    pthread_mutex_t lock;                  /* taken after any peer's */
    struct tow_chain departures;           /* of watched peers, until they are taken */
    struct tow_fault undelivered;          /* the first loss of notifications since a flush, */
    char undelivered_to[TOW_NAME_MAX + 1]; /* and the peer that they were for */
};

/* Belongs to presence.c. Pings are numbered, and a probe answers all that came before it began. */
struct tow_presence {
    struct tow_task task;
    struct tow_job job;
    _Atomic uint64_t wanted, answered;
    uint64_t asked, due_at;
    bool running, repeated;
    struct tow_fault answer;
    struct tow_watch *watch; /* set while the peer is watched; it becomes the departure */
};

/* Belongs to recovery.c, except that routing.c keeps the first two fields. */
struct tow_recovery {
    uint32_t resting;    /* bits by route number: those that are off until they work again */
    unsigned generation; /* see TOW_GENERATIONS */

    struct tow_job ping;
    enum tow_ping_purpose {
        TOW_PING_NONE, /* none is under way */
        TOW_PING_WITNESS,
        TOW_PING_TRIAL
    } purpose;
    int route; /* that the last trial was for */

    uint64_t witnessed_at; /* when a witness was last answered */
    uint64_t due_at;       /* no ping starts before this */
    uint64_t rest;         /* how long it waits after the next failure */
    unsigned rested;       /* the last generation that has had its first rest */
    uint64_t returned_at;  /* when a route last came back */
    uint64_t used_at;      /* when the peer's `bytes_done` was last seen to change, */
    uint64_t bytes_seen;   /* and to what */
};

/* Belongs to outbox.c. */
struct tow_outbox {
    struct tow_chain batches;
    uint64_t bytes;
    struct tow_job job;    /* sends the first batch */
    struct tow_fault loss; /* of notifications, until a caller has been told */
    uint64_t full_at;      /* when the peer's inbox last refused a batch, or 0 */
};

/* Belongs to requests/explain.c, except that routing.c clears bits of `told`. */
struct tow_choices {
    /* By local and remote tow_memory, bits by route number: the log has said that it is taken. */
    uint32_t told[TOW_MEM_FILE + 1][TOW_MEM_FILE + 1];
    /* Why a route was last taken over faster ones, or NULL: without GPU memory, and with it. */
    char *reasons[TOW_ROUTES_MAX][2];
};

struct tow_peer {
    struct tow_ref ref;
    struct tow_lifetime *lifetime; /* of the agent; the peer holds a reference */
    const struct tow_routes *routes;
    struct tow_peers_shared *shared;
    struct tow_identity identity;
    struct tow_scope_key whole_key; /* if the identity is scoped; see peers/load.c */
    atomic_bool has_whole_key;
    struct tow_endpoint *endpoints[TOW_BACKENDS_MAX];
    struct tow_path paths[TOW_ROUTES_MAX];
    struct tow_stream_wait stream_wait;

    struct tow_table *table; /* `own_table`, or the registry's for the agent itself */
    struct tow_table own_table;
    uint64_t known_serial, known_deaths; /* of its newest full metadata; under the table's lock */

    size_t visitors; /* see tow_peers_visit(); under the table's load lock */

    /* Under the lock of the peer table. */
    uint64_t number;
    struct tow_peer *next_named;
    struct tow_chain node;
    struct tow_range by_incarnation;

    struct tow_chain expected_node; /* belongs to requests/users.c, as does `expected` */

    /* The rest is under the schedule's lock, which is called the peer's lock. */
    struct tow_schedule schedule;
    bool expected;
    _Atomic uint64_t revivals;
    uint32_t usable;                 /* bits by route number */
    char *route_off[TOW_ROUTES_MAX]; /* why a permitted route is not usable */
    uint32_t thwarted;   /* those that only the agents' set-up keeps from being usable */
    uint32_t has_failed; /* those that have ever been turned off */
    struct tow_choices choices;
    struct tow_cost costs[TOW_ROUTES_MAX][TOW_COST_CLASSES];
    uint64_t bytes_done;
    uint64_t moved[TOW_ROUTES_MAX][2]; /* by requests that have ended, done or not */
    struct tow_fence fence; /* the last that it has set on this agent, as far as we have heard */
    struct tow_presence presence;
    struct tow_recovery recovery;
    struct tow_outbox outbox;
    struct tow_counts counts;
    struct tow_tally *tally; /* from its first request until it is disconnected */
};

static inline void tow_peer_lock(struct tow_peer *peer)
{
    pthread_mutex_lock(&peer->schedule.lock);
}

static inline void tow_peer_unlock(struct tow_peer *peer)
{
    pthread_mutex_unlock(&peer->schedule.lock);
}

/* Under the peer's lock. Fails, with the cause, if the peer has been retired. */
static inline tow_status tow_peer_check_open(const struct tow_peer *peer)
{
    if (!peer->schedule.retired)
        return TOW_OK;
    if (peer->lifetime->closed)
        return tow_lifetime_fail(peer->lifetime);
    return tow_fail(TOW_ERR_NOT_FOUND, "peer \"%s\" is gone: %s", peer->identity.name,
                    peer->schedule.retired);
}
