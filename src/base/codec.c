#include "base/codec.h"

#include "base/error.h"

bool tow_grow(void *array_pointer, size_t *capacity, size_t need, size_t item_size)
{
    if (need <= *capacity)
        return true;
    size_t larger = tow_max(tow_max(need, 4), *capacity * 2);
    void *array;
    memcpy(&array, array_pointer, sizeof(array));
    array = reallocarray(array, larger, item_size);
    if (!array)
        return false;
    memcpy(array_pointer, &array, sizeof(array));
    *capacity = larger;
    return true;
}

void tow_put(struct tow_writer *writer, const void *bytes, size_t size)
{
    size_t end;
    if (writer->failed || size == 0)
        return;
    if (__builtin_add_overflow(writer->size, size, &end) ||
        !tow_grow(&writer->data, &writer->capacity, end, 1)) {
        writer->failed = true;
        return;
    }
    memcpy(writer->data + writer->size, bytes, size);
    writer->size = end;
}

void tow_put_u8(struct tow_writer *writer, uint8_t value)
{
    tow_put(writer, &value, sizeof(value));
}

void tow_put_u32(struct tow_writer *writer, uint32_t value)
{
    tow_put(writer, &value, sizeof(value));
}

void tow_put_u64(struct tow_writer *writer, uint64_t value)
{
    tow_put(writer, &value, sizeof(value));
}

void tow_patch(struct tow_writer *writer, size_t offset, const void *bytes, size_t size)
{
    if (!writer->failed)
        memcpy(writer->data + offset, bytes, size);
}

tow_status tow_writer_finish(struct tow_writer *writer, tow_status status, tow_bytes *bytes)
{
    if (status == TOW_OK && !writer->failed) {
        *bytes = (tow_bytes){writer->data, writer->size};
        return TOW_OK;
    }
    free(writer->data);
    return status == TOW_OK ? tow_fail_memory() : status;
}

bool tow_reader_is(const struct tow_reader *reader, const char *text)
{
    return !reader->failed && reader->size == strlen(text) &&
           (reader->size == 0 || memcmp(reader->data, text, reader->size) == 0);
}

size_t tow_part_open(struct tow_writer *writer)
{
    tow_put_u32(writer, 0);
    return writer->size;
}

void tow_part_close(struct tow_writer *writer, size_t start)
{
    uint32_t size = (uint32_t)(writer->size - start);
    tow_patch(writer, start - sizeof(size), &size, sizeof(size));
}

void tow_put_checksum(struct tow_writer *writer, size_t start, uint32_t seed)
{
    if (!writer->failed)
        tow_put_u32(writer, tow_crc32c(seed, writer->data + start, writer->size - start));
}

bool tow_take_checksum(struct tow_reader *reader, uint32_t seed)
{
    struct tow_reader body = tow_get_part(reader, reader->size - sizeof(uint32_t));
    uint32_t checksum = tow_get_u32(reader);
    *reader = body;
    return !body.failed && checksum == tow_crc32c(seed, body.data, body.size);
}
