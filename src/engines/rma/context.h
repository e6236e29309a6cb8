/* What all parts of an agent's RMA backend share, and the contexts in which memory is registered.
 */
#pragma once

#include "engines/rma/pairing.h"
#include "spi/services.h"

#include <pthread.h>

struct tow_rma_context;

struct tow_rma_core {
    /* The backend sets these. They do not change once the first key has been made. */
    const struct tow_rma_driver *driver;
    const struct tow_route *route;
    struct tow_services *services;
    bool can_force;    /* a connection can be closed while it has requests */
    bool never_stages; /* the library is given GPU memory even where no NIC reaches it */
    struct tow_rma_context *contexts[1 + TOW_RMA_NICS_MAX]; /* by number; the first may be NULL */
    unsigned context_count;

    struct tow_ref ref; /* of the whole instance, whose memory outlives the library's objects */

    pthread_mutex_t lock;      /* guards the rest, and stages; no other lock is taken under it */
    struct tow_chain gpu_keys; /* see keys.h */
    void *kept_gpu;            /* a CUDA context of one of them that outlasts its key, or NULL */
    _Atomic(void *) gpu;       /* to call the library in: `kept_gpu`, the first key's, or NULL */
};

/* The library's hold on one NIC, or on all of them. The backend's own struct starts with this. */
struct tow_rma_context {
    struct tow_rma_core *core;
    unsigned number;    /* NICs count from 1; 0 leaves the choice of NICs to the library */
    const char *device; /* the NIC's name for tow_named_nic_is_down(), or NULL */

    struct tow_chain spare_stages, shunned_stages; /* see stages.h */
    unsigned shunned_count;
};

static inline void tow_rma_context_init(struct tow_rma_context *context, struct tow_rma_core *core,
                                        unsigned number)
{
    *context = (struct tow_rma_context){core, number};
    tow_chain_init(&context->spare_stages);
    tow_chain_init(&context->shunned_stages);
}
