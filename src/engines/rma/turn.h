/* A turn is the slice that an op is about to give, with the way that it is to go. */
#pragma once

#include "engines/rma/rail.h"

struct tow_rma_turn {
    struct tow_op *op;
    size_t count;
    struct tow_piece pieces[TOW_RMA_SPANS_MAX];
    void *rkeys[TOW_RMA_SPANS_MAX]; /* unless it goes in frames, or `stages_remote` */
    bool in_frames;
    bool remote_is_fragile;
    bool lacks_key;    /* the far end has not registered some of the remote memory */
    bool needs_frames; /* it is not `in_frames`, but only frames can move it safely */
    bool stages_local, stages_remote; /* that side is GPU memory, which the NIC cannot reach */
};

/* Given `op`, `count` and `pieces`, fills in the rest and checks that the op may use that memory.
 * TOW_PENDING if it needs a lease first. With a failure it sets the op's `retry`. */
tow_status tow_rma_turn_plan(struct tow_rma_rail *rail, struct tow_rma_turn *turn);
