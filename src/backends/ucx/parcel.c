#include "backends/ucx/parcel.h"

#include "base/copy.h"

struct parcel {
    struct tow_chain node, in_owner;
    void (*done)(void *arg, ucs_status_t result);
    void *arg;
    struct tow_rma_header header;
    size_t size, count;
    bool voided;
    ucp_dt_iov_t parts[]; /* the prefix, the frame's parts, the last byte; copied bytes follow */
};

static void *start_packing(void *context, const void *parcel, size_t count)
{
    return (void *)parcel;
}

static size_t packed_size(void *arg)
{
    return ((struct parcel *)arg)->size;
}

static size_t pack(void *arg, size_t offset, void *into, size_t room)
{
    const struct parcel *parcel = arg;
    struct tow_move moves[TOW_RMA_SPANS_MAX + 2];
    size_t count = 0, size = 0;
    for (size_t i = 0; i < parcel->count && size < room; i++) {
        const ucp_dt_iov_t *part = &parcel->parts[i];
        size_t skip = tow_min(offset, part->length),
               length = tow_min(part->length - skip, room - size);
        if (parcel->voided && i)
            memset((char *)into + size, 0, length);
        else if (length)
            moves[count++] =
                (struct tow_move){(char *)into + size, (char *)part->buffer + skip, length};
        offset -= skip;
        size += length;
    }
    tow_copy(moves, count, false);
    return size;
}

static void finish_packing(void *parcel)
{
}

ucs_status_t tow_ucx_parcels_open(struct tow_ucx_parcels *parcels)
{
    static const ucp_generic_dt_ops_t ops = {.start_pack = start_packing,
                                             .packed_size = packed_size,
                                             .pack = pack,
                                             .finish = finish_packing};
    return tow_ucp.dt_create_generic(&ops, NULL, &parcels->type);
}

void tow_ucx_parcels_close(struct tow_ucx_parcels *parcels)
{
    for (struct tow_chain *node; (node = tow_chain_pop(&parcels->under_way));) {
        struct parcel *parcel = TOW_CONTAINER(node, struct parcel, node);
        tow_chain_remove(&parcel->in_owner);
        free(parcel);
    }
    if (parcels->type)
        tow_ucp.dt_destroy(parcels->type);
    parcels->type = 0;
}

static void end_parcel(struct parcel *parcel, ucs_status_t result)
{
    tow_chain_remove(&parcel->in_owner);
    if (parcel->done)
        parcel->done(parcel->arg, result);
    tow_chain_remove(&parcel->node);
    free(parcel);
}

static void parcel_done(void *request, ucs_status_t result, void *parcel)
{
    end_parcel(parcel, result);
    tow_ucp.request_free(request);
}

static ucp_request_param_t track(struct tow_ucx_parcels *parcels, struct parcel *parcel,
                                 uint32_t flags)
{
    tow_chain_append(&parcels->under_way, &parcel->node);
    tow_chain_init(&parcel->in_owner);
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS |
                                                 UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA,
                                 .flags = flags,
                                 .cb.send = parcel_done,
                                 .user_data = parcel};
}

static ucs_status_t follow(struct parcel *parcel, ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request))
        return UCS_OK;
    end_parcel(parcel, UCS_PTR_RAW_STATUS(request));
    return UCS_PTR_RAW_STATUS(request);
}

static struct parcel *wrap(const struct tow_ucx_frame *frame)
{
    static const uint8_t stands = 1;
    size_t count = frame->count ? frame->count + 2 : 1, copied = frame->prefix_size;
    for (size_t i = 0; frame->fragile && i < frame->count; i++)
        copied += frame->parts[i].length;
    struct parcel *parcel = malloc(sizeof(*parcel) + count * sizeof(*parcel->parts) + copied);
    if (!parcel)
        return NULL;
    *parcel = (struct parcel){.done = frame->done, .arg = frame->arg, .count = count};
    parcel->parts[count - 1] = (ucp_dt_iov_t){(void *)&stands, 1};
    parcel->parts[0] = (ucp_dt_iov_t){parcel->parts + count, frame->prefix_size};
    if (frame->prefix_size)
        memcpy(parcel->parts + count, frame->prefix, frame->prefix_size);
    for (size_t i = 0; i < frame->count; i++)
        parcel->parts[i + 1] = frame->parts[i];
    for (size_t i = 0; i < count; i++)
        parcel->size += parcel->parts[i].length;
    return parcel;
}

/* pack() has no way to fail, so fragile parts are copied with a check before the send. */
static tow_status copy_parts(struct parcel *parcel)
{
    struct tow_move moves[TOW_RMA_SPANS_MAX];
    char *next = (char *)parcel->parts[0].buffer + parcel->parts[0].length;
    size_t count = 0;
    for (; count + 2 < parcel->count; count++) {
        ucp_dt_iov_t *part = &parcel->parts[count + 1];
        moves[count] = (struct tow_move){next, part->buffer, part->length};
        part->buffer = next;
        next += part->length;
    }
    return tow_copy_checked(moves, count);
}

ucs_status_t tow_ucx_send_frame(struct tow_ucx_parcels *parcels, ucp_ep_h ep,
                                const struct tow_rma_header *header,
                                const struct tow_ucx_frame *frame)
{
    struct parcel *parcel = wrap(frame);
    if (!parcel && frame->done)
        frame->done(frame->arg, UCS_ERR_NO_MEMORY);
    if (!parcel)
        return UCS_ERR_NO_MEMORY;
    if (frame->fragile && copy_parts(parcel) != TOW_OK) {
        free(parcel);
        return UCS_ERR_INVALID_ADDR;
    }
    if (header)
        parcel->header = *header;
    ucp_request_param_t param =
        track(parcels, parcel, UCP_AM_SEND_FLAG_EAGER | (header ? UCP_AM_SEND_FLAG_REPLY : 0));
    if (frame->owner)
        tow_chain_append(frame->owner, &parcel->in_owner);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    param.datatype = parcels->type;
    return follow(parcel, tow_ucp.am_send_nbx(ep, header ? TOW_UCX_AM_TOWLINE : TOW_UCX_AM_NIXL,
                                              header ? &parcel->header : NULL,
                                              header ? sizeof(*header) : 0, parcel, 1, &param));
}

ucs_status_t tow_ucx_send(struct tow_ucx_parcels *parcels, ucp_ep_h ep,
                          const struct tow_rma_header *header, const void *payload, size_t size)
{
    return tow_ucx_send_frame(parcels, ep, header,
                              &(struct tow_ucx_frame){.prefix = payload, .prefix_size = size});
}

void tow_ucx_void(struct tow_chain *owner)
{
    for (struct tow_chain *node; (node = tow_chain_pop(owner));)
        TOW_CONTAINER(node, struct parcel, in_owner)->voided = true;
}

bool tow_ucx_frame_stands(struct tow_reader *payload)
{
    return payload->size && payload->data[--payload->size];
}

void tow_ucx_close_ep(struct tow_ucx_parcels *parcels, ucp_ep_h ep, bool force)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = force ? UCP_EP_CLOSE_FLAG_FORCE : 0};
    struct parcel *parcel = calloc(1, sizeof(*parcel));
    if (parcel)
        param = track(parcels, parcel, param.flags);
    ucs_status_ptr_t request = tow_ucp.ep_close_nbx(ep, &param);
    if (parcel)
        follow(parcel, request);
    else if (UCS_PTR_IS_PTR(request))
        tow_ucp.request_free(request);
}
