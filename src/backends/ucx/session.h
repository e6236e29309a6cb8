/* What a target knows of one initiator's connection. */
#ifndef TOW_BACKENDS_UCX_SESSION_H
#define TOW_BACKENDS_UCX_SESSION_H

#include "backends/ucx/target.h"

struct tow_ucx_session {
    struct tow_ucx_target *target;
    struct tow_range by_id, by_initiator;
    struct tow_chain in_needy;
    struct tow_ucx_watch watch;
    bool paired;  /* it counts among the target's `endpoints` */
    bool over;    /* the initiator has said goodbye */
    bool counted; /* among the agent's connections; if not, it lasts only to be turned away */
    uint64_t initiator, replaces;
    uint32_t notes_lost;
    uintptr_t arrived_on; /* UCX may free that endpoint at any time, so it is only compared */
    struct tow_ucx_history history;
    struct tow_ucx_borrower borrower;

    uint64_t frames, highest_frame;
    bool flush_wanted;
    uint64_t answered_at;     /* when it last sent LANDED */
    struct tow_chain parcels; /* its frames that UCX has yet to send */

    uint8_t address[];
};

/* Carries out a PUT, FLUSH or FETCH. */
tow_status tow_ucx_session_serve(struct tow_ucx_target *target, struct tow_ucx_session *session,
                                 const struct tow_ucx_message *message);

#endif
