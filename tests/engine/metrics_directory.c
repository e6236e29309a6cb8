/* An exporter with a directory, among faults. tests/python/test_ranks.py has the ranks of a job. */
#include "support/pair.h"
#include "support/process.h"
#include "support/seccomp.h"

#include "base/codec.h"
#include "base/os.h"
#include "net/net.h"
#include "towline/metrics.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char directory[64], listen_at[TOW_ADDRESS_TEXT];
static struct tow_address address;

/* An agent and its exporter. */
struct rank {
    tow_agent *agent;
    tow_exporter *exporter;
};

static struct rank rank_start(const char *name, const char *keep, const char *interval)
{
    struct rank rank = {0};
    const tow_setting settings[] = {{"metrics_listen", listen_at},  {"metrics_dir", directory},
                                    {"metrics_keep", keep},         {"nixl_metrics", "*"},
                                    {"metrics_interval", interval}, {NULL, NULL}};
    assert_ok(tow_agent_create(name, (tow_setting[]){{"routes", "none"}, {0}}, &rank.agent));
    assert_ok(tow_exporter_create(rank.agent, settings, &rank.exporter));
    return rank;
}

static void rank_end(struct rank rank)
{
    tow_exporter_destroy(rank.exporter);
    assert_ok(tow_agent_destroy(rank.agent));
}

/* The whole answer, which is empty if the port is closed. The caller frees it. */
static char *scrape(void)
{
    static const char request[] = "GET /metrics HTTP/1.1\r\n\r\n";
    struct tow_writer answer = {0};
    char part[16384];
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){PATIENCE_MS / 1000},
               sizeof(struct timeval));
    if (connect(fd, &address.any, address.size) == 0 &&
        send(fd, request, strlen(request), MSG_NOSIGNAL) > 0) {
        for (ssize_t got; (got = read(fd, part, sizeof(part))) > 0;)
            tow_put(&answer, part, (size_t)got);
    }
    close(fd);
    tow_put_u8(&answer, 0);
    return (char *)answer.data;
}

/* The value of an agent's first series of a family, or -1. */
static int64_t value_in(const char *page, const char *family, const char *agent)
{
    char start[128];
    snprintf(start, sizeof(start), "\n%s{agent_name=\"%s\"", family, agent);
    const char *line = strstr(page, start);
    return line ? strtoll(strchr(line, '}') + 1, NULL, 10) : -1;
}

static int64_t value_of(const char *family, const char *agent)
{
    char *page = scrape();
    int64_t value = value_in(page, family, agent);
    free(page);
    return value;
}

static bool is_shown(void *agent)
{
    return value_of("towline_peers", agent) == 0;
}

static bool is_gone(void *agent)
{
    return !is_shown(agent);
}

static const char *path_of(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    return path;
}

static bool exists(const char *name)
{
    struct stat file;
    return lstat(path_of(name), &file) == 0;
}

static int create(const char *name)
{
    int fd = open(path_of(name), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_true(fd >= 0);
    return fd;
}

/* The directory must have just one agent's file. */
static const char *only_file(void)
{
    static char path[PATH_MAX];
    glob_t found;
    assert_int_equal(glob(path_of("*.mmap"), 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    snprintf(path, sizeof(path), "%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *where)
{
    return remove(path);
}

static int set_up(void **state)
{
    struct tow_addresses loopback = {0};
    int fd;
    snprintf(directory, sizeof(directory), "/tmp/towline-metrics-XXXXXX");
    assert_non_null(mkdtemp(directory));
    assert_ok(tow_addresses_parse(&loopback, "127.0.0.1", 0));
    assert_ok(tow_listen_all(&loopback, &fd));
    tow_close(&fd);
    address = loopback.at[0];
    tow_address_text(&address, listen_at);
    return 0;
}

static int tear_down(void **state)
{
    return nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

/* A child's whole life: it exports until its channel closes. */
static int run_rank(const char *name, const char *where)
{
    char byte = 0;
    if (sscanf(where, "%63s %119s", directory, listen_at) != 2)
        return 1;
    if (strncmp(name, "lockless", strlen("lockless")) == 0)
        refuse_system_call(SYS_flock, ENOLCK);
    struct rank rank = rank_start(name, "0", "10");
    bool told = write(1, &byte, 1) == 1 && read(0, &byte, 1) == 0;
    rank_end(rank);
    return !told;
}

static pid_t spawn_rank(const char *name, int *channel)
{
    char where[256], byte;
    snprintf(where, sizeof(where), "%s %s", directory, listen_at);
    pid_t pid = spawn_self(name, where, 0, channel);
    assert_int_equal(read(*channel, &byte, 1), 1);
    return pid;
}

static void strange_files_are_passed_over_and_only_litter_is_removed(void **state)
{
    char lock[160];
    snprintf(lock, sizeof(lock), "nixl-owner.%s.lock", listen_at);
    assert_int_equal(mkfifo(path_of(lock), 0600), 0);
    assert_int_equal(mkfifo(path_of("nixl.pipe.mmap"), 0600), 0);
    assert_int_equal(mkdir(path_of("nixl.directory.mmap"), 0700), 0);
    assert_int_equal(symlink("notes", path_of("nixl.link.mmap")), 0);
    close(create("notes"));
    close(create("nixl.empty.mmap"));
    int huge = create("nixl.huge.mmap"), held = create("nixl.held.mmap");
    int leased = create("nixl.leased.mmap"), foreign = create("nixl.foreign.mmap");
    assert_int_equal(ftruncate(huge, (off_t)1 << 40), 0);
    assert_int_equal(flock(held, LOCK_EX), 0);
    assert_int_equal(fcntl(leased, F_SETLEASE, F_WRLCK), 0);
    bool given_away = fchown(foreign, geteuid() + 1, (gid_t)-1) == 0;

    struct rank rank = rank_start("a", "0", NULL);
    assert_true(is_shown("a"));
    assert_true(exists("notes") && exists("nixl.pipe.mmap") && exists("nixl.directory.mmap") &&
                exists("nixl.link.mmap") && exists("nixl.held.mmap") && exists("nixl.leased.mmap"));
    assert_false(exists("nixl.empty.mmap") || exists("nixl.huge.mmap"));
    assert_int_equal(exists("nixl.foreign.mmap"), given_away);
    rank_end(rank);
    close(huge);
    close(held);
    close(leased);
    close(foreign);
}

static void a_file_that_is_truncated_or_removed_comes_back(void **state)
{
    struct rank rank = rank_start("a", "0", "5");
    assert_int_equal(truncate(only_file(), 0), 0);
    wait_until(is_shown, "a");
    assert_int_equal(unlink(only_file()), 0);
    wait_until(is_shown, "a");
    rank_end(rank);
}

static void the_last_counts_outlive_an_agent_and_nothing_else_does(void **state)
{
    static char memory[4096];
    rank_end(rank_start("first", "1h", NULL));
    size_t descriptors = open_descriptors();
    struct rank staying = rank_start("staying", "1h", "1h"), rank = rank_start("a", "1h", "1h");
    tow_list *list = list_of((uint64_t)memory, sizeof(memory), sizeof(memory), 1);
    assert_ok(tow_register_list(rank.agent, list, 0));
    tow_list_destroy(list);
    rank_end(rank);
    assert_int_equal(value_of("agent_memory_registered_total", "a"), sizeof(memory));
    assert_int_equal(value_of("towline_registered_bytes_total", "a"), sizeof(memory));
    rank_end(staying);
    wait_for_descriptors(descriptors);
}

static void a_port_that_a_stranger_holds_is_served_once_it_is_free(void **state)
{
    int stranger;
    assert_ok(tow_listen(&address, SOCK_STREAM, &stranger));
    struct rank rank = rank_start("a", "0", NULL);
    assert_int_equal(tow_exporter_port(rank.exporter), tow_address_port(&address));
    tow_close(&stranger);
    wait_until(is_shown, "a");
    rank_end(rank);
}

/* The newcomer's question is never answered, so it must open the port itself. */
static void a_rank_joins_while_the_only_other_is_frozen_and_takes_over(void **state)
{
    int channel;
    pid_t first = spawn_rank("first", &channel);
    assert_int_equal(kill(first, SIGSTOP), 0);
    assert_int_equal(waitpid(first, NULL, WUNTRACED), first);
    struct rank rank = rank_start("a", "0", NULL);
    assert_int_equal(kill(first, SIGKILL), 0);
    assert_int_equal(waitpid(first, NULL, 0), first);
    wait_until(is_shown, "a");
    assert_true(is_gone("first"));
    rank_end(rank);
    close(channel);
}

static bool both_are_shown(void *arg)
{
    return is_shown("lockless-1") && is_shown("lockless-2");
}

static bool only_the_second_is_shown(void *arg)
{
    return is_shown("lockless-2") && is_gone("lockless-1");
}

static void without_locks_a_rank_is_gone_once_it_falls_silent(void **state)
{
    int channels[2];
    pid_t pids[] = {spawn_rank("lockless-1", &channels[0]), spawn_rank("lockless-2", &channels[1])};
    wait_until(both_are_shown, NULL);
    close(channels[0]);
    assert_exits_cleanly(pids[0]);
    wait_until(only_the_second_is_shown, NULL);
    close(channels[1]);
    assert_exits_cleanly(pids[1]);
}

static atomic_bool stopping;

static void *move_until_stopped(void *request)
{
    while (!stopping && run(request) == TOW_OK) {
    }
    return NULL;
}

/* A second process answers some of the scrapes, while this one rewrites its file. */
static void counts_never_go_back_or_missing_while_they_are_written(void **state)
{
    int channel;
    pid_t other = spawn_rank("other", &channel);
    pair_routes = "self";
    struct pair *pair = pair_open(NULL);
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 4096);
    assert_ok(run(request));
    tow_exporter *exporter;
    const tow_setting settings[] = {
        {"metrics_listen", listen_at}, {"metrics_dir", directory}, {"metrics_interval", "1"}, {0}};
    assert_ok(tow_exporter_create(pair->agent, settings, &exporter));
    pthread_t mover;
    assert_int_equal(pthread_create(&mover, NULL, move_until_stopped, request), 0);
    int64_t last = 1;
    for (int changes = 0; changes < 100;) {
        int64_t now = value_of("towline_requests_total", "initiator");
        assert_true(now >= last);
        changes += now > last;
        last = now;
    }
    stopping = true;
    pthread_join(mover, NULL);
    tow_exporter_destroy(exporter);
    tow_request_release(request);
    pair_teardown((void **)&pair);
    close(channel);
    assert_exits_cleanly(other);
}

static void a_directory_that_cannot_be_made_is_named(void **state)
{
    tow_agent *agent;
    tow_exporter *exporter;
    close(create("file"));
    assert_ok(tow_agent_create("a", NULL, &agent));
    const tow_setting settings[] = {
        {"metrics_listen", listen_at}, {"metrics_dir", path_of("file/below")}, {0}};
    assert_fails(tow_exporter_create(agent, settings, &exporter), TOW_ERR_IO,
                 "file/below: Not a directory");
    assert_ok(tow_agent_destroy(agent));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    if (argc == 3)
        return run_rank(argv[1], argv[2]);
    signal(SIGIO, SIG_IGN); /* which tells of a lease that somebody wants to break */
    const struct CMUnitTest tests[] = {
        TEST(strange_files_are_passed_over_and_only_litter_is_removed),
        TEST(a_file_that_is_truncated_or_removed_comes_back),
        TEST(the_last_counts_outlive_an_agent_and_nothing_else_does),
        TEST(a_port_that_a_stranger_holds_is_served_once_it_is_free),
        TEST(a_rank_joins_while_the_only_other_is_frozen_and_takes_over),
        TEST(without_locks_a_rank_is_gone_once_it_falls_silent),
        TEST(counts_never_go_back_or_missing_while_they_are_written),
        TEST(a_directory_that_cannot_be_made_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
