/* For each write to a folio of the page cache, a filesystem walks the records of the whole folio.
 * Those records stay in the CPU's cache only if the writes to a folio come together. Sorting also
 * lets blocks that are adjacent in the file become one I/O. */
#include "backends/file/io.h"

#include <fcntl.h>

enum {
    PAIRS_MIN = 128,
    PAIRS_MAX = 1 << 18 /* bounds how long a cancel waits for the sorting */
};

struct place {
    uint64_t offset;
    uint32_t region; /* its index among the plan's remote regions */
    uint32_t pair;
};

/* Only writes to the page cache gain, and the op's first file is taken to be like the rest. Blocks
 * in GPU memory are not sorted, since a regular run of them is a single copy in the given order. */
bool tow_order_pays(const struct tow_op *op)
{
    const struct tow_plan *plan = op->plan;
    if (op->direction != TOW_WRITE || plan->local.type != TOW_MEM_HOST ||
        plan->blocks < PAIRS_MIN || plan->blocks > PAIRS_MAX)
        return false;
    const struct tow_file *file = tow_file_of(tow_plan_pair(plan, &(struct tow_walk){0}, 0).region);
    return !(file->flags & (O_DIRECT | O_DSYNC));
}

static int compare(const void *first, const void *second)
{
    const struct place *a = first, *b = second;
    return tow_compare({a->region, b->region}, {a->offset, b->offset}, {a->pair, b->pair});
}

uint32_t *tow_order_make(const struct tow_plan *plan)
{
    struct place *places = malloc(plan->blocks * sizeof(*places));
    struct tow_walk walk = {0};
    bool in_order = true;
    for (uint32_t i = 0; places && i < plan->blocks; i++) {
        struct tow_piece piece = tow_plan_pair(plan, &walk, i);
        const uint32_t *region_of = plan->remote.region_of;
        places[i] = (struct place){piece.remote, region_of ? region_of[walk.remote_run] : 0, i};
        in_order &= i == 0 || compare(&places[i - 1], &places[i]) < 0;
    }
    uint32_t *order = in_order ? NULL : malloc(plan->blocks * sizeof(*order));
    if (order) {
        qsort(places, plan->blocks, sizeof(*places), compare);
        for (uint32_t i = 0; i < plan->blocks; i++)
            order[i] = places[i].pair;
    }
    free(places);
    return order;
}
