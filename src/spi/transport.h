/* A backend: how bytes move. It has one instance for each agent, a memory domain, and one or more
 * routes. docs/backends.md walks through adding one. */
#pragma once

#include "base/settings.h"
#include "spi/op.h"
#include "spi/services.h"

enum {
    TOW_ROUTES_MAX = 16
};

#define TOW_HOST_BIT (1u << TOW_MEM_HOST)
#define TOW_CUDA_BIT (1u << TOW_MEM_CUDA)

/* A backend's state for one peer. Its carriers live as long as it does. */
struct tow_endpoint {
    struct tow_ref ref;
};

/* The carriers of one route to one peer. A peer may gain a path, but never loses one. */
struct tow_path {
    _Atomic(struct tow_carrier *) data;
    _Atomic(struct tow_carrier *) messenger; /* for notifications; NULL for the agent itself */
    atomic_bool shuns_gpu; /* any other route moves GPU memory to this peer better */
};

/* For a backend that serves storage. These hold no lock and may block. `instance` is NULL if the
 * backend's route is off. */
struct tow_storage_ops {
    unsigned types;     /* that it registers, as bits by tow_memory */
    const char *prefix; /* of the names that it takes; NULL for all that no other backend takes */

    /* Optional, and must not block. With false, names with the prefix are taken like any other. */
    bool (*takes_prefix)(void *instance);

    /* Opens what `description` names, and fills in the region's `facts` and, with malloc, its
     * `name`. The key goes to the domain's dispose() in the end. */
    tow_status (*claim)(void *instance, struct tow_region *region, const char *description,
                        void **key);

    /* Optional, and must not block. Whether a key holds descriptors for a file that the caller has
     * closed. */
    bool (*is_abandoned)(const void *key);

    /* Serves tow_storage_configure(). */
    tow_status (*configure)(void *instance, const tow_setting *settings);

    /* Serves tow_storage_query(). `stats` starts zeroed. */
    tow_status (*query)(void *instance, const char *const *names, size_t count, tow_stat *stats);

    /* Optional. Serves tow_storage_use_bucket(). */
    tow_status (*use_bucket)(void *instance, const char *bucket);

    /* Optional. Serves TOW_STORAGE_ONE_VERSION, for a region that has had no request. */
    tow_status (*keep_version)(void *instance, struct tow_region *region);

    /* Optional. Refuses a request as it is made. The regions may be dead, so it uses no key. */
    tow_status (*vet)(const struct tow_plan *plan, tow_direction direction);
};

/* For a backend that also reaches NIXL's agents. Its keys have NIXL's form. */
struct tow_nixl_ops {
    const char *name; /* of NIXL's matching backend */

    /* Writes how NIXL's agents reach this instance. */
    void (*address)(void *instance, struct tow_writer *out);

    /* Whether an agent that gives no name and obeys no fence, as NIXL's do, may be connected. One
     * of Towline's may count while it is connecting. If it cannot tell, it returns `if_unsure`. */
    bool (*has_strangers)(void *instance, bool if_unsure);
};

/* For a backend whose peers reach memory without the owner checking each access. */
struct tow_one_sided_ops {
    /* Applies the services' fence_of() to the peers of this name. Calls may overlap. */
    void (*fence)(void *instance, const char *name);

    /* Blocks until those peers are out of all memory, or fails at `deadline` and names the peer. */
    tow_status (*await_fence)(void *instance, const char *name, uint64_t deadline);

    /* Nonzero if an initiator may give the backend up while bytes are still under way: the one bit
     * that stands for it on the wire, from TOW_GENERATIONS up. It then needs the three functions
     * below. */
    uint8_t leave_bit;

    /* The initiator's half, called under the peer's lock. From now on the endpoint makes no
     * connection and fails its ops. */
    void (*leave)(struct tow_endpoint *endpoint);

    /* Undoes leave(), under the peer's lock. The endpoint has no op. Its connections are of this
     * generation from now on; the first ones are of generation 0. */
    void (*resume)(struct tow_endpoint *endpoint, unsigned generation);

    /* The target's half. Once it returns, nothing lands that the agent with this incarnation has
     * sent through the backend, on connections for which tow_generation_is_left() holds. */
    void (*dismiss)(void *instance, uint64_t initiator, unsigned left);
};

struct tow_backend {
    const char *name;
    uint8_t id; /* below TOW_BACKENDS_MAX. It stands for the backend in metadata, so it is fixed */
    bool local; /* it serves the agent itself rather than peers */
    const struct tow_route *routes[4];

    /* Its own keys among an agent's settings. They are read into a zeroed struct. */
    struct tow_setting_table settings;

    /* Starts the backend for one agent. `settings` is that struct, and outlives the instance. If it
     * runs out of memory after setting `*instance`, the agent still calls close(). */
    tow_status (*open)(struct tow_services *services, const void *settings, void **instance);

    /* Frees the instance. The event loop has stopped, so no task is running. */
    void (*close)(void *instance);

    /* Writes into metadata how peers reach this instance. NULL for a local backend. */
    tow_status (*address)(void *instance, struct tow_writer *out);

    /* Makes an endpoint from what the peer's address() wrote. It never blocks, so connections are
     * made on demand. `peer` is valid only during the call. TOW_ERR_NO_ROUTE, with a reason, means
     * that the peer cannot be reached this way. So does TOW_ERR_DENIED, which adds that it could be
     * if the agents were set up otherwise: taking a much slower route is then worth a warning. */
    tow_status (*connect)(void *instance, const struct tow_identity *peer,
                          struct tow_reader address, struct tow_endpoint **endpoint);

    /* Optional. Gives an endpoint the address from further metadata of its peer, which may be newer
     * or older. It never blocks. If connect() had found no route, that is called again instead. */
    tow_status (*readdress)(void *instance, struct tow_endpoint *endpoint,
                            struct tow_reader address);

    /* Optional. Closes the connections of an endpoint that has no op and will get none. */
    void (*disconnect)(struct tow_endpoint *endpoint);

    /* Optional, for a backend whose peers do the counting. It brings its counters from the
     * services' open_served() up to date, just before metrics are taken. Calls may overlap. */
    void (*count_served)(void *instance);

    struct tow_domain_ops domain;
    struct tow_storage_ops storage;
    struct tow_nixl_ops nixl;
    struct tow_one_sided_ops one_sided;
};

struct tow_route {
    const char *name, *summary;
    const struct tow_backend *backend;
    unsigned local_types, remote_types; /* bits by tow_memory */
    unsigned rank; /* the lowest that works is taken; equals compete on measured speed */
    /* It reconnects. So it is not turned off for a peer that has no other route, and else it is off
     * only until a ping gets through again. Its backend has leave() and resume(). */
    bool recovers;
    bool direct;    /* it joins GPU memory and storage with no stop in host memory */
    bool uses_rdma; /* a warning is due if it stays off while an RDMA port is active */
    bool is_rare;   /* few deployments have what it needs, so passing it over is no fall */
    bool data_only; /* its rank does not count for notifications that are sent alone */
    double latency_ns, block_ns, bytes_per_ns; /* a first guess, which measurements correct */
    /* If a large request's blocks are shorter than this on average, it loses to any route of its
     * rank, and so is not tried. */
    uint64_t block_worth_trying;

    /* Optional. Fails with the reason if the route should stay off unless the user names it. */
    tow_status (*worthwhile)(const struct tow_settings *settings);

    /* Optional. Fails with the reason if the route cannot work in this process at all. A local
     * route may learn that late, so it is asked again for each report. */
    tow_status (*available)(void);

    /* Fills in the carriers of this route, or fails as the backend's connect() does. */
    tow_status (*attach)(struct tow_endpoint *endpoint, struct tow_path *path);

    /* Optional. Why the route cannot reach a peer's region, or NULL if it can. */
    const char *(*objection)(const struct tow_region *region);
};

/* From backends/list.h: the backends by id, with NULL for gaps; one more than the highest id; and
 * all routes in order of rank, ending with NULL. */
extern const struct tow_backend *tow_backends[TOW_BACKENDS_MAX];
extern size_t tow_backends_end;
extern const struct tow_route *tow_routes[TOW_ROUTES_MAX + 1];

/* Fails if the list has too many routes, or an id that is taken or too high. */
tow_status tow_backends_check(void);

/* The backend that registers storage of this type and name, or NULL. `instances` has an agent's
 * instance of each backend, by id. */
const struct tow_backend *tow_keeper_of(void *_Atomic *instances, tow_memory type,
                                        const char *name);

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
