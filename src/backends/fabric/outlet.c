#include "backends/fabric/outlet.h"

#include "engines/rma/index.h"

#include <sys/epoll.h>

enum {
    COMPLETIONS = 64,  /* that one call takes */
    QUEUE_SIZE = 4096, /* of a completion queue; a provider holds further ones back */
    UNUSED_MAX = 256,  /* addressees that are kept, so that a peer's next session is quick */

    /* Options of efa that older headers lack. */
    IMITATES_READS = -(0xefa << 16) + 1,
    IMITATES_WRITES
};

/* Older versions of efa have no descriptor to wait for. */
static tow_status open_queue(struct tow_fabric_outlet *outlet)
{
    struct fi_cq_attr attr = {
        .size = QUEUE_SIZE, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    struct fid_cq *cq;
    int result = fi_cq_open(outlet->nic->domain, &attr, &cq, NULL);
    if (result == 0 && fi_control(&cq->fid, FI_GETWAIT, &outlet->fd) != 0)
        outlet->fd = -1;
    attr.wait_obj = FI_WAIT_NONE;
    if (result != 0)
        result = fi_cq_open(outlet->nic->domain, &attr, &cq, NULL);
    outlet->cq = result == 0 ? cq : NULL;
    return tow_fabric_check(result, "fi_cq_open");
}

static tow_status open_endpoint(struct tow_fabric_outlet *outlet)
{
    struct fid_domain *domain = outlet->nic->domain;
    struct fid_av *av;
    struct fid_ep *ep;
    size_t size = sizeof(outlet->address.bytes);
    if (tow_fabric_check(fi_av_open(domain, &(struct fi_av_attr){FI_AV_TABLE}, &av, NULL),
                         "fi_av_open") != TOW_OK)
        return TOW_ERR_IO;
    outlet->av = av;
    if (tow_fabric_check(fi_endpoint(domain, outlet->nic->info, &ep, NULL), "fi_endpoint") !=
        TOW_OK)
        return TOW_ERR_IO;
    outlet->ep = ep;
    if (tow_fabric_check(fi_ep_bind(ep, &av->fid, 0), "fi_ep_bind") != TOW_OK ||
        tow_fabric_check(fi_ep_bind(ep, &outlet->cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind") !=
            TOW_OK ||
        tow_fabric_check(fi_enable(ep), "fi_enable") != TOW_OK ||
        tow_fabric_check(fi_getname(&ep->fid, outlet->address.bytes, &size), "fi_getname") !=
            TOW_OK)
        return TOW_ERR_IO;
    outlet->address.size = (uint32_t)size;
    return TOW_OK;
}

tow_status tow_fabric_outlet_open(struct tow_fabric_nic *nic, struct tow_fabric_outlet **out)
{
    struct tow_fabric_outlet *outlet = *out = malloc(sizeof(*outlet));
    if (!outlet)
        return tow_fail_memory();
    *outlet = (struct tow_fabric_outlet){nic, .fd = -1};
    tow_chain_init(&outlet->unused);
    if (open_queue(outlet) == TOW_OK && open_endpoint(outlet) == TOW_OK)
        return TOW_OK;
    tow_fabric_outlet_close(out);
    return tow_fail(TOW_ERR_IO, "libfabric has no endpoint on %s: %s", nic->base.card.name,
                    tow_last_error());
}

static struct tow_fabric_addressee *addressee_of(struct tow_range *node)
{
    return TOW_CONTAINER(node, struct tow_fabric_addressee, by_hash);
}

static void forget(struct tow_fabric_outlet *outlet, struct tow_fabric_addressee *addressee)
{
    tow_ranges_remove(&outlet->addressees, &addressee->by_hash);
    tow_chain_remove(&addressee->in_unused);
    free(addressee);
}

void tow_fabric_outlet_close(struct tow_fabric_outlet **slot)
{
    struct tow_fabric_outlet *outlet = *slot;
    if (!outlet)
        return;
    if (outlet->task)
        tow_task_forget_fd(outlet->task, outlet->fd);
    tow_fabric_close(outlet->ep);
    tow_fabric_close(outlet->av);
    tow_fabric_close(outlet->cq);
    while (outlet->addressees.root)
        forget(outlet, addressee_of(outlet->addressees.root));
    free(outlet);
    *slot = NULL;
}

bool tow_fabric_outlet_imitates(struct tow_fabric_outlet *outlet)
{
    bool any = false;
    for (int option = IMITATES_READS;
         outlet->nic->info->addr_format == FI_ADDR_EFA && option <= IMITATES_WRITES; option++) {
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

bool tow_fabric_outlet_progress(struct tow_fabric_outlet *outlet)
{
    struct fi_cq_msg_entry entries[COMPLETIONS];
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

static bool has_address(struct tow_range *node, void *address)
{
    return memcmp(&addressee_of(node)->address, address, sizeof(struct tow_fabric_address)) == 0;
}

static tow_status insert(struct tow_fabric_outlet *outlet, const struct tow_fabric_address *address,
                         uint64_t hash, struct tow_fabric_addressee **out)
{
    struct tow_fabric_addressee *addressee = calloc(1, sizeof(*addressee));
    if (!addressee)
        return tow_fail_memory();
    addressee->address = *address;
    if (address->size != outlet->address.size ||
        fi_av_insert(outlet->av, addressee->address.bytes, 1, &addressee->number, 0, NULL) != 1) {
        free(addressee);
        return tow_fail(TOW_ERR_PEER_LOST, "libfabric refuses the peer's address");
    }
    addressee->users = 1;
    tow_chain_init(&addressee->in_unused);
    tow_index_insert(&outlet->addressees, &addressee->by_hash, hash);
    *out = addressee;
    return TOW_OK;
}

/* efa does not count how often an address is inserted, so each is inserted once. */
tow_status tow_fabric_addressee_take(struct tow_fabric_outlet *outlet,
                                     const struct tow_fabric_address *address,
                                     struct tow_fabric_addressee **addressee)
{
    uint64_t hash = tow_crc32c(0, address, sizeof(*address));
    struct tow_range *node =
        tow_ranges_covering(&outlet->addressees, 0, hash, hash + 1, has_address, (void *)address);
    if (!node)
        return insert(outlet, address, hash, addressee);
    *addressee = addressee_of(node);
    outlet->unused_count -= (*addressee)->users++ == 0;
    tow_chain_remove(&(*addressee)->in_unused);
    return TOW_OK;
}

void tow_fabric_addressee_drop(struct tow_fabric_outlet *outlet,
                               struct tow_fabric_addressee *addressee)
{
    if (!addressee || --addressee->users)
        return;
    tow_chain_append(&outlet->unused, &addressee->in_unused);
    if (++outlet->unused_count <= UNUSED_MAX)
        return;
    struct tow_fabric_addressee *oldest =
        TOW_CONTAINER(outlet->unused.next, struct tow_fabric_addressee, in_unused);
    fi_av_remove(outlet->av, &oldest->number, 1, 0);
    forget(outlet, oldest);
    outlet->unused_count--;
}
