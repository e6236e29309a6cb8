/* The sockets on which tcp listens. Those of an interface that TOW_BIND names follow its addresses.
 */
#ifndef TOW_BACKENDS_TCP_LISTENERS_H
#define TOW_BACKENDS_TCP_LISTENERS_H

#include "engines/wire/acceptor.h"

#include <pthread.h>

struct tow_listeners {
    struct tow_services *services;
    uint8_t secret[TOW_SECRET_SIZE];
    tow_welcome welcome;
    void *arg;
    uint16_t first_port;

    pthread_mutex_t lock;
    struct tow_bind_items items;
    struct tow_listener *at;
    size_t count, capacity;
};

void tow_listeners_init(struct tow_listeners *listeners, struct tow_services *services,
                        tow_welcome welcome, void *arg);

/* Starts to serve holders of `secret`. A failure may leave some sockets served. */
tow_status tow_listeners_open(struct tow_listeners *listeners, const uint8_t *secret);

/* Unless `count` is 0, the loop must have stopped. */
void tow_listeners_destroy(struct tow_listeners *listeners);

/* Catches up with the interfaces, and appends the addresses that it then listens on. */
tow_status tow_listeners_list(struct tow_listeners *listeners, struct tow_ips *list);

#endif
