/* NIXL's C API as of nixl-sys 0.5.0. Include this or nixl_capi.h in a file, not both. */
#ifndef NIXL_CAPI_V05_H
#define NIXL_CAPI_V05_H

#include "nixl_capi_common.h"

/* These four later changed, so they have symbols of their own. */
#ifndef NIXL_CAPI_V05_KEEP_NAMES
#define nixl_capi_create_agent nixl_capi_v05_create_agent
#define nixl_capi_create_xfer_dlist nixl_capi_v05_create_xfer_dlist
#define nixl_capi_create_reg_dlist nixl_capi_v05_create_reg_dlist
#define nixl_capi_reg_dlist_add_desc nixl_capi_v05_reg_dlist_add_desc
#endif

/* As in 0.5.0, whatever fails on this agent for a reason other than NULL gives ERROR_BACKEND. */
NIXL_CAPI nixl_capi_status_t nixl_capi_v05_create_agent(const char *name, nixl_capi_agent_t *agent);

/* A sorted list keeps its blocks in order of device, address and length. */
NIXL_CAPI nixl_capi_status_t nixl_capi_v05_create_xfer_dlist(nixl_capi_mem_type_t mem_type,
                                                             nixl_capi_xfer_dlist_t *dlist,
                                                             bool sorted);
NIXL_CAPI nixl_capi_status_t nixl_capi_v05_create_reg_dlist(nixl_capi_mem_type_t mem_type,
                                                            nixl_capi_reg_dlist_t *dlist,
                                                            bool sorted);
NIXL_CAPI nixl_capi_status_t nixl_capi_v05_reg_dlist_add_desc(nixl_capi_reg_dlist_t dlist,
                                                              uintptr_t addr, size_t len,
                                                              uint64_t dev_id);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_len(nixl_capi_reg_dlist_t dlist, size_t *len);

/* Whether the list is marked as sorted. */
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_is_sorted(nixl_capi_xfer_dlist_t dlist,
                                                            bool *is_sorted);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_is_sorted(nixl_capi_reg_dlist_t dlist,
                                                           bool *is_sorted);

/* Looks at the blocks, and marks the list to match. An empty list is not sorted, and keeps its
 * mark. */
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_verify_sorted(nixl_capi_xfer_dlist_t dlist,
                                                                bool *is_sorted);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_verify_sorted(nixl_capi_reg_dlist_t dlist,
                                                               bool *is_sorted);

NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_has_overlaps(nixl_capi_xfer_dlist_t dlist,
                                                               bool *has_overlaps);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_has_overlaps(nixl_capi_reg_dlist_t dlist,
                                                              bool *has_overlaps);

NIXL_CAPI nixl_capi_status_t
nixl_capi_create_xfer_dlist_handle(nixl_capi_xfer_dlist_handle_t *handle);
NIXL_CAPI nixl_capi_status_t
nixl_capi_destroy_xfer_dlist_handle(nixl_capi_xfer_dlist_handle_t handle);
NIXL_CAPI nixl_capi_status_t nixl_capi_agent_prep_xfer_dlist(nixl_capi_agent_t agent,
                                                             const char *agent_name,
                                                             nixl_capi_xfer_dlist_t descs,
                                                             nixl_capi_xfer_dlist_handle_t handle,
                                                             nixl_capi_opt_args_t opt_args);

/* The same as nixl_capi_create_xfer_req(). */
NIXL_CAPI nixl_capi_status_t nixl_capi_agent_make_xfer_req(
    nixl_capi_agent_t agent, nixl_capi_xfer_op_t operation, nixl_capi_xfer_dlist_t local_descs,
    nixl_capi_xfer_dlist_t remote_descs, const char *remote_agent, nixl_capi_xfer_req_t *req_hndl,
    nixl_capi_opt_args_t opt_args);

#endif
