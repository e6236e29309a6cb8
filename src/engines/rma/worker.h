/* One of the library's units of progress, as a task of the event loop. Each round of the task lets
 * the library make progress and then tends the worker's role. Unless a call says otherwise, it is
 * made under the worker's lock, and so is every callback.
 *
 * A worker may follow another. It then has no task or lock in use: its leader's serve for both. */
#pragma once

#include "engines/rma/driver.h"

/* The time between two looks at a GPU copy, once the loop has stopped spinning. */
#define TOW_RMA_GPU_POLL_NS (50 * TOW_US)

/* The time between two calls of a driver's nudge(), while an answer is overdue. */
#define TOW_RMA_NUDGE_NS (50 * TOW_MS)

/* A message that has arrived. */
struct tow_rma_message {
    struct tow_rma_header header;
    struct tow_reader payload;
    void *reply; /* the driver's connection that it came on; good only during the call */
};

/* What a worker is for: it is the agent's target, or one of its initiators. */
struct tow_rma_role {
    bool is_target;

    /* The driver calls this for each message. */
    void (*receive)(struct tow_rma_worker *worker, const struct tow_rma_message *message);

    /* Follows the library's progress in each round. Returns whether it did anything, puts finished
     * ops in `ended`, and lowers `*due` to when it must run again. */
    bool (*tend)(struct tow_rma_worker *worker, struct tow_chain *ended, uint64_t *due);
};

struct tow_rma_worker {
    struct tow_rma_context *context;
    struct tow_rma_core *core;           /* that of `context` */
    const struct tow_rma_driver *driver; /* that of `core` */
    const struct tow_rma_role *role;
    struct tow_task task;
    struct tow_rma_worker *leader; /* itself, unless it follows another */
    struct tow_rma_worker *next;   /* among the leader and its followers; under the lock */
    _Atomic uint64_t opened_at;    /* when `handle` was made; TOW_NEVER while that goes on */

    pthread_mutex_t lock;
    atomic_uint wanted; /* threads that wait in tow_rma_worker_enter() */
    bool is_on_gpu;     /* the lock's holder has entered a CUDA context, by `visit` */
    struct tow_visit visit;
    uint64_t due;   /* when the role must next be tended */
    uint64_t timer; /* when the task's timer is set for */

    /* The driver sets these as it opens the worker. */
    void *handle; /* NULL while closed */
    struct tow_writer address;
    uint64_t frame_size;  /* the largest payload that the driver need not split and join again */
    uint64_t access_size; /* the largest put or get */
};

/* The address of an open worker. */
static inline struct tow_reader tow_rma_worker_address(const struct tow_rma_worker *worker)
{
    return tow_reader_of(worker->address.data, worker->address.size);
}

/* Without the lock. The worker starts closed. */
void tow_rma_worker_init(struct tow_rma_worker *worker, struct tow_rma_context *context,
                         const struct tow_rma_role *role);

/* Has the driver open the worker, which can take seconds. */
tow_status tow_rma_worker_open(struct tow_rma_worker *worker);

/* Under the leader's lock: makes an open worker its follower, for as long as both exist. */
void tow_rma_worker_follow(struct tow_rma_worker *worker, struct tow_rma_worker *leader);

/* Lets the library deal with what has arrived already. */
void tow_rma_worker_settle(struct tow_rma_worker *worker);

/* Once only errands are left: runs rounds for a moment, so that messages leave and the role can
 * finish. Ops that end go to `ended`. */
void tow_rma_worker_linger(struct tow_rma_worker *worker, struct tow_chain *ended);

/* Closes the worker with its connections and their requests. It may be opened again. */
void tow_rma_worker_close(struct tow_rma_worker *worker);

/* Without the lock: runs one round on the caller's thread, unless another thread is in one. */
bool tow_rma_worker_help(struct tow_rma_worker *worker);

/* Take and let go of the lock. A library may call CUDA in whatever context the thread has, so with
 * the lock comes the context of the agent's GPU memory. */
void tow_rma_worker_lock(struct tow_rma_worker *worker);
void tow_rma_worker_unlock(struct tow_rma_worker *worker);

/* Takes the lock ahead of the rounds, which could otherwise keep a thread out for long. */
void tow_rma_worker_enter(struct tow_rma_worker *worker);

/* Lets go of the lock, and has a round follow. */
void tow_rma_worker_leave(struct tow_rma_worker *worker);

/* Closes a connection. Where the library cannot do that by force, it does so gently. */
void tow_rma_disconnect(struct tow_rma_worker *worker, struct tow_rma_connection *connection,
                        enum tow_rma_parting how);

/* Keeps `status` and this thread's last error as the connection's failure, and tells its owner. */
void tow_rma_connection_fail(struct tow_rma_connection *connection, tow_status status);
