#include "tensors/convert.h"

enum {
    /* When the two sides run along different axes, each is walked this many elements at a time, so
     * that the cache lines of both stay in use. */
    STRIP = 32
};

enum number {
    FLOAT32,
    BFLOAT16,
    FLOAT16,
    NUMBERS
};

static size_t size_of(enum number number)
{
    return number == FLOAT32 ? 4 : 2;
}

static enum number number_of(const struct tow_entry *entry)
{
    static const char *const names[NUMBERS] = {"float32", "bfloat16", "float16"};
    enum number number = FLOAT32;
    while (number < NUMBERS &&
           (strcmp(entry->dtype, names[number]) != 0 || entry->item_size != size_of(number)))
        number++;
    return number;
}

bool tow_dtype_casts(const struct tow_entry *entry)
{
    return number_of(entry) != NUMBERS;
}

/* The functions from here to store() have no branch, so that loops over them are vectorised. A
 * float32 stays in its bits. */

static inline uint32_t pick(bool condition, uint32_t yes, uint32_t no)
{
    return (yes & -(uint32_t)condition) | (no & ((uint32_t)condition - 1));
}

static inline uint32_t float_sum(uint32_t a, uint32_t b)
{
    float terms[2];
    memcpy(&terms[0], &a, sizeof(a));
    memcpy(&terms[1], &b, sizeof(b));
    terms[0] += terms[1];
    memcpy(&a, &terms[0], sizeof(a));
    return a;
}

#define SIGN 0x80000000u
#define INFINITE 0x7f800000u
#define ONE_HALF 0x3f000000u    /* its last place is that of a subnormal float16 */
#define HALF_NORMAL 0x38800000u /* the least normal float16 */
#define HALF_BEYOND 0x477ff000u /* the least value that rounds to float16's infinity */
#define HALF_REBIAS 0x38000000u /* the difference between the two formats' exponents */

static inline uint32_t to_bfloat16(uint32_t bits)
{
    return pick((bits & ~SIGN) > INFINITE, 0x7fc0, (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline uint32_t to_float16(uint32_t bits)
{
    uint32_t size = bits & ~SIGN;
    uint32_t finite = pick(size < HALF_NORMAL, float_sum(size, ONE_HALF) - ONE_HALF,
                           (size - HALF_REBIAS + 0xfff + (size >> 13 & 1)) >> 13);
    return (bits & SIGN) >> 16 |
           pick(size > INFINITE, 0x7e00, pick(size >= HALF_BEYOND, 0x7c00, finite));
}

static inline uint32_t from_float16(uint32_t bits)
{
    uint32_t size = bits & 0x7fff;
    uint32_t finite =
        pick(size < 0x400, float_sum(ONE_HALF + size, SIGN | ONE_HALF), (size << 13) + HALF_REBIAS);
    return (bits & 0x8000) << 16 | pick(size >= 0x7c00, size << 13 | INFINITE, finite);
}

static inline uint32_t load(const char *from, enum number number)
{
    uint32_t wide;
    uint16_t narrow;
    if (number == FLOAT32) {
        memcpy(&wide, from, sizeof(wide));
        return wide;
    }
    memcpy(&narrow, from, sizeof(narrow));
    return number == BFLOAT16 ? (uint32_t)narrow << 16 : from_float16(narrow);
}

static inline void store(char *to, enum number number, uint32_t bits)
{
    uint16_t narrow = (uint16_t)(number == BFLOAT16 ? to_bfloat16(bits) : to_float16(bits));
    memcpy(to, number == FLOAT32 ? (void *)&bits : &narrow, size_of(number));
}

/* `count` elements along one axis. */
struct line {
    char *to;
    const char *from;
    int64_t to_stride, from_stride, count;
    size_t item_size; /* if nothing is cast */
};

typedef void (*mover)(const struct line *line);

__attribute__((always_inline)) static inline void cast(const struct line *line, enum number to,
                                                       enum number from)
{
    char *restrict out = line->to;
    const char *restrict in = line->from;
    int64_t count = line->count, to_size = (int64_t)size_of(to), from_size = (int64_t)size_of(from);
    int64_t to_stride = line->to_stride, from_stride = line->from_stride;
    bool is_dense = to_stride == to_size && from_stride == from_size;
    for (int64_t i = 0; is_dense && i < count; i++)
        store(out + i * to_size, to, load(in + i * from_size, from));
    for (int64_t i = 0; !is_dense && i < count; i++)
        store(out + i * to_stride, to, load(in + i * from_stride, from));
}

#if defined(__x86_64__)
#define WIDE __attribute__((target("avx2")))
#define HAS_WIDE __builtin_cpu_supports("avx2")
#else
#define WIDE
#define HAS_WIDE false
#endif

/* Each cast is compiled for the oldest CPUs, and for those with wider vectors. */
#define DEFINE_CAST(to, from)                                                                      \
    static void cast_##to##_##from(const struct line *line)                                        \
    {                                                                                              \
        cast(line, to, from);                                                                      \
    }                                                                                              \
    WIDE static void wide_##to##_##from(const struct line *line)                                   \
    {                                                                                              \
        cast(line, to, from);                                                                      \
    }
#define CAST(to, from) [to][from] = {cast_##to##_##from, wide_##to##_##from}

DEFINE_CAST(BFLOAT16, FLOAT32)
DEFINE_CAST(FLOAT16, FLOAT32)
DEFINE_CAST(FLOAT32, BFLOAT16)
DEFINE_CAST(FLOAT16, BFLOAT16)
DEFINE_CAST(FLOAT32, FLOAT16)
DEFINE_CAST(BFLOAT16, FLOAT16)

__attribute__((always_inline)) static inline void copy_items(struct line line, size_t size)
{
    for (int64_t i = 0; i < line.count; i++)
        memcpy(line.to + i * line.to_stride, line.from + i * line.from_stride, size);
}

static void copy(const struct line *line)
{
    size_t size = line->item_size;
    if (line->to_stride == (int64_t)size && line->from_stride == (int64_t)size)
        memcpy(line->to, line->from, (size_t)line->count * size);
    else if (size == 1)
        copy_items(*line, 1);
    else if (size == 2)
        copy_items(*line, 2);
    else if (size == 4)
        copy_items(*line, 4);
    else if (size == 8)
        copy_items(*line, 8);
    else
        copy_items(*line, size);
}

static mover mover_for(const struct tow_entry *to, const struct tow_entry *from)
{
    static const mover casts[NUMBERS][NUMBERS][2] = {
        CAST(BFLOAT16, FLOAT32), CAST(FLOAT16, FLOAT32), CAST(FLOAT32, BFLOAT16),
        CAST(FLOAT16, BFLOAT16), CAST(FLOAT32, FLOAT16), CAST(BFLOAT16, FLOAT16)};
    enum number wanted = number_of(to), given = number_of(from);
    if (wanted == NUMBERS || given == NUMBERS || wanted == given) /* then the dtypes agree */
        return copy;
    return casts[wanted][given][!!HAS_WIDE];
}

void tow_convert(struct tow_tile *tile, enum tow_tile_side to, char *const bases[2])
{
    enum tow_tile_side from = !to;
    tow_tile_sort(tile, to);
    if (!tile->rank)
        tile->axes[tile->rank++] = (struct tow_axis){1};
    size_t inner = tile->rank - 1, nearest = inner;
    for (size_t i = 0; i < inner; i++)
        nearest = llabs(tile->axes[i].stride[from]) < llabs(tile->axes[nearest].stride[from])
                      ? i
                      : nearest;
    struct tow_axis along = tile->axes[inner];
    struct tow_axis across = nearest == inner ? (struct tow_axis){1} : tile->axes[nearest];
    int64_t count = (int64_t)along.count, strip = nearest == inner ? count : STRIP;

    mover move = mover_for(tile->entry[to], tile->entry[from]);
    struct line line = {.to_stride = along.stride[to],
                        .from_stride = along.stride[from],
                        .item_size = tile->entry[to]->item_size};
    uint64_t index[TOW_RANK_MAX] = {0};
    int64_t offsets[2] = {tile->start[0], tile->start[1]};
    do {
        for (int64_t at = 0; at < count; at += strip) {
            line.count = count - at < strip ? count - at : strip;
            for (int64_t i = 0; i < (int64_t)across.count; i++) {
                line.to = bases[to] + (offsets[to] + at * line.to_stride + i * across.stride[to]);
                line.from =
                    bases[from] + (offsets[from] + at * line.from_stride + i * across.stride[from]);
                move(&line);
            }
        }
    } while (tow_tile_step(tile, 1u << inner | 1u << nearest, index, offsets));
}
