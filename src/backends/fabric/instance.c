#include "backends/fabric/instance.h"

#include "backends/fabric/dialer.h"
#include "backends/fabric/nic.h"
#include "base/log.h"
#include "engines/rma/stages.h"
#include "net/rdma.h"

enum {
    EFA_QUEUE_SIZE = 512
};

static struct tow_fabric_nic *nic_at(const struct tow_fabric *fabric, unsigned index)
{
    return TOW_CONTAINER(fabric->rma.nics.at[index], struct tow_fabric_nic, base);
}

static void close_domain(struct tow_fabric_nic *nic)
{
    tow_rma_stages_close(&nic->context);
    tow_fabric_close(nic->domain);
    tow_fabric_close(nic->fabric);
    pthread_mutex_destroy(&nic->lock);
}

/* efa registers a buffer of 9 kB for each place in an endpoint's queues, which by default have
 * thousands. It also applies the usual flags to sends, which must not wait for the peer's CPU. */
static tow_status open_domain(struct tow_fabric_nic *nic)
{
    struct fid_fabric *fabric;
    pthread_mutex_init(&nic->lock, NULL);
    tow_chain_init(&nic->memories);
    nic->info->tx_attr->op_flags = 0;
    if (tow_fabric_is_efa(nic)) {
        nic->info->rx_attr->size = tow_min(nic->info->rx_attr->size, EFA_QUEUE_SIZE);
        nic->info->tx_attr->size = tow_min(nic->info->tx_attr->size, EFA_QUEUE_SIZE);
    }
    if (tow_fabric_check(tow_fi.fabric(nic->info->fabric_attr, &fabric, NULL), "fi_fabric") !=
        TOW_OK)
        return TOW_ERR_IO;
    nic->fabric = fabric;
    return tow_fabric_domain_open(nic, &nic->domain);
}

static tow_status add_nic(struct tow_fabric *fabric, struct fi_info *info)
{
    struct tow_rma *rma = &fabric->rma;
    struct tow_fabric_nic *nic = calloc(1, sizeof(*nic));
    if (!nic)
        return tow_fail_memory();
    tow_rma_context_init(&nic->context, &rma->core, rma->core.context_count);
    nic->info = info;
    nic->imitates = !fabric->provider.is_rdma;
    if (tow_fabric_describe(&fabric->provider, info, &nic->base.card))
        nic->context.device = nic->base.device = nic->base.card.name;
    nic->spot = fabric->provider.count > 1 ? tow_rma_spot_of(&nic->base.card) : NULL;
    tow_status status = open_domain(nic);
    if (status == TOW_OK)
        status = rma->nics.count ? tow_rma_target_open_worker(&nic->follower, &nic->context)
                                 : tow_rma_target_open(&rma->target, &nic->context);
    if (status != TOW_OK) {
        close_domain(nic);
        free(nic);
        return status;
    }
    tow_rma_initiator_init(nic->base.initiator = &nic->initiator, &nic->context);
    rma->nics.at[rma->nics.count++] = &nic->base;
    rma->core.contexts[rma->core.context_count++] = &nic->context;
    if (nic->follower.handle)
        tow_rma_target_add(&rma->target, &nic->follower);
    return TOW_OK;
}

tow_status tow_fabric_nics_open(struct tow_fabric *fabric)
{
    const struct tow_fabric_provider *provider = &fabric->provider;
    tow_status status = TOW_OK;
    for (unsigned i = 0; i < provider->count; i++) {
        status = add_nic(fabric, provider->nics[i]);
        if (status != TOW_OK && provider->count > 1)
            tow_log(TOW_LOG_WARN, "route fabric will have no link on %s: %s",
                    provider->nics[i]->domain_attr->name, tow_last_error());
    }
    return fabric->rma.nics.count ? TOW_OK : status;
}

void tow_fabric_nics_close(struct tow_fabric *fabric)
{
    unsigned count = fabric->rma.nics.count;
    for (unsigned i = 0; i < count; i++)
        tow_rma_initiator_close(&nic_at(fabric, i)->initiator);
    if (count)
        tow_rma_target_close(&fabric->rma.target);
    for (unsigned i = 0; i < count; i++)
        close_domain(nic_at(fabric, i));
}

void tow_fabric_nics_free(struct tow_fabric *fabric)
{
    for (unsigned i = 0; i < fabric->rma.nics.count; i++)
        free(nic_at(fabric, i));
}

/* The provider's name with a u32 size, and the lineup. */
tow_status tow_fabric_put_address(void *instance, struct tow_writer *out)
{
    const struct tow_fabric *fabric = instance;
    tow_put_u32(out, (uint32_t)strlen(fabric->provider.name));
    tow_put(out, fabric->provider.name, strlen(fabric->provider.name));
    size_t start = out->size;
    for (unsigned i = 0; i < fabric->rma.nics.count; i++) {
        const struct tow_fabric_nic *nic = nic_at(fabric, i);
        const struct tow_writer *address =
            i ? &nic->follower.address : &fabric->rma.target.worker.address;
        size_t entry = tow_rma_lineup_begin_entry(out, &nic->base.card);
        tow_put(out, address->data, address->size);
        tow_rma_lineup_end_entry(out, entry);
    }
    tow_rma_lineup_end(out, start);
    return TOW_OK;
}

/* Link 0 takes the best pair whose NIC on this host is up, if there is one. */
static bool choose_first(const struct tow_rma_nics *nics, const struct tow_rma_lineup *lineup,
                         struct tow_rma_pair *pair)
{
    struct tow_rma_pairing pairing = {0};
    uint32_t up = 0;
    tow_rma_nics_pair(nics, lineup, &pairing);
    for (unsigned i = 0; i < nics->count; i++)
        up |= (uint32_t) !(nics->at[i]->device && tow_named_nic_is_down(nics->at[i]->device)) << i;
    return tow_rma_pairing_next(&pairing, (uint32_t[]){up ? up : UINT32_MAX, UINT32_MAX}, false,
                                pair);
}

tow_status tow_fabric_endpoint_connect(void *instance, const struct tow_identity *peer,
                                       struct tow_reader address, struct tow_endpoint **out)
{
    struct tow_fabric *fabric = instance;
    struct tow_rma *rma = &fabric->rma;
    struct tow_rma_lineup lineup;
    struct tow_rma_pair pair;
    struct tow_reader name = tow_get_part(&address, tow_get_u32(&address));
    if (name.failed || !tow_rma_lineup_take(&address, tow_fabric_address_is_whole, &lineup) ||
        !lineup.count)
        return tow_fail(TOW_ERR_BAD_DATA,
                        "the metadata is damaged: its address for fabric is malformed");
    if (!tow_reader_is(&name, fabric->provider.name))
        return tow_fail(TOW_ERR_DENIED,
                        "the peer has libfabric's provider \"%.*s\", and this agent \"%s\"",
                        (int)tow_min(name.size, 40), name.data, fabric->provider.name);
    if (!choose_first(&rma->nics, &lineup, &pair))
        return tow_fail(TOW_ERR_DENIED, "the peer's NICs have another kind of address");
    unsigned far = pair.nics[TOW_RMA_REMOTE];
    const struct tow_rma_approach approach = {lineup.addresses[far], far + 1,
                                              rma->nics.at[pair.nics[TOW_RMA_LOCAL]]->initiator, 1};
    if (rma->core.services->settings->links == 1 || rma->nics.count + lineup.count == 2)
        lineup.count = 0;
    return tow_rma_endpoint_create(rma, peer, &approach, &lineup, out);
}
