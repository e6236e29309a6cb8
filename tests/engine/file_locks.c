/* The process's fcntl() locks on registered files, and the descriptors that files cost. */
#include "support/pair.h"
#include "support/place.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATH "locked"

/* Returns a descriptor through which the process has locked one byte. */
static int open_locked(int flags)
{
    int fd = open(PATH, O_RDWR | O_CREAT | flags, 0600);
    assert_int_equal(fcntl(fd, F_SETLK, &(struct flock){F_WRLCK, SEEK_SET, 7, 1}), 0);
    return fd;
}

static bool another_process_gets_the_lock(void)
{
    int status = -1;
    pid_t child = fork();
    if (child == 0)
        _exit(fcntl(open(PATH, O_RDWR), F_SETLK, &(struct flock){F_WRLCK, SEEK_SET}) != 0);
    assert_true(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status) == 0;
}

static tow_status open_as(struct pair *pair, const char *mode, uint64_t device)
{
    tow_list *list = list_of(place_of(TOW_MEM_FILE, 0, 0), 0, 0, 0);
    assert_ok(tow_list_add_described(list, &(tow_block){0, 0, device}, mode, strlen(mode)));
    tow_status status = tow_register_list(pair->agent, list, 0);
    tow_list_destroy(list);
    return status;
}

static tow_status write_at(struct pair *pair, uint64_t device, size_t offset, size_t size)
{
    return pair_move(pair, TOW_WRITE, pair->local, place_of(TOW_MEM_FILE, device, offset), size);
}

/* Registers the file, writes with both ends unaligned, reads that back, and deregisters it. */
static void use_once(struct pair *pair, const char *mode, uint64_t device)
{
    const size_t size = 2 * MIB + 100;
    assert_ok(open_as(pair, mode, device));
    random_fill(pair->local, 100);
    assert_ok(write_at(pair, device, 5, size));
    assert_ok(
        pair_move(pair, TOW_READ, pair->local + POOL / 2, place_of(TOW_MEM_FILE, device, 5), size));
    assert_true(memcmp(pair->local, pair->local + POOL / 2, size) == 0);
    assert_ok(tow_storage_close(pair->agent, TOW_MEM_FILE, device));
}

static void an_unaligned_direct_write_keeps_the_lock(void **state)
{
    int fd = open_locked(O_DIRECT);
    use_once(*state, "", (uint64_t)fd);
    assert_false(another_process_gets_the_lock());
    close(fd);
    assert_true(another_process_gets_the_lock());
}

static void registering_and_querying_the_path_keeps_the_lock(void **state)
{
    struct pair *pair = *state;
    int fd = open_locked(0);
    use_once(pair, "rw:" PATH, 900);
    use_once(pair, "rw,create,direct:" PATH, 900);
    tow_stat about;
    tow_list *list = list_of(place_of(TOW_MEM_FILE, 0, 0), 0, 0, 0);
    assert_ok(tow_list_add_described(list, &(tow_block){0}, PATH, strlen(PATH)));
    assert_ok(tow_storage_query(pair->agent, list, &about));
    tow_list_destroy(list);
    assert_false(another_process_gets_the_lock());

    tow_agent *agent;
    uint64_t device;
    assert_ok(tow_agent_create("brief", (tow_setting[]){{"routes", "self"}, {0}}, &agent));
    assert_ok(tow_storage_open(agent, TOW_MEM_FILE, "ro:" PATH, 0, &device));
    assert_ok(tow_agent_destroy(agent));
    assert_false(another_process_gets_the_lock());
    close(fd);
}

static void the_descriptors_of_a_locked_file_are_reused_and_closed_after_the_lock(void **state)
{
    struct pair *pair = *state;
    use_once(pair, "rw,create:" PATH, 900);
    size_t before = open_descriptors();
    int fd = open_locked(O_DIRECT);
    for (int round = 0; round < 5; round++) {
        use_once(pair, "", (uint64_t)fd);
        use_once(pair, "rw,direct:" PATH, 900);
        assert_int_equal(open_descriptors(), before + 4);
    }
    close(fd);
    use_once(pair, "rw:" PATH, 900);
    assert_int_equal(open_descriptors(), before);
}

/* Linux reports the first lock that it finds, so the other owner's hides the process's own. */
static void others_locks_cost_few_descriptors_and_hide_none_of_ours(void **state)
{
    enum {
        FILES = 100
    };
    struct pair *pair = *state;
    struct flock shared = {F_RDLCK, SEEK_SET};
    int others[FILES];
    char mode[32];
    use_once(pair, "rw,create:" PATH, 900);
    int other = open(PATH, O_RDONLY), ours = open(PATH, O_RDONLY);
    assert_int_equal(fcntl(other, F_OFD_SETLK, &shared), 0);
    assert_int_equal(fcntl(ours, F_SETLK, &shared), 0);
    size_t before = open_descriptors();
    for (int i = 0; i < FILES; i++) {
        snprintf(mode, sizeof(mode), "ro:%d", i);
        others[i] = open(mode + 3, O_RDWR | O_CREAT, 0600);
        assert_int_equal(fcntl(others[i], F_OFD_SETLK, &shared), 0);
        assert_ok(open_as(pair, mode, 900));
        assert_ok(tow_storage_close(pair->agent, TOW_MEM_FILE, 900));
        unlink(mode + 3);
    }
    assert_in_range(open_descriptors() - before - FILES, 0, FILES / 2);

    use_once(pair, "rw:" PATH, 900);
    assert_int_equal(fcntl(other, F_OFD_SETLK, &(struct flock){F_UNLCK, SEEK_SET}), 0);
    assert_false(another_process_gets_the_lock());
    for (int i = 0; i < FILES; i++)
        close(others[i]);
    close(other);
    close(ours);
}

static void a_shortage_of_descriptors_is_named_and_spares_the_applications(void **state)
{
    struct pair *pair = *state;
    int fd = open(PATH, O_RDWR | O_CREAT | O_DIRECT, 0600), fillers[256], count = 0;
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, before.rlim_max});
    do
        fillers[count] = open("/", O_PATH);
    while (fillers[count++] < 256 - 256 / 8 - 1);
    size_t held = open_descriptors();
    assert_ok(open_as(pair, "", (uint64_t)fd));
    assert_ok(write_at(pair, (uint64_t)fd, 0, MIB));
    assert_fails(write_at(pair, (uint64_t)fd, 5, 5), TOW_ERR_NO_MEMORY, "too few file descriptors");
    assert_int_equal(open_descriptors(), held);
    while (count)
        close(fillers[--count]);
    setrlimit(RLIMIT_NOFILE, &before);
    assert_ok(write_at(pair, (uint64_t)fd, 5, 5));
    close(fd);
}

int main(int argc, char **argv)
{
    char directory[] = "locks-XXXXXX";
    remote_main(argc, argv);
    pair_routes = "self";
    if (!mkdtemp(directory) || chdir(directory) != 0)
        return 1;
    const struct CMUnitTest tests[] = {
        PAIR_TEST(an_unaligned_direct_write_keeps_the_lock),
        PAIR_TEST(registering_and_querying_the_path_keeps_the_lock),
        PAIR_TEST(the_descriptors_of_a_locked_file_are_reused_and_closed_after_the_lock),
        PAIR_TEST(others_locks_cost_few_descriptors_and_hide_none_of_ours),
        PAIR_TEST(a_shortage_of_descriptors_is_named_and_spares_the_applications),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(PATH);
    return chdir("..") != 0 || rmdir(directory) != 0 || failures;
}
