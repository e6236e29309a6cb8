#include "net/net.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/os.h"
#include "base/parse.h"

#include <arpa/inet.h>
#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>

#define BULK_BYTES 8192

uint16_t tow_ip_port(const union tow_ip *ip)
{
    return ntohs(ip->any.sa_family == AF_INET ? ip->v4.sin_port : ip->v6.sin6_port);
}

static socklen_t size_of(const struct sockaddr *ip)
{
    return ip->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

bool tow_ip_is_same_host(const union tow_ip *a, const union tow_ip *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return false;
    return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
                                       : IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

bool tow_ip_equal(const union tow_ip *a, const union tow_ip *b)
{
    return tow_ip_is_same_host(a, b) && tow_ip_port(a) == tow_ip_port(b);
}

struct tow_address tow_address_of_ip(const union tow_ip *ip)
{
    struct tow_address address = {.local = {0}, .size = size_of(&ip->any)};
    memcpy(&address.local, ip, address.size);
    return address;
}

bool tow_address_equal(const struct tow_address *a, const struct tow_address *b)
{
    return a->size == b->size && memcmp(&a->any, &b->any, a->size) == 0;
}

uint16_t tow_address_port(const struct tow_address *address)
{
    return tow_ip_port(&address->ip);
}

void tow_address_set_port(struct tow_address *address, uint16_t port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else
        address->v6.sin6_port = htons(port);
}

bool tow_is_loopback(const struct sockaddr *address)
{
    if (address && address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    return address && address->sa_family == AF_INET6 &&
           IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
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

/* False for another family than IPv4 and IPv6. */
static bool make_address(const struct sockaddr *from, uint16_t port, struct tow_address *address)
{
    if (from->sa_family != AF_INET && from->sa_family != AF_INET6)
        return false;
    *address = (struct tow_address){.local = {0}, .size = size_of(from)};
    memcpy(&address->local, from, address->size);
    tow_address_set_port(address, port);
    return true;
}

void tow_addresses_add(struct tow_addresses *list, const struct sockaddr *from, uint16_t port)
{
    if (list->count == TOW_ADDRESSES_MAX || !make_address(from, port, &list->at[list->count]))
        return;
    for (size_t i = 0; i < list->count; i++) {
        if (tow_address_equal(&list->at[i], &list->at[list->count]))
            return;
    }
    list->count++;
}

tow_status tow_ips_add(struct tow_ips *list, const struct sockaddr *from, uint16_t port)
{
    struct tow_address address;
    if (!make_address(from, port, &address))
        return TOW_OK;
    if (!tow_grow(&list->at, &list->capacity, list->count + 1, sizeof(*list->at)))
        return tow_fail_memory();
    list->at[list->count++] = address.ip;
    return TOW_OK;
}

/* Appends `ips` to `list`, frees them, and returns `status`. */
static tow_status add_ips(struct tow_addresses *list, struct tow_ips *ips, tow_status status)
{
    for (size_t i = 0; i < ips->count; i++)
        tow_addresses_add(list, &ips->at[i].any, tow_ip_port(&ips->at[i]));
    free(ips->at);
    return status;
}

bool tow_is_routable(const struct sockaddr *address)
{
    if (address && address->sa_family == AF_INET6)
        return !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return address && address->sa_family == AF_INET;
}

tow_status tow_interfaces_list(struct ifaddrs **all)
{
    if (getifaddrs(all) == 0)
        return TOW_OK;
    return tow_fail_errno(tow_status_of_errno(errno), errno, "cannot list the interfaces");
}

/* Which of the interfaces' addresses to take. */
struct choice {
    const char *name; /* NULL for all */
    int family;
    bool only_up;
    uint16_t port;
};

static bool is_chosen(const struct ifaddrs *one, const struct choice *choice)
{
    return tow_is_routable(one->ifa_addr) &&
           (choice->family != AF_INET || one->ifa_addr->sa_family == AF_INET) &&
           (!choice->name || strcmp(choice->name, one->ifa_name) == 0);
}

static tow_status add_interfaces(struct tow_ips *list, const struct ifaddrs *all,
                                 struct choice choice)
{
    tow_status status = TOW_OK;
    for (int up = 1; up >= choice.only_up; up--) {
        for (const struct ifaddrs *one = all; status == TOW_OK && one; one = one->ifa_next) {
            if (is_chosen(one, &choice) && !!(one->ifa_flags & IFF_UP) == up)
                status = tow_ips_add(list, one->ifa_addr, choice.port);
        }
    }
    return status;
}

tow_status tow_ips_of_interfaces(struct tow_ips *list, const struct ifaddrs *all, int family,
                                 uint16_t port)
{
    return add_interfaces(list, all, (struct choice){.family = family, .port = port});
}

static tow_status resolve(struct tow_ips *list, const char *host, uint16_t port)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int error = getaddrinfo(host, NULL, &hints, &found);
    if (error)
        return tow_fail(TOW_ERR_INVALID, "cannot resolve \"%s\": %s", host, gai_strerror(error));
    tow_status status = TOW_OK;
    for (struct addrinfo *one = found; status == TOW_OK && one; one = one->ai_next)
        status = tow_ips_add(list, one->ai_addr, port);
    freeaddrinfo(found);
    return status;
}

tow_status tow_addresses_of_host(struct tow_addresses *list, const char *host, uint16_t port)
{
    struct tow_ips found = {0};
    return add_ips(list, &found, resolve(&found, host, port));
}

bool tow_host_is_numeric(const char *host)
{
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

/* Takes the next item from `*text`, or returns TOW_PENDING at its end. */
static tow_status parse_item(const char **text, uint16_t usual_port, struct tow_bind_item *item)
{
    char word[300], host[256];
    *item = (struct tow_bind_item){.port = usual_port};
    tow_status status = tow_parse_item(text, word, sizeof(word));
    if (status == TOW_OK)
        status = tow_parse_host(word, host, sizeof(host), &item->port);
    if (status != TOW_OK)
        return status;
    /* Numeric addresses are told apart first, since asking for an interface that does not exist
     * makes the kernel look for a module of that name. */
    if (!*host || tow_word_in(host, "all any *"))
        status = resolve(&item->fixed, "::", item->port);
    else if (!tow_host_is_numeric(host) && if_nametoindex(host))
        tow_text_copy(item->interface, sizeof(item->interface), host);
    else
        status = resolve(&item->fixed, host, item->port);
    if (status != TOW_OK)
        free(item->fixed.at);
    return status;
}

static tow_status list_item(const struct tow_bind_item *item, bool strict, struct tow_ips *list)
{
    size_t before = list->count;
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < item->fixed.count; i++)
        status = tow_ips_add(list, &item->fixed.at[i].any, item->port);
    if (!*item->interface)
        return status;
    struct ifaddrs *all;
    if ((status = tow_interfaces_list(&all)) != TOW_OK)
        return status;
    status =
        add_interfaces(list, all, (struct choice){item->interface, AF_UNSPEC, strict, item->port});
    freeifaddrs(all);
    if (status == TOW_OK && strict && list->count == before)
        return tow_fail(TOW_ERR_INVALID, "interface %s is down or has no address", item->interface);
    return status;
}

tow_status tow_bind_items_parse(struct tow_bind_items *items, const char *text, uint16_t usual_port)
{
    for (;; items->count++) {
        if (!tow_grow(&items->at, &items->capacity, items->count + 1, sizeof(*items->at)))
            return tow_fail_memory();
        tow_status status = parse_item(&text, usual_port, &items->at[items->count]);
        if (status != TOW_OK)
            return status == TOW_PENDING ? TOW_OK : status;
    }
}

tow_status tow_bind_items_list(const struct tow_bind_items *items, bool strict,
                               struct tow_ips *list)
{
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < items->count; i++)
        status = list_item(&items->at[i], strict, list);
    return status;
}

void tow_bind_items_free(struct tow_bind_items *items)
{
    for (size_t i = 0; i < items->count; i++)
        free(items->at[i].fixed.at);
    free(items->at);
}

tow_status tow_addresses_parse(struct tow_addresses *list, const char *text, uint16_t default_port)
{
    struct tow_bind_items items = {0};
    struct tow_ips found = {0};
    tow_status status = tow_bind_items_parse(&items, text ? text : "all", default_port);
    if (status == TOW_OK)
        status = tow_bind_items_list(&items, true, &found);
    tow_bind_items_free(&items);
    return add_ips(list, &found, status);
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

/* Appends the addresses of `bind` that `wildcard` covers, with its port. */
static tow_status narrow(struct tow_addresses *list, const struct tow_address *wildcard,
                         const char *bind)
{
    struct tow_addresses hosts = {0};
    tow_status status = tow_addresses_parse(&hosts, bind, 0);
    size_t covered = 0;
    for (size_t i = 0; i < hosts.count; i++) {
        const struct tow_address *host = &hosts.at[i];
        if (host->any.sa_family == AF_INET6 && tow_address_is_wildcard(host))
            host = wildcard;
        if (wildcard->any.sa_family == AF_INET6 || host->any.sa_family == AF_INET) {
            tow_addresses_add(list, &host->any, tow_address_port(wildcard));
            covered++;
        }
    }
    if (status == TOW_OK && !covered)
        return tow_fail(TOW_ERR_INVALID, "TOW_BIND has no address of the wildcard's family");
    return status;
}

tow_status tow_addresses_to_serve(struct tow_addresses *list, const char *text, const char *bind,
                                  uint16_t usual_port)
{
    uint64_t port = usual_port;
    if (tow_parse_count(text + (text[0] == ':' && text[1] != ':'), 0, UINT64_MAX, &port) == TOW_OK)
        text = "all";
    if (port > UINT16_MAX)
        return tow_fail(TOW_ERR_INVALID, "%lu is not a port", port);
    struct tow_addresses given = {0};
    tow_status status = tow_addresses_parse(&given, text, (uint16_t)port);
    for (size_t i = 0; status == TOW_OK && i < given.count; i++) {
        if (tow_address_is_wildcard(&given.at[i]))
            status = narrow(list, &given.at[i], bind);
        else
            tow_addresses_add(list, &given.at[i].any, tow_address_port(&given.at[i]));
    }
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
        /* Accepted connections inherit this option. Without it, they would keep a port that the
         * system chose from being bound again after they close. */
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
    struct tow_address remote = {.size = sizeof(remote.local)};
    if (getpeername(fd, &remote.any, &remote.size) == 0 && tow_socket_stays_on_host(fd, &remote))
        tow_socket_unpace(fd);
}

/* Within a host nothing is congested, and a sender that paces its packets, as BBR does, spends
 * much of its time on timers. Reno does not pace, and any process may choose it. */
void tow_socket_unpace(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof("reno"));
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

/* The port is left for connect() to choose, which can use one port for several destinations. */
static bool bind_source(int fd, const struct tow_address *source)
{
    set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    return bind(fd, &source->any, source->size) == 0;
}

tow_status tow_dial(const struct tow_address *address, int type, int *fd)
{
    return tow_dial_from(NULL, address, type, fd);
}

tow_status tow_dial_from(const struct tow_address *source, const struct tow_address *address,
                         int type, int *fd)
{
    *fd = tow_close_on_fork(socket(address->any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (*fd >= 0 && address->any.sa_family != AF_UNIX)
        tow_socket_tune(*fd);
    if (*fd >= 0 && (!source || bind_source(*fd, source)) &&
        (connect(*fd, &address->any, address->size) == 0 || errno == EINPROGRESS))
        return TOW_OK;
    int error = errno;
    char text[TOW_ADDRESS_TEXT];
    tow_close(fd);
    bool exhausted = tow_status_of_errno(error) == TOW_ERR_NO_MEMORY || error == EAGAIN;
    tow_set_errno(error, "cannot connect to %s", tow_address_text(address, text));
    errno = error;
    return exhausted ? TOW_ERR_NO_MEMORY : TOW_ERR_PEER_LOST;
}

int tow_socket_error(int fd)
{
    int error = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    return error;
}

/* Towards one of its own addresses, a host sends from that address. */
bool tow_socket_stays_on_host(int fd, const struct tow_address *remote)
{
    if (remote->any.sa_family == AF_UNIX || tow_is_loopback(&remote->any))
        return true;
    union tow_ip ours = {.v6 = {0}};
    return getsockname(fd, &ours.any, &(socklen_t){sizeof(ours)}) == 0 &&
           tow_ip_is_same_host(&ours, &remote->ip);
}

void tow_socket_discard_unsent(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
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

uint64_t tow_socket_silence(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return tow_min(info.tcpi_last_data_recv, info.tcpi_last_ack_recv) * TOW_MS;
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
