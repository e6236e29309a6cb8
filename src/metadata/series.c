#include "metadata/series.h"

enum {
    GROUP = 8
};

/* Past the end of the last record, every byte differs. */
static void put_group(struct tow_writer *out, const struct tow_writer *record,
                      const struct tow_writer *last, size_t start)
{
    uint8_t group[1 + GROUP] = {0};
    size_t size = 1;
    for (size_t at = start; at < tow_min(start + GROUP, record->size); at++) {
        if (at < last->size && record->data[at] == last->data[at])
            continue;
        group[0] |= (uint8_t)(1u << (at - start));
        group[size++] = record->data[at];
    }
    tow_put(out, group, size);
}

void tow_series_put(struct tow_writer *out, struct tow_writer *record, struct tow_writer *last)
{
    out->failed |= record->failed || record->size > UINT16_MAX;
    tow_put(out, &(uint16_t){(uint16_t)record->size}, sizeof(uint16_t));
    for (size_t start = 0; start < record->size; start += GROUP)
        put_group(out, record, last, start);
    struct tow_writer spare = *last;
    *last = *record;
    *record = spare;
    record->size = 0;
}

void tow_series_get(struct tow_reader *in, struct tow_writer *record)
{
    uint16_t size;
    tow_get(in, &size, sizeof(size));
    if (!tow_grow(&record->data, &record->capacity, (size_t)size + GROUP, 1)) {
        record->failed = true;
        return;
    }
    uint8_t *bytes = record->data;
    if (size > record->size)
        memset(bytes + record->size, 0, size - record->size);
    record->size = size;
    const uint8_t *next = in->data;
    size_t used = 0, most = in->size, start = 0;
    for (; start < size && used < most; start += GROUP) {
        unsigned mask = next[used++];
        for (; mask && used < most; mask &= mask - 1)
            bytes[start + (size_t)__builtin_ctz(mask)] = next[used++];
        if (mask)
            break;
    }
    tow_get_part(in, used);
    in->failed |= start < size;
}
