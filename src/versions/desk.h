/* A desk replies to peers' questions with bytes. A scope's answer is only yes or no, so the desk
 * leaves each reply in its memory, from where the asker reads it (inquiry.h). It keeps nothing for
 * an asker: a reply that has been overwritten by later ones is lost, and is asked for again. */
#pragma once

#include "base/codec.h"
#include "towline/scope.h"
#include "versions/protocol.h"

#include <pthread.h>

/* The areas of a desk's scope. */
enum {
    TOW_DESK_SLIPS,  /* one for each token, modulo their number */
    TOW_DESK_RING,   /* the replies that do not fit a slip */
    TOW_DESK_EXHIBIT /* a blob that never changes */
};

enum {
    TOW_SLIPS = 4096
};

#define TOW_REPLY_BYTES (TOW_BATCH_SIZE / 2) /* at most */

struct tow_slip {
    uint64_t token;
    uint64_t position; /* of a long reply, counted over all that the ring has ever taken */
    uint32_t size, reply_crc;
    uint8_t short_reply[36];
    uint32_t crc; /* of the slip's other bytes */
};

/* Starts zeroed. */
struct tow_desk {
    tow_scope *scope;
    tow_bytes card; /* the scope's blob */
    char *memory;
    uint64_t ring_bytes;

    /* Runs as a tow_answerer does. It returns false for a question that it cannot make sense of. */
    bool (*answer)(struct tow_desk *desk, const struct tow_ask *ask, struct tow_reader rest);

    pthread_mutex_t lock; /* guards the slips, the ring and `position` */
    uint64_t position;
};

/* Opens a desk whose `answer` is set, with a ring that suits tensors of this many bytes. The
 * exhibit is copied. The desk must be closed even if this fails. */
tow_status tow_desk_open(struct tow_desk *desk, tow_agent *agent, uint64_t tensor_bytes,
                         const tow_bytes *exhibit);

/* Fails as tow_scope_close() does, and may be repeated. */
tow_status tow_desk_close(struct tow_desk *desk);

/* Stores a reply, and gives the slip that describes it, for any number of askers. */
struct tow_slip tow_desk_store(struct tow_desk *desk, const void *reply, size_t size);

/* Gives the asker a stored reply, or an empty one if that has been overwritten. */
void tow_desk_refer(struct tow_desk *desk, const struct tow_ask *ask, struct tow_slip slip);

static inline void tow_desk_reply(struct tow_desk *desk, const struct tow_ask *ask,
                                  const void *reply, size_t size)
{
    tow_desk_refer(desk, ask, tow_desk_store(desk, reply, size));
}

static inline uint32_t tow_slip_crc(const struct tow_slip *slip)
{
    return tow_crc32c(0, slip, offsetof(struct tow_slip, crc));
}

/* Closes and destroys `*scope`, and sets it to NULL. If closing fails, the scope stays. */
tow_status tow_give_up_scope(tow_scope **scope);
