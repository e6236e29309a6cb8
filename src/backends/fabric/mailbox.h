/* A mailbox is an outlet for datagrams, with the registered buffers that hold them. */
#pragma once

#include "backends/fabric/datagram.h"

struct tow_fabric_worker;

struct tow_fabric_mailbox {
    struct tow_chain node; /* among its worker's */
    struct tow_fabric_worker *worker;
    struct tow_fabric_outlet *outlet;
    unsigned circuits; /* that use it */
    unsigned sends;    /* that have not completed */

    /* Buffers are made as they are needed, and kept until it closes. */
    struct tow_fabric_slab *slabs;
    struct tow_chain spare;
    struct tow_chain unposted; /* those for receiving that the provider does not have */
};

static inline struct tow_fabric_mailbox *tow_fabric_mailbox_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_fabric_mailbox, node);
}

/* A buffer for one datagram. */
struct tow_fabric_datagram {
    struct tow_fabric_request request;
    struct tow_chain node;
    struct tow_fabric_mailbox *mailbox;
    void *descriptor;
    struct tow_fabric_addressee *addressee; /* while it is being sent; it counts as a user */
    size_t size;                            /* of the body */

    /* These two are what is sent. */
    struct tow_fabric_header header;
    uint8_t body[TOW_FABRIC_BODY_SIZE];
};

/* Gives a mailbox from malloc. `received` ends each receive, and then passes its buffer to
 * tow_fabric_mailbox_repost(). */
tow_status tow_fabric_mailbox_open(struct tow_fabric_nic *nic, tow_fabric_done *received,
                                   struct tow_fabric_mailbox **mailbox);

/* Takes the mailbox out of its chain and frees it. Its sends never end. */
void tow_fabric_mailbox_close(struct tow_fabric_mailbox *mailbox);

/* As tow_fabric_outlet_progress(). It also posts the buffers that are `unposted`. */
bool tow_fabric_mailbox_progress(struct tow_fabric_mailbox *mailbox);

/* Gives a buffer, until it is given back. */
tow_status tow_fabric_datagram_take(struct tow_fabric_mailbox *mailbox,
                                    struct tow_fabric_datagram **datagram);

static inline void tow_fabric_datagram_give(struct tow_fabric_datagram *datagram)
{
    tow_chain_append(&datagram->mailbox->spare, &datagram->node);
}

static inline void tow_fabric_mailbox_repost(struct tow_fabric_datagram *datagram)
{
    tow_chain_append(&datagram->mailbox->unposted, &datagram->node);
}
