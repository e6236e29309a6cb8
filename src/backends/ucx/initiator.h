/* A worker that starts transfers, and its rails. Its UCP worker is made for the first op. */
#pragma once

#include "backends/ucx/rail.h"

struct tow_ucx_initiator {
    struct tow_ucx_worker worker;
    struct tow_rma_agenda agenda;

    /* Under the worker's lock. */
    struct tow_ranges sessions; /* the connected rails, by their session's id */
    unsigned polling;           /* rails with requests that UCX has not finished */
};

void tow_ucx_initiator_init(struct tow_ucx_initiator *initiator, struct tow_ucx_context *context);

/* Call after the loop has stopped and every peer has been disconnected, so that only errands are
 * left. */
void tow_ucx_initiator_close(struct tow_ucx_initiator *initiator);

/* Sets up a rail of this initiator. `owner` keeps the rail and `far` allocated. */
void tow_ucx_initiator_add(struct tow_ucx_initiator *initiator, struct tow_ucx_rail *rail,
                           const struct tow_ucx_far_end *far, struct tow_ref *owner);

/* Has the rail tended soon. It does not take the worker's lock. */
void tow_ucx_initiator_post(struct tow_ucx_rail *rail);

/* The carrier's stop() for one rail. It takes the worker's lock only if the rail has the op. */
void tow_ucx_initiator_stop(struct tow_ucx_rail *rail, struct tow_op *op);

/* Takes the worker's lock for tow_ucx_rail_cut(), and completes the ops that end at once. */
void tow_ucx_initiator_cut(struct tow_ucx_rail *rail, uint64_t generation);
