/* The tcp backend: the wire over TCP sockets, which docs/tcp.md describes. The nvlink route has
 * its connections here too. */
#include "backends/tcp/guard.h"
#include "backends/tcp/links.h"
#include "backends/tcp/listeners.h"
#include "backends/tcp/nics.h"
#include "backends/tcp/nvlink.h"
#include "base/os.h"
#include "base/parse.h"
#include "engines/loan/borrower.h"
#include "engines/wire/client.h"
#include "engines/wire/server.h"
#include "engines/wire/wire.h"
#include "net/whereabouts.h"

static const struct tow_route tcp_route, nvlink_route;

struct options {
    char *advertise;
    enum tow_tcp_checksum checksum;
};

static tow_status read_checksum(const char *text, void *field)
{
    bool automatic = tow_word_in(text, "auto"), on = false;
    if (!automatic && tow_parse_bool(text, &on) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is none of auto, on and off", text);
    *(enum tow_tcp_checksum *)field = automatic ? TOW_CHECKSUM_BETWEEN_HOSTS
                                      : on      ? TOW_CHECKSUM_ALWAYS
                                                : TOW_CHECKSUM_NEVER;
    return TOW_OK;
}

static const struct tow_known_setting known[] = {
    {"advertise", "TOW_ADVERTISE", tow_setting_text, offsetof(struct options, advertise)},
    {"tcp_checksum", "TOW_TCP_CHECKSUM", read_checksum, offsetof(struct options, checksum)},
};

struct tcp {
    struct tow_wire_server server;
    struct tow_lender lender;
    struct tow_stream_kind kind; /* has only open(), which gives each stream its own kind */
    struct tow_guard guard;
    struct tow_nics nics;
    struct tow_listeners listeners;
    struct tow_bind_items advertised;
    uint64_t network;
};

struct tcp_endpoint {
    struct tow_endpoint base;
    const struct tow_nics *nics;
    const struct tow_listeners *listeners;
    struct tow_nics_memo memo;
    struct tow_address_book book;
    struct tow_target target;
    struct tow_wire_client client;
    struct tow_tcp_links *links; /* NULL for a peer in this network namespace, or an old release */
    struct tow_borrower borrower;
};

static void tcp_close(void *instance)
{
    struct tcp *tcp = instance;
    tow_listeners_destroy(&tcp->listeners);
    tow_bind_items_free(&tcp->advertised);
    tow_nics_destroy(&tcp->nics);
    free(tcp);
}

static tow_status parse_advertised(struct tcp *tcp, const char *text)
{
    struct tow_ips now = {0};
    tow_status status = tow_bind_items_parse(&tcp->advertised, text ? text : "", 0);
    if (status == TOW_OK)
        status = tow_bind_items_list(&tcp->advertised, true, &now);
    free(now.at);
    return status == TOW_OK ? TOW_OK : tow_fail(status, "TOW_ADVERTISE: %s", tow_last_error());
}

static tow_status open_stream(const struct tow_stream_kind *kind, int fd,
                              const struct tow_hello *hello, bool initiator,
                              struct tow_stream **stream)
{
    struct tcp *tcp = TOW_CONTAINER(kind, struct tcp, kind);
    tow_nics_check(&tcp->nics, fd);
    return tow_guard_open(&tcp->guard, fd, hello, initiator, stream);
}

static void welcome(void *instance, int fd, const struct tow_hello *hello)
{
    struct tcp *tcp = instance;
    if (hello->purpose == TOW_FOR_LOANS)
        tow_lender_serve(&tcp->lender, fd, hello);
    else
        tow_wire_serve(&tcp->server, fd, hello);
}

static tow_status tcp_open(struct tow_services *services, const void *settings, void **instance)
{
    const struct options *options = settings;
    struct tcp *tcp = calloc(1, sizeof(*tcp));
    if (!tcp)
        return tow_fail_memory();
    tcp->kind.open = open_stream;
    tow_wire_server_init(&tcp->server, services, &tcp->kind, &tcp_route);
    tcp->server.is_down = tow_nic_is_down;
    tow_lender_init(&tcp->lender, services, &tcp->kind, TOW_TCP_ID,
                    services->permits(services, &nvlink_route) ? TOW_BY_FABRIC : 0);
    tcp->lender.route = &nvlink_route;
    tow_listeners_init(&tcp->listeners, services, welcome, tcp);
    tcp->network = tow_network_id();
    struct tow_secrets secrets;
    tow_status status = parse_advertised(tcp, options->advertise);
    if (status == TOW_OK)
        status = tow_listeners_parse(&tcp->listeners);
    if (status == TOW_OK)
        status = tow_nics_init(&tcp->nics, services->settings, &tcp->listeners.items);
    if (status == TOW_OK)
        status = tow_guard_init(&tcp->guard, services->settings, options->checksum);
    if (status == TOW_OK)
        status = tow_guard_secret(&tcp->guard, services->identity.secret, secrets.whole);
    if (status == TOW_OK)
        status = tow_guard_secret(&tcp->guard, services->scope_secret, secrets.scoped);
    if (status == TOW_OK)
        status = tow_listeners_open(&tcp->listeners, secrets);
    if (tcp->listeners.count)
        *instance = tcp;
    else
        tcp_close(tcp);
    bool misnamed = status != TOW_OK && services->settings->bind && status != TOW_ERR_NO_MEMORY;
    return misnamed ? TOW_ERR_INVALID : status;
}

/* Appends an address, or for a wildcard the interfaces' addresses. Interfaces come and go, so this
 * is done at each export. */
static tow_status spell_out(const struct tcp *tcp, const union tow_ip *given, struct tow_ips *list)
{
    struct tow_address address = tow_address_of_ip(given);
    uint16_t port = tow_ip_port(given) ? tow_ip_port(given) : tcp->listeners.first_port;
    if (tow_address_is_wildcard(&address))
        return tow_nics_addresses(&tcp->nics, list, given->any.sa_family, port);
    return tow_ips_add(list, &given->any, port);
}

static tow_status list_addresses(struct tcp *tcp, struct tow_ips *list)
{
    struct tow_ips given = {0};
    tow_status status = tow_listeners_list(&tcp->listeners, &given);
    if (status == TOW_OK && tcp->advertised.count) {
        given.count = 0;
        status = tow_bind_items_list(&tcp->advertised, false, &given);
    }
    for (size_t i = 0; status == TOW_OK && i < given.count; i++)
        status = spell_out(tcp, &given.at[i], list);
    free(given.at);
    return status == TOW_ERR_NO_MEMORY ? status : TOW_OK; /* other routes may still serve */
}

/* Writes the demanded protection as a u8, tow_network_id() as a u64, and the addresses. */
static tow_status tcp_address(void *instance, struct tow_writer *out)
{
    struct tcp *tcp = instance;
    struct tow_ips list = {0};
    tow_status status = list_addresses(tcp, &list);
    tow_put_u8(out, (uint8_t)tcp->guard.demanded);
    tow_put_u64(out, tcp->advertised.count ? 0 : tcp->network);
    status = status == TOW_OK ? tow_addresses_put(&list, out) : status;
    free(list.at);
    return status;
}

/* Whether the peer is in another network namespace for certain. `in` starts at its
 * tow_network_id(). */
static bool is_elsewhere(const struct tcp *tcp, struct tow_reader in)
{
    uint64_t network = tow_get_u64(&in);
    return network && tcp->network && network != tcp->network;
}

/* Reads the peer's addresses. Its loopback addresses go first, unless the peer is in another
 * network namespace: then they are left out. */
static tow_status read_addresses(const struct tcp *tcp, struct tow_reader in,
                                 struct tow_far_addresses *list)
{
    bool elsewhere = is_elsewhere(tcp, in);
    tow_get_u64(&in);
    tow_status status = elsewhere ? TOW_OK : tow_far_addresses_read(list, in, true);
    if (status == TOW_OK)
        status = tow_far_addresses_read(list, in, false);
    if (status == TOW_OK && list->ips.count == 0)
        status = tow_fail(TOW_ERR_NO_ROUTE, "the peer offers no address beyond its own loopback; "
                                            "see its TOW_BIND or UCX_NET_DEVICES");
    return status;
}

/* Hands the addresses to the endpoint. The caller still frees `list`. */
static tow_status note_addresses(struct tcp_endpoint *endpoint, struct tow_far_addresses *list)
{
    tow_status status = tow_address_book_update(&endpoint->book, &list->ips);
    if (status == TOW_OK && endpoint->links)
        tow_tcp_links_readdress(endpoint->links, list);
    return status;
}

/* Whether the peer takes a striper's connections, and is not known to be in this network namespace.
 * `in` starts at its tow_network_id(). */
static bool has_links(const struct tcp *tcp, struct tow_reader in,
                      const struct tow_far_addresses *list)
{
    bool names_nics = false;
    for (size_t i = 0; i < list->ips.count; i++)
        names_nics |= list->nics[i] != 0;
    return names_nics && (!tcp->network || tow_get_u64(&in) != tcp->network);
}

static struct tcp_endpoint *endpoint_of(struct tow_endpoint *base)
{
    return TOW_CONTAINER(base, struct tcp_endpoint, base);
}

static void destroy(struct tow_ref *ref)
{
    struct tcp_endpoint *endpoint = TOW_CONTAINER(ref, struct tcp_endpoint, base.ref);
    if (endpoint->links)
        tow_tcp_links_destroy(endpoint->links);
    free(endpoint->links);
    tow_wire_client_destroy(&endpoint->client);
    tow_borrower_destroy(&endpoint->borrower);
    tow_address_book_destroy(&endpoint->book);
    free(endpoint);
}

static tow_status dial(const struct tow_target *target, const struct tow_address *address, int *fd)
{
    struct tcp_endpoint *endpoint = TOW_CONTAINER(target, struct tcp_endpoint, target);
    return tow_nics_dial(endpoint->nics, &endpoint->book, &endpoint->memo, address, fd);
}

static tow_status confine(struct tow_ref *owner, struct tow_address *address)
{
    return tow_listeners_confine(TOW_CONTAINER(owner, struct tcp_endpoint, base.ref)->listeners,
                                 address);
}

/* With links, the client has an express lane besides its streams. */
static tow_status open_client(const struct tcp *tcp, struct tcp_endpoint *endpoint,
                              const char *peer, bool with_links)
{
    const struct tow_services *services = tcp->server.services;
    unsigned lanes = services->settings->streams;
    lanes = lanes ? lanes : (unsigned)tow_max(2, tow_min(services->settings->threads / 2, 4));
    tow_status status = tow_wire_client_init(&endpoint->client, services, &endpoint->base.ref,
                                             &tcp->kind, &endpoint->target,
                                             (unsigned)tow_min(lanes + with_links, TOW_LANES_MAX));
    if (status != TOW_OK || !with_links)
        return status;
    if (!(endpoint->links = calloc(1, sizeof(*endpoint->links))))
        return tow_fail_memory();
    return tow_tcp_links_init(endpoint->links, &endpoint->client, &endpoint->base.ref, &tcp->nics,
                              peer);
}

static tow_status tcp_connect(void *instance, const struct tow_identity *peer,
                              struct tow_reader address, struct tow_endpoint **out)
{
    const struct tcp *tcp = instance;
    struct tow_services *services = tcp->server.services;
    struct tcp_endpoint *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint)
        return tow_fail_memory();
    tow_ref_init(&endpoint->base.ref, destroy);
    tow_target_init(&endpoint->target, peer, SOCK_STREAM);
    tow_address_book_init(&endpoint->book);
    endpoint->nics = &tcp->nics;
    endpoint->listeners = &tcp->listeners;
    endpoint->target.book = &endpoint->book;
    endpoint->target.dial = dial;
    tow_borrower_init(
        &endpoint->borrower,
        &(struct tow_borrower_setup){services, &endpoint->base.ref, &endpoint->target, &tcp->kind,
                                     tow_nvlink_origin, .is_whole_route = true,
                                     .is_optional = services->permits(services, &tcp_route),
                                     .confine = confine});
    struct tow_far_addresses list = {0};
    tow_status status = tow_guard_agree(&tcp->guard, peer, tow_get_u8(&address), &endpoint->target);
    endpoint->target.is_elsewhere = is_elsewhere(tcp, address);
    if (status == TOW_OK)
        status = read_addresses(tcp, address, &list);
    if (status == TOW_OK)
        status = open_client(tcp, endpoint, peer->name, has_links(tcp, address, &list));
    if (status == TOW_OK)
        status = note_addresses(endpoint, &list);
    tow_far_addresses_free(&list);
    return tow_endpoint_finish(&endpoint->base, status, out);
}

static tow_status tcp_readdress(void *instance, struct tow_endpoint *base,
                                struct tow_reader address)
{
    struct tcp_endpoint *endpoint = endpoint_of(base);
    unsigned edition = endpoint->book.edition;
    tow_get_u8(&address); /* an agent's protection never changes */
    struct tow_far_addresses list = {0};
    tow_status status = read_addresses(instance, address, &list);
    status = status == TOW_OK ? note_addresses(endpoint, &list) : status;
    tow_far_addresses_free(&list);
    if (endpoint->book.edition != edition)
        tow_wire_client_nudge(&endpoint->client);
    return status == TOW_ERR_NO_ROUTE ? TOW_OK : status;
}

static void tcp_disconnect(struct tow_endpoint *base)
{
    struct tcp_endpoint *endpoint = endpoint_of(base);
    if (endpoint->links)
        tow_tcp_links_disconnect(endpoint->links);
    else
        tow_wire_client_disconnect(&endpoint->client);
    tow_borrower_disconnect(&endpoint->borrower);
}

static struct tow_carrier *carrier_of(struct tcp_endpoint *endpoint)
{
    return endpoint->links ? &endpoint->links->striper.carrier : &endpoint->client.carrier;
}

static tow_status attach(struct tow_endpoint *endpoint, struct tow_path *path)
{
    path->data = path->messenger = carrier_of(endpoint_of(endpoint));
    return TOW_OK;
}

static tow_status attach_nvlink(struct tow_endpoint *endpoint, struct tow_path *path)
{
    path->data = &endpoint_of(endpoint)->borrower.carrier;
    path->messenger = carrier_of(endpoint_of(endpoint));
    return TOW_OK;
}

static tow_status add_region(void *instance, const struct tow_region *region, void **key)
{
    *key = tow_nvlink_key(&((struct tcp *)instance)->lender, region);
    return TOW_OK;
}

static tow_status drain(void *instance, struct tow_region *const *regions, size_t count,
                        uint64_t deadline)
{
    return tow_lender_drain(&((struct tcp *)instance)->lender, regions, count, deadline);
}

static tow_status await_fence(void *instance, const char *name, uint64_t deadline)
{
    return tow_lender_await_fence(&((struct tcp *)instance)->lender, name, deadline);
}

const struct tow_backend tow_tcp_backend = {
    .name = "tcp",
    .id = TOW_TCP_ID,
    .routes = {&nvlink_route, &tcp_route},
    .settings = {known, TOW_COUNT(known), sizeof(struct options)},
    .domain = {.summary = "peers anywhere, by tcp and nvlink",
               .sockets = true,
               .add = add_region,
               .drain = drain,
               .pack = tow_nvlink_pack,
               .unpack = tow_nvlink_unpack,
               .release = tow_nvlink_release},
    .one_sided = {.await_fence = await_fence},
    .open = tcp_open,
    .close = tcp_close,
    .address = tcp_address,
    .connect = tcp_connect,
    .readdress = tcp_readdress,
    .disconnect = tcp_disconnect,
};

static const struct tow_route nvlink_route = {
    .name = "nvlink",
    .summary = "same NVLink domain, GPU memory with fabric handles: one copy",
    .backend = &tow_tcp_backend,
    .local_types = TOW_CUDA_BIT,
    .remote_types = TOW_CUDA_BIT,
    .rank = 3,
    .is_rare = true,
    .data_only = true,
    .latency_ns = 15000,
    .block_ns = 300,
    .bytes_per_ns = 100,
    .available = tow_gpu_load,
    .attach = attach_nvlink,
    .objection = tow_nvlink_objection,
};

static const struct tow_route tcp_route = {
    .name = "tcp",
    .summary = "any host: a few streams on each link",
    .backend = &tow_tcp_backend,
    .local_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .remote_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .rank = 9,
    .latency_ns = 40000,
    .block_ns = 300,
    .bytes_per_ns = 2.5,
    .attach = attach,
};
