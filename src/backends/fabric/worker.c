#include "backends/fabric/worker.h"

#include "backends/fabric/accesses.h"
#include "backends/fabric/receiver.h"
#include "backends/fabric/sender.h"

#define PARTING_NS (200 * TOW_MS) /* how long a closed circuit tries to send what it owes */

/* While a provider copies, its pauses are longer than the loop spins. To wake the other side after
 * each would cost the sender up to a fifth of its time. */
#define COPYING_NS (30 * TOW_US)
#define AWAKE_NS TOW_MS

/* A provider that cannot wake a task is looked at less and less often while nothing happens. An
 * initiator that has nothing under way waits only for a recall or a nudge. */
#define POLL_LEAST_NS (50 * TOW_US)
#define POLL_MOST_NS TOW_MS
#define IDLE_POLL_MOST_NS (20 * TOW_MS)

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
    tow_chain_init(&worker->mailboxes);
    tow_chain_init(&worker->issued);
    tow_chain_init(&worker->spare_accesses);
    tow_status status = tow_fabric_receiver_open(worker);
    if (status == TOW_OK && !base->role->is_target)
        status = tow_fabric_outlet_replace(worker);
    if (status != TOW_OK)
        return status;
    struct tow_fabric_outlet *outlet = tow_fabric_mailbox_of(worker->mailboxes.next)->outlet;
    if (base->role->is_target) {
        worker->nic->imitates |= tow_fabric_outlet_imitates(outlet);
        worker->nic->reaches_gpu = outlet->reaches_gpu;
    }
    base->access_size = worker->nic->info->ep_attr->max_msg_size;
    base->frame_size = TOW_FABRIC_BODY_SIZE - sizeof(struct tow_rma_header) - 1;
    tow_put(&base->address, outlet->address.bytes, outlet->address.size);
    return base->address.failed ? tow_fail_memory() : TOW_OK;
}

void tow_fabric_worker_close(struct tow_rma_worker *base)
{
    struct tow_fabric_worker *worker = base->handle;
    tow_fabric_outlet_close(&worker->for_accesses);

    worker->edition++;
    for (struct tow_fabric_circuit *circuit;
         (circuit = tow_fabric_circuit_of(worker->circuits.root));) {
        tow_fabric_accesses_discard(&circuit->accesses);
        tow_fabric_circuit_destroy(circuit);
    }
    tow_fabric_accesses_discard(&worker->spare_accesses);
    tow_chain_each (at, &worker->mailboxes)
        tow_fabric_mailbox_close(tow_fabric_mailbox_of(at));
    free(worker);
}

/* A provider that imitates accesses moves their bytes while its queue is read, and a target gets no
 * completion for them. Only the time that a read takes shows that they are under way. */
static bool progress_accesses(struct tow_fabric_worker *worker)
{
    if (!worker->nic->imitates)
        return tow_fabric_outlet_progress(worker->for_accesses);
    uint64_t began = tow_now();
    bool any = tow_fabric_outlet_progress(worker->for_accesses);
    uint64_t now = tow_now(), took = now - began;
    worker->least_read_ns = tow_min(took, worker->least_read_ns ? worker->least_read_ns : took);
    if (any || took > COPYING_NS + 4 * worker->least_read_ns)
        worker->awake_until = now + AWAKE_NS;
    return any;
}

bool tow_fabric_worker_progress(struct tow_rma_worker *base)
{
    struct tow_fabric_worker *worker = base->handle;
    bool any = false;
    tow_chain_each (at, &worker->mailboxes)
        any |= tow_fabric_mailbox_progress(tow_fabric_mailbox_of(at));
    any |= worker->for_accesses && progress_accesses(worker);
    worker->was_active |= any;
    return any;
}

/* A closed circuit stays busy until it is freed. */
static void part(struct tow_fabric_circuit *circuit)
{
    uint64_t end = circuit->closed_at + PARTING_NS;
    if (tow_fabric_owes(circuit) && tow_now() < end) {
        tow_fabric_tend_by(circuit->worker, end);
    } else if (tow_chain_empty(&circuit->accesses)) {
        tow_fabric_circuit_drop_parcels(circuit);
        tow_fabric_circuit_destroy(circuit);
    }
}

static bool tend_circuit(struct tow_fabric_circuit *circuit)
{
    bool had_failed = circuit->has_failed;
    if (!circuit->owner && !circuit->is_closed)
        tow_fabric_circuit_close(circuit);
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
    tow_chain_each (at, &worker->mailboxes) {
        struct tow_fabric_mailbox *mailbox = tow_fabric_mailbox_of(at);
        if (at != worker->mailboxes.prev && !mailbox->circuits)
            tow_fabric_mailbox_close(mailbox);
    }
    worker->was_active |= any;
    return any;
}

/* Returns false if the outlet has work, and else sets `*polls` if it has to be polled. */
static bool await_outlet(struct tow_fabric_worker *worker, struct tow_fabric_outlet *outlet,
                         bool *polls)
{
    tow_status status = tow_fabric_outlet_await(outlet, &worker->base->leader->task);
    *polls |= status != TOW_OK;
    return status != TOW_PENDING;
}

bool tow_fabric_worker_await(struct tow_rma_worker *base, uint64_t now, uint64_t *due)
{
    struct tow_fabric_worker *worker = base->handle;
    bool is_idle = !base->role->is_target && tow_chain_empty(&worker->issued);
    if (!is_idle && now < worker->awake_until)
        return false;
    bool polls = false,
         is_quiet = !worker->for_accesses || await_outlet(worker, worker->for_accesses, &polls);
    tow_chain_each (at, &worker->mailboxes) {
        is_quiet = is_quiet && await_outlet(worker, tow_fabric_mailbox_of(at)->outlet, &polls);
        polls |= !tow_chain_empty(&tow_fabric_mailbox_of(at)->unposted);
    }
    worker->active_at = worker->was_active ? now : worker->active_at;
    worker->was_active = false;
    uint64_t pause = tow_min(POLL_LEAST_NS + (now - worker->active_at) / 16,
                             is_idle ? IDLE_POLL_MOST_NS : POLL_MOST_NS);
    *due = tow_min(tow_min(*due, worker->due), polls ? now + pause : TOW_NEVER);
    return is_quiet && *due > now;
}

/* The farewell of a circuit that has failed is not worth waiting for. */
bool tow_fabric_worker_is_sending(const struct tow_rma_worker *base)
{
    struct tow_fabric_worker *worker = base->handle;
    bool any = false;
    tow_chain_each (at, &worker->mailboxes)
        any |= tow_fabric_mailbox_of(at)->sends != 0;
    tow_chain_each (at, &worker->busy)
        any |= !busy_circuit(at)->has_failed && tow_fabric_owes(busy_circuit(at));
    return any;
}
