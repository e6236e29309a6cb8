/* cmocka, and the assertions and helpers that all C tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "towline/towline.h"

#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

/* Long enough for a sanitised build on a busy machine. No passing test waits it out. */
enum {
    PATIENCE_MS = 30000
};

void check_status(tow_status got, tow_status wanted, const char *words, const char *file, int line);

#define assert_ok(call) check_status(call, TOW_OK, "", __FILE__, __LINE__)
#define assert_pending(call) check_status(call, TOW_PENDING, "", __FILE__, __LINE__)
/* The error's sentence must contain `words`. */
#define assert_fails(call, status, words) check_status(call, status, words, __FILE__, __LINE__)

/* A failure prints the whole text. */
void check_contains(const char *text, const char *words, const char *file, int line);
#define assert_contains(text, words) check_contains(text, words, __FILE__, __LINE__)

/* Skips a test that this machine cannot run. In CI that fails it, as cmocka's skip() would not. */
void check_skip(const char *file, int line);
#undef skip
#define skip() check_skip(__FILE__, __LINE__)

/* A number below `bound`. Tests that use it are repeatable; TOWLINE_TEST_SEED varies them. */
uint64_t random_below(uint64_t bound);

/* These two also take a place (see place.h). */
void random_fill(void *place, size_t size);
bool all_bytes_are(const void *bytes, size_t size, int value);

/* Private, zeroed pages. */
char *pages_map(size_t size);

/* A list of `count` blocks in one stride, of the type that `place` has (see place.h). */
tow_list *list_of(uint64_t place, uint64_t length, uint64_t stride, uint64_t count);
void list_add(tow_list *list, uint64_t place, uint64_t length);
void list_add_stride(tow_list *list, uint64_t place, uint64_t length, uint64_t stride,
                     uint64_t count);

/* Polls until `condition` holds, and fails the test if it never does. */
void check_eventually(bool (*condition)(void *), void *arg, const char *name, const char *file,
                      int line);
#define wait_until(condition, ...)                                                                 \
    check_eventually(condition, (__VA_ARGS__), #condition, __FILE__, __LINE__)

/* A condition for wait_until(). `flag` is an atomic_bool. */
bool is_set(void *flag);

size_t open_descriptors(void);
void wait_for_descriptors(size_t count);
