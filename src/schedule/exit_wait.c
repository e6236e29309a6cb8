#include "schedule/exit_wait.h"

#include "base/log.h"
#include "base/os.h"
#include "base/patience.h"
#include "net/gate.h"

#include <pthread.h>
#include <unistd.h>

static atomic_uint holds;
static atomic_bool has_begun;
static _Atomic uint64_t vouched_at;

static void before_exit(void)
{
    has_begun = true;
    /* News of progress comes up to one look late. */
    struct tow_patience patience =
        tow_patience_start(TOW_FAREWELL_SILENCE_NS + TOW_VOUCH_EVERY_NS, tow_now());
    while (holds && !tow_is_worker && !tow_patience_spent(&patience, tow_now())) {
        usleep(1000);
        tow_patience_renew(&patience, vouched_at);
    }
    if (holds)
        tow_log(TOW_LOG_WARN, "the process exits before its detached requests or its notifications "
                              "have finished; what they had yet to deliver is lost");
}

static void forget_parent(void)
{
    holds = 0;
    has_begun = false;
}

static void prepare_process(void)
{
    tow_gate_prepare(); /* exit handlers run in reverse, and OpenSSL has to outlast ours */
    pthread_atfork(NULL, NULL, forget_parent);
    atexit(before_exit);
}

void tow_exit_hold(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
    holds++;
}

void tow_exit_release(void)
{
    holds--;
}

bool tow_exit_has_begun(void)
{
    return has_begun;
}

void tow_exit_vouch(uint64_t alive_at)
{
    tow_raise_to(&vouched_at, alive_at);
}
