#include "base/contest.h"

#define LEAD_BYTES TOW_MIB /* still on their way from the lap before, so not timed */
#define LAP_BYTES (3 * TOW_MIB)
#define TRIAL_BYTES TOW_MIB /* the timed part of a lap that goes to the loser */
#define PAUSE_NS (500 * TOW_US)

enum {
    TRY_EVERY = 16
};

void tow_contest_note(struct tow_contest *contest, uint64_t bytes, uint64_t now)
{
    if (now - contest->noted_at > PAUSE_NS)
        contest->bytes = 0;
    contest->noted_at = now;
    if (contest->bytes <= LEAD_BYTES) {
        contest->bytes = tow_min(contest->bytes + bytes, LEAD_BYTES + 1);
        contest->began_at = now;
        return;
    }
    contest->bytes += bytes;
    bool is_trial = contest->laps && contest->laps % TRY_EVERY == 0;
    if (contest->bytes < LEAD_BYTES + (is_trial ? TRIAL_BYTES : LAP_BYTES))
        return;
    uint64_t ns = (now - contest->began_at) * LAP_BYTES / (contest->bytes - LEAD_BYTES);
    uint64_t *known = &contest->lap_ns[contest->choice];
    /* A lap can be slow by chance but never fast by chance, so a faster one counts in full. */
    *known = *known && ns > *known ? (*known + ns) / 2 : ns;
    contest->bytes = 0;
    contest->choice =
        (contest->lap_ns[1] < contest->lap_ns[0]) != (++contest->laps % TRY_EVERY == 0);
}
