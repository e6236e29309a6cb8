/* A stream through two rings in shared memory, one for each direction. The initiator passes the
 * memory over a Unix socket. That socket then serves as the doorbell, on which a byte wakes a
 * sleeping end, and it shows when the other end has gone. */
#include "backends/shm/shm.h"

#include "base/contest.h"
#include "base/copy.h"
#include "base/os.h"
#include "base/placement.h"
#include "net/net.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>

/* Small enough to stay in the last-level cache. Half these sizes cost a tenth of the speed. */
#define RING_BYTES TOW_MIB
#define BURST_BYTES (128 * TOW_KIB)
#define BULK_BYTES (16 * TOW_KIB)
#define CROWDED_BYTES 1024      /* with more than this waiting, the two ends want a core each */
#define IDLE_NS (1000 * TOW_MS) /* after this long, a ring gives its pages back */
#define KEPT_BYTES (32 * TOW_KIB)
#define PING_BYTES 256 /* a ring that carries only this much in IDLE_NS counts as idle */

enum {
    MOVES = 256,
    POLLS_PER_LOOK = 4096,
    EAGER_LOOKS = 6000, /* a few microseconds */
    CROWDED_CALLS = 32,
    WAKE_FOR_BYTES = 1,
    WAKE_FOR_ROOM = 2,
    NO_DESCRIPTOR = 'D' /* on the socket: the target had none free to receive the ring with */
};

/* What one end publishes. The other end could have written anything here, so readers check it. */
struct side {
    _Alignas(128) _Atomic uint64_t sent;
    atomic_int core; /* the core that it last sent from, plus 1 */
    _Alignas(128) _Atomic uint64_t received;
    _Alignas(128) atomic_uint asleep; /* the WAKE_FOR_ bits: when to ring its doorbell */
    atomic_uint closed;
};

struct shared {
    struct side sides[2];
    _Alignas(4096) char bytes[2][RING_BYTES];
};

struct ring {
    struct tow_stream stream;
    struct shared *shared; /* NULL until the initiator's descriptor has arrived */
    bool initiator;
    uint64_t sent, received;
    uint64_t taken; /* the other end's `received` when last read, which costs that end its line */
    uint64_t trimmed, looked, look_at; /* for trim_when_idle() */
    unsigned polls, looks_left;
    unsigned crowded; /* how many receives in a row have been on the other end's core */
    /* Whether to fill the ring past the cache. That wins between cores that share none. */
    struct tow_contest contest;
    int error; /* of the socket, as a negative errno */
};

static struct ring *ring_of(struct tow_stream *stream)
{
    return TOW_CONTAINER(stream, struct ring, stream);
}

static struct side *ours(const struct ring *ring)
{
    return &ring->shared->sides[ring->initiator];
}

static struct side *theirs(const struct ring *ring)
{
    return &ring->shared->sides[!ring->initiator];
}

static tow_status share(struct ring *ring)
{
    int memory;
    tow_status status = tow_memfd_create("towline-ring", sizeof(struct shared), 0, &memory);
    if (status != TOW_OK)
        return status;
    status = tow_map_shared(memory, sizeof(struct shared), true, (void **)&ring->shared);
    ssize_t sent = status == TOW_OK ? tow_message_send(ring->stream.fd, "", 1, memory) : 1;
    tow_close(&memory);
    if (sent <= 0) {
        munmap(ring->shared, sizeof(struct shared));
        if (sent == -ETOOMANYREFS)
            return tow_fail(TOW_ERR_NO_MEMORY,
                            "cannot share the ring: this user has too many descriptors in flight");
        return tow_fail_errno(TOW_ERR_PEER_LOST, sent ? (int)-sent : EAGAIN,
                              "cannot share the ring");
    }
    return status;
}

static tow_status ring_open(const struct tow_stream_kind *kind, int fd,
                            const struct tow_hello *hello, bool initiator,
                            struct tow_stream **stream)
{
    struct ring *ring = calloc(1, sizeof(*ring));
    if (!ring)
        return tow_fail_memory();
    ring->stream = (struct tow_stream){&tow_ring_stream, fd};
    ring->initiator = initiator;
    tow_status status = initiator ? share(ring) : TOW_OK;
    if (status == TOW_OK)
        *stream = &ring->stream;
    else
        free(ring);
    return status;
}

static void ring_close(struct tow_stream *stream, struct tow_task *task)
{
    struct ring *ring = ring_of(stream);
    if (ring->shared) {
        ours(ring)->closed = true;
        munmap(ring->shared, sizeof(struct shared));
    }
    if (task && ring->look_at)
        tow_task_wake_at(task, TOW_NEVER);
    tow_task_close_fd(task, &stream->fd);
    free(ring);
}

/* Maps the rings on the target. Returns 0 or a negative errno. */
static int take_memory(struct ring *ring, int memory)
{
    tow_status status =
        memory < 0 ? TOW_ERR_NO_MEMORY
                   : tow_map_sealed(memory, sizeof(struct shared), true, (void **)&ring->shared);
    if (status == TOW_ERR_NO_MEMORY) /* or the initiator would take the hang-up for a death */
        tow_message_send(ring->stream.fd, &(char){NO_DESCRIPTOR}, 1, -1);
    return status == TOW_OK ? 0 : memory < 0 ? -EMFILE : -ENOMEM;
}

/* Empties the doorbell, and takes the shared memory if that is still to come. */
static void look_at_socket(struct ring *ring)
{
    for (int left = 16; left && !ring->error; left--) {
        char byte;
        int memory;
        ssize_t got = tow_message_receive(ring->stream.fd, &byte, 1, &memory);
        if (got == 0)
            return;
        if (got < 0)
            ring->error = (int)got;
        else if (!ring->shared)
            ring->error = take_memory(ring, memory);
        else if (byte == NO_DESCRIPTOR)
            ring->error = -EMFILE;
        tow_close(&memory);
    }
}

static ssize_t nothing_moved(struct ring *ring)
{
    int error = ring->error; /* a new error waits a call, so that earlier bytes are read */
    if (!ring->shared || ++ring->polls % POLLS_PER_LOOK == 0)
        look_at_socket(ring);
    return error;
}

/* Wakes the other end if it sleeps for `cause`, and says whether it did. The caller's store of its
 * position and the sleeper's store of `asleep` are both sequentially consistent. So either the
 * sleeper sees the new position, or this sees the sleeper. tests/models/ring.pml checks that. */
static bool ring_doorbell(struct ring *ring, unsigned cause)
{
    atomic_uint *asleep = &theirs(ring)->asleep;
    bool wakes = (*asleep & cause) && atomic_exchange(asleep, 0);
    if (wakes)
        tow_message_send(ring->stream.fd, "", 1, -1);
    return wakes;
}

static bool shares_core(const struct ring *ring)
{
    return atomic_load_explicit(&theirs(ring)->core, memory_order_relaxed) == sched_getcpu() + 1;
}

/* Copies as many whole rows as lie together in `most` bytes at `flat`, and returns their bytes. */
static size_t copy_rows(char *flat, size_t most, const struct iovec *first, tow_repeat rows,
                        bool sending, bool streaming)
{
    size_t size = first->iov_len, count = tow_min(rows.count, most / size);
    if (count)
        tow_copy_strided(sending ? &(struct tow_strided_move){{flat, first->iov_base, size},
                                                              count,
                                                              size,
                                                              rows.stride}
                                 : &(struct tow_strided_move){{first->iov_base, flat, size},
                                                              count,
                                                              rows.stride,
                                                              size},
                         streaming);
    return count * size;
}

/* Copies up to `most` bytes between `iov` and a ring, starting at `position`. Returns how many, or
 * -EFAULT. */
static ssize_t copy(const struct tow_stream *stream, char *bytes, uint64_t position,
                    const struct iovec *iov, size_t count, size_t most, bool sending,
                    bool streaming)
{
    struct tow_move moves[MOVES];
    size_t moved = 0, made = 0, offset = 0, start = position % RING_BYTES;
    if (stream->rows.count > 1 &&
        (moved = copy_rows(bytes + start, tow_min(most, RING_BYTES - start), iov, stream->rows,
                           sending, streaming)))
        return (ssize_t)moved;
    while (count && moved < most && made < MOVES) {
        size_t at = (position + moved) % RING_BYTES;
        size_t size = tow_min(tow_min(iov->iov_len - offset, most - moved), RING_BYTES - at);
        char *user = (char *)iov->iov_base + offset;
        moves[made++] = sending ? (struct tow_move){bytes + at, user, size}
                                : (struct tow_move){user, bytes + at, size};
        moved += size;
        offset += size;
        if (offset == iov->iov_len) {
            iov++;
            count--;
            offset = 0;
        }
    }
    return tow_copy_safely(moves, made, streaming, stream->fragile) == TOW_OK ? (ssize_t)moved
                                                                              : -EFAULT;
}

static ssize_t ring_send(struct tow_stream *stream, const struct iovec *iov, size_t count)
{
    struct ring *ring = ring_of(stream);
    bool bulk = count > 3 || iov[count - 1].iov_len > BULK_BYTES || iov->iov_len > BULK_BYTES ||
                stream->rows.count > 1;
    if (ring->sent - ring->taken > RING_BYTES - BURST_BYTES)
        ring->taken = theirs(ring)->received;
    uint64_t used = ring->sent - ring->taken;
    if (used > RING_BYTES)
        return -EPROTO;
    if (used == RING_BYTES || ring->error)
        return nothing_moved(ring);
    size_t most = tow_min(RING_BYTES - used, BURST_BYTES);
    ssize_t moved = copy(stream, ring->shared->bytes[ring->initiator], ring->sent, iov, count, most,
                         true, bulk && ring->contest.choice);
    if (moved < 0)
        return moved;
    if (bulk && !stream->fragile)
        tow_contest_note(&ring->contest, (size_t)moved, tow_now());
    atomic_store_explicit(&ours(ring)->core, sched_getcpu() + 1, memory_order_relaxed);
    /* Whoever sends takes the answer or has the task stepped, so that needs no doorbell. */
    if (atomic_load_explicit(&ours(ring)->asleep, memory_order_relaxed))
        ours(ring)->asleep = 0;
    ours(ring)->sent = ring->sent += (size_t)moved;
    bool was_asleep = ring_doorbell(ring, WAKE_FOR_BYTES);
    ring->looks_left =
        moved <= CROWDED_BYTES && !was_asleep && !shares_core(ring) ? EAGER_LOOKS : 0;
    if (bulk)
        tow_worker_follow_memory(iov[count / 2].iov_base, (uint64_t)moved);
    return moved;
}

/* How many bytes are waiting. An end that has sent a short message looks for a moment, since the
 * answer is likely to come sooner than its caller would be back. */
static uint64_t await_bytes(struct ring *ring)
{
    uint64_t waiting;
    do
        waiting = theirs(ring)->sent - ring->received;
    while (!waiting && ring->looks_left && --ring->looks_left);
    return waiting;
}

/* Two ends that take turns on one core are several times slower than on two. Moving costs more than
 * one short message does, so it waits for much data or for many messages. */
static void avoid_crowding(struct ring *ring, uint64_t waiting)
{
    ring->crowded = shares_core(ring) ? ring->crowded + 1 : 0;
    if (ring->crowded && (waiting > CROWDED_BYTES || ring->crowded > CROWDED_CALLS))
        tow_worker_step_aside();
}

static ssize_t ring_receive(struct tow_stream *stream, const struct iovec *iov, size_t count,
                            bool streaming)
{
    struct ring *ring = ring_of(stream);
    if (!ring->shared)
        return nothing_moved(ring);
    /* An initiator that has closed has given up on whatever it left in the ring. */
    if (!ring->initiator && theirs(ring)->closed)
        return -ECONNRESET;
    uint64_t waiting = await_bytes(ring);
    if (waiting > RING_BYTES)
        return -EPROTO;
    if (waiting == 0)
        return nothing_moved(ring);
    ssize_t moved = copy(stream, ring->shared->bytes[!ring->initiator], ring->received, iov, count,
                         tow_min(waiting, BURST_BYTES), false, streaming);
    if (moved < 0)
        return moved;
    avoid_crowding(ring, waiting);
    ours(ring)->received = ring->received += (size_t)moved;
    ring_doorbell(ring, WAKE_FOR_ROOM);
    if (streaming)
        tow_worker_follow_memory(iov->iov_base, (uint64_t)moved);
    return moved;
}

/* Gives the sending ring's pages back to the system once it has been idle for IDLE_NS. That is safe
 * because only this end writes them, and the other end does not read an empty ring. Where memory is
 * not overcommitted they are kept, since they might not be had again.
 *
 * `trimmed` and `looked` are `sent` at the last trim and the last look. The next look is at
 * `look_at`. */
static void trim_when_idle(struct ring *ring, struct tow_task *task)
{
    if (ring->sent - ring->trimmed <= KEPT_BYTES || tow_memory_is_strict())
        return;
    uint64_t now = tow_now();
    if (now < ring->look_at) {
        tow_task_wake_at(task, ring->look_at); /* a poll for a GPU copy may have taken the timer */
        return;
    }
    bool idle = ring->look_at && ring->sent - ring->looked <= PING_BYTES &&
                theirs(ring)->received == ring->sent;
    ring->looked = ring->sent;
    ring->look_at = idle ? 0 : now + IDLE_NS;
    if (!idle) {
        tow_task_wake_at(task, ring->look_at);
        return;
    }
    madvise(ring->shared->bytes[ring->initiator], RING_BYTES, MADV_REMOVE);
    ring->trimmed = ring->sent;
}

static tow_status ring_park(struct tow_stream *stream, struct tow_task *task, bool receiving,
                            bool sending)
{
    struct ring *ring = ring_of(stream);
    look_at_socket(ring);
    if (ring->error)
        return TOW_OK;
    if (ring->shared) {
        ours(ring)->asleep = (receiving ? WAKE_FOR_BYTES : 0) | (sending ? WAKE_FOR_ROOM : 0);
        if ((receiving && theirs(ring)->sent != ring->received) ||
            (sending && ring->sent - theirs(ring)->received != RING_BYTES)) {
            ours(ring)->asleep = 0;
            return TOW_OK;
        }
        trim_when_idle(ring, task);
    }
    return tow_pend_on_fd(task, stream->fd, EPOLLIN);
}

const struct tow_stream_kind tow_ring_stream = {
    .burst = BURST_BYTES,
    .takes_fragile = true,
    .takes_rows = true,
    .awaits_answers = true,
    .open = ring_open,
    .close = ring_close,
    .send = ring_send,
    .receive = ring_receive,
    .park = ring_park,
};
