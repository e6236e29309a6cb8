#include "backends/tcp/nics.h"

#include "backends/tcp/ip_route.h"
#include "base/log.h"
#include "base/parse.h"
#include "base/settings.h"
#include "net/rdma.h"
#include "net/ucx_syntax.h"

#include <ifaddrs.h>

/* How an address can be reached, from worst to best. */
enum reach {
    NOT_BY_NAMED,
    ROUTED_ASIDE, /* a named NIC has a route there, but the kernel prefers another NIC's */
    BY_NAMED,
    UNLIMITED /* it is on this host, or the kernel does not tell */
};

/* Copies the list that UCX would obey, if there is one. */
static tow_status read_list(struct tow_nics *nics, const struct tow_nic_settings *settings)
{
    const char *list = settings->devices ? settings->devices : getenv("UCX_NET_DEVICES");
    nics->setting = settings->devices ? "device_list or TOW_UCX_DEVICES" : "UCX_NET_DEVICES";
    char *pairs = NULL;
    if (!list && settings->config) {
        if (!(pairs = strdup(settings->config)))
            return tow_fail_memory();
        nics->setting = "NET_DEVICES";
        const char *key, *value;
        for (char *rest = pairs; tow_ucx_pair_next(&rest, &key, &value);)
            list = strcmp(key, "NET_DEVICES") == 0 ? value : list;
    }
    bool limits = list && list[strspn(list, ", \t")] && !tow_ucx_list_names(list, "all");
    tow_status status = limits ? tow_setting_text(list, &nics->list) : TOW_OK;
    free(pairs);
    return status;
}

static bool add_port(const struct tow_rdma_port *port, void *arg)
{
    struct tow_nics *nics = arg;
    if (tow_ucx_list_names(nics->list, port->name))
        tow_rdma_add_interfaces(port, &nics->of_rdma);
    return false;
}

/* `interface` may end in an address's label, as eth0:1 does. */
static bool is_named(const struct tow_nics *nics, const char *interface)
{
    return tow_ucx_list_allows(nics->list, interface) ||
           (nics->of_rdma.size && tow_ucx_list_names((char *)nics->of_rdma.data, interface));
}

/* Whether other hosts could reach the address. */
static bool is_outward(const struct ifaddrs *one)
{
    return tow_is_routable(one->ifa_addr) && !(one->ifa_flags & IFF_LOOPBACK);
}

static bool is_usable(const struct tow_nics *nics, const struct ifaddrs *one)
{
    return is_outward(one) && (one->ifa_flags & IFF_UP) && is_named(nics, one->ifa_name);
}

bool tow_nics_allow(const struct tow_nics *nics, const struct ifaddrs *one)
{
    return is_outward(one) && (!nics->list || is_named(nics, one->ifa_name));
}

static void add_name(struct tow_writer *list, const char *interface)
{
    tow_put(list, interface, strcspn(interface, ":"));
    tow_put_u8(list, ',');
}

/* Lists the interfaces that have the address, and returns false if it is a wildcard. */
static bool add_holders(struct tow_writer *list, const struct ifaddrs *all, const union tow_ip *ip)
{
    struct tow_address address = tow_address_of_ip(ip);
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (is_outward(one) && tow_ip_is_same_host((const union tow_ip *)one->ifa_addr, ip))
            add_name(list, one->ifa_name);
    }
    return !tow_address_is_wildcard(&address);
}

/* TOW_BIND limits nothing if it has a wildcard, or only loopback. */
static tow_status list_bound(struct tow_nics *nics, const struct tow_bind_items *bound)
{
    struct ifaddrs *all = NULL;
    struct tow_writer list = {0};
    tow_status status = TOW_OK;
    bool limits = true;
    for (const struct tow_bind_item *item = bound->at; item < bound->at + bound->count; item++) {
        if (*item->interface && strcmp(item->interface, "lo") != 0)
            add_name(&list, item->interface);
        for (size_t i = 0; status == TOW_OK && i < item->fixed.count; i++) {
            if (!tow_is_loopback(&item->fixed.at[i].any) &&
                (all || (status = tow_interfaces_list(&all)) == TOW_OK))
                limits &= add_holders(&list, all, &item->fixed.at[i]);
        }
    }
    if (all)
        freeifaddrs(all);
    status = list.failed ? tow_fail_memory() : status;
    if (status != TOW_OK || !limits || !list.size) {
        free(list.data);
        return status;
    }
    list.data[list.size - 1] = '\0';
    nics->list = (char *)list.data;
    nics->setting = "TOW_BIND";
    nics->has_warned = true; /* it is usual to listen on one NIC and call out by another */
    return TOW_OK;
}

tow_status tow_nics_init(struct tow_nics *nics, const struct tow_settings *settings,
                         const struct tow_bind_items *bound)
{
    if (settings->bind)
        return list_bound(nics, bound);
    tow_status status = read_list(nics, &settings->nics);
    if (!nics->list)
        return status;
    /* As for UCX's own TCP, excluding an RDMA port does not exclude its interface. */
    if (!tow_ucx_list_excludes(nics->list))
        tow_rdma_find(add_port, nics, &(struct tow_rdma_port){0});
    if (nics->of_rdma.failed)
        return tow_fail_memory();
    struct ifaddrs *all;
    if ((status = tow_interfaces_list(&all)) != TOW_OK)
        return status;
    nics->is_strict = tow_word_in(nics->list, "lo");
    for (const struct ifaddrs *one = all; one; one = one->ifa_next)
        nics->is_strict |= is_outward(one) && tow_ucx_list_names(nics->list, one->ifa_name);
    freeifaddrs(all);
    return TOW_OK;
}

void tow_nics_destroy(struct tow_nics *nics)
{
    free(nics->list);
    free(nics->of_rdma.data);
}

tow_status tow_nics_addresses(const struct tow_nics *nics, struct tow_ips *list, int family,
                              uint16_t port)
{
    struct ifaddrs *all;
    tow_status status = tow_interfaces_list(&all);
    if (status != TOW_OK)
        return status;
    bool limits = nics->is_strict;
    for (const struct ifaddrs *one = all; nics->list && one; one = one->ifa_next)
        limits |= is_usable(nics, one);
    for (struct ifaddrs *one = all; limits && one; one = one->ifa_next) {
        if (!is_named(nics, one->ifa_name) && !tow_is_loopback(one->ifa_addr))
            one->ifa_addr = NULL;
    }
    status = tow_ips_of_interfaces(list, all, family, port);
    freeifaddrs(all);
    return status;
}

/* Tells how `to` can be reached. `all` are the host's interfaces. If the route depends on the
 * source, as on hosts that have a routing table for each NIC, `*from` becomes the address to send
 * from. */
static enum reach reach_of(const struct tow_nics *nics, const struct ifaddrs *all,
                           const union tow_ip *to, struct tow_address *from)
{
    char interface[IF_NAMESIZE];
    enum tow_ip_way way = tow_ip_way_to(to, NULL, interface);
    if (way == TOW_WAY_UNKNOWN || way == TOW_WAY_ON_HOST)
        return UNLIMITED;
    if (way == TOW_WAY_OUT && is_named(nics, interface))
        return BY_NAMED;
    enum reach best = NOT_BY_NAMED;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (!is_usable(nics, one) || one->ifa_addr->sa_family != to->any.sa_family)
            continue;
        struct tow_address source = tow_address_of_ip((const union tow_ip *)one->ifa_addr);
        if (tow_ip_way_to(to, &source.ip, interface) == TOW_WAY_OUT && is_named(nics, interface)) {
            *from = source;
            return BY_NAMED;
        }
        if (way == TOW_WAY_OUT && tow_ip_has_route(to, one->ifa_name))
            best = ROUTED_ASIDE;
    }
    return best;
}

/* The best reach among the peer's addresses beyond this host. It is worked out once for each
 * edition of the address book. So if a named NIC goes down later, the agent waits for it rather
 * than take another. */
static enum reach best_reach(const struct tow_nics *nics, const struct ifaddrs *all,
                             struct tow_address_book *book, struct tow_nics_memo *memo)
{
    uint64_t edition = (uint64_t)book->edition + 1, known = memo->edition_and_reach;
    if (known >> 8 == edition)
        return (enum reach)(known & 0xff);
    enum reach best = NOT_BY_NAMED;
    struct tow_address address, from;
    enum tow_standing standing;
    for (size_t i = 0; best < BY_NAMED && tow_address_book_get(book, i, &address, &standing); i++) {
        enum reach reach = reach_of(nics, all, &address.ip, &from);
        best = reach != UNLIMITED && reach > best ? reach : best;
    }
    memo->edition_and_reach = edition << 8 | best;
    return best;
}

tow_status tow_nics_dial(const struct tow_nics *nics, struct tow_address_book *book,
                         struct tow_nics_memo *memo, const struct tow_address *address, int *fd)
{
    if (!nics->list || tow_is_loopback(&address->any))
        return tow_dial(address, SOCK_STREAM, fd);
    *fd = -1;
    struct ifaddrs *all;
    tow_status status = tow_interfaces_list(&all);
    if (status != TOW_OK)
        return status;
    struct tow_address from = {.size = 0};
    enum reach reach = reach_of(nics, all, &address->ip, &from);
    bool is_too_poor = nics->is_strict && reach == NOT_BY_NAMED;
    is_too_poor = is_too_poor || (reach < BY_NAMED && reach < best_reach(nics, all, book, memo));
    freeifaddrs(all);
    if (!is_too_poor)
        return tow_dial_from(from.size ? &from : NULL, address, SOCK_STREAM, fd);
    char text[TOW_ADDRESS_TEXT];
    tow_set_error("there is no route to %s by the NICs in %s=%.100s; TOW_BIND=all allows any NIC",
                  tow_address_text(address, text), nics->setting, nics->list);
    errno = ENETUNREACH;
    return TOW_ERR_PEER_LOST;
}

void tow_nics_check(struct tow_nics *nics, int fd)
{
    union tow_ip ours = {.v6 = {0}}, theirs = {.v6 = {0}};
    char interface[IF_NAMESIZE];
    if (!nics->list || nics->has_warned ||
        getsockname(fd, &ours.any, &(socklen_t){sizeof(ours)}) != 0 ||
        getpeername(fd, &theirs.any, &(socklen_t){sizeof(theirs)}) != 0 ||
        tow_ip_way_to(&theirs, &ours, interface) != TOW_WAY_OUT || is_named(nics, interface) ||
        atomic_exchange(&nics->has_warned, true))
        return;
    tow_log(TOW_LOG_WARN,
            "route tcp sends by %s, which is not in %s=%.200s, since those NICs have no IP address "
            "or the routing table does not lead to the peer through them; give them addresses and "
            "routes (on a shared subnet, an `ip rule` for each), or choose with TOW_BIND",
            interface, nics->setting, nics->list);
}
