/* An agent's UCP context. */
#ifndef TOW_BACKENDS_UCX_CONTEXT_H
#define TOW_BACKENDS_UCX_CONTEXT_H

#include "backends/ucx/library.h"
#include "net/net.h"
#include "spi/transport.h"

struct tow_ucx_context {
    struct tow_ref ref; /* of the whole instance, whose memory outlives its UCX objects */
    struct tow_services *services;
    ucp_context_h handle;
    bool handles_errors; /* UCX's error mode "peer": without it, no endpoint can be forced shut */
    bool takes_cuda;
    bool rdma_only;             /* the user has named neither the route nor its transports */
    struct tow_addresses bound; /* where UCX may listen for TCP; empty for anywhere */
    /* NET_DEVICES and TLS as the user has left them, or NULL if UCX has not got that far. */
    char *given_devices, *given_transports;
};

/* The context must be closed even if this fails. */
tow_status tow_ucx_context_open(struct tow_ucx_context *context);
void tow_ucx_context_close(struct tow_ucx_context *context);

#endif
