#include "core/farewell.h"

#include "base/gate.h"
#include "base/log.h"
#include "core/peer.h"

#include <stdlib.h>
#include <unistd.h>

/* Of all the process's agents. */
static atomic_uint unattended;

/* It takes no lock of an agent, since a signal handler may call exit() on top of any call. */
static void before_exit(void)
{
    uint64_t deadline = tow_now() + TOW_FAREWELL_SILENCE_NS;
    while (unattended && !tow_is_worker && tow_now() < deadline)
        usleep(1000);
    if (unattended)
        tow_log(TOW_LOG_WARN, "the process exits before its detached requests or its notifications "
                              "have finished; what they had yet to deliver is lost");
}

static void forget_parent(void)
{
    unattended = 0;
}

static void prepare_process(void)
{
    tow_gate_prepare(); /* exit handlers run in reverse, and OpenSSL has to outlast ours */
    pthread_atfork(NULL, NULL, forget_parent);
    atexit(before_exit);
}

void tow_unattended_begin(struct tow_agent *agent)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
    agent->unattended++;
    unattended++;
}

void tow_unattended_end(struct tow_agent *agent)
{
    unattended--;
    if (--agent->unattended == 0)
        tow_wakeup_raise(&agent->wakeup);
}

static void wake_watchdog(struct tow_peer *peer, void *unused)
{
    tow_task_wake(&peer->watchdog);
}

static bool is_finished(void *arg)
{
    const struct tow_agent *agent = arg;
    return !agent->unattended;
}

tow_status tow_agent_wind_down(tow_agent *agent, int timeout_ms)
{
    if (!agent)
        return tow_fail_null();
    if (tow_agent_inherited(agent))
        return TOW_OK;
    if (!atomic_exchange(&agent->winding_down, true) && agent->unattended)
        tow_peers_each(agent, wake_watchdog, NULL);
    return tow_wakeup_wait(&agent->wakeup, is_finished, agent, tow_deadline(timeout_ms))
               ? TOW_OK
               : TOW_PENDING;
}
