/* Registrations with UCX: the agent's own, and the keys of peers. */
#ifndef TOW_BACKENDS_UCX_KEYS_H
#define TOW_BACKENDS_UCX_KEYS_H

#include "backends/ucx/context.h"

/* A key or a pin of the agent's own. */
struct tow_ucx_key {
    const struct tow_region *region;
    ucp_mem_h memory;
    void *packed; /* NULL in a pin, and for a region that is closed to peers */
    size_t packed_size;

    /* Under the lock of the target's leases. */
    struct tow_range by_serial;
    bool revoked;
    struct tow_chain leases;
};

/* A peer's. Links that have unpacked it hold references, so that its address names it alone. */
struct tow_ucx_remote_key {
    struct tow_ref ref;
    size_t size;
    uint8_t packed[];
};

/* With `shared` it is for peers too, as far as the region allows. */
tow_status tow_ucx_key_create(struct tow_ucx_context *context, const struct tow_region *region,
                              bool shared, struct tow_ucx_key **key);
void tow_ucx_key_destroy(struct tow_ucx_context *context, struct tow_ucx_key *key);

/* The domain's operations of these names. */
void tow_ucx_key_pack(const void *key, struct tow_writer *out);
tow_status tow_ucx_key_unpack(struct tow_reader bytes, const struct tow_region *region, void **key);
void tow_ucx_key_release(void *key);

/* The result belongs to the endpoint, and must go before it. */
ucs_status_t tow_ucx_key_open(const struct tow_ucx_remote_key *key, ucp_ep_h ep, ucp_rkey_h *rkey);

#endif
