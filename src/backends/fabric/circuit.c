#include "backends/fabric/circuit.h"

#include "engines/rma/index.h"

tow_status tow_fabric_circuit_create(struct tow_fabric_worker *worker, uint64_t id,
                                     const struct tow_fabric_address *address,
                                     struct tow_fabric_circuit **out)
{
    struct tow_fabric_circuit *circuit = calloc(1, sizeof(*circuit));
    tow_status status =
        circuit ? tow_fabric_addressee_take(worker->for_datagrams, address, &circuit->peer)
                : tow_fail_memory();
    if (status != TOW_OK) {
        free(circuit);
        return status;
    }
    circuit->worker = worker;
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
    if (circuit->far_outlet_edition == circuit->worker->edition)
        tow_fabric_addressee_drop(circuit->worker->for_accesses, circuit->far_outlet);
    circuit->far_outlet = NULL;
}

void tow_fabric_circuit_destroy(struct tow_fabric_circuit *circuit)
{
    struct tow_fabric_worker *worker = circuit->worker;
    tow_ranges_remove(&worker->circuits, &circuit->by_id);
    tow_chain_remove(&circuit->in_busy);
    tow_rma_parcels_discard(&circuit->parcels);
    if (circuit->next)
        tow_chain_append(&worker->buffers.spare, &circuit->next->node);
    for (size_t i = 0; i < TOW_COUNT(circuit->early); i++)
        free(circuit->early[i]);
    free(circuit->message.data);
    tow_fabric_circuit_forget_far(circuit);
    if (worker->for_datagrams)
        tow_fabric_addressee_drop(worker->for_datagrams, circuit->peer);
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
