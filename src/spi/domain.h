/* A memory domain: who may reach which bytes. Every operation may be NULL. */
#ifndef TOW_SPI_DOMAIN_H
#define TOW_SPI_DOMAIN_H

#include "base/codec.h"
#include "base/ranges.h"
#include "base/util.h"
#include "spi/kind.h"

enum {
    TOW_BACKENDS_MAX = 8,
    TOW_ALL_DOMAINS = 0xff
};

/* What a region denies to peers. */
enum {
    TOW_NO_READ = 1,
    TOW_NO_WRITE = 2
};

/* A registered range, either the agent's own or one from a peer's metadata. */
struct tow_region {
    struct tow_ref ref;
    struct tow_range range;
    tow_memory type;
    uint64_t device;
    uint64_t serial;        /* counts the owner's registrations from 1 */
    struct tow_facts facts; /* of a peer's region, only `writable` is known */
    char *name;             /* the metadata of storage that goes by a path or key; else NULL */
    uint8_t domains;        /* bits by backend id: through which peers may reach it */
    uint8_t denies;
    atomic_bool dead;
    void *keys[TOW_BACKENDS_MAX]; /* each domain's own, by backend id; may be NULL */

    /* A key for the agent's own use, from pin(). See tow_region_pin(). */
    void *pin;
    uint8_t pinned_by;
    atomic_bool stale; /* its address may have other pages by now */

    /* For the table that holds the region. */
    uint64_t uses;
    atomic_uchar doubt; /* see memory/confirm.h */
    bool returning;
    bool by_handle; /* it is not deregistered by value */
    bool adopts;    /* its caller knows not to write while it is deregistered */
};

/* The same, with what its memory cannot do. */
static inline unsigned tow_region_denies(const struct tow_region *region)
{
    return region->denies | (region->facts.writable ? 0 : TOW_NO_WRITE);
}

/* The pin that domain `id` has on a local region, or NULL if it has none that can be trusted. The
 * local side of a request may have neither a pin nor a key, and must be served all the same. */
static inline void *tow_region_pin(const struct tow_region *region, uint8_t id)
{
    return region->pinned_by == id && !region->stale ? region->pin : NULL;
}

/* The first argument is the backend's instance. Calls from add() to pack() never overlap each
 * other, except that pack() may overlap itself. */
struct tow_domain_ops {
    const char *summary; /* NULL keeps it out of the public list */
    bool shares;         /* its allocations are memory that peers can map */
    bool sockets;        /* it connects by socket addresses */

    /* Whether drain() can be trusted to have cut peers off. NULL means that it can. */
    bool (*invalidates)(void *backend);

    /* For the backend that keeps a type of storage, in place of add(). Opens what `description`
     * names, and fills in the region's `facts` and, with malloc, its `name`. It holds no lock and
     * may block. So may remove(), which gets the key, or release() if the region is not admitted.
     */
    tow_status (*claim)(void *backend, struct tow_region *region, const char *description,
                        void **key);

    /* For a key from claim(). Whether it holds descriptors for a file that the caller has closed.
     */
    bool (*is_abandoned)(const void *key);

    /* May leave `*key` NULL for a region that the domain has nothing to do with. */
    tow_status (*add)(void *backend, const struct tow_region *region, void **key);

    /* Makes peers' new accesses fail. */
    void (*revoke)(void *backend, void *key);

    /* Frees a key that is revoked and drained. */
    void (*remove)(void *backend, void *key);

    /* Registers memory for the local side of requests alone, giving no peer access. The second
     * comes when no request uses it, on any thread. */
    tow_status (*pin)(void *backend, const struct tow_region *region, void **pin);
    void (*unpin)(void *backend, void *pin);

    void (*pack)(const void *key, struct tow_writer *out);

    /* Blocks until no peer is inside any of the revoked regions, or fails at `deadline` and names
     * the peer. */
    tow_status (*drain)(void *backend, struct tow_region *const *regions, size_t count,
                        uint64_t deadline);

    /* For a peer's region. The bytes are untrusted. */
    tow_status (*unpack)(struct tow_reader bytes, const struct tow_region *region, void **key);
    void (*release)(void *key);
};

#endif
