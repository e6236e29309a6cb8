/* What a target remembers of each initiator from one of its connections to the next, and for a
 * while after the last: which of them is the newest, and which notifications have arrived. */
#ifndef TOW_ENGINES_WIRE_ROSTER_H
#define TOW_ENGINES_WIRE_ROSTER_H

#include "engines/wire/handshake.h"

#include <pthread.h>

enum {
    TOW_ROSTER_BUCKETS = 1024
};

/* Needs no cleaning up once the loop has stopped. */
struct tow_roster {
    struct tow_services *services;
    pthread_mutex_t lock;
    struct tow_initiator *buckets[TOW_ROSTER_BUCKETS];
};

/* One connection's entry. */
struct tow_seat {
    struct tow_initiator *initiator;
    struct tow_chain node;

    /* Held while bytes or notifications land. A superseded connection takes no more of either: its
     * initiator has given up on it, and what it sends through a newer one must not be overtaken. */
    pthread_mutex_t write_lock;
    bool superseded;

    /* Set from before a WRITE's first copy to GPU memory starts until its last has ended. */
    atomic_bool stores_to_gpu;
};

void tow_roster_init(struct tow_roster *roster, struct tow_services *services);

/* Supersedes the initiator's connections of earlier generations, or this one if there has been a
 * later. Fails only for lack of memory. */
tow_status tow_roster_join(struct tow_roster *roster, const struct tow_hello *hello,
                           struct tow_seat *seat);
void tow_roster_leave(struct tow_seat *seat);

/* The next two run under the seat's write lock. */

/* Notes whether the batch with this batch id was delivered. */
void tow_roster_note(struct tow_seat *seat, uint64_t batch_id, bool delivered);

/* For a batch that comes a second time: TOW_OK if it was delivered, TOW_PENDING if it was not, and
 * TOW_ERR_PEER_LOST if that cannot be told. */
tow_status tow_roster_recall(const struct tow_seat *seat, uint64_t batch_id);

#endif
