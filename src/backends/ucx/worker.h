/* A UCP worker as a task of the event loop. Each round of the task lets UCX make progress and then
 * tends the worker's role. Unless a call says otherwise, it is made under the worker's lock, and so
 * is every callback.
 *
 * A worker may follow another. It then has no task or lock in use: its leader's serve for both. */
#pragma once

#include "backends/ucx/context.h"
#include "backends/ucx/parcel.h"

#include <pthread.h>

/* The time between two looks at a GPU copy, once the loop has stopped spinning. */
#define TOW_UCX_GPU_POLL_NS (50 * TOW_US)

struct tow_ucx_worker;

/* An active message that has arrived. */
struct tow_ucx_message {
    struct tow_rma_header header; /* zeroed in a message from NIXL */
    struct tow_reader payload;
    ucp_ep_h reply; /* good only during the call; NULL in a message from NIXL */
};

/* What a worker is for: it is the agent's target, or one of its initiators. */
struct tow_ucx_role {
    void (*receive)(struct tow_ucx_worker *worker, const struct tow_ucx_message *message);

    /* Follows UCX's progress in each round. Returns whether it did anything, puts finished ops in
     * `ended`, and lowers `*due` to when it must run again. */
    bool (*tend)(struct tow_ucx_worker *worker, struct tow_chain *ended, uint64_t *due);
};

struct tow_ucx_worker {
    struct tow_ucx_context *context;
    const struct tow_ucx_role *role;
    struct tow_task task;
    struct tow_ucx_worker *leader; /* itself, unless it follows another */
    struct tow_ucx_worker *next;   /* among the leader and its followers; under the lock */
    _Atomic uint64_t opened_at;    /* when `handle` was made; TOW_NEVER while that goes on */

    pthread_mutex_t lock;
    atomic_uint wanted; /* threads that wait in tow_ucx_worker_enter() */
    bool is_on_gpu;     /* the lock's holder has entered a CUDA context, by `visit` */
    struct tow_visit visit;
    ucp_worker_h handle; /* NULL while closed */
    int fd;              /* becomes readable when UCX has work */
    struct tow_writer address;
    unsigned transports; /* of that address, as in packed.h */
    uint64_t frame_size; /* the largest payload that UCX need not split and join again */
    struct tow_ucx_parcels parcels;
    uint64_t due;   /* when the role must next be tended */
    uint64_t timer; /* when the task's timer is set for */
};

/* The address of an open worker. */
static inline struct tow_reader tow_ucx_worker_address(const struct tow_ucx_worker *worker)
{
    return tow_reader_of(worker->address.data, worker->address.size);
}

/* Without the lock. The worker starts closed. */
void tow_ucx_worker_init(struct tow_ucx_worker *worker, struct tow_ucx_context *context,
                         const struct tow_ucx_role *role);

/* Makes the UCP worker, which can take seconds. */
tow_status tow_ucx_worker_open(struct tow_ucx_worker *worker);

/* Under the leader's lock: makes an open worker its follower, for as long as both exist. */
void tow_ucx_worker_follow(struct tow_ucx_worker *worker, struct tow_ucx_worker *leader);

/* Once only errands are left: runs rounds for a moment, so that messages leave and the role can
 * finish. Ops that end go to `ended`. */
void tow_ucx_worker_linger(struct tow_ucx_worker *worker, struct tow_chain *ended);

/* Destroys the UCP worker with its endpoints and their requests. It may be opened again. */
void tow_ucx_worker_close(struct tow_ucx_worker *worker);

/* Without the lock: runs one round on the caller's thread, unless another thread is in one. */
bool tow_ucx_worker_help(struct tow_ucx_worker *worker);

/* Take and let go of the lock. UCX calls CUDA in whatever context the thread has: before 1.19 from
 * nearly any of its functions, and later from a few. So with the lock comes the context of the
 * agent's GPU memory. */
void tow_ucx_worker_lock(struct tow_ucx_worker *worker);
void tow_ucx_worker_unlock(struct tow_ucx_worker *worker);

/* Takes the lock ahead of the rounds, which could otherwise keep a thread out for long. */
void tow_ucx_worker_enter(struct tow_ucx_worker *worker);

/* Lets go of the lock, and has a round follow. */
void tow_ucx_worker_leave(struct tow_ucx_worker *worker);

/* Fails with TOW_ERR_NO_MEMORY if a new connection could take the application's descriptors. */
tow_status tow_ucx_worker_check_room(const struct tow_ucx_worker *worker);

/* Counts the worker's endpoints, including those that UCX made by itself for whoever connected.
 * UINT64_MAX if this UCX does not tell. */
uint64_t tow_ucx_count_endpoints(const struct tow_ucx_worker *worker);

/* A UCP endpoint, and where its failure is noted. */
struct tow_ucx_connection {
    ucp_ep_h ep;
    ucs_status_t failure;
    void (*failed)(
        struct tow_ucx_connection *connection); /* optional; must not close the endpoint */
};

/* Makes an endpoint to the worker with this address. It does not wait for that worker. */
tow_status tow_ucx_connect(struct tow_ucx_worker *worker, const void *address,
                           struct tow_ucx_connection *connection);

/* Closes the endpoint. `force` makes UCX end its requests soon, and needs `handles_errors`. */
void tow_ucx_disconnect(struct tow_ucx_worker *worker, struct tow_ucx_connection *connection,
                        bool force);

/* Turns UCX's failure on a connection into a status and this thread's last error. */
tow_status tow_ucx_fail_connection(ucs_status_t result);
