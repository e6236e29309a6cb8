/* An RMA backend's state for one peer. */
#pragma once

#include "engines/rma/instance.h"
#include "spi/transport.h"

/* How link 0 goes, or the only carrier if there are no links. */
struct tow_rma_approach {
    struct tow_reader address; /* of the peer's worker; it is whole */
    unsigned number;           /* of that worker's context */
    struct tow_rma_initiator *initiators;
    unsigned initiator_count; /* each gets a rail */
};

/* For a backend's connect(). The endpoint has links unless the lineup is empty. */
tow_status tow_rma_endpoint_create(struct tow_rma *rma, const struct tow_identity *peer,
                                   const struct tow_rma_approach *approach,
                                   const struct tow_rma_lineup *lineup, struct tow_endpoint **out);

/* Whether the peer is a NIXL agent. */
bool tow_rma_endpoint_is_nixl(struct tow_endpoint *base);

/* For a backend's readdress(). `address` takes the place of the approach's. */
tow_status tow_rma_endpoint_readdress(struct tow_endpoint *base, struct tow_reader address,
                                      const struct tow_rma_lineup *lineup);

/* The hooks of these names in spi/transport.h. */
void tow_rma_endpoint_disconnect(struct tow_endpoint *base);
void tow_rma_endpoint_leave(struct tow_endpoint *base);
void tow_rma_endpoint_resume(struct tow_endpoint *base, unsigned generation);
tow_status tow_rma_endpoint_attach(struct tow_endpoint *base, struct tow_path *path);

/* The fields of a struct tow_one_sided_ops, but for its `leave_bit`. */
#define TOW_RMA_ONE_SIDED                                                                          \
    .fence = tow_rma_fence, .await_fence = tow_rma_await_fence, .leave = tow_rma_endpoint_leave,   \
    .resume = tow_rma_endpoint_resume, .dismiss = tow_rma_dismiss
