#include "engines/rma/window.h"

#include "engines/rma/access.h"
#include "engines/rma/frames.h"
#include "engines/rma/hauls.h"

#define WINDOW_BYTES (8 * TOW_MIB)
#define SLICE_MAX TOW_MIB
#define ROUND_BYTES (2 * SLICE_MAX)
#define SLICE_FIRST (64 * TOW_KIB)
#define SLICE_MIN (16 * TOW_KIB)
#define BRISK_NS (10 * TOW_MS)
#define SLOW_NS (50 * TOW_MS)

tow_status tow_rma_window_open(struct tow_rma_rail *rail)
{
    rail->slice_bytes = SLICE_FIRST;
    return tow_rma_slots_open(rail);
}

/* A put or a get shows no progress until it ends, so slices are small on a slow link. */
void tow_rma_window_pace(struct tow_rma_rail *rail, uint64_t silence)
{
    if (silence < BRISK_NS)
        rail->slice_bytes = tow_min(rail->slice_bytes * 2, SLICE_MAX);
    else if (silence > SLOW_NS)
        rail->slice_bytes = tow_max(rail->slice_bytes / 2, SLICE_MIN);
}

/* Flushes the endpoint. If `op` is given, that is its last slice. */
static void flush(struct tow_rma_rail *rail, struct tow_op *op)
{
    struct tow_rma_slot *slot = tow_rma_slot_take(rail, TOW_RMA_EP_FLUSH, op, 0, false);
    tow_rma_access_flush(slot);
    tow_rma_slot_release(slot, TOW_OK);
}

static bool is_sound(const struct tow_rma_rail *rail, const struct tow_op *op)
{
    return op->fault.status == TOW_OK && rail->fault.status == TOW_OK;
}

static void access_directly(struct tow_rma_slot *slot, const struct tow_rma_turn *turn)
{
    tow_fault_keep(&turn->op->fault, tow_rma_try_pages(slot->rail, turn->pieces, turn->count));
    for (size_t i = 0; i < turn->count && is_sound(slot->rail, turn->op); i++) {
        struct tow_rma_access access =
            tow_rma_access_of(slot->rail, &turn->pieces[i], turn->rkeys[i]);
        tow_rma_access_issue(slot, &access);
    }
}

/* The slot's first hold keeps the op from ending until the slice and its flushes are issued. `haul`
 * is NULL unless the turn has stages. */
static void issue(struct tow_rma_rail *rail, const struct tow_slice *slice,
                  const struct tow_rma_turn *turn, struct tow_rma_haul *haul)
{
    struct tow_op *op = turn->op;
    op->cursor = slice->end;
    rail->doomed = NULL;
    bool more = tow_op_goes_on(op, op->cursor), writes = op->direction == TOW_WRITE;
    enum tow_rma_slot_kind kind = haul                               ? TOW_RMA_HAUL
                                  : !turn->in_frames || !turn->count ? TOW_RMA_ACCESSES
                                  : writes                           ? TOW_RMA_PUT_FRAMES
                                                                     : TOW_RMA_FETCH_FRAME;
    struct tow_rma_slot *slot = tow_rma_slot_take(rail, kind, op, slice->bytes, more);
    if (kind == TOW_RMA_HAUL) {
        tow_rma_haul_start(haul, slot);
    } else if (kind == TOW_RMA_FETCH_FRAME) {
        tow_rma_frames_fetch(slot, turn->pieces, turn->count);
    } else if (kind == TOW_RMA_PUT_FRAMES) {
        tow_rma_frames_put(slot, turn->pieces, turn->count);
        if (turn->remote_is_fragile)
            tow_rma_frames_flush(rail, op, more);
    } else {
        access_directly(slot, turn);
    }
    /* A finished put has only let go of its source, so a WRITE ends with a flush. */
    bool flushes = writes && !more && op->plan->bytes && is_sound(rail, op);
    if (flushes && turn->in_frames)
        tow_rma_frames_flush(rail, op, false);
    else if (flushes)
        flush(rail, op);
    if (op->fault.status != TOW_OK)
        tow_rma_slots_stop(rail, op);
    tow_rma_slot_release(slot, rail->fault.status == TOW_OK ? TOW_OK : TOW_ERR_CANCELED);
}

/* A WRITE that cannot go on may start again on another route, and be done there. So it first waits
 * for its earlier puts to land, and then meets the failure again in its next turn. */
static void give_up(struct tow_rma_rail *rail, struct tow_op *op, tow_status status)
{
    if (op->direction == TOW_WRITE && tow_op_has_begun(op) && rail->doomed != op) {
        op->retry = TOW_RETRY_NEVER;
        rail->doomed = op;
        rail->unsettled = true;
        return;
    }
    tow_fault_keep(&op->fault, status);
    tow_rma_slots_stop(rail, op);
}

/* `ask` is NULL while an earlier ASK has no answer. Returns the bytes that the op has issued. */
static uint64_t take_turn(struct tow_rma_rail *rail, struct tow_op *op, struct tow_rma_ask *ask)
{
    struct tow_rma_turn turn;
    struct tow_rma_haul *haul = NULL;
    struct tow_position cursor = op->cursor;
    struct tow_slice slice = tow_op_cut(
        op, &cursor, tow_min(rail->slice_bytes, rail->worker->access_size), TOW_RMA_SPANS_MAX);
    turn.op = op;
    turn.count = tow_plan_pieces(op->plan, &slice, turn.pieces);
    tow_status status = tow_rma_turn_plan(rail, &turn);
    if (status == TOW_OK && (turn.stages_local || turn.stages_remote) &&
        (status = tow_rma_haul_prepare(rail, &turn, &haul)) != TOW_OK)
        op->retry = TOW_RETRY_ELSEWHERE;
    if (status == TOW_PENDING) {
        if (ask)
            tow_rma_grants_ask(&rail->grants, op, ask);
        tow_rma_backlog_park(&rail->backlog, op);
    } else if (status != TOW_OK) {
        give_up(rail, op, status);
    } else if (turn.needs_frames) {
        op->waiting = true;
        /* A FLUSH frame does not cover the op's earlier puts, so they must land first. */
        rail->unsettled |= tow_op_has_begun(op);
    } else {
        issue(rail, &slice, &turn, haul);
        return slice.bytes;
    }
    return 0;
}

/* NIXL answers no notification. */
static void notify_nixl(struct tow_rma_rail *rail, struct tow_op *op)
{
    tow_status status = rail->worker->driver->nixl.notify(rail->worker, rail->connection.ep,
                                                          tow_reader_of(op->batch, op->batch_size));
    if (status != TOW_OK)
        tow_rma_rail_fail(rail, status);
    flush(rail, op);
}

static void notify(struct tow_rma_rail *rail, struct tow_op *op)
{
    enum tow_rma_verb verb = op->stamp && rail->revision ? TOW_RMA_NOTIFY_AGAIN : TOW_RMA_NOTIFY;
    if (op->stamp && !rail->revision && !op->is_probe && !rail->peer->is_nixl) {
        tow_fault_keep(&op->fault,
                       tow_fail(TOW_ERR_PEER_LOST, "it may have missed a notification"));
        tow_rma_slots_stop(rail, op);
        return;
    }
    if (!op->stamp)
        op->stamp = ++rail->last_note;
    if (op->is_probe)
        rail->ahead_of_probe = rail->bytes;
    if (rail->peer->is_nixl && !op->is_probe) {
        notify_nixl(rail, op);
        return;
    }
    struct tow_rma_slot *slot = tow_rma_slot_take(rail, TOW_RMA_NOTE, op, 0, false);
    slot->number = op->stamp;
    if (!rail->peer->is_nixl) {
        tow_rma_rail_send(rail, verb, op->stamp, op->batch, op->batch_size);
        return;
    }
    rail->probe_slot = slot;
    tow_fault_keep(&op->fault, rail->worker->driver->nixl.start_probe(rail->worker, &rail->probe,
                                                                      tow_rma_rail_dialled(rail)));
    if (op->fault.status != TOW_OK)
        tow_rma_slots_stop(rail, op);
}

/* Whether the rail can take `count` more requests. */
static bool has_room(const struct tow_rma_rail *rail, unsigned count)
{
    return tow_max(rail->requests, rail->accesses) + count <= TOW_RMA_REQUESTS_MAX &&
           rail->fault.status == TOW_OK;
}

static bool send_notes(struct tow_rma_rail *rail)
{
    unsigned sent = 0;
    for (struct tow_op *op;
         sent < TOW_RMA_NOTES_MAX && rail->notes < TOW_RMA_NOTES_MAX && has_room(rail, 1) &&
         (op = tow_rma_backlog_next(&rail->backlog.notes, TOW_ALL_RANKS));
         sent++)
        notify(rail, op);
    return sent;
}

/* Small ops have some room beyond the window, so that they do not wait for large ones to end. */
static unsigned ranks_with_room(const struct tow_rma_rail *rail)
{
    if (rail->bytes < WINDOW_BYTES)
        return TOW_ALL_RANKS;
    return rail->bytes < WINDOW_BYTES + ROUND_BYTES ? TOW_SMALL_RANKS : 0;
}

/* It stops after ROUND_BYTES. Slices that end at once never fill the window, and would otherwise
 * keep the worker's lock for long. */
static bool send_slices(struct tow_rma_rail *rail)
{
    struct tow_rma_ask ask;
    ask.count = 0;
    bool may_ask = tow_chain_empty(&rail->grants.asked);
    uint64_t issued = 0;
    unsigned turns = 0;
    /* A slice is up to TOW_RMA_SPANS_MAX puts or gets, and up to two flushes follow it. */
    for (; turns < TOW_RMA_REQUESTS_MAX && !rail->unsettled && issued < ROUND_BYTES &&
           has_room(rail, TOW_RMA_SPANS_MAX + 2) && tow_rma_hauls_have_room(rail);
         turns++) {
        struct tow_op *op = tow_rma_backlog_next(&rail->backlog.transfers, ranks_with_room(rail));
        if (!op)
            break;
        issued += take_turn(rail, op, may_ask ? &ask : NULL);
    }
    if (ask.count) {
        rail->grants.asks++;
        tow_rma_rail_send(rail, TOW_RMA_ASK, rail->returns, ask.serials,
                          ask.count * sizeof(*ask.serials));
    }
    return turns;
}

bool tow_rma_window_fill(struct tow_rma_rail *rail)
{
    bool any = send_notes(rail);
    return send_slices(rail) || any;
}

bool tow_rma_window_settle(struct tow_rma_rail *rail)
{
    if (rail->unflushed && has_room(rail, 1))
        flush(rail, NULL);
    if (rail->frames != rail->flushed_frames && has_room(rail, 1))
        tow_rma_frames_flush(rail, NULL, false);
    return !rail->requests && rail->fault.status == TOW_OK;
}
