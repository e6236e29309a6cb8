#include "versions/update.h"

#define POLL_NS (5 * TOW_MS) /* between two asks of owners that do not agree, at first */

enum {
    MISSED_MAX = 2 /* versions that pass without the owners being seen to agree */
};

static tow_status fail_laggard(const struct tow_census *census, uint64_t waited)
{
    return tow_fail(TOW_ERR_TIMEOUT,
                    "the sources have had no version in common for %lu ms: \"%.100s\" has version "
                    "%lu, and the latest is %lu. Version 0 is none",
                    waited / TOW_MS, tow_tensors_owner(census->laggard->set),
                    census->laggard->state.version, census->highest);
}

/* Waits until the owners have one version. A reader that reserves asks each to stop at the highest
 * version that any has. So an owner that is ahead waits for the others, and none waits at a version
 * that is of no use. Owners that publish so often that they are never seen to agree are made to
 * stop too.
 */
static tow_status agree(struct tow_update *update, uint64_t *version)
{
    struct tow_owners *owners = &update->owners;
    uint64_t timeout = tow_agent_timeout_ns(tow_set_of(update->transfer)->agent), since = tow_now();
    tow_owners_ask_anew(owners);
    for (uint64_t highest = 0, missed = 0;; tow_vigil_keep(&update->vigil)) {
        tow_status status = tow_update_report(update, 0, 1);
        uint64_t pause = tow_min(POLL_NS + (tow_now() - since) / 8, TOW_HEARTBEAT_NS);
        if (status != TOW_OK || (status = tow_owners_tend(owners, pause, &update->vigil)))
            return status;
        if (owners->lost_count == owners->count)
            return tow_fault_raise(&owners->at[0].loss);
        struct tow_census census = tow_owners_census(owners);
        if ((*version = census.common) && (!owners->reserved || owners->reserved >= census.highest))
            return TOW_OK;
        if (census.all_have_answered && census.highest > highest) {
            highest = census.highest;
            if (owners->reserved || ++missed > MISSED_MAX) {
                owners->reserved = highest;
                tow_owners_ask_anew(owners);
            }
        }
        /* An owner that is publishing is making progress, and a silent one fails by itself. */
        const struct tow_owner *laggard = census.laggard;
        if (laggard && (laggard->has_answered || !laggard->set->is_published) &&
            tow_now() - tow_max(since, census.busy_at) > timeout)
            return fail_laggard(&census, timeout);
    }
}

/* A round that is overtaken is not wasted, since deltas bring its batches to the next version. But
 * once a round gets no further than an earlier one, the reader reserves the next version. */
static tow_status run_rounds(struct tow_update *update)
{
    for (size_t rounds = 0, furthest = 0;; rounds++) {
        uint64_t version = 0;
        tow_status status = agree(update, &version);
        if (status == TOW_OK && (status = tow_round_run(update, version)) == TOW_OK)
            update->info.version = version;
        if (status != TOW_PENDING)
            return status;
        if (rounds && update->done <= furthest)
            update->owners.reserved = version + 1;
        furthest = tow_max(furthest, update->done);
    }
}

/* Under the set's lock. */
static void describe_parties(const struct tow_update *update)
{
    for (uint32_t i = 0; i < update->owners.count; i++) {
        const struct tow_owner *owner = &update->owners.at[i];
        struct tow_party *party = &update->transfer->parties[i];
        party->moved_bytes = owner->received_bytes;
        party->route = owner->received_bytes ? owner->route : NULL;
        party->loss = owner->loss;
        party->has_gone = owner->loss.status != TOW_OK;
    }
}

/* Without the set's lock. */
static tow_status run_update(struct tow_update *update)
{
    struct tow_reading *reading = update->reading;
    const struct tow_order *order = &update->transfer->outfit.order;
    if (!reading->held)
        reading->held = calloc((size_t)order->ours->catalog.count + 1, sizeof(*reading->held));
    if (!reading->held)
        return tow_fail_memory();
    tow_status status = tow_owners_init(&update->owners, order, reading->reader);
    struct tow_fault fault = tow_fault_of(status == TOW_OK ? run_rounds(update) : status);
    for (uint32_t i = 0; fault.status == TOW_OK && !order->has_pages && i < order->root_count; i++)
        reading->held[order->roots[i]] = update->info.version;
    if (fault.status != TOW_OK)
        tow_relay_withdraw(&reading->relay);
    tow_round_clear(update);
    pthread_mutex_lock(&order->ours->lock);
    describe_parties(update);
    pthread_mutex_unlock(&order->ours->lock);
    tow_owners_leave(&update->owners, update->info.version);
    return tow_fault_raise(&fault);
}

/* Under the set's lock. */
static void end_update(const struct tow_update *update, tow_status status)
{
    tow_transfer *transfer = update->transfer;
    const struct tow_order *order = &transfer->outfit.order;
    transfer->update = update->info;
    if (status == TOW_OK) {
        transfer->left_bytes = 0;
        tow_run_count_down(transfer, order->roots, order->root_count);
    } else {
        tow_run_fail(transfer, status);
    }
    tow_run_settle(transfer);
    tow_run_leave(transfer);
}

static bool work(struct tow_crew *crew)
{
    struct tow_reading *reading = TOW_CONTAINER(crew, struct tow_reading, updater.crew);
    tow_tensors *set = reading->room.tray.set;
    tow_chain_each (node, &set->running) {
        struct tow_update update = {TOW_CONTAINER(node, tow_transfer, node), reading};
        if (!update.transfer->update_is_due)
            continue;
        update.transfer->update_is_due = false;
        pthread_mutex_unlock(&set->lock);
        tow_status status = run_update(&update);
        pthread_mutex_lock(&set->lock);
        end_update(&update, status);
        return true;
    }
    return false;
}

void tow_reading_init(struct tow_reading *reading, tow_tensors *set)
{
    tow_crew_init(&reading->updater.crew, "tow-update", &set->lock, work);
    reading->room.tray.set = set;
    reading->seniors.agent = set->agent;
    pthread_mutex_init(&reading->relay.lock, NULL);
    pthread_mutex_init(&reading->closing, NULL);
}

tow_status tow_reading_close(struct tow_reading *reading)
{
    pthread_mutex_lock(&reading->closing);
    tow_seniors_destroy(&reading->seniors);
    tow_slots_memory_destroy(&reading->room.tray.memory);
    tow_slots_memory_destroy(&reading->room.slots);
    free(reading->held);
    reading->held = NULL;
    tow_status status = tow_relay_close(&reading->relay);
    pthread_mutex_unlock(&reading->closing);
    return status;
}
