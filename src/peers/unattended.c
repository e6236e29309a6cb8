#include "peers/unattended.h"

#include "base/log.h"
#include "base/os.h"
#include "net/gate.h"
#include "schedule/schedule.h"

#include <unistd.h>

/* The sum of the counts of all the process's agents. */
static atomic_uint in_process;

/* It takes no lock of an agent, since a signal handler may call exit() on top of any call. */
static void before_exit(void)
{
    uint64_t deadline = tow_now() + TOW_FAREWELL_SILENCE_NS;
    while (in_process && !tow_is_worker && tow_now() < deadline)
        usleep(1000);
    if (in_process)
        tow_log(TOW_LOG_WARN, "the process exits before its detached requests or its notifications "
                              "have finished; what they had yet to deliver is lost");
}

static void forget_parent(void)
{
    in_process = 0;
}

static void prepare_process(void)
{
    tow_gate_prepare(); /* exit handlers run in reverse, and OpenSSL has to outlast ours */
    pthread_atfork(NULL, NULL, forget_parent);
    atexit(before_exit);
}

void tow_unattended_begin(struct tow_unattended *unattended)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
    unattended->count++;
    in_process++;
}

void tow_unattended_end(struct tow_unattended *unattended)
{
    in_process--;
    if (--unattended->count == 0)
        tow_wakeup_raise(unattended->wakeup);
}

static bool is_finished(void *arg)
{
    return !((struct tow_unattended *)arg)->count;
}

bool tow_unattended_wait(struct tow_unattended *unattended, uint64_t deadline)
{
    return tow_wakeup_wait(unattended->wakeup, is_finished, unattended, deadline);
}
