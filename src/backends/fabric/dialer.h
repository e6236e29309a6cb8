/* Circuits as the engine's connections, so an `ep` is a circuit. These are the hooks of the same
 * names in engines/rma/driver.h. */
#pragma once

#include "engines/rma/parcel.h"

bool tow_fabric_address_is_whole(struct tow_reader address);
tow_status tow_fabric_connect(struct tow_rma_worker *base, struct tow_reader address,
                              struct tow_rma_connection *connection);
bool tow_fabric_accept(struct tow_rma_worker *base, void *arrived_on, struct tow_reader address,
                       struct tow_rma_connection *connection);
void tow_fabric_disconnect(struct tow_rma_worker *base, struct tow_rma_connection *connection,
                           enum tow_rma_parting how);
void tow_fabric_nudge(struct tow_rma_worker *base, void *ep);
tow_status tow_fabric_send(struct tow_rma_worker *base, void *ep, struct tow_rma_parcel *parcel);
