#include "backends/fabric/circuit.h"

#include "engines/rma/index.h"

tow_status tow_fabric_circuit_create(struct tow_fabric_mailbox *mailbox, uint64_t id,
                                     const struct tow_fabric_address *address,
                                     struct tow_fabric_circuit **out)
{
    struct tow_fabric_worker *worker = mailbox->worker;
    struct tow_fabric_circuit *circuit = calloc(1, sizeof(*circuit));
    tow_status status =
        circuit ? tow_fabric_addressee_take(&mailbox->outlet->addressees, address, &circuit->peer)
                : tow_fail_memory();
    if (status != TOW_OK) {
        free(circuit);
        return status;
    }
    circuit->worker = worker;
    circuit->mailbox = mailbox;
    mailbox->circuits++;
    tow_chain_init(&circuit->parcels);
    tow_chain_init(&circuit->accesses);
    tow_chain_init(&circuit->waiting);
    tow_chain_init(&circuit->doubted);
    tow_chain_append(&worker->busy, &circuit->in_busy);
    tow_index_insert(&worker->circuits, &circuit->by_id, id);
    *out = circuit;
    return TOW_OK;
}

/* An addressee has gone with the outlet that it belonged to. */
void tow_fabric_circuit_forget_far(struct tow_fabric_circuit *circuit)
{
    if (circuit->far_outlet && circuit->far_outlet_edition == circuit->worker->edition)
        tow_fabric_addressee_drop(&circuit->worker->for_accesses->addressees, circuit->far_outlet);
    circuit->far_outlet = NULL;
}

void tow_fabric_circuit_destroy(struct tow_fabric_circuit *circuit)
{
    struct tow_fabric_worker *worker = circuit->worker;
    tow_ranges_remove(&worker->circuits, &circuit->by_id);
    tow_chain_remove(&circuit->in_busy);
    tow_rma_parcels_discard(&circuit->parcels);
    if (circuit->next)
        tow_fabric_datagram_give(circuit->next);
    for (size_t i = 0; i < TOW_COUNT(circuit->early); i++)
        free(circuit->early[i]);
    free(circuit->message.data);
    tow_fabric_circuit_forget_far(circuit);
    tow_fabric_addressee_drop(&circuit->mailbox->outlet->addressees, circuit->peer);
    circuit->mailbox->circuits--;
    free(circuit);
}

/* It is due at once, since it may be roused outside a round. */
void tow_fabric_circuit_rouse(struct tow_fabric_circuit *circuit)
{
    if (tow_chain_empty(&circuit->in_busy))
        tow_chain_append(&circuit->worker->busy, &circuit->in_busy);
    circuit->worker->due = 0;
}

void tow_fabric_circuit_fail(struct tow_fabric_circuit *circuit, tow_status status)
{
    if (circuit->has_failed)
        return;
    circuit->has_failed = true;
    if (circuit->owner)
        tow_rma_connection_fail(circuit->owner, status);
    tow_fabric_circuit_rouse(circuit);
}

void tow_fabric_circuit_interrupt(struct tow_fabric_circuit *circuit)
{
    circuit->has_failed = circuit->owner->is_interrupted = true;
    circuit->owner->failed(circuit->owner);
}

void tow_fabric_circuit_end_parcel(struct tow_fabric_circuit *circuit, tow_status result)
{
    circuit->parcel_count--;
    tow_rma_parcel_end(tow_rma_parcel_of(circuit->parcels.next), result);
}

void tow_fabric_circuit_close(struct tow_fabric_circuit *circuit)
{
    circuit->owner = NULL;
    circuit->is_closed = true;
    circuit->closed_at = tow_now();
    circuit->owes_farewell = !circuit->is_deserted;
    circuit->owes_ping = false;
    tow_fabric_circuit_rouse(circuit);
}

void tow_fabric_circuit_drop_parcels(struct tow_fabric_circuit *circuit)
{
    while (!tow_chain_empty(&circuit->parcels))
        tow_fabric_circuit_end_parcel(circuit,
                                      tow_fail(TOW_ERR_CANCELED, "the connection has been closed"));
}
