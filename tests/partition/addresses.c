/* usage: two_hosts.sh 4 addresses
 * How tcp finds a peer whose addresses change, and what it makes of the one that it reaches. */
#include "backends/tcp/guard.h"
#include "base/os.h"
#include "engines/wire/handshake.h"
#include "support/hosts.h"
#include "support/pair.h"

#include <poll.h>
#include <stdio.h>

static void restart(struct pair *pair, const char *key, const char *value)
{
    remote_stop(&pair->target);
    remote_start(&pair->target, "target", (tow_setting[]){{"routes", "tcp"}, {key, value}, {0}});
    pair->remote = remote_region(&pair->target, POOL, PRIVATE);
    remote_introduce(&pair->target, pair->agent);
}

static void give_far_host(const char *address)
{
    char command[128];
    snprintf(command, sizeof(command), "ip -4 address flush dev far; ip address add %s/24 dev far",
             address);
    host_run(FAR, command);
}

static int tear_down(void **state)
{
    give_far_host("10.203.0.2");
    return pair_teardown(state);
}

static tow_status fetch(struct pair *pair)
{
    return pair_move(pair, TOW_READ, pair->local, pair->remote, POOL);
}

static void newer_metadata_moves_open_connections_and_older_does_no_harm(void **state)
{
    struct pair *pair = *state;
    tow_bytes older = pair->target.bytes;
    pair->target.bytes = (tow_bytes){0};
    assert_ok(fetch(pair));
    give_far_host("10.203.0.7");
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, POOL);
    assert_pending(tow_request_post(request));
    remote_introduce(&pair->target, pair->agent);
    assert_ok(tow_peer_load(pair->agent, older.data, older.size, NULL));
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    tow_request_release(request);
    tow_bytes_free(&older);
}

/* The notification keeps the invalidated peer connected, so loading it again revives it. */
static void a_revived_peer_gets_its_new_address(void **state)
{
    struct pair *pair = *state;
    give_far_host("10.203.0.7");
    assert_ok(tow_notify(pair->agent, pair->peer, "kept", 4));
    assert_ok(tow_peer_invalidate(pair->agent, pair->peer));
    remote_introduce(&pair->target, pair->agent);
    assert_ok(tow_notify_flush(pair->agent, PATIENCE_MS));
    assert_ok(fetch(pair));
}

static void a_peer_that_had_no_address_gains_one(void **state)
{
    struct pair *pair = *state;
    host_run(FAR, "ip -4 address flush dev far");
    restart(pair, "bind", "all");
    assert_fails(fetch(pair), TOW_ERR_NO_ROUTE, "no address");
    give_far_host("10.203.0.7");
    remote_introduce(&pair->target, pair->agent);
    assert_ok(fetch(pair));
}

static void an_interface_that_is_bound_by_name_is_followed(void **state)
{
    struct pair *pair = *state;
    restart(pair, "bind", "far");
    for (int host = 10; host < 22; host++) {
        char address[32];
        snprintf(address, sizeof(address), "10.203.0.%d", host);
        give_far_host(address);
        remote_introduce(&pair->target, pair->agent);
    }
    assert_ok(fetch(pair));
    /* The current address and eight that may come back, and nothing beyond the interface. */
    host_run(FAR, "until [ $(ss -Hltn | wc -l) = 9 ]; do sleep 0.05; done;"
                  "[ $(ss -Hltn src 10.203.0.0/24 | wc -l) = 9 ]");
}

static void an_interface_that_is_advertised_by_name_is_followed(void **state)
{
    struct pair *pair = *state;
    restart(pair, "advertise", "far");
    give_far_host("10.203.0.7");
    remote_introduce(&pair->target, pair->agent);
    assert_ok(fetch(pair));
}

/* The near host sends what is meant for the 300 to a hardware address that nobody has. At 200 ms
 * for each, the request would time out. */
static void the_last_of_hundreds_of_interfaces_is_reached(void **state)
{
    struct pair *pair = *state;
    host_run(NEAR, "ip neighbour add 10.203.0.99 lladdr 2:0:0:0:0:1 dev near nud permanent;"
                   "ip route add 10.204.0.0/16 via 10.203.0.99");
    host_run(FAR,
             "for i in $(seq 150); do echo link add a$i group 7 type veth peer name b$i;"
             "echo address add 10.204.1.$i/32 dev a$i; echo address add 10.204.2.$i/32 dev b$i;"
             "done | ip -batch -; ip link set far down");
    host_run(
        FAR,
        "ip link set group 7 up; for i in $(seq 150); do echo link set b$i up; done | ip -batch -");
    restart(pair, "bind", "all"); /* an interface that is down comes last */
    host_run(FAR, "ip link set far up");
    tow_status status = fetch(pair);
    host_run(FAR, "ip link delete group 7");
    assert_ok(status);
}

/* What an initiator asks for of a target that advertises `address`, where this test listens. */
static uint64_t protection_asked(struct pair *pair, enum host host, const char *address)
{
    struct tow_addresses list = {0};
    char text[TOW_ADDRESS_TEXT];
    int listener;
    host_enter(host);
    assert_ok(tow_addresses_of_host(&list, address, 0));
    assert_ok(tow_listen(list.at, SOCK_STREAM, &listener));
    host_enter(NEAR);
    restart(pair, "advertise", tow_address_text(list.at, text));
    assert_pending(tow_peer_ping(pair->agent, pair->peer, 0));
    assert_int_equal(poll(&(struct pollfd){listener, POLLIN}, 1, PATIENCE_MS), 1);
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct tow_hello hello;
    assert_int_equal(recv(fd, &hello, sizeof(hello), MSG_WAITALL), sizeof(hello));
    tow_close(&fd);
    tow_close(&listener);
    return hello.protection;
}

static void the_checksum_is_on_by_default_between_hosts_only(void **state)
{
    assert_int_equal(protection_asked(*state, FAR, "10.203.0.2"), TOW_BY_CHECKSUM);
    assert_int_equal(protection_asked(*state, NEAR, "10.203.0.1"), TOW_UNPROTECTED);
    assert_int_equal(protection_asked(*state, NEAR, "127.0.0.1"), TOW_UNPROTECTED);
    pair_teardown(state);
    setenv("TOW_TCP_CHECKSUM", "off", 1);
    pair_setup(state);
    unsetenv("TOW_TCP_CHECKSUM");
    assert_int_equal(protection_asked(*state, FAR, "10.203.0.2"), TOW_UNPROTECTED);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, pair_setup, tear_down)

int main(int argc, char **argv)
{
    hosts_main(argc, argv);
    pair_routes = "tcp";
    setenv("TOW_TIMEOUT_MS", "15 s", 1);
    const struct CMUnitTest tests[] = {
        TEST(the_checksum_is_on_by_default_between_hosts_only),
        TEST(newer_metadata_moves_open_connections_and_older_does_no_harm),
        TEST(a_revived_peer_gets_its_new_address),
        TEST(a_peer_that_had_no_address_gains_one),
        TEST(an_interface_that_is_bound_by_name_is_followed),
        TEST(an_interface_that_is_advertised_by_name_is_followed),
        TEST(the_last_of_hundreds_of_interfaces_is_reached),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
