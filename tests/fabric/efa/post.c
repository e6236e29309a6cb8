/* The calls that post operations: their limits, and when they are refused. A call is checked in
 * full even if it is then refused. */
#include "double.h"

enum {
    REFUSAL_ODDS = 8
};

static struct endpoint *enabled(struct fid_ep *fid)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (!endpoint->wire)
        die("an operation is posted before fi_enable");
    return endpoint;
}

/* Starts the model of an operation, which holds the region of the buffer. */
static struct operation model_of(struct endpoint *endpoint, enum kind kind, const struct iovec *iov,
                                 void **descriptors, size_t count, void *context)
{
    static const uint64_t access[] = {
        [SEND] = FI_SEND, [WRITE] = FI_WRITE, [READ] = FI_READ, [RECEIVE] = FI_RECV};
    if (count > 1)
        die("an operation has %zu iovs, and the limit is 1", count);
    if (!context)
        die("an operation has no context, which the mode FI_CONTEXT needs");
    struct operation model = {.kind = kind, .context = context};
    if (count) {
        model.buffer = *iov;
        model.region =
            region_hold(endpoint->domain, descriptors ? *descriptors : NULL, *iov, access[kind]);
    }
    return model;
}

static ssize_t refuse(struct endpoint *endpoint, const struct operation *model)
{
    operation_release(endpoint, model);
    event_counts[EFA_DOUBLE_EAGAINS]++;
    return -FI_EAGAIN;
}

static ssize_t transmit(struct endpoint *endpoint, struct operation *model, fi_addr_t index,
                        bool completes_early)
{
    pthread_mutex_lock(&endpoint->cq->lock);
    struct address address = av_hold(endpoint->av, index, &model->insertion);
    model->index = index;
    model->peer = peer_of(endpoint, &address);
    ssize_t result = 0;
    if (endpoint->tx_used >= endpoint->tx_size || peer_is_new(endpoint, model->peer) ||
        !shuffler_draw(&endpoint->cq->shuffler, REFUSAL_ODDS))
        result = refuse(endpoint, model);
    else if (region_is_unreachable(model->region))
        operation_finish(endpoint, operation_create(endpoint, model), FI_EFAULT);
    else if (completes_early)
        initiator_start_early(endpoint, operation_create(endpoint, model));
    else
        initiator_start(endpoint, operation_create(endpoint, model));
    pthread_mutex_unlock(&endpoint->cq->lock);
    return result;
}

static ssize_t post_send(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
    struct endpoint *endpoint = enabled(fid);
    struct operation model = model_of(endpoint, SEND, message->msg_iov, message->desc,
                                      message->iov_count, message->context);
    if (model.buffer.iov_len > SEND_MAX)
        die("a send has %zu bytes, and the limit is %d", model.buffer.iov_len, SEND_MAX);
    if ((flags | endpoint->send_flags) & FI_DELIVERY_COMPLETE)
        die("a send has FI_DELIVERY_COMPLETE, in its flags or in the endpoint's op_flags");
    return transmit(endpoint, &model, message->addr, false);
}

static ssize_t post_rma(struct fid_ep *fid, enum kind kind, const struct fi_msg_rma *message,
                        bool completes_early)
{
    struct endpoint *endpoint = enabled(fid);
    struct operation model = model_of(endpoint, kind, message->msg_iov, message->desc,
                                      message->iov_count, message->context);
    size_t size = model.buffer.iov_len;
    if (size > RMA_MAX)
        die("a read or write has %zu bytes, and the limit is %d", size, RMA_MAX);
    if (message->rma_iov_count != 1)
        die("a read or write has %zu remote iovs, not 1", message->rma_iov_count);
    model.remote = *message->rma_iov;
    if (model.remote.len != size)
        die("a read or write has %zu local bytes and %zu remote bytes", size, model.remote.len);
    if (region_is_on_gpu(model.region) && !endpoint->avoids_cuda) {
        region_release(model.region);
        return -FI_EINVAL;
    }
    return transmit(endpoint, &model, message->addr, completes_early);
}

static ssize_t post_write(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
    return post_rma(fid, WRITE, message, !(flags & FI_DELIVERY_COMPLETE));
}

static ssize_t post_read(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
    return post_rma(fid, READ, message, false);
}

static ssize_t post_receive(struct fid_ep *fid, void *buffer, size_t size, void *descriptor,
                            fi_addr_t source, void *context)
{
    struct endpoint *endpoint = enabled(fid);
    struct operation model =
        model_of(endpoint, RECEIVE, &(struct iovec){buffer, size}, &descriptor, 1, context);
    ssize_t result = 0;
    pthread_mutex_lock(&endpoint->cq->lock);
    if (endpoint->rx_used >= endpoint->rx_size)
        result = refuse(endpoint, &model);
    else
        list_append(&endpoint->receives, &operation_create(endpoint, &model)->item);
    pthread_mutex_unlock(&endpoint->cq->lock);
    return result;
}

struct fi_ops_msg message_calls = {
    .size = sizeof message_calls,
    .recv = post_receive,
    .sendmsg = post_send,
};

struct fi_ops_rma rma_calls = {
    .size = sizeof rma_calls,
    .readmsg = post_read,
    .writemsg = post_write,
};
