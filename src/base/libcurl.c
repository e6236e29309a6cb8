#include "base/libcurl.h"

#include "base/error.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define SYMBOL(name) "curl_" #name, offsetof(struct tow_libcurl, name)

struct tow_libcurl tow_curl;

static struct tow_fault fault;

static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
    {SYMBOL(global_init)},      {SYMBOL(easy_init)},           {SYMBOL(easy_setopt)},
    {SYMBOL(easy_strerror)},    {SYMBOL(easy_cleanup)},        {SYMBOL(multi_init)},
    {SYMBOL(multi_add_handle)}, {SYMBOL(multi_remove_handle)}, {SYMBOL(multi_perform)},
    {SYMBOL(multi_wait)},       {SYMBOL(multi_info_read)},     {SYMBOL(multi_cleanup)},
    {SYMBOL(slist_append)},     {SYMBOL(slist_free_all)},
};

static tow_status load(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        tow_set_error("libcurl cannot be loaded: %s", dlerror());
    if (!library && !(library = dlopen("libcurl-gnutls.so.4", RTLD_NOW | RTLD_LOCAL)))
        return TOW_ERR_UNSUPPORTED;
    for (size_t i = 0; i < TOW_COUNT(symbols); i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return tow_fail(TOW_ERR_UNSUPPORTED, "this libcurl lacks %s", symbols[i].name);
        memcpy((char *)&tow_curl + symbols[i].offset, &address, sizeof(address));
    }
    CURLcode code = tow_curl.global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK)
        return tow_fail(TOW_ERR_IO, "libcurl cannot start: %s", tow_curl.easy_strerror(code));
    return TOW_OK;
}

static void load_once(void)
{
    tow_status status = load();
    if (status != TOW_OK)
        tow_fault_keep(&fault, status);
}

tow_status tow_libcurl_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return tow_fault_raise(&fault);
}
