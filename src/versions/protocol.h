/* What a reader of versions asks of a desk (desk.h), and what it is told. An owner's desk answers
 * all of it, and a relay's only TOW_ASK_STATE and TOW_ASK_PACKET. */
#pragma once

#include "base/util.h"
#include "towline/versions.h"

/* The most bytes in a batch, and the most pieces. A batch is what has one hash and one delta. */
#define TOW_BATCH_SIZE TOW_MIB
#define TOW_BATCH_PIECES 256

/* A reader that is pulling tells each owner so this often, and loses its seat if it is silent for
 * TOW_SEAT_NS. */
#define TOW_HEARTBEAT_NS (250 * TOW_MS)
#define TOW_SEAT_NS (5000 * TOW_MS)

enum {
    TOW_SENIORS_MAX = 4, /* that a reader is told of */
    TOW_CARD_BYTES = 64 << 10
};

enum tow_ask_kind {
    /* The reply is a tow_desk_state. An owner gives its latest version, even while it is publishing
     * the next. */
    TOW_ASK_STATE,

    /* Seats the reader, or renews its seat. The reply is a tow_desk_state. Unless `version` is 0,
     * the reader reserves it: once the owner has that version or a later one, its next publish
     * waits while the seat lasts. */
    TOW_ASK_SEAT,

    /* Makes the reader a relay of `version` for those with its `view`. Its card, which is the blob
     * of its desk, follows the ask. The reply has its seniors, who have joined before it, the
     * latest first: for each, the u64 `round` of its ask, the u32 size of its card, and the card.
     */
    TOW_ASK_JOIN,

    /* Asks for batch number `batch` of `version`. For an owner, the batch's pieces follow the ask.
     * The reply is a packet (packet.h), with a delta from `base` if that is not 0 and is worth it.
     * It is empty if the desk has no such packet. */
    TOW_ASK_PACKET,

    /* Ends the reader's pull, which has brought it to `version`, or has failed if that is 0. There
     * is no reply. */
    TOW_ASK_LEAVE
};

struct tow_ask {
    uint64_t token; /* says where the reply goes */
    uint64_t kind;
    uint64_t reader; /* a random number of its set's */
    uint64_t version, base;
    uint64_t view; /* a hash of the reader's batches, and of the owners that they are from */
    union {
        uint64_t batch;
        uint64_t round; /* rises each time the reader joins */
    };
};

struct tow_desk_state {
    uint64_t version; /* that it has, or 0 while it has none that is whole */
    union {
        struct {              /* of an owner */
            uint64_t coming;  /* the version that it is publishing, or 0 */
            uint64_t readers; /* that are pulling */
        };
        struct { /* of a relay */
            uint64_t view;
            uint64_t done;  /* it has the batches before this one */
            uint64_t round; /* with which it has joined */
        };
    };
};
