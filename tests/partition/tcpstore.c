/* usage: two_hosts.sh 4 tcpstore
 * Discovery through a real TCPStore, which binds every interface and so needs a private network. */
#include "support/hosts.h"
#include "support/key_file.h"
#include "support/member.h"
#include "support/torch_store.h"

#include <stdio.h>

#define AT_ONCE SETTINGS({"tcpstore_timeout", "0"})

static int start_store(void **state)
{
    torch_run("start()");
    return 0;
}

static int start_older_store(void **state)
{
    torch_run("start(libuv=False)");
    return 0;
}

static void a_peer_is_found_before_or_after_it_publishes(void **state)
{
    struct member early = member_open("early", NULL), late = member_open("late", AT_ONCE);
    struct member peer = member_open("peer", NULL);
    assert_ok(tow_discovery_lookup(early.discovery, "peer", NULL));
    assert_fails(member_try_look_up(&late, "peer", NULL), TOW_ERR_NOT_FOUND,
                 "not published within 0 ms");
    assert_pending(tow_discovery_flush(early.discovery, 20));
    member_publish(&peer, NULL, NULL);
    assert_true(torch_run("get('peer').startswith(b'nixlSerDes|')"));
    assert_ok(member_flush(&early));
    member_read(&early, "peer", (uintptr_t)peer.page);
    member_look_up(&late, "peer", NULL);

    member_publish(&peer, "extra", NULL);
    member_unpublish(&peer);
    assert_false(torch_run("has('peer') or has('peer', 'extra')"));
    assert_fails(member_try_look_up(&late, "peer", "extra"), TOW_ERR_NOT_FOUND, "label \"extra\"");
    member_read(&late, "peer", (uintptr_t)peer.page);

    member_publish(&peer, NULL, NULL);
    assert_true(torch_run("has('peer') and not has('peer', 'extra')"));
    member_close(&peer);
    assert_false(torch_run("has('peer')"));
    member_close(&early);
    member_close(&late);
}

static void a_partial_blob_waits_for_the_connection(void **state)
{
    struct member seeker = member_open("seeker", NULL), peer = member_open("peer", NULL);
    tow_list *more = member_grow(&peer, 3);
    tow_bytes partial, connection;
    assert_ok(tow_metadata_export_partial(peer.agent, more, 0, &partial));
    assert_ok(tow_metadata_export_partial(peer.agent, NULL, TOW_EXPORT_CONNECTION, &connection));
    member_publish(&peer, "more", &partial);
    assert_fails(member_try_look_up(&seeker, "peer", "more"), TOW_ERR_NOT_FOUND, "label \"more\"");
    assert_ok(tow_discovery_lookup(seeker.discovery, "peer", "connection"));
    assert_ok(tow_discovery_lookup(seeker.discovery, "peer", "more"));
    assert_pending(tow_discovery_flush(seeker.discovery, 20));
    member_publish(&peer, "connection", &connection);
    assert_ok(member_flush(&seeker));
    assert_ok(tow_peer_check(seeker.agent, "peer", more));
    tow_bytes_free(&partial);
    tow_bytes_free(&connection);
    tow_list_destroy(more);
    member_close(&peer);
    member_close(&seeker);
}

static void a_successor_keeps_its_key_when_its_predecessor_leaves(void **state)
{
    struct member old = member_open("peer", NULL), later = member_open("peer", NULL);
    struct member seeker = member_open("seeker", AT_ONCE);
    member_publish(&old, NULL, NULL);
    member_publish(&old, "own", NULL);
    member_publish(&later, NULL, NULL);
    member_close(&old);
    assert_true(torch_run("has('peer') and not has('peer', 'own')"));
    member_look_up(&seeker, "peer", NULL);
    member_read(&seeker, "peer", (uintptr_t)later.page);
    member_close(&later);
    member_close(&seeker);
}

static void a_process_that_exits_removes_its_keys(void **state)
{
    struct child child = child_start("publish", "child");
    hear(child.fd);
    assert_true(torch_run("has('child')"));
    tell(child.fd, 0);
    child_finish(&child);
    assert_false(torch_run("has('child')"));
}

static void a_wrong_value_fails_only_its_own_lookup(void **state)
{
    struct member seeker = member_open("seeker", AT_ONCE), peer = member_open("peer", NULL);
    member_publish(&peer, NULL, NULL);
    torch_run("put('junk', b'x' * 99), put('cut', get('peer')[:-9]), put('empty', b'')");
    torch_run("put('other', get('peer'))");
    assert_fails(member_try_look_up(&seeker, "junk", NULL), TOW_ERR_BAD_DATA, "\"junk\"");
    assert_fails(member_try_look_up(&seeker, "cut", NULL), TOW_ERR_BAD_DATA, "\"cut\"");
    assert_fails(member_try_look_up(&seeker, "empty", NULL), TOW_ERR_NOT_FOUND, "not published");
    assert_fails(member_try_look_up(&seeker, "other", NULL), TOW_ERR_BAD_DATA,
                 "the metadata of \"peer\"");
    assert_false(member_knows(&seeker, "peer"));
    member_look_up(&seeker, "peer", NULL);
    member_close(&peer);
    member_close(&seeker);
}

static void a_blob_over_the_size_of_a_request_is_loaded_only_when_whole(void **state)
{
    struct member seeker = member_open("seeker", AT_ONCE), peer = member_open("peer", NULL);
    tow_list *regions = member_grow(&peer, 1000);
    tow_bytes blob = member_export_padded(&peer, 9 * MIB);
    member_publish(&peer, NULL, &blob);
    assert_true(torch_run("len(whole := get('peer')) > 8 << 20"));
    torch_run("put('peer', whole[: 8 << 20])");
    assert_fails(member_try_look_up(&seeker, "peer", NULL), TOW_ERR_NOT_FOUND, "not published");
    member_publish(&peer, NULL, &blob);
    tow_bytes_free(&blob);
    member_look_up(&seeker, "peer", NULL);
    assert_ok(tow_peer_check(seeker.agent, "peer", regions));
    member_unpublish(&peer);
    assert_false(torch_run("has('peer')"));
    tow_list_destroy(regions);
    member_close(&peer);
    member_close(&seeker);
}

static void the_longest_name_and_label_make_a_key_that_the_store_takes(void **state)
{
    char name[TOW_NAME_MAX + 1] = "", label[4097] = "";
    memset(name, 'n', sizeof(name) - 1);
    memset(label, '/', sizeof(label) - 1);
    struct member seeker = member_open("seeker", NULL), peer = member_open(name, NULL);
    member_publish(&peer, label, NULL);
    member_look_up(&seeker, name, label);
    member_close(&peer);
    member_close(&seeker);
}

static struct member holder(const char *name, const char *key)
{
    setenv("TOW_KEY_FILE", key_file_of(key), 1);
    struct member member = member_open(name, NULL);
    unsetenv("TOW_KEY_FILE");
    return member;
}

static void a_cluster_key_encrypts_values(void **state)
{
    struct member peer = holder("peer", OUR_KEY), seeker = holder("seeker", OUR_KEY);
    struct member stranger = holder("stranger", OTHER_KEY), plain = member_open("plain", NULL);
    member_publish(&peer, NULL, NULL);
    member_publish(&plain, NULL, NULL);
    assert_true(torch_run("get('peer').startswith(b'TOWSEAL') and b'nixlSer' not in get('peer')"));
    torch_run("put('peer', get('peer'), 'moved')");
    assert_fails(member_try_look_up(&stranger, "peer", NULL), TOW_ERR_DENIED,
                 "another cluster key");
    assert_fails(member_try_look_up(&plain, "peer", NULL), TOW_ERR_DENIED, "has no cluster key");
    assert_fails(member_try_look_up(&seeker, "plain", NULL), TOW_ERR_DENIED, "is not encrypted");
    assert_fails(member_try_look_up(&seeker, "peer", "moved"), TOW_ERR_DENIED, "altered or moved");
    member_look_up(&seeker, "peer", NULL);
    member_read(&seeker, "peer", (uintptr_t)peer.page);
    member_close(&peer);
    assert_false(torch_run("has('peer')"));
    member_close(&seeker);
    member_close(&stranger);
    member_close(&plain);
}

static void endpoints_are_taken_as_people_type_them(void **state)
{
    static const char *const spellings[] = {
        "localhost:29500", " 127.0.0.1 : 29500\n",   "[::1]:29500", "::1:29500", "::1", "[::1]",
        "10.203.0.1",      "TCP://localhost:29500/", "::1 : 29500"};
    struct member peer = member_open("peer", NULL);
    member_publish(&peer, NULL, NULL);
    for (size_t i = 0; i < sizeof(spellings) / sizeof(*spellings); i++) {
        struct member seeker = member_open(
            "seeker", SETTINGS({"tcpstore_endpoint", spellings[i]}, {"tcpstore_timeout", "0"}));
        member_look_up(&seeker, "peer", NULL);
        member_close(&seeker);
    }
    member_close(&peer);
}

static void work_waits_for_a_store_that_starts_late(void **state)
{
    torch_run("stop()");
    struct member seeker = member_open("seeker", NULL), peer = member_open("peer", NULL);
    struct member hasty = member_open("hasty", AT_ONCE);
    assert_ok(tow_discovery_publish(peer.discovery, NULL, NULL));
    assert_ok(tow_discovery_lookup(seeker.discovery, "peer", NULL));
    assert_ok(tow_discovery_publish(hasty.discovery, NULL, NULL));
    assert_fails(member_flush(&hasty), TOW_ERR_IO, "127.0.0.1 port 29500: cannot connect");
    torch_run("start()");
    assert_ok(member_flush(&peer));
    assert_ok(member_flush(&seeker));
    member_read(&seeker, "peer", (uintptr_t)peer.page);
    torch_await("has('hasty')");
    member_close(&hasty);
    member_close(&peer);
    member_close(&seeker);
}

static void a_restarted_store_gets_every_key_again(void **state)
{
    struct member seeker = member_open("seeker", NULL), peer = member_open("peer", NULL);
    for (int i = 0; i < 600; i++) { /* over two batches */
        char label[16];
        snprintf(label, sizeof(label), "%d", i);
        assert_ok(tow_discovery_publish(peer.discovery, label, NULL));
    }
    assert_ok(member_flush(&peer));
    member_look_up(&seeker, "peer", "0");
    assert_false(torch_run("start() or has('peer', 'never')"));
    for (int i = 0; i < 600; i++) {
        char label[16];
        snprintf(label, sizeof(label), "%d", i);
        assert_ok(tow_discovery_lookup(seeker.discovery, "peer", label));
    }
    assert_ok(member_flush(&seeker));
    assert_true(torch_run("all(has('peer', label) for label in range(600))"));
    member_close(&peer);
    assert_false(torch_run("any(has('peer', label) for label in range(600))"));
    member_close(&seeker);
}

static void a_frozen_store_holds_up_no_call_for_good(void **state)
{
    struct member patient = member_open("patient", SETTINGS({"tcpstore_op_timeout", "1 h"}));
    member_publish(&patient, NULL, NULL);
    torch_freeze();
    struct member peer =
        member_open("peer", SETTINGS({"tcpstore_op_timeout", "200"}, {"tcpstore_timeout", "0"}));
    assert_ok(tow_discovery_publish(peer.discovery, NULL, NULL));
    assert_fails(member_flush(&peer), TOW_ERR_IO, "no answer in 200 ms");
    assert_fails(member_try_look_up(&peer, "patient", NULL), TOW_ERR_IO, "no answer in 200 ms");
    assert_ok(tow_discovery_lookup(patient.discovery, "peer", NULL));
    assert_pending(tow_discovery_flush(patient.discovery, 20));
    member_close(&patient);
    torch_thaw();
    torch_await("has('peer')");
    member_close(&peer);
}

static void a_host_that_cannot_be_reached_is_named(void **state)
{
    static const char *const cases[][2] = {{"10.203.0.9", "10.203.0.9 port 29500: "},
                                           {"nowhere.invalid:7", "nowhere.invalid port 7: "},
                                           {"::1:7", "::1 port 7: "}};
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        struct member seeker = member_open("seeker", SETTINGS({"tcpstore_endpoint", cases[i][0]},
                                                              {"tcpstore_timeout", "0"},
                                                              {"tcpstore_op_timeout", "100"}));
        assert_fails(member_try_look_up(&seeker, "peer", NULL), TOW_ERR_IO, cases[i][1]);
        member_close(&seeker);
    }
}

static void publish_and_exit(const char *name)
{
    static struct member member;
    member = member_open(name, NULL);
    member_publish(&member, NULL, NULL);
    tell(CHILD_SOCKET, 0);
    hear(CHILD_SOCKET);
    exit(0);
}

#define TEST(name) cmocka_unit_test_setup(name, start_store)

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "publish") == 0)
        publish_and_exit(argv[2]);
    hosts_main(argc, argv);
    unsetenv("NIXL_ETCD_ENDPOINTS");
    setenv("NIXL_TCPSTORE_ENDPOINT", "127.0.0.1:29500", 1);
    setenv("NIXL_TCPSTORE_OP_TIMEOUT_MS", "30000", 1);
    const struct CMUnitTest tests[] = {
        TEST(a_peer_is_found_before_or_after_it_publishes),
        cmocka_unit_test_setup(a_peer_is_found_before_or_after_it_publishes, start_older_store),
        TEST(a_partial_blob_waits_for_the_connection),
        TEST(a_successor_keeps_its_key_when_its_predecessor_leaves),
        TEST(a_process_that_exits_removes_its_keys),
        TEST(a_wrong_value_fails_only_its_own_lookup),
        TEST(a_blob_over_the_size_of_a_request_is_loaded_only_when_whole),
        TEST(the_longest_name_and_label_make_a_key_that_the_store_takes),
        TEST(a_cluster_key_encrypts_values),
        TEST(endpoints_are_taken_as_people_type_them),
        TEST(work_waits_for_a_store_that_starts_late),
        TEST(a_restarted_store_gets_every_key_again),
        TEST(a_host_that_cannot_be_reached_is_named),
        TEST(a_frozen_store_holds_up_no_call_for_good),
    };
    return cmocka_run_group_tests(tests, torch_setup, torch_teardown) != 0;
}
