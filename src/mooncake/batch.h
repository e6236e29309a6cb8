/* A batch moves ranges between an engine and one target. It becomes a request for each pair of
 * memory types among its ranges. If it fails on metadata that was out of date, it starts
 * again, but only within the call that began it: later its addresses may mean other memory. */
#pragma once

#include "base/error.h"
#include "mooncake/regions.h"
#include "mooncake/targets.h"
#include "towline/request.h"

/* What the caller asks for. The memory that it points to must outlive the batch. */
struct mc_order {
    const char *target;
    tow_direction direction;
    const uint64_t *local, *remote, *lengths;
    size_t count;
    tow_bytes notification; /* none if `data` is NULL */
    bool after_stream;      /* nothing moves until the work that is on `stream` has ended */
    void *stream;
    bool outlives_call; /* so it fetches the metadata first, and never starts again */
};

struct mc_batch {
    struct mc_regions *regions;
    struct mc_targets *targets;
    struct mc_order order;
    uint64_t began_at;
    struct mc_inventory *inventory;
    tow_request *requests[MC_TYPES * MC_TYPES];
    size_t request_count, done_count;
    bool last_waits; /* the last request carries the notification, and is posted after the others */
    bool notifying;  /* that request has been posted */
    struct tow_fault fault;
};

/* Fails only if the target cannot be found, and then needs no mc_batch_end(). Any other failure is
 * the batch's outcome. */
tow_status mc_batch_start(struct mc_batch *batch, struct mc_regions *regions,
                          struct mc_targets *targets, const struct mc_order *order);

/* The outcome, or TOW_PENDING if there is none yet and `waits` is false. One thread at a time. */
tow_status mc_batch_advance(struct mc_batch *batch, bool waits);

/* Cancels what still runs. On return nothing touches the local ranges. */
void mc_batch_end(struct mc_batch *batch);
