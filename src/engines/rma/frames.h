/* Moves host memory in messages, where puts and gets would be unsafe or have no key.
 *
 * Without RDMA, UCX would imitate puts and gets with a message and an answer for each block. It
 * would check nothing, and abort the target's process if the initiator died before an answer. */
#pragma once

#include "engines/rma/slots.h"

/* Sends the pieces as PUT frames, each with a hold on the slot. If their memory cannot be read,
 * that is recorded in the slot's op. */
void tow_rma_frames_put(struct tow_rma_slot *slot, const struct tow_piece *pieces, size_t count);

/* Sends a FETCH for the pieces, and holds the slot until their bytes have arrived. */
void tow_rma_frames_fetch(struct tow_rma_slot *slot, const struct tow_piece *pieces, size_t count);

/* Sends a FLUSH in a slot of its own. `op` and `more` are as for tow_rma_slot_take(). */
void tow_rma_frames_flush(struct tow_rma_rail *rail, struct tow_op *op, bool more);

/* Takes DATA, LANDED, PUT_FAILED or FETCH_FAILED. */
void tow_rma_frames_receive(struct tow_rma_rail *rail, const struct tow_rma_message *message);
