#include "backends/fabric/library.h"

#include "base/library.h"
#include "base/log.h"
#include "net/rdma.h"

#include <dlfcn.h>

#define SYMBOL(name)                                                                               \
    {                                                                                              \
        "fi_" #name, offsetof(struct tow_libfabric, name)                                          \
    }
#define SONAME "libfabric.so.1"
#define OLDEST FI_VERSION(1, 17)
#define CURE                                                                                       \
    "install libfabric 1.17 or later, as AWS's EFA installer does, or name one in TOW_FABRIC_LIB"

struct tow_libfabric tow_fi;

static const struct tow_symbol symbols[] = {SYMBOL(version),  SYMBOL(getinfo), SYMBOL(dupinfo),
                                            SYMBOL(freeinfo), SYMBOL(fabric),  SYMBOL(strerror)};

/* libfabric reads these as it starts, and offers no other way to set them. */
static const char *const manners[] = {
    /* Libraries of the PSM providers would handle signals. */
    "IPATH_NO_BACKTRACE=1", "HFI_NO_BACKTRACE=1",
    /* On kernels before 5.13, the provider efa would abort the process at a fork. */
    "FI_EFA_FORK_SAFE=1",
    /* The cache of registrations hooks the allocator, and keeps keys valid once they are closed. */
    "FI_MR_CACHE_MAX_COUNT=0", "FI_MR_CACHE_MONITOR=disabled"};

enum {
    CACHE_MANNERS = 2
};

/* libfabric starts its providers in the first call that looks for one. */
static tow_status start(void)
{
    uint32_t version = tow_fi.version();
    if (version < OLDEST)
        return tow_fail(TOW_ERR_UNSUPPORTED, "this is libfabric %u.%u", FI_MAJOR(version),
                        FI_MINOR(version));
    tow_fi.api = (uint32_t)tow_min(version, TOW_FABRIC_DMABUF_API);
    struct fi_info *none = NULL;
    tow_fi.getinfo(UINT32_MAX, NULL, NULL, 0, NULL, &none);
    Dl_info file;
    if (dladdr((void *)tow_fi.version, &file))
        tow_log(TOW_LOG_INFO, "libfabric %u.%u is loaded from %s", FI_MAJOR(version),
                FI_MINOR(version), file.dli_fname);
    return TOW_OK;
}

/* AWS's build comes before the distribution's, which is older and has no CUDA support. A copy that
 * the process has loaded comes before either. */
static void *open_usual(void)
{
    static const char *const places[] = {"/opt/amazon/efa/lib/" SONAME,
                                         "/opt/amazon/efa/lib64/" SONAME, SONAME};
    void *handle = dlopen(SONAME, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    for (size_t i = 0; !handle && i < TOW_COUNT(places); i++)
        handle = dlopen(places[i], RTLD_NOW | RTLD_LOCAL);
    return handle;
}

static tow_status open_and_start(void *library)
{
    const char *given = secure_getenv("TOW_FABRIC_LIB");
    void *handle = given && *given ? dlopen(given, RTLD_NOW | RTLD_LOCAL) : open_usual();
    tow_status status = handle ? tow_library_bind(library, handle)
                               : tow_fail(TOW_ERR_UNSUPPORTED, "cannot load %s", dlerror());
    return status == TOW_OK ? TOW_OK : tow_fail(status, "%s; " CURE, tow_last_error());
}

/* The provider efa uses no cache for Towline, so there other users of libfabric may keep theirs. */
static tow_status search(const struct tow_library *library)
{
    size_t count = TOW_COUNT(manners) - (tow_rdma_has_efa() ? CACHE_MANNERS : 0);
    return tow_with_variables(manners, count, open_and_start, (void *)library);
}

tow_status tow_libfabric_load(void)
{
    static struct tow_library library = {NULL,    {"libfabric"}, symbols, TOW_COUNT(symbols),
                                         &tow_fi, start,         search};
    return tow_library_load(&library);
}

tow_status tow_fabric_check(ssize_t result, const char *call)
{
    if (result >= 0)
        return TOW_OK;
    return tow_fail(TOW_ERR_IO, "%s gave \"%s\"", call, tow_fi.strerror((int)-result));
}
