/* An agent's UCP context. */
#pragma once

#include "backends/ucx/exposure.h"
#include "backends/ucx/settings.h"

struct tow_ucx_context {
    struct tow_ref ref; /* of the whole instance, whose memory outlives its UCX objects */
    struct tow_services *services;
    ucp_context_h handle;
    bool handles_errors; /* UCX's error mode "peer": without it, no endpoint can be forced shut */
    bool takes_cuda;     /* this UCX can register GPU memory */
    struct tow_ucx_exposure exposure;
};

/* The context must be closed even if this fails. */
tow_status tow_ucx_context_open(struct tow_ucx_context *context);

/* Every worker and key must be gone. */
void tow_ucx_context_close(struct tow_ucx_context *context);
