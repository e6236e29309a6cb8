/* A lane is one stream of an initiator, with the slices that are under way on it. It knows nothing
 * of queues or locks: one thread at a time uses it. */
#pragma once

#include "engines/wire/wire.h"
#include "spi/transport.h"

struct tow_lane;

/* A flight is a slice that has been sent, or is being sent, and has not been answered. */
struct tow_flight {
    struct tow_op *op; /* NULL once abandoned */
    struct tow_slice slice;
    enum tow_frame_kind kind;
    uint64_t batch_id; /* as in its frame */
    uint64_t ends_at;  /* the stream's total of sent bytes at the end of this frame */
    bool is_bulk;      /* its op is not small */
    bool is_repeat;    /* it has gone out on an earlier stream */
    tow_status unread; /* why its fragile source could not be read; its frame was empty */
};

/* Makes a lane, which takes over the stream unless this fails. */
tow_status tow_lane_create(struct tow_stream *stream, struct tow_lane **lane);

/* Closes the stream, waits for the lane's GPU copies and frees it. `task` is as for a stream's
 * close(). */
void tow_lane_destroy(struct tow_lane *lane, struct tow_task *task);

/* Closes the stream and keeps the flights. The lane must not send, receive or park until
 * resumed. */
void tow_lane_suspend(struct tow_lane *lane, struct tow_task *task);

/* Gives a suspended lane a new stream, on which it sends its flights again. */
void tow_lane_resume(struct tow_lane *lane, struct tow_stream *stream);

/* False while the lane is suspended. */
bool tow_lane_is_connected(const struct tow_lane *lane);

/* If, since the last call, bytes have come in or the other host has acknowledged more of the oldest
 * flight, returns when that host was last heard. Else it returns 0. Only for a connected lane over
 * TCP. */
uint64_t tow_lane_crept_at(struct tow_lane *lane, uint64_t now);

/* How many flights the lane has. */
size_t tow_lane_count(const struct tow_lane *lane);

/* Whether a small op would have to wait behind a slice of a large one. */
bool tow_lane_has_bulk(const struct tow_lane *lane);

/* The flight with this number. The oldest is number 0. */
struct tow_flight *tow_lane_flight(struct tow_lane *lane, size_t number);

/* Whether the lane can start another slice now. */
bool tow_lane_has_room(const struct tow_lane *lane);

/* The most blocks that one frame can carry from an op's cursor on. */
uint32_t tow_lane_reach(const struct tow_op *op);

/* Makes a slice the newest flight. The lane must have room. `batch_id` is as in struct
 * tow_frame. */
void tow_lane_start(struct tow_lane *lane, struct tow_op *op, const struct tow_slice *slice,
                    uint64_t batch_id);

/* Sends what it can without blocking. Returns the bytes moved, or a negative errno: -ENODEV if a
 * copy of GPU memory has failed, with the cause as the last error. */
ssize_t tow_lane_send(struct tow_lane *lane);

/* Receives what it can without blocking, and returns the bytes moved or a negative errno. If that
 * completes the oldest flight's answer, it moves the flight to `*landed` and sets `*reply`;
 * otherwise `landed->kind` is 0. A reply of TOW_PENDING means that local memory could not be
 * copied, with the cause as the last error. */
ssize_t tow_lane_receive(struct tow_lane *lane, struct tow_flight *landed, struct tow_reply *reply);

/* Lets a flight run its course without its op or the op's memory, and so waits for its GPU copies.
 * Returns false if the unsent bytes cannot be saved, and then the lane must be destroyed. */
bool tow_lane_abandon(struct tow_lane *lane, size_t number);

/* Whether the lane is held up by this process's GPU rather than by its stream. */
bool tow_lane_needs_gpu(const struct tow_lane *lane);

/* Blocks until the received bytes that are being copied to GPU memory are there. */
void tow_lane_await_stores(struct tow_lane *lane);

/* As a stream's park(), for whatever the lane is waiting for: the stream or the GPU. */
tow_status tow_lane_park(struct tow_lane *lane, struct tow_task *task);
