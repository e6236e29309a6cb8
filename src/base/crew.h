/* A crew: threads for work that blocks, started as needed. They share their owner's lock. */
#pragma once

#include "base/os.h"

struct tow_crew {
    const char *name; /* of its threads */
    pthread_mutex_t *lock;

    /* Called under the lock. Does a piece of work, for which it may release the lock, or returns
     * false if there is none. */
    bool (*work)(struct tow_crew *crew);

    unsigned most, count, idle; /* the threads that it may have, that it has, and that sleep */
    bool called;                /* a thread is on its way to look for work */
    bool stopping;
    pthread_cond_t wake;
    pthread_t *threads;
    size_t capacity; /* of `threads` */
};

/* Starts no thread, and needs no lock. */
void tow_crew_init(struct tow_crew *crew, const char *name, pthread_mutex_t *lock,
                   bool (*work)(struct tow_crew *));

/* Under the lock: allows `most` threads, and starts the first if the crew has none. From then on
 * work gets done even if no further thread can be started. */
tow_status tow_crew_start(struct tow_crew *crew, unsigned most);

/* Under the lock: wakes or starts one more thread to look for work, if the crew can. */
void tow_crew_call(struct tow_crew *crew);

/* Without the lock: lets the threads finish the work that there is, and joins them. */
void tow_crew_stop(struct tow_crew *crew);
