/* Files: registering them, and what can go wrong. The last tests leave system calls refused. */
#include "support/pair.h"
#include "support/place.h"
#include "support/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PATH "a file"

static tow_status open_as(struct pair *pair, const char *mode, uint64_t device)
{
    tow_list *list = list_of(place_of(TOW_MEM_FILE, 0, 0), 0, 0, 0);
    assert_ok(tow_list_add_described(list, &(tow_block){0, 0, device}, mode, strlen(mode)));
    tow_status status = tow_register_list(pair->agent, list, 0);
    tow_list_destroy(list);
    pair->remote = place_of(TOW_MEM_FILE, device, 0);
    return status;
}

static int setup(void **state)
{
    unlink(PATH);
    return pair_setup(state);
}

static tow_status move(struct pair *pair, tow_direction direction, size_t local, size_t offset,
                       size_t size)
{
    return pair_move(pair, direction, pair->local + local, pair->remote + offset, size);
}

static void assert_round_trip(struct pair *pair, size_t offset, size_t size)
{
    random_fill(pair->local, size);
    assert_ok(move(pair, TOW_WRITE, 0, offset, size));
    assert_ok(move(pair, TOW_READ, POOL / 2, offset, size));
    assert_memory_equal(pair->local, pair->local + POOL / 2, size);
}

static void registration_names_what_is_wrong(void **state)
{
    struct pair *pair = *state;
    size_t descriptors = 0;
    for (int round = 0; round < 2; round++, descriptors = open_descriptors()) {
        assert_fails(open_as(pair, "rw:" PATH, 900), TOW_ERR_NOT_FOUND, PATH);
        assert_fails(open_as(pair, "ro:.", 900), TOW_ERR_INVALID, "neither a file nor");
        assert_fails(open_as(pair, "rw,creat:" PATH, 900), TOW_ERR_INVALID, "no path mode");
        assert_fails(open_as(pair, "rw:", 900), TOW_ERR_INVALID, "no open descriptor");
        assert_int_equal(mkfifo(PATH, 0600), 0);
        assert_fails(open_as(pair, "ro:" PATH, 900), TOW_ERR_INVALID, "neither a file nor");
        unlink(PATH);
        int fd = open(PATH, O_RDWR | O_CREAT | O_APPEND, 0600);
        assert_fails(open_as(pair, "", (uint64_t)fd), TOW_ERR_INVALID, "O_APPEND");
        close(fd);
        unlink(PATH);
        assert_true(!round || descriptors == open_descriptors());
    }
    assert_ok(open_as(pair, "rw,create,noatime,sync:" PATH, 900));
    assert_round_trip(pair, 5, 100);
    assert_fails(open_as(pair, "ro:/proc/self/exe", 900), TOW_ERR_INVALID, "device 900 stands for");
    assert_ok(open_as(pair, "ro:" PATH, 901));
    assert_fails(move(pair, TOW_WRITE, 0, 0, 1), TOW_ERR_DENIED, PATH);
    assert_fails(tow_storage_configure(pair->agent, "file", NULL), TOW_ERR_ACTIVE, "in use");
    assert_fails(tow_storage_configure(pair->agent, "tcp", NULL), TOW_ERR_INVALID, "\"tcp\"");
}

static void an_o_direct_write_makes_the_file_exactly_as_long_as_asked(void **state)
{
    struct pair *pair = *state;
    struct stat about;
    assert_ok(open_as(pair, "rw,create,direct:" PATH, 1));
    for (size_t offset = 0, size = 1; size < POOL / 2; offset += size + 3, size = size * 5 + 2) {
        assert_round_trip(pair, offset, size);
        assert_int_equal(stat(PATH, &about), 0);
        assert_int_equal(about.st_size, offset + size);
        assert_fails(move(pair, TOW_READ, 0, offset, size + 1), TOW_ERR_IO, PATH " at offset");
    }
}

static void a_read_goes_on_where_the_page_cache_ends(void **state)
{
    struct pair *pair = *state;
    int fd = open(PATH, O_RDWR | O_CREAT, 0600);
    random_fill(pair->local, POOL / 2);
    for (size_t at = 0; at < POOL / 2; at += 4096)
        assert_int_equal(write(fd, pair->local + at, 4096), 4096);
    assert_int_equal(fdatasync(fd), 0);
    for (off_t at = 8192; at < (off_t)POOL / 2; at += 300 * KIB)
        assert_int_equal(posix_fadvise(fd, at, 200 * KIB, POSIX_FADV_DONTNEED), 0);
    assert_ok(open_as(pair, "", (uint64_t)fd));
    assert_ok(move(pair, TOW_READ, POOL / 2, 0, POOL / 2));
    assert_memory_equal(pair->local, pair->local + POOL / 2, POOL / 2);
    close(fd);
}

static void a_closed_descriptor_is_an_error_even_once_it_is_reused(void **state)
{
    struct pair *pair = *state;
    for (int direct = 0; direct <= O_DIRECT; direct += O_DIRECT) {
        int fd = open(PATH, O_RDWR | O_CREAT | direct, 0600);
        assert_ok(open_as(pair, "", (uint64_t)fd));
        assert_round_trip(pair, 0, MIB);
        close(fd);
        assert_fails(move(pair, TOW_READ, 0, 0, MIB), TOW_ERR_IO, PATH " has been closed");
        assert_int_equal(open(PATH, O_RDWR | O_APPEND | direct), fd);
        assert_fails(move(pair, TOW_WRITE, 0, 0, MIB), TOW_ERR_IO, "other flags");
        close(fd);
        unlink(PATH); /* the next file is likely to get its inode number too */
        assert_int_equal(open(PATH, O_RDWR | O_CREAT | direct, 0600), fd);
        assert_fails(move(pair, TOW_WRITE, 0, 0, MIB), TOW_ERR_IO, "another file now");
        assert_int_equal(lseek(fd, 0, SEEK_END), 0);
        assert_ok(open_as(pair, "", (uint64_t)fd));
        assert_round_trip(pair, 0, MIB);
        for (int i = 0; i < 2; i++)
            assert_ok(tow_storage_close(pair->agent, TOW_MEM_FILE, (uint64_t)fd));
        close(fd);
    }
}

/* SIGXFSZ, which the kernel also sends, would end this process. */
static void a_size_limit_is_an_error(void **state)
{
    struct pair *pair = *state;
    const char *modes[] = {"rw,create:" PATH, "rw,create,direct:" PATH};
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    for (size_t i = 0; i < TOW_COUNT(modes); i++) {
        assert_ok(open_as(pair, modes[i], i));
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB + 8192, before.rlim_max});
        tow_status across = move(pair, TOW_WRITE, 0, 0, 3 * MIB);
        tow_status past = move(pair, TOW_WRITE, 0, 2 * MIB, 8);
        setrlimit(RLIMIT_FSIZE, &before);
        assert_int_equal(across, TOW_ERR_IO);
        assert_fails(past, TOW_ERR_IO, PATH " at offset 2097152: File too large");
        assert_round_trip(pair, 0, 3 * MIB);
    }
}

enum {
    SCATTER_FILES = 3,
    SCATTER_BLOCKS = 900
};

/* Blocks that tile three files, in random order. Some are empty, and one is several I/Os long. */
struct scatter {
    struct scattered {
        size_t local, file, offset, size;
    } blocks[SCATTER_BLOCKS];
    int fds[SCATTER_FILES];
    tow_request *request;
};

static void scatter_open(struct scatter *scatter, struct pair *pair, unsigned flags)
{
    size_t ends[SCATTER_FILES] = {0}, used = 0;
    for (size_t i = 0; i < SCATTER_FILES; i++) {
        scatter->fds[i] = open(PATH, O_RDWR | O_CREAT, 0600);
        assert_ok(open_as(pair, "", (uint64_t)scatter->fds[i]));
        unlink(PATH);
    }
    for (size_t i = 0; i < SCATTER_BLOCKS; i++) {
        size_t file = i % SCATTER_FILES, size = i < 9 ? 0 : 1 + random_below(6000);
        size = i == 30 ? 5 * MIB / 2 : size;
        size_t place = random_below(i + 1);
        scatter->blocks[i] = (struct scattered){used, file, ends[file], size};
        struct scattered swapped = scatter->blocks[place];
        scatter->blocks[place] = scatter->blocks[i];
        scatter->blocks[i] = swapped;
        ends[file] += size;
        used += size;
    }
    random_fill(pair->local, used);
    tow_list *local = list_of((uintptr_t)pair->local, 0, 0, 0);
    tow_list *remote = list_of(pair->remote, 0, 0, 0);
    for (size_t i = 0; i < SCATTER_BLOCKS; i++) {
        const struct scattered *block = &scatter->blocks[i];
        uint64_t device = (uint64_t)scatter->fds[block->file];
        list_add(local, (uintptr_t)pair->local + block->local, block->size);
        list_add(remote, place_of(TOW_MEM_FILE, device, block->offset), block->size);
    }
    assert_ok(
        tow_request_create(pair->agent, TOW_WRITE, local, NULL, remote, flags, &scatter->request));
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

/* The blocks that end within `limit` are in their files and read as done, and no other does. */
static void scatter_check(const struct scatter *scatter, struct pair *pair, size_t limit)
{
    tow_status results[SCATTER_BLOCKS];
    char *stored = malloc(POOL);
    assert_ok(tow_request_results(scatter->request, 0, SCATTER_BLOCKS, results));
    for (size_t i = 0; i < SCATTER_BLOCKS; i++) {
        const struct scattered *block = &scatter->blocks[i];
        assert_int_equal(results[i], block->offset + block->size <= limit ? TOW_OK : TOW_ERR_IO);
        if (results[i] != TOW_OK)
            continue;
        assert_int_equal(
            pread(scatter->fds[block->file], stored, block->size, (off_t)block->offset),
            block->size);
        assert_memory_equal(stored, pair->local + block->local, block->size);
    }
    free(stored);
}

static void scatter_close(struct scatter *scatter, struct pair *pair)
{
    tow_request_release(scatter->request);
    for (size_t i = 0; i < SCATTER_FILES; i++) {
        assert_ok(tow_storage_close(pair->agent, TOW_MEM_FILE, (uint64_t)scatter->fds[i]));
        close(scatter->fds[i]);
    }
}

static void a_shuffled_write_has_the_right_result_for_each_block(void **state)
{
    const size_t limits[] = {300000, 2 * MIB + 5, 3 * MIB};
    struct scatter scatter;
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    for (size_t i = 0; i < TOW_COUNT(limits); i++) {
        scatter_open(&scatter, *state, i % 2 ? TOW_REQUEST_DURABLE : 0);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){limits[i], before.rlim_max});
        tow_status status = run(scatter.request);
        setrlimit(RLIMIT_FSIZE, &before);
        assert_fails(status, TOW_ERR_IO, "File too large");
        scatter_check(&scatter, *state, limits[i]);
        assert_ok(run(scatter.request));
        scatter_check(&scatter, *state, SIZE_MAX);
        scatter_close(&scatter, *state);
    }
}

static void a_shuffled_write_can_be_cancelled_at_any_moment(void **state)
{
    struct scatter scatter;
    scatter_open(&scatter, *state, 0);
    for (unsigned round = 0; round < 200; round++) {
        tow_status result;
        for (size_t i = 0; i < SCATTER_FILES; i++)
            assert_int_equal(ftruncate(scatter.fds[i], 0), 0);
        assert_true(tow_request_post(scatter.request) >= 0);
        if (round % 4)
            usleep((useconds_t)random_below(300));
        assert_ok(tow_request_cancel(scatter.request));
        tow_status status = tow_request_wait(scatter.request, 0);
        assert_true(status == TOW_OK || status == TOW_ERR_CANCELED);
        assert_ok(tow_request_results(scatter.request, random_below(SCATTER_BLOCKS), 1, &result));
        assert_int_equal(result, status);
        if (status == TOW_OK)
            scatter_check(&scatter, *state, SIZE_MAX);
    }
    assert_ok(run(scatter.request));
    scatter_check(&scatter, *state, SIZE_MAX);
    scatter_close(&scatter, *state);
}

static void a_query_gives_size_and_mode(void **state)
{
    struct pair *pair = *state;
    const char *names[] = {PATH, "missing", "", (PATH "/below"), ("ro,direct:" PATH)};
    tow_list *list = list_of(place_of(TOW_MEM_FILE, 0, 0), 0, 0, 0);
    tow_stat stats[TOW_COUNT(names)];
    for (size_t i = 0; i < TOW_COUNT(names); i++)
        assert_ok(tow_list_add_described(list, &(tow_block){0}, names[i], strlen(names[i])));
    assert_ok(open_as(pair, "rw,create:" PATH, 1));
    assert_round_trip(pair, 0, 77);
    chmod(PATH, 0640);
    assert_ok(tow_storage_query(pair->agent, list, stats));
    for (size_t i = 0; i < TOW_COUNT(names); i++) {
        assert_int_equal(stats[i].exists, i % 4 == 0);
        assert_int_equal(stats[i].size, i % 4 ? 0 : 77);
        assert_int_equal(stats[i].mode, i % 4 ? 0 : S_IFREG | 0640);
    }
    assert_ok(tow_list_add_described(list, &(tow_block){0}, "a\0b", 3));
    assert_fails(tow_storage_query(pair->agent, list, stats), TOW_ERR_INVALID, "zero byte");
    tow_list_destroy(list);
}

/* Under a sanitiser the heap is not glibc's, and the sanitiser looks for leaks itself. */
static void cycles_of_register_transfer_and_deregister_leak_nothing(void **state)
{
    struct pair *pair = *state;
    uint64_t cycles = mallinfo2().uordblks ? 100000 : 5000;
    size_t descriptors = 0, heap = 0;
    for (uint64_t i = 0; i < 1000 + cycles; i++) {
        if (i == 1000) {
            descriptors = open_descriptors();
            heap = mallinfo2().uordblks;
        }
        assert_ok(open_as(pair, i % 100 ? "rw:" PATH : "rw,create,direct:" PATH, i));
        assert_ok(move(pair, i % 10 ? TOW_READ : TOW_WRITE, 0, 0, 100));
        assert_ok(tow_storage_close(pair->agent, TOW_MEM_FILE, i));
    }
    assert_int_equal(open_descriptors(), descriptors);
    assert_in_range(mallinfo2().uordblks, 0, heap + 64 * KIB);
}

static void a_durable_write_fails_if_the_sync_does(void **state)
{
    struct pair *pair = *state;
    assert_ok(open_as(pair, "rw,create:" PATH, 1));
    tow_list *local = list_of((uintptr_t)pair->local, 100, 0, 1);
    tow_list *remote = list_of(pair->remote, 100, 0, 1);
    tow_request *request;
    tow_status result;
    assert_ok(tow_request_create(pair->agent, TOW_WRITE, local, NULL, remote, TOW_REQUEST_DURABLE,
                                 &request));
    refuse_system_call(SYS_fsync, EIO);
    assert_fails(run(request), TOW_ERR_IO, "cannot sync the directory of " PATH);
    refuse_system_call(SYS_fdatasync, EIO);
    assert_fails(run(request), TOW_ERR_IO, "cannot sync " PATH);
    assert_ok(tow_request_results(request, 0, 1, &result));
    assert_int_equal(result, TOW_ERR_IO);
    assert_round_trip(pair, 0, 100);
    tow_request_release(request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

static void count_line(void *count, tow_log_level level, const char *line)
{
    *(atomic_int *)count += strstr(line, "io_uring") != NULL;
}

static void threads_take_over_once_io_uring_is_refused(void **state)
{
    struct pair *pair = *state;
    atomic_int warnings = 0;
    if (!system_call_allowed(SYS_io_uring_setup, "io_uring"))
        skip();
    assert_ok(open_as(pair, "rw,create,direct:" PATH, 1));
    assert_round_trip(pair, 0, POOL / 2);
    tow_log_set_handler(count_line, &warnings);
    refuse_system_call(SYS_io_uring_enter, EPERM);
    for (int round = 0; round < 3; round++)
        assert_round_trip(pair, 0, POOL / 2);
    tow_log_set_handler(NULL, NULL);
    assert_int_equal(warnings, 1);
}

static void threads_serve_where_io_uring_is_refused_from_the_start(void **state)
{
    struct pair *pair = *state;
    refuse_system_call(SYS_io_uring_setup, EPERM);
    assert_ok(
        tow_storage_configure(pair->agent, "File", (tow_setting[]){{"engine", "uring"}, {0}}));
    assert_fails(open_as(pair, "rw,create,direct:" PATH, 1), TOW_ERR_UNSUPPORTED,
                 "refuses io_uring");
    assert_ok(tow_storage_configure(pair->agent, "file", NULL));
    assert_ok(open_as(pair, "rw,create,direct:" PATH, 1));
    assert_round_trip(pair, 0, POOL / 2);
}

#define FILE_TEST(name) cmocka_unit_test_setup_teardown(name, setup, pair_teardown)

int main(int argc, char **argv)
{
    char directory[] = "files-XXXXXX";
    remote_main(argc, argv);
    pair_routes = "self";
    if (!mkdtemp(directory) || chdir(directory) != 0)
        return 1;
    const struct CMUnitTest tests[] = {
        FILE_TEST(registration_names_what_is_wrong),
        FILE_TEST(an_o_direct_write_makes_the_file_exactly_as_long_as_asked),
        FILE_TEST(a_read_goes_on_where_the_page_cache_ends),
        FILE_TEST(a_closed_descriptor_is_an_error_even_once_it_is_reused),
        FILE_TEST(a_size_limit_is_an_error),
        FILE_TEST(a_shuffled_write_has_the_right_result_for_each_block),
        FILE_TEST(a_shuffled_write_can_be_cancelled_at_any_moment),
        FILE_TEST(a_query_gives_size_and_mode),
        FILE_TEST(cycles_of_register_transfer_and_deregister_leak_nothing),
        FILE_TEST(a_durable_write_fails_if_the_sync_does),
        FILE_TEST(threads_take_over_once_io_uring_is_refused),
        FILE_TEST(threads_serve_where_io_uring_is_refused_from_the_start),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(PATH);
    return chdir("..") != 0 || rmdir(directory) != 0 || failures;
}
