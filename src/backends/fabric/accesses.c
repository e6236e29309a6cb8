#include "backends/fabric/accesses.h"

#include "backends/fabric/keys.h"
#include "engines/rma/access.h"

/* How long unwanted accesses get to end by themselves, and how long the others get before they are
 * lost with the outlet. Meanwhile the worker issues none. */
#define GRACE_NS (20 * TOW_MS)
#define DRAIN_NS (400 * TOW_MS)

struct access {
    struct tow_fabric_request request;
    struct tow_chain in_order; /* in the circuit's `accesses`, or the worker's spare ones */
    struct tow_chain node;     /* in `waiting`, `doubted` or the worker's `issued` */
    struct tow_fabric_circuit *circuit;
    void *token;
    bool is_flush;
    struct tow_fabric_addressee *addressee; /* while it is issued; it counts as a user */
    struct tow_rma_access what;
    struct tow_fabric_key key;
    struct tow_fabric_memory
        *own_memory;  /* a registration that was made for this access, or NULL */
    uint64_t edition; /* of the target's outlet that it was last issued to */
};

static struct access *access_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct access, node);
}

static struct access *access_in_order(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct access, in_order);
}

static void finish(struct access *access, tow_status result)
{
    tow_fabric_deregister(access->own_memory);
    access->own_memory = NULL;
    tow_chain_remove(&access->node);
    tow_chain_move(&access->circuit->worker->spare_accesses, &access->in_order);
    tow_rma_access_end(access->token, result);
}

static void end_flushes(struct tow_fabric_circuit *circuit)
{
    while (!tow_chain_empty(&circuit->accesses) &&
           access_in_order(circuit->accesses.next)->is_flush)
        finish(access_in_order(circuit->accesses.next), TOW_OK);
}

/* An access fails also if the target has replaced its outlet, and its answer to a PING tells. */
static void doubt(struct access *access, tow_status status)
{
    struct tow_fabric_circuit *circuit = access->circuit;
    if (tow_chain_empty(&circuit->doubted)) {
        circuit->doubt = tow_fault_of(status);
        circuit->doubt_ping = circuit->pings + 1;
        circuit->owes_ping = true;
    }
    tow_chain_move(&circuit->doubted, &access->node);
}

/* Nothing lands that was sent to an outlet which has been replaced, so that may be sent again. */
static bool is_outdated(const struct access *access)
{
    return access->edition != access->circuit->far.edition;
}

static void end_access(struct tow_fabric_request *request, size_t size, tow_status result)
{
    struct access *access = TOW_CONTAINER(request, struct access, request);
    struct tow_fabric_circuit *circuit = access->circuit;
    if (access->addressee)
        tow_fabric_addressee_drop(&circuit->worker->for_accesses->addressees, access->addressee);
    access->addressee = NULL;
    if (result == TOW_OK || circuit->is_closed)
        finish(access, result);
    else if (is_outdated(access))
        tow_chain_move(&circuit->waiting, &access->node);
    else
        doubt(access, result);
    end_flushes(circuit);
    if (result != TOW_OK || circuit->is_closed)
        tow_fabric_circuit_rouse(circuit);
}

/* If memory is short, it ends the access and gives NULL. */
static struct access *add(struct tow_fabric_circuit *circuit, void *token)
{
    struct tow_chain *spare = tow_chain_pop(&circuit->worker->spare_accesses);
    struct access *access = spare ? access_in_order(spare) : malloc(sizeof(*access));
    if (!access) {
        tow_rma_access_end(token, tow_fail_memory());
        return NULL;
    }
    *access = (struct access){.request.done = end_access, .circuit = circuit, .token = token};
    tow_chain_init(&access->node);
    tow_chain_append(&circuit->accesses, &access->in_order);
    return access;
}

void tow_fabric_access(struct tow_rma_worker *worker, void *ep, const struct tow_rma_access *what,
                       void *token)
{
    struct tow_fabric_circuit *circuit = ep;
    struct access *access = add(circuit, token);
    if (!access)
        return;
    access->what = *what;
    access->key = *(const struct tow_fabric_key *)what->rkey;
    tow_chain_append(&circuit->waiting, &access->node);
    tow_fabric_circuit_rouse(circuit);
}

void tow_fabric_flush(struct tow_rma_worker *worker, void *ep, void *token)
{
    struct access *access = add(ep, token);
    if (access)
        access->is_flush = true;
    end_flushes(ep);
}

/* The local side of a request need not have been registered with this NIC. */
static tow_status register_if_needed(struct tow_fabric_nic *nic, struct access *access)
{
    if (access->what.memory || !tow_fabric_needs_descriptors(nic))
        return TOW_OK;
    const struct tow_fabric_range range = {access->what.local, access->what.length,
                                           access->what.writes ? FI_WRITE : FI_READ | FI_RECV};
    tow_status status = tow_fabric_register(nic, &range, &access->own_memory);
    access->what.memory = access->own_memory;
    return status;
}

static ssize_t post(struct access *access)
{
    const struct tow_rma_access *what = &access->what;
    struct fid_ep *ep = access->circuit->worker->for_accesses->ep;
    const struct tow_fabric_memory *memory = what->memory;
    void *descriptor = memory ? memory->descriptor : NULL;
    const struct iovec local = {tow_pointer(what->local), what->length};
    const struct fi_rma_iov remote = {what->remote - access->key.origin, what->length,
                                      access->key.number};
    const struct fi_msg_rma message = {
        &local, &descriptor, 1, access->circuit->far_outlet->number, &remote, 1, &access->request};
    return what->writes ? fi_writemsg(ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                        : fi_readmsg(ep, &message, FI_COMPLETION);
}

static tow_status find_far_outlet(struct tow_fabric_circuit *circuit)
{
    struct tow_fabric_worker *worker = circuit->worker;
    bool is_due = !worker->for_accesses ||
                  (tow_chain_empty(&worker->issued) &&
                   tow_fabric_addressees_are_many(&worker->for_accesses->addressees));
    tow_status status = is_due ? tow_fabric_outlet_replace(worker) : TOW_OK;
    if (status != TOW_OK || (circuit->far_outlet && circuit->far_outlet_edition == worker->edition))
        return status;
    circuit->far_outlet_edition = worker->edition;
    return tow_fabric_addressee_take(&worker->for_accesses->addressees, &circuit->far.address,
                                     &circuit->far_outlet);
}

/* TOW_PENDING if the provider refuses it for now. */
static tow_status issue(struct access *access)
{
    struct tow_fabric_circuit *circuit = access->circuit;
    tow_status status = find_far_outlet(circuit);
    if (status == TOW_OK)
        status = register_if_needed(circuit->worker->nic, access);
    if (status != TOW_OK)
        return status;
    ssize_t result = post(access);
    if (result == -FI_EAGAIN)
        return TOW_PENDING;
    access->edition = circuit->far.edition;
    if (result != 0) {
        doubt(access, tow_fabric_check(result, access->what.writes ? "fi_writemsg" : "fi_readmsg"));
        return TOW_OK;
    }
    access->addressee = circuit->far_outlet;
    access->addressee->users++;
    tow_chain_move(&circuit->worker->issued, &access->node);
    return TOW_OK;
}

bool tow_fabric_accesses_issue(struct tow_fabric_circuit *circuit)
{
    bool any = false;
    while (!tow_chain_empty(&circuit->waiting) && tow_chain_empty(&circuit->doubted) &&
           circuit->far.edition && !circuit->has_failed && !circuit->worker->shedding_since) {
        tow_status status = issue(access_of(circuit->waiting.next));
        if (status == TOW_PENDING) {
            uint64_t now = tow_now();
            circuit->stalled_at = circuit->stalled_at ? circuit->stalled_at : now;
            tow_fabric_retry(circuit->worker, circuit->stalled_at, now);
            break;
        }
        if (status != TOW_OK)
            tow_fabric_circuit_fail(circuit, status);
        circuit->stalled_at = 0;
        any = true;
    }
    return any;
}

static void begin_shedding(struct tow_fabric_worker *worker)
{
    if (!worker->shedding_since)
        worker->shedding_since = tow_now();
}

void tow_fabric_accesses_hear(struct tow_fabric_circuit *circuit, uint64_t ping,
                              const struct tow_fabric_status *status)
{
    circuit->answered_ping = tow_max(circuit->answered_ping, ping);
    if (status->edition > circuit->far.edition) {
        if (circuit->far.edition)
            begin_shedding(circuit->worker);
        circuit->far = *status;
        tow_fabric_circuit_forget_far(circuit);
        for (struct tow_chain *node; (node = tow_chain_pop(&circuit->doubted));)
            tow_chain_append(&circuit->waiting, node);
        tow_fabric_circuit_rouse(circuit);
    } else if (!tow_chain_empty(&circuit->doubted) && ping >= circuit->doubt_ping) {
        tow_fabric_circuit_fail(circuit, tow_fault_raise(&circuit->doubt));
    }
}

void tow_fabric_accesses_cancel(struct tow_fabric_circuit *circuit)
{
    tow_chain_each (at, &circuit->accesses) {
        if (!access_in_order(at)->addressee)
            finish(access_in_order(at),
                   tow_fail(TOW_ERR_CANCELED, "the connection has been closed"));
    }
    if (!tow_chain_empty(&circuit->accesses))
        begin_shedding(circuit->worker);
}

/* The new outlet is opened first, so that it cannot get the old one's address. */
tow_status tow_fabric_outlet_replace(struct tow_fabric_worker *worker)
{
    struct tow_fabric_outlet *fresh;
    tow_status status = tow_fabric_outlet_open(worker->nic, &fresh);
    tow_fabric_outlet_close(&worker->for_accesses);
    if (status == TOW_OK && worker->base->role->is_target)
        status = tow_fabric_outlet_serve(&fresh);
    worker->for_accesses = fresh;
    worker->edition++;
    return status;
}

static bool is_wanted(const struct access *access)
{
    return !access->circuit->is_closed && !is_outdated(access);
}

/* A put that was lost with the outlet may still land. So its circuit must end, and the engine has
 * the target cut it off before it starts the request again. */
static void interrupt(struct access *access)
{
    struct tow_fabric_circuit *circuit = access->circuit;
    tow_chain_move(&circuit->doubted, &access->node);
    tow_fabric_circuit_interrupt(circuit);
}

bool tow_fabric_accesses_shed(struct tow_fabric_worker *worker)
{
    if (!worker->shedding_since)
        return false;
    bool any_wanted = false, any_unwanted = false;
    tow_chain_each (at, &worker->issued)
        *(is_wanted(access_of(at)) ? &any_wanted : &any_unwanted) = true;
    uint64_t end = worker->shedding_since + (any_wanted ? DRAIN_NS : GRACE_NS);
    if (any_unwanted && tow_now() < end) {
        tow_fabric_tend_by(worker, end);
        return false;
    }
    worker->shedding_since = 0;
    if (!any_unwanted)
        return true;
    tow_fabric_outlet_replace(worker); /* if that fails, the next access tries again */
    tow_chain_each (at, &worker->issued) {
        access_of(at)->addressee = NULL; /* it has gone with the outlet */
        if (is_wanted(access_of(at)))
            interrupt(access_of(at));
        else
            end_access(&access_of(at)->request, 0,
                       tow_fail(TOW_ERR_CANCELED, "the connection has been closed"));
    }
    return true;
}

void tow_fabric_accesses_discard(struct tow_chain *accesses)
{
    for (struct tow_chain *node; (node = tow_chain_pop(accesses));) {
        tow_fabric_deregister(access_in_order(node)->own_memory);
        free(access_in_order(node));
    }
}
