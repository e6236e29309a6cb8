/* A UCP context. An agent's main context has all its devices. UCP cannot keep an endpoint to one of
 * them, so on a host with several NICs each NIC also has a context of its own (see nics.h). */
#pragma once

#include "backends/ucx/exposure.h"
#include "backends/ucx/settings.h"
#include "engines/rma/pairing.h"

#include <pthread.h>

struct tow_ucx_context {
    struct tow_ucx_context *main; /* which may be this one */
    unsigned number;              /* 0 for the main context; NICs count from 1 */
    const char *device;           /* the NIC's name in UCX, or NULL */
    unsigned domain;              /* the number of the NIC's memory domain in the main context */

    struct tow_services *services;
    ucp_context_h handle;
    bool handles_errors; /* UCX's error mode "peer": without it, no endpoint can be forced shut */
    bool takes_cuda;     /* this UCX can register GPU memory */
    enum tow_ucx_method method;
    uint64_t nics; /* bits by UCX's number: the memory domains of its RDMA devices */
    struct tow_ucx_exposure exposure;

    /* These three, and all that concerns CUDA contexts below, are used only in the main context. */
    struct tow_ref ref; /* of the whole instance, whose memory outlives its UCX objects */
    struct tow_ucx_context *by_number[1 + TOW_RMA_NICS_MAX];
    unsigned count; /* of those; it is final before the first key is made */

    pthread_mutex_t lock;      /* guards the rest; no other lock is taken under it */
    struct tow_chain gpu_keys; /* see keys.h */
    void *kept_gpu;            /* a CUDA context of one of them that outlasts its key, or NULL */
    _Atomic(void *) gpu;       /* the one to call UCX in: `kept_gpu`, the first key's, or NULL */
    struct tow_chain spare_stages, shunned_stages; /* see stages.h */
    unsigned shunned_count;
};

/* The context must be closed even if this fails. */
tow_status tow_ucx_context_open(struct tow_ucx_context *context);

/* Every worker, key and stage must be gone. */
void tow_ucx_context_close(struct tow_ucx_context *context);
