#include "backends/ucx/connection.h"

#include "backends/ucx/packed.h"
#include "backends/ucx/resources.h"
#include "engines/rma/access.h"

#define ZERO_COPY_BYTES (4 * TOW_KIB)

enum {
    PAIRING_TRIES = 1024,
    PAIRINGS_AT_ONCE = 16 /* before UCX gets time to free their endpoints */
};

tow_status tow_ucx_outcome(ucs_status_t result)
{
    if (result == UCS_OK)
        return TOW_OK;
    return tow_fail(result == UCS_ERR_NO_MEMORY ? TOW_ERR_NO_MEMORY : TOW_ERR_PEER_LOST,
                    "the connection failed: %s", tow_ucp.status_string(result));
}

static void note_failure(void *connection, ucp_ep_h ep, ucs_status_t result)
{
    tow_rma_connection_fail(connection, tow_ucx_outcome(result));
}

static tow_status create(struct tow_rma_worker *worker, struct tow_reader address,
                         struct tow_rma_connection *connection)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = (const void *)address.data,
                              .err_mode = worker->core->can_force ? UCP_ERR_HANDLING_MODE_PEER
                                                                  : UCP_ERR_HANDLING_MODE_NONE,
                              .err_handler = {note_failure, connection}};
    ucp_ep_h ep;
    connection->failure.status = TOW_OK;
    ucs_status_t result = tow_ucp.ep_create(tow_ucx_worker_of(worker)->handle, &params, &ep);
    connection->ep = result == UCS_OK ? ep : NULL;
    if (result == UCS_OK)
        return TOW_OK;
    return tow_fail(TOW_ERR_PEER_LOST, "UCX cannot connect: %s", tow_ucp.status_string(result));
}

/* A new connection must not take the application's descriptors. */
tow_status tow_ucx_connect(struct tow_rma_worker *worker, struct tow_reader address,
                           struct tow_rma_connection *connection)
{
    tow_status status =
        tow_ucx_worker_of(worker)->transports & TOW_UCX_TCP
            ? tow_ucx_need_descriptors(TOW_UCX_SOCKET_DESCRIPTORS, "a connection over UCX's TCP")
            : TOW_OK;
    return status == TOW_OK ? create(worker, address, connection) : status;
}

/* UCX joins the n-th endpoint that each of two workers makes to the other. The session must own the
 * endpoint that the greeting came on, in order to see it break and to close it. The initiator's
 * count is ahead by the endpoints that it gave up before their greeting arrived, so this makes and
 * closes endpoints until it gets that one. UCX may have freed `arrived_on`, so that is only
 * compared. */
bool tow_ucx_accept(struct tow_rma_worker *worker, void *arrived_on, struct tow_reader address,
                    struct tow_rma_connection *connection)
{
    for (int tries = 1; create(worker, address, connection) == TOW_OK; tries++) {
        if (connection->ep == arrived_on || !worker->core->can_force)
            return true;
        tow_rma_disconnect(worker, connection, TOW_RMA_BY_FORCE);
        if (tries == PAIRING_TRIES)
            break;
        if (tries % PAIRINGS_AT_ONCE == 0)
            tow_rma_worker_settle(worker);
    }
    return false;
}

static void parcel_done(void *request, ucs_status_t result, void *parcel)
{
    tow_rma_parcel_end(parcel, tow_ucx_outcome(result));
    tow_ucp.request_free(request);
}

static ucp_request_param_t track(struct tow_rma_worker *worker, struct tow_rma_parcel *parcel,
                                 uint32_t flags)
{
    tow_chain_append(&tow_ucx_worker_of(worker)->under_way, &parcel->node);
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS |
                                                 UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA,
                                 .flags = flags,
                                 .cb.send = parcel_done,
                                 .user_data = parcel};
}

/* UCX does not call back for a request that ends at once. */
static tow_status follow_parcel(struct tow_rma_parcel *parcel, ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request))
        return TOW_OK;
    tow_status status = tow_ucx_outcome(UCS_PTR_RAW_STATUS(request));
    tow_rma_parcel_end(parcel, status);
    return status;
}

/* An empty parcel stands for the endpoint until UCX has finished closing it. UCX drops what still
 * arrives for a closed endpoint, which is all that it can do to cut a peer off. */
void tow_ucx_disconnect(struct tow_rma_worker *worker, struct tow_rma_connection *connection,
                        enum tow_rma_parting how)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = how == TOW_RMA_GENTLY ? 0 : UCP_EP_CLOSE_FLAG_FORCE};
    struct tow_rma_parcel *parcel = calloc(1, sizeof(*parcel));
    if (parcel) {
        tow_chain_init(&parcel->in_owner);
        param = track(worker, parcel, param.flags);
    }
    ucs_status_ptr_t request = tow_ucp.ep_close_nbx(connection->ep, &param);
    if (parcel)
        follow_parcel(parcel, request);
    else if (UCS_PTR_IS_PTR(request))
        tow_ucp.request_free(request);
}

tow_status tow_ucx_send(struct tow_rma_worker *worker, void *ep, struct tow_rma_parcel *parcel)
{
    bool is_ours = parcel->header.verb;
    ucp_request_param_t param =
        track(worker, parcel, UCP_AM_SEND_FLAG_EAGER | (is_ours ? UCP_AM_SEND_FLAG_REPLY : 0));
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    param.datatype = tow_ucx_worker_of(worker)->type;
    return follow_parcel(
        parcel, tow_ucp.am_send_nbx(ep, is_ours ? TOW_UCX_AM_TOWLINE : TOW_UCX_AM_NIXL,
                                    is_ours ? &parcel->header : NULL,
                                    is_ours ? sizeof(parcel->header) : 0, parcel, 1, &param));
}

static void access_done(void *request, ucs_status_t result, void *token)
{
    tow_rma_access_end(token, tow_ucx_outcome(result));
    tow_ucp.request_free(request);
}

static ucp_request_param_t param_for(void *token)
{
    return (ucp_request_param_t){.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = access_done,
                                 .user_data = token};
}

static void follow_access(void *token, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        tow_rma_access_end(token, tow_ucx_outcome(UCS_PTR_RAW_STATUS(request)));
}

void tow_ucx_flush(struct tow_rma_worker *worker, void *ep, void *token)
{
    ucp_request_param_t param = param_for(token);
    follow_access(token, tow_ucp.ep_flush_nbx(ep, &param));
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

/* If it is told that more will follow, UCX copies a put of any size wherever it reckons that the
 * CPU keeps up with the NIC. */
static bool is_one_of_many(const struct tow_rma_access *access)
{
    return !access->by_rdma || access->length < ZERO_COPY_BYTES;
}

/* UCX knows the type of GPU memory from its registration. */
void tow_ucx_access(struct tow_rma_worker *worker, void *ep, const struct tow_rma_access *access,
                    void *token)
{
    union move_param whole = {param_for(token)};
    ucp_request_param_t *param = &whole.declared;
    param->op_attr_mask |= (is_one_of_many(access) ? UCP_OP_ATTR_FLAG_MULTI_SEND : 0) |
                           (access->is_on_gpu ? 0 : UCP_OP_ATTR_FIELD_MEMORY_TYPE) |
                           (access->memory ? FIELD_MEMORY_HANDLE : 0);
    param->memory_type = UCS_MEMORY_TYPE_HOST;
    whole.added.memory = access->memory;
    void *buffer = tow_pointer(access->local);
    follow_access(token, access->writes ? tow_ucp.put_nbx(ep, buffer, access->length,
                                                          access->remote, access->rkey, param)
                                        : tow_ucp.get_nbx(ep, buffer, access->length,
                                                          access->remote, access->rkey, param));
}
