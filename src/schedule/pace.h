/* How fast one link is, and so how many bytes keep it busy. More than that would only wait in
 * buffers, where nothing can pass them and where a failure of the link would catch them. */
#pragma once

#include "base/util.h"

struct tow_pace {
    double rate;         /* bytes per nanosecond; 0 until it has been measured */
    uint64_t round_trip; /* the shortest that has been seen; 0 until then */
    uint64_t window;     /* the most bytes to have under way */

    /* The current sample counts only the time in which the link has work. */
    uint64_t sampled_bytes, sampled_ns, counted_at;
    bool is_strained; /* the link has had more work than it could take at once */
};

/* Forgets all that has been measured. */
void tow_pace_init(struct tow_pace *pace);

/* The link has been idle, and has work again. */
static inline void tow_pace_resume(struct tow_pace *pace, uint64_t now)
{
    pace->counted_at = now;
}

/* The link has moved `bytes`, which it was given at `started_at`. */
void tow_pace_count(struct tow_pace *pace, uint64_t bytes, uint64_t started_at, uint64_t now);

/* The most bytes to give the link at once. */
uint64_t tow_pace_share(const struct tow_pace *pace);

/* In nanoseconds: how long the link should take for `bytes`, with one round trip. */
double tow_pace_time(const struct tow_pace *pace, uint64_t bytes);
