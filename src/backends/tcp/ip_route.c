#include "backends/tcp/ip_route.h"

#include "base/codec.h"
#include "base/os.h"
#include "base/parse.h"

#include <linux/rtnetlink.h>

/* A request for one route or interface, or the kernel's reply. */
struct message {
    struct nlmsghdr header;
    union {
        struct rtmsg route;
        struct ifinfomsg interface;
        struct nlmsgerr failure;
    };
    char room[4096]; /* for attributes, which follow the union's member directly */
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
static bool exchange(struct message *message)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
    ssize_t size = fd >= 0 && send(fd, message, message->header.nlmsg_len, 0) > 0
                       ? recv(fd, message, sizeof(*message), 0)
                       : 0;
    tow_close(&fd);
    if (size < (ssize_t)NLMSG_LENGTH(sizeof(struct rtmsg)))
        return false;
    message->header.nlmsg_len = (uint32_t)tow_min(message->header.nlmsg_len, (uint64_t)size);
    return true;
}

/* The attributes of a reply, which follow a header of this size. */
static struct tow_reader attributes_of(const struct message *reply, size_t header_size)
{
    struct tow_reader all = tow_reader_of(reply, reply->header.nlmsg_len);
    tow_get_part(&all, NLMSG_LENGTH(header_size));
    return all;
}

/* Returns the value of an attribute, or a reader that has failed. */
static struct tow_reader find_attribute(struct tow_reader all, uint16_t type)
{
    while (all.size && !all.failed) {
        struct rtattr head;
        tow_get(&all, &head, sizeof(head));
        struct tow_reader value = tow_get_part(&all, (uint64_t)head.rta_len - sizeof(head));
        if ((head.rta_type & NLA_TYPE_MASK) == type)
            return value;
        tow_get_part(&all, (uint64_t)RTA_ALIGN(head.rta_len) - head.rta_len);
    }
    return (struct tow_reader){.failed = true};
}

static enum tow_ip_way ask(struct message *message)
{
    if (!exchange(message))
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
    struct tow_reader index = find_attribute(attributes_of(reply, sizeof(reply->route)), RTA_OIF);
    return !index.failed && if_indextoname(tow_get_u32(&index), interface);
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

static void get_text(struct tow_reader value, char *text, size_t size)
{
    memset(text, 0, size);
    tow_get(&value, text, tow_min(value.size, size - 1));
}

/* The index of the interface that this one is stacked on, in this network namespace, or 0. */
static unsigned lower_index(struct tow_reader attributes)
{
    char kind[16];
    get_text(find_attribute(find_attribute(attributes, IFLA_LINKINFO), IFLA_INFO_KIND), kind,
             sizeof(kind));
    struct tow_reader lower = find_attribute(attributes, IFLA_LINK);
    bool is_here = find_attribute(attributes, IFLA_LINK_NETNSID).failed;
    return is_here && tow_word_in(kind, "vlan macvlan ipvlan ipoib") ? tow_get_u32(&lower) : 0;
}

/* The flag IFF_RUNNING can lag a second behind the carrier. */
bool tow_nic_of(unsigned index, struct tow_nic *nic)
{
    for (int depth = 0; index && depth < 8; depth++) {
        struct message message = {.header = {.nlmsg_len = NLMSG_LENGTH(sizeof(struct ifinfomsg)),
                                             .nlmsg_type = RTM_GETLINK,
                                             .nlmsg_flags = NLM_F_REQUEST},
                                  .interface.ifi_index = (int)index};
        if (!exchange(&message) || message.header.nlmsg_type != RTM_NEWLINK)
            return false;
        struct tow_reader attributes = attributes_of(&message, sizeof(message.interface));
        struct tow_reader carrier = find_attribute(attributes, IFLA_CARRIER);
        get_text(find_attribute(attributes, IFLA_IFNAME), nic->name, sizeof(nic->name));
        nic->index = index;
        nic->has_carrier =
            (message.interface.ifi_flags & IFF_UP) && (carrier.failed || tow_get_u8(&carrier));
        index = lower_index(attributes);
        if (!index || index == nic->index)
            return true;
    }
    return false;
}

bool tow_nic_named(const char *interface, struct tow_nic *nic)
{
    return tow_nic_of(if_nametoindex(interface), nic);
}
