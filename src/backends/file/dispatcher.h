/* The carrier of the route `file`. It cuts the ops of its queue into a fixed number of I/Os, and
 * each I/O waits in the class that suits it. What a faster class leaves unfinished ends up in the
 * blocking class, which reports the errors. "The lock" is the queue's. */
#pragma once

#include "backends/file/io.h"
#include "base/crew.h"

enum tow_io_class {
    TOW_IO_CACHED,   /* reads that may be in the page cache: a thread per core, and callers */
    TOW_IO_DIRTYING, /* writes to the page cache: a thread per core */
    TOW_IO_BLOCKING, /* any I/O of host memory, and syncs: many threads */
    TOW_IO_STAGED,   /* GPU memory: as many threads as keep a device busy, each with a stage */
    TOW_IO_URING,    /* aligned I/O that waits for a device: io_uring */
    TOW_IO_CLASSES
};

struct tow_uring;

struct tow_dispatcher {
    struct tow_file_carrier base;
    atomic_bool can_help; /* a polling caller may find work; the rest is under the lock */

    struct tow_io *ios;                       /* the array of all I/Os */
    struct tow_chain spare;                   /* I/Os that are not in use */
    struct tow_chain classes[TOW_IO_CLASSES]; /* I/Os that wait to be started */
    struct tow_crew crews[TOW_IO_URING];      /* the threads of each class but io_uring's */
    uint64_t bytes;                           /* of the I/Os that are in use */

    /* Wakes the thread that serves TOW_IO_URING. NULL if no thread does. */
    void (*call_uring)(struct tow_uring *uring);
    struct tow_uring *uring;
};

/* Allocates a zeroed instance of `size` bytes that starts with a dispatcher, or returns NULL. */
void *tow_dispatcher_create(size_t size);

/* Under the lock, before the first op; it may be repeated. Each class that uses the page cache gets
 * up to `cache_threads` threads, and `depth` limits the threads that wait for a device. */
tow_status tow_dispatcher_start(struct tow_dispatcher *self, unsigned cache_threads,
                                unsigned depth);

/* Joins the threads and frees the I/Os, once the queue has no op. */
void tow_dispatcher_stop(struct tow_dispatcher *self);

/* Under the lock: takes back the I/Os of `batch`, finished or not, that class `from` was given.
 * Ops that are over go to `ended`. */
void tow_dispatcher_return(struct tow_dispatcher *self, enum tow_io_class from,
                           struct tow_chain *batch, struct tow_chain *ended);
