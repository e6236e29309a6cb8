/* The jobs that are active on one peer. The schedule hands each to a carrier, ends it when it makes
 * no progress, and stops it on request. The order of their slices is the job of queue.h. */
#pragma once

#include "base/loop.h"
#include "base/patience.h"
#include "schedule/exit_wait.h"
#include "spi/op.h"

#include <pthread.h>

/* An op with its deadline: a posted request, a probe, or a batch of notifications. */
struct tow_job {
    struct tow_op op;
    _Atomic(struct tow_carrier *) carrier; /* the one that has the op, or last had it */
    struct tow_ref *owner;                 /* keeps the job allocated */
    _Atomic uint64_t runs; /* counts beginnings and ends, so it is odd while the job is active */
    bool is_request;

    /* Under the schedule's lock. */
    struct tow_chain node;
    uint64_t started_at;
    struct tow_patience patience;
    bool is_stopping; /* a thread has it in a list, by `stop_node`, and is going to stop it */
    struct tow_chain stop_node;
    const char *abort_cause;
    bool is_new;      /* no deregistration has looked at it since it began */
    bool delays_exit; /* its owner sets this for work that no caller waits for; see exit_wait.h */
};

struct tow_schedule {
    /* Its owner sets these five. */
    uint64_t timeout_ns;
    const atomic_bool *winding_down; /* shortens the timeout while it is true; NULL for storage */
    bool (*is_unsettled)(struct tow_schedule *schedule); /* whether any of its carriers is */
    void (*finish)(struct tow_schedule *schedule);       /* it is retired, idle and settled */
    /* Follows each look of the watchdog, without the lock. Returns when it wants the next. */
    uint64_t (*inspect)(struct tow_schedule *schedule);

    /* Also guards what the owner decides as a job begins or ends, so that a post takes one lock. */
    pthread_mutex_t lock;
    struct tow_chain jobs; /* in the order in which they began */
    const char *retired;   /* why it takes no new job, or NULL */
    uint64_t retired_at;
    _Atomic uint8_t left; /* for its ops */
    bool ticking;         /* the watchdog is going to run */
    bool has_begun_any;   /* a job, since the watchdog last looked */
    struct tow_task watchdog;
};

/* The schedule starts zeroed, and lives inside `owner`. */
void tow_schedule_init(struct tow_schedule *schedule, struct tow_loop *loop, struct tow_ref *owner);

/* Under the lock. Makes a job active, and starts its deadline. */
void tow_job_begin(struct tow_schedule *schedule, struct tow_job *job, uint64_t now);

/* Under the lock. The job's op has completed, and is not going to be submitted again. */
void tow_job_end(struct tow_schedule *schedule, struct tow_job *job);

/* The functions below are called without the lock. */

/* Gives an active job to a carrier. The job may have ended, and been freed, when this returns. */
void tow_job_submit(struct tow_schedule *schedule, struct tow_job *job,
                    struct tow_carrier *carrier);

/* Tells the job to fail, if it is active, and returns its `runs`. `cause` is static. The caller
 * holds a reference to the job's owner. */
uint64_t tow_job_stop(struct tow_schedule *schedule, struct tow_job *job, tow_status status,
                      const char *cause);

/* Waits until the run that tow_job_stop() returned has ended. */
void tow_job_await(struct tow_schedule *schedule, const struct tow_job *job, uint64_t run);

/* Fails the jobs that `match`, and returns when they have ended. `match` runs under the lock, and
 * must hold for no job that begins later. */
void tow_schedule_abort(struct tow_schedule *schedule, bool (*match)(struct tow_job *),
                        tow_status status, const char *cause);
