/* Socket addresses, listening and dialling. Every socket is non-blocking and closes on exec and in
 * the child of a fork; so only tow_close() may close it. */
#ifndef TOW_BASE_NET_H
#define TOW_BASE_NET_H

#include "towline/types.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    TOW_ADDRESSES_MAX = 32,
    TOW_ADDRESS_TEXT = 120
};

struct tow_address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t size;
};

struct tow_addresses {
    struct tow_address at[TOW_ADDRESSES_MAX];
    size_t count;
};

uint16_t tow_address_port(const struct tow_address *address);
void tow_address_set_port(struct tow_address *address, uint16_t port);
bool tow_address_is_loopback(const struct tow_address *address);
bool tow_address_is_wildcard(const struct tow_address *address);

/* Writes at most TOW_ADDRESS_TEXT bytes to `text` and returns it. */
const char *tow_address_text(const struct tow_address *address, char *text);

/* These append to `list`, leaving out repeats and whatever does not fit. */
void tow_addresses_add(struct tow_addresses *list, const struct sockaddr *address, uint16_t port);
/* The addresses of an interface that is up. If `name` is NULL, those of all, ending with the ones
 * that are down and may come back. No link-local IPv6. */
tow_status tow_addresses_of_interface(struct tow_addresses *list, const char *name, uint16_t port);
/* Blocks if `host` is a name that has to be looked up. */
tow_status tow_addresses_of_host(struct tow_addresses *list, const char *host, uint16_t port);
/* A list of interfaces, addresses and host names, each with an optional port. NULL, "all" and "*"
 * give the wildcard. */
tow_status tow_addresses_parse(struct tow_addresses *list, const char *text, uint16_t port);

/* For a server's setting: such a list, or a port alone, which goes with the addresses of `bind`. */
tow_status tow_addresses_to_serve(struct tow_addresses *list, const char *text, const char *bind,
                                  uint16_t usual_port);

/* Listens for TCP on all or none. Those without a port share the one that the first gets. */
tow_status tow_listen_all(struct tow_addresses *list, int *fds);

/* Fills in the port if it was 0. The IPv6 wildcard takes IPv4 too, or only that if it must. */
tow_status tow_listen(struct tow_address *address, int type, int *fd);

/* As accept(2). `remote` may be NULL. */
int tow_accept(int listener, struct tow_address *remote);

/* Starts to connect. The outcome shows on the first send. */
tow_status tow_dial(const struct tow_address *address, int type, int *fd);

/* Whether the address is this host's, or else whether there is a route to it. Sends nothing. */
tow_status tow_address_probe(struct tow_address *address, bool local);

/* For TCP: no delay for small messages, few unsent bytes so that they stay in the cache, and
 * keep-alives to notice a host that has vanished. */
void tow_socket_tune(int fd);

/* These return the bytes moved, 0 if the socket would block, or a negative errno. The end of the
 * stream is -ECONNRESET. */
ssize_t tow_socket_send(int fd, const struct iovec *iov, size_t count);
ssize_t tow_socket_receive(int fd, const struct iovec *iov, size_t count);

/* What a connection has carried. */
struct tow_socket_use {
    uint64_t sent, received;          /* in all */
    ssize_t last_sent, last_received; /* by the last call */
};

/* Each notes the result of a call above, and returns it. When bulk stops flowing they yield the
 * core, for which the thread that would get it going may be waiting. */
ssize_t tow_socket_note_sent(struct tow_socket_use *use, ssize_t moved);
ssize_t tow_socket_note_received(struct tow_socket_use *use, ssize_t moved);

/* The bytes that a TCP socket has taken and the other host has not acknowledged. */
size_t tow_socket_backlog(int fd);

/* As tow_socket_send() and tow_socket_receive(), for one message on a Unix socket, with a
 * descriptor or -1 beside it. */
ssize_t tow_message_send(int fd, const void *bytes, size_t size, int passed);
ssize_t tow_message_receive(int fd, void *bytes, size_t size, int *passed);

#endif
