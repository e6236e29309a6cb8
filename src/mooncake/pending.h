/* The asynchronous batches that have not been collected, by the numbers that callers hold. */
#pragma once

#include "mooncake/batch.h"

#define MC_PENDING_MAX (1u << 20)

struct mc_pending {
    pthread_mutex_t lock;
    void *tree; /* for tsearch() */
    size_t count;
    uint64_t last_number;
};

void mc_pending_init(struct mc_pending *pending);

/* Cancels all batches. */
void mc_pending_free(struct mc_pending *pending);

/* Starts a batch on a copy of `order`, which has no notification. Numbers start at 1 and never
 * repeat. */
tow_status mc_pending_start(struct mc_pending *pending, struct mc_regions *regions,
                            struct mc_targets *targets, const struct mc_order *order,
                            uint64_t *number);

/* As mc_batch_advance(). Once it has given the outcome, the number is unknown. */
tow_status mc_pending_collect(struct mc_pending *pending, uint64_t number, bool waits);
