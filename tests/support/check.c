#include "support/check.h"

#include "support/place.h"

#include <dirent.h>
#include <sys/mman.h>
#include <unistd.h>

void check_status(tow_status got, tow_status wanted, const char *words, const char *file, int line)
{
    if (got == wanted && strstr(tow_last_error(), words))
        return;
    print_error("expected %s \"%s\", got %s \"%s\"\n", tow_status_name(wanted), words,
                tow_status_name(got), got < 0 ? tow_last_error() : "");
    _fail(file, line);
}

void check_contains(const char *text, const char *words, const char *file, int line)
{
    if (strstr(text, words))
        return;
    print_error("expected \"%s\" in \"%s\"\n", words, text);
    _fail(file, line);
}

void check_skip(const char *file, int line)
{
    if (getenv("CI")) {
        print_error("in CI a skipped test is a failure\n");
        _fail(file, line);
    }
    _skip(file, line);
}

uint64_t random_below(uint64_t bound)
{
    static _Thread_local uint64_t state;
    if (!state) {
        const char *seed = getenv("TOWLINE_TEST_SEED");
        state = (seed ? strtoull(seed, NULL, 0) : 0) * 2 + UINT64_C(0x2545f4914f6cdd1d);
    }
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return (state >> 8) % bound;
}

void random_fill(void *place, size_t size)
{
    void *bytes = place_type((uintptr_t)place) == TOW_MEM_HOST ? place : malloc(size + 1);
    uint64_t word = random_below(UINT64_MAX);
    for (size_t at = 0; at < size; at += sizeof(word)) {
        word = word * UINT64_C(6364136223846793005) + 1442695040888963407;
        memcpy((char *)bytes + at, &word, tow_min(sizeof(word), size - at));
    }
    if (bytes != place) {
        place_write((uintptr_t)place, bytes, size);
        free(bytes);
    }
}

bool all_bytes_are(const void *bytes, size_t size, int value)
{
    const unsigned char *at = (const void *)place_view(bytes, size);
    return size == 0 || (at[0] == (unsigned char)value && memcmp(at, at + 1, size - 1) == 0);
}

char *pages_map(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    return pages;
}

void list_add(tow_list *list, uint64_t place, uint64_t length)
{
    tow_block block = place_block(place, length);
    assert_ok(tow_list_add(list, block.address, length, block.device));
}

void list_add_stride(tow_list *list, uint64_t place, uint64_t length, uint64_t stride,
                     uint64_t count)
{
    tow_block block = place_block(place, length);
    assert_ok(tow_list_add_stride(list, block.address, length, block.device, stride, count));
}

tow_list *list_of(uint64_t place, uint64_t length, uint64_t stride, uint64_t count)
{
    tow_list *list = NULL;
    assert_ok(tow_list_create(place_type(place), &list));
    list_add_stride(list, place, length, stride, count);
    return list;
}

void check_eventually(bool (*condition)(void *), void *arg, const char *name, const char *file,
                      int line)
{
    for (uint64_t deadline = tow_deadline(PATIENCE_MS); !condition(arg); usleep(500)) {
        if (tow_now() >= deadline) {
            print_error("%s was still false after %d ms\n", name, PATIENCE_MS);
            _fail(file, line);
        }
    }
}

bool is_set(void *flag)
{
    return *(atomic_bool *)flag;
}

size_t open_descriptors(void)
{
    size_t count = 0;
    DIR *directory = opendir("/proc/self/fd");
    while (directory && readdir(directory))
        count++;
    if (directory)
        closedir(directory);
    return count;
}

static bool has_descriptors(void *count)
{
    return open_descriptors() == *(size_t *)count;
}

void wait_for_descriptors(size_t count)
{
    wait_until(has_descriptors, &count);
}
