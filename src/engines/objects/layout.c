#include "engines/objects/layout.h"

#include "base/error.h"
#include "spi/domain.h"

#define RULE "an object is written whole, from offset 0"

enum {
    FIRST_CHECK = 4096
};

static int compare_keys(const struct tow_object_tile *a, const struct tow_object_tile *b)
{
    return a->key == b->key ? 0 : strcmp(a->key, b->key);
}

static int in_order(const void *left, const void *right)
{
    const struct tow_object_tile *a = left, *b = right;
    int order = compare_keys(a, b);
    return order ? order : tow_compare({a->offset, b->offset}, {a->length, b->length});
}

static tow_status check(struct tow_object_layout *layout, bool complete)
{
    if (layout->count)
        qsort(layout->tiles, layout->count, sizeof(*layout->tiles), in_order);
    for (size_t i = 0; i < layout->count; i++) {
        const struct tow_object_tile *tile = &layout->tiles[i];
        bool follows = i && compare_keys(tile - 1, tile) == 0;
        uint64_t end = follows ? tile[-1].offset + tile[-1].length : 0;
        if (tile->offset < end)
            return tow_fail(TOW_ERR_INVALID, "object \"%.200s\": blocks overlap at byte %lu; " RULE,
                            tile->key, tile->offset);
        if (complete && tile->offset > end)
            return tow_fail(TOW_ERR_INVALID,
                            "object \"%.200s\": no block has bytes %lu to %lu; " RULE, tile->key,
                            end, tile->offset - 1);
    }
    return TOW_OK;
}

/* Refuses an object that is too large, before any memory is spent on its tiles. It looks at each
 * run once, or at each block if the request picks blocks by index. */
static tow_status check_size(const struct tow_plan *plan, const struct tow_object_limits *limits)
{
    const struct tow_side *side = &plan->remote;
    const struct tow_runs *runs = side->runs;
    size_t at = 0;
    for (uint32_t pair = 0; runs->high > limits->bytes && pair < plan->blocks; pair++) {
        tow_block block = tow_runs_block(runs, tow_side_index(side, pair), &at);
        if (!side->picks) {
            const struct tow_run *run = &runs->at[at];
            pair = (uint32_t)tow_min(run->first + run->count, plan->blocks) - 1;
            block.address = tow_max(block.address, tow_run_block(run, pair).address);
        }
        if (block.length &&
            (block.length > limits->bytes || block.address > limits->bytes - block.length))
            return tow_fail(TOW_ERR_LIMIT, "object \"%.200s\": a block ends at byte %lu, but %s",
                            tow_side_region(side, at)->name, block.address + block.length,
                            limits->rule);
    }
    return TOW_OK;
}

static bool extend(struct tow_object_tile *tile, const struct tow_piece *pair, uint32_t index)
{
    bool follows = pair->remote == tile->offset + tile->length &&
                   pair->local == tile->local + tile->length && pair->local_region == tile->memory;
    if (tile->key != pair->region->name || tile->first + tile->pairs != index ||
        (pair->length && !follows))
        return false;
    tile->length += pair->length;
    tile->pairs++;
    return true;
}

tow_status tow_object_layout_make(const struct tow_plan *plan,
                                  const struct tow_object_limits *limits,
                                  struct tow_object_layout *layout)
{
    *layout = (struct tow_object_layout){.limits = limits};
    struct tow_walk walk = {0};
    tow_status status = check_size(plan, limits);
    size_t next_check = FIRST_CHECK;
    for (uint32_t i = 0; status == TOW_OK && i < plan->blocks; i++) {
        struct tow_piece pair = tow_plan_pair(plan, &walk, i);
        /* An empty block counts only at 0, where it may stand for an empty object. */
        if ((layout->count && extend(&layout->tiles[layout->count - 1], &pair, i)) ||
            (!pair.length && pair.remote))
            continue;
        if (!tow_grow(&layout->tiles, &layout->capacity, layout->count + 1,
                      sizeof(*layout->tiles))) {
            status = tow_fail_memory();
            break;
        }
        layout->tiles[layout->count++] = (struct tow_object_tile){
            pair.region->name, pair.remote, pair.length, pair.local, i, 1, pair.local_region};
        /* A list that repeats one block a billion times is refused before it fills the memory. */
        if (layout->count == next_check) {
            status = check(layout, false);
            next_check *= 8;
        }
    }
    if (status == TOW_OK)
        status = check(layout, true);
    if (status != TOW_OK) {
        free(layout->tiles);
        *layout = (struct tow_object_layout){0};
    }
    return status;
}

struct tow_object_shape tow_object_layout_take(struct tow_object_layout *layout, uint64_t part_size)
{
    const struct tow_object_tile *tiles = layout->tiles + layout->taken;
    size_t count = 1;
    while (layout->taken + count < layout->count && compare_keys(tiles, tiles + count) == 0)
        count++;
    layout->taken += count;
    uint64_t size = tiles[count - 1].offset + tiles[count - 1].length;
    part_size = tow_max(part_size, (size + layout->limits->parts - 1) / layout->limits->parts);
    unsigned parts = (unsigned)((size + part_size - 1) / part_size);
    return (struct tow_object_shape){tiles, count, size, part_size, parts};
}
