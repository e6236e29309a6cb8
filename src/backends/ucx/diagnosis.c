/* Each check_*() fails with a cause and its cure, or passes. */
#include "backends/ucx/exposure.h"

#include "net/lockable.h"
#include "net/rdma.h"
#include "net/ucx_syntax.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>

/* With less memory to lock, UCX may fail even to open a device. */
#define LEAST_LOCKABLE TOW_MIB

static bool is_allowed(const struct tow_rdma_port *port, void *devices)
{
    return port->is_active && tow_ucx_list_allows(devices, port->name);
}

static bool is_within_reach(const struct tow_rdma_port *port, void *devices)
{
    return is_allowed(port, devices) && tow_rdma_check_access(port) == TOW_OK;
}

/* `*port` starts as any active port. On success it is a port that UCX should have found. */
static tow_status check_devices(const struct tow_ucx_exposure *exposure, struct tow_rdma_port *port)
{
    char *devices = exposure->given_devices;
    struct tow_rdma_port allowed;
    if (tow_rdma_find(is_allowed, devices, &allowed))
        return tow_rdma_find(is_within_reach, devices, port) ? TOW_OK
                                                             : tow_rdma_check_access(&allowed);
    bool excludes = tow_ucx_list_excludes(devices);
    return tow_fail(TOW_ERR_NO_ROUTE, "%s=%.100s allows no active RDMA port; %s %s %s it",
                    exposure->settings->nics.devices ? "device_list or TOW_UCX_DEVICES"
                                                     : "UCX_NET_DEVICES",
                    devices, excludes ? "take" : "add", port->name, excludes ? "out of" : "to");
}

static tow_status check_transports(const char *given)
{
    /* The transports that put and get in hardware, and UCX's aliases for them. */
    static const char *const names[] = {"ib",        "rc",       "rc_v",    "rc_x",      "dc",
                                        "dc_x",      "srd",      "rc_mlx5", "\\rc_mlx5", "dc_mlx5",
                                        "\\dc_mlx5", "rc_verbs", "\\srd",   "\\rc_verbs"};
    bool excludes = tow_ucx_list_excludes(given), names_one = false;
    for (size_t i = 0; i < TOW_COUNT(names); i++)
        names_one |= tow_ucx_list_names(given, names[i]);
    bool allows_one = excludes
                          ? tow_ucx_list_allows(given, "ib") && tow_ucx_list_allows(given, "rc")
                          : names_one || tow_ucx_list_names(given, "all");
    if (allows_one)
        return TOW_OK;
    return tow_fail(TOW_ERR_NO_ROUTE,
                    "UCX_TLS=%.100s leaves out the RDMA transports; unset it, or let it allow rc "
                    "(srd on EFA)",
                    given);
}

/* UCX keeps its modules in a directory beside the library that has ucs_status_string(). */
static tow_status open_module(void **module)
{
    const char *wanted = getenv("UCX_MODULES");
    if (wanted && !tow_ucx_list_allows(wanted, "ib"))
        return tow_fail(TOW_ERR_NO_ROUTE, "UCX_MODULES=%.100s leaves out the module ib; unset it",
                        wanted);
    Dl_info about;
    if (!dladdr((void *)tow_ucp.status_string, &about) || !strchr(about.dli_fname, '/'))
        return TOW_OK;
    char pattern[PATH_MAX];
    int length = (int)(strrchr(about.dli_fname, '/') - about.dli_fname);
    snprintf(pattern, sizeof(pattern), "%.*s/ucx/libuct_ib[.-]*so*", length, about.dli_fname);
    glob_t files;
    if (glob(pattern, 0, NULL, &files) != 0)
        return tow_fail(TOW_ERR_NO_ROUTE,
                        "the UCX in %.*s has no InfiniBand module; install Towline's wheel, or set "
                        "TOW_UCX_LIB to a UCX that was built with verbs",
                        length, about.dli_fname);
    *module = dlopen(files.gl_pathv[0], RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    globfree(&files);
    if (*module)
        return TOW_OK;
    /* The message may start with the module's long path, which is cut off. */
    const char *why = dlerror(), *slash = why ? strrchr(why, '/') : NULL;
    return tow_fail(
        TOW_ERR_NO_ROUTE,
        "UCX's InfiniBand module cannot be loaded (%.160s); install or update rdma-core "
        "(apt: libibverbs1 and ibverbs-providers, dnf: libibverbs)",
        slash && !strstr(why, "version") ? slash + 1
        : why                            ? why
                                         : "no reason given");
}

/* Asks for the devices through the copy of libibverbs that the module uses. */
static tow_status check_driver(void *module, const struct tow_rdma_port *port)
{
    void **(*get_list)(int *count) = (void **(*)(int *))dlsym(module, "ibv_get_device_list");
    void (*free_list)(void **list) = (void (*)(void **))dlsym(module, "ibv_free_device_list");
    if (!get_list || !free_list)
        return TOW_OK;
    int count = 0;
    void **list = get_list(&count);
    if (list)
        free_list(list);
    if (list && count)
        return TOW_OK;
    return tow_fail(TOW_ERR_NO_ROUTE,
                    "rdma-core finds no device; install its driver for %s (apt: ibverbs-providers, "
                    "dnf: libibverbs) until `ibv_devices` lists it",
                    port->device);
}

/* The certain causes come first. */
static tow_status find_cause(const struct tow_ucx_exposure *exposure, struct tow_rdma_port *port)
{
    void *module = NULL;
    tow_status status = check_devices(exposure, port);
    if (status == TOW_OK)
        status = check_transports(exposure->given_transports);
    if (status == TOW_OK)
        status = open_module(&module);
    if (status == TOW_OK && tow_lockable_bytes() < LEAST_LOCKABLE)
        status = tow_fail_lockable();
    if (status == TOW_OK && module)
        status = check_driver(module, port);
    if (module)
        dlclose(module);
    if (status != TOW_OK)
        return status;
    if (tow_lockable_bytes() != UINT64_MAX) {
        tow_fail_lockable();
        return tow_fail(TOW_ERR_LIMIT, "perhaps because %s, or see UCX_LOG_LEVEL=debug",
                        tow_last_error());
    }
    return tow_fail(TOW_ERR_NO_ROUTE,
                    "UCX passes over %s; UCX_LOG_LEVEL=debug shows why, and TOW_UCX_LIB chooses "
                    "another UCX",
                    port->name);
}

void tow_ucx_diagnose(const struct tow_ucx_exposure *exposure)
{
    char symptom[TOW_MESSAGE_SIZE];
    struct tow_rdma_port port;
    if (!exposure->given_devices || !exposure->given_transports || !tow_rdma_find_active(&port))
        return;
    /* What follows a semicolon in the last error is general advice, which this replaces. */
    snprintf(symptom, sizeof(symptom), "%.*s", (int)strcspn(tow_last_error(), ";"),
             tow_last_error());
    find_cause(exposure, &port);
    tow_set_error("%s: %s", symptom, tow_last_error());
}
