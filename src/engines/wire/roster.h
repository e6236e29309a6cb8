/* The roster is what a target remembers of each initiator across its connections, and for a while
 * after the last one closes: the newest generation of connections, and which notifications have
 * arrived. An initiator starts a new generation whenever it gives up on its connections. A striper
 * does that for each link by itself. */
#pragma once

#include "engines/wire/handshake.h"

#include <pthread.h>

/* It starts with `services` and `lock` set. It needs no cleaning up once the loop has stopped. */
struct tow_roster {
    struct tow_services *services;
    pthread_mutex_t lock;
    struct tow_ranges initiators; /* each in the space of its incarnation */
};

/* A seat is one connection's entry in the roster. */
struct tow_seat {
    struct tow_initiator *initiator;
    struct tow_chain node;
    uint64_t generation; /* these three are as in its hello */
    uint16_t link;
    uint32_t link_generation;

    /* Held while bytes or notifications land. A connection is superseded once its initiator has one
     * of a newer generation. It then takes neither, since they could land on top of newer ones. */
    pthread_mutex_t write_lock;
    bool superseded;
    int fd; /* its socket, or -1 once that is being closed */

    /* Set from before a WRITE's first copy to GPU memory starts until its last has ended. */
    atomic_bool stores_to_gpu;
};

/* Seats a connection. That supersedes the initiator's connections of earlier generations, or this
 * connection if a later generation has been seen. Fails for lack of memory or a bad hello. */
tow_status tow_roster_join(struct tow_roster *roster, const struct tow_hello *hello, int fd,
                           struct tow_seat *seat);

/* Supersedes the connections that the seat's striper has on one link, below a generation. No seat's
 * write lock may be held. */
void tow_roster_dismiss(struct tow_seat *seat, unsigned link, uint64_t generation);

/* Gives up the seat of a connection that has closed and has no GPU copy running. */
void tow_roster_leave(struct tow_seat *seat);

/* Notes whether a batch of notifications was delivered. Call it under the seat's write lock. */
void tow_roster_note(struct tow_seat *seat, uint64_t batch_id, bool delivered);

/* Looks up a batch that comes a second time, under the seat's write lock. Returns TOW_OK if it was
 * delivered, TOW_PENDING if it was not, and TOW_ERR_PEER_LOST if the roster cannot tell. */
tow_status tow_roster_recall(const struct tow_seat *seat, uint64_t batch_id);
