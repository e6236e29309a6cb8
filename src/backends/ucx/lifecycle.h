/* The life of a rail's connection. A rail dials when it has an op, and hangs up when the connection
 * fails or stalls, or the peer is retired. Every call is under the worker's lock. */
#pragma once

#include "backends/ucx/rail.h"

enum tow_ucx_outcome {
    TOW_UCX_QUIET, /* nothing is left to do until an event comes, or the time in `entry.due` */
    TOW_UCX_BUSY,
    TOW_UCX_STUCK, /* UCX does not end the closed endpoint's requests, so the worker must go */
};

/* Does the rail's share of a round of its worker. Ops that have ended go to `ended`. */
enum tow_ucx_outcome tow_ucx_rail_tend(struct tow_ucx_rail *rail, uint64_t now,
                                       struct tow_chain *ended);

/* Takes a message of the rail's session. */
void tow_ucx_rail_receive(struct tow_ucx_rail *rail, const struct tow_ucx_message *message);

/* Stops an op for which tow_rma_backlog_must_stop() holds. Ops that have ended go to `ended`. */
void tow_ucx_rail_stop(struct tow_ucx_rail *rail, struct tow_op *op, struct tow_chain *ended);

/* Serves a striper's cut(): fails the rail's ops and closes its endpoint. Later sessions are of
 * this generation. Ops that end at once go to `ended`. */
void tow_ucx_rail_cut(struct tow_ucx_rail *rail, uint64_t generation, struct tow_chain *ended);

/* Closes the endpoint, with no goodbye. Without a `fault`, its ops start again on the next one. */
void tow_ucx_rail_abandon(struct tow_ucx_rail *rail, uint64_t now);
