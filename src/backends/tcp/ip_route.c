#include "backends/tcp/ip_route.h"

#include "base/os.h"

#include <linux/rtnetlink.h>

/* A request for one route, or the kernel's reply. */
struct message {
    struct nlmsghdr header;
    union {
        struct rtmsg route;
        struct nlmsgerr failure;
    };
    char room[1024]; /* for attributes, which follow `route` directly */
};

static void add_attribute(struct message *message, uint16_t type, const void *value, size_t size)
{
    const struct rtattr head = {.rta_len = (uint16_t)RTA_LENGTH(size), .rta_type = type};
    char *end = (char *)message + message->header.nlmsg_len;
    memcpy(end, &head, sizeof(head));
    memcpy(end + RTA_LENGTH(0), value, size);
    message->header.nlmsg_len += (uint32_t)RTA_SPACE(size);
}

/* Appends an address, and returns its length in bits. An IPv4-mapped IPv6 address, as a dual-stack
 * socket reports, is appended as IPv4. */
static uint8_t add_address(struct message *message, uint16_t type, const union tow_ip *ip)
{
    const struct in6_addr *six = &ip->v6.sin6_addr;
    if (ip->any.sa_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(six)) {
        add_attribute(message, type, six, sizeof(*six));
        return 128;
    }
    const void *four =
        ip->any.sa_family == AF_INET ? (const void *)&ip->v4.sin_addr : six->s6_addr + 12;
    add_attribute(message, type, four, sizeof(struct in_addr));
    return 32;
}

static void begin_request(struct message *message, const union tow_ip *to)
{
    *message = (struct message){.header = {.nlmsg_len = NLMSG_LENGTH(sizeof(struct rtmsg)),
                                           .nlmsg_type = RTM_GETROUTE,
                                           .nlmsg_flags = NLM_F_REQUEST}};
    message->route.rtm_dst_len = add_address(message, RTA_DST, to);
    message->route.rtm_family = message->route.rtm_dst_len == 32 ? AF_INET : AF_INET6;
}

/* Replaces the request with its reply, which the kernel has queued by the time send() returns. */
static enum tow_ip_way ask(struct message *message)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
    ssize_t size = fd >= 0 && send(fd, message, message->header.nlmsg_len, 0) > 0
                       ? recv(fd, message, sizeof(*message), 0)
                       : 0;
    tow_close(&fd);
    if (size < (ssize_t)NLMSG_LENGTH(sizeof(struct rtmsg)) || message->header.nlmsg_len > size)
        return TOW_WAY_UNKNOWN;
    if (message->header.nlmsg_type == RTM_NEWROUTE)
        return message->route.rtm_type == RTN_LOCAL ? TOW_WAY_ON_HOST : TOW_WAY_OUT;
    int error = -message->failure.error; /* EINVAL and EACCES: routes that drop packets */
    bool is_none =
        error == ENETUNREACH || error == EHOSTUNREACH || error == EINVAL || error == EACCES;
    return is_none ? TOW_WAY_NONE : TOW_WAY_UNKNOWN;
}

static bool find_interface(const struct message *reply, char *interface)
{
    struct rtattr head;
    uint32_t index;
    for (size_t at = NLMSG_LENGTH(sizeof(struct rtmsg));
         at + RTA_LENGTH(sizeof(index)) <= reply->header.nlmsg_len;
         at += tow_max(RTA_ALIGN(head.rta_len), sizeof(head))) {
        memcpy(&head, (const char *)reply + at, sizeof(head));
        memcpy(&index, (const char *)reply + at + RTA_LENGTH(0), sizeof(index));
        if (head.rta_type == RTA_OIF)
            return if_indextoname(index, interface);
    }
    return false;
}

enum tow_ip_way tow_ip_way_to(const union tow_ip *to, const union tow_ip *from, char *interface)
{
    struct message message;
    begin_request(&message, to);
    if (from)
        message.route.rtm_src_len = add_address(&message, RTA_SRC, from);
    enum tow_ip_way way = ask(&message);
    return way != TOW_WAY_OUT || find_interface(&message, interface) ? way : TOW_WAY_UNKNOWN;
}

bool tow_ip_has_route(const union tow_ip *to, const char *interface)
{
    struct message message;
    uint32_t index = if_nametoindex(interface);
    begin_request(&message, to);
    add_attribute(&message, RTA_OIF, &index, sizeof(index));
    /* Without this, IPv4 takes an address that has no route to be on the link. */
    message.route.rtm_flags = RTM_F_FIB_MATCH;
    return index && ask(&message) == TOW_WAY_OUT;
}
