/* The benchmark's memory. Every word of a pool is a function of its owner and offset, so any block
 * can be checked without a copy to compare with. */
#pragma once

#include "towline/towline.h"

enum pool_owner {
    INITIATOR = 1,
    TARGET = 2
};

struct pool {
    char *bytes;
    uint64_t size;
    enum pool_owner owner;
    bool shared;  /* from tow_alloc */
    uint64_t gpu; /* the address of its twin on GPU 0 */
};

tow_status pool_create(struct pool *pool, uint64_t size, enum pool_owner owner, bool shared);
void pool_destroy(struct pool *pool);

/* For a pool whose memory came from elsewhere. */
void pool_fill(const struct pool *pool);

/* One sample's blocks, as offsets. Both processes derive the same from a seed. */
struct picks {
    uint64_t count, block_size;
    uint64_t *of[TARGET + 1]; /* by owner */
};

/* Distinct blocks in random order, no two of them adjacent. */
tow_status picks_create(struct picks *picks, uint64_t pool_size, uint64_t count,
                        uint64_t block_size, uint64_t seed);
void picks_destroy(struct picks *picks);

/* Whether the pool's picked blocks hold the other side's. Puts its own bytes back either way. */
bool pool_check_and_restore(const struct pool *pool, const struct picks *picks);

/* Makes a twin on GPU 0 and registers it. Close the domain, which frees it, after the agent. */
tow_status pool_gpu_create(struct pool *pool, tow_domain *domain, tow_agent *agent);

/* As pool_check_and_restore(). */
bool pool_gpu_check_and_restore(const struct pool *pool, const struct picks *picks);

/* One cuMemcpyAsync for each picked block, from one twin to the other, then a wait. */
tow_status pool_gpu_copy(const struct pool *to, const struct pool *from, const struct picks *picks);
