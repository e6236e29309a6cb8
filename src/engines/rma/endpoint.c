#include "engines/rma/endpoint.h"

#include "base/log.h"
#include "engines/rma/links.h"

struct endpoint {
    struct tow_endpoint base;
    struct tow_rma *rma;
    struct tow_rma_peer peer;
    struct tow_rma_far_end far;        /* of the approach */
    struct tow_rma_address *addresses; /* all that the peer's workers have had */
    struct tow_rma_carrier *carrier;   /* to `far`, with a rail for each of its initiators */
    struct tow_rma_links *links;       /* NULL if that carrier serves alone */
};

static struct endpoint *endpoint_of(struct tow_endpoint *base)
{
    return TOW_CONTAINER(base, struct endpoint, base);
}

static void destroy(struct tow_ref *ref)
{
    struct endpoint *endpoint = TOW_CONTAINER(ref, struct endpoint, base.ref);
    if (endpoint->links)
        tow_rma_links_destroy(endpoint->links);
    free(endpoint->links);
    free(endpoint->carrier);
    tow_ref_put(&endpoint->rma->core.ref);
    for (struct tow_rma_address *one = endpoint->addresses, *next; one; one = next) {
        next = one->next;
        free(one);
    }
    free(endpoint);
}

static void init_far_end(const struct endpoint *endpoint, struct tow_rma_far_end *far,
                         unsigned number, struct tow_reader address)
{
    const struct tow_rma_core *core = &endpoint->rma->core;
    far->peer = &endpoint->peer;
    far->number = number;
    core->driver->judge(core, address, far);
}

static tow_status set_address(struct endpoint *endpoint, struct tow_rma_far_end *far,
                              struct tow_reader address, bool *has_changed)
{
    struct tow_rma_address *one = endpoint->addresses;
    while (one && (one->size != address.size || memcmp(one->bytes, address.data, one->size) != 0))
        one = one->next;
    if (!one) {
        if (!(one = calloc(1, sizeof(*one) + address.size + TOW_RMA_ADDRESS_SLACK)))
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
                                const struct tow_rma_lineup *lineup, bool *has_changed)
{
    struct tow_rma_links *links = endpoint->links;
    tow_status status = set_address(endpoint, &endpoint->far, address, has_changed);
    for (unsigned i = 0; links && status == TOW_OK && i < tow_min(links->far_count, lineup->count);
         i++)
        status = set_address(endpoint, &links->far_ends[i], lineup->addresses[i], has_changed);
    return status;
}

static tow_status add_carrier(struct endpoint *endpoint, const struct tow_rma_approach *approach)
{
    unsigned count = approach->initiator_count, first = endpoint->rma->endpoints_made++;
    if (!(endpoint->carrier = tow_rma_carrier_create(count)))
        return tow_fail_memory();
    for (unsigned i = 0; i < count; i++)
        tow_rma_initiator_add(&approach->initiators[(first + i) % count],
                              &endpoint->carrier->rails[i], &endpoint->far, &endpoint->base.ref);
    return TOW_OK;
}

static tow_status add_links(struct endpoint *endpoint, const struct tow_rma_lineup *lineup,
                            const char *name)
{
    struct tow_rma_links *links = endpoint->links = calloc(1, sizeof(*links));
    if (!links)
        return tow_fail_memory();
    for (unsigned i = 0; i < lineup->count; i++)
        init_far_end(endpoint, &links->far_ends[i], i + 1, lineup->addresses[i]);
    return tow_rma_links_init(links, &endpoint->base.ref, &endpoint->rma->nics, lineup,
                              endpoint->carrier, &endpoint->peer, name);
}

tow_status tow_rma_endpoint_create(struct tow_rma *rma, const struct tow_identity *peer,
                                   const struct tow_rma_approach *approach,
                                   const struct tow_rma_lineup *lineup, struct tow_endpoint **out)
{
    struct endpoint *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint)
        return tow_fail_memory();
    tow_ref_init(&endpoint->base.ref, destroy);
    tow_ref_get(&rma->core.ref);
    endpoint->rma = rma;
    endpoint->peer.is_nixl = peer->is_nixl;
    tow_rma_prove(peer->secret, endpoint->peer.proof);
    init_far_end(endpoint, &endpoint->far, approach->number, approach->address);
    tow_log(TOW_LOG_INFO, "route %s reaches \"%s\" by %s", rma->core.route->name, peer->name,
            endpoint->far.takes_frames ? "messages" : "put and get");
    tow_status status = add_carrier(endpoint, approach);
    if (status == TOW_OK && lineup->count)
        status = add_links(endpoint, lineup, peer->name);
    if (status == TOW_OK)
        status = set_addresses(endpoint, approach->address, lineup, &(bool){false});
    return tow_endpoint_finish(&endpoint->base, status, out);
}

bool tow_rma_endpoint_is_nixl(struct tow_endpoint *base)
{
    return endpoint_of(base)->peer.is_nixl;
}

static void tell_rails(struct endpoint *endpoint)
{
    tow_rma_carrier_tell(endpoint->carrier);
    if (endpoint->links)
        tow_rma_links_tell(endpoint->links);
}

/* The peer has lost or regained a device. The rails connect anew, or requests take tcp. */
tow_status tow_rma_endpoint_readdress(struct tow_endpoint *base, struct tow_reader address,
                                      const struct tow_rma_lineup *lineup)
{
    struct endpoint *endpoint = endpoint_of(base);
    bool has_changed = false;
    tow_status status = set_addresses(endpoint, address, lineup, &has_changed);
    if (has_changed)
        tell_rails(endpoint);
    if (has_changed && endpoint->links)
        tow_striper_resurvey(&endpoint->links->striper);
    return status;
}

void tow_rma_endpoint_disconnect(struct tow_endpoint *base)
{
    struct endpoint *endpoint = endpoint_of(base);
    if (endpoint->links)
        tow_striper_close(&endpoint->links->striper);
    endpoint->peer.retired = true;
    tell_rails(endpoint);
}

void tow_rma_endpoint_leave(struct tow_endpoint *base)
{
    struct endpoint *endpoint = endpoint_of(base);
    if (endpoint->links)
        tow_striper_leave(&endpoint->links->striper);
    endpoint->peer.left = true;
    tell_rails(endpoint);
}

/* The links are tried beside the ping that follows, since link 0 may still be down. */
void tow_rma_endpoint_resume(struct tow_endpoint *base, unsigned generation)
{
    struct endpoint *endpoint = endpoint_of(base);
    endpoint->peer.generation = generation;
    endpoint->peer.left = false;
    if (endpoint->links)
        tow_striper_resurvey(&endpoint->links->striper);
}

/* Stages need puts and gets, which a far end that takes frames can only imitate. */
tow_status tow_rma_endpoint_attach(struct tow_endpoint *base, struct tow_path *path)
{
    struct endpoint *endpoint = endpoint_of(base);
    path->data = path->messenger =
        endpoint->links ? &endpoint->links->striper.carrier : &endpoint->carrier->base;
    path->shuns_gpu = endpoint->far.takes_frames;
    return TOW_OK;
}
