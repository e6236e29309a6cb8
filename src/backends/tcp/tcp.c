#include "backends/tcp/tcp.h"

#include "backends/common/acceptor.h"
#include "backends/common/wire_client.h"
#include "backends/common/wire_server.h"
#include "backends/tcp/guard.h"
#include "base/os.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct tcp {
    struct tow_wire_server server;
    struct tow_guard guard;
    struct tow_addresses bound, advertised;
    uint64_t network;
};

struct tcp_endpoint {
    struct tow_endpoint base;
    struct tow_target target;
    struct tow_wire_client client;
};

/* Equal for two processes that share a loopback interface; 0 if that cannot be told. */
static uint64_t network_id(void)
{
    char boot[64];
    struct stat namespace;
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, boot, sizeof(boot));
    tow_close(&fd);
    if (size <= 0 || stat("/proc/thread-self/ns/net", &namespace) != 0)
        return 0;
    return (uint64_t)tow_crc32c(0, boot, (size_t)size) << 32 ^ namespace.st_ino;
}

static tow_status parse_settings(struct tcp *tcp, const struct tow_settings *settings)
{
    if (tow_addresses_parse(&tcp->bound, settings->bind, 0) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "TOW_BIND: %s", tow_last_error());
    if (tcp->bound.count == 0)
        return tow_fail(TOW_ERR_INVALID, "TOW_BIND names no address");
    if (settings->advertise &&
        tow_addresses_parse(&tcp->advertised, settings->advertise, 0) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "TOW_ADVERTISE: %s", tow_last_error());
    return TOW_OK;
}

static tow_status tcp_open(struct tow_host *host, void **instance)
{
    struct tcp *tcp = calloc(1, sizeof(*tcp));
    if (!tcp)
        return tow_fail_memory();
    tow_wire_server_init(&tcp->server, host, &tcp->guard.kind, TOW_TCP_ID);
    tcp->network = network_id();
    int fds[TOW_ADDRESSES_MAX];
    size_t count = 0;
    uint8_t secret[TOW_SECRET_SIZE];
    tow_status status = parse_settings(tcp, host->settings);
    if (status == TOW_OK)
        status = tow_guard_init(&tcp->guard, host->settings);
    if (status == TOW_OK)
        status = tow_guard_secret(&tcp->guard, host->identity.secret, secret);
    for (; status == TOW_OK && count < tcp->bound.count; count++)
        status = tow_listen(&tcp->bound.at[count], SOCK_STREAM, &fds[count]);
    if (status != TOW_OK && host->settings->bind && status != TOW_ERR_NO_MEMORY)
        status = TOW_ERR_INVALID;
    if (status == TOW_OK)
        *instance = tcp;
    else
        free(tcp);
    for (size_t i = 0; i < count; i++) {
        if (status == TOW_OK)
            status = tow_acceptor_start(host, secret, &fds[i], true, tow_wire_serve, &tcp->server);
        tow_close(&fds[i]);
    }
    return status;
}

/* Interfaces come and go, so the wildcard is spelt out at each export. */
static tow_status list_addresses(const struct tcp *tcp, struct tow_addresses *list)
{
    const struct tow_addresses *given = tcp->advertised.count ? &tcp->advertised : &tcp->bound;
    for (size_t i = 0; i < given->count; i++) {
        const struct tow_address *address = &given->at[i];
        uint16_t port = tow_address_port(address);
        port = port ? port : tow_address_port(&tcp->bound.at[0]);
        if (!tow_address_is_wildcard(address)) {
            tow_addresses_add(list, &address->any, port);
            continue;
        }
        struct tow_addresses all = {0};
        if (tow_addresses_of_interface(&all, NULL, port) == TOW_ERR_NO_MEMORY)
            return TOW_ERR_NO_MEMORY;
        for (size_t k = 0; k < all.count; k++) {
            if (address->any.sa_family == AF_INET6 || all.at[k].any.sa_family == AF_INET)
                tow_addresses_add(list, &all.at[k].any, port);
        }
    }
    return TOW_OK;
}

/* The protection, the network's id, then for each address: 4 or 16, that many bytes, a u32 port. */
static tow_status tcp_address(void *instance, struct tow_writer *out)
{
    const struct tcp *tcp = instance;
    struct tow_addresses list = {0};
    tow_status status = list_addresses(tcp, &list);
    tow_put_u8(out, (uint8_t)tcp->guard.demanded);
    tow_put_u64(out, tcp->advertised.count ? 0 : tcp->network);
    for (size_t i = 0; i < list.count; i++) {
        const struct tow_address *address = &list.at[i];
        bool v4 = address->any.sa_family == AF_INET;
        tow_put_u8(out, v4 ? 4 : 16);
        tow_put(out, v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr,
                v4 ? 4 : 16);
        tow_put_u32(out, tow_address_port(address));
    }
    return status;
}

static bool read_address(struct tow_reader *in, struct tow_address *address)
{
    uint8_t size = tow_get_u8(in);
    memset(address, 0, sizeof(*address));
    address->any.sa_family = size == 4 ? AF_INET : AF_INET6;
    in->failed |= size != 4 && size != 16;
    if (size == 4)
        tow_get(in, &address->v4.sin_addr, 4);
    else
        tow_get(in, &address->v6.sin6_addr, 16);
    tow_address_set_port(address, (uint16_t)tow_get_u32(in));
    return !in->failed;
}

/* Loopback goes first if the peer shares ours, and is left out if it cannot. */
static tow_status choose_addresses(const struct tcp *tcp, struct tow_reader in,
                                   struct tow_addresses *list)
{
    uint64_t network = tow_get_u64(&in);
    bool near = !network || !tcp->network || network == tcp->network;
    for (int loopback = near; loopback >= 0; loopback--) {
        struct tow_reader rest = in;
        struct tow_address address;
        while (rest.size && read_address(&rest, &address)) {
            if (tow_address_is_loopback(&address) == loopback)
                tow_addresses_add(list, &address.any, tow_address_port(&address));
        }
        if (rest.failed)
            return tow_fail(TOW_ERR_BAD_DATA, "the metadata's TCP addresses are malformed");
    }
    if (list->count == 0)
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer listens on no address beyond its own loopback");
    return TOW_OK;
}

static struct tcp_endpoint *endpoint_of(struct tow_endpoint *base)
{
    return TOW_CONTAINER(base, struct tcp_endpoint, base);
}

static void destroy(struct tow_ref *ref)
{
    struct tcp_endpoint *endpoint = TOW_CONTAINER(ref, struct tcp_endpoint, base.ref);
    tow_wire_client_destroy(&endpoint->client);
    free(endpoint);
}

static tow_status tcp_connect(void *instance, const struct tow_identity *peer,
                              struct tow_reader address, struct tow_endpoint **out)
{
    const struct tcp *tcp = instance;
    const struct tow_host *host = tcp->server.host;
    struct tcp_endpoint *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint)
        return tow_fail_memory();
    tow_ref_init(&endpoint->base.ref, destroy);
    tow_target_init(&endpoint->target, peer, SOCK_STREAM);
    unsigned lanes = host->settings->streams;
    lanes = lanes ? lanes : (unsigned)tow_max(2, tow_min(host->settings->threads / 2, 4));
    tow_status status = tow_wire_client_init(&endpoint->client, host, &endpoint->base.ref,
                                             &tcp->guard.kind, &endpoint->target, lanes);
    if (status == TOW_OK)
        status = tow_guard_agree(&tcp->guard, peer, tow_get_u8(&address), &endpoint->target);
    if (status == TOW_OK)
        status = choose_addresses(tcp, address, &endpoint->target.addresses);
    return tow_endpoint_finish(&endpoint->base, status, out);
}

static void tcp_disconnect(struct tow_endpoint *endpoint)
{
    tow_wire_client_disconnect(&endpoint_of(endpoint)->client);
}

static tow_status attach(struct tow_endpoint *endpoint, struct tow_path *path)
{
    path->data = path->messenger = &endpoint_of(endpoint)->client.carrier;
    return TOW_OK;
}

const struct tow_backend tow_tcp_backend = {
    .name = "tcp",
    .id = TOW_TCP_ID,
    .domain = {.summary = "peers anywhere, by tcp", .sockets = true},
    .open = tcp_open,
    .close = free,
    .address = tcp_address,
    .connect = tcp_connect,
    .disconnect = tcp_disconnect,
};

const struct tow_route tow_tcp_route = {
    .name = "tcp",
    .summary = "any host: a few streams per peer",
    .backend = &tow_tcp_backend,
    .local_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .remote_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .rank = 9,
    .latency_ns = 40000,
    .block_ns = 300,
    .bytes_per_ns = 2.5,
    .attach = attach,
};
