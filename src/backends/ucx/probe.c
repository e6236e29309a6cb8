#include "backends/ucx/probe.h"

tow_status tow_ucx_probe_start(struct tow_ucx_probe *probe, struct tow_ucx_worker *worker,
                               const void *address)
{
    probe->is_answered = false;
    tow_status status = tow_ucx_worker_check_room(worker);
    if (status == TOW_OK)
        status = tow_ucx_connect(worker, address, &probe->connection);
    if (status != TOW_OK)
        return status;
    ucs_status_ptr_t request =
        tow_ucp.ep_flush_nbx(probe->connection.ep, &(ucp_request_param_t){0});
    if (!request)
        return tow_fail(TOW_ERR_UNSUPPORTED,
                        "UCX reaches this NIXL agent by a transport that needs no answer from it");
    if (UCS_PTR_IS_ERR(request))
        return tow_ucx_fail_connection(UCS_PTR_RAW_STATUS(request));
    probe->flush = request;
    return TOW_OK;
}

tow_status tow_ucx_probe_check(struct tow_ucx_probe *probe)
{
    ucs_status_t result = probe->connection.failure != UCS_OK
                              ? probe->connection.failure
                              : tow_ucp.request_check_status(probe->flush);
    probe->is_answered = result == UCS_OK;
    if (result == UCS_INPROGRESS)
        return TOW_PENDING;
    return probe->is_answered ? TOW_OK : tow_ucx_fail_connection(result);
}

void tow_ucx_probe_stop(struct tow_ucx_probe *probe, struct tow_ucx_worker *worker)
{
    if (probe->connection.ep)
        tow_ucx_disconnect(worker, &probe->connection,
                           !probe->is_answered && worker->context->handles_errors);
    if (probe->flush)
        tow_ucp.request_free(probe->flush);
    probe->flush = NULL;
}
