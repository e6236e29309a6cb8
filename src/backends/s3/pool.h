/* The route's carrier: threads with a connection each, which take steps of the jobs in turn. A job
 * is the work of one op, and outlives that if it has to tidy up on the server. */
#ifndef TOW_BACKENDS_S3_POOL_H
#define TOW_BACKENDS_S3_POOL_H

#include "backends/s3/call.h"
#include "spi/transport.h"

#include <pthread.h>

struct tow_s3_job;

struct tow_s3_worker {
    struct tow_s3_connection connection;
    struct tow_s3_pool *pool;
    pthread_t thread;
    struct tow_s3_job *job;
    const char *commits; /* the key that its call may replace */
};

struct tow_s3_pool {
    struct tow_endpoint endpoint;
    struct tow_carrier carrier;
    struct tow_s3_service service;
    struct tow_task timer;
    atomic_bool bucket_seen;

    pthread_mutex_t lock;
    pthread_cond_t work;
    struct tow_chain fresh, ended; /* ops */
    struct tow_chain ready;        /* jobs that may have a step to take */
    struct tow_chain tidying;      /* jobs whose op waits for that, in order of `ends_at` */
    struct tow_s3_worker *workers[TOW_S3_CONNECTIONS_MAX];
    unsigned count, busy;
    bool closing;
};

enum tow_s3_phase {
    TOW_S3_WORKING,
    TOW_S3_TIDYING, /* the op's outcome is known, and it waits only briefly for the rest */
    TOW_S3_FINISHED,
};

/* These run under the pool's lock. */
struct tow_s3_kind {
    size_t size; /* of a struct that starts with the job, and is zeroed at first */

    /* Takes a step, letting go of the lock while it blocks. False if there is none to take until
     * another step ends or the job halts. */
    bool (*step)(struct tow_s3_job *job, struct tow_s3_worker *worker);
    enum tow_s3_phase (*phase)(struct tow_s3_job *job);
    void (*destroy)(struct tow_s3_job *job); /* optional */
};

extern const struct tow_s3_kind tow_s3_reading, tow_s3_writing;

struct tow_s3_job {
    const struct tow_s3_kind *kind;
    struct tow_s3_pool *pool;
    struct tow_chain turn, wait; /* in the pool's `ready` and `tidying` */
    unsigned workers;
    uint64_t ends_at; /* when its op stops waiting for the tidying; 0 before that begins */

    /* Until the job halts, the op may be used under the lock, or between enter and leave. */
    struct tow_op *op;
    atomic_bool halted;
    atomic_uint inside;
};

/* The endpoint's reference frees it. It has no thread until it is started, which takes a config. */
struct tow_s3_pool *tow_s3_pool_create(struct tow_services *services);
tow_status tow_s3_pool_start(struct tow_s3_pool *pool);

/* For when no op is left. Gives the jobs that still tidy up a moment, then ends the threads. */
void tow_s3_pool_stop(struct tow_s3_pool *pool);

void tow_s3_pool_submit(struct tow_s3_pool *pool, struct tow_op *op,
                        const struct tow_s3_kind *kind);

/* Around the part of a step that blocks. */
void tow_s3_step_unlock(struct tow_s3_worker *worker);
void tow_s3_step_lock(struct tow_s3_worker *worker);

/* Without the lock. The first is false if the job has halted. */
bool tow_s3_job_enter(struct tow_s3_job *job);
void tow_s3_job_leave(struct tow_s3_job *job);

/* Under the lock. The first fails the whole op with this thread's last error and halts the job. The
 * second has its workers look at whether their calls are still wanted. */
void tow_s3_job_fail(struct tow_s3_job *job, tow_status status);
void tow_s3_job_interrupt(struct tow_s3_job *job);

/* Under the lock. Whether a halted job's call may still replace the object. */
bool tow_s3_pool_unsettled(const struct tow_s3_pool *pool, const char *key);

#endif
