/* The blob of a set, which docs/formats.md describes: writing it, and attaching to one. */
#include "tensors/set.h"

static const char magic[8] = "TOWTENS1";

static void write_text(struct tow_writer *out, const char *text)
{
    size_t start = tow_part_open(out);
    tow_put(out, text, strlen(text) + 1);
    tow_part_close(out, start);
}

static void write_entry(const struct tow_entry *entry, struct tow_writer *out)
{
    write_text(out, entry->name);
    write_text(out, entry->dtype);
    tow_put_u32(out, entry->item_size);
    tow_put_u32(out, entry->area);
    tow_put_u64(out, entry->origin);
    tow_put_u8(out, entry->rank);
    tow_put(out, entry->numbers, sizeof(uint64_t) * 4 * entry->rank);
}

/* Under the set's lock, which keeps it from being closed while its owner is asked. */
static tow_status check_shareable(const tow_tensors *set)
{
    tow_status status =
        set->is_closed ? tow_fail(TOW_ERR_CLOSED, "the set of tensors is closed") : TOW_OK;
    for (uint32_t i = 0; status == TOW_OK && i < set->catalog.count; i++)
        status = tow_set_check_current(set, i);
    return status;
}

tow_status tow_tensors_share(tow_tensors *set, unsigned flags, tow_bytes *blob)
{
    if (!set || !blob)
        return tow_fail_null();
    if (flags & ~(unsigned)TOW_SHARE_WRITABLE)
        return tow_fail(TOW_ERR_INVALID, "unknown share flags %#x", flags);
    if (set->is_attached)
        return tow_fail(TOW_ERR_INVALID, "only their own agent shares tensors");
    tow_status status = tow_set_check_process(set);
    if (status != TOW_OK)
        return status;
    pthread_mutex_lock(&set->lock);
    status = check_shareable(set);
    pthread_mutex_unlock(&set->lock);
    tow_bytes scope;
    if (status != TOW_OK ||
        (status = tow_scope_export(set->scope, flags ? TOW_SCOPE_WRITABLE : 0, &scope)) != TOW_OK)
        return status;
    struct tow_writer out = {0};
    tow_put(&out, magic, sizeof(magic));
    tow_put_u8(&out, set->is_watched);
    tow_put_u32(&out, (uint32_t)scope.size);
    tow_put(&out, scope.data, scope.size);
    tow_bytes_free(&scope);
    tow_put_u32(&out, set->catalog.count);
    for (uint32_t i = 0; i < set->catalog.count; i++)
        write_entry(&set->catalog.entries[i], &out);
    tow_put_checksum(&out, 0, 0);
    return tow_writer_finish(&out, TOW_OK, blob);
}

static tow_status damaged(const char *what)
{
    return tow_fail(TOW_ERR_BAD_DATA, "the blob of tensors is damaged: %s", what);
}

static const char *read_text(struct tow_reader *in)
{
    struct tow_reader text = tow_get_part(in, tow_get_u32(in));
    in->failed |= !text.size || text.data[text.size - 1];
    return (const char *)text.data;
}

static tow_status read_entry(struct tow_reader *in, struct tow_catalog *catalog)
{
    uint64_t numbers[4 * TOW_RANK_MAX];
    tow_tensor tensor = {.name = read_text(in)};
    tensor.dtype = read_text(in);
    tensor.item_size = tow_get_u32(in);
    uint32_t area = tow_get_u32(in);
    uint64_t origin = tow_get_u64(in);
    size_t rank = tensor.rank = tow_get_u8(in);
    if (rank <= TOW_RANK_MAX)
        tow_get(in, numbers, 4 * rank * sizeof(*numbers));
    if (in->failed || rank > TOW_RANK_MAX)
        return damaged("a tensor is malformed");
    tensor.global_shape = numbers;
    tensor.offset = numbers + rank;
    tensor.shape = numbers + 2 * rank;
    tensor.strides = (const int64_t *)numbers + 3 * rank;
    tow_status status = tow_catalog_add(catalog, &tensor);
    if (status == TOW_OK) {
        catalog->entries[catalog->count - 1].area = area;
        catalog->entries[catalog->count - 1].origin = origin;
    }
    return status;
}

static tow_status read_set(struct tow_reader in, tow_tensors *set)
{
    if (in.size < sizeof(magic) || memcmp(in.data, magic, sizeof(magic)) != 0)
        return tow_fail(TOW_ERR_BAD_DATA, "these bytes are not the blob of a set of tensors");
    if (!tow_take_checksum(&in, 0))
        return damaged("its checksum is wrong");
    tow_get_part(&in, sizeof(magic));
    set->is_watched = tow_get_u8(&in);
    struct tow_reader scope = tow_get_part(&in, tow_get_u32(&in));
    tow_status status = TOW_OK;
    for (uint32_t left = tow_get_u32(&in); status == TOW_OK && left; left--)
        status = read_entry(&in, &set->catalog);
    if (status == TOW_OK)
        status =
            tow_reader_done(&in) ? tow_catalog_finish(&set->catalog) : damaged("its size is wrong");
    if (status == TOW_OK)
        status = tow_scope_load(set->agent, scope.data, scope.size, &set->scope);
    return status == TOW_OK ? tow_catalog_bind(&set->catalog, set->scope) : status;
}

tow_status tow_tensors_attach(tow_agent *agent, const void *blob, size_t size, tow_tensors **out)
{
    if (!agent || !blob || !out)
        return tow_fail_null();
    tow_tensors *set = tow_set_create(agent);
    if (!set)
        return tow_fail_memory();
    set->is_attached = true;
    tow_status status = read_set(tow_reader_of(blob, size), set);
    if (status == TOW_OK)
        *out = set;
    else
        tow_ref_put(&set->ref);
    return status;
}
