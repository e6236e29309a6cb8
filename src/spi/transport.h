/* A transport: how bytes move. A backend is a transport and a domain that share one instance per
 * agent, and offers one or more routes. */
#ifndef TOW_SPI_TRANSPORT_H
#define TOW_SPI_TRANSPORT_H

#include "base/chain.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/plan.h"
#include "base/settings.h"
#include "spi/domain.h"
#include "spi/fence.h"

enum {
    TOW_SECRET_SIZE = 32,
    TOW_ROUTES_MAX = 16
};

#define TOW_HOST_BIT (1u << TOW_MEM_HOST)
#define TOW_CUDA_BIT (1u << TOW_MEM_CUDA)

struct tow_route;

struct tow_identity {
    const char *name;
    uint64_t incarnation; /* random, so no two agents share one */
    uint8_t secret[TOW_SECRET_SIZE];
    bool is_nixl; /* it has no secret, and only the backend with a `nixl_name` reaches it */
};

/* A peer's claim on the agent's memory. */
struct tow_access {
    tow_memory type;
    uint8_t domain;  /* the id of the backend that asks */
    uint64_t serial; /* of the region that the peer has in mind */
    uint64_t start, end;
    bool write;
    const struct tow_region *region; /* from check(); good while pinned */
};

/* What the agent offers its backends. */
struct tow_host {
    struct tow_identity identity;
    struct tow_loop *loop;
    const struct tow_settings *settings;
    atomic_uint connections; /* that peers have open to it; see tow_host_admit() */
    atomic_uint acceptors;   /* these two belong to backends/common/acceptor.c */
    atomic_int spare_fd;
    unsigned named; /* backends, as bits, with a route that the user named, not left to auto */

    bool (*permits)(const struct tow_host *host, const struct tow_route *route);

    /* No region goes and no fence is set between these two, so nothing may block there. A check
     * stays good for as long as pin() returns the same number. */
    uint64_t (*pin)(struct tow_host *host);
    void (*unpin)(struct tow_host *host);

    /* While pinned. On success it widens `access` to the region that allows it. */
    tow_status (*check)(struct tow_host *host, struct tow_access *access);

    /* While pinned. The last fence on peers of this name. */
    struct tow_fence (*fence_of)(struct tow_host *host, const char *name);

    /* Queues a batch of notifications, all or none. On success it calls `acknowledge`, if given,
     * at a moment when they can no longer be missed but have not been taken: a receiver that exits
     * on a notification must not cost the sender its acknowledgement. */
    tow_status (*deliver)(struct tow_host *host, const char *sender, const void *batch, size_t size,
                          void (*acknowledge)(void *), void *arg);

    /* Calls dismiss() of the backends in an op's `left`. Not while pinned. */
    void (*dismiss)(struct tow_host *host, unsigned backends, uint64_t initiator);
};

/* Counts a peer's connection, unless the agent has as many as it may. */
static inline bool tow_host_admit(struct tow_host *host)
{
    if (host->connections++ < host->settings->connections)
        return true;
    host->connections--;
    return false;
}

enum tow_retry {
    TOW_RETRY_NEVER,
    TOW_RETRY_ELSEWHERE, /* another route may serve this request */
    TOW_RETRY_ROUTE_OFF, /* and this route is no good for the peer from now on */
};

/* One transfer, or one batch of notifications: each a u32 length and its bytes. */
struct tow_op {
    const struct tow_plan *plan; /* NULL for notifications */
    tow_direction direction;
    bool durable;
    bool is_probe; /* an empty batch that the peer itself must answer; one at a time */
    const void *batch;
    size_t batch_size;
    struct tow_mark *after; /* the core's own */
    uint64_t after_fence;   /* the target's last that the request is known to come after */
    uint8_t left; /* backends, as bits, that must dismiss this agent before the op is served */

    /* The core sets this to an error, then calls stop(). */
    atomic_int abort;

    /* The carrier fills these in, then calls complete() exactly once, holding no lock. It never
     * touches the op or its memory again. */
    struct tow_fault fault;
    int8_t *verdicts; /* NULL, or a status for each pair, from malloc */
    enum tow_retry retry;
    struct tow_fence fence; /* with TOW_ERR_FENCED */
    void (*complete)(struct tow_op *op);

    /* For stop(). A carrier sets this as it takes the op, and clears it as it decides to complete
     * the op, both under its own lock. The value is the carrier's choice. */
    _Atomic(void *) holder;

    /* The carrier's own, reset before each submit. */
    struct tow_chain link;
    void *state;
    struct tow_position cursor;
    uint64_t stamp;
    unsigned pending;
    bool waiting;
};

/* Moves ops to one peer. Everything is thread-safe and nothing waits for the peer. */
struct tow_carrier;
struct tow_carrier_ops {
    /* Takes any number of ops, allocates nothing, and may complete a small one at once. */
    void (*submit)(struct tow_carrier *carrier, struct tow_op *op);

    /* Ends `op`, whose `abort` has been set, as soon as no thread is inside its memory. Its cost
     * does not grow with the other ops, and it waits for none of them.
     *
     * The op stays allocated during the call, but it may not have been submitted yet, may have
     * ended, or may be running again, here or elsewhere, with `abort` cleared. So the carrier does
     * nothing unless, under its own lock, it is the op's `holder` and `abort` is set. An op that is
     * submitted with `abort` set must end without this call. */
    void (*stop)(struct tow_carrier *carrier, struct tow_op *op);

    /* Does a short piece of the work on the caller's thread, and says whether there was any. */
    bool (*help)(struct tow_carrier *carrier);
    void (*hand_over)(struct tow_carrier *carrier);

    /* When the op, or the work that it is queued behind, last advanced. The op may be ending, so
     * only its address and `is_probe` count. */
    uint64_t (*moved_at)(struct tow_carrier *carrier, const struct tow_op *op);

    /* Optional. Whether bytes of an ended WRITE may still land. The carrier keeps its own later
     * ops behind them, so those must not take another route. */
    bool (*unsettled)(struct tow_carrier *carrier);

    /* Its ops wait for storage and need no caller, so one that only spins on an op may nap. */
    bool naps;
};

struct tow_carrier {
    const struct tow_carrier_ops *ops;
};

static inline bool tow_carrier_unsettled(struct tow_carrier *carrier)
{
    return carrier->ops->unsettled && carrier->ops->unsettled(carrier);
}

/* A backend's state for one peer. Its carriers live as long as it does. */
struct tow_endpoint {
    struct tow_ref ref;
};

/* A peer may gain a path while it is in use, but never loses one. */
struct tow_path {
    _Atomic(struct tow_carrier *) data;
    _Atomic(struct tow_carrier *) messenger; /* NULL if notifications go to the agent itself */
};

struct tow_backend {
    const char *name;
    uint8_t id;     /* stands for the backend in metadata, so it never changes */
    bool local;     /* serves the agent itself rather than peers */
    unsigned keeps; /* the types of storage that it registers, as bits */
    struct tow_domain_ops domain;

    /* For one that serves storage. Both may block. The first has no instance if its route is off.
     * The second gets zeroed `stats`. */
    tow_status (*configure)(void *instance, const tow_setting *settings);
    tow_status (*query)(void *instance, const char *const *names, size_t count, tow_stat *stats);

    /* Optional. Refuses a request as it is made. Its regions may be dead, so it uses no key. */
    tow_status (*vet)(const struct tow_plan *plan, tow_direction direction);

    /* The first may set `*instance` and still fail, but only with TOW_ERR_NO_MEMORY. The loop has
     * stopped before the second. */
    tow_status (*open)(struct tow_host *host, void **instance);
    void (*close)(void *instance);

    /* Writes how peers reach this instance. NULL for a local backend. */
    tow_status (*address)(void *instance, struct tow_writer *out);

    /* Optional. The backend of NIXL's that it can talk to, and its connection in that one's form.
     * Keys have the same form in both. */
    const char *nixl_name;
    void (*nixl_address)(void *instance, struct tow_writer *out);

    /* Never blocks; connections are made on demand. `peer` outlives only this call.
     * TOW_ERR_NO_ROUTE says why the peer cannot be reached this way. */
    tow_status (*connect)(void *instance, const struct tow_identity *peer,
                          struct tow_reader address, struct tow_endpoint **endpoint);

    /* Optional. Gives an endpoint the address from more metadata of its peer, which may be newer or
     * older. If connect() found no route, it is instead called again with that address. Never
     * blocks, and calls do not overlap. */
    tow_status (*readdress)(void *instance, struct tow_endpoint *endpoint,
                            struct tow_reader address);

    /* Optional, for routes on which a peer reaches memory without a check under pin(). The first
     * applies fence_of() to those peers, and the second blocks until they are out of all memory, or
     * fails at `deadline` and names the peer. Calls may overlap. */
    void (*fence)(void *instance, const char *name);
    tow_status (*await_fence)(void *instance, const char *name, uint64_t deadline);

    /* Optional. Whether an agent that gives no name and obeys no fence, as NIXL's do, may be
     * connected. One of Towline's may count as such while it is connecting. If one could be
     * there unseen, the answer is `if_unsure`. */
    bool (*has_strangers)(void *instance, bool if_unsure);

    /* Both or neither, for a backend that may be given up on while its bytes are still under way.
     * After the first, which is called under the peer's lock, the endpoint makes no connection and
     * fails its ops. The second is the target's: once it returns, nothing lands that the agent of
     * this incarnation has sent through the backend. */
    void (*leave)(struct tow_endpoint *endpoint);
    void (*dismiss)(void *instance, uint64_t initiator);

    /* Optional. Closes the connections of an endpoint that has no op and will get none. */
    void (*disconnect)(struct tow_endpoint *endpoint);
};

struct tow_route {
    const char *name, *summary;
    const struct tow_backend *backend;
    unsigned local_types, remote_types; /* bits by tow_memory */
    unsigned rank;  /* the lowest that works is taken; equals compete on measured speed */
    bool recovers;  /* it reconnects, so it is not turned off for a peer that has no other */
    bool direct;    /* it joins GPU memory and storage with no stop in host memory */
    bool uses_rdma; /* so it is worth a warning if it stays off while an RDMA port is active */
    double latency_ns, block_ns, bytes_per_ns; /* a first guess, which measurements correct */

    /* Optional. Fails with the reason if the route should stay off unless it is named. */
    tow_status (*worthwhile)(const struct tow_settings *settings);

    /* Optional. Fails with the reason if the route cannot work in this process at all. A local
     * route may learn that late, and is asked again for each report. */
    tow_status (*available)(void);

    /* Fails with the reason if the route cannot reach this peer. */
    tow_status (*attach)(struct tow_endpoint *endpoint, struct tow_path *path);

    /* Optional. Why the route cannot reach a peer's region, or NULL if it can. */
    const char *(*objection)(const struct tow_region *region);
};

/* Backends by id, with NULL for gaps; and routes in order of rank, ending with NULL. */
extern const struct tow_backend *const tow_backends[TOW_BACKENDS_MAX];
extern const struct tow_route *const tow_routes[TOW_ROUTES_MAX + 1];

/* NULL for memory. */
static inline const struct tow_backend *tow_keeper_of(tow_memory type)
{
    for (size_t id = 0; id < TOW_BACKENDS_MAX; id++) {
        if (tow_backends[id] && (tow_backends[id]->keeps >> type & 1))
            return tow_backends[id];
    }
    return NULL;
}

/* Ends connect(): hands over the endpoint, or drops it if `status` is a failure. */
static inline tow_status tow_endpoint_finish(struct tow_endpoint *endpoint, tow_status status,
                                             struct tow_endpoint **out)
{
    if (status == TOW_OK)
        *out = endpoint;
    else
        tow_ref_put(&endpoint->ref);
    return status;
}

/* Completes the ops that a carrier gathered in `ended` while it held its locks. */
static inline void tow_ops_complete(struct tow_chain *ended)
{
    for (struct tow_chain *link; (link = tow_chain_pop(ended));) {
        struct tow_op *op = TOW_CONTAINER(link, struct tow_op, link);
        op->complete(op);
    }
}

static inline tow_status tow_fail_fenced(void)
{
    return tow_fail(TOW_ERR_FENCED, "the peer has fenced this agent off");
}

/* Turns a pending abort into the op's failure, and says whether the op has failed. */
static inline bool tow_op_failed(struct tow_op *op)
{
    if (op->fault.status == TOW_OK) {
        op->fault.status = (tow_status)op->abort;
        op->fault.message[0] = '\0';
    }
    return op->fault.status != TOW_OK;
}

#endif
