/* The ops of a link. Each is in the one queue that says what it waits for, so that an event finds
 * the ops that it concerns without looking at the others. */
#ifndef TOW_BACKENDS_UCX_QUEUES_H
#define TOW_BACKENDS_UCX_QUEUES_H

#include "spi/transport.h"

struct tow_ucx_rail;

enum tow_ucx_queue {
    TOW_UCX_NOTED,    /* notifications that have been sent, in order of `stamp` */
    TOW_UCX_NOTES,    /* notifications to send */
    TOW_UCX_ISSUED,   /* transfers that only wait for UCX's requests */
    TOW_UCX_ASKING,   /* transfers whose leases the unanswered ASK covers */
    TOW_UCX_BLOCKED,  /* transfers that need another ASK */
    TOW_UCX_READY,    /* transfers that have more to issue */
    TOW_UCX_DRAINING, /* ops that were stopped while UCX has their memory */
    TOW_UCX_OVER,     /* ops that are done, have failed or were stopped, and await collection */
    TOW_UCX_QUEUES
};

/* Whether the op has issued all and heard of all. */
static inline bool tow_ucx_op_done(const struct tow_op *op)
{
    return op->waiting && !op->pending && !op->state;
}

/* Takes a new op. */
void tow_ucx_queues_add(struct tow_ucx_rail *rail, struct tow_op *op);

/* Moves the op to TOW_UCX_OVER if it belongs there, and says whether it does. */
bool tow_ucx_queues_review(struct tow_ucx_rail *rail, struct tow_op *op);

/* Ends the ops that are over, unless UCX still has their memory. */
void tow_ucx_queues_collect(struct tow_ucx_rail *rail, struct tow_chain *ended);

/* Once the connection has gone: fails each op, or readies it to start again on the next. */
void tow_ucx_queues_restart(struct tow_ucx_rail *rail, struct tow_chain *ended);

#endif
