/* The listener and etcd with a cluster key. */
#include "base/error.h"
#include "support/etcd_server.h"
#include "support/key_file.h"
#include "support/relay.h"

#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define LISTEN SETTINGS({"listen", "127.0.0.1:0"}, {"discovery_timeout", "2 s"})

/* The variable is gone before the discovery is made, which must take the key from its agent. */
static struct member holder(const char *name, const char *key, const tow_setting *settings)
{
    if (key)
        setenv("TOW_KEY_FILE", key_file_of(key), 1);
    struct member member = member_open(name, NULL);
    unsetenv("TOW_KEY_FILE");
    tow_discovery_destroy(member.discovery);
    assert_ok(tow_discovery_create(member.agent, settings, &member.discovery));
    return member;
}

static const char *at(uint16_t port)
{
    static char address[32];
    snprintf(address, sizeof(address), "127.0.0.1:%u", port);
    return address;
}

static tow_status fetch(const struct member *member, uint16_t port)
{
    assert_ok(tow_discovery_fetch(member->discovery, at(port)));
    return member_flush(member);
}

static void holders_use_the_listener_unseen(void **state)
{
    struct member server = holder("the-server", OUR_KEY, LISTEN);
    struct member client = holder("the-client", OUR_KEY, NULL);
    uint16_t port;
    struct relay *relay = relay_start(tow_discovery_port(server.discovery), &port);
    tow_list_destroy(member_grow(&server, 30000));
    assert_ok(tow_discovery_send(client.discovery, at(port), NULL));
    assert_ok(fetch(&client, port));
    member_read(&client, "the-server", (uintptr_t)server.page);
    member_read(&server, "the-client", (uintptr_t)client.page);
    assert_ok(tow_discovery_withdraw(client.discovery, at(port)));
    member_await(&server, "the-client", false);
    relay_flip(relay, false, 100);
    assert_fails(fetch(&client, port), TOW_ERR_BAD_DATA, "damaged");
    assert_ok(fetch(&client, port));
    tow_bytes seen = relay_stop(relay);
    assert_int_equal(count_of(seen, "the-server") + count_of(seen, "the-client"), 0);
    tow_bytes_free(&seen);
    member_close(&client);
    member_close(&server);
}

static void ends_with_different_keys_exchange_nothing_and_say_why(void **state)
{
    const char *const cases[][3] = {{OUR_KEY, NULL, "this agent has none"},
                                    {NULL, OUR_KEY, "it has no cluster key"},
                                    {OUR_KEY, OTHER_KEY, "another cluster key"}};
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        struct member server = holder("server", cases[i][0], LISTEN);
        struct member client = holder("client", cases[i][1], NULL);
        uint16_t port = tow_discovery_port(server.discovery);
        assert_fails(fetch(&client, port), TOW_ERR_DENIED, cases[i][2]);
        assert_ok(tow_discovery_send(client.discovery, at(port), NULL));
        assert_fails(fetch(&client, port), TOW_ERR_DENIED, cases[i][2]);
        assert_false(member_knows(&client, "server") || member_knows(&server, "client"));

        tow_bytes blob;
        assert_ok(tow_metadata_export(client.agent, &blob));
        assert_ok(tow_peer_load(server.agent, blob.data, blob.size, NULL));
        tow_bytes_free(&blob);
        assert_ok(tow_discovery_withdraw(client.discovery, at(port)));
        assert_fails(fetch(&client, port), TOW_ERR_DENIED, cases[i][2]);
        assert_true(member_knows(&server, "client"));
        member_close(&client);
        member_close(&server);
    }
}

static void a_connection_that_proves_nothing_is_closed(void **state)
{
    struct member server =
        holder("server", OUR_KEY, SETTINGS({"listen", "127.0.0.1:0"}, {"discovery_timeout", "50"}));
    int fd = connect_to_port(tow_discovery_port(server.discovery));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){PATIENCE_MS / 1000},
               sizeof(struct timeval));
    assert_int_equal(recv(fd, &(char){0}, 1, 0), 0);
    close(fd);
    member_close(&server);
}

static tow_status look_up(const char *key, const char *peer, const char *label)
{
    struct member seeker = holder("seeker", key, NULL);
    assert_ok(tow_discovery_lookup(seeker.discovery, peer, label));
    struct tow_fault fault = {0};
    tow_fault_keep(&fault, member_flush(&seeker));
    assert_int_equal(member_knows(&seeker, peer), fault.status == TOW_OK);
    member_close(&seeker);
    return tow_fault_raise(&fault);
}

static void values_in_etcd_are_useless_without_the_key(void **state)
{
    struct etcd *etcd = *state;
    struct member encrypted = holder("encrypted", OUR_KEY, NULL), bare = holder("bare", NULL, NULL);
    member_publish(&encrypted, NULL, NULL);
    tow_bytes large = member_export_padded(&encrypted, 3 * MIB);
    member_publish(&encrypted, "split", &large);
    tow_bytes_free(&large);
    assert_true(etcd_count(etcd, "/nixl/agents/~parts/") > 1);
    etcdctl(etcd, "get", "--prefix", "--print-value-only", "");
    assert_int_equal(count_of(etcd->output, "TOWSEAL"), 2);
    assert_int_equal(count_of(etcd->output, "TOWLINE"), 0);
    member_publish(&bare, NULL, NULL);
    assert_ok(look_up(OUR_KEY, "encrypted", NULL));
    assert_ok(look_up(OUR_KEY, "encrypted", "split"));
    assert_fails(look_up(NULL, "encrypted", NULL), TOW_ERR_DENIED, "has no cluster key");
    assert_fails(look_up(OTHER_KEY, "encrypted", NULL), TOW_ERR_DENIED, "another cluster key");
    assert_fails(look_up(OUR_KEY, "bare", NULL), TOW_ERR_DENIED, "not encrypted");

    etcdctl(etcd, "get", "--print-value-only", "/nixl/agents//encrypted/metadata");
    struct member copier = holder("encrypted", NULL, NULL);
    member_publish(&copier, "moved", &(tow_bytes){etcd->output.data, etcd->output.size - 1});
    assert_fails(look_up(OUR_KEY, "encrypted", "moved"), TOW_ERR_DENIED, "altered or moved");
    member_close(&copier);
    member_close(&encrypted);
    member_close(&bare);
}

int main(void)
{
    etcd_clean_environment();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holders_use_the_listener_unseen),
        cmocka_unit_test(ends_with_different_keys_exchange_nothing_and_say_why),
        cmocka_unit_test(a_connection_that_proves_nothing_is_closed),
        ETCD_TEST(values_in_etcd_are_useless_without_the_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
