/* A worker that starts transfers, and its rails. The worker is opened for the first op. */
#pragma once

#include "engines/rma/rail.h"

struct tow_rma_initiator {
    struct tow_rma_worker worker;
    struct tow_rma_agenda agenda;

    /* Under the worker's lock. */
    struct tow_ranges sessions; /* the connected rails, by their session's id */
    unsigned polling;           /* rails with requests that the library has not finished */
};

void tow_rma_initiator_init(struct tow_rma_initiator *initiator, struct tow_rma_context *context);

/* Call after the loop has stopped and every peer has been disconnected, so that only errands are
 * left. */
void tow_rma_initiator_close(struct tow_rma_initiator *initiator);

/* Sets up a rail of this initiator. `owner` keeps the rail and `far` allocated. */
void tow_rma_initiator_add(struct tow_rma_initiator *initiator, struct tow_rma_rail *rail,
                           const struct tow_rma_far_end *far, struct tow_ref *owner);

/* Has the rail tended soon. It does not take the worker's lock. */
void tow_rma_initiator_post(struct tow_rma_rail *rail);

/* The carrier's stop() for one rail. It takes the worker's lock only if the rail has the op. */
void tow_rma_initiator_stop(struct tow_rma_rail *rail, struct tow_op *op);

/* Takes the worker's lock for tow_rma_rail_cut(), and completes the ops that end at once. */
void tow_rma_initiator_cut(struct tow_rma_rail *rail, uint64_t generation);
