/* Prepared lists and requests. */
#include "nixl/cxx/call.h"

using towline::Call;

namespace
{
template <class List>
nixl_status_t prepare(nx_agent *agent, const std::string &peer, const List &blocks,
                      nixlDlistH *&prepared, const nixl_opt_args_t *args)
{
    auto made = std::make_unique<nixlDlistH>();
    Call call("prepXferDlist", args);
    const char *name = call.text(peer);
    const tow_list *list = call.list(blocks);
    call.then([&] { return nx_prepare(agent, name, list, call.options(), made.get()); });
    prepared = call.ok() ? made.release() : nullptr;
    return call.end();
}

/* `make` fills in the model's request. */
template <class Make> nixl_status_t make_request(Call &call, nixlXferReqH *&request, Make make)
{
    auto made = std::make_unique<nixlXferReqH>();
    request = call.then([&] { return make(made.get()); }).ok() ? made.release() : nullptr;
    return call.end();
}

nx_indices indices_of(const nixlDlistH &list, std::span<const int> indices)
{
    return {&list, reinterpret_cast<const uint32_t *>(indices.data()), indices.size()};
}

nixl_status_t refuse_null(const char *function)
{
    return static_cast<nixl_status_t>(
        nx_report(function, nx_refuse(NX_INVALID_PARAM, "the handle is null")));
}

/* Logs the first failure of each post. */
nixl_status_t outcome(nixlXferReqH *request, const char *function, nx_status status)
{
    if (status < 0 && !request->failure_logged.exchange(true))
        nx_report(function, status);
    return static_cast<nixl_status_t>(status);
}

nixl_status_t refuse_view(nixlMemViewH &view)
{
    view = nullptr;
    return static_cast<nixl_status_t>(nx_report(
        "prepMemView", nx_refuse(NX_NOT_SUPPORTED, "Towline has no GPU-side memory views")));
}
} // namespace

nixl_status_t nixlAgent::prepXferDlist(const std::string &agent, const nixl_xfer_dlist_t &blocks,
                                       nixlDlistH *&prepared, const nixl_opt_args_t *args) const
{
    return prepare(data.get(), agent, blocks, prepared, args);
}

nixl_status_t nixlAgent::prepXferDlist(const std::string &agent, const nixl_stride_dlist_t &rows,
                                       nixlDlistH *&prepared, const nixl_opt_args_t *args) const
{
    return prepare(data.get(), agent, rows, prepared, args);
}

nixl_status_t nixlAgent::prepXferDlist(const nixl_xfer_dlist_t &blocks, nixlDlistH *&prepared,
                                       const nixl_opt_args_t *args) const
{
    return prepare(data.get(), NIXL_INIT_AGENT, blocks, prepared, args);
}

nixl_status_t nixlAgent::prepXferDlist(const nixl_stride_dlist_t &rows, nixlDlistH *&prepared,
                                       const nixl_opt_args_t *args) const
{
    return prepare(data.get(), NIXL_INIT_AGENT, rows, prepared, args);
}

nixl_status_t nixlAgent::releasedDlistH(nixlDlistH *prepared) const
{
    if (prepared)
        tow_prepared_release(prepared->prepared);
    delete prepared;
    return NIXL_SUCCESS;
}

nixl_status_t nixlAgent::makeXferReq(nixl_xfer_op_t operation, const nixlDlistH &local,
                                     std::span<const int> local_indices, const nixlDlistH &remote,
                                     std::span<const int> remote_indices, nixlXferReqH *&request,
                                     const nixl_opt_args_t *args) const
{
    Call call(__func__, args);
    return make_request(call, request, [&](nx_request *made) {
        return nx_request_make(data.get(), operation, indices_of(local, local_indices),
                               indices_of(remote, remote_indices), call.options(), made);
    });
}

nixl_status_t nixlAgent::makeXferReq(const nixl_xfer_op_t &operation, const nixlDlistH *local,
                                     const std::vector<int> &local_indices,
                                     const nixlDlistH *remote,
                                     const std::vector<int> &remote_indices, nixlXferReqH *&request,
                                     const nixl_opt_args_t *args) const
{
    request = nullptr;
    if (!local || !remote)
        return refuse_null(__func__);
    return makeXferReq(operation, *local, local_indices, *remote, remote_indices, request, args);
}

nixl_status_t nixlAgent::createXferReq(const nixl_xfer_op_t &operation,
                                       const nixl_xfer_dlist_t &local,
                                       const nixl_xfer_dlist_t &remote, const std::string &peer,
                                       nixlXferReqH *&request, const nixl_opt_args_t *args) const
{
    Call call(__func__, args);
    const char *name = call.text(peer);
    const tow_list *here = call.list(local), *there = call.list(remote);
    return make_request(call, request, [&](nx_request *made) {
        return nx_request_create(data.get(), operation, here, there, name, call.options(), made);
    });
}

nixl_status_t nixlAgent::postXferReq(nixlXferReqH *request, const nixl_opt_args_t *args) const
{
    if (!request)
        return refuse_null(__func__);
    Call call(__func__, args);
    if (!call.ok())
        return call.end();
    request->failure_logged.store(false, std::memory_order_relaxed);
    return outcome(request, __func__, nx_request_post(request, call.options()));
}

nixl_status_t nixlAgent::getXferStatus(nixlXferReqH *request) const
{
    if (!request)
        return refuse_null(__func__);
    return outcome(request, __func__, nx_status_of(tow_request_status(request->request)));
}

nixl_status_t nixlAgent::releaseXferReq(nixlXferReqH *request) const
{
    if (!request)
        return refuse_null(__func__);
    tow_request_release(request->request);
    delete request;
    return NIXL_SUCCESS;
}

nixl_status_t nixlAgent::estimateXferCost(const nixlXferReqH *request,
                                          std::chrono::microseconds &duration,
                                          std::chrono::microseconds &margin, nixl_cost_t &method,
                                          const nixl_opt_args_t *args) const
{
    if (!request)
        return refuse_null(__func__);
    int64_t duration_us, margin_us;
    nx_status status = nx_request_estimate(request, &duration_us, &margin_us);
    if (status == NX_SUCCESS) {
        duration = std::chrono::microseconds(duration_us);
        margin = std::chrono::microseconds(margin_us);
        method = nixl_cost_t::ANALYTICAL_BACKEND;
    }
    return static_cast<nixl_status_t>(nx_report(__func__, status));
}

nixl_status_t nixlAgent::getXferTelemetry(const nixlXferReqH *request,
                                          nixl_xfer_telem_t &telemetry) const
{
    if (!request)
        return refuse_null(__func__);
    nx_telemetry found;
    nx_status status = nx_request_telemetry(request, &found);
    if (status == NX_SUCCESS)
        telemetry = {chrono_point_t(chrono_period_us_t(found.start_us)),
                     chrono_period_us_t(found.post_us), chrono_period_us_t(found.transfer_us),
                     found.bytes, found.blocks};
    return static_cast<nixl_status_t>(status);
}

nixl_status_t nixlAgent::queryXferBackend(const nixlXferReqH *request, nixlBackendH *&backend) const
{
    if (!request)
        return refuse_null(__func__);
    backend = towline::backend_of(request->backend);
    return NIXL_SUCCESS;
}

nixl_status_t nixlAgent::prepMemView(const nixl_remote_dlist_t &blocks, nixlMemViewH &view,
                                     const nixl_opt_args_t *args) const
{
    return refuse_view(view);
}

nixl_status_t nixlAgent::prepMemView(const nixl_local_dlist_t &blocks, nixlMemViewH &view,
                                     const nixl_opt_args_t *args) const
{
    return refuse_view(view);
}

/* No view is ever made, so there is none to free. */
void nixlAgent::releaseMemView(nixlMemViewH view) const
{
}
