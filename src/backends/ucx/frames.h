/* Moves host memory in active messages, for a Towline peer that no RDMA transport reaches.
 *
 * There UCX would imitate puts and gets with a message and an answer for each block, check nothing,
 * and abort the target's process if the initiator died before an answer. */
#ifndef TOW_BACKENDS_UCX_FRAMES_H
#define TOW_BACKENDS_UCX_FRAMES_H

#include "backends/ucx/rail.h"

/* Each takes one slot, whose request it is. */
void tow_ucx_frames_put(struct tow_ucx_slot *slot, const struct tow_piece *pieces, size_t count);
void tow_ucx_frames_fetch(struct tow_ucx_slot *slot, const struct tow_piece *pieces, size_t count);
void tow_ucx_frames_flush(struct tow_ucx_slot *slot);

/* Takes DATA, LANDED, PUT_FAILED or FETCH_FAILED. */
void tow_ucx_frames_receive(struct tow_ucx_rail *rail, const struct tow_ucx_message *message);

/* Lets go of the op's memory: what is unsent is voided, and what still comes is dropped. */
void tow_ucx_frames_disown(struct tow_ucx_rail *rail, struct tow_op *op);

/* Ends the slots that wait for an answer, once the session is gone. */
void tow_ucx_frames_give_up(struct tow_ucx_rail *rail);

#endif
