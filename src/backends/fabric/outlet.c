#include "backends/fabric/outlet.h"

#include <sys/epoll.h>

enum {
    COMPLETIONS = 64,  /* that one call takes */
    QUEUE_SIZE = 4096, /* of a completion queue; a provider holds further ones back */
    POLLS_PER_EVENT = 256,

    /* Options of endpoints that older headers lack. */
    MAY_CALL_CUDA = 10,
    IMITATES_READS = -(0xefa << 16) + 1,
    IMITATES_WRITES
};

/* efa's descriptor is of no use. Only a read that blocks takes its event and arms it again, and
 * what efa has put off is tried again only in a read. */
static tow_status open_queue(struct tow_fabric_outlet *outlet)
{
    struct fi_cq_attr attr = {.size = QUEUE_SIZE,
                              .format = FI_CQ_FORMAT_MSG,
                              .wait_obj =
                                  tow_fabric_is_efa(outlet->nic) ? FI_WAIT_NONE : FI_WAIT_FD};
    struct fid_cq *cq;
    if (tow_fabric_check(fi_cq_open(outlet->domain, &attr, &cq, NULL), "fi_cq_open") != TOW_OK)
        return TOW_ERR_IO;
    outlet->cq = cq;
    if (attr.wait_obj != FI_WAIT_FD || fi_control(&cq->fid, FI_GETWAIT, &outlet->fd) != 0)
        outlet->fd = -1;
    return TOW_OK;
}

/* Without a queue for events, efa aborts the process when a send of its own fails, as one to a dead
 * peer does. Left to call CUDA, it fails on virtual memory, and without GPUDirect it gives out keys
 * that no NIC knows. */
static tow_status tame_efa(struct tow_fabric_outlet *outlet)
{
    struct fid_eq *eq;
    const bool no = false;
    outlet->reaches_gpu = outlet->reaches_gpu && fi_setopt(&outlet->ep->fid, FI_OPT_ENDPOINT,
                                                           MAY_CALL_CUDA, &no, sizeof(no)) == 0;
    if (tow_fabric_check(fi_eq_open(outlet->nic->fabric,
                                    &(struct fi_eq_attr){.wait_obj = FI_WAIT_NONE}, &eq, NULL),
                         "fi_eq_open") != TOW_OK)
        return TOW_ERR_IO;
    outlet->eq = eq;
    return tow_fabric_check(fi_ep_bind(outlet->ep, &eq->fid, 0), "fi_ep_bind");
}

static tow_status open_endpoint(struct tow_fabric_outlet *outlet)
{
    struct fid_domain *domain = outlet->domain;
    struct fid_av *av;
    struct fid_ep *ep;
    size_t size = sizeof(outlet->address.bytes);
    if (tow_fabric_check(fi_av_open(domain, &(struct fi_av_attr){FI_AV_TABLE}, &av, NULL),
                         "fi_av_open") != TOW_OK)
        return TOW_ERR_IO;
    outlet->addressees.av = av;
    if (tow_fabric_check(fi_endpoint(domain, outlet->nic->info, &ep, NULL), "fi_endpoint") !=
        TOW_OK)
        return TOW_ERR_IO;
    outlet->ep = ep;
    outlet->reaches_gpu =
        (outlet->nic->info->caps & FI_HMEM) && tow_fabric_needs_descriptors(outlet->nic);
    if ((tow_fabric_is_efa(outlet->nic) && tame_efa(outlet) != TOW_OK) ||
        tow_fabric_check(fi_ep_bind(ep, &av->fid, 0), "fi_ep_bind") != TOW_OK ||
        tow_fabric_check(fi_ep_bind(ep, &outlet->cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind") !=
            TOW_OK ||
        tow_fabric_check(fi_enable(ep), "fi_enable") != TOW_OK ||
        tow_fabric_check(fi_getname(&ep->fid, outlet->address.bytes, &size), "fi_getname") !=
            TOW_OK)
        return TOW_ERR_IO;
    outlet->addressees.address_size = outlet->address.size = (uint32_t)size;
    return TOW_OK;
}

/* On the provider tcp an outlet has a domain of its own. A domain there has one lock and one
 * descriptor, so each event would wake every worker. And up to libfabric 2.6, it crashes if it is
 * used again after an endpoint has been closed to which a peer was still connecting. */
static tow_status choose_domain(struct tow_fabric_outlet *outlet)
{
    outlet->owns_domain = tow_fabric_is_renewable(outlet->nic);
    if (outlet->owns_domain)
        return tow_fabric_domain_open(outlet->nic, &outlet->domain);
    outlet->domain = outlet->nic->domain;
    return TOW_OK;
}

tow_status tow_fabric_outlet_open(struct tow_fabric_nic *nic, struct tow_fabric_outlet **out)
{
    struct tow_fabric_outlet *outlet = *out = malloc(sizeof(*outlet));
    if (!outlet)
        return tow_fail_memory();
    *outlet = (struct tow_fabric_outlet){nic, .fd = -1};
    tow_chain_init(&outlet->addressees.unused);
    if (choose_domain(outlet) == TOW_OK && open_queue(outlet) == TOW_OK &&
        open_endpoint(outlet) == TOW_OK)
        return TOW_OK;
    tow_fabric_outlet_close(out);
    return tow_fail(TOW_ERR_IO, "libfabric has no endpoint on %s: %s", nic->base.card.name,
                    tow_last_error());
}

tow_status tow_fabric_outlet_serve(struct tow_fabric_outlet **slot)
{
    struct tow_fabric_outlet *outlet = *slot;
    tow_status status =
        outlet->owns_domain ? tow_fabric_domain_adopt(outlet->nic, outlet->domain) : TOW_OK;
    outlet->owns_domain = false;
    if (status != TOW_OK)
        tow_fabric_outlet_close(slot);
    return status;
}

void tow_fabric_outlet_close(struct tow_fabric_outlet **slot)
{
    struct tow_fabric_outlet *outlet = *slot;
    if (!outlet)
        return;
    if (outlet->task)
        tow_task_forget_fd(outlet->task, outlet->fd);
    tow_fabric_close(outlet->ep);
    tow_fabric_addressees_close(&outlet->addressees);
    tow_fabric_close(outlet->eq);
    tow_fabric_close(outlet->cq);
    if (outlet->owns_domain)
        tow_fabric_close(outlet->domain);
    free(outlet);
    *slot = NULL;
}

bool tow_fabric_outlet_imitates(struct tow_fabric_outlet *outlet)
{
    bool any = false;
    for (int option = IMITATES_READS; tow_fabric_is_efa(outlet->nic) && option <= IMITATES_WRITES;
         option++) {
        bool imitates = true; /* a version that does not tell has no put in hardware */
        size_t size = sizeof(imitates);
        fi_getopt(&outlet->ep->fid, FI_OPT_ENDPOINT, option, &imitates, &size);
        any |= imitates;
    }
    return any;
}

/* A provider also reports failures that concern no request, and those are dropped. */
static bool take_failure(struct tow_fabric_outlet *outlet)
{
    struct {
        struct fi_cq_err_entry entry;
        char spare[TOW_FABRIC_SPARE];
    } whole = {0};
    if (fi_cq_readerr(outlet->cq, &whole.entry, 0) != 1)
        return false;
    struct tow_fabric_request *request = whole.entry.op_context;
    if (request)
        request->done(request, 0,
                      tow_fail(TOW_ERR_PEER_LOST, "the connection failed: %s",
                               tow_fi.strerror(abs(whole.entry.err))));
    return true;
}

/* Each also shows as a request that fails, or as a peer that is silent. */
static void drop_events(struct tow_fabric_outlet *outlet)
{
    while (fi_eq_readerr(outlet->eq, &(struct fi_eq_err_entry){0}, 0) > 0)
        continue;
}

bool tow_fabric_outlet_progress(struct tow_fabric_outlet *outlet)
{
    struct fi_cq_msg_entry entries[COMPLETIONS];
    if (outlet->eq && ++outlet->polls % POLLS_PER_EVENT == 0)
        drop_events(outlet);
    ssize_t count = fi_cq_read(outlet->cq, entries, COMPLETIONS);
    for (ssize_t i = 0; i < count; i++) {
        struct tow_fabric_request *request = entries[i].op_context;
        if (request)
            request->done(request, entries[i].len, TOW_OK);
    }
    return count == -FI_EAVAIL ? take_failure(outlet) : count > 0;
}

tow_status tow_fabric_outlet_await(struct tow_fabric_outlet *outlet, struct tow_task *task)
{
    struct fid *queue = &outlet->cq->fid;
    int result = outlet->fd < 0 ? -FI_ENOSYS : fi_trywait(outlet->nic->fabric, &queue, 1);
    if (result != 0)
        return result == -FI_EAGAIN ? TOW_PENDING : TOW_ERR_UNSUPPORTED;
    outlet->task = task;
    return tow_task_await_fd(task, outlet->fd, EPOLLIN);
}
