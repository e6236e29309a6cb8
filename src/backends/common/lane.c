#include "backends/common/lane.h"

#include "base/copy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define WINDOW_BYTES (8 * TOW_MIB)

enum {
    WINDOW = 64
};

struct tow_lane {
    struct tow_stream *stream;
    struct tow_flight flights[WINDOW];
    size_t oldest, count;
    uint64_t bytes;

    struct {
        struct tow_frame header;
        struct tow_span spans[TOW_SLICE_SPANS];
    } frame;
    void *rescued; /* the unsent bytes of an abandoned slice */
    struct tow_flow out;

    struct tow_reply reply;
    bool in_payload, streaming;
    struct tow_flow in;

    struct tow_piece pieces[TOW_SLICE_SPANS];
};

static void expect_reply(struct tow_lane *lane)
{
    lane->in_payload = lane->streaming = false;
    tow_flow_reset(&lane->in);
    tow_flow_add(&lane->in, &lane->reply, sizeof(lane->reply));
}

tow_status tow_lane_create(struct tow_stream *stream, struct tow_lane **out)
{
    struct tow_lane *lane = calloc(1, sizeof(*lane));
    if (!lane)
        return tow_fail_memory();
    lane->stream = stream;
    expect_reply(lane);
    *out = lane;
    return TOW_OK;
}

void tow_lane_destroy(struct tow_lane *lane, struct tow_task *task)
{
    lane->stream->kind->close(lane->stream, task);
    tow_flow_reset(&lane->in);
    tow_flow_reset(&lane->out);
    free(lane->rescued);
    free(lane);
}

size_t tow_lane_count(const struct tow_lane *lane)
{
    return lane->count;
}

struct tow_flight *tow_lane_flight(struct tow_lane *lane, size_t number)
{
    return &lane->flights[(lane->oldest + number) % WINDOW];
}

bool tow_lane_has_room(const struct tow_lane *lane)
{
    return tow_flow_done(&lane->out) && lane->count < WINDOW && lane->bytes < WINDOW_BYTES;
}

static void add_local_pieces(struct tow_lane *lane, struct tow_flow *flow, size_t count)
{
    if (count && lane->pieces->local_region->type == TOW_MEM_CUDA) {
        uint64_t bytes = 0;
        for (const struct tow_piece *piece = lane->pieces; count--; bytes += piece++->length)
            tow_flow_stage(flow, piece->local_region, piece->local, piece->length);
        tow_flow_add_staged(flow, bytes, flow == &lane->out);
        return;
    }
    for (size_t i = 0; i < count; i++)
        tow_flow_add(flow, tow_pointer(lane->pieces[i].local), lane->pieces[i].length);
}

static bool has_fragile_piece(const struct tow_lane *lane, size_t count)
{
    bool fragile = false;
    for (size_t i = 0; i < count; i++)
        fragile |= lane->pieces[i].local_region->facts.fragile;
    return fragile;
}

/* A frame that has begun must be finished with the true bytes, so fragile ones are copied first. */
static void secure_source(struct tow_lane *lane, struct tow_flight *flight)
{
    flight->unread = tow_flow_copy_fragile(&lane->out, 1);
    if (flight->unread == TOW_OK)
        return;
    lane->frame.header.spans = 0;
    lane->frame.header.bytes = 0;
    lane->out.at[0].iov_len = sizeof(struct tow_frame);
}

void tow_lane_start(struct tow_lane *lane, struct tow_op *op, const struct tow_slice *slice)
{
    enum tow_frame_kind kind = TOW_FRAME_NOTIFY;
    size_t count = 0;
    if (op->plan) {
        kind = op->direction == TOW_READ ? TOW_FRAME_READ : TOW_FRAME_WRITE;
        count = tow_plan_pieces(op->plan, slice, lane->pieces);
    }
    *tow_lane_flight(lane, lane->count++) = (struct tow_flight){op, *slice, kind};
    lane->bytes += slice->bytes;

    lane->frame.header =
        (struct tow_frame){.kind = (uint8_t)kind,
                           .memory = (uint8_t)(op->plan ? op->plan->remote.type : TOW_MEM_HOST),
                           .streaming = op->plan && op->plan->bytes >= TOW_STREAMING_BYTES,
                           .left = op->left,
                           .spans = (uint32_t)count,
                           .bytes = slice->bytes,
                           .after_fence = op->after_fence};
    for (size_t i = 0; i < count; i++) {
        const struct tow_piece *piece = &lane->pieces[i];
        lane->frame.spans[i] = (struct tow_span){
            piece->remote, piece->region->serial << TOW_SPAN_LENGTH_BITS | piece->length};
    }
    tow_flow_reset(&lane->out);
    tow_flow_add(&lane->out, &lane->frame,
                 sizeof(struct tow_frame) + count * sizeof(struct tow_span));
    if (kind == TOW_FRAME_NOTIFY)
        tow_flow_add(&lane->out, op->batch, op->batch_size);
    else if (kind == TOW_FRAME_WRITE)
        add_local_pieces(lane, &lane->out, count);
    if (kind == TOW_FRAME_WRITE && has_fragile_piece(lane, count))
        secure_source(lane, tow_lane_flight(lane, lane->count - 1));
}

ssize_t tow_lane_send(struct tow_lane *lane)
{
    if (tow_flow_done(&lane->out))
        return 0;
    /* The target would store whatever came in place of the bytes. */
    ssize_t moved = lane->out.fault.status ? 0 : tow_flow_send(&lane->out, lane->stream);
    if (lane->out.fault.status != TOW_OK) {
        tow_fault_raise(&lane->out.fault);
        return -ENODEV;
    }
    if (lane->rescued && tow_flow_done(&lane->out)) {
        free(lane->rescued);
        lane->rescued = NULL;
    }
    return moved;
}

/* No reply is read to a slice that is still going out, so a target cannot end it early. With no
 * slice at all, reading is how a closed stream shows. */
static bool can_receive(const struct tow_lane *lane)
{
    return lane->count != 1 || tow_flow_done(&lane->out);
}

static void expect_payload(struct tow_lane *lane, const struct tow_flight *flight)
{
    tow_flow_reset(&lane->in);
    if (flight->op) {
        const struct tow_plan *plan = flight->op->plan;
        size_t count = tow_plan_pieces(plan, &flight->slice, lane->pieces);
        add_local_pieces(lane, &lane->in, count);
        if (has_fragile_piece(lane, count))
            tow_flow_mark_fragile(&lane->in, 0);
        lane->streaming = plan->bytes >= TOW_STREAMING_BYTES;
    } else {
        tow_flow_add(&lane->in, NULL, flight->slice.bytes);
    }
    tow_flow_add(&lane->in, &lane->reply, sizeof(lane->reply));
    lane->in_payload = true;
}

ssize_t tow_lane_receive(struct tow_lane *lane, struct tow_flight *landed, struct tow_reply *reply)
{
    landed->kind = 0;
    ssize_t moved =
        can_receive(lane) ? tow_flow_receive(&lane->in, lane->stream, lane->streaming) : 0;
    if (moved > 0 && lane->count == 0) {
        expect_reply(lane);
        return -EPROTO;
    }
    if (!tow_flow_done(&lane->in))
        return moved;
    struct tow_flight *flight = tow_lane_flight(lane, 0);
    if (flight->kind == TOW_FRAME_READ && !lane->in_payload && lane->reply.status == TOW_OK) {
        expect_payload(lane, flight);
        return moved;
    }
    *landed = *flight;
    *reply = lane->reply;
    if (reply->status == TOW_PENDING)
        reply->status = TOW_ERR_BAD_DATA;
    if (lane->in.fault.status != TOW_OK) {
        tow_fault_raise(&lane->in.fault);
        reply->status = TOW_PENDING;
        lane->in.fault.status = TOW_OK;
    }
    if (flight->unread != TOW_OK) {
        tow_set_error("cannot read the local blocks: %s",
                      flight->unread == TOW_ERR_IO ? TOW_UNBACKED : "out of memory or descriptors");
        reply->status = TOW_PENDING;
    }
    lane->bytes -= flight->slice.bytes;
    lane->oldest++;
    lane->count--;
    expect_reply(lane);
    return moved;
}

/* The frame must be finished, and with the true bytes: the target will store whatever comes. */
static bool rescue_unsent(struct tow_lane *lane)
{
    struct tow_flow *out = &lane->out;
    struct tow_writer rest = {0};
    tow_flow_await(out);
    if (out->fault.status != TOW_OK)
        return false;
    for (size_t i = out->first; i < out->count; i++)
        tow_put(&rest, out->at[i].iov_base, out->at[i].iov_len);
    lane->rescued = rest.data;
    tow_flow_reset(out);
    tow_flow_add(out, rest.data, rest.size);
    return !rest.failed;
}

bool tow_lane_abandon(struct tow_lane *lane, size_t number)
{
    tow_lane_flight(lane, number)->op = NULL;
    if (number == 0 && lane->in_payload)
        tow_flow_blank(&lane->in, 0, lane->in.count - 1);
    return number + 1 < lane->count || tow_flow_done(&lane->out) || rescue_unsent(lane);
}

tow_status tow_lane_park(struct tow_lane *lane, struct tow_task *task)
{
    return lane->stream->kind->park(lane->stream, task, can_receive(lane),
                                    !tow_flow_done(&lane->out));
}
