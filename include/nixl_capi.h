/* NIXL's C API as of nixl-sys 1.5. docs/nixl-compatibility.md lists the differences. */
#ifndef NIXL_CAPI_H
#define NIXL_CAPI_H

#include "nixl_capi_common.h"

typedef struct nixl_capi_mem_view_s *nixl_capi_mem_view_t;
typedef struct nixl_capi_query_resp_list_s *nixl_capi_query_resp_list_t;
typedef struct nixl_capi_remote_dlist_s *nixl_capi_remote_dlist_t;

typedef enum {
    NIXL_CAPI_THREAD_SYNC_NONE = 0,
    NIXL_CAPI_THREAD_SYNC_STRICT = 1,
    NIXL_CAPI_THREAD_SYNC_RW = 2,
    NIXL_CAPI_THREAD_SYNC_DEFAULT = NIXL_CAPI_THREAD_SYNC_NONE,
} nixl_capi_thread_sync_t;

/* Only the listener's two fields and the last have an effect. */
typedef struct nixl_capi_agent_config_s {
    bool enable_prog_thread;
    bool enable_listen_thread;
    int listen_port;
    nixl_capi_thread_sync_t thread_sync;
    unsigned int num_workers;
    uint64_t pthr_delay_us;
    uint64_t lthr_delay_us;
    bool capture_telemetry;
} nixl_capi_agent_config_t;

typedef struct nixl_capi_xfer_telemetry_s {
    uint64_t start_time_us; /* on CLOCK_MONOTONIC */
    uint64_t post_duration_us;
    uint64_t xfer_duration_us; /* includes the post */
    uint64_t total_bytes;
    uint64_t desc_count; /* after merging, for a request from prepared lists */
} * nixl_capi_xfer_telemetry_t;

/* Always false. */
NIXL_CAPI bool nixl_capi_is_stub(void);

NIXL_CAPI nixl_capi_status_t nixl_capi_create_agent(const char *name, nixl_capi_agent_t *agent);
NIXL_CAPI nixl_capi_status_t nixl_capi_create_configured_agent(const char *name,
                                                               const nixl_capi_agent_config_t *cfg,
                                                               nixl_capi_agent_t *agent);

NIXL_CAPI nixl_capi_status_t nixl_capi_create_params(nixl_capi_params_t *params);
NIXL_CAPI nixl_capi_status_t nixl_capi_params_add(nixl_capi_params_t params, const char *key,
                                                  const char *value);

NIXL_CAPI nixl_capi_status_t nixl_capi_opt_args_set_custom_param(nixl_capi_opt_args_t args,
                                                                 const void *data, size_t len);
NIXL_CAPI nixl_capi_status_t nixl_capi_opt_args_get_custom_param(nixl_capi_opt_args_t args,
                                                                 void **data, size_t *len);
NIXL_CAPI nixl_capi_status_t nixl_capi_opt_args_set_ip_addr(nixl_capi_opt_args_t args,
                                                            const char *ip_addr);
NIXL_CAPI nixl_capi_status_t nixl_capi_opt_args_set_port(nixl_capi_opt_args_t args, uint16_t port);

NIXL_CAPI nixl_capi_status_t nixl_capi_create_xfer_dlist(nixl_capi_mem_type_t mem_type,
                                                         nixl_capi_xfer_dlist_t *dlist);
NIXL_CAPI nixl_capi_status_t nixl_capi_create_reg_dlist(nixl_capi_mem_type_t mem_type,
                                                        nixl_capi_reg_dlist_t *dlist);
/* `metadata` may be NULL. */
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_add_desc(nixl_capi_reg_dlist_t dlist,
                                                          uintptr_t addr, size_t len,
                                                          uint64_t dev_id, const void *metadata,
                                                          size_t metadata_len);

/* An empty list gives the connection alone, and any other list its regions alone. */
NIXL_CAPI nixl_capi_status_t nixl_capi_get_local_partial_md(nixl_capi_agent_t agent,
                                                            nixl_capi_reg_dlist_t descs,
                                                            void **data, size_t *len,
                                                            nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_send_local_partial_md(nixl_capi_agent_t agent,
                                                             nixl_capi_reg_dlist_t descs,
                                                             nixl_capi_opt_args_t opt_args);

/* The empty name prepares the local side; the agent's own prepares it as a remote one. */
NIXL_CAPI nixl_capi_status_t nixl_capi_prep_xfer_dlist(nixl_capi_agent_t agent,
                                                       const char *agent_name,
                                                       nixl_capi_xfer_dlist_t descs,
                                                       nixl_capi_xfer_dlist_handle_t *dlist_hndl,
                                                       nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_release_xfer_dlist_handle(
    nixl_capi_agent_t agent, nixl_capi_xfer_dlist_handle_t dlist_handle);
NIXL_CAPI nixl_capi_status_t nixl_capi_make_xfer_req(
    nixl_capi_agent_t agent, nixl_capi_xfer_op_t operation,
    nixl_capi_xfer_dlist_handle_t local_descs, const int *local_indices, size_t local_indices_count,
    nixl_capi_xfer_dlist_handle_t remote_descs, const int *remote_indices,
    size_t remote_indices_count, nixl_capi_xfer_req_t *req_hndl, nixl_capi_opt_args_t opt_args);
/* Gives a new handle. */
NIXL_CAPI nixl_capi_status_t nixl_capi_query_xfer_backend(nixl_capi_agent_t agent,
                                                          nixl_capi_xfer_req_t req_hndl,
                                                          nixl_capi_backend_t *backend);
NIXL_CAPI nixl_capi_status_t nixl_capi_get_xfer_telemetry(nixl_capi_agent_t agent,
                                                          nixl_capi_xfer_req_t req_hndl,
                                                          nixl_capi_xfer_telemetry_t telemetry);

/* Asks about files or objects. `opt_args` must name exactly one backend. */
NIXL_CAPI nixl_capi_status_t nixl_capi_query_mem(nixl_capi_agent_t agent,
                                                 nixl_capi_reg_dlist_t descs,
                                                 nixl_capi_query_resp_list_t resp,
                                                 nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_create_query_resp_list(nixl_capi_query_resp_list_t *list);
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_query_resp_list(nixl_capi_query_resp_list_t list);
NIXL_CAPI nixl_capi_status_t nixl_capi_query_resp_list_size(nixl_capi_query_resp_list_t list,
                                                            size_t *size);
NIXL_CAPI nixl_capi_status_t nixl_capi_query_resp_list_has_value(nixl_capi_query_resp_list_t list,
                                                                 size_t index, bool *has_value);
NIXL_CAPI nixl_capi_status_t nixl_capi_query_resp_list_get_params(nixl_capi_query_resp_list_t list,
                                                                  size_t index,
                                                                  nixl_capi_params_t *params);

/* Views for GPU kernels are unsupported: preparing one gives ERROR_BACKEND. A NULL `remote_agent`
 * is a placeholder. */
NIXL_CAPI nixl_capi_status_t nixl_capi_prep_mem_view_local(nixl_capi_agent_t agent,
                                                           nixl_capi_xfer_dlist_t descs,
                                                           nixl_capi_mem_view_t *mvh,
                                                           nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_prep_mem_view_remote(nixl_capi_agent_t agent,
                                                            nixl_capi_remote_dlist_t descs,
                                                            nixl_capi_mem_view_t *mvh,
                                                            nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_release_mem_view(nixl_capi_agent_t agent,
                                                        nixl_capi_mem_view_t mvh);
NIXL_CAPI nixl_capi_status_t nixl_capi_create_remote_dlist(nixl_capi_mem_type_t mem_type,
                                                           nixl_capi_remote_dlist_t *dlist);
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_remote_dlist(nixl_capi_remote_dlist_t dlist);
NIXL_CAPI nixl_capi_status_t nixl_capi_remote_dlist_add_desc(nixl_capi_remote_dlist_t dlist,
                                                             uintptr_t addr, size_t len,
                                                             uint64_t dev_id,
                                                             const char *remote_agent);

#endif
