/* The ucx route's settings, its manners, its fall-back, and NIXL's metadata as untrusted input. */
#include "support/pair.h"

#include "base/util.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static atomic_int route_warnings;

static void count_warnings(void *unused, tow_log_level level, const char *line)
{
    route_warnings += level == TOW_LOG_WARN && strstr(line, "route ucx to");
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

/* This and the next must come first, before anything has loaded UCX. */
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
    assert_non_null(strstr(route_info(agent).reason, "no RDMA device; TOW_ROUTES=auto,ucx"));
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

/* UCX cannot reach a target that has only its transport for one process. */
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

/* What a NIXL agent with the same worker and regions would export. */
static tow_bytes as_nixl(tow_bytes blob)
{
    for (char *at; (at = memmem(blob.data, blob.size, "TOWLINE", 7));)
        at[0] = 'B';
    return blob;
}

/* It also orders the target's threads for ThreadSanitizer, which sees no order in a bare put. */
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
        cmocka_unit_test(settings_reach_ucx_and_bad_ones_are_named),
        PAIR_TEST(when_it_fails_tcp_takes_over_with_one_warning),
        cmocka_unit_test_teardown(with_tcp_forbidden_the_request_fails, pair_teardown),
        cmocka_unit_test(memory_that_was_never_registered_is_served_by_either_method),
        PAIR_TEST(nixls_metadata_that_is_cut_or_altered_never_crashes_a_load),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
