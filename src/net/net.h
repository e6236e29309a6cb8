/* Socket addresses, listening and dialling. Every socket is non-blocking and closes on exec and in
 * the child of a fork; so only tow_close() may close it. */
#ifndef TOW_NET_NET_H
#define TOW_NET_NET_H

#include "base/util.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    TOW_ADDRESSES_MAX = 32,
    TOW_ADDRESS_TEXT = 120
};

/* An IPv4 or IPv6 address with a port. */
union tow_ip {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Any number of them. It starts zeroed, and the owner frees `at`. */
struct tow_ips {
    union tow_ip *at;
    size_t count, capacity;
};

struct tow_address {
    union {
        union tow_ip ip;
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

uint16_t tow_ip_port(const union tow_ip *ip);
bool tow_ip_equal(const union tow_ip *a, const union tow_ip *b);
struct tow_address tow_address_of_ip(const union tow_ip *ip);

/* Appends an address, unless it is of another family than IPv4 and IPv6. */
tow_status tow_ips_add(struct tow_ips *list, const struct sockaddr *address, uint16_t port);

/* Whether it is an IP address other than IPv6's link-local ones. `address` may be NULL. */
bool tow_is_routable(const struct sockaddr *address);

/* `address` may be NULL, or of any family. */
bool tow_is_loopback(const struct sockaddr *address);

/* As getifaddrs(3). The caller frees the result with freeifaddrs(). */
tow_status tow_interfaces_list(struct ifaddrs **all);

/* Appends the routable addresses of these interfaces, ending with the ones that are down and may
 * come back. It leaves out IPv6 if `family` is AF_INET. */
tow_status tow_ips_of_interfaces(struct tow_ips *list, const struct ifaddrs *all, int family,
                                 uint16_t port);

/* One item of a setting such as TOW_BIND: an interface, or else addresses that do not change. */
struct tow_bind_item {
    char interface[IF_NAMESIZE];
    uint16_t port;
    struct tow_ips fixed; /* the owner frees it */
};

/* Takes the next item from `*text`, or returns TOW_PENDING at its end. Blocks if it is a name that
 * has to be looked up. */
tow_status tow_bind_item_parse(const char **text, uint16_t usual_port, struct tow_bind_item *item);

/* Appends the addresses that the item has now. If `strict`, an interface must be up and have one.
 */
tow_status tow_bind_item_list(const struct tow_bind_item *item, bool strict, struct tow_ips *list);

/* All the items of such a setting. It starts zeroed, and must be freed even if parsing fails. */
struct tow_bind_items {
    struct tow_bind_item *at;
    size_t count, capacity;
};

tow_status tow_bind_items_parse(struct tow_bind_items *items, const char *text,
                                uint16_t usual_port);
tow_status tow_bind_items_list(const struct tow_bind_items *items, bool strict,
                               struct tow_ips *list);
void tow_bind_items_free(struct tow_bind_items *items);

bool tow_address_equal(const struct tow_address *a, const struct tow_address *b);
TOW_PRIVATE uint16_t tow_address_port(const struct tow_address *address);
void tow_address_set_port(struct tow_address *address, uint16_t port);
bool tow_address_is_loopback(const struct tow_address *address);
bool tow_address_is_wildcard(const struct tow_address *address);

/* Writes at most TOW_ADDRESS_TEXT bytes to `text` and returns it. */
const char *tow_address_text(const struct tow_address *address, char *text);

/* These append to `list`, leaving out repeats and whatever does not fit. */
void tow_addresses_add(struct tow_addresses *list, const struct sockaddr *address, uint16_t port);
/* Blocks if `host` is a name that has to be looked up. */
TOW_PRIVATE tow_status tow_addresses_of_host(struct tow_addresses *list, const char *host,
                                             uint16_t port);
/* A list of interfaces, addresses and host names, each with an optional port. NULL, "all" and "*"
 * give the wildcard. */
TOW_PRIVATE tow_status tow_addresses_parse(struct tow_addresses *list, const char *text,
                                           uint16_t port);

/* For a server's setting: such a list, or a port alone, which goes with the addresses of `bind`. A
 * wildcard in the list also stands for those. */
tow_status tow_addresses_to_serve(struct tow_addresses *list, const char *text, const char *bind,
                                  uint16_t usual_port);

/* Listens for TCP on all or none. Those without a port share the one that the first gets. */
tow_status tow_listen_all(struct tow_addresses *list, int *fds);

/* Fills in the port if it was 0. The IPv6 wildcard takes IPv4 too, or only that if it must. */
TOW_PRIVATE tow_status tow_listen(struct tow_address *address, int type, int *fd);

/* As accept(2). `remote` may be NULL. */
int tow_accept(int listener, struct tow_address *remote);

/* Starts to connect. The outcome shows on the first send. A failure leaves its cause in errno. */
TOW_PRIVATE tow_status tow_dial(const struct tow_address *address, int type, int *fd);

/* The same from `source`, one of this host's IP addresses with the port 0, unless that is NULL. */
tow_status tow_dial_from(const struct tow_address *source, const struct tow_address *address,
                         int type, int *fd);

/* Whether a socket that tow_dial() has made is connected to this network namespace itself. */
bool tow_socket_stays_on_host(int fd, const struct tow_address *remote);

/* Has closing a TCP socket reset the connection, rather than go on sending what it holds. */
void tow_socket_discard_unsent(int fd);

/* Whether the address is this host's, or else whether there is a route to it. Sends nothing. */
tow_status tow_address_probe(struct tow_address *address, bool local);

/* For TCP: no delay for small messages, few unsent bytes so that they stay in the cache, and
 * keep-alives to notice a host that has vanished. */
TOW_PRIVATE void tow_socket_tune(int fd);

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
