/* The file route's carrier. It cuts its ops, in turn, into a fixed number of I/Os, and each I/O
 * waits in the lane that suits it. Whatever a faster lane leaves unfinished goes to the blocking
 * one, which reports the errors. */
#ifndef TOW_BACKENDS_FILE_QUEUE_H
#define TOW_BACKENDS_FILE_QUEUE_H

#include "backends/file/io.h"
#include "base/crew.h"

enum tow_file_lane {
    TOW_LANE_CACHED,   /* reads that may be in the page cache: a thread per core, and callers */
    TOW_LANE_DIRTYING, /* writes to the page cache: a thread per core */
    TOW_LANE_BLOCKING, /* anything: many threads */
    TOW_LANE_STAGED,   /* GPU memory: as many threads as keep a device busy, each with a stage */
    TOW_LANE_RING,     /* aligned I/O that waits for a device: io_uring */
    TOW_FILE_LANES
};

struct tow_file_queue {
    struct tow_carrier carrier;
    _Atomic uint64_t moved_at;
    atomic_bool can_help;

    pthread_mutex_t lock;
    struct tow_chain ops;      /* those with more to cut */
    struct tow_chain unsorted; /* those that will be, once they have their order */
    struct tow_chain lanes[TOW_FILE_LANES], spare;
    struct tow_crew crews[TOW_LANE_RING];
    struct tow_io *ios;
    uint64_t bytes, last_stamp;

    /* Under the lock. NULL if nobody serves the ring's lane. */
    void (*call_ring)(void *ring);
    void *ring;
};

void tow_file_queue_init(struct tow_file_queue *queue);

/* Under the lock, before the first op. It may be repeated. */
tow_status tow_file_queue_start(struct tow_file_queue *queue, unsigned copiers, unsigned depth);

void tow_file_queue_stop(struct tow_file_queue *queue);

/* Under the lock: takes back the I/Os of `batch`, finished or not, that lane `from` was given.
 * Ops that are over go to `ended`. */
void tow_file_queue_return(struct tow_file_queue *queue, enum tow_file_lane from,
                           struct tow_chain *batch, struct tow_chain *ended);

static inline struct tow_io *tow_io_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_io, node);
}

#endif
