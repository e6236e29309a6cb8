/* Tells sleeping callers, and the agent's descriptor, that something has happened. */
#pragma once

#include "base/util.h"

struct tow_wakeup {
    atomic_uint changes, sleepers;
    atomic_bool armed; /* the descriptor has been cleared since it was last written */
    int fd;
};

/* The owner closes `fd`. */
tow_status tow_wakeup_init(struct tow_wakeup *wakeup);

/* Wakes the sleepers. Call it after the change that they wait for is visible. */
void tow_wakeup_raise(struct tow_wakeup *wakeup);
/* Makes the descriptor unreadable until the next raise. */
void tow_wakeup_clear_fd(struct tow_wakeup *wakeup);

/* Sleeps until `ready` is true, and returns false if `deadline` comes first. */
bool tow_wakeup_wait(struct tow_wakeup *wakeup, bool (*ready)(void *), void *arg,
                     uint64_t deadline);

/* The same, but any raise ends it. */
void tow_wakeup_nap(struct tow_wakeup *wakeup, bool (*ready)(void *), void *arg, uint64_t deadline);
