#include "tensors/own.h"

struct views {
    const tow_tensor *tensors;
    const struct tow_entry *entries;
};

/* 0 for two entries that are the same view of the same memory. */
static int compare_views(const struct views *views, uint32_t a, uint32_t b)
{
    const tow_tensor *one = &views->tensors[a], *other = &views->tensors[b];
    int order = tow_compare({(uintptr_t)one->data, (uintptr_t)other->data},
                            {one->type, other->type}, {one->rank, other->rank},
                            {one->item_size, other->item_size}, {one->read_only, other->read_only});
    order = order ? order : strcmp(one->dtype, other->dtype);
    return order ? order
                 : memcmp(views->entries[a].numbers, views->entries[b].numbers,
                          4 * one->rank * sizeof(uint64_t));
}

static int compare_indices(const void *a, const void *b, void *views)
{
    uint32_t one = *(const uint32_t *)a, other = *(const uint32_t *)b;
    int order = compare_views(views, one, other);
    return order ? order : tow_compare({one, other});
}

static tow_status find_ties(struct tow_catalog *catalog, const tow_tensor *tensors)
{
    uint32_t *sorted = reallocarray(NULL, (size_t)catalog->count + 1, sizeof(*sorted));
    if (!sorted)
        return tow_fail_memory();
    struct views views = {tensors, catalog->entries};
    for (uint32_t i = 0; i < catalog->count; i++)
        sorted[i] = i;
    qsort_r(sorted, catalog->count, sizeof(*sorted), compare_indices, &views);
    for (uint32_t i = 0; i < catalog->count; i++) {
        bool is_tied = i && compare_views(&views, sorted[i - 1], sorted[i]) == 0;
        catalog->entries[sorted[i]].tie = is_tied ? catalog->entries[sorted[i - 1]].tie : sorted[i];
    }
    free(sorted);
    return TOW_OK;
}

/* Gives each entry its area. `repeats` has room for as many as all have dimensions. Returns the
 * number of areas. */
static uint32_t lay_out(struct tow_catalog *catalog, const tow_tensor *tensors, tow_area *areas,
                        tow_repeat *repeats)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < catalog->count; i++) {
        struct tow_entry *entry = &catalog->entries[i];
        if (tow_entry_is_empty(entry))
            continue;
        struct tow_footprint footprint;
        tow_entry_footprint(entry, &footprint);
        entry->origin = footprint.before;
        entry->area = entry->tie == i ? count : catalog->entries[entry->tie].area;
        if (entry->tie != i)
            continue;
        const tow_tensor *tensor = &tensors[i];
        areas[count++] = (tow_area){
            tensor->type,
            {(uintptr_t)tensor->data - footprint.before, footprint.length, tensor->device},
            memcpy(repeats, footprint.repeats, footprint.repeat_count * sizeof(*repeats)),
            footprint.repeat_count,
            tensor->read_only};
        repeats += footprint.repeat_count;
    }
    return count;
}

/* Answers the question that set.h describes. */
static bool are_current(void *arg, const void *question, size_t size)
{
    const tow_tensors *set = arg;
    for (struct tow_reader in = tow_reader_of(question, size); in.size >= sizeof(uint32_t);) {
        uint32_t index = tow_get_u32(&in);
        if (index == TOW_IF_UNPUBLISHED
                ? set->is_published
                : index >= set->catalog.count ||
                      (set->is_replaced && set->is_replaced(set->arg, index)))
            return false;
    }
    return true;
}

static tow_status blame(const struct tow_catalog *catalog, size_t area, tow_status status)
{
    for (uint32_t i = 0; i < catalog->count; i++) {
        if (catalog->entries[i].area == area)
            return tow_fail_tensor(status, catalog->entries[i].name, "cannot be registered: %s",
                                   tow_last_error());
    }
    return status;
}

static tow_status open_scope(tow_tensors *set, const tow_tensor *tensors, bool adopt)
{
    struct tow_catalog *catalog = &set->catalog;
    tow_area *areas = reallocarray(NULL, (size_t)catalog->count + 1, sizeof(*areas));
    tow_repeat *repeats = malloc(catalog->numbers.size);
    size_t culprit = SIZE_MAX;
    tow_status status = areas && repeats ? TOW_OK : tow_fail_memory();
    if (status == TOW_OK)
        status = tow_scope_create(
            set->agent, areas, lay_out(catalog, tensors, areas, repeats),
            &(tow_scope_options){sizeof(tow_scope_options), adopt, are_current, set}, &culprit,
            &set->scope);
    free(areas);
    free(repeats);
    return status == TOW_OK ? tow_catalog_bind(catalog, set->scope)
                            : blame(catalog, culprit, status);
}

tow_status tow_own_create(tow_agent *agent, const tow_tensor *tensors, size_t count,
                          const tow_tensors_options *options, tow_tensors **out)
{
    static const tow_tensors_options defaults = {sizeof(defaults)};
    options = options ? options : &defaults;
    if (options->size < sizeof(*options))
        return tow_fail(TOW_ERR_INVALID, "set options.size to sizeof(tow_tensors_options) first");
    tow_tensors *set = tow_set_create(agent);
    if (!set)
        return tow_fail_memory();
    set->is_replaced = options->is_replaced;
    set->is_watched = options->is_replaced != NULL;
    set->arg = options->arg;
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        status = tow_catalog_add(&set->catalog, &tensors[i]);
    if (status == TOW_OK)
        status = tow_catalog_finish(&set->catalog);
    if (status == TOW_OK)
        status = find_ties(&set->catalog, tensors);
    if (status == TOW_OK)
        status = open_scope(set, tensors, options->adopt);
    if (status == TOW_OK)
        *out = set;
    else
        tow_ref_put(&set->ref);
    return status;
}
