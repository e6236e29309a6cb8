#include "backends/ucx/window.h"

#include "backends/ucx/frames.h"
#include "backends/ucx/keys.h"
#include "base/copy.h"
#include "lists/envelope.h"

#include <unistd.h>

#define WINDOW_BYTES (8 * TOW_MIB)
#define SLICE_MAX TOW_MIB
#define SLICE_FIRST (64 * TOW_KIB)
#define SLICE_MIN (16 * TOW_KIB)
#define BRISK_NS (10 * TOW_MS)
#define SLOW_NS (50 * TOW_MS)

tow_status tow_ucx_window_open(struct tow_ucx_rail *rail)
{
    rail->slice_bytes = SLICE_FIRST;
    return tow_ucx_slots_open(rail);
}

/* A put or a get shows no progress until it ends, so slices are small on a slow link. */
void tow_ucx_window_pace(struct tow_ucx_rail *rail, uint64_t silence)
{
    if (silence < BRISK_NS)
        rail->slice_bytes = tow_min(rail->slice_bytes * 2, SLICE_MAX);
    else if (silence > SLOW_NS)
        rail->slice_bytes = tow_max(rail->slice_bytes / 2, SLICE_MIN);
}

/* A put, a get or a flush is over. */
static void finish(struct tow_ucx_slot *slot, ucs_status_t result)
{
    slot->rail->accesses -= slot->kind == TOW_UCX_ACCESSES;
    if (result == UCS_OK)
        tow_ucx_rail_advance(slot->rail);
    tow_ucx_slot_release(slot, result);
}

static void request_done(void *request, ucs_status_t result, void *slot)
{
    finish(slot, result);
    tow_ucp.request_free(request);
}

/* The parameters of a request that is to release a hold on the slot. */
static ucp_request_param_t param_for(struct tow_ucx_slot *slot)
{
    return (ucp_request_param_t){.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = request_done,
                                 .user_data = slot};
}

/* UCX does not call back for a request that ends at once. */
static void follow(struct tow_ucx_slot *slot, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        finish(slot, UCS_PTR_RAW_STATUS(request));
}

/* Flushes the endpoint. If `op` is given, that is its last slice. */
static void flush(struct tow_ucx_rail *rail, struct tow_op *op)
{
    struct tow_ucx_slot *slot = tow_ucx_slot_take(rail, TOW_UCX_EP_FLUSH, op, 0, false);
    ucp_request_param_t param = param_for(slot);
    rail->unflushed = false;
    if (rail->fault.status == TOW_OK)
        follow(slot, tow_ucp.ep_flush_nbx(rail->connection.ep, &param));
    else
        finish(slot, UCS_ERR_CANCELED);
}

/* NULL if UCX has not registered the region. */
static const struct tow_ucx_key *key_of(const struct tow_region *local)
{
    return local->keys[TOW_UCX_ID] ? local->keys[TOW_UCX_ID] : tow_region_pin(local, TOW_UCX_ID);
}

/* UCX 1.13 added a memory handle to a request's parameters, after the last field that 1.12's
 * headers have. A build on 1.12's headers must pass it too, or UCX would register the buffer each
 * time. */
#define FIELD_MEMORY_HANDLE UCS_BIT(8)
union move_param {
    ucp_request_param_t declared;
    struct {
        char earlier[offsetof(ucp_request_param_t, recv_info) + sizeof(void *)];
        ucp_mem_h memory;
    } added;
};
#if UCP_API_MINOR >= 13
_Static_assert(FIELD_MEMORY_HANDLE == UCP_OP_ATTR_FIELD_MEMH &&
                   offsetof(union move_param, added.memory) == offsetof(ucp_request_param_t, memh),
               "the memory handle is where UCX has it");
#endif

/* Issues the put or the get for one piece of the slot's slice. */
static void move(struct tow_ucx_slot *slot, const struct tow_piece *piece, ucp_rkey_h rkey)
{
    struct tow_ucx_rail *rail = slot->rail;
    const struct tow_region *local = piece->local_region;
    const struct tow_ucx_key *key = key_of(local);
    union move_param whole = {param_for(slot)};
    ucp_request_param_t *param = &whole.declared;
    param->op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND | UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                           (key ? FIELD_MEMORY_HANDLE : 0);
    param->memory_type = local->type == TOW_MEM_CUDA ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
    whole.added.memory = key ? key->memory : NULL;
    void *buffer = tow_pointer(piece->local);
    ucp_ep_h ep = rail->connection.ep;
    bool writes = slot->op->direction == TOW_WRITE;
    rail->unflushed |= writes;
    rail->accesses++;
    slot->holds++;
    struct tow_visit visit;
    bool entered =
        local->type == TOW_MEM_CUDA && tow_gpu()->enter(local->facts.context, &visit) == TOW_OK;
    follow(slot, writes ? tow_ucp.put_nbx(ep, buffer, piece->length, piece->remote, rkey, param)
                        : tow_ucp.get_nbx(ep, buffer, piece->length, piece->remote, rkey, param));
    if (entered)
        tow_gpu()->leave(&visit);
}

static bool fits_frames(const struct tow_ucx_rail *rail, const struct tow_plan *plan)
{
    return !rail->peer->is_nixl && plan->local.type == TOW_MEM_HOST &&
           plan->remote.type == TOW_MEM_HOST;
}

static bool goes_in_frames(const struct tow_ucx_rail *rail, const struct tow_op *op)
{
    return (rail->peer->takes_frames || op->waiting) && fits_frames(rail, op->plan);
}

/* The pieces of the slice that an op is about to give. */
struct turn {
    struct tow_op *op;
    size_t count;
    struct tow_piece pieces[TOW_RMA_SPANS_MAX];
    ucp_rkey_h rkeys[TOW_RMA_SPANS_MAX];
    bool remote_is_fragile;
};

/* Finds the key for a piece, and checks that the op may use it. TOW_PENDING if it needs a lease. */
static tow_status find_rkey(struct tow_ucx_rail *rail, struct turn *turn, size_t index)
{
    const struct tow_piece *piece = &turn->pieces[index];
    struct tow_op *op = turn->op;
    struct tow_rma_grant *grant;
    op->retry = TOW_RETRY_ELSEWHERE;
    if (piece->local_region->type == TOW_MEM_CUDA && !rail->worker->context->takes_cuda)
        return tow_fail(TOW_ERR_UNSUPPORTED, "this UCX has no CUDA support");
    tow_status status = tow_rma_grants_find(&rail->grants, piece->region, &grant);
    if (status != TOW_OK)
        return status;
    op->retry = TOW_RETRY_NEVER;
    turn->rkeys[index] = grant->handle;
    turn->remote_is_fragile |= (grant->verdict & TOW_RMA_FRAGILE) != 0;
    if (rail->peer->is_nixl)
        return TOW_OK;
    status = tow_rma_grants_check(&rail->grants, grant, piece->region, op);
    /* The target checks the rights of frames, but it never sees a put or a get. */
    if (status != TOW_OK || goes_in_frames(rail, op))
        return status;
    return tow_rma_check_rights(grant->verdict, op->direction == TOW_WRITE,
                                piece->region->range.start);
}

/* Whether hardware moves the piece from or to pages that are pinned. */
static bool is_pinned(const struct tow_ucx_rail *rail, const struct tow_piece *piece)
{
    return rail->peer->by_rdma && key_of(piece->local_region);
}

/* Where hardware does not move a piece, UCX copies it with the CPU, and a fragile page that has
 * lost its backing would kill the process. Frames are copied with a check. */
static bool needs_frames(const struct tow_ucx_rail *rail, const struct turn *turn)
{
    bool needs = turn->remote_is_fragile && !rail->peer->by_rdma;
    for (const struct tow_piece *piece = turn->pieces; piece < turn->pieces + turn->count; piece++)
        needs |= piece->local_region->facts.fragile && !is_pinned(rail, piece);
    return needs;
}

/* UCX copies small pieces with the CPU even over RDMA, and NIXL takes no frames. So this first
 * reads a byte of each fragile page with a check. Pinned pages can be lost only by truncating their
 * file, so there the last byte is enough. */
static tow_status try_pages(const struct tow_ucx_rail *rail, const struct tow_piece *pieces,
                            size_t count)
{
    struct tow_move moves[TOW_RMA_SPANS_MAX];
    size_t tries = 0;
    char byte;
    for (const struct tow_piece *piece = pieces; piece < pieces + count; piece++) {
        if (!piece->local_region->facts.fragile || !piece->length)
            continue;
        uint64_t last = piece->local + piece->length - 1, page = (uint64_t)getpagesize();
        for (uint64_t at = is_pinned(rail, piece) ? last : piece->local; at <= last;
             at = (at | (page - 1)) + 1) {
            moves[tries++] = (struct tow_move){&byte, tow_pointer(at), 1};
            if (tries == TOW_COUNT(moves) && tow_copy_checked(moves, tries) != TOW_OK)
                return TOW_ERR_IO;
            tries %= TOW_COUNT(moves);
        }
    }
    return tries ? tow_copy_checked(moves, tries) : TOW_OK;
}

static bool is_sound(const struct tow_ucx_rail *rail, const struct tow_op *op)
{
    return op->fault.status == TOW_OK && rail->fault.status == TOW_OK;
}

/* The slot's first hold keeps the op from ending until the slice and its flushes are issued. */
static void issue(struct tow_ucx_rail *rail, const struct tow_slice *slice, const struct turn *turn)
{
    struct tow_op *op = turn->op;
    op->cursor = slice->end;
    bool more = op->cursor.block < op->plan->blocks, writes = op->direction == TOW_WRITE;
    bool in_frames = goes_in_frames(rail, op);
    enum tow_ucx_slot_kind kind = !in_frames || !turn->count ? TOW_UCX_ACCESSES
                                  : writes                   ? TOW_UCX_PUT_FRAMES
                                                             : TOW_UCX_FETCH_FRAME;
    struct tow_ucx_slot *slot = tow_ucx_slot_take(rail, kind, op, slice->bytes, more);
    if (kind == TOW_UCX_FETCH_FRAME) {
        tow_ucx_frames_fetch(slot, turn->pieces, turn->count);
    } else if (kind == TOW_UCX_PUT_FRAMES) {
        tow_ucx_frames_put(slot, turn->pieces, turn->count);
        if (turn->remote_is_fragile)
            tow_ucx_frames_flush(rail, op, more);
    } else {
        tow_fault_keep(&op->fault, try_pages(rail, turn->pieces, turn->count));
        for (size_t i = 0; i < turn->count && is_sound(rail, op); i++)
            move(slot, &turn->pieces[i], turn->rkeys[i]);
    }
    /* A finished put has only let go of its source, so a WRITE ends with a flush. */
    bool flushes = writes && !more && op->plan->bytes && is_sound(rail, op);
    if (flushes && in_frames)
        tow_ucx_frames_flush(rail, op, false);
    else if (flushes)
        flush(rail, op);
    if (op->fault.status != TOW_OK)
        tow_ucx_slots_stop(rail, op);
    tow_ucx_slot_release(slot, rail->fault.status == TOW_OK ? UCS_OK : UCS_ERR_CANCELED);
}

/* `ask` is NULL while an earlier ASK has no answer. Returns whether the op has given a slice and
 * has more to give. */
static bool take_turn(struct tow_ucx_rail *rail, struct tow_op *op, struct tow_rma_ask *ask)
{
    struct turn turn;
    struct tow_position cursor = op->cursor;
    turn.op = op;
    turn.remote_is_fragile = false;
    struct tow_slice slice = tow_plan_cut(op->plan, &cursor, rail->slice_bytes, TOW_RMA_SPANS_MAX);
    turn.count = tow_plan_pieces(op->plan, &slice, turn.pieces);
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < turn.count; i++)
        status = find_rkey(rail, &turn, i);
    if (status == TOW_PENDING) {
        if (ask)
            tow_rma_grants_ask(&rail->grants, op, ask);
        tow_rma_backlog_park(&rail->backlog, op);
    } else if (status != TOW_OK) {
        tow_fault_keep(&op->fault, status);
        tow_ucx_slots_stop(rail, op);
    } else if (!goes_in_frames(rail, op) && fits_frames(rail, op->plan) &&
               needs_frames(rail, &turn)) {
        op->waiting = true;
        /* A FLUSH frame does not cover the op's earlier puts, so they must land first. */
        rail->unsettled |= op->cursor.block || op->cursor.offset;
    } else {
        issue(rail, &slice, &turn);
        return cursor.block < op->plan->blocks;
    }
    return false;
}

/* NIXL takes one notification in each message, and answers none. */
static void notify_nixl(struct tow_ucx_rail *rail, struct tow_op *op)
{
    struct tow_ucx_worker *worker = rail->worker;
    struct tow_writer out = {0};
    for (struct tow_reader batch = tow_reader_of(op->batch, op->batch_size);
         batch.size && rail->fault.status == TOW_OK; out.size = 0) {
        struct tow_reader text = tow_get_part(&batch, tow_get_u32(&batch));
        tow_envelope_begin(&out);
        tow_field_put_text(&out, "name", worker->context->services->identity.name);
        tow_field_put(&out, "msg", text.data, text.size);
        ucs_status_t result = out.failed ? UCS_ERR_NO_MEMORY
                                         : tow_ucx_send(&worker->parcels, rail->connection.ep, NULL,
                                                        out.data, out.size);
        if (result != UCS_OK)
            tow_ucx_rail_fail(rail, result);
    }
    free(out.data);
    flush(rail, op);
}

static void notify(struct tow_ucx_rail *rail, struct tow_op *op)
{
    enum tow_rma_verb verb = op->stamp && rail->revision ? TOW_RMA_NOTIFY_AGAIN : TOW_RMA_NOTIFY;
    if (op->stamp && !rail->revision && !op->is_probe && !rail->peer->is_nixl) {
        tow_fault_keep(&op->fault,
                       tow_fail(TOW_ERR_PEER_LOST, "it may have missed a notification"));
        tow_ucx_slots_stop(rail, op);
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
    struct tow_ucx_slot *slot = tow_ucx_slot_take(rail, TOW_UCX_NOTE, op, 0, false);
    slot->number = op->stamp;
    if (!rail->peer->is_nixl) {
        tow_ucx_rail_send(rail, verb, op->stamp, op->batch, op->batch_size);
        return;
    }
    rail->probe_slot = slot;
    tow_fault_keep(&op->fault,
                   tow_ucx_probe_start(&rail->probe, rail->worker, rail->dialled->bytes));
    if (op->fault.status != TOW_OK)
        tow_ucx_slots_stop(rail, op);
}

/* Whether the rail can take `count` more requests. */
static bool has_room(const struct tow_ucx_rail *rail, unsigned count)
{
    return tow_max(rail->requests, rail->accesses) + count <= TOW_UCX_REQUESTS_MAX &&
           rail->fault.status == TOW_OK;
}

static bool send_notes(struct tow_ucx_rail *rail)
{
    unsigned sent = 0;
    for (struct tow_op *op; sent < TOW_UCX_NOTES_MAX && rail->notes < TOW_UCX_NOTES_MAX &&
                            has_room(rail, 1) && (op = tow_rma_backlog_next(&rail->backlog.notes));
         sent++)
        notify(rail, op);
    return sent;
}

/* It stops when an op's turn comes again. Slices that end at once would otherwise let one large op
 * keep the worker's lock for long. */
static bool send_slices(struct tow_ucx_rail *rail)
{
    struct tow_rma_ask ask;
    ask.count = 0;
    bool may_ask = tow_chain_empty(&rail->grants.asked);
    const struct tow_op *comes_again = NULL;
    unsigned turns = 0;
    /* A slice is up to TOW_RMA_SPANS_MAX puts or gets, and up to two flushes follow it. */
    for (; turns < TOW_UCX_REQUESTS_MAX && !rail->unsettled && rail->bytes < WINDOW_BYTES &&
           has_room(rail, TOW_RMA_SPANS_MAX + 2);
         turns++) {
        struct tow_op *op = tow_rma_backlog_next(&rail->backlog.transfers);
        if (!op || op == comes_again)
            break;
        if (take_turn(rail, op, may_ask ? &ask : NULL) && !comes_again)
            comes_again = op;
    }
    if (ask.count) {
        rail->grants.asks++;
        tow_ucx_rail_send(rail, TOW_RMA_ASK, rail->returns, ask.serials,
                          ask.count * sizeof(*ask.serials));
    }
    return turns;
}

bool tow_ucx_window_fill(struct tow_ucx_rail *rail)
{
    bool any = send_notes(rail);
    return send_slices(rail) || any;
}

bool tow_ucx_window_settle(struct tow_ucx_rail *rail)
{
    if (rail->unflushed && has_room(rail, 1))
        flush(rail, NULL);
    if (rail->frames != rail->flushed_frames && has_room(rail, 1))
        tow_ucx_frames_flush(rail, NULL, false);
    return !rail->requests && rail->fault.status == TOW_OK;
}
