#include "backends/ucx/probe.h"

#include "backends/ucx/parcel.h"

static tow_status lost(ucs_status_t result)
{
    return tow_fail(result == UCS_ERR_NO_MEMORY ? TOW_ERR_NO_MEMORY : TOW_ERR_PEER_LOST,
                    "the connection failed: %s", tow_ucp.status_string(result));
}

static tow_status flush(struct tow_ucx_probe *probe)
{
    ucs_status_ptr_t request = tow_ucp.ep_flush_nbx(probe->watch.ep, &(ucp_request_param_t){0});
    if (!request)
        return tow_fail(TOW_ERR_UNSUPPORTED,
                        "UCX reaches this NIXL agent by a transport that needs no answer from it");
    if (UCS_PTR_IS_ERR(request))
        return lost(UCS_PTR_RAW_STATUS(request));
    probe->flush = request;
    return TOW_OK;
}

void tow_ucx_probe_start(struct tow_ucx_probe *probe, struct tow_ucx_worker *worker,
                         const void *address, struct tow_op *op)
{
    probe->op = op;
    tow_status status = tow_ucx_worker_check_room(worker);
    if (status == TOW_OK)
        status = tow_ucx_connect(worker, address, &probe->watch);
    tow_fault_keep(&op->fault, status == TOW_OK ? flush(probe) : status);
}

bool tow_ucx_probe_check(struct tow_ucx_probe *probe)
{
    if (!probe->flush)
        return false;
    ucs_status_t result = probe->watch.failure != UCS_OK
                              ? probe->watch.failure
                              : tow_ucp.request_check_status(probe->flush);
    if (result == UCS_OK)
        probe->op->state = NULL;
    else if (result != UCS_INPROGRESS)
        tow_fault_keep(&probe->op->fault, lost(result));
    return result == UCS_OK;
}

void tow_ucx_probe_stop(struct tow_ucx_probe *probe, struct tow_ucx_worker *worker)
{
    bool answered = probe->op && !probe->op->state;
    if (probe->watch.ep)
        tow_ucx_disconnect(worker, &probe->watch, !answered && worker->context->handles_errors);
    if (probe->flush)
        tow_ucp.request_free(probe->flush);
    probe->flush = NULL;
    probe->op = NULL;
}
