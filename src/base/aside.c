#include "base/aside.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    STACK_BYTES = 32768,
    UNSHARE_FIRST = 2 /* CLOSE_RANGE_UNSHARE */
};

/* The C library's clone(), by the name that sanitisers do not take for a fork. */
int bare_clone(int (*run)(void *), void *stack, int flags, void *arg, ...) __asm__("__clone");

struct errand {
    void (*run)(void *arg);
    void *arg;
    unsigned inherited;
    bool shares_table; /* the thread starts with the process's table, and must first unshare it */
};

TOW_RUNS_ASIDE static int begin(void *arg)
{
    struct errand *errand = arg;
    if (errand->shares_table &&
        syscall(SYS_close_range, errand->inherited, ~0u, UNSHARE_FIRST) != 0)
        return 0;
    errand->shares_table = false;
    errand->run(errand->arg);
    return 0;
}

/* The caller sleeps until the thread has ended, so the thread can use the caller's errno. */
static int send_thread(struct errand *errand)
{
    _Alignas(64) char stack[STACK_BYTES];
    int flags = CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_VFORK |
                (errand->shares_table ? CLONE_FILES : 0);
    return bare_clone(begin, stack + sizeof(stack), flags, errand) > 0 ? 0 : errno;
}

int tow_run_aside(unsigned inherited, void (*run)(void *arg), void *arg)
{
    struct errand errand = {run, arg, inherited, .shares_table = true};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = send_thread(&errand);
    /* If close_range() could not give the thread a part of the table, it gets a copy of it all. */
    if (!error && errand.shares_table) {
        errand.shares_table = false;
        error = send_thread(&errand);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}
