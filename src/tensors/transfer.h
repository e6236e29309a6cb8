/* transfer.c has the public calls that take a transfer, and this one. */
#pragma once

#include "tensors/order.h"

/* Plans an order, which it takes over even if it fails. */
tow_status tow_transfer_of(struct tow_order *order, tow_transfer **transfer);
