#include "memory/page_monitor.h"

#include "base/linux.h"
#include "base/log.h"
#include "base/os.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DISCARD_NS (1000 * TOW_MS)

enum {
    LOG_SIZE = 512
};

/* A thread that unmaps monitored memory waits until its event is read, perhaps inside free(). So
 * nothing may allocate or free under `lock`, nor on the monitor's thread. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TOW_CHAIN(readers);
static struct loss {
    uint64_t start, end;
} losses[LOG_SIZE];
static uint64_t loss_count;
static _Atomic uint64_t discarded_at;

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static bool tried;
static int fd = -1;
static void *probe; /* a monitored page of our own */
static atomic_bool asks_quickly;

static void start_afresh(void)
{
    lock = start_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    tow_chain_init(&readers);
    tow_close(&fd);
    tried = false;
}
TOW_AFTER_FORK(start_afresh)

static void record(const struct uffd_msg *event)
{
    struct loss loss = {event->arg.remove.start, event->arg.remove.end};
    if (event->event == UFFD_EVENT_REMAP)
        loss = (struct loss){event->arg.remap.from, event->arg.remap.from + event->arg.remap.len};
    if (event->event == UFFD_EVENT_REMOVE && loss.start != (uintptr_t)probe)
        discarded_at = tow_now();
    losses[loss_count++ % LOG_SIZE] = loss;
}

/* Reading lets the unmapping thread go on, so that and the recording are one step. */
static void take_events(void)
{
    struct uffd_msg events[16];
    pthread_mutex_lock(&lock);
    ssize_t size = read(fd, events, sizeof(events));
    for (ssize_t i = 0; i < size / (ssize_t)sizeof(*events); i++)
        record(&events[i]);
    tow_chain_each (node, &readers) {
        if (size > 0)
            tow_task_defer(TOW_CONTAINER(node, struct tow_monitor_reader, node)->task);
    }
    pthread_mutex_unlock(&lock);
}

/* An address is free for reuse before its event is even queued, but from then until the event has
 * been read this gives EAGAIN. Otherwise it gives 0, or EINVAL if it was asked quickly. */
static int ask_if_changing(bool quickly)
{
    struct uffdio_writeprotect nothing = {{(uintptr_t)probe, quickly ? 0 : (uint64_t)getpagesize()},
                                          UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
    return ioctl(fd, UFFDIO_WRITEPROTECT, &nothing) == 0 ? 0 : errno;
}

/* The first event is start()'s own, which shows whether this kernel answers the quick question. */
static void *serve(void *unused)
{
    struct pollfd events = {fd, POLLIN, 0};
    asks_quickly = poll(&events, 1, -1) == 1 && ask_if_changing(true) == EAGAIN;
    while (poll(&events, 1, -1) < 0 || !(events.revents & POLLNVAL))
        take_events();
    return NULL;
}

/* Write protection is registered but never set, so no access ever faults to us. */
bool tow_monitor_add(uint64_t start, uint64_t length)
{
    struct uffdio_register wanted = {{start, length}, UFFDIO_REGISTER_MODE_WP, 0};
    return ioctl(fd, UFFDIO_REGISTER, &wanted) == 0;
}

static bool start(void)
{
    struct uffdio_api api = {
        UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP,
        0};
    fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
    if (fd < 0 && errno == EINVAL) /* before Linux 5.11 */
        fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || ioctl(fd, UFFDIO_API, &api) != 0)
        return false;
    size_t page = (size_t)getpagesize();
    pthread_t thread;
    probe = mmap(NULL, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (probe == MAP_FAILED || !tow_monitor_add((uintptr_t)probe, page) ||
        tow_thread_start(&thread, "tow-pages", serve, NULL) != TOW_OK)
        return false;
    pthread_detach(thread);
    munlock(probe, page);
    madvise(probe, page, MADV_DONTNEED);
    return true;
}

bool tow_monitor_join(struct tow_monitor_reader *reader, struct tow_task *task)
{
    pthread_mutex_lock(&start_lock);
    if (!tried && !start()) {
        tow_log(TOW_LOG_INFO,
                "userfaultfd is refused (%s), so the registration cache keeps only memory from "
                "tow_alloc and GPUs",
                strerror(errno));
        tow_close(&fd);
    }
    tried = true;
    bool running = fd >= 0;
    pthread_mutex_unlock(&start_lock);
    if (!running)
        return false;
    pthread_mutex_lock(&lock);
    *reader = (struct tow_monitor_reader){.task = task, .seen = loss_count};
    tow_chain_append(&readers, &reader->node);
    pthread_mutex_unlock(&lock);
    return true;
}

void tow_monitor_leave(struct tow_monitor_reader *reader)
{
    pthread_mutex_lock(&lock);
    tow_chain_remove(&reader->node);
    pthread_mutex_unlock(&lock);
}

static bool all_events_read(void)
{
    bool quickly = asks_quickly;
    for (unsigned rounds = 0, tries = 0; tries < 2000; tries++, tow_backoff(&rounds)) {
        int answer = ask_if_changing(quickly);
        if (answer != EAGAIN)
            return answer == (quickly ? EINVAL : 0);
        take_events();
    }
    return false;
}

void tow_monitor_read(struct tow_monitor_reader *reader, bool thorough,
                      void (*lost)(void *, uint64_t, uint64_t), void *arg)
{
    bool sure = !thorough || all_events_read();
    pthread_mutex_lock(&lock);
    uint64_t end = loss_count;
    while (sure && reader->seen < end && (sure = loss_count - reader->seen <= LOG_SIZE)) {
        struct loss loss = losses[reader->seen++ % LOG_SIZE];
        pthread_mutex_unlock(&lock);
        lost(arg, loss.start, loss.end);
        pthread_mutex_lock(&lock);
    }
    reader->seen = end;
    pthread_mutex_unlock(&lock);
    if (!sure)
        lost(arg, 0, UINT64_MAX);
}

bool tow_monitor_discarding(void)
{
    uint64_t at = discarded_at;
    return at && tow_now() - at < DISCARD_NS;
}
