#include "mooncake/batch.h"

/* The ranges that have one type of memory here and one type there. */
struct sides {
    tow_list *local, *remote;
};

static tow_status add_pair(struct sides *sides, const struct mc_estate *here, uint64_t local,
                           const struct mc_estate *there, uint64_t remote, uint64_t length)
{
    tow_status status = sides->local ? TOW_OK : tow_list_create(here->type, &sides->local);
    if (status == TOW_OK && !sides->remote)
        status = tow_list_create(there->type, &sides->remote);
    if (status == TOW_OK)
        status = tow_list_add(sides->local, local, length, here->device);
    return status == TOW_OK ? tow_list_add(sides->remote, remote, length, there->device) : status;
}

/* Checks each range, and files it under its two types. Only the target's side can be out of date,
 * so only that gives TOW_ERR_NOT_REGISTERED. */
static tow_status sort_ranges(const struct mc_batch *batch, struct sides *by_types)
{
    static const struct mc_estate none;
    const struct mc_order *order = &batch->order;
    struct mc_estate here = none;
    const struct mc_estate *there = &none;
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < order->count; i++) {
        uint64_t local = order->local[i], remote = order->remote[i], length = order->lengths[i];
        if (length == 0)
            continue;
        if (!mc_estate_holds(&here, local, length) &&
            !mc_regions_find(batch->regions, local, length, batch->began_at, &here))
            return tow_fail(TOW_ERR_INVALID,
                            "range %zu: %lu bytes at %#lx lie in no region that is registered here",
                            i, length, local);
        if (!mc_estate_holds(there, remote, length) &&
            !(there = mc_inventory_find(batch->inventory, remote, length)))
            return tow_fail(TOW_ERR_NOT_REGISTERED,
                            "range %zu: %lu bytes at %#lx lie in no region of the target's", i,
                            length, remote);
        status = add_pair(&by_types[here.type * MC_TYPES + there->type], &here, local, there,
                          remote, length);
    }
    if (status == TOW_OK && here.length == 0 && order->notification.data)
        return add_pair(by_types, &none, 0, &none, 0, 0); /* a request to carry it */
    return status;
}

static tow_status post(struct mc_batch *batch, tow_request *request)
{
    const struct mc_order *order = &batch->order;
    batch->notifying |=
        order->notification.data && request == batch->requests[batch->request_count - 1];
    tow_status status = order->after_stream ? tow_request_post_after(request, order->stream)
                                            : tow_request_post(request);
    return status == TOW_PENDING ? TOW_OK : status;
}

/* Nothing is posted before every range has been checked. */
static tow_status launch(struct mc_batch *batch)
{
    const struct mc_order *order = &batch->order;
    struct sides by_types[MC_TYPES * MC_TYPES] = {0};
    tow_status status = sort_ranges(batch, by_types);
    for (struct sides *sides = by_types; sides < by_types + TOW_COUNT(by_types); sides++) {
        if (status == TOW_OK && sides->local) {
            status = tow_request_create(batch->targets->agent, order->direction, sides->local,
                                        batch->inventory->peer, sides->remote, 0,
                                        &batch->requests[batch->request_count]);
            batch->request_count += status == TOW_OK;
        }
        tow_list_destroy(sides->local);
        tow_list_destroy(sides->remote);
    }
    batch->last_waits = order->notification.data && batch->request_count > 1;
    if (status == TOW_OK && order->notification.data)
        status = tow_request_set_notification(batch->requests[batch->request_count - 1],
                                              order->notification.data, order->notification.size);
    for (size_t i = 0; status == TOW_OK && i + batch->last_waits < batch->request_count; i++)
        status = post(batch, batch->requests[i]);
    return status;
}

static void drop_requests(struct mc_batch *batch)
{
    while (batch->request_count) {
        tow_request *request = batch->requests[--batch->request_count];
        tow_request_cancel(request);
        tow_request_release(request);
    }
    batch->done_count = 0;
}

/* Whether a newer inventory is worth a second start after `failure`. Between the same two engines a
 * batch that lost its connection is not repeated, since its notification may have arrived. */
static bool take_newer_inventory(struct mc_batch *batch, tow_status failure)
{
    bool refused = failure == TOW_ERR_NOT_FOUND || failure == TOW_ERR_DENIED;
    bool unknown = failure == TOW_ERR_NOT_REGISTERED || (refused && !batch->notifying);
    bool unreached = refused || failure == TOW_ERR_PEER_LOST;
    if (failure == TOW_ERR_TIMEOUT) /* asking now would keep the caller waiting as long again */
        mc_targets_doubt(batch->targets, batch->order.target);
    struct mc_inventory *old = batch->inventory, *fresh;
    if (!(unknown || unreached) || old->asked_at >= batch->began_at ||
        mc_targets_inventory(batch->targets, batch->order.target, batch->began_at, &fresh) !=
            TOW_OK)
        return false;
    bool replaced = strcmp(old->peer, fresh->peer) != 0;
    batch->inventory = fresh;
    tow_ref_put(&old->ref);
    return unknown || replaced;
}

/* Starts again after a failure if that may help, and otherwise keeps it as the outcome. */
static void recover(struct mc_batch *batch, tow_status status)
{
    while (status < 0) {
        struct tow_fault fault = tow_fault_of(status);
        drop_requests(batch);
        if (!take_newer_inventory(batch, status)) {
            batch->fault = fault;
            return;
        }
        status = launch(batch);
    }
}

tow_status mc_batch_start(struct mc_batch *batch, struct mc_regions *regions,
                          struct mc_targets *targets, const struct mc_order *order)
{
    *batch = (struct mc_batch){regions, targets, *order, tow_now()};
    uint64_t since = order->outlives_call ? batch->began_at : 0;
    tow_status status = mc_targets_inventory(targets, order->target, since, &batch->inventory);
    if (status == TOW_OK)
        recover(batch, launch(batch));
    return status;
}

tow_status mc_batch_advance(struct mc_batch *batch, bool waits)
{
    while (batch->done_count < batch->request_count) {
        tow_request *request = batch->requests[batch->done_count];
        tow_status status = TOW_OK;
        if (batch->last_waits && batch->done_count + 1 == batch->request_count) {
            batch->last_waits = false;
            status = post(batch, request);
        }
        if (status == TOW_OK)
            status = waits ? tow_request_wait(request, TOW_FOREVER) : tow_request_status(request);
        if (status == TOW_PENDING)
            return TOW_PENDING;
        batch->done_count += status == TOW_OK;
        recover(batch, status);
    }
    return tow_fault_raise(&batch->fault);
}

void mc_batch_end(struct mc_batch *batch)
{
    drop_requests(batch);
    tow_ref_put(&batch->inventory->ref);
}
