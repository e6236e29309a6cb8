/* One stream of an initiator, and the slices that are under way on it. A lane knows nothing of
 * queues or locks: one thread at a time uses it. */
#ifndef TOW_ENGINES_WIRE_LANE_H
#define TOW_ENGINES_WIRE_LANE_H

#include "engines/wire/wire.h"
#include "spi/transport.h"

struct tow_lane;

/* A slice that has been sent, or is being sent, and has not been answered. */
struct tow_flight {
    struct tow_op *op; /* NULL once abandoned */
    struct tow_slice slice;
    enum tow_frame_kind kind;
    uint64_t batch_id; /* as in its frame */
    uint64_t ends_at;  /* how much the socket had taken once its frame was out */
    bool is_repeat;    /* it has gone out on an earlier stream */
    tow_status unread; /* why its fragile source could not be read; the frame went out empty */
};

/* Takes over the stream, unless it fails. */
tow_status tow_lane_create(struct tow_stream *stream, struct tow_lane **lane);
void tow_lane_destroy(struct tow_lane *lane, struct tow_task *task);

/* Closes the stream and keeps the slices. The lane must not send, receive or park until
 * tow_lane_resume() gives it another stream, on which it then repeats them. */
void tow_lane_suspend(struct tow_lane *lane, struct tow_task *task);
void tow_lane_resume(struct tow_lane *lane, struct tow_stream *stream);
bool tow_lane_is_connected(const struct tow_lane *lane);

/* For a connected lane over TCP. Whether, since the last call, bytes have come in or the other host
 * has acknowledged more of the oldest slice. */
bool tow_lane_has_crept(struct tow_lane *lane);

size_t tow_lane_count(const struct tow_lane *lane);
/* The oldest is number 0. */
struct tow_flight *tow_lane_flight(struct tow_lane *lane, size_t number);

/* Whether it can start another slice now. */
bool tow_lane_has_room(const struct tow_lane *lane);
void tow_lane_start(struct tow_lane *lane, struct tow_op *op, const struct tow_slice *slice,
                    uint64_t batch_id);

/* Each makes at most a few calls on the stream, and returns the bytes moved or a negative errno.
 * When the oldest slice has its answer, the second removes it and sets `*landed` and `*reply`;
 * otherwise it sets the kind of `*landed` to 0. If a copy of GPU memory fails, the first gives
 * -ENODEV and the second a reply of TOW_PENDING, with the cause as the last error. */
ssize_t tow_lane_send(struct tow_lane *lane);
ssize_t tow_lane_receive(struct tow_lane *lane, struct tow_flight *landed, struct tow_reply *reply);

/* Lets a slice run its course without the op or its memory. Fails if there is no memory for the
 * unsent bytes, and then the lane must be destroyed. */
bool tow_lane_abandon(struct tow_lane *lane, size_t number);

/* Whether the lane is held up by this process's GPU rather than by its stream. */
bool tow_lane_needs_gpu(const struct tow_lane *lane);

/* Blocks until the received bytes that are being copied to GPU memory are there. */
void tow_lane_await_stores(struct tow_lane *lane);

/* As park() of a stream. */
tow_status tow_lane_park(struct tow_lane *lane, struct tow_task *task);

#endif
