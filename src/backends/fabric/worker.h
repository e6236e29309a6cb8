/* A NIC's worker. These are the hooks of the same names in engines/rma/driver.h. */
#pragma once

#include "engines/rma/parcel.h"

tow_status tow_fabric_worker_open(struct tow_rma_worker *base);
void tow_fabric_worker_close(struct tow_rma_worker *base);
bool tow_fabric_worker_progress(struct tow_rma_worker *base);
bool tow_fabric_worker_tend(struct tow_rma_worker *base);
bool tow_fabric_worker_await(struct tow_rma_worker *base, uint64_t now, uint64_t *due);
bool tow_fabric_worker_is_sending(const struct tow_rma_worker *base);
