#include "versions/round.h"

#include "base/log.h"
#include "base/parse.h"
#include "tensors/transfer.h"
#include "versions/hash.h"

/* About what batches reach, in bytes per second, with one thread hashing on each side. */
#define BATCHES_RATE UINT64_C(4000000000)

/* A shorter copy says more about latency than about a link's rate. */
#define MEASURED_BYTES (8 * TOW_MIB)

tow_status tow_update_report(struct tow_update *update, uint64_t done, uint64_t all)
{
    tow_transfer *transfer = update->transfer;
    pthread_mutex_lock(&tow_set_of(transfer)->lock);
    transfer->update = update->info;
    transfer->left_bytes =
        (uint64_t)((double)transfer->bytes * (double)(all - done) / (double)tow_max(all, 1));
    tow_status status = tow_fault_raise(&transfer->fault);
    pthread_mutex_unlock(&tow_set_of(transfer)->lock);
    return status;
}

static bool is_on_this_host(const struct tow_owner *owner)
{
    return tow_word_in(owner->route, "self map ring cma cuda_ipc");
}

/* The readers that are pulling share an owner's link, which batches spare. */
static bool batches_are_faster(const struct tow_update *update)
{
    bool any_is_slow = false;
    for (uint32_t i = 0; i < update->party_count; i++) {
        const struct tow_owner *owner = update->parties[i];
        uint64_t rate = tow_max(owner->link_rate, update->reading->whole_rate);
        any_is_slow |=
            !is_on_this_host(owner) && rate / tow_max(owner->state.readers, 1) < BATCHES_RATE;
    }
    return any_is_slow;
}

static bool uses_batches(const struct tow_update *update)
{
    const tow_transfer *transfer = update->transfer;
    return !transfer->outfit.order.has_pages && tow_hash_check() == TOW_OK &&
           (transfer->deltas == TOW_DELTAS_ALWAYS || batches_are_faster(update));
}

static int by_lineage(const void *a, const void *b)
{
    const struct tow_owner *const *one = a, *const *other = b;
    return tow_compare({(*one)->contact.lineage, (*other)->contact.lineage});
}

static void *copy_of(const void *bytes, size_t size)
{
    void *copy = malloc(size + 1);
    return copy && size ? memcpy(copy, bytes, size) : copy;
}

/* Makes the pull's order again, with the snapshots as its parties. It must be destroyed even if
 * this fails. */
static tow_status derive_order(const struct tow_update *update, struct tow_order *order)
{
    const struct tow_order *like = &update->transfer->outfit.order;
    *order = *like;
    tow_ref_get(&order->ours->ref);
    order->party_count = 0;
    order->theirs = calloc((size_t)update->party_count + 1, sizeof(tow_tensors *));
    order->is_chosen = copy_of(like->is_chosen, like->ours->catalog.count);
    order->roots = copy_of(like->roots, like->root_count * sizeof(*like->roots));
    order->pages = copy_of(like->pages, like->page_count * sizeof(*like->pages));
    if (!order->theirs || !order->is_chosen || !order->roots || !order->pages)
        return tow_fail_memory();
    for (; order->party_count < update->party_count; order->party_count++) {
        tow_tensors *snapshot = update->parties[order->party_count]->contact.snapshot;
        tow_ref_get(&snapshot->ref);
        order->theirs[order->party_count] = snapshot;
    }
    return TOW_OK;
}

/* If owners have been lost, a gap is their doing. */
static tow_status explain_gap(const struct tow_update *update, tow_status status)
{
    for (uint32_t i = 0; status != TOW_ERR_NO_MEMORY && i < update->owners.count; i++) {
        const struct tow_fault *loss = &update->owners.at[i].loss;
        if (loss->status != TOW_OK)
            return tow_fail(loss->status, "%.300s; without that peer, %s", loss->message,
                            tow_last_error());
    }
    return status;
}

static tow_status plan(struct tow_update *update)
{
    struct tow_owners *owners = &update->owners;
    tow_round_clear(update);
    if (!(update->parties = calloc((size_t)owners->count + 1, sizeof(struct tow_owner *))))
        return tow_fail_memory();
    for (uint32_t i = 0; i < owners->count; i++) {
        if (owners->at[i].loss.status == TOW_OK)
            update->parties[update->party_count++] = &owners->at[i];
    }
    qsort((void *)update->parties, update->party_count, sizeof(struct tow_owner *), by_lineage);
    for (uint32_t i = 0; i < update->party_count; i++)
        update->batches.view =
            tow_hash(update->batches.view, &update->parties[i]->contact.lineage, sizeof(uint64_t));

    struct tow_order order;
    tow_status status = derive_order(update, &order);
    if (status == TOW_OK && uses_batches(update))
        status = tow_batches_cut(&update->batches, &order, update->reading->held);
    if (status == TOW_OK && order.root_count)
        status = tow_transfer_of(&order, &update->plain);
    else
        tow_order_destroy(&order);
    if (status != TOW_OK)
        return explain_gap(update, status);
    for (uint32_t i = 0; i < owners->count; i++) {
        if (owners->at[i].loss.status != TOW_OK)
            tow_log(TOW_LOG_WARN, "a pull turns to replicas: %s", owners->at[i].loss.message);
    }
    update->lost_count = owners->lost_count;
    update->is_planned = true;
    return TOW_OK;
}

/* Keeps the seats. TOW_OK if the round goes on, and else what it ends with. */
static tow_status keep_up(struct tow_update *update, uint64_t version, uint64_t done, uint64_t all)
{
    tow_status status = tow_update_report(update, done, all);
    if (status == TOW_OK)
        status = tow_owners_tend(&update->owners, TOW_HEARTBEAT_NS, &update->vigil);
    if (status == TOW_OK && (update->owners.lost_count != update->lost_count ||
                             tow_owners_have_moved_on(&update->owners, version)))
        return TOW_PENDING;
    return status;
}

/* The first owner keeps the order of the chain. If it cannot be asked, the reader has no senior. */
static tow_status join_chain(struct tow_update *update, struct tow_fetch *fetch)
{
    struct tow_reading *reading = update->reading;
    const struct tow_batches *batches = &update->batches;
    const struct tow_order *order = &update->transfer->outfit.order;
    struct tow_desk_state wanted = {fetch->version, .view = batches->view,
                                    .round = ++reading->rounds};
    struct tow_ask ask = {.kind = TOW_ASK_JOIN,
                          .reader = reading->reader,
                          .version = fetch->version,
                          .base = UINT64_MAX,
                          .view = batches->view,
                          .round = wanted.round};
    for (size_t i = 0; i < batches->count; i++)
        ask.base = tow_min(ask.base, batches->at[i].version);
    struct tow_inquiry inquiry = {0};
    tow_status status = TOW_OK, joined = TOW_ERR_NOT_POSTED;
    /* A relay opens all of the set, so it is only for one that has nothing but the owners' values.
     */
    if (!update->transfer->no_relay && order->chosen_count == order->ours->catalog.count &&
        (status = tow_relay_begin(&reading->relay, order->ours, batches->bytes, wanted,
                                  batches->count)) == TOW_OK) {
        const tow_bytes *card = &reading->relay.desk.card;
        fetch->relay = &reading->relay;
        joined = tow_inquiry_ask(&inquiry, update->parties[0]->contact.desk, ask, card->data,
                                 card->size);
    }
    while (joined == TOW_PENDING && (status = keep_up(update, fetch->version, 0, 1)) == TOW_OK) {
        tow_vigil_add(&update->vigil, &inquiry);
        tow_vigil_keep(&update->vigil);
        joined = tow_inquiry_poll(&inquiry);
    }
    wanted.done = batches->count;
    tow_seniors_meet(&reading->seniors,
                     joined == TOW_OK ? tow_inquiry_reply(&inquiry) : (struct tow_reader){0},
                     wanted);
    tow_inquiry_destroy(&inquiry);
    return status;
}

static void measure(struct tow_update *update, uint64_t bytes, uint64_t start)
{
    if (bytes >= MEASURED_BYTES)
        update->reading->whole_rate = (uint64_t)((double)bytes * 1e9 / (double)(tow_now() - start));
}

static uint64_t all_bytes(const struct tow_update *update)
{
    return update->batches.bytes + (update->plain ? update->plain->bytes : 0);
}

/* A link's rate is known only once it has carried something. So a long whole copy that has begun in
 * batches may turn out to be better made by a plain transfer. */
static bool outgrows_batches(const struct tow_update *update, const struct tow_fetch *fetch)
{
    return fetch->whole_bytes > fetch->done_bytes / 2 &&
           fetch->done_bytes < update->batches.bytes / 4 && !uses_batches(update);
}

static tow_status fetch_batches(struct tow_update *update, uint64_t version)
{
    struct tow_reading *reading = update->reading;
    struct tow_fetch fetch = {&reading->room,
                              &update->batches,
                              &update->owners,
                              update->parties,
                              &reading->seniors,
                              .version = version,
                              .priority = update->transfer->outfit.priority,
                              .info = &update->info};
    uint64_t start = tow_now();
    tow_status status = join_chain(update, &fetch);
    while (status == TOW_OK) {
        status = keep_up(update, version, fetch.done_bytes, all_bytes(update));
        tow_status work = status == TOW_OK ? tow_fetch_work(&fetch, &update->vigil) : status;
        if (status != TOW_OK || work != TOW_PENDING || fetch.is_overtaken) {
            status = work;
            break;
        }
        if (outgrows_batches(update, &fetch)) {
            update->is_planned = false;
            status = TOW_PENDING;
            break;
        }
        tow_vigil_keep(&update->vigil);
    }
    tow_fetch_end(&fetch);
    update->done = fetch.done;
    if (status == TOW_OK && fetch.whole_bytes > update->batches.bytes / 2)
        measure(update, fetch.whole_bytes, start);
    return status;
}

/* Counts what the plain transfer has moved, and does without the owners that have failed it. */
static tow_status take_parts(struct tow_update *update, tow_status outcome)
{
    struct tow_fault fault = tow_fault_of(outcome);
    tow_status status = TOW_OK;
    for (uint32_t i = 0; status == TOW_OK && i < update->party_count; i++) {
        const struct tow_party *part = &update->plain->parties[i];
        update->info.received_bytes += part->moved_bytes;
        update->parties[i]->received_bytes += part->moved_bytes;
        update->parties[i]->route = part->route ? part->route : update->parties[i]->route;
        if (part->loss.status != TOW_OK)
            status =
                tow_owners_lose(&update->owners, update->parties[i], tow_fault_raise(&part->loss));
    }
    return status == TOW_OK ? tow_fault_raise(&fault) : status;
}

/* No hash checks a plain transfer. Its bytes are of the version if each owner still has that once
 * they have arrived. */
static tow_status pull_plain(struct tow_update *update, uint64_t version)
{
    tow_transfer *plain = update->plain;
    uint64_t start = tow_now();
    tow_transfer_set_priority(plain, update->transfer->outfit.priority);
    tow_status outcome = tow_transfer_post(plain), status = TOW_OK;
    while (outcome == TOW_PENDING && status == TOW_OK) {
        tow_transfer_state state = {sizeof(state)};
        tow_transfer_progress(plain, &state);
        status =
            keep_up(update, version, update->batches.bytes + state.moved_bytes, all_bytes(update));
        if (status == TOW_OK)
            outcome = tow_transfer_wait(plain, NULL, 2);
    }
    if (outcome == TOW_PENDING) {
        struct tow_fault fault = tow_fault_of(status);
        tow_transfer_cancel(plain);
        tow_transfer_wait(plain, NULL, 0);
        tow_fault_raise(&fault);
    }
    outcome = take_parts(update, outcome == TOW_PENDING ? TOW_OK : outcome);
    if (status != TOW_OK || outcome != TOW_OK)
        return status != TOW_OK ? status : outcome;
    measure(update, plain->bytes, start);
    tow_owners_ask_anew(&update->owners);
    while ((status = keep_up(update, version, 1, 1)) == TOW_OK &&
           !tow_owners_census(&update->owners).all_have_answered)
        tow_vigil_keep(&update->vigil);
    return status;
}

tow_status tow_round_run(struct tow_update *update, uint64_t version)
{
    const struct tow_order *order = &update->transfer->outfit.order;
    bool is_stale = !update->is_planned || update->lost_count != update->owners.lost_count;
    tow_status status = is_stale ? plan(update) : TOW_OK;
    if (status != TOW_OK)
        return status;
    for (uint32_t i = 0; i < order->root_count; i++)
        update->reading->held[order->roots[i]] = 0;
    for (size_t i = 0; update->transfer->deltas == TOW_DELTAS_NEVER && i < update->batches.count;
         i++)
        update->batches.at[i].version = 0;
    tow_relay_withdraw(&update->reading->relay);
    update->done = 0;
    update->info.patched_bytes = 0;
    if (update->batches.count)
        status = fetch_batches(update, version);
    if (status == TOW_OK && update->plain)
        status = pull_plain(update, version);
    return status;
}

void tow_round_clear(struct tow_update *update)
{
    tow_transfer_release(update->plain);
    tow_batches_destroy(&update->batches);
    free((void *)update->parties);
    update->plain = NULL;
    update->parties = NULL;
    update->party_count = 0;
    update->is_planned = false;
}
