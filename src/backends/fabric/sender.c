#include "backends/fabric/sender.h"

#include "engines/rma/index.h"

#define REFUSALS_NS (1000 * TOW_MS) /* before a peer counts as lost, if the timeout allows */

enum {
    PROMPT_TRIES = 8
};

static void append(struct tow_fabric_datagram *datagram, const void *bytes, size_t size)
{
    memcpy(datagram->body + datagram->size, bytes, size);
    datagram->size += size;
}

static void append_own_address(struct tow_fabric_datagram *datagram)
{
    append(datagram, &datagram->mailbox->outlet->address, sizeof(struct tow_fabric_address));
}

static void fill_part(struct tow_fabric_circuit *circuit, struct tow_fabric_datagram *datagram)
{
    struct tow_rma_parcel *parcel = tow_rma_parcel_of(circuit->parcels.next);
    bool opens = !circuit->sent && !circuit->worker->base->role->is_target;
    datagram->header.kind = opens ? TOW_FABRIC_OPEN : TOW_FABRIC_PART;
    datagram->header.number = circuit->sent++;
    if (opens)
        append_own_address(datagram);
    if (!circuit->offset)
        append(datagram, &parcel->header, sizeof(parcel->header));
    size_t size = tow_rma_parcel_pack(parcel, circuit->offset, datagram->body + datagram->size,
                                      sizeof(datagram->body) - datagram->size);
    datagram->size += size;
    datagram->header.has_more = circuit->offset + size < parcel->size;
    circuit->offset = datagram->header.has_more ? circuit->offset + size : 0;
    if (!datagram->header.has_more)
        tow_fabric_circuit_end_parcel(circuit, TOW_OK);
}

static void fill_status(struct tow_fabric_circuit *circuit, struct tow_fabric_datagram *datagram)
{
    const struct tow_fabric_worker *worker = circuit->worker;
    struct tow_fabric_status status = {0};
    if (worker->base->role->is_target && circuit->owner && worker->for_accesses)
        status = (struct tow_fabric_status){worker->edition, worker->for_accesses->address};
    datagram->header.kind = TOW_FABRIC_STATUS;
    datagram->header.number = circuit->last_ping;
    append(datagram, &status, sizeof(status));
    circuit->told_edition = tow_max(circuit->told_edition, status.edition);
    circuit->owes_status = false;
}

static void fill_ping(struct tow_fabric_circuit *circuit, struct tow_fabric_datagram *datagram)
{
    datagram->header.kind = TOW_FABRIC_PING;
    datagram->header.number = ++circuit->pings;
    if (circuit->has_heard)
        append_own_address(datagram);
    circuit->owes_ping = false;
}

/* After a failure a numbered datagram may be missing, and a CLOSE would wait for it. */
static void fill_farewell(struct tow_fabric_circuit *circuit, struct tow_fabric_datagram *datagram)
{
    datagram->header.kind = circuit->has_failed ? TOW_FABRIC_GONE : TOW_FABRIC_CLOSE;
    datagram->header.number = circuit->sent;
    circuit->owes_farewell = false;
}

typedef void filler(struct tow_fabric_circuit *circuit, struct tow_fabric_datagram *datagram);

/* What makes the circuit's next datagram, or NULL if it has none now. */
static filler *next_filler(const struct tow_fabric_circuit *circuit)
{
    if (circuit->has_failed)
        return circuit->owes_farewell ? fill_farewell : NULL;
    if (circuit->owes_status || circuit->taken - circuit->told_taken >= TOW_FABRIC_WINDOW / 4)
        return fill_status;
    if (circuit->owes_ping)
        return fill_ping;
    if (tow_chain_empty(&circuit->parcels))
        return circuit->owes_farewell ? fill_farewell : NULL;
    return circuit->sent - circuit->peer_taken < TOW_FABRIC_WINDOW ? fill_part : NULL;
}

bool tow_fabric_owes(const struct tow_fabric_circuit *circuit)
{
    return circuit->next || next_filler(circuit) ||
           (!circuit->has_failed && !tow_chain_empty(&circuit->parcels));
}

/* The circuit may have been freed meanwhile. */
static void end_send(struct tow_fabric_request *request, size_t size, tow_status result)
{
    struct tow_fabric_datagram *datagram =
        TOW_CONTAINER(request, struct tow_fabric_datagram, request);
    struct tow_fabric_mailbox *mailbox = datagram->mailbox;
    struct tow_range *node =
        result == TOW_OK ? NULL
                         : tow_index_find(&mailbox->worker->circuits, datagram->header.circuit);
    if (node)
        tow_fabric_circuit_fail(tow_fabric_circuit_of(node), result);
    mailbox->sends--;
    datagram->addressee->sends--;
    datagram->addressee->is_spoilt |= result != TOW_OK;
    tow_fabric_addressee_drop(&mailbox->outlet->addressees, datagram->addressee);
    tow_fabric_datagram_give(datagram);
}

/* Makes the circuit's `next`, and returns whether there is one. */
static bool prepare(struct tow_fabric_circuit *circuit)
{
    filler *fill = next_filler(circuit);
    if (!fill)
        return false;
    struct tow_fabric_datagram *datagram;
    if (tow_fabric_datagram_take(circuit->mailbox, &datagram) != TOW_OK) {
        circuit->owes_farewell = false;
        tow_fabric_circuit_fail(circuit, TOW_ERR_NO_MEMORY);
        return false;
    }
    datagram->request.done = end_send;

    datagram->size = 0;
    datagram->header = (struct tow_fabric_header){circuit->by_id.start, .taken = circuit->taken};
    circuit->told_taken = circuit->taken;
    fill(circuit, circuit->next = datagram);
    return true;
}

/* A receiver may exit as soon as it has a notification, so the receipt is to leave now if it can.
 * Reading no completion still lets the provider make room. */
static ssize_t post(struct tow_fabric_circuit *circuit, struct tow_fabric_datagram *datagram)
{
    struct tow_fabric_outlet *outlet = circuit->mailbox->outlet;
    const struct iovec iov = {&datagram->header, sizeof(datagram->header) + datagram->size};
    const struct fi_msg message = {&iov, &datagram->descriptor, 1, circuit->peer->number,
                                   &datagram->request};
    unsigned tries = circuit->refused_at || !circuit->peer->has_spoken ? 1 : PROMPT_TRIES;
    ssize_t result;
    while ((result = fi_sendmsg(outlet->ep, &message, FI_COMPLETION | FI_TRANSMIT_COMPLETE)) ==
               -FI_EAGAIN &&
           --tries)
        fi_cq_read(outlet->cq, NULL, 0);
    return result;
}

/* A provider that stands on connections makes a lost one anew, and refuses sends for as long as
 * that fails. A peer that is only frozen keeps its connection, and a full queue has sends in it. */
static void bear_refusal(struct tow_fabric_circuit *circuit)
{
    struct tow_fabric_worker *worker = circuit->worker;
    uint64_t now = tow_now(), timeout = worker->base->core->services->settings->timeout_ns;
    bool has_excuse = !circuit->peer->has_spoken || circuit->peer->sends ||
                      circuit->mailbox->sends >= worker->nic->info->tx_attr->size / 2;
    if (!circuit->refused_at || has_excuse)
        circuit->patience = tow_patience_start(tow_min(REFUSALS_NS, timeout / 4), now);
    circuit->refused_at = circuit->refused_at ? circuit->refused_at : now;
    if (tow_patience_spent(&circuit->patience, now))
        tow_fabric_circuit_fail(
            circuit,
            tow_fail(TOW_ERR_PEER_LOST, "the connection is lost, and cannot be made anew"));
    tow_fabric_retry(worker, circuit->refused_at, now);
}

static void drop_next(struct tow_fabric_circuit *circuit)
{
    tow_fabric_datagram_give(circuit->next);
    circuit->next = NULL;
}

bool tow_fabric_send_owed(struct tow_fabric_circuit *circuit)
{
    if (circuit->has_failed && circuit->next && circuit->next->header.kind != TOW_FABRIC_GONE)
        drop_next(circuit);
    bool any = false;
    for (; circuit->next || prepare(circuit); any = true) {
        ssize_t result = post(circuit, circuit->next);
        if (result == -FI_EAGAIN) {
            bear_refusal(circuit);
            break;
        }
        if (tow_fabric_check(result, "fi_sendmsg") != TOW_OK) {
            drop_next(circuit);
            tow_fabric_circuit_fail(
                circuit,
                tow_fail(TOW_ERR_PEER_LOST, "the connection failed: %s", tow_last_error()));
            break;
        }
        circuit->next->addressee = circuit->peer;
        circuit->peer->users++;
        circuit->peer->sends++;
        circuit->mailbox->sends++;
        circuit->next = NULL;
        circuit->refused_at = 0;
    }
    return any;
}
