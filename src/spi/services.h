/* What an agent offers its backends. They see nothing else of it. */
#pragma once

#include "base/loop.h"
#include "net/key.h"
#include "spi/domain.h"
#include "spi/fence.h"

enum {
    TOW_SECRET_SIZE = 32
};

struct tow_route;

struct tow_identity {
    const char *name;
    uint64_t incarnation; /* random, so no two agents share one */
    uint8_t secret[TOW_SECRET_SIZE];
    bool is_scoped; /* `secret` is from a scope's blob, and opens no region by itself */
    bool is_nixl;   /* it has no secret, and only a backend with a NIXL name reaches it */
};

/* The settings that concern several backends. A text is NULL if it is unset. */
struct tow_settings {
    char *bind, *key_file;
    struct tow_key key; /* from `key_file` */
    unsigned threads, connections;
    unsigned streams; /* 0 lets each route choose */
    unsigned links;   /* the most that one route uses to one peer; 0 for as many as it can */
    uint64_t timeout_ns;
    uint64_t import_linger_ns; /* how long a peer's virtual GPU memory stays imported without use */
    struct tow_nic_settings {
        char *devices, *config; /* in UCX's syntax; tcp keeps to the same NICs */
    } nics;
};

/* For a route on which the peer's library is trusted to keep to its scopes. */
#define TOW_ANY_SCOPE UINT64_MAX

/* A peer's claim on the agent's memory. */
struct tow_access {
    tow_memory type;
    uint8_t domain;  /* the id of the backend that asks */
    uint64_t serial; /* of the region that the peer has in mind */
    uint64_t start, end;
    bool write;
    uint64_t scope; /* whose key the peer has shown: its number, 0 for none, or TOW_ANY_SCOPE */
    const struct tow_region *region; /* from check(); valid while the regions are held */
};

/* Where a backend counts the bytes of this agent's memory that one peer has moved on one route. */
struct tow_served {
    _Atomic uint64_t bytes[2]; /* by the direction of the peer's requests; see tow_count_up() */
    struct tow_tally *tally;
};

struct tow_services {
    struct tow_identity identity;
    uint8_t scope_secret[TOW_SECRET_SIZE]; /* stands for the identity's in the blobs of scopes */
    struct tow_loop *loop;
    const struct tow_settings *settings;
    uint32_t named; /* bits by id: backends with a route that the user asked for by name */
    const struct tow_route
        *rdma_route;         /* the user wants it in place of other routes on RDMA, or NULL */
    atomic_uint connections; /* that peers have open to the agent */
    atomic_uint acceptors;   /* this and `spare_fd` belong to engines/wire/acceptor.c */
    atomic_int spare_fd;

    /* Whether the user's choice of routes includes `route`. */
    bool (*permits)(const struct tow_services *services, const struct tow_route *route);

    /* Holds the agent's regions: until they are released, none is deregistered and no fence is set,
     * so nothing may block. What check() allowed stays allowed while this gives the same number. */
    uint64_t (*hold_regions)(struct tow_services *services);
    void (*release_regions)(struct tow_services *services);

    /* With the regions held. On success it widens `access` to the region that allows it. */
    tow_status (*check)(struct tow_services *services, struct tow_access *access);

    /* With the regions held. Fails with TOW_ERR_NOT_REGISTERED if the key's scope is closed, and
     * with TOW_ERR_DENIED if the key does not allow the access. It sets no last error. */
    tow_status (*check_key)(struct tow_services *services, const struct tow_scope_key *key,
                            bool write);

    /* With the regions held. The last fence that was set on peers of this name. */
    struct tow_fence (*fence_of)(struct tow_services *services, const char *name);

    /* Puts a batch of notifications in the inbox, all or none. On success it calls `acknowledge`,
     * if given, before any caller can take them. Otherwise a receiver that exits on a notification
     * could cost the sender its acknowledgement. A batch that is a question for a scope is answered
     * instead, so the regions must not be held. */
    tow_status (*deliver)(struct tow_services *services, const char *sender, const void *batch,
                          size_t size, void (*acknowledge)(void *), void *arg);

    /* Calls dismiss() of each backend in an op's `left`. The regions must not be held. */
    void (*dismiss)(struct tow_services *services, unsigned left, uint64_t initiator);

    /* Gives the counters for the peers of this name on `route`. It cannot fail, and takes only a
     * lock that comes after every other. They last until they are closed, which must be before
     * the backend's close() returns. */
    struct tow_served *(*open_served)(struct tow_services *services, const char *name,
                                      const struct tow_route *route);
    void (*close_served)(struct tow_served *served);

    /* Gives a second loop, whose tasks may wait for a GPU. The first call starts it. */
    tow_status (*gpu_loop)(struct tow_services *services, struct tow_loop **loop);
};

/* Counts a peer's connection, unless the agent has as many as it may. */
static inline bool tow_services_admit(struct tow_services *services)
{
    if (services->connections++ < services->settings->connections)
        return true;
    services->connections--;
    return false;
}
