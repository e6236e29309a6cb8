/* Little-endian byte strings. A writer or a reader remembers a failure, so one check at the end is
 * enough. */
#pragma once

#include "base/util.h"

/* Starts zeroed. The owner frees `data`. */
struct tow_writer {
    uint8_t *data;
    size_t size, capacity;
    bool failed;
};

TOW_PRIVATE void tow_put(struct tow_writer *writer, const void *bytes, size_t size);
TOW_PRIVATE void tow_put_u8(struct tow_writer *writer, uint8_t value);
void tow_put_u32(struct tow_writer *writer, uint32_t value);
TOW_PRIVATE void tow_put_u64(struct tow_writer *writer, uint64_t value);

/* Puts formatted text. A zero follows it in the buffer, but is not counted in the size. */
TOW_PRIVATE void tow_put_format(struct tow_writer *writer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Puts a JSON string, which also serves as a Prometheus label's value. Bad UTF-8, and control
 * characters other than the newline, become U+FFFD. */
TOW_PRIVATE void tow_put_quoted(struct tow_writer *writer, const char *text);

/* Overwrites bytes that were put earlier, at `offset`. */
void tow_patch(struct tow_writer *writer, size_t offset, const void *bytes, size_t size);

/* Begins a part that has a u32 length in front. The result is for tow_part_close(). */
size_t tow_part_open(struct tow_writer *writer);

/* Ends that part, and fills its length in. */
void tow_part_close(struct tow_writer *writer, size_t start);

/* Puts the CRC32C of all from offset `start` on, as a u32. */
void tow_put_checksum(struct tow_writer *writer, size_t start, uint32_t seed);

/* Hands the bytes over. If the writer or `status` has failed, it frees them and fails. */
TOW_PRIVATE tow_status tow_writer_finish(struct tow_writer *writer, tow_status status,
                                         tow_bytes *bytes);

struct tow_reader {
    const uint8_t *data;
    size_t size;
    bool failed;
};

static inline struct tow_reader tow_reader_of(const void *data, size_t size)
{
    return (struct tow_reader){.data = data, .size = size};
}

/* Whether everything was read, and nothing more. */
static inline bool tow_reader_done(const struct tow_reader *reader)
{
    return !reader->failed && reader->size == 0;
}

/* Past the end these fail the reader, and give an empty failed part or zeros. */
static inline struct tow_reader tow_get_part(struct tow_reader *reader, uint64_t size)
{
    if (reader->failed || size > reader->size) {
        reader->failed = true;
        return (struct tow_reader){.failed = true};
    }
    struct tow_reader part = tow_reader_of(reader->data, size);
    if (size) {
        reader->data += size;
        reader->size -= size;
    }
    return part;
}

static inline void tow_get(struct tow_reader *reader, void *bytes, size_t size)
{
    struct tow_reader part = tow_get_part(reader, size);
    if (part.size)
        memcpy(bytes, part.data, size);
    else
        memset(bytes, 0, size);
}

static inline uint8_t tow_get_u8(struct tow_reader *reader)
{
    uint8_t value;
    tow_get(reader, &value, sizeof(value));
    return value;
}

static inline uint32_t tow_get_u32(struct tow_reader *reader)
{
    uint32_t value;
    tow_get(reader, &value, sizeof(value));
    return value;
}

static inline uint64_t tow_get_u64(struct tow_reader *reader)
{
    uint64_t value;
    tow_get(reader, &value, sizeof(value));
    return value;
}

/* Whether the unread bytes are exactly `text`. */
bool tow_reader_is(const struct tow_reader *reader, const char *text);

/* CRC32C. Start with 0 and pass each result on. */
uint32_t tow_crc32c(uint32_t crc, const void *bytes, size_t size);

/* Takes a u32 off the reader's end, and says whether that is the CRC32C of the rest. */
bool tow_take_checksum(struct tow_reader *reader, uint32_t seed);

/* Makes room for `need` items in a malloc'd array, which on failure is left as it was. */
TOW_PRIVATE bool tow_grow(void *array_pointer, size_t *capacity, size_t need, size_t item_size);
