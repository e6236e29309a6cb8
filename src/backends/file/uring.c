#include "backends/file/uring.h"

#include "base/log.h"

#include <liburing.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    SUBMIT_EVERY = 8, /* the device starts on this many I/Os while the next are being prepared */
    BUFFERS = 8192    /* the ranges that can be pinned */
};

struct tow_uring {
    struct tow_dispatcher *dispatcher;
    struct io_uring ring;
    pthread_t thread;
    int bell;               /* an eventfd that wakes the thread */
    unsigned depth, flying; /* the I/Os that the kernel may have, and has */
    bool asleep, stopping;  /* under the queue's lock */

    /* A pin points to its buffer's place in `taken`. */
    pthread_mutex_t buffers_lock;
    bool has_buffers, taken[BUFFERS];
    unsigned last_taken;
};

static void call(struct tow_uring *uring)
{
    if (uring->asleep)
        eventfd_write(uring->bell, 1);
    uring->asleep = false;
}

static void prepare(struct tow_uring *uring, struct tow_io *io)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&uring->ring);
    bool *pin = io->memory && io->count == 1 ? tow_region_pin(io->memory, TOW_FILE_ID) : NULL;
    if (pin) {
        io_uring_prep_rw(io->writes ? IORING_OP_WRITE_FIXED : IORING_OP_READ_FIXED, entry,
                         io->file->fd, io->next->iov_base, (unsigned)io->size, io->offset);
        entry->buf_index = (uint16_t)(pin - uring->taken);
    } else if (io->writes)
        io_uring_prep_writev(entry, io->file->fd, io->next, io->count, io->offset);
    else
        io_uring_prep_readv(entry, io->file->fd, io->next, io->count, io->offset);
    io_uring_sqe_set_data(entry, io);
}

/* Submits the first few I/Os of `batch`, and moves to `done` any that the kernel does not take.
 * Returns false if the kernel refuses io_uring outright; all of `batch` is then in `done`. */
static bool submit(struct tow_uring *uring, struct tow_chain *batch, struct tow_chain *done)
{
    TOW_CHAIN(prepared);
    for (unsigned count = 0; count < SUBMIT_EVERY && !tow_chain_empty(batch); count++) {
        struct tow_io *io = tow_io_of(batch->next);
        bool open = tow_file_check(io->file, io->op->stamp) == TOW_OK;
        tow_chain_move(open ? &prepared : done, &io->node);
        if (open)
            prepare(uring, io);
    }
    int taken = 1;
    while (!tow_chain_empty(&prepared) && (taken = io_uring_submit(&uring->ring)) > 0) {
        for (int i = 0; i < taken; i++, uring->flying++)
            tow_chain_pop(&prepared);
    }
    if (taken > 0)
        return true;
    tow_log(TOW_LOG_WARN, "io_uring has been refused, so threads take over: %s", strerror(-taken));
    tow_chain_each (node, &prepared)
        tow_chain_move(done, node);
    tow_chain_each (node, batch)
        tow_chain_move(done, node);
    return false;
}

static void reap(struct tow_uring *uring, struct tow_chain *done)
{
    struct io_uring_cqe *entry;
    unsigned head, count = 0;
    io_uring_for_each_cqe(&uring->ring, head, entry)
    {
        struct tow_io *io = io_uring_cqe_get_data(entry);
        if (entry->res > 0)
            tow_io_advance(io, (uint64_t)entry->res);
        tow_chain_append(done, &io->node);
        count++;
    }
    io_uring_cq_advance(&uring->ring, count);
    uring->flying -= count;
}

/* poll() still works when a seccomp filter has come to refuse io_uring's own calls. */
static void doze(struct tow_uring *uring)
{
    struct pollfd both[] = {{uring->ring.ring_fd, POLLIN, 0}, {uring->bell, POLLIN, 0}};
    eventfd_t rings;
    if (poll(both, TOW_COUNT(both), -1) > 0 && both[1].revents)
        eventfd_read(uring->bell, &rings);
}

static void *serve(void *arg)
{
    struct tow_uring *uring = arg;
    struct tow_dispatcher *dispatcher = uring->dispatcher;
    struct tow_chain batch, done, ended, *waiting = &dispatcher->classes[TOW_IO_URING];
    tow_chain_init(&batch);
    tow_chain_init(&done);
    tow_chain_init(&ended);
    for (bool works = true, stopping = false; !stopping;) {
        tow_queue_lock(&dispatcher->base.queue);
        uring->asleep = false;
        if (!works) {
            dispatcher->call_uring = NULL;
            tow_chain_each (node, waiting)
                tow_chain_move(&done, node);
        }
        tow_dispatcher_return(dispatcher, TOW_IO_URING, &done, &ended);
        for (unsigned room = uring->depth - uring->flying; room-- && !tow_chain_empty(waiting);)
            tow_chain_move(&batch, waiting->next);
        uring->asleep = tow_chain_empty(waiting);
        stopping = uring->stopping;
        tow_queue_unlock(&dispatcher->base.queue);

        tow_ops_complete(&ended);
        while (!tow_chain_empty(&batch))
            works = submit(uring, &batch, &done);
        reap(uring, &done);
        if (tow_chain_empty(&done) && !stopping) {
            doze(uring);
            reap(uring, &done);
        }
    }
    return NULL;
}

tow_status tow_uring_start(struct tow_dispatcher *dispatcher, unsigned depth)
{
    struct tow_uring *uring = calloc(1, sizeof(*uring));
    if (!uring)
        return tow_fail_memory();
    pthread_mutex_init(&uring->buffers_lock, NULL);
    uring->dispatcher = dispatcher;
    uring->depth = depth;
    int error = -io_uring_queue_init(depth, &uring->ring, 0);
    if (error) {
        free(uring);
        return tow_fail_errno(TOW_ERR_UNSUPPORTED, error, "the kernel refuses io_uring");
    }
    uring->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    tow_status status;
    if (uring->bell < 0)
        status = tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "cannot make an eventfd");
    else if (tow_fd_is_reserved(uring->bell))
        status = tow_fail(TOW_ERR_NO_MEMORY,
                          "the process has too few file descriptors left for io_uring");
    else
        status = tow_thread_start(&uring->thread, "tow-file-ring", serve, uring);
    if (status != TOW_OK) {
        tow_close(&uring->bell);
        io_uring_queue_exit(&uring->ring);
        free(uring);
        return status;
    }
    dispatcher->call_uring = call;
    dispatcher->uring = uring;
    return TOW_OK;
}

static int set_buffer(struct tow_uring *uring, size_t index, struct iovec buffer)
{
    return io_uring_register_buffers_update_tag(&uring->ring, (unsigned)index, &buffer, NULL, 1);
}

/* Registers a table of empty buffers. The flag for that needs liburing 2.2 and Linux 5.19. */
static int make_buffers(struct tow_uring *uring)
{
    static struct iovec empty[BUFFERS];
    return io_uring_register_buffers(&uring->ring, empty, BUFFERS);
}

static tow_status pin_locked(struct tow_uring *uring, const struct tow_region *region, void **pin)
{
    uint64_t size = region->range.end - region->range.start;
    if (size > 1024 * TOW_MIB)
        return tow_fail(TOW_ERR_LIMIT, "io_uring pins at most 1 GiB in one piece");
    int result = uring->has_buffers ? 0 : make_buffers(uring);
    uring->has_buffers = result == 0;
    for (unsigned tries = 0; uring->taken[uring->last_taken]; tries++) {
        if (tries == BUFFERS)
            return tow_fail(TOW_ERR_LIMIT, "io_uring pins at most %d ranges", BUFFERS);
        uring->last_taken = (uring->last_taken + 1) % BUFFERS;
    }
    if (result == 0)
        result = set_buffer(uring, uring->last_taken,
                            (struct iovec){tow_pointer(region->range.start), size});
    if (result < 0)
        return tow_fail_errno(tow_status_of_errno(-result), -result,
                              "io_uring cannot pin %lu bytes%s", size,
                              result == -ENOMEM ? " within RLIMIT_MEMLOCK" : "");
    uring->taken[uring->last_taken] = true;
    *pin = &uring->taken[uring->last_taken];
    return TOW_OK;
}

tow_status tow_uring_pin(struct tow_uring *uring, const struct tow_region *region, void **pin)
{
    pthread_mutex_lock(&uring->buffers_lock);
    tow_status status = pin_locked(uring, region, pin);
    pthread_mutex_unlock(&uring->buffers_lock);
    return status;
}

void tow_uring_unpin(struct tow_uring *uring, void *pin)
{
    pthread_mutex_lock(&uring->buffers_lock);
    set_buffer(uring, (size_t)((bool *)pin - uring->taken), (struct iovec){0});
    *(bool *)pin = false;
    pthread_mutex_unlock(&uring->buffers_lock);
}

void tow_uring_stop(struct tow_uring *uring)
{
    tow_queue_lock(&uring->dispatcher->base.queue);
    uring->stopping = true;
    tow_queue_unlock(&uring->dispatcher->base.queue);
    eventfd_write(uring->bell, 1);
    pthread_join(uring->thread, NULL);
    close(uring->bell);
    io_uring_queue_exit(&uring->ring);
    free(uring);
}
