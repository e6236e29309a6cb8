#include "net/libcurl.h"

#include "base/library.h"

#define SYMBOL(name) {"curl_" #name, offsetof(struct tow_libcurl, name)},

struct tow_libcurl tow_curl;

static const struct tow_symbol symbols[] = {TOW_CURL_FUNCTIONS(SYMBOL)};

static tow_status start(void)
{
    CURLcode code = tow_curl.global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK)
        return tow_fail(TOW_ERR_IO, "libcurl cannot start: %s", tow_curl.easy_strerror(code));
    return TOW_OK;
}

tow_status tow_libcurl_load(void)
{
    static struct tow_library library = {NULL,      {"libcurl.so.4", "libcurl-gnutls.so.4"},
                                         symbols,   TOW_COUNT(symbols),
                                         &tow_curl, start};
    return tow_library_load(&library);
}
