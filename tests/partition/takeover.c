/* usage: two_hosts.sh 4 partition
 * Cuts off UCX alone, so that the kernel still holds what it sent when tcp takes over, and delivers
 * that once the cut heals. */
#include "support/pair.h"
#include "support/process.h"

#include "base/os.h"

#include <stdio.h>
#include <unistd.h>

#define TCP_PORT "7000"

static int set_up(void **state)
{
    struct pair *pair = *state = pair_open("1 s");
    remote_stop(&pair->target);
    remote_start(&pair->target, "target",
                 (tow_setting[]){{"routes", pair_routes}, {"bind", "127.0.0.1:" TCP_PORT}, {0}});
    pair->remote = remote_region(&pair->target, MIB, PRIVATE);
    remote_introduce(&pair->target, pair->agent);
    return 0;
}

static bool kernel_holds_bytes(void)
{
    char line[256];
    bool any = false;
    FILE *sockets = fopen("/proc/self/net/tcp", "re");
    assert_non_null(fgets(line, sizeof(line), sockets));
    while (fgets(line, sizeof(line), sockets)) {
        char queues[32];
        any |= sscanf(line, "%*s %*s %*s %*s %31s", queues) == 1 &&
               strcmp(queues, "00000000:00000000") != 0;
    }
    fclose(sockets);
    return any;
}

static void heal(struct pair *pair)
{
    assert_true(kernel_holds_bytes());
    run_ip("rule delete pref 20");
    for (uint64_t end = tow_now() + PATIENCE_MS * TOW_MS; kernel_holds_bytes(); usleep(10000))
        assert_true(tow_now() < end);
    assert_ok(tow_peer_ping(pair->agent, pair->peer, PATIENCE_MS));
}

static void a_failed_write_does_not_land_on_a_later_one(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, 4 * KIB);
    assert_ok(run(request));
    assert_string_equal(tow_request_route(request), "ucx");
    run_ip("rule add pref 20 blackhole");
    memset(pair->local, 1, 4 * KIB);
    assert_int_equal(run(request), TOW_ERR_TIMEOUT);
    memset(pair->local, 2, 4 * KIB);
    for (int tries = 0; run(request) != TOW_OK; tries++)
        assert_true(tries < 20);
    assert_string_equal(tow_request_route(request), "tcp");
    heal(pair);
    assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, 4 * KIB), 4 * KIB, 2));
    tow_request_release(request);
}

static tow_status tell(struct pair *pair, const char *text)
{
    assert_ok(tow_notify(pair->agent, pair->peer, text, strlen(text)));
    return tow_notify_flush(pair->agent, PATIENCE_MS);
}

static void a_lost_notification_does_not_follow_a_later_one(void **state)
{
    struct pair *pair = *state;
    assert_ok(tell(pair, "first"));
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    run_ip("rule add pref 20 blackhole");
    for (int tries = 0; tell(pair, "later") != TOW_OK; tries++)
        assert_true(tries < 20);
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    heal(pair);
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    if (!getenv("TOW_TEST_NETNS")) {
        fprintf(stderr, "usage: two_hosts.sh 4 partition\n");
        return 2;
    }
    unsetenv("TOW_TEST_NETNS"); /* both agents stay in the first of the two namespaces */
    setenv("TOW_BIND", "127.0.0.1", 1);
    setenv("UCX_TLS", "tcp", 1);
    run_ip("rule add pref 10 sport " TCP_PORT " lookup local");
    run_ip("rule add pref 10 dport " TCP_PORT " lookup local");
    run_ip("rule add pref 30 lookup local");
    run_ip("rule delete pref 0");
    pair_routes = "ucx,tcp";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_failed_write_does_not_land_on_a_later_one, set_up,
                                        pair_teardown),
        cmocka_unit_test_setup_teardown(a_lost_notification_does_not_follow_a_later_one, set_up,
                                        pair_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
