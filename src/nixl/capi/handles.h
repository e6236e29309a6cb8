/* The handles that more than one file of the C API looks into, and how statuses leave it. */
#pragma once

#define NIXL_CAPI_V05_KEEP_NAMES
#include "nixl_capi.h"
#include "nixl_capi_v05.h"

#include "base/error.h"
#include "nixl/model/transfer.h"

#define INVALID NIXL_CAPI_ERROR_INVALID_PARAM

struct nixl_capi_agent_s {
    struct nx_agent nx;
    bool v05;
};

struct nixl_capi_backend_s {
    unsigned number;
};

struct nixl_capi_params_s {
    struct nx_params params;
};

struct nixl_capi_opt_args_s {
    struct nx_options options;
    tow_bytes custom;
};

/* Both kinds of list. */
struct dlist {
    tow_list *list; /* of host memory if `type` is none that Towline knows */
    nixl_capi_mem_type_t type;
    bool sorted;
    atomic_bool out_of_order; /* a sorted list is sorted when it is next looked at */
};

struct nixl_capi_xfer_dlist_s {
    struct dlist dlist;
};

struct nixl_capi_reg_dlist_s {
    struct dlist dlist;
};

static inline const struct nx_options *options_of(nixl_capi_opt_args_t args)
{
    return args ? &args->options : NULL;
}

/* The list, in order, for use with an agent. */
nx_status dlist_blocks(struct dlist *dlist, const tow_list **list);

/* Maps NIXL's status to one of the C API's, which has fewer. `agent` may be NULL. */
nixl_capi_status_t narrow(nixl_capi_agent_t agent, nx_status status);

/* As narrow(), and it logs a failure under the name of `function`. */
nixl_capi_status_t report(nixl_capi_agent_t agent, const char *function, nx_status status);

/* For the calls in which NIXL gives ERROR_BACKEND whatever went wrong. */
static inline nx_status blurred(nx_status status)
{
    return status < 0 ? NX_BACKEND : status;
}

/* For a handle that has just been allocated. */
static inline nixl_capi_status_t made(const void *handle)
{
    return handle ? NIXL_CAPI_SUCCESS : NIXL_CAPI_ERROR_BACKEND;
}

/* Frees a handle that owns nothing. */
static inline nixl_capi_status_t freed(void *handle)
{
    nixl_capi_status_t status = handle ? NIXL_CAPI_SUCCESS : INVALID;
    free(handle);
    return status;
}

nx_status params_copy(const struct nx_params *params, nixl_capi_params_t *copy);
