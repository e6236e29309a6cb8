#include "tensors/tile.h"

enum {
    LONG_RUN = 16 /* rows; a run along the innermost axis is kept if it has as many */
};

/* An axis that stands still repeats everything inside it, so it goes first. */
static uint64_t width(int64_t stride)
{
    return !stride ? UINT64_MAX : stride < 0 ? -(uint64_t)stride : (uint64_t)stride;
}

static void reverse(struct tow_tile *tile, struct tow_axis *axis)
{
    for (size_t side = 0; side < 2; side++) {
        tile->start[side] += axis->stride[side] * (int64_t)(axis->count - 1);
        axis->stride[side] = -axis->stride[side];
    }
}

static bool continues(const struct tow_axis *outer, const struct tow_axis *inner)
{
    return outer->stride[0] == inner->stride[0] * (int64_t)inner->count &&
           outer->stride[1] == inner->stride[1] * (int64_t)inner->count;
}

/* Most tiles are, as they come. */
static bool is_sorted(const struct tow_tile *tile, enum tow_tile_side side)
{
    for (size_t i = 0; i < tile->rank; i++) {
        const struct tow_axis *axis = &tile->axes[i];
        if (axis->count == 1 || axis->stride[side] <= 0 ||
            (i && (axis[-1].stride[side] < axis->stride[side] || continues(axis - 1, axis))))
            return false;
    }
    return true;
}

void tow_tile_sort(struct tow_tile *tile, enum tow_tile_side side)
{
    if (is_sorted(tile, side))
        return;
    struct tow_axis *axes = tile->axes;
    size_t sorted = 0;
    for (size_t i = 0; i < tile->rank; i++) {
        struct tow_axis axis = axes[i];
        if (axis.count == 1)
            continue;
        if (axis.stride[side] < 0 || (!axis.stride[side] && axis.stride[!side] < 0))
            reverse(tile, &axis);
        size_t at = sorted++;
        for (; at && width(axes[at - 1].stride[side]) < width(axis.stride[side]); at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    tile->rank = sorted > 0;
    for (size_t i = 1; i < sorted; i++) {
        struct tow_axis axis = axes[i];
        if (continues(&axes[tile->rank - 1], &axis))
            axis.count *= axes[--tile->rank].count;
        axes[tile->rank++] = axis;
    }
}

void tow_tile_pack(struct tow_tile *tile, enum tow_tile_side side, uint64_t start)
{
    int64_t stride = tile->entry[side]->item_size;
    tile->start[side] = (int64_t)start;
    for (unsigned left = (1u << tile->rank) - 1; left;) {
        size_t next = (size_t)__builtin_ctz(left);
        for (size_t i = next + 1; i < tile->rank; i++) {
            if ((left >> i & 1) &&
                width(tile->axes[i].stride[side]) <= width(tile->axes[next].stride[side]))
                next = i;
        }
        struct tow_axis *axis = &tile->axes[next];
        bool is_reversed = axis->stride[side] < 0;
        tile->start[side] += is_reversed ? stride * (int64_t)(axis->count - 1) : 0;
        axis->stride[side] = is_reversed ? -stride : stride;
        stride *= (int64_t)axis->count;
        left &= ~(1u << next);
    }
}

void tow_tile_take_side(struct tow_tile *tile, enum tow_tile_side side, const struct tow_tile *from,
                        enum tow_tile_side from_side)
{
    tile->entry[side] = from->entry[from_side];
    tile->start[side] = from->start[from_side];
    for (size_t i = 0; i < tile->rank; i++)
        tile->axes[i].stride[side] = from->axes[i].stride[from_side];
}

bool tow_tile_step(const struct tow_tile *tile, unsigned fixed, uint64_t *index, int64_t *offsets)
{
    for (size_t i = tile->rank; i--;) {
        const struct tow_axis *axis = &tile->axes[i];
        if (fixed >> i & 1)
            continue;
        bool wraps = ++index[i] == axis->count;
        int64_t steps = wraps ? 1 - (int64_t)axis->count : 1;
        offsets[0] += steps * axis->stride[0];
        offsets[1] += steps * axis->stride[1];
        if (!wraps)
            return true;
        index[i] = 0;
    }
    return false;
}

struct tow_ruling tow_tile_rule(const struct tow_tile *tile)
{
    int64_t item = tile->entry[TOW_FAR]->item_size;
    struct tow_ruling ruling = {(uint64_t)item, {1}, 0, 1};
    size_t rank = tile->rank;
    const struct tow_axis *axes = tile->axes;
    if (rank && axes[rank - 1].stride[0] == item && axes[rank - 1].stride[1] == item) {
        ruling.length *= axes[--rank].count;
        ruling.fixed = 1u << rank;
    }
    if (!rank)
        return ruling;
    size_t run = rank - 1;
    for (size_t i = 0; axes[rank - 1].count < LONG_RUN && i < rank; i++)
        run = axes[i].count > axes[run].count ? i : run;
    for (size_t i = 0; i < rank; i++)
        ruling.runs *= i == run ? 1 : axes[i].count;
    ruling.run = (struct tow_axis){axes[run].count, {axes[run].stride[0], axes[run].stride[1]}};
    ruling.fixed |= 1u << run;
    return ruling;
}

/* A plan fills the lists of all its parties in turn, which is more than the CPU can follow. */
static inline void add_run(struct tow_row_lists *lists, const struct tow_ruling *ruling,
                           const uint32_t areas[2], const int64_t offsets[2])
{
    size_t at = lists->count++;
    for (size_t side = 0; side < 2; side++) {
        tow_rows *rows = &lists->at[side][at];
        __builtin_prefetch(tow_pointer((uintptr_t)rows + 3 * sizeof(*rows)), 1);
        rows->area = areas[side];
        rows->count = (uint32_t)ruling->run.count;
        rows->offset = (uint64_t)offsets[side];
        rows->length = ruling->length;
        rows->stride = (uint64_t)ruling->run.stride[side];
    }
}

tow_status tow_row_lists_add(struct tow_row_lists *lists, const struct tow_tile *tile,
                             const struct tow_ruling *ruling, const uint32_t areas[2])
{
    for (size_t side = 0; side < 2; side++) {
        if (lists->count + ruling->runs > lists->capacity[side] &&
            !tow_grow(&lists->at[side], &lists->capacity[side], lists->count + ruling->runs,
                      sizeof(tow_rows)))
            return tow_fail_memory();
    }
    lists->blocks += ruling->runs * ruling->run.count;
    add_run(lists, ruling, areas, tile->start);
    if (ruling->runs == 1)
        return TOW_OK;
    uint64_t index[TOW_RANK_MAX] = {0};
    int64_t offsets[2] = {tile->start[0], tile->start[1]};
    while (tow_tile_step(tile, ruling->fixed, index, offsets))
        add_run(lists, ruling, areas, offsets);
    return TOW_OK;
}

tow_status tow_row_lists_request(struct tow_row_lists *lists, tow_direction direction,
                                 tow_scope *const scopes[2], const tow_memory types[2],
                                 tow_request **request)
{
    tow_prepared *sides[2] = {NULL, NULL};
    tow_status status = TOW_OK;
    for (size_t side = 0; status == TOW_OK && side < 2; side++)
        status = tow_scope_prepare(scopes[side], types[side], lists->at[side], lists->count,
                                   &sides[side]);
    if (status == TOW_OK)
        status = tow_request_select(direction, sides[TOW_NEAR], NULL, sides[TOW_FAR], NULL,
                                    lists->blocks, TOW_REQUEST_DEFER_FAILURE, request);
    tow_prepared_release(sides[0]);
    tow_prepared_release(sides[1]);
    lists->count = lists->blocks = 0;
    return status;
}

void tow_row_lists_destroy(struct tow_row_lists *lists)
{
    free(lists->at[0]);
    free(lists->at[1]);
}
