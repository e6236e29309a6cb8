#include "backends/tcp/pairing.h"

#include "backends/tcp/ip_route.h"

/* A node of Kubernetes may have thousands of addresses, so these bound the work. */
enum {
    ADDRESSES_MAX = 1024, /* of either host */
    LOOKUPS_MAX = 512     /* in the routing tables */
};

/* One of this host's addresses. */
struct source {
    union tow_ip ip;
    unsigned prefix; /* the bits of its subnet */
    struct tow_nic nic;
};

struct search {
    struct tow_pairs *pairs;
    const struct tow_far_addresses *far;
    struct source *sources;
    size_t source_count, lookups;
};

static unsigned bits_in_common(const union tow_ip *a, const union tow_ip *b)
{
    bool v4 = a->any.sa_family == AF_INET;
    const uint8_t *ours = v4 ? (const uint8_t *)&a->v4.sin_addr : a->v6.sin6_addr.s6_addr;
    const uint8_t *theirs = v4 ? (const uint8_t *)&b->v4.sin_addr : b->v6.sin6_addr.s6_addr;
    unsigned size = v4 ? 4 : 16, same = 0;
    while (same < size && ours[same] == theirs[same])
        same++;
    return 8 * same + (same < size ? (unsigned)__builtin_clz(ours[same] ^ theirs[same]) - 24 : 0);
}

static unsigned prefix_of(const struct ifaddrs *one)
{
    union tow_ip ones;
    memset(&ones, 0xff, sizeof(ones));
    ones.any.sa_family = one->ifa_addr->sa_family;
    return one->ifa_netmask ? bits_in_common(&ones, (const union tow_ip *)one->ifa_netmask) : 128;
}

static tow_status list_sources(struct search *search, const struct tow_nics *nics)
{
    struct ifaddrs *all;
    tow_status status = tow_interfaces_list(&all);
    if (status != TOW_OK)
        return status;
    size_t capacity = 0;
    const char *looked_up = "";
    struct tow_nic nic;
    bool is_known = false;
    for (const struct ifaddrs *one = all; one && status == TOW_OK; one = one->ifa_next) {
        if (!tow_nics_allow(nics, one) || search->source_count == ADDRESSES_MAX)
            continue;
        if (strcmp(looked_up, one->ifa_name) != 0)
            is_known = tow_nic_named(looked_up = one->ifa_name, &nic);
        if (!tow_grow(&search->sources, &capacity, search->source_count + 1, sizeof(struct source)))
            status = tow_fail_memory();
        else if (is_known)
            search->sources[search->source_count++] = (struct source){
                tow_address_of_ip((const union tow_ip *)one->ifa_addr).ip, prefix_of(one), nic};
    }
    freeifaddrs(all);
    return status;
}

bool tow_way_leaves_by(const struct tow_way *way, const char *nic)
{
    char interface[IF_NAMESIZE];
    struct tow_nic beneath;
    return tow_ip_way_to(&way->to, &way->from, interface) == TOW_WAY_OUT &&
           (strcmp(interface, nic) == 0 ||
            (tow_nic_named(interface, &beneath) && strcmp(beneath.name, nic) == 0));
}

static struct tow_pair *find(const struct tow_pairs *pairs, const char *nic, uint16_t far_nic)
{
    for (struct tow_pair *pair = pairs->at; pair < pairs->at + pairs->count; pair++) {
        if (pair->far_nic == far_nic && strcmp(pair->nic, nic) == 0)
            return pair;
    }
    return NULL;
}

/* Whether either NIC shares a subnet with some NIC of the other host. */
static bool has_neighbour(const struct tow_pairs *pairs, const char *nic, uint16_t far_nic)
{
    for (const struct tow_pair *pair = pairs->at; pair < pairs->at + pairs->count; pair++) {
        if (pair->shares_subnet && (pair->far_nic == far_nic || strcmp(pair->nic, nic) == 0))
            return true;
    }
    return false;
}

/* A NIC that is down has no routes, so its subnet has to vouch for it. */
static tow_status try_way(struct search *search, const struct source *source, size_t far_number,
                          bool by_subnet)
{
    struct tow_pairs *pairs = search->pairs;
    struct tow_way way = {source->ip, search->far->ips.at[far_number]};
    uint16_t far_nic = search->far->nics[far_number];
    if (!far_nic || way.from.any.sa_family != way.to.any.sa_family ||
        tow_ip_is_same_host(&way.from, &way.to) || search->lookups == LOOKUPS_MAX)
        return TOW_OK;
    unsigned likeness = bits_in_common(&way.from, &way.to);
    if ((likeness >= source->prefix) != by_subnet ||
        (!by_subnet && has_neighbour(pairs, source->nic.name, far_nic)))
        return TOW_OK;
    struct tow_pair *pair = find(pairs, source->nic.name, far_nic);
    if (pair ? pair->way_count == TOW_PAIR_WAYS : pairs->count == TOW_PAIRS_MAX)
        return TOW_OK;
    search->lookups++;
    if ((!by_subnet || source->nic.has_carrier) && !tow_way_leaves_by(&way, source->nic.name))
        return TOW_OK;
    if (!pair) {
        if (!tow_grow(&pairs->at, &pairs->capacity, pairs->count + 1, sizeof(*pair)))
            return tow_fail_memory();
        pair = &pairs->at[pairs->count++];
        *pair = (struct tow_pair){.far_nic = far_nic, .shares_subnet = by_subnet};
        memcpy(pair->nic, source->nic.name, sizeof(pair->nic));
    }
    pair->likeness = (unsigned)tow_max(pair->likeness, by_subnet ? 0 : likeness);
    pair->ways[pair->way_count++] = way;
    return TOW_OK;
}

/* Clusters give the NICs of one rail addresses that start alike, and the same names on each host.
 */
static int compare(const void *first, const void *second)
{
    const struct tow_pair *a = first, *b = second;
    int order = tow_compare({b->shares_subnet, a->shares_subnet}, {b->likeness, a->likeness});
    order = order ? order : strverscmp(a->nic, b->nic);
    return order ? order : tow_compare({a->far_nic, b->far_nic});
}

static size_t count_nics(const struct tow_far_addresses *far, size_t count)
{
    size_t nics = 0;
    for (size_t i = 0; i < count; i++) {
        size_t first = 0;
        while (far->nics[first] != far->nics[i])
            first++;
        nics += first == i && far->nics[i];
    }
    return nics;
}

/* A router may lead from any NIC to any address, and often only by a detour. So it counts only for
 * NICs that share no subnet with the other host. */
tow_status tow_pairs_find(struct tow_pairs *pairs, const struct tow_nics *nics,
                          const struct tow_far_addresses *far)
{
    struct search search = {pairs, far};
    size_t far_count = tow_min(far->ips.count, ADDRESSES_MAX);
    tow_status status = list_sources(&search, nics);
    for (int by_subnet = 1; by_subnet >= 0; by_subnet--) {
        for (size_t i = 0; status == TOW_OK && i < far_count * search.source_count; i++)
            status = try_way(&search, &search.sources[i / far_count], i % far_count, by_subnet);
    }
    free(search.sources);
    pairs->far_nic_count = count_nics(far, far_count);
    if (pairs->count)
        qsort(pairs->at, pairs->count, sizeof(*pairs->at), compare);
    return status;
}

/* How many chosen pairs have this pair's NIC on this host, and how many its NIC at the peer. */
static void count_uses(const struct tow_pairs *pairs, const struct tow_pair *of, unsigned *uses)
{
    uses[0] = uses[1] = 0;
    for (const struct tow_pair *pair = pairs->at; pair < pairs->at + pairs->count; pair++) {
        if (pair->is_chosen && !pair->is_in_vain) {
            uses[0] += strcmp(pair->nic, of->nic) == 0;
            uses[1] += pair->far_nic == of->far_nic;
        }
    }
}

size_t tow_pairs_choose(struct tow_pairs *pairs)
{
    size_t chosen = 0;
    for (unsigned most_uses = 0, is_left = true; is_left; most_uses++) {
        is_left = false;
        chosen = 0;
        for (struct tow_pair *pair = pairs->at; pair < pairs->at + pairs->count; pair++) {
            unsigned uses[2];
            count_uses(pairs, pair, uses);
            bool adds_nic = !pair->is_chosen && !(uses[0] && uses[1]);
            pair->is_chosen |= adds_nic && uses[0] + uses[1] <= most_uses;
            is_left |= adds_nic && !pair->is_chosen;
            chosen += pair->is_chosen;
        }
    }
    return chosen;
}
