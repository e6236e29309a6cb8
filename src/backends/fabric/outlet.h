/* An outlet is one of libfabric's endpoints, with its own completion queue and table of addresses.
 * libfabric cannot cancel a put or a get, nor shut out one peer. Closing an outlet does both. */
#pragma once

#include "backends/fabric/addressees.h"
#include "backends/fabric/nic.h"

struct tow_fabric_request;

/* Ends a request. `size` is that of a receive. With a failure comes this thread's last error. */
typedef void tow_fabric_done(struct tow_fabric_request *request, size_t size, tow_status result);

/* A send, a receive, a put or a get that libfabric has. */
struct tow_fabric_request {
    struct fi_context2 context; /* must come first */
    tow_fabric_done *done;
};

struct tow_fabric_outlet {
    struct tow_fabric_nic *nic;
    struct tow_task *task; /* that waits for `fd` */
    struct fid_domain *domain;
    bool owns_domain; /* else its NIC does */
    struct fid_ep *ep;
    struct fid_cq *cq;
    struct fid_eq *eq; /* NULL except on efa */
    unsigned polls;    /* counts the reads of `cq` */
    int fd;            /* becomes readable when there is work, or is -1 if it must be polled */
    bool reaches_gpu;  /* it can move GPU memory, with no help from CUDA */
    struct tow_fabric_address address;
    struct tow_fabric_addressees addressees;
};

/* Gives an outlet from malloc. This can take long. */
tow_status tow_fabric_outlet_open(struct tow_fabric_nic *nic, struct tow_fabric_outlet **outlet);

/* Lets peers reach its NIC's memory through an outlet, or else closes that. The one that served
 * before must have been closed. */
tow_status tow_fabric_outlet_serve(struct tow_fabric_outlet **outlet);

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
