/* A slot follows one slice of an op, or one flush, from its issue until it is over. To the op's
 * queue, a flush is one more slice. So a WRITE ends only when its bytes have landed. */
#pragma once

#include "engines/rma/rail.h"

enum {
    TOW_RMA_REQUESTS_MAX = 512, /* bounds a rail's `requests`, and also its `accesses` */
    TOW_RMA_NOTES_MAX = 256,
    TOW_RMA_SLOTS = TOW_RMA_REQUESTS_MAX + TOW_RMA_NOTES_MAX
};

enum tow_rma_slot_kind {
    TOW_RMA_FREE,

    /* The library ends these. */
    TOW_RMA_ACCESSES, /* puts or gets, which cannot let go of an op's memory */
    TOW_RMA_HAUL,     /* the same, with GPU copies and answers before or after; see hauls.h */
    TOW_RMA_EP_FLUSH,
    TOW_RMA_PUT_FRAMES,

    /* The peer's answer ends these. */
    TOW_RMA_FLUSH_FRAME,
    TOW_RMA_FETCH_FRAME,
    TOW_RMA_NOTE, /* a batch of notifications to a Towline peer, or any ping */
};

struct tow_rma_slot {
    struct tow_rma_rail *rail;
    struct tow_op *op;     /* NULL if no op waits for it */
    struct tow_chain node; /* in the rail's `free_slots` or `busy_slots` */
    enum tow_rma_slot_kind kind;
    unsigned holds;    /* it is over when the last is released */
    tow_status result; /* a failure that one of them was released with */
    uint64_t bytes;
    uint64_t number;          /* of a FLUSH, or of a batch of notifications */
    struct tow_chain parcels; /* the PUT frames that the driver may still read */

    /* For a FETCH. */
    struct tow_rma_part *parts; /* where its bytes go */
    uint64_t lacking;           /* how many have yet to arrive */
    bool fragile;               /* some of `parts` are fragile memory */
};

static inline struct tow_rma_slot *tow_rma_slot_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_rma_slot, node);
}

/* Allocates the slots for a new connection. */
tow_status tow_rma_slots_open(struct tow_rma_rail *rail);

/* The session is gone. Gives back as lost every slice but those with a request of the library's. */
void tow_rma_slots_give_up(struct tow_rma_rail *rail);

/* Frees the slots, once the library has no request of the rail's or the worker has been destroyed.
 * Slices that are left go back as lost. It may be called again. */
void tow_rma_slots_close(struct tow_rma_rail *rail);

/* Takes a free slot, with one hold. If `op` is given, this issues a slice of it, and `more` says
 * whether the op has further slices to give. */
struct tow_rma_slot *tow_rma_slot_take(struct tow_rma_rail *rail, enum tow_rma_slot_kind kind,
                                       struct tow_op *op, uint64_t bytes, bool more);

/* Releases one hold. A failure fails the rail, with this thread's last error, and the slice goes
 * back as lost. */
void tow_rma_slot_release(struct tow_rma_slot *slot, tow_status result);

/* Stops an op that has failed or has been told to end. Its unsent frames are voided, and answers to
 * it are dropped. It ends at once, unless it has puts, gets or hauls under way. */
void tow_rma_slots_stop(struct tow_rma_rail *rail, struct tow_op *op);
