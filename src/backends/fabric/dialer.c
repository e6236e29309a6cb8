#include "backends/fabric/dialer.h"

#include "backends/fabric/accesses.h"
#include "backends/fabric/receiver.h"
#include "backends/fabric/sender.h"
#include "base/log.h"
#include "base/os.h"

enum {
    MAILBOXES_MAX = 8,
    PARCELS_MAX = 65536 /* far more than a peer's window can ask for */
};

bool tow_fabric_address_is_whole(struct tow_reader address)
{
    return address.size && address.size <= sizeof((struct tow_fabric_address){0}.bytes);
}

static bool evict(struct tow_range *node, void *mailbox)
{
    struct tow_fabric_circuit *circuit = tow_fabric_circuit_of(node);
    if (circuit->mailbox == mailbox && circuit->owner)
        tow_fabric_circuit_interrupt(circuit);
    return false;
}

/* Adds a mailbox, unless the last is fit for a circuit to this address. The older ones last as long
 * as their circuits do, so those of the oldest have to move if there are too many. */
static tow_status renew_mailbox(struct tow_fabric_worker *worker,
                                const struct tow_fabric_address *address)
{
    const struct tow_fabric_addressees *known =
        &tow_fabric_mailbox_of(worker->mailboxes.prev)->outlet->addressees;
    if (!tow_fabric_addressees_are_many(known) &&
        !(tow_fabric_is_efa(worker->nic) && tow_fabric_addressee_is_doubtful(known, address)))
        return TOW_OK;
    unsigned count = 0;
    tow_chain_each (at, &worker->mailboxes)
        count++;
    if (count >= MAILBOXES_MAX)
        tow_ranges_each(&worker->circuits, evict, tow_fabric_mailbox_of(worker->mailboxes.next));
    return tow_fabric_receiver_open(worker);
}

tow_status tow_fabric_connect(struct tow_rma_worker *base, struct tow_reader given,
                              struct tow_rma_connection *connection)
{
    struct tow_fabric_worker *worker = base->handle;
    struct tow_fabric_address address = {(uint32_t)given.size};
    struct tow_fabric_circuit *circuit;
    uint64_t id;
    tow_get(&given, address.bytes, address.size);
    tow_status status = tow_random(&id, sizeof(id));
    if (status == TOW_OK)
        status = renew_mailbox(worker, &address);
    if (status == TOW_OK)
        status = tow_fabric_circuit_create(tow_fabric_mailbox_of(worker->mailboxes.prev), id >> 1,
                                           &address, &circuit);
    if (status != TOW_OK)
        return status;
    circuit->owner = connection;
    connection->ep = circuit;
    return TOW_OK;
}

/* A circuit serves one session. */
bool tow_fabric_accept(struct tow_rma_worker *base, void *arrived_on, struct tow_reader address,
                       struct tow_rma_connection *connection)
{
    struct tow_fabric_worker *worker = base->handle;
    struct tow_fabric_circuit *circuit = arrived_on;
    if (circuit->owner || circuit->is_closed || circuit->has_failed)
        return false;
    if (!worker->for_accesses && tow_fabric_outlet_replace(worker) != TOW_OK) {
        tow_log(TOW_LOG_WARN, "route fabric turns a peer away: %s", tow_last_error());
        return false;
    }
    circuit->owner = connection;
    circuit->owes_status = true;
    connection->ep = circuit;
    return true;
}

static bool tell_of_outlet(struct tow_range *node, void *fault)
{
    struct tow_fabric_circuit *circuit = tow_fabric_circuit_of(node);
    if (tow_fault_raise(fault) != TOW_OK)
        tow_fabric_circuit_fail(circuit, TOW_ERR_PEER_LOST);
    circuit->owes_status |= circuit->owner != NULL;
    tow_fabric_circuit_rouse(circuit);
    return false;
}

/* An initiator can reach memory only through the outlets that it has been told of. */
static void cut_off(struct tow_fabric_circuit *circuit)
{
    struct tow_fabric_worker *worker = circuit->worker;
    if (circuit->told_edition != worker->edition)
        return;
    struct tow_fault fault = tow_fault_of(tow_fabric_outlet_replace(worker));
    tow_ranges_each(&worker->circuits, tell_of_outlet, &fault);
}

void tow_fabric_disconnect(struct tow_rma_worker *base, struct tow_rma_connection *connection,
                           enum tow_rma_parting how)
{
    struct tow_fabric_circuit *circuit = connection->ep;
    circuit->peer->is_spoilt |= !circuit->has_heard || circuit->answered_ping < circuit->pings;
    tow_fabric_circuit_close(circuit);
    tow_fabric_accesses_cancel(circuit);
    if (how != TOW_RMA_GENTLY)
        tow_fabric_circuit_drop_parcels(circuit);
    if (how == TOW_RMA_CUTTING_OFF)
        cut_off(circuit);
}

/* A send that is under way fails by itself if the peer dies. */
void tow_fabric_nudge(struct tow_rma_worker *base, void *ep)
{
    struct tow_fabric_circuit *circuit = ep;
    circuit->owes_ping |= !circuit->peer->sends && !circuit->next;
    tow_fabric_circuit_rouse(circuit);
}

tow_status tow_fabric_send(struct tow_rma_worker *base, void *ep, struct tow_rma_parcel *parcel)
{
    struct tow_fabric_circuit *circuit = ep;
    tow_chain_append(&circuit->parcels, &parcel->node);
    if (++circuit->parcel_count > PARCELS_MAX)
        tow_fabric_circuit_fail(circuit, tow_fail(TOW_ERR_PEER_LOST, "the peer takes no messages"));
    tow_fabric_send_owed(circuit);
    tow_fabric_circuit_rouse(circuit);
    return TOW_OK;
}
