#include "devices/host/freeze.h"

#include "base/error.h"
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

/* Only a page that is in the page table can be protected, so each is first read. */
static bool protect(int fd, uint64_t start, uint64_t size)
{
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {{start, size}, UFFDIO_REGISTER_MODE_WP};
    struct uffdio_writeprotect pages = {{start, size}, UFFDIO_WRITEPROTECT_MODE_WP};
    return fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0 && ioctl(fd, UFFDIO_REGISTER, &range) == 0 &&
           madvise(tow_pointer(start), size, MADV_POPULATE_READ) == 0 &&
           ioctl(fd, UFFDIO_WRITEPROTECT, &pages) == 0;
}

/* A signal handler that wrote to the range would wait for its own thread. */
void tow_freeze_begin(struct tow_freeze *freeze, uint64_t start, uint64_t size)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &freeze->signals);
    freeze->fd = open_faults();
    freeze->range = (struct uffdio_range){start, size};
    if (protect(freeze->fd, start, size))
        return;
    static atomic_bool has_told;
    tow_set_errno(errno, "userfaultfd cannot protect them");
    if (!atomic_exchange(&has_told, true))
        tow_log(TOW_LOG_INFO, "a write to pages that are being adopted or given back may be lost: %s",
                tow_last_error());
}

/* Closing alone would do, but for a child that has been spawned meanwhile and has the descriptor. */
void tow_freeze_end(struct tow_freeze *freeze)
{
    int error = errno;
    if (freeze->fd >= 0) {
        ioctl(freeze->fd, UFFDIO_UNREGISTER, &freeze->range);
        ioctl(freeze->fd, UFFDIO_WAKE, &freeze->range);
    }
    tow_close(&freeze->fd);
    pthread_sigmask(SIG_SETMASK, &freeze->signals, NULL);
    errno = error;
}
