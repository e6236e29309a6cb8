/* What a request moves. A plan only points at two prepared lists and their indices, so making one
 * costs no memory per block; routes turn it into pieces a batch at a time. */
#pragma once

#include "lists/runs.h"

struct tow_region;
struct tow_scope_key;

struct tow_side {
    const struct tow_runs *runs;
    struct tow_region **regions; /* each once, unless they are a scope's */
    uint32_t region_count;
    const uint32_t *region_of; /* an index into `regions` for each run; NULL if there is only one */
    const uint32_t *picks;     /* a block index for each pair; NULL for 0, 1, 2... */
    tow_memory type;
};

struct tow_plan {
    struct tow_side local, remote;
    uint32_t blocks;
    uint64_t bytes;
    uint64_t block_length; /* 0 if the lengths vary */
    bool merge;
    const struct tow_scope_key *key; /* that the target must be shown, or NULL */
};

struct tow_position {
    uint32_t block;
    uint64_t offset;
};

/* The part of a plan from `begin` up to `end`. */
struct tow_slice {
    struct tow_position begin, end;
    uint64_t bytes;
};

/* Bytes that are contiguous and in one region on both sides. Never empty. */
struct tow_piece {
    uint64_t local, remote, length;
    struct tow_region *region; /* the remote one */
    struct tow_region *local_region;
};

static inline uint32_t tow_side_index(const struct tow_side *side, uint32_t pair)
{
    return side->picks ? side->picks[pair] : pair;
}

static inline struct tow_region *tow_side_region(const struct tow_side *side, size_t run)
{
    return side->regions[side->region_of ? side->region_of[run] : 0];
}

/* How many of the `pairs` from number `pair` on are known to lie in `run`, which holds that one. */
static inline uint32_t tow_side_stay(const struct tow_side *side, size_t run, uint32_t pair,
                                     uint32_t pairs)
{
    const struct tow_run *at = &side->runs->at[run];
    return side->picks ? 1 : (uint32_t)tow_min(at->first + at->count, pairs) - pair;
}

/* Empty blocks of memory may lie anywhere, so the region that they are counted with has no say. */
static inline bool tow_side_needs_region(const struct tow_side *side, size_t run)
{
    return side->runs->at[run].length || tow_is_storage(side->type);
}

/* Cuts the next slice at `*cursor` and advances that. The plan is finished when the cursor's block
 * is `plan->blocks`. */
struct tow_slice tow_plan_cut(const struct tow_plan *plan, struct tow_position *cursor,
                              uint64_t most_bytes, uint32_t most_blocks);

/* Resolves a slice into pieces, and returns their number: at most the `most_blocks` that the slice
 * was cut with. */
size_t tow_plan_pieces(const struct tow_plan *plan, const struct tow_slice *slice,
                       struct tow_piece *pieces);

/* A place in a plan, which makes it cheap to look up pairs in order. It starts zeroed. */
struct tow_walk {
    size_t local_run, remote_run;
    struct tow_piece piece;
};

/* One pair, which may be empty. */
struct tow_piece tow_plan_pair(const struct tow_plan *plan, struct tow_walk *walk, uint32_t pair);

/* After tow_plan_pair(): how many pairs, from that one on, lie in the same run on both sides. */
static inline uint32_t tow_plan_alike(const struct tow_plan *plan, const struct tow_walk *walk,
                                      uint32_t pair)
{
    return (uint32_t)tow_min(tow_side_stay(&plan->local, walk->local_run, pair, plan->blocks),
                             tow_side_stay(&plan->remote, walk->remote_run, pair, plan->blocks));
}

uint64_t tow_plan_merged_blocks(const struct tow_plan *plan);

/* A region that passes `test` and that one of the first `blocks` blocks needs, or NULL. */
struct tow_region *tow_side_find(const struct tow_side *side, uint32_t blocks,
                                 bool (*test)(const struct tow_region *, const void *),
                                 const void *arg);
