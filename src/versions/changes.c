#include "versions/changes.h"

enum {
    SEGMENT = 1024, /* elements. A reader of a narrow slice decodes only the segments that it has */
    WORDS = SEGMENT / 64,
    BITMAP = SEGMENT / 8 /* bytes */
};

/* Each segment is a list of gaps, or a bitmap if that list would be as long. */
struct tow_changes {
    uint32_t segments;
    uint32_t starts[]; /* of each segment's bytes, and the end of the last. The bytes follow */
};

static struct tow_changes everything;

static const uint8_t *bytes_of(const struct tow_changes *changes)
{
    return (const uint8_t *)&changes->starts[changes->segments + 1];
}

size_t tow_changes_room(uint64_t elements)
{
    return (elements / SEGMENT + 3) * (BITMAP + sizeof(uint32_t)) + SEGMENT;
}

/* Each flags the elements that differ, in a loop that the compiler vectorises. */
#define DEFINE_FLAG(bits)                                                                          \
    static void flag_##bits(uint8_t *restrict flags, const char *one, const char *other,           \
                            size_t count)                                                          \
    {                                                                                              \
        typedef uint##bits##_t __attribute__((may_alias, aligned(1))) item;                        \
        for (size_t i = 0; i < count; i++)                                                         \
            flags[i] = ((const item *)one)[i] != ((const item *)other)[i];                         \
    }

DEFINE_FLAG(8)
DEFINE_FLAG(16)
DEFINE_FLAG(32)
DEFINE_FLAG(64)

/* Sets a bit for each element of a segment that differs. */
static void compare(uint64_t *bits, const char *one, const char *other, size_t count, size_t item)
{
    uint64_t flags[SEGMENT / 8];
    uint8_t *flag = (uint8_t *)flags;
    if (item == 1)
        flag_8(flag, one, other, count);
    else if (item == 2)
        flag_16(flag, one, other, count);
    else if (item == 4)
        flag_32(flag, one, other, count);
    else if (item == 8)
        flag_64(flag, one, other, count);
    else
        for (size_t i = 0; i < count; i++)
            flag[i] = memcmp(one + i * item, other + i * item, item) != 0;
    memset(flag + count, 0, SEGMENT - count);
    /* The product has the lowest bit of each of eight bytes in its top byte. */
    for (size_t i = 0; i < TOW_COUNT(flags); i++)
        ((uint8_t *)bits)[i] = (uint8_t)(flags[i] * UINT64_C(0x0102040810204080) >> 56);
}

/* Writes a segment, and returns its size. It may write up to SEGMENT bytes past that. */
static size_t encode(uint8_t *out, const uint64_t *bits)
{
    uint8_t *end = out;
    for (uint64_t word = 0, next = 0; word < WORDS && end - out < BITMAP; word++) {
        for (uint64_t left = bits[word]; left; left &= left - 1) {
            uint64_t element = word * 64 + (uint64_t)__builtin_ctzll(left);
            end = tow_gap_put(end, element - next);
            next = element + 1;
        }
    }
    if (end - out < BITMAP)
        return (size_t)(end - out);
    memcpy(out, bits, BITMAP);
    return BITMAP;
}

struct tow_changes *tow_changes_take(char *kept, const char *fresh, uint64_t elements, size_t item,
                                     void *scratch)
{
    struct tow_changes *draft = scratch;
    draft->segments = (uint32_t)((elements + SEGMENT - 1) / SEGMENT);
    uint8_t *bytes = (uint8_t *)bytes_of(draft);
    uint64_t used = 0, dense = 0; /* the changed elements in bitmaps */
    for (uint64_t i = 0; i < draft->segments; i++) {
        uint64_t bits[WORDS], offset = i * SEGMENT * item;
        size_t count = tow_min(elements - i * SEGMENT, SEGMENT);
        compare(bits, kept + offset, fresh + offset, count, item);
        size_t size = encode(bytes + used, bits);
        if (size)
            memcpy(kept + offset, fresh + offset, count * item);
        for (size_t word = 0; size == BITMAP && word < WORDS; word++)
            dense += (uint64_t)__builtin_popcountll(bits[word]);
        draft->starts[i] = (uint32_t)used;
        used += size;
    }
    draft->starts[draft->segments] = (uint32_t)used;
    if (!used)
        return NULL;
    size_t size = (size_t)(bytes - (uint8_t *)draft) + used;
    struct tow_changes *changes = dense > elements / 2 ? NULL : malloc(size);
    return changes ? memcpy(changes, draft, size) : &everything;
}

size_t tow_changes_size(const struct tow_changes *changes)
{
    if (!changes || changes == &everything)
        return 0;
    return (size_t)(bytes_of(changes) - (const uint8_t *)changes) +
           changes->starts[changes->segments];
}

bool tow_changes_are_dense(const struct tow_changes *changes)
{
    return changes == &everything ||
           (changes && changes->starts[changes->segments] == changes->segments * BITMAP);
}

void tow_changes_free(struct tow_changes *changes)
{
    if (changes != &everything)
        free(changes);
}

static inline void set_bit(uint64_t *bits, uint64_t bit, bool value)
{
    bits[bit / 64] |= (uint64_t)value << bit % 64;
}

static void set_all(uint64_t *bits, uint64_t at, uint64_t end)
{
    while (at < end) {
        uint64_t count = tow_min(64 - at % 64, end - at);
        bits[at / 64] |= UINT64_MAX >> (64 - count) << at % 64;
        at += count;
    }
}

void tow_changes_mark(const struct tow_changes *changes, uint64_t first, uint64_t end,
                      uint64_t *bits, uint64_t at)
{
    if (changes == &everything)
        set_all(bits, at, at + end - first);
    if (!changes || changes == &everything)
        return;
    for (uint64_t segment = first / SEGMENT; segment * SEGMENT < end; segment++) {
        const uint8_t *bytes = bytes_of(changes) + changes->starts[segment];
        uint64_t size = changes->starts[segment + 1] - changes->starts[segment];
        uint64_t element = segment * SEGMENT;
        if (size == BITMAP) {
            for (uint64_t i = tow_max(first, element); i < tow_min(end, element + SEGMENT); i++)
                set_bit(bits, at + i - first, bytes[i % SEGMENT / 8] >> i % 8 & 1);
            continue;
        }
        for (uint64_t i = 0; i < size && (element += bytes[i]) < end; i++) {
            if (bytes[i] == TOW_LONG_GAP)
                continue;
            if (element >= first)
                set_bit(bits, at + element - first, true);
            element++;
        }
    }
}
