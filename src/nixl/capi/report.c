/* How NIXL's statuses leave the C API. */
#include "nixl/capi/handles.h"

nixl_capi_status_t narrow(nixl_capi_agent_t agent, nx_status status)
{
    if (status >= 0)
        return status == NX_SUCCESS ? NIXL_CAPI_SUCCESS : NIXL_CAPI_IN_PROG;
    if (agent && agent->v05)
        return NIXL_CAPI_ERROR_BACKEND;
    switch (status) {
    case NX_INVALID_PARAM:
        return INVALID;
    case NX_NOT_FOUND:
        return NIXL_CAPI_ERROR_NOT_FOUND;
    case NX_NO_TELEMETRY:
        return NIXL_CAPI_ERROR_NO_TELEMETRY;
    default:
        return NIXL_CAPI_ERROR_BACKEND;
    }
}

nixl_capi_status_t report(nixl_capi_agent_t agent, const char *function, nx_status status)
{
    return narrow(agent, nx_report(function, status));
}
