#pragma once

#include "support/check.h"

#include "nixl_capi_common.h"

#define OK(call) assert_int_equal(call, NIXL_CAPI_SUCCESS)
#define FAILS(call) assert_int_equal(call, NIXL_CAPI_ERROR_BACKEND)
#define INVALID(call) assert_int_equal(call, NIXL_CAPI_ERROR_INVALID_PARAM)
#define NOT_FOUND(call) assert_int_equal(call, NIXL_CAPI_ERROR_NOT_FOUND)

/* The call succeeds and leaves `value` in `result`. */
#define assert_gives(call, result, value)                                                          \
    (OK(call), assert_int_equal((uintptr_t)(result), (uintptr_t)(value)))

static inline nixl_capi_status_t finish(nixl_capi_agent_t agent, nixl_capi_xfer_req_t request,
                                        nixl_capi_status_t status)
{
    while (status == NIXL_CAPI_IN_PROG)
        status = nixl_capi_get_xfer_status(agent, request);
    return status;
}
