#include "tensors/run.h"

static void lock(tow_transfer *transfer)
{
    pthread_mutex_lock(&tow_set_of(transfer)->lock);
}

static void unlock(tow_transfer *transfer)
{
    pthread_mutex_unlock(&tow_set_of(transfer)->lock);
}

static struct tow_leg *leg_of(struct tow_chain *node)
{
    return node ? TOW_CONTAINER(node, struct tow_leg, node) : NULL;
}

static void wake_callers(tow_transfer *transfer)
{
    tow_wakeup_raise(&tow_set_of(transfer)->wakeup);
    tow_agent_wake(tow_set_of(transfer)->agent);
}

void tow_run_count_down(tow_transfer *transfer, const uint32_t *roots, size_t count)
{
    bool any_arrived = false;
    for (size_t i = 0; i < count; i++)
        any_arrived |= --transfer->awaited[roots[i]] == 0;
    if (any_arrived)
        wake_callers(transfer);
}

static bool has_more_to_start(const tow_transfer *transfer)
{
    return !transfer->has_begun || transfer->has_met_versions ||
           transfer->started < transfer->legs.count || !tow_chain_empty(&transfer->failed) ||
           (transfer->outfit.notification.data && !transfer->has_noted);
}

void tow_run_settle(tow_transfer *transfer)
{
    if (--transfer->busy)
        return;
    transfer->stop_is_due = false;
    transfer->turn_is_due = transfer->fault.status == TOW_OK && has_more_to_start(transfer);
    if (transfer->turn_is_due)
        return;
    while (tow_chain_pop(&transfer->failed))
        continue;
    tow_chain_remove(&transfer->node);
    tow_set_of(transfer)->ends++;
    transfer->status = transfer->fault.status;
    transfer->is_untold = transfer->status != TOW_OK && transfer->status != TOW_ERR_CANCELED;
    wake_callers(transfer);
}

void tow_run_fail(tow_transfer *transfer, tow_status status)
{
    if (transfer->status != TOW_PENDING || transfer->fault.status != TOW_OK)
        return;
    tow_fault_keep(&transfer->fault, status);
    transfer->stop_is_due = true;
}

static void make_due(tow_transfer *transfer, struct tow_leg *leg)
{
    bool is_long = tow_leg_step_is_long(leg, transfer->outfit.order.direction);
    tow_chain_append(is_long ? &transfer->slow : &transfer->quick, &leg->node);
}

static void hand_out_slots(tow_transfer *transfer)
{
    while (transfer->free_slots && !tow_chain_empty(&transfer->unslotted)) {
        struct tow_leg *leg = leg_of(tow_chain_pop(&transfer->unslotted));
        leg->slot = __builtin_ctz(transfer->free_slots);
        transfer->free_slots &= transfer->free_slots - 1;
        make_due(transfer, leg);
    }
}

static void set_off(tow_transfer *transfer, struct tow_leg *leg)
{
    if (!tow_leg_has_tiles(leg)) {
        make_due(transfer, leg);
        return;
    }
    tow_chain_append(&transfer->unslotted, &leg->node);
    hand_out_slots(transfer);
}

void tow_run_start(tow_transfer *transfer, struct tow_leg *leg)
{
    leg->transfer = transfer;
    leg->steps = 0;
    leg->route = NULL;
    transfer->busy++;
    struct tow_party *party = &transfer->parties[leg->party];
    if (leg->kind == TOW_LEG_QUESTION) {
        party->is_answering = true;
        tow_chain_init(&party->behind_question);
    }
    if (tow_leg_has_data(leg) && party->is_answering)
        tow_chain_append(&party->behind_question, &leg->node);
    else
        set_off(transfer, leg);
}

/* The legs of a party that has been published are given up, since an update takes their place. */
static void end_question(tow_transfer *transfer, uint32_t index)
{
    const struct tow_order *order = &transfer->outfit.order;
    struct tow_party *party = &transfer->parties[index];
    bool is_published = order->direction == TOW_READ && order->theirs[index]->is_published;
    party->is_answering = false;
    transfer->has_met_versions |= is_published;
    for (struct tow_leg *leg; (leg = leg_of(tow_chain_pop(&party->behind_question)));) {
        if (is_published)
            transfer->busy--;
        else
            set_off(transfer, leg);
    }
}

/* Puts the leg's tensors in front of the last error. For a question that has got no answer, those
 * are the first that wait for it. */
static void name_tensors(const tow_transfer *transfer, const struct tow_leg *leg)
{
    const struct tow_chain *behind = &transfer->parties[leg->party].behind_question;
    if (leg->kind == TOW_LEG_QUESTION && leg->outcome != TOW_OK &&
        leg->outcome != TOW_ERR_MISMATCH && !tow_chain_empty(behind))
        leg = leg_of(behind->next);
    if (!leg->root_count)
        return;
    const char *name = tow_order_entry(&transfer->outfit.order, leg->roots[0])->name;
    if (leg->root_count == 1)
        tow_set_error("tensor \"%.200s\": %s", name, tow_last_error());
    else
        tow_set_error("tensor \"%.200s\" and %zu more: %s", name, leg->root_count - 1,
                      tow_last_error());
}

/* Whether a failure says that the party's agent is no longer there. */
static bool means_gone(tow_status status)
{
    return status == TOW_ERR_PEER_LOST || status == TOW_ERR_TIMEOUT ||
           status == TOW_ERR_NOT_FOUND || status == TOW_ERR_NO_ROUTE;
}

/* A pull goes on without a party that has failed it, if replicas may have the bytes. A note to one
 * that has gone is not needed. */
static bool can_do_without(const tow_transfer *transfer, const struct tow_leg *leg,
                           tow_status status)
{
    if (transfer->outfit.order.direction != TOW_READ || !leg->is_with_party ||
        transfer->fault.status != TOW_OK)
        return false;
    if (leg->kind == TOW_LEG_NOTE)
        return means_gone(status);
    return transfer->has_replicas && status != TOW_ERR_CLOSED && status != TOW_ERR_NO_MEMORY;
}

static void take_failure(tow_transfer *transfer, struct tow_leg *leg, tow_status status)
{
    struct tow_party *party = &transfer->parties[leg->party];
    bool goes_on = can_do_without(transfer, leg, status);
    name_tensors(transfer, leg);
    if (leg->is_with_party && transfer->fault.status == TOW_OK && party->loss.status == TOW_OK)
        tow_fault_keep(&party->loss, status);
    party->has_gone |= goes_on && means_gone(status);
    if (!goes_on)
        tow_run_fail(transfer, status);
    else if (tow_leg_has_data(leg))
        tow_chain_append(&transfer->failed, &leg->node);
}

/* After a failure, the last error is its cause. */
static void end_leg(tow_transfer *transfer, struct tow_leg *leg, tow_status status)
{
    if (leg->slot >= 0) {
        transfer->free_slots |= 1u << leg->slot;
        leg->slot = -1;
        hand_out_slots(transfer);
    }
    if (status != TOW_OK) {
        take_failure(transfer, leg, status);
    } else if (tow_leg_has_data(leg)) {
        transfer->left_bytes -= leg->bytes;
        transfer->parties[leg->party].moved_bytes += leg->bytes;
        transfer->parties[leg->party].route = leg->route;
        transfer->parties[leg->party].has_gone &=
            transfer->parties[leg->party].loss.status != TOW_OK;
        tow_run_count_down(transfer, leg->roots, leg->root_count);
    }
    if (leg->kind == TOW_LEG_QUESTION)
        end_question(transfer, leg->party);
    tow_run_settle(transfer);
}

static void let_go(struct tow_leg *leg)
{
    if (--leg->holds)
        return;
    if (leg->outcome == TOW_OK && tow_leg_ends_with_request(leg))
        end_leg(leg->transfer, leg, TOW_OK);
    else
        make_due(leg->transfer, leg);
}

void tow_run_leave(tow_transfer *transfer)
{
    if (transfer->turn_is_due || transfer->stop_is_due || !tow_chain_empty(&transfer->quick) ||
        !tow_chain_empty(&transfer->slow))
        tow_crew_call(&tow_set_of(transfer)->crew);
}

/* Any thread may free the transfer as soon as this has unlocked. */
static void request_ended(void *arg, tow_status status)
{
    struct tow_leg *leg = arg;
    tow_transfer *transfer = leg->transfer;
    lock(transfer);
    leg->outcome = status;
    tow_chain_remove(&leg->node);
    let_go(leg);
    tow_run_leave(transfer);
    unlock(transfer);
}

static void cancel(struct tow_leg *leg)
{
    tow_chain_remove(&leg->node);
    leg->holds++;
    unlock(leg->transfer);
    tow_request_cancel(leg->request);
    lock(leg->transfer);
    let_go(leg);
}

/* Without the lock. TOW_PENDING if the leg's request has been posted, and so is going to end. */
static tow_status advance(struct tow_leg *leg)
{
    tow_transfer *transfer = leg->transfer;
    tow_status status = tow_leg_step(leg, &transfer->outfit);
    if (status != TOW_PENDING || (status = tow_request_on_end(leg->request, request_ended, leg)))
        return status;
    status = leg->kind == TOW_LEG_GATE ? tow_request_post_after(leg->request, transfer->stream)
                                       : tow_request_post(leg->request);
    if (status >= 0 && leg->is_with_party)
        leg->route = tow_request_route(leg->request);
    return status >= 0 ? TOW_PENDING : status;
}

/* Why a leg is not to take its next step, with the last error set; or TOW_OK. */
static tow_status objection(const tow_transfer *transfer, struct tow_leg *leg)
{
    if (transfer->fault.status != TOW_OK) {
        if (leg->steps) /* so that its request does not log a failure that nobody has asked for */
            tow_request_status(leg->request);
        return tow_fault_raise(&transfer->fault);
    }
    if (leg->steps || !tow_leg_has_data(leg))
        return TOW_OK;
    leg->is_with_party = true;
    return tow_fault_raise(&transfer->parties[leg->party].loss);
}

static void step(tow_transfer *transfer, struct tow_leg *leg)
{
    tow_status status = objection(transfer, leg);
    tow_status last_outcome = leg->steps ? leg->outcome : TOW_PENDING;
    if (status == TOW_OK) {
        leg->outcome = TOW_PENDING;
        leg->holds = 2;
        unlock(transfer);
        status = advance(leg);
        lock(transfer);
    }
    if (status != TOW_PENDING) {
        leg->outcome = last_outcome;
        end_leg(transfer, leg, status);
        return;
    }
    if (leg->outcome == TOW_PENDING) {
        tow_chain_append(&transfer->in_flight, &leg->node);
        transfer->stop_is_due |= transfer->fault.status != TOW_OK;
    }
    let_go(leg);
}

bool tow_run_legs(tow_transfer *transfer, bool slow)
{
    if (transfer->stop_is_due && !tow_chain_empty(&transfer->in_flight)) {
        cancel(leg_of(transfer->in_flight.prev));
        return true;
    }
    transfer->stop_is_due = false;
    struct tow_leg *leg = leg_of(tow_chain_pop(&transfer->quick));
    if (!leg && slow && (leg = leg_of(tow_chain_pop(&transfer->slow))))
        tow_run_leave(transfer);
    if (leg)
        step(transfer, leg);
    return leg;
}

void tow_run_help(struct tow_leg *leg, int timeout_ms)
{
    tow_transfer *transfer = leg->transfer;
    leg->holds++;
    unlock(transfer);
    tow_request_wait(leg->request, timeout_ms);
    lock(transfer);
    let_go(leg);
}
