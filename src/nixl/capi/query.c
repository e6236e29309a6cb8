#include "nixl/capi/handles.h"

struct nixl_capi_query_resp_list_s {
    struct nx_answer *answers;
    size_t count;
};

static void empty(nixl_capi_query_resp_list_t list)
{
    for (size_t i = 0; list->answers && i < list->count; i++)
        nx_params_free(&list->answers[i].params);
    free(list->answers);
}

nixl_capi_status_t nixl_capi_query_mem(nixl_capi_agent_t agent, nixl_capi_reg_dlist_t descs,
                                       nixl_capi_query_resp_list_t resp,
                                       nixl_capi_opt_args_t opt_args)
{
    if (!agent || !descs || !resp)
        return INVALID;
    const tow_list *list;
    nx_status status = dlist_blocks(&descs->dlist, &list);
    struct nixl_capi_query_resp_list_s fresh = {.count = tow_list_count(list)};
    fresh.answers = calloc(fresh.count + 1, sizeof(*fresh.answers));
    if (status == NX_SUCCESS)
        status = fresh.answers ? nx_query(&agent->nx, list, options_of(opt_args), fresh.answers)
                               : nx_status_of(tow_fail_memory());
    empty(status == NX_SUCCESS ? resp : &fresh);
    if (status == NX_SUCCESS)
        *resp = fresh;
    return report(agent, __func__, status);
}

nixl_capi_status_t nixl_capi_create_query_resp_list(nixl_capi_query_resp_list_t *list)
{
    return list ? made(*list = calloc(1, sizeof(**list))) : INVALID;
}

nixl_capi_status_t nixl_capi_destroy_query_resp_list(nixl_capi_query_resp_list_t list)
{
    if (list)
        empty(list);
    return freed(list);
}

nixl_capi_status_t nixl_capi_query_resp_list_size(nixl_capi_query_resp_list_t list, size_t *size)
{
    if (!list || !size)
        return INVALID;
    *size = list->count;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_query_resp_list_has_value(nixl_capi_query_resp_list_t list,
                                                       size_t index, bool *has_value)
{
    if (!list || !has_value || index >= list->count)
        return INVALID;
    *has_value = list->answers[index].exists;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_query_resp_list_get_params(nixl_capi_query_resp_list_t list,
                                                        size_t index, nixl_capi_params_t *params)
{
    if (!list || !params || index >= list->count || !list->answers[index].exists)
        return INVALID;
    return narrow(NULL, params_copy(&list->answers[index].params, params));
}
