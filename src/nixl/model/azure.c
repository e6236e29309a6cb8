/* The "AZURE_BLOB" plugin. */
#include "nixl/model/plugins.h"

#include "base/error.h"
#include "nixl/model/config.h"

/* The parameters, each with NIXL's setting if it has one. */
static const char *const keys[][2] = {
    {"container_name", "AZURE_STORAGE_CONTAINER_NAME"},
    {"account_url", "AZURE_STORAGE_ACCOUNT_URL"},
    {"connection_string", "AZURE_STORAGE_CONNECTION_STRING"},
    {"ca_bundle", "AZURE_CA_BUNDLE"},
    {"proxy"},
    {"part_size"},
    {"connections"},
    {"retries"},
};

/* As in NIXL, a connection string from anywhere wins over an account's URL. */
static nx_status open_blobs(tow_agent *agent, struct nx_params *params)
{
    tow_setting settings[TOW_COUNT(keys) + 1] = {{NULL}};
    for (size_t i = 0; i < TOW_COUNT(keys); i++) {
        const char *value = nx_params_get(params, keys[i][0]);
        bool is_given = value && *value;
        settings[i] =
            (tow_setting){keys[i][0], is_given || !keys[i][1] ? value : nx_setting(keys[i][1])};
    }
    if (!settings[0].value || !*settings[0].value)
        return tow_fail(NX_BACKEND, "no container is set: give \"%s\" or %s", keys[0][0],
                        keys[0][1]);
    return tow_storage_configure(agent, "azure", settings) == TOW_OK ? NX_SUCCESS : NX_BACKEND;
}

const struct nx_plugin nx_azure_plugin = {
    .name = "AZURE_BLOB",
    .memory_types = 1u << TOW_MEM_HOST | 1u << TOW_MEM_OBJECT,
    .open = open_blobs,
    .queried_as = TOW_MEM_OBJECT,
    .route = "azure",
    .prefix = "az:///",
};
