/* What the soak's processes share, beside Towline: metadata, what each owes another, and counts.
 * Any of them may be frozen or killed at any instant, so nothing here is a lock. */
#pragma once

#include "base/util.h"

enum {
    AGENTS = 8,
    TIMEOUT_MS = 1000,
    /* A request has the timeout for connecting, for its bytes and for its notification. */
    DEADLINE_MS = 3 * TIMEOUT_MS + 500,
    BLOB_MAX = 16384,
    ROUTES_MAX = 16
};

/* An agent's pool as it is registered now. Its bytes are a function of `epoch`. */
struct notice {
    uint64_t life, epoch, pool, sparse, size;
    char blob[BLOB_MAX];
};

/* Numbers come from `last_number`, so a later one is larger, whoever drew it. */
struct relation {
    _Atomic uint64_t welcomed;   /* by the target: the writer's life that it has fenced for */
    _Atomic uint64_t writing;    /* by the writer, before a WRITE is posted */
    _Atomic uint64_t done, told; /* its last WRITE, and lone notification, to be reported done */
    _Atomic uint64_t checked;    /* by the target, after looking at a WRITE's bytes */
};

#define EACH_COUNT(DO)                                                                             \
    DO(reads_checked)                                                                              \
    DO(writes_checked)                                                                             \
    DO(bytes_checked)                                                                              \
    DO(notifications)                                                                              \
    DO(failed_requests)                                                                            \
    DO(timeouts)                                                                                   \
    DO(cancels)                                                                                    \
    DO(fences)                                                                                     \
    DO(deregistrations)                                                                            \
    DO(kills)                                                                                      \
    DO(freezes)                                                                                    \
    DO(partitions)                                                                                 \
    DO(pauses)                                                                                     \
    DO(done_across_a_pause)                                                                        \
    DO(shortages)                                                                                  \
    DO(failed_for_shortage)                                                                        \
    DO(full_tmpfs)                                                                                 \
    DO(sparse_done)                                                                                \
    DO(sparse_failed)                                                                              \
    DO(etcd_outages)                                                                               \
    DO(reads_without_etcd)

#define AS_FIELD(name) _Atomic uint64_t name;

struct board {
    _Atomic uint64_t last_number;
    atomic_bool calm, over; /* no more faults come; the agents are to close */
    atomic_bool overdue;    /* they should have recovered by now, and are to say what fails */
    atomic_bool etcd_is_out;

    /* While nothing is amiss but a pause: a number that was drawn as that began, and the paused
     * agents as bits. Both are 0 otherwise. */
    _Atomic uint64_t quiet_since;
    atomic_uint paused;

    struct {
        _Atomic uint64_t alive;          /* its life, or 0 */
        _Atomic uint64_t may_be_starved; /* the last life that may lose its descriptors */
        _Atomic uint64_t version;        /* of the notice; odd while it is written */
        struct notice notice;
        _Atomic uint64_t heartbeat;
        atomic_bool recovered;
    } agents[AGENTS];
    struct relation relations[AGENTS][AGENTS]; /* by target, then writer */
    EACH_COUNT(AS_FIELD)
    _Atomic uint64_t by_route[ROUTES_MAX];
    _Atomic uint64_t longest_ms;
};

/* Lives as agent number `index` until the board says that it is over. Exits on any fault. */
void be_agent(struct board *board, int index, uint64_t life);

/* Ends the process of agent `me` unless the condition holds. */
void agent_require(bool condition, const char *what, int me, int peer);
