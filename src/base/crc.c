/* CRC32C, by the CPU's instruction where there is one. */
#include "base/codec.h"

#include <pthread.h>
#include <string.h>

static uint32_t byte_table[256];

static void fill_byte_table(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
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

uint32_t tow_crc32c(uint32_t crc, const void *bytes, size_t size)
{
#ifdef HARDWARE
    if (HAS_HARDWARE)
        return ~in_hardware((uint32_t)~crc, bytes, size);
#endif
    return ~in_software(~crc, bytes, size);
}
