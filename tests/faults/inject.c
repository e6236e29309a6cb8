#include "faults/inject.h"

#include "base/util.h"

#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <liburing.h>
#include <malloc.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    DEPTH = 8,
    SITES_MAX = 4096
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct site {
    const char *name;
    void *frames[DEPTH];
} sites[SITES_MAX];
static size_t site_count;
static atomic_bool noting;
static struct fault planned;
static unsigned occurrences;
static _Atomic int64_t allocations, large_allocations, mapped_pages, threads;

static void *count_allocation(void *bytes, int change)
{
    if (bytes)
        *(malloc_usable_size(bytes) < 256 * TOW_KIB ? &allocations : &large_allocations) += change;
    return bytes;
}

void inject_begin(const struct fault *fault)
{
    pthread_mutex_lock(&lock);
    planned = fault ? *fault : (struct fault){SITES_MAX, 1};
    occurrences = 0;
    noting = true;
    pthread_mutex_unlock(&lock);
}

bool inject_end(void)
{
    pthread_mutex_lock(&lock);
    noting = false;
    bool struck = occurrences >= planned.occurrence;
    pthread_mutex_unlock(&lock);
    return struck;
}

size_t inject_site_count(void)
{
    return site_count;
}

const char *inject_site_name(size_t site)
{
    return sites[site].name;
}

void inject_print_site(size_t site)
{
    backtrace_symbols_fd(sites[site].frames, DEPTH, STDERR_FILENO);
}

void inject_forget_sites(void)
{
    site_count = 0;
}

struct holdings inject_holdings(void)
{
    return (struct holdings){allocations, mapped_pages, threads, large_allocations};
}

static bool strikes(const char *name, int error)
{
    if (!noting)
        return false;
    struct site here = {name};
    backtrace(here.frames, DEPTH);
    pthread_mutex_lock(&lock);
    size_t site = 0;
    while (site < site_count && memcmp(&sites[site], &here, sizeof(here)) != 0)
        site++;
    if (site == site_count && site_count < SITES_MAX)
        sites[site_count++] = here;
    bool hit = noting && site == planned.site && ++occurrences >= planned.occurrence;
    /* An interruption is the only failure of some calls, and it passes. */
    hit &= occurrences == planned.occurrence || (planned.lasting && error != EINTR);
    pthread_mutex_unlock(&lock);
    if (hit)
        errno = error;
    return hit;
}

/* tests/faults/CMakeLists.txt reads the names from the lines that start with these macros. */
#define DEFINE(name, type, ...)                                                                    \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

#define FAILS_AS(name, type, failure, error, arguments, ...)                                       \
    DEFINE(name, type, __VA_ARGS__)                                                                \
    {                                                                                              \
        return strikes(#name, error) ? (failure) : __real_##name arguments;                        \
    }

#define FAILS(name, type, error, arguments, ...)                                                   \
    FAILS_AS(name, type, -1, error, arguments, __VA_ARGS__)

/* Whatever the last argument is, it is passed as a word. */
#define FAILS_VARIADIC(name, error, last, arguments, ...)                                          \
    DEFINE(name, int, __VA_ARGS__, ...)                                                            \
    {                                                                                              \
        va_list rest;                                                                              \
        va_start(rest, last);                                                                      \
        long word = va_arg(rest, long);                                                            \
        va_end(rest);                                                                              \
        return strikes(#name, error) ? -1 : __real_##name arguments;                               \
    }

#define ALLOCATES(name, arguments, ...)                                                            \
    DEFINE(name, void *, __VA_ARGS__)                                                              \
    {                                                                                              \
        return strikes(#name, ENOMEM) ? NULL : count_allocation(__real_##name arguments, 1);       \
    }

// clang-format off
ALLOCATES(malloc, (a), size_t a)
ALLOCATES(calloc, (a, b), size_t a, size_t b)
ALLOCATES(strdup, (a), const char *a)
ALLOCATES(strndup, (a, b), const char *a, size_t b)
FAILS(accept4, int, EMFILE, (a, b, c, d), int a, void *b, void *c, int d)
FAILS(access, int, ENOMEM, (a, b), const char *a, int b)
FAILS(bind, int, ENOMEM, (a, b, c), int a, const void *b, socklen_t c)
FAILS(connect, int, ENOMEM, (a, b, c), int a, const void *b, socklen_t c)
FAILS(dup3, int, EMFILE, (a, b, c), int a, int b, int c)
FAILS(epoll_create1, int, EMFILE, (a), int a)
FAILS(epoll_wait, int, EINTR, (a, b, c, d), int a, void *b, int c, int d)
FAILS(eventfd, int, EMFILE, (a, b), unsigned a, int b)
FAILS(faccessat, int, ENOMEM, (a, b, c, d), int a, const char *b, int c, int d)
FAILS(fallocate, int, ENOSPC, (a, b, c, d), int a, int b, off_t c, off_t d)
FAILS(fchmod, int, ENOMEM, (a, b), int a, mode_t b)
FAILS(fchmodat, int, ENOMEM, (a, b, c, d), int a, const char *b, mode_t c, int d)
FAILS(fdatasync, int, EIO, (a), int a)
FAILS(fstat, int, ENOMEM, (a, b), int a, struct stat *b)
FAILS(fstatat, int, ENOMEM, (a, b, c, d), int a, const char *b, struct stat *c, int d)
FAILS(fstatfs, int, ENOMEM, (a, b), int a, struct statfs *b)
FAILS(flock, int, ENOLCK, (a, b), int a, int b)
FAILS(fsync, int, EIO, (a), int a)
FAILS(ftruncate, int, ENOMEM, (a, b), int a, off_t b)
FAILS(getifaddrs, int, ENOMEM, (a), struct ifaddrs **a)
FAILS(getrandom, ssize_t, ENOSYS, (a, b, c), void *a, size_t b, unsigned c)
FAILS(getrlimit, int, EPERM, (a, b), int a, struct rlimit *b)
FAILS(getpeername, int, ENOBUFS, (a, b, c), int a, void *b, void *c)
FAILS(getsockname, int, ENOBUFS, (a, b, c), int a, void *b, void *c)
FAILS(getsockopt, int, ENOBUFS, (a, b, c, d, e), int a, int b, int c, void *d, void *e)
FAILS(listen, int, ENOMEM, (a, b), int a, int b)
FAILS(madvise, int, ENOMEM, (a, b, c), void *a, size_t b, int c)
FAILS(memfd_create, int, EMFILE, (a, b), const char *a, unsigned b)
FAILS(mincore, int, EAGAIN, (a, b, c), void *a, size_t b, unsigned char *c)
FAILS(mprotect, int, ENOMEM, (a, b, c), void *a, size_t b, int c)
FAILS(msync, int, ENOMEM, (a, b, c), void *a, size_t b, int c)
FAILS(pipe2, int, EMFILE, (a, b), int *a, int b)
FAILS(poll, int, EINTR, (a, b, c), struct pollfd *a, nfds_t b, int c)
FAILS(pread, ssize_t, EIO, (a, b, c, d), int a, void *b, size_t c, off_t d)
FAILS(preadv, ssize_t, EIO, (a, b, c, d), int a, const void *b, int c, off_t d)
FAILS(preadv2, ssize_t, EIO, (a, b, c, d, e), int a, const void *b, int c, off_t d, int e)
FAILS(process_vm_readv, ssize_t, ENOMEM, (a, b, c, d, e, f), pid_t a, void *b, size_t c, void *d, size_t e, size_t f)
FAILS(process_vm_writev, ssize_t, ENOMEM, (a, b, c, d, e, f), pid_t a, void *b, size_t c, void *d, size_t e, size_t f)
FAILS(pwrite, ssize_t, ENOSPC, (a, b, c, d), int a, const void *b, size_t c, off_t d)
FAILS(pwritev, ssize_t, ENOSPC, (a, b, c, d), int a, const void *b, int c, off_t d)
FAILS(read, ssize_t, EIO, (a, b, c), int a, void *b, size_t c)
FAILS(readlink, ssize_t, ENOMEM, (a, b, c), const char *a, char *b, size_t c)
FAILS(recvmsg, ssize_t, ENOMEM, (a, b, c), int a, void *b, int c)
FAILS(lstat, int, ENOMEM, (a, b), const char *a, struct stat *b)
FAILS(mkdir, int, ENOSPC, (a, b), const char *a, mode_t b)
FAILS(renameat, int, ENOSPC, (a, b, c, d), int a, const char *b, int c, const char *d)
FAILS(sched_getaffinity, int, EINVAL, (a, b, c), pid_t a, size_t b, void *c)
FAILS(sendmsg, ssize_t, ENOBUFS, (a, b, c), int a, const void *b, int c)
FAILS(setsockopt, int, ENOMEM, (a, b, c, d, e), int a, int b, int c, const void *d, socklen_t e)
FAILS(socket, int, EMFILE, (a, b, c), int a, int b, int c)
FAILS(stat, int, ENOMEM, (a, b), const char *a, struct stat *b)
FAILS(statx, int, ENOMEM, (a, b, c, d, e), int a, const char *b, int c, unsigned d, void *e)
FAILS(sync_file_range, int, EIO, (a, b, c, d), int a, off_t b, off_t c, unsigned d)
FAILS(syncfs, int, EIO, (a), int a)
FAILS(sysinfo, int, EPERM, (a), struct sysinfo *a)
FAILS(timerfd_create, int, EMFILE, (a, b), int a, int b)
FAILS(write, ssize_t, ENOSPC, (a, b, c), int a, const void *b, size_t c)
FAILS_AS(getaddrinfo, int, EAI_MEMORY, ENOMEM, (a, b, c, d), const char *a, const char *b, const void *c, void *d)
FAILS_AS(io_uring_queue_init, int, -ENOMEM, ENOMEM, (a, b, c), unsigned a, struct io_uring *b, unsigned c)
FAILS_AS(io_uring_submit, int, -ENOMEM, ENOMEM, (a), struct io_uring *a)
FAILS_AS(opendir, DIR *, NULL, EMFILE, (a), const char *a)
FAILS_AS(getcwd, char *, NULL, ENOMEM, (a, b), char *a, size_t b)
FAILS_VARIADIC(fcntl, ENOMEM, b, (a, b, word), int a, int b)
FAILS_VARIADIC(ioctl, ENOMEM, b, (a, b, word), int a, unsigned long b)
FAILS_VARIADIC(open, EMFILE, b, (a, b, word), const char *a, int b)
FAILS_VARIADIC(openat, EMFILE, c, (a, b, c, word), int a, const char *b, int c)
// clang-format on

DEFINE(epoll_ctl, int, int epoll, int operation, int fd, struct epoll_event *event)
{
    bool fails = operation != EPOLL_CTL_DEL && strikes("epoll_ctl", ENOMEM);
    return fails ? -1 : __real_epoll_ctl(epoll, operation, fd, event);
}

static int64_t pages_in(size_t size)
{
    return (int64_t)(size + (size_t)getpagesize() - 1) / getpagesize();
}

static size_t arguments_of(long number)
{
    switch (number) {
    case SYS_futex:
    case SYS_mmap:
    case SYS_recvfrom:
    case SYS_sendto:
        return 6;
    case SYS_mremap:
        return 5;
    case SYS_accept4:
        return 4;
    case SYS_close_range:
    case SYS_mprotect:
    case SYS_msync:
    case SYS_openat:
        return 3;
    case SYS_munmap:
    case SYS_pidfd_open:
        return 2;
    default:
        return 1;
    }
}

DEFINE(syscall, long, long number, ...)
{
    long words[6] = {0};
    va_list rest;
    va_start(rest, number);
    for (size_t i = 0; i < arguments_of(number); i++)
        words[i] = va_arg(rest, long);
    va_end(rest);
    /* A send on a socket that has just been accepted has room. */
    bool may_fail =
        number != SYS_futex && number != SYS_close && number != SYS_munmap && number != SYS_sendto;
    if (may_fail && strikes("syscall", EMFILE))
        return -1;
    long result =
        __real_syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
    mapped_pages += number == SYS_mmap && result != -1 ? pages_in((size_t)words[1]) : 0;
    /* By this way the library only ever duplicates pages. */
    mapped_pages += number == SYS_mremap && result != -1 ? pages_in((size_t)words[2]) : 0;
    mapped_pages -= number == SYS_munmap && result != -1 ? pages_in((size_t)words[1]) : 0;
    return result;
}

DEFINE(realloc, void *, void *old, size_t size)
{
    if (strikes("realloc", ENOMEM))
        return NULL;
    return count_allocation(__real_realloc(count_allocation(old, -1), size), 1);
}

DEFINE(reallocarray, void *, void *old, size_t count, size_t size)
{
    if (strikes("reallocarray", ENOMEM))
        return NULL;
    return count_allocation(__real_reallocarray(count_allocation(old, -1), count, size), 1);
}

DEFINE(posix_memalign, int, void **bytes, size_t alignment, size_t size)
{
    int error =
        strikes("posix_memalign", ENOMEM) ? ENOMEM : __real_posix_memalign(bytes, alignment, size);
    count_allocation(error ? NULL : *bytes, 1);
    return error;
}

DEFINE(free, void, void *bytes)
{
    __real_free(count_allocation(bytes, -1));
}

DEFINE(mmap, void *, void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    if (strikes("mmap", ENOMEM))
        return MAP_FAILED;
    void *mapped = __real_mmap(at, size, protection, flags, fd, offset);
    mapped_pages += mapped == MAP_FAILED || (flags & MAP_FIXED) ? 0 : pages_in(size);
    return mapped;
}

/* The library only ever moves pages over others. */
DEFINE(mremap, void *, void *from, size_t size, size_t new_size, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    void *to = va_arg(rest, void *);
    va_end(rest);
    if (strikes("mremap", ENOMEM))
        return MAP_FAILED;
    mapped_pages -= pages_in(size);
    return __real_mremap(from, size, new_size, flags, to);
}

DEFINE(munmap, int, void *at, size_t size)
{
    mapped_pages -= pages_in(size);
    return __real_munmap(at, size);
}

DEFINE(pthread_create, int, pthread_t *thread, const void *how, void *(*run)(void *), void *arg)
{
    int error =
        strikes("pthread_create", EAGAIN) ? EAGAIN : __real_pthread_create(thread, how, run, arg);
    threads += !error;
    return error;
}

DEFINE(pthread_join, int, pthread_t thread, void **result)
{
    threads--;
    return __real_pthread_join(thread, result);
}
