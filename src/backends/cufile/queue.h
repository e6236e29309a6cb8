/* The cufile route's carrier. Each of its threads cuts a batch from the ops, in turn, and sees it
 * through. No caller's thread enters cuFile, which may block in any call. */
#ifndef TOW_BACKENDS_CUFILE_QUEUE_H
#define TOW_BACKENDS_CUFILE_QUEUE_H

#include "base/crew.h"
#include "spi/transport.h"

struct tow_cufile_options {
    uint64_t depth, batch, entry_size, threads;
    int flags;
};

struct tow_cufile_queue {
    struct tow_carrier carrier;
    _Atomic uint64_t moved_at;

    pthread_mutex_t lock;
    struct tow_cufile_options options; /* fixed once it is used */
    bool used, has_warned;
    struct tow_chain ops; /* those with more to cut, or to sync */
    struct tow_chain spare_batches;
    struct tow_crew crew;
    uint64_t last_stamp;
};

void tow_cufile_queue_init(struct tow_cufile_queue *queue);
void tow_cufile_queue_stop(struct tow_cufile_queue *queue);

#endif
