/* An audience is the readers of a published set. Its owner locks it. */
#pragma once

#include "base/codec.h"
#include "versions/protocol.h"

struct tow_reader_seat {
    uint64_t reader;
    uint64_t heard_at; /* when it last asked */
    bool is_pulling;   /* as it has said. That counts for TOW_SEAT_NS */
    uint64_t reserved; /* the version from which on a publish must wait for it; or 0 */
    uint64_t has;      /* the version that its last pull has brought, or 0 */

    /* If it is a relay. */
    struct tow_ask joined; /* how */
    uint64_t turn;         /* rises with each join; 0 if it is none */
    tow_bytes card;
};

static inline bool tow_seat_reserves(const struct tow_reader_seat *seat, uint64_t version)
{
    return seat->reserved && seat->reserved <= version;
}

/* Starts zeroed. */
struct tow_audience {
    struct tow_reader_seat *seats;
    size_t count, capacity;
    uint64_t turns;
    size_t pulling; /* as last counted, with those that have begun or ended since */
    uint64_t counted_at;
};

/* Finds a reader's seat, or makes it. NULL if TOW_READERS_MAX others are pulling, or if memory is
 * short. */
struct tow_reader_seat *tow_audience_seat(struct tow_audience *audience, uint64_t reader);

/* Serves TOW_ASK_JOIN. The ask's `base` is 0 if the reader is going to need a whole copy. */
void tow_audience_join(struct tow_audience *audience, struct tow_reader_seat *seat,
                       const struct tow_ask *ask, struct tow_reader card, struct tow_writer *reply);

struct tow_headcount {
    size_t pulling;
    size_t reserving, having; /* the version in question */
};

struct tow_headcount tow_audience_count(const struct tow_audience *audience, uint64_t version);

/* Marks a seat as pulling, and says about how many are. */
size_t tow_audience_begin(struct tow_audience *audience, struct tow_reader_seat *seat);

/* Ends a seat's pull, which has brought this version or 0. */
void tow_audience_end(struct tow_audience *audience, struct tow_reader_seat *seat,
                      uint64_t version);

void tow_audience_destroy(struct tow_audience *audience);
