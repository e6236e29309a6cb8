/* A complete backend: it reaches agents on this host through a Unix stream socket. The wire engine
 * does the handshake, the frames and the checks, so this file only says how to listen and to dial.
 * docs/backends.md explains each step. */
#include "base/os.h"
#include "engines/wire/acceptor.h"
#include "engines/wire/client.h"
#include "engines/wire/server.h"
#include "engines/wire/stream.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    EXAMPLE_ID = 31
};

struct options {
    unsigned lanes; /* 0 if unset */
};

static const struct tow_known_setting known[] = {
    {"example_lanes", "TOW_EXAMPLE_LANES", tow_setting_width, offsetof(struct options, lanes)},
};

static const struct tow_route route;

/* One for each agent. */
struct example {
    const struct options *options;
    struct tow_wire_server server;
};

/* One for each peer. */
struct endpoint {
    struct tow_endpoint base;
    struct tow_target target;
    struct tow_wire_client client;
};

/* An abstract socket, named after the agent's incarnation. */
static struct tow_address address_of(uint64_t incarnation)
{
    struct tow_address address = {.local.sun_family = AF_UNIX};
    int length = snprintf(address.local.sun_path + 1, sizeof(address.local.sun_path) - 1,
                          "towline-example-%016lx", incarnation);
    address.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return address;
}

static tow_status example_open(struct tow_services *services, const void *settings, void **instance)
{
    struct example *example = calloc(1, sizeof(*example));
    if (!example)
        return tow_fail_memory();
    example->options = settings;
    tow_wire_server_init(&example->server, services, &tow_socket_stream, &route);
    struct tow_address address = address_of(services->identity.incarnation);
    int fd = -1;
    tow_status status = tow_listen(&address, SOCK_STREAM, &fd);
    if (status == TOW_OK)
        status = tow_acceptor_start(services, tow_secrets_of(services), &fd, false, tow_wire_serve,
                                    &example->server);
    tow_close(&fd);
    if (status == TOW_OK)
        *instance = example;
    else
        free(example);
    return status;
}

/* Peers know the incarnation already, so an empty address is enough to offer the route. */
static tow_status example_address(void *instance, struct tow_writer *out)
{
    return TOW_OK;
}

static struct tow_wire_client *client_of(struct tow_endpoint *base)
{
    return &TOW_CONTAINER(base, struct endpoint, base)->client;
}

static void destroy_endpoint(struct tow_ref *ref)
{
    struct endpoint *endpoint = TOW_CONTAINER(ref, struct endpoint, base.ref);
    tow_wire_client_destroy(&endpoint->client);
    free(endpoint);
}

static tow_status example_connect(void *instance, const struct tow_identity *peer,
                                  struct tow_reader address, struct tow_endpoint **out)
{
    const struct example *example = instance;
    struct endpoint *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint)
        return tow_fail_memory();
    tow_ref_init(&endpoint->base.ref, destroy_endpoint);
    tow_target_init(&endpoint->target, peer, SOCK_STREAM);
    endpoint->target.addresses = (struct tow_addresses){{address_of(peer->incarnation)}, 1};
    tow_status status = tow_wire_client_init(
        &endpoint->client, example->server.services, &endpoint->base.ref, &tow_socket_stream,
        &endpoint->target, (unsigned)tow_max(example->options->lanes, 1));
    return tow_endpoint_finish(&endpoint->base, status, out);
}

static void example_disconnect(struct tow_endpoint *endpoint)
{
    tow_wire_client_disconnect(client_of(endpoint));
}

static tow_status attach(struct tow_endpoint *endpoint, struct tow_path *path)
{
    path->data = path->messenger = &client_of(endpoint)->carrier;
    return TOW_OK;
}

const struct tow_backend tow_example_backend = {
    .name = "example",
    .id = EXAMPLE_ID,
    .routes = {&route},
    .settings = {known, TOW_COUNT(known), sizeof(struct options)},
    .open = example_open,
    .close = free,
    .address = example_address,
    .connect = example_connect,
    .disconnect = example_disconnect,
    .domain = {.summary = "peers on this host, by a Unix socket"},
};

static const struct tow_route route = {
    .name = "example",
    .summary = "same host, any memory: a Unix socket",
    .backend = &tow_example_backend,
    .local_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .remote_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .rank = 15,
    .latency_ns = 20000,
    .block_ns = 300,
    .bytes_per_ns = 3,
    .attach = attach,
};
