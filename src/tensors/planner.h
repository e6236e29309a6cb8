/* The planner turns an order into legs. */
#pragma once

#include "tensors/leg.h"

/* What to plan. */
struct tow_brief {
    const struct tow_order *order;
    const bool *is_left_out; /* by party; NULL for none */

    /* NULL for all of the order. Else only what these legs were to move, of which the parties are
     * left out. They are sorted by party. */
    struct tow_leg *const *failed;
    size_t failed_count;

    /* Optional results. */
    struct tow_writer *used; /* by party: the u32 index of each of its tensors that may be used */
    bool *has_replicas;      /* is set if some element is at several parties */
};

/* Appends the legs. After a failure some may have been appended. */
tow_status tow_plan_legs(const struct tow_brief *brief, struct tow_legs *legs);
