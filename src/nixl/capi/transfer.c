/* Prepared lists and requests. Calls on one never look into its agent, which may be gone. */
#include "nixl/capi/handles.h"

struct nixl_capi_xfer_dlist_handle_s {
    struct nx_prepared nx;
};

struct nixl_capi_xfer_req_s {
    struct nx_request nx; /* its request is NULL once released */
    bool v05;
    atomic_bool failure_logged; /* a failed request is often polled again */
};

nixl_capi_status_t nixl_capi_create_xfer_dlist_handle(nixl_capi_xfer_dlist_handle_t *handle)
{
    return handle ? made(*handle = calloc(1, sizeof(**handle))) : INVALID;
}

nixl_capi_status_t nixl_capi_destroy_xfer_dlist_handle(nixl_capi_xfer_dlist_handle_t handle)
{
    if (handle)
        tow_prepared_release(handle->nx.prepared);
    return freed(handle);
}

nixl_capi_status_t nixl_capi_agent_prep_xfer_dlist(nixl_capi_agent_t agent, const char *agent_name,
                                                   nixl_capi_xfer_dlist_t descs,
                                                   nixl_capi_xfer_dlist_handle_t handle,
                                                   nixl_capi_opt_args_t opt_args)
{
    if (!agent || !agent_name || !descs || !handle)
        return INVALID;
    const tow_list *list;
    struct nx_prepared prepared;
    nx_status status = dlist_blocks(&descs->dlist, &list);
    if (status == NX_SUCCESS)
        status = nx_prepare(&agent->nx, agent_name, list, options_of(opt_args), &prepared);
    if (status == NX_SUCCESS) {
        tow_prepared_release(handle->nx.prepared);
        handle->nx = prepared;
    }
    return report(agent, "nixl_capi_prep_xfer_dlist", status);
}

nixl_capi_status_t nixl_capi_prep_xfer_dlist(nixl_capi_agent_t agent, const char *agent_name,
                                             nixl_capi_xfer_dlist_t descs,
                                             nixl_capi_xfer_dlist_handle_t *dlist_hndl,
                                             nixl_capi_opt_args_t opt_args)
{
    nixl_capi_xfer_dlist_handle_t handle = NULL;
    nixl_capi_status_t status = dlist_hndl ? nixl_capi_create_xfer_dlist_handle(&handle) : INVALID;
    if (status == NIXL_CAPI_SUCCESS)
        status = nixl_capi_agent_prep_xfer_dlist(agent, agent_name, descs, handle, opt_args);
    if (status == NIXL_CAPI_SUCCESS)
        *dlist_hndl = handle;
    else
        free(handle);
    return status;
}

nixl_capi_status_t nixl_capi_release_xfer_dlist_handle(nixl_capi_agent_t agent,
                                                       nixl_capi_xfer_dlist_handle_t dlist_handle)
{
    return agent ? nixl_capi_destroy_xfer_dlist_handle(dlist_handle) : INVALID;
}

static nx_status wrap(nixl_capi_agent_t agent, const struct nx_request *request,
                      nixl_capi_xfer_req_t *handle)
{
    *handle = calloc(1, sizeof(**handle));
    if (!*handle) {
        tow_request_release(request->request);
        return nx_status_of(tow_fail_memory());
    }
    (*handle)->nx = *request;
    (*handle)->v05 = agent->v05;
    return NX_SUCCESS;
}

nixl_capi_status_t nixl_capi_make_xfer_req(nixl_capi_agent_t agent, nixl_capi_xfer_op_t operation,
                                           nixl_capi_xfer_dlist_handle_t local_descs,
                                           const int *local_indices, size_t local_indices_count,
                                           nixl_capi_xfer_dlist_handle_t remote_descs,
                                           const int *remote_indices, size_t remote_indices_count,
                                           nixl_capi_xfer_req_t *req_hndl,
                                           nixl_capi_opt_args_t opt_args)
{
    if (!agent || !local_descs || !remote_descs || !req_hndl)
        return INVALID;
    struct nx_indices local = {&local_descs->nx, (const uint32_t *)local_indices,
                               local_indices_count};
    struct nx_indices remote = {&remote_descs->nx, (const uint32_t *)remote_indices,
                                remote_indices_count};
    struct nx_request request;
    nx_status status =
        nx_request_make(&agent->nx, operation, local, remote, options_of(opt_args), &request);
    return report(agent, __func__, status == NX_SUCCESS ? wrap(agent, &request, req_hndl) : status);
}

nixl_capi_status_t nixl_capi_create_xfer_req(nixl_capi_agent_t agent, nixl_capi_xfer_op_t operation,
                                             nixl_capi_xfer_dlist_t local_descs,
                                             nixl_capi_xfer_dlist_t remote_descs,
                                             const char *remote_agent,
                                             nixl_capi_xfer_req_t *req_hndl,
                                             nixl_capi_opt_args_t opt_args)
{
    if (!agent || !local_descs || !remote_descs || !remote_agent || !req_hndl)
        return INVALID;
    const tow_list *local, *remote;
    struct nx_request request;
    nx_status status = dlist_blocks(&local_descs->dlist, &local);
    if (status == NX_SUCCESS)
        status = dlist_blocks(&remote_descs->dlist, &remote);
    if (status == NX_SUCCESS)
        status = nx_request_create(&agent->nx, operation, local, remote, remote_agent,
                                   options_of(opt_args), &request);
    return report(agent, __func__,
                  status == NX_SUCCESS ? wrap(agent, &request, req_hndl) : NX_BACKEND);
}

nixl_capi_status_t
nixl_capi_agent_make_xfer_req(nixl_capi_agent_t agent, nixl_capi_xfer_op_t operation,
                              nixl_capi_xfer_dlist_t local_descs,
                              nixl_capi_xfer_dlist_t remote_descs, const char *remote_agent,
                              nixl_capi_xfer_req_t *req_hndl, nixl_capi_opt_args_t opt_args)
{
    return nixl_capi_create_xfer_req(agent, operation, local_descs, remote_descs, remote_agent,
                                     req_hndl, opt_args);
}

static bool usable(nixl_capi_agent_t agent, nixl_capi_xfer_req_t req)
{
    return agent && req && req->nx.request;
}

static nixl_capi_status_t outcome(nixl_capi_xfer_req_t req, const char *function, nx_status status)
{
    if (status < 0 && !atomic_exchange(&req->failure_logged, true))
        report(NULL, function, status);
    return narrow(NULL, req->v05 ? blurred(status) : status);
}

nixl_capi_status_t nixl_capi_post_xfer_req(nixl_capi_agent_t agent, nixl_capi_xfer_req_t req_hndl,
                                           nixl_capi_opt_args_t opt_args)
{
    if (!usable(agent, req_hndl))
        return INVALID;
    atomic_store_explicit(&req_hndl->failure_logged, false, memory_order_relaxed);
    return outcome(req_hndl, __func__, nx_request_post(&req_hndl->nx, options_of(opt_args)));
}

nixl_capi_status_t nixl_capi_get_xfer_status(nixl_capi_agent_t agent, nixl_capi_xfer_req_t req_hndl)
{
    if (!usable(agent, req_hndl))
        return INVALID;
    return outcome(req_hndl, __func__, nx_status_of(tow_request_status(req_hndl->nx.request)));
}

nixl_capi_status_t nixl_capi_estimate_xfer_cost(nixl_capi_agent_t agent,
                                                nixl_capi_xfer_req_t req_hndl,
                                                nixl_capi_opt_args_t opt_args, int64_t *duration_us,
                                                int64_t *err_margin_us, nixl_capi_cost_t *method)
{
    if (!usable(agent, req_hndl) || !duration_us || !err_margin_us || !method)
        return INVALID;
    *method = NIXL_CAPI_COST_ANALYTICAL_BACKEND;
    return outcome(req_hndl, __func__,
                   nx_request_estimate(&req_hndl->nx, duration_us, err_margin_us));
}

nixl_capi_status_t nixl_capi_get_xfer_telemetry(nixl_capi_agent_t agent,
                                                nixl_capi_xfer_req_t req_hndl,
                                                nixl_capi_xfer_telemetry_t telemetry)
{
    if (!usable(agent, req_hndl) || !telemetry)
        return INVALID;
    struct nx_telemetry found;
    nx_status status = nx_request_telemetry(&req_hndl->nx, &found);
    if (status == NX_SUCCESS)
        *telemetry = (struct nixl_capi_xfer_telemetry_s){
            found.start_us, found.post_us, found.transfer_us, found.bytes, found.blocks};
    return narrow(NULL, status);
}

nixl_capi_status_t nixl_capi_query_xfer_backend(nixl_capi_agent_t agent,
                                                nixl_capi_xfer_req_t req_hndl,
                                                nixl_capi_backend_t *backend)
{
    if (!usable(agent, req_hndl) || !backend)
        return INVALID;
    *backend = malloc(sizeof(**backend));
    if (*backend)
        (*backend)->number = req_hndl->nx.backend;
    return made(*backend);
}

nixl_capi_status_t nixl_capi_release_xfer_req(nixl_capi_agent_t agent, nixl_capi_xfer_req_t req)
{
    if (!usable(agent, req))
        return INVALID;
    tow_request_release(req->nx.request);
    req->nx.request = NULL;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_destroy_xfer_req(nixl_capi_xfer_req_t req)
{
    return req && req->nx.request ? NIXL_CAPI_ERROR_INVALID_STATE : freed(req);
}
