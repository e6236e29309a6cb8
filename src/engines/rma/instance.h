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

/* Warn that the library has not registered a region, or that no NIC reaches a GPU region. The cause
 * is this thread's last error. After the first time they only inform. */
void tow_rma_warn_of_region(struct tow_rma *rma, const struct tow_region *region);
void tow_rma_warn_of_staging(struct tow_rma *rma, const struct tow_region *region, bool has_rdma);

/* The domain's dispose() and unpin(). */
void tow_rma_dispose(void *instance, void *key);
