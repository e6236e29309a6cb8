/* Small helpers with no state, and the headers of the C library that nearly every file needs. */
#pragma once

#include "towline/types.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
               "the formats are little-endian and hold 64-bit addresses");

#define TOW_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define TOW_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TOW_PRINTF(format_at, first) __attribute__((format(printf, format_at, first)))

/* Exported for Towline's own front ends, under a symbol version that each release changes. */
#define TOW_PRIVATE __attribute__((visibility("default")))

#define TOW_US UINT64_C(1000)
#define TOW_MS UINT64_C(1000000)
#define TOW_KIB UINT64_C(1024)
#define TOW_MIB UINT64_C(1048576)
#define TOW_NEVER UINT64_MAX

static inline uint64_t tow_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t tow_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* For sorting: -1, 0 or 1, as the first pair of numbers that differ is in order or not. */
#define tow_compare(...)                                                                           \
    tow_compare_pairs((const uint64_t[][2]){__VA_ARGS__},                                          \
                      TOW_COUNT(((const uint64_t[][2]){__VA_ARGS__})))

static inline int tow_compare_pairs(const uint64_t (*pairs)[2], size_t count)
{
    while (--count && (*pairs)[0] == (*pairs)[1])
        pairs++;
    return ((*pairs)[0] > (*pairs)[1]) - ((*pairs)[0] < (*pairs)[1]);
}

static inline bool tow_is_storage(tow_memory type)
{
    return type == TOW_MEM_BLOCK || type == TOW_MEM_OBJECT || type == TOW_MEM_FILE;
}

static inline void *tow_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address;
}

/* Nanoseconds on the monotonic clock. */
static inline uint64_t tow_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * TOW_MS + (uint64_t)now.tv_nsec;
}

/* A negative timeout never ends. */
static inline uint64_t tow_deadline(int timeout_ms)
{
    return timeout_ms < 0 ? TOW_NEVER : tow_now() + (uint64_t)timeout_ms * TOW_MS;
}

/* For timestamps and counters that order nothing. */
static inline uint64_t tow_peek(const _Atomic uint64_t *value)
{
    return atomic_load_explicit(value, memory_order_relaxed);
}

static inline void tow_poke(_Atomic uint64_t *value, uint64_t to)
{
    atomic_store_explicit(value, to, memory_order_relaxed);
}

static inline void tow_count_up(_Atomic uint64_t *count, uint64_t more)
{
    atomic_fetch_add_explicit(count, more, memory_order_relaxed);
}

/* Raises `*value` to `least`, unless it is already there or above. */
static inline void tow_raise_to(_Atomic uint64_t *value, uint64_t least)
{
    uint64_t was = *value;
    while (was < least && !atomic_compare_exchange_weak(value, &was, least)) {
    }
}

struct tow_ref {
    atomic_size_t count;
    void (*destroy)(struct tow_ref *ref);
};

static inline void tow_ref_init(struct tow_ref *ref, void (*destroy)(struct tow_ref *))
{
    atomic_init(&ref->count, 1);
    ref->destroy = destroy;
}

static inline void tow_ref_get(struct tow_ref *ref)
{
    atomic_fetch_add_explicit(&ref->count, 1, memory_order_relaxed);
}

/* For a pointer that holds no reference. Takes one, unless the last has been dropped already. */
static inline bool tow_ref_try_get(struct tow_ref *ref)
{
    size_t count = ref->count;
    while (count && !atomic_compare_exchange_weak(&ref->count, &count, count + 1)) {
    }
    return count;
}

static inline void tow_ref_put(struct tow_ref *ref)
{
    if (atomic_fetch_sub_explicit(&ref->count, 1, memory_order_acq_rel) == 1)
        ref->destroy(ref);
}
