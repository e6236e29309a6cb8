/* A UCP worker as a task of the event loop. All use of it, and every callback, is under its lock.
 */
#ifndef TOW_BACKENDS_UCX_WORKER_H
#define TOW_BACKENDS_UCX_WORKER_H

#include "backends/ucx/context.h"
#include "backends/ucx/protocol.h"

#include <pthread.h>

struct tow_ucx_worker;

struct tow_ucx_message {
    struct tow_ucx_header header; /* zeroed in one from NIXL */
    struct tow_reader payload;
    ucp_ep_h reply; /* good only during the call; NULL in one from NIXL */
};

struct tow_ucx_role {
    void (*receive)(struct tow_ucx_worker *worker, const struct tow_ucx_message *message);

    /* Follows each round of UCX's progress. Says whether it did anything, puts finished ops in
     * `ended`, and lowers `*due` to when it must run again. */
    bool (*tend)(struct tow_ucx_worker *worker, struct tow_chain *ended, uint64_t *due);
};

struct tow_ucx_worker {
    struct tow_ucx_context *context;
    const struct tow_ucx_role *role;
    struct tow_task task;

    pthread_mutex_t lock;
    atomic_uint wanted;  /* by this many threads in tow_ucx_worker_enter() */
    ucp_worker_h handle; /* NULL while closed */
    int fd;
    struct tow_writer address;
    unsigned transports; /* of that address */
    uint64_t frame_size; /* the payload that UCX need not split and join again */
    ucp_datatype_t parcel_type;
    struct tow_chain parcels; /* messages and closures that UCX has not finished */
    uint64_t due, timer;
};

void tow_ucx_worker_init(struct tow_ucx_worker *worker, struct tow_ucx_context *context,
                         const struct tow_ucx_role *role);
tow_status tow_ucx_worker_open(struct tow_ucx_worker *worker);

/* Once no op is left: gives what was sent a moment to leave, and the role one to finish. */
void tow_ucx_worker_linger(struct tow_ucx_worker *worker);

/* Takes its endpoints and their requests with it. It may be opened again. */
void tow_ucx_worker_close(struct tow_ucx_worker *worker);

/* Without the lock: one round on the caller's thread, unless another thread is at it. */
bool tow_ucx_worker_help(struct tow_ucx_worker *worker);

/* Takes the lock ahead of the rounds, which could otherwise keep a thread out for long. */
void tow_ucx_worker_enter(struct tow_ucx_worker *worker);

/* Lets go of the lock, and has a round follow. */
void tow_ucx_worker_leave(struct tow_ucx_worker *worker);

/* Fails with TOW_ERR_NO_MEMORY if a new connection could take the application's descriptors. */
tow_status tow_ucx_worker_check_room(const struct tow_ucx_worker *worker);

/* An endpoint, and where its failure is noted. */
struct tow_ucx_watch {
    ucp_ep_h ep;
    ucs_status_t failure;
    void (*failed)(struct tow_ucx_watch *watch); /* optional; must not close the endpoint */
};

tow_status tow_ucx_connect(struct tow_ucx_worker *worker, const void *address,
                           struct tow_ucx_watch *watch);

#endif
