#include "base/loop.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/log.h"
#include "base/os.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define SPIN_NS (100 * TOW_US) /* how long a task that polls keeps its worker */
#define DEFER_NS TOW_MS
#define HELP_GAP_NS (30 * TOW_US) /* polls closer than this come from a spinning caller */
#define HELP_LASTS_NS (500 * TOW_US)
#define EVENTS_EVERY_NS (200 * TOW_US) /* how often busy workers look for events */

enum {
    SCHEDULED = 1,
    WOKEN = 2
};

struct tow_loop {
    int epoll_fd, wake_fd, defer_fd, timer_fd;
    _Atomic(struct tow_task *) woken, deferred; /* stacks that anyone pushes without a lock */
    atomic_uint ready_count, sleepers;
    atomic_bool stopping, stopped;
    _Atomic uint64_t events_at;

    pthread_mutex_t lock;
    struct tow_task *first;
    struct tow_ranges timers;
    uint64_t timer_due;
    struct tow_task **fd_tasks; /* by descriptor */
    size_t fd_capacity;

    /* In a busy loop, the `sentry` steps the tasks that rest. They come to it by way of `resting`,
     * and stay scheduled. */
    bool is_busy;
    struct tow_task sentry;
    struct tow_ref sentry_ref;
    _Atomic(struct tow_task *) resting;
    struct tow_task *rounds; /* the sentry's own */

    unsigned wanted;
    unsigned thread_count; /* the first worker's own, until it has been joined */
    pthread_t threads[];
};

void tow_task_init(struct tow_task *task, struct tow_loop *loop, struct tow_ref *owner,
                   enum tow_step (*step)(struct tow_task *), bool (*park)(struct tow_task *))
{
    *task = (struct tow_task){.step = step, .park = park, .loop = loop, .owner = owner};
}

static void set_timer(int fd, int flags, uint64_t ns)
{
    struct itimerspec when = {.it_value = {.tv_sec = (time_t)(ns / (1000 * TOW_MS)),
                                           .tv_nsec = (long)(ns % (1000 * TOW_MS))}};
    timerfd_settime(fd, flags, &when, NULL);
}

static void rouse(struct tow_loop *loop)
{
    if (loop->sleepers)
        eventfd_write(loop->wake_fd, 1);
}

static void drop_tasks(struct tow_task *task)
{
    while (task) {
        struct tow_task *next = task->next;
        tow_ref_put(task->owner);
        task = next;
    }
}

/* Returns whether the stack was empty. */
static bool push(struct tow_loop *loop, _Atomic(struct tow_task *) *stack, struct tow_task *task)
{
    struct tow_task *top = *stack;
    do
        task->next = top;
    while (!atomic_compare_exchange_weak(stack, &top, task));
    if (loop->stopped)
        drop_tasks(atomic_exchange(stack, NULL));
    return !top;
}

static void push_ready(struct tow_loop *loop, struct tow_task *task)
{
    loop->ready_count++;
    push(loop, &loop->woken, task);
}

static void push_deferred(struct tow_loop *loop, struct tow_task *task)
{
    if (push(loop, &loop->deferred, task))
        set_timer(loop->defer_fd, 0, DEFER_NS);
}

/* Returns whether the caller now has to queue the task. */
static bool schedule(struct tow_task *task)
{
    if (atomic_fetch_or(&task->state, SCHEDULED | WOKEN) & SCHEDULED)
        return false;
    tow_ref_get(task->owner);
    return true;
}

void tow_task_wake(struct tow_task *task)
{
    struct tow_loop *loop = task->loop;
    if (schedule(task)) {
        push_ready(loop, task);
        rouse(loop);
    }
}

void tow_task_defer(struct tow_task *task)
{
    if (schedule(task))
        push_deferred(task->loop, task);
}

static bool release_deferred(struct tow_loop *loop)
{
    struct tow_task *task = atomic_exchange(&loop->deferred, NULL);
    bool any = task;
    while (task) {
        struct tow_task *next = task->next;
        push_ready(loop, task);
        task = next;
    }
    return any;
}

static struct tow_task *pop_ready(struct tow_loop *loop)
{
    if (!loop->ready_count)
        return NULL;
    pthread_mutex_lock(&loop->lock);
    if (!loop->first) {
        for (struct tow_task *task = atomic_exchange(&loop->woken, NULL), *next; task;
             task = next) {
            next = task->next;
            task->next = loop->first;
            loop->first = task;
        }
    }
    struct tow_task *task = loop->first;
    if (task) {
        loop->first = task->next;
        loop->ready_count--;
    }
    pthread_mutex_unlock(&loop->lock);
    return task;
}

/* Under the lock. Returns whether the task had a timer, whose reference is now the caller's. */
static bool remove_timer(struct tow_loop *loop, struct tow_task *task)
{
    bool was_timed = task->timer.start;
    if (was_timed)
        tow_ranges_remove(&loop->timers, &task->timer);
    task->timer.start = 0;
    return was_timed;
}

void tow_task_wake_at(struct tow_task *task, uint64_t when)
{
    struct tow_loop *loop = task->loop;
    pthread_mutex_lock(&loop->lock);
    bool was_timed = remove_timer(loop, task);
    if (when != TOW_NEVER && !loop->stopped) {
        uint64_t due = tow_max(when, 1);
        tow_ref_get(task->owner);
        task->timer = (struct tow_range){.start = due, .end = due + 1};
        tow_ranges_insert(&loop->timers, &task->timer);
        if (due < loop->timer_due) {
            loop->timer_due = due;
            set_timer(loop->timer_fd, TFD_TIMER_ABSTIME, due);
        }
    }
    pthread_mutex_unlock(&loop->lock);
    if (was_timed)
        tow_ref_put(task->owner);
}

/* Returns a task that is due, with the timer's reference, or else sets the clock for the next. */
static struct tow_task *expire_timer(struct tow_loop *loop, uint64_t now)
{
    struct tow_task *expired = NULL;
    pthread_mutex_lock(&loop->lock);
    struct tow_range *first = tow_ranges_first(&loop->timers);
    if (first && first->start <= now) {
        expired = TOW_CONTAINER(first, struct tow_task, timer);
        remove_timer(loop, expired);
    } else {
        loop->timer_due = first ? first->start : TOW_NEVER;
        if (first)
            set_timer(loop->timer_fd, TFD_TIMER_ABSTIME, first->start);
    }
    pthread_mutex_unlock(&loop->lock);
    return expired;
}

static void expire_timers(struct tow_loop *loop, uint64_t now)
{
    for (struct tow_task *task; (task = expire_timer(loop, now));) {
        if (schedule(task))
            push_ready(loop, task);
        tow_ref_put(task->owner);
    }
}

static bool grow_fd_tasks(struct tow_loop *loop, size_t need)
{
    size_t before = loop->fd_capacity;
    if (!tow_grow(&loop->fd_tasks, &loop->fd_capacity, need, sizeof(struct tow_task *)))
        return false;
    for (size_t i = before; i < loop->fd_capacity; i++)
        loop->fd_tasks[i] = NULL;
    return true;
}

tow_status tow_task_await_fd(struct tow_task *task, int fd, uint32_t events)
{
    struct tow_loop *loop = task->loop;
    struct epoll_event event = {.events = events | EPOLLONESHOT, .data.fd = fd};
    int error = 0;
    pthread_mutex_lock(&loop->lock);
    bool known = (size_t)fd < loop->fd_capacity && loop->fd_tasks[fd];
    if (!known && !loop->stopped) {
        if (!grow_fd_tasks(loop, (size_t)fd + 1) ||
            epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0) {
            error = errno;
        } else {
            tow_ref_get(task->owner);
            loop->fd_tasks[fd] = task;
        }
    }
    pthread_mutex_unlock(&loop->lock);
    if (known && epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, fd, &event) != 0)
        error = errno;
    return error ? tow_fail_errno(TOW_ERR_NO_MEMORY, error, "cannot wait for a descriptor")
                 : TOW_OK;
}

void tow_task_forget_fd(struct tow_task *task, int fd)
{
    struct tow_loop *loop = task->loop;
    struct tow_task *waiting = NULL;
    pthread_mutex_lock(&loop->lock);
    if ((size_t)fd < loop->fd_capacity) {
        waiting = loop->fd_tasks[fd];
        loop->fd_tasks[fd] = NULL;
    }
    pthread_mutex_unlock(&loop->lock);
    if (waiting) {
        epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
        tow_ref_put(waiting->owner);
    }
}

void tow_task_close_fd(struct tow_task *task, int *fd)
{
    if (task && *fd >= 0)
        tow_task_forget_fd(task, *fd);
    tow_close(fd);
}

static void take_events(struct tow_loop *loop, int timeout_ms)
{
    struct epoll_event events[32];
    int count = 0;
    if (timeout_ms == 0) {
        count = epoll_wait(loop->epoll_fd, events, TOW_COUNT(events), 0);
    } else {
        /* Whoever queues a task after this check sees a sleeper and writes wake_fd. */
        loop->sleepers++;
        if (!loop->ready_count && !loop->stopping)
            count = epoll_wait(loop->epoll_fd, events, TOW_COUNT(events), timeout_ms);
        loop->sleepers--;
    }
    uint64_t now = tow_now();
    tow_poke(&loop->events_at, now);
    for (int i = 0; i < count; i++) {
        int fd = events[i].data.fd;
        if (fd == loop->defer_fd) {
            release_deferred(loop);
        } else if (fd == loop->timer_fd) {
            expire_timers(loop, now);
        } else if (fd != loop->wake_fd) {
            pthread_mutex_lock(&loop->lock);
            struct tow_task *task = loop->fd_tasks[fd];
            if (task && schedule(task))
                push_ready(loop, task);
            pthread_mutex_unlock(&loop->lock);
        }
    }
}

void tow_task_help_begin(struct tow_task *task)
{
    uint64_t now = tow_now();
    if (now < tow_peek(&task->polled_at) + HELP_GAP_NS)
        tow_poke(&task->helped_at, now);
    tow_poke(&task->polled_at, now);
}

void tow_task_help_end(struct tow_task *task)
{
    tow_poke(&task->polled_at, tow_now());
}

void tow_task_hand_over(struct tow_task *task)
{
    tow_poke(&task->helped_at, 0);
    tow_task_wake(task);
    if (release_deferred(task->loop))
        rouse(task->loop);
}

static bool try_sleep(struct tow_task *task)
{
    unsigned unwoken = SCHEDULED;
    return task->state == SCHEDULED && (!task->park || task->park(task)) &&
           atomic_compare_exchange_strong(&task->state, &unwoken, 0);
}

/* Steps a task until it sleeps, or until another needs the worker. */
static void run(struct tow_loop *loop, struct tow_task *task)
{
    unsigned spins = 0;
    for (uint64_t now = tow_now();;) {
        if (now < tow_peek(&task->helped_at) + HELP_LASTS_NS) {
            struct tow_ref *owner = task->owner;
            tow_ref_get(owner);
            push_deferred(loop, task);
            if (!atomic_load(&task->helped_at)) /* handed over just before the push */
                release_deferred(loop);
            tow_ref_put(owner);
            return;
        }
        bool woken = task->state & WOKEN;
        if (woken)
            atomic_fetch_and(&task->state, ~(unsigned)WOKEN);
        enum tow_step step = task->step(task);
        now = tow_now();
        if (step == TOW_STEP_BUSY || woken) {
            task->busy_at = now;
            spins = 0;
        }
        bool is_bored = task != &loop->sentry && now - task->busy_at > SPIN_NS;
        if (step == TOW_STEP_POLL && is_bored && loop->is_busy && task->rest) {
            task->rest(task);
            push(loop, &loop->resting, task);
            if (schedule(&loop->sentry))
                push_ready(loop, &loop->sentry);
            return;
        }
        if (step == TOW_STEP_IDLE || is_bored) {
            if (try_sleep(task)) {
                tow_ref_put(task->owner);
                return;
            }
        } else if (step == TOW_STEP_POLL) {
            tow_spin(&spins);
        }
        if (!loop->sleepers && now > tow_peek(&loop->events_at) + EVENTS_EVERY_NS)
            take_events(loop, 0);
        if (loop->ready_count || loop->stopping) {
            push_ready(loop, task);
            return;
        }
    }
}

/* Steps each resting task once. One that has been woken, has found work or has ended goes back to
 * the workers. Another worker is roused for it only if the sentry has more to do. */
static enum tow_step make_rounds(struct tow_task *sentry)
{
    struct tow_loop *loop = sentry->loop;
    struct tow_task **at = &loop->rounds;
    bool has_released = false;
    for (struct tow_task *task; (task = *at);) {
        if (!(task->state & WOKEN) && task->step(task) == TOW_STEP_POLL) {
            at = &task->next;
            continue;
        }
        *at = task->next;
        task->state |= WOKEN;
        push_ready(loop, task);
        has_released = true;
    }
    if (loop->resting)
        *at = atomic_exchange(&loop->resting, NULL);
    if (!loop->rounds)
        return TOW_STEP_IDLE;
    if (has_released)
        rouse(loop);
    return TOW_STEP_POLL;
}

void tow_loop_keep_busy(struct tow_loop *loop)
{
    tow_ref_init(&loop->sentry_ref, NULL); /* its first reference is never dropped */
    tow_task_init(&loop->sentry, loop, &loop->sentry_ref, make_rounds, NULL);
    loop->is_busy = true;
}

static void *work(void *arg)
{
    struct tow_loop *loop = arg;
    tow_is_worker = true;
    while (!loop->stopping) {
        struct tow_task *task = pop_ready(loop);
        if (!task) {
            take_events(loop, -1);
            continue;
        }
        if (loop->ready_count)
            rouse(loop);
        run(loop, task);
    }
    rouse(loop);
    return NULL;
}

/* A thread takes longer to start than most of an agent, so its creator waits for only one. */
static void *recruit_and_work(void *arg)
{
    struct tow_loop *loop = arg;
    while (loop->thread_count < loop->wanted && !loop->stopping) {
        if (tow_thread_start(&loop->threads[loop->thread_count], "tow-worker", work, loop)) {
            tow_log(TOW_LOG_WARN, "the agent has only %u of its %u workers: %s", loop->thread_count,
                    loop->wanted, tow_last_error());
            break;
        }
        loop->thread_count++;
    }
    return work(loop);
}

static bool add_source(struct tow_loop *loop, int *slot, int fd)
{
    /* Edge-triggered, so that none of them ever has to be read. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.fd = fd};
    *slot = fd;
    return fd >= 0 && epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

tow_status tow_loop_create(unsigned threads, struct tow_loop **out)
{
    struct tow_loop *loop = calloc(1, sizeof(*loop) + threads * sizeof(pthread_t));
    if (!loop)
        return tow_fail_memory();
    pthread_mutex_init(&loop->lock, NULL);
    loop->timer_due = TOW_NEVER;
    loop->wake_fd = loop->defer_fd = loop->timer_fd = -1;
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);

    tow_status status = TOW_OK;
    if (loop->epoll_fd < 0 ||
        !add_source(loop, &loop->wake_fd, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) ||
        !add_source(loop, &loop->defer_fd, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) ||
        !add_source(loop, &loop->timer_fd, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)))
        status = tow_fail_errno(tow_status_of_errno(errno), errno, "cannot create an event loop");
    loop->wanted = threads;
    loop->thread_count = 1;
    if (status == TOW_OK)
        status = tow_thread_start(loop->threads, "tow-worker", recruit_and_work, loop);
    if (status != TOW_OK) {
        loop->stopping = true; /* there is nobody to join */
        tow_loop_destroy(loop);
        return status;
    }
    *out = loop;
    return TOW_OK;
}

void tow_loop_stop(struct tow_loop *loop)
{
    if (atomic_exchange(&loop->stopping, true))
        return;
    rouse(loop);
    for (unsigned i = 0; i == 0 || i < loop->thread_count; i++)
        pthread_join(loop->threads[i], NULL);

    pthread_mutex_lock(&loop->lock);
    loop->stopped = true;
    struct tow_task *ready = loop->first, **fd_tasks = loop->fd_tasks;
    size_t fd_capacity = loop->fd_capacity;
    loop->first = NULL;
    loop->fd_tasks = NULL;
    loop->fd_capacity = 0;
    pthread_mutex_unlock(&loop->lock);

    drop_tasks(ready);
    drop_tasks(loop->rounds);
    drop_tasks(atomic_exchange(&loop->resting, NULL));
    drop_tasks(atomic_exchange(&loop->woken, NULL));
    drop_tasks(atomic_exchange(&loop->deferred, NULL));
    expire_timers(loop, TOW_NEVER);
    for (size_t fd = 0; fd < fd_capacity; fd++) {
        if (fd_tasks[fd])
            tow_ref_put(fd_tasks[fd]->owner);
    }
    free(fd_tasks);
}

void tow_loop_destroy(struct tow_loop *loop)
{
    tow_loop_stop(loop);
    tow_close(&loop->epoll_fd);
    tow_close(&loop->wake_fd);
    tow_close(&loop->defer_fd);
    tow_close(&loop->timer_fd);
    pthread_mutex_destroy(&loop->lock);
    free(loop);
}
