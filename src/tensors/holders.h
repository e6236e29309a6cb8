/* Which parties of an order have each of its tensors, and whether they agree with us about it. */
#pragma once

#include "tensors/order.h"

/* A party's shard of one of our tensors. */
struct tow_holder {
    const struct tow_entry *entry;
    uint32_t party;
};

/* Says that the parties from `party` up to `end` have one of our tensors as their entry `index`.
 * The shards of one model list the same names, so that one of these serves them all. */
struct tow_holding {
    uint32_t index, party, end;
    uint32_t next; /* of the same tensor, in the order of the parties; or TOW_NO_INDEX */
};

/* Starts zeroed. */
struct tow_holders {
    uint32_t *first; /* by our entry; set for each that is tied to a chosen one, or is chosen */
    struct tow_holding *at;
    size_t count, capacity;
};

struct tow_holder_walk {
    const struct tow_holding *all;
    struct tow_holding rest;
};

/* For going through the holders of our entry number `index`, in the order of the parties. */
static inline struct tow_holder_walk tow_holders_of(const struct tow_holders *holders,
                                                    uint32_t index)
{
    return (struct tow_holder_walk){holders->at, {.next = holders->first[index]}};
}

/* Takes the next holder, or returns false. With many parties the CPU cannot follow all their
 * catalogs, so this fetches the entries that the next tensors probably have. */
static inline bool tow_holder_next(struct tow_holder_walk *walk, const struct tow_order *order,
                                   struct tow_holder *holder)
{
    if (walk->rest.party == walk->rest.end) {
        if (walk->rest.next == TOW_NO_INDEX)
            return false;
        walk->rest = walk->all[walk->rest.next];
    }
    holder->party = walk->rest.party++;
    holder->entry = &order->theirs[holder->party]->catalog.entries[walk->rest.index];
    __builtin_prefetch(tow_pointer((uintptr_t)holder->entry + 2 * sizeof(*holder->entry)));
    __builtin_prefetch(tow_pointer((uintptr_t)holder->entry->numbers + 128));
    return true;
}

/* The holders must be destroyed even if this fails. */
tow_status tow_holders_find(struct tow_holders *holders, const struct tow_order *order);

void tow_holders_destroy(struct tow_holders *holders);

/* Fails unless our entry has the order's pages, and can take its part in the transfer. */
tow_status tow_check_ours(const struct tow_order *order, const struct tow_entry *ours);

/* Likewise for a holder, whose shape and dtype must suit ours too. */
tow_status tow_check_holder(const struct tow_order *order, const struct tow_entry *ours,
                            const struct tow_holder *holder, bool *casts);
