#include "engines/wire/portions.h"

#include "base/copy.h"

enum {
    ROWS_LEAST = 128
};

int tow_portions_expect(struct tow_portions *portions, const struct tow_frame *frame,
                        bool is_strided, struct iovec *listing)
{
    if (frame->spans > (is_strided ? TOW_SLICE_STRIDED_SPANS : TOW_SLICE_SPANS) ||
        frame->bytes > TOW_SLICE_BYTES)
        return -EPROTO;
    if (is_strided && !portions->listing &&
        !(portions->listing = malloc(sizeof(*portions->listing))))
        return -ENOMEM;
    portions->is_strided = is_strided;
    *listing = is_strided
                   ? (struct iovec){portions->listing, tow_strided_listing_size(frame->spans)}
                   : (struct iovec){portions->spans, frame->spans * sizeof(struct tow_span)};
    return 0;
}

bool tow_portions_begin(struct tow_portions *portions, const struct tow_frame *frame)
{
    portions->next = portions->is_strided ? portions->listing->spans : NULL;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < frame->spans; i++) {
        const struct tow_strided_span *strided = portions->next ? &portions->next[i] : NULL;
        uint64_t length = tow_span_length(strided ? &strided->first : &portions->spans[i]);
        uint64_t count = strided ? strided->count : 1;
        if (!length || !count || count > TOW_SLICE_BYTES)
            return false;
        bytes += length * count;
    }
    portions->count = frame->spans;
    portions->left = bytes;
    return bytes == frame->bytes;
}

uint64_t tow_portions_next(struct tow_portions *portions)
{
    portions->rows.count = 0;
    if (!portions->is_strided)
        return tow_portions_skip(portions);
    uint64_t before = portions->left;
    uint32_t count = 0;
    while (portions->left && count < TOW_SLICE_SPANS) {
        struct tow_strided_span rest = *portions->next;
        uint64_t taken = tow_min(rest.count, TOW_SLICE_SPANS - count);
        for (uint64_t i = 0; i < taken; i++, rest.first.address += rest.stride)
            portions->spans[count++] = rest.first;
        portions->left -= taken * tow_span_length(&rest.first);
        rest.count -= taken;
        *portions->next = rest;
        portions->next += !rest.count;
    }
    portions->count = count;
    return before - portions->left;
}

const struct tow_strided_span *tow_portions_peek_rows(const struct tow_portions *portions)
{
    const struct tow_strided_span *next = portions->next;
    uint64_t end;
    if (!next || !portions->left || next->count < ROWS_LEAST ||
        tow_span_length(&next->first) > TOW_ROW_BYTES ||
        __builtin_mul_overflow(next->stride, next->count - 1, &end) ||
        __builtin_add_overflow(end, next->first.address, &end) ||
        __builtin_add_overflow(end, tow_span_length(&next->first), &end))
        return NULL;
    return next;
}

uint64_t tow_portions_next_rows(struct tow_portions *portions)
{
    const struct tow_strided_span *next = portions->next++;
    uint64_t bytes = next->count * tow_span_length(&next->first);
    portions->spans[0] = next->first;
    portions->count = 1;
    portions->rows = (tow_repeat){next->stride, next->count};
    portions->left -= bytes;
    return bytes;
}

uint64_t tow_portions_skip(struct tow_portions *portions)
{
    uint64_t bytes = portions->left;
    portions->left = 0;
    return bytes;
}

void tow_portions_destroy(struct tow_portions *portions)
{
    free(portions->listing);
}
