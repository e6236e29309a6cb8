#include "backends/fabric/provider.h"

#include "base/library.h"
#include "net/net.h"
#include "net/rdma.h"

#include <limits.h>

#define SHARES_QUEUES "FI_OFI_RXM_USE_SRX"

/* What EFA gives is all that this asks for: no ordering, and the strictest modes of registration.
 * With FI_REMOTE_COMM alone, efa keeps off the provider shm, which handles signals. Without
 * FI_CONTEXT2 it does not offer efa-direct, which cannot write to a peer that has yet to greet it.
 */
static struct fi_info *ask_for(const char *name, uint64_t more_caps)
{
    struct fi_info *hints = tow_fi.dupinfo(NULL), *found = NULL;
    if (!hints)
        return NULL;
    hints->caps = FI_MSG | FI_RMA | more_caps | (strcmp(name, "efa") == 0 ? FI_REMOTE_COMM : 0);
    hints->mode = FI_CONTEXT;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_HMEM;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->fabric_attr->prov_name = (char *)name;
    if (tow_fi.getinfo(tow_fi.api, NULL, NULL, 0, hints, &found) != 0)
        found = NULL;
    hints->fabric_attr->prov_name = NULL;
    tow_fi.freeinfo(hints);
    return found;
}

/* NULL unless the NIC has an IP address. */
static const union tow_ip *ip_of(const struct fi_info *nic)
{
    bool has_ip = nic->addr_format == FI_SOCKADDR_IN || nic->addr_format == FI_SOCKADDR_IN6;
    return has_ip ? nic->src_addr : NULL;
}

static bool is_bound(const struct tow_addresses *bound, const union tow_ip *ip)
{
    bool is = !bound->count;
    for (const struct tow_address *one = bound->at; one < bound->at + bound->count; one++) {
        bool takes_family = one->any.sa_family == AF_INET6 || ip->any.sa_family == AF_INET;
        is |= tow_address_is_wildcard(one) ? takes_family : tow_ip_is_same_host(&one->ip, ip);
    }
    return is;
}

/* The NICs of the lowest grade are taken, so they all have one kind of address. 0 for none. */
static unsigned grade_of(const struct tow_fabric_provider *provider, const struct fi_info *nic,
                         const struct tow_addresses *bound)
{
    const union tow_ip *ip = ip_of(nic);
    if (strcmp(nic->fabric_attr->prov_name, provider->name) != 0 ||
        strstr(nic->domain_attr->name, "-xrc"))
        return 0;
    if (!ip)
        return provider->is_rdma ? 5 : 0;
    if (!tow_is_routable(&ip->any) || !(provider->is_rdma || is_bound(bound, ip)))
        return 0;
    return 1 + (ip->any.sa_family == AF_INET6) + 2 * tow_is_loopback(&ip->any);
}

static bool is_listed(const struct tow_fabric_provider *provider, const struct fi_info *nic)
{
    bool is = false;
    for (unsigned i = 0; i < provider->count; i++)
        is |= strcmp(provider->nics[i]->domain_attr->name, nic->domain_attr->name) == 0;
    return is;
}

static void list_nics(struct tow_fabric_provider *provider, const struct tow_addresses *bound)
{
    unsigned best = UINT_MAX;
    for (struct fi_info *nic = provider->all; nic; nic = nic->next) {
        unsigned grade = grade_of(provider, nic, bound);
        if (grade && grade < best) {
            best = grade;
            provider->count = 0;
        }
        if (grade == best && provider->count < TOW_RMA_NICS_MAX && !is_listed(provider, nic))
            provider->nics[provider->count++] = nic;
    }
}

/* Returns whether the provider has a NIC. */
static bool try_provider(struct tow_fabric_provider *provider, const char *name, bool is_rdma,
                         const struct tow_addresses *bound)
{
    tow_fi.freeinfo(provider->all);
    *provider = (struct tow_fabric_provider){is_rdma ? ask_for(name, FI_HMEM) : NULL};
    provider->all = provider->all ? provider->all : ask_for(name, 0);
    provider->name = provider->all ? provider->all->fabric_attr->prov_name : NULL;
    provider->is_rdma = is_rdma;
    list_nics(provider, bound);
    return provider->count;
}

/* Without a shared queue, ofi_rxm up to 2.6 can crash as a peer disconnects: it posts a receive to
 * the connection that it has just freed. It reads the variable for each endpoint. */
static tow_status share_receive_queues(void)
{
    static const char *const assignment = SHARES_QUEUES "=1";
    return getenv(SHARES_QUEUES) ? TOW_OK : tow_with_variables(&assignment, 1, NULL, NULL);
}

/* libfabric itself obeys FI_PROVIDER. */
tow_status tow_fabric_provider_find(struct tow_fabric_provider *provider, bool only_efa,
                                    const char *bind)
{
    struct tow_addresses bound = {0};
    const char *named = getenv("FI_PROVIDER");
    if (try_provider(provider, "efa", true, &bound))
        return TOW_OK;
    if (!only_efa && try_provider(provider, "verbs;ofi_rxm", true, &bound))
        return share_receive_queues();
    if (only_efa)
        return tow_fail(TOW_ERR_NO_ROUTE,
                        "libfabric finds no EFA device; see `fi_info -p efa`, FI_PROVIDER and "
                        "FI_EFA_IFACE, and run `ulimit -l unlimited`");
    if (!named || *named == '^' || !strstr(named, "tcp"))
        return tow_fail(TOW_ERR_NO_ROUTE,
                        "libfabric finds no device for its providers efa and verbs%s%.60s; "
                        "FI_PROVIDER=tcp runs it without RDMA",
                        named ? ", with FI_PROVIDER=" : "", named ? named : "");
    if (bind && tow_addresses_parse(&bound, bind, 0) != TOW_OK)
        return tow_fail(TOW_ERR_NO_ROUTE, "TOW_BIND: %s", tow_last_error());
    if (try_provider(provider, "tcp", false, &bound))
        return TOW_OK;
    return tow_fail(TOW_ERR_NO_ROUTE,
                    "libfabric's provider tcp has no address that TOW_BIND and FI_TCP_IFACE allow");
}

static void place_by(const union tow_ip *ip, struct tow_rma_place *place)
{
    struct ifaddrs *all;
    if (tow_interfaces_list(&all) != TOW_OK)
        all = NULL;
    const struct ifaddrs *one = all;
    while (one && !(one->ifa_addr && tow_ip_is_same_host((const union tow_ip *)one->ifa_addr, ip)))
        one = one->ifa_next;
    tow_rma_place_at(place, &ip->any, one ? one->ifa_netmask : NULL);
    if (all)
        freeifaddrs(all);
}

static bool is_on_device(const struct tow_rdma_port *port, void *device)
{
    return port->is_active && strcmp(port->device, device) == 0;
}

/* A domain has the name of its interface or RDMA device, to which efa adds a suffix. */
bool tow_fabric_describe(const struct tow_fabric_provider *provider, const struct fi_info *nic,
                         struct tow_rma_card *card)
{
    tow_text_copy(card->name, sizeof(card->name), nic->domain_attr->name);
    card->place.is_rdma = provider->is_rdma;
    if (ip_of(nic))
        place_by(ip_of(nic), &card->place);
    if (!provider->is_rdma)
        return true;
    char *suffix = strstr(card->name, "-rdm");
    if (suffix)
        memset(suffix, 0, strlen(suffix));
    struct tow_rdma_port port;
    if (!tow_rdma_find(is_on_device, card->name, &port) || strlen(port.name) >= sizeof(card->name))
        return false;
    tow_text_copy(card->name, sizeof(card->name), port.name);
    return true;
}
