/* Which parties of an order have each of its tensors, and whether they agree with us about it. */
#pragma once

#include "tensors/order.h"

/* A party's shard of one of our tensors. */
struct tow_holder {
    const struct tow_entry *entry;
    uint32_t party;
    uint32_t next; /* of the same tensor, in the order of the parties; or TOW_NO_INDEX */
};

/* Starts zeroed. */
struct tow_holders {
    uint32_t *first; /* by our entry; set for each that is tied to a chosen one, or is chosen */
    struct tow_holder *at;
    size_t count, capacity;
};

/* The holders must be destroyed even if this fails. */
tow_status tow_holders_find(struct tow_holders *holders, const struct tow_order *order);

void tow_holders_destroy(struct tow_holders *holders);

/* Fails unless our entry has the order's pages, and can take its part in the transfer. */
tow_status tow_check_ours(const struct tow_order *order, const struct tow_entry *ours);

/* Likewise for a holder, whose shape and dtype must suit ours too. */
tow_status tow_check_holder(const struct tow_order *order, const struct tow_entry *ours,
                            const struct tow_holder *holder, bool *casts);
