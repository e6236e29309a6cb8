/* One connection in NIXL's socket protocol. Both ends obey LOAD, SEND and INVL. */
#pragma once

#include "base/codec.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/patience.h"
#include "exchange/admission.h"
#include "net/net.h"
#include "towline/peer.h"

enum tow_verb {
    TOW_VERB_LOAD,
    TOW_VERB_SEND,
    TOW_VERB_INVL
};

struct tow_frame_head {
    uint64_t length; /* of all that follows it */
    char command[13];
} __attribute__((packed));

/* Towline's INVL has this after the name, and then its incarnation in 16 hexadecimal digits. NIXL
 * splits a frame at each "NIXLCOMM:", so it still finds the bare name. */
#define TOW_INCARNATION_TAG "NIXLCOMM:INVL#"
#define TOW_INCARNATION_SIZE (sizeof(TOW_INCARNATION_TAG) - 1 + 16)

enum tow_channel_mode {
    TOW_CHANNEL_PLAIN,
    TOW_CHANNEL_KEYED_CLIENT,
    TOW_CHANNEL_KEYED_LISTENER
};

struct tow_channel {
    int fd;
    tow_agent *agent;
    char remote[TOW_ADDRESS_TEXT];
    uint64_t moved_at; /* when a byte last passed */
    bool connected;    /* a byte has passed */
    bool ended;        /* the other end will send no more */
    struct tow_patience patience;

    /* With a key, frames pass only through `tls`, which exists once the greeting is over. */
    bool keyed;
    struct tow_admission admission;
    struct tow_records *tls;

    struct tow_frame_head in_head;
    size_t in_head_size;
    enum tow_verb in_verb;
    struct tow_writer in_body;
    uint64_t frames;

    /* The incarnation in the last LOAD, or 0, and a hash of its name. */
    uint64_t introduced;
    uint32_t introduced_name;

    /* Set by whoever has asked for metadata. The next LOAD clears it and fills `answer`, and
     * `answer_name` with the peer's name unless that is NULL. */
    bool asking;
    struct tow_fault answer;
    char *answer_name;

    bool sending;
    struct tow_frame_head out_head;
    tow_bytes out_body;
    size_t out_done;
    uint64_t owed; /* SENDs not yet answered; only one reply exists at a time */
    tow_bytes reply;
};

/* Takes over `fd`. */
void tow_channel_open(struct tow_channel *channel, tow_agent *agent, int fd,
                      const struct tow_address *remote, enum tow_channel_mode mode);

/* `task` is the one that waited, or NULL in its owner's destructor. */
void tow_channel_close(struct tow_channel *channel, struct tow_task *task);

/* Starts a frame on a channel that is not sending. `body` must last until it no longer is. */
void tow_channel_send(struct tow_channel *channel, enum tow_verb verb, tow_bytes body);

/* Does one short step. TOW_PENDING if nothing could move; a failure ends the connection. */
tow_status tow_channel_pump(struct tow_channel *channel);

/* Arranges to wake `task` when tow_channel_pump() has work, or at `latest`, and returns
 * TOW_PENDING. It fails if nothing has moved for `timeout_ns` while a frame, an answer or the
 * caller was waiting. */
tow_status tow_channel_wait(struct tow_channel *channel, struct tow_task *task, uint64_t timeout_ns,
                            uint64_t latest);

/* Whether the other host has acknowledged every byte. */
bool tow_channel_delivered(const struct tow_channel *channel);
