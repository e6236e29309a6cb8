/* Registrations with UCX: the agent's own, and the keys of peers' regions. */
#pragma once

#include "backends/ucx/context.h"
#include "engines/rma/leases.h"

/* A range of this process's memory that UCX has registered. */
struct tow_ucx_mapping {
    ucp_mem_h memory;
    void *packed; /* what peers need, or NULL */
    size_t packed_size;
};

/* The domain's key for a region of the agent's own, or a pin. */
struct tow_ucx_key {
    struct tow_rma_offer offer; /* must come first; a pin does not use it */

    /* For GPU memory. */
    uint64_t on_nics; /* bits by number: the contexts whose RDMA devices reach it, by GPUDirect */
    void *gpu;        /* its CUDA context */
    struct tow_chain in_gpu_keys;

    /* By the number of their context. They are not packed in a pin, nor for a region that is closed
     * to peers. One is all zero if its context has not taken the memory. */
    struct tow_ucx_mapping mappings[];
};

/* The key of a peer's region, as its metadata gave it. */
struct tow_ucx_remote_key {
    size_t size;
    uint8_t packed[];
};

/* Registers host memory for peers to read and write. */
tow_status tow_ucx_map(struct tow_ucx_context *context, void *address, size_t size,
                       struct tow_ucx_mapping *mapping);
void tow_ucx_unmap(struct tow_ucx_context *context, struct tow_ucx_mapping *mapping);

/* Makes a struct tow_ucx_key, given the main context. With `shared` it is for peers too, as far as
 * the region allows. If no NIC reaches GPU memory, this thread's last error says why. */
tow_status tow_ucx_key_create(struct tow_ucx_context *context, const struct tow_region *region,
                              bool shared, void **key);

/* No request may be using the key. */
void tow_ucx_key_destroy(struct tow_ucx_context *context, struct tow_ucx_key *key);

/* The key or the pin of a local region, or NULL if it has neither. */
const struct tow_ucx_key *tow_ucx_key_of(const struct tow_region *local);

/* A context's registration of a local region, or NULL. */
ucp_mem_h tow_ucx_memory_of(const struct tow_ucx_context *context, const struct tow_region *local);

/* The domain's pack() and is_blank(). Metadata has only the main context's key. Those of the NICs
 * come with the leases. */
void tow_ucx_key_pack(const void *key, struct tow_writer *out);
bool tow_ucx_key_is_blank(const void *key);

/* The domain's unpack(). It makes a struct tow_ucx_remote_key, from malloc. */
tow_status tow_ucx_key_unpack(struct tow_reader bytes, const struct tow_region *region, void **key);

/* Makes the ucp_rkey_h by which an endpoint reaches the peer's memory at `address`. The packed key
 * must be whole. */
tow_status tow_ucx_key_open(struct tow_reader packed, uint64_t address, ucp_ep_h ep, void **rkey);

/* Frees a ucp_rkey_h, which belongs to its endpoint and must not outlive the worker. */
void tow_ucx_key_close(void *rkey);
