/* NIXL's statuses, as its C++ and Python APIs have them. A failure also sets tow_last_error(). */
#pragma once

#include "towline/types.h"

typedef enum nx_status {
    NX_IN_PROG = 1,
    NX_SUCCESS = 0,
    NX_NOT_POSTED = -1,
    NX_INVALID_PARAM = -2,
    NX_BACKEND = -3,
    NX_NOT_FOUND = -4,
    NX_MISMATCH = -5,
    NX_NOT_ALLOWED = -6,
    NX_REPOST_ACTIVE = -7,
    NX_UNKNOWN = -8,
    NX_NOT_SUPPORTED = -9,
    NX_REMOTE_DISCONNECT = -10,
    NX_CANCELED = -11,
    NX_NO_TELEMETRY = -12,
} nx_status;

/* Callers take a transfer to be over only on NOT_FOUND or REMOTE_DISCONNECT, so a timeout or a
 * fence reads as REMOTE_DISCONNECT. */
static inline nx_status nx_status_of(tow_status status)
{
    switch (status) {
    case TOW_OK:
        return NX_SUCCESS;
    case TOW_PENDING:
        return NX_IN_PROG;
    case TOW_ERR_INVALID:
    case TOW_ERR_MISMATCH:
        return NX_INVALID_PARAM;
    case TOW_ERR_NOT_FOUND:
    case TOW_ERR_NOT_REGISTERED:
    case TOW_ERR_NO_ROUTE:
    case TOW_ERR_CLOSED:
        return NX_NOT_FOUND;
    case TOW_ERR_ACTIVE:
        return NX_REPOST_ACTIVE;
    case TOW_ERR_NOT_POSTED:
        return NX_NOT_POSTED;
    case TOW_ERR_BAD_DATA:
        return NX_MISMATCH;
    case TOW_ERR_DENIED:
        return NX_NOT_ALLOWED;
    case TOW_ERR_PEER_LOST:
    case TOW_ERR_TIMEOUT:
    case TOW_ERR_FENCED:
        return NX_REMOTE_DISCONNECT;
    case TOW_ERR_CANCELED:
        return NX_CANCELED;
    case TOW_ERR_UNSUPPORTED:
        return NX_NOT_SUPPORTED;
    default:
        return NX_BACKEND;
    }
}

/* Sets this thread's last error to `cause`, and returns `status`. */
nx_status nx_refuse(nx_status status, const char *cause);

/* Logs the last error under the name of `function` if `status` is a failure, and returns it. */
nx_status nx_report(const char *function, nx_status status);
