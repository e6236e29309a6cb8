/* The ucx backend's state for one peer. These are the hooks of spi/transport.h. */
#pragma once

#include "spi/transport.h"

tow_status tow_ucx_endpoint_connect(void *instance, const struct tow_identity *peer,
                                    struct tow_reader address, struct tow_endpoint **out);
tow_status tow_ucx_endpoint_readdress(void *instance, struct tow_endpoint *base,
                                      struct tow_reader address);
void tow_ucx_endpoint_disconnect(struct tow_endpoint *base);
void tow_ucx_endpoint_leave(struct tow_endpoint *base);
void tow_ucx_endpoint_resume(struct tow_endpoint *base, unsigned generation);
tow_status tow_ucx_endpoint_attach(struct tow_endpoint *base, struct tow_path *path);
