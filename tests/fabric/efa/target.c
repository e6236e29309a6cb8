/* What an endpoint does with the packets that reach it. */
#include "double.h"

static struct item *keep(const struct packet *packet)
{
    struct packet *copy = packet_create(packet->kind, packet->size);
    memcpy(copy, packet, sizeof *packet + packet->size);
    return &copy->item;
}

static struct packet *empty_reply(int error)
{
    struct packet *reply = packet_create(REPLY, 0);
    reply->error = error;
    return reply;
}

/* As on EFA, a message is kept for as long as no receive is posted. */
static struct packet *serve_send(struct endpoint *endpoint, const struct packet *request)
{
    if (!request->stranded &&
        shuffler_delay(&endpoint->cq->shuffler, &endpoint->messages, keep(request)))
        event_counts[EFA_DOUBLE_REORDERED_SENDS]++;
    return empty_reply(0);
}

/* A write may have lain in a socket since before its endpoint closed, and must then not land. */
static struct packet *serve_write(struct endpoint *endpoint, struct peer *peer,
                                  struct packet *request)
{
    if (!peer_probe(endpoint, peer))
        return empty_reply(FI_ECONNABORTED);
    bool served =
        region_serve(endpoint->domain, request->remote, FI_REMOTE_WRITE, request->payload);
    return empty_reply(served ? 0 : FI_EINVAL);
}

static struct packet *serve_read(struct endpoint *endpoint, const struct packet *request)
{
    struct packet *reply = wire_packet(endpoint->wire, REPLY, request->remote.len);
    if (region_serve(endpoint->domain, request->remote, FI_REMOTE_READ, reply->payload))
        return reply;
    free(reply);
    return empty_reply(FI_EINVAL);
}

static struct packet *serve(struct endpoint *endpoint, struct peer *peer, struct packet *request)
{
    switch (request->kind) {
    case SEND:
        return serve_send(endpoint, request);
    case WRITE:
        return serve_write(endpoint, peer, request);
    default:
        return serve_read(endpoint, request);
    }
}

/* Returns false if the packet has to wait for a silent NIC. A request over a dead NIC is answered,
 * since the NIC may recover before the initiator has seen it dead. */
static bool handle(struct endpoint *endpoint, struct packet *packet)
{
    struct peer *peer = peer_of(endpoint, &packet->from);
    enum fault fault = peer_fault(endpoint, peer);
    if (fault == SILENT)
        return false;
    if (packet->kind == REPLY) {
        initiator_take_reply(endpoint, packet);
        return true;
    }
    struct packet *reply =
        fault == DEAD ? empty_reply(FI_EHOSTUNREACH) : serve(endpoint, peer, packet);
    reply->serial = packet->serial;
    peer_send(endpoint, peer, reply);
    return true;
}

static void arrive(struct endpoint *endpoint, struct packet *packet)
{
    if (packet->to == endpoint->address.id && packet->kind != HELLO && !handle(endpoint, packet))
        list_append(&endpoint->parked, keep(packet));
}

static void retry_parked(struct endpoint *endpoint)
{
    for (struct item *item = endpoint->parked, *next; item; item = next) {
        next = item->next;
        if (handle(endpoint, (struct packet *)item)) {
            list_remove(&endpoint->parked, item);
            free(item);
        }
    }
}

static void deliver(struct endpoint *endpoint, struct packet *message, struct operation *receive)
{
    bool fits = message->size <= receive->buffer.iov_len;
    size_t size = fits ? message->size : receive->buffer.iov_len;
    if (size)
        memcpy(region_bytes(receive->region, receive->buffer), message->payload, size);
    receive->arrived = message->size;
    operation_finish(endpoint, receive, fits ? 0 : FI_ETRUNC);
    free(message);
}

void target_progress(struct endpoint *endpoint)
{
    retry_parked(endpoint);
    wire_poll(endpoint->wire, arrive, endpoint);
    while (endpoint->receives && shuffler_is_due(&endpoint->cq->shuffler, endpoint->messages))
        deliver(endpoint, list_pop(&endpoint->messages), list_pop(&endpoint->receives));
}
