/* Processes that start together, fork, exit, are killed, run short, or live in containers. */
#include "support/pair.h"
#include "support/payload.h"
#include "support/process.h"

#include "base/util.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const memory_routes[] = {"map", "ring", "cma", "tcp"};

/* A child's agent "child", with a pool of ones. It tells the parent its metadata and the pool. */
static tow_agent *introduce_child(const char *routes, char **pool)
{
    tow_agent *agent = NULL;
    tow_bytes blob = {0};
    payload_is_unordered = true;
    assert_ok(tow_agent_create("child", (tow_setting[]){{"routes", routes}, {0}}, &agent));
    assert_ok(tow_alloc(POOL, (void **)pool));
    memset(*pool, 1, POOL);
    assert_ok(tow_register(agent, *pool, POOL, 0));
    assert_ok(tow_metadata_export(agent, &blob));
    channel_send(1, blob.data, blob.size);
    channel_send(1, pool, sizeof(*pool));
    tow_bytes_free(&blob);
    return agent;
}

static uint64_t receive_address(int channel)
{
    uint64_t address;
    tow_bytes bytes = channel_receive(channel);
    memcpy(&address, bytes.data, sizeof(address));
    tow_bytes_free(&bytes);
    return address;
}

/* Returns the pool's address. */
static uint64_t load_from(int channel, tow_agent *agent)
{
    tow_bytes blob = channel_receive(channel);
    assert_ok(tow_peer_load(agent, blob.data, blob.size, NULL));
    tow_bytes_free(&blob);
    return receive_address(channel);
}

static void await_parent(void)
{
    char byte;
    assert_true(read(0, &byte, 1) >= 0);
}

/* `serve` waits, `fork` leaves a child that outlives it, and `write` writes to the parent with a
 * notification until it is told to exit, with everything alive. */
static int be_child(const char *role, const char *routes)
{
    static tow_agent *agent;
    static tow_request *request;
    char *pool;
    if (strcmp(role, "together") == 0)
        await_parent();
    agent = introduce_child(routes, &pool);
    if (strcmp(role, "write") == 0) {
        struct pair pair = {agent, .peer = "initiator", .local = pool,
                            .remote = load_from(0, agent)};
        request = pair_endless(&pair, TOW_WRITE, MIB);
        assert_ok(tow_request_set_notification(request, "done", 4));
        assert_pending(tow_request_post(request));
    }
    await_parent();
    if (strcmp(role, "fork") == 0) {
        pid_t pid = fork();
        channel_send(1, "", 0);
        await_parent();
        _exit(pid < 0);
    }
    return request ? 0 : tow_agent_destroy(agent) != TOW_OK;
}

struct family {
    struct pair pair;
    pid_t pid;
    int channel;
};

static bool open_family(struct family *family, const char *role, const char *routes, int flags)
{
    struct pair *pair = &family->pair;
    *pair = (struct pair){.peer = "child"};
    family->pid = spawn_self(role, routes, flags, &family->channel);
    if (family->pid < 0)
        return false;
    payload_is_unordered = true;
    assert_ok(
        tow_agent_create("initiator", (tow_setting[]){{"routes", routes}, {0}}, &pair->agent));
    assert_ok(tow_alloc(POOL, (void **)&pair->local));
    assert_ok(tow_register(pair->agent, pair->local, POOL, 0));
    pair->remote = load_from(family->channel, pair->agent);
    return true;
}

static void close_family(struct family *family)
{
    close(family->channel);
    assert_ok(tow_agent_destroy(family->pair.agent));
    assert_ok(tow_free(family->pair.local));
}

static void kill_child(const struct family *family)
{
    kill(family->pid, SIGKILL);
    waitpid(family->pid, NULL, 0);
}

static bool starts_with_one(void *bytes)
{
    return *(volatile char *)bytes == 1;
}

static void start_writer(struct family *family, const char *routes)
{
    tow_bytes blob = {0};
    assert_true(open_family(family, "write", routes, 0));
    assert_ok(tow_metadata_export(family->pair.agent, &blob));
    channel_send(family->channel, blob.data, blob.size);
    channel_send(family->channel, &family->pair.local, sizeof(char *));
    tow_bytes_free(&blob);
    wait_until(starts_with_one, family->pair.local);
}

static void sixteen_processes_create_agents_at_the_same_instant(void **state)
{
    struct pair pair = {.peer = "child", .local = pages_map(POOL)};
    pid_t pids[16];
    int channels[16];
    assert_ok(tow_agent_create("initiator", (tow_setting[]){{"routes", "tcp"}, {0}}, &pair.agent));
    assert_ok(tow_register(pair.agent, pair.local, POOL, 0));
    for (size_t i = 0; i < TOW_COUNT(pids); i++)
        pids[i] = spawn_self("together", "auto", 0, &channels[i]);
    for (size_t i = 0; i < TOW_COUNT(pids); i++)
        assert_int_equal(write(channels[i], "", 1), 1);
    for (size_t i = 0; i < TOW_COUNT(pids); i++) {
        pair.local[0] = 0;
        assert_ok(pair_move(&pair, TOW_READ, pair.local, load_from(channels[i], pair.agent), 8));
        assert_int_equal(pair.local[0], 1);
        assert_true(SANITIZED || process_status(pids[i], "VmHWM") < POOL + 16 * MIB);
    }
    for (size_t i = 0; i < TOW_COUNT(pids); i++)
        assert_int_equal(write(channels[i], "", 1), 1);
    for (size_t i = 0; i < TOW_COUNT(pids); i++) {
        assert_exits_cleanly(pids[i]);
        close(channels[i]);
    }
    assert_ok(tow_agent_destroy(pair.agent));
}

static void containers_that_share_a_directory_share_memory(void **state)
{
    char directory[] = "sockets-XXXXXX";
    assert_non_null(mkdtemp(directory));
    setenv("TOW_SOCKET_DIR", directory, 1);
    for (size_t i = 0; i < 2; i++) {
        struct family family;
        if (!open_family(&family, "serve", memory_routes[i],
                         CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNET))
            skip();
        tow_request *request = pair_request(&family.pair, TOW_READ, 0, 0, POOL);
        assert_ok(run(request));
        assert_string_equal(tow_request_route(request), memory_routes[i]);
        assert_true(all_bytes_are(family.pair.local, POOL, 1));
        assert_int_equal(entries_in(directory), 2);
        kill_child(&family);
        assert_fails(run(request), TOW_ERR_PEER_LOST, "\"child\"");
        tow_request_release(request);
        close_family(&family);
        assert_int_equal(entries_in(directory), 0);
    }
    assert_int_equal(rmdir(directory), 0);
    tow_agent *agent;
    assert_fails(tow_agent_create("a", NULL, &agent), TOW_ERR_INVALID, directory);
}

static int forget_directory(void **state)
{
    return unsetenv("TOW_SOCKET_DIR");
}

static void a_writer_that_is_killed_never_notifies_and_is_seen_to_go(void **state)
{
    for (size_t i = 0; i < TOW_COUNT(memory_routes); i++) {
        struct family family;
        tow_departure departure;
        tow_notification *notification;
        start_writer(&family, memory_routes[i]);
        tow_agent *agent = family.pair.agent;
        assert_ok(tow_peer_watch(agent, "child"));
        kill_child(&family);
        assert_ok(tow_departure_take(agent, PATIENCE_MS, &departure));
        assert_int_equal(departure.status, TOW_ERR_PEER_LOST);
        assert_ok(tow_peer_fence(agent, "child", 0));
        assert_pending(tow_notification_take(agent, 20, &notification));
        close_family(&family);
    }
}

static void exit_with_live_agents_regions_and_requests_is_clean(void **state)
{
    for (size_t i = 0; i < TOW_COUNT(memory_routes); i++) {
        struct family family;
        start_writer(&family, memory_routes[i]);
        assert_int_equal(write(family.channel, "", 1), 1);
        assert_exits_cleanly(family.pid);
        close_family(&family);
    }
}

/* The grandchild would hold the sockets open, and the request would wait for its deadline. */
static void a_forked_child_does_not_hide_its_parents_death(void **state)
{
    for (size_t i = 0; i < TOW_COUNT(memory_routes); i++) {
        struct family family;
        assert_true(open_family(&family, "fork", memory_routes[i], 0));
        tow_request *request = pair_request(&family.pair, TOW_READ, 0, 0, POOL);
        assert_ok(run(request));
        assert_int_equal(write(family.channel, "", 1), 1);
        for (int both = 0; both < 2; both++)
            free(channel_receive(family.channel).data);
        assert_ok(run(request));
        kill_child(&family);
        for (int again = 0; again < 2; again++)
            assert_fails(run(request), TOW_ERR_PEER_LOST, "\"child\"");
        tow_request_release(request);
        close_family(&family);
    }
}

static void a_forked_child_that_exits_or_drops_the_agent_leaves_the_parent_working(void **state)
{
    for (size_t i = 0; i < TOW_COUNT(memory_routes); i++) {
        struct family family;
        assert_true(open_family(&family, "serve", memory_routes[i], 0));
        tow_request *request = pair_endless(&family.pair, TOW_READ, MIB);
        assert_ok(tow_request_set_priority(request, TOW_BACKGROUND));
        assert_pending(tow_request_post(request));
        wait_until(starts_with_one, family.pair.local);
        for (int drops = 0; drops < 2; drops++) {
            fflush(NULL);
            pid_t pid = fork();
            if (pid == 0 && drops) {
                tow_request_release(request);
                tow_agent_destroy(family.pair.agent);
            }
            if (pid == 0)
                (SANITIZED ? _exit : exit)(0); /* a sanitiser would look for the parent's threads */
            assert_exits_cleanly(pid);
            assert_ok(pair_move(&family.pair, TOW_READ, family.pair.local + MIB, family.pair.remote,
                                MIB));
            assert_pending(tow_request_status(request));
        }
        assert_ok(tow_request_cancel(request));
        tow_request_release(request);
        close_family(&family);
        assert_exits_cleanly(family.pid);
    }
}

/* Its memory has no name, so the kernel frees it. Others may use /dev/shm, so this looks at what
 * the child has open and mapped, and not at the directory. */
static void a_killed_process_has_nothing_that_could_stay_behind(void **state)
{
    struct family family;
    start_writer(&family, "auto");
    assert_ok(pair_move(&family.pair, TOW_READ, family.pair.local + MIB, family.pair.remote, MIB));
    char path[64], line[512];
    size_t shared = 0;
    snprintf(path, sizeof(path), "/proc/%d/maps", family.pid);
    FILE *maps = fopen(path, "re");
    while (fgets(line, sizeof(line), maps)) {
        if (strchr(line, ' ')[4] != 's')
            continue;
        assert_contains(line, "/memfd:");
        shared++;
    }
    fclose(maps);
    assert_true(shared >= 3);
    for (int fd = 3; fd < 256; fd++) {
        snprintf(path, sizeof(path), "/proc/%d/fd/%d", family.pid, fd);
        ssize_t size = readlink(path, line, sizeof(line));
        bool inherited = fcntl(fd, F_GETFD) == 0;
        assert_true(size <= 0 || inherited || line[0] != '/' || memcmp(line, "/memfd:", 7) == 0 ||
                    memcmp(line, "/proc/", 6) == 0);
    }
    FILE *sockets = fopen("/proc/net/unix", "re");
    while (fgets(line, sizeof(line), sockets))
        assert_true(!strstr(line, "towline-") || strstr(line, "@towline-") ||
                    strstr(line, "/proc/self/fd/"));
    fclose(sockets);
    kill_child(&family);
    close_family(&family);
}

static void running_out_of_descriptors_is_an_error_that_passes(void **state)
{
    struct rlimit all, none;
    getrlimit(RLIMIT_NOFILE, &all);
    none = (struct rlimit){3, all.rlim_max};
    for (size_t i = 0; i < TOW_COUNT(memory_routes); i++) {
        struct family family;
        tow_agent *other;
        assert_true(open_family(&family, "serve", memory_routes[i], 0));
        tow_request *request = pair_request(&family.pair, TOW_READ, 0, 0, POOL);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &none), 0);
        tow_status created = tow_agent_create("other", NULL, &other), moved = run(request);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &all), 0);
        assert_int_equal(created, TOW_ERR_NO_MEMORY);
        assert_fails(moved, TOW_ERR_NO_MEMORY, "Too many open files");

        assert_int_equal(prlimit(family.pid, RLIMIT_NOFILE, &none, NULL), 0);
        assert_fails(run(request), TOW_ERR_NO_MEMORY, "the peer is short of file descriptors");
        assert_int_equal(prlimit(family.pid, RLIMIT_NOFILE, &all, NULL), 0);
        assert_ok(run(request));
        assert_true(all_bytes_are(family.pair.local, POOL, 1));
        tow_request_release(request);
        close_family(&family);
        assert_exits_cleanly(family.pid);
    }
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    if (argc == 3)
        return be_child(argv[1], argv[2]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sixteen_processes_create_agents_at_the_same_instant),
        cmocka_unit_test_teardown(containers_that_share_a_directory_share_memory, forget_directory),
        cmocka_unit_test(a_writer_that_is_killed_never_notifies_and_is_seen_to_go),
        cmocka_unit_test(exit_with_live_agents_regions_and_requests_is_clean),
        cmocka_unit_test(a_forked_child_does_not_hide_its_parents_death),
        cmocka_unit_test(a_forked_child_that_exits_or_drops_the_agent_leaves_the_parent_working),
        cmocka_unit_test(a_killed_process_has_nothing_that_could_stay_behind),
        cmocka_unit_test(running_out_of_descriptors_is_an_error_that_passes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
