#include "tensors/transfer.h"

#include "base/log.h"
#include "tensors/turn.h"

enum {
    CREW_MAX = 4
};

static tow_status lock(tow_transfer *transfer)
{
    tow_status status = tow_set_check_process(tow_set_of(transfer));
    if (status == TOW_OK)
        pthread_mutex_lock(&tow_set_of(transfer)->lock);
    return status;
}

static tow_status unlock(tow_transfer *transfer, tow_status status)
{
    pthread_mutex_unlock(&tow_set_of(transfer)->lock);
    return status;
}

static tow_status lock_if_idle(tow_transfer *transfer)
{
    tow_status status = lock(transfer);
    if (status != TOW_OK || transfer->status != TOW_PENDING)
        return status;
    return unlock(transfer,
                  tow_fail(TOW_ERR_ACTIVE, "the transfer is still active from its last post"));
}

static void destroy(tow_transfer *transfer)
{
    struct tow_outfit *outfit = &transfer->outfit;
    struct tow_fault earlier = tow_fault_of(TOW_ERR_INVALID);
    tow_legs_destroy(&transfer->legs);
    tow_legs_destroy(&transfer->controls);
    tow_slots_memory_destroy(&outfit->slots);
    for (uint32_t i = 0; outfit->used && i < outfit->order.party_count; i++)
        free(outfit->used[i].data);
    free(outfit->used);
    free(outfit->notification.data);
    free(transfer->parties);
    free(transfer->awaited);
    tow_order_destroy(&outfit->order);
    free(transfer);
    tow_fault_raise(&earlier);
}

static tow_status check_open(const tow_tensors *set)
{
    return set->is_closed ? tow_fail(TOW_ERR_CLOSED, "the set of tensors is closed") : TOW_OK;
}

/* What only a replica could make good is a failure already, if there is none. */
static tow_status check_plan(const tow_transfer *transfer)
{
    const struct tow_order *order = &transfer->outfit.order;
    for (uint32_t i = 0; i < order->party_count; i++) {
        if (transfer->outfit.used[i].failed)
            return tow_fail_memory();
    }
    if (transfer->has_replicas && order->direction == TOW_READ)
        return TOW_OK;
    for (size_t i = 0; i < transfer->legs.count; i++) {
        const struct tow_leg *leg = transfer->legs.at[i];
        if (leg->refusal)
            return tow_fail_tensor(leg->refusal->status, tow_order_entry(order, *leg->roots)->name,
                                   "cannot be moved: %s", leg->refusal->message);
    }
    return TOW_OK;
}

static tow_status set_up(tow_transfer *transfer)
{
    tow_tensors *set = tow_set_of(transfer);
    size_t parties = (size_t)transfer->outfit.order.party_count + 1;
    transfer->parties = calloc(parties, sizeof(*transfer->parties));
    transfer->outfit.used = calloc(parties, sizeof(*transfer->outfit.used));
    transfer->awaited = calloc((size_t)set->catalog.count + 1, sizeof(*transfer->awaited));
    if (!transfer->parties || !transfer->outfit.used || !transfer->awaited)
        return tow_fail_memory();
    const struct tow_order *order = &transfer->outfit.order;
    for (uint32_t i = 0; order->direction == TOW_READ && i < order->party_count; i++) {
        if (order->theirs[i]->versions)
            tow_put_u32(&transfer->outfit.used[i], TOW_IF_UNPUBLISHED);
    }
    pthread_mutex_lock(&set->lock);
    tow_status status = check_open(set);
    if (status == TOW_OK)
        status = tow_make_plan(transfer);
    if (status == TOW_OK)
        status = check_plan(transfer);
    if (status == TOW_OK)
        status = tow_crew_start(&set->crew, (unsigned)tow_min(tow_cpu_count(), CREW_MAX));
    return unlock(transfer, status);
}

/* Takes over an order, and plans it unless `status` says that making the order has failed. */
static tow_status create(struct tow_order *order, tow_status status, tow_transfer **out)
{
    tow_transfer *transfer = calloc(1, sizeof(*transfer));
    if (!transfer) {
        tow_order_destroy(order);
        return tow_fail_memory();
    }
    transfer->outfit.order = *order;
    transfer->status = TOW_ERR_NOT_POSTED;
    struct tow_chain *chains[] = {&transfer->node, &transfer->unslotted, &transfer->quick,
                                  &transfer->slow, &transfer->in_flight, &transfer->failed};
    for (size_t i = 0; i < TOW_COUNT(chains); i++)
        tow_chain_init(chains[i]);
    if (status == TOW_OK)
        status = set_up(transfer);
    if (status == TOW_OK)
        *out = transfer;
    else
        destroy(transfer);
    return status;
}

tow_status tow_transfer_of(struct tow_order *order, tow_transfer **out)
{
    return create(order, TOW_OK, out);
}

tow_status tow_transfer_create(tow_direction direction, tow_tensors *ours,
                               tow_tensors *const *theirs, size_t count,
                               const tow_transfer_options *options, tow_transfer **out)
{
    if (!ours || (count && !theirs) || !out)
        return tow_fail_null();
    tow_status status = tow_set_check_process(ours);
    if (status != TOW_OK)
        return status;
    struct tow_order order = {0};
    status = tow_order_init(&order, direction, ours, theirs, count, options);
    if (status == TOW_OK && options && (unsigned)options->deltas > TOW_DELTAS_NEVER)
        status = tow_fail(TOW_ERR_INVALID, "%d is no choice of deltas", (int)options->deltas);
    if ((status = create(&order, status, out)) == TOW_OK && options) {
        (*out)->deltas = options->deltas;
        (*out)->no_relay = options->no_relay;
    }
    return status;
}

tow_status tow_transfer_set_notification(tow_transfer *transfer, const void *data, size_t size)
{
    if (!transfer)
        return tow_fail_null();
    if (data && size > TOW_NOTIFICATION_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a notification has at most %u bytes", TOW_NOTIFICATION_MAX);
    void *copy = data ? malloc(size + 1) : NULL;
    tow_status status = data && !copy ? tow_fail_memory() : lock_if_idle(transfer);
    if (status != TOW_OK) {
        free(copy);
        return status;
    }
    free(transfer->outfit.notification.data);
    transfer->outfit.notification = (tow_bytes){copy ? memcpy(copy, data, size) : NULL, size};
    return unlock(transfer, TOW_OK);
}

tow_status tow_transfer_set_priority(tow_transfer *transfer, tow_priority priority)
{
    if (!transfer)
        return tow_fail_null();
    if (priority != TOW_NORMAL && priority != TOW_URGENT && priority != TOW_BACKGROUND)
        return tow_fail(TOW_ERR_INVALID, "%d is no priority", (int)priority);
    tow_status status = lock_if_idle(transfer);
    if (status != TOW_OK)
        return status;
    transfer->outfit.priority = priority;
    return unlock(transfer, TOW_OK);
}

static void report_if_untold(tow_transfer *transfer)
{
    if (transfer->is_untold)
        tow_log(TOW_LOG_WARN, "a transfer of tensors that nobody waited for has failed: %s",
                transfer->fault.message);
    transfer->is_untold = false;
}

static tow_status check_current(const struct tow_order *order)
{
    tow_status status = check_open(order->ours);
    for (uint32_t i = 0; status == TOW_OK && order->ours->is_watched && i < order->root_count;
         i++) {
        for (uint32_t index = order->roots[i]; status == TOW_OK && index != TOW_NO_INDEX;
             index = tow_order_entry(order, index)->next_tied)
            status = order->is_chosen[index] ? tow_set_check_current(order->ours, index) : TOW_OK;
    }
    return status;
}

/* A refusal becomes the transfer's status, so that an earlier success is not taken for this post's.
 */
static tow_status post(tow_transfer *transfer, bool is_gated, void *stream)
{
    tow_status status = transfer ? lock_if_idle(transfer) : tow_fail_null();
    if (status != TOW_OK)
        return status;
    report_if_untold(transfer);
    tow_reset_post(transfer);
    if ((status = check_current(&transfer->outfit.order)) != TOW_OK) {
        tow_fault_keep(&transfer->fault, transfer->status = status);
        return unlock(transfer, status);
    }
    transfer->stream = stream;
    tow_begin_post(transfer, is_gated);
    return unlock(transfer, transfer->status == TOW_OK ? TOW_OK : TOW_PENDING);
}

tow_status tow_transfer_post(tow_transfer *transfer)
{
    return post(transfer, false, NULL);
}

tow_status tow_transfer_post_after(tow_transfer *transfer, void *stream)
{
    return post(transfer, true, stream);
}

/* What a caller waits for: the whole transfer, or the chosen entries of a match. */
struct wish {
    tow_transfer *transfer;
    bool is_named;
    struct tow_match match;
    uint32_t index; /* the first that had not arrived at the last look, or TOW_NO_INDEX */
};

static uint32_t next_chosen(const struct tow_order *order, struct tow_match *match)
{
    uint32_t index;
    do
        index = tow_match_next(&order->ours->catalog, match);
    while (index != TOW_NO_INDEX && !order->is_chosen[index]);
    return index;
}

static bool has_arrived(const tow_transfer *transfer, uint32_t index)
{
    return transfer->status != TOW_ERR_NOT_POSTED &&
           !transfer->awaited[tow_order_entry(&transfer->outfit.order, index)->tie];
}

/* TOW_OK if the wish has come true, and else the transfer's status. */
static tow_status look(struct wish *wish)
{
    while (wish->index != TOW_NO_INDEX && has_arrived(wish->transfer, wish->index))
        wish->index = next_chosen(&wish->transfer->outfit.order, &wish->match);
    return wish->is_named && wish->index == TOW_NO_INDEX ? TOW_OK : wish->transfer->status;
}

/* Without the lock. */
static bool is_over(void *arg)
{
    struct wish *wish = arg;
    pthread_mutex_lock(&tow_set_of(wish->transfer)->lock);
    return unlock(wish->transfer, look(wish)) != TOW_PENDING;
}

/* The oldest leg in flight, if the wish cannot come true before that has ended. */
static struct tow_leg *needed_leg(const struct wish *wish)
{
    const struct tow_chain *in_flight = &wish->transfer->in_flight;
    struct tow_leg *leg =
        tow_chain_empty(in_flight) ? NULL : TOW_CONTAINER(in_flight->next, struct tow_leg, node);
    if (!leg || !wish->is_named)
        return leg;
    uint32_t root = tow_order_entry(&wish->transfer->outfit.order, wish->index)->tie;
    for (size_t i = 0; i < leg->root_count; i++) {
        if (leg->roots[i] == root)
            return leg;
    }
    return tow_leg_has_data(leg) ? NULL : leg;
}

static tow_status await(struct wish *wish, uint64_t deadline)
{
    tow_transfer *transfer = wish->transfer;
    tow_tensors *set = tow_set_of(transfer);
    tow_status status;
    unsigned spins = 0;
    for (uint64_t now; (status = look(wish)) == TOW_PENDING && (now = tow_now()) < deadline;) {
        if (tow_work(transfer, true))
            continue;
        struct tow_leg *leg = needed_leg(wish);
        if (leg) {
            tow_run_help(leg, deadline == TOW_NEVER
                                  ? TOW_FOREVER
                                  : (int)((deadline - now + TOW_MS - 1) / TOW_MS));
            tow_spin(&spins); /* the thread that has ended the request may not have told us yet */
            continue;
        }
        pthread_mutex_unlock(&set->lock);
        tow_wakeup_nap(&set->wakeup, is_over, wish, deadline);
        pthread_mutex_lock(&set->lock);
    }
    tow_run_leave(transfer);
    return status;
}

tow_status tow_transfer_wait(tow_transfer *transfer, const char *name, int timeout_ms)
{
    if (!transfer)
        return tow_fail_null();
    const struct tow_order *order = &transfer->outfit.order;
    struct wish wish = {transfer, name != NULL, .index = TOW_NO_INDEX};
    if (name) {
        wish.match = tow_catalog_match(&order->ours->catalog, name);
        if ((wish.index = next_chosen(order, &wish.match)) == TOW_NO_INDEX)
            return tow_fail(TOW_ERR_NOT_FOUND, "the transfer has no tensor or layer \"%.200s\"",
                            name);
    }
    tow_status status = lock(transfer);
    if (status != TOW_OK)
        return status;
    status = await(&wish, tow_deadline(timeout_ms));
    if (status == TOW_ERR_NOT_POSTED)
        tow_set_error("the transfer has not been posted");
    else if (status < 0)
        tow_fault_raise(&transfer->fault);
    transfer->is_untold &= status >= 0;
    return unlock(transfer, status);
}

tow_status tow_transfer_cancel(tow_transfer *transfer)
{
    tow_status status = transfer ? lock(transfer) : tow_fail_null();
    if (status != TOW_OK)
        return status;
    tow_stop(transfer);
    return unlock(transfer, TOW_OK);
}

static uint64_t moved_bytes(const tow_transfer *transfer)
{
    if (transfer->status == TOW_ERR_NOT_POSTED)
        return 0;
    uint64_t left = transfer->left_bytes;
    tow_chain_each (node, &transfer->in_flight) {
        const struct tow_leg *leg = TOW_CONTAINER(node, struct tow_leg, node);
        tow_progress progress = {sizeof(progress)};
        if (leg->kind == TOW_LEG_PREPARED &&
            tow_request_progress(leg->request, &progress) == TOW_OK)
            left -= progress.moved_bytes;
    }
    return transfer->bytes - tow_min(left, transfer->bytes);
}

tow_status tow_transfer_progress(tow_transfer *transfer, tow_transfer_state *state)
{
    if (!transfer || !state)
        return tow_fail_null();
    if (state->size < sizeof(*state))
        return tow_fail(TOW_ERR_INVALID, "set state.size to sizeof(tow_transfer_state) first");
    tow_status status = lock(transfer);
    if (status != TOW_OK)
        return status;
    const struct tow_order *order = &transfer->outfit.order;
    *state = (tow_transfer_state){state->size,
                                  transfer->bytes,
                                  moved_bytes(transfer),
                                  order->chosen_count,
                                  0,
                                  transfer->status == TOW_PENDING};
    for (uint32_t i = 0; i < order->ours->catalog.count; i++)
        state->arrived += order->is_chosen[i] && has_arrived(transfer, i);
    return unlock(transfer, TOW_OK);
}

tow_status tow_transfer_explain(tow_transfer *transfer, size_t index, tow_transfer_part *part)
{
    if (!transfer || !part)
        return tow_fail_null();
    if (part->size < sizeof(*part))
        return tow_fail(TOW_ERR_INVALID, "set part.size to sizeof(tow_transfer_part) first");
    if (index >= transfer->outfit.order.party_count)
        return tow_fail(TOW_ERR_NOT_FOUND, "the transfer has no set number %zu", index);
    tow_status status = lock(transfer);
    if (status != TOW_OK)
        return status;
    const struct tow_party *party = &transfer->parties[index];
    *part = (tow_transfer_part){part->size, party->bytes, party->moved_bytes,
                                party->route ? party->route : "none", party->loss.status != TOW_OK};
    return unlock(transfer, TOW_OK);
}

tow_status tow_transfer_update(tow_transfer *transfer, tow_update_info *info)
{
    if (!transfer || !info)
        return tow_fail_null();
    if (info->size < sizeof(*info))
        return tow_fail(TOW_ERR_INVALID, "set info.size to sizeof(tow_update_info) first");
    tow_status status = lock(transfer);
    if (status != TOW_OK)
        return status;
    transfer->update.size = info->size;
    *info = transfer->update;
    info->version = transfer->status == TOW_OK ? info->version : 0;
    return unlock(transfer, TOW_OK);
}

void tow_transfer_release(tow_transfer *transfer)
{
    if (!transfer || tow_set_of(transfer)->forks != tow_fork_count())
        return;
    pthread_mutex_lock(&tow_set_of(transfer)->lock);
    if (transfer->status == TOW_PENDING)
        tow_stop(transfer);
    report_if_untold(transfer);
    unlock(transfer, TOW_OK);
    destroy(transfer);
}
