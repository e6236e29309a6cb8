/* What a target knows of one initiator's connection. */
#ifndef TOW_BACKENDS_UCX_SESSION_H
#define TOW_BACKENDS_UCX_SESSION_H

#include "backends/ucx/target.h"

struct tow_ucx_session {
    struct tow_range by_id;
    size_t seat;
    struct tow_ucx_watch watch;
    bool over;
    bool counted; /* among the agent's connections; if not, it lasts only to be turned away */
    uint64_t returns;
    uint64_t initiator, replaces;
    uint32_t notes_lost;
    uintptr_t arrived_on; /* UCX may free that endpoint at any time, so it is only compared */
    char name[TOW_NAME_MAX + 1];

    uint64_t frames, highest_frame;
    bool flush_wanted;

    /* Under the target's `leases_lock`. */
    uint64_t lease;
    bool borrows; /* something has been lent under `lease` */
    bool fenced;  /* and a fence waits for it */
    bool recall_wanted, recalled;

    uint8_t address[];
};

/* Carries out a PUT, FLUSH or FETCH. */
tow_status tow_ucx_session_serve(struct tow_ucx_target *target, struct tow_ucx_session *session,
                                 const struct tow_ucx_message *message);

#endif
