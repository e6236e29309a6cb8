/* usage: two_hosts.sh 4 ucx_hosts
 * The ucx route between hosts: where it listens, a slow link, and an address that changes. */
#include "support/pair.h"
#include "support/process.h"

#include "base/util.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>
#include <unistd.h>

static void run_tool(const char *tool, const char *words, bool far)
{
    char command[256];
    snprintf(command, sizeof(command), "%s%s %s %s", far ? "nsenter --net=" : "",
             far ? getenv("TOWLINE_TEST_NETNS") : "", tool, words);
    pid_t pid = fork();
    if (pid == 0)
        _exit(execl("/bin/sh", "sh", "-c", command, NULL));
    assert_exits_cleanly(pid);
}

/* An agent that has only ucx listens on `expected` and nowhere else. NULL stands for nowhere. */
static void assert_listens(const char *bind, const char *variable, const char *devices,
                           const char *expected)
{
    tow_agent *agent;
    setenv("UCX_NET_DEVICES", variable, 1);
    assert_ok(tow_agent_create(
        "x", (tow_setting[]){{"routes", "ucx"}, {"bind", bind}, {"ucx_devices", devices}, {0}},
        &agent));
    size_t count = 0;
    for (int fd = 0; fd < 1024; fd++) {
        struct sockaddr_in address = {0};
        int listens = 0;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(listens)});
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)});
        if (!listens || address.sin_family == AF_UNIX)
            continue;
        assert_string_equal(inet_ntoa(address.sin_addr), expected ? expected : "nowhere");
        count++;
    }
    assert_int_equal(count, expected != NULL);
    assert_ok(tow_agent_destroy(agent));
}

static void it_listens_only_on_the_addresses_of_bind(void **state)
{
    setenv("UCX_TLS", "tcp,self", 1);
    assert_listens("127.0.0.1", "all", "", "127.0.0.1");
    assert_listens("127.0.0.1", "near,lo", "", "127.0.0.1");
    assert_listens("near", "lo", "lo,near", "10.203.0.1");
    assert_listens("10.203.0.1:7000", "all", "", "10.203.0.1");
    assert_listens("all", "near", "", "10.203.0.1");
    assert_listens("127.0.0.1", "near", "", NULL);
    /* UCX can only take an interface's first address. */
    run_ip("address add 10.203.1.1/24 dev near");
    assert_listens("10.203.1.1", "all", "", NULL);
    run_ip("address delete 10.203.1.1/24 dev near");
}

static int use_link(void **state)
{
    setenv("UCX_TLS", "tcp", 1);
    setenv("UCX_NET_DEVICES", "near", 1);
    return 0;
}

/* A megabyte takes longer than the timeout. */
static void a_slow_link_that_moves_is_no_timeout(void **state)
{
#ifdef __SANITIZE_THREAD__ /* ThreadSanitizer sees no order between a put and the target's own     \
                              accesses */
    const char *const methods[] = {"messages"};
#else
    const char *const methods[] = {"messages", "rma"};
#endif
    pair_routes = "ucx";
    for (size_t i = 0; i < TOW_COUNT(methods); i++) {
        setenv("TOW_UCX_METHOD", methods[i], 1);
        struct pair *pair = pair_open("1 s");
        unsetenv("TOW_UCX_METHOD");
        pair_connect(pair);
        for (int far = 0; far < 2; far++) {
            run_tool(far ? "tc qdisc add dev far" : "tc qdisc add dev near",
                     "root tbf rate 6mbit burst 32kb limit 100kb", far);
            random_fill(pair->local, MIB);
            tow_status status =
                pair_move(pair, far ? TOW_READ : TOW_WRITE, pair->local, pair->remote, MIB);
            run_tool(far ? "tc qdisc delete dev far" : "tc qdisc delete dev near", "root", far);
            assert_ok(status);
            assert_memory_equal(remote_peek(&pair->target, pair->remote, MIB), pair->local, MIB);
        }
        pair_teardown((void **)&pair);
    }
}

static void assert_reads_by(struct pair *pair, const char *route)
{
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 8);
    remote_poke(&pair->target, pair->remote, route, 4);
    assert_ok(run(request));
    assert_string_equal(tow_request_route(request), route);
    assert_string_equal(pair->local, route);
    tow_request_release(request);
}

/* The new metadata is loaded twice: while the peer is connected, and once it is invalidated. */
static void fresh_metadata_reaches_a_peer_whose_address_has_changed(void **state)
{
    pair_routes = "ucx,tcp";
    struct pair *pair = *state = pair_open("2 s");
    assert_reads_by(pair, "ucx");
    run_tool("ip", "address delete 10.203.0.2/24 dev far", true);
    run_tool("ip", "address add 10.203.0.3/24 dev far", true);
    for (int round = 0; round < 2; round++) {
        remote_introduce(&pair->target, pair->agent);
        assert_reads_by(pair, "tcp");
        assert_ok(tow_peer_invalidate(pair->agent, pair->peer));
    }
}

int main(int argc, char **argv)
{
    if (!getenv("TOWLINE_TEST_NETNS")) {
        fprintf(stderr, "usage: two_hosts.sh 4 ucx_hosts\n");
        return 2;
    }
    give_ucx_device(if_nametoindex("near") ? "near" : "far");
    remote_main(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_listens_only_on_the_addresses_of_bind),
        cmocka_unit_test_setup(a_slow_link_that_moves_is_no_timeout, use_link),
        cmocka_unit_test_setup_teardown(fresh_metadata_reaches_a_peer_whose_address_has_changed,
                                        use_link, pair_teardown),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
