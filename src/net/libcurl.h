/* libcurl, loaded when first needed. */
#pragma once

#include "towline/types.h"

#include <curl/curl.h>

/* libcurl's functions, without their prefix curl_. */
// clang-format off
#define TOW_CURL_FUNCTIONS(X) \
    X(global_init) X(easy_init) X(easy_setopt) X(easy_strerror) X(easy_cleanup) X(multi_init) \
    X(multi_add_handle) X(multi_remove_handle) X(multi_perform) X(multi_wait) X(multi_info_read) \
    X(multi_cleanup) X(slist_append) X(slist_free_all) X(getdate) \
    X(multi_setopt) X(version_info)
// clang-format on
#define TOW_CURL_POINTER(name) __typeof__(curl_##name) *(name);

struct tow_libcurl {
    TOW_CURL_FUNCTIONS(TOW_CURL_POINTER)
};

/* Usable once tow_libcurl_load() has succeeded. */
extern struct tow_libcurl tow_curl;

/* Loads and starts libcurl, once. A missing library gives TOW_ERR_UNSUPPORTED. */
tow_status tow_libcurl_load(void);
