/* The fabric backend's state for one agent. */
#pragma once

#include "backends/fabric/provider.h"
#include "engines/rma/endpoint.h"

struct tow_fabric {
    struct tow_rma rma; /* must come first */
    uint64_t host_gbps; /* the setting */
    struct tow_fabric_provider provider;
};

/* Opens the provider's NICs, each with a worker for the target. It leaves out a NIC that it cannot
 * open, and fails if that leaves none. */
tow_status tow_fabric_nics_open(struct tow_fabric *fabric);

/* Closes the workers and the NICs. The loop has stopped. */
void tow_fabric_nics_close(struct tow_fabric *fabric);

/* Call when no task or endpoint is left. */
void tow_fabric_nics_free(struct tow_fabric *fabric);

/* The backend's address() and connect(). */
tow_status tow_fabric_put_address(void *instance, struct tow_writer *out);
tow_status tow_fabric_endpoint_connect(void *instance, const struct tow_identity *peer,
                                       struct tow_reader address, struct tow_endpoint **out);
