#include "tensors/catalog.h"

#define REACH_MAX (UINT64_C(1) << 60) /* of an index, and of a tensor's strides over all of it */

static uint64_t magnitude(int64_t stride)
{
    return stride < 0 ? -(uint64_t)stride : (uint64_t)stride;
}

static tow_status check_labels(const tow_tensor *tensor, uint32_t index)
{
    if (!tensor->name || !*tensor->name)
        return tow_fail(TOW_ERR_INVALID, "tensor number %u has no name", index);
    if (strlen(tensor->name) > TOW_NAME_MAX)
        return tow_fail_tensor(TOW_ERR_LIMIT, tensor->name, "has a name of over %d bytes",
                               TOW_NAME_MAX);
    if (!tensor->dtype || !*tensor->dtype || !tensor->item_size)
        return tow_fail_tensor(TOW_ERR_INVALID, tensor->name, "has no dtype, or no item size");
    if (tensor->item_size > TOW_ITEM_BYTES_MAX || strlen(tensor->dtype) > TOW_NAME_MAX)
        return tow_fail_tensor(TOW_ERR_LIMIT, tensor->name,
                               "has items of over %lu bytes, or a dtype of over %d",
                               TOW_ITEM_BYTES_MAX, TOW_NAME_MAX);
    if (tensor->rank > TOW_RANK_MAX)
        return tow_fail_tensor(TOW_ERR_LIMIT, tensor->name, "has over %d dimensions", TOW_RANK_MAX);
    if ((tensor->rank && !tensor->shape) || !tensor->global_shape != !tensor->offset)
        return tow_fail_tensor(TOW_ERR_INVALID, tensor->name,
                               "lacks its shape, or has only one of global_shape and offset");
    return TOW_OK;
}

/* Fills in the four rows of an entry's numbers. */
static tow_status measure(const tow_tensor *tensor, uint64_t *numbers)
{
    size_t rank = tensor->rank;
    bool is_empty = false, too_large = false;
    for (size_t i = 0; i < rank; i++)
        is_empty |= !tensor->shape[i];
    uint64_t bytes = is_empty ? 0 : tensor->item_size, reach = 0;
    for (size_t i = rank; i--;) {
        uint64_t size = tensor->shape[i], offset = tensor->offset ? tensor->offset[i] : 0, span;
        uint64_t global = tensor->global_shape ? tensor->global_shape[i] : size;
        if (size > global || offset > global - size)
            return tow_fail_tensor(TOW_ERR_INVALID, tensor->name,
                                   "has %lu indices from %lu on in dimension %zu, where its global "
                                   "shape has %lu",
                                   size, offset, i, global);
        int64_t stride = is_empty || size == 1 ? 0
                         : tensor->strides     ? tensor->strides[i]
                                               : (int64_t)bytes;
        too_large |= __builtin_mul_overflow(bytes, size, &bytes) || global > REACH_MAX;
        too_large |= __builtin_mul_overflow(magnitude(stride), size, &span);
        too_large |= __builtin_add_overflow(reach, span, &reach);
        numbers[i] = global;
        numbers[rank + i] = offset;
        numbers[2 * rank + i] = size;
        numbers[3 * rank + i] = (uint64_t)stride;
    }
    if (too_large || bytes > TOW_TENSOR_BYTES_MAX || reach > REACH_MAX)
        return tow_fail_tensor(TOW_ERR_LIMIT, tensor->name,
                               "has over 16 TiB, or sizes or strides that overflow");
    return TOW_OK;
}

tow_status tow_catalog_add(struct tow_catalog *catalog, const tow_tensor *tensor)
{
    if (catalog->count == TOW_TENSORS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a set has at most %u tensors", TOW_TENSORS_MAX);
    uint64_t numbers[4 * TOW_RANK_MAX];
    tow_status status = check_labels(tensor, catalog->count);
    if (status != TOW_OK || (status = measure(tensor, numbers)) != TOW_OK)
        return status;
    tow_put(&catalog->texts, tensor->name, strlen(tensor->name) + 1);
    tow_put(&catalog->texts, tensor->dtype, strlen(tensor->dtype) + 1);
    tow_put(&catalog->numbers, numbers, 4 * tensor->rank * sizeof(*numbers));
    if (catalog->texts.failed || catalog->numbers.failed ||
        !tow_grow(&catalog->entries, &catalog->capacity, (size_t)catalog->count + 1,
                  sizeof(*catalog->entries)))
        return tow_fail_memory();
    catalog->entries[catalog->count++] =
        (struct tow_entry){.area = TOW_NO_INDEX,
                           .item_size = (uint32_t)tensor->item_size,
                           .rank = (uint8_t)tensor->rank};
    return TOW_OK;
}

static const char *name_at(const struct tow_catalog *catalog, uint32_t place)
{
    return catalog->entries[catalog->by_name[place]].name;
}

static int compare_names(const void *a, const void *b, void *entries)
{
    const struct tow_entry *at = entries;
    return strcmp(at[*(const uint32_t *)a].name, at[*(const uint32_t *)b].name);
}

tow_status tow_catalog_finish(struct tow_catalog *catalog)
{
    tow_put_u64(&catalog->numbers, 0); /* so that even scalars have some to point at */
    catalog->by_name = reallocarray(NULL, (size_t)catalog->count + 1, sizeof(uint32_t));
    if (!catalog->by_name || catalog->numbers.failed)
        return tow_fail_memory();
    const char *text = (const char *)catalog->texts.data;
    const uint64_t *numbers = (const uint64_t *)catalog->numbers.data;
    for (uint32_t i = 0; i < catalog->count; i++) {
        struct tow_entry *entry = &catalog->entries[i];
        entry->name = text;
        entry->dtype = text + strlen(text) + 1;
        entry->numbers = numbers;
        text = entry->dtype + strlen(entry->dtype) + 1;
        if (i && strcmp(entry->dtype, entry[-1].dtype) == 0) /* that one is in the cache */
            entry->dtype = entry[-1].dtype;
        numbers += (size_t)4 * entry->rank;
        catalog->by_name[i] = i;
    }
    qsort_r(catalog->by_name, catalog->count, sizeof(uint32_t), compare_names, catalog->entries);
    for (uint32_t i = 1; i < catalog->count; i++) {
        if (strcmp(name_at(catalog, i - 1), name_at(catalog, i)) == 0)
            return tow_fail_tensor(TOW_ERR_INVALID, name_at(catalog, i), "is in the set twice");
    }
    return TOW_OK;
}

static void add_repeat(struct tow_footprint *footprint, tow_repeat repeat)
{
    tow_repeat *last =
        footprint->repeat_count ? &footprint->repeats[footprint->repeat_count - 1] : NULL;
    uint64_t inner = footprint->extent;
    footprint->extent += repeat.stride * (repeat.count - 1);
    footprint->may_overlap |= repeat.stride < inner;
    if (repeat.stride < inner || (!last && repeat.stride == inner)) {
        footprint->length = footprint->extent;
        footprint->repeat_count = 0;
    } else if (last && repeat.stride == last->stride * last->count) {
        last->count *= repeat.count;
    } else {
        footprint->repeats[footprint->repeat_count++] = repeat;
    }
}

void tow_entry_footprint(const struct tow_entry *entry, struct tow_footprint *footprint)
{
    footprint->before = footprint->repeat_count = 0;
    footprint->extent = footprint->length = entry->item_size;
    footprint->may_overlap = false;
    tow_repeat sorted[TOW_RANK_MAX];
    size_t count = 0;
    for (size_t i = 0; i < entry->rank; i++) {
        int64_t stride = tow_entry_strides(entry)[i];
        tow_repeat repeat = {magnitude(stride), tow_entry_shape(entry)[i]};
        if (repeat.count == 1)
            continue;
        footprint->before += stride < 0 ? repeat.stride * (repeat.count - 1) : 0;
        size_t at = count++;
        for (; at && sorted[at - 1].stride > repeat.stride; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = repeat;
    }
    for (size_t i = 0; i < count; i++)
        add_repeat(footprint, sorted[i]);
}

static tow_status bind_entry(struct tow_entry *entry, const tow_scope *scope)
{
    tow_area_info area;
    struct tow_footprint footprint;
    tow_entry_footprint(entry, &footprint);
    if (tow_scope_area(scope, entry->area, &area) != TOW_OK || entry->origin != footprint.before ||
        area.block.length != footprint.extent)
        return tow_fail_tensor(TOW_ERR_BAD_DATA, entry->name, "does not fit its memory");
    entry->type = (uint8_t)area.type;
    entry->writable = area.writable;
    entry->touchable = area.touchable;
    entry->may_overlap = footprint.may_overlap;
    return TOW_OK;
}

tow_status tow_catalog_bind(struct tow_catalog *catalog, const tow_scope *scope)
{
    /* By area: its last entry so far, plus 1. There are no more areas than entries. */
    uint32_t *lasts = calloc((size_t)catalog->count + 1, sizeof(*lasts));
    tow_status status = lasts ? TOW_OK : tow_fail_memory();
    for (uint32_t i = 0; status == TOW_OK && i < catalog->count; i++) {
        struct tow_entry *entry = &catalog->entries[i];
        entry->tie = i;
        entry->next_tied = TOW_NO_INDEX;
        if (tow_entry_is_empty(entry)) {
            entry->area = TOW_NO_INDEX;
            continue;
        }
        status = entry->area < catalog->count
                     ? bind_entry(entry, scope)
                     : tow_fail_tensor(TOW_ERR_BAD_DATA, entry->name, "has no memory");
        if (status != TOW_OK)
            break;
        if (lasts[entry->area]) {
            struct tow_entry *last = &catalog->entries[lasts[entry->area] - 1];
            entry->tie = last->tie;
            last->next_tied = i;
            catalog->has_ties = true;
        }
        lasts[entry->area] = i + 1;
    }
    free(lasts);
    return status;
}

void tow_catalog_destroy(struct tow_catalog *catalog)
{
    free(catalog->entries);
    free(catalog->by_name);
    free(catalog->texts.data);
    free(catalog->numbers.data);
}

/* The first place in `by_name` whose name does not come before `name`. */
static uint32_t search(const struct tow_catalog *catalog, const char *name)
{
    uint32_t low = 0, high = catalog->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (strcmp(name_at(catalog, middle), name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint32_t tow_catalog_find(const struct tow_catalog *catalog, const char *name, uint32_t guess)
{
    if (guess < catalog->count && strcmp(catalog->entries[guess].name, name) == 0)
        return guess;
    uint32_t place = search(catalog, name);
    return place < catalog->count && strcmp(name_at(catalog, place), name) == 0
               ? catalog->by_name[place]
               : TOW_NO_INDEX;
}

struct tow_match tow_catalog_match(const struct tow_catalog *catalog, const char *name)
{
    struct tow_match match = {tow_catalog_find(catalog, name, TOW_NO_INDEX)};
    size_t size = strlen(name);
    size -= size && name[size - 1] == '.';
    if (size >= TOW_NAME_MAX)
        return match;
    char bound[TOW_NAME_MAX + 1];
    memcpy(mempcpy(bound, name, size), ".", 2);
    match.next = search(catalog, bound);
    bound[size]++;
    match.end = search(catalog, bound);
    return match;
}

uint32_t tow_match_next(const struct tow_catalog *catalog, struct tow_match *match)
{
    uint32_t exact = match->exact;
    match->exact = TOW_NO_INDEX;
    if (exact != TOW_NO_INDEX || match->next == match->end)
        return exact;
    return catalog->by_name[match->next++];
}
