/* The lifetime of an agent, which all its parts share: whether it is open, which calls are inside
 * it, and how their threads sleep. */
#pragma once

#include "base/error.h"
#include "base/os.h"
#include "base/wakeup.h"

struct tow_lifetime {
    struct tow_ref ref; /* keeps the agent, and so every part of it, allocated */
    const char *name;
    unsigned fork_count;
    atomic_bool closed;
    atomic_uint callers;
    struct tow_wakeup wakeup;
};

/* Whether this is the child of a fork. There the agent's threads are gone, and its locks may be
 * held for ever. */
static inline bool tow_lifetime_inherited(const struct tow_lifetime *lifetime)
{
    return lifetime->fork_count != tow_fork_count();
}

static inline tow_status tow_lifetime_fail(const struct tow_lifetime *lifetime)
{
    return tow_fail(TOW_ERR_CLOSED, "agent \"%s\" %s", lifetime->name,
                    tow_lifetime_inherited(lifetime) ? "belongs to the parent process"
                                                     : "is closed");
}

static inline void tow_lifetime_leave(struct tow_lifetime *lifetime)
{
    lifetime->callers--;
}

/* Begins a call, unless the agent is closed. Closing waits until each such call has left. */
static inline tow_status tow_lifetime_enter(struct tow_lifetime *lifetime)
{
    lifetime->callers++;
    if (!lifetime->closed && !tow_lifetime_inherited(lifetime))
        return TOW_OK;
    tow_lifetime_leave(lifetime);
    return tow_lifetime_fail(lifetime);
}
