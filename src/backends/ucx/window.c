#include "backends/ucx/window.h"

#include "backends/ucx/frames.h"
#include "backends/ucx/initiator.h"
#include "backends/ucx/ucx.h"
#include "base/copy.h"
#include "base/cuda/driver.h"
#include "base/envelope.h"

#include <stdlib.h>
#include <unistd.h>

#define WINDOW_BYTES (8 * TOW_MIB)
#define SLICE_MAX TOW_MIB
#define SLICE_FIRST (64 * TOW_KIB)
#define SLICE_MIN (16 * TOW_KIB)
#define BRISK_NS (10 * TOW_MS)
#define SLOW_NS (50 * TOW_MS)

bool tow_ucx_window_open(struct tow_ucx_link *link)
{
    link->slots = calloc(TOW_UCX_SLOTS, sizeof(*link->slots));
    for (size_t i = 0; link->slots && i < TOW_UCX_SLOTS; i++) {
        link->slots[i] = (struct tow_ucx_slot){.link = link, .next = link->free_slots};
        tow_chain_init(&link->slots[i].awaited);
        tow_chain_init(&link->slots[i].parcels);
        link->free_slots = &link->slots[i];
    }
    link->slice_bytes = SLICE_FIRST;
    return link->slots;
}

/* A put or a get shows no progress until it ends, so a slow link gets small ones. */
void tow_ucx_window_pace(struct tow_ucx_link *link, uint64_t silence)
{
    if (silence < BRISK_NS)
        link->slice_bytes = tow_min(link->slice_bytes * 2, SLICE_MAX);
    else if (silence > SLOW_NS)
        link->slice_bytes = tow_max(link->slice_bytes / 2, SLICE_MIN);
}

void tow_ucx_window_close(struct tow_ucx_link *link)
{
    for (size_t i = 0; link->slots && i < TOW_UCX_SLOTS; i++)
        free(link->slots[i].parts);
    free(link->slots);
    tow_chain_init(&link->sending);
    link->slots = link->free_slots = NULL;
    link->requests = 0;
    link->bytes = link->ahead_of_probe = link->frames = link->flushed_frames = 0;
    link->unflushed = false;
}

void tow_ucx_window_finish(struct tow_ucx_slot *slot, ucs_status_t result)
{
    struct tow_ucx_link *link = slot->link;
    struct tow_op *op = slot->op;
    if (result != UCS_OK)
        tow_ucx_link_fail(link, result);
    if (op && slot->bytes)
        op->pending--;
    else if (op && op->state == slot)
        op->state = NULL;
    if (op && result != UCS_OK)
        tow_ucx_window_forget(link, op);
    if (op && !op->pending)
        tow_ucx_queues_review(link, op);
    if (link->ahead_of_probe && result == UCS_OK) {
        link->ahead_of_probe -= tow_min(link->ahead_of_probe, slot->bytes);
        tow_poke(&link->probe_moved_at, tow_now());
    }
    tow_ucx_initiator_rouse(link);
    link->moved |= result == UCS_OK;
    link->requests--;
    link->bytes -= slot->bytes;
    slot->next = link->free_slots;
    link->free_slots = slot;
}

static void request_done(void *request, ucs_status_t result, void *slot)
{
    tow_ucx_window_finish(slot, result);
    tow_ucp.request_free(request);
}

static struct tow_ucx_slot *take_slot(struct tow_ucx_link *link, struct tow_op *op, uint64_t bytes)
{
    struct tow_ucx_slot *slot = link->free_slots;
    link->free_slots = slot->next;
    link->requests++;
    link->bytes += bytes;
    slot->op = op;
    slot->bytes = bytes;
    if (op && bytes)
        op->pending++;
    else if (op)
        op->state = slot;
    return slot;
}

static ucp_request_param_t begin(struct tow_ucx_link *link, struct tow_op *op, uint64_t bytes)
{
    return (ucp_request_param_t){.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = request_done,
                                 .user_data = take_slot(link, op, bytes)};
}

static void follow(const ucp_request_param_t *param, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        tow_ucx_window_finish(param->user_data, UCS_PTR_RAW_STATUS(request));
}

static void flush(struct tow_ucx_link *link, struct tow_op *op)
{
    ucp_request_param_t param = begin(link, op, 0);
    link->unflushed = false;
    follow(&param, tow_ucp.ep_flush_nbx(link->watch.ep, &param));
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

static void move(struct tow_ucx_link *link, struct tow_op *op, const struct tow_piece *piece,
                 ucp_rkey_h rkey)
{
    const struct tow_region *local = piece->local_region;
    const struct tow_ucx_key *key = key_of(local);
    union move_param whole = {begin(link, op, piece->length)};
    ucp_request_param_t *param = &whole.declared;
    param->op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND | UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                           (key ? FIELD_MEMORY_HANDLE : 0);
    param->memory_type = local->type == TOW_MEM_CUDA ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
    whole.added.memory = key ? key->memory : NULL;
    void *buffer = tow_pointer(piece->local);
    link->unflushed |= op->direction == TOW_WRITE;
    struct tow_cuda_visit visit;
    bool entered =
        local->type == TOW_MEM_CUDA && tow_cuda_enter(local->facts.context, &visit) == TOW_OK;
    follow(
        param,
        op->direction == TOW_WRITE
            ? tow_ucp.put_nbx(link->watch.ep, buffer, piece->length, piece->remote, rkey, param)
            : tow_ucp.get_nbx(link->watch.ep, buffer, piece->length, piece->remote, rkey, param));
    if (entered)
        tow_cuda_leave(&visit);
}

/* One question serves as many of the blocked transfers as it has room for. */
static bool ask(struct tow_ucx_link *link)
{
    struct tow_chain *blocked = &link->queues[TOW_UCX_BLOCKED];
    if (tow_chain_empty(blocked) || !tow_chain_empty(&link->grants.asked))
        return false;
    uint64_t serials[TOW_UCX_ASK_MAX];
    size_t count = 0;
    for (struct tow_chain *at; count < TOW_UCX_ASK_MAX && (at = tow_chain_pop(blocked));) {
        const struct tow_op *op = tow_ucx_op_of(at);
        count += tow_ucx_grants_ask(&link->grants, link->watch.ep, op->plan, op->cursor,
                                    serials + count, TOW_UCX_ASK_MAX - count);
        tow_chain_append(&link->queues[count ? TOW_UCX_ASKING : TOW_UCX_READY], at);
    }
    if (count)
        tow_ucx_link_send(link, TOW_UCX_ASK, link->returns, serials, count * sizeof(*serials));
    return true;
}

static tow_status fence_off(struct tow_op *op, struct tow_fence fence)
{
    op->fence = fence;
    return tow_fail_fenced();
}

/* A held fence comes with no lease, so its end is not announced. It says nothing of a transfer that
 * was posted after the question, which has to ask again. */
void tow_ucx_window_answer(struct tow_ucx_link *link, const struct tow_ucx_message *message)
{
    struct tow_reader in = message->payload;
    struct tow_fence fence = tow_fence_heard(message->header.number, tow_get_u64(&in));
    bool held = fence.number == TOW_FENCE_HELD;
    if (held) {
        tow_ucx_grants_unask(&link->grants);
    } else {
        link->fence = fence;
        tow_ucx_grants_answer(&link->grants, in);
    }
    tow_chain_each (at, &link->queues[TOW_UCX_ASKING]) {
        struct tow_op *op = tow_ucx_op_of(at);
        if (held)
            tow_fault_keep(&op->fault, fence_off(op, fence));
        if (!tow_ucx_queues_review(link, op))
            tow_chain_move(&link->queues[TOW_UCX_READY], at);
    }
}

static bool fits_frames(const struct tow_ucx_link *link, const struct tow_plan *plan)
{
    return !link->peer->is_nixl && plan->local.type == TOW_MEM_HOST &&
           plan->remote.type == TOW_MEM_HOST;
}

static bool goes_in_frames(const struct tow_ucx_link *link, const struct tow_op *op)
{
    return (link->peer->takes_frames || op->stamp) && fits_frames(link, op->plan);
}

/* The target checks the rights of frames. It never sees a put or a get. */
static tow_status check_lease(const struct tow_ucx_link *link, struct tow_op *op,
                              const struct tow_ucx_grant *grant, uint64_t address)
{
    if (tow_fence_stops(link->fence.number, op->after_fence))
        return fence_off(op, link->fence);
    return goes_in_frames(link, op)
               ? TOW_OK
               : tow_ucx_check_rights(grant->denies, op->direction == TOW_WRITE, address);
}

/* TOW_PENDING while the owner has to be asked. */
static tow_status find_rkey(struct tow_ucx_link *link, struct tow_op *op,
                            const struct tow_piece *piece, ucp_rkey_h *rkey, bool *fragile)
{
    struct tow_ucx_grant *grant;
    op->retry = TOW_RETRY_ELSEWHERE;
    if (piece->local_region->type == TOW_MEM_CUDA && !link->initiator->worker.context->takes_cuda)
        return tow_fail(TOW_ERR_UNSUPPORTED, "this UCX has no CUDA support");
    tow_status status = tow_ucx_grants_find(&link->grants, link->watch.ep, piece->region, &grant);
    if (status != TOW_OK)
        return status;
    op->retry = TOW_RETRY_NEVER;
    *rkey = grant->rkey;
    *fragile |= grant->fragile;
    if (link->peer->is_nixl)
        return TOW_OK;
    if (grant->lease == TOW_UCX_LEASED)
        return check_lease(link, op, grant, piece->region->range.start);
    if (grant->lease == TOW_UCX_REFUSED)
        return tow_fail(TOW_ERR_NOT_REGISTERED, "the peer has deregistered the region at %#lx",
                        piece->region->range.start);
    return TOW_PENDING;
}

/* Whether hardware moves the piece from or to pages that are pinned. */
static bool is_pinned(const struct tow_ucx_link *link, const struct tow_piece *piece)
{
    return link->peer->by_rdma && key_of(piece->local_region);
}

/* Where hardware does not, UCX copies with the CPU, and an unbacked page would kill the process. */
static bool needs_frames(const struct tow_ucx_link *link, const struct tow_piece *pieces,
                         size_t count, bool remote_is_fragile)
{
    bool needs = remote_is_fragile && !link->peer->by_rdma;
    for (size_t i = 0; i < count; i++)
        needs |= pieces[i].local_region->facts.fragile && !is_pinned(link, &pieces[i]);
    return needs;
}

/* UCX copies small pieces even over RDMA, and NIXL takes no frames. So a byte of each fragile page
 * is tried first; or only the last byte, where nothing but truncation can have taken pages away. */
static tow_status try_pages(const struct tow_ucx_link *link, const struct tow_piece *pieces,
                            size_t count)
{
    struct tow_move moves[TOW_UCX_SPANS_MAX];
    size_t tries = 0;
    char byte;
    for (const struct tow_piece *piece = pieces; piece < pieces + count; piece++) {
        if (!piece->local_region->facts.fragile || !piece->length)
            continue;
        uint64_t last = piece->local + piece->length - 1, page = (uint64_t)getpagesize();
        for (uint64_t at = is_pinned(link, piece) ? last : piece->local; at <= last;
             at = (at | (page - 1)) + 1) {
            moves[tries++] = (struct tow_move){&byte, tow_pointer(at), 1};
            if (tries == TOW_COUNT(moves) && tow_copy_checked(moves, tries) != TOW_OK)
                return TOW_ERR_IO;
            tries %= TOW_COUNT(moves);
        }
    }
    return tries ? tow_copy_checked(moves, tries) : TOW_OK;
}

static void send_frames(struct tow_ucx_link *link, struct tow_op *op,
                        const struct tow_piece *pieces, size_t count, uint64_t bytes,
                        bool remote_is_fragile)
{
    if (op->direction == TOW_READ) {
        tow_ucx_frames_fetch(take_slot(link, op, bytes), pieces, count);
        return;
    }
    tow_ucx_frames_put(take_slot(link, op, bytes), pieces, count);
    if (remote_is_fragile) /* with a byte, the op counts this flush as pending */
        tow_ucx_frames_flush(take_slot(link, op, 1));
}

static bool move_slice(struct tow_ucx_link *link, struct tow_op *op)
{
    struct tow_piece pieces[TOW_UCX_SPANS_MAX];
    ucp_rkey_h rkeys[TOW_UCX_SPANS_MAX];
    struct tow_position cursor = op->cursor;
    struct tow_slice slice = tow_plan_cut(op->plan, &cursor, link->slice_bytes, TOW_UCX_SPANS_MAX);
    size_t count = tow_plan_pieces(op->plan, &slice, pieces);
    bool remote_is_fragile = false;
    for (size_t i = 0; i < count; i++) {
        tow_status status = find_rkey(link, op, &pieces[i], &rkeys[i], &remote_is_fragile);
        if (status < 0)
            tow_fault_keep(&op->fault, status);
        if (status != TOW_OK)
            return status < 0;
    }
    if (!goes_in_frames(link, op) && fits_frames(link, op->plan) &&
        needs_frames(link, pieces, count, remote_is_fragile)) {
        op->stamp = 1;
        link->unsettled |= op->cursor.block ||
                           op->cursor.offset; /* a FLUSH does not cover the op's earlier puts */
        return true;
    }
    op->cursor = cursor;
    if (count && goes_in_frames(link, op)) {
        send_frames(link, op, pieces, count, slice.bytes, remote_is_fragile);
        return true;
    }
    tow_fault_keep(&op->fault, try_pages(link, pieces, count));
    for (size_t i = 0; i < count && op->fault.status == TOW_OK && link->fault.status == TOW_OK; i++)
        move(link, op, &pieces[i], rkeys[i]);
    return true;
}

static void notify_nixl(struct tow_ucx_link *link, struct tow_op *op)
{
    struct tow_ucx_worker *worker = &link->initiator->worker;
    struct tow_writer out = {0};
    for (struct tow_reader batch = tow_reader_of(op->batch, op->batch_size);
         batch.size && link->fault.status == TOW_OK; out.size = 0) {
        struct tow_reader text = tow_get_part(&batch, tow_get_u32(&batch));
        tow_envelope_begin(&out);
        tow_field_put_text(&out, "name", worker->context->host->identity.name);
        tow_field_put(&out, "msg", text.data, text.size);
        ucs_status_t result = out.failed
                                  ? UCS_ERR_NO_MEMORY
                                  : tow_ucx_send(worker, link->watch.ep, NULL, out.data, out.size);
        if (result != UCS_OK)
            tow_ucx_link_fail(link, result);
    }
    free(out.data);
}

static void notify(struct tow_ucx_link *link, struct tow_op *op)
{
    op->waiting = true;
    op->state = link; /* until the receipt, the flush or the probe's end */
    if (op->is_probe)
        link->ahead_of_probe = link->bytes;
    if (!link->peer->is_nixl) {
        enum tow_ucx_verb verb = op->stamp ? TOW_UCX_NOTIFY_AGAIN : TOW_UCX_NOTIFY;
        if (!op->stamp)
            op->stamp = ++link->last_note;
        tow_ucx_link_send(link, verb, op->stamp, op->batch, op->batch_size);
        return;
    }
    if (op->is_probe) {
        tow_ucx_probe_start(&link->probe, &link->initiator->worker, link->dialled->bytes, op);
        return;
    }
    notify_nixl(link, op);
    if (link->fault.status == TOW_OK)
        flush(link, op);
}

/* False if the transfer needs a lease first. */
static bool take_turn(struct tow_ucx_link *link, struct tow_op *op)
{
    if (op->cursor.block < op->plan->blocks && !move_slice(link, op))
        return false;
    if (op->cursor.block < op->plan->blocks || op->fault.status != TOW_OK ||
        link->fault.status != TOW_OK)
        return true;
    op->waiting = true;
    /* A finished put has only let go of its source. */
    if (op->direction == TOW_READ || !op->plan->bytes)
        return true;
    if (goes_in_frames(link, op))
        tow_ucx_frames_flush(take_slot(link, op, 0));
    else
        flush(link, op);
    return true;
}

static bool has_slots(const struct tow_ucx_link *link, unsigned count)
{
    return link->requests + count < TOW_UCX_SLOTS && link->fault.status == TOW_OK;
}

static bool send_notes(struct tow_ucx_link *link)
{
    bool any = false;
    for (struct tow_chain *at;
         has_slots(link, 1) && (at = tow_chain_pop(&link->queues[TOW_UCX_NOTES])); any = true) {
        tow_chain_append(&link->queues[TOW_UCX_NOTED], at);
        notify(link, tow_ucx_op_of(at));
        tow_ucx_queues_review(link, tow_ucx_op_of(at));
    }
    return any;
}

static bool give_turns(struct tow_ucx_link *link)
{
    struct tow_chain served, *ready = &link->queues[TOW_UCX_READY];
    unsigned turns = 0;
    tow_chain_init(&served);
    for (; turns < TOW_UCX_SLOTS && !tow_chain_empty(ready) && link->bytes < WINDOW_BYTES &&
           has_slots(link, TOW_UCX_SPANS_MAX + 1);
         turns++) {
        struct tow_op *op = tow_ucx_op_of(ready->next);
        if (!take_turn(link, op))
            tow_chain_move(&link->queues[TOW_UCX_BLOCKED], &op->link);
        else if (!tow_ucx_queues_review(link, op))
            tow_chain_move(op->waiting ? &link->queues[TOW_UCX_ISSUED] : &served, &op->link);
    }
    tow_chain_each (at, &served)
        tow_chain_move(ready, at);
    return turns;
}

bool tow_ucx_window_fill(struct tow_ucx_link *link)
{
    bool any = send_notes(link);
    any |= give_turns(link);
    return ask(link) || any;
}

bool tow_ucx_window_settle(struct tow_ucx_link *link)
{
    if (link->unflushed && link->free_slots)
        flush(link, NULL);
    if (link->frames != link->flushed_frames && link->free_slots)
        tow_ucx_frames_flush(take_slot(link, NULL, 0));
    return !link->requests && link->fault.status == TOW_OK;
}

void tow_ucx_window_forget(struct tow_ucx_link *link, struct tow_op *op)
{
    struct tow_ucx_slot *flushing = op->state == link ? NULL : op->state;
    if (flushing)
        flushing->op = NULL;
    op->state = link;
}
