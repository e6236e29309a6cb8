/* Active messages on their way out.
 *
 * UCX can neither cancel a send nor, over TCP, safely close an endpoint under one that it sends in
 * place. So it is never given the memory: it calls back for the bytes when it has room for them,
 * and a frame that has been voided by then goes out as zeros. */
#ifndef TOW_BACKENDS_UCX_PARCEL_H
#define TOW_BACKENDS_UCX_PARCEL_H

#include "backends/ucx/worker.h"

/* A message with parts ends in a byte that is 0 if it was voided. */
struct tow_ucx_frame {
    const void *prefix; /* is copied, unlike the parts */
    size_t prefix_size, count;
    struct tow_chain *owner; /* optional: holds the frame until it is sent or voided */
    void (*done)(void *arg, ucs_status_t result); /* optional; may come at once */
    void *arg;
    const ucp_dt_iov_t *parts;
    bool fragile; /* the parts are, and so they are copied too */
};

ucs_status_t tow_ucx_parcels_open(struct tow_ucx_worker *worker);

/* After UCP's worker has gone. */
void tow_ucx_parcels_close(struct tow_ucx_worker *worker);

/* If fragile parts cannot be read, this sets the last error and gives UCS_ERR_INVALID_ADDR. Then
 * nothing is sent, and done() is not called. */
ucs_status_t tow_ucx_send_frame(struct tow_ucx_worker *worker, ucp_ep_h ep,
                                const struct tow_ucx_header *header,
                                const struct tow_ucx_frame *frame);

/* Sends a copy. With no header it is a notification for NIXL. */
ucs_status_t tow_ucx_send(struct tow_ucx_worker *worker, ucp_ep_h ep,
                          const struct tow_ucx_header *header, const void *payload, size_t size);

/* From now on, the parts of this owner's frames are not read. */
void tow_ucx_void(struct tow_chain *owner);

/* Takes the last byte off a message with parts, and says whether the rest is good. */
bool tow_ucx_frame_stands(struct tow_reader *payload);

/* Forcing ends its requests, soon, and needs a context that handles errors. */
void tow_ucx_disconnect(struct tow_ucx_worker *worker, struct tow_ucx_watch *watch, bool force);

#endif
