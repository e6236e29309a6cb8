/* Threads for work that blocks, started as they are needed. They share their owner's lock, under
 * which everything but init and stop is called. */
#ifndef TOW_BASE_CREW_H
#define TOW_BASE_CREW_H

#include "base/os.h"

enum {
    TOW_CREW_MAX = 128
};

struct tow_crew {
    const char *name;
    pthread_mutex_t *lock;
    /* Does a piece of work, letting go of the lock meanwhile, or returns false. */
    bool (*work)(struct tow_crew *crew);
    unsigned most, count, idle;
    bool called, stopping; /* the first: a thread is on its way to look for work */
    pthread_cond_t wake;
    pthread_t threads[TOW_CREW_MAX];
};

void tow_crew_init(struct tow_crew *crew, const char *name, pthread_mutex_t *lock,
                   bool (*work)(struct tow_crew *));

/* Makes sure of one thread, so that work never waits for a thread that cannot be had. */
tow_status tow_crew_start(struct tow_crew *crew, unsigned most);

/* Sends one more thread to look for work, if there can be one. */
void tow_crew_call(struct tow_crew *crew);

void tow_crew_stop(struct tow_crew *crew);

#endif
