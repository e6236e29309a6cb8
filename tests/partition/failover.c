/* tcp loses one of two links, in each way and at each moment. */
#include "support/links.h"

#include "base/util.h"

static const unsigned rates[] = {100, 100};

static int two_links(void **state)
{
    links_make(2, rates);
    links_await(*state = pair_open(NULL), 3);
    return 0;
}

static void assert_takes_only(struct pair *pair, uint64_t number)
{
    pair_assert_notified(pair, number);
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
}

/* The target is paused while the link breaks, so that the request cannot end first. */
static void break_under_request(struct pair *pair, tow_direction direction, unsigned link,
                                enum link_fault fault, const char *reason)
{
    size_t size = 3 * MIB;
    uint64_t number = link + 1, failures = link_info(pair, link).failures;
    random_fill(pair->local + size, size);
    if (direction == TOW_READ)
        remote_poke(&pair->target, pair->remote, pair->local + size, size);
    else
        memcpy(pair->local, pair->local + size, size);
    tow_request *request = pair_request(pair, direction, 0, 0, size);
    assert_ok(tow_request_set_notification(request, &number, sizeof(number)));
    link_post_onto(request, link);
    remote_freeze(&pair->target);
    link_break(link, fault);
    remote_thaw(&pair->target);
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    tow_request_release(request);
    assert_memory_equal(pair->local, pair->local + size, size);
    assert_memory_equal(pair->local, remote_peek(&pair->target, pair->remote, size), size);
    assert_takes_only(pair, number);

    link_assert_returns(pair, link, failures, reason);
}

static void a_request_survives_the_loss_of_a_carrier_and_the_link_returns(void **state)
{
    break_under_request(*state, TOW_READ, 0, LINK_NO_CARRIER, "NIC has no carrier");
    break_under_request(*state, TOW_WRITE, 1, LINK_NO_CARRIER, "NIC has no carrier");
}

static void a_request_survives_a_link_that_drops_everything_and_the_link_returns(void **state)
{
    break_under_request(*state, TOW_READ, 1, LINK_SILENT, "it is silent");
    break_under_request(*state, TOW_WRITE, 0, LINK_SILENT, "it is silent");
}

/* A bridge stands for a switch between the hosts. */
static void the_target_tells_of_a_carrier_that_only_it_has_lost(void **state)
{
    links_make(2, rates);
    host_run(FAR, "ip link add switch type bridge; ip address flush dev far0;"
                  "ip link add port type veth peer name nic; ip address add 10.204.0.2/24 dev nic;"
                  "for name in far0 port; do ip link set $name master switch; done;"
                  "for name in switch port nic; do ip link set $name up; done");
    struct pair *pair = *state = pair_open(NULL);
    links_await(pair, 3);
    host_run(FAR, "ip link set port down");
    links_await(pair, 2);
    assert_string_equal(link_info(pair, 0).reason, "the peer's NIC has no carrier");
    host_run(FAR, "ip link delete switch; ip link delete port");
}

static void a_link_that_is_lost_while_idle_fails_no_small_request_or_ping(void **state)
{
    struct pair *pair = *state;
    for (unsigned link = 0; link < 2; link++) {
        link_break(link, LINK_NO_CARRIER);
        assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, 4 * KIB));
        assert_ok(tow_peer_ping(pair->agent, pair->peer, PATIENCE_MS));
        link_mend(link);
        links_await(pair, 3);
    }
}

/* Overwrites the bytes, lets the packets that link 0 has held back arrive, and checks that they
 * change nothing. The link keeps its packets in order, so they have arrived once it carries bytes
 * again. */
static void assert_nothing_lands_late(struct pair *pair, size_t size)
{
    memset(pair->local, 2, size);
    for (size_t at = 0; at < size; at += 64 * KIB)
        assert_ok(pair_move(pair, TOW_WRITE, pair->local + at, pair->remote + at, 64 * KIB));
    link_mend(0);
    for (uint64_t before = link_info(pair, 0).bytes; link_info(pair, 0).bytes == before;)
        assert_ok(pair_move(pair, TOW_READ, pair->local + MIB, pair->remote + MIB, 2 * MIB));
    assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, size), size, 2));
}

static void a_late_frame_never_lands_on_a_later_write(void **state)
{
    struct pair *pair = *state;
    memset(pair->local, 1, MIB);
    link_break(0, LINK_STUCK);
    assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, MIB));
    assert_nothing_lands_late(pair, MIB);
}

/* Link 0 is the slower, so the small WRITEs that follow would never meet it by themselves. */
static void nor_does_that_of_a_write_that_was_cancelled(void **state)
{
    links_make(2, (unsigned[]){30, 200});
    struct pair *pair = *state = pair_open(NULL);
    links_await(pair, 3);
    assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, POOL));
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, MIB);
    memset(pair->local, 1, MIB);
    link_break(0, LINK_STUCK);
    assert_pending(tow_request_post(request));
    assert_true(tow_request_wait(request, 100) >= 0);
    assert_ok(tow_request_cancel(request));
    tow_request_release(request);
    assert_nothing_lands_late(pair, MIB);
}

/* Only the answers are lost, so every batch that the link takes does arrive. */
static void notifications_arrive_once_and_in_order_when_their_answers_are_lost(void **state)
{
    struct pair *pair = *state;
    uint64_t sent = 0;
    for (unsigned link = 0; link < 2; link++) {
        char command[64];
        snprintf(command, sizeof(command), "tc qdisc replace dev far%u root handle 2: blackhole",
                 link);
        link_break(!link, LINK_NO_CARRIER);
        links_await(pair, 1u << link);
        host_run(FAR, command);
        for (int i = 0; i < 3; i++, sent++)
            assert_ok(tow_notify(pair->agent, pair->peer, &sent, sizeof(sent)));
        link_mend(!link);
        assert_ok(tow_notify_flush(pair->agent, PATIENCE_MS));
        assert_int_equal(link_info(pair, link).state, TOW_LINK_DOWN);
        link_break(link, LINK_SILENT);
        link_mend(link);
        links_await(pair, 3);
    }
    for (uint64_t i = 0; i < sent; i++) {
        assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
        assert_memory_equal((char *)pair->target.bytes.data + sizeof("initiator"), &i, sizeof(i));
    }
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
}

static void a_request_waits_while_no_link_is_up(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, MIB);
    random_fill(pair->local, MIB);
    link_break(0, LINK_NO_CARRIER);
    link_break(1, LINK_NO_CARRIER);
    assert_pending(tow_request_post(request));
    assert_pending(tow_request_wait(request, 200));
    link_mend(1);
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    assert_memory_equal(pair->local, remote_peek(&pair->target, pair->remote, MIB), MIB);
    tow_request_release(request);
}

/* The third link is past the limit, and link 0 reaches it only after two addresses that are silent.
 */
static void any_path_takes_over_when_every_link_is_silent(void **state)
{
    links_make(3, (unsigned[]){100, 100, 100});
    setenv("TOW_LINKS", "2", 1);
    struct pair *pair = *state = pair_open("5 s");
    unsetenv("TOW_LINKS");
    links_await(pair, 3);
    link_break(0, LINK_SILENT);
    link_break(1, LINK_SILENT);
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, MIB);
    assert_pending(tow_request_post(request));
    assert_ok(tow_request_cancel(request));
    random_fill(pair->local, MIB);
    assert_ok(run(request));
    assert_memory_equal(pair->local, remote_peek(&pair->target, pair->remote, MIB), MIB);
    tow_request_release(request);
}

static void a_paused_peer_costs_no_link_and_a_dead_one_fails_the_request(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_endless(pair, TOW_WRITE, MIB);
    link_post_onto(request, 1);
    remote_freeze(&pair->target);
    assert_pending(tow_request_wait(request, 700));
    assert_true(link_info(pair, 0).state == TOW_LINK_UP && link_info(pair, 1).state == TOW_LINK_UP);
    remote_kill(&pair->target);
    assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_PEER_LOST, "Connection re");
    tow_request_release(request);
}

static void a_request_times_out_once_every_link_is_silent(void **state)
{
    links_make(2, rates);
    struct pair *pair = *state = pair_open("1 s");
    links_await(pair, 3);
    link_break(0, LINK_SILENT);
    link_break(1, LINK_SILENT);
    assert_fails(pair_move(pair, TOW_WRITE, pair->local, pair->remote, MIB), TOW_ERR_TIMEOUT,
                 "no progress");
}

/* The first two requests fill the window, so the last has no share when the connection is given up.
 */
static void a_request_that_waits_behind_one_that_times_out_is_told_why_it_fails(void **state)
{
    links_make(1, rates);
    struct pair *pair = *state = pair_open("400 ms");
    tow_request *requests[3];
    pair_connect(pair);
    remote_freeze(&pair->target);
    for (size_t i = 0; i < TOW_COUNT(requests); i++) {
        requests[i] = pair_request(pair, TOW_READ, 2 * i * MIB, 2 * i * MIB, 2 * MIB);
        assert_pending(tow_request_post(requests[i]));
        tow_request_wait(requests[0], i ? 0 : 200);
    }
    for (size_t i = 0; i < TOW_COUNT(requests); i++) {
        assert_fails(tow_request_wait(requests[i], PATIENCE_MS), TOW_ERR_TIMEOUT, "over tcp: ");
        assert_true(strstr(tow_last_error(), "stalled") || strstr(tow_last_error(), "no progress"));
        tow_request_release(requests[i]);
    }
}

#define LINKS_TEST(name) cmocka_unit_test_setup_teardown(name, two_links, pair_teardown)

int main(int argc, char **argv)
{
    hosts_main(argc, argv);
    unsetenv("UCX_NET_DEVICES");
    pair_routes = "tcp";
    const struct CMUnitTest tests[] = {
        LINKS_TEST(a_request_survives_the_loss_of_a_carrier_and_the_link_returns),
        LINKS_TEST(a_request_survives_a_link_that_drops_everything_and_the_link_returns),
        cmocka_unit_test_teardown(the_target_tells_of_a_carrier_that_only_it_has_lost,
                                  pair_teardown),
        LINKS_TEST(a_link_that_is_lost_while_idle_fails_no_small_request_or_ping),
        LINKS_TEST(a_late_frame_never_lands_on_a_later_write),
        cmocka_unit_test_teardown(nor_does_that_of_a_write_that_was_cancelled, pair_teardown),
        LINKS_TEST(notifications_arrive_once_and_in_order_when_their_answers_are_lost),
        LINKS_TEST(a_request_waits_while_no_link_is_up),
        cmocka_unit_test_teardown(any_path_takes_over_when_every_link_is_silent, pair_teardown),
        cmocka_unit_test_teardown(
            a_request_that_waits_behind_one_that_times_out_is_told_why_it_fails, pair_teardown),
        LINKS_TEST(a_paused_peer_costs_no_link_and_a_dead_one_fails_the_request),
        cmocka_unit_test_teardown(a_request_times_out_once_every_link_is_silent, pair_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
