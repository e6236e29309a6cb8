#include "nixl/model/status.h"

#include "base/error.h"
#include "base/log.h"

nx_status nx_refuse(nx_status status, const char *cause)
{
    return tow_fail(status, "%s", cause);
}

nx_status nx_report(const char *function, nx_status status)
{
    if (status < 0)
        tow_log(TOW_LOG_ERROR, "%s: %s", function, tow_last_error());
    return status;
}
