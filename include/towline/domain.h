/* Memory domains: the ways in which an agent's memory can be reached, one by one. tow_register()
 * puts a range in all of them at once, and is all that most programs need. Every call is
 * thread-safe, but none may overlap the one that frees its handle. See docs/domains.md. */
#ifndef TOWLINE_DOMAIN_H
#define TOWLINE_DOMAIN_H

#include "towline/memory.h"

struct sockaddr;

typedef struct tow_domain tow_domain;
typedef struct tow_registration tow_registration;

/* What a domain can do. Anything else gives TOW_ERR_UNSUPPORTED. */
enum {
    TOW_DOMAIN_ALLOC = 1 << 0,
    TOW_DOMAIN_ADVISE = 1 << 1,
    TOW_DOMAIN_REGISTER = 1 << 2,
    TOW_DOMAIN_PIN = 1 << 3,        /* registering ties it to the range's present pages */
    TOW_DOMAIN_KEY = 1 << 4,        /* peers reach it, so keys can be packed and unpacked */
    TOW_DOMAIN_INVALIDATE = 1 << 5, /* deregistration can tell when peers are cut off */
    TOW_DOMAIN_SOCKADDR = 1 << 6,
    TOW_DOMAIN_DETECT = 1 << 7, /* tow_domain_locate() and tow_domain_detect() */
};

typedef struct tow_domain_info {
    const char *name;    /* static */
    const char *summary; /* static */
    bool usable;
    unsigned operations;
    unsigned types;   /* of the memory that it registers, as bits by tow_memory */
    char reason[256]; /* why it is off; empty otherwise */
} tow_domain_info;

/* Describes domain number `index` of this agent. TOW_ERR_NOT_FOUND past the last one. */
TOW_API tow_status tow_agent_domain(tow_agent *agent, size_t index, tow_domain_info *info);

/* Opens the domain of this name. The handle may outlive the agent. */
TOW_API tow_status tow_domain_open(tow_agent *agent, const char *name, tow_domain **domain);

/* Deregisters and frees all that was made through the handle. If that fails, as tow_deregister()
 * can, the handle stays valid and the call may be repeated. */
TOW_API tow_status tow_domain_close(tow_domain *domain);
TOW_API tow_status tow_domain_query(tow_domain *domain, tow_domain_info *info);

enum {
    /* Log a failure at level "debug", not "error". */
    TOW_REGISTER_QUIET = 1 << 8,
    /* For the local side of requests alone: take it from the registration cache, and leave it there
     * when it is deregistered. It has no key, and serves requests with TOW_REQUEST_UNREGISTERED. */
    TOW_REGISTER_CACHED = 1 << 9,
};

/* Registers memory of any type, which is detected. Requests can then use it as their local side,
 * and peers reach it by this domain's routes alone. `flags` may also be TOW_REGISTER_READ_ONLY. */
TOW_API tow_status tow_domain_register(tow_domain *domain, const void *address, size_t length,
                                       unsigned flags, tow_registration **registration);

typedef struct tow_completion {
    /* Runs once, on any thread, and must not block. After a failure the memory may be in use. */
    void (*done)(void *arg, tow_status status);
    void *arg;
} tow_completion;

/* If `invalidated` is NULL, this blocks and fails as tow_deregister() does; after a failure the
 * handle stays valid. Otherwise new accesses fail at once and it waits for no peer. The completion
 * then says when no peer can touch the range any more, which may be before this returns. */
TOW_API tow_status tow_domain_deregister(tow_registration *registration,
                                         const tow_completion *invalidated);

typedef struct tow_allocation {
    size_t size; /* rounded up on return */
    tow_memory type;
    uint64_t device;
    const char *name; /* for tow_domain_locate() and /proc/PID/maps; may be NULL */
    /* Tried in order, up to the first 0. With none, those that suit the type. */
    tow_alloc_method methods[4];
    unsigned flags; /* TOW_REGISTER_QUIET or 0 */

    /* Results. */
    void *address;
    tow_alloc_method method;
} tow_allocation;

/* Allocates zeroed memory and registers it. */
TOW_API tow_status tow_domain_alloc(tow_domain *domain, tow_allocation *allocation,
                                    tow_registration **registration);

/* Deregisters and frees an allocation. If deregistering fails, nothing is freed. */
TOW_API tow_status tow_domain_free(tow_registration *registration);

/* Advises the system on how part of a registered range will be used. It never changes the bytes. */
TOW_API tow_status tow_domain_advise(tow_registration *registration, const void *address,
                                     size_t length, tow_advice advice);

typedef struct tow_location {
    tow_memory type;
    uint64_t device;
    uint64_t base, length; /* of the allocation, or else the mappings, that hold the range */
    uint64_t id;           /* never the same for two allocations; 0 if unknown */
    bool writable;
    bool shared;  /* another process can map it */
    bool pinned;  /* host memory that a GPU's driver has locked */
    bool managed; /* CUDA's managed memory */
    char name[64];
} tow_location;

/* These take any address, registered or not, and give TOW_ERR_INVALID if nothing is there. */
TOW_API tow_status tow_domain_locate(tow_domain *domain, const void *address, size_t length,
                                     tow_location *location);
TOW_API tow_status tow_domain_detect(tow_domain *domain, const void *address, size_t length,
                                     tow_memory *type);

/* Makes a key: partial metadata for one registration. Keep it as secret as other metadata. */
TOW_API tow_status tow_domain_pack_key(tow_registration *registration, tow_bytes *key);

typedef struct tow_remote {
    char peer[TOW_NAME_MAX + 1];
    tow_memory type;
    tow_block block;
} tow_remote;

/* Loads the key's peer, as tow_peer_load() does, and says what requests can now reach. */
TOW_API tow_status tow_domain_unpack_key(tow_domain *domain, const void *key, size_t size,
                                         tow_remote *remote);

typedef enum tow_reach {
    TOW_REACH_LOCAL,  /* the address is this host's, so that it can be listened on */
    TOW_REACH_REMOTE, /* there is a route to it */
} tow_reach;

/* Asks the kernel and sends nothing. TOW_ERR_NO_ROUTE, with the reason, if the answer is no. */
TOW_API tow_status tow_domain_reaches(tow_domain *domain, const struct sockaddr *address,
                                      size_t size, tow_reach reach);

typedef struct tow_cache_stats {
    size_t size; /* set to sizeof(tow_cache_stats) before the call */
    uint64_t hits, misses, evictions, invalidations;
    uint64_t regions, bytes;   /* held now, valid or not */
    uint64_t unreleased_bytes; /* of those, no longer valid and in no use */
    bool watching;             /* the kernel reports unmapping, so any private memory can be kept */
} tow_cache_stats;

/* Reports on the agent's registration cache. */
TOW_API tow_status tow_cache_query(tow_agent *agent, tow_cache_stats *stats);

/* Drops all cached ranges that are not in use. Host memory that is in use is treated as if its
 * pages had changed. */
TOW_API tow_status tow_cache_flush(tow_agent *agent);

#endif
