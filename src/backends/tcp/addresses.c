#include "backends/tcp/addresses.h"

#include "backends/tcp/ip_route.h"
#include "base/error.h"

enum {
    ADDRESSES_MAX = 16384, /* that are taken from a peer's metadata */

    /* A NIC's number is its interface's index. A larger index than this is folded into the numbers
     * above it, which tell NICs apart but cannot be looked up. */
    INDEX_MAX = 0x7fff
};

/* The last interface that was looked up, since one may have hundreds of addresses. */
struct numbering {
    struct ifaddrs *all;
    const char *interface;
    uint16_t number;
};

static uint16_t number_for(struct numbering *numbering, const union tow_ip *ip)
{
    const struct ifaddrs *one = numbering->all;
    while (one && !(one->ifa_addr && tow_ip_is_same_host((union tow_ip *)one->ifa_addr, ip)))
        one = one->ifa_next;
    if (!one)
        return TOW_NIC_UNKNOWN;
    if (numbering->interface && strcmp(numbering->interface, one->ifa_name) == 0)
        return numbering->number;
    struct tow_nic nic;
    numbering->interface = one->ifa_name;
    numbering->number = TOW_NIC_UNKNOWN;
    if (tow_nic_named(one->ifa_name, &nic))
        numbering->number =
            (uint16_t)(nic.index <= INDEX_MAX ? nic.index : INDEX_MAX + 1 + nic.index % INDEX_MAX);
    return numbering->number;
}

tow_status tow_addresses_put(const struct tow_ips *list, struct tow_writer *out)
{
    struct numbering numbering = {0};
    bool is_listed = false;
    for (const union tow_ip *ip = list->at; ip < list->at + list->count; ip++) {
        bool v4 = ip->any.sa_family == AF_INET, is_outward = !tow_is_loopback(&ip->any);
        if (is_outward && !is_listed && tow_interfaces_list(&numbering.all) == TOW_ERR_NO_MEMORY)
            return TOW_ERR_NO_MEMORY;
        is_listed |= is_outward;
        uint32_t nic = is_outward ? number_for(&numbering, ip) : 0;
        tow_put_u8(out, v4 ? 4 : 16);
        tow_put(out, v4 ? (const void *)&ip->v4.sin_addr : &ip->v6.sin6_addr, v4 ? 4 : 16);
        tow_put_u32(out, nic << 16 | tow_ip_port(ip));
    }
    if (numbering.all)
        freeifaddrs(numbering.all);
    return TOW_OK;
}

static bool read_address(struct tow_reader *in, struct tow_address *address, uint16_t *nic)
{
    uint8_t size = tow_get_u8(in);
    memset(address, 0, sizeof(*address));
    address->any.sa_family = size == 4 ? AF_INET : AF_INET6;
    in->failed |= size != 4 && size != 16;
    if (size == 4)
        tow_get(in, &address->v4.sin_addr, 4);
    else
        tow_get(in, &address->v6.sin6_addr, 16);
    uint32_t port_and_nic = tow_get_u32(in);
    tow_address_set_port(address, (uint16_t)port_and_nic);
    *nic = (uint16_t)(port_and_nic >> 16);
    return !in->failed;
}

tow_status tow_far_addresses_read(struct tow_far_addresses *list, struct tow_reader in,
                                  bool loopback)
{
    tow_status status = TOW_OK;
    struct tow_address address;
    uint16_t nic;
    while (status == TOW_OK && in.size && read_address(&in, &address, &nic)) {
        if (tow_is_loopback(&address.any) != loopback || list->ips.count == ADDRESSES_MAX)
            continue;
        if (!tow_grow(&list->nics, &list->nics_capacity, list->ips.count + 1, sizeof(nic)))
            return tow_fail_memory();
        list->nics[list->ips.count] = nic;
        status = tow_ips_add(&list->ips, &address.any, tow_address_port(&address));
    }
    return in.failed ? tow_fail(TOW_ERR_BAD_DATA, "the metadata's TCP addresses are malformed")
                     : status;
}

void tow_far_addresses_free(struct tow_far_addresses *list)
{
    free(list->ips.at);
    free(list->nics);
    *list = (struct tow_far_addresses){0};
}

/* An interface that is gone may be back under another index, with the same address. */
bool tow_nic_is_down(uint16_t number)
{
    struct tow_nic nic;
    return number <= INDEX_MAX && tow_nic_of(number, &nic) && !nic.has_carrier;
}
