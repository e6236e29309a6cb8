/* The route from an agent to itself: a plain copy. */
#include "engines/copy/copier.h"

struct self_endpoint {
    struct tow_endpoint base;
    struct tow_copier copier;
};

static tow_status self_open(struct tow_services *services, const void *settings, void **instance)
{
    *instance = services;
    return TOW_OK;
}

static void self_close(void *instance)
{
}

static tow_status copy(struct tow_copier *copier, struct tow_chunk *chunk)
{
    return tow_chunk_copy(chunk);
}

static uint32_t takes_rows(const struct tow_piece_rows *rows)
{
    return rows->count;
}

static void destroy(struct tow_ref *ref)
{
    struct self_endpoint *endpoint = TOW_CONTAINER(ref, struct self_endpoint, base.ref);
    tow_copier_destroy(&endpoint->copier);
    free(endpoint);
}

static tow_status self_connect(void *services, const struct tow_identity *peer,
                               struct tow_reader address, struct tow_endpoint **out)
{
    struct self_endpoint *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint)
        return tow_fail_memory();
    tow_ref_init(&endpoint->base.ref, destroy);
    tow_status status = tow_copier_init(&endpoint->copier, services, &endpoint->base.ref, copy);
    endpoint->copier.takes_rows = takes_rows;
    return tow_endpoint_finish(&endpoint->base, status, out);
}

static tow_status attach(struct tow_endpoint *endpoint, struct tow_path *path)
{
    path->data = &TOW_CONTAINER(endpoint, struct self_endpoint, base)->copier.carrier;
    return TOW_OK;
}

static const struct tow_route route;

const struct tow_backend tow_self_backend = {
    .name = "self",
    .id = 0,
    .routes = {&route},
    .local = true,
    .domain = {.summary = "the agent itself, and no peer"},
    .open = self_open,
    .close = self_close,
    .connect = self_connect,
};

static const struct tow_route route = {
    .name = "self",
    .summary = "the agent itself: one copy",
    .backend = &tow_self_backend,
    .local_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .remote_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .rank = 0,
    .latency_ns = 200,
    .block_ns = 100,
    .bytes_per_ns = 14,
    .attach = attach,
};
