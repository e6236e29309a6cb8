#include "nixl/model/telemetry.h"

#include "base/error.h"
#include "base/log.h"
#include "base/parse.h"
#include "nixl/model/config.h"

#include <stdio.h>
#include <stdlib.h>

static tow_status read_switch(const char *name, bool *value)
{
    if (nx_setting(name) && tow_parse_bool(nx_setting(name), value) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "%s: %s", name, tow_last_error());
    return TOW_OK;
}

tow_status nx_telemetry_switch(bool *enabled)
{
    return read_switch("NIXL_TELEMETRY_ENABLE", enabled);
}

const char *nx_telemetry_bounds(bool enabled)
{
    return enabled ? nx_setting("NIXL_TELEMETRY_HISTOGRAM_BUCKETS_US") : NULL;
}

static bool wants_prometheus(void)
{
    static atomic_bool warned;
    const char *name = nx_setting("NIXL_TELEMETRY_EXPORTER");
    bool served = name && tow_word_in(name, "prometheus prometheus_mp");
    bool whole = name ? tow_word_in(name, "prometheus nop") : !nx_setting("NIXL_TELEMETRY_DIR");
    if (!whole && !atomic_exchange(&warned, true))
        tow_log(TOW_LOG_WARN, "NIXL's telemetry exporter \"%s\" is not supported; %s",
                name ? name : "BUFFER",
                served ? "only the process that gets the port is exported"
                       : "NIXL_TELEMETRY_EXPORTER=prometheus is");
    return served;
}

static tow_status read_address(char *address, size_t size)
{
    const char *text = nx_setting("NIXL_TELEMETRY_PROMETHEUS_PORT");
    uint64_t port = 9090;
    bool local = false;
    if (text && tow_parse_count(text, 0, UINT16_MAX, &port) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "NIXL_TELEMETRY_PROMETHEUS_PORT: %s", tow_last_error());
    tow_status status = read_switch("NIXL_TELEMETRY_PROMETHEUS_LOCAL", &local);
    snprintf(address, size, "%s%lu", local ? "127.0.0.1:" : "", port);
    return status;
}

tow_status nx_telemetry_export(tow_agent *agent, bool enabled, tow_exporter **exporter)
{
    char address[32] = "";
    const char *names = nx_setting("NIXL_TELEMETRY_ENABLED_METRICS");
    bool asked = enabled && wants_prometheus();
    tow_status status = asked ? read_address(address, sizeof(address)) : TOW_OK;
    if (status != TOW_OK || (!asked && !nx_setting("TOW_METRICS_LISTEN")))
        return status;
    tow_setting settings[] = {{"metrics_listen", address},
                              {"nixl_metrics", !asked  ? ""
                                               : names ? names
                                                       : "*"},
                              {0}};
    status = tow_exporter_create(agent, settings, exporter);
    if (status == TOW_OK || status == TOW_ERR_INVALID)
        return status;
    tow_log(TOW_LOG_WARN, "agent \"%s\" exports no metrics: %s", tow_agent_name(agent),
            tow_last_error());
    return TOW_OK;
}
