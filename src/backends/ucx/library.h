/* UCP, which is UCX's main library. It is loaded when first needed and never unloaded. */
#pragma once

#include "towline/types.h"

#include <ucp/api/ucp.h>

struct tow_libucp {
    __typeof__(ucp_get_version) *get_version;
    __typeof__(ucp_config_read) *config_read;
    __typeof__(ucp_config_modify) *config_modify;
    __typeof__(ucp_config_print) *config_print;
    __typeof__(ucp_config_release) *config_release;
    __typeof__(ucp_init_version) *init_version;
    __typeof__(ucp_cleanup) *cleanup;
    __typeof__(ucp_context_query) *context_query;
    __typeof__(ucp_worker_create) *worker_create;
    __typeof__(ucp_worker_destroy) *worker_destroy;
    __typeof__(ucp_worker_query) *worker_query;
    __typeof__(ucp_worker_release_address) *worker_release_address;
    __typeof__(ucp_worker_get_efd) *worker_get_efd;
    __typeof__(ucp_worker_arm) *worker_arm;
    __typeof__(ucp_worker_progress) *worker_progress;
    __typeof__(ucp_worker_set_am_recv_handler) *worker_set_am_recv_handler;
    __typeof__(ucp_ep_create) *ep_create;
    __typeof__(ucp_ep_close_nbx) *ep_close_nbx;
    __typeof__(ucp_ep_flush_nbx) *ep_flush_nbx;
    __typeof__(ucp_ep_rkey_unpack) *ep_rkey_unpack;
    __typeof__(ucp_rkey_destroy) *rkey_destroy;
    __typeof__(ucp_rkey_pack) *rkey_pack;
    __typeof__(ucp_rkey_buffer_release) *rkey_buffer_release;
    __typeof__(ucp_mem_map) *mem_map;
    __typeof__(ucp_mem_unmap) *mem_unmap;
    __typeof__(ucp_put_nbx) *put_nbx;
    __typeof__(ucp_get_nbx) *get_nbx;
    __typeof__(ucp_am_send_nbx) *am_send_nbx;
    __typeof__(ucp_request_check_status) *request_check_status;
    __typeof__(ucp_request_free) *request_free;
    __typeof__(ucp_dt_create_generic) *dt_create_generic;
    __typeof__(ucp_dt_destroy) *dt_destroy;
    __typeof__(ucs_status_string) *status_string;

    /* The rest are from UCS, which is UCX's support library, and may be NULL.
     *
     * Looks in the routing table. Its last argument differs between versions, and all take zero. */
    int (*route_exists)(int interface, const struct sockaddr *to, void *zero);

    /* Reads one of UCX's virtual files into `text`, which is a ucs_string_buffer_t. It is NULL
     * unless the three functions for such a buffer are there too. */
    ucs_status_t (*read_file)(const char *path, void *text);
    void (*text_init)(void *text);
    const char *(*text_of)(const void *text);
    void (*text_cleanup)(void *text);

    unsigned minor_version; /* of the UCX that was loaded */
};

/* Usable once tow_libucp_load() has succeeded. */
extern struct tow_libucp tow_ucp;

/* Fails with the cause and the cure if there is no usable UCX. */
tow_status tow_libucp_load(void);
