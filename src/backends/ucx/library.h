/* UCP, which is UCX's main library. It is loaded when first needed and never unloaded. */
#pragma once

#include "towline/types.h"

#include <ucp/api/ucp.h>

/* The functions that Towline needs, without their prefix ucp_. */
// clang-format off
#define TOW_UCP_FUNCTIONS(X) \
    X(get_version) X(config_read) X(config_modify) X(config_print) X(config_release) \
    X(init_version) X(cleanup) X(context_query) X(worker_create) X(worker_destroy) \
    X(worker_query) X(worker_release_address) X(worker_get_efd) X(worker_arm) X(worker_progress) \
    X(worker_set_am_recv_handler) X(ep_create) X(ep_close_nbx) X(ep_flush_nbx) X(ep_rkey_unpack) \
    X(rkey_destroy) X(rkey_pack) X(rkey_buffer_release) X(mem_map) X(mem_unmap) X(put_nbx) \
    X(get_nbx) X(am_send_nbx) X(request_check_status) X(request_free) X(dt_create_generic) \
    X(dt_destroy)
// clang-format on
#define TOW_UCP_POINTER(name) __typeof__(ucp_##name) *(name);

struct tow_libucp {
    TOW_UCP_FUNCTIONS(TOW_UCP_POINTER)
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
