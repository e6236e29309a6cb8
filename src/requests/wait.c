/* Polling and waiting. Callers do the work while they are here, since a thread that only spins
 * would take a core from the workers. */
#include "requests/request.h"

#define SPIN_NS (200 * TOW_US)
#define NAP_NS (200 * TOW_US)
#define AWAY_NS (10 * TOW_US) /* between two polls, by a thread that has other work */

static bool help(tow_request *request)
{
    struct tow_carrier *carrier = request->job.carrier;
    return request->status == TOW_PENDING && carrier && carrier->ops->help &&
           carrier->ops->help(carrier);
}

static bool has_ended(void *request)
{
    return ((tow_request *)request)->status != TOW_PENDING;
}

/* A spinning core slows the storage's own work on its sibling thread, or in a virtual machine's
 * host. So a thread that polls one storage request and does nothing else naps. A thread that passes
 * over many requests never does. */
static void idle(tow_request *request)
{
    static _Thread_local struct {
        uintptr_t request;
        uint64_t since, left_at;
    } streak;
    struct tow_carrier *carrier = request->job.carrier;
    bool naps = carrier && carrier->ops->naps;
    uint64_t now = naps ? tow_now() : 0;
    unsigned polls = atomic_load_explicit(&request->idle_polls, memory_order_relaxed);
    if (streak.request != (uintptr_t)request || !naps || !polls || now - streak.left_at > AWAY_NS)
        streak.since = now;
    if (now - streak.since > SPIN_NS) {
        tow_wakeup_nap(&request->peer->lifetime->wakeup, has_ended, request, now + NAP_NS);
    } else {
        tow_spin(&polls);
        atomic_store_explicit(&request->idle_polls, polls, memory_order_relaxed);
    }
    streak.request = (uintptr_t)request;
    streak.left_at = naps ? tow_now() : 0;
}

tow_status tow_request_status(tow_request *request)
{
    if (!request)
        return tow_fail_null();
    if (request->status == TOW_PENDING && !tow_lifetime_inherited(request->peer->lifetime) &&
        !help(request))
        idle(request);
    return tow_request_result(request);
}

struct waiter {
    tow_request *const *requests;
    size_t count, ended;
};

static bool any_ended(void *arg)
{
    struct waiter *waiter = arg;
    for (waiter->ended = 0; waiter->ended < waiter->count; waiter->ended++) {
        if (waiter->requests[waiter->ended]->status != TOW_PENDING)
            return true;
    }
    return false;
}

/* Whether one of the requests ended before `deadline`. */
static bool wait_any(struct waiter *waiter, uint64_t deadline)
{
    unsigned spins = 0;
    size_t turn = 0;
    for (uint64_t busy_at = tow_now(); !any_ended(waiter); turn++) {
        bool busy = help(waiter->requests[turn % waiter->count]);
        uint64_t now = tow_now();
        busy_at = busy ? now : busy_at;
        if (now >= deadline)
            return any_ended(waiter);
        if (now - busy_at > SPIN_NS)
            break;
        if (!busy)
            tow_spin(&spins);
    }
    if (any_ended(waiter))
        return true;
    for (size_t i = 0; i < waiter->count; i++) {
        struct tow_carrier *carrier = waiter->requests[i]->job.carrier;
        if (carrier && carrier->ops->hand_over)
            carrier->ops->hand_over(carrier);
    }
    return tow_wakeup_wait(&waiter->requests[0]->peer->lifetime->wakeup, any_ended, waiter,
                           deadline);
}

static tow_status check_set(tow_request *const *requests, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!requests || !requests[i])
            return tow_fail(TOW_ERR_INVALID, "request %zu is NULL", i);
        if (requests[i]->requests != requests[0]->requests)
            return tow_fail(TOW_ERR_INVALID, "request %zu belongs to another agent", i);
    }
    if (count && tow_lifetime_inherited(requests[0]->peer->lifetime))
        return tow_lifetime_fail(requests[0]->peer->lifetime);
    return TOW_OK;
}

tow_status tow_request_wait_any(tow_request *const *requests, size_t count, int timeout_ms,
                                size_t *index)
{
    if (!count || !index)
        return tow_fail(TOW_ERR_INVALID,
                        "waiting for any request takes at least one, and an index");
    tow_status status = check_set(requests, count);
    if (status != TOW_OK)
        return status;
    struct waiter waiter = {requests, count, 0};
    if (!any_ended(&waiter) && !wait_any(&waiter, tow_deadline(timeout_ms)))
        return TOW_PENDING;
    *index = waiter.ended;
    return tow_request_result(requests[waiter.ended]);
}

tow_status tow_request_wait(tow_request *request, int timeout_ms)
{
    size_t index;
    return tow_request_wait_any(&request, 1, timeout_ms, &index);
}

tow_status tow_request_wait_all(tow_request *const *requests, size_t count, int timeout_ms,
                                size_t *index)
{
    tow_status status = check_set(requests, count);
    uint64_t deadline = tow_deadline(timeout_ms);
    for (size_t i = 0; status == TOW_OK && i < count; i++) {
        if (!wait_any(&(struct waiter){requests + i, 1, 0}, deadline))
            status = TOW_PENDING;
    }
    for (size_t i = 0; status == TOW_OK && i < count; i++) {
        status = tow_request_result(requests[i]);
        if (status != TOW_OK && index)
            *index = i;
    }
    return status;
}
