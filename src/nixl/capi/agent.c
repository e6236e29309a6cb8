/* Agents, registration and metadata. */
#include "nixl/capi/handles.h"

#include "nixl/model/metadata.h"

bool nixl_capi_is_stub(void)
{
    return false;
}

nixl_capi_status_t nixl_capi_create_configured_agent(const char *name,
                                                     const nixl_capi_agent_config_t *cfg,
                                                     nixl_capi_agent_t *agent)
{
    if (!name || !cfg || !agent)
        return INVALID;
    if (cfg->enable_listen_thread && (cfg->listen_port < 0 || cfg->listen_port > UINT16_MAX))
        return report(NULL, __func__,
                      tow_fail(NX_INVALID_PARAM, "%d is not a port", cfg->listen_port));
    struct nx_config config = {.listen = cfg->enable_listen_thread,
                               .port = (uint16_t)cfg->listen_port,
                               .telemetry = cfg->capture_telemetry};
    nixl_capi_agent_t fresh = calloc(1, sizeof(*fresh));
    nx_status status =
        fresh ? nx_agent_init(&fresh->nx, name, &config) : nx_status_of(tow_fail_memory());
    if (status == NX_SUCCESS)
        *agent = fresh;
    else
        free(fresh);
    return report(NULL, __func__, blurred(status));
}

nixl_capi_status_t nixl_capi_create_agent(const char *name, nixl_capi_agent_t *agent)
{
    return nixl_capi_create_configured_agent(name, &(nixl_capi_agent_config_t){0}, agent);
}

nixl_capi_status_t nixl_capi_v05_create_agent(const char *name, nixl_capi_agent_t *agent)
{
    nixl_capi_status_t status = nixl_capi_create_agent(name, agent);
    if (status == NIXL_CAPI_SUCCESS)
        (*agent)->v05 = true;
    return status;
}

nixl_capi_status_t nixl_capi_destroy_agent(nixl_capi_agent_t agent)
{
    if (!agent)
        return INVALID;
    nx_status status = nx_agent_destroy(&agent->nx);
    free(agent);
    return report(NULL, __func__, status);
}

static nixl_capi_status_t with_regions(nixl_capi_agent_t agent, nixl_capi_reg_dlist_t dlist,
                                       nixl_capi_opt_args_t args, const char *function,
                                       nx_status (*call)(struct nx_agent *, const tow_list *,
                                                         const struct nx_options *))
{
    if (!agent || !dlist)
        return INVALID;
    const tow_list *list;
    nx_status status = dlist_blocks(&dlist->dlist, &list);
    return report(agent, function,
                  status == NX_SUCCESS ? call(&agent->nx, list, options_of(args)) : status);
}

nixl_capi_status_t nixl_capi_register_mem(nixl_capi_agent_t agent, nixl_capi_reg_dlist_t dlist,
                                          nixl_capi_opt_args_t opt_args)
{
    return with_regions(agent, dlist, opt_args, __func__, nx_register);
}

nixl_capi_status_t nixl_capi_deregister_mem(nixl_capi_agent_t agent, nixl_capi_reg_dlist_t dlist,
                                            nixl_capi_opt_args_t opt_args)
{
    return with_regions(agent, dlist, opt_args, __func__, nx_deregister);
}

nixl_capi_status_t nixl_capi_send_local_partial_md(nixl_capi_agent_t agent,
                                                   nixl_capi_reg_dlist_t descs,
                                                   nixl_capi_opt_args_t opt_args)
{
    return with_regions(agent, descs, opt_args, __func__, nx_metadata_send);
}

static nx_status export(nixl_capi_agent_t agent, nixl_capi_reg_dlist_t descs,
                        nixl_capi_opt_args_t args, void **data, size_t *len)
{
    const tow_list *list = NULL;
    tow_bytes blob;
    nx_status status = descs ? dlist_blocks(&descs->dlist, &list) : NX_SUCCESS;
    if (status == NX_SUCCESS)
        status = nx_metadata_get(&agent->nx, list, options_of(args), &blob);
    if (status == NX_SUCCESS) {
        *data = blob.data;
        *len = blob.size;
    }
    return status;
}

nixl_capi_status_t nixl_capi_get_local_md(nixl_capi_agent_t agent, void **data, size_t *len)
{
    return agent && data && len ? report(agent, __func__, export(agent, NULL, NULL, data, len))
                                : INVALID;
}

nixl_capi_status_t nixl_capi_get_local_partial_md(nixl_capi_agent_t agent,
                                                  nixl_capi_reg_dlist_t descs, void **data,
                                                  size_t *len, nixl_capi_opt_args_t opt_args)
{
    if (!agent || !descs || !data || !len)
        return INVALID;
    return report(agent, __func__, export(agent, descs, opt_args, data, len));
}

nixl_capi_status_t nixl_capi_load_remote_md(nixl_capi_agent_t agent, const void *data, size_t len,
                                            char **agent_name)
{
    if (!agent || !data || !len || !agent_name)
        return INVALID;
    char name[TOW_NAME_MAX + 1];
    nx_status status = nx_metadata_load(&agent->nx, data, len, name);
    return status == NX_SUCCESS ? made(*agent_name = strdup(name))
                                : report(agent, __func__, status);
}

nixl_capi_status_t nixl_capi_check_remote_md(nixl_capi_agent_t agent, const char *remote_name,
                                             nixl_capi_xfer_dlist_t descs)
{
    if (!agent || !remote_name)
        return INVALID;
    const tow_list *list = NULL;
    nx_status status = descs ? dlist_blocks(&descs->dlist, &list) : NX_SUCCESS;
    return narrow(agent,
                  status == NX_SUCCESS ? nx_metadata_check(&agent->nx, remote_name, list) : status);
}

nixl_capi_status_t nixl_capi_invalidate_remote_md(nixl_capi_agent_t agent, const char *remote_agent)
{
    if (!agent || !remote_agent)
        return INVALID;
    nx_status status = nx_metadata_invalidate(&agent->nx, remote_agent);
    /* The crate invalidates every peer that it ever loaded, gone or not. */
    return status == NX_NOT_FOUND ? narrow(agent, status) : report(agent, __func__, status);
}

nixl_capi_status_t nixl_capi_agent_make_connection(nixl_capi_agent_t agent,
                                                   const char *remote_agent,
                                                   nixl_capi_opt_args_t opt_args)
{
    return agent && remote_agent ? report(agent, __func__, nx_connect(&agent->nx, remote_agent))
                                 : INVALID;
}

nixl_capi_status_t nixl_capi_send_local_md(nixl_capi_agent_t agent, nixl_capi_opt_args_t opt_args)
{
    return agent ? report(agent, __func__, nx_metadata_send(&agent->nx, NULL, options_of(opt_args)))
                 : INVALID;
}

nixl_capi_status_t nixl_capi_fetch_remote_md(nixl_capi_agent_t agent, const char *remote_name,
                                             nixl_capi_opt_args_t opt_args)
{
    if (!agent || !remote_name)
        return INVALID;
    return report(agent, __func__,
                  nx_metadata_fetch(&agent->nx, remote_name, options_of(opt_args)));
}

nixl_capi_status_t nixl_capi_invalidate_local_md(nixl_capi_agent_t agent,
                                                 nixl_capi_opt_args_t opt_args)
{
    return agent ? report(agent, __func__, nx_metadata_withdraw(&agent->nx, options_of(opt_args)))
                 : INVALID;
}
