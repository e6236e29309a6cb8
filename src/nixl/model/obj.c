/* The "OBJ" plugin. */
#include "nixl/model/plugins.h"

#include "base/error.h"
#include "nixl/model/config.h"

static const char *const keys[] = {
    "access_key",   "secret_key",    "session_token", "bucket",    "endpoint_override",
    "scheme",       "region",        "ca_bundle",     "profile",   "use_virtual_addressing",
    "req_checksum", "resp_checksum", "proxy",         "part_size", "connections",
    "retries",
};

/* NIXL ignores keys that it does not know, and its others tune clients that Towline lacks. Of two
 * settings with one key, the later wins. */
static nx_status open_objects(tow_agent *agent, struct nx_params *params)
{
    tow_setting settings[TOW_COUNT(keys) + 2] = {{"bucket", nx_setting("AWS_DEFAULT_BUCKET")}};
    for (size_t i = 0; i < TOW_COUNT(keys); i++)
        settings[i + 1] = (tow_setting){keys[i], nx_params_get(params, keys[i])};
    return tow_storage_configure(agent, "s3", settings) == TOW_OK ? NX_SUCCESS : NX_BACKEND;
}

const struct nx_plugin nx_obj_plugin = {
    .name = "OBJ",
    .memory_types = 1u << TOW_MEM_HOST | 1u << TOW_MEM_OBJECT,
    .open = open_objects,
    .queried_as = TOW_MEM_OBJECT,
    .route = "s3",
};
