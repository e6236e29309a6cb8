/* The sockets on which tcp listens. Those of an interface that TOW_BIND names follow its addresses.
 */
#ifndef TOW_BACKENDS_TCP_LISTENERS_H
#define TOW_BACKENDS_TCP_LISTENERS_H

#include "backends/common/acceptor.h"

#include <pthread.h>

struct tow_listeners {
    struct tow_host *host;
    uint8_t secret[TOW_SECRET_SIZE];
    tow_welcome welcome;
    void *arg;
    uint16_t first_port;

    pthread_mutex_t lock;
    struct tow_bind_item *items;
    size_t item_count, item_capacity;
    struct tow_listener *at;
    size_t count, capacity;
};

/* The caller has set the first four fields and zeroed the rest. Whether or not this fails, the
 * listeners must be destroyed; if `count` is not 0, only once the loop has stopped. */
tow_status tow_listeners_open(struct tow_listeners *listeners);
void tow_listeners_destroy(struct tow_listeners *listeners);

/* Catches up with the interfaces, and appends the addresses that it then listens on. */
tow_status tow_listeners_list(struct tow_listeners *listeners, struct tow_ips *list);

#endif
