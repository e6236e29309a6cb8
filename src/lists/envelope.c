#include "lists/envelope.h"

static const char opening[] = "nixlSerDes|";

void tow_envelope_begin(struct tow_writer *writer)
{
    tow_put(writer, opening, strlen(opening));
}

size_t tow_field_open(struct tow_writer *writer, const char *tag)
{
    tow_put(writer, tag, strlen(tag));
    tow_put_u64(writer, 0);
    return writer->size;
}

void tow_field_close(struct tow_writer *writer, size_t start)
{
    uint64_t size = writer->size - start;
    tow_patch(writer, start - sizeof(size), &size, sizeof(size));
    tow_put_u8(writer, '|');
}

void tow_field_put(struct tow_writer *writer, const char *tag, const void *bytes, size_t size)
{
    size_t start = tow_field_open(writer, tag);
    tow_put(writer, bytes, size);
    tow_field_close(writer, start);
}

void tow_field_put_text(struct tow_writer *writer, const char *tag, const char *text)
{
    tow_field_put(writer, tag, text, strlen(text));
}

void tow_field_put_u64(struct tow_writer *writer, const char *tag, uint64_t value)
{
    tow_field_put(writer, tag, &value, sizeof(value));
}

static void expect(struct tow_reader *reader, const char *text)
{
    struct tow_reader part = tow_get_part(reader, strlen(text));
    reader->failed |= !tow_reader_is(&part, text);
}

void tow_envelope_enter(struct tow_reader *reader)
{
    expect(reader, opening);
}

struct tow_reader tow_field_get(struct tow_reader *reader, const char *tag)
{
    expect(reader, tag);
    struct tow_reader field = tow_get_part(reader, tow_get_u64(reader));
    expect(reader, "|");
    return reader->failed ? (struct tow_reader){.failed = true} : field;
}

void tow_field_get_exact(struct tow_reader *reader, const char *tag, void *bytes, size_t size)
{
    struct tow_reader field = tow_field_get(reader, tag);
    tow_get(&field, bytes, size);
    reader->failed |= !tow_reader_done(&field);
}

uint64_t tow_field_get_u64(struct tow_reader *reader, const char *tag)
{
    uint64_t value;
    tow_field_get_exact(reader, tag, &value, sizeof(value));
    return value;
}

void tow_field_expect(struct tow_reader *reader, const char *tag, const char *text)
{
    struct tow_reader field = tow_field_get(reader, tag);
    reader->failed |= !tow_reader_is(&field, text);
}
