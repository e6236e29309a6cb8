#include "net/lockable.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIRST_USER_NAMESPACE 0xeffffffdu /* the kernel gives it this inode number */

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

uint64_t tow_lockable_bytes(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY || is_exempt())
        return UINT64_MAX;
    return limit.rlim_cur;
}

tow_status tow_fail_lockable(void)
{
    return tow_fail(TOW_ERR_UNSUPPORTED,
                    "this process may lock only %lu KiB of memory; run `ulimit -l unlimited` "
                    "(Docker: --ulimit memlock=-1, Kubernetes: the capability IPC_LOCK)",
                    tow_lockable_bytes() / TOW_KIB);
}

tow_status tow_fail_to_register(const char *library, uint64_t address, uint64_t size,
                                const char *cause)
{
    struct tow_fault fault = tow_fault_of(tow_fail(
        TOW_ERR_IO, "%s cannot register %lu bytes at %#lx: %s", library, size, address, cause));
    if (tow_lockable_bytes() == UINT64_MAX)
        return tow_fault_raise(&fault);
    tow_fail_lockable();
    return tow_fail(TOW_ERR_IO, "%s, perhaps because %s", fault.message, tow_last_error());
}
