#include "backends/shm/map_aside.h"

#include "base/aside.h"
#include "base/error.h"
#include "base/os.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct errand {
    char name[32];
    uint64_t size;
    bool writable;
    long address; /* or -1 */
    int error;
};

TOW_RUNS_ASIDE static void open_and_map(void *arg)
{
    struct errand *errand = arg;
    long fd = syscall(SYS_openat, AT_FDCWD, errand->name,
                      (errand->writable ? O_RDWR : O_RDONLY) | O_NONBLOCK);
    if (fd >= 0)
        errand->address =
            syscall(SYS_mmap, 0L, errand->size, PROT_READ | (errand->writable ? PROT_WRITE : 0L),
                    (long)(MAP_SHARED | MAP_NORESERVE), fd, 0L);
    errand->error = errno;
    if (fd >= 0)
        syscall(SYS_close, fd);
}

tow_status tow_map_aside(int path, uint64_t size, bool writable, void **address)
{
    struct errand errand = {.size = size, .writable = writable, .address = -1};
    snprintf(errand.name, sizeof(errand.name), "/proc/self/fd/%d", path);
    int error = tow_run_aside(0, open_and_map, &errand);
    error = error ? error : errand.error;
    if (errand.address == -1)
        return tow_fail_errno(error == EAGAIN ? TOW_ERR_NO_MEMORY : tow_status_of_errno(error),
                              error, "cannot map the peer's file");
    *address = tow_pointer((uint64_t)errand.address);
    return TOW_OK;
}
