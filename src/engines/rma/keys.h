/* The keys of regions: the agent's own, and those of peers. */
#pragma once

#include "engines/rma/driver.h"
#include "engines/rma/leases.h"

/* The domain's key for a region of the agent's own, or a pin. */
struct tow_rma_key {
    struct tow_rma_offer offer; /* must come first; a pin does not use it */

    /* Bits by number. For GPU memory, the contexts whose NICs reach it, by GPUDirect. For host
     * memory, the NICs that transfers are to keep to, or 0 for all. */
    uint64_t on_nics;
    void *gpu; /* the CUDA context of GPU memory */
    struct tow_chain in_gpu_keys;

    /* By the number of their context. They are not packed in a pin, nor for a region that is closed
     * to peers. One is all zero if its context has not taken the memory. */
    struct tow_rma_mapping mappings[];
};

/* The key of a peer's region, as its metadata gave it. */
struct tow_rma_listed_key {
    size_t size;
    uint8_t packed[];
};

/* Makes a key with no mapping, for the backend to fill in. NULL if memory is short. */
struct tow_rma_key *tow_rma_key_create(struct tow_rma_core *core, const struct tow_region *region);

/* No request may be using the key. */
void tow_rma_key_destroy(struct tow_rma_core *core, struct tow_rma_key *key);

/* The key or the pin of a local region, or NULL if it has neither. */
const struct tow_rma_key *tow_rma_key_of(const struct tow_rma_core *core,
                                         const struct tow_region *local);

/* A context's registration of a local region, or NULL. */
void *tow_rma_memory_of(const struct tow_rma_context *context, const struct tow_region *local);

/* For a domain's unpack(): makes a struct tow_rma_listed_key, from malloc. */
tow_status tow_rma_key_list(struct tow_reader bytes, void **key);

/* The bytes of that key in a peer's region. They are empty if it has none. */
struct tow_reader tow_rma_listed_key_of(const struct tow_rma_core *core,
                                        const struct tow_region *remote);
