/* Takes slices from a rail's queues and issues them, up to a bounded amount at a time. */
#pragma once

#include "engines/rma/slots.h"

/* Readies the window for a new connection. tow_rma_slots_close() undoes it. */
tow_status tow_rma_window_open(struct tow_rma_rail *rail);

/* Issues what there is room for, and asks for the leases that are lacking. Returns whether any op
 * had a turn. */
bool tow_rma_window_fill(struct tow_rma_rail *rail);

/* Sizes the slices to come. The rail has just moved, after `silence` nanoseconds. */
void tow_rma_window_pace(struct tow_rma_rail *rail, uint64_t silence);

/* Whether all that was issued has landed. It issues a flush if that is needed to find out. */
bool tow_rma_window_settle(struct tow_rma_rail *rail);
