#include "tensors/cover.h"

struct cover {
    struct tow_box *box;
    tow_cell_visit visit;
    void *arg;
};

static int compare_offsets(const void *a, const void *b, void *dimension)
{
    const struct tow_shard *const *one = a, *const *other = b;
    return tow_compare(
        {(*one)->offset[*(size_t *)dimension], (*other)->offset[*(size_t *)dimension]},
        {(*one)->party, (*other)->party});
}

static void sort(const struct tow_shard **shards, size_t count, size_t dimension)
{
    for (size_t i = 1; i < count; i++) {
        if (shards[i]->offset[dimension] < shards[i - 1]->offset[dimension]) {
            qsort_r(shards, count, sizeof(struct tow_shard *), compare_offsets, &dimension);
            return;
        }
    }
}

static uint64_t end_of(const struct tow_shard *shard, size_t dimension)
{
    return shard->offset[dimension] + shard->shape[dimension];
}

/* Walks along one dimension of the box. For each stretch in which no shard starts or ends, it goes
 * on to the next dimension with the shards that are there, which it keeps after `shards`. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than the rank */
static tow_status sweep(const struct cover *cover, size_t dimension,
                        const struct tow_shard **shards, size_t count)
{
    struct tow_box *box = cover->box;
    while (count == 1 && dimension < box->rank &&
           (*shards)->offset[dimension] <= box->low[dimension] &&
           end_of(*shards, dimension) >= box->high[dimension])
        dimension++;
    if (!count || dimension == box->rank)
        return cover->visit(cover->arg, box, shards, count);
    sort(shards, count, dimension);
    const struct tow_shard **present = shards + count;
    uint64_t low = box->low[dimension], high = box->high[dimension];
    tow_status status = TOW_OK;
    for (size_t at = low, next = 0, present_count = 0; status == TOW_OK && at < high;) {
        size_t kept = 0;
        for (size_t i = 0; i < present_count; i++) {
            if (end_of(present[i], dimension) > at)
                present[kept++] = present[i];
        }
        for (; next < count && shards[next]->offset[dimension] <= at; next++)
            present[kept++] = shards[next];
        present_count = kept;
        uint64_t end = next < count ? shards[next]->offset[dimension] : high;
        for (size_t i = 0; i < present_count; i++)
            end = tow_min(end, end_of(present[i], dimension));
        box->low[dimension] = at;
        box->high[dimension] = at = end;
        status = sweep(cover, dimension + 1, present, present_count);
    }
    box->low[dimension] = low;
    box->high[dimension] = high;
    return status;
}

tow_status tow_cover(struct tow_box *box, const struct tow_shard **shards, size_t count,
                     tow_cell_visit visit, void *arg)
{
    return sweep(&(struct cover){box, visit, arg}, 0, shards, count);
}
