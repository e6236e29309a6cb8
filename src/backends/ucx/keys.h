/* Registrations with UCX: the agent's own, and the keys of peers' regions. */
#pragma once

#include "backends/ucx/context.h"
#include "engines/rma/leases.h"

/* A region of the agent's own that UCX has registered: the domain's key for it, or a pin. */
struct tow_ucx_key {
    struct tow_rma_offer offer; /* must come first; a pin does not use it */
    ucp_mem_h memory;
    void *packed; /* what peers need; NULL in a pin, and for a region that is closed to peers */
    size_t packed_size;
};

/* Makes a struct tow_ucx_key. With `shared` it is for peers too, as far as the region allows. */
tow_status tow_ucx_key_create(struct tow_ucx_context *context, const struct tow_region *region,
                              bool shared, void **key);

/* No request may be using the key. */
void tow_ucx_key_destroy(struct tow_ucx_context *context, struct tow_ucx_key *key);

/* The domain's pack(). */
void tow_ucx_key_pack(const void *key, struct tow_writer *out);

/* The domain's unpack(). It makes a struct tow_rma_remote_key. */
tow_status tow_ucx_key_unpack(struct tow_reader bytes, const struct tow_region *region, void **key);

/* Makes the ucp_rkey_h by which an endpoint reaches a peer's region. */
tow_status tow_ucx_key_open(const struct tow_region *region, ucp_ep_h ep, void **rkey);

/* Frees a ucp_rkey_h, which belongs to its endpoint and must not outlive the worker. */
void tow_ucx_key_close(void *rkey);
