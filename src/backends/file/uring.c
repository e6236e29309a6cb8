#include "backends/file/uring.h"

#include "base/log.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The device starts on these while the next are being prepared. */
enum {
    SUBMIT_EVERY = 8
};

struct tow_uring {
    struct tow_file_queue *queue;
    struct io_uring ring;
    pthread_t thread;
    int bell;
    unsigned depth, flying;
    bool asleep, stopping; /* under the queue's lock */
};

static void call(void *arg)
{
    struct tow_uring *uring = arg;
    if (uring->asleep)
        eventfd_write(uring->bell, 1);
    uring->asleep = false;
}

static void prepare(struct tow_uring *uring, struct tow_io *io)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&uring->ring);
    if (io->writes)
        io_uring_prep_writev(entry, io->file->fd, io->next, io->count, io->offset);
    else
        io_uring_prep_readv(entry, io->file->fd, io->next, io->count, io->offset);
    io_uring_sqe_set_data(entry, io);
}

/* Moves to `done` what the kernel has not taken. Returns false if it refuses outright. */
static bool submit(struct tow_uring *uring, struct tow_chain *batch, struct tow_chain *done)
{
    struct tow_chain prepared;
    tow_chain_init(&prepared);
    for (unsigned count = 0; count < SUBMIT_EVERY && !tow_chain_empty(batch); count++) {
        struct tow_io *io = tow_io_of(batch->next);
        bool open = tow_file_check(io->file, io->op->stamp) == TOW_OK;
        tow_chain_move(open ? &prepared : done, &io->link);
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
    tow_chain_each (link, &prepared)
        tow_chain_move(done, link);
    tow_chain_each (link, batch)
        tow_chain_move(done, link);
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
        tow_chain_append(done, &io->link);
        count++;
    }
    io_uring_cq_advance(&uring->ring, count);
    uring->flying -= count;
}

/* poll() still works when a filter has come to refuse io_uring's own calls. */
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
    struct tow_file_queue *queue = uring->queue;
    struct tow_chain batch, done, ended, *waiting = &queue->lanes[TOW_LANE_RING];
    tow_chain_init(&batch);
    tow_chain_init(&done);
    tow_chain_init(&ended);
    for (bool works = true, stopping = false; !stopping;) {
        pthread_mutex_lock(&queue->lock);
        uring->asleep = false;
        if (!works) {
            queue->call_ring = NULL;
            tow_chain_each (link, waiting)
                tow_chain_move(&done, link);
        }
        tow_file_queue_return(queue, TOW_LANE_RING, &done, &ended);
        for (unsigned room = uring->depth - uring->flying; room-- && !tow_chain_empty(waiting);)
            tow_chain_move(&batch, waiting->next);
        uring->asleep = tow_chain_empty(waiting);
        stopping = uring->stopping;
        pthread_mutex_unlock(&queue->lock);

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

tow_status tow_uring_start(struct tow_file_queue *queue, unsigned depth, struct tow_uring **out)
{
    struct tow_uring *uring = calloc(1, sizeof(*uring));
    if (!uring)
        return tow_fail_memory();
    *uring = (struct tow_uring){.queue = queue, .depth = depth};
    int error = -io_uring_queue_init(depth, &uring->ring, 0);
    if (error) {
        free(uring);
        return tow_fail_errno(TOW_ERR_UNSUPPORTED, error, "the kernel refuses io_uring");
    }
    uring->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    tow_status status = uring->bell < 0
                            ? tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "cannot make an eventfd")
                            : tow_thread_start(&uring->thread, "tow-file-ring", serve, uring);
    if (status != TOW_OK) {
        tow_close(&uring->bell);
        io_uring_queue_exit(&uring->ring);
        free(uring);
        return status;
    }
    queue->call_ring = call;
    queue->ring = *out = uring;
    return TOW_OK;
}

void tow_uring_stop(struct tow_uring *uring)
{
    pthread_mutex_lock(&uring->queue->lock);
    uring->stopping = true;
    pthread_mutex_unlock(&uring->queue->lock);
    eventfd_write(uring->bell, 1);
    pthread_join(uring->thread, NULL);
    close(uring->bell);
    io_uring_queue_exit(&uring->ring);
    free(uring);
}
