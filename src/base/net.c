#include "base/net.h"

#include "base/error.h"
#include "base/os.h"
#include "base/parse.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#define BULK_BYTES 8192

uint16_t tow_address_port(const struct tow_address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}

void tow_address_set_port(struct tow_address *address, uint16_t port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else
        address->v6.sin6_port = htons(port);
}

bool tow_address_is_loopback(const struct tow_address *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool tow_address_is_wildcard(const struct tow_address *address)
{
    if (address->any.sa_family == AF_INET)
        return address->v4.sin_addr.s_addr == INADDR_ANY;
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

const char *tow_address_text(const struct tow_address *address, char *text)
{
    char host[INET6_ADDRSTRLEN];
    if (address->any.sa_family == AF_INET)
        snprintf(text, TOW_ADDRESS_TEXT, "%s:%u",
                 inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host)),
                 tow_address_port(address));
    else if (address->any.sa_family == AF_INET6)
        snprintf(text, TOW_ADDRESS_TEXT, "[%s]:%u",
                 inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host)),
                 tow_address_port(address));
    else if (address->local.sun_path[0])
        snprintf(text, TOW_ADDRESS_TEXT, "%.108s", address->local.sun_path);
    else
        snprintf(text, TOW_ADDRESS_TEXT, "@%.100s", address->local.sun_path + 1);
    return text;
}

void tow_addresses_add(struct tow_addresses *list, const struct sockaddr *from, uint16_t port)
{
    if (list->count == TOW_ADDRESSES_MAX ||
        (from->sa_family != AF_INET && from->sa_family != AF_INET6))
        return;
    struct tow_address *address = &list->at[list->count];
    memset(address, 0, sizeof(*address));
    address->size = from->sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
    memcpy(&address->local, from, address->size);
    tow_address_set_port(address, port);
    for (size_t i = 0; i < list->count; i++) {
        if (memcmp(&list->at[i].any, &address->any, address->size) == 0)
            return;
    }
    list->count++;
}

static bool is_link_local(const struct sockaddr *address)
{
    return address->sa_family == AF_INET6 &&
           IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static void add_interfaces(struct tow_addresses *list, const struct ifaddrs *all, const char *name,
                           unsigned flags, uint16_t port)
{
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (one->ifa_addr && (one->ifa_flags & flags) == flags && !is_link_local(one->ifa_addr) &&
            (!name || strcmp(name, one->ifa_name) == 0))
            tow_addresses_add(list, one->ifa_addr, port);
    }
}

tow_status tow_addresses_of_interface(struct tow_addresses *list, const char *name, uint16_t port)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return tow_fail_errno(tow_status_of_errno(errno), errno, "cannot list the interfaces");
    add_interfaces(list, all, name, IFF_UP, port);
    if (!name)
        add_interfaces(list, all, NULL, 0, port);
    freeifaddrs(all);
    if (list->count == 0)
        return tow_fail(TOW_ERR_INVALID, "interface %s is down or has no address",
                        name ? name : "lo");
    return TOW_OK;
}

tow_status tow_addresses_of_host(struct tow_addresses *list, const char *host, uint16_t port)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int error = getaddrinfo(host, NULL, &hints, &found);
    if (error)
        return tow_fail(TOW_ERR_INVALID, "cannot resolve \"%s\": %s", host, gai_strerror(error));
    for (struct addrinfo *one = found; one; one = one->ai_next)
        tow_addresses_add(list, one->ai_addr, port);
    freeaddrinfo(found);
    return TOW_OK;
}

/* Asking for an interface that does not exist has the kernel look for a module of that name. */
static bool is_numeric(const char *host)
{
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

tow_status tow_addresses_parse(struct tow_addresses *list, const char *text, uint16_t default_port)
{
    char item[300], host[256];
    tow_status status;
    text = text ? text : "all";
    while ((status = tow_parse_item(&text, item, sizeof(item))) == TOW_OK) {
        uint16_t port = default_port;
        status = tow_parse_host(item, host, sizeof(host), &port);
        if (status != TOW_OK)
            return status;
        if (!*host || tow_word_in(host, "all any *"))
            status = tow_addresses_of_host(list, "::", port);
        else if (!is_numeric(host) && if_nametoindex(host))
            status = tow_addresses_of_interface(list, host, port);
        else
            status = tow_addresses_of_host(list, host, port);
        if (status != TOW_OK)
            return status;
    }
    return status < 0 ? status : TOW_OK;
}

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

tow_status tow_listen(struct tow_address *address, int type, int *fd)
{
    type |= SOCK_NONBLOCK | SOCK_CLOEXEC;
    *fd = tow_close_on_fork(socket(address->any.sa_family, type, 0));
    if (*fd < 0 && errno == EAFNOSUPPORT && tow_address_is_wildcard(address)) {
        uint16_t port = tow_address_port(address);
        address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        address->size = sizeof(address->v4);
        *fd = tow_close_on_fork(socket(AF_INET, type, 0));
    }
    if (*fd >= 0 && address->any.sa_family == AF_INET6)
        set_option(*fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    /* With port 0, reuse would let two processes be given the same one. */
    if (*fd >= 0 && address->any.sa_family != AF_UNIX && tow_address_port(address))
        set_option(*fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (*fd >= 0 && bind(*fd, &address->any, address->size) == 0 && listen(*fd, SOMAXCONN) == 0 &&
        getsockname(*fd, &address->any, &address->size) == 0)
        return TOW_OK;
    int error = errno;
    char text[TOW_ADDRESS_TEXT];
    tow_close(fd);
    return tow_fail_errno(tow_status_of_errno(error), error, "cannot listen on %s",
                          tow_address_text(address, text));
}

tow_status tow_addresses_to_serve(struct tow_addresses *list, const char *text, const char *bind,
                                  uint16_t usual_port)
{
    uint64_t port;
    if (tow_parse_count(text + (text[0] == ':' && text[1] != ':'), 0, UINT64_MAX, &port) != TOW_OK)
        return tow_addresses_parse(list, text, usual_port);
    if (port > UINT16_MAX)
        return tow_fail(TOW_ERR_INVALID, "%lu is not a port", port);
    struct tow_addresses hosts = {0};
    tow_status status = tow_addresses_parse(&hosts, bind, 0);
    for (size_t i = 0; i < hosts.count; i++)
        tow_addresses_add(list, &hosts.at[i].any, (uint16_t)port);
    return status;
}

tow_status tow_listen_all(struct tow_addresses *list, int *fds)
{
    if (list->count == 0)
        return tow_fail(TOW_ERR_INVALID, "there is no address to listen on");
    for (size_t i = 0; i < list->count; i++) {
        if (tow_address_port(&list->at[i]) == 0)
            tow_address_set_port(&list->at[i], tow_address_port(&list->at[0]));
        tow_status status = tow_listen(&list->at[i], SOCK_STREAM, &fds[i]);
        while (status != TOW_OK && i)
            tow_close(&fds[--i]);
        if (status != TOW_OK)
            return status;
        /* Connections inherit this, and without it they would hold a picked port after closing. */
        setsockopt(fds[i], SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    }
    return TOW_OK;
}

int tow_accept(int listener, struct tow_address *remote)
{
    if (remote)
        remote->size = sizeof(remote->local);
    return tow_close_on_fork(accept4(listener, remote ? &remote->any : NULL,
                                     remote ? &remote->size : NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

void tow_socket_tune(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 128 * 1024);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 10);
}

tow_status tow_address_probe(struct tow_address *address, bool local)
{
    char text[TOW_ADDRESS_TEXT];
    tow_address_set_port(address, local ? 0 : 9);
    int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool works = fd >= 0 && (local ? bind(fd, &address->any, address->size)
                                   : connect(fd, &address->any, address->size)) == 0;
    int error = errno;
    tow_close(&fd);
    if (works)
        return TOW_OK;
    tow_address_set_port(address, 0);
    bool exhausted = tow_status_of_errno(error) == TOW_ERR_NO_MEMORY;
    return tow_fail_errno(exhausted ? TOW_ERR_NO_MEMORY : TOW_ERR_NO_ROUTE, error, "%s is %s",
                          tow_address_text(address, text), local ? "not local" : "out of reach");
}

tow_status tow_dial(const struct tow_address *address, int type, int *fd)
{
    *fd = tow_close_on_fork(socket(address->any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (*fd >= 0 && address->any.sa_family != AF_UNIX)
        tow_socket_tune(*fd);
    if (*fd >= 0 && (connect(*fd, &address->any, address->size) == 0 || errno == EINPROGRESS))
        return TOW_OK;
    int error = errno;
    char text[TOW_ADDRESS_TEXT];
    tow_close(fd);
    bool exhausted = tow_status_of_errno(error) == TOW_ERR_NO_MEMORY || error == EAGAIN;
    return tow_fail_errno(exhausted ? TOW_ERR_NO_MEMORY : TOW_ERR_PEER_LOST, error,
                          "cannot connect to %s", tow_address_text(address, text));
}

static ssize_t outcome(ssize_t moved)
{
    if (moved >= 0)
        return moved ? moved : -ECONNRESET;
    return errno == EAGAIN || errno == EINTR ? 0 : -errno;
}

ssize_t tow_socket_send(int fd, const struct iovec *iov, size_t count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = count};
    return outcome(sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT));
}

ssize_t tow_socket_receive(int fd, const struct iovec *iov, size_t count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = count};
    return outcome(recvmsg(fd, &message, MSG_DONTWAIT));
}

static ssize_t note(uint64_t *total, ssize_t *last, ssize_t moved)
{
    if (moved == 0 && *last > BULK_BYTES)
        sched_yield();
    *total += moved > 0 ? (uint64_t)moved : 0;
    return *last = moved;
}

ssize_t tow_socket_note_sent(struct tow_socket_use *use, ssize_t moved)
{
    return note(&use->sent, &use->last_sent, moved);
}

ssize_t tow_socket_note_received(struct tow_socket_use *use, ssize_t moved)
{
    return note(&use->received, &use->last_received, moved);
}

size_t tow_socket_backlog(int fd)
{
    int bytes = 0;
    return ioctl(fd, SIOCOUTQ, &bytes) == 0 && bytes > 0 ? (size_t)bytes : 0;
}

union one_descriptor {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

ssize_t tow_message_send(int fd, const void *bytes, size_t size, int passed)
{
    union one_descriptor control = {.space = {0}};
    struct iovec iov = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &iov, .msg_iovlen = 1};
    if (passed >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.space + CMSG_LEN(0), &passed, sizeof(passed));
        message.msg_control = &control;
        message.msg_controllen = sizeof(control);
    }
    return outcome(sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT));
}

ssize_t tow_message_receive(int fd, void *bytes, size_t size, int *passed)
{
    union one_descriptor control = {.space = {0}};
    struct iovec iov = {bytes, size};
    /* The length leaves out the padding, which would have room for a second descriptor. */
    struct msghdr message = {.msg_iov = &iov,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t got = outcome(recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC));
    *passed = -1;
    if (control.header.cmsg_type == SCM_RIGHTS && control.header.cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(passed, control.space + CMSG_LEN(0), sizeof(*passed));
    if (got <= 0)
        tow_close(passed);
    return got;
}
