/* The minder looks after a wire client's TCP connections while the client has ops, so that only a
 * peer that makes no progress times out.
 *
 * On a slow link a slice may wait in the socket for longer than the timeout. So the minder counts
 * the other host's acknowledgements of that slice as progress.
 *
 * After a link has been down, TCP sleeps for up to as long again before it retries, and after an
 * address has gone it never gets through. So while a lane is silent, the minder dials a trial
 * connection, called the scout. If the scout gets through and the lane stays silent, the client
 * reconnects. */
#pragma once

#include "engines/wire/dialer.h"

struct tow_wire_client;

struct tow_minder {
    struct tow_task task;
    void (*reconnect)(struct tow_wire_client *client);
    atomic_bool awake;
    atomic_uint reconnections; /* since a slice was last answered */

    /* Only the minder's task uses these. */
    struct tow_dialer *scout;
    uint64_t scout_at;     /* no scout starts before this */
    uint64_t reconnect_at; /* TOW_NEVER until a scout has got through */
};

/* Sets up the `minder` field of a wire client. `reconnect` replaces that client's connections. */
void tow_minder_init(struct tow_minder *minder, struct tow_loop *loop, struct tow_ref *owner,
                     void (*reconnect)(struct tow_wire_client *));

/* Closes the scout, if there is one. */
void tow_minder_destroy(struct tow_minder *minder);

/* Starts the minder if it sleeps. Call it when the client has taken an op. */
static inline void tow_minder_rouse(struct tow_minder *minder)
{
    if (!minder->awake && !atomic_exchange(&minder->awake, true))
        tow_task_defer(&minder->task);
}

/* Allows reconnections again. Call it when the client has had an answer, or has failed its ops. */
static inline void tow_minder_reassure(struct tow_minder *minder)
{
    if (minder->reconnections)
        minder->reconnections = 0;
}
