/* The event loop: a fixed pool of workers that run tasks and sleep together in one epoll.
 *
 * A task is a piece of state that moves in short steps which never block. At most one worker runs
 * a task at a time. While a task is queued, timed or waiting for a descriptor, the loop holds a
 * reference to its owner. Spurious steps happen and must be harmless. */
#pragma once

#include "base/chain.h"
#include "base/ranges.h"
#include "base/util.h"

struct tow_loop;

enum tow_step {
    TOW_STEP_IDLE, /* nothing to do until woken */
    TOW_STEP_POLL, /* nothing now, but worth spinning for */
    TOW_STEP_BUSY, /* did something */
};

struct tow_task {
    enum tow_step (*step)(struct tow_task *task);
    /* Optional. Arranges a wake-up before the task sleeps; false means that work has appeared. */
    bool (*park)(struct tow_task *task);
    struct tow_loop *loop;
    struct tow_ref *owner;
    /* Optional. In a busy loop, a task that has polled for nothing calls this in place of park().
     * It arranges no wake-up, since it goes on being stepped. */
    void (*rest)(struct tow_task *task);

    atomic_uint state;
    _Atomic uint64_t helped_at, polled_at;
    uint64_t busy_at;
    struct tow_task *next;
    struct tow_range timer; /* it starts at the time that is due, which is 0 for none */
};

tow_status tow_loop_create(unsigned threads, struct tow_loop **loop);

/* From now on, one worker spins over the tasks that have a rest() and would have slept. Call it
 * before the loop has a task. */
void tow_loop_keep_busy(struct tow_loop *loop);

/* Joins the workers and drops every task. After this, nothing wakes a task. */
void tow_loop_stop(struct tow_loop *loop);
void tow_loop_destroy(struct tow_loop *loop);

void tow_task_init(struct tow_task *task, struct tow_loop *loop, struct tow_ref *owner,
                   enum tow_step (*step)(struct tow_task *), bool (*park)(struct tow_task *));

/* Has a worker run the task. It takes no lock. */
void tow_task_wake(struct tow_task *task);

/* Has a worker run the task within a millisecond, without waking a thread now. It takes no lock. */
void tow_task_defer(struct tow_task *task);

/* Replaces the task's timer; TOW_NEVER removes it. The caller holds a reference to the owner. */
void tow_task_wake_at(struct tow_task *task, uint64_t when);

/* Wakes the task once when `fd` has one of the epoll `events`, or has failed. */
tow_status tow_task_await_fd(struct tow_task *task, int fd, uint32_t events);

/* Stops waiting for `fd`. The caller holds a reference to the task's owner. */
void tow_task_forget_fd(struct tow_task *task, int fd);

/* Stops waiting for `*fd` and closes it, if it is open. An owner's destructor passes NULL for
 * `task`. */
void tow_task_close_fd(struct tow_task *task, int *fd);

/* A caller that polls does a task's work itself, between help_begin() and help_end(). While it
 * keeps coming back at once, the workers leave that task alone and only look in every millisecond.
 * help_end() only notes the time, so it may be left out if there was no work or none is left. */
void tow_task_help_begin(struct tow_task *task);
void tow_task_help_end(struct tow_task *task);

/* The caller is going to sleep: the workers take over. */
void tow_task_hand_over(struct tow_task *task);
