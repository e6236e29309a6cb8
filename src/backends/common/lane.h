/* One stream of an initiator, and the slices that are under way on it. A lane knows nothing of
 * queues or locks: one thread at a time uses it. */
#ifndef TOW_BACKENDS_COMMON_LANE_H
#define TOW_BACKENDS_COMMON_LANE_H

#include "backends/common/wire.h"
#include "spi/transport.h"

struct tow_lane;

/* A slice that has been sent, or is being sent, and has not been answered. */
struct tow_flight {
    struct tow_op *op; /* NULL once abandoned */
    struct tow_slice slice;
    enum tow_frame_kind kind;
    tow_status unread; /* why its fragile source could not be read; the frame went out empty */
};

/* Takes over the stream, unless it fails. */
tow_status tow_lane_create(struct tow_stream *stream, struct tow_lane **lane);
void tow_lane_destroy(struct tow_lane *lane, struct tow_task *task);

size_t tow_lane_count(const struct tow_lane *lane);
/* The oldest is number 0. */
struct tow_flight *tow_lane_flight(struct tow_lane *lane, size_t number);

/* Whether it can start another slice now. */
bool tow_lane_has_room(const struct tow_lane *lane);
void tow_lane_start(struct tow_lane *lane, struct tow_op *op, const struct tow_slice *slice);

/* Each makes at most a few calls on the stream, and returns the bytes moved or a negative errno.
 * When the oldest slice has its answer, the second removes it and sets `*landed` and `*reply`;
 * otherwise it sets the kind of `*landed` to 0. If a copy of GPU memory fails, the first gives
 * -ENODEV and the second a reply of TOW_PENDING, with the cause as the last error. */
ssize_t tow_lane_send(struct tow_lane *lane);
ssize_t tow_lane_receive(struct tow_lane *lane, struct tow_flight *landed, struct tow_reply *reply);

/* Lets a slice run its course without the op or its memory. Fails if there is no memory for the
 * unsent bytes, and then the lane must be destroyed. */
bool tow_lane_abandon(struct tow_lane *lane, size_t number);

/* As park() of a stream. */
tow_status tow_lane_park(struct tow_lane *lane, struct tow_task *task);

#endif
