#include "tensors/checkpoint/json.h"

#include <jansson.h>

/* `what` is "header" or "index". A zero is let pass, since free text in the metadata may have one.
 */
static tow_status parse(const char *what, const char *text, size_t size, json_t **root)
{
    json_error_t error = {0};
    *root = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (json_is_object(*root))
        return TOW_OK;
    if (*root)
        return tow_fail(TOW_ERR_BAD_DATA, "its %s is not a JSON object", what);
    if (!*error.text) /* jansson gives no reason for a failed allocation */
        return tow_fail_memory();
    return tow_fail(TOW_ERR_BAD_DATA, "its %s is not valid JSON, at byte %d: %s", what,
                    error.position, error.text);
}

static tow_status check_count(const json_t *tensors)
{
    if (json_object_size(tensors) <= TOW_TENSORS_MAX)
        return TOW_OK;
    return tow_fail(TOW_ERR_LIMIT, "it lists over %u tensors", TOW_TENSORS_MAX);
}

/* NULL unless the value is a string with no zero in it. */
static const char *text_of(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

/* Whether the value is an array of exactly `count` integers that are not negative. */
static bool read_numbers(const json_t *array, uint64_t *numbers, size_t count)
{
    bool good = json_is_array(array) && json_array_size(array) == count;
    for (size_t i = 0; good && i < count; i++) {
        const json_t *number = json_array_get(array, i);
        good = json_is_integer(number) && json_integer_value(number) >= 0;
        numbers[i] = (uint64_t)json_integer_value(number);
    }
    return good;
}

static tow_status read_record(const char *name, const json_t *value, struct tow_record *record)
{
    const char *code = text_of(json_object_get(value, "dtype"));
    const json_t *shape = json_object_get(value, "shape");
    uint64_t offsets[2];
    if (!code)
        return tow_fail_record(TOW_ERR_BAD_DATA, name, "has no dtype");
    if ((record->rank = json_array_size(shape)) > TOW_RANK_MAX)
        return tow_fail_record(TOW_ERR_LIMIT, name, "has over %d dimensions", TOW_RANK_MAX);
    if (!read_numbers(shape, record->shape, record->rank))
        return tow_fail_record(TOW_ERR_BAD_DATA, name, "has no shape of whole numbers from 0 up");
    if (!read_numbers(json_object_get(value, "data_offsets"), offsets, 2))
        return tow_fail_record(TOW_ERR_BAD_DATA, name,
                               "has no data_offsets of two whole numbers from 0 up");
    tow_text_copy(record->code, sizeof(record->code), code);
    record->begin = offsets[0];
    record->end = offsets[1];
    return (record->name = strdup(name)) ? TOW_OK : tow_fail_memory();
}

tow_status tow_json_read_header(const char *text, size_t size, struct tow_header *header)
{
    json_t *root;
    tow_status status = parse("header", text, size, &root);
    if (status == TOW_OK) {
        json_object_del(root, "__metadata__");
        status = check_count(root);
    }
    if (status == TOW_OK && !(header->at = calloc(json_object_size(root) + 1, sizeof(*header->at))))
        status = tow_fail_memory();
    for (void *at = json_object_iter(root); status == TOW_OK && at;
         at = json_object_iter_next(root, at))
        status = read_record(json_object_iter_key(at), json_object_iter_value(at),
                             &header->at[header->count++]);
    json_decref(root);
    return status;
}

static tow_status read_listing(const char *name, const json_t *value, struct tow_listing *listing)
{
    const char *file = text_of(value);
    if (!file)
        return tow_fail_record(TOW_ERR_BAD_DATA, name, "has no file name");
    *listing = (struct tow_listing){strdup(name), strdup(file)};
    return listing->name && listing->file ? TOW_OK : tow_fail_memory();
}

tow_status tow_json_read_index(const char *text, size_t size, struct tow_index *index)
{
    json_t *root;
    tow_status status = parse("index", text, size, &root);
    json_t *map = json_object_get(root, "weight_map");
    if (status == TOW_OK)
        status = json_is_object(map)
                     ? check_count(map)
                     : tow_fail(TOW_ERR_BAD_DATA, "it has no \"weight_map\", so it is no index");
    if (status == TOW_OK && !(index->at = calloc(json_object_size(map) + 1, sizeof(*index->at))))
        status = tow_fail_memory();
    for (void *at = json_object_iter(map); status == TOW_OK && at;
         at = json_object_iter_next(map, at))
        status = read_listing(json_object_iter_key(at), json_object_iter_value(at),
                              &index->at[index->count++]);
    json_decref(root);
    return status;
}
