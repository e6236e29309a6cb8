/* An outlet is one of libfabric's endpoints, with its own completion queue and table of addresses.
 * libfabric cannot cancel a put or a get, nor shut out one peer. Closing an outlet does both. */
#pragma once

#include "backends/fabric/nic.h"

enum {
    TOW_FABRIC_RECEIVES = 64 /* that an outlet for datagrams keeps posted */
};

/* The address of an outlet. It crosses the network, so its layout is fixed. */
struct tow_fabric_address {
    uint32_t size;
    uint8_t bytes[60]; /* zeros follow the address */
};

/* Another outlet that this one sends to. It lasts at least as long as it has users. */
struct tow_fabric_addressee {
    struct tow_range by_hash;
    struct tow_chain in_unused;
    struct tow_fabric_address address;
    fi_addr_t number;
    unsigned users;
    unsigned sends;  /* datagrams to it that have not completed */
    bool has_spoken; /* a datagram has come from it */
};

/* A send, a receive, a put or a get that libfabric has. */
struct tow_fabric_request {
    struct fi_context2 context; /* must come first */

    /* `size` is that of a receive. With a failure comes this thread's last error. */
    void (*done)(struct tow_fabric_request *request, size_t size, tow_status result);
};

struct tow_fabric_outlet {
    struct tow_fabric_nic *nic;
    struct tow_task *task; /* that waits for `fd` */
    struct fid_ep *ep;     /* NULL while it is closed */
    struct fid_av *av;
    struct fid_cq *cq;
    int fd; /* becomes readable when there is work, or is -1 if the provider has none */
    struct tow_fabric_address address;

    struct tow_ranges addressees; /* by a hash of the address */
    struct tow_chain unused;      /* those with no user, the oldest first */
    unsigned unused_count;
};

/* Gives an outlet from malloc. This can take long. */
tow_status tow_fabric_outlet_open(struct tow_fabric_nic *nic, struct tow_fabric_outlet **outlet);

/* Frees `*outlet`, if it is not NULL, with all its addressees. Its requests never end. From now on
 * nothing touches their memory, and no put or get lands that was sent to it. */
void tow_fabric_outlet_close(struct tow_fabric_outlet **outlet);

/* Whether the provider carries out the outlet's puts or gets with the CPU, though it has RDMA. */
bool tow_fabric_outlet_imitates(struct tow_fabric_outlet *outlet);

/* Ends some of the requests that have completed, and returns whether there were any. */
bool tow_fabric_outlet_progress(struct tow_fabric_outlet *outlet);

/* Has `task` woken when the outlet has work. Returns TOW_PENDING if it has work already, and fails
 * if the outlet has to be polled. */
tow_status tow_fabric_outlet_await(struct tow_fabric_outlet *outlet, struct tow_task *task);

/* Gives the addressee with a peer's address, and counts one more user of it. */
tow_status tow_fabric_addressee_take(struct tow_fabric_outlet *outlet,
                                     const struct tow_fabric_address *address,
                                     struct tow_fabric_addressee **addressee);

/* Counts one user less, unless `addressee` is NULL. */
void tow_fabric_addressee_drop(struct tow_fabric_outlet *outlet,
                               struct tow_fabric_addressee *addressee);
