#include "tensors/turn.h"

#include "base/log.h"
#include "tensors/planner.h"

static void lock(tow_transfer *transfer)
{
    pthread_mutex_lock(&tow_set_of(transfer)->lock);
}

static void unlock(tow_transfer *transfer)
{
    pthread_mutex_unlock(&tow_set_of(transfer)->lock);
}

/* While no leg runs. */
static tow_status fit_slots(tow_transfer *transfer, uint64_t half, size_t count)
{
    struct tow_slots_memory *slots = &transfer->outfit.slots;
    unlock(transfer);
    tow_status status = tow_slots_memory_fit(slots, tow_set_of(transfer)->agent, half, count);
    lock(transfer);
    transfer->free_slots = (1u << slots->count) - 1;
    return status;
}

/* Makes sure of the slots that the legs need which have not been started. */
static tow_status fit_slots_to_legs(tow_transfer *transfer)
{
    const struct tow_legs *legs = &transfer->legs;
    uint64_t half = 1;
    size_t count = 0;
    for (size_t i = transfer->started; i < legs->count; i++) {
        half = tow_max(half, tow_leg_converts(legs->at[i]) ? legs->at[i]->slot_bytes : 0);
        count += tow_leg_has_tiles(legs->at[i]);
    }
    return count ? fit_slots(transfer, half, tow_min(count, TOW_SLOTS_MAX)) : TOW_OK;
}

/* Without the lock. Plans without the parties that are lost, and with `shuns` those that are
 * shunned. */
static tow_status plan_without(tow_transfer *transfer, struct tow_brief brief, bool shuns,
                               struct tow_legs *legs)
{
    bool is_left_out[TOW_SETS_MAX];
    for (uint32_t i = 0; i < brief.order->party_count; i++) {
        const struct tow_party *party = &transfer->parties[i];
        is_left_out[i] = party->loss.status != TOW_OK || (shuns && party->is_shunned);
    }
    brief.is_left_out = is_left_out;
    tow_status status = tow_plan_legs(&brief, legs);
    if (status != TOW_OK)
        tow_legs_destroy(legs);
    return status;
}

tow_status tow_make_plan(tow_transfer *transfer)
{
    const struct tow_order *order = &transfer->outfit.order;
    struct tow_brief brief = {order};
    if (transfer->status == TOW_ERR_NOT_POSTED) { /* later plans use no more than the first */
        brief.used = transfer->outfit.used;
        brief.has_replicas = &transfer->has_replicas;
    }
    struct tow_legs legs = {0};
    unlock(transfer);
    tow_status status = plan_without(transfer, brief, true, &legs);
    lock(transfer);
    if (status != TOW_OK)
        return status;
    tow_legs_destroy(&transfer->legs);
    transfer->legs = legs;
    transfer->planned = legs.count;
    transfer->bytes = 0;
    for (uint32_t i = 0; i < order->party_count; i++)
        transfer->parties[i].bytes = 0;
    for (size_t i = 0; i < legs.count; i++) {
        transfer->bytes += legs.at[i]->bytes;
        transfer->parties[legs.at[i]->party].bytes += legs.at[i]->bytes;
    }
    return TOW_OK;
}

/* Counts the legs that have not been started, with each of their tensors. */
static void count_new_legs(tow_transfer *transfer)
{
    for (size_t i = transfer->started; i < transfer->legs.count; i++) {
        const struct tow_leg *leg = transfer->legs.at[i];
        transfer->left_bytes += leg->bytes;
        for (size_t j = 0; j < leg->root_count; j++)
            transfer->awaited[leg->roots[j]]++;
    }
}

/* If the others cannot do without the shunned parties, the plan stays as it is. */
static void begin(tow_transfer *transfer)
{
    const struct tow_order *order = &transfer->outfit.order;
    if (transfer->shuns_anew && tow_make_plan(transfer) != TOW_OK) {
        for (uint32_t i = 0; i < order->party_count; i++)
            transfer->parties[i].is_shunned = false;
    }
    transfer->shuns_anew = false;
    transfer->has_begun = true;
    transfer->left_bytes = 0;
    count_new_legs(transfer);
    tow_run_count_down(transfer, order->roots, order->root_count);
}

static int by_party(const void *a, const void *b)
{
    const struct tow_leg *const *one = a, *const *other = b;
    return tow_compare({(*one)->party, (*other)->party}, {*(*one)->roots, *(*other)->roots});
}

/* Without the lock. Plans what the failed legs were to move. */
static tow_status plan_repairs(tow_transfer *transfer, struct tow_legs *failed,
                               struct tow_legs *repairs)
{
    qsort(failed->at, failed->count, sizeof(struct tow_leg *), by_party);
    struct tow_brief brief = {&transfer->outfit.order, NULL, failed->at, failed->count};
    tow_status status = plan_without(transfer, brief, true, repairs);
    if (status == TOW_ERR_MISMATCH)
        status = plan_without(transfer, brief, false, repairs);
    const struct tow_fault *loss = &transfer->parties[failed->at[0]->party].loss;
    if (status == TOW_ERR_MISMATCH)
        return tow_fail(loss->status, "%.300s; without that peer, %s", loss->message,
                        tow_last_error());
    for (size_t i = 0; status == TOW_OK && i < failed->count; i++) {
        if (!i || failed->at[i]->party != failed->at[i - 1]->party)
            tow_log(TOW_LOG_WARN, "a pull turns to replicas: %s",
                    transfer->parties[failed->at[i]->party].loss.message);
    }
    return status;
}

static bool append(struct tow_legs *legs, struct tow_leg *const *more, size_t count)
{
    if (!tow_grow(&legs->at, &legs->capacity, legs->count + count, sizeof(struct tow_leg *)))
        return false;
    for (size_t i = 0; i < count; i++)
        legs->at[legs->count++] = more[i];
    return true;
}

static tow_status repair(tow_transfer *transfer)
{
    struct tow_legs failed = {0}, repairs = {0};
    tow_status status = TOW_OK;
    for (struct tow_chain *node; status == TOW_OK && (node = tow_chain_pop(&transfer->failed));) {
        struct tow_leg *leg = TOW_CONTAINER(node, struct tow_leg, node);
        transfer->shuns_anew = transfer->parties[leg->party].is_shunned = true;
        status = append(&failed, &leg, 1) ? TOW_OK : tow_fail_memory();
    }
    unlock(transfer);
    if (status == TOW_OK && failed.count)
        status = plan_repairs(transfer, &failed, &repairs);
    lock(transfer);
    if (status == TOW_OK && !append(&transfer->legs, repairs.at, repairs.count))
        status = tow_fail_memory();
    if (status == TOW_OK) {
        repairs.count = 0;
        count_new_legs(transfer);
    }
    for (size_t i = 0; status == TOW_OK && i < failed.count; i++) {
        transfer->left_bytes -= failed.at[i]->bytes;
        tow_run_count_down(transfer, failed.at[i]->roots, failed.at[i]->root_count);
    }
    tow_legs_destroy(&repairs);
    free(failed.at);
    return status;
}

/* Starts the leg at `*place`, which it makes if there is none yet. */
static tow_status start_control(tow_transfer *transfer, struct tow_leg **place,
                                enum tow_leg_kind kind, uint32_t party)
{
    if (!*place && !(*place = tow_legs_add(&transfer->controls, kind, party)))
        return tow_fail_memory();
    tow_run_start(transfer, *place);
    return TOW_OK;
}

static bool pulls_versions(const struct tow_order *order)
{
    bool any = false;
    for (uint32_t i = 0; order->direction == TOW_READ && i < order->party_count; i++)
        any |= order->theirs[i]->is_published;
    return any;
}

static tow_status start_update(tow_transfer *transfer)
{
    struct tow_crew *crew =
        &TOW_CONTAINER(tow_set_of(transfer)->versions, struct tow_updater, ref)->crew;
    tow_status status = tow_crew_start(crew, 1);
    if (status != TOW_OK)
        return status;
    for (uint32_t i = 0; i < transfer->outfit.order.root_count; i++)
        transfer->awaited[transfer->outfit.order.roots[i]] = 1;
    transfer->started = transfer->legs.count;
    while (tow_chain_pop(&transfer->failed))
        continue;
    transfer->has_met_versions = false;
    transfer->update_is_due = true;
    transfer->busy++;
    tow_crew_call(crew);
    return TOW_OK;
}

/* Starts the new legs, each behind the question to its party if that has one and is not asked yet.
 */
static tow_status start_new_legs(tow_transfer *transfer)
{
    tow_status status = fit_slots_to_legs(transfer);
    while (status == TOW_OK && transfer->started < transfer->legs.count) {
        struct tow_leg *leg = transfer->legs.at[transfer->started];
        struct tow_party *party = &transfer->parties[leg->party];
        if (!party->is_asked && transfer->outfit.used[leg->party].size)
            status = start_control(transfer, &party->question, TOW_LEG_QUESTION, leg->party);
        party->is_asked = true;
        if (status == TOW_OK)
            tow_run_start(transfer, transfer->legs.at[transfer->started++]);
    }
    return status;
}

static tow_status start_notes(tow_transfer *transfer)
{
    tow_status status = TOW_OK;
    transfer->has_noted = true;
    for (uint32_t i = 0; status == TOW_OK && i < transfer->outfit.order.party_count; i++) {
        struct tow_party *party = &transfer->parties[i];
        if (!party->has_gone)
            status = start_control(transfer, &party->note, TOW_LEG_NOTE, i);
    }
    return status;
}

static tow_status start_stretch(tow_transfer *transfer)
{
    bool is_first = !transfer->has_begun;
    if (is_first)
        begin(transfer);
    if (transfer->has_met_versions || (is_first && pulls_versions(&transfer->outfit.order)))
        return start_update(transfer);
    tow_status status = tow_chain_empty(&transfer->failed) ? TOW_OK : repair(transfer);
    if (status != TOW_OK || transfer->fault.status != TOW_OK)
        return status;
    if (transfer->started < transfer->legs.count)
        return start_new_legs(transfer);
    return transfer->outfit.notification.data ? start_notes(transfer) : TOW_OK;
}

bool tow_work(tow_transfer *transfer, bool slow)
{
    if (transfer->update_is_due && transfer->fault.status != TOW_OK) {
        transfer->update_is_due = false;
        tow_run_settle(transfer);
        return true;
    }
    if (!transfer->turn_is_due)
        return tow_run_legs(transfer, slow);
    transfer->turn_is_due = false;
    transfer->busy++;
    tow_status status = transfer->fault.status == TOW_OK ? start_stretch(transfer) : TOW_OK;
    if (status != TOW_OK)
        tow_run_fail(transfer, status);
    tow_run_settle(transfer);
    return true;
}

static tow_status start_gate(tow_transfer *transfer)
{
    tow_status status = fit_slots(transfer, 1, 1);
    return status == TOW_OK ? start_control(transfer, &transfer->gate, TOW_LEG_GATE, 0) : status;
}

/* Each tensor waits for one leg more than it has, until the legs have been counted. */
void tow_reset_post(tow_transfer *transfer)
{
    const struct tow_order *order = &transfer->outfit.order;
    for (uint32_t i = 0; i < order->root_count; i++)
        transfer->awaited[order->roots[i]] = 1;
    for (uint32_t i = 0; i < order->party_count; i++) {
        struct tow_party *party = &transfer->parties[i];
        party->is_asked = false;
        party->loss.status = TOW_OK;
        party->moved_bytes = 0;
        party->route = NULL;
    }
    tow_legs_cut(&transfer->legs, transfer->planned);
    transfer->status = TOW_PENDING;
    transfer->fault.status = TOW_OK;
    transfer->left_bytes = transfer->bytes;
    transfer->has_begun = transfer->has_noted = transfer->has_met_versions = false;
    transfer->started = 0;
    transfer->update = (tow_update_info){0};
}

void tow_begin_post(tow_transfer *transfer, bool is_gated)
{
    tow_chain_append(&tow_set_of(transfer)->running, &transfer->node);
    transfer->busy = 1;
    tow_status status = is_gated ? start_gate(transfer) : TOW_OK;
    if (status != TOW_OK)
        tow_run_fail(transfer, status);
    /* The gate marks the stream as it is now, so no other thread may be left to post it. */
    tow_run_legs(transfer, false);
    tow_run_settle(transfer);
    while (tow_work(transfer, false))
        continue;
    tow_run_leave(transfer);
}

/* A transfer that ends inside tow_work() may be freed only once the lock is released again. */
bool tow_work_for_crew(struct tow_crew *crew)
{
    tow_tensors *set = TOW_CONTAINER(crew, tow_tensors, crew);
    tow_chain_each (node, &set->running) {
        if (tow_work(TOW_CONTAINER(node, tow_transfer, node), true))
            return true;
    }
    return false;
}

struct change {
    tow_tensors *set;
    uint64_t ends; /* of the set's posts, when the caller last looked */
};

static bool any_has_ended(void *arg)
{
    const struct change *change = arg;
    return change->set->ends != change->ends;
}

/* Does some of a failing transfer's work, or else sleeps until a post of the set has ended. */
static void hasten(tow_transfer *transfer)
{
    tow_tensors *set = tow_set_of(transfer);
    if (tow_work(transfer, true))
        return;
    struct change change = {set, set->ends};
    pthread_mutex_unlock(&set->lock);
    tow_wakeup_wait(&set->wakeup, any_has_ended, &change, TOW_NEVER);
    pthread_mutex_lock(&set->lock);
}

void tow_stop(tow_transfer *transfer)
{
    tow_run_fail(transfer, tow_fail(TOW_ERR_CANCELED, "the transfer was cancelled"));
    while (transfer->status == TOW_PENDING && transfer->fault.status != TOW_OK)
        hasten(transfer);
}

void tow_stop_all(tow_tensors *set)
{
    tow_chain_each (node, &set->running)
        tow_run_fail(TOW_CONTAINER(node, tow_transfer, node),
                     tow_fail(TOW_ERR_CLOSED, "the set of tensors has been closed"));
    while (!tow_chain_empty(&set->running)) {
        if (!tow_work_for_crew(&set->crew))
            hasten(TOW_CONTAINER(set->running.next, tow_transfer, node));
    }
}
