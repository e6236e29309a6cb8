#include "backends/shm/map_aside.h"

#include "base/error.h"
#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_close_range
#define SYS_close_range 436 /* Linux 5.9 */
#endif

enum {
    STACK_BYTES = 32768,
    UNSHARE_FIRST = 2 /* CLOSE_RANGE_UNSHARE */
};

/* The C library's clone(), by the name that sanitisers do not take for a fork. */
int bare_clone(int (*run)(void *), void *stack, int flags, void *arg, ...) __asm__("__clone");

struct errand {
    char name[32];
    uint64_t size;
    bool writable;
    bool shares_table; /* the thread starts with the process's, and must leave it first */
    long address;      /* or -1 */
    int error;
};

/* The C library does not know of this thread, so it only makes system calls. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static int run(void *arg)
{
    struct errand *errand = arg;
    if (errand->shares_table && syscall(SYS_close_range, 0, ~0u, UNSHARE_FIRST) != 0)
        return 0;
    errand->shares_table = false;
    long fd = syscall(SYS_openat, AT_FDCWD, errand->name,
                      (errand->writable ? O_RDWR : O_RDONLY) | O_NONBLOCK);
    if (fd >= 0)
        errand->address =
            syscall(SYS_mmap, 0L, errand->size, PROT_READ | (errand->writable ? PROT_WRITE : 0L),
                    (long)(MAP_SHARED | MAP_NORESERVE), fd, 0L);
    errand->error = errno;
    if (fd >= 0)
        syscall(SYS_close, fd);
    return 0;
}

/* The caller sleeps until the thread has ended, and meanwhile lends it its errno. */
static bool send_thread(struct errand *errand)
{
    _Alignas(64) char stack[STACK_BYTES];
    int flags = CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_VFORK |
                (errand->shares_table ? CLONE_FILES : 0);
    if (bare_clone(run, stack + sizeof(stack), flags, errand) > 0)
        return true;
    errand->error = errno;
    return false;
}

tow_status tow_map_aside(int path, uint64_t size, bool writable, void **address)
{
    struct errand errand = {
        .size = size, .writable = writable, .shares_table = true, .address = -1};
    snprintf(errand.name, sizeof(errand.name), "/proc/self/fd/%d", path);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* Where a thread cannot get an empty table, it starts with a copy of the process's. */
    if (send_thread(&errand) && errand.shares_table) {
        errand.shares_table = false;
        send_thread(&errand);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (errand.address == -1)
        return tow_fail_errno(errand.error == EAGAIN ? TOW_ERR_NO_MEMORY
                                                     : tow_status_of_errno(errand.error),
                              errand.error, "cannot map the peer's file");
    *address = tow_pointer((uint64_t)errand.address);
    return TOW_OK;
}
