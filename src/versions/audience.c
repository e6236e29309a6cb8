#include "versions/audience.h"

static bool is_pulling(const struct tow_reader_seat *seat, uint64_t now)
{
    return seat->is_pulling && now < seat->heard_at + TOW_SEAT_NS;
}

/* In a full audience, the reader that has been idle for longest gives its seat up. */
static struct tow_reader_seat *free_seat(struct tow_audience *audience, uint64_t now)
{
    if (audience->count < TOW_READERS_MAX)
        return tow_grow(&audience->seats, &audience->capacity, audience->count + 1,
                        sizeof(*audience->seats))
                   ? &audience->seats[audience->count++]
                   : NULL;
    struct tow_reader_seat *oldest = NULL;
    for (struct tow_reader_seat *seat = audience->seats; seat < audience->seats + audience->count;
         seat++) {
        if (!is_pulling(seat, now) && (!oldest || seat->heard_at < oldest->heard_at))
            oldest = seat;
    }
    if (oldest)
        free(oldest->card.data);
    return oldest;
}

struct tow_reader_seat *tow_audience_seat(struct tow_audience *audience, uint64_t reader)
{
    uint64_t now = tow_now();
    struct tow_reader_seat *seat = NULL;
    for (size_t i = 0; !seat && i < audience->count; i++)
        seat = audience->seats[i].reader == reader ? &audience->seats[i] : NULL;
    if (!seat && (seat = free_seat(audience, now)))
        *seat = (struct tow_reader_seat){reader};
    if (seat)
        seat->heard_at = now;
    return seat;
}

/* A reader that gets deltas follows only those whose deltas cover its own, and never one that waits
 * for a whole copy. */
static bool can_serve(const struct tow_reader_seat *seat, const struct tow_ask *ask, uint64_t now)
{
    return seat->joined.version == ask->version && seat->joined.view == ask->view &&
           (!ask->base || (seat->joined.base && seat->joined.base <= ask->base)) &&
           (is_pulling(seat, now) || seat->has == ask->version);
}

void tow_audience_join(struct tow_audience *audience, struct tow_reader_seat *seat,
                       const struct tow_ask *ask, struct tow_reader card, struct tow_writer *reply)
{
    free(seat->card.data);
    seat->card = (tow_bytes){card.size ? malloc(card.size) : NULL, card.size};
    seat->turn = 0;
    for (uint64_t told = 0, before = UINT64_MAX; told < TOW_SENIORS_MAX; told++) {
        const struct tow_reader_seat *latest = NULL;
        for (struct tow_reader_seat *other = audience->seats;
             other < audience->seats + audience->count; other++) {
            if (other->turn < before && other->turn > (latest ? latest->turn : 0) &&
                can_serve(other, ask, seat->heard_at))
                latest = other;
        }
        if (!latest)
            break;
        tow_put_u64(reply, latest->joined.round);
        tow_put_u32(reply, (uint32_t)latest->card.size);
        tow_put(reply, latest->card.data, latest->card.size);
        before = latest->turn;
    }
    if (seat->card.data) {
        memcpy(seat->card.data, card.data, card.size);
        seat->joined = *ask;
        seat->turn = ++audience->turns;
    }
}

struct tow_headcount tow_audience_count(const struct tow_audience *audience, uint64_t version)
{
    struct tow_headcount count = {0};
    uint64_t now = tow_now();
    for (size_t i = 0; i < audience->count; i++) {
        const struct tow_reader_seat *seat = &audience->seats[i];
        count.pulling += is_pulling(seat, now);
        count.reserving += is_pulling(seat, now) && tow_seat_reserves(seat, version);
        count.having += version && seat->has == version;
    }
    return count;
}

size_t tow_audience_begin(struct tow_audience *audience, struct tow_reader_seat *seat)
{
    audience->pulling += !seat->is_pulling;
    seat->is_pulling = true;
    seat->has = 0;
    if (seat->heard_at - audience->counted_at >
        TOW_HEARTBEAT_NS) { /* some may have fallen silent */
        audience->pulling = tow_audience_count(audience, 0).pulling;
        audience->counted_at = seat->heard_at;
    }
    return audience->pulling;
}

void tow_audience_end(struct tow_audience *audience, struct tow_reader_seat *seat, uint64_t version)
{
    audience->pulling -= seat->is_pulling && audience->pulling;
    seat->is_pulling = false;
    seat->reserved = 0;
    seat->has = version;
}

void tow_audience_destroy(struct tow_audience *audience)
{
    for (size_t i = 0; i < audience->count; i++)
        free(audience->seats[i].card.data);
    free(audience->seats);
    *audience = (struct tow_audience){0};
}
