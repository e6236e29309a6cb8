#include "base/copy.h"

enum {
    LINE = 64,
    KERNEL_LEAST = 256,
    BATCH = 16,
    SMALL_PAGE = 4096,
    TOUCHED_PAGES = 512,
    HEAD_BYTES = 256,
    LEAD_BYTES = 4096, /* how far ahead of the copy its source is fetched */

    /* Rows are at least so many moves of one size, from this size up to TOW_ROW_BYTES. */
    ROW_LEAST = 128,
    ROWS_LEAST = 4,
    AHEAD_BYTES = 6144
};

typedef void (*line_mover)(char *to, const char *from, bool streaming);

__attribute__((always_inline)) static inline void lines_by(line_mover move_line, char *to,
                                                           const char *from, size_t lines,
                                                           const char *ahead, bool streaming)
{
    for (size_t at = 0; at < lines * LINE; at += LINE) {
        if (ahead)
            __builtin_prefetch(ahead + at);
        move_line(to + at, from + at, streaming);
    }
}

/* All its lines at once, which is a tenth faster than one with each line that moves. */
__attribute__((always_inline)) static inline void fetch_row(const char *from, size_t size)
{
    for (size_t at = 0; at < size; at += LINE)
        __builtin_prefetch(from + at, 0, 2);
    __builtin_prefetch(from + size - 1, 0, 2);
}

static inline struct tow_move row_at(const struct tow_strided_move *rows,
                                     const struct tow_move *listed, size_t index)
{
    if (listed)
        return listed[index];
    return (struct tow_move){rows->first.to + index * rows->to_stride,
                             rows->first.from + index * rows->from_stride, rows->first.size};
}

/* Returns the line in which one move's last `tail` bytes meet the next move's first, which it puts
 * together in `room`. Written in two parts, the line would have to be read from memory. */
static inline const char *sew(char room[2 * LINE], struct tow_move move, size_t tail,
                              const char *next)
{
    memcpy(room, move.from + move.size - LINE, LINE);
    memcpy(room + LINE, next, LINE);
    return room + LINE - tail;
}

__attribute__((always_inline)) static inline void
move_seam(line_mover move_line, struct tow_move row, size_t tail, const char *next, bool streaming)
{
    char room[2 * LINE];
    move_line(row.to + row.size - tail, sew(room, row, tail, next), streaming);
}

/* For rows whose destinations have no gaps. With no call in it, this loop is a tenth faster than
 * that of rows_by(). */
__attribute__((always_inline)) static inline void
gather_by(line_mover move_line, struct tow_strided_move rows, bool streaming)
{
    struct tow_move row = rows.first;
    size_t ahead = AHEAD_BYTES / row.size * rows.from_stride, head = -(uintptr_t)row.to % LINE;
    for (size_t at = 0; at < ahead; at += rows.from_stride)
        fetch_row(tow_pointer((uintptr_t)row.from + at), row.size);
    memmove(row.to, row.from, head);
    for (size_t left = rows.count; --left; row.to += row.size, row.from += rows.from_stride) {
        fetch_row(tow_pointer((uintptr_t)row.from + ahead), row.size);
        for (; head + LINE <= row.size; head += LINE)
            move_line(row.to + head, row.from + head, streaming);
        if (head < row.size)
            move_seam(move_line, row, row.size - head, row.from + rows.from_stride, streaming);
        head = (head - row.size) % LINE;
    }
    memmove(row.to + head, row.from + head, row.size - head);
}

__attribute__((always_inline)) static inline void rows_by(line_mover move_line,
                                                          struct tow_strided_move rows,
                                                          const struct tow_move *listed,
                                                          bool streaming)
{
    size_t size = rows.first.size, count = rows.count, distance = AHEAD_BYTES / size;
    for (size_t i = 0; i < tow_min(distance, count); i++)
        fetch_row(row_at(&rows, listed, i).from, size);
    bool has_head = false; /* the row's first bytes have gone with the row before */
    for (size_t i = 0; i < count; i++) {
        struct tow_move row = row_at(&rows, listed, i);
        struct tow_move next = row_at(&rows, listed, tow_min(i + 1, count - 1));
        struct tow_move ahead = row_at(&rows, listed, tow_min(i + distance, count - 1));
        size_t head = -(uintptr_t)row.to % LINE, lines = (size - head) / LINE;
        size_t tail = (size - head) % LINE;
        fetch_row(ahead.from, size);
        if (head && !has_head)
            memmove(row.to, row.from, head);
        lines_by(move_line, row.to + head, row.from + head, lines, NULL, streaming);
        has_head = next.to == row.to + size;
        if (tail && has_head) {
            move_seam(move_line, row, tail, next.from, streaming);
        } else if (tail) {
            __builtin_prefetch(ahead.to, 1);
            __builtin_prefetch(ahead.to + size - 1, 1);
            memmove(row.to + size - tail, row.from + size - tail, tail);
        }
    }
}

/* Each kernel is a function that moves one line, inlined into those loops. */
#define DEFINE_LINES(name, attributes, move_line)                                                  \
    attributes static void name(char *to, const char *from, size_t lines, const char *ahead,       \
                                bool streaming)                                                    \
    {                                                                                              \
        lines_by(move_line, to, from, lines, ahead, streaming);                                    \
    }
#define DEFINE_ROWS(name, attributes, move_line)                                                   \
    attributes static void name##_rows(const struct tow_strided_move *rows,                        \
                                       const struct tow_move *listed, bool streaming)              \
    {                                                                                              \
        if (listed)                                                                                \
            rows_by(move_line, *rows, listed, streaming);                                          \
        else if (rows->to_stride == rows->first.size && streaming)                                 \
            gather_by(move_line, *rows, true);                                                     \
        else if (rows->to_stride == rows->first.size)                                              \
            gather_by(move_line, *rows, false);                                                    \
        else                                                                                       \
            rows_by(move_line, *rows, NULL, streaming);                                            \
    }
#define DEFINE_KERNEL(name, attributes, move_line)                                                 \
    DEFINE_LINES(name, attributes, move_line) DEFINE_ROWS(name, attributes, move_line)

#if defined(__x86_64__)
#include <immintrin.h>

#define AVX512 __attribute__((target("avx512f")))
#define AVX2 __attribute__((target("avx2")))

AVX512 static inline void line_avx512(char *to, const char *from, bool streaming)
{
    if (streaming)
        _mm512_stream_si512((void *)to, _mm512_loadu_si512(from));
    else
        _mm512_store_si512(to, _mm512_loadu_si512(from));
}

AVX2 static inline void line_avx2(char *to, const char *from, bool streaming)
{
    for (size_t at = 0; at < LINE; at += 32) {
        __m256i bytes = _mm256_loadu_si256((const void *)(from + at));
        if (streaming)
            _mm256_stream_si256((void *)(to + at), bytes);
        else
            _mm256_store_si256((void *)(to + at), bytes);
    }
}

static inline void line_sse2(char *to, const char *from, bool streaming)
{
    for (size_t at = 0; at < LINE; at += 16) {
        __m128i bytes = _mm_loadu_si128((const void *)(from + at));
        if (streaming)
            _mm_stream_si128((void *)(to + at), bytes);
        else
            _mm_store_si128((void *)(to + at), bytes);
    }
}

DEFINE_KERNEL(move_avx512, AVX512, line_avx512)
DEFINE_KERNEL(move_avx2, AVX2, line_avx2)
DEFINE_KERNEL(move_sse2, , line_sse2)

const struct tow_copy_kernel *tow_copy_kernels(void)
{
    static const struct tow_copy_kernel kernels[] = {{"AVX-512", move_avx512, move_avx512_rows},
                                                     {"AVX2", move_avx2, move_avx2_rows},
                                                     {"SSE2", move_sse2, move_sse2_rows},
                                                     {NULL}};
    if (__builtin_cpu_supports("avx512f"))
        return kernels;
    return kernels + (__builtin_cpu_supports("avx2") ? 1 : 2);
}

static void fence_streams(void)
{
    _mm_sfence();
}

#else

#if defined(__aarch64__)
#include <arm_neon.h>

static inline void move_line(char *to, const char *from, bool streaming)
{
    for (size_t at = 0; at < LINE; at += 32) {
        uint8x16_t low = vld1q_u8((const uint8_t *)from + at);
        uint8x16_t high = vld1q_u8((const uint8_t *)from + at + 16);
        if (streaming)
            __asm__ volatile("stnp %q0, %q1, [%2]"
                             :
                             : "w"(low), "w"(high), "r"(to + at)
                             : "memory");
        else
            vst1q_u8_x2((uint8_t *)to + at, (uint8x16x2_t){{low, high}});
    }
}
#define KERNEL_NAME "NEON"
#else
static inline void move_line(char *to, const char *from, bool streaming)
{
    memmove(to, from, LINE);
}
#define KERNEL_NAME "memcpy"
#endif

DEFINE_KERNEL(move_lines, , move_line)

const struct tow_copy_kernel *tow_copy_kernels(void)
{
    static const struct tow_copy_kernel kernels[] = {{KERNEL_NAME, move_lines, move_lines_rows},
                                                     {NULL}};
    return kernels;
}

static void fence_streams(void)
{
    atomic_thread_fence(memory_order_seq_cst);
}

#endif

/* The CPU's own prefetcher starts anew on each page, so the source is fetched a page ahead. While
 * the last page moves, that is `next`, unless it is NULL. */
static void move_whole_lines(const struct tow_copy_kernel *kernel, struct tow_move move,
                             const char *next, bool streaming)
{
    size_t last = move.size - tow_min(move.size, LEAD_BYTES);
    for (size_t at = 0, size; at < last; at += size) {
        size = tow_min(last - at, BATCH * SMALL_PAGE);
        for (size_t page = SMALL_PAGE; page <= size; page += SMALL_PAGE) {
            __builtin_prefetch(move.to + at + page, 0, 0);
            __builtin_prefetch(move.from + at + page);
        }
        kernel->move(move.to + at, move.from + at, size / LINE, move.from + at + LEAD_BYTES,
                     streaming);
    }
    kernel->move(move.to + last, move.from + last, (move.size - last) / LINE, next, streaming);
}

/* `next` is the move that follows, or an empty one. The first `done` bytes have moved already.
 * Returns how many of `next` this has moved. */
static size_t move_by_lines(const struct tow_copy_kernel *kernel, struct tow_move move,
                            struct tow_move next, size_t done, bool streaming)
{
    size_t head = -(uintptr_t)move.to % LINE, tail = (move.size - head) % LINE;
    bool fetches = move.size > HEAD_BYTES && next.size >= tow_min(move.size, LEAD_BYTES);
    if (head > done)
        memmove(move.to, move.from, head);
    move_whole_lines(kernel,
                     (struct tow_move){move.to + head, move.from + head, move.size - head - tail},
                     fetches ? next.from : NULL, streaming);
    char room[2 * LINE], *end = move.to + move.size;
    bool sews = tail && next.to == end && next.size >= KERNEL_LEAST;
    if (sews)
        kernel->move(end - tail, sew(room, move, tail, next.from), 1, NULL, streaming);
    else if (tail)
        memmove(end - tail, move.from + move.size - tail, tail);
    return sews ? LINE - tail : 0;
}

/* Every scattered block misses the TLB on both sides. Asked for together, those misses overlap. */
static void touch(const struct tow_move *moves, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(moves[i].to, 0, 0);
        for (size_t at = 0; at < tow_min(moves[i].size, HEAD_BYTES); at += LINE)
            __builtin_prefetch(moves[i].from + at);
    }
}

void tow_touch_pages(const struct iovec *iov, size_t count)
{
    for (size_t i = 0, left = TOUCHED_PAGES; i < count && left; i++) {
        for (size_t at = 0; at < iov[i].iov_len && left; at += SMALL_PAGE, left--)
            __builtin_prefetch((const char *)iov[i].iov_base + at);
    }
}

/* How many of the moves, from the first on, are rows; 0 if too few are. */
static size_t count_rows(const struct tow_move *moves, size_t count)
{
    if (moves->size < ROW_LEAST || moves->size > TOW_ROW_BYTES)
        return 0;
    size_t rows = 1;
    while (rows < count && moves[rows].size == moves->size)
        rows++;
    return rows < ROWS_LEAST ? 0 : rows;
}

void tow_copy_with(const struct tow_copy_kernel *kernel, const struct tow_move *moves, size_t count,
                   bool streaming)
{
    for (size_t i = 0, done = 0; i < count; i++) {
        const struct tow_move *move = &moves[i];
        size_t rows = count_rows(move, count - i);
        if (rows) {
            kernel->move_rows(&(struct tow_strided_move){*move, rows}, move, streaming);
            i += rows - 1;
            done = 0;
            continue;
        }
        if (i % BATCH == 0)
            touch(move, tow_min(count - i, BATCH));
        if (move->size >= KERNEL_LEAST)
            done = move_by_lines(kernel, *move, i + 1 < count ? move[1] : (struct tow_move){0},
                                 done, streaming);
        else
            memmove(move->to, move->from, move->size);
    }
    if (streaming)
        fence_streams();
}

void tow_copy(const struct tow_move *moves, size_t count, bool streaming)
{
    tow_copy_with(tow_copy_kernels(), moves, count, streaming);
}

__attribute__((always_inline)) static inline void copy_each(struct tow_strided_move rows,
                                                            size_t size)
{
    for (size_t i = 0; i < rows.count; i++)
        memmove(rows.first.to + i * rows.to_stride, rows.first.from + i * rows.from_stride, size);
}

void tow_copy_strided(const struct tow_strided_move *rows, bool streaming)
{
    if (rows->first.size >= ROW_LEAST)
        tow_copy_kernels()->move_rows(rows, NULL, streaming);
    else if (rows->first.size == 2)
        copy_each(*rows, 2);
    else if (rows->first.size == 4)
        copy_each(*rows, 4);
    else
        copy_each(*rows, rows->first.size);
    if (streaming)
        fence_streams();
}
