#include "base/copy.h"

#include "base/util.h"

#include <string.h>

enum {
    LINE = 64,
    STREAM_LEAST = 256,
    PREFETCH_BYTES = 256
};

#if defined(__x86_64__)
#include <immintrin.h>

__attribute__((target("avx512f"))) static void stream_avx512(char *to, const char *from,
                                                             size_t lines)
{
    for (size_t at = 0; at < lines * LINE; at += LINE)
        _mm512_stream_si512((void *)(to + at), _mm512_loadu_si512(from + at));
}

__attribute__((target("avx2"))) static void stream_avx2(char *to, const char *from, size_t lines)
{
    for (size_t at = 0; at < lines * LINE; at += LINE) {
        __m256i low = _mm256_loadu_si256((const void *)(from + at));
        __m256i high = _mm256_loadu_si256((const void *)(from + at + 32));
        _mm256_stream_si256((void *)(to + at), low);
        _mm256_stream_si256((void *)(to + at + 32), high);
    }
}

static void stream_sse2(char *to, const char *from, size_t lines)
{
    for (size_t at = 0; at < lines * LINE; at += 16)
        _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
}

const struct tow_copy_kernel *tow_copy_kernels(void)
{
    static const struct tow_copy_kernel kernels[] = {
        {"AVX-512", stream_avx512}, {"AVX2", stream_avx2}, {"SSE2", stream_sse2}, {NULL, NULL}};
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

static void stream_lines(char *to, const char *from, size_t lines)
{
    for (size_t at = 0; at < lines * LINE; at += 32) {
        uint8x16_t low = vld1q_u8((const uint8_t *)from + at);
        uint8x16_t high = vld1q_u8((const uint8_t *)from + at + 16);
        __asm__ volatile("stnp %q0, %q1, [%2]" : : "w"(low), "w"(high), "r"(to + at) : "memory");
    }
}
#define KERNEL_NAME "NEON"
#else
static void stream_lines(char *to, const char *from, size_t lines)
{
    memcpy(to, from, lines * LINE);
}
#define KERNEL_NAME "memcpy"
#endif

const struct tow_copy_kernel *tow_copy_kernels(void)
{
    static const struct tow_copy_kernel kernels[] = {{KERNEL_NAME, stream_lines}, {NULL, NULL}};
    return kernels;
}

static void fence_streams(void)
{
    atomic_thread_fence(memory_order_seq_cst);
}

#endif

static void stream_move(const struct tow_copy_kernel *kernel, const struct tow_move *move)
{
    size_t head = -(uintptr_t)move->to % LINE;
    size_t lines = (move->size - head) / LINE;
    size_t tail = head + lines * LINE;
    if (head)
        memmove(move->to, move->from, head);
    kernel->stream(move->to + head, move->from + head, lines);
    if (tail < move->size)
        memmove(move->to + tail, move->from + tail, move->size - tail);
}

void tow_copy_with(const struct tow_copy_kernel *kernel, const struct tow_move *moves, size_t count,
                   bool streaming)
{
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count) {
            const struct tow_move *next = &moves[i + 1];
            for (size_t at = 0; at < tow_min(next->size, PREFETCH_BYTES); at += LINE)
                __builtin_prefetch(next->from + at);
            __builtin_prefetch(next->to, 0, 0); /* for its page-table entry */
        }
        if (streaming && moves[i].size >= STREAM_LEAST)
            stream_move(kernel, &moves[i]);
        else
            memmove(moves[i].to, moves[i].from, moves[i].size);
    }
    if (streaming)
        fence_streams();
}

void tow_copy(const struct tow_move *moves, size_t count, bool streaming)
{
    tow_copy_with(tow_copy_kernels(), moves, count, streaming);
}
