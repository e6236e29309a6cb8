/* An inquiry asks a desk (desk.h) and fetches the reply, in steps that never block. One thread at a
 * time uses it. */
#pragma once

#include "versions/desk.h"

/* The outcome of an inquiry whose reply was overwritten before it had been read. */
#define TOW_REPLY_LOST TOW_ERR_ACTIVE

enum tow_inquiry_stage {
    TOW_INQUIRY_IDLE,
    TOW_INQUIRY_ASKING,
    TOW_INQUIRY_READING_SLIP,
    TOW_INQUIRY_READING_RING,
    TOW_INQUIRY_TELLING, /* it ends with its question */
    TOW_INQUIRY_PLAIN    /* it ends with a request that moves bytes */
};

/* Starts zeroed, and must not move while it is busy. */
struct tow_inquiry {
    enum tow_inquiry_stage stage;
    tow_scope *scope;
    tow_request *request;  /* that is running, or else the last one */
    tow_priority priority; /* of reading a long reply */
    uint64_t token;
    struct tow_slip slip;
    struct tow_writer reply;
};

/* Each of these starts an idle inquiry, and returns TOW_PENDING or a failure. */

/* `rest` follows the ask, whose token is chosen here. */
tow_status tow_inquiry_ask(struct tow_inquiry *inquiry, tow_scope *desk, struct tow_ask ask,
                           const void *rest, size_t size);

/* Puts a question that has no reply to any scope. A no fails it with TOW_ERR_MISMATCH. */
tow_status tow_inquiry_tell(struct tow_inquiry *inquiry, tow_scope *scope, const void *question,
                            size_t size);

/* Reads all of an area of host memory as the reply. */
tow_status tow_inquiry_read(struct tow_inquiry *inquiry, tow_scope *scope, uint32_t area);

/* Posts a request of the caller's, and takes it over. */
tow_status tow_inquiry_post(struct tow_inquiry *inquiry, tow_request *request);

/* For a busy inquiry: TOW_PENDING, or else its outcome, after which it is idle. */
tow_status tow_inquiry_poll(struct tow_inquiry *inquiry);

static inline bool tow_inquiry_is_busy(const struct tow_inquiry *inquiry)
{
    return inquiry->stage != TOW_INQUIRY_IDLE;
}

static inline struct tow_reader tow_inquiry_reply(const struct tow_inquiry *inquiry)
{
    return tow_reader_of(inquiry->reply.data, inquiry->reply.size);
}

/* As tow_inquiry_poll(), for a reply that is a state. */
tow_status tow_inquiry_poll_state(struct tow_inquiry *inquiry, struct tow_desk_state *state);

/* Makes the inquiry idle. It never waits for the peer, and keeps the last error. */
void tow_inquiry_stop(struct tow_inquiry *inquiry);

/* The same, but a question that has been posted is still delivered. */
void tow_inquiry_abandon(struct tow_inquiry *inquiry);

void tow_inquiry_destroy(struct tow_inquiry *inquiry);

enum {
    TOW_VIGIL_MAX = 64 /* any further ones are looked at when the sleep is over */
};

/* Collects the inquiries that a thread is about to sleep for. Starts zeroed. */
struct tow_vigil {
    const struct tow_inquiry *inquiries[TOW_VIGIL_MAX];
    size_t count;
};

void tow_vigil_add(struct tow_vigil *vigil, const struct tow_inquiry *inquiry);

/* Sleeps until one of the inquiries can take a step, or for a millisecond. */
void tow_vigil_keep(const struct tow_vigil *vigil);
