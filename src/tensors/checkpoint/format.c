#include "tensors/checkpoint/format.h"

/* An item is `packed` elements along the last dimension, as torch has them. */
static const struct dtype {
    const char *code, *name;
    uint8_t item_size, packed;
} dtypes[] = {
    {"BF16", "bfloat16", 2, 1},
    {"F16", "float16", 2, 1},
    {"F32", "float32", 4, 1},
    {"F64", "float64", 8, 1},
    {"F8_E4M3", "float8_e4m3fn", 1, 1},
    {"F8_E4M3FNUZ", "float8_e4m3fnuz", 1, 1},
    {"F8_E5M2", "float8_e5m2", 1, 1},
    {"F8_E5M2FNUZ", "float8_e5m2fnuz", 1, 1},
    {"F8_E8M0", "float8_e8m0fnu", 1, 1},
    {"F4", "float4_e2m1fn_x2", 1, 2},
    {"C64", "complex64", 8, 1},
    {"BOOL", "bool", 1, 1},
    {"I8", "int8", 1, 1},
    {"I16", "int16", 2, 1},
    {"I32", "int32", 4, 1},
    {"I64", "int64", 8, 1},
    {"U8", "uint8", 1, 1},
    {"U16", "uint16", 2, 1},
    {"U32", "uint32", 4, 1},
    {"U64", "uint64", 8, 1},
};

static bool starts_with(const char *bytes, uint64_t size, const char *start)
{
    return size >= strlen(start) && memcmp(bytes, start, strlen(start)) == 0;
}

/* What is often found in place of a checkpoint's file, or NULL. */
static const char *impostor(const char *head, uint64_t size)
{
    static const char *const known[][2] = {
        {"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"},
        {"PK\3\4", "a ZIP archive, such as torch.save() writes"},
        {"GGUF", "a GGUF file"},
        {"<!", "a web page, as a failed download leaves"},
        {"<html", "a web page, as a failed download leaves"},
        {"<?xml", "an XML document, as a failed download leaves"},
    };
    for (size_t i = 0; i < TOW_COUNT(known); i++) {
        if (starts_with(head, size, known[i][0]))
            return known[i][1];
    }
    return NULL;
}

tow_status tow_header_measure(const char *head, uint64_t file_size, uint64_t *data_start)
{
    uint64_t length;
    if (file_size < sizeof(length))
        return tow_fail(TOW_ERR_BAD_DATA, "it has only %lu bytes, and so no header", file_size);
    memcpy(&length, head, sizeof(length));
    if (length > TOW_CHECKPOINT_JSON_MAX) {
        const char *what = impostor(head, file_size);
        if (what)
            return tow_fail(TOW_ERR_BAD_DATA, "it is not in the safetensors format, but %s", what);
        return tow_fail(TOW_ERR_LIMIT,
                        "its header claims %lu bytes, and the limit is %d; it may be damaged, or "
                        "not in the safetensors format",
                        length, TOW_CHECKPOINT_JSON_MAX);
    }
    if ((*data_start = sizeof(length) + length) > file_size)
        return tow_fail(TOW_ERR_BAD_DATA,
                        "it is truncated: its header claims %lu bytes, and only %lu follow", length,
                        file_size - sizeof(length));
    return TOW_OK;
}

static tow_status take_dtype(struct tow_record *record)
{
    const struct dtype *dtype = dtypes;
    while (dtype < dtypes + TOW_COUNT(dtypes) && strcmp(dtype->code, record->code) != 0)
        dtype++;
    if (dtype == dtypes + TOW_COUNT(dtypes))
        return tow_fail_record(TOW_ERR_UNSUPPORTED, record->name,
                               "has the dtype \"%s\", which Towline does not know", record->code);
    record->dtype = dtype->name;
    record->item_size = dtype->item_size;
    if (dtype->packed == 1)
        return TOW_OK;
    if (!record->rank || record->shape[record->rank - 1] % dtype->packed)
        return tow_fail_record(TOW_ERR_UNSUPPORTED, record->name,
                               "is %s, and its rows do not fill whole bytes", record->code);
    record->shape[record->rank - 1] /= dtype->packed;
    return TOW_OK;
}

static tow_status check_size(const struct tow_record *record)
{
    uint64_t bytes = record->item_size;
    bool overflows = false;
    for (size_t i = 0; i < record->rank; i++)
        overflows |= __builtin_mul_overflow(bytes, record->shape[i], &bytes);
    if (overflows)
        return tow_fail_record(TOW_ERR_BAD_DATA, record->name, "has a shape that overflows");
    if (record->end < record->begin || record->end - record->begin != bytes)
        return tow_fail_record(TOW_ERR_BAD_DATA, record->name,
                               "needs %lu bytes for its shape and dtype, but has the offsets %lu "
                               "to %lu",
                               bytes, record->begin, record->end);
    return TOW_OK;
}

static int by_offsets(const void *a, const void *b)
{
    const struct tow_record *one = a, *other = b;
    int order = tow_compare({one->begin, other->begin}, {one->end, other->end});
    return order ? order : strcmp(one->name, other->name);
}

/* The sorted tensors must have each byte after the header exactly once. */
static tow_status check_layout(const struct tow_header *header, uint64_t data_size)
{
    uint64_t end = 0;
    for (size_t i = 0; i < header->count; i++) {
        const struct tow_record *record = &header->at[i];
        if (record->begin < end)
            return tow_fail_record(TOW_ERR_BAD_DATA, record->name, "overlaps \"%.120s\"",
                                   record[-1].name);
        if (record->begin > end)
            return tow_fail_record(TOW_ERR_BAD_DATA, record->name,
                                   "follows a gap of %lu bytes that belong to no tensor",
                                   record->begin - end);
        end = record->end;
    }
    if (end > data_size)
        return tow_fail(TOW_ERR_BAD_DATA,
                        "it is truncated: its tensors have %lu bytes, and only %lu follow the "
                        "header",
                        end, data_size);
    if (end < data_size)
        return tow_fail(TOW_ERR_BAD_DATA, "it ends in %lu bytes that belong to no tensor",
                        data_size - end);
    return TOW_OK;
}

tow_status tow_header_read(const char *bytes, uint64_t data_start, uint64_t file_size,
                           struct tow_header *header)
{
    tow_status status =
        tow_json_read_header(bytes + sizeof(uint64_t), data_start - sizeof(uint64_t), header);
    for (size_t i = 0; status == TOW_OK && i < header->count; i++) {
        if ((status = take_dtype(&header->at[i])) == TOW_OK)
            status = check_size(&header->at[i]);
    }
    if (status != TOW_OK)
        return status;
    qsort(header->at, header->count, sizeof(*header->at), by_offsets);
    return check_layout(header, file_size - data_start);
}

void tow_header_destroy(struct tow_header *header)
{
    for (size_t i = 0; i < header->count; i++)
        free(header->at[i].name);
    free(header->at);
}

static bool stays_inside(const char *file)
{
    bool stays = *file && *file != '/';
    for (const char *part = file; stays && *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        stays = length != 2 || memcmp(part, "..", 2) != 0;
        part += length;
    }
    return stays;
}

static int by_file(const void *a, const void *b)
{
    const struct tow_listing *one = a, *other = b;
    int order = strcmp(one->file, other->file);
    return order ? order : strcmp(one->name, other->name);
}

tow_status tow_index_read(const char *text, size_t size, struct tow_index *index)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const char *what = impostor(text, size);
    if (what)
        return tow_fail(TOW_ERR_BAD_DATA, "it is no index, but %s", what);
    if (starts_with(text, size, "\xff\xfe") || starts_with(text, size, "\xfe\xff"))
        return tow_fail(TOW_ERR_BAD_DATA, "it is in UTF-16; save it as UTF-8");
    size_t skip = starts_with(text, size, byte_order_mark) ? strlen(byte_order_mark) : 0;
    tow_status status = tow_json_read_index(text + skip, size - skip, index);
    for (size_t i = 0; status == TOW_OK && i < index->count; i++) {
        if (!stays_inside(index->at[i].file))
            status = tow_fail_record(TOW_ERR_BAD_DATA, index->at[i].name,
                                     "is in \"%.120s\", which is no file of the index's directory",
                                     index->at[i].file);
    }
    if (status == TOW_OK)
        qsort(index->at, index->count, sizeof(*index->at), by_file);
    return status;
}

void tow_index_destroy(struct tow_index *index)
{
    for (size_t i = 0; i < index->count; i++) {
        free(index->at[i].name);
        free(index->at[i].file);
    }
    free(index->at);
}
