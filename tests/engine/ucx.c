/* The ucx route: its settings, what loading UCX leaves alone, the fall-back to tcp, its limits,
 * forks and deaths, and NIXL's metadata as untrusted input. */
#include "support/pair.h"

#include "base/util.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_int route_warnings, key_warnings, mode_warnings;

static void count_warnings(void *unused, tow_log_level level, const char *line)
{
    route_warnings += level == TOW_LOG_WARN && strstr(line, "route ucx to");
    key_warnings += level == TOW_LOG_WARN && strstr(line, "key does not protect route ucx");
    mode_warnings += level == TOW_LOG_WARN && strstr(line, "same ucx_error_handling_mode");
}

static bool has_mapped(const char *word)
{
    char line[1024];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (maps && fgets(line, sizeof(line), maps))
        found |= strstr(line, word) != NULL;
    if (maps)
        fclose(maps);
    return found;
}

static tow_route_info route_info(tow_agent *agent)
{
    tow_route_info info = {0};
    for (size_t i = 0; tow_agent_route(agent, i, &info) == TOW_OK && strcmp(info.name, "ucx") != 0;
         i++)
        continue;
    return info;
}

static tow_agent *agent_with(const char *key, const char *value)
{
    tow_agent *agent;
    assert_ok(tow_agent_create("x", (tow_setting[]){{"routes", "ucx"}, {key, value}, {0}}, &agent));
    return agent;
}

/* This test and the next must come first, before anything has loaded UCX. */
static void without_a_device_auto_says_why_and_loads_nothing(void **state)
{
    glob_t devices;
    tow_agent *agent;
    if (glob("/sys/class/infiniband/*", 0, NULL, &devices) == 0) {
        globfree(&devices);
        skip();
    }
    assert_ok(tow_agent_create("x", NULL, &agent));
    assert_false(route_info(agent).usable);
    assert_contains(route_info(agent).reason, "no RDMA device; TOW_ROUTES=auto,ucx");
    assert_false(has_mapped("libucp"));
    assert_ok(tow_agent_destroy(agent));
}

static void loading_it_leaves_signals_mmap_and_the_environment_alone(void **state)
{
    const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGHUP, SIGALRM};
    struct sigaction before[TOW_COUNT(signals)], after;
    char code[32], **environment = environ;
    for (size_t i = 0; i < TOW_COUNT(signals); i++)
        sigaction(signals[i], NULL, &before[i]);
    memcpy(code, (const void *)munmap, sizeof(code));
    tow_agent *agent = agent_with("routes", "Auto, UCX");
    assert_true(route_info(agent).usable && has_mapped("libucp"));
    assert_ok(tow_register(agent, code, sizeof(code), 0));
    for (size_t i = 0; i < TOW_COUNT(signals); i++) {
        sigaction(signals[i], NULL, &after);
        assert_ptr_equal(after.sa_handler, before[i].sa_handler);
    }
    assert_memory_equal(code, (const void *)munmap, sizeof(code));
    assert_ptr_equal(environ, environment);
    assert_null(getenv("UCX_MEM_EVENTS"));
    assert_ok(tow_agent_destroy(agent));
}

static void a_cluster_key_leaves_it_off_unless_it_is_named_which_warns_once(void **state)
{
    char path[] = "/tmp/towline-key-XXXXXX", key[64];
    int fd = mkstemp(path);
    memset(key, 'a', sizeof(key));
    assert_int_equal(write(fd, key, sizeof(key)), sizeof(key));
    close(fd);
    tow_agent *agents[3];
    assert_ok(tow_agent_create("x", (tow_setting[]){{"key_file", path}, {0}}, &agents[0]));
    assert_false(route_info(agents[0]).usable);
    assert_contains(route_info(agents[0]).reason, "cluster key");
    assert_int_equal(key_warnings, 0);
    for (size_t i = 1; i < TOW_COUNT(agents); i++) {
        agents[i] = agent_with("key_file", path);
        assert_true(route_info(agents[i]).usable);
        assert_int_equal(key_warnings, 1);
    }
    unlink(path);
    for (size_t i = 0; i < TOW_COUNT(agents); i++)
        assert_ok(tow_agent_destroy(agents[i]));
}

static size_t metadata_size(const char *key, const char *value)
{
    tow_agent *agent = agent_with(key, value);
    tow_bytes blob;
    assert_ok(tow_metadata_export(agent, &blob));
    size_t size = blob.size;
    tow_bytes_free(&blob);
    assert_ok(tow_agent_destroy(agent));
    return size;
}

/* An address grows with each transport and device. */
static void settings_reach_ucx_and_bad_ones_are_named(void **state)
{
    size_t one = metadata_size("ucx_config", "TLS=posix");
    assert_true(one < metadata_size("ucx_config", "RNDV_THRESH=1M, ucx_tls = posix,sysv"));
    assert_true(metadata_size("ucx_devices", "absent") <
                metadata_size("ucx_devices", "absent, lo"));
    const tow_setting bad[] = {
        {"ucx_error_mode", "maybe"}, {"ucx_workers", "-1"}, {"ucx_method", "x"}};
    for (size_t i = 0; i < TOW_COUNT(bad); i++) {
        tow_agent *agent;
        assert_fails(tow_agent_create("x", (tow_setting[]){bad[i], {0}}, &agent), TOW_ERR_INVALID,
                     bad[i].key);
    }
}

static void restart_target(struct pair *pair, const char *key, const char *value)
{
    remote_stop(&pair->target);
    remote_start(&pair->target, "target",
                 (tow_setting[]){{"routes", pair_routes}, {key, value}, {0}});
    pair->remote = remote_region(&pair->target, MIB, PRIVATE);
    remote_introduce(&pair->target, pair->agent);
}

static void assert_takes(struct pair *pair, const char *route)
{
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, MIB);
    random_fill(pair->local, MIB);
    assert_ok(tow_request_set_notification(request, "x", 1));
    assert_ok(run(request));
    assert_string_equal(tow_request_route(request), route);
    assert_memory_equal(remote_peek(&pair->target, pair->remote, MIB), pair->local, MIB);
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    tow_request_release(request);
}

/* UCX cannot reach a target whose only transport is `self`. */
static void when_it_fails_tcp_takes_over_with_one_warning(void **state)
{
    struct pair *pair = *state;
    assert_takes(pair, "ucx");
    for (int notify_first = 0; notify_first < 2; notify_first++) {
        restart_target(pair, "ucx_config", "TLS=self");
        route_warnings = 0;
        for (int round = 0; round < 3; round++) {
            if (round || !notify_first)
                assert_takes(pair, "tcp");
            assert_ok(tow_notify(pair->agent, pair->peer, "y", 1));
            assert_ok(tow_notify_flush(pair->agent, PATIENCE_MS));
            assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
        }
        assert_int_equal(route_warnings, 1);
    }
    restart_target(pair, "ucx_error_mode", "none");
    assert_takes(pair, "tcp");
    assert_int_equal(mode_warnings, 1);
}

/* If the request stayed on ucx, it could send bytes after the target has ended this agent's
 * sessions. */
static void a_request_that_waits_on_it_when_it_fails_moves_to_tcp(void **state)
{
    struct pair *pair = *state = pair_open("2 s");
    tow_request *first = pair_request(pair, TOW_WRITE, 0, 0, 8);
    tow_request *second = pair_request(pair, TOW_WRITE, MIB, MIB, MIB);
    random_fill(pair->local + MIB, MIB);
    remote_freeze(&pair->target);
    assert_pending(tow_request_post(first));
    tow_request_wait(first, 1500);
    assert_pending(tow_request_post(second));
    assert_int_equal(tow_request_wait(first, PATIENCE_MS), TOW_ERR_TIMEOUT);
    remote_thaw(&pair->target);
    assert_ok(tow_request_wait(second, PATIENCE_MS));
    assert_string_equal(tow_request_route(second), "tcp");
    assert_memory_equal(remote_peek(&pair->target, pair->remote + MIB, MIB), pair->local + MIB,
                        MIB);
    tow_request_release(first);
    tow_request_release(second);
}

static void with_tcp_forbidden_the_request_fails(void **state)
{
    pair_routes = "ucx";
    struct pair *pair = *state = pair_open(NULL);
    restart_target(pair, "ucx_config", "TLS=self");
    pair_routes = "ucx,tcp";
    for (int round = 0; round < 2; round++)
        assert_fails(pair_move(pair, TOW_READ, pair->local, pair->remote, 8), TOW_ERR_PEER_LOST,
                     "UCX cannot connect");
}

static void memory_that_was_never_registered_is_served_by_either_method(void **state)
{
    const char *const methods[] = {"rma", "messages"};
    for (size_t i = 0; i < TOW_COUNT(methods); i++) {
        setenv("TOW_UCX_METHOD", methods[i], 1);
        struct pair *pair = pair_open(NULL);
        char *loose = pages_map(2 * MIB);
        random_fill(loose, MIB);
        for (int read = 0; read < 2; read++) {
            tow_list *local = list_of((uintptr_t)loose + (read ? MIB : 0), MIB, 0, 1),
                     *remote = list_of(pair->remote, MIB, 0, 1);
            tow_request *request;
            assert_ok(tow_request_create(pair->agent, read ? TOW_READ : TOW_WRITE, local,
                                         pair->peer, remote, TOW_REQUEST_UNREGISTERED, &request));
            assert_ok(run(request));
            assert_string_equal(tow_request_route(request), "ucx");
            tow_request_release(request);
            tow_list_destroy(local);
            tow_list_destroy(remote);
        }
        assert_memory_equal(loose, loose + MIB, MIB);
        pair_teardown((void **)&pair);
        munmap(loose, 2 * MIB);
    }
    unsetenv("TOW_UCX_METHOD");
}

static bool target_answers(void *agent)
{
    return tow_peer_ping(agent, "target", PATIENCE_MS) == TOW_OK;
}

/* The sender is refused more often than PAIRING_TRIES, so refusals must keep the two workers'
 * counts of endpoints in step. */
static void past_the_connection_limit_a_sender_is_refused_until_there_is_room(void **state)
{
    struct pair *pair = *state;
    restart_target(pair, "connections", "1");
    assert_takes(pair, "ucx");
    tow_agent *second = agent_with("routes", pair_routes);
    remote_introduce(&pair->target, second);
    for (int round = 0; round < 70; round++)
        assert_fails(tow_peer_ping(second, "target", PATIENCE_MS), TOW_ERR_LIMIT,
                     "TOW_CONNECTIONS");
    assert_takes(pair, "ucx");
    route_warnings = 0;
    assert_ok(tow_peer_invalidate(pair->agent, pair->peer));
    wait_until(target_answers, second);
    assert_int_equal(route_warnings, 0);
    assert_ok(tow_agent_destroy(second));
}

static void a_forked_child_that_exits_leaves_the_parent_working(void **state)
{
    struct pair *pair = *state;
    for (int drops = 0; drops < 2; drops++) {
        assert_takes(pair, "ucx");
        tow_request *request = pair_endless(pair, TOW_READ, 4096);
        assert_pending(tow_request_post(request));
        fflush(NULL);
        pid_t child = fork();
        if (child == 0) {
            alarm(PATIENCE_MS / 1000);
            bool failed = drops && tow_agent_destroy(pair->agent) != TOW_OK;
#ifdef __SANITIZE_ADDRESS__
            _exit(failed); /* a child frees nothing of its parent's, which would count as leaks */
#endif
            exit(failed);
        }
        int status = -1;
        waitpid(child, &status, 0);
        assert_int_equal(status, 0);
        assert_pending(tow_request_wait(request, 5));
        assert_ok(tow_request_cancel(request));
        tow_request_release(request);
    }
    assert_takes(pair, "ucx");
    remote_meet(&pair->target, pair->agent);
    assert_ok(
        remote_call(&pair->target, REMOTE_WRITE_ONCE, pair->remote, (uintptr_t)pair->local, 8));
}

static bool descriptors_are_at_most(void *count)
{
    return open_descriptors() <= *(size_t *)count;
}

/* This process is target and initiator in turn. TOWLINE_TEST_KILLS asks for more rounds. */
static void peers_that_are_killed_in_mid_transfer_cost_it_nothing(void **state)
{
    const char *asked = getenv("TOWLINE_TEST_KILLS");
    long rounds = asked ? strtol(asked, NULL, 10) : 8;
    pair_routes = "ucx";
    struct pair *pair = *state = pair_open(NULL);
    assert_takes(pair, "ucx");
    size_t descriptors = open_descriptors() + 2; /* fewer than one for each death */
    for (long round = 0; round < rounds; round++) {
        tow_request *request = pair_endless(pair, round & 2 ? TOW_READ : TOW_WRITE, MIB);
        remote_meet(&pair->target, pair->agent);
        if (round & 1) {
            assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, 8));
            assert_pending(tow_request_post(request));
        } else {
            for (int endless = 0; endless < 2; endless++)
                assert_true(remote_call(&pair->target,
                                        endless ? REMOTE_WRITE_FOR_EVER : REMOTE_WRITE_ONCE,
                                        pair->remote, (uintptr_t)pair->local, MIB) >= 0);
        }
        usleep((useconds_t)random_below(10000));
        remote_kill(&pair->target);
        if (round & 1)
            assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_PEER_LOST, "\"target\"");
        tow_request_release(request);
        assert_ok(tow_peer_fence(pair->agent, "target", 0));
        restart_target(pair, NULL, NULL);
    }
    pair_routes = "ucx,tcp";
    assert_takes(pair, "ucx");
    wait_until(descriptors_are_at_most, &descriptors);
}

/* The first request makes a worker and an endpoint, and so runs out at one step after another. */
static void running_out_of_descriptors_fails_a_request_and_spares_the_agent(void **state)
{
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    pair_routes = "ucx";
    struct pair *pair = *state = pair_open("1000");
    pair_routes = "ucx,tcp";
    int lowest = open("/dev/null", O_RDONLY), failures = 0;
    close(lowest);
    for (tow_status status = TOW_PENDING; status != TOW_OK; failures += status != TOW_OK) {
        assert_true(failures < 100);
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)(lowest + failures), usual.rlim_max});
        status = pair_move(pair, TOW_READ, pair->local, pair->remote, 8);
        setrlimit(RLIMIT_NOFILE, &usual);
    }
    assert_true(failures > 0);
    assert_takes(pair, "ucx");
}

static void a_passing_shortage_of_descriptors_sends_one_request_by_tcp(void **state)
{
    struct pair *pair = *state;
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    int lowest = open("/dev/null", O_RDONLY);
    close(lowest);
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 8);
    /* A worker needs 64 descriptors. That many are free only if the application's reserve is
     * counted. */
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest + 68, usual.rlim_max});
    tow_status status = run(request);
    setrlimit(RLIMIT_NOFILE, &usual);
    assert_ok(status);
    assert_string_equal(tow_request_route(request), "tcp");
    tow_request_release(request);
    assert_takes(pair, "ucx");
}

/* Only closing the connection stops a get from a frozen peer. */
static void stopping_a_get_neither_fails_nor_repeats_a_notification(void **state)
{
    setenv("TOW_UCX_METHOD", "rma", 1);
    struct pair *pair = *state = pair_open(NULL);
    unsetenv("TOW_UCX_METHOD");
    tow_request *stuck = pair_request(pair, TOW_READ, 0, 0, 8);
    for (char round = 0; round < 2; round++) {
        assert_ok(run(stuck));
        remote_freeze(&pair->target);
        assert_ok(tow_notify(pair->agent, pair->peer, &round, 1));
        assert_pending(tow_request_post(stuck));
        assert_pending(tow_request_wait(stuck, 50));
        assert_ok(tow_request_cancel(stuck));
        remote_thaw(&pair->target);
        assert_ok(tow_notify_flush(pair->agent, PATIENCE_MS));
        assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
        assert_int_equal(((char *)pair->target.bytes.data)[sizeof("initiator")], round);
        assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    }
    tow_request_release(stuck);
}

static void a_fence_does_not_blame_the_peer_for_a_pause_of_its_caller(void **state)
{
    const tow_setting settings[] = {{"routes", "ucx"}, {"timeout_ms", "2 s"}, {0}};
    struct remote owner, writer;
    remote_start(&owner, "initiator", settings);
    remote_start(&writer, "writer", (tow_setting[]){{"routes", "ucx"}, {0}});
    uint64_t to = remote_region(&owner, MIB, PRIVATE), from = remote_region(&writer, MIB, PRIVATE);
    assert_ok(remote_call(&owner, REMOTE_EXPORT, 0, 0, 0));
    remote_send(&writer, REMOTE_LOAD, 0, 0, 0, owner.bytes);
    assert_ok(remote_receive(&writer));
    assert_ok(remote_call(&writer, REMOTE_WRITE_ONCE, from, to, 8));
    assert_pending(remote_call(&writer, REMOTE_WRITE_FOR_EVER, from, to, MIB));
    remote_freeze(&writer);
    remote_send(&owner, REMOTE_FENCE, 0, 0, 0, (tow_bytes){"writer", sizeof("writer")});
    usleep(100000);
    remote_freeze(&owner);
    usleep(2000000);
    remote_thaw(&owner);
    usleep(50000);
    remote_thaw(&writer);
    assert_ok(remote_receive(&owner));
    remote_stop(&writer);
    remote_stop(&owner);
}

/* What a NIXL agent with the same worker and regions would export. */
static tow_bytes as_nixl(tow_bytes blob)
{
    for (char *at; (at = memmem(blob.data, blob.size, "TOWLINE", 7));)
        at[0] = 'B';
    return blob;
}

/* The notifications also order the target's threads for ThreadSanitizer, which sees no order in a
 * bare put. */
static void exchange_a_word(struct pair *pair)
{
    for (int round = 0; round < 2; round++) {
        assert_ok(tow_notify(pair->agent, pair->peer, "x", 1));
        assert_ok(remote_call(&pair->target, REMOTE_TAKE, PATIENCE_MS, 0, 0));
    }
}

static void nixls_metadata_that_is_cut_or_altered_never_crashes_a_load(void **state)
{
    struct pair *pair = *state;
    assert_ok(remote_call(&pair->target, REMOTE_EXPORT, 0, 0, 0));
    tow_bytes blob = as_nixl(pair->target.bytes);
    uint8_t *bytes = blob.data;
    size_t refused = 0;
    for (size_t at = 0; at < blob.size; at++) {
        assert_true(tow_peer_load(pair->agent, bytes, at, NULL) < 0);
        for (int bit = 0; bit < 8; bit++) {
            bytes[at] ^= (uint8_t)(1 << bit);
            refused += tow_peer_load(pair->agent, bytes, blob.size, NULL) == TOW_ERR_BAD_DATA &&
                       strstr(tow_last_error(), "UCX");
            bytes[at] ^= (uint8_t)(1 << bit);
        }
    }
    assert_true(refused > 20);
    assert_ok(tow_peer_load(pair->agent, bytes, blob.size, NULL));
    random_fill(pair->local, MIB);
    exchange_a_word(pair);
    assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, MIB));
    exchange_a_word(pair);
    assert_memory_equal(remote_peek(&pair->target, pair->remote, MIB), pair->local, MIB);
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    setenv("UCX_NET_DEVICES", "lo", 1);
    unsetenv("UCX_TLS");
    pair_routes = "ucx,tcp";
    tow_log_set_handler(count_warnings, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_a_device_auto_says_why_and_loads_nothing),
        cmocka_unit_test(loading_it_leaves_signals_mmap_and_the_environment_alone),
        cmocka_unit_test(a_cluster_key_leaves_it_off_unless_it_is_named_which_warns_once),
        cmocka_unit_test(settings_reach_ucx_and_bad_ones_are_named),
        PAIR_TEST(when_it_fails_tcp_takes_over_with_one_warning),
        cmocka_unit_test_teardown(a_request_that_waits_on_it_when_it_fails_moves_to_tcp,
                                  pair_teardown),
        cmocka_unit_test_teardown(with_tcp_forbidden_the_request_fails, pair_teardown),
        cmocka_unit_test(memory_that_was_never_registered_is_served_by_either_method),
        PAIR_TEST(past_the_connection_limit_a_sender_is_refused_until_there_is_room),
        PAIR_TEST(a_forked_child_that_exits_leaves_the_parent_working),
        cmocka_unit_test_teardown(peers_that_are_killed_in_mid_transfer_cost_it_nothing,
                                  pair_teardown),
        cmocka_unit_test_teardown(running_out_of_descriptors_fails_a_request_and_spares_the_agent,
                                  pair_teardown),
        PAIR_TEST(a_passing_shortage_of_descriptors_sends_one_request_by_tcp),
        cmocka_unit_test_teardown(stopping_a_get_neither_fails_nor_repeats_a_notification,
                                  pair_teardown),
        cmocka_unit_test(a_fence_does_not_blame_the_peer_for_a_pause_of_its_caller),
        PAIR_TEST(nixls_metadata_that_is_cut_or_altered_never_crashes_a_load),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
