#include "backends/fabric/mailbox.h"

#include "net/lockable.h"

#include <sys/mman.h>

enum {
    RECEIVES = 64
};

/* It has pages of its own, since a provider may keep registered pages from the child of a fork. */
struct tow_fabric_slab {
    struct tow_fabric_slab *next;
    struct tow_fabric_memory *memory;
    struct tow_fabric_datagram datagrams[32];
};

static struct tow_fabric_datagram *datagram_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_fabric_datagram, node);
}

static tow_status add_slab(struct tow_fabric_mailbox *mailbox)
{
    struct tow_fabric_slab *slab =
        mmap(NULL, sizeof(*slab), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slab == MAP_FAILED)
        return tow_fail_memory();
    const struct tow_fabric_range range = {(uintptr_t)slab, sizeof(*slab), FI_SEND | FI_RECV};
    if (tow_fabric_register(mailbox->outlet->nic, &range, &slab->memory) != TOW_OK) {
        munmap(slab, sizeof(*slab));
        return tow_fail_to_register("libfabric", range.address, range.size, tow_last_error());
    }
    slab->next = mailbox->slabs;
    mailbox->slabs = slab;
    for (size_t i = 0; i < TOW_COUNT(slab->datagrams); i++) {
        slab->datagrams[i].mailbox = mailbox;
        slab->datagrams[i].descriptor = slab->memory->descriptor;
        tow_fabric_datagram_give(&slab->datagrams[i]);
    }
    return TOW_OK;
}

/* It takes the one that was used last, which is likely to be in the CPU's cache. */
tow_status tow_fabric_datagram_take(struct tow_fabric_mailbox *mailbox,
                                    struct tow_fabric_datagram **datagram)
{
    tow_status status = tow_chain_empty(&mailbox->spare) ? add_slab(mailbox) : TOW_OK;
    if (status != TOW_OK)
        return status;
    *datagram = datagram_of(mailbox->spare.prev);
    tow_chain_remove(&(*datagram)->node);
    return TOW_OK;
}

static void post_receives(struct tow_fabric_mailbox *mailbox)
{
    tow_chain_each (at, &mailbox->unposted) {
        struct tow_fabric_datagram *datagram = datagram_of(at);
        if (fi_recv(mailbox->outlet->ep, &datagram->header, TOW_FABRIC_DATAGRAM_SIZE,
                    datagram->descriptor, FI_ADDR_UNSPEC, &datagram->request) != 0)
            return;
        tow_chain_remove(at);
    }
}

bool tow_fabric_mailbox_progress(struct tow_fabric_mailbox *mailbox)
{
    bool any = tow_fabric_outlet_progress(mailbox->outlet);
    post_receives(mailbox);
    return any;
}

tow_status tow_fabric_mailbox_open(struct tow_fabric_nic *nic, tow_fabric_done *received,
                                   struct tow_fabric_mailbox **out)
{
    struct tow_fabric_mailbox *mailbox = calloc(1, sizeof(*mailbox));
    if (!mailbox)
        return tow_fail_memory();
    tow_chain_init(&mailbox->node);
    tow_chain_init(&mailbox->spare);
    tow_chain_init(&mailbox->unposted);
    tow_status status = tow_fabric_outlet_open(nic, &mailbox->outlet);
    struct tow_fabric_datagram *datagram;
    for (size_t i = 0; status == TOW_OK && i < tow_min(RECEIVES, nic->info->rx_attr->size) &&
                       (status = tow_fabric_datagram_take(mailbox, &datagram)) == TOW_OK;
         i++) {
        datagram->request.done = received;
        tow_fabric_mailbox_repost(datagram);
    }
    if (status != TOW_OK) {
        tow_fabric_mailbox_close(mailbox);
        return status;
    }
    post_receives(*out = mailbox);
    return TOW_OK;
}

void tow_fabric_mailbox_close(struct tow_fabric_mailbox *mailbox)
{
    tow_fabric_outlet_close(&mailbox->outlet);
    for (struct tow_fabric_slab *slab; (slab = mailbox->slabs);) {
        mailbox->slabs = slab->next;
        tow_fabric_deregister(slab->memory);
        munmap(slab, sizeof(*slab));
    }
    tow_chain_remove(&mailbox->node);
    free(mailbox);
}
