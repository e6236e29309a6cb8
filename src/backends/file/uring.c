#include "backends/file/uring.h"

#include "base/log.h"

#include <liburing.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    SUBMIT_EVERY = 8, /* the device starts on this many I/Os while the next are being prepared */
    BUFFERS = 8192,   /* the ranges that can be pinned */
    RINGS_MAX = 16
};

struct ring {
    struct tow_uring *uring;
    struct io_uring queues;
    pthread_t thread;
    int bell; /* an eventfd that wakes the thread */

    /* The I/Os that the kernel has, by whether it has been asked to give them back. */
    struct tow_chain flying, recalled;

    /* Under the queue's lock. */
    bool asleep, stopping;
    bool has_volume;
    uint64_t volume_id;
};

struct tow_uring {
    struct tow_dispatcher *dispatcher;
    unsigned depth;
    struct ring rings[RINGS_MAX];
    unsigned ring_count, rings_most; /* under the queue's lock */

    /* Only the first ring has the pins, so that they count once against RLIMIT_MEMLOCK. A pin
     * points to its buffer's place in `taken`. */
    pthread_mutex_t buffers_lock;
    bool has_buffers, taken[BUFFERS];
    unsigned last_taken;
};

static void prepare(struct ring *ring, struct tow_io *io)
{
    struct tow_uring *uring = ring->uring;
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring->queues);
    bool may_be_pinned = ring == uring->rings && io->memory && io->count == 1;
    bool *pin = may_be_pinned ? tow_region_pin(io->memory, TOW_FILE_ID) : NULL;
    if (pin) {
        io_uring_prep_rw(io->writes ? IORING_OP_WRITE_FIXED : IORING_OP_READ_FIXED, entry,
                         io->file->fd, io->next->iov_base, (unsigned)io->size, io->offset);
        entry->buf_index = (uint16_t)(pin - uring->taken);
    } else if (io->writes)
        io_uring_prep_writev(entry, io->file->fd, io->next, io->count, io->offset);
    else
        io_uring_prep_readv(entry, io->file->fd, io->next, io->count, io->offset);
    if (io->file->blocks_submitter)
        io_uring_sqe_set_flags(entry, IOSQE_ASYNC);
    io_uring_sqe_set_data(entry, io);
}

/* Submits the first few I/Os of `batch`, and moves to `done` any that the kernel does not take.
 * Returns false if the kernel refuses io_uring outright; all of `batch` is then in `done`. */
static bool submit(struct ring *ring, struct tow_chain *batch, struct tow_chain *done)
{
    TOW_CHAIN(prepared);
    for (unsigned count = 0; count < SUBMIT_EVERY && !tow_chain_empty(batch); count++) {
        struct tow_io *io = tow_io_of(batch->next);
        bool open = tow_file_check(io->file, io->op->stamp) == TOW_OK;
        tow_chain_move(open ? &prepared : done, &io->node);
        if (open)
            prepare(ring, io);
    }
    int taken = 1;
    while (!tow_chain_empty(&prepared) && (taken = io_uring_submit(&ring->queues)) > 0) {
        for (int i = 0; i < taken; i++)
            tow_chain_move(&ring->flying, prepared.next);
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

static void reap(struct ring *ring, struct tow_chain *done)
{
    struct io_uring_cqe *entry;
    unsigned head, count = 0;
    io_uring_for_each_cqe(&ring->queues, head, entry)
    {
        struct tow_io *io = io_uring_cqe_get_data(entry);
        if (io && entry->res > 0)
            tow_io_advance(io, (uint64_t)entry->res);
        if (io)
            tow_chain_move(done, &io->node);
        count++;
    }
    io_uring_cq_advance(&ring->queues, count);
}

/* Asks the kernel to give back each I/O that it has not begun, so that threads can do it. Such an
 * I/O waits for one of the kernel's workers, and a stalled file may keep those for ever. Returns
 * false if the kernel refuses io_uring. */
static bool recall(struct ring *ring, struct tow_chain *done)
{
    while (!tow_chain_empty(&ring->flying)) {
        struct tow_io *io = tow_io_of(ring->flying.next);
        tow_chain_move(&ring->recalled, &io->node);
        struct io_uring_sqe *entry = io_uring_get_sqe(&ring->queues);
        io_uring_prep_cancel(entry, io, 0);
        io_uring_sqe_set_data(entry, NULL);
        if (io_uring_submit(&ring->queues) <= 0)
            return false;
        reap(ring, done);
    }
    return true;
}

/* poll() still works when a seccomp filter has come to refuse io_uring's own calls. */
static void doze(struct ring *ring)
{
    struct pollfd both[] = {{ring->queues.ring_fd, POLLIN, 0}, {ring->bell, POLLIN, 0}};
    eventfd_t rings;
    if (poll(both, TOW_COUNT(both), -1) > 0 && both[1].revents)
        eventfd_read(ring->bell, &rings);
}

/* Under the lock: hands back `done`, and fills `batch`. A ring with nothing to do lets go of its
 * volume. Returns whether a file of the volume has stalled. */
static bool exchange(struct ring *ring, struct tow_chain *done, struct tow_chain *batch,
                     struct tow_chain *ended)
{
    struct tow_dispatcher *dispatcher = ring->uring->dispatcher;
    tow_dispatcher_return_from_uring(dispatcher, done, ended);
    bool has_stall =
        ring->has_volume && tow_dispatcher_feed_uring(dispatcher, ring->volume_id, batch, ended);
    if (tow_chain_empty(batch) && tow_chain_empty(&ring->flying) &&
        tow_chain_empty(&ring->recalled))
        ring->has_volume = false;
    ring->asleep = true;
    tow_dispatcher_call_threads(dispatcher);
    return has_stall;
}

static void *serve(void *arg)
{
    struct ring *ring = arg;
    struct tow_dispatcher *dispatcher = ring->uring->dispatcher;
    TOW_CHAIN(batch);
    TOW_CHAIN(done);
    TOW_CHAIN(ended);
    for (bool works = true, stopping = false; !stopping;) {
        tow_queue_lock(&dispatcher->base.queue);
        if (!works)
            dispatcher->call_uring = NULL;
        bool has_stall = exchange(ring, &done, &batch, &ended);
        stopping = ring->stopping;
        tow_queue_unlock(&dispatcher->base.queue);

        tow_ops_complete(&ended);
        if (has_stall && works)
            works = recall(ring, &done);
        while (!tow_chain_empty(&batch))
            works = submit(ring, &batch, &done);
        reap(ring, &done);
        if (tow_chain_empty(&done) && !stopping) {
            doze(ring);
            reap(ring, &done);
        }
    }
    return NULL;
}

/* The first ring is needed. The others only keep volumes apart, which threads can do too. */
static tow_status add_ring(struct tow_uring *uring)
{
    struct ring *ring = &uring->rings[uring->ring_count];
    bool is_needed = !uring->ring_count;
    *ring = (struct ring){.uring = uring};
    tow_chain_init(&ring->flying);
    tow_chain_init(&ring->recalled);
    int error = -io_uring_queue_init(uring->depth, &ring->queues, 0);
    if (error)
        return tow_fail_errno(TOW_ERR_UNSUPPORTED, error, "the kernel refuses io_uring");
    ring->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    tow_status status;
    if (ring->bell < 0)
        status = tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "cannot make an eventfd");
    else if (tow_fd_is_reserved(ring->bell) || !(is_needed || tow_fd_is_spare(ring->bell)))
        status = tow_fail(TOW_ERR_NO_MEMORY,
                          "the process has too few file descriptors left for io_uring");
    else
        status = tow_thread_start(&ring->thread, "tow-file-ring", serve, ring);
    if (status != TOW_OK) {
        tow_close(&ring->bell);
        io_uring_queue_exit(&ring->queues);
    }
    uring->ring_count += status == TOW_OK;
    return status;
}

/* The ring that has the volume, or else the first that has none. NULL if there can be none. */
static struct ring *ring_for(struct tow_uring *uring, uint64_t volume_id)
{
    struct ring *idle = NULL;
    for (unsigned i = uring->ring_count; i--;) {
        struct ring *ring = &uring->rings[i];
        if (!ring->has_volume)
            idle = ring;
        else if (ring->volume_id == volume_id)
            return ring;
    }
    if (idle || uring->ring_count == uring->rings_most)
        return idle;
    if (add_ring(uring) == TOW_OK)
        return &uring->rings[uring->ring_count - 1];
    uring->rings_most = uring->ring_count;
    return NULL;
}

static bool call(struct tow_uring *uring, uint64_t volume_id)
{
    struct ring *ring = ring_for(uring, volume_id);
    if (!ring)
        return false;
    ring->has_volume = true;
    ring->volume_id = volume_id;
    if (ring->asleep)
        eventfd_write(ring->bell, 1);
    ring->asleep = false;
    return true;
}

tow_status tow_uring_start(struct tow_dispatcher *dispatcher, unsigned depth)
{
    struct tow_uring *uring = calloc(1, sizeof(*uring));
    if (!uring)
        return tow_fail_memory();
    pthread_mutex_init(&uring->buffers_lock, NULL);
    uring->dispatcher = dispatcher;
    uring->depth = depth;
    uring->rings_most = RINGS_MAX;
    tow_status status = add_ring(uring);
    if (status != TOW_OK) {
        free(uring);
        return status;
    }
    dispatcher->call_uring = call;
    dispatcher->uring = uring;
    return TOW_OK;
}

static int set_buffer(struct tow_uring *uring, size_t index, struct iovec buffer)
{
    return io_uring_register_buffers_update_tag(&uring->rings[0].queues, (unsigned)index, &buffer,
                                                NULL, 1);
}

/* Registers a table of empty buffers. The flag for that needs liburing 2.2 and Linux 5.19. */
static int make_buffers(struct tow_uring *uring)
{
    static struct iovec empty[BUFFERS];
    return io_uring_register_buffers(&uring->rings[0].queues, empty, BUFFERS);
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
    uring->dispatcher->call_uring = NULL;
    for (unsigned i = 0; i < uring->ring_count; i++)
        uring->rings[i].stopping = true;
    tow_queue_unlock(&uring->dispatcher->base.queue);
    for (unsigned i = 0; i < uring->ring_count; i++) {
        struct ring *ring = &uring->rings[i];
        eventfd_write(ring->bell, 1);
        pthread_join(ring->thread, NULL);
        close(ring->bell);
        io_uring_queue_exit(&ring->queues);
    }
    free(uring);
}
