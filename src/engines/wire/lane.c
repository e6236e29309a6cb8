#include "engines/wire/lane.h"

#include "base/copy.h"
#include "lists/rows.h"

#define WINDOW_BYTES (8 * TOW_MIB)

enum {
    WINDOW = 64
};

struct tow_lane {
    struct tow_stream *stream;
    struct tow_flight flights[WINDOW];
    size_t oldest, count;
    size_t begun; /* the flights whose frames have begun to go out on this stream */
    uint64_t bytes;
    size_t bulk;                     /* flights for which `is_bulk` holds */
    uint64_t acknowledged, received; /* at the last tow_lane_crept_at() */

    struct {
        struct tow_frame header;
        union {
            struct tow_span spans[TOW_SLICE_SPANS];
            struct tow_strided_listing listing;
        };
    } frame;
    void *rescued; /* the unsent bytes of an abandoned slice */
    struct tow_flow out;
    struct tow_paging out_paging;

    struct tow_reply reply;
    bool in_payload, streaming;
    struct tow_flow in;
    struct tow_paging in_paging;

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
    if (lane->stream)
        lane->stream->kind->close(lane->stream, task);
    tow_flow_reset(&lane->in);
    tow_flow_reset(&lane->out);
    free(lane->rescued);
    free(lane);
}

void tow_lane_suspend(struct tow_lane *lane, struct tow_task *task)
{
    if (!lane->stream)
        return;
    tow_socket_discard_unsent(lane->stream->fd);
    lane->stream->kind->close(lane->stream, task);
    lane->stream = NULL;
    for (size_t i = 0; i < lane->begun; i++)
        tow_lane_flight(lane, i)->is_repeat = true;
    lane->begun = lane->acknowledged = lane->received = 0;
    tow_flow_reset(&lane->out);
    free(lane->rescued);
    lane->rescued = NULL;
    lane->in.fault.status = lane->out.fault.status = TOW_OK;
    expect_reply(lane);
}

void tow_lane_resume(struct tow_lane *lane, struct tow_stream *stream)
{
    lane->stream = stream;
}

bool tow_lane_is_connected(const struct tow_lane *lane)
{
    return lane->stream;
}

/* The host of a frozen peer acknowledges later flights too. That is no progress, so only
 * acknowledgements up to the end of the oldest flight count. */
uint64_t tow_lane_crept_at(struct tow_lane *lane, uint64_t now)
{
    const struct tow_socket_use *use = lane->stream->use;
    uint64_t acknowledged = use->sent - tow_min(use->sent, tow_socket_backlog(lane->stream->fd));
    bool crept =
        use->received != lane->received || (lane->begun && acknowledged > lane->acknowledged &&
                                            lane->acknowledged < tow_lane_flight(lane, 0)->ends_at);
    lane->acknowledged = acknowledged;
    lane->received = use->received;
    return crept ? now - tow_min(now, tow_socket_silence(lane->stream->fd)) : 0;
}

size_t tow_lane_count(const struct tow_lane *lane)
{
    return lane->count;
}

bool tow_lane_has_bulk(const struct tow_lane *lane)
{
    return lane->bulk;
}

struct tow_flight *tow_lane_flight(struct tow_lane *lane, size_t number)
{
    return &lane->flights[(lane->oldest + number) % WINDOW];
}

bool tow_lane_has_room(const struct tow_lane *lane)
{
    return tow_flow_done(&lane->out) && lane->begun == lane->count && lane->count < WINDOW &&
           lane->bytes < WINDOW_BYTES;
}

uint32_t tow_lane_reach(const struct tow_op *op)
{
    if (!op->plan || !op->plan->key)
        return TOW_SLICE_SPANS;
    return tow_plan_reach(op->plan, op->cursor, TOW_SLICE_BYTES, TOW_SLICE_STRIDED_SPANS,
                          TOW_SLICE_SPANS);
}

/* Resolves a slice into the lane's pieces, and returns their number. For a strided frame only their
 * local side counts, since they are joined wherever that allows. */
static size_t resolve(struct tow_lane *lane, const struct tow_plan *plan,
                      const struct tow_slice *slice)
{
    if (!plan->key)
        return tow_plan_pieces(plan, slice, lane->pieces);
    size_t count = 0;
    struct tow_row_walk walk = tow_row_walk_of(plan, slice);
    for (struct tow_piece_rows rows; tow_row_walk_next(&walk, &rows);) {
        if (tow_rows_join_locally(&rows)) {
            rows.first.length *= rows.count;
            rows.count = 1;
        }
        for (; rows.count; rows.count--, rows.first.local += rows.local_stride)
            lane->pieces[count++] = rows.first;
    }
    return count;
}

static struct tow_span span_of(const struct tow_piece *piece)
{
    return (struct tow_span){piece->remote,
                             piece->region->serial << TOW_SPAN_LENGTH_BITS | piece->length};
}

/* Lists the spans of the lane's `count` pieces in its frame, and returns their size. */
static size_t list_spans(struct tow_lane *lane, size_t count)
{
    for (size_t i = 0; i < count; i++)
        lane->frame.spans[i] = span_of(&lane->pieces[i]);
    lane->frame.header.spans = (uint32_t)count;
    return count * sizeof(struct tow_span);
}

/* Makes the lane's frame a strided one for a slice, and returns the size of its listing. */
static size_t list_strided_spans(struct tow_lane *lane, const struct tow_plan *plan,
                                 const struct tow_slice *slice)
{
    struct tow_strided_listing *listing = &lane->frame.listing;
    struct tow_frame *header = &lane->frame.header;
    struct tow_row_walk walk = tow_row_walk_of(plan, slice);
    header->kind |= TOW_FRAME_STRIDED;
    listing->key = *plan->key;
    for (struct tow_piece_rows rows; tow_row_walk_next(&walk, &rows);) {
        if (rows.remote_stride == rows.first.length) {
            rows.first.length *= rows.count;
            rows.count = 1;
        }
        listing->spans[header->spans++] =
            (struct tow_strided_span){span_of(&rows.first), rows.remote_stride, rows.count};
    }
    return tow_strided_listing_size(header->spans);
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

/* The target stores whatever comes, so a frame that has begun must end with the true bytes. Fragile
 * memory is therefore copied before the frame begins. If that fails, the frame goes out empty. */
static void secure_source(struct tow_lane *lane, struct tow_flight *flight)
{
    flight->unread = tow_flow_copy_fragile(&lane->out, 1);
    if (flight->unread == TOW_OK)
        return;
    lane->frame.header.kind = TOW_FRAME_WRITE;
    lane->frame.header.spans = 0;
    lane->frame.header.bytes = 0;
    lane->out.at[0].iov_len = sizeof(struct tow_frame);
}

static void frame(struct tow_lane *lane, struct tow_flight *flight)
{
    const struct tow_op *op = flight->op;
    const struct tow_slice *slice = &flight->slice;
    enum tow_frame_kind kind = flight->kind;
    bool is_strided = op->plan && op->plan->key && slice->bytes;
    bool needs_pieces = kind == TOW_FRAME_WRITE || (kind == TOW_FRAME_READ && !is_strided);
    size_t count = needs_pieces ? resolve(lane, op->plan, slice) : 0;
    bool may_double = kind == TOW_FRAME_NOTIFY && flight->is_repeat && slice->bytes;
    lane->frame.header =
        (struct tow_frame){.kind = (uint8_t)(may_double ? TOW_FRAME_NOTIFY_AGAIN : kind),
                           .memory = (uint8_t)(op->plan ? op->plan->remote.type : TOW_MEM_HOST),
                           .streaming = op->plan && op->plan->bytes >= TOW_STREAMING_BYTES,
                           .left = op->left,
                           .bytes = slice->bytes,
                           .after_fence = op->after_fence,
                           .batch_id = flight->batch_id};
    size_t listed =
        is_strided ? list_strided_spans(lane, op->plan, slice) : list_spans(lane, count);
    tow_flow_reset(&lane->out);
    tow_flow_add(&lane->out, &lane->frame, sizeof(struct tow_frame) + listed);
    if (kind == TOW_FRAME_NOTIFY)
        tow_flow_add(&lane->out, op->batch, op->batch_size);
    else if (kind == TOW_FRAME_WRITE)
        add_local_pieces(lane, &lane->out, count);
    if (kind == TOW_FRAME_WRITE && has_fragile_piece(lane, count))
        secure_source(lane, flight);
}

/* After a reconnection, an empty batch of notifications stands in for an abandoned flight. Its
 * answer shows that the target takes nothing more from the earlier stream. */
static void frame_abandoned(struct tow_lane *lane, struct tow_flight *flight)
{
    if (flight->kind == TOW_FRAME_READ)
        flight->kind = TOW_FRAME_NOTIFY; /* so that no payload is expected */
    lane->frame.header = (struct tow_frame){.kind = TOW_FRAME_NOTIFY};
    tow_flow_reset(&lane->out);
    tow_flow_add(&lane->out, &lane->frame, sizeof(struct tow_frame));
}

static void begin_next(struct tow_lane *lane)
{
    struct tow_flight *flight = tow_lane_flight(lane, lane->begun++);
    flight->ends_at = UINT64_MAX;
    flight->unread = TOW_OK;
    if (flight->op)
        frame(lane, flight);
    else
        frame_abandoned(lane, flight);
}

void tow_lane_start(struct tow_lane *lane, struct tow_op *op, const struct tow_slice *slice,
                    uint64_t batch_id)
{
    enum tow_frame_kind kind = TOW_FRAME_NOTIFY;
    if (op->plan)
        kind = op->direction == TOW_READ ? TOW_FRAME_READ : TOW_FRAME_WRITE;
    *tow_lane_flight(lane, lane->count++) =
        (struct tow_flight){op, *slice, kind, batch_id, .is_bulk = !tow_op_is_small(op)};
    lane->bulk += !tow_op_is_small(op);
    lane->bytes += slice->bytes;
    begin_next(lane);
}

/* The meter for the page faults of a flight that is of this kind and large, or NULL. */
static struct tow_meter *meter_of(const struct tow_flight *flight, enum tow_frame_kind kind)
{
    return flight->op && flight->is_bulk && flight->kind == kind ? flight->op->meter : NULL;
}

static ssize_t send_frame(struct tow_lane *lane)
{
    struct tow_meter *meter = meter_of(tow_lane_flight(lane, lane->begun - 1), TOW_FRAME_WRITE);
    uint64_t began_at = meter ? tow_paging_begin() : 0;
    ssize_t moved = tow_flow_send(&lane->out, lane->stream);
    if (meter && moved >= 0)
        tow_meter_copied(meter, tow_paging_end(&lane->out_paging, began_at, (uint64_t)moved));
    return moved;
}

ssize_t tow_lane_send(struct tow_lane *lane)
{
    if (tow_flow_done(&lane->out) && lane->begun == lane->count)
        return 0;
    if (tow_flow_done(&lane->out))
        begin_next(lane);
    /* After a failed GPU copy nothing more is sent, as the target would store the filler. */
    ssize_t moved = lane->out.fault.status ? 0 : send_frame(lane);
    if (lane->out.fault.status != TOW_OK) {
        tow_fault_raise(&lane->out.fault);
        return -ENODEV;
    }
    if (lane->stream->use && tow_flow_done(&lane->out))
        tow_lane_flight(lane, lane->begun - 1)->ends_at = lane->stream->use->sent;
    if (lane->rescued && tow_flow_done(&lane->out)) {
        free(lane->rescued);
        lane->rescued = NULL;
    }
    return moved;
}

/* No reply is read while the oldest flight is still going out, so a target cannot end it early. A
 * lane with no flight does read, because that is how a closed stream shows. */
static bool can_receive(const struct tow_lane *lane)
{
    return lane->begun != 1 || tow_flow_done(&lane->out);
}

static void expect_payload(struct tow_lane *lane, const struct tow_flight *flight)
{
    tow_flow_reset(&lane->in);
    if (flight->op) {
        const struct tow_plan *plan = flight->op->plan;
        size_t count = resolve(lane, plan, &flight->slice);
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

static ssize_t receive_answer(struct tow_lane *lane)
{
    struct tow_meter *meter =
        lane->in_payload ? meter_of(tow_lane_flight(lane, 0), TOW_FRAME_READ) : NULL;
    uint64_t began_at = meter ? tow_paging_begin() : 0;
    ssize_t moved = tow_flow_receive(&lane->in, lane->stream, lane->streaming);
    if (meter && moved >= 0)
        tow_meter_copied(meter, tow_paging_end(&lane->in_paging, began_at, (uint64_t)moved));
    return moved;
}

ssize_t tow_lane_receive(struct tow_lane *lane, struct tow_flight *landed, struct tow_reply *reply)
{
    landed->kind = 0;
    ssize_t moved = can_receive(lane) ? receive_answer(lane) : 0;
    if (moved > 0 && lane->begun == 0) {
        expect_reply(lane);
        return -EPROTO;
    }
    struct tow_flight *flight = tow_lane_flight(lane, 0);
    if (tow_flow_done(&lane->in) && flight->kind == TOW_FRAME_READ && !lane->in_payload &&
        lane->reply.status == TOW_OK) {
        expect_payload(lane, flight);
        ssize_t more = receive_answer(lane);
        moved = more < 0 ? more : moved + more;
    }
    if (!tow_flow_done(&lane->in))
        return moved;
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
    lane->bulk -= flight->is_bulk;
    lane->oldest++;
    lane->count--;
    lane->begun--;
    expect_reply(lane);
    return moved;
}

/* Copies the unsent rest of an abandoned frame out of the op's memory. The frame must end with the
 * true bytes, since the target stores whatever comes. */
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
    if (number == 0 && lane->in_payload) {
        tow_flow_blank(&lane->in, 0, lane->in.count - 1);
        tow_flow_await(&lane->in);
    }
    return number + 1 != lane->begun || tow_flow_done(&lane->out) || rescue_unsent(lane);
}

bool tow_lane_needs_gpu(const struct tow_lane *lane)
{
    return tow_flow_needs_gpu(&lane->in) || tow_flow_needs_gpu(&lane->out);
}

void tow_lane_await_stores(struct tow_lane *lane)
{
    tow_flow_await(&lane->in);
}

tow_status tow_lane_park(struct tow_lane *lane, struct tow_task *task)
{
    /* A cancel may have waited out the last copy of an answer, which no event would then report. */
    if (tow_flow_done(&lane->in))
        return TOW_OK;
    if (tow_flow_park(&lane->in, task) || tow_flow_park(&lane->out, task))
        return TOW_PENDING;
    return lane->stream->kind->park(lane->stream, task, can_receive(lane),
                                    !tow_flow_done(&lane->out) || lane->begun < lane->count);
}
