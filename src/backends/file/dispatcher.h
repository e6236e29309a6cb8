/* The carrier of the route `file`. Each class of I/O is a kind of slot (engines/storage/arbiter.h).
 * An I/O is cut only when it can start. What a faster class leaves unfinished takes a detour, and
 * ends up in the blocking class, which reports the errors. "The lock" is the queue's. */
#pragma once

#include "backends/file/io.h"
#include "base/crew.h"

enum tow_io_class {
    TOW_IO_CACHED,   /* reads that may be in the page cache: a thread per core, and callers */
    TOW_IO_DIRTYING, /* writes to the page cache: a thread per core */
    TOW_IO_BLOCKING, /* any I/O of host memory, and syncs: many threads */
    TOW_IO_STAGED,   /* GPU memory: as many threads as keep a device busy, each with a stage */
    TOW_IO_URING,    /* aligned I/O that waits for a device: io_uring, or the blocking threads */
    TOW_IO_CLASSES
};

struct tow_uring;

struct tow_dispatcher {
    struct tow_file_carrier base;
    atomic_bool can_help; /* a polling caller may find work; the rest is under the lock */

    struct tow_stock spare_ios;
    struct tow_crew crews[TOW_IO_URING]; /* the threads of each class but io_uring's */
    unsigned cache_threads;

    /* Wakes the thread that serves a volume's TOW_IO_URING, and returns false if no thread can.
     * NULL if io_uring is not used. */
    bool (*call_uring)(struct tow_uring *uring, uint64_t volume_id);
    struct tow_uring *uring;
};

/* Allocates a zeroed instance of `size` bytes that starts with a dispatcher, or returns NULL. */
void *tow_dispatcher_create(size_t size, struct tow_services *services);

/* Under the lock, before the first op; it may be repeated. `depth` limits the I/Os that wait for
 * one volume. */
tow_status tow_dispatcher_start(struct tow_dispatcher *self, unsigned depth);

/* Joins the threads and frees the I/Os, once the queue has no op. */
void tow_dispatcher_stop(struct tow_dispatcher *self);

/* Under the lock: moves to `batch` the I/Os that io_uring may start for a volume now. Each holds a
 * slot. Ops that are over go to `ended`. Returns whether a file of the volume has stalled. */
bool tow_dispatcher_feed_uring(struct tow_dispatcher *self, uint64_t volume_id,
                               struct tow_chain *batch, struct tow_chain *ended);

/* Under the lock: takes back such I/Os, finished or not. */
void tow_dispatcher_return_from_uring(struct tow_dispatcher *self, struct tow_chain *batch,
                                      struct tow_chain *ended);

/* Under the lock: calls a thread for each class that has work. */
void tow_dispatcher_call_threads(struct tow_dispatcher *self);
