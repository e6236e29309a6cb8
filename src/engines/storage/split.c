#include "engines/storage/split.h"

/* An entry of the hash table that finds a region's part. An array with a place for each region
 * would make a small request on a list of many files as costly as a large one. */
struct entry {
    uint32_t region_plus_one; /* 0 if the entry is free */
    uint32_t last_stretch;
};

static uint32_t region_at(const struct tow_split *split, uint32_t position, size_t *run)
{
    const struct tow_side *side = &split->plan->remote;
    uint32_t pair = split->order ? split->order[position] : position;
    *run = tow_runs_find(side->runs, tow_side_index(side, pair), *run);
    return side->region_of[*run];
}

/* Finds the end of the stretch that starts at `first`, and the index of its region. */
static uint32_t stretch_end(const struct tow_split *split, uint32_t first, size_t *run,
                            uint32_t *region)
{
    const struct tow_side *side = &split->plan->remote;
    uint32_t blocks = split->plan->blocks, end = first;
    *region = side->region_of ? region_at(split, first, run) : 0;
    if (!side->region_of)
        return blocks;
    do {
        const struct tow_run *at = &side->runs->at[*run];
        end = side->picks || split->order ? end + 1 : at->first + at->count;
    } while (end < blocks && !*split->abort && region_at(split, end, run) == *region);
    return (uint32_t)tow_min(end, blocks);
}

static size_t parts_at_most(const struct tow_split *split)
{
    return tow_min(split->stretch_count, split->plan->remote.region_count);
}

size_t tow_split_measure(struct tow_split *split)
{
    size_t run = 0;
    uint32_t region, at = 0;
    split->stretch_count = 0;
    do {
        at = stretch_end(split, at, &run, &region);
        split->stretch_count++;
    } while (at < split->plan->blocks && !*split->abort);
    return parts_at_most(split) * (split->part_size + 2 * sizeof(struct entry)) +
           split->stretch_count * sizeof(struct tow_stretch);
}

static struct entry *look_up(struct entry *table, size_t size, uint32_t region)
{
    size_t at = (region * UINT64_C(0x9e3779b97f4a7c15) >> 32) * size >> 32;
    while (table[at].region_plus_one && table[at].region_plus_one != region + 1)
        at = (at + 1) % size;
    return &table[at];
}

static void add_part(struct tow_split *split, uint32_t region, const struct tow_stretch *stretch)
{
    struct tow_part *part = memset(tow_split_part(split, split->part_count++), 0, split->part_size);
    *part = (struct tow_part){split->plan->remote.regions[region], stretch, {stretch->first}};
}

void tow_split_make(struct tow_split *split, void *memory)
{
    size_t run = 0, table_size = 2 * parts_at_most(split);
    split->parts = memory;
    split->part_count = 0;
    struct entry *table = tow_split_part(split, parts_at_most(split));
    memset(table, 0, table_size * sizeof(*table));
    split->stretches = (struct tow_stretch *)(table + table_size);
    for (uint32_t i = 0, at = 0, region; i < split->stretch_count && !*split->abort; i++) {
        uint32_t end = stretch_end(split, at, &run, &region);
        split->stretches[i] = (struct tow_stretch){at, end};
        struct entry *entry = look_up(table, table_size, region);
        if (entry->region_plus_one)
            split->stretches[entry->last_stretch].next = i;
        else
            add_part(split, region, &split->stretches[i]);
        *entry = (struct entry){region + 1, i};
        at = end;
    }
}

bool tow_part_goes_on(struct tow_part *part, const struct tow_split *split)
{
    if (part->cursor.block == part->stretch->end) {
        part->stretch = part->stretch->next ? &split->stretches[part->stretch->next] : NULL;
        if (part->stretch)
            part->cursor = (struct tow_position){part->stretch->first};
    }
    return part->stretch != NULL;
}
