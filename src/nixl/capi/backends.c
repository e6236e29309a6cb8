/* Plugins, backends and their parameters. */
#include "nixl/capi/handles.h"

/* The only list of strings is that of the plugins. */
struct nixl_capi_string_list_s {
    const struct nx_plugin *const *plugins;
    size_t count;
};

struct nixl_capi_mem_list_s {
    unsigned types;
};

struct nixl_capi_param_iter_s {
    struct nx_params params; /* a copy, so that the original may change or go */
    size_t next;
};

nixl_capi_status_t nixl_capi_get_available_plugins(nixl_capi_agent_t agent,
                                                   nixl_capi_string_list_t *plugins)
{
    if (!agent || !plugins)
        return INVALID;
    *plugins = malloc(sizeof(**plugins));
    if (*plugins)
        **plugins = (struct nixl_capi_string_list_s){nx_plugins, NX_PLUGINS};
    return made(*plugins);
}

nixl_capi_status_t nixl_capi_string_list_size(nixl_capi_string_list_t list, size_t *size)
{
    if (!list || !size)
        return INVALID;
    *size = list->count;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_string_list_get(nixl_capi_string_list_t list, size_t index,
                                             const char **str)
{
    if (!list || !str || index >= list->count)
        return INVALID;
    *str = list->plugins[index]->name;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_destroy_string_list(nixl_capi_string_list_t list)
{
    return freed(list);
}

nx_status params_copy(const struct nx_params *params, nixl_capi_params_t *copy)
{
    nixl_capi_params_t fresh = calloc(1, sizeof(*fresh));
    nx_status status =
        fresh ? nx_params_merge(&fresh->params, params) : nx_status_of(tow_fail_memory());
    if (status == NX_SUCCESS)
        *copy = fresh;
    else
        nixl_capi_destroy_params(fresh);
    return status;
}

static nx_status describe(unsigned plugin, const struct nx_params *from, nixl_capi_mem_list_t *mems,
                          nixl_capi_params_t *params)
{
    nixl_capi_mem_list_t list = malloc(sizeof(*list));
    nx_status status = list ? params_copy(from, params) : nx_status_of(tow_fail_memory());
    if (status != NX_SUCCESS) {
        free(list);
        return status;
    }
    list->types = nx_plugins[plugin]->memory_types;
    *mems = list;
    return NX_SUCCESS;
}

nixl_capi_status_t nixl_capi_get_plugin_params(nixl_capi_agent_t agent, const char *plugin_name,
                                               nixl_capi_mem_list_t *mems,
                                               nixl_capi_params_t *params)
{
    if (!agent || !plugin_name || !mems || !params)
        return INVALID;
    unsigned number;
    nx_status status = nx_plugin_find(plugin_name, &number);
    if (status == NX_SUCCESS)
        status = describe(number, &nx_plugins[number]->defaults, mems, params);
    return report(agent, __func__, blurred(status));
}

nixl_capi_status_t nixl_capi_create_backend(nixl_capi_agent_t agent, const char *plugin_name,
                                            nixl_capi_params_t params, nixl_capi_backend_t *backend)
{
    if (!agent || !plugin_name || !params || !backend)
        return INVALID;
    nixl_capi_backend_t fresh = malloc(sizeof(*fresh));
    nx_status status =
        fresh ? nx_backend_create(&agent->nx, plugin_name, &params->params, &fresh->number)
              : nx_status_of(tow_fail_memory());
    if (status == NX_SUCCESS)
        *backend = fresh;
    else
        free(fresh);
    return report(agent, __func__, blurred(status));
}

nixl_capi_status_t nixl_capi_get_backend_params(nixl_capi_agent_t agent,
                                                nixl_capi_backend_t backend,
                                                nixl_capi_mem_list_t *mems,
                                                nixl_capi_params_t *params)
{
    if (!agent || !backend || !mems || !params)
        return INVALID;
    unsigned number = backend->number;
    nx_status status = nx_backend_check(&agent->nx, number);
    if (status == NX_SUCCESS)
        status = describe(number, &agent->nx.params[number], mems, params);
    return report(agent, __func__, blurred(status));
}

nixl_capi_status_t nixl_capi_destroy_backend(nixl_capi_backend_t backend)
{
    return freed(backend);
}

nixl_capi_status_t nixl_capi_mem_list_size(nixl_capi_mem_list_t list, size_t *size)
{
    if (!list || !size)
        return INVALID;
    *size = (size_t)__builtin_popcount(list->types);
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_mem_list_is_empty(nixl_capi_mem_list_t list, bool *is_empty)
{
    if (!list || !is_empty)
        return INVALID;
    *is_empty = !list->types;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_mem_list_get(nixl_capi_mem_list_t list, size_t index,
                                          nixl_capi_mem_type_t *mem_type)
{
    unsigned types = list ? list->types : 0;
    for (; types && index; index--)
        types &= types - 1;
    if (!types || !mem_type)
        return INVALID;
    *mem_type = (nixl_capi_mem_type_t)__builtin_ctz(types);
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_destroy_mem_list(nixl_capi_mem_list_t list)
{
    return freed(list);
}

nixl_capi_status_t nixl_capi_mem_type_to_string(nixl_capi_mem_type_t mem_type, const char **str)
{
    static const char *const names[] = {"DRAM", "VRAM", "BLOCK", "OBJECT", "FILE", "UNKNOWN"};
    if (!str || (unsigned)mem_type >= TOW_COUNT(names))
        return INVALID;
    *str = names[mem_type];
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_create_params(nixl_capi_params_t *params)
{
    return params ? made(*params = calloc(1, sizeof(**params))) : INVALID;
}

nixl_capi_status_t nixl_capi_params_add(nixl_capi_params_t params, const char *key,
                                        const char *value)
{
    return params && key && value ? narrow(NULL, nx_params_set(&params->params, key, value))
                                  : INVALID;
}

nixl_capi_status_t nixl_capi_params_is_empty(nixl_capi_params_t params, bool *is_empty)
{
    if (!params || !is_empty)
        return INVALID;
    *is_empty = params->params.count == 0;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_destroy_params(nixl_capi_params_t params)
{
    if (params)
        nx_params_free(&params->params);
    return freed(params);
}

nixl_capi_status_t nixl_capi_params_create_iterator(nixl_capi_params_t params,
                                                    nixl_capi_param_iter_t *iter)
{
    if (!params || !iter)
        return INVALID;
    *iter = calloc(1, sizeof(**iter));
    if (*iter && nx_params_merge(&(*iter)->params, &params->params) != NX_SUCCESS) {
        nixl_capi_params_destroy_iterator(*iter);
        *iter = NULL;
    }
    return made(*iter);
}

nixl_capi_status_t nixl_capi_params_iterator_next(nixl_capi_param_iter_t iter, const char **key,
                                                  const char **value, bool *has_next)
{
    if (!iter || !key || !value || !has_next)
        return INVALID;
    if (iter->next < iter->params.count) {
        *key = iter->params.at[iter->next].key;
        *value = iter->params.at[iter->next++].value;
    }
    *has_next = iter->next < iter->params.count;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_params_destroy_iterator(nixl_capi_param_iter_t iter)
{
    if (iter)
        nx_params_free(&iter->params);
    return freed(iter);
}
