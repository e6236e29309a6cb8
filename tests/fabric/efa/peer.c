/* An endpoint's peers: whether they live, and the packets that wait for a connection to them. */
#include "double.h"

enum {
    FIRST_REFUSALS = 2,
    CONNECT_TIME = 50 * MILLISECOND /* after which a peer that does not answer takes operations */
};

struct peer *peer_of(struct endpoint *endpoint, const struct address *address)
{
    for (struct item *item = endpoint->peers; item; item = item->next)
        if (!memcmp(&((struct peer *)item)->address, address, sizeof *address))
            return (struct peer *)item;
    struct peer *peer = allocate(sizeof *peer);
    peer->address = *address;
    peer->on_wire = wire_resolve(endpoint->wire, address->port);
    list_append(&endpoint->peers, &peer->item);
    peer_probe(endpoint, peer);
    return peer;
}

bool peer_probe(struct endpoint *endpoint, struct peer *peer)
{
    peer->gone = peer->gone || !address_is_alive(&peer->address, endpoint->beacon);
    peer->probed_at = time_now();
    return !peer->gone;
}

void peer_watch(struct endpoint *endpoint, struct peer *peer)
{
    if (time_now() - peer->probed_at >= WATCH_TIME)
        peer_probe(endpoint, peer);
}

/* The real provider connects by itself whenever it is given a packet. The probe keeps it from
 * knocking at a port that the peer has given up. */
static void flush(struct endpoint *endpoint, struct peer *peer)
{
    if (peer->outbox && !peer_probe(endpoint, peer))
        list_free(&peer->outbox);
    while (peer->outbox) {
        struct item *rest = peer->outbox->next;
        if (!wire_send(endpoint->wire, peer->on_wire, (struct packet *)peer->outbox))
            return;
        peer->outbox = rest;
    }
}

void peer_send(struct endpoint *endpoint, struct peer *peer, struct packet *packet)
{
    packet->from = endpoint->address;
    packet->to = peer->address.id;
    list_append(&peer->outbox, &packet->item);
    flush(endpoint, peer);
}

/* Refusing until there is a connection lets the first send leave at once. */
bool peer_is_new(struct endpoint *endpoint, struct peer *peer)
{
    if (!peer->attempts) {
        peer->met_at = time_now();
        peer_send(endpoint, peer, packet_create(HELLO, 0));
    }
    if (peer->attempts < FIRST_REFUSALS) {
        peer->attempts++;
        return true;
    }
    flush(endpoint, peer);
    return peer->outbox && time_now() - peer->met_at < CONNECT_TIME;
}

enum fault peer_fault(struct endpoint *endpoint, const struct peer *peer)
{
    return faults_between(&endpoint->faults, endpoint->address.nic, peer->address.nic);
}

void peers_flush(struct endpoint *endpoint)
{
    for (struct item *item = endpoint->peers; item; item = item->next)
        flush(endpoint, (struct peer *)item);
}

bool peers_are_connecting(const struct endpoint *endpoint)
{
    for (const struct item *item = endpoint->peers; item; item = item->next)
        if (((const struct peer *)item)->outbox)
            return true;
    return false;
}

void peers_free(struct endpoint *endpoint)
{
    for (struct item *item = endpoint->peers; item; item = item->next)
        list_free(&((struct peer *)item)->outbox);
    list_free(&endpoint->peers);
}
