#include "lists/rows.h"

bool tow_row_walk_next(struct tow_row_walk *walk, struct tow_piece_rows *rows)
{
    const struct tow_plan *plan = walk->plan;
    while (walk->left && walk->at.block < plan->blocks) {
        struct tow_piece first = tow_plan_pair(plan, &walk->walk, walk->at.block);
        uint32_t alike = tow_plan_alike(plan, &walk->walk, walk->at.block);
        if (!first.length) {
            walk->at.block += alike;
            continue;
        }
        uint64_t skip = walk->at.offset, whole = first.length;
        uint32_t count = skip ? 1 : (uint32_t)tow_max(tow_min(alike, walk->left / whole), 1);
        first.local += skip;
        first.remote += skip;
        first.length = tow_min(whole - skip, walk->left);
        *rows = (struct tow_piece_rows){first, plan->local.runs->at[walk->walk.local_run].stride,
                                        plan->remote.runs->at[walk->walk.remote_run].stride, count};
        walk->left -= count * first.length;
        walk->at = (struct tow_position){walk->at.block + count, 0};
        return true;
    }
    return false;
}

/* A slice that ends inside a block has that block's start as a row of its own, so each limit keeps
 * one in hand. */
uint32_t tow_plan_reach(const struct tow_plan *plan, struct tow_position from, uint64_t most_bytes,
                        uint32_t most_rows, uint32_t most_local)
{
    struct tow_row_walk walk = {plan, from, most_bytes};
    for (struct tow_piece_rows rows; --most_rows && tow_row_walk_next(&walk, &rows);) {
        uint32_t local = tow_rows_join_locally(&rows) ? 1 : rows.count;
        if (local >= most_local - 1)
            return walk.at.block - from.block - (local - (most_local - 1));
        most_local -= local;
    }
    return walk.at.block - from.block;
}
