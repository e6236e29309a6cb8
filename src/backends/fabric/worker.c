#include "backends/fabric/worker.h"

#include "backends/fabric/accesses.h"
#include "backends/fabric/receiver.h"
#include "backends/fabric/sender.h"
#include "base/log.h"
#include "base/os.h"

#define PARTING_NS (200 * TOW_MS) /* how long a closed circuit tries to send what it owes */

/* Between two looks at a provider that cannot wake a task: with requests under way, and without. */
#define BUSY_POLL_NS (50 * TOW_US)
#define IDLE_POLL_NS TOW_MS

static struct tow_fabric_circuit *busy_circuit(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_fabric_circuit, in_busy);
}

/* A target's outlet for accesses waits for its first session. */
tow_status tow_fabric_worker_open(struct tow_rma_worker *base)
{
    struct tow_fabric_worker *worker = base->handle = malloc(sizeof(*worker));
    if (!worker)
        return tow_fail_memory();
    *worker = (struct tow_fabric_worker){base, tow_fabric_nic_of(base->context), .due = TOW_NEVER};
    tow_chain_init(&worker->busy);
    tow_chain_init(&worker->buffers.spare);
    tow_chain_init(&worker->unposted);
    tow_chain_init(&worker->issued);
    tow_chain_init(&worker->spare_accesses);
    tow_status status = tow_fabric_outlet_open(worker->nic, &worker->for_datagrams);
    if (status == TOW_OK)
        status = tow_fabric_receiver_open(worker);
    if (status == TOW_OK && !base->role->is_target)
        status = tow_fabric_outlet_replace(worker);
    if (status != TOW_OK)
        return status;
    if (base->role->is_target)
        worker->nic->imitates |= tow_fabric_outlet_imitates(worker->for_datagrams);
    base->access_size = worker->nic->info->ep_attr->max_msg_size;
    base->frame_size =
        sizeof((struct tow_fabric_datagram){0}.body) - sizeof(struct tow_rma_header) - 1;
    tow_put(&base->address, worker->for_datagrams->address.bytes,
            worker->for_datagrams->address.size);
    return base->address.failed ? tow_fail_memory() : TOW_OK;
}

void tow_fabric_worker_close(struct tow_rma_worker *base)
{
    struct tow_fabric_worker *worker = base->handle;
    tow_fabric_outlet_close(&worker->for_accesses);
    tow_fabric_outlet_close(&worker->for_datagrams);
    worker->edition++;
    for (struct tow_fabric_circuit *circuit;
         (circuit = tow_fabric_circuit_of(worker->circuits.root));) {
        tow_fabric_accesses_discard(&circuit->accesses);
        tow_fabric_circuit_destroy(circuit);
    }
    tow_fabric_accesses_discard(&worker->spare_accesses);
    tow_fabric_buffers_free(&worker->buffers);
    free(worker);
}

bool tow_fabric_worker_progress(struct tow_rma_worker *base)
{
    struct tow_fabric_worker *worker = base->handle;
    bool any = tow_fabric_outlet_progress(worker->for_datagrams);
    tow_fabric_receiver_refill(worker);
    return (worker->for_accesses && tow_fabric_outlet_progress(worker->for_accesses)) || any;
}

static void close_circuit(struct tow_fabric_circuit *circuit)
{
    circuit->owner = NULL;
    circuit->is_closed = true;
    circuit->closed_at = tow_now();
    circuit->owes_farewell = !circuit->is_deserted;
    circuit->owes_ping = false;
    tow_fabric_circuit_rouse(circuit);
}

static void end_parcels(struct tow_fabric_circuit *circuit)
{
    while (!tow_chain_empty(&circuit->parcels))
        tow_rma_parcel_end(tow_rma_parcel_of(circuit->parcels.next),
                           tow_fail(TOW_ERR_CANCELED, "the connection has been closed"));
}

/* A closed circuit stays busy until it is freed. */
static void part(struct tow_fabric_circuit *circuit)
{
    uint64_t end = circuit->closed_at + PARTING_NS;
    if (tow_fabric_owes(circuit) && tow_now() < end) {
        tow_fabric_tend_by(circuit->worker, end);
    } else if (tow_chain_empty(&circuit->accesses)) {
        end_parcels(circuit);
        tow_fabric_circuit_destroy(circuit);
    }
}

static bool tend_circuit(struct tow_fabric_circuit *circuit)
{
    bool had_failed = circuit->has_failed;
    if (!circuit->owner && !circuit->is_closed)
        close_circuit(circuit);
    bool any = tow_fabric_accesses_issue(circuit);
    any |= tow_fabric_send_owed(circuit) || circuit->has_failed != had_failed;
    if (circuit->is_closed)
        part(circuit);
    else if (!circuit->next && tow_chain_empty(&circuit->waiting))
        tow_chain_remove(&circuit->in_busy);
    return any;
}

bool tow_fabric_worker_tend(struct tow_rma_worker *base)
{
    struct tow_fabric_worker *worker = base->handle;
    worker->due = TOW_NEVER;
    bool any = tow_fabric_accesses_shed(worker);
    tow_chain_each (at, &worker->busy)
        any |= tend_circuit(busy_circuit(at));
    return any;
}

bool tow_fabric_worker_await(struct tow_rma_worker *base, uint64_t now, uint64_t *due)
{
    struct tow_fabric_worker *worker = base->handle;
    struct tow_fabric_outlet *outlets[] = {worker->for_datagrams, worker->for_accesses};
    bool has_requests = worker->sends || !tow_chain_empty(&worker->issued);
    bool polls = !tow_chain_empty(&worker->unposted);
    for (size_t i = 0; i < TOW_COUNT(outlets) && outlets[i]; i++) {
        tow_status status = tow_fabric_outlet_await(outlets[i], &base->leader->task);
        if (status == TOW_PENDING)
            return false;
        polls |= status != TOW_OK;
    }
    *due = tow_min(*due, worker->due);
    if (polls)
        *due = tow_min(*due, now + (has_requests ? BUSY_POLL_NS : IDLE_POLL_NS));
    return *due > now;
}

/* The farewell of a circuit that has failed is not worth waiting for. */
bool tow_fabric_worker_is_sending(const struct tow_rma_worker *base)
{
    struct tow_fabric_worker *worker = base->handle;
    bool any = worker->sends;
    tow_chain_each (at, &worker->busy)
        any |= !busy_circuit(at)->has_failed && tow_fabric_owes(busy_circuit(at));
    return any;
}

bool tow_fabric_address_is_whole(struct tow_reader address)
{
    return address.size && address.size <= sizeof((struct tow_fabric_address){0}.bytes);
}

tow_status tow_fabric_connect(struct tow_rma_worker *base, struct tow_reader given,
                              struct tow_rma_connection *connection)
{
    struct tow_fabric_address address = {(uint32_t)given.size};
    struct tow_fabric_circuit *circuit;
    uint64_t id;
    tow_get(&given, address.bytes, address.size);
    tow_status status = tow_random(&id, sizeof(id));
    if (status == TOW_OK)
        status = tow_fabric_circuit_create(base->handle, id >> 1, &address, &circuit);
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
    close_circuit(circuit);
    tow_fabric_accesses_cancel(circuit);
    if (how != TOW_RMA_GENTLY)
        end_parcels(circuit);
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
    tow_fabric_send_owed(circuit);
    tow_fabric_circuit_rouse(circuit);
    return TOW_OK;
}
