#include "devices/host/freeze.h"

#include "base/log.h"
#include "base/os.h"

#include <sys/ioctl.h>
#include <unistd.h>

/* Without the privilege, only the program's own writes can be made to wait. A system call that
 * writes to the range then fails with EFAULT, which still loses nothing in silence. */
static int open_faults(void)
{
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
    if (fd < 0 && errno == EPERM)
        fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    return tow_close_on_fork(fd);
}

/* Closing alone would do, but for a child that has been spawned meanwhile and has the descriptor.
 */
static void let_go(struct tow_freeze *freeze)
{
    int error = errno;
    if (freeze->is_registered) {
        ioctl(freeze->fd, UFFDIO_UNREGISTER, &freeze->range);
        ioctl(freeze->fd, UFFDIO_WAKE, &freeze->range);
    }
    freeze->is_registered = false;
    tow_close(&freeze->fd);
    errno = error;
}

/* Only a page that is in the page table can be protected, so each is first read. */
static bool protect(struct tow_freeze *freeze)
{
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {freeze->range, UFFDIO_REGISTER_MODE_WP};
    struct uffdio_writeprotect pages = {freeze->range, UFFDIO_WRITEPROTECT_MODE_WP};
    freeze->is_registered = freeze->fd >= 0 && ioctl(freeze->fd, UFFDIO_API, &api) == 0 &&
                            ioctl(freeze->fd, UFFDIO_REGISTER, &range) == 0;
    return freeze->is_registered &&
           madvise(tow_pointer(freeze->range.start), freeze->range.len, MADV_POPULATE_READ) == 0 &&
           ioctl(freeze->fd, UFFDIO_WRITEPROTECT, &pages) == 0;
}

/* A signal handler that wrote to the range would wait for its own thread. */
void tow_freeze_begin(struct tow_freeze *freeze, uint64_t start, uint64_t size)
{
    *freeze = (struct tow_freeze){.fd = open_faults(), .range = {start, size}};
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &freeze->signals);
    if (protect(freeze))
        return;
    let_go(freeze);
    static atomic_bool has_told;
    if (!atomic_exchange(&has_told, true))
        tow_log(TOW_LOG_INFO,
                "userfaultfd cannot hold up writes to pages that are being adopted or given back, "
                "so such a write may be lost: %s",
                strerror(errno));
}

void tow_freeze_end(struct tow_freeze *freeze)
{
    let_go(freeze);
    pthread_sigmask(SIG_SETMASK, &freeze->signals, NULL);
}
