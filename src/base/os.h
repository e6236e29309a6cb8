/* Thin wrappers over Linux. */
#pragma once

#include "base/util.h"

#include <pthread.h>
#include <sys/stat.h>

#define TOW_HUGE_PAGE (2 * TOW_MIB)

/* Closes `*fd` unless it is negative, and sets it to -1. */
TOW_PRIVATE void tow_close(int *fd);

/* Has the child of a fork close `fd`, so that a peer sees it end when this process does. It must
 * then be closed by tow_close(). Returns `fd`, which may be negative. */
int tow_close_on_fork(int fd);

/* fstat() for a number that is only a guess, and that another thread may be closing or reusing.
 * ThreadSanitizer would take fstat() itself for a use of that thread's descriptor. */
int tow_fd_peek(int fd, struct stat *about);

/* Whether an errno says that the process or the system has no descriptor left. */
bool tow_lacks_descriptors(int error);

/* Whether `fd` is one of the highest numbers that the process may have: an eighth of its limit, and
 * at most 64. Those are left to the application, so one that came from serving or reaching a peer
 * must be closed again at once. */
bool tow_fd_is_reserved(int fd);

/* Whether `fd` is low enough to be kept merely for speed. The highest quarter of the numbers, and
 * at most 1,024, are left to connections and the application. */
bool tow_fd_is_spare(int fd);

/* Whether the system refuses to overcommit memory. A hole in a memfd then raises SIGBUS if there is
 * no page for it. */
bool tow_memory_is_strict(void);

TOW_PRIVATE tow_status tow_random(void *bytes, size_t size);

/* The status that best describes a failed system call. */
tow_status tow_status_of_errno(int error);

/* A memfd that can neither shrink nor grow, and that never raises SIGBUS: pages that could be
 * refused later are allocated now. More seals may be added. A system call's failure is left in
 * errno. */
tow_status tow_memfd_create(const char *name, uint64_t size, unsigned flags, int *fd);

/* Maps the start of a file shared, aligned so that the kernel can use huge pages. It reserves no
 * huge page. */
tow_status tow_map_shared(int fd, uint64_t size, bool writable, void **address);

/* tow_map_shared() for a peer's memfd, which is refused unless touching it can never fault. */
tow_status tow_map_sealed(int fd, uint64_t size, bool writable, void **address);

/* tow_map_shared() without the cost of aligning, for a table that is mostly holes. */
tow_status tow_map_sparse(int fd, uint64_t size, bool writable, void **address);

/* Sleeps while `*word` is `expected`, until `deadline` at most. May return early. */
void tow_futex_wait(atomic_uint *word, unsigned expected, uint64_t deadline);
void tow_futex_wake_all(atomic_uint *word);

/* One round of waiting for another thread or process: a pause at first, then a yield, then naps. */
void tow_backoff(unsigned *rounds);

/* One round of spinning. Yields now and then, in case the awaited thread shares this core. */
void tow_spin(unsigned *rounds);

/* How many cores the process can keep busy, whatever the calling thread is bound to: those that it
 * may run on, or its cgroup's CPU quota if that is less. */
TOW_PRIVATE unsigned tow_cpu_count(void);

/* Starts a thread that takes no signals and may run on all the process's cores. `name` is static.
 */
tow_status tow_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

/* Set by the workers of an event loop. */
extern _Thread_local bool tow_is_worker;

/* A lock whose waiting writer holds back new readers. It must not be read-locked twice. */
void tow_rwlock_init(pthread_rwlock_t *lock);

/* Has the child of each fork call `function`, as to reset a file's static state. */
#define TOW_AFTER_FORK(function)                                                                   \
    __attribute__((constructor)) static void survive_fork(void)                                    \
    {                                                                                              \
        pthread_atfork(NULL, NULL, function);                                                      \
    }

/* Defines a lock that a fork waits for, with lock_NAME() and unlock_NAME(). A fork takes such locks
 * in falling order of `rank`, which is above 101, and after those of handlers with no rank. */
#define TOW_FORK_LOCK(name, rank)                                                                  \
    static pthread_mutex_t name##_lock = PTHREAD_MUTEX_INITIALIZER;                                \
    static void lock_##name(void)                                                                  \
    {                                                                                              \
        pthread_mutex_lock(&name##_lock);                                                          \
    }                                                                                              \
    static void unlock_##name(void)                                                                \
    {                                                                                              \
        pthread_mutex_unlock(&name##_lock);                                                        \
    }                                                                                              \
    __attribute__((constructor(rank))) static void survive_fork(void)                              \
    {                                                                                              \
        pthread_atfork(lock_##name, unlock_##name, unlock_##name);                                 \
    }

/* Changes in the child of each fork. */
unsigned tow_fork_count(void);
