/* A session is what a target knows of one rail's connection. This file serves its frames. */
#pragma once

#include "base/patience.h"
#include "engines/rma/history.h"
#include "engines/rma/leases.h"
#include "engines/rma/parcel.h"
#include "engines/rma/stages.h"
#include "engines/rma/worker.h"
#include "schedule/link.h"

/* See docks.h. */
struct tow_rma_dock {
    struct tow_rma_stage *stage; /* NULL while it is empty */
    bool is_for_writing;
    uint32_t owes;          /* the verb to answer with when the stage's copies have ended, or 0 */
    struct tow_fault fault; /* of those copies */
};

struct tow_rma_session {
    struct tow_range by_id, by_initiator; /* in the target's two indexes */
    struct tow_chain *needy;              /* the target's list of sessions to welcome or to end */
    struct tow_chain in_needy;
    struct tow_rma_worker *worker; /* that its greeting came to */
    struct tow_rma_connection connection;
    bool paired; /* it has been welcomed, and has taken its connection over */
    bool over;   /* it is about to be ended, and takes no more messages */
    bool has_said_goodbye;
    bool counted; /* among the agent's connections; if not, it lasts only to be turned away */

    uint64_t initiator;  /* that agent's incarnation */
    unsigned generation; /* see TOW_GENERATIONS */
    uint64_t replaces;   /* the id of the session that this one ends, or 0 */
    void *arrived_on;    /* the greeting's `reply` */
    uint32_t notes_lost; /* the highest count of timed-out batches that a NOTIFY has carried */
    struct tow_rma_history history;
    struct tow_rma_borrower borrower;
    struct tow_served *served;

    /* If it serves a striper. */
    bool is_striped;
    struct tow_rma_origin origin;
    uint64_t
        floors[TOW_LINKS_MAX + 1]; /* by link: the generations that its errands have dismissed */

    uint64_t frames;          /* how many PUTs and FLUSHes have arrived */
    uint64_t highest_frame;   /* the highest number among them */
    bool flush_wanted;        /* a FLUSH has not been answered */
    uint64_t answered_at;     /* when it last sent LANDED */
    struct tow_chain parcels; /* its DATA frames that have yet to be sent */

    struct tow_rma_dock docks[TOW_RMA_STAGES_MAX];
    struct tow_chain in_owing; /* in the target's list, while a dock owes an answer */

    struct tow_chain in_vigil;
    struct tow_patience patience; /* while it owes its leases; see vigil.h */

    size_t address_size;
    uint8_t address[]; /* of the initiator's worker */
};

/* The session with this id in a target's index, or NULL. */
struct tow_rma_session *tow_rma_session_find(const struct tow_ranges *sessions, uint64_t id);

/* The session takes no more messages, and the target ends it in this round. */
void tow_rma_session_end_soon(struct tow_rma_session *session);

/* Answers a message. If `status` is a failure, the answer carries this thread's last error. */
void tow_rma_answer(struct tow_rma_worker *worker, const struct tow_rma_message *message,
                    enum tow_rma_verb verb, tow_status status);

/* Carries out a PUT, FLUSH or FETCH. The caller answers a failure with a REFUSAL. */
tow_status tow_rma_session_serve(struct tow_rma_worker *worker, struct tow_rma_leases *leases,
                                 struct tow_rma_session *session,
                                 const struct tow_rma_message *message);
