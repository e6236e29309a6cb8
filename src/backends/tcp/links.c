#include "backends/tcp/links.h"

#include "backends/tcp/ip_route.h"
#include "base/log.h"
#include "base/os.h"

#include <arpa/inet.h>

/* Surveys come at growing intervals: up to the first limit while one of the peer's NICs has no link
 * that works, and else up to the second. */
#define PAUSE_FIRST_NS (1000 * TOW_MS)
#define PAUSE_SEEKING_NS (8000 * TOW_MS)
#define PAUSE_MOST_NS (60000 * TOW_MS)

struct link {
    struct tow_link base;
    struct tow_tcp_links *links;
    struct tow_pair pair; /* its ways are under the lock of `links` */
    struct tow_address_book book;
    struct tow_target target;
    struct tow_wire_client client;
};

static struct tow_tcp_links *links_of(struct tow_striper *striper)
{
    return TOW_CONTAINER(striper, struct tow_tcp_links, striper);
}

static struct link *link_at(const struct tow_tcp_links *links, unsigned number)
{
    return TOW_CONTAINER(links->striper.links[number], struct link, base);
}

static struct tow_wire_client *client_of(const struct tow_link *link)
{
    return TOW_CONTAINER(link->carrier, struct tow_wire_client, carrier);
}

/* While the NIC is down, the routing table may lead to the address by another. And link 0 can do
 * all that this link does, so it takes no descriptor that is scarce. */
static tow_status dial(const struct tow_target *target, const struct tow_address *address, int *fd)
{
    struct link *link = TOW_CONTAINER(target, struct link, target);
    pthread_mutex_lock(&link->links->lock);
    struct tow_pair pair = link->pair;
    pthread_mutex_unlock(&link->links->lock);
    *fd = -1;
    for (const struct tow_way *way = pair.ways; way < pair.ways + pair.way_count; way++) {
        if (!tow_ip_equal(&way->to, &address->ip) || !tow_way_leaves_by(way, pair.nic))
            continue;
        struct tow_address source = tow_address_of_ip(&way->from);
        tow_status status = tow_dial_from(&source, address, SOCK_STREAM, fd);
        if (status != TOW_OK || tow_fd_is_spare(*fd))
            return status;
        tow_close(fd);
        errno = EMFILE;
        return tow_fail(TOW_ERR_NO_MEMORY, "this process is short of file descriptors (ulimit -n)");
    }
    char text[TOW_ADDRESS_TEXT];
    tow_set_error("there is no route to %s by %s", tow_address_text(address, text), pair.nic);
    errno = ENETUNREACH;
    return TOW_ERR_PEER_LOST;
}

static void name_pair(const struct tow_pair *pair, char *name, size_t size)
{
    const union tow_ip *to = &pair->ways->to;
    const void *bytes = &to->v6.sin6_addr;
    char host[INET6_ADDRSTRLEN];
    inet_ntop(to->any.sa_family, to->any.sa_family == AF_INET ? &to->v4.sin_addr : bytes, host,
              sizeof(host));
    snprintf(name, size, "%s to %s", pair->nic, host);
}

static tow_status set_ways(struct link *link, const struct tow_pair *pair)
{
    union tow_ip addresses[TOW_PAIR_WAYS];
    for (size_t i = 0; i < pair->way_count; i++)
        addresses[i] = pair->ways[i].to;
    pthread_mutex_lock(&link->links->lock);
    memcpy(link->pair.ways, pair->ways, sizeof(pair->ways));
    link->pair.way_count = pair->way_count;
    pthread_mutex_unlock(&link->links->lock);
    return tow_address_book_update(&link->book, &(struct tow_ips){addresses, pair->way_count});
}

static void free_link(struct link *link)
{
    tow_wire_client_destroy(&link->client);
    tow_address_book_destroy(&link->book);
    free(link);
}

static tow_status add_link(struct tow_tcp_links *links, const struct tow_pair *pair)
{
    const struct tow_wire_client *first = links->client;
    struct link *link = calloc(1, sizeof(*link));
    if (!link)
        return tow_fail_memory();
    link->links = links;
    link->pair = *pair;
    tow_address_book_init(&link->book);
    link->target = *first->target;
    link->target.book = &link->book;
    link->target.dial = dial;
    tow_status status =
        tow_wire_client_init(&link->client, first->services, links->striper.warden.owner,
                             first->kind, &link->target, first->driver_count);
    if (status != TOW_OK || (status = set_ways(link, pair)) != TOW_OK) {
        free_link(link);
        return status;
    }
    tow_wire_client_serve_link(&link->client, tow_striper_next_number(&links->striper), first);
    tow_topology_load(); /* without it, all NICs count as equally near */
    link->base.carrier = &link->client.carrier;
    link->base.spot = tow_spot_of_nic(pair->nic);
    link->base.far_nic = pair->far_nic == TOW_NIC_UNKNOWN ? 0 : pair->far_nic;
    name_pair(pair, link->base.name, sizeof(link->base.name));
    tow_striper_add(&links->striper, &link->base);
    return TOW_OK;
}

static struct link *link_for(const struct tow_tcp_links *links, const struct tow_pair *pair)
{
    for (unsigned i = 1; i < links->striper.link_count; i++) {
        struct link *link = link_at(links, i);
        if (link->pair.far_nic == pair->far_nic && strcmp(link->pair.nic, pair->nic) == 0)
            return link;
    }
    return NULL;
}

/* With one pair, link 0 is all that it takes. */
static tow_status add_links(struct tow_tcp_links *links, struct tow_pairs *pairs)
{
    char name[sizeof(links->first.name)] = "any path";
    bool has_choice = tow_pairs_choose(pairs) > 1 || links->striper.link_count > 1;
    if (pairs->count && !has_choice)
        name_pair(pairs->at, name, sizeof(name));
    tow_striper_rename(&links->first, name);
    tow_status status = TOW_OK;
    for (size_t i = 0; has_choice && status == TOW_OK && i < pairs->count; i++) {
        struct link *link = link_for(links, &pairs->at[i]);
        if (link)
            status = set_ways(link, &pairs->at[i]);
        else if (pairs->at[i].is_chosen && tow_striper_next_number(&links->striper))
            status = add_link(links, &pairs->at[i]);
    }
    return status;
}

static uint64_t survey(struct tow_striper *striper)
{
    struct tow_tcp_links *links = links_of(striper);
    struct tow_pairs pairs = {0};
    pthread_mutex_lock(&links->lock);
    tow_status status = tow_pairs_find(&pairs, links->nics, &links->far);
    pthread_mutex_unlock(&links->lock);
    size_t working = striper->link_count == 1 && pairs.count;
    for (struct tow_pair *pair = pairs.at; pair < pairs.at + pairs.count; pair++) {
        struct link *link = link_for(links, pair);
        pair->is_chosen = link;
        pair->is_in_vain = link && tow_striper_tried_in_vain(&link->base);
        working += link && !pair->is_in_vain;
    }
    if (status == TOW_OK)
        status = add_links(links, &pairs);
    if (status != TOW_OK)
        tow_log(TOW_LOG_INFO, "cannot look for links to \"%s\": %s", striper->peer,
                tow_last_error());
    bool is_seeking = status != TOW_OK || working < pairs.far_nic_count;
    free(pairs.at);
    links->pause = tow_min(tow_max(2 * links->pause, PAUSE_FIRST_NS),
                           is_seeking ? PAUSE_SEEKING_NS : PAUSE_MOST_NS);
    return links->pause;
}

static uint64_t cut(struct tow_striper *striper, struct tow_link *link)
{
    return tow_wire_client_cut(client_of(link));
}

static bool is_down(struct tow_striper *striper, struct tow_link *base)
{
    struct tow_nic nic;
    unsigned index = if_nametoindex(TOW_CONTAINER(base, struct link, base)->pair.nic);
    return index ? tow_nic_of(index, &nic) && !nic.has_carrier : errno == ENODEV;
}

tow_status tow_tcp_links_init(struct tow_tcp_links *links, struct tow_wire_client *client,
                              struct tow_ref *owner, const struct tow_nics *nics, const char *peer)
{
    static const struct tow_striper_ops ops = {survey, cut, is_down};
    pthread_mutex_init(&links->lock, NULL);
    links->client = client;
    links->nics = nics;
    links->first = (struct tow_link){&client->carrier, "any path"};
    tow_wire_client_serve_link(client, 0, client);
    return tow_striper_init(&links->striper, &ops, client->services, owner, peer, &links->first);
}

static bool are_equal(const struct tow_far_addresses *a, const struct tow_far_addresses *b)
{
    bool equal = a->ips.count == b->ips.count;
    for (size_t i = 0; equal && i < a->ips.count; i++)
        equal = a->nics[i] == b->nics[i] && tow_ip_equal(&a->ips.at[i], &b->ips.at[i]);
    return equal;
}

void tow_tcp_links_readdress(struct tow_tcp_links *links, struct tow_far_addresses *far)
{
    pthread_mutex_lock(&links->lock);
    struct tow_far_addresses before = links->far;
    bool is_news = !are_equal(&before, far);
    links->far = *far;
    pthread_mutex_unlock(&links->lock);
    *far = (struct tow_far_addresses){0};
    tow_far_addresses_free(&before);
    if (is_news)
        tow_striper_resurvey(&links->striper);
}

void tow_tcp_links_disconnect(struct tow_tcp_links *links)
{
    tow_striper_close(&links->striper);
    for (unsigned i = 0; i < links->striper.link_count; i++)
        tow_wire_client_disconnect(client_of(links->striper.links[i]));
}

void tow_tcp_links_destroy(struct tow_tcp_links *links)
{
    tow_striper_destroy(&links->striper);
    for (unsigned i = 1; i < links->striper.link_count; i++)
        free_link(link_at(links, i));
    tow_far_addresses_free(&links->far);
    pthread_mutex_destroy(&links->lock);
}
