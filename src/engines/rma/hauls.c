#include "engines/rma/hauls.h"

#include "engines/rma/access.h"
#include "engines/rma/stages.h"

/* Each step begins when the one before has no GPU copy, request or answer outstanding. */
enum step {
    TO_MOVE,    /* the source's stage is being filled, and the target's is being borrowed */
    TO_DELIVER, /* the bytes are on the network */
    TO_END      /* the destination's stage is being copied to its GPU */
};

struct tow_rma_haul {
    struct tow_rma_slot *slot; /* NULL while it is free */
    enum step next;
    struct tow_rma_stage *stage; /* on this side, or NULL */
    uint32_t awaits;             /* the verb of the target's answer, or 0 */
    uint64_t dock_address;       /* of the target's stage while that is borrowed, and else 0 */
    void *dock_key;              /* from the driver's open_key(), or NULL */
    struct tow_rma_turn turn;
};

bool tow_rma_hauls_have_room(const struct tow_rma_rail *rail)
{
    return rail->haul_count < TOW_RMA_STAGES_MAX;
}

tow_status tow_rma_haul_prepare(struct tow_rma_rail *rail, const struct tow_rma_turn *turn,
                                struct tow_rma_haul **out)
{
    if (!rail->hauls && !(rail->hauls = calloc(TOW_RMA_STAGES_MAX, sizeof(*rail->hauls))))
        return tow_fail_memory();
    struct tow_rma_haul *haul = rail->hauls;
    while (haul->slot)
        haul++;
    haul->turn = *turn;
    *out = haul;
    return turn->stages_local
               ? tow_rma_stage_take(rail->worker->context, turn->pieces->local_region, &haul->stage)
               : TOW_OK;
}

static bool writes(const struct tow_rma_haul *haul)
{
    return haul->turn.op->direction == TOW_WRITE;
}

static bool has_failed(const struct tow_rma_haul *haul)
{
    return haul->turn.op->fault.status != TOW_OK;
}

/* If `status` is a failure, the op gives no more slices. */
static void note(struct tow_rma_haul *haul, tow_status status)
{
    if (status == TOW_OK)
        return;
    tow_fault_keep(&haul->turn.op->fault, status);
    tow_rma_slots_stop(haul->slot->rail, haul->turn.op);
}

static void tell_target(struct tow_rma_haul *haul, enum tow_rma_verb verb)
{
    struct tow_rma_rail *rail = haul->slot->rail;
    struct tow_rma_header header = {verb, writes(haul), rail->by_session.start,
                                    (uint64_t)(haul - rail->hauls)};
    struct tow_rma_spans spans;
    tow_rma_spans_list(&spans, haul->turn.pieces, haul->turn.count);
    tow_status result = tow_rma_send(rail->worker, rail->connection.ep, &header, &spans,
                                     verb == TOW_RMA_UNSTAGE ? 0 : tow_rma_spans_size(&spans));
    if (result != TOW_OK)
        tow_rma_rail_fail(rail, result);
    haul->awaits = verb == TOW_RMA_STAGE   ? TOW_RMA_STAGED
                   : verb == TOW_RMA_STORE ? TOW_RMA_STORED
                                           : 0;
}

void tow_rma_haul_start(struct tow_rma_haul *haul, struct tow_rma_slot *slot)
{
    const struct tow_rma_turn *turn = &haul->turn;
    haul->slot = slot;
    haul->next = TO_MOVE;
    slot->holds++;
    slot->rail->haul_count++;
    if (turn->stages_remote)
        tell_target(haul, TOW_RMA_STAGE);
    if (!haul->stage)
        return;
    struct tow_stage *buffer = haul->stage->buffer;
    for (const struct tow_piece *piece = turn->pieces; piece < turn->pieces + turn->count; piece++)
        tow_stage_add(buffer, piece->local_region, piece->local, piece->length);
    if (writes(haul))
        note(haul, tow_stage_fetch(buffer, buffer->size));
}

static tow_status take_dock(struct tow_rma_haul *haul, struct tow_reader in)
{
    const struct tow_rma_rail *rail = haul->slot->rail;
    const struct tow_rma_driver *driver = rail->worker->driver;
    haul->dock_address = tow_get_u64(&in);
    if (!haul->dock_address || !driver->key_is_whole(in))
        return tow_fail(TOW_ERR_BAD_DATA, "the peer has lent a malformed stage");
    return driver->open_key(rail->connection.ep, in, haul->dock_address, &haul->dock_key);
}

/* If the target is short of memory, another route may serve the op. The flush keeps a WRITE from
 * moving there before its earlier puts have landed. */
static void take_failure(struct tow_rma_haul *haul, const struct tow_rma_message *message)
{
    struct tow_op *op = haul->turn.op;
    if (!has_failed(haul) && message->header.status == TOW_ERR_NO_MEMORY)
        op->retry = TOW_RETRY_ELSEWHERE;
    tow_rma_keep_refusal(&op->fault, &message->header, message->payload);
    tow_rma_slots_stop(haul->slot->rail, op);
    if (writes(haul))
        tow_rma_access_flush(haul->slot);
}

void tow_rma_hauls_receive(struct tow_rma_rail *rail, const struct tow_rma_message *message)
{
    uint64_t number = message->header.number;
    struct tow_rma_haul *haul =
        rail->hauls && number < TOW_RMA_STAGES_MAX ? &rail->hauls[number] : NULL;
    if (!haul || haul->awaits != message->header.verb) {
        tow_fault_keep(&rail->fault, tow_fail(TOW_ERR_BAD_DATA, "the peer has answered unasked"));
        return;
    }
    haul->awaits = 0;
    if (message->header.status != TOW_OK)
        take_failure(haul, message);
    else if (message->header.verb == TOW_RMA_STAGED)
        tow_fault_keep(&rail->fault, take_dock(haul, message->payload));
}

/* Between two stages the whole slice is one access. A WRITE ends with a flush of its own, since the
 * target may copy its stage only when the bytes have landed. */
static void move(struct tow_rma_haul *haul)
{
    const struct tow_rma_turn *turn = &haul->turn;
    struct tow_rma_rail *rail = haul->slot->rail;
    const struct tow_rma_stage *stage = haul->stage;
    bool is_whole = stage && turn->stages_remote;
    note(haul, tow_rma_try_pages(rail, turn->pieces, turn->count));
    for (uint64_t i = 0, offset = 0;
         offset < haul->slot->bytes && !has_failed(haul) && rail->fault.status == TOW_OK; i++) {
        struct tow_rma_access access = tow_rma_access_of(rail, &turn->pieces[i], turn->rkeys[i]);
        if (is_whole)
            access.length = haul->slot->bytes;
        if (stage) {
            access.local = (uintptr_t)stage->buffer->bytes + offset;
            access.memory = stage->mapping.memory;
            access.is_on_gpu = false;
        }
        if (turn->stages_remote) {
            access.remote = haul->dock_address + offset;
            access.rkey = haul->dock_key;
        }
        tow_rma_access_issue(haul->slot, &access);
        offset += access.length;
    }
    if (writes(haul))
        tow_rma_access_flush(haul->slot);
}

static void deliver(struct tow_rma_haul *haul)
{
    if (haul->dock_address)
        tell_target(haul, writes(haul) && !has_failed(haul) ? TOW_RMA_STORE : TOW_RMA_UNSTAGE);
    if (haul->stage && !writes(haul) && !has_failed(haul))
        note(haul, tow_stage_store(haul->stage->buffer, haul->stage->buffer->size));
}

static void close_key(struct tow_rma_haul *haul)
{
    if (haul->dock_key)
        haul->slot->rail->worker->driver->close_key(haul->dock_key);
    haul->dock_key = NULL;
}

static void free_haul(struct tow_rma_rail *rail, struct tow_rma_haul *haul)
{
    close_key(haul);
    tow_rma_stage_give(rail->worker->context, &haul->stage, false);
    haul->slot = NULL;
    haul->awaits = 0;
    haul->dock_address = 0;
    rail->haul_count--;
}

/* Returns whether it waits for the GPU. */
static bool advance(struct tow_rma_rail *rail, struct tow_rma_haul *haul)
{
    struct tow_rma_slot *slot = haul->slot;
    for (;; haul->next++) {
        tow_status status = haul->stage ? tow_gpu()->poll(&haul->stage->buffer->ticket) : TOW_OK;
        if (status == TOW_PENDING)
            return true;
        note(haul, status);
        bool is_lost = rail->phase != TOW_RMA_UP || rail->fault.status != TOW_OK;
        if (slot->holds > 1 || (haul->awaits && !is_lost))
            return false;
        if (is_lost && haul->turn.op->retry == TOW_RETRY_ELSEWHERE)
            haul->turn.op->retry = TOW_RETRY_ROUTE_OFF;
        if (is_lost || haul->next == TO_END) {
            free_haul(rail, haul);
            tow_rma_slot_release(slot, is_lost ? TOW_ERR_CANCELED : TOW_OK);
            return false;
        }
        tow_rma_entry_rouse(&rail->entry);
        if (haul->next == TO_DELIVER)
            deliver(haul);
        else if (!has_failed(haul))
            move(haul);
    }
}

bool tow_rma_hauls_tend(struct tow_rma_rail *rail)
{
    bool waits = false;
    for (size_t i = 0; rail->haul_count && i < TOW_RMA_STAGES_MAX; i++)
        waits |= rail->hauls[i].slot && advance(rail, &rail->hauls[i]);
    return waits;
}

void tow_rma_hauls_close_keys(struct tow_rma_rail *rail)
{
    for (size_t i = 0; rail->hauls && i < TOW_RMA_STAGES_MAX; i++)
        close_key(&rail->hauls[i]);
}

void tow_rma_hauls_close(struct tow_rma_rail *rail)
{
    for (size_t i = 0; rail->haul_count && i < TOW_RMA_STAGES_MAX; i++) {
        if (rail->hauls[i].slot)
            free_haul(rail, &rail->hauls[i]);
    }
    free(rail->hauls);
    rail->hauls = NULL;
}
