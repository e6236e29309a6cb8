/* Finds the faster of two ways to move a stream of bytes while it moves, and follows when that
 * changes. The stream is timed in laps, and now and then a lap goes to the loser. */
#pragma once

#include "base/util.h"

/* Starts zeroed. */
struct tow_contest {
    bool choice; /* the way to take now */
    unsigned laps;
    uint64_t lap_ns[2]; /* 0 if unknown */
    uint64_t began_at, noted_at, bytes;
};

/* After `bytes` have moved, at `now`. */
void tow_contest_note(struct tow_contest *contest, uint64_t bytes, uint64_t now);
