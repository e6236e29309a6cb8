/* CRC32C: by carry-less multiplication, by the CPU's CRC instruction or by a table, whichever is
 * the first that the CPU has. */
#include "base/crc.h"

#include "base/codec.h"

#include <pthread.h>

enum {
    LINE = 64
};

/* A CRC is a polynomial, with the highest power in the lowest bit. */
static uint32_t times_x(uint32_t crc)
{
    return (crc >> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
}

static uint32_t byte_table[256];

static void fill_byte_table(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = times_x(crc);
        byte_table[byte] = crc;
    }
}

static uint32_t in_software(uint32_t crc, const uint8_t *at, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_byte_table);
    for (size_t i = 0; i < size; i++)
        crc = (crc >> 8) ^ byte_table[(crc ^ at[i]) & 0xff];
    return crc;
}

#if defined(__x86_64__)
#include <immintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
#define HAS_HARDWARE __builtin_cpu_supports("sse4.2")
#define ADD_WORD _mm_crc32_u64
#define ADD_BYTE _mm_crc32_u8
#elif defined(__aarch64__) && (defined(__ARM_FEATURE_CRC32) || !defined(__clang__))
#include <arm_acle.h>
#include <sys/auxv.h>
#define HARDWARE __attribute__((target("+crc")))
#define HAS_HARDWARE (getauxval(AT_HWCAP) & HWCAP_CRC32)
#define ADD_WORD __crc32cd
#define ADD_BYTE __crc32cb
#endif

#ifdef HARDWARE

/* The instruction takes three cycles but can start on each, so three strands run side by side. */
#define STRAND ((size_t)1360)

/* What each byte of a CRC turns into over a strand of zeros. */
static uint32_t skip_table[4][256];

HARDWARE static void fill_skip_table(void)
{
    for (unsigned place = 0; place < 4; place++) {
        for (uint32_t byte = 0; byte < 256; byte++) {
            uint64_t crc = byte << 8 * place;
            for (size_t at = 0; at < STRAND; at += 8)
                crc = ADD_WORD(crc, 0);
            skip_table[place][byte] = (uint32_t)crc;
        }
    }
}

static uint32_t skip_strand(uint64_t crc)
{
    return skip_table[0][crc & 0xff] ^ skip_table[1][crc >> 8 & 0xff] ^
           skip_table[2][crc >> 16 & 0xff] ^ skip_table[3][crc >> 24 & 0xff];
}

static uint64_t word_at(const uint8_t *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof(word));
    return word;
}

HARDWARE static uint32_t in_hardware(uint64_t crc, const uint8_t *at, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (size >= 3 * STRAND)
        pthread_once(&once, fill_skip_table);
    for (; size >= 3 * STRAND; at += 3 * STRAND, size -= 3 * STRAND) {
        uint64_t second = 0, third = 0;
        for (size_t i = 0; i < STRAND; i += 8) {
            crc = ADD_WORD(crc, word_at(at + i));
            second = ADD_WORD(second, word_at(at + STRAND + i));
            third = ADD_WORD(third, word_at(at + 2 * STRAND + i));
        }
        crc = skip_strand(skip_strand(crc) ^ second) ^ third;
    }
    for (; size >= 8; at += 8, size -= 8)
        crc = ADD_WORD(crc, word_at(at));
    for (; size; size--)
        crc = ADD_BYTE((uint32_t)crc, *at++);
    return (uint32_t)crc;
}

#endif

#if defined(__x86_64__)

#define WIDE __attribute__((target("sse4.2,avx512f,vpclmulqdq")))
#define HAS_WIDE (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq"))

/* Folding replaces 16 bytes by 16 that lie further on and have the same effect on the CRC. Four
 * lines are folded side by side, which keeps the multiplier busy. */
enum {
    FOLDED_LINES = 4,
    FOLDED_BYTES = FOLDED_LINES * LINE
};

/* The factors that fold the two halves of 16 bytes over one line, and over FOLDED_BYTES. */
static uint64_t over_line[2], over_lines[2];

static uint32_t power_of_x(unsigned exponent)
{
    uint32_t power = UINT32_C(1) << 31;
    while (exponent--)
        power = times_x(power);
    return power;
}

/* The place of a factor in its word, and that of the product in its vector, add 33 to the power. */
static void fill_factors(void)
{
    for (unsigned half = 0; half < 2; half++) {
        over_line[half] = power_of_x(8 * LINE + 64 * !half - 33);
        over_lines[half] = power_of_x(8 * FOLDED_BYTES + 64 * !half - 33);
    }
}

WIDE static inline __m512i fold(__m512i sum, const uint64_t *over, __m512i onto)
{
    __m512i factors = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)over));
    return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(sum, factors, 0x00),
                                     _mm512_clmulepi64_epi128(sum, factors, 0x11), onto, 0x96);
}

/* Returns the line of `summed` at `at`, having made that line of the move if there is one. */
WIDE static inline __m512i take_line(const struct tow_summed_move *job, size_t at, bool moves)
{
    if (!moves)
        return _mm512_loadu_si512(job->summed + at);
    if (job->ahead)
        __builtin_prefetch(job->ahead + at, 0, 2);
    __m512i line = _mm512_loadu_si512(job->move.from + at);
    if (job->streaming)
        _mm512_stream_si512((void *)(job->move.to + at), line);
    else
        _mm512_storeu_si512(job->move.to + at, line);
    return job->summed == job->move.to ? line : _mm512_loadu_si512(job->summed + at);
}

/* The size is a multiple of FOLDED_BYTES, and not 0. */
WIDE static inline __attribute__((always_inline)) uint32_t
by_folding(uint32_t crc, struct tow_summed_move job, bool moves)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_factors);
    const uint64_t over[] = {over_lines[0], over_lines[1]};
    __m512i sums[FOLDED_LINES];
#pragma GCC unroll 4
    for (size_t i = 0; i < FOLDED_LINES; i++)
        sums[i] = take_line(&job, i * LINE, moves);
    sums[0] = _mm512_xor_si512(sums[0], _mm512_maskz_set1_epi32(1, (int)crc));
    for (size_t at = FOLDED_BYTES; at < job.move.size; at += FOLDED_BYTES) {
#pragma GCC unroll 4
        for (size_t i = 0; i < FOLDED_LINES; i++)
            sums[i] = fold(sums[i], over, take_line(&job, at + i * LINE, moves));
    }
    uint64_t words[LINE / 8], result = 0;
    __m512i sum = fold(fold(sums[0], over_line, sums[1]), over_line, sums[2]);
    _mm512_storeu_si512(words, fold(sum, over_line, sums[3]));
    for (size_t i = 0; i < TOW_COUNT(words); i++)
        result = ADD_WORD(result, words[i]);
    return (uint32_t)result;
}

WIDE static uint32_t sum_wide(uint32_t crc, const char *bytes, size_t size)
{
    struct tow_summed_move job = {.move.size = size - size % FOLDED_BYTES, .summed = bytes};
    crc = by_folding(crc, job, false);
    return in_hardware(crc, (const uint8_t *)bytes + job.move.size, size - job.move.size);
}

/* Gathering and scattering each get a loop in which the compiler has settled every choice. */
WIDE static uint32_t move_wide(uint32_t crc, struct tow_summed_move job)
{
    struct tow_summed_move gather = {job.move, job.move.to, job.ahead, false};
    struct tow_summed_move scatter = {job.move, job.summed, NULL, true};
    if (job.summed == job.move.to && job.ahead && !job.streaming)
        return ~by_folding(~crc, gather, true);
    if (job.summed != job.move.to && job.streaming)
        return ~by_folding(~crc, scatter, true);
    return ~by_folding(~crc, job, true);
}

#endif

static uint32_t sum_narrow(uint32_t crc, const void *bytes, size_t size)
{
#ifdef HARDWARE
    if (HAS_HARDWARE)
        return ~in_hardware((uint32_t)~crc, bytes, size);
#endif
    return ~in_software(~crc, bytes, size);
}

uint32_t tow_crc32c(uint32_t crc, const void *bytes, size_t size)
{
#ifdef WIDE
    if (size >= FOLDED_BYTES && HAS_WIDE)
        return ~sum_wide(~crc, bytes, size);
#endif
    return sum_narrow(crc, bytes, size);
}

/* Takes the first `size` bytes off a job, as a job of their own. */
static struct tow_summed_move cut(struct tow_summed_move *job, size_t size)
{
    struct tow_summed_move part = *job;
    part.move.size = size;
    job->move =
        (struct tow_move){job->move.to + size, job->move.from + size, job->move.size - size};
    job->summed += size;
    job->ahead = job->ahead ? job->ahead + size : NULL;
    return part;
}

static size_t bytes_before_line(const struct tow_summed_move *job)
{
    return tow_min(-(uintptr_t)job->move.to % LINE, job->move.size);
}

/* It sums in one piece, as a page is only just long enough for three strands. */
uint32_t tow_crc32c_moving_narrow(uint32_t crc, const struct tow_summed_move *job)
{
    struct tow_summed_move rest = *job;
    struct tow_move head = cut(&rest, bytes_before_line(job)).move;
    struct tow_summed_move lines = cut(&rest, rest.move.size - rest.move.size % LINE);
    memcpy(head.to, head.from, head.size);
    tow_copy_kernels()->move(lines.move.to, lines.move.from, lines.move.size / LINE, lines.ahead,
                             lines.streaming);
    memcpy(rest.move.to, rest.move.from, rest.move.size);
    return sum_narrow(crc, job->summed, job->move.size);
}

uint32_t tow_crc32c_moving(uint32_t crc, const struct tow_summed_move *job)
{
#ifdef WIDE
    size_t head = job->streaming ? bytes_before_line(job) : 0, size = job->move.size - head;
    if (size >= FOLDED_BYTES && HAS_WIDE) {
        struct tow_summed_move rest = *job, edge = cut(&rest, head);
        crc = head ? tow_crc32c_moving_narrow(crc, &edge) : crc;
        crc = move_wide(crc, cut(&rest, size - size % FOLDED_BYTES));
        return rest.move.size ? tow_crc32c_moving_narrow(crc, &rest) : crc;
    }
#endif
    return tow_crc32c_moving_narrow(crc, job);
}
