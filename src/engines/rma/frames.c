#include "engines/rma/frames.h"

#include "base/copy.h"

static bool streams(const struct tow_op *op)
{
    return op->plan->bytes >= TOW_STREAMING_BYTES;
}

static bool any_fragile(const struct tow_piece *pieces, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].local_region->facts.fragile)
            return true;
    }
    return false;
}

static void frame_sent(void *slot, tow_status result)
{
    tow_rma_slot_release(slot, result);
}

void tow_rma_frames_put(struct tow_rma_slot *slot, const struct tow_piece *pieces, size_t count)
{
    struct tow_rma_rail *rail = slot->rail;
    struct tow_rma_worker *worker = rail->worker;
    struct tow_rma_header header = {TOW_RMA_PUT, streams(slot->op), rail->by_session.start};
    struct tow_rma_spans spans;
    struct tow_rma_part parts[TOW_RMA_SPANS_MAX];
    struct tow_rma_frame frame = {.prefix = &spans,
                                  .parts = parts,
                                  .owner = &slot->parcels,
                                  .done = frame_sent,
                                  .arg = slot,
                                  .fragile = any_fragile(pieces, count)};
    for (uint64_t next = 0, offset = 0; next < count && slot->result == TOW_OK;) {
        uint64_t room = worker->frame_size - sizeof(spans.count);
        for (spans.count = 0; next < count && room > sizeof(*spans.at); spans.count++) {
            const struct tow_piece *piece = &pieces[next];
            uint64_t rest = piece->length - offset,
                     length = tow_min(rest, room - sizeof(*spans.at));
            /* A sliver would leave the rest of its block unaligned, for little gain. */
            if (length < rest && spans.count && length < worker->frame_size / 8)
                break;
            spans.at[spans.count] =
                (struct tow_rma_span){piece->region->serial, piece->remote + offset, length};
            parts[spans.count] = (struct tow_rma_part){tow_pointer(piece->local + offset), length};
            room -= length + sizeof(*spans.at);
            offset = length < rest ? offset + length : 0;
            next += length == rest;
        }
        frame.count = spans.count;
        frame.prefix_size = tow_rma_spans_size(&spans);
        header.number = ++rail->frames;
        slot->holds++;
        if (tow_rma_send_frame(worker, rail->connection.ep, &header, &frame) == TOW_ERR_IO) {
            tow_fault_keep(&slot->op->fault, TOW_ERR_IO);
            rail->frames--;
            slot->holds--;
            break;
        }
    }
}

void tow_rma_frames_flush(struct tow_rma_rail *rail, struct tow_op *op, bool more)
{
    struct tow_rma_slot *slot = tow_rma_slot_take(rail, TOW_RMA_FLUSH_FRAME, op, 0, more);
    slot->number = rail->flushed_frames = ++rail->frames;
    tow_rma_rail_send(rail, TOW_RMA_FLUSH, slot->number, NULL, 0);
}

void tow_rma_frames_fetch(struct tow_rma_slot *slot, const struct tow_piece *pieces, size_t count)
{
    struct tow_rma_rail *rail = slot->rail;
    if (!slot->parts && !(slot->parts = calloc(TOW_RMA_SPANS_MAX, sizeof(*slot->parts)))) {
        tow_rma_rail_fail(rail, tow_fail_memory());
        return;
    }
    struct tow_rma_spans spans;
    tow_rma_spans_list(&spans, pieces, count);
    for (size_t i = 0; i < count; i++)
        slot->parts[i] = (struct tow_rma_part){tow_pointer(pieces[i].local), pieces[i].length};
    slot->holds++;
    slot->lacking = slot->bytes;
    slot->fragile = any_fragile(pieces, count);
    tow_rma_rail_send(rail, TOW_RMA_FETCH, (uint64_t)(slot - rail->slots) << 32, &spans,
                      tow_rma_spans_size(&spans));
}

/* Copies the bytes of a DATA to where they belong, `offset` bytes into the slice. */
static void scatter(const struct tow_rma_slot *slot, uint64_t offset, struct tow_reader data)
{
    struct tow_move moves[TOW_RMA_SPANS_MAX];
    size_t count = 0;
    for (const struct tow_rma_part *part = slot->parts; data.size; part++) {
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
        tow_rma_slots_stop(slot->rail, op);
    }
}

static void fail_op(struct tow_rma_slot *slot, const struct tow_rma_message *message)
{
    if (!slot->op)
        return;
    tow_rma_keep_refusal(&slot->op->fault, &message->header, message->payload);
    tow_rma_slots_stop(slot->rail, slot->op);
}

static void take_data(struct tow_rma_rail *rail, const struct tow_rma_message *message)
{
    uint64_t index = message->header.number >> 32, offset = (uint32_t)message->header.number;
    struct tow_rma_slot *slot = index < TOW_RMA_SLOTS ? &rail->slots[index] : NULL;
    struct tow_reader data = message->payload;
    bool failed = message->header.verb == TOW_RMA_FETCH_FAILED;
    if (!failed && !tow_rma_frame_stands(&data)) {
        tow_fault_keep(&rail->fault, tow_fail(TOW_ERR_PEER_LOST, "the peer has ended the session"));
        return;
    }
    uint64_t size = failed && slot ? slot->bytes - offset : data.size;
    if (!slot || slot->kind != TOW_RMA_FETCH_FRAME || size > slot->lacking ||
        offset + size > slot->bytes) {
        tow_fault_keep(&rail->fault, tow_fail(TOW_ERR_BAD_DATA, "the peer sent bytes unasked"));
        return;
    }
    if (failed)
        fail_op(slot, message);
    else if (slot->op)
        scatter(slot, offset, data);
    slot->lacking -= size;
    if (!slot->lacking)
        tow_rma_slot_release(slot, TOW_OK);
}

/* Only a PUT to fragile memory can fail, and each slice of those ends in a FLUSH of its own. So the
 * first FLUSH after the failed PUT belongs to the same op. */
static void take_put_failure(struct tow_rma_rail *rail, const struct tow_rma_message *message)
{
    tow_chain_each (at, &rail->busy_slots) {
        struct tow_rma_slot *slot = tow_rma_slot_of(at);
        if (slot->kind == TOW_RMA_FLUSH_FRAME && slot->number > message->header.number) {
            fail_op(slot, message);
            return;
        }
    }
}

static void take_landed(struct tow_rma_rail *rail, uint64_t number)
{
    tow_chain_each (at, &rail->busy_slots) {
        struct tow_rma_slot *slot = tow_rma_slot_of(at);
        if (slot->kind != TOW_RMA_FLUSH_FRAME)
            continue;
        if (slot->number > number)
            return;
        tow_rma_slot_release(slot, TOW_OK);
    }
}

void tow_rma_frames_receive(struct tow_rma_rail *rail, const struct tow_rma_message *message)
{
    if (message->header.verb == TOW_RMA_LANDED)
        take_landed(rail, message->header.number);
    else if (message->header.verb == TOW_RMA_PUT_FAILED)
        take_put_failure(rail, message);
    else
        take_data(rail, message);
}
