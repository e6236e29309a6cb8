/* usage: two_hosts.sh 4 outage
 * On tcp, a timeout means that the peer made no progress: not that the link is slow, that it was
 * down for a while, or that TCP is backing off. */
#include "base/util.h"
#include "support/hosts.h"
#include "support/pair.h"

#include <unistd.h>

static void limit_link(void)
{
    host_run(NEAR, "tc qdisc add dev near root tbf rate 20mbit burst 128kb limit 400kb");
    host_run(FAR, "tc qdisc add dev far root tbf rate 20mbit burst 128kb limit 400kb");
}

static void free_link(void)
{
    host_run(NEAR, "tc qdisc delete dev near root");
    host_run(FAR, "tc qdisc delete dev far root");
}

static void close_pair(struct pair *pair)
{
    pair_teardown((void *[]){pair});
}

/* Starts to move `size` random bytes, `times` over. */
static tow_request *start(struct pair *pair, tow_direction direction, size_t size, size_t times)
{
    random_fill(pair->local, size);
    if (direction == TOW_READ) {
        remote_poke(&pair->target, pair->remote, pair->local, size);
        memset(pair->local, 0, size);
    }
    tow_list *local = list_of((uintptr_t)pair->local, size, 0, times);
    tow_list *remote = list_of(pair->remote, size, 0, times);
    tow_request *request;
    assert_ok(tow_request_create(pair->agent, direction, local, pair->peer, remote, 0, &request));
    tow_list_destroy(local);
    tow_list_destroy(remote);
    assert_pending(tow_request_post(request));
    return request;
}

static void finish(struct pair *pair, tow_request *request, size_t size)
{
    assert_ok(tow_request_wait(request, 2 * PATIENCE_MS));
    tow_request_release(request);
    assert_false(all_bytes_are(pair->local, size, 0));
    assert_memory_equal(remote_peek(&pair->target, pair->remote, size), pair->local, size);
}

static void assert_notified_once(struct pair *pair)
{
    assert_ok(tow_notify_flush(pair->agent, PATIENCE_MS));
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
}

static void a_slow_link_times_out_no_transfer_nor_what_waits_behind_it(void **state)
{
    limit_link();
    setenv("TOW_STREAMS", "4", 1);
    for (tow_direction direction = TOW_READ; direction <= TOW_WRITE; direction++) {
        size_t size = direction == TOW_WRITE ? POOL : POOL / 2,
               times = direction == TOW_WRITE ? 2 : 1;
        struct pair *pair = pair_open("1000");
        tow_request *request = start(pair, direction, size, times);
        assert_pending(tow_request_wait(request, 200));
        assert_ok(tow_peer_watch(pair->agent, pair->peer));
        assert_ok(tow_notify(pair->agent, pair->peer, "behind", 6));
        finish(pair, request, size);
        assert_notified_once(pair);
        assert_pending(tow_departure_take(pair->agent, 0, &(tow_departure){0}));
        close_pair(pair);
    }
    unsetenv("TOW_STREAMS");
    free_link();
}

/* TCP retries after 0.2, 0.6, 1.4, 3, 6.2 and 12.6 s. */
static void everything_goes_on_once_a_link_is_back(void **state)
{
    enum {
        READING,
        WRITING,
        CANCELLING,
        CONNECTING,
        NOTIFYING,
        PAIRS
    };
    struct pair *pairs[PAIRS];
    for (int i = 0; i < PAIRS; i++) {
        pairs[i] = pair_open("11 s");
        if (i != CONNECTING)
            assert_ok(tow_peer_connect(pairs[i]->agent, pairs[i]->peer));
    }
    limit_link();
    tow_request *reading = start(pairs[READING], TOW_READ, POOL, 1);
    tow_request *writing = start(pairs[WRITING], TOW_WRITE, POOL, 1);
    tow_request *cancelled = start(pairs[CANCELLING], TOW_WRITE, POOL, 1);
    assert_pending(tow_request_wait(reading, 200));
    host_run(FAR, "ip link set far down");
    free_link();
    assert_ok(tow_request_cancel(cancelled));
    tow_request_release(cancelled);
    tow_request *following = start(pairs[CANCELLING], TOW_WRITE, POOL, 1);
    tow_request *connecting = start(pairs[CONNECTING], TOW_READ, KIB, 1);
    assert_ok(tow_notify(pairs[NOTIFYING]->agent, "target", "late", 4));
    assert_ok(tow_peer_watch(pairs[NOTIFYING]->agent, "target"));
    assert_pending(tow_request_wait(reading, 7500));
    host_run(FAR, "ip link set far up");

    finish(pairs[READING], reading, POOL);
    finish(pairs[WRITING], writing, POOL);
    finish(pairs[CANCELLING], following, POOL);
    finish(pairs[CONNECTING], connecting, KIB);
    assert_notified_once(pairs[NOTIFYING]);
    assert_pending(tow_departure_take(pairs[NOTIFYING]->agent, 0, &(tow_departure){0}));
    for (int i = 0; i < PAIRS; i++)
        close_pair(pairs[i]);
}

static void a_notification_whose_answer_was_lost_is_not_doubled(void **state)
{
    struct pair *pair = *state = pair_open("10 s");
    assert_ok(tow_peer_connect(pair->agent, pair->peer));
    host_run(FAR, "echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter >/dev/null;"
                  "ip neighbour replace 10.203.0.1 lladdr 2:0:0:0:0:1 dev far nud permanent");
    assert_ok(tow_notify(pair->agent, pair->peer, "once", 4));
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, PATIENCE_MS, 0, 0));
    host_run(NEAR, "ip address add 10.203.0.3/32 dev near;"
                   "ip route add 10.203.0.2 dev near src 10.203.0.3");
    tow_status flushed = tow_notify_flush(pair->agent, PATIENCE_MS);
    host_run(FAR, "ip neighbour delete 10.203.0.1 dev far");
    host_run(NEAR, "ip route delete 10.203.0.2; ip address delete 10.203.0.3/32 dev near");
    assert_ok(flushed);
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
}

/* Both hosts have 172.17.0.1, as they would with Docker, so dialling that is refused. */
static void a_notification_waits_for_a_route_but_not_for_a_dead_peer(void **state)
{
    host_run(NEAR, "ip address add 172.17.0.1/32 dev near");
    host_run(FAR, "ip address add 172.17.0.1/32 dev far");
    struct pair *pair = *state = pair_open("1 min");
    host_run(NEAR, "ip route delete 10.203.0.0/24 dev near");
    assert_ok(tow_notify(pair->agent, pair->peer, "late", 4));
    tow_status early = tow_notify_flush(pair->agent, 300);
    host_run(NEAR, "ip route add 10.203.0.0/24 dev near");
    assert_pending(early);
    assert_notified_once(pair);

    remote_kill(&pair->target);
    assert_fails(tow_peer_ping(pair->agent, pair->peer, PATIENCE_MS), TOW_ERR_PEER_LOST,
                 "10.203.0.2");
    host_run(NEAR, "ip address delete 172.17.0.1/32 dev near");
    host_run(FAR, "ip address delete 172.17.0.1/32 dev far");
}

static void a_route_that_stays_away_is_named_at_the_timeout(void **state)
{
    struct pair *pair = *state = pair_open("300 ms");
    host_run(NEAR, "ip route delete 10.203.0.0/24 dev near");
    tow_status status = pair_move(pair, TOW_READ, pair->local, pair->remote, 8);
    host_run(NEAR, "ip route add 10.203.0.0/24 dev near");
    assert_fails(status, TOW_ERR_TIMEOUT, "Network is unreachable");
}

static void a_path_that_carries_only_handshakes_times_out(void **state)
{
    struct pair *pair = *state = pair_open("1 s");
    host_run(NEAR, "tc qdisc add dev near root tbf rate 1gbit burst 1000 limit 100kb");
    tow_status status = pair_move(pair, TOW_WRITE, pair->local, pair->remote, MIB);
    host_run(NEAR, "tc qdisc delete dev near root");
    assert_fails(status, TOW_ERR_TIMEOUT, "no progress");
}

#define TEST(name) cmocka_unit_test_teardown(name, pair_teardown)

int main(int argc, char **argv)
{
    hosts_main(argc, argv);
    pair_routes = "tcp";
    const struct CMUnitTest tests[] = {
        TEST(a_notification_waits_for_a_route_but_not_for_a_dead_peer),
        TEST(a_route_that_stays_away_is_named_at_the_timeout),
        TEST(a_notification_whose_answer_was_lost_is_not_doubled),
        TEST(a_path_that_carries_only_handshakes_times_out),
        cmocka_unit_test(a_slow_link_times_out_no_transfer_nor_what_waits_behind_it),
        cmocka_unit_test(everything_goes_on_once_a_link_is_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
