#include "exchange/ledger.h"

#include "base/log.h"
#include "base/os.h"

void tow_ledger_add(struct tow_ledger *ledger)
{
    ledger->open++;
}

void tow_ledger_settle(struct tow_ledger *ledger, unsigned count, tow_status status)
{
    if (count == 0)
        return;
    if (status != TOW_OK) {
        pthread_mutex_lock(&ledger->lock);
        tow_fault_keep(&ledger->fault, status);
        pthread_mutex_unlock(&ledger->lock);
        tow_log(TOW_LOG_WARN, "%s", tow_last_error());
    }
    if (atomic_fetch_sub(&ledger->open, count) == count)
        tow_futex_wake_all(&ledger->open);
}

void tow_waiters_add(struct tow_waiters *waiters)
{
    if (waiters->count++ == 0)
        waiters->deadline = tow_now() + waiters->timeout_ns;
}

void tow_waiters_settle(struct tow_waiters *waiters, tow_status status)
{
    if (status != TOW_OK)
        tow_set_error("cannot update this agent's keys: %s", tow_last_error());
    tow_ledger_settle(waiters->ledger, waiters->count, status);
    waiters->count = 0;
}

uint64_t tow_waiters_expire(struct tow_waiters *waiters, const struct tow_fault *outage)
{
    if (outage->status != TOW_OK && waiters->count && tow_now() >= waiters->deadline)
        tow_waiters_settle(waiters, tow_fault_raise(outage));
    return outage->status != TOW_OK && waiters->count ? waiters->deadline : TOW_NEVER;
}

tow_status tow_ledger_wait(struct tow_ledger *ledger, uint64_t deadline)
{
    for (unsigned open; (open = ledger->open);) {
        if (tow_now() >= deadline)
            return TOW_PENDING;
        tow_futex_wait(&ledger->open, open, deadline);
    }
    pthread_mutex_lock(&ledger->lock);
    tow_status status = tow_fault_raise(&ledger->fault);
    ledger->fault.status = TOW_OK;
    pthread_mutex_unlock(&ledger->lock);
    return status;
}
