#include "backends/fabric/receiver.h"

#include "backends/fabric/accesses.h"
#include "engines/rma/index.h"

/* The largest is a batch with one notification. */
#define MESSAGE_MAX (TOW_NOTIFICATION_MAX + TOW_MIB)

static void fail_malformed(struct tow_fabric_circuit *circuit)
{
    tow_fabric_circuit_fail(circuit,
                            tow_fail(TOW_ERR_BAD_DATA, "the peer has sent a malformed datagram"));
}

static void pass_on(struct tow_fabric_circuit *circuit, struct tow_reader bytes)
{
    struct tow_rma_worker *worker = circuit->worker->base;
    struct tow_rma_message message = {.reply = circuit};
    tow_get(&bytes, &message.header, sizeof(message.header));
    message.payload = bytes;
    if (bytes.failed)
        fail_malformed(circuit);
    else
        worker->role->receive(worker, &message);
}

static void take_part(struct tow_fabric_circuit *circuit, bool has_more, struct tow_reader bytes)
{
    struct tow_writer *message = &circuit->message;
    if (!has_more && !message->size) {
        pass_on(circuit, bytes);
        return;
    }
    tow_put(message, bytes.data, bytes.size);
    if (message->size > MESSAGE_MAX) {
        fail_malformed(circuit);
    } else if (message->failed) {
        tow_fabric_circuit_fail(circuit, tow_fail_memory());
    } else if (!has_more) {
        pass_on(circuit, tow_reader_of(message->data, message->size));
        free(message->data);
        *message = (struct tow_writer){0};
    }
}

static void take_farewell(struct tow_fabric_circuit *circuit)
{
    circuit->is_deserted = true;
    circuit->owes_farewell = false;
    tow_fabric_circuit_fail(circuit,
                            tow_fail(TOW_ERR_PEER_LOST, "the peer has closed the connection"));
}

static void take_in_turn(struct tow_fabric_circuit *circuit, const struct tow_fabric_header *header,
                         struct tow_reader body)
{
    circuit->taken++;
    if (header->kind == TOW_FABRIC_CLOSE)
        take_farewell(circuit);
    else if (circuit->owner)
        take_part(circuit, header->has_more, body);
}

static struct tow_fabric_early **place_of(struct tow_fabric_circuit *circuit, uint64_t number)
{
    return &circuit->early[number % TOW_COUNT(circuit->early)];
}

static void keep(struct tow_fabric_circuit *circuit, const struct tow_fabric_header *header,
                 struct tow_reader body)
{
    struct tow_fabric_early *early = *place_of(circuit, header->number) =
        malloc(sizeof(*early) + body.size);
    if (!early) {
        tow_fabric_circuit_fail(circuit, tow_fail_memory());
        return;
    }
    *early = (struct tow_fabric_early){*header, body.size};
    tow_get(&body, early->body, body.size);
}

static void take_numbered(struct tow_fabric_circuit *circuit,
                          const struct tow_fabric_header *header, struct tow_reader body)
{
    if (header->number - circuit->taken >= TOW_COUNT(circuit->early) ||
        *place_of(circuit, header->number)) {
        fail_malformed(circuit);
        return;
    }
    if (header->number != circuit->taken) {
        keep(circuit, header, body);
        return;
    }
    take_in_turn(circuit, header, body);
    for (struct tow_fabric_early *early;
         !circuit->has_failed && (early = *place_of(circuit, circuit->taken));) {
        *place_of(circuit, circuit->taken) = NULL;
        take_in_turn(circuit, &early->header, tow_reader_of(early->body, early->size));
        free(early);
    }
}

static void take_status(struct tow_fabric_circuit *circuit, uint64_t ping, struct tow_reader body)
{
    struct tow_fabric_status status;
    tow_get(&body, &status, sizeof(status));
    if (body.failed)
        fail_malformed(circuit);
    else
        tow_fabric_accesses_hear(circuit, ping, &status);
}

static void hear(struct tow_fabric_circuit *circuit)
{
    circuit->has_heard = circuit->peer->has_spoken = true;
    if (circuit->owner)
        circuit->owner->heard_at = tow_now();
    tow_fabric_circuit_rouse(circuit);
}

/* An OPEN makes a circuit, which lasts beyond this round only if a session accepts it. A PING makes
 * one in order to say that it is gone, since the sender may have missed that. */
static void take_unknown(struct tow_fabric_mailbox *mailbox, const struct tow_fabric_header *header,
                         struct tow_reader body)
{
    struct tow_fabric_address address;
    struct tow_fabric_circuit *circuit;
    bool is_target = mailbox->worker->base->role->is_target;
    bool opens = header->kind == TOW_FABRIC_OPEN && is_target;
    if (is_target)
        tow_fabric_addressees_prune(&mailbox->outlet->addressees);
    tow_get(&body, &address, sizeof(address));
    if (!(opens || header->kind == TOW_FABRIC_PING) || body.failed ||
        header->circuit == UINT64_MAX ||
        tow_fabric_circuit_create(mailbox, header->circuit, &address, &circuit) != TOW_OK)
        return;
    hear(circuit);
    circuit->taken = opens;
    circuit->has_failed = !opens;
    if (opens)
        pass_on(circuit, body);
}

void tow_fabric_receive(struct tow_fabric_mailbox *mailbox, struct tow_reader body)
{
    struct tow_fabric_header header;
    tow_get(&body, &header, sizeof(header));
    struct tow_fabric_circuit *circuit =
        tow_fabric_circuit_of(tow_index_find(&mailbox->worker->circuits, header.circuit));
    if (!circuit && !body.failed)
        take_unknown(mailbox, &header, body);
    if (!circuit || circuit->has_failed)
        return;
    hear(circuit);
    circuit->peer_taken = tow_max(circuit->peer_taken, tow_min(header.taken, circuit->sent));
    if (header.kind == TOW_FABRIC_PART || header.kind == TOW_FABRIC_CLOSE) {
        take_numbered(circuit, &header, body);
    } else if (header.kind == TOW_FABRIC_PING) {
        circuit->last_ping = tow_max(circuit->last_ping, header.number);
        circuit->owes_status = true;
    } else if (header.kind == TOW_FABRIC_STATUS) {
        take_status(circuit, header.number, body);
    } else if (header.kind == TOW_FABRIC_GONE) {
        take_farewell(circuit);
    }
}

/* A receive that fails has no known sender, and that sender's own send fails too. */
static void end_receive(struct tow_fabric_request *request, size_t size, tow_status result)
{
    struct tow_fabric_datagram *datagram =
        TOW_CONTAINER(request, struct tow_fabric_datagram, request);
    if (result == TOW_OK)
        tow_fabric_receive(
            datagram->mailbox,
            tow_reader_of(&datagram->header, tow_min(size, TOW_FABRIC_DATAGRAM_SIZE)));
    tow_fabric_mailbox_repost(datagram);
}

tow_status tow_fabric_receiver_open(struct tow_fabric_worker *worker)
{
    struct tow_fabric_mailbox *mailbox;
    tow_status status = tow_fabric_mailbox_open(worker->nic, end_receive, &mailbox);
    if (status != TOW_OK)
        return status;
    mailbox->worker = worker;
    tow_chain_append(&worker->mailboxes, &mailbox->node);
    return TOW_OK;
}
