/* Changing and ordering a list's blocks. */
#include "lists/list.h"

#include "base/error.h"

static void adopt(tow_list *list, struct tow_runs *runs)
{
    tow_ref_put(&list->runs->ref);
    list->runs = runs;
}

static tow_status create_runs(size_t capacity, struct tow_runs **runs)
{
    *runs = tow_runs_create();
    tow_status status = *runs ? tow_runs_reserve(*runs, capacity, 0) : tow_fail_memory();
    if (status != TOW_OK && *runs)
        tow_ref_put(&(*runs)->ref);
    return status;
}

static void append_single(struct tow_runs *runs, tow_block block)
{
    tow_runs_append(runs, (struct tow_run){block.address, block.length, 0, block.device, 0, 1});
}

/* Gives each block a run of its own, so that a change to one need not split anything. */
static tow_status flatten(tow_list *list)
{
    if (list->runs->count == list->runs->blocks)
        return tow_list_make_room(list, 0, 0);
    struct tow_runs *flat;
    size_t hint = 0;
    tow_status status = create_runs(list->runs->blocks, &flat);
    for (uint32_t i = 0; status == TOW_OK && i < list->runs->blocks; i++)
        append_single(flat, tow_runs_block(list->runs, i, &hint));
    if (status == TOW_OK)
        adopt(list, flat);
    return status;
}

tow_status tow_list_set(tow_list *list, size_t index, const tow_block *block, const void *metadata,
                        size_t size)
{
    if (!list || !block || (!metadata && size))
        return tow_fail_null();
    tow_list_lock(list);
    tow_status status = tow_list_check_range(list, index, 1);
    if (status == TOW_OK)
        status = flatten(list);
    if (status == TOW_OK)
        status = tow_list_put_metadata(list, index, metadata, size);
    if (status == TOW_OK)
        tow_runs_replace(list->runs, (uint32_t)index, block);
    tow_list_unlock(list);
    return status;
}

tow_status tow_list_remove(tow_list *list, size_t index)
{
    if (!list)
        return tow_fail_null();
    tow_list_lock(list);
    tow_status status = tow_list_check_range(list, index, 1);
    if (status == TOW_OK)
        status = flatten(list);
    if (status == TOW_OK) {
        struct tow_runs *runs = list->runs;
        runs->count = --runs->blocks;
        for (size_t i = index; i < runs->count; i++) {
            runs->at[i] = runs->at[i + 1];
            runs->at[i].first--;
        }
    }
    if (status == TOW_OK && index < list->metadata_count) {
        free(list->metadata[index].data);
        memmove(&list->metadata[index], &list->metadata[index + 1],
                (--list->metadata_count - index) * sizeof(tow_bytes));
    }
    tow_list_unlock(list);
    return status;
}

tow_status tow_list_resize(tow_list *list, size_t count)
{
    if (!list)
        return tow_fail_null();
    tow_list_lock(list);
    size_t more = count > list->runs->blocks ? count - list->runs->blocks : 0;
    tow_status status = tow_list_make_room(list, 1, more);
    struct tow_runs *runs = list->runs;
    if (status == TOW_OK && more) {
        tow_runs_append(runs, (struct tow_run){.count = (uint32_t)more});
    } else if (status == TOW_OK) {
        while (runs->count && runs->at[runs->count - 1].first >= count)
            runs->count--;
        if (runs->count)
            runs->at[runs->count - 1].count = (uint32_t)count - runs->at[runs->count - 1].first;
        runs->blocks = (uint32_t)count;
        tow_list_cut_metadata(list, count);
    }
    tow_list_unlock(list);
    return status;
}

struct entry {
    tow_block block;
    size_t index;
};

static int compare(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return tow_compare({a->block.device, b->block.device}, {a->block.address, b->block.address},
                       {a->block.length, b->block.length}, {a->index, b->index});
}

static struct entry *sorted_entries(const struct tow_runs *runs)
{
    struct entry *entries = calloc((size_t)runs->blocks + 1, sizeof(*entries));
    size_t hint = 0;
    for (uint32_t i = 0; entries && i < runs->blocks; i++)
        entries[i] = (struct entry){tow_runs_block(runs, i, &hint), i};
    if (entries)
        qsort(entries, runs->blocks, sizeof(*entries), compare);
    return entries;
}

tow_status tow_list_sort(tow_list *list)
{
    if (!list)
        return tow_fail_null();
    tow_list_lock(list);
    size_t count = list->runs->blocks;
    struct entry *entries = sorted_entries(list->runs);
    tow_bytes *metadata = list->metadata_count ? calloc(count + 1, sizeof(*metadata)) : NULL;
    struct tow_runs *sorted;
    tow_status status = entries && (metadata || !list->metadata_count) ? create_runs(count, &sorted)
                                                                       : tow_fail_memory();
    for (size_t i = 0; status == TOW_OK && i < count; i++) {
        append_single(sorted, entries[i].block);
        if (metadata)
            metadata[i] = tow_list_metadata_of(list, entries[i].index);
    }
    if (status == TOW_OK)
        adopt(list, sorted);
    if (status == TOW_OK && metadata) {
        free(list->metadata);
        list->metadata = metadata;
        list->metadata_count = list->metadata_capacity = count;
    } else {
        free(metadata);
    }
    tow_list_unlock(list);
    free(entries);
    return status;
}

bool tow_list_is_sorted(const tow_list *list)
{
    if (!list)
        return false;
    struct tow_runs *runs = tow_list_snapshot(list);
    bool sorted = true;
    for (size_t i = 1; sorted && i < runs->count; i++) { /* a run never descends */
        uint32_t first = runs->at[i].first;
        sorted = compare(&(struct entry){tow_run_block(&runs->at[i - 1], first - 1), 0},
                         &(struct entry){tow_run_block(&runs->at[i], first), 0}) <= 0;
    }
    tow_ref_put(&runs->ref);
    return sorted;
}

tow_status tow_list_overlaps(const tow_list *list, bool *overlaps)
{
    if (!list || !overlaps)
        return tow_fail_null();
    struct tow_runs *runs = tow_list_snapshot(list);
    struct entry *entries = sorted_entries(runs);
    const tow_block *last = NULL;
    *overlaps = false;
    for (size_t i = 0; entries && !*overlaps && i < runs->blocks; i++) {
        const tow_block *block = &entries[i].block;
        if (block->length == 0)
            continue;
        *overlaps =
            last && last->device == block->device && block->address - last->address < last->length;
        last = block;
    }
    tow_status status = entries ? TOW_OK : tow_fail_memory();
    free(entries);
    tow_ref_put(&runs->ref);
    return status;
}
