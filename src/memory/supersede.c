#include "memory/supersede.h"

#include <limits.h>

/* Well above the descriptors that one file can hold, each of which may displace another number. */
enum {
    LOOKS = 8
};

static bool goes_by_descriptor(const struct tow_region *region)
{
    return tow_is_storage(region->type) && !region->name;
}

static bool is_live_descriptor(struct tow_range *range, void *unused)
{
    const struct tow_region *region = TOW_CONTAINER(range, struct tow_region, range);
    return !region->dead && goes_by_descriptor(region);
}

/* `file_offset` holds the file's generation and the flags that it was opened with. */
static bool is_same_file(const struct tow_facts *a, const struct tow_facts *b)
{
    return a->file_device == b->file_device && a->file_inode == b->file_inode &&
           a->file_offset == b->file_offset;
}

/* A stub without uses is on its way out of the table. */
static bool is_stub(struct tow_region *region, void *unused)
{
    return region->serial == 0 && region->uses;
}

static bool leave_stub(struct tow_table *table, struct tow_region *region)
{
    tow_block block = tow_region_block(region);
    struct tow_region *stub = tow_table_match(table, region->type, &block, is_stub, NULL);
    if (!stub) {
        if (!(stub = tow_region_create(region->type, &block)))
            return false;
        stub->dead = true;
        tow_table_insert(table, stub);
        tow_ref_put(&stub->ref);
    }
    stub->uses += region->uses;
    region->uses = 0;
    return true;
}

static bool take_out(struct tow_table *table, struct tow_region *old,
                     struct tow_regions *superseded)
{
    if (!tow_regions_push(superseded, old))
        return false;
    if (!leave_stub(table, old)) {
        superseded->count--;
        return false;
    }
    tow_ref_get(&old->ref);
    tow_table_remove(table, old);
    return true;
}

/* The live regions of a descriptor are all of one file, so the first stands for the rest. */
static struct tow_region *find_other_file(const struct tow_ranges *ranges,
                                          const struct tow_region *region)
{
    struct tow_region *first = tow_region_of(tow_ranges_overlapping(
        ranges, region->range.space, 0, UINT64_MAX, is_live_descriptor, NULL));
    return first && !is_same_file(&first->facts, &region->facts) ? first : NULL;
}

/* Moves on to the next place at which a range starts. After the last it goes back to the
 * beginning, and returns false. */
static bool advance(struct tow_round *round, const struct tow_ranges *ranges)
{
    const struct tow_range *next = NULL;
    for (const struct tow_range *node = ranges->root; node;) {
        bool is_later = node->space != round->device ? node->space > round->device
                                                     : node->start > round->offset;
        next = is_later ? node : next;
        node = is_later ? node->left : node->right;
    }
    bool goes_on = next && next->space <= INT_MAX;
    *round = goes_on ? (struct tow_round){next->space, next->start} : (struct tow_round){0};
    return goes_on;
}

static bool is_abandoned(struct tow_range *range, void *unused)
{
    const struct tow_region *region = tow_region_of(range);
    const struct tow_backend *keeper = tow_backends[region->keeper];
    return is_live_descriptor(range, NULL) && keeper->storage.is_abandoned &&
           keeper->storage.is_abandoned(region->keys[keeper->id]);
}

static struct tow_region *find_abandoned(const struct tow_ranges *ranges, struct tow_round at)
{
    return tow_region_of(
        tow_ranges_covering(ranges, at.device, at.offset, at.offset + 1, is_abandoned, NULL));
}

tow_status tow_supersede(struct tow_table *table, struct tow_round *round,
                         const struct tow_region *region, struct tow_regions *superseded)
{
    if (!goes_by_descriptor(region))
        return TOW_OK;
    const struct tow_ranges *ranges = &table->ranges[region->type];
    for (struct tow_region *old; (old = find_other_file(ranges, region));) {
        if (!take_out(table, old, superseded))
            return tow_fail_memory();
    }
    for (int looks = 0; looks < LOOKS && advance(round, ranges); looks++) {
        struct tow_region *old = find_abandoned(ranges, *round);
        if (old && !take_out(table, old, superseded))
            return tow_fail_memory();
    }
    return TOW_OK;
}
