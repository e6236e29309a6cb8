/* Splits a plan into parts, one for each remote region, so that each file or object can go at its
 * own pace. A position is a pair's index, or its place in `order` if the split has one.
 *
 * Time and memory grow with the runs of the remote list, or with the pairs if those are picked or
 * ordered. For a list of one region they are constant. */
#pragma once

#include "lists/plan.h"

/* Consecutive positions whose pairs are in one region. */
struct tow_stretch {
    uint32_t first, end;
    uint32_t next; /* the index of its part's next stretch, or 0 */
};

/* The first member of a struct of the caller's. */
struct tow_part {
    struct tow_region *region;
    const struct tow_stretch *stretch; /* that has the cursor; NULL once all is cut */
    struct tow_position cursor;        /* a cut advances it, at most to the stretch's end */
};

struct tow_split {
    /* The caller sets these. */
    const struct tow_plan *plan; /* which has blocks */
    const uint32_t *order;       /* the pair at each position, or NULL */
    const atomic_int *abort;     /* once it is set, the split is cut short and must not be used */
    size_t part_size;            /* of the struct that starts with a part */

    uint32_t part_count, stretch_count;
    char *parts;
    struct tow_stretch *stretches;
};

/* Whether splitting the plan is so quick that it may be done under a lock. */
static inline bool tow_split_is_quick(const struct tow_plan *plan)
{
    return !plan->remote.region_of || plan->blocks <= 64;
}

/* Returns how many bytes tow_split_make() needs. */
size_t tow_split_measure(struct tow_split *split);

/* Makes the parts in `memory`, in the order of their first positions. The rest of each part's
 * struct is zeroed. */
void tow_split_make(struct tow_split *split, void *memory);

static inline void *tow_split_part(const struct tow_split *split, size_t index)
{
    return split->parts + index * split->part_size;
}

/* Call after each cut. Moves the cursor to the next stretch if it is at the end of one, and returns
 * whether the part has more to cut. */
bool tow_part_goes_on(struct tow_part *part, const struct tow_split *split);
