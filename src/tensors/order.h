/* An order is what a transfer has been asked to move. It does not change. */
#pragma once

#include "tensors/set.h"

/* `count` pages in a row, from index `ours` of our tensors and index `theirs` of the peers'. */
struct tow_page_run {
    uint64_t ours, theirs, count;
};

/* Starts zeroed. */
struct tow_order {
    tow_direction direction;
    tow_tensors *ours;    /* with a reference */
    tow_tensors **theirs; /* likewise. The order calls each a party, and knows it by its index */
    uint32_t party_count;
    bool casts;

    bool *is_chosen; /* by our entry */
    uint32_t chosen_count;
    uint32_t *roots; /* the `tie` of each chosen entry, once and in order */
    uint32_t root_count;

    bool has_pages;
    int dimension;
    struct tow_page_run *pages;
    size_t page_count;
    uint64_t page_ends[2]; /* one past the highest page of ours, and of theirs */
};

/* Checks the arguments of tow_transfer_create(). The order must be destroyed even if this fails. */
tow_status tow_order_init(struct tow_order *order, tow_direction direction, tow_tensors *ours,
                          tow_tensors *const *theirs, size_t count,
                          const tow_transfer_options *options);

void tow_order_destroy(struct tow_order *order);

static inline const struct tow_entry *tow_order_entry(const struct tow_order *order, uint32_t index)
{
    return &order->ours->catalog.entries[index];
}

static inline const char *tow_order_owner(const struct tow_order *order, uint32_t party)
{
    return tow_tensors_owner(order->theirs[party]);
}

/* The dimension of an entry that has the pages. At least its rank if there is none such. */
static inline size_t tow_order_dimension(const struct tow_order *order,
                                         const struct tow_entry *entry)
{
    if (!order->has_pages)
        return SIZE_MAX;
    return (size_t)((int64_t)order->dimension + (order->dimension < 0 ? entry->rank : 0));
}
