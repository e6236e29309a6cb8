/* Peers, and the jobs that are active on each. The agent itself is a peer too. */
#ifndef TOW_CORE_PEER_H
#define TOW_CORE_PEER_H

#include "base/patience.h"
#include "core/agent.h"
#include "core/cost.h"

/* An op as the core tracks it: a posted request, a probe, or the outbox's current batch. */
struct tow_job {
    struct tow_op op;
    _Atomic(struct tow_carrier *) carrier; /* the one that has the op, or last had it */
    struct tow_ref *owner;                 /* keeps the job allocated */
    _Atomic uint64_t
        runs; /* counts its beginnings and ends, so it is odd while the job is active */
    /* Under the peer's lock. */
    struct tow_chain link;
    uint64_t started_at;
    struct tow_patience patience;
    bool is_stopping; /* a thread has it in a list, by `stop_link`, and is going to stop it */
    struct tow_chain stop_link;
    const char *abort_cause;
    bool is_request;
    bool is_new; /* no deregistration has looked at it since it began */
};

/* Under the peer's lock, except for the atomics. Questions are numbered, and a probe answers all
 * that were put before it began. */
struct tow_presence {
    struct tow_task task;
    struct tow_job job;
    _Atomic uint64_t wanted, answered;
    uint64_t asked, due_at;
    bool running, repeated;
    struct tow_fault answer;
    struct tow_watch *watch; /* its departure to be, or NULL */
};

struct tow_peer {
    struct tow_ref ref;
    struct tow_agent *agent;
    struct tow_identity identity;
    struct tow_endpoint *endpoints[TOW_BACKENDS_MAX];
    struct tow_path paths[TOW_ROUTES_MAX];

    struct tow_table *table; /* `own_table`, or the registry's for the agent itself */
    struct tow_table own_table;
    /* Under the table's lock: how current the newest full metadata was. */
    uint64_t known_serial, known_deaths;

    /* Under the agent's peers_lock. */
    uint64_t number;
    struct tow_peer *next_named;
    struct tow_chain link;
    struct tow_range by_incarnation;

    struct tow_chain expected_link; /* see core/users.h; under its lock */

    pthread_mutex_t lock;
    uint32_t usable;                 /* bits by route number */
    char *route_off[TOW_ROUTES_MAX]; /* why not, for permitted routes */
    _Atomic uint8_t left;            /* for its ops: backends of the routes that have failed */
    struct tow_cost costs[TOW_ROUTES_MAX][TOW_COST_CLASSES];
    uint64_t bytes_done;
    struct tow_chain jobs;
    bool expected;       /* the next deregistration is going to look at its jobs */
    const char *retired; /* why it takes no new job, or NULL */
    uint64_t retired_at;
    _Atomic uint64_t life; /* counts its revivals */
    bool watched;          /* the watchdog is going to run */
    struct tow_task watchdog;
    struct tow_fence fence; /* the last that it has set on this agent, as far as we have heard */
    struct tow_presence presence;

    struct tow_chain outbox;
    uint64_t outbox_bytes;
    struct tow_fault loss; /* of notifications, until a caller has been told */
    uint64_t full_at;      /* when its inbox last refused a batch; 0 once that is told and old */
    struct tow_job outbox_job;

    struct tow_counts counts;
};

/* Makes a peer that has no name in the agent yet, and returns it without a reference of the
 * caller's. `addresses` holds one reader for each backend id, or is NULL for the agent itself. */
tow_status tow_peer_create(struct tow_agent *agent, const struct tow_identity *identity,
                           const struct tow_reader *addresses, struct tow_peer **peer);

/* A retired peer of this identity that is still connected, emptied and open again; or NULL. Its
 * connections may hold notifications and abandoned writes, which new ones must not overtake. */
struct tow_peer *tow_peer_revive(struct tow_agent *agent, const struct tow_identity *identity);

/* Gives a reference. A NULL name is the agent itself, and so is its own unless a peer has it. */
tow_status tow_peer_find(struct tow_agent *agent, const char *name, struct tow_peer **peer);

/* Gives `name` to `peer`, or to nobody if that is NULL. Retires the one that had it. */
void tow_peer_rename(struct tow_agent *agent, const char *name, struct tow_peer *peer);

/* Calls `visit`, with no lock held, on each connected peer. */
void tow_peers_each(struct tow_agent *agent, void (*visit)(struct tow_peer *, void *), void *arg);

void tow_peers_retire_all(struct tow_agent *agent);

/* After the loop has stopped. */
void tow_peers_drop_all(struct tow_agent *agent);

/* Under the peer's lock: fails, with the cause, if the peer is retired. */
tow_status tow_peer_check_open(const struct tow_peer *peer);

/* Under the peer's lock. */
void tow_job_begin(struct tow_peer *peer, struct tow_job *job, uint64_t now);
void tow_job_end(struct tow_peer *peer, struct tow_job *job);

/* Without it. The job may have ended, and been freed, by the time this returns. */
void tow_job_submit(struct tow_peer *peer, struct tow_job *job, struct tow_carrier *carrier);

/* Tells the job to fail, if it is active. `cause` is static. Returns its `runs`, with which
 * tow_job_await() waits until that run has ended. The caller holds a reference to the job. */
uint64_t tow_job_stop(struct tow_peer *peer, struct tow_job *job, tow_status status,
                      const char *cause);
void tow_job_await(struct tow_peer *peer, const struct tow_job *job, uint64_t run);

/* Fails the jobs that `match`, and returns when they have ended. `match` runs under the peer's
 * lock, and must hold for no job that begins later. */
void tow_peer_abort(struct tow_peer *peer, bool (*match)(struct tow_job *), tow_status status,
                    const char *cause);

#endif
