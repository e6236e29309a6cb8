#include "backends/ucx/resources.h"

#include "base/error.h"
#include "base/os.h"

#include <linux/capability.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* About what a connected worker locks on one device, with UCX's default queue lengths. */
#define WORKER_BYTES (64 * TOW_MIB)

#define FIRST_USER_NAMESPACE 0xeffffffdu /* the kernel gives it this inode number */

tow_status tow_ucx_need_descriptors(unsigned count, const char *what)
{
    int taken[TOW_UCX_WORKER_DESCRIPTORS], error = 0;
    unsigned held = 0;
    for (; !error && held < count; held++) {
        taken[held] = eventfd(0, EFD_CLOEXEC);
        error = taken[held] < 0 ? errno : tow_fd_is_reserved(taken[held]) ? EMFILE : 0;
    }
    while (held)
        tow_close(&taken[--held]);
    if (!error)
        return TOW_OK;
    return tow_fail_errno(TOW_ERR_NO_MEMORY, error, "%s needs %u free descriptors", what, count);
}

/* CAP_IPC_LOCK lifts the limit on locked memory, but not for the root of a rootless container. */
static bool is_exempt(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    struct stat users;
    syscall(SYS_capget, &header, sets);
    return (sets->effective >> CAP_IPC_LOCK & 1) &&
           (stat("/proc/self/ns/user", &users) != 0 || users.st_ino == FIRST_USER_NAMESPACE);
}

uint64_t tow_ucx_lockable_bytes(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY || is_exempt())
        return UINT64_MAX;
    return limit.rlim_cur;
}

tow_status tow_ucx_fail_lockable(void)
{
    return tow_fail(TOW_ERR_UNSUPPORTED,
                    "this process may lock only %lu KiB of memory; run `ulimit -l unlimited` "
                    "(Docker: --ulimit memlock=-1, Kubernetes: the capability IPC_LOCK)",
                    tow_ucx_lockable_bytes() / TOW_KIB);
}

/* A trial registration counts just as the queues will: once for each device that UCX has, on top of
 * what is locked already. Without RDMA it touches no page. */
tow_status tow_ucx_need_lockable(ucp_context_h context)
{
    if (tow_ucx_lockable_bytes() == UINT64_MAX)
        return TOW_OK;
    void *pages =
        mmap(NULL, WORKER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return tow_fail_memory();
    const ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                       UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                       UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                         .address = pages,
                                         .length = WORKER_BYTES,
                                         .memory_type = UCS_MEMORY_TYPE_HOST};
    ucp_mem_h trial = NULL;
    ucs_status_t result = tow_ucp.mem_map(context, &params, &trial);
    if (result == UCS_OK && trial)
        tow_ucp.mem_unmap(context, trial);
    munmap(pages, WORKER_BYTES);
    if (result == UCS_OK)
        return TOW_OK;
    tow_ucx_fail_lockable();
    return tow_fail(TOW_ERR_UNSUPPORTED, "UCX has no room for a worker's queues: %s",
                    tow_last_error());
}
