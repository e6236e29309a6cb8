#include "base/os.h"

#include "base/cgroup.h"
#include "base/error.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <linux/magic.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

static cpu_set_t cpus_at_load;
static atomic_uint forks;
_Thread_local bool tow_is_worker;

/* Bits by descriptor, as far as Linux goes by default. */
static _Atomic uint64_t unforked[(1 << 20) / 64];
static _Atomic uint64_t unforked_words;

static void enter_child(void)
{
    forks++;
    for (size_t i = 0; i < unforked_words; i++) {
        for (uint64_t bits = atomic_exchange(&unforked[i], 0); bits; bits &= bits - 1)
            close((int)i * 64 + __builtin_ctzll(bits));
    }
}

/* First, so that the library's other handlers find the fork counted. */
__attribute__((constructor(101))) static void observe_process(void)
{
    sched_getaffinity(0, sizeof(cpus_at_load), &cpus_at_load);
    pthread_atfork(NULL, NULL, enter_child);
}

unsigned tow_fork_count(void)
{
    return atomic_load_explicit(&forks, memory_order_relaxed);
}

int tow_close_on_fork(int fd)
{
    size_t word = (size_t)fd / 64;
    if (word >= TOW_COUNT(unforked))
        return fd;
    unforked[word] |= UINT64_C(1) << fd % 64;
    tow_raise_to(&unforked_words, word + 1);
    return fd;
}

void tow_close(int *fd)
{
    if ((size_t)*fd / 64 < unforked_words)
        unforked[*fd / 64] &= ~(UINT64_C(1) << *fd % 64);
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

tow_status tow_status_of_errno(int error)
{
    switch (error) {
    case ENOMEM:
    case ENOBUFS:
    case EMFILE:
    case ENFILE:
        return TOW_ERR_NO_MEMORY;
    case EACCES:
    case EPERM:
        return TOW_ERR_DENIED;
    default:
        return TOW_ERR_IO;
    }
}

int tow_fd_peek(int fd, struct stat *about)
{
    return fstatat(fd, "", about, AT_EMPTY_PATH);
}

bool tow_lacks_descriptors(int error)
{
    return error == EMFILE || error == ENFILE;
}

bool tow_fd_is_reserved(int fd)
{
    struct rlimit limit;
    return fd >= 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (uint64_t)fd >= limit.rlim_cur - tow_min(limit.rlim_cur / 8, 64);
}

bool tow_fd_is_spare(int fd)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
           (uint64_t)fd < limit.rlim_cur - tow_min(limit.rlim_cur / 4, 1024);
}

bool tow_memory_is_strict(void)
{
    static atomic_char known;
    char mode = known;
    if (mode)
        return mode == '2';
    int fd = open("/proc/sys/vm/overcommit_memory", O_RDONLY | O_CLOEXEC);
    if (fd < 0 ? errno == ENOENT : read(fd, &mode, 1) != 1)
        mode = '0';
    tow_close(&fd);
    known = mode;
    return mode == '2';
}

tow_status tow_random(void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom((char *)bytes + done, size - done, 0);
        if (got < 0 && errno != EINTR)
            return tow_fail_errno(TOW_ERR_IO, errno, "cannot get random bytes");
        done += got > 0 ? (size_t)got : 0;
    }
    return TOW_OK;
}

/* In steps, since a signal undoes the step that it interrupts. */
static bool allocate_pages(int fd, uint64_t size)
{
    for (uint64_t at = 0; at < size;) {
        if (fallocate(fd, 0, (off_t)at, (off_t)tow_min(size - at, TOW_HUGE_PAGE)) == 0)
            at += TOW_HUGE_PAGE;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

tow_status tow_memfd_create(const char *name, uint64_t size, unsigned flags, int *fd)
{
    struct rlimit limit; /* going past it would raise SIGXFSZ */
    if (size > INT64_MAX || (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur))
        return tow_fail(TOW_ERR_NO_MEMORY, "%lu bytes of shared memory exceed the file size limit",
                        size);
    bool holes_may_fault = (flags & MFD_HUGETLB) || tow_memory_is_strict();
    *fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | flags);
    if (*fd >= 0 && ftruncate(*fd, (off_t)size) == 0 &&
        (!holes_may_fault || allocate_pages(*fd, size)) &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0)
        return TOW_OK;
    int error = errno == ENOSPC ? ENOMEM : errno;
    tow_close(fd);
    tow_set_errno(error, "cannot create shared memory");
    errno = error;
    return tow_status_of_errno(error);
}

static tow_status map_at(void *place, int fd, uint64_t size, bool writable, void **address)
{
    void *mapped = mmap(place, size, PROT_READ | (writable ? PROT_WRITE : 0),
                        MAP_SHARED | MAP_NORESERVE | (place ? MAP_FIXED : 0), fd, 0);
    if (mapped == MAP_FAILED)
        return tow_fail_errno(tow_status_of_errno(errno), errno, "cannot map %lu shared bytes",
                              size);
    *address = mapped;
    return TOW_OK;
}

tow_status tow_map_sparse(int fd, uint64_t size, bool writable, void **address)
{
    return map_at(NULL, fd, size, writable, address);
}

tow_status tow_map_shared(int fd, uint64_t size, bool writable, void **address)
{
    struct stat file;
    uint64_t page = (uint64_t)getpagesize();
    char *reserved = MAP_FAILED;
    /* hugetlbfs, which shows by its block size, does its own aligning. */
    if (size >= TOW_HUGE_PAGE && fstat(fd, &file) == 0 && (uint64_t)file.st_blksize <= page)
        reserved = mmap(NULL, size + TOW_HUGE_PAGE, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (reserved == MAP_FAILED)
        return map_at(NULL, fd, size, writable, address);
    size_t lead = -(uintptr_t)reserved % TOW_HUGE_PAGE;
    tow_status status = map_at(reserved + lead, fd, size, writable, address);
    if (status == TOW_OK) {
        munmap(reserved, lead);
        munmap(reserved + lead + (size + page - 1) / page * page, TOW_HUGE_PAGE - lead);
    } else {
        munmap(reserved, size + TOW_HUGE_PAGE);
    }
    return status;
}

tow_status tow_map_sealed(int fd, uint64_t size, bool writable, void **address)
{
    struct stat file;
    struct statfs system; /* hugetlbfs faults when it runs out of pages */
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) != 0 ||
        (uint64_t)file.st_size < size || fstatfs(fd, &system) != 0 || system.f_type != TMPFS_MAGIC)
        return tow_fail(TOW_ERR_BAD_DATA, "the peer's shared memory is unsealed or too small");
    return tow_map_shared(fd, size, writable, address);
}

void tow_futex_wait(atomic_uint *word, unsigned expected, uint64_t deadline)
{
    struct timespec until = {.tv_sec = (time_t)(deadline / (1000 * TOW_MS)),
                             .tv_nsec = (long)(deadline % (1000 * TOW_MS))};
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
            deadline == TOW_NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
}

void tow_futex_wake_all(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void tow_spin(unsigned *rounds)
{
    if (++*rounds % 32 == 0) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void tow_backoff(unsigned *rounds)
{
    enum {
        SPINS = 512,
        LONGEST_NAP_US = 1000
    };
    if (*rounds < SPINS)
        tow_spin(rounds);
    else
        usleep((useconds_t)tow_min(20UL * (++*rounds - SPINS), LONGEST_NAP_US));
}

static void process_cpus(cpu_set_t *cpus)
{
    if (sched_getaffinity(getpid(), sizeof(*cpus), cpus) != 0)
        CPU_ZERO(cpus);
    CPU_OR(cpus, cpus, &cpus_at_load);
}

unsigned tow_cpu_count(void)
{
    cpu_set_t cpus;
    process_cpus(&cpus);
    long count = CPU_COUNT(&cpus) ? CPU_COUNT(&cpus) : sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (unsigned)tow_min((uint64_t)count, tow_cpu_quota_cores()) : 1;
}

struct start {
    const char *name;
    void *(*run)(void *);
    void *arg;
};

/* A thread names itself, since another would have to go through /proc. */
static void *begin(void *arg)
{
    struct start start = *(struct start *)arg;
    free(arg);
    prctl(PR_SET_NAME, start.name);
    return start.run(start.arg);
}

tow_status tow_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
    struct start *start = malloc(sizeof(*start));
    if (!start)
        return tow_fail_memory();
    *start = (struct start){name, run, arg};
    cpu_set_t cpus, inherited; /* read first, as this thread's own may be widened meanwhile */
    process_cpus(&cpus);
    bool widens =
        sched_getaffinity(0, sizeof(inherited), &inherited) != 0 || !CPU_EQUAL(&cpus, &inherited);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, begin, start);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        free(start);
        return tow_fail_errno(TOW_ERR_NO_MEMORY, error, "cannot start a thread");
    }
    if (widens)
        pthread_setaffinity_np(*thread, sizeof(cpus), &cpus);
    return TOW_OK;
}

void tow_rwlock_init(pthread_rwlock_t *lock)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}
