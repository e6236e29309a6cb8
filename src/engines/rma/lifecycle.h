/* The life of a rail's connection. A rail dials when it has an op, and hangs up when the connection
 * fails or stalls, or the peer is retired. Every call is under the worker's lock. */
#pragma once

#include "engines/rma/rail.h"

enum tow_rma_outcome {
    TOW_RMA_QUIET, /* nothing is left to do until an event comes, or the time in `entry.due` */
    TOW_RMA_BUSY,
    TOW_RMA_STUCK, /* the closed connection's requests do not end, so the worker must go */
};

/* Does the rail's share of a round of its worker. Ops that have ended go to `ended`. */
enum tow_rma_outcome tow_rma_rail_tend(struct tow_rma_rail *rail, uint64_t now,
                                       struct tow_chain *ended);

/* Takes a message of the rail's session. */
void tow_rma_rail_receive(struct tow_rma_rail *rail, const struct tow_rma_message *message);

/* Stops an op for which tow_rma_backlog_must_stop() holds. Ops that have ended go to `ended`. */
void tow_rma_rail_stop(struct tow_rma_rail *rail, struct tow_op *op, struct tow_chain *ended);

/* Serves a striper's cut(): fails the rail's ops and closes its connection. Later sessions are of
 * this generation. Ops that end at once go to `ended`. */
void tow_rma_rail_cut(struct tow_rma_rail *rail, uint64_t generation, struct tow_chain *ended);

/* Closes the connection, with no goodbye. Without a `fault`, its ops start again on the next one.
 */
void tow_rma_rail_abandon(struct tow_rma_rail *rail, uint64_t now);
