/* A plan as evenly spaced rows, for those who can deal with many of its blocks at once. */
#pragma once

#include "lists/plan.h"

/* `count` pieces, of which each starts one stride after the one before on either side. */
struct tow_piece_rows {
    struct tow_piece first;
    uint64_t local_stride, remote_stride;
    uint32_t count;
};

/* A place in a slice, and how many of its bytes are left. */
struct tow_row_walk {
    const struct tow_plan *plan;
    struct tow_position at;
    uint64_t left;
    struct tow_walk walk;
};

static inline struct tow_row_walk tow_row_walk_of(const struct tow_plan *plan,
                                                  const struct tow_slice *slice)
{
    return (struct tow_row_walk){plan, slice->begin, slice->bytes};
}

/* Takes the next rows, which are never empty. Returns false at the end. A block that the slice has
 * only part of is a row on its own. */
bool tow_row_walk_next(struct tow_row_walk *walk, struct tow_piece_rows *rows);

/* Whether the rows are one stretch of local memory. */
static inline bool tow_rows_join_locally(const struct tow_piece_rows *rows)
{
    return rows->count == 1 || rows->local_stride == rows->first.length;
}

/* The most blocks that a slice from `from`, of up to `most_bytes`, may be cut with so that it has
 * no more than `most_rows` of tow_piece_rows and `most_local` stretches of local memory. Both are
 * at least 2. */
uint32_t tow_plan_reach(const struct tow_plan *plan, struct tow_position from, uint64_t most_bytes,
                        uint32_t most_rows, uint32_t most_local);
