#include "backends/ucx/frames.h"

#include "backends/ucx/initiator.h"
#include "backends/ucx/window.h"
#include "base/copy.h"

#include <stdlib.h>

struct span_list {
    uint64_t count;
    struct tow_ucx_span at[TOW_UCX_SPANS_MAX];
};

static size_t size_of(const struct span_list *spans)
{
    return sizeof(spans->count) + spans->count * sizeof(*spans->at);
}

static bool streams(const struct tow_op *op)
{
    return op->plan->bytes >= TOW_STREAMING_BYTES;
}

static struct tow_ucx_slot *slot_of(struct tow_chain *at)
{
    return TOW_CONTAINER(at, struct tow_ucx_slot, awaited);
}

static bool any_fragile(const struct tow_piece *pieces, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].local_region->facts.fragile)
            return true;
    }
    return false;
}

static void end(struct tow_ucx_slot *slot, ucs_status_t result)
{
    tow_chain_remove(&slot->awaited);
    slot->flushes = false;
    tow_ucx_window_finish(slot, result);
}

static void frame_sent(void *arg, ucs_status_t result)
{
    struct tow_ucx_slot *slot = arg;
    if (result != UCS_OK)
        slot->result = result;
    if (--slot->frames == 0)
        end(slot, slot->result);
}

void tow_ucx_frames_put(struct tow_ucx_slot *slot, const struct tow_piece *pieces, size_t count)
{
    struct tow_ucx_rail *rail = slot->rail;
    struct tow_ucx_worker *worker = &rail->initiator->worker;
    struct tow_ucx_header header = {TOW_UCX_PUT, streams(slot->op), rail->by_session.start};
    struct span_list spans;
    ucp_dt_iov_t parts[TOW_UCX_SPANS_MAX];
    struct tow_ucx_frame frame = {.prefix = &spans,
                                  .parts = parts,
                                  .owner = &slot->parcels,
                                  .done = frame_sent,
                                  .arg = slot,
                                  .fragile = any_fragile(pieces, count)};
    slot->frames = 1;
    tow_chain_append(&rail->sending, &slot->awaited);
    slot->result = UCS_OK;
    for (uint64_t next = 0, offset = 0; next < count && slot->result == UCS_OK;) {
        uint64_t room = worker->frame_size - sizeof(spans.count);
        for (spans.count = 0; next < count && room > sizeof(*spans.at); spans.count++) {
            const struct tow_piece *piece = &pieces[next];
            uint64_t rest = piece->length - offset,
                     length = tow_min(rest, room - sizeof(*spans.at));
            /* A sliver would leave the rest of its block unaligned, for little gain. */
            if (length < rest && spans.count && length < worker->frame_size / 8)
                break;
            spans.at[spans.count] =
                (struct tow_ucx_span){piece->region->serial, piece->remote + offset, length};
            parts[spans.count] = (ucp_dt_iov_t){tow_pointer(piece->local + offset), length};
            room -= length + sizeof(*spans.at);
            offset = length < rest ? offset + length : 0;
            next += length == rest;
        }
        frame.count = spans.count;
        frame.prefix_size = size_of(&spans);
        header.number = ++rail->frames;
        slot->frames++;
        if (tow_ucx_send_frame(worker, rail->watch.ep, &header, &frame) == UCS_ERR_INVALID_ADDR) {
            tow_fault_keep(&slot->op->fault, TOW_ERR_IO);
            rail->frames--;
            slot->frames--;
            break;
        }
    }
    frame_sent(slot, UCS_OK);
}

void tow_ucx_frames_flush(struct tow_ucx_slot *slot)
{
    struct tow_ucx_rail *rail = slot->rail;
    slot->flushes = true;
    slot->mark = rail->flushed_frames = ++rail->frames;
    tow_chain_append(&rail->awaited, &slot->awaited);
    tow_ucx_rail_send(rail, TOW_UCX_FLUSH, slot->mark, NULL, 0);
}

void tow_ucx_frames_fetch(struct tow_ucx_slot *slot, const struct tow_piece *pieces, size_t count)
{
    struct tow_ucx_rail *rail = slot->rail;
    if (!slot->parts && !(slot->parts = calloc(TOW_UCX_SPANS_MAX, sizeof(*slot->parts)))) {
        tow_ucx_window_finish(slot, UCS_ERR_NO_MEMORY);
        return;
    }
    struct span_list spans;
    for (spans.count = 0; spans.count < count; spans.count++) {
        const struct tow_piece *piece = &pieces[spans.count];
        spans.at[spans.count] =
            (struct tow_ucx_span){piece->region->serial, piece->remote, piece->length};
        slot->parts[spans.count] = (ucp_dt_iov_t){tow_pointer(piece->local), piece->length};
    }
    slot->mark = slot->bytes;
    slot->fragile = any_fragile(pieces, count);
    tow_chain_append(&rail->awaited, &slot->awaited);
    tow_ucx_rail_send(rail, TOW_UCX_FETCH, (uint64_t)(slot - rail->slots) << 32, &spans,
                      size_of(&spans));
}

static void scatter(const struct tow_ucx_slot *slot, uint64_t offset, struct tow_reader data)
{
    struct tow_move moves[TOW_UCX_SPANS_MAX];
    size_t count = 0;
    for (const ucp_dt_iov_t *part = slot->parts; data.size; part++) {
        uint64_t skip = tow_min(offset, part->length),
                 length = tow_min(part->length - skip, data.size);
        offset -= skip;
        if (length)
            moves[count++] =
                (struct tow_move){.to = (char *)part->buffer + skip,
                                  .from = (const char *)tow_get_part(&data, length).data,
                                  .size = length};
    }
    struct tow_op *op = slot->op;
    if (tow_copy_safely(moves, count, streams(op), slot->fragile) != TOW_OK) {
        tow_fault_keep(&op->fault, TOW_ERR_IO);
        tow_ucx_queues_review(slot->rail, op);
    }
}

static void fail_op(struct tow_ucx_slot *slot, const struct tow_ucx_message *message)
{
    if (!slot->op)
        return;
    tow_ucx_keep_refusal(&slot->op->fault, message);
    tow_ucx_queues_review(slot->rail, slot->op);
}

static void take_data(struct tow_ucx_rail *rail, const struct tow_ucx_message *message)
{
    uint64_t index = message->header.number >> 32, offset = (uint32_t)message->header.number;
    struct tow_ucx_slot *slot = index < TOW_UCX_SLOTS ? &rail->slots[index] : NULL;
    struct tow_reader data = message->payload;
    bool failed = message->header.verb == TOW_UCX_FETCH_FAILED;
    if (!failed && !tow_ucx_frame_stands(&data)) {
        tow_fault_keep(&rail->fault, tow_fail(TOW_ERR_PEER_LOST, "the peer has ended the session"));
        return;
    }
    uint64_t size = failed && slot ? slot->bytes - offset : data.size;
    if (!slot || tow_chain_empty(&slot->awaited) || slot->frames || slot->flushes ||
        size > slot->mark || offset + size > slot->bytes) {
        tow_fault_keep(&rail->fault, tow_fail(TOW_ERR_BAD_DATA, "the peer sent bytes unasked"));
        return;
    }
    if (failed)
        fail_op(slot, message);
    else if (slot->op)
        scatter(slot, offset, data);
    slot->mark -= size;
    if (!slot->mark)
        end(slot, UCS_OK);
}

/* Each slice for fragile memory ends in a flush of its own, which thus tells whose a frame is. */
static void take_put_failure(struct tow_ucx_rail *rail, const struct tow_ucx_message *message)
{
    tow_chain_each (at, &rail->awaited) {
        if (slot_of(at)->flushes && slot_of(at)->mark > message->header.number) {
            fail_op(slot_of(at), message);
            return;
        }
    }
}

static void take_landed(struct tow_ucx_rail *rail, uint64_t number)
{
    tow_chain_each (at, &rail->awaited) {
        if (slot_of(at)->flushes && slot_of(at)->mark <= number)
            end(slot_of(at), UCS_OK);
    }
}

void tow_ucx_frames_receive(struct tow_ucx_rail *rail, const struct tow_ucx_message *message)
{
    if (message->header.verb == TOW_UCX_LANDED)
        take_landed(rail, message->header.number);
    else if (message->header.verb == TOW_UCX_PUT_FAILED)
        take_put_failure(rail, message);
    else
        take_data(rail, message);
}

static void disown_slot(struct tow_ucx_slot *slot)
{
    tow_ucx_void(&slot->parcels);
    tow_ucx_window_forget(slot->rail, slot->op);
    slot->op->pending--;
    slot->op = NULL;
}

static void disown(struct tow_chain *slots, const struct tow_op *op)
{
    tow_chain_each (at, slots) {
        if (slot_of(at)->op == op && slot_of(at)->bytes)
            disown_slot(slot_of(at));
    }
}

void tow_ucx_frames_disown(struct tow_ucx_rail *rail, struct tow_op *op)
{
    disown(&rail->sending, op);
    disown(&rail->awaited, op);
}

void tow_ucx_frames_give_up(struct tow_ucx_rail *rail)
{
    tow_chain_each (at, &rail->sending) {
        if (slot_of(at)->op)
            disown_slot(slot_of(at));
    }
    tow_chain_each (at, &rail->awaited)
        end(slot_of(at), UCS_ERR_CANCELED);
}
