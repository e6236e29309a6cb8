#include "backends/ucx/worker.h"

#include "backends/ucx/packed.h"
#include "backends/ucx/resources.h"
#include "base/log.h"
#include "engines/rma/parcel.h"
#include "engines/rma/target.h"
#include "lists/envelope.h"

#include <ctype.h>
#include <sys/epoll.h>

bool tow_ucx_worker_progress(struct tow_rma_worker *worker)
{
    return tow_ucp.worker_progress(tow_ucx_worker_of(worker)->handle);
}

bool tow_ucx_worker_is_sending(const struct tow_rma_worker *worker)
{
    return !tow_chain_empty(&tow_ucx_worker_of(worker)->under_way);
}

/* A device need not signal what it had completed before it was armed, and UCX does not look. Nor
 * does every transport signal that there is room to send again. */
bool tow_ucx_worker_await(struct tow_rma_worker *worker, uint64_t now, uint64_t *due)
{
    const struct tow_ucx_worker *own = tow_ucx_worker_of(worker);
    ucs_status_t armed = tow_ucp.worker_arm(own->handle);
    if (armed == UCS_ERR_BUSY || (armed == UCS_OK && tow_ucx_worker_progress(worker)))
        return false;
    if (armed != UCS_OK || tow_task_await_fd(&worker->leader->task, own->fd, EPOLLIN) != TOW_OK ||
        tow_ucx_worker_is_sending(worker))
        *due = tow_min(*due, now + TOW_MS);
    return true;
}

/* NIXL expects no answer, so a loss can only be logged. */
static void deliver_from_nixl(struct tow_services *services, struct tow_reader in)
{
    char sender[TOW_NAME_MAX + 1];
    struct tow_writer batch = {0};
    tow_envelope_enter(&in);
    struct tow_reader name = tow_field_get(&in, "name"), text = tow_field_get(&in, "msg");
    tow_status status = TOW_OK;
    if (in.failed || !tow_rma_take_name(name, sender) || text.size > TOW_NOTIFICATION_MAX) {
        status = tow_fail(TOW_ERR_BAD_DATA, "it is malformed or too large");
    } else {
        tow_put_u32(&batch, (uint32_t)text.size);
        tow_put(&batch, text.data, text.size);
        status = batch.failed
                     ? tow_fail_memory()
                     : services->deliver(services, sender, batch.data, batch.size, NULL, NULL);
    }
    if (status != TOW_OK)
        tow_log(TOW_LOG_WARN, "a notification from a NIXL agent is lost: %s", tow_last_error());
    free(batch.data);
}

static ucs_status_t receive(void *arg, const void *header, size_t header_size, void *data,
                            size_t size, const ucp_am_recv_param_t *param)
{
    struct tow_rma_worker *worker = arg;
    struct tow_rma_message message = {.payload = tow_reader_of(data, size)};
    if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)
        return UCS_ERR_UNSUPPORTED;
    if (header_size == sizeof(message.header) &&
        (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) && param->reply_ep) {
        memcpy(&message.header, header, header_size);
        message.reply = param->reply_ep;
        worker->role->receive(worker, &message);
    } else if (header_size == 0 && worker->role->is_target) {
        deliver_from_nixl(worker->core->services, message.payload);
    }
    return UCS_OK;
}

static void *start_packing(void *context, const void *parcel, size_t count)
{
    return (void *)parcel;
}

static size_t packed_size(void *parcel)
{
    return ((struct tow_rma_parcel *)parcel)->size;
}

static size_t pack(void *parcel, size_t offset, void *into, size_t room)
{
    return tow_rma_parcel_pack(parcel, offset, into, room);
}

static void finish_packing(void *parcel)
{
}

/* Over TCP, UCX cannot safely close an endpoint while it sends a message straight from memory. */
static const ucp_generic_dt_ops_t packer = {.start_pack = start_packing,
                                            .packed_size = packed_size,
                                            .pack = pack,
                                            .finish = finish_packing};

static ucs_status_t listen_for(struct tow_rma_worker *worker, unsigned id)
{
    const ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                          UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                          UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                            .id = id,
                                            .cb = receive,
                                            .arg = worker};
    return tow_ucp.worker_set_am_recv_handler(tow_ucx_worker_of(worker)->handle, &handler);
}

static ucs_status_t learn_address(struct tow_rma_worker *worker)
{
    ucp_worker_attr_t about = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS |
                                             UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    ucs_status_t result = tow_ucp.worker_query(tow_ucx_worker_of(worker)->handle, &about);
    if (result != UCS_OK)
        return result;
    worker->frame_size =
        (tow_max(about.max_am_header, 1024) - sizeof(struct tow_rma_header) - 1) & ~UINT64_C(63);
    tow_put(&worker->address, about.address, about.address_length);
    tow_ucp.worker_release_address(tow_ucx_worker_of(worker)->handle, about.address);
    return worker->address.failed ? UCS_ERR_NO_MEMORY : UCS_OK;
}

/* Checks a new worker, which with many devices may have taken more descriptors than expected. */
static tow_status vet(struct tow_rma_worker *worker)
{
    struct tow_reader address = tow_rma_worker_address(worker);
    if (!tow_ucx_address_is_whole(address))
        return tow_fail(
            TOW_ERR_UNSUPPORTED,
            "UCX's address has no device or an unknown format, as it has with UCX_UNIFIED_MODE");
    struct tow_ucx_context *context = tow_ucx_context_of(worker->context);
    tow_ucx_worker_of(worker)->transports = tow_ucx_address_transports(address);
    if (worker->role->is_target) {
        context->transports = tow_ucx_worker_of(worker)->transports;
        context->nics = tow_ucx_address_domains(address, TOW_UCX_RDMA);
    }
    tow_status status = tow_ucx_need_descriptors(TOW_UCX_SOCKET_DESCRIPTORS, "a new UCX worker");
    return status == TOW_OK ? tow_ucx_exposure_check(&context->exposure, address) : status;
}

tow_status tow_ucx_worker_open(struct tow_rma_worker *worker)
{
    ucp_context_h context = tow_ucx_context_of(worker->context)->handle;
    tow_status status = tow_ucx_need_descriptors(TOW_UCX_WORKER_DESCRIPTORS, "a UCX worker");
    if (status == TOW_OK)
        status = tow_ucx_need_lockable(context);
    if (status != TOW_OK)
        return status;
    struct tow_ucx_worker *own = worker->handle = calloc(1, sizeof(*own));
    if (!own)
        return tow_fail_memory();
    own->fd = -1;
    tow_chain_init(&own->under_way);
    worker->access_size = UINT64_MAX;
    const ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_worker_h handle = NULL;
    ucs_status_t result = tow_ucp.worker_create(context, &params, &handle);
    if (result == UCS_OK) {
        own->handle = handle;
        result = tow_ucp.worker_get_efd(handle, &own->fd);
    }
    if (result == UCS_OK)
        result = tow_ucp.dt_create_generic(&packer, NULL, &own->type);
    if (result == UCS_OK)
        result = listen_for(worker, TOW_UCX_AM_NIXL);
    if (result == UCS_OK)
        result = listen_for(worker, TOW_UCX_AM_TOWLINE);
    if (result == UCS_OK)
        result = learn_address(worker);
    return result == UCS_OK ? vet(worker)
                            : tow_fail(TOW_ERR_IO, "UCX cannot create a worker: %s",
                                       tow_ucp.status_string(result));
}

void tow_ucx_worker_close(struct tow_rma_worker *worker)
{
    struct tow_ucx_worker *own = tow_ucx_worker_of(worker);
    if (own->fd >= 0)
        tow_task_forget_fd(&worker->task, own->fd);
    if (own->handle)
        tow_ucp.worker_destroy(own->handle);
    tow_rma_parcels_discard(&own->under_way);
    if (own->type)
        tow_ucp.dt_destroy(own->type);
    free(own);
}

/* UCP has no call for this. But it keeps its counters in a tree of virtual files, which it fills
 * whether or not the tree is mounted. */
uint64_t tow_ucx_count_endpoints(const struct tow_rma_worker *worker)
{
    ucp_context_attr_t context = {.field_mask = UCP_ATTR_FIELD_NAME};
    ucp_worker_attr_t about = {.field_mask = UCP_WORKER_ATTR_FIELD_NAME};
    if (!tow_ucp.read_file ||
        tow_ucp.context_query(tow_ucx_context_of(worker->context)->handle, &context) != UCS_OK ||
        tow_ucp.worker_query(tow_ucx_worker_of(worker)->handle, &about) != UCS_OK)
        return UINT64_MAX;
    char path[sizeof(context.name) + sizeof(about.name) + 40];
    snprintf(path, sizeof(path), "/ucp/context/%s/worker/%s/num_all_eps", context.name, about.name);
    uint64_t text[16], count = UINT64_MAX; /* room for a ucs_string_buffer_t of any version */
    tow_ucp.text_init(text);
    if (tow_ucp.read_file(path, text) == UCS_OK && isdigit((unsigned char)*tow_ucp.text_of(text)))
        count = strtoull(tow_ucp.text_of(text), NULL, 10);
    tow_ucp.text_cleanup(text);
    return count;
}
