#include "backends/ucx/interfaces.h"

#include "backends/ucx/packed.h"
#include "base/error.h"
#include "base/os.h"

#include <net/if.h>

struct tow_ucx_ip tow_ucx_ip_of(const struct sockaddr *address)
{
    struct tow_ucx_ip ip = {0};
    if (address && address->sa_family == AF_INET)
        memcpy(ip.bytes, &((const struct sockaddr_in *)address)->sin_addr, ip.size = 4);
    if (address && address->sa_family == AF_INET6)
        memcpy(ip.bytes, &((const struct sockaddr_in6 *)address)->sin6_addr, ip.size = 16);
    return ip;
}

static bool are_equal(struct tow_ucx_ip a, struct tow_ucx_ip b)
{
    return memcmp(&a, &b, sizeof(a)) == 0;
}

/* IPv6's wildcard takes IPv4 too. */
bool tow_ucx_binds_all(const struct tow_addresses *bound)
{
    for (size_t i = 0; i < bound->count; i++) {
        if (bound->at[i].any.sa_family == AF_INET6 && tow_address_is_wildcard(&bound->at[i]))
            return true;
    }
    return false;
}

bool tow_ucx_is_bound(const struct tow_addresses *bound, struct tow_ucx_ip ip)
{
    for (size_t i = 0; i < bound->count; i++) {
        struct tow_ucx_ip one = tow_ucx_ip_of(&bound->at[i].any);
        if (are_equal(one, ip) || (one.size == ip.size && tow_address_is_wildcard(&bound->at[i])))
            return true;
    }
    return tow_ucx_binds_all(bound);
}

/* UCX takes the first address of the family that it prefers. This gives 2 for an address of that
 * family, 1 for the other family, and 0 for an address that UCX skips. */
static int preference_for(const struct ifaddrs *one)
{
    const char *families = getenv("UCX_TCP_AF_PRIO");
    bool six_first = families && strncmp(families, "inet6", 5) == 0;
    struct tow_ucx_ip ip = tow_ucx_ip_of(one->ifa_addr);
    bool link_local = ip.size == 16 && ip.bytes[0] == 0xfe && (ip.bytes[1] & 0xc0) == 0x80;
    if (!ip.size || link_local || !(one->ifa_flags & IFF_RUNNING))
        return 0;
    return (ip.size == 16) == six_first ? 2 : 1;
}

bool tow_ucx_would_listen_on(const struct ifaddrs *all, const struct ifaddrs *one)
{
    int preference = preference_for(one);
    bool is_earlier = true;
    for (const struct ifaddrs *other = all; preference && other; other = other->ifa_next) {
        is_earlier &= other != one;
        if (strcmp(other->ifa_name, one->ifa_name) == 0 &&
            preference_for(other) + is_earlier > preference)
            return false;
    }
    return preference && !strchr(one->ifa_name, ':'); /* eth0:1 is a label, not a device */
}

/* Both TCP's socket address and RoCE's GID hold the IP address as it is. */
static struct tow_ucx_ip find_ip(const struct ifaddrs *all, struct tow_reader location)
{
    struct tow_ucx_ip found = {0};
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        struct tow_ucx_ip ip = tow_ucx_ip_of(one->ifa_addr);
        if (ip.size > found.size && !(one->ifa_flags & IFF_LOOPBACK) &&
            memmem(location.data, location.size, ip.bytes, ip.size))
            found = ip;
    }
    return found;
}

tow_status tow_ucx_homes_find(struct tow_ucx_homes *homes, struct tow_reader address)
{
    struct ifaddrs *all;
    homes->count = 0;
    if (getifaddrs(&all) != 0)
        return tow_fail_errno(tow_status_of_errno(errno), errno, "cannot list the interfaces");
    struct tow_ucx_devices devices = tow_ucx_devices_of(address);
    struct tow_ucx_device device;
    for (size_t i = 0; homes->count < TOW_UCX_HOMES_MAX && tow_ucx_devices_next(&devices, &device);
         i++) {
        struct tow_ucx_home home = {i, device.transports, find_ip(all, device.location)};
        if (home.ip.size && (device.transports & (TOW_UCX_TCP | TOW_UCX_RDMA | TOW_UCX_DATAGRAMS)))
            homes->at[homes->count++] = home;
    }
    freeifaddrs(all);
    return TOW_OK;
}

const struct ifaddrs *tow_ucx_interface_with(const struct ifaddrs *all, struct tow_ucx_ip ip)
{
    while (all && !are_equal(tow_ucx_ip_of(all->ifa_addr), ip))
        all = all->ifa_next;
    return all;
}

void tow_ucx_homes_put_address(const struct tow_ucx_homes *homes, struct tow_reader address,
                               struct tow_writer *out)
{
    struct ifaddrs *all = NULL;
    bool can_tell = homes->count && getifaddrs(&all) == 0;
    struct tow_ucx_devices devices = tow_ucx_devices_of(address);
    struct tow_ucx_device device;
    const struct tow_ucx_home *home = homes->at, *end = home + homes->count;
    tow_put(out, address.data, address.size - devices.rest.size);
    for (size_t i = 0; tow_ucx_devices_next(&devices, &device); i++) {
        bool has_home = can_tell && home < end && home->device == i;
        bool is_lost = has_home && !tow_ucx_interface_with(all, home->ip);
        tow_ucx_device_put(&device, !is_lost && !device.serves_kernels, out);
        home += has_home;
    }
    tow_put(out, devices.rest.data, devices.rest.size);
    if (can_tell)
        freeifaddrs(all);
}
