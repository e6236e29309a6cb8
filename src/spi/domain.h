/* Regions, and the memory domain of a backend: who may reach which bytes. */
#pragma once

#include "base/codec.h"
#include "base/ranges.h"
#include "spi/device.h"
#include "towline/scope.h"

enum {
    TOW_BACKENDS_MAX = 32
};

#define TOW_ALL_DOMAINS UINT32_MAX

/* What a region denies to peers. */
enum {
    TOW_NO_READ = 1,
    TOW_NO_WRITE = 2
};

/* This bit is set in the serial of a scope's region, for which no other region stands in. */
#define TOW_SCOPED_SERIAL (UINT64_C(1) << 42)

/* What a peer shows to reach a scope (towline/scope.h). It crosses the wire, so its layout is
 * fixed. */
struct tow_scope_key {
    uint64_t number; /* of the scope; 0 stands for all regions that are in none */
    uint8_t secret[16];
};

/* Which bytes of a region belong to its area, if not all do. */
struct tow_pattern {
    uint64_t length; /* of the block that is repeated */
    size_t count;
    tow_repeat repeats[]; /* as in tow_area */
};

/* A registered range: the agent's own, or one from a peer's metadata. */
struct tow_region {
    struct tow_ref ref;
    struct tow_range range;
    tow_memory type;
    uint32_t domains; /* bits by backend id: through which backends peers may reach it */
    uint64_t device;
    uint64_t serial;             /* counts the owner's registrations from 1 */
    struct tow_facts facts;      /* of a peer's region, only `writable` is known */
    char *name;                  /* the path or key of storage that has one, and else NULL */
    uint64_t scope;              /* of the agent's own region: the number of its scope, or 0 */
    struct tow_pattern *pattern; /* NULL, except in some regions of a scope */
    uint8_t keeper;              /* of storage: the id of the backend that has claimed it */
    uint8_t denies;
    atomic_bool dead; /* it has been deregistered */

    /* For the local side of requests; read it with tow_region_pin(). */
    uint8_t pinned_by;
    atomic_bool stale; /* its address may have other pages by now */
    void *pin;

    /* The rest, up to `keys`, belongs to src/memory. */
    uint64_t uses;
    struct tow_region *twin; /* while it is being registered: the region that it repeats */
    uint32_t added;          /* bits by backend id: the domains whose add() has succeeded */
    atomic_uchar doubt;      /* see memory/confirm.h */
    bool returning;
    bool by_handle; /* only its tow_registration or scope deregisters it */
    bool adopts;    /* its caller knows not to write while it is deregistered */

    void *keys[]; /* each domain's own, by backend id; may be NULL */
};

static inline tow_block tow_region_block(const struct tow_region *region)
{
    return (tow_block){region->range.start, region->range.end - region->range.start,
                       region->device};
}

/* How many bytes from `offset` on are in one of a pattern's blocks. */
static inline uint64_t tow_pattern_rest(const struct tow_pattern *pattern, uint64_t offset)
{
    for (size_t i = pattern->count; i--; offset %= pattern->repeats[i].stride) {
        if (offset / pattern->repeats[i].stride >= pattern->repeats[i].count)
            return 0;
    }
    return offset < pattern->length ? pattern->length - offset : 0;
}

/* Whether bytes that lie in a region's range miss the gaps of its pattern. Blocks may touch. */
static inline bool tow_region_has_bytes(const struct tow_region *region, uint64_t address,
                                        uint64_t length)
{
    uint64_t offset = address - region->range.start, end = offset + length;
    for (uint64_t rest; region->pattern && offset < end; offset += rest) {
        if (!(rest = tow_pattern_rest(region->pattern, offset)))
            return false;
    }
    return true;
}

/* The region's `denies`, with what its memory cannot do. */
static inline unsigned tow_region_denies(const struct tow_region *region)
{
    return region->denies | (region->facts.writable ? 0 : TOW_NO_WRITE);
}

/* Whether a region of the agent's own is GPU memory that has been given other pages since it was
 * registered. A NIC would still reach the old ones. */
static inline bool tow_region_is_remapped(const struct tow_region *region)
{
    return region->facts.pages_id && tow_gpu()->is_remapped(region->range.start, &region->facts);
}

/* The pin that domain `id` has on a local region, or NULL if it has none that can be trusted. The
 * local side of a request may have neither a pin nor a key, and must be served all the same. */
static inline void *tow_region_pin(const struct tow_region *region, uint8_t id)
{
    return region->pinned_by == id && !region->stale ? region->pin : NULL;
}

/* Every function is optional. A region of the agent's own goes through prepare(), add(), revoke(),
 * drain(), remove() and dispose(), in that order; the last four, but for drain(), need a key.
 *
 * add(), revoke() and remove() run under the write lock of the region table, and pack() under its
 * read lock, so they must be quick. The others hold no lock, may be slow, and may overlap. The
 * exception is prepare() for a region that is older than the backend, or races with another call.
 */
struct tow_domain_ops {
    const char *summary; /* NULL keeps the domain out of the public list */
    bool shares;         /* its allocations are memory that peers can map */
    bool sockets;        /* it connects by socket addresses */
    bool may_leak;       /* some peers may still reach a region after drain() */

    /* Makes the key of a region, which may have no serial yet and may never be added. */
    tow_status (*prepare)(void *instance, const struct tow_region *region, void **key);

    /* Lets peers reach the region. `*key` is from prepare(), or NULL; it may set it. */
    tow_status (*add)(void *instance, const struct tow_region *region, void **key);

    /* Makes peers' new accesses fail. */
    void (*revoke)(void *instance, void *key);

    /* Blocks until no peer is inside the revoked regions. At `deadline` it fails, naming one. */
    tow_status (*drain)(void *instance, struct tow_region *const *regions, size_t count,
                        uint64_t deadline);

    /* Undoes add(). Without dispose(), it frees the key too. */
    void (*remove)(void *instance, void *key);

    /* Frees the key. */
    void (*dispose)(void *instance, void *key);

    /* Locks a region's pages for the local side of requests alone, giving no peer access. */
    tow_status (*pin)(void *instance, const struct tow_region *region, void **pin);

    /* Frees a pin that no request uses. */
    void (*unpin)(void *instance, void *pin);

    /* Writes a key into metadata. */
    void (*pack)(const void *key, struct tow_writer *out);

    /* Whether a key has nothing for peers, so that metadata leaves it out. */
    bool (*is_blank)(const void *key);

    /* Reads the key of a peer's region from what pack() wrote. The bytes are untrusted. */
    tow_status (*unpack)(struct tow_reader bytes, const struct tow_region *region, void **key);

    /* Frees a key from unpack(). */
    void (*release)(void *key);
};

/* Whether metadata carries the domain's key, which may be NULL. */
static inline bool tow_domain_packs(const struct tow_domain_ops *domain, const void *key)
{
    return key && domain->pack && !(domain->is_blank && domain->is_blank(key));
}
