/* Socket addresses, listening and dialling. Every socket is non-blocking, and is closed on exec and
 * in the child of a fork. Because of the latter, only tow_close() may close it. */
#pragma once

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

/* A growing list of IP addresses. It starts zeroed, and the owner frees `at`. */
struct tow_ips {
    union tow_ip *at;
    size_t count, capacity;
};

/* An IP address or a Unix socket's address, with its size. */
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

/* A short list of addresses that needs no freeing. It starts zeroed. */
struct tow_addresses {
    struct tow_address at[TOW_ADDRESSES_MAX];
    size_t count;
};

/* The port, in the CPU's byte order. */
uint16_t tow_ip_port(const union tow_ip *ip);

/* Whether the family and the address are the same. Only `a` may be of another family than IPv4 and
 * IPv6. */
bool tow_ip_is_same_host(const union tow_ip *a, const union tow_ip *b);

/* Whether the family, the address and the port are all the same. */
bool tow_ip_equal(const union tow_ip *a, const union tow_ip *b);

/* The same IP address as a struct tow_address. */
struct tow_address tow_address_of_ip(const union tow_ip *ip);

/* Appends an address with this port. Any family other than IPv4 and IPv6 is skipped. */
tow_status tow_ips_add(struct tow_ips *list, const struct sockaddr *address, uint16_t port);

/* Whether it is an IP address other than IPv6's link-local ones. `address` may be NULL. */
bool tow_is_routable(const struct sockaddr *address);

/* Whether it is an IP loopback address. `address` may be NULL, or of any family. */
bool tow_is_loopback(const struct sockaddr *address);

/* As getifaddrs(3). The caller frees the result with freeifaddrs(). */
tow_status tow_interfaces_list(struct ifaddrs **all);

/* Appends the routable addresses of the interfaces in `all`. Interfaces that are down come last,
 * since they may come back. It leaves out IPv6 if `family` is AF_INET. */
tow_status tow_ips_of_interfaces(struct tow_ips *list, const struct ifaddrs *all, int family,
                                 uint16_t port);

/* One item of a setting such as TOW_BIND: an interface, or else addresses that do not change. */
struct tow_bind_item {
    char interface[IF_NAMESIZE];
    uint16_t port;
    struct tow_ips fixed; /* the owner frees it */
};

/* All the items of such a setting. It starts zeroed, and must be freed even if parsing fails. */
struct tow_bind_items {
    struct tow_bind_item *at;
    size_t count, capacity;
};

/* Appends every item of `text`. An item that has no port gets `usual_port`. Blocks if an item is a
 * host name that has to be looked up. */
tow_status tow_bind_items_parse(struct tow_bind_items *items, const char *text,
                                uint16_t usual_port);

/* Appends the addresses that the items have now. With `strict`, it fails for an interface that is
 * down or has no address. */
tow_status tow_bind_items_list(const struct tow_bind_items *items, bool strict,
                               struct tow_ips *list);

/* Frees the items and their addresses. */
void tow_bind_items_free(struct tow_bind_items *items);

/* Whether two addresses have the same bytes. */
bool tow_address_equal(const struct tow_address *a, const struct tow_address *b);

/* The port of an IP address. */
TOW_PRIVATE uint16_t tow_address_port(const struct tow_address *address);

/* Sets the port of an IP address. */
TOW_PRIVATE void tow_address_set_port(struct tow_address *address, uint16_t port);

/* Whether it is 0.0.0.0 or ::, which stand for every interface. */
bool tow_address_is_wildcard(const struct tow_address *address);

/* Formats an address into `text`, which has TOW_ADDRESS_TEXT bytes, and returns `text`. */
const char *tow_address_text(const struct tow_address *address, char *text);

/* Appends an IP address with this port, unless the list has it already or is full. */
void tow_addresses_add(struct tow_addresses *list, const struct sockaddr *address, uint16_t port);

/* Whether `host` is an address in digits, which needs no lookup. */
bool tow_host_is_numeric(const char *host);

/* Appends a host's addresses in the same way. Blocks if `host` has to be looked up. */
TOW_PRIVATE tow_status tow_addresses_of_host(struct tow_addresses *list, const char *host,
                                             uint16_t port);

/* Appends the addresses in `text`: a list of interfaces, addresses and host names, each with an
 * optional port. NULL, "all" and "*" give the wildcard. Blocks if a name has to be looked up. */
TOW_PRIVATE tow_status tow_addresses_parse(struct tow_addresses *list, const char *text,
                                           uint16_t port);

/* Appends the addresses for a server whose setting is `text`: a list as for tow_addresses_parse(),
 * or a port alone. A port alone, or a wildcard in the list, stands for the addresses of `bind`,
 * which is the setting TOW_BIND. */
tow_status tow_addresses_to_serve(struct tow_addresses *list, const char *text, const char *bind,
                                  uint16_t usual_port);

/* Listens for TCP on every address in the list, or fails and listens on none. Addresses with the
 * port 0 share the port that the first address gets. */
tow_status tow_listen_all(struct tow_addresses *list, int *fds);

/* Makes a listening socket, and fills in the port of `address` if it was 0. The IPv6 wildcard takes
 * IPv4 too, and becomes the IPv4 wildcard on a host without IPv6. */
TOW_PRIVATE tow_status tow_listen(struct tow_address *address, int type, int *fd);

/* As accept(2). `remote` may be NULL. */
int tow_accept(int listener, struct tow_address *remote);

/* Starts to connect. The outcome shows on the first send. A failure leaves its cause in errno. */
TOW_PRIVATE tow_status tow_dial(const struct tow_address *address, int type, int *fd);

/* As tow_dial(), from `source` unless that is NULL. It is one of this host's IP addresses, with the
 * port 0. */
tow_status tow_dial_from(const struct tow_address *source, const struct tow_address *address,
                         int type, int *fd);

/* Takes the errno with which a socket's connection has failed, or gives 0. */
TOW_PRIVATE int tow_socket_error(int fd);

/* Whether a socket that tow_dial() has made is connected to this network namespace itself. */
bool tow_socket_stays_on_host(int fd, const struct tow_address *remote);

/* Makes a TCP socket reset its connection when closed, rather than send what it still holds. */
void tow_socket_discard_unsent(int fd);

/* With `local`, fails unless the address is this host's. Otherwise it fails unless there is a route
 * to the address. It sends nothing, and overwrites the port. */
tow_status tow_address_probe(struct tow_address *address, bool local);

/* Sets up a TCP socket: no delay for small messages, few unsent bytes so that they stay in the
 * cache, and keep-alives to notice a host that has vanished. */
TOW_PRIVATE void tow_socket_tune(int fd);

/* For a TCP socket that stays on this host: stops it from pacing its packets. tow_socket_tune()
 * does so for a socket that is connected already. */
void tow_socket_unpace(int fd);

/* Returns the bytes sent, 0 if the socket would block, or a negative errno. */
ssize_t tow_socket_send(int fd, const struct iovec *iov, size_t count);

/* As tow_socket_send(), to receive. The end of the stream is -ECONNRESET. */
ssize_t tow_socket_receive(int fd, const struct iovec *iov, size_t count);

/* What a connection has carried. */
struct tow_socket_use {
    uint64_t sent, received;          /* in all */
    ssize_t last_sent, last_received; /* by the last call */
};

/* Counts the result of tow_socket_send(), and returns it. If the socket blocks right after a large
 * send, it yields the core, since the thread at the other end may be waiting for that core. */
ssize_t tow_socket_note_sent(struct tow_socket_use *use, ssize_t moved);

/* The same for the result of tow_socket_receive(). */
ssize_t tow_socket_note_received(struct tow_socket_use *use, ssize_t moved);

/* The bytes that a TCP socket has taken and the other host has not acknowledged. */
size_t tow_socket_backlog(int fd);

/* The nanoseconds since a TCP socket last had bytes or an acknowledgement from the other host, to
 * within a tick of the kernel's clock. */
uint64_t tow_socket_silence(int fd);

/* As tow_socket_send(), for one message on a Unix socket. It passes the descriptor `passed` along,
 * unless that is -1. */
ssize_t tow_message_send(int fd, const void *bytes, size_t size, int passed);

/* Receives one such message. `*passed` becomes its descriptor, which the caller closes, or -1. */
ssize_t tow_message_receive(int fd, void *bytes, size_t size, int *passed);
