#include "engines/rma/parcel.h"

#include "base/copy.h"

size_t tow_rma_parcel_pack(const struct tow_rma_parcel *parcel, size_t offset, void *into,
                           size_t room)
{
    struct tow_move moves[TOW_RMA_SPANS_MAX + 2];
    size_t count = 0, size = 0;
    for (size_t i = 0; i < parcel->count && size < room; i++) {
        const struct tow_rma_part *part = &parcel->parts[i];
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

void tow_rma_parcels_discard(struct tow_chain *parcels)
{
    for (struct tow_chain *node; (node = tow_chain_pop(parcels));) {
        tow_chain_remove(&tow_rma_parcel_of(node)->in_owner);
        free(tow_rma_parcel_of(node));
    }
}

void tow_rma_parcel_end(struct tow_rma_parcel *parcel, tow_status result)
{
    tow_chain_remove(&parcel->in_owner);
    if (parcel->done)
        parcel->done(parcel->arg, result);
    tow_chain_remove(&parcel->node);
    free(parcel);
}

static struct tow_rma_parcel *wrap(const struct tow_rma_frame *frame)
{
    static const uint8_t stands = 1;
    size_t count = frame->count ? frame->count + 2 : 1, copied = frame->prefix_size;
    for (size_t i = 0; frame->fragile && i < frame->count; i++)
        copied += frame->parts[i].length;
    struct tow_rma_parcel *parcel =
        malloc(sizeof(*parcel) + count * sizeof(*parcel->parts) + copied);
    if (!parcel)
        return NULL;
    *parcel = (struct tow_rma_parcel){.done = frame->done, .arg = frame->arg, .count = count};
    tow_chain_init(&parcel->node);
    tow_chain_init(&parcel->in_owner);
    parcel->parts[count - 1] = (struct tow_rma_part){(void *)&stands, 1};
    parcel->parts[0] = (struct tow_rma_part){parcel->parts + count, frame->prefix_size};
    if (frame->prefix_size)
        memcpy(parcel->parts + count, frame->prefix, frame->prefix_size);
    for (size_t i = 0; i < frame->count; i++)
        parcel->parts[i + 1] = frame->parts[i];
    for (size_t i = 0; i < count; i++)
        parcel->size += parcel->parts[i].length;
    return parcel;
}

/* Packing has no way to fail, so fragile parts are copied with a check before the send. */
static tow_status copy_parts(struct tow_rma_parcel *parcel)
{
    struct tow_move moves[TOW_RMA_SPANS_MAX];
    char *next = (char *)parcel->parts[0].buffer + parcel->parts[0].length;
    size_t count = 0;
    for (; count + 2 < parcel->count; count++) {
        struct tow_rma_part *part = &parcel->parts[count + 1];
        moves[count] = (struct tow_move){next, part->buffer, part->length};
        part->buffer = next;
        next += part->length;
    }
    return tow_copy_checked(moves, count);
}

tow_status tow_rma_send_frame(struct tow_rma_worker *worker, void *ep,
                              const struct tow_rma_header *header,
                              const struct tow_rma_frame *frame)
{
    struct tow_rma_parcel *parcel = wrap(frame);
    if (!parcel && frame->done)
        frame->done(frame->arg, tow_fail_memory());
    if (!parcel)
        return tow_fail_memory();
    if (frame->fragile && copy_parts(parcel) != TOW_OK) {
        free(parcel);
        return TOW_ERR_IO;
    }
    parcel->header = *header;
    if (frame->owner)
        tow_chain_append(frame->owner, &parcel->in_owner);
    return worker->driver->send(worker, ep, parcel);
}

tow_status tow_rma_send(struct tow_rma_worker *worker, void *ep,
                        const struct tow_rma_header *header, const void *payload, size_t size)
{
    return tow_rma_send_frame(worker, ep, header,
                              &(struct tow_rma_frame){.prefix = payload, .prefix_size = size});
}

void tow_rma_void(struct tow_chain *owner)
{
    for (struct tow_chain *node; (node = tow_chain_pop(owner));)
        TOW_CONTAINER(node, struct tow_rma_parcel, in_owner)->voided = true;
}

bool tow_rma_frame_stands(struct tow_reader *payload)
{
    return payload->size && payload->data[--payload->size];
}
