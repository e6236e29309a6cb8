/* The shm backend: the routes between processes of one host, which meet on a Unix socket. */
#include "backends/shm/shm.h"

#include "backends/shm/cma.h"
#include "backends/shm/cuda_ipc.h"
#include "backends/shm/grantee.h"
#include "backends/shm/grants.h"
#include "backends/shm/meeting.h"
#include "backends/shm/process.h"
#include "base/os.h"
#include "engines/wire/acceptor.h"
#include "engines/wire/client.h"
#include "engines/wire/server.h"
#include "net/whereabouts.h"

/* The routes that an agent offers, as bits in its metadata. */
enum {
    OFFERS_MAP = 1,
    OFFERS_RING = 2,
    OFFERS_CMA = 4,
    OFFERS_CUDA_IPC = 8
};

struct options {
    char *socket_dir;
};

static const struct tow_known_setting known[] = {
    {"socket_dir", "TOW_SOCKET_DIR", tow_setting_text, offsetof(struct options, socket_dir)},
};

struct shm {
    struct tow_grantor grantor; /* first, since the domain's functions take the instance for it */
    struct tow_wire_server server;
    struct tow_beacon *beacon;
    struct tow_meeting meeting;
    uint64_t network; /* from tow_network_id() */
    uint8_t offers;
};

struct shm_endpoint {
    struct tow_endpoint base;
    struct tow_target target;
    struct tow_wire_client client;
    struct tow_grantee grantee;
    struct tow_cuda_ipc cuda_ipc;
    uint8_t offers;
    bool same_user;
};

static void welcome(void *arg, int fd, const struct tow_hello *hello)
{
    struct shm *shm = arg;
    if (hello->purpose == TOW_FOR_GRANTS)
        tow_grantor_serve(&shm->grantor, fd, hello);
    else if (hello->purpose == TOW_FOR_LOANS)
        tow_grantor_lend(&shm->grantor, fd, hello);
    else
        tow_wire_serve(&shm->server, fd, hello);
}

static void shm_close(void *instance)
{
    struct shm *shm = instance;
    tow_grantor_destroy(&shm->grantor);
    tow_beacon_destroy(shm->beacon);
    tow_meeting_close(&shm->meeting);
    free(shm);
}

static tow_status listen_at(struct shm *shm, enum tow_meeting_place place)
{
    struct tow_services *services = shm->server.services;
    int fd = -1;
    tow_status status = tow_meeting_listen(&shm->meeting, place, &fd);
    if (status == TOW_OK && fd >= 0)
        status = tow_acceptor_start(services, tow_secrets_of(services), &fd, false, welcome, shm);
    tow_close(&fd);
    return status;
}

static tow_status shm_start(struct tow_services *services, const void *settings, void **instance)
{
    const struct options *options = settings;
    struct shm *shm = calloc(1, sizeof(*shm));
    if (!shm)
        return tow_fail_memory();
    shm->offers = (services->permits(services, &tow_map_route) ? OFFERS_MAP : 0) |
                  (services->permits(services, &tow_ring_route) ? OFFERS_RING : 0) |
                  (services->permits(services, &tow_cma_route) ? OFFERS_CMA : 0) |
                  (services->permits(services, &tow_cuda_ipc_route) && tow_gpu_load() == TOW_OK
                       ? OFFERS_CUDA_IPC
                       : 0);
    tow_wire_server_init(&shm->server, services, &tow_ring_stream, &tow_ring_route);
    shm->network = tow_network_id();
    shm->meeting = (struct tow_meeting){services->identity.incarnation, .directory = -1};
    static const struct tow_route *const copy_routes[TOW_COPY_ROUTES] = {
        [TOW_COPY_MAP] = &tow_map_route,
        [TOW_COPY_CUDA_IPC] = &tow_cuda_ipc_route,
        [TOW_COPY_CMA] = &tow_cma_route,
        [TOW_COPY_RING] = &tow_ring_route};
    tow_status status = tow_grantor_init(&shm->grantor, services, copy_routes,
                                         (shm->offers & OFFERS_MAP ? TOW_HOST_BIT : 0) |
                                             (shm->offers & OFFERS_CUDA_IPC ? TOW_CUDA_BIT : 0),
                                         shm->offers & OFFERS_CMA);
    if (status == TOW_OK)
        status = tow_beacon_create(services->identity.incarnation, &shm->beacon);
    if (status == TOW_OK)
        status = tow_meeting_open(&shm->meeting, options->socket_dir);
    if (status == TOW_OK)
        status = listen_at(shm, TOW_IN_DIRECTORY);
    /* Once an acceptor uses the instance, it may be freed only after the loop has stopped. The
     * agent does that after TOW_ERR_NO_MEMORY. */
    bool served = status == TOW_OK && options->socket_dir;
    if (status == TOW_OK)
        status = listen_at(shm, TOW_IN_NETWORK);
    if (status == TOW_OK || served)
        *instance = shm;
    else
        shm_close(shm);
    return status != TOW_OK && served ? TOW_ERR_NO_MEMORY : status;
}

static tow_status shm_address(void *instance, struct tow_writer *out)
{
    const struct shm *shm = instance;
    tow_put_u8(out, shm->offers);
    tow_put_u64(out, (uintptr_t)shm->beacon);
    tow_put_u64(out, shm->network);
    return TOW_OK;
}

static struct shm_endpoint *endpoint_of(struct tow_endpoint *base)
{
    return TOW_CONTAINER(base, struct shm_endpoint, base);
}

static void destroy(struct tow_ref *ref)
{
    struct shm_endpoint *endpoint = TOW_CONTAINER(ref, struct shm_endpoint, base.ref);
    tow_wire_client_destroy(&endpoint->client);
    tow_borrower_destroy(&endpoint->cuda_ipc.borrower);
    tow_grantee_destroy(&endpoint->grantee);
    free(endpoint);
}

/* Says why the peer's socket is not there. `network` is 0 if its metadata does not tell. */
static tow_status fail_absent(const struct shm *shm, uint64_t network)
{
    if (!network || !shm->network)
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer is on another host, in another network "
                                          "namespace with no TOW_SOCKET_DIR in common, or gone");
    if (network == shm->network)
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer was on this host, and has gone");
    if (!tow_networks_share_host(network, shm->network))
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer is on another host");
    return tow_fail(TOW_ERR_DENIED, "the peer is on this host, but in another network namespace; "
                                    "set TOW_SOCKET_DIR in both to a directory that they share");
}

static tow_status knock(const struct shm *shm, struct shm_endpoint *endpoint, uint64_t network)
{
    struct tow_target *target = &endpoint->target;
    int fd;
    target->addresses.count = 1;
    tow_status status =
        tow_meeting_knock(&shm->meeting, target->incarnation, &target->addresses.at[0], &fd);
    if (status != TOW_OK)
        return status == TOW_ERR_PEER_LOST ? fail_absent(shm, network) : status;
    struct tow_process process = tow_process_of(fd);
    endpoint->grantee.pid = process.pid;
    endpoint->same_user = process.same_user;
    tow_close(&fd);
    return TOW_OK;
}

static tow_status shm_connect(void *instance, const struct tow_identity *peer,
                              struct tow_reader address, struct tow_endpoint **out)
{
    struct tow_services *services = ((struct shm *)instance)->server.services;
    struct shm_endpoint *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint)
        return tow_fail_memory();
    struct tow_ref *ref = &endpoint->base.ref;
    struct tow_target *target = &endpoint->target;
    tow_ref_init(ref, destroy);
    tow_target_init(target, peer, SOCK_SEQPACKET);

    /* A busy lane takes a core at each end. */
    const struct tow_settings *settings = services->settings;
    unsigned lanes = settings->streams
                         ? settings->streams
                         : (unsigned)tow_max(1, tow_min(settings->threads, tow_cpu_count() / 2));
    tow_status status =
        tow_grantee_init(&endpoint->grantee, services, ref, target, tow_map_copy, tow_cma_copy);
    endpoint->grantee.map.takes_rows = tow_map_takes_rows;
    tow_cuda_ipc_init(&endpoint->cuda_ipc, &endpoint->grantee, ref);
    if (tow_wire_client_init(&endpoint->client, services, ref, &tow_ring_stream, target, lanes) !=
        TOW_OK)
        status = TOW_ERR_NO_MEMORY;
    endpoint->offers = tow_get_u8(&address);
    endpoint->grantee.beacon = tow_get_u64(&address);
    if (address.failed)
        status = tow_fail(TOW_ERR_BAD_DATA, "the metadata's shared-memory address is malformed");
    uint64_t network = tow_get_u64(&address); /* older metadata ends before it */
    return tow_endpoint_finish(&endpoint->base,
                               status == TOW_OK ? knock(instance, endpoint, network) : status, out);
}

static void shm_disconnect(struct tow_endpoint *base)
{
    tow_wire_client_disconnect(&endpoint_of(base)->client);
    tow_grantee_disconnect(&endpoint_of(base)->grantee);
    tow_borrower_disconnect(&endpoint_of(base)->cuda_ipc.borrower);
}

/* Fills in `path` if the peer can be reached by `route`, an OFFERS_ bit. Notifications always take
 * the ring. */
static tow_status attach(struct shm_endpoint *endpoint, uint8_t route, struct tow_carrier *carrier,
                         struct tow_path *path)
{
    if (!(endpoint->offers & route))
        return tow_fail(TOW_ERR_NO_ROUTE, "the peer does not offer it");
    if (route != OFFERS_RING && !endpoint->same_user)
        return tow_fail(TOW_ERR_DENIED, "the peer runs as another user; run both as one");
    tow_status status = route == OFFERS_CMA ? tow_cma_probe(&endpoint->grantee) : TOW_OK;
    if (status == TOW_OK)
        *path = (struct tow_path){carrier, &endpoint->client.carrier};
    return status;
}

static tow_status attach_map(struct tow_endpoint *base, struct tow_path *path)
{
    return attach(endpoint_of(base), OFFERS_MAP, &endpoint_of(base)->grantee.map.carrier, path);
}

static tow_status attach_cuda_ipc(struct tow_endpoint *base, struct tow_path *path)
{
    return attach(endpoint_of(base), OFFERS_CUDA_IPC, &endpoint_of(base)->cuda_ipc.carrier, path);
}

static tow_status attach_ring(struct tow_endpoint *base, struct tow_path *path)
{
    return attach(endpoint_of(base), OFFERS_RING, &endpoint_of(base)->client.carrier, path);
}

static bool fetch_by_cma(struct tow_wire_client *client, const struct tow_op *op,
                         const struct tow_slice *slice)
{
    return tow_cma_fetch(&TOW_CONTAINER(client, struct shm_endpoint, client)->grantee, op, slice);
}

static tow_status attach_cma(struct tow_endpoint *base, struct tow_path *path)
{
    struct tow_grantee *grantee = &endpoint_of(base)->grantee;
    tow_status status = attach(endpoint_of(base), OFFERS_CMA, &grantee->cma.carrier, path);
    grantee->may_use_cma = status == TOW_OK;
    endpoint_of(base)->client.fetch = status == TOW_OK ? fetch_by_cma : NULL;
    return status;
}

const struct tow_backend tow_shm_backend = {
    .name = "shm",
    .id = TOW_SHM_ID,
    .routes = {&tow_map_route, &tow_cuda_ipc_route, &tow_ring_route, &tow_cma_route},
    .settings = {known, TOW_COUNT(known), sizeof(struct options)},
    .domain = {.summary = "peers on this host, by map, cuda_ipc, ring and cma",
               .shares = true,
               .add = tow_grant_add,
               .revoke = tow_grant_revoke,
               .remove = tow_grant_remove,
               .pack = tow_grant_pack,
               .drain = tow_grant_drain,
               .unpack = tow_grant_unpack,
               .release = free},
    .open = shm_start,
    .close = shm_close,
    .address = shm_address,
    .connect = shm_connect,
    .one_sided = {.fence = tow_grantor_fence, .await_fence = tow_grantor_await_fence},
    .disconnect = shm_disconnect,
    .count_served = tow_grantor_count_served,
};

const struct tow_route tow_map_route = {
    .name = "map",
    .summary = "same host, shared memory: one copy through a mapping",
    .backend = &tow_shm_backend,
    .local_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .remote_types = TOW_HOST_BIT,
    .rank = 1,
    .latency_ns = 700,
    .block_ns = 100,
    .bytes_per_ns = 14,
    .attach = attach_map,
    .objection = tow_map_objection,
};

const struct tow_route tow_cuda_ipc_route = {
    .name = "cuda_ipc",
    .summary = "same host, GPU memory: one copy between the devices",
    .backend = &tow_shm_backend,
    .local_types = TOW_CUDA_BIT,
    .remote_types = TOW_CUDA_BIT,
    .rank = 1,
    .latency_ns = 10000,
    .block_ns = 300,
    .bytes_per_ns = 100,
    .available = tow_gpu_load,
    .attach = attach_cuda_ipc,
    .objection = tow_cuda_ipc_objection,
};

const struct tow_route tow_ring_route = {
    .name = "ring",
    .summary = "same host, any memory: a pipeline through a shared ring",
    .backend = &tow_shm_backend,
    .local_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .remote_types = TOW_HOST_BIT | TOW_CUDA_BIT,
    .rank = 2,
    .latency_ns = 10000,
    .block_ns = 300,
    .bytes_per_ns = 8,
    .attach = attach_ring,
};

const struct tow_route tow_cma_route = {
    .name = "cma",
    .summary = "same host, any memory: the kernel copies between the processes",
    .backend = &tow_shm_backend,
    .local_types = TOW_HOST_BIT,
    .remote_types = TOW_HOST_BIT,
    .rank = 2,
    .latency_ns = 2000,
    .block_ns = 500,
    .bytes_per_ns = 6,
    .block_worth_trying = 2 * TOW_KIB, /* the kernel looks up the pages of each block */
    .available = tow_cma_available,
    .attach = attach_cma,
    .objection = tow_cma_objection,
};
