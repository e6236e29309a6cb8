#include "backends/ucx/window.h"

#include "backends/ucx/frames.h"
#include "backends/ucx/initiator.h"
#include "backends/ucx/ucx.h"
#include "base/copy.h"
#include "lists/envelope.h"

#include <stdlib.h>
#include <unistd.h>

#define WINDOW_BYTES (8 * TOW_MIB)
#define SLICE_MAX TOW_MIB
#define SLICE_FIRST (64 * TOW_KIB)
#define SLICE_MIN (16 * TOW_KIB)
#define BRISK_NS (10 * TOW_MS)
#define SLOW_NS (50 * TOW_MS)

bool tow_ucx_window_open(struct tow_ucx_rail *rail)
{
    rail->slots = calloc(TOW_UCX_SLOTS, sizeof(*rail->slots));
    for (size_t i = 0; rail->slots && i < TOW_UCX_SLOTS; i++) {
        rail->slots[i] = (struct tow_ucx_slot){.rail = rail, .next = rail->free_slots};
        tow_chain_init(&rail->slots[i].awaited);
        tow_chain_init(&rail->slots[i].parcels);
        rail->free_slots = &rail->slots[i];
    }
    rail->slice_bytes = SLICE_FIRST;
    return rail->slots;
}

/* A put or a get shows no progress until it ends, so a slow link gets small ones. */
void tow_ucx_window_pace(struct tow_ucx_rail *rail, uint64_t silence)
{
    if (silence < BRISK_NS)
        rail->slice_bytes = tow_min(rail->slice_bytes * 2, SLICE_MAX);
    else if (silence > SLOW_NS)
        rail->slice_bytes = tow_max(rail->slice_bytes / 2, SLICE_MIN);
}

void tow_ucx_window_close(struct tow_ucx_rail *rail)
{
    for (size_t i = 0; rail->slots && i < TOW_UCX_SLOTS; i++)
        free(rail->slots[i].parts);
    free(rail->slots);
    tow_chain_init(&rail->sending);
    rail->slots = rail->free_slots = NULL;
    rail->requests = 0;
    rail->bytes = rail->ahead_of_probe = rail->frames = rail->flushed_frames = 0;
    rail->unflushed = false;
}

void tow_ucx_window_finish(struct tow_ucx_slot *slot, ucs_status_t result)
{
    struct tow_ucx_rail *rail = slot->rail;
    struct tow_op *op = slot->op;
    if (result != UCS_OK)
        tow_ucx_rail_fail(rail, result);
    if (op && slot->bytes)
        op->pending--;
    else if (op && op->state == slot)
        op->state = NULL;
    if (op && result != UCS_OK)
        tow_ucx_window_forget(rail, op);
    if (op && !op->pending)
        tow_ucx_queues_review(rail, op);
    if (rail->ahead_of_probe && result == UCS_OK) {
        rail->ahead_of_probe -= tow_min(rail->ahead_of_probe, slot->bytes);
        tow_poke(&rail->probe_moved_at, tow_now());
    }
    tow_ucx_initiator_rouse(rail);
    rail->moved |= result == UCS_OK;
    rail->requests--;
    rail->bytes -= slot->bytes;
    slot->next = rail->free_slots;
    rail->free_slots = slot;
}

static void request_done(void *request, ucs_status_t result, void *slot)
{
    tow_ucx_window_finish(slot, result);
    tow_ucp.request_free(request);
}

static struct tow_ucx_slot *take_slot(struct tow_ucx_rail *rail, struct tow_op *op, uint64_t bytes)
{
    struct tow_ucx_slot *slot = rail->free_slots;
    rail->free_slots = slot->next;
    rail->requests++;
    rail->bytes += bytes;
    slot->op = op;
    slot->bytes = bytes;
    if (op && bytes)
        op->pending++;
    else if (op)
        op->state = slot;
    return slot;
}

static ucp_request_param_t begin(struct tow_ucx_rail *rail, struct tow_op *op, uint64_t bytes)
{
    return (ucp_request_param_t){.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = request_done,
                                 .user_data = take_slot(rail, op, bytes)};
}

static void follow(const ucp_request_param_t *param, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        tow_ucx_window_finish(param->user_data, UCS_PTR_RAW_STATUS(request));
}

static void flush(struct tow_ucx_rail *rail, struct tow_op *op)
{
    ucp_request_param_t param = begin(rail, op, 0);
    rail->unflushed = false;
    follow(&param, tow_ucp.ep_flush_nbx(rail->watch.ep, &param));
}

/* NULL if UCX has not registered the region. */
static const struct tow_ucx_key *key_of(const struct tow_region *local)
{
    return local->keys[TOW_UCX_ID] ? local->keys[TOW_UCX_ID] : tow_region_pin(local, TOW_UCX_ID);
}

/* UCX 1.13 added a memory handle after the last field that 1.12's headers have. A build on those
 * headers must pass it too, or UCX would register the buffer for each operation. */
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

static void move(struct tow_ucx_rail *rail, struct tow_op *op, const struct tow_piece *piece,
                 ucp_rkey_h rkey)
{
    const struct tow_region *local = piece->local_region;
    const struct tow_ucx_key *key = key_of(local);
    union move_param whole = {begin(rail, op, piece->length)};
    ucp_request_param_t *param = &whole.declared;
    param->op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND | UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                           (key ? FIELD_MEMORY_HANDLE : 0);
    param->memory_type = local->type == TOW_MEM_CUDA ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
    whole.added.memory = key ? key->memory : NULL;
    void *buffer = tow_pointer(piece->local);
    rail->unflushed |= op->direction == TOW_WRITE;
    struct tow_visit visit;
    bool entered =
        local->type == TOW_MEM_CUDA && tow_gpu()->enter(local->facts.context, &visit) == TOW_OK;
    follow(
        param,
        op->direction == TOW_WRITE
            ? tow_ucp.put_nbx(rail->watch.ep, buffer, piece->length, piece->remote, rkey, param)
            : tow_ucp.get_nbx(rail->watch.ep, buffer, piece->length, piece->remote, rkey, param));
    if (entered)
        tow_gpu()->leave(&visit);
}

/* One question serves as many of the blocked transfers as it has room for. */
static bool ask(struct tow_ucx_rail *rail)
{
    struct tow_chain *blocked = &rail->queues[TOW_UCX_BLOCKED];
    if (tow_chain_empty(blocked) || !tow_chain_empty(&rail->grants.asked))
        return false;
    uint64_t serials[TOW_UCX_ASK_MAX];
    size_t count = 0;
    for (struct tow_chain *at; count < TOW_UCX_ASK_MAX && (at = tow_chain_pop(blocked));) {
        const struct tow_op *op = tow_op_of(at);
        count += tow_ucx_grants_ask(&rail->grants, rail->watch.ep, op->plan, op->cursor,
                                    serials + count, TOW_UCX_ASK_MAX - count);
        tow_chain_append(&rail->queues[count ? TOW_UCX_ASKING : TOW_UCX_READY], at);
    }
    if (count)
        tow_ucx_rail_send(rail, TOW_UCX_ASK, rail->returns, serials, count * sizeof(*serials));
    return true;
}

static tow_status fence_off(struct tow_op *op, struct tow_fence fence)
{
    op->fence = fence;
    return tow_fail_fenced();
}

/* A held fence comes with no lease, so its end is not announced. It says nothing of a transfer that
 * was posted after the question, which has to ask again. */
void tow_ucx_window_answer(struct tow_ucx_rail *rail, const struct tow_ucx_message *message)
{
    struct tow_reader in = message->payload;
    struct tow_fence fence = tow_fence_heard(message->header.number, tow_get_u64(&in));
    bool held = fence.number == TOW_FENCE_HELD;
    if (held) {
        tow_ucx_grants_unask(&rail->grants);
    } else {
        rail->fence = fence;
        tow_ucx_grants_answer(&rail->grants, in);
    }
    tow_chain_each (at, &rail->queues[TOW_UCX_ASKING]) {
        struct tow_op *op = tow_op_of(at);
        if (held)
            tow_fault_keep(&op->fault, fence_off(op, fence));
        if (!tow_ucx_queues_review(rail, op))
            tow_chain_move(&rail->queues[TOW_UCX_READY], at);
    }
}

static bool fits_frames(const struct tow_ucx_rail *rail, const struct tow_plan *plan)
{
    return !rail->peer->is_nixl && plan->local.type == TOW_MEM_HOST &&
           plan->remote.type == TOW_MEM_HOST;
}

static bool goes_in_frames(const struct tow_ucx_rail *rail, const struct tow_op *op)
{
    return (rail->peer->takes_frames || op->stamp) && fits_frames(rail, op->plan);
}

/* The target checks the rights of frames. It never sees a put or a get. */
static tow_status check_lease(const struct tow_ucx_rail *rail, struct tow_op *op,
                              const struct tow_ucx_grant *grant, uint64_t address)
{
    if (tow_fence_stops(rail->fence.number, op->after_fence))
        return fence_off(op, rail->fence);
    return goes_in_frames(rail, op)
               ? TOW_OK
               : tow_ucx_check_rights(grant->denies, op->direction == TOW_WRITE, address);
}

/* TOW_PENDING while the owner has to be asked. */
static tow_status find_rkey(struct tow_ucx_rail *rail, struct tow_op *op,
                            const struct tow_piece *piece, ucp_rkey_h *rkey, bool *fragile)
{
    struct tow_ucx_grant *grant;
    op->retry = TOW_RETRY_ELSEWHERE;
    if (piece->local_region->type == TOW_MEM_CUDA && !rail->initiator->worker.context->takes_cuda)
        return tow_fail(TOW_ERR_UNSUPPORTED, "this UCX has no CUDA support");
    tow_status status = tow_ucx_grants_find(&rail->grants, rail->watch.ep, piece->region, &grant);
    if (status != TOW_OK)
        return status;
    op->retry = TOW_RETRY_NEVER;
    *rkey = grant->rkey;
    *fragile |= grant->fragile;
    if (rail->peer->is_nixl)
        return TOW_OK;
    if (grant->lease == TOW_UCX_LEASED)
        return check_lease(rail, op, grant, piece->region->range.start);
    if (grant->lease == TOW_UCX_REFUSED)
        return tow_fail(TOW_ERR_NOT_REGISTERED, "the peer has deregistered the region at %#lx",
                        piece->region->range.start);
    return TOW_PENDING;
}

/* Whether hardware moves the piece from or to pages that are pinned. */
static bool is_pinned(const struct tow_ucx_rail *rail, const struct tow_piece *piece)
{
    return rail->peer->by_rdma && key_of(piece->local_region);
}

/* Where hardware does not, UCX copies with the CPU, and an unbacked page would kill the process. */
static bool needs_frames(const struct tow_ucx_rail *rail, const struct tow_piece *pieces,
                         size_t count, bool remote_is_fragile)
{
    bool needs = remote_is_fragile && !rail->peer->by_rdma;
    for (size_t i = 0; i < count; i++)
        needs |= pieces[i].local_region->facts.fragile && !is_pinned(rail, &pieces[i]);
    return needs;
}

/* UCX copies small pieces even over RDMA, and NIXL takes no frames. So a byte of each fragile page
 * is tried first; or only the last byte, where nothing but truncation can have taken pages away. */
static tow_status try_pages(const struct tow_ucx_rail *rail, const struct tow_piece *pieces,
                            size_t count)
{
    struct tow_move moves[TOW_UCX_SPANS_MAX];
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

static void send_frames(struct tow_ucx_rail *rail, struct tow_op *op,
                        const struct tow_piece *pieces, size_t count, uint64_t bytes,
                        bool remote_is_fragile)
{
    if (op->direction == TOW_READ) {
        tow_ucx_frames_fetch(take_slot(rail, op, bytes), pieces, count);
        return;
    }
    tow_ucx_frames_put(take_slot(rail, op, bytes), pieces, count);
    if (remote_is_fragile) /* with a byte, the op counts this flush as pending */
        tow_ucx_frames_flush(take_slot(rail, op, 1));
}

static bool move_slice(struct tow_ucx_rail *rail, struct tow_op *op)
{
    struct tow_piece pieces[TOW_UCX_SPANS_MAX];
    ucp_rkey_h rkeys[TOW_UCX_SPANS_MAX];
    struct tow_position cursor = op->cursor;
    struct tow_slice slice = tow_plan_cut(op->plan, &cursor, rail->slice_bytes, TOW_UCX_SPANS_MAX);
    size_t count = tow_plan_pieces(op->plan, &slice, pieces);
    bool remote_is_fragile = false;
    for (size_t i = 0; i < count; i++) {
        tow_status status = find_rkey(rail, op, &pieces[i], &rkeys[i], &remote_is_fragile);
        if (status < 0)
            tow_fault_keep(&op->fault, status);
        if (status != TOW_OK)
            return status < 0;
    }
    if (!goes_in_frames(rail, op) && fits_frames(rail, op->plan) &&
        needs_frames(rail, pieces, count, remote_is_fragile)) {
        op->stamp = 1;
        rail->unsettled |= op->cursor.block ||
                           op->cursor.offset; /* a FLUSH does not cover the op's earlier puts */
        return true;
    }
    op->cursor = cursor;
    if (count && goes_in_frames(rail, op)) {
        send_frames(rail, op, pieces, count, slice.bytes, remote_is_fragile);
        return true;
    }
    tow_fault_keep(&op->fault, try_pages(rail, pieces, count));
    for (size_t i = 0; i < count && op->fault.status == TOW_OK && rail->fault.status == TOW_OK; i++)
        move(rail, op, &pieces[i], rkeys[i]);
    return true;
}

static void notify_nixl(struct tow_ucx_rail *rail, struct tow_op *op)
{
    struct tow_ucx_worker *worker = &rail->initiator->worker;
    struct tow_writer out = {0};
    for (struct tow_reader batch = tow_reader_of(op->batch, op->batch_size);
         batch.size && rail->fault.status == TOW_OK; out.size = 0) {
        struct tow_reader text = tow_get_part(&batch, tow_get_u32(&batch));
        tow_envelope_begin(&out);
        tow_field_put_text(&out, "name", worker->context->services->identity.name);
        tow_field_put(&out, "msg", text.data, text.size);
        ucs_status_t result = out.failed
                                  ? UCS_ERR_NO_MEMORY
                                  : tow_ucx_send(worker, rail->watch.ep, NULL, out.data, out.size);
        if (result != UCS_OK)
            tow_ucx_rail_fail(rail, result);
    }
    free(out.data);
}

static void notify(struct tow_ucx_rail *rail, struct tow_op *op)
{
    op->waiting = true;
    op->state = rail; /* until the receipt, the flush or the probe's end */
    if (op->is_probe)
        rail->ahead_of_probe = rail->bytes;
    if (!rail->peer->is_nixl) {
        enum tow_ucx_verb verb = op->stamp ? TOW_UCX_NOTIFY_AGAIN : TOW_UCX_NOTIFY;
        if (!op->stamp)
            op->stamp = ++rail->last_note;
        tow_ucx_rail_send(rail, verb, op->stamp, op->batch, op->batch_size);
        return;
    }
    if (op->is_probe) {
        tow_ucx_probe_start(&rail->probe, &rail->initiator->worker, rail->dialled->bytes, op);
        return;
    }
    notify_nixl(rail, op);
    if (rail->fault.status == TOW_OK)
        flush(rail, op);
}

/* False if the transfer needs a lease first. */
static bool take_turn(struct tow_ucx_rail *rail, struct tow_op *op)
{
    if (op->cursor.block < op->plan->blocks && !move_slice(rail, op))
        return false;
    if (op->cursor.block < op->plan->blocks || op->fault.status != TOW_OK ||
        rail->fault.status != TOW_OK)
        return true;
    op->waiting = true;
    /* A finished put has only let go of its source. */
    if (op->direction == TOW_READ || !op->plan->bytes)
        return true;
    if (goes_in_frames(rail, op))
        tow_ucx_frames_flush(take_slot(rail, op, 0));
    else
        flush(rail, op);
    return true;
}

static bool has_slots(const struct tow_ucx_rail *rail, unsigned count)
{
    return rail->requests + count < TOW_UCX_SLOTS && rail->fault.status == TOW_OK;
}

static bool send_notes(struct tow_ucx_rail *rail)
{
    bool any = false;
    for (struct tow_chain *at;
         has_slots(rail, 1) && (at = tow_chain_pop(&rail->queues[TOW_UCX_NOTES])); any = true) {
        tow_chain_append(&rail->queues[TOW_UCX_NOTED], at);
        notify(rail, tow_op_of(at));
        tow_ucx_queues_review(rail, tow_op_of(at));
    }
    return any;
}

static bool give_turns(struct tow_ucx_rail *rail)
{
    struct tow_chain served, *ready = &rail->queues[TOW_UCX_READY];
    unsigned turns = 0;
    tow_chain_init(&served);
    for (; turns < TOW_UCX_SLOTS && !tow_chain_empty(ready) && rail->bytes < WINDOW_BYTES &&
           has_slots(rail, TOW_UCX_SPANS_MAX + 1);
         turns++) {
        struct tow_op *op = tow_op_of(ready->next);
        if (!take_turn(rail, op))
            tow_chain_move(&rail->queues[TOW_UCX_BLOCKED], &op->node);
        else if (!tow_ucx_queues_review(rail, op))
            tow_chain_move(op->waiting ? &rail->queues[TOW_UCX_ISSUED] : &served, &op->node);
    }
    tow_chain_each (at, &served)
        tow_chain_move(ready, at);
    return turns;
}

bool tow_ucx_window_fill(struct tow_ucx_rail *rail)
{
    bool any = send_notes(rail);
    any |= give_turns(rail);
    return ask(rail) || any;
}

bool tow_ucx_window_settle(struct tow_ucx_rail *rail)
{
    if (rail->unflushed && rail->free_slots)
        flush(rail, NULL);
    if (rail->frames != rail->flushed_frames && rail->free_slots)
        tow_ucx_frames_flush(take_slot(rail, NULL, 0));
    return !rail->requests && rail->fault.status == TOW_OK;
}

void tow_ucx_window_forget(struct tow_ucx_rail *rail, struct tow_op *op)
{
    struct tow_ucx_slot *flushing = op->state == rail ? NULL : op->state;
    if (flushing)
        flushing->op = NULL;
    op->state = rail;
}
