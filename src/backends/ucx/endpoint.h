/* How the ucx backend reaches one peer. */
#pragma once

#include "engines/rma/endpoint.h"

/* The hooks of these names in spi/transport.h. */
tow_status tow_ucx_endpoint_connect(void *instance, const struct tow_identity *peer,
                                    struct tow_reader address, struct tow_endpoint **out);
tow_status tow_ucx_endpoint_readdress(void *instance, struct tow_endpoint *endpoint,
                                      struct tow_reader address);

/* The driver's judge(). */
void tow_ucx_judge(const struct tow_rma_core *core, struct tow_reader address,
                   struct tow_rma_far_end *far);
