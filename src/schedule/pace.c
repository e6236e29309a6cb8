#include "schedule/pace.h"

/* A window holds two round trips, and this much more for the moments in which either end's threads
 * do not run. */
#define SLACK_NS (8 * TOW_MS)

#define WINDOW_FIRST (256 * TOW_KIB)
#define WINDOW_LEAST (4 * TOW_TIMING_BYTES)
#define WINDOW_MOST (256 * TOW_MIB)
#define SHARE_MOST (4 * TOW_MIB)

/* A timing leaves the link idle for a round trip, so that many must pass between two timings. */
#define TIMING_EVERY_NS (500 * TOW_MS)
#define TIMING_EVERY_TRIPS 50

void tow_pace_init(struct tow_pace *pace)
{
    *pace = (struct tow_pace){.window = WINDOW_FIRST};
}

static uint64_t depth_of(const struct tow_pace *pace)
{
    return 2 * pace->round_trip + SLACK_NS;
}

/* The window at most doubles, since a burst that a shaper lets through looks like a fast link. */
static void end_sample(struct tow_pace *pace)
{
    double sample = (double)pace->sampled_bytes / (double)pace->sampled_ns;
    bool has_changed = sample > 2 * pace->rate || sample < pace->rate / 2;
    pace->rate = has_changed ? sample : pace->rate + (sample - pace->rate) / 4;
    uint64_t enough = tow_max((uint64_t)(pace->rate * (double)depth_of(pace)), WINDOW_LEAST);
    if (pace->is_strained)
        pace->window = tow_min(enough, tow_min(2 * pace->window, WINDOW_MOST));
    pace->sampled_bytes = pace->sampled_ns = 0;
    pace->is_strained = false;
}

/* Small ops that come one by one show the round trip, and not the rate. */
void tow_pace_count(struct tow_pace *pace, uint64_t bytes, bool is_small, uint64_t now)
{
    uint64_t took = now - tow_min(now, pace->counted_at);
    pace->counted_at = now;
    if (is_small && !pace->is_strained)
        return;
    pace->sampled_bytes += bytes;
    pace->sampled_ns += took;
    bool is_full = pace->sampled_bytes >= pace->window || pace->sampled_ns >= 4 * depth_of(pace);
    if (is_full && pace->sampled_bytes && pace->sampled_ns)
        end_sample(pace);
}

bool tow_pace_wants_timing(const struct tow_pace *pace, uint64_t now)
{
    return now > pace->timed_at + TIMING_EVERY_NS + TIMING_EVERY_TRIPS * pace->round_trip;
}

void tow_pace_time_trip(struct tow_pace *pace, uint64_t took)
{
    pace->trips[pace->trip_count++ % TOW_COUNT(pace->trips)] = pace->round_trip = took;
    for (size_t i = 0; i < tow_min(pace->trip_count, TOW_COUNT(pace->trips)); i++)
        pace->round_trip = tow_min(pace->round_trip, pace->trips[i]);
}

uint64_t tow_pace_share(const struct tow_pace *pace)
{
    return tow_min(pace->window / 4, SHARE_MOST);
}
