/* Memory views let a GPU kernel start transfers itself, which Towline does not support. */
#include "nixl/capi/handles.h"

/* Only a view could use its descriptors, so it keeps none. */
struct nixl_capi_remote_dlist_s {
    nixl_capi_mem_type_t type;
};

static nixl_capi_status_t unsupported(const char *function)
{
    return report(NULL, function,
                  tow_fail(NX_NOT_SUPPORTED, "Towline does not support GPU-side memory views"));
}

nixl_capi_status_t nixl_capi_prep_mem_view_local(nixl_capi_agent_t agent,
                                                 nixl_capi_xfer_dlist_t descs,
                                                 nixl_capi_mem_view_t *mvh,
                                                 nixl_capi_opt_args_t opt_args)
{
    return agent && descs && mvh ? unsupported(__func__) : INVALID;
}

nixl_capi_status_t nixl_capi_prep_mem_view_remote(nixl_capi_agent_t agent,
                                                  nixl_capi_remote_dlist_t descs,
                                                  nixl_capi_mem_view_t *mvh,
                                                  nixl_capi_opt_args_t opt_args)
{
    return agent && descs && mvh ? unsupported(__func__) : INVALID;
}

nixl_capi_status_t nixl_capi_release_mem_view(nixl_capi_agent_t agent, nixl_capi_mem_view_t mvh)
{
    return agent && mvh ? unsupported(__func__) : INVALID;
}

nixl_capi_status_t nixl_capi_create_remote_dlist(nixl_capi_mem_type_t mem_type,
                                                 nixl_capi_remote_dlist_t *dlist)
{
    if (!dlist)
        return INVALID;
    *dlist = malloc(sizeof(**dlist));
    if (*dlist)
        (*dlist)->type = mem_type;
    return made(*dlist);
}

nixl_capi_status_t nixl_capi_destroy_remote_dlist(nixl_capi_remote_dlist_t dlist)
{
    return freed(dlist);
}

nixl_capi_status_t nixl_capi_remote_dlist_add_desc(nixl_capi_remote_dlist_t dlist, uintptr_t addr,
                                                   size_t len, uint64_t dev_id,
                                                   const char *remote_agent)
{
    return dlist ? NIXL_CAPI_SUCCESS : INVALID;
}
