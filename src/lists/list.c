#include "lists/list.h"

#include "base/codec.h"
#include "base/error.h"

/* Never changed or freed, since it keeps a reference to itself. */
static struct tow_runs no_runs = {.ref = {1}, .low = UINT64_MAX, .shortest = UINT64_MAX};

static struct tow_runs *empty_runs(void)
{
    tow_ref_get(&no_runs.ref);
    return &no_runs;
}

tow_status tow_list_create(tow_memory type, tow_list **out)
{
    if (!out)
        return tow_fail_null();
    if ((unsigned)type > TOW_MEM_FILE)
        return tow_fail(TOW_ERR_INVALID, "%d is not a memory type", (int)type);
    tow_list *list = calloc(1, sizeof(*list));
    if (!list)
        return tow_fail_memory();
    pthread_mutex_init(&list->lock, NULL);
    list->type = type;
    list->runs = empty_runs();
    *out = list;
    return TOW_OK;
}

void tow_list_cut_metadata(tow_list *list, size_t count)
{
    while (list->metadata_count > count)
        free(list->metadata[--list->metadata_count].data);
}

void tow_list_destroy(tow_list *list)
{
    if (!list)
        return;
    tow_list_cut_metadata(list, 0);
    free(list->metadata);
    tow_ref_put(&list->runs->ref);
    pthread_mutex_destroy(&list->lock);
    free(list);
}

tow_status tow_list_make_room(tow_list *list, size_t runs, uint64_t blocks)
{
    if (list->runs->ref.count > 1) {
        struct tow_runs *copy = tow_runs_clone(list->runs);
        if (!copy)
            return tow_fail_memory();
        tow_ref_put(&list->runs->ref);
        list->runs = copy;
    }
    const struct tow_runs *own = list->runs;
    bool has_room = runs <= own->capacity - own->count && blocks <= TOW_BLOCKS_MAX - own->blocks;
    return has_room ? TOW_OK : tow_runs_reserve(list->runs, runs, blocks);
}

tow_status tow_list_add(tow_list *list, uint64_t address, uint64_t length, uint64_t device)
{
    return tow_list_add_blocks(list, &(tow_block){address, length, device}, 1);
}

tow_status tow_list_add_blocks(tow_list *list, const tow_block *blocks, size_t count)
{
    if (!list || (!blocks && count))
        return tow_fail_null();
    tow_list_lock(list);
    tow_status status = tow_list_make_room(list, 0, count);
    if (status == TOW_OK)
        status = tow_runs_add(list->runs, blocks, count);
    tow_list_unlock(list);
    return status;
}

tow_status tow_list_add_stride(tow_list *list, uint64_t address, uint64_t length, uint64_t device,
                               uint64_t stride, uint64_t count)
{
    if (!list)
        return tow_fail_null();
    if (count == 0)
        return TOW_OK;
    uint64_t last;
    if (__builtin_mul_overflow(stride, count - 1, &last) ||
        __builtin_add_overflow(address, last, &last))
        return tow_fail(TOW_ERR_INVALID, "%lu blocks, %lu bytes apart from %#lx, overflow", count,
                        stride, address);
    tow_list_lock(list);
    tow_status status = tow_list_make_room(list, 1, count);
    if (status == TOW_OK)
        tow_runs_append(list->runs,
                        (struct tow_run){address, length, stride, device, 0, (uint32_t)count});
    tow_list_unlock(list);
    return status;
}

void tow_list_clear(tow_list *list)
{
    if (!list)
        return;
    tow_list_lock(list);
    tow_list_cut_metadata(list, 0);
    tow_ref_put(&list->runs->ref);
    list->runs = empty_runs();
    tow_list_unlock(list);
}

tow_memory tow_list_type(const tow_list *list)
{
    return list ? list->type : TOW_MEM_HOST;
}

size_t tow_list_count(const tow_list *list)
{
    if (!list)
        return 0;
    tow_list_lock(list);
    size_t count = list->runs->blocks;
    tow_list_unlock(list);
    return count;
}

tow_status tow_list_check_range(const tow_list *list, size_t first, size_t count)
{
    size_t total = list->runs->blocks;
    if (first <= total && count <= total - first)
        return TOW_OK;
    return tow_fail(TOW_ERR_INVALID, "index %zd is out of range for a list of %zu blocks",
                    (size_t)tow_max(first, total), total);
}

static bool copy_bytes(const void *data, size_t size, tow_bytes *copy)
{
    *copy = (tow_bytes){size ? malloc(size) : NULL, size};
    if (size && copy->data)
        memcpy(copy->data, data, size);
    return copy->data || !size;
}

tow_status tow_list_put_metadata(tow_list *list, size_t index, const void *data, size_t size)
{
    if (!size && index >= list->metadata_count)
        return TOW_OK;
    tow_bytes copy;
    if (!tow_grow(&list->metadata, &list->metadata_capacity, index + 1, sizeof(tow_bytes)) ||
        !copy_bytes(data, size, &copy))
        return tow_fail_memory();
    while (list->metadata_count <= index)
        list->metadata[list->metadata_count++] = (tow_bytes){0};
    free(list->metadata[index].data);
    list->metadata[index] = copy;
    return TOW_OK;
}

tow_status tow_list_add_described(tow_list *list, const tow_block *block, const void *metadata,
                                  size_t size)
{
    if (!list || !block || (!metadata && size))
        return tow_fail_null();
    tow_list_lock(list);
    tow_status status = tow_list_make_room(list, 1, 1);
    if (status == TOW_OK && size)
        status = tow_list_put_metadata(list, list->runs->blocks, metadata, size);
    if (status == TOW_OK)
        status = tow_runs_add(list->runs, block, 1);
    tow_list_unlock(list);
    return status;
}

tow_status tow_list_get_metadata(const tow_list *list, size_t index, tow_bytes *metadata)
{
    if (!list || !metadata)
        return tow_fail_null();
    tow_list_lock(list);
    tow_bytes stored = tow_list_metadata_of(list, index);
    tow_status status = tow_list_check_range(list, index, 1);
    if (status == TOW_OK && !copy_bytes(stored.data, stored.size, metadata))
        status = tow_fail_memory();
    tow_list_unlock(list);
    return status;
}

tow_status tow_list_copy(const tow_list *list, tow_list_form form, tow_list **copy)
{
    if (!list)
        return tow_fail_null();
    tow_status status = tow_list_create(list->type, copy);
    if (status != TOW_OK)
        return status;
    tow_list_lock(list);
    tow_ref_put(&(*copy)->runs->ref);
    tow_ref_get(&list->runs->ref);
    (*copy)->runs = list->runs;
    for (size_t i = 0;
         status == TOW_OK && form == TOW_LIST_REGISTRATION && i < list->metadata_count; i++)
        status = tow_list_put_metadata(*copy, i, list->metadata[i].data, list->metadata[i].size);
    tow_list_unlock(list);
    if (status != TOW_OK)
        tow_list_destroy(*copy);
    return status;
}

tow_status tow_list_get(const tow_list *list, size_t first, size_t count, tow_block *blocks)
{
    if (!list || (!blocks && count))
        return tow_fail_null();
    tow_list_lock(list);
    size_t hint = 0;
    tow_status status = tow_list_check_range(list, first, count);
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        blocks[i] = tow_runs_block(list->runs, (uint32_t)(first + i), &hint);
    tow_list_unlock(list);
    return status;
}

struct tow_runs *tow_list_snapshot(const tow_list *list)
{
    tow_list_lock(list);
    struct tow_runs *runs = list->runs;
    tow_ref_get(&runs->ref);
    tow_list_unlock(list);
    return runs;
}

void tow_description_release(struct tow_description *description)
{
    for (size_t i = 0; description->names && i < description->runs->blocks; i++)
        free(description->names[i]);
    free(description->names);
    tow_ref_put(&description->runs->ref);
}

static tow_status copy_names(const tow_list *list, struct tow_description *description)
{
    size_t count = list->runs->blocks;
    if (count > TOW_REGIONS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a list names at most %u files or objects", TOW_REGIONS_MAX);
    description->names = calloc(count + 1, sizeof(char *));
    for (size_t i = 0; i < count; i++) {
        tow_bytes name = tow_list_metadata_of(list, i);
        if (name.size && strnlen(name.data, name.size) < name.size - 1)
            return tow_fail(TOW_ERR_INVALID, "the path or key of block %zu holds a zero byte", i);
        if (!description->names ||
            !(description->names[i] = strndup(name.size ? name.data : "", name.size)))
            return tow_fail_memory();
    }
    return TOW_OK;
}

tow_status tow_list_describe(const tow_list *list, struct tow_description *description)
{
    tow_list_lock(list);
    *description = (struct tow_description){.runs = list->runs};
    tow_ref_get(&list->runs->ref);
    tow_status status = tow_is_storage(list->type) ? copy_names(list, description) : TOW_OK;
    tow_list_unlock(list);
    if (status != TOW_OK)
        tow_description_release(description);
    return status;
}

void tow_bytes_free(tow_bytes *bytes)
{
    if (!bytes)
        return;
    free(bytes->data);
    *bytes = (tow_bytes){0};
}
