/* usage: two_hosts.sh 4 test_ucx_links [PATTERN]
 * The links of the ucx route, over UCX's TCP transport. UCX reads the routing table once in a
 * process, so all cases share the same three links. UCX gets the first two in most cases. */
#include "support/links.h"
#include "support/process.h"

#include "backends/ucx/library.h"
#include "base/util.h"

#include <stdio.h>

static const unsigned rates[] = {200, 200, 200};

/* A process knows only its own host's interfaces, and UCX warns of names that it does not know. */
static void use_devices(const char *near, const char *far)
{
    setenv("UCX_NET_DEVICES", near, 1);
    setenv("TOWLINE_TEST_FAR_DEVICES", far, 1);
}

static struct pair *open_with(const char *method, unsigned links)
{
#ifdef __SANITIZE_THREAD__ /* It sees no order between a get and the target's own accesses. */
    method = "messages";
#endif
    setenv("TOW_UCX_METHOD", method, 1);
    struct pair *pair = pair_open(NULL);
    links_await(pair, links);
    return pair;
}

static int by_messages(void **state)
{
    *state = open_with("messages", 3);
    return 0;
}

static int by_rma(void **state)
{
    *state = open_with("rma", 3);
    return 0;
}

/* UCX takes only interfaces that are running, which the kernel may say a second late. */
static int restore_settings(void **state)
{
    for (enum host host = NEAR; host <= FAR; host++)
        host_run(host, "timeout 30 sh -c 'while ip -brief link show type veth | grep -qv \" UP \";"
                       "do sleep 0.02; done'");
    use_devices("near0,near1", "far0,far1");
    unsetenv("TOWLINE_TEST_REFUSES_A_KEY");
    unsetenv("TOW_UCX_METHOD");
    pair_routes = "ucx";
    return state && *state ? pair_teardown(state) : 0;
}

/* Moves the first `size` bytes with a notification. The bytes after them keep what is expected. */
static tow_request *fresh_request(struct pair *pair, tow_direction direction, size_t size)
{
    uint64_t number = size;
    random_fill(pair->local + size, size);
    if (direction == TOW_READ)
        remote_poke(&pair->target, pair->remote, pair->local + size, size);
    else
        memcpy(pair->local, pair->local + size, size);
    tow_request *request = pair_request(pair, direction, 0, 0, size);
    assert_ok(tow_request_set_notification(request, &number, sizeof(number)));
    return request;
}

static void assert_ends_well(struct pair *pair, tow_request *request, size_t size,
                             const char *route)
{
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    assert_string_equal(tow_request_route(request), route);
    tow_request_release(request);
    assert_memory_equal(pair->local, pair->local + size, size);
    assert_memory_equal(pair->local, remote_peek(&pair->target, pair->remote, size), size);
    pair_assert_notified(pair, size);
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
}

static void assert_moves(struct pair *pair, tow_direction direction, size_t size, const char *route)
{
    tow_request *request = fresh_request(pair, direction, size);
    assert_pending(tow_request_post(request));
    assert_ends_well(pair, request, size, route);
}

/* The links that carry a part of one request, as bits by number. */
static unsigned links_taken(struct pair *pair, tow_direction direction)
{
    uint64_t before[TOW_COUNT(rates)];
    unsigned taken = 0;
    for (unsigned i = 0; i < TOW_COUNT(rates); i++)
        before[i] = link_bytes(i);
    assert_moves(pair, direction, 3 * MIB, "ucx");
    for (unsigned i = 0; i < TOW_COUNT(rates); i++)
        taken |= (unsigned)(link_bytes(i) > before[i] + 64 * KIB) << i;
    return taken;
}

/* One READ and one WRITE each take all these links, and no request takes another. On a busy machine
 * a link can seem slow or silent for a moment, and is then left out until it has been measured
 * anew.
 */
static void assert_stripes_over(struct pair *pair, unsigned links)
{
    for (int direction = TOW_READ; direction <= TOW_WRITE; direction++) {
        unsigned taken = 0;
        for (uint64_t until = tow_deadline(PATIENCE_MS); taken != links && tow_now() < until;) {
            taken = links_taken(pair, (tow_direction)direction);
            assert_int_equal(taken & ~links, 0);
        }
        assert_int_equal(taken, links);
    }
}

static void one_request_takes_every_link_that_the_user_allows(void **state)
{
    assert_stripes_over(*state, 3);
    pair_teardown(state);
    *state = NULL;
    use_devices("all", "all");
    assert_stripes_over(*state = open_with("rma", 7), 7);
}

static size_t count_links(struct pair *pair)
{
    assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, 256 * KIB));
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 1);
    size_t count = 0;
    while (tow_request_link(request, count, &(tow_link_info){0}) == TOW_OK)
        count++;
    tow_request_release(request);
    return count;
}

static bool lists_nics(tow_agent *agent)
{
    tow_bytes blob;
    assert_ok(tow_metadata_export(agent, &blob));
    bool lists = memmem(blob.data, blob.size, "TOWNICS1", 8);
    tow_bytes_free(&blob);
    return lists;
}

static void links_stay_off_where_they_are_unwanted_or_cannot_be_cut(void **state)
{
    const char *const settings[][2] = {{"TOW_LINKS", "1"}, {"TOW_UCX_ERROR_MODE", "none"}};
    for (size_t i = 0; i < TOW_COUNT(settings); i++) {
        setenv(settings[i][0], settings[i][1], 1);
        struct pair *pair = pair_open(NULL);
        unsetenv(settings[i][0]);
        assert_false(lists_nics(pair->agent));
        assert_int_equal(count_links(pair), 0);
        pair_teardown((void **)&pair);
    }
}

static void a_host_with_one_nic_lists_none_and_finds_its_partner(void **state)
{
    use_devices("near1", "far0,far1");
    struct pair *pair = *state = open_with("rma", 2);
    assert_false(lists_nics(pair->agent));
    assert_string_equal(link_info(pair, 1).name, "near1 to far1");
    assert_int_equal(count_links(pair), 2);
    assert_stripes_over(pair, 2);
}

static __typeof__(tow_ucp.mem_map) real_mem_map;

/* A pool is registered with the main context first, and then with each NIC's. */
static ucs_status_t refuse_last_nic(ucp_context_h context, const ucp_mem_map_params_t *params,
                                    ucp_mem_h *memory)
{
    static int pools;
    return params->length == POOL && ++pools == 3 ? UCS_ERR_IO_ERROR
                                                  : real_mem_map(context, params, memory);
}

static void a_link_serves_a_region_that_its_nic_could_not_register(void **state)
{
    setenv("TOWLINE_TEST_REFUSES_A_KEY", "1", 1);
    assert_stripes_over(*state = open_with("rma", 3), 3);
}

/* Posts the request, and freezes the target once the link has carried some of it. */
static void pause_under_request(struct pair *pair, tow_request *request, unsigned link)
{
    link_post_onto(request, link);
    remote_freeze(&pair->target);
}

/* The target is paused while the link breaks, so that the request cannot end first. */
static void break_under_request(struct pair *pair, tow_direction direction, unsigned link,
                                enum link_fault fault, const char *reason)
{
    uint64_t failures = link_info(pair, link).failures;
    tow_request *request = fresh_request(pair, direction, 3 * MIB);
    pause_under_request(pair, request, link);
    link_break(link, fault);
    remote_thaw(&pair->target);
    uint64_t broken_at = tow_now();
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    print_message("The request ended %lu ms after the break.\n", (tow_now() - broken_at) / TOW_MS);
    assert_ends_well(pair, request, 3 * MIB, "ucx");
    link_assert_returns(pair, link, failures, reason);
}

static void a_request_survives_the_loss_of_a_link_and_the_link_returns(void **state)
{
    break_under_request(*state, TOW_READ, 0, LINK_NO_CARRIER, "");
    break_under_request(*state, TOW_WRITE, 1, LINK_NO_CARRIER, "");
    break_under_request(*state, TOW_READ, 1, LINK_SILENT, "it is silent");
    break_under_request(*state, TOW_WRITE, 0, LINK_SILENT, "it is silent");
    assert_stripes_over(*state, 3);
}

static void a_peer_that_pauses_costs_no_request(void **state)
{
    struct pair *pair = *state;
    tow_request *request = fresh_request(pair, TOW_READ, 3 * MIB);
    pause_under_request(pair, request, 0);
    tow_request_wait(request, 600);
    remote_thaw(&pair->target);
    assert_ends_well(pair, request, 3 * MIB, "ucx");
}

static void a_link_that_is_lost_while_idle_fails_no_request_or_ping(void **state)
{
    struct pair *pair = *state;
    for (unsigned link = 0; link < 2; link++) {
        link_break(link, link ? LINK_SILENT : LINK_NO_CARRIER);
        assert_ok(tow_peer_ping(pair->agent, pair->peer, PATIENCE_MS));
        assert_moves(pair, TOW_WRITE, MIB, "ucx");
        link_mend(link);
        links_await(pair, 3);
    }
}

/* Lets the packets that link 0 has held back arrive, and checks that they change nothing. The link
 * is in order, so they have arrived once it is up again. */
static void assert_nothing_lands_late(struct pair *pair)
{
    memset(pair->local, 2, MIB);
    assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, MIB));
    assert_int_equal(link_info(pair, 0).state, TOW_LINK_DOWN);
    link_mend(0);
    links_await(pair, 3);
    assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, MIB), MIB, 2));
}

/* The link must hold a lease when it sticks, or it would send none of the bytes. */
static void stick_link(struct pair *pair)
{
    assert_stripes_over(pair, 3);
    memset(pair->local, 1, MIB);
    link_break(0, LINK_STUCK);
}

static void no_late_frame_lands_on_a_later_write(void **state)
{
    struct pair *pair = *state;
    stick_link(pair);
    assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, MIB));
    assert_nothing_lands_late(pair);
}

static void nor_does_that_of_a_write_that_was_cancelled(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, MIB);
    stick_link(pair);
    assert_pending(tow_request_post(request));
    assert_pending(tow_request_wait(request, 50));
    assert_ok(tow_request_cancel(request));
    tow_request_release(request);
    assert_nothing_lands_late(pair);
}

/* Only the answers are lost, so every batch that link 0 takes does arrive. */
static void notifications_arrive_once_and_in_order_when_their_answers_are_lost(void **state)
{
    struct pair *pair = *state;
    link_break(1, LINK_NO_CARRIER);
    links_await(pair, 1);
    host_run(FAR, "tc qdisc replace dev far0 root handle 2: blackhole");
    for (uint64_t i = 0; i < 3; i++)
        assert_ok(tow_notify(pair->agent, pair->peer, &i, sizeof(i)));
    link_mend(1);
    assert_ok(tow_notify_flush(pair->agent, PATIENCE_MS));
    assert_int_equal(link_info(pair, 0).state, TOW_LINK_DOWN);
    link_break(0, LINK_SILENT);
    link_mend(0);
    for (uint64_t i = 0; i < 3; i++)
        pair_assert_notified(pair, i);
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
}

/* UCX takes longer than the target's timeout to notice the loss by itself. */
static void deregister_after_loss(void **state, bool is_noticed)
{
    struct pair *pair = *state = pair_open("5 s");
    links_await(pair, 3);
    assert_stripes_over(pair, 3);
    link_break(0, LINK_SILENT);
    if (is_noticed)
        links_await(pair, 2);
    tow_status status = remote_call(&pair->target, REMOTE_DEREGISTER, pair->remote, POOL, 0);
    link_mend(0);
    assert_ok(status);
    assert_fails(pair_move(pair, TOW_READ, pair->local, pair->remote, MIB), TOW_ERR_NOT_REGISTERED,
                 "");
}

static void the_leases_of_a_lost_link_hold_up_no_deregistration(void **state)
{
    deregister_after_loss(state, true);
}

static void nor_do_those_of_a_link_whose_loss_nobody_has_noticed(void **state)
{
    deregister_after_loss(state, false);
}

/* UCX's own choice of path is one of the two. */
static void a_link_that_is_silent_from_the_start_costs_no_request(void **state)
{
    for (unsigned link = 0; link < 2; link++) {
        /* A search for a neighbour that began while the other link was silent would fail it too. */
        for (enum host host = NEAR; host <= FAR; host++)
            host_run(host, "ip neighbour flush to 10.204.0.0/16");
        struct pair *pair = pair_open("4 s");
        link_break(link, LINK_SILENT);
        tow_status status = pair_move(pair, TOW_WRITE, pair->local, pair->remote, MIB);
        link_mend(link);
        assert_ok(status);
        pair_teardown((void **)&pair);
    }
}

static bool is_back_on_ucx(void *request)
{
    assert_ok(run(request));
    return strcmp(tow_request_route(request), "ucx") == 0;
}

/* Only the second link returns, whichever UCX would choose. */
static void tcp_takes_over_when_every_link_fails_until_one_returns(void **state)
{
    pair_routes = "ucx,tcp";
    struct pair *pair = *state = pair_open("3 s");
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 4 * KIB);
    links_await(pair, 3);
    link_break(0, LINK_SILENT);
    link_break(1, LINK_SILENT);
    assert_moves(pair, TOW_WRITE, MIB, "tcp");
    link_mend(1);
    wait_until(is_back_on_ucx, request);
    link_mend(0);
    tow_request_release(request);
    assert_moves(pair, TOW_WRITE, MIB, "ucx");
}

/* The batch has arrived, but no answer does. tcp could not tell that it is a repeat. */
static void a_notification_that_may_have_arrived_does_not_move_to_tcp(void **state)
{
    pair_routes = "ucx,tcp";
    struct pair *pair = *state = pair_open("2 s");
    links_await(pair, 3);
    host_run(FAR,
             "for name in far0 far1; do tc qdisc replace dev $name root handle 2: blackhole; done");
    assert_ok(tow_notify(pair->agent, pair->peer, &(uint64_t){7}, sizeof(uint64_t)));
    tow_status status = tow_notify_flush(pair->agent, PATIENCE_MS);
    for (unsigned link = 0; link < 2; link++) {
        link_break(link, LINK_SILENT);
        link_mend(link);
    }
    pair_assert_notified(pair, 7);
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    assert_int_not_equal(status, TOW_OK);
}

#define CASE(name, set_up)                                                                         \
    {                                                                                              \
#name ", " #set_up, name, set_up, restore_settings                                         \
    }
#define OWN_PAIR(name) cmocka_unit_test_teardown(name, restore_settings)

int main(int argc, char **argv)
{
    const char *far_devices = getenv("TOWLINE_TEST_FAR_DEVICES");
    setenv("UCX_TLS", "tcp", 1);
    give_ucx_device(far_devices ? far_devices : "");
    if (getenv("TOWLINE_TEST_REFUSES_A_KEY") && tow_libucp_load() == TOW_OK) {
        real_mem_map = tow_ucp.mem_map;
        tow_ucp.mem_map = refuse_last_nic;
    }
    hosts_main(argc, argv);
    links_make(TOW_COUNT(rates), rates);
    restore_settings(NULL);
    const struct CMUnitTest tests[] = {
        CASE(one_request_takes_every_link_that_the_user_allows, by_messages),
        OWN_PAIR(links_stay_off_where_they_are_unwanted_or_cannot_be_cut),
        OWN_PAIR(a_host_with_one_nic_lists_none_and_finds_its_partner),
        OWN_PAIR(a_link_serves_a_region_that_its_nic_could_not_register),
        CASE(a_request_survives_the_loss_of_a_link_and_the_link_returns, by_messages),
        CASE(a_request_survives_the_loss_of_a_link_and_the_link_returns, by_rma),
        CASE(a_peer_that_pauses_costs_no_request, by_rma),
        CASE(a_link_that_is_lost_while_idle_fails_no_request_or_ping, by_rma),
        CASE(no_late_frame_lands_on_a_later_write, by_messages),
        CASE(no_late_frame_lands_on_a_later_write, by_rma),
        CASE(nor_does_that_of_a_write_that_was_cancelled, by_messages),
        CASE(notifications_arrive_once_and_in_order_when_their_answers_are_lost, by_messages),
        OWN_PAIR(the_leases_of_a_lost_link_hold_up_no_deregistration),
        OWN_PAIR(nor_do_those_of_a_link_whose_loss_nobody_has_noticed),
        OWN_PAIR(a_link_that_is_silent_from_the_start_costs_no_request),
        OWN_PAIR(tcp_takes_over_when_every_link_fails_until_one_returns),
        OWN_PAIR(a_notification_that_may_have_arrived_does_not_move_to_tcp),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
