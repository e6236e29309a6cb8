#include "lists/plan.h"

static struct tow_position cut_uniform(const struct tow_plan *plan, struct tow_position from,
                                       uint64_t most_bytes, uint32_t most_blocks, uint64_t *bytes)
{
    uint64_t length = plan->block_length;
    uint64_t blocks = tow_min(most_blocks, plan->blocks - from.block);
    uint64_t end = tow_min(blocks * length, from.offset + most_bytes);
    if (end >= length) /* whole blocks keep the copies aligned */
        end -= end % length;
    *bytes = end - from.offset;
    return (struct tow_position){from.block + (uint32_t)(end / length), end % length};
}

static struct tow_position cut_varied(const struct tow_plan *plan, struct tow_position at,
                                      uint64_t most_bytes, uint32_t most_blocks, uint64_t *bytes)
{
    uint32_t stop = (uint32_t)tow_min((uint64_t)at.block + most_blocks, plan->blocks);
    size_t run = 0;
    for (*bytes = 0; at.block < stop;) {
        uint32_t index = tow_side_index(&plan->local, at.block);
        uint64_t length = tow_runs_block(plan->local.runs, index, &run).length;
        uint32_t count = tow_side_stay(&plan->local, run, at.block, stop);
        uint64_t rest = count * length - at.offset, room = most_bytes - *bytes;
        if (rest > room) {
            *bytes = most_bytes;
            return (struct tow_position){at.block + (uint32_t)((at.offset + room) / length),
                                         (at.offset + room) % length};
        }
        *bytes += rest;
        at = (struct tow_position){at.block + count, 0};
    }
    return at;
}

struct tow_slice tow_plan_cut(const struct tow_plan *plan, struct tow_position *cursor,
                              uint64_t most_bytes, uint32_t most_blocks)
{
    struct tow_slice slice = {.begin = *cursor};
    slice.end = (plan->block_length ? cut_uniform : cut_varied)(plan, *cursor, most_bytes,
                                                                most_blocks, &slice.bytes);
    *cursor = slice.end;
    return slice;
}

/* Moves to `pair`, and returns whether it directly follows the one before on both sides. */
static inline bool walk_to(const struct tow_plan *plan, struct tow_walk *walk, uint32_t pair)
{
    const struct tow_side *local = &plan->local, *remote = &plan->remote;
    tow_block here = tow_runs_block(local->runs, tow_side_index(local, pair), &walk->local_run);
    tow_block there = tow_runs_block(remote->runs, tow_side_index(remote, pair), &walk->remote_run);
    struct tow_region *local_region = tow_side_region(local, walk->local_run);
    struct tow_region *remote_region = tow_side_region(remote, walk->remote_run);
    struct tow_piece *last = &walk->piece;
    bool follows = here.address == last->local + last->length &&
                   there.address == last->remote + last->length && remote_region == last->region &&
                   local_region == last->local_region;
    *last =
        (struct tow_piece){here.address, there.address, here.length, remote_region, local_region};
    return follows && plan->merge;
}

struct tow_piece tow_plan_pair(const struct tow_plan *plan, struct tow_walk *walk, uint32_t pair)
{
    walk_to(plan, walk, pair);
    return walk->piece;
}

/* Adds the `more` whole pairs that follow the walk's in the same two runs, and moves to the last.
 */
static void add_alike(const struct tow_plan *plan, struct tow_walk *walk, uint32_t more,
                      struct tow_piece *pieces, size_t *count)
{
    struct tow_piece piece = walk->piece;
    uint64_t local_stride = plan->local.runs->at[walk->local_run].stride;
    uint64_t remote_stride = plan->remote.runs->at[walk->remote_run].stride;
    walk->piece.local += more * local_stride;
    walk->piece.remote += more * remote_stride;
    if (plan->merge && local_stride == piece.length && remote_stride == piece.length) {
        pieces[*count - 1].length += more * piece.length;
        return;
    }
    for (struct tow_piece *to = pieces + *count, *end = to + more; to < end; to++) {
        piece.local += local_stride;
        piece.remote += remote_stride;
        *to = piece;
    }
    *count += more;
}

size_t tow_plan_pieces(const struct tow_plan *plan, const struct tow_slice *slice,
                       struct tow_piece *pieces)
{
    struct tow_walk walk = {0};
    size_t count = 0;
    bool joinable = false;
    uint64_t skip = slice->begin.offset, left = slice->bytes;
    for (uint32_t pair = slice->begin.block; left; pair++, skip = 0) {
        joinable &= walk_to(plan, &walk, pair);
        uint64_t length = tow_min(walk.piece.length - skip, left);
        left -= length;
        if (joinable) {
            pieces[count - 1].length += length;
        } else if (length) {
            pieces[count++] =
                (struct tow_piece){walk.piece.local + skip, walk.piece.remote + skip, length,
                                   walk.piece.region, walk.piece.local_region};
            joinable = true;
        }
        uint32_t more = tow_plan_alike(plan, &walk, pair) - 1;
        if (more && length && !skip) {
            more = (uint32_t)tow_min(more, left / length);
            add_alike(plan, &walk, more, pieces, &count);
            left -= more * length;
            pair += more;
        }
    }
    return count;
}

uint64_t tow_plan_merged_blocks(const struct tow_plan *plan)
{
    struct tow_walk walk = {0};
    uint64_t count = 0;
    for (uint32_t pair = 0; pair < plan->blocks; pair++)
        count += !walk_to(plan, &walk, pair);
    return count;
}

struct tow_region *tow_side_find(const struct tow_side *side, uint32_t blocks,
                                 bool (*test)(const struct tow_region *, const void *),
                                 const void *arg)
{
    bool suspect = blocks < side->region_count;
    for (uint32_t i = 0; !suspect && i < side->region_count; i++)
        suspect = test(side->regions[i], arg);
    size_t run = 0;
    for (uint32_t pair = 0; suspect && pair < blocks;
         pair += tow_side_stay(side, run, pair, blocks)) {
        run = tow_runs_find(side->runs, tow_side_index(side, pair), run);
        if (tow_side_needs_region(side, run) && test(tow_side_region(side, run), arg))
            return tow_side_region(side, run);
    }
    return NULL;
}
