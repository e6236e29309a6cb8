/* The course of a send, write or read at the endpoint that posts it. */
#include "double.h"

static struct packet *request_of(struct endpoint *endpoint, const struct operation *operation)
{
    size_t size = operation->kind == READ ? 0 : operation->buffer.iov_len;
    struct packet *request = wire_packet(endpoint->wire, operation->kind, size);
    request->remote = operation->remote;
    if (size)
        memcpy(request->payload, region_bytes(operation->region, operation->buffer), size);
    return request;
}

/* Strands every send to the peer from this one on, in the order of posting. */
static void leave_hole(const struct operation *send)
{
    if (!send->peer->hole || send->serial < send->peer->hole)
        send->peer->hole = send->serial;
}

/* A new entry in the address vector numbers its sends afresh, which the peer does not expect. */
static void check_insertion(const struct operation *send)
{
    if (send->peer->insertion && send->peer->insertion != send->insertion)
        leave_hole(send);
    send->peer->insertion = send->insertion;
}

static void send_request(struct endpoint *endpoint, struct operation *operation)
{
    struct packet *request = operation->request ?: request_of(endpoint, operation);
    request->serial = operation->serial;
    request->stranded = operation->peer->hole && operation->serial >= operation->peer->hole;
    operation->request = NULL;
    operation->sent = true;
    peer_send(endpoint, operation->peer, request);
}

/* Ends a transmit's delay. It leaves now unless a NIC is at fault. */
static void launch(struct endpoint *endpoint, struct operation *operation)
{
    list_append(&endpoint->flying, &operation->item);
    if (peer_fault(endpoint, operation->peer) == HEALTHY)
        send_request(endpoint, operation);
}

static void hold(struct endpoint *endpoint, struct operation *operation)
{
    bool overtakes = shuffler_delay(&endpoint->cq->shuffler, &endpoint->held, &operation->item);
    if (overtakes && operation->kind == SEND)
        event_counts[EFA_DOUBLE_REORDERED_SENDS]++;
}

/* A lone send leaves at once, since its process may end without another call. Its receiver still
 * shuffles it among other messages. */
void initiator_start(struct endpoint *endpoint, struct operation *operation)
{
    if (operation->kind == SEND)
        check_insertion(operation);
    if (operation->kind == SEND && !endpoint->held)
        launch(endpoint, operation);
    else
        hold(endpoint, operation);
}

/* The rest of the write has a copy of the bytes, and is delayed from when the completion is due. */
void initiator_start_early(struct endpoint *endpoint, struct operation *operation)
{
    struct operation rest = {
        .kind = WRITE,
        .remote = operation->remote,
        .peer = operation->peer,
        .request = request_of(endpoint, operation),
    };
    operation_finish(endpoint, operation, 0);
    struct shuffler later = endpoint->cq->shuffler;
    later.now = operation->item.due;
    shuffler_tick(&later);
    shuffler_delay(&later, &endpoint->held, &operation_create(endpoint, &rest)->item);
}

static void land(struct endpoint *endpoint, struct operation *operation, int error)
{
    if (!error && operation->kind != SEND)
        rma_bytes[endpoint->address.nic] += operation->remote.len;
    if (error && operation->kind == SEND)
        leave_hole(operation);
    else if (error == FI_EHOSTUNREACH || error == FI_ECONNABORTED)
        eq_add_error(endpoint->eq);
    list_remove(&endpoint->flying, &operation->item);
    operation_finish(endpoint, operation, error);
}

/* An operation that has already failed ignores its reply. */
void initiator_take_reply(struct endpoint *endpoint, const struct packet *reply)
{
    struct operation *operation = (struct operation *)endpoint->flying;
    while (operation && operation->serial != reply->serial)
        operation = (struct operation *)operation->item.next;
    if (!operation)
        return;
    if (reply->size)
        memcpy(region_bytes(operation->region, operation->buffer), reply->payload, reply->size);
    land(endpoint, operation, reply->error);
}

void initiator_watch(struct endpoint *endpoint)
{
    for (struct item *item = endpoint->flying; item; item = item->next)
        peer_watch(endpoint, ((struct operation *)item)->peer);
}

static void advance(struct endpoint *endpoint, struct operation *operation)
{
    enum fault fault = peer_fault(endpoint, operation->peer);
    if (fault == SILENT)
        return;
    if (fault == DEAD)
        land(endpoint, operation, FI_EHOSTUNREACH);
    else if (operation->peer->gone)
        land(endpoint, operation, FI_ECONNABORTED);
    else if (!operation->sent)
        send_request(endpoint, operation);
}

void initiator_progress(struct endpoint *endpoint)
{
    for (struct item *item = endpoint->flying, *next; item; item = next) {
        next = item->next;
        advance(endpoint, (struct operation *)item);
    }
    while (shuffler_is_due(&endpoint->cq->shuffler, endpoint->held))
        launch(endpoint, list_pop(&endpoint->held));
}

void initiator_hurry(struct endpoint *endpoint)
{
    for (struct item *item = endpoint->held, *next; item; item = next) {
        next = item->next;
        if (((struct operation *)item)->kind == SEND) {
            list_remove(&endpoint->held, item);
            launch(endpoint, (struct operation *)item);
        }
    }
}
