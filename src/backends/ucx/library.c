#include "backends/ucx/library.h"

#include "base/library.h"
#include "base/log.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <unistd.h>

#define SYMBOL(name) {"ucp_" #name, offsetof(struct tow_libucp, name)},
#define UCS_SYMBOL(name, field) "ucs_" #name, offsetof(struct tow_libucp, field)
#define SONAME "libucp.so.0"
#define CURE "install UCX 1.13 or a later 1.x, or name one in TOW_UCX_LIB"

/* The UCX in Towline's wheel, and the prefix of its symbols; see packaging/wheel/bundle_ucx.py. */
#define OWN_FILE "towline/lib/libucp.towline.so.0"
#define OWN_PREFIX "towline_"

struct tow_libucp tow_ucp;

static const struct tow_symbol symbols[] = {{UCS_SYMBOL(status_string, status_string)},
                                            {UCS_SYMBOL(netlink_route_exists, route_exists), true},
                                            {UCS_SYMBOL(vfs_path_read_file, read_file), true},
                                            {UCS_SYMBOL(string_buffer_init, text_init), true},
                                            {UCS_SYMBOL(string_buffer_cstr, text_of), true},
                                            {UCS_SYMBOL(string_buffer_cleanup, text_cleanup), true},
                                            TOW_UCP_FUNCTIONS(SYMBOL)};

/* These keep UCX from handling signals, hooking the allocator and mounting its virtual files. It
 * reads them from the environment while it loads, and offers no other way to set them. */
static const char *const manners[] = {
    "UCX_ERROR_SIGNALS=",      "UCX_DEBUG_SIGNO=0",           "UCX_HANDLE_ERRORS=none",
    "UCX_MEM_EVENTS=no",       "UCX_MEM_MMAP_HOOK_MODE=none", "UCX_MEM_MALLOC_HOOKS=no",
    "UCX_MEM_MALLOC_RELOC=no", "UCX_MEM_CUDA_HOOK_MODE=none", "UCX_MEMTYPE_CACHE=no",
    "UCX_VFS_ENABLE=no",
};

struct opening {
    const char *path;
    void *handle;
};

static tow_status open_path(void *arg)
{
    struct opening *opening = arg;
    opening->handle = dlopen(opening->path, RTLD_NOW | RTLD_LOCAL);
    return TOW_OK;
}

static void *open_with_manners(const char *path)
{
    struct opening opening = {path};
    tow_with_variables(manners, TOW_COUNT(manners), open_path, &opening);
    return opening.handle;
}

/* The UCX in NVIDIA's wheel brings its own libnl, yet one of its modules loads the host's
 * rdma-core, and with that the host's libnl. The two copies of libnl mix and crash at exit, unless
 * the host's rdma-core is loaded first. */
static void *open_found(const char *path)
{
    if (strstr(path, "/libucp-"))
        dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
    return open_with_manners(path);
}

/* Finds a UCX that the process has loaded. A wheel renames its copy, as in libucp-1a2b3c4d.so. */
static int find_loaded(struct dl_phdr_info *info, size_t size, void *path)
{
    const char *slash = strrchr(info->dlpi_name, '/');
    if (!slash || (strncmp(slash, "/libucp.so", 10) != 0 && strncmp(slash, "/libucp-", 8) != 0))
        return 0;
    tow_text_copy(path, PATH_MAX, info->dlpi_name);
    return 1;
}

/* Finds the last file in `directory` that matches the pattern. `path` has PATH_MAX bytes. */
static bool find_in(const char *directory, size_t length, const char *pattern, char *path)
{
    size_t used = 0;
    for (size_t i = 0; i < length && used + 2 < PATH_MAX; i++) {
        if (strchr("*?[\\", directory[i]))
            path[used++] = '\\';
        path[used++] = directory[i];
    }
    snprintf(path + used, PATH_MAX - used, "/%s", pattern);
    glob_t found;
    if (glob(path, 0, NULL, &found) != 0)
        return false;
    tow_text_copy(path, PATH_MAX, found.gl_pathv[found.gl_pathc - 1]);
    globfree(&found);
    return true;
}

/* If this code is part of the Python package, looks in the directory that holds the package. */
static bool find_in_site(const char *pattern, char *path)
{
    Dl_info self;
    const char *package = NULL;
    if (!TOW_IN_WHEEL || !dladdr(&tow_ucp, &self))
        return false;
    for (const char *at = self.dli_fname; (at = strstr(at, "/towline/")); at++)
        package = at;
    return package && find_in(self.dli_fname, (size_t)(package - self.dli_fname), pattern, path);
}

/* `given` is the library, its directory or its prefix. */
static void *open_given(const char *given)
{
    static const char *const patterns[] = {SONAME, "lib/" SONAME, "lib64/" SONAME,
                                           "libucp[.-]*.so*"};
    char path[PATH_MAX];
    for (size_t i = 0; i < TOW_COUNT(patterns); i++) {
        if (find_in(given, strlen(given), patterns[i], path))
            return open_found(path);
    }
    return open_found(given);
}

static void *open_usual(void)
{
    static const char *const places[] = {"/usr/local/lib/" SONAME, "/usr/local/ucx/lib/" SONAME,
                                         "/opt/hpcx/ucx/lib/" SONAME, "/opt/ucx/lib/" SONAME};
    char path[PATH_MAX];
    if (dl_iterate_phdr(find_loaded, path))
        return dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *library = open_with_manners(SONAME);
    for (size_t i = 0; !library && i < TOW_COUNT(places); i++) {
        if (access(places[i], R_OK) == 0)
            library = open_with_manners(places[i]);
    }
    return library;
}

static tow_status start(void)
{
    unsigned major, release;
    tow_ucp.get_version(&major, &tow_ucp.minor_version, &release);
    if (major != 1 || tow_ucp.minor_version < 13)
        return tow_fail(TOW_ERR_UNSUPPORTED, "this is UCX %u.%u", major, tow_ucp.minor_version);
    if (tow_ucp.minor_version < 19)
        tow_ucp.route_exists = NULL;
    if (!tow_ucp.text_init || !tow_ucp.text_of || !tow_ucp.text_cleanup)
        tow_ucp.read_file = NULL;
    Dl_info file;
    if (dladdr((void *)tow_ucp.get_version, &file))
        tow_log(TOW_LOG_INFO, "UCX 1.%u.%u is loaded from %s", tow_ucp.minor_version, release,
                file.dli_fname);
    return TOW_OK;
}

/* `handle` is what dlopen() has just returned. */
static tow_status take(const struct tow_library *library, void *handle)
{
    if (!handle) {
        const char *why = dlerror();
        return tow_fail(TOW_ERR_UNSUPPORTED, "UCX cannot be loaded (%s); " CURE,
                        why ? why : "out of memory");
    }
    tow_status status = tow_library_bind(library, handle);
    return status == TOW_OK ? TOW_OK : tow_fail(status, "%s; " CURE, tow_last_error());
}

/* The UCX in NVIDIA's wheel comes last, because `manners` would then apply to NIXL too. */
static tow_status search(const struct tow_library *library)
{
    char path[PATH_MAX];
    const char *given = getenv("TOW_UCX_LIB");
    if (given && *given)
        return take(library, open_given(given));
    if (find_in_site(OWN_FILE, path))
        return take(library, open_with_manners(path));
    tow_status status = take(library, open_usual());
    if (status != TOW_OK && find_in_site("nixl_cu*.libs/libucp-*.so*", path))
        status = take(library, open_found(path));
    return status;
}

tow_status tow_libucp_load(void)
{
    static struct tow_library library = {NULL,     {"UCX"}, symbols, TOW_COUNT(symbols),
                                         &tow_ucp, start,   search,  OWN_PREFIX};
    return tow_library_load(&library);
}
