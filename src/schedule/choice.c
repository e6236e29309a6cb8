/* Chooses a share's link and size, so that all links finish the work that waits at the same time. A
 * link that would finish even one share later than that gets none. */
#include "schedule/share.h"

#include <math.h>

/* A share that takes less time than this costs more to hand over than it gains. */
#define SHARE_LEAST_NS (100 * TOW_US)

/* A link that has been passed over for so long is measured anew. If that is for a round trip which
 * has been timed only once or twice, a pause of either process may be to blame, so it is sooner. */
#define STALE_NS (10000 * TOW_MS)
#define DOUBTED_NS (500 * TOW_MS)

/* What the links that may take an op have in common. */
struct field {
    uint64_t links;    /* bits by number */
    double best_rate;  /* stands in for a rate that has not been measured */
    double total_rate; /* of all of them */
    double horizon;    /* the nanoseconds that they need together, for their load and the queue's */
};

static uint64_t load_of(const struct tow_link *link)
{
    return link->load[0] + link->load[1];
}

static double rate_of(const struct field *field, const struct tow_link *link)
{
    return link->pace.rate > 0 ? link->pace.rate : field->best_rate;
}

/* In nanoseconds: when the link would be done with `bytes` more. */
static double time_for(const struct field *field, const struct tow_link *link, uint64_t bytes)
{
    return (double)link->pace.round_trip + (double)(load_of(link) + bytes) / rate_of(field, link);
}

/* Of two links that would be done at about the same time, the one near the memory is preferred. */
static double cost_of(const struct field *field, const struct tow_link *link,
                      const struct tow_op *op, uint64_t bytes)
{
    static const double weights[] = {[TOW_BESIDE] = 1, [TOW_NEAR] = 2, [TOW_FAR] = 6};
    enum tow_distance distance = op->plan ? tow_distance_between(link->spot, op->state) : TOW_NEAR;
    return time_for(field, link, bytes) * weights[distance];
}

/* A link's carrier keeps its own later ops behind bytes that may still land, but no other can. */
static uint64_t links_for(struct tow_striper *striper, const struct tow_op *op)
{
    uint64_t links = striper->working, unsettled = striper->unsettled, trusted = 0;
    if (tow_striper_has_links_up(striper))
        links &= ~UINT64_C(1);
    if (striper->ops->best_fitting && op->plan && tow_striper_has_links_up(striper))
        links = striper->ops->best_fitting(striper, op, links);
    if (unsettled)
        return unsettled & (unsettled - 1) ? 0 : links & unsettled;
    for (uint64_t rest = links; rest; rest &= rest - 1)
        trusted |= tow_links_first(striper, rest)->is_suspect
                       ? 0
                       : tow_link_bit(tow_links_first(striper, rest));
    return trusted ? trusted : links;
}

static struct field field_for(struct tow_striper *striper, const struct tow_op *op)
{
    struct field field = {links_for(striper, op)};
    uint64_t bytes = striper->uncut_bytes[op->rank], round_trip = TOW_NEVER;
    for (uint64_t rest = field.links; rest; rest &= rest - 1) {
        const struct tow_link *link = tow_links_first(striper, rest);
        field.best_rate = link->pace.rate > field.best_rate ? link->pace.rate : field.best_rate;
        round_trip = tow_min(round_trip, link->pace.round_trip);
        bytes += load_of(link);
    }
    field.best_rate = field.best_rate > 0 ? field.best_rate : 1;
    for (uint64_t rest = field.links; rest; rest &= rest - 1)
        field.total_rate += rate_of(&field, tow_links_first(striper, rest));
    field.horizon = field.links ? (double)round_trip + (double)bytes / field.total_rate : 0;
    return field;
}

/* Small ops have a window of their own, so that they never wait for the window of large ones. */
static bool has_room(struct tow_link *link, const struct tow_op *op, uint64_t now)
{
    bool is_small = tow_op_is_small(op), is_signal = op->rank == TOW_RANK_SIGNAL;
    bool is_full = !is_signal && link->load[is_small] >= link->pace.window;
    link->pace.is_strained |= is_full;
    if (is_full || link->share_count >= (is_signal ? 384 : is_small ? 320 : 192))
        return false;
    return is_small || !link->load[0] || !tow_pace_wants_timing(&link->pace, now);
}

static uint64_t least_share(const struct field *field, const struct tow_link *link)
{
    uint64_t worthwhile = (uint64_t)(rate_of(field, link) * SHARE_LEAST_NS);
    return tow_min(tow_max(worthwhile, TOW_TIMING_BYTES), tow_pace_share(&link->pace));
}

/* The link that costs least for `bytes` more, whether or not it has room. */
static struct tow_link *cheapest(const struct tow_striper *striper, const struct field *field,
                                 const struct tow_op *op, uint64_t bytes)
{
    struct tow_link *best = NULL;
    double lowest = INFINITY;
    for (uint64_t rest = field->links; rest; rest &= rest - 1) {
        double cost = cost_of(field, tow_links_first(striper, rest), op, bytes);
        best = cost < lowest ? tow_links_first(striper, rest) : best;
        lowest = cost < lowest ? cost : lowest;
    }
    return best;
}

/* Forgets the figures that have kept a link from being used, since only use would correct them. */
static void refresh(const struct field *field, struct tow_link *link, uint64_t now)
{
    struct tow_pace *pace = &link->pace;
    uint64_t unused = link->share_count ? 0 : now - tow_min(now, link->used_at);
    if (unused > STALE_NS && pace->rate > 0 && pace->rate < field->best_rate / 2)
        tow_pace_init(pace);
    if (unused > (pace->trip_count < 3 ? DOUBTED_NS : STALE_NS) &&
        (double)pace->round_trip > field->horizon)
        pace->round_trip = 0;
}

/* The links that have room and would not hold up the work that waits. */
static uint64_t helpful_links(const struct tow_striper *striper, const struct field *field,
                              const struct tow_op *op, uint64_t now)
{
    uint64_t helpful = 0;
    for (uint64_t rest = field->links; rest; rest &= rest - 1) {
        struct tow_link *link = tow_links_first(striper, rest);
        refresh(field, link, now);
        uint64_t bytes = tow_min(op->stamp, least_share(field, link));
        if (has_room(link, op, now) && time_for(field, link, bytes) <= field->horizon)
            helpful |= tow_link_bit(link);
    }
    return helpful;
}

static uint64_t size_for(const struct field *field, const struct tow_link *link,
                         const struct tow_op *op, uint64_t now)
{
    if (tow_op_is_small(op))
        return TOW_SMALL_BYTES;
    if (!link->load[0] && tow_pace_wants_timing(&link->pace, now))
        return TOW_TIMING_BYTES;
    double fair = (field->horizon - time_for(field, link, 0)) * rate_of(field, link);
    uint64_t bytes = tow_max(fair > 0 ? (uint64_t)fair : 0, least_share(field, link));
    /* No crumb is left over. */
    if (op->stamp < bytes + TOW_TIMING_BYTES)
        bytes = op->stamp;
    return tow_min(bytes, tow_pace_share(&link->pace));
}

struct tow_link *tow_link_choose(struct tow_striper *striper, const struct tow_op *op, uint64_t now,
                                 uint64_t *bytes)
{
    struct field field = field_for(striper, op);
    uint64_t helpful = tow_op_is_small(op) ? 0 : helpful_links(striper, &field, op, now);
    field.links = helpful ? helpful : field.links;
    struct tow_link *link = cheapest(striper, &field, op, tow_min(op->stamp, TOW_SMALL_BYTES));
    if (!link || !has_room(link, op, now))
        return NULL;
    *bytes = size_for(&field, link, op, now);
    return link;
}

struct tow_link *tow_link_choose_again(struct tow_striper *striper,
                                       const struct tow_link_share *share)
{
    struct field field = field_for(striper, share->whole);
    return cheapest(striper, &field, share->whole, share->slice.bytes);
}
