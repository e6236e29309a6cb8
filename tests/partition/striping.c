/* Which links tcp finds between two hosts, and how it shares them out. */
#include "support/links.h"

#include <stdio.h>

static const unsigned equal[] = {100, 100, 100, 100};

static size_t count_links_up(struct pair *pair)
{
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 1);
    tow_link_info link;
    size_t up = 0;
    for (size_t i = 0; tow_request_link(request, i, &link) == TOW_OK; i++)
        up += link.state == TOW_LINK_UP;
    tow_request_release(request);
    return up;
}

/* Moves `size` random bytes, and adds what each of the first `count` links has carried. */
static void move(struct pair *pair, tow_direction direction, size_t size, unsigned count,
                 uint64_t *carried)
{
    random_fill(pair->local + size, size);
    if (direction == TOW_READ)
        remote_poke(&pair->target, pair->remote, pair->local + size, size);
    else
        memcpy(pair->local, pair->local + size, size);
    for (unsigned i = 0; i < count; i++)
        carried[i] -= link_bytes(i);
    assert_ok(pair_move(pair, direction, pair->local, pair->remote, size));
    for (unsigned i = 0; i < count; i++)
        carried[i] += link_bytes(i);
    assert_memory_equal(pair->local, pair->local + size, size);
    assert_memory_equal(pair->local, remote_peek(&pair->target, pair->remote, size), size);
}

static void the_first_request_fills_every_link(void **state)
{
    links_make(4, equal);
    for (tow_direction direction = TOW_READ; direction <= TOW_WRITE; direction++) {
        struct pair *pair = pair_open(NULL);
        uint64_t carried[4] = {0};
        move(pair, direction, 4 * MIB, 4, carried);
        for (unsigned i = 0; i < 4; i++)
            assert_in_range(carried[i], MIB / 4, 3 * MIB);
        pair_teardown((void **)&pair);
    }
}

/* The slow link carries 2.5 MB/s. A single sample can be far off, since replies pile up while a
 * thread has no core. */
static bool shows_the_slow_rate(void *arg)
{
    struct pair *pair = arg;
    assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, MIB));
    uint64_t rate = link_info(pair, 0).rate;
    return rate > 1250000 && rate < 5000000;
}

static void links_carry_bytes_in_proportion_to_their_rates_and_say_so(void **state)
{
    links_make(2, (unsigned[]){20, 80});
    struct pair *pair = pair_open(NULL);
    uint64_t carried[2] = {0};
    links_await(pair, 3);
    move(pair, TOW_READ, 2 * MIB, 2, carried);
    move(pair, TOW_WRITE, 2 * MIB, 2, carried);
    assert_in_range(carried[1], 2 * carried[0], 8 * carried[0]);

    wait_until(shows_the_slow_rate, pair);
    tow_link_info fast = link_info(pair, 1);
    assert_string_equal(fast.route, "tcp");
    assert_string_equal(fast.name, "near1 to 10.204.1.2");
    assert_in_range(fast.bytes, carried[1] * 8 / 10, link_bytes(1));
    tow_bytes page;
    char line[128];
    snprintf(line, sizeof(line), "peer=\"target\",link=\"%s\"} %lu\n", fast.name, fast.bytes);
    assert_ok(tow_metrics_text(pair->agent, &page));
    assert_non_null(memmem(page.data, page.size, line, strlen(line)));
    tow_bytes_free(&page);
    pair_teardown((void **)&pair);
}

static void the_addresses_and_macvlans_of_one_nic_are_one_link(void **state)
{
    links_make(2, equal);
    on_both_hosts("ip address add 10.205.0.$me/24 dev ${end}0 label ${end}0:1;"
                  "ip address add fd00:70::$me/64 dev ${end}0 nodad;"
                  "ip link add link ${end}0 name upper type macvlan;"
                  "ip address add 10.206.0.$me/24 dev upper; ip link set upper up");
    struct pair *pair = pair_open(NULL);
    uint64_t carried[2] = {0};
    links_await(pair, 3);
    move(pair, TOW_READ, MIB, 2, carried);
    assert_int_equal(count_links_up(pair), 2);
    pair_teardown((void **)&pair);
}

/* Each NIC has a subnet and a routing table of its own, which leads everywhere. Only the NICs of
 * one rail reach each other, and the addresses give no hint of which those are. */
static void routed_nics_are_paired_even_if_the_likeliest_pairs_do_not_work(void **state)
{
    links_make(2, equal);
    on_both_hosts(
        "for i in 0 1; do ip address flush dev $end$i;"
        "ip address add 10.$((210 + (i + me) % 2)).$me.1/24 dev $end$i;"
        "ip route add default via 10.$((210 + (i + peer) % 2)).$peer.1 dev $end$i onlink "
        "table 10$i; ip rule add from 10.$((210 + (i + me) % 2)).$me.1 table 10$i;"
        "ip rule add to 10.$((210 + (i + peer) % 2)).$peer.1 table 10$i priority 20$i"
        "00; done; ip rule add priority 1 iif ${end}0 to 10.$((210 + (1 + me) % 2)).$me.1 "
        "blackhole; ip rule add priority 1 iif ${end}1 to 10.$((210 + me % 2)).$me.1 "
        "blackhole; ip rule add priority 2 table local; ip rule delete priority 0");
    struct pair *pair = pair_open(NULL);
    uint64_t carried[2] = {0};
    links_await(pair, 3);
    assert_string_equal(link_info(pair, 0).name, "near0 to 10.210.2.1");
    move(pair, TOW_WRITE, 2 * MIB, 2, carried);
    assert_true(carried[0] > MIB / 4 && carried[1] > MIB / 4);
    pair_teardown((void **)&pair);
}

static int forget_rules(void **state)
{
    on_both_hosts("ip rule flush; ip rule add priority 0 table local 2>/dev/null || true;"
                  "ip rule add priority 32766 table main");
    return 0;
}

static void tow_links_limits_how_many_are_used(void **state)
{
    links_make(3, equal);
    for (unsigned most = 1; most <= 2; most++) {
        setenv("TOW_LINKS", most == 1 ? "1" : "2", 1);
        struct pair *pair = pair_open(NULL);
        unsetenv("TOW_LINKS");
        uint64_t carried[3] = {0};
        move(pair, TOW_READ, 2 * MIB, 3, carried);
        for (unsigned i = 0; i < 3; i++)
            assert_int_equal(carried[i] > 64 * KIB, i < most);
        pair_teardown((void **)&pair);
    }
}

static void a_link_that_is_down_at_first_joins_later(void **state)
{
    links_make(2, equal);
    host_run(NEAR, "ip link set near0 down");
    struct pair *pair = pair_open(NULL);
    links_await(pair, 2);
    host_run(NEAR, "ip link set near0 up");
    links_await(pair, 3);
    pair_teardown((void **)&pair);
}

/* Times the links with a large request, and returns what the far ones carry of small requests. */
static uint64_t small_bytes_by_far_links(struct pair *pair)
{
    uint64_t before[4], carried[4] = {0}, by_far = 0;
    move(pair, TOW_READ, 4 * MIB, 4, carried);
    assert_true(carried[2] > MIB / 4 && carried[3] > MIB / 4);
    for (unsigned i = 0; i < 4; i++)
        before[i] = link_info(pair, i).bytes;
    for (int i = 0; i < 20; i++)
        assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, 64 * KIB));
    for (unsigned i = 2; i < 4; i++)
        by_far += link_info(pair, i).bytes - before[i];
    return by_far;
}

/* In two_sockets.xml, near0 and near1 are on the NUMA node that has all memory here. The other two
 * are faster, and take their part of a large request. A far link rightly wins if it seems three
 * times as fast, which a pause of a loaded machine can cause. So the links may be timed twice. */
static void small_requests_prefer_the_nics_near_their_memory(void **state)
{
    links_make(4, (unsigned[]){40, 40, 50, 50});
    struct pair *pair = pair_open(NULL);
    links_await(pair, 15);
    if (small_bytes_by_far_links(pair) != 0)
        assert_int_equal(small_bytes_by_far_links(pair), 0);
    pair_teardown((void **)&pair);
}

/* They are so far apart that a loaded machine does not reorder them. */
static void equal_requests_end_in_their_order_and_an_urgent_one_passes_them(void **state)
{
    enum {
        COUNT = 6
    };
    links_make(2, equal);
    struct pair *pair = pair_open(NULL);
    tow_request *requests[COUNT];
    links_await(pair, 3);
    for (size_t i = 0; i < COUNT; i++)
        requests[i] = pair_request(pair, TOW_READ, i * MIB, i * MIB, MIB);
    assert_ok(tow_request_set_priority(requests[COUNT - 1], TOW_URGENT));
    remote_freeze(&pair->target);
    for (size_t i = 0; i < COUNT; i++)
        assert_pending(tow_request_post(requests[i]));
    remote_thaw(&pair->target);
    uint64_t ends[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        tow_telemetry telemetry = {.size = sizeof(telemetry)};
        assert_ok(tow_request_wait(requests[i], PATIENCE_MS));
        assert_ok(tow_request_telemetry(requests[i], &telemetry));
        ends[i] = telemetry.start_ns + telemetry.transfer_ns;
        tow_request_release(requests[i]);
    }
    assert_true(ends[COUNT - 1] < ends[2] && ends[0] < ends[2] && ends[2] < ends[4]);
    pair_teardown((void **)&pair);
}

int main(int argc, char **argv)
{
    hosts_main(argc, argv);
    unsetenv("UCX_NET_DEVICES");
    setenv("HWLOC_XMLFILE", SAMPLES "/two_sockets.xml", 1);
    pair_routes = "tcp";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_request_fills_every_link),
        cmocka_unit_test(links_carry_bytes_in_proportion_to_their_rates_and_say_so),
        cmocka_unit_test(the_addresses_and_macvlans_of_one_nic_are_one_link),
        cmocka_unit_test_teardown(routed_nics_are_paired_even_if_the_likeliest_pairs_do_not_work,
                                  forget_rules),
        cmocka_unit_test(tow_links_limits_how_many_are_used),
        cmocka_unit_test(a_link_that_is_down_at_first_joins_later),
        cmocka_unit_test(small_requests_prefer_the_nics_near_their_memory),
        cmocka_unit_test(equal_requests_end_in_their_order_and_an_urgent_one_passes_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
