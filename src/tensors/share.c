#include "tensors/share.h"

static const char magic[8] = "TOWTENS1";

enum {
    IS_WATCHED = 1 << 0,
    HAS_DOOR = 1 << 1
};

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

static void write_blob(struct tow_writer *out, const tow_bytes *blob)
{
    tow_put_u32(out, (uint32_t)blob->size);
    tow_put(out, blob->data, blob->size);
}

tow_status tow_blob_write(const tow_tensors *set, bool writable, const tow_bytes *door,
                          tow_bytes *blob)
{
    tow_bytes scope;
    tow_status status = tow_scope_export(set->scope, writable ? TOW_SCOPE_WRITABLE : 0, &scope);
    if (status != TOW_OK)
        return status;
    struct tow_writer out = {0};
    tow_put(&out, magic, sizeof(magic));
    tow_put_u8(&out, (set->is_watched ? IS_WATCHED : 0) | (door ? HAS_DOOR : 0));
    write_blob(&out, &scope);
    tow_bytes_free(&scope);
    if (door)
        write_blob(&out, door);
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

static tow_status read_set(struct tow_reader in, tow_scope *beside, struct tow_reader *door,
                           tow_tensors *set)
{
    if (in.size < sizeof(magic) || memcmp(in.data, magic, sizeof(magic)) != 0)
        return tow_fail(TOW_ERR_BAD_DATA, "these bytes are not the blob of a set of tensors");
    if (!tow_take_checksum(&in, 0))
        return damaged("its checksum is wrong");
    tow_get_part(&in, sizeof(magic));
    uint8_t flags = tow_get_u8(&in);
    set->is_watched = flags & IS_WATCHED;
    struct tow_reader scope = tow_get_part(&in, tow_get_u32(&in));
    *door = tow_get_part(&in, flags & HAS_DOOR ? tow_get_u32(&in) : 0);
    tow_status status = TOW_OK;
    for (uint32_t left = tow_get_u32(&in); status == TOW_OK && left; left--)
        status = read_entry(&in, &set->catalog);
    if (status == TOW_OK)
        status =
            tow_reader_done(&in) ? tow_catalog_finish(&set->catalog) : damaged("its size is wrong");
    if (status == TOW_OK)
        status = beside ? tow_scope_visit(set->agent, beside, scope.data, scope.size, &set->scope)
                        : tow_scope_load(set->agent, scope.data, scope.size, &set->scope);
    return status == TOW_OK ? tow_catalog_bind(&set->catalog, set->scope) : status;
}

tow_status tow_blob_read(tow_agent *agent, tow_scope *beside, struct tow_reader blob,
                         struct tow_reader *door, tow_tensors **out)
{
    tow_tensors *set = tow_set_create(agent);
    if (!set)
        return tow_fail_memory();
    set->is_attached = true;
    tow_status status = read_set(blob, beside, door, set);
    if (status == TOW_OK)
        *out = set;
    else
        tow_ref_put(&set->ref);
    return status;
}
