/* How an owner stops the earlier requests of one peer.
 *
 * Fences are numbered by their owner. Each access names the last fence that its request is known to
 * come after, and is refused if the peer has a later one. The refusal says how old that fence is,
 * so the initiator can tell whether it posted the request afterwards, and if so starts it again.
 * No connection is lost, and the two clocks need not agree. */
#pragma once

#include "base/error.h"

/* The number of a fence that stops later requests too. */
#define TOW_FENCE_HELD UINT64_MAX

struct tow_fence {
    uint64_t number; /* 0 for none */
    uint64_t at;     /* on this process's clock; for a peer's fence, the latest that it can be */
};

/* Whether fence `number` refuses a request that is known to come after fence `after`. */
static inline bool tow_fence_stops(uint64_t number, uint64_t after)
{
    return number > after || number == TOW_FENCE_HELD;
}

static inline uint64_t tow_fence_age(struct tow_fence fence)
{
    return tow_now() - fence.at;
}

static inline tow_status tow_fail_fenced(void)
{
    return tow_fail(TOW_ERR_FENCED, "the peer has fenced this agent off");
}

/* The fence in a refusal that has just arrived. The owner's clock may run a thousandth faster than
 * ours. */
static inline struct tow_fence tow_fence_heard(uint64_t number, uint64_t age)
{
    uint64_t now = tow_now();
    return (struct tow_fence){number, now - tow_min(age - age / 1000, now)};
}
