/* Issues a link's puts, gets, flushes and notifications, a bounded amount at a time. An op's
 * `pending` counts the requests that touch its memory; it is `waiting` once it has issued all,
 * and its `state` is NULL once no flush or receipt is owed to it. A notification's `stamp` is its
 * number, once it has been sent; a transfer's is set if fragile memory makes it go in frames. */
#ifndef TOW_BACKENDS_UCX_WINDOW_H
#define TOW_BACKENDS_UCX_WINDOW_H

#include "backends/ucx/rail.h"

bool tow_ucx_window_open(struct tow_ucx_rail *rail);

/* Once UCX has no request of the link's, or its worker is gone. */
void tow_ucx_window_close(struct tow_ucx_rail *rail);

/* Gives ops a turn each while there is room, and says whether any used it. */
bool tow_ucx_window_fill(struct tow_ucx_rail *rail);

/* Sizes the slices to come. The link has just moved, after `silence` nanoseconds. */
void tow_ucx_window_pace(struct tow_ucx_rail *rail, uint64_t silence);

/* Takes a GRANT. */
void tow_ucx_window_answer(struct tow_ucx_rail *rail, const struct tow_ucx_message *message);

/* Whether all that was issued has landed. Flushes if that is what it takes. */
bool tow_ucx_window_settle(struct tow_ucx_rail *rail);

/* Ends a request, and frees its slot. */
void tow_ucx_window_finish(struct tow_ucx_slot *slot, ucs_status_t result);

/* The op waits for its flush no more, and is never taken for done. */
void tow_ucx_window_forget(struct tow_ucx_rail *rail, struct tow_op *op);

#endif
