/* The sockets on which tcp listens, one for each address of TOW_BIND. If TOW_BIND names an
 * interface, the sockets follow that interface's addresses as they change. */
#pragma once

#include "engines/wire/acceptor.h"

struct tow_listeners {
    struct tow_services *services;
    tow_welcome welcome;
    void *arg;
    struct tow_secrets secrets;
    uint16_t first_port;

    pthread_mutex_t lock;
    struct tow_bind_items items;
    struct tow_listener *at;
    size_t count, capacity;
};

/* Makes an empty set, whose connections will go to `welcome`, with `arg`. */
void tow_listeners_init(struct tow_listeners *listeners, struct tow_services *services,
                        tow_welcome welcome, void *arg);

/* Reads TOW_BIND into `items`. */
tow_status tow_listeners_parse(struct tow_listeners *listeners);

/* Listens, and serves holders of `secrets`. After a failure `count` sockets are still served. */
tow_status tow_listeners_open(struct tow_listeners *listeners, struct tow_secrets secrets);

/* Frees the set. Unless `count` is 0, the loop must have stopped. */
void tow_listeners_destroy(struct tow_listeners *listeners);

/* Listens on any new addresses of the interfaces, and appends all current ones to `list`. */
tow_status tow_listeners_list(struct tow_listeners *listeners, struct tow_ips *list);

/* Leaves one of this host's addresses as it is if TOW_BIND covers it, and else replaces it by one
 * that is covered. The port means nothing afterwards. */
tow_status tow_listeners_confine(const struct tow_listeners *listeners,
                                 struct tow_address *address);
