#include "engines/rma/slots.h"

tow_status tow_rma_slots_open(struct tow_rma_rail *rail)
{
    rail->slots = calloc(TOW_RMA_SLOTS, sizeof(*rail->slots));
    if (!rail->slots)
        return tow_fail_memory();
    for (struct tow_rma_slot *slot = rail->slots; slot < rail->slots + TOW_RMA_SLOTS; slot++) {
        slot->rail = rail;
        tow_chain_init(&slot->parcels);
        tow_chain_append(&rail->free_slots, &slot->node);
    }
    return TOW_OK;
}

static unsigned *count_of(struct tow_rma_slot *slot)
{
    return slot->kind == TOW_RMA_NOTE ? &slot->rail->notes : &slot->rail->requests;
}

/* It takes the slot that was freed last, whose `parts` are likely to be allocated already. */
struct tow_rma_slot *tow_rma_slot_take(struct tow_rma_rail *rail, enum tow_rma_slot_kind kind,
                                       struct tow_op *op, uint64_t bytes, bool more)
{
    struct tow_rma_slot *slot = tow_rma_slot_of(rail->free_slots.prev);
    tow_chain_move(&rail->busy_slots, &slot->node);
    slot->kind = kind;
    slot->op = op;
    slot->bytes = bytes;
    slot->holds = 1;
    slot->result = TOW_OK;
    ++*count_of(slot);
    rail->bytes += bytes;
    if (op)
        tow_rma_backlog_issue(&rail->backlog, op, more);
    return slot;
}

/* Returns the slot's slice to its queue. From then on the slot does not touch the op's memory.
 *
 * A lost slice is sent again on the next connection. A Towline peer knows a repeated notification
 * by its number, but NIXL would deliver it twice. */
static void return_slice(struct tow_rma_slot *slot, bool is_lost)
{
    struct tow_rma_rail *rail = slot->rail;
    struct tow_op *op = slot->op;
    if (!op)
        return;
    if (is_lost && !op->plan && op->batch_size && rail->peer->is_nixl &&
        rail->fault.status == TOW_OK && !tow_op_failed(op))
        tow_fault_keep(
            &op->fault,
            tow_fail(TOW_ERR_PEER_LOST,
                     "the connection had stalled, and was closed to end another request"));
    tow_rma_void(&slot->parcels);
    slot->op = NULL;
    tow_rma_backlog_return(&rail->backlog, op, is_lost);
    tow_rma_entry_rouse(&rail->entry);
}

static void free_slot(struct tow_rma_slot *slot)
{
    struct tow_rma_rail *rail = slot->rail;
    if (slot == rail->probe_slot) {
        rail->worker->driver->nixl.stop_probe(rail->worker, &rail->probe);
        rail->probe_slot = NULL;
    }
    --*count_of(slot);
    rail->bytes -= slot->bytes;
    rail->ahead_of_probe -= tow_min(rail->ahead_of_probe, slot->bytes);
    slot->kind = TOW_RMA_FREE;
    tow_chain_move(&rail->free_slots, &slot->node);
}

/* The slot is over, and has not failed. Its op may have. */
static void count_bytes(const struct tow_rma_slot *slot)
{
    struct tow_op *op = slot->op;
    if (!slot->bytes || !op || op->fault.status != TOW_OK)
        return;
    tow_op_advance(op, slot->bytes);
    if (slot->kind == TOW_RMA_ACCESSES || slot->kind == TOW_RMA_HAUL)
        slot->rail->unreported[op->direction] += slot->bytes;
}

void tow_rma_slot_release(struct tow_rma_slot *slot, tow_status result)
{
    struct tow_rma_rail *rail = slot->rail;
    if (result != TOW_OK) {
        slot->result = result;
        tow_rma_rail_fail(rail, result);
    }
    if (--slot->holds)
        return;
    /* Each put or get has counted as progress by itself, and a slice of empty blocks is none. */
    if (slot->result == TOW_OK && slot->kind != TOW_RMA_NOTE && slot->kind != TOW_RMA_ACCESSES)
        tow_rma_rail_advance(rail);
    if (slot->result == TOW_OK)
        count_bytes(slot);
    return_slice(slot, slot->result != TOW_OK);
    free_slot(slot);
    tow_rma_entry_rouse(&rail->entry);
}

void tow_rma_slots_stop(struct tow_rma_rail *rail, struct tow_op *op)
{
    tow_rma_backlog_stop(&rail->backlog, op);
    tow_chain_each (at, &rail->busy_slots) {
        struct tow_rma_slot *slot = tow_rma_slot_of(at);
        if (!op->pending)
            break;
        if (slot->op != op || slot->kind == TOW_RMA_ACCESSES || slot->kind == TOW_RMA_HAUL)
            continue;
        return_slice(slot, false);
        if (slot->kind == TOW_RMA_NOTE)
            free_slot(slot);
    }
}

void tow_rma_slots_give_up(struct tow_rma_rail *rail)
{
    tow_chain_each (at, &rail->busy_slots) {
        struct tow_rma_slot *slot = tow_rma_slot_of(at);
        bool awaits_answer = slot->kind >= TOW_RMA_FLUSH_FRAME;
        if (awaits_answer || slot->kind == TOW_RMA_PUT_FRAMES)
            return_slice(slot, true);
        if (awaits_answer)
            free_slot(slot);
    }
}

void tow_rma_slots_close(struct tow_rma_rail *rail)
{
    tow_chain_each (at, &rail->busy_slots) {
        return_slice(tow_rma_slot_of(at), true);
        free_slot(tow_rma_slot_of(at));
    }
    for (size_t i = 0; rail->slots && i < TOW_RMA_SLOTS; i++)
        free(rail->slots[i].parts);
    free(rail->slots);
    rail->slots = NULL;
    tow_chain_init(&rail->free_slots);
    rail->accesses = 0;
    rail->frames = rail->flushed_frames = 0;
    rail->unflushed = false;
}
