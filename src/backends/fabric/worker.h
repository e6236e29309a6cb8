/* The hooks of these names in engines/rma/driver.h. An `ep` is a circuit. */
#pragma once

#include "engines/rma/parcel.h"

tow_status tow_fabric_worker_open(struct tow_rma_worker *base);
void tow_fabric_worker_close(struct tow_rma_worker *base);
bool tow_fabric_worker_progress(struct tow_rma_worker *base);
bool tow_fabric_worker_tend(struct tow_rma_worker *base);
bool tow_fabric_worker_await(struct tow_rma_worker *base, uint64_t now, uint64_t *due);
bool tow_fabric_worker_is_sending(const struct tow_rma_worker *base);

bool tow_fabric_address_is_whole(struct tow_reader address);
tow_status tow_fabric_connect(struct tow_rma_worker *base, struct tow_reader address,
                              struct tow_rma_connection *connection);
bool tow_fabric_accept(struct tow_rma_worker *base, void *arrived_on, struct tow_reader address,
                       struct tow_rma_connection *connection);
void tow_fabric_disconnect(struct tow_rma_worker *base, struct tow_rma_connection *connection,
                           enum tow_rma_parting how);
void tow_fabric_nudge(struct tow_rma_worker *base, void *ep);
tow_status tow_fabric_send(struct tow_rma_worker *base, void *ep, struct tow_rma_parcel *parcel);
