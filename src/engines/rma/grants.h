/* The initiator's side of leases. A grant is what one rail has for one region of its peer: the
 * region's key as the RDMA library has opened it, and the state of the lease. */
#pragma once

#include "engines/rma/protocol.h"
#include "spi/op.h"

enum tow_rma_lease {
    TOW_RMA_UNASKED,
    TOW_RMA_LEASED,
    TOW_RMA_REFUSED
};

struct tow_rma_grant {
    struct tow_range by_region;
    struct tow_chain node;
    struct tow_region *region; /* the grant holds a reference */
    void *handle;              /* from open(), if `is_open` */
    bool is_open;
    enum tow_rma_lease lease;
    uint8_t verdict; /* that came with the lease */
    bool is_asked;   /* it is in the unanswered ASK */
    uint64_t ask;    /* the number of the ASK that `verdict` has answered */
    uint8_t *key;    /* from malloc: the one that came with the lease, or NULL */
    size_t key_size;
};

struct tow_rma_grants;

/* How a rail opens keys. */
struct tow_rma_opener {
    tow_status (*open)(struct tow_rma_grants *grants, const struct tow_rma_grant *grant,
                       void **handle);
    void (*close)(struct tow_rma_grants *grants, void *handle);
};

struct tow_rma_grants {
    const struct tow_rma_opener *opener;
    struct tow_ranges index;
    struct tow_chain asked;     /* the grants in the unanswered ASK, in its order */
    struct tow_chain others;    /* all the rest */
    struct tow_rma_grant *last; /* the result of the last look-up */
    size_t count, prune_at;
    struct tow_fence fence; /* that came with the leases */

    /* The rail's ASKs are counted from 1, across its sessions. */
    uint64_t asks;             /* that have been sent */
    uint64_t refused_ask;      /* the last one that a held fence has refused, or 0 */
    struct tow_fence refusing; /* that fence */
};

/* The payload of an ASK, while it is being put together. */
struct tow_rma_ask {
    size_t count;
    uint64_t serials[TOW_RMA_ASK_MAX];
};

void tow_rma_grants_init(struct tow_rma_grants *grants, const struct tow_rma_opener *opener);

/* Gives the grant for a peer's region. */
tow_status tow_rma_grants_find(struct tow_rma_grants *grants, const struct tow_region *region,
                               struct tow_rma_grant **grant);

/* Opens the key of the grant's region, unless it is open. */
tow_status tow_rma_grants_open(struct tow_rma_grants *grants, struct tow_rma_grant *grant);

/* TOW_OK if the grant is leased and no fence stops the op, and TOW_PENDING if the op has to wait
 * for a GRANT. The op's `stamp` keeps the number of the first ASK that it has waited for.
 * A verdict on movable memory serves an op only from that ASK on, since the memory may have been
 * given other pages before the op was posted. */
tow_status tow_rma_grants_check(const struct tow_rma_grants *grants,
                                const struct tow_rma_grant *grant, const struct tow_region *region,
                                struct tow_op *op);

/* Adds to `ask` the regions that the op needs next and that it lacks a verdict on, as far as
 * there is room. The caller sends it, and counts it in `asks`. */
void tow_rma_grants_ask(struct tow_rma_grants *grants, const struct tow_op *op,
                        struct tow_rma_ask *ask);

/* Takes a GRANT. */
void tow_rma_grants_answer(struct tow_rma_grants *grants, uint64_t fence_number,
                           struct tow_reader payload);

/* Closes every key and forgets every lease. No put or get may be under way. */
void tow_rma_grants_clear(struct tow_rma_grants *grants);
