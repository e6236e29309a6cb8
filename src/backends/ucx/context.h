/* A UCP context. An agent's main context has all its devices. UCP cannot keep an endpoint to one of
 * them, so on a host with several NICs each NIC also has a context of its own (see nics.h). */
#pragma once

#include "backends/ucx/exposure.h"
#include "backends/ucx/settings.h"
#include "engines/rma/context.h"

struct tow_ucx_context {
    struct tow_rma_context base; /* the main context is number 0, and has no `device` */
    unsigned domain;             /* the number of the NIC's memory domain in the main context */
    ucp_context_h handle;
    bool takes_cuda; /* this UCX can register GPU memory */
    enum tow_ucx_method method;
    struct tow_ucx_exposure exposure;

    /* These are known once the context's target has been opened. */
    unsigned transports; /* as in packed.h */
    uint64_t nics;       /* bits by UCX's number: the memory domains of its RDMA devices */
};

static inline struct tow_ucx_context *tow_ucx_context_of(struct tow_rma_context *base)
{
    return TOW_CONTAINER(base, struct tow_ucx_context, base);
}

/* The context must be closed even if this fails. */
tow_status tow_ucx_context_open(struct tow_ucx_context *context);

/* Every worker, key and stage must be gone. */
void tow_ucx_context_close(struct tow_ucx_context *context);
