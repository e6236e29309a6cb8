/* Active messages on their way out. A parcel is a message that UCX has not finished sending.
 *
 * UCX cannot cancel a send. Over TCP it cannot safely close an endpoint either, while it sends a
 * message straight from the caller's memory. So UCX is never given the memory. It calls back for
 * the bytes when it has room for them, and a frame that is voided by then goes out as zeros. */
#pragma once

#include "backends/ucx/library.h"
#include "engines/rma/protocol.h"

/* The ids of active messages. */
enum {
    TOW_UCX_AM_NIXL = 0,   /* a notification: an envelope with the fields "name" and "msg" */
    TOW_UCX_AM_TOWLINE = 7 /* see engines/rma/protocol.h */
};

/* The messages that one worker has yet to send. */
struct tow_ucx_parcels {
    ucp_datatype_t type;        /* makes UCX call back for the bytes */
    struct tow_chain under_way; /* parcels, and also endpoints that are closing */
};

/* What to send. If it has parts, one more byte follows them, which is 0 if the frame was voided. */
struct tow_ucx_frame {
    const void *prefix; /* is copied at once, unlike the parts */
    size_t prefix_size;
    const ucp_dt_iov_t *parts;
    size_t count;
    bool fragile;            /* the parts are fragile memory, so they are copied at once too */
    struct tow_chain *owner; /* optional: lists the frame until it is sent or voided */
    void (*done)(void *arg,
                 ucs_status_t result); /* optional; may be called before the send returns */
    void *arg;
};

ucs_status_t tow_ucx_parcels_open(struct tow_ucx_parcels *parcels);

/* Frees what is left after the UCP worker has been destroyed. It calls no done(). */
void tow_ucx_parcels_close(struct tow_ucx_parcels *parcels);

/* If fragile parts cannot be read, this sets the last error and gives UCS_ERR_INVALID_ADDR. Then
 * nothing is sent, and done() is not called. */
ucs_status_t tow_ucx_send_frame(struct tow_ucx_parcels *parcels, ucp_ep_h ep,
                                const struct tow_rma_header *header,
                                const struct tow_ucx_frame *frame);

/* Sends a copy of the payload. With no header it is a notification for NIXL. */
ucs_status_t tow_ucx_send(struct tow_ucx_parcels *parcels, ucp_ep_h ep,
                          const struct tow_rma_header *header, const void *payload, size_t size);

/* Voids the frames that this owner lists: from now on their parts are not read. */
void tow_ucx_void(struct tow_chain *owner);

/* Takes the last byte off a frame that has arrived, and returns false if the frame was voided. */
bool tow_ucx_frame_stands(struct tow_reader *payload);

/* Starts to close an endpoint, which counts as under way until UCX has finished. */
void tow_ucx_close_ep(struct tow_ucx_parcels *parcels, ucp_ep_h ep, bool force);
