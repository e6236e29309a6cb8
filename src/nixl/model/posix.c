/* The "POSIX" plugin. */
#include "nixl/model/plugins.h"

#include "base/error.h"

/* NIXL's keys are there for callers that look them up. They tune only NIXL's own engines. */
static tow_setting defaults[] = {{"ios_pool_size", "65536"},
                                 {"kernel_queue_size", "256"},
                                 {"use_aio", "false"},
                                 {"use_posix_aio", "false"},
                                 {"use_uring", "false"}};
static nx_status open_files(tow_agent *agent, struct nx_params *params)
{
    const tow_setting settings[] = {{"engine", nx_params_get(params, "engine")},
                                    {"depth", nx_params_get(params, "depth")},
                                    {NULL, NULL}};
    return tow_storage_configure(agent, "file", settings) == TOW_OK ? NX_SUCCESS : NX_BACKEND;
}

static nx_status set_number(struct nx_params *params, const char *key, int64_t number)
{
    char text[24];
    snprintf(text, sizeof(text), "%ld", number);
    return nx_params_set(params, key, text);
}

nx_status nx_describe_file(const tow_stat *stat, struct nx_params *params)
{
    nx_status status = set_number(params, "size", (int64_t)stat->size);
    if (status == NX_SUCCESS)
        status = set_number(params, "mode", stat->mode);
    return status == NX_SUCCESS ? set_number(params, "mtime", stat->modified) : status;
}

const struct nx_plugin nx_posix_plugin = {
    .name = "POSIX",
    .memory_types = 1u << TOW_MEM_HOST | 1u << TOW_MEM_FILE | 1u << TOW_MEM_BLOCK,
    .defaults = {defaults, TOW_COUNT(defaults)},
    .open = open_files,
    .queried_as = TOW_MEM_FILE,
    .describe = nx_describe_file,
};
