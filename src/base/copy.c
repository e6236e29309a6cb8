#include "base/copy.h"

enum {
    LINE = 64,
    KERNEL_LEAST = 256,
    BATCH = 16,
    SMALL_PAGE = 4096,
    TOUCHED_PAGES = 512,
    HEAD_BYTES = 256,
    SHORT_BYTES = 8192 /* the CPU's own prefetcher has no time to get going on these */
};

/* Each kernel is a function that moves one line, inlined into this loop. */
#define DEFINE_KERNEL(name, attributes, move_line)                                                 \
    attributes static void name(char *to, const char *from, size_t lines, const char *ahead,       \
                                bool streaming)                                                    \
    {                                                                                              \
        for (size_t at = 0; at < lines * LINE; at += LINE) {                                       \
            if (ahead)                                                                             \
                __builtin_prefetch(ahead + at, 0, 2);                                              \
            move_line(to + at, from + at, streaming);                                              \
        }                                                                                          \
    }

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
    static const struct tow_copy_kernel kernels[] = {
        {"AVX-512", move_avx512}, {"AVX2", move_avx2}, {"SSE2", move_sse2}, {NULL, NULL}};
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
    static const struct tow_copy_kernel kernels[] = {{KERNEL_NAME, move_lines}, {NULL, NULL}};
    return kernels;
}

static void fence_streams(void)
{
    atomic_thread_fence(memory_order_seq_cst);
}

#endif

static void move_by_lines(const struct tow_copy_kernel *kernel, const struct tow_move *move,
                          const char *ahead, bool streaming)
{
    size_t head = -(uintptr_t)move->to % LINE;
    size_t lines = (move->size - head) / LINE;
    size_t tail = head + lines * LINE;
    if (head)
        memmove(move->to, move->from, head);
    for (size_t at = head, size; at < tail; at += size) {
        size = tow_min(tail - at, BATCH * SMALL_PAGE);
        for (size_t page = SMALL_PAGE; page < size; page += SMALL_PAGE) {
            __builtin_prefetch(move->to + at + page, 0, 0);
            __builtin_prefetch(move->from + at + page);
        }
        kernel->move(move->to + at, move->from + at, size / LINE, ahead, streaming);
    }
    if (tail < move->size)
        memmove(move->to + tail, move->from + tail, move->size - tail);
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

void tow_copy_with(const struct tow_copy_kernel *kernel, const struct tow_move *moves, size_t count,
                   bool streaming)
{
    for (size_t i = 0; i < count; i++) {
        const struct tow_move *move = &moves[i];
        if (i % BATCH == 0)
            touch(move, tow_min(count - i, BATCH));
        bool fetches = i + 1 < count && move[1].size >= move->size && move->size > HEAD_BYTES &&
                       move->size <= SHORT_BYTES;
        if (move->size >= KERNEL_LEAST)
            move_by_lines(kernel, move, fetches ? move[1].from : NULL, streaming);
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
