/* The engine's state for one agent. A backend's instance starts with this. */
#pragma once

#include "engines/rma/nics.h"
#include "engines/rma/target.h"

struct tow_rma {
    struct tow_rma_target target; /* must come first, for the hooks of target.h and leases.h */
    struct tow_rma_core core;
    struct tow_rma_nics nics;
    atomic_uint endpoints_made; /* spreads the peers' first rails over the initiators */
    atomic_bool warned_of_region, warned_of_staging;
};

/* Sets up a zeroed instance. `destroy` gets the core's `ref` when nothing uses the instance. */
void tow_rma_init(struct tow_rma *rma, const struct tow_rma_driver *driver,
                  const struct tow_route *route, struct tow_services *services,
                  void (*destroy)(struct tow_ref *ref));

/* Ends a domain's prepare(), given the outcome of making `*key`. A region that the library refuses
 * is registered all the same, with no key, since other routes may reach it. This warns of that and,
 * with `has_rdma`, of GPU memory that no NIC reaches. The cause is this thread's last error. */
tow_status tow_rma_end_prepare(struct tow_rma *rma, const struct tow_region *region, bool has_rdma,
                               tow_status status, void *const *key);

/* The domain's dispose() and unpin(). */
void tow_rma_dispose(void *instance, void *key);

/* The fields of a struct tow_domain_ops that the engine serves. */
#define TOW_RMA_DOMAIN                                                                             \
    .add = tow_rma_add, .revoke = tow_rma_revoke, .drain = tow_rma_drain,                          \
    .remove = tow_rma_remove, .dispose = tow_rma_dispose, .unpin = tow_rma_dispose,                \
    .release = free
