#include "backends/ucx/nixl.h"

#include "backends/ucx/connection.h"
#include "engines/rma/parcel.h"
#include "lists/envelope.h"

/* NIXL takes one notification in each message. */
tow_status tow_ucx_notify_nixl(struct tow_rma_worker *worker, void *ep, struct tow_reader batch)
{
    struct tow_writer out = {0};
    tow_status status = TOW_OK;
    for (; batch.size && status == TOW_OK; out.size = 0) {
        struct tow_reader text = tow_get_part(&batch, tow_get_u32(&batch));
        tow_envelope_begin(&out);
        tow_field_put_text(&out, "name", worker->core->services->identity.name);
        tow_field_put(&out, "msg", text.data, text.size);
        status = out.failed
                     ? tow_fail_memory()
                     : tow_rma_send(worker, ep, &(struct tow_rma_header){0}, out.data, out.size);
    }
    free(out.data);
    return status;
}

tow_status tow_ucx_probe_start(struct tow_rma_worker *worker, struct tow_rma_probe *probe,
                               struct tow_reader address)
{
    probe->is_answered = false;
    tow_status status = tow_ucx_connect(worker, address, &probe->connection);
    if (status != TOW_OK)
        return status;
    ucs_status_ptr_t request =
        tow_ucp.ep_flush_nbx(probe->connection.ep, &(ucp_request_param_t){0});
    if (!request)
        return tow_fail(TOW_ERR_UNSUPPORTED,
                        "UCX reaches this NIXL agent by a transport that needs no answer from it");
    if (UCS_PTR_IS_ERR(request))
        return tow_ucx_outcome(UCS_PTR_RAW_STATUS(request));
    probe->request = request;
    return TOW_OK;
}

tow_status tow_ucx_probe_check(struct tow_rma_probe *probe)
{
    if (probe->connection.failure.status != TOW_OK)
        return tow_fault_raise(&probe->connection.failure);
    ucs_status_t result = tow_ucp.request_check_status(probe->request);
    probe->is_answered = result == UCS_OK;
    return result == UCS_INPROGRESS ? TOW_PENDING : tow_ucx_outcome(result);
}

void tow_ucx_probe_stop(struct tow_rma_worker *worker, struct tow_rma_probe *probe)
{
    if (probe->connection.ep)
        tow_rma_disconnect(worker, &probe->connection,
                           probe->is_answered ? TOW_RMA_GENTLY : TOW_RMA_BY_FORCE);
    if (probe->request)
        tow_ucp.request_free(probe->request);
    probe->request = NULL;
}
