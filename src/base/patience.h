/* A timeout that counts only time in which this process could have seen progress.
 *
 * A process that is stopped, or gets no CPU, learns nothing about its peers meanwhile. So whoever
 * waits looks in at least eight times per period, and however late a look comes, it uses up at most
 * a quarter of the period. */
#pragma once

#include "base/util.h"

struct tow_patience {
    uint64_t period, left;
    uint64_t moved_at, looked_at;
};

static inline struct tow_patience tow_patience_start(uint64_t period, uint64_t now)
{
    return (struct tow_patience){period, period, now, now};
}

/* Starts again from `moved_at`, if that is later than the last progress that it knows of. */
static inline void tow_patience_renew(struct tow_patience *patience, uint64_t moved_at)
{
    if (moved_at > patience->moved_at)
        *patience = tow_patience_start(patience->period, moved_at);
}

/* Takes a look, and says whether the time is up. */
static inline bool tow_patience_spent(struct tow_patience *patience, uint64_t now)
{
    if (now > patience->looked_at) {
        uint64_t waited = tow_min(now - patience->looked_at, patience->period / 4 + 1);
        patience->left -= tow_min(waited, patience->left);
        patience->looked_at = now;
    }
    return patience->left == 0;
}

/* When to take the next look. */
static inline uint64_t tow_patience_next(const struct tow_patience *patience)
{
    return patience->looked_at + tow_min(patience->left, patience->period / 8 + 1);
}
