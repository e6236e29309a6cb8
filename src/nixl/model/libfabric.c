/* The "LIBFABRIC" plugin. Like "UCX" it stands for all the routes to memory, but it wants "fabric"
 * among them. */
#include "nixl/model/plugins.h"

#include "base/error.h"
#include "base/log.h"
#include "base/parse.h"

/* NIXL's two keys size its pool of threads that post. Towline's posts take no time to speak of. */
static tow_setting defaults[] = {{"num_threads", "0"}, {"split_batch_size", "1024"}};

static tow_status check_counts(const struct nx_params *params)
{
    for (size_t i = 0; i < TOW_COUNT(defaults); i++) {
        const char *text = nx_params_get(params, defaults[i].key);
        if (text && *text && tow_parse_count(text, 0, UINT32_MAX, &(uint64_t){0}) != TOW_OK)
            return tow_fail(TOW_ERR_INVALID, "%s: %s", defaults[i].key, tow_last_error());
    }
    return TOW_OK;
}

/* `cure` is added to the route's own reason. */
static void warn_if_off(tow_agent *agent, const char *cure)
{
    static atomic_bool warned;
    tow_route_info route;
    for (size_t i = 0; tow_agent_route(agent, i, &route) == TOW_OK; i++) {
        if (strcmp(route.name, "fabric") == 0 && !route.usable && !atomic_exchange(&warned, true))
            tow_log(TOW_LOG_WARN,
                    "the backend LIBFABRIC uses other routes, since route fabric is off: %s%s",
                    route.reason, cure);
    }
}

/* As in NIXL, the variable goes before the parameter. */
static nx_status open_fabric(tow_agent *agent, struct nx_params *params)
{
    const char *limit = getenv("NIXL_LIBFABRIC_MAX_BW_PER_DRAM_SEG");
    const tow_setting settings[] = {
        {"fabric_wanted", "1"},
        {"fabric_host_gbps",
         limit && *limit ? limit : nx_params_get(params, "max_bw_per_dram_seg")},
        {0}};
    if (check_counts(params) != TOW_OK || tow_agent_configure_fabric(agent, settings) != TOW_OK ||
        tow_agent_open_routes(agent, nx_params_get(params, "routes")) != TOW_OK)
        return NX_BACKEND;
    warn_if_off(agent, "");
    return nx_report_routes(agent, params);
}

static nx_status join(tow_agent *agent, struct nx_params *params)
{
    warn_if_off(agent, ", as does creating LIBFABRIC before UCX");
    return nx_report_routes(agent, params);
}

const struct nx_plugin nx_libfabric_plugin = {
    "LIBFABRIC", true, 1u << TOW_MEM_HOST | 1u << TOW_MEM_CUDA, {defaults, TOW_COUNT(defaults)},
    open_fabric, join};
