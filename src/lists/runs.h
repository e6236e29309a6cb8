/* A sequence of blocks, stored as strided runs. Once shared, it no longer changes. */
#pragma once

#include "base/util.h"

struct tow_run {
    uint64_t address, length, stride, device;
    uint32_t first; /* the index of its first block */
    uint32_t count;
};

struct tow_runs {
    struct tow_ref ref;
    struct tow_run *at;
    size_t count, capacity;
    uint32_t blocks;
    /* Bounds on the blocks, which let most checks skip the runs. `high` saturates. */
    uint64_t low, high, shortest, longest;
    bool many_devices;
};

struct tow_runs *tow_runs_create(void);
struct tow_runs *tow_runs_clone(const struct tow_runs *runs);

/* Makes sure that `more` appends succeed, and that `blocks` more blocks are within the limit. */
tow_status tow_runs_reserve(struct tow_runs *runs, size_t more, uint64_t blocks);

/* Appends blocks, all or none, joining evenly spaced ones into runs. */
tow_status tow_runs_add(struct tow_runs *runs, const tow_block *blocks, size_t count);

/* Replaces a block of runs that hold one block each. */
void tow_runs_replace(struct tow_runs *runs, uint32_t index, const tow_block *block);

size_t tow_runs_search(const struct tow_runs *runs, uint32_t index);

/* The run that holds block `index`. `hint` is any run, at best the last answer. */
static inline size_t tow_runs_find(const struct tow_runs *runs, uint32_t index, size_t hint)
{
    if (index - runs->at[hint].first < runs->at[hint].count)
        return hint;
    if (hint + 1 < runs->count && index == runs->at[hint + 1].first)
        return hint + 1;
    return tow_runs_search(runs, index);
}

static inline tow_block tow_run_block(const struct tow_run *run, uint32_t index)
{
    return (tow_block){run->address + (index - run->first) * run->stride, run->length, run->device};
}

/* Makes the bounds include a block that is about to be added. */
static inline void tow_runs_widen(struct tow_runs *runs, const tow_block *block)
{
    uint64_t end;
    if (__builtin_add_overflow(block->address, block->length, &end))
        end = UINT64_MAX;
    runs->low = tow_min(runs->low, block->address);
    runs->high = tow_max(runs->high, end);
    runs->shortest = tow_min(runs->shortest, block->length);
    runs->longest = tow_max(runs->longest, block->length);
    runs->many_devices |= runs->count && block->device != runs->at[0].device;
}

/* Appends a run as it is. Its last address must not wrap. */
static inline void tow_runs_append(struct tow_runs *runs, struct tow_run run)
{
    run.first = runs->blocks;
    runs->blocks += run.count;
    tow_block last = tow_run_block(&run, runs->blocks - 1);
    runs->low = tow_min(runs->low, run.address);
    tow_runs_widen(runs, &last);
    runs->at[runs->count++] = run;
}

/* Block `index`, for loops that keep `*hint` (first 0) between calls. */
static inline tow_block tow_runs_block(const struct tow_runs *runs, uint32_t index, size_t *hint)
{
    *hint = tow_runs_find(runs, index, *hint);
    return tow_run_block(&runs->at[*hint], index);
}
