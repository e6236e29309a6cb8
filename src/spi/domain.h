/* A memory domain: who may reach which bytes. Every operation may be NULL. */
#ifndef TOW_SPI_DOMAIN_H
#define TOW_SPI_DOMAIN_H

#include "base/codec.h"
#include "base/ranges.h"
#include "base/util.h"
#include "spi/kind.h"

enum {
    TOW_BACKENDS_MAX = 8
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
    atomic_bool dead;
    void *keys[TOW_BACKENDS_MAX]; /* each domain's own, by backend id; may be NULL */

    /* For the table that holds the region. */
    uint64_t uses;
    bool returning;
};

/* The first argument is the backend's instance. Calls from add() to pack() never overlap each
 * other, except that pack() may overlap itself. */
struct tow_domain_ops {
    /* For the backend that keeps a type of storage, in place of add(). Opens what `description`
     * names, and fills in the region's `facts` and, with malloc, its `name`. It holds no lock and
     * may block. So may remove(), which gets the key, or release() if the region is not admitted.
     */
    tow_status (*claim)(void *backend, struct tow_region *region, const char *description,
                        void **key);

    /* May leave `*key` NULL for a region that the domain has nothing to do with. */
    tow_status (*add)(void *backend, const struct tow_region *region, void **key);

    /* Makes peers' new accesses fail. */
    void (*revoke)(void *backend, void *key);

    /* Frees a key that is revoked and drained. */
    void (*remove)(void *backend, void *key);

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
