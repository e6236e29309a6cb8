/* How fast one link is, and so how many bytes keep it busy. More than that would only wait in
 * buffers, where nothing can pass them and where a failure of the link would catch them. */
#pragma once

#include "base/util.h"

/* The most bytes in a share that times a round trip, and the least in any share of a large op. */
#define TOW_TIMING_BYTES (16 * TOW_KIB)

struct tow_pace {
    double rate;         /* bytes per nanosecond; 0 until it has been measured */
    uint64_t round_trip; /* the shortest of `trips`; 0 until there is one */
    uint64_t window;     /* the most bytes to have under way */

    uint64_t trips[4], trip_count;
    uint64_t timed_at; /* when it last had the chance to time a round trip */

    /* The current sample of the rate counts only the time in which the link has work. */
    uint64_t sampled_bytes, sampled_ns, counted_at;
    bool is_strained; /* the link has had more work than it could take at once */
};

/* Forgets all that has been measured. */
void tow_pace_init(struct tow_pace *pace);

/* The link has been idle, and has work again. */
static inline void tow_pace_resume(struct tow_pace *pace, uint64_t now)
{
    pace->counted_at = now + pace->round_trip;
}

/* The link has moved `bytes`, which are of a small op or not. */
void tow_pace_count(struct tow_pace *pace, uint64_t bytes, bool is_small, uint64_t now);

/* A round trip can only be timed on an idle link. Returns whether the link is now to run empty for
 * that, so that a path which has become longer gets a larger window. */
bool tow_pace_wants_timing(const struct tow_pace *pace, uint64_t now);

/* An idle link has moved at most TOW_TIMING_BYTES in this time. */
void tow_pace_time_trip(struct tow_pace *pace, uint64_t took);

/* The most bytes to give the link at once. */
uint64_t tow_pace_share(const struct tow_pace *pace);
