/* What both generations of NIXL's C API share. Include nixl_capi.h or nixl_capi_v05.h instead.
 *
 * Every call is thread-safe, except that the plain containers (parameters, optional arguments,
 * notification maps and the like) belong to one thread at a time. A NULL argument gives
 * INVALID_PARAM, but `opt_args` may be NULL. The cause of a failure goes to the log. */
#ifndef NIXL_CAPI_COMMON_H
#define NIXL_CAPI_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define NIXL_CAPI extern "C" __attribute__((visibility("default")))
#else
#define NIXL_CAPI __attribute__((visibility("default")))
#endif

typedef enum {
    NIXL_CAPI_IN_PROG = 1,
    NIXL_CAPI_SUCCESS = 0,
    NIXL_CAPI_ERROR_INVALID_PARAM = -1,
    NIXL_CAPI_ERROR_BACKEND = -2,
    NIXL_CAPI_ERROR_INVALID_STATE = -3,
    NIXL_CAPI_ERROR_EXCEPTION = -4,
    NIXL_CAPI_ERROR_NO_TELEMETRY = -5,
    NIXL_CAPI_ERROR_NOT_FOUND = -6,
} nixl_capi_status_t;

typedef enum {
    NIXL_CAPI_MEM_DRAM = 0,
    NIXL_CAPI_MEM_VRAM = 1,
    NIXL_CAPI_MEM_BLOCK = 2,
    NIXL_CAPI_MEM_OBJECT = 3,
    NIXL_CAPI_MEM_FILE = 4,
    NIXL_CAPI_MEM_UNKNOWN = 5,
} nixl_capi_mem_type_t;

typedef enum {
    NIXL_CAPI_XFER_OP_READ = 0,
    NIXL_CAPI_XFER_OP_WRITE = 1,
} nixl_capi_xfer_op_t;

typedef enum {
    NIXL_CAPI_COST_ANALYTICAL_BACKEND = 0,
} nixl_capi_cost_t;

typedef struct nixl_capi_agent_s *nixl_capi_agent_t;
typedef struct nixl_capi_backend_s *nixl_capi_backend_t;
typedef struct nixl_capi_mem_list_s *nixl_capi_mem_list_t;
typedef struct nixl_capi_notif_map_s *nixl_capi_notif_map_t;
typedef struct nixl_capi_opt_args_s *nixl_capi_opt_args_t;
typedef struct nixl_capi_param_iter_s *nixl_capi_param_iter_t;
typedef struct nixl_capi_params_s *nixl_capi_params_t;
typedef struct nixl_capi_reg_dlist_s *nixl_capi_reg_dlist_t;
typedef struct nixl_capi_string_list_s *nixl_capi_string_list_t;
typedef struct nixl_capi_xfer_dlist_s *nixl_capi_xfer_dlist_t;
typedef struct nixl_capi_xfer_dlist_handle_s *nixl_capi_xfer_dlist_handle_t;
typedef struct nixl_capi_xfer_req_s *nixl_capi_xfer_req_t;

/* Sends the notifications that the agent has accepted, and cancels its transfers. Backends,
 * prepared lists and requests may be destroyed before or after. */
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_agent(nixl_capi_agent_t agent);

/* Plugins and backends. Each list and set of parameters that comes back is the caller's. */
NIXL_CAPI nixl_capi_status_t nixl_capi_get_available_plugins(nixl_capi_agent_t agent,
                                                             nixl_capi_string_list_t *plugins);
NIXL_CAPI nixl_capi_status_t nixl_capi_get_plugin_params(nixl_capi_agent_t agent,
                                                         const char *plugin_name,
                                                         nixl_capi_mem_list_t *mems,
                                                         nixl_capi_params_t *params);
NIXL_CAPI nixl_capi_status_t nixl_capi_create_backend(nixl_capi_agent_t agent,
                                                      const char *plugin_name,
                                                      nixl_capi_params_t params,
                                                      nixl_capi_backend_t *backend);
NIXL_CAPI nixl_capi_status_t nixl_capi_get_backend_params(nixl_capi_agent_t agent,
                                                          nixl_capi_backend_t backend,
                                                          nixl_capi_mem_list_t *mems,
                                                          nixl_capi_params_t *params);
/* Frees the handle; the backend lives as long as its agent. */
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_backend(nixl_capi_backend_t backend);

/* Text that these give out lives as long as its container. */
NIXL_CAPI nixl_capi_status_t nixl_capi_string_list_size(nixl_capi_string_list_t list, size_t *size);
NIXL_CAPI nixl_capi_status_t nixl_capi_string_list_get(nixl_capi_string_list_t list, size_t index,
                                                       const char **str);
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_string_list(nixl_capi_string_list_t list);
NIXL_CAPI nixl_capi_status_t nixl_capi_mem_list_is_empty(nixl_capi_mem_list_t list, bool *is_empty);
NIXL_CAPI nixl_capi_status_t nixl_capi_mem_list_size(nixl_capi_mem_list_t list, size_t *size);
NIXL_CAPI nixl_capi_status_t nixl_capi_mem_list_get(nixl_capi_mem_list_t list, size_t index,
                                                    nixl_capi_mem_type_t *mem_type);
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_mem_list(nixl_capi_mem_list_t list);
NIXL_CAPI nixl_capi_status_t nixl_capi_mem_type_to_string(nixl_capi_mem_type_t mem_type,
                                                          const char **str);
NIXL_CAPI nixl_capi_status_t nixl_capi_params_is_empty(nixl_capi_params_t params, bool *is_empty);
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_params(nixl_capi_params_t params);
NIXL_CAPI nixl_capi_status_t nixl_capi_params_create_iterator(nixl_capi_params_t params,
                                                              nixl_capi_param_iter_t *iter);
/* `has_next` says whether another entry follows this one. Past the end, nothing else is set. */
NIXL_CAPI nixl_capi_status_t nixl_capi_params_iterator_next(nixl_capi_param_iter_t iter,
                                                            const char **key, const char **value,
                                                            bool *has_next);
NIXL_CAPI nixl_capi_status_t nixl_capi_params_destroy_iterator(nixl_capi_param_iter_t iter);

/* Optional arguments. Bytes are copied in, and come out as a copy to free(). */
NIXL_CAPI nixl_capi_status_t nixl_capi_create_opt_args(nixl_capi_opt_args_t *args);
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_opt_args(nixl_capi_opt_args_t args);
NIXL_CAPI nixl_capi_status_t nixl_capi_opt_args_add_backend(nixl_capi_opt_args_t args,
                                                            nixl_capi_backend_t backend);
NIXL_CAPI nixl_capi_status_t nixl_capi_opt_args_set_notif_msg(nixl_capi_opt_args_t args,
                                                              const void *data, size_t len);
NIXL_CAPI nixl_capi_status_t nixl_capi_opt_args_get_notif_msg(nixl_capi_opt_args_t args,
                                                              void **data, size_t *len);
NIXL_CAPI nixl_capi_status_t nixl_capi_opt_args_set_has_notif(nixl_capi_opt_args_t args,
                                                              bool has_notif);
NIXL_CAPI nixl_capi_status_t nixl_capi_opt_args_get_has_notif(nixl_capi_opt_args_t args,
                                                              bool *has_notif);
NIXL_CAPI nixl_capi_status_t nixl_capi_opt_args_set_skip_desc_merge(nixl_capi_opt_args_t args,
                                                                    bool skip_merge);
NIXL_CAPI nixl_capi_status_t nixl_capi_opt_args_get_skip_desc_merge(nixl_capi_opt_args_t args,
                                                                    bool *skip_merge);

/* Lists for transfers. Trimming changes nothing, and printing goes to standard output. */
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_add_desc(nixl_capi_xfer_dlist_t dlist,
                                                           uintptr_t addr, size_t len,
                                                           uint64_t dev_id);
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_len(nixl_capi_xfer_dlist_t dlist, size_t *len);
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_xfer_dlist(nixl_capi_xfer_dlist_t dlist);
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_get_type(nixl_capi_xfer_dlist_t dlist,
                                                           nixl_capi_mem_type_t *mem_type);
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_desc_count(nixl_capi_xfer_dlist_t dlist,
                                                             size_t *count);
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_is_empty(nixl_capi_xfer_dlist_t dlist,
                                                           bool *is_empty);
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_trim(nixl_capi_xfer_dlist_t dlist);
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_rem_desc(nixl_capi_xfer_dlist_t dlist, int index);
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_clear(nixl_capi_xfer_dlist_t dlist);
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_resize(nixl_capi_xfer_dlist_t dlist,
                                                         size_t new_size);
NIXL_CAPI nixl_capi_status_t nixl_capi_xfer_dlist_print(nixl_capi_xfer_dlist_t dlist);

/* Lists for registration. */
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_reg_dlist(nixl_capi_reg_dlist_t dlist);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_get_type(nixl_capi_reg_dlist_t dlist,
                                                          nixl_capi_mem_type_t *mem_type);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_desc_count(nixl_capi_reg_dlist_t dlist,
                                                            size_t *count);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_is_empty(nixl_capi_reg_dlist_t dlist,
                                                          bool *is_empty);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_trim(nixl_capi_reg_dlist_t dlist);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_rem_desc(nixl_capi_reg_dlist_t dlist, int index);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_clear(nixl_capi_reg_dlist_t dlist);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_resize(nixl_capi_reg_dlist_t dlist,
                                                        size_t new_size);
NIXL_CAPI nixl_capi_status_t nixl_capi_reg_dlist_print(nixl_capi_reg_dlist_t dlist);

NIXL_CAPI nixl_capi_status_t nixl_capi_register_mem(nixl_capi_agent_t agent,
                                                    nixl_capi_reg_dlist_t dlist,
                                                    nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_deregister_mem(nixl_capi_agent_t agent,
                                                      nixl_capi_reg_dlist_t dlist,
                                                      nixl_capi_opt_args_t opt_args);

/* Metadata. The caller frees `*data` and `*agent_name`. `descs` may be NULL. */
NIXL_CAPI nixl_capi_status_t nixl_capi_get_local_md(nixl_capi_agent_t agent, void **data,
                                                    size_t *len);
NIXL_CAPI nixl_capi_status_t nixl_capi_load_remote_md(nixl_capi_agent_t agent, const void *data,
                                                      size_t len, char **agent_name);
NIXL_CAPI nixl_capi_status_t nixl_capi_check_remote_md(nixl_capi_agent_t agent,
                                                       const char *remote_name,
                                                       nixl_capi_xfer_dlist_t descs);
NIXL_CAPI nixl_capi_status_t nixl_capi_invalidate_remote_md(nixl_capi_agent_t agent,
                                                            const char *remote_agent);
/* Blocks until connected, or for the timeout. */
NIXL_CAPI nixl_capi_status_t nixl_capi_agent_make_connection(nixl_capi_agent_t agent,
                                                             const char *remote_agent,
                                                             nixl_capi_opt_args_t opt_args);

/* These queue a message to the listener that `opt_args` names, or else to etcd. */
NIXL_CAPI nixl_capi_status_t nixl_capi_send_local_md(nixl_capi_agent_t agent,
                                                     nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_fetch_remote_md(nixl_capi_agent_t agent,
                                                       const char *remote_name,
                                                       nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_invalidate_local_md(nixl_capi_agent_t agent,
                                                           nixl_capi_opt_args_t opt_args);

NIXL_CAPI nixl_capi_status_t nixl_capi_create_xfer_req(
    nixl_capi_agent_t agent, nixl_capi_xfer_op_t operation, nixl_capi_xfer_dlist_t local_descs,
    nixl_capi_xfer_dlist_t remote_descs, const char *remote_agent, nixl_capi_xfer_req_t *req_hndl,
    nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_estimate_xfer_cost(
    nixl_capi_agent_t agent, nixl_capi_xfer_req_t req_hndl, nixl_capi_opt_args_t opt_args,
    int64_t *duration_us, int64_t *err_margin_us, nixl_capi_cost_t *method);
/* Given `opt_args` replace the request's notification, even with none. */
NIXL_CAPI nixl_capi_status_t nixl_capi_post_xfer_req(nixl_capi_agent_t agent,
                                                     nixl_capi_xfer_req_t req_hndl,
                                                     nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_get_xfer_status(nixl_capi_agent_t agent,
                                                       nixl_capi_xfer_req_t req_hndl);
/* Release cancels a running request. Destroy follows it, and is INVALID_STATE before. */
NIXL_CAPI nixl_capi_status_t nixl_capi_release_xfer_req(nixl_capi_agent_t agent,
                                                        nixl_capi_xfer_req_t req);
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_xfer_req(nixl_capi_xfer_req_t req);

/* Notifications. Getting them adds to the map, which gives out its own memory. */
NIXL_CAPI nixl_capi_status_t nixl_capi_gen_notif(nixl_capi_agent_t agent, const char *remote_agent,
                                                 const void *data, size_t len,
                                                 nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_get_notifs(nixl_capi_agent_t agent,
                                                  nixl_capi_notif_map_t notif_map,
                                                  nixl_capi_opt_args_t opt_args);
NIXL_CAPI nixl_capi_status_t nixl_capi_create_notif_map(nixl_capi_notif_map_t *notif_map);
NIXL_CAPI nixl_capi_status_t nixl_capi_destroy_notif_map(nixl_capi_notif_map_t notif_map);
NIXL_CAPI nixl_capi_status_t nixl_capi_notif_map_size(nixl_capi_notif_map_t map, size_t *size);
NIXL_CAPI nixl_capi_status_t nixl_capi_notif_map_get_agent_at(nixl_capi_notif_map_t map,
                                                              size_t index,
                                                              const char **agent_name);
NIXL_CAPI nixl_capi_status_t nixl_capi_notif_map_get_notifs_size(nixl_capi_notif_map_t map,
                                                                 const char *agent_name,
                                                                 size_t *size);
NIXL_CAPI nixl_capi_status_t nixl_capi_notif_map_get_notif(nixl_capi_notif_map_t map,
                                                           const char *agent_name, size_t index,
                                                           const void **data, size_t *len);
NIXL_CAPI nixl_capi_status_t nixl_capi_notif_map_clear(nixl_capi_notif_map_t map);

#endif
