/* The "UCX" plugin, which stands for all the routes to memory. */
#include "nixl/model/plugins.h"

#include "base/error.h"
#include "base/settings.h"

#include <ctype.h>

/* NIXL's own keys are there for callers that look them up. An empty `routes` means TOW_ROUTES. */
static tow_setting defaults[] = {
    {"num_workers", "1"}, {"routes", ""}, {"ucx_devices", ""}, {"ucx_error_handling_mode", "peer"}};
enum {
    COUNT_TEXT = 8
};

/* NIXL also takes a count in hexadecimal, and any number of workers, where Towline makes do with
 * its most. Other text is passed on, to be judged as a setting. */
static const char *count_of(const struct nx_params *params, const char *key, char *text)
{
    const char *given = nx_params_get(params, key);
    if (!given || !isdigit((unsigned char)given[0]))
        return given;
    char *end;
    unsigned long count = strtoul(given, &end, tolower((unsigned char)given[1]) == 'x' ? 16 : 10);
    snprintf(text, COUNT_TEXT, "%u", count < TOW_THREADS_MAX ? (unsigned)count : TOW_THREADS_MAX);
    return *end ? given : text;
}

nx_status nx_report_routes(tow_agent *agent, struct nx_params *params)
{
    char routes[256] = "";
    tow_route_info route;
    for (size_t i = 0, used = 0; tow_agent_route(agent, i, &route) == TOW_OK; i++) {
        if (route.usable && !route.storage)
            used += (size_t)snprintf(routes + used, sizeof(routes) - used, "%s%s", used ? "," : "",
                                     route.name);
    }
    return nx_params_set(params, "routes", routes);
}

static nx_status open_memory(tow_agent *agent, struct nx_params *params)
{
    const char *devices = nx_params_get(params, "device_list");
    char workers[COUNT_TEXT], threads[COUNT_TEXT];
    const tow_setting ucx[] = {
        {"ucx_devices", devices ? devices : nx_params_get(params, "ucx_devices")},
        {"ucx_workers", count_of(params, "num_workers", workers)},
        {"ucx_threads", count_of(params, "num_threads", threads)},
        {"ucx_error_mode", nx_params_get(params, "ucx_error_handling_mode")},
        {"ucx_config", nx_params_get(params, "engine_config")},
        {0}};
    if (tow_agent_configure_ucx(agent, ucx) != TOW_OK ||
        tow_agent_open_routes(agent, nx_params_get(params, "routes")) != TOW_OK)
        return NX_BACKEND;
    return nx_report_routes(agent, params);
}

const struct nx_plugin nx_ucx_plugin = {
    .name = "UCX",
    .remote = true,
    /* Looking for a GPU would start its driver. Registering says so if there is none. */
    .memory_types = 1u << TOW_MEM_HOST | 1u << TOW_MEM_CUDA,
    .defaults = {defaults, TOW_COUNT(defaults)},
    .open = open_memory,
    .join = nx_report_routes,
};
