/* A worker that starts transfers, and its links. It opens with the first op. */
#ifndef TOW_BACKENDS_UCX_INITIATOR_H
#define TOW_BACKENDS_UCX_INITIATOR_H

#include "backends/ucx/rail.h"

struct tow_ucx_initiator {
    struct tow_ucx_worker worker;
    _Atomic uint64_t opened_at; /* when the worker was made; TOW_NEVER while that goes on */

    /* Under the worker's lock. A link rests until an event or its time rouses it. */
    struct tow_chain active, resting;
    struct tow_ranges sessions;
    struct tow_ranges timers; /* resting links, by when they are due */
    unsigned polling;         /* links with requests that UCX has not finished */
    bool has_roused;          /* a link, since the round began */

    /* Posting takes only this, since the worker's lock is held for whole rounds. */
    pthread_mutex_t mail_lock;
    struct tow_chain mail; /* links that have news */
    atomic_bool has_mail;
    bool closed;
};

void tow_ucx_initiator_init(struct tow_ucx_initiator *initiator, struct tow_ucx_context *context);

/* Makes the worker, unless it exists. */
tow_status tow_ucx_initiator_open(struct tow_ucx_initiator *initiator);

/* After the loop has stopped. */
void tow_ucx_initiator_close(struct tow_ucx_initiator *initiator);

/* Without the worker's lock. `op` is NULL to have the link looked at. */
void tow_ucx_initiator_post(struct tow_ucx_rail *rail, struct tow_op *op);

/* Without the worker's lock. The carrier's stop(), for an op whose holder was this link. */
void tow_ucx_initiator_stop(struct tow_ucx_rail *rail, struct tow_op *op);

/* Has the link tended in the next round. */
void tow_ucx_initiator_rouse(struct tow_ucx_rail *rail);

/* The last resort for requests that UCX does not end: abandons every link and the worker. */
void tow_ucx_initiator_reset(struct tow_ucx_initiator *initiator, uint64_t now);

#endif
