#include "backends/ucx/access.h"

#include "backends/ucx/keys.h"
#include "base/copy.h"

#include <unistd.h>

#define ZERO_COPY_BYTES (4 * TOW_KIB)

/* A put, a get or a flush is over. */
static void finish(struct tow_ucx_slot *slot, ucs_status_t result)
{
    slot->rail->accesses--;
    if (result == UCS_OK)
        tow_ucx_rail_advance(slot->rail);
    else
        tow_rma_entry_rouse(&slot->rail->entry);
    tow_ucx_slot_release(slot, result);
}

static void request_done(void *request, ucs_status_t result, void *slot)
{
    finish(slot, result);
    tow_ucp.request_free(request);
}

/* Holds the slot for a new request, and gives that request's parameters. */
static ucp_request_param_t hold(struct tow_ucx_slot *slot)
{
    slot->rail->accesses++;
    slot->holds++;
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

void tow_ucx_access_flush(struct tow_ucx_slot *slot)
{
    struct tow_ucx_rail *rail = slot->rail;
    ucp_request_param_t param = hold(slot);
    rail->unflushed = false;
    if (rail->fault.status == TOW_OK)
        follow(slot, tow_ucp.ep_flush_nbx(rail->connection.ep, &param));
    else
        finish(slot, UCS_ERR_CANCELED);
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

struct tow_ucx_access tow_ucx_access_of(const struct tow_ucx_rail *rail,
                                        const struct tow_piece *piece, ucp_rkey_h rkey)
{
    return (struct tow_ucx_access){
        .local = piece->local,
        .remote = piece->remote,
        .length = piece->length,
        .memory = tow_ucx_memory_of(rail->worker->context, piece->local_region),
        .is_on_gpu = piece->local_region->type == TOW_MEM_CUDA,
        .rkey = rkey};
}

/* If it is told that more will follow, UCX copies a put of any size wherever it reckons that the
 * CPU keeps up with the NIC. */
static bool is_one_of_many(const struct tow_ucx_rail *rail, const struct tow_ucx_access *access)
{
    return !rail->far->by_rdma || access->length < ZERO_COPY_BYTES;
}

/* UCX knows the type of GPU memory from its registration. */
void tow_ucx_access_issue(struct tow_ucx_slot *slot, const struct tow_ucx_access *access)
{
    union move_param whole = {hold(slot)};
    ucp_request_param_t *param = &whole.declared;
    param->op_attr_mask |= (is_one_of_many(slot->rail, access) ? UCP_OP_ATTR_FLAG_MULTI_SEND : 0) |
                           (access->is_on_gpu ? 0 : UCP_OP_ATTR_FIELD_MEMORY_TYPE) |
                           (access->memory ? FIELD_MEMORY_HANDLE : 0);
    param->memory_type = UCS_MEMORY_TYPE_HOST;
    whole.added.memory = access->memory;
    void *buffer = tow_pointer(access->local);
    ucp_ep_h ep = slot->rail->connection.ep;
    bool writes = slot->op->direction == TOW_WRITE;
    slot->rail->unflushed |= writes;
    follow(slot,
           writes
               ? tow_ucp.put_nbx(ep, buffer, access->length, access->remote, access->rkey, param)
               : tow_ucp.get_nbx(ep, buffer, access->length, access->remote, access->rkey, param));
}

bool tow_ucx_is_pinned(const struct tow_ucx_rail *rail, const struct tow_piece *piece)
{
    return rail->far->by_rdma && tow_ucx_memory_of(rail->worker->context, piece->local_region);
}

/* UCX copies small pieces with the CPU even over RDMA, and NIXL takes no frames. So this first
 * reads a byte of each fragile page with a check. Pinned pages can be lost only by truncating their
 * file, so there the last byte is enough. */
tow_status tow_ucx_try_pages(const struct tow_ucx_rail *rail, const struct tow_piece *pieces,
                             size_t count)
{
    struct tow_move moves[TOW_RMA_SPANS_MAX];
    size_t tries = 0;
    char byte;
    for (const struct tow_piece *piece = pieces; piece < pieces + count; piece++) {
        if (!piece->local_region->facts.fragile || !piece->length)
            continue;
        uint64_t last = piece->local + piece->length - 1, page = (uint64_t)getpagesize();
        for (uint64_t at = tow_ucx_is_pinned(rail, piece) ? last : piece->local; at <= last;
             at = (at | (page - 1)) + 1) {
            moves[tries++] = (struct tow_move){&byte, tow_pointer(at), 1};
            if (tries == TOW_COUNT(moves) && tow_copy_checked(moves, tries) != TOW_OK)
                return TOW_ERR_IO;
            tries %= TOW_COUNT(moves);
        }
    }
    return tries ? tow_copy_checked(moves, tries) : TOW_OK;
}
