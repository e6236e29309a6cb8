/* Messages on their way out. A parcel is a message that the driver has not finished sending.
 *
 * A library cannot cancel a send, so it is never given the caller's memory. The driver asks for the
 * bytes when it has room for them, and a frame that is voided by then goes out as zeros. */
#pragma once

#include "engines/rma/worker.h"

struct tow_rma_part {
    void *buffer;
    size_t length;
};

/* What to send. If it has parts, one more byte follows them, which is 0 if the frame was voided. */
struct tow_rma_frame {
    const void *prefix; /* is copied at once, unlike the parts */
    size_t prefix_size;
    const struct tow_rma_part *parts;
    size_t count;
    bool fragile;            /* the parts are fragile memory, so they are copied at once too */
    struct tow_chain *owner; /* optional: lists the frame until it is sent or voided */
    void (*done)(void *arg, tow_status result); /* optional; may come before the send returns */
    void *arg;
};

struct tow_rma_parcel {
    struct tow_chain node;        /* for the driver's use */
    struct tow_rma_header header; /* zeroed in a notification for NIXL */
    size_t size;                  /* of the payload */

    struct tow_chain in_owner;
    void (*done)(void *arg, tow_status result);
    void *arg;
    size_t count;
    bool voided;
    struct tow_rma_part parts[]; /* the prefix, the frame's, the last byte; copied bytes follow */
};

/* If fragile parts cannot be read, this fails with TOW_ERR_IO. Then nothing is sent, and done() is
 * not called. */
tow_status tow_rma_send_frame(struct tow_rma_worker *worker, void *ep,
                              const struct tow_rma_header *header,
                              const struct tow_rma_frame *frame);

/* Sends a copy of the payload. */
tow_status tow_rma_send(struct tow_rma_worker *worker, void *ep,
                        const struct tow_rma_header *header, const void *payload, size_t size);

/* Voids the frames that this owner lists: from now on their parts are not read. */
void tow_rma_void(struct tow_chain *owner);

/* Takes the last byte off a frame that has arrived, and returns false if the frame was voided. */
bool tow_rma_frame_stands(struct tow_reader *payload);

/* The rest are for drivers. */

static inline struct tow_rma_parcel *tow_rma_parcel_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_rma_parcel, node);
}

/* Copies up to `room` bytes of the payload, from `offset` on, and returns how many. */
size_t tow_rma_parcel_pack(const struct tow_rma_parcel *parcel, size_t offset, void *into,
                           size_t room);

/* Reports the outcome, with this thread's last error if it is a failure, and frees the parcel. */
void tow_rma_parcel_end(struct tow_rma_parcel *parcel, tow_status result);

/* Frees a chain of parcels, and reports nothing. */
void tow_rma_parcels_discard(struct tow_chain *parcels);
