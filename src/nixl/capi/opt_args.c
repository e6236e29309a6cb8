#include "nixl/capi/handles.h"

/* Empty bytes are copied as NULL. */
static nixl_capi_status_t copy_out(const void *from, size_t size, void **data, size_t *len)
{
    if (!data || !len || (!from && size))
        return INVALID;
    void *copy = size ? malloc(size) : NULL;
    if (size && !copy)
        return NIXL_CAPI_ERROR_BACKEND;
    *data = size ? memcpy(copy, from, size) : NULL;
    *len = size;
    return NIXL_CAPI_SUCCESS;
}

static nixl_capi_status_t replace(tow_bytes *bytes, const void *data, size_t len)
{
    void *old = bytes->data;
    nixl_capi_status_t status = copy_out(data, len, &bytes->data, &bytes->size);
    if (status == NIXL_CAPI_SUCCESS)
        free(old);
    return status;
}

nixl_capi_status_t nixl_capi_create_opt_args(nixl_capi_opt_args_t *args)
{
    return args ? made(*args = calloc(1, sizeof(**args))) : INVALID;
}

nixl_capi_status_t nixl_capi_destroy_opt_args(nixl_capi_opt_args_t args)
{
    if (args) {
        free(args->options.notification.data);
        free((char *)args->options.host);
        free(args->custom.data);
    }
    return freed(args);
}

nixl_capi_status_t nixl_capi_opt_args_add_backend(nixl_capi_opt_args_t args,
                                                  nixl_capi_backend_t backend)
{
    if (!args || !backend)
        return INVALID;
    args->options.backends |= 1u << backend->number;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_opt_args_set_notif_msg(nixl_capi_opt_args_t args, const void *data,
                                                    size_t len)
{
    return args ? replace(&args->options.notification, data, len) : INVALID;
}

nixl_capi_status_t nixl_capi_opt_args_get_notif_msg(nixl_capi_opt_args_t args, void **data,
                                                    size_t *len)
{
    return args ? copy_out(args->options.notification.data, args->options.notification.size, data,
                           len)
                : INVALID;
}

nixl_capi_status_t nixl_capi_opt_args_set_custom_param(nixl_capi_opt_args_t args, const void *data,
                                                       size_t len)
{
    return args ? replace(&args->custom, data, len) : INVALID;
}

nixl_capi_status_t nixl_capi_opt_args_get_custom_param(nixl_capi_opt_args_t args, void **data,
                                                       size_t *len)
{
    return args ? copy_out(args->custom.data, args->custom.size, data, len) : INVALID;
}

static nixl_capi_status_t copy_flag(bool *to, bool from)
{
    if (!to)
        return INVALID;
    *to = from;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_opt_args_set_has_notif(nixl_capi_opt_args_t args, bool has_notif)
{
    return args ? copy_flag(&args->options.notifies, has_notif) : INVALID;
}

nixl_capi_status_t nixl_capi_opt_args_get_has_notif(nixl_capi_opt_args_t args, bool *has_notif)
{
    return args ? copy_flag(has_notif, args->options.notifies) : INVALID;
}

nixl_capi_status_t nixl_capi_opt_args_set_skip_desc_merge(nixl_capi_opt_args_t args,
                                                          bool skip_merge)
{
    return args ? copy_flag(&args->options.skip_merge, skip_merge) : INVALID;
}

nixl_capi_status_t nixl_capi_opt_args_get_skip_desc_merge(nixl_capi_opt_args_t args,
                                                          bool *skip_merge)
{
    return args ? copy_flag(skip_merge, args->options.skip_merge) : INVALID;
}

nixl_capi_status_t nixl_capi_opt_args_set_ip_addr(nixl_capi_opt_args_t args, const char *ip_addr)
{
    if (!args || !ip_addr)
        return INVALID;
    free((char *)args->options.host);
    return made(args->options.host = strdup(ip_addr));
}

nixl_capi_status_t nixl_capi_opt_args_set_port(nixl_capi_opt_args_t args, uint16_t port)
{
    if (!args)
        return INVALID;
    args->options.port = port;
    return NIXL_CAPI_SUCCESS;
}
