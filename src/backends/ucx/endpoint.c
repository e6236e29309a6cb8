#include "backends/ucx/endpoint.h"

#include "backends/ucx/nics.h"
#include "backends/ucx/packed.h"
#include "base/log.h"

void tow_ucx_judge(const struct tow_rma_core *core, struct tow_reader address,
                   struct tow_rma_far_end *far)
{
    const struct tow_ucx_context *context = tow_ucx_context_of(core->contexts[0]);
    enum tow_ucx_method method = context->method;
    far->nics = tow_ucx_address_domains(address, context->transports & TOW_UCX_RDMA);
    far->by_rdma = far->nics;
    far->copies = far->lets_puts_linger = !far->by_rdma;
    far->takes_frames =
        !far->peer->is_nixl &&
        (method == TOW_UCX_BY_TRANSPORT ? !far->by_rdma : method == TOW_UCX_BY_MESSAGES);
}

/* Splits what follows the error mode into the main worker's address and the lineup. */
static tow_status read_address(struct tow_reader *address, bool is_nixl,
                               struct tow_rma_lineup *lineup)
{
    lineup->count = 0;
    if ((is_nixl || tow_rma_lineup_take(address, tow_ucx_address_is_whole, lineup)) &&
        tow_ucx_address_is_whole(*address))
        return TOW_OK;
    return tow_fail(TOW_ERR_BAD_DATA, "the metadata is damaged: its UCX address is malformed");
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

/* A peer on this host is left to UCX, which may have a better way there than any NIC. */
tow_status tow_ucx_endpoint_connect(void *instance, const struct tow_identity *peer,
                                    struct tow_reader address, struct tow_endpoint **out)
{
    struct tow_ucx *ucx = instance;
    struct tow_rma_lineup lineup;
    if (!peer->is_nixl && tow_get_u8(&address) != ucx->rma.core.can_force)
        return refuse_other_mode(ucx, peer);
    tow_status status = read_address(&address, peer->is_nixl, &lineup);
    if (status != TOW_OK)
        return status;
    if (!ucx->rma.nics.count || tow_ucx_nics_are_in(ucx, &lineup))
        lineup.count = 0;
    const struct tow_rma_approach approach = {address, 0, ucx->initiators, ucx->initiator_count};
    return tow_rma_endpoint_create(&ucx->rma, peer, &approach, &lineup, out);
}

tow_status tow_ucx_endpoint_readdress(void *instance, struct tow_endpoint *endpoint,
                                      struct tow_reader address)
{
    struct tow_rma_lineup lineup;
    tow_get_u8(&address);
    tow_status status = read_address(&address, tow_rma_endpoint_is_nixl(endpoint), &lineup);
    return status == TOW_OK ? tow_rma_endpoint_readdress(endpoint, address, &lineup) : status;
}
