#include "backends/ucx/endpoint.h"

#include "backends/ucx/instance.h"
#include "backends/ucx/links.h"
#include "backends/ucx/packed.h"
#include "base/log.h"

struct endpoint {
    struct tow_endpoint base;
    struct tow_ucx *ucx;
    struct tow_ucx_peer peer;
    struct tow_ucx_far_end far;        /* the peer's main worker */
    struct tow_ucx_address *addresses; /* all that the peer's workers have had */
    struct tow_ucx_carrier *carrier;   /* to `far`, with a rail for each main initiator */
    struct tow_ucx_links *links;       /* NULL if that carrier serves alone */
};

static struct endpoint *endpoint_of(struct tow_endpoint *base)
{
    return TOW_CONTAINER(base, struct endpoint, base);
}

static void destroy(struct tow_ref *ref)
{
    struct endpoint *endpoint = TOW_CONTAINER(ref, struct endpoint, base.ref);
    if (endpoint->links)
        tow_ucx_links_destroy(endpoint->links);
    free(endpoint->links);
    free(endpoint->carrier);
    tow_ref_put(&endpoint->ucx->context.ref);
    for (struct tow_ucx_address *one = endpoint->addresses, *next; one; one = next) {
        next = one->next;
        free(one);
    }
    free(endpoint);
}

static void init_far_end(const struct endpoint *endpoint, struct tow_ucx_far_end *far,
                         unsigned number, struct tow_reader address)
{
    const struct tow_ucx *ucx = endpoint->ucx;
    enum tow_ucx_method method = ucx->context.method;
    far->peer = &endpoint->peer;
    far->number = number;
    far->nics = tow_ucx_address_domains(address, ucx->target.worker.transports & TOW_UCX_RDMA);
    far->by_rdma = far->nics;
    far->takes_frames =
        !endpoint->peer.is_nixl &&
        (method == TOW_UCX_BY_TRANSPORT ? !far->by_rdma : method == TOW_UCX_BY_MESSAGES);
}

/* Splits what follows the error mode into the main worker's address and the lineup. */
static tow_status read_address(struct tow_reader *address, bool is_nixl,
                               struct tow_ucx_lineup *lineup)
{
    lineup->count = 0;
    if ((is_nixl || tow_ucx_lineup_take(address, lineup)) && tow_ucx_address_is_whole(*address))
        return TOW_OK;
    return tow_fail(TOW_ERR_BAD_DATA, "the metadata is damaged: its UCX address is malformed");
}

static tow_status set_address(struct endpoint *endpoint, struct tow_ucx_far_end *far,
                              struct tow_reader address, bool *has_changed)
{
    struct tow_ucx_address *one = endpoint->addresses;
    while (one && (one->size != address.size || memcmp(one->bytes, address.data, one->size) != 0))
        one = one->next;
    if (!one) {
        if (!(one = calloc(1, sizeof(*one) + address.size + TOW_UCX_ADDRESS_SLACK)))
            return tow_fail_memory();
        one->next = endpoint->addresses;
        one->size = address.size;
        memcpy(one->bytes, address.data, address.size);
        endpoint->addresses = one;
    }
    *has_changed |= far->address != one;
    far->address = one;
    return TOW_OK;
}

/* An agent's NICs never change, though their addresses may. */
static tow_status set_addresses(struct endpoint *endpoint, struct tow_reader address,
                                const struct tow_ucx_lineup *lineup, bool *has_changed)
{
    struct tow_ucx_links *links = endpoint->links;
    tow_status status = set_address(endpoint, &endpoint->far, address, has_changed);
    for (unsigned i = 0; links && status == TOW_OK && i < tow_min(links->far_count, lineup->count);
         i++)
        status = set_address(endpoint, &links->far_ends[i], lineup->addresses[i], has_changed);
    return status;
}

static tow_status refuse_other_mode(struct tow_ucx *ucx, const struct tow_identity *peer)
{
    if (!atomic_exchange(&ucx->warned_of_mode, true))
        tow_log(TOW_LOG_WARN,
                "route ucx cannot reach \"%s\"; give both agents the same "
                "ucx_error_handling_mode or TOW_UCX_ERROR_MODE",
                peer->name);
    return tow_fail(TOW_ERR_NO_ROUTE, "the two agents differ in TOW_UCX_ERROR_MODE");
}

static tow_status add_carrier(struct endpoint *endpoint)
{
    struct tow_ucx *ucx = endpoint->ucx;
    unsigned count = ucx->initiator_count, first = ucx->endpoints_made++;
    if (!(endpoint->carrier = tow_ucx_carrier_create(count)))
        return tow_fail_memory();
    for (unsigned i = 0; i < count; i++)
        tow_ucx_initiator_add(&ucx->initiators[(first + i) % count], &endpoint->carrier->rails[i],
                              &endpoint->far, &endpoint->base.ref);
    return TOW_OK;
}

/* A peer on this host is left to UCX, which may have a better way there than any NIC. */
static tow_status add_links(struct endpoint *endpoint, const struct tow_ucx_lineup *lineup,
                            const char *name)
{
    const struct tow_ucx_nics *nics = &endpoint->ucx->nics;
    if (!nics->count || !lineup->count || tow_ucx_nics_are_in(nics, lineup))
        return TOW_OK;
    struct tow_ucx_links *links = endpoint->links = calloc(1, sizeof(*links));
    if (!links)
        return tow_fail_memory();
    for (unsigned i = 0; i < lineup->count; i++)
        init_far_end(endpoint, &links->far_ends[i], i + 1, lineup->addresses[i]);
    return tow_ucx_links_init(links, &endpoint->base.ref, nics, lineup, endpoint->carrier,
                              &endpoint->peer, name);
}

tow_status tow_ucx_endpoint_connect(void *instance, const struct tow_identity *peer,
                                    struct tow_reader address, struct tow_endpoint **out)
{
    struct tow_ucx *ucx = instance;
    struct tow_ucx_lineup lineup;
    if (!peer->is_nixl && tow_get_u8(&address) != ucx->context.handles_errors)
        return refuse_other_mode(ucx, peer);
    tow_status status = read_address(&address, peer->is_nixl, &lineup);
    if (status != TOW_OK)
        return status;
    struct endpoint *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint)
        return tow_fail_memory();
    tow_ref_init(&endpoint->base.ref, destroy);
    tow_ref_get(&ucx->context.ref);
    endpoint->ucx = ucx;
    endpoint->peer.is_nixl = peer->is_nixl;
    tow_rma_prove(peer->secret, endpoint->peer.proof);
    init_far_end(endpoint, &endpoint->far, 0, address);
    tow_log(TOW_LOG_INFO, "route ucx reaches \"%s\" by %s", peer->name,
            endpoint->far.takes_frames ? "messages" : "put and get");
    status = add_carrier(endpoint);
    if (status == TOW_OK)
        status = add_links(endpoint, &lineup, peer->name);
    if (status == TOW_OK)
        status = set_addresses(endpoint, address, &lineup, &(bool){false});
    return tow_endpoint_finish(&endpoint->base, status, out);
}

static void tell_rails(struct endpoint *endpoint)
{
    tow_ucx_carrier_tell(endpoint->carrier);
    if (endpoint->links)
        tow_ucx_links_tell(endpoint->links);
}

/* The peer has lost or regained a device. The rails connect anew, or requests take tcp. */
tow_status tow_ucx_endpoint_readdress(void *instance, struct tow_endpoint *base,
                                      struct tow_reader address)
{
    struct endpoint *endpoint = endpoint_of(base);
    struct tow_ucx_lineup lineup;
    bool has_changed = false;
    tow_get_u8(&address);
    tow_status status = read_address(&address, endpoint->peer.is_nixl, &lineup);
    if (status == TOW_OK)
        status = set_addresses(endpoint, address, &lineup, &has_changed);
    if (has_changed)
        tell_rails(endpoint);
    if (has_changed && endpoint->links)
        tow_striper_resurvey(&endpoint->links->striper);
    return status;
}

void tow_ucx_endpoint_disconnect(struct tow_endpoint *base)
{
    struct endpoint *endpoint = endpoint_of(base);
    if (endpoint->links)
        tow_striper_close(&endpoint->links->striper);
    endpoint->peer.retired = true;
    tell_rails(endpoint);
}

void tow_ucx_endpoint_leave(struct tow_endpoint *base)
{
    struct endpoint *endpoint = endpoint_of(base);
    if (endpoint->links)
        tow_striper_leave(&endpoint->links->striper);
    endpoint->peer.left = true;
    tell_rails(endpoint);
}

/* The links are tried beside the ping that follows, since UCX's own choice may still be down. */
void tow_ucx_endpoint_resume(struct tow_endpoint *base, unsigned generation)
{
    struct endpoint *endpoint = endpoint_of(base);
    endpoint->peer.generation = generation;
    endpoint->peer.left = false;
    if (endpoint->links)
        tow_striper_resurvey(&endpoint->links->striper);
}

/* Stages need puts and gets, which UCX can only emulate without RDMA. */
tow_status tow_ucx_endpoint_attach(struct tow_endpoint *base, struct tow_path *path)
{
    struct endpoint *endpoint = endpoint_of(base);
    path->data = path->messenger =
        endpoint->links ? &endpoint->links->striper.carrier : &endpoint->carrier->base;
    path->shuns_gpu = endpoint->far.takes_frames;
    return TOW_OK;
}
