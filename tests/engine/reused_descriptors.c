/* Files that are registered by descriptor and closed without being deregistered. */
#include "base/util.h"
#include "support/pair.h"
#include "support/place.h"
#include "support/process.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <unistd.h>

#define SIZE (4 * KIB)

static char directory[] = "reused-XXXXXX";

static const char *path_of(int number)
{
    static char path[64];
    snprintf(path, sizeof(path), "%s/%d", directory, number);
    return path;
}

/* A file that is new is filled with its number. */
static int open_file(int number, int flags)
{
    char bytes[SIZE];
    int fd = open(path_of(number), O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (fd >= 0) {
        assert_int_equal(write(fd, memset(bytes, number, SIZE), SIZE), SIZE);
        close(fd);
    }
    assert_true((fd = open(path_of(number), flags)) >= 0);
    return fd;
}

static uint64_t place_in(int fd)
{
    return place_of(TOW_MEM_FILE, (uint64_t)fd, 0);
}

static tow_status change(struct pair *pair, bool registers, int fd, size_t length)
{
    tow_list *list = list_of(place_in(fd), length, 0, 1);
    tow_status status = registers ? tow_register_list(pair->agent, list, 0)
                                  : tow_deregister_list(pair->agent, list);
    tow_list_destroy(list);
    return status;
}

static int open_and_register(struct pair *pair, int number, int flags, size_t length)
{
    int fd = open_file(number, flags);
    assert_ok(change(pair, true, fd, length));
    return fd;
}

static void assert_reads(struct pair *pair, int fd, int number)
{
    assert_ok(pair_move(pair, TOW_READ, pair->local, place_in(fd), SIZE));
    assert_true(all_bytes_are(pair->local, SIZE, number));
}

static void the_newest_registration_wins(void **state)
{
    static const int numbers[] = {1, 2, 1, 1, 3, 2, 1};
    for (size_t i = 0; i < 3 * TOW_COUNT(numbers); i++) {
        int number = numbers[i % TOW_COUNT(numbers)];
        int fd = open_and_register(*state, number, i % 2 ? O_RDONLY : O_RDWR, i % 3 * SIZE);
        assert_reads(*state, fd, number);
        close(fd);
    }
}

static void a_request_for_the_earlier_file_never_reaches_the_later(void **state)
{
    struct pair *pair = *state;
    int fd = open_and_register(pair, 1, O_RDWR, 2 * SIZE);
    pair->remote = place_in(fd);
    tow_request *request = pair_request(pair, TOW_WRITE, MIB, 0, SIZE);
    close(fd);
    assert_int_equal(open_and_register(pair, 2, O_RDWR, SIZE), fd);
    assert_fails(run(request), TOW_ERR_NOT_REGISTERED, "");
    assert_fails(pair_move(pair, TOW_WRITE, pair->local, place_in(fd) + SIZE, SIZE),
                 TOW_ERR_NOT_REGISTERED, "");
    assert_reads(pair, fd, 2);
    tow_request_release(request);
    close(fd);
}

static void a_late_deregistration_leaves_the_later_file(void **state)
{
    close(open_and_register(*state, 1, O_RDWR, 0));
    close(open_and_register(*state, 2, O_RDWR, 0));
    close(open_and_register(*state, 1, O_RDWR, SIZE));
    int fd = open_and_register(*state, 3, O_RDWR, 0);
    static const size_t lengths[] = {0, SIZE, 0, 0};
    for (size_t i = 0; i < TOW_COUNT(lengths); i++) {
        assert_reads(*state, fd, 3);
        assert_ok(change(*state, false, fd, lengths[i]));
    }
    assert_fails(change(*state, false, fd, 0), TOW_ERR_NOT_REGISTERED, "");
    assert_fails(change(*state, false, fd, SIZE), TOW_ERR_NOT_REGISTERED, "");
    close(fd);
}

static size_t heap_in_use(void)
{
#if __GLIBC_PREREQ(2, 33)
    return mallinfo2().uordblks;
#else
    return (size_t)mallinfo().uordblks;
#endif
}

/* An unaligned write with O_DIRECT has Towline open the file once more. */
static void nothing_is_kept_for_each_file(void **state)
{
    struct pair *pair = *state;
    size_t descriptors = 0, heap = 0;
    for (int number = 0; number < 1000; number++) {
        bool writes = number % 100 == 0;
        int fd = open_and_register(pair, number, O_RDWR | (writes ? O_DIRECT : 0), 0);
        assert_reads(pair, fd, number % 256);
        if (writes)
            assert_ok(pair_move(pair, TOW_WRITE, pair->local, place_in(fd) + 1, 10));
        close(fd);
        unlink(path_of(number));
        descriptors = number == 101 ? open_descriptors() : descriptors;
        heap = number == 101 ? heap_in_use() : heap;
    }
    assert_int_equal(open_descriptors(), descriptors);
    assert_true(SANITIZED || heap_in_use() < heap + 100 * KIB);
}

static int teardown(void **state)
{
    for (int number = 1; number <= 3; number++)
        unlink(path_of(number));
    return pair_teardown(state);
}

int main(void)
{
    pair_routes = "self";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_newest_registration_wins, pair_setup, teardown),
        cmocka_unit_test_setup_teardown(a_request_for_the_earlier_file_never_reaches_the_later,
                                        pair_setup, teardown),
        cmocka_unit_test_setup_teardown(a_late_deregistration_leaves_the_later_file, pair_setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(nothing_is_kept_for_each_file, pair_setup, teardown),
    };
    if (!mkdtemp(directory))
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(directory);
    return failed != 0;
}
