/* Discovery through an etcd that stays up. */
#include "base/os.h"
#include "net/net.h"
#include "support/etcd_server.h"
#include "support/relay.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define AGENTS "/nixl/agents//"
#define PARTS "/nixl/agents/~parts/"
#define NO_WAIT SETTINGS({"etcd_wait", "0"})

static void keys_are_laid_out_as_nixl_has_them(void **state)
{
    struct etcd *etcd = *state;
    struct member a = member_open("a", NULL);
    struct member b = member_open("b", SETTINGS({"etcd_namespace", "other"}, {"etcd_wait", "0"}));
    member_publish(&a, NULL, NULL);
    member_publish(&a, "extra", &(tow_bytes){"text", 4});
    member_publish(&b, "", NULL);
    assert_string_equal(etcdctl(etcd, "get", "--prefix", "--keys-only", ""),
                        AGENTS "a/\n\n" AGENTS "a/extra\n\n" AGENTS "a/metadata\n\n"
                               "other/b/\n\nother/b/metadata\n\n");
    assert_string_equal(etcdctl(etcd, "get", "--print-value-only", "/nixl/agents//a/"), "\n");
    tow_bytes blob = {0};
    assert_ok(tow_metadata_export(a.agent, &blob));
    etcdctl(etcd, "get", "--print-value-only", "/nixl/agents//a/metadata");
    assert_int_equal(etcd->output.size, blob.size + 1);
    assert_memory_equal(etcd->output.data, blob.data, blob.size);
    tow_bytes_free(&blob);
    assert_fails(member_try_look_up(&b, "a", NULL), TOW_ERR_NOT_FOUND, "\"a\", label \"metadata\"");
    member_close(&b);
    assert_contains(etcdctl(etcd, "lease", "list"), "found 1 leases");
    member_close(&a);
    assert_int_equal(etcd_count(etcd, ""), 0);
}

static void a_lookup_works_before_and_after_publishing(void **state)
{
    struct member seeker = member_open("seeker", NULL);
    struct member early = member_open("early", NULL), late = member_open("late", NULL);
    member_publish(&early, NULL, NULL);
    assert_ok(tow_discovery_lookup(seeker.discovery, "late", NULL));
    assert_ok(tow_discovery_lookup(seeker.discovery, "early", NULL));
    member_await(&seeker, "early", true);
    assert_pending(tow_discovery_flush(seeker.discovery, 0));
    member_publish(&late, NULL, NULL);
    assert_ok(member_flush(&seeker));
    member_read(&seeker, "late", (uintptr_t)late.page);

    member_unpublish(&late);
    member_await(&seeker, "late", false);
    member_publish(&late, NULL, NULL);
    member_await(&seeker, "late", true);
    member_close(&early);
    member_await(&seeker, "early", false);
    assert_ok(tow_discovery_lookup(seeker.discovery, "nobody", NULL)); /* destroy drops it */
    member_close(&seeker);
    member_close(&late);
}

static void labels_load_on_top_of_each_other_in_any_order(void **state)
{
    struct member seeker = member_open("seeker", NULL), peer = member_open("peer", NULL);
    tow_list *wanted = member_grow(&peer, 3), *hidden = member_grow(&peer, 3);
    tow_bytes connection = {0}, part = {0};
    assert_ok(tow_metadata_export_partial(peer.agent, NULL, TOW_EXPORT_CONNECTION, &connection));
    assert_ok(tow_metadata_export_partial(peer.agent, wanted, 0, &part));
    member_publish(&peer, "part/\xff", &part);
    assert_fails(member_try_look_up(&seeker, "peer", "part/\xff"), TOW_ERR_NOT_FOUND,
                 "connection first");
    assert_ok(tow_discovery_lookup(seeker.discovery, "peer", "connection"));
    assert_ok(tow_discovery_lookup(seeker.discovery, "peer", "part/\xff"));
    member_publish(&peer, "connection", &connection);
    assert_ok(member_flush(&seeker));
    assert_ok(tow_peer_check(seeker.agent, "peer", wanted));
    assert_fails(tow_peer_check(seeker.agent, "peer", hidden), TOW_ERR_NOT_REGISTERED, "");
    member_close(&peer);
    member_await(&seeker, "peer", false);
    member_close(&seeker);
    tow_bytes_free(&connection);
    tow_bytes_free(&part);
    tow_list_destroy(wanted);
    tow_list_destroy(hidden);
}

static void unpublishing_spares_an_agent_whose_name_extends_ours(void **state)
{
    struct member a = member_open("a", NO_WAIT), nested = member_open("a/b", NULL);
    struct member odd = member_open("\"\xff\\\n", NULL);
    member_publish(&a, NULL, NULL);
    member_publish(&nested, NULL, NULL);
    member_publish(&odd, NULL, NULL);
    member_look_up(&a, "\"\xff\\\n", NULL);
    member_close(&odd);
    member_unpublish(&a);
    assert_string_equal(etcdctl(*state, "get", "--prefix", "--keys-only", ""),
                        AGENTS "a/b/\n\n" AGENTS "a/b/metadata\n\n");
    /* They were not deleted and then restored either. */
    etcdctl(*state, "get", "-w", "fields", "/nixl/agents//a/b/metadata");
    assert_int_equal(count_of(((struct etcd *)*state)->output, "\"CreateRevision\" : 3\n"), 1);
    member_look_up(&a, "a/b", NULL);
    member_close(&a);
    member_close(&nested);
}

static void a_key_with_the_wrong_content_loads_nothing(void **state)
{
    struct member seeker = member_open("seeker", NULL), liar = member_open("liar", NULL);
    struct member third = member_open("third", NULL);
    tow_bytes blob = {0};
    assert_ok(tow_metadata_export(third.agent, &blob));
    member_publish(&liar, NULL, &blob);
    assert_fails(member_try_look_up(&seeker, "liar", NULL), TOW_ERR_BAD_DATA,
                 "metadata of \"third\"");
    assert_false(member_knows(&seeker, "third"));
    etcdctl(*state, "put", "/nixl/agents//junk/metadata", "junk");
    assert_fails(member_try_look_up(&seeker, "junk", NULL), TOW_ERR_BAD_DATA, "\"junk\"");
    tow_bytes_free(&blob);
    member_close(&seeker);
    member_close(&liar);
    member_close(&third);
}

static void large_metadata_is_split_and_never_seen_in_part(void **state)
{
    struct etcd *etcd = *state;
    struct member seeker = member_open("seeker", NULL), peer = member_open("peer", NULL);
    tow_bytes blob = {pages_map(2 * MIB), 1535 * KIB};
    member_publish(&peer, NULL, &blob);
    assert_int_equal(etcd_count(etcd, PARTS), 0);
    member_unpublish(&peer);

    tow_list *many = member_grow(&peer, 10000);
    blob = member_export_padded(&peer, 5 * MIB);
    size_t parts = (blob.size + MIB - 1) / MIB;
    assert_ok(tow_discovery_lookup(seeker.discovery, "peer", NULL));
    member_publish(&peer, NULL, &blob);
    assert_ok(tow_discovery_publish(peer.discovery, NULL, &blob)); /* while it is being read */
    assert_ok(member_flush(&seeker));
    assert_ok(tow_peer_check(seeker.agent, "peer", many));
    assert_ok(member_flush(&peer));
    assert_int_equal(etcd_count(etcd, PARTS), parts);

    char first[128];
    snprintf(first, sizeof(first), "%.*s", (int)strcspn(etcd->output.data, "\n"),
             (char *)etcd->output.data);
    etcdctl(etcd, "put", "--ignore-lease", first, "noise");
    assert_fails(member_try_look_up(&seeker, "peer", NULL), TOW_ERR_BAD_DATA, "wrong size");
    member_publish(&peer, NULL, &(tow_bytes){"small", 5});
    assert_int_equal(etcd_count(etcd, PARTS), 0);
    tow_bytes_free(&blob);
    tow_list_destroy(many);
    member_close(&seeker);
    member_close(&peer);
}

/* libcurl must not sit on the end of a stream's data until more comes. */
static void an_event_behind_large_ones_is_not_held_back(void **state)
{
    struct member seeker = member_open("seeker", NULL), peer = member_open("peer", NULL);
    struct member bulky = member_open("bulky", NULL);
    tow_bytes blob = {pages_map(2 * MIB), 0};
    member_publish(&peer, NULL, NULL);
    member_look_up(&seeker, "peer", NULL);
    size_t watches = etcd_calls(*state, "Watch");
    for (blob.size = 15 * KIB; blob.size < 1500 * KIB; blob.size *= 3) {
        member_publish(&bulky, NULL, &blob);
        member_unpublish(&peer);
        member_await(&seeker, "peer", false);
        member_publish(&peer, NULL, NULL);
        member_await(&seeker, "peer", true);
        watches++; /* the peer's, which it makes anew */
    }
    assert_int_equal(etcd_calls(*state, "Watch"), watches + 1); /* and the bulky agent's */
    member_close(&seeker);
    member_close(&peer);
    member_close(&bulky);
}

static void dead_and_silent_endpoints_are_passed_over(void **state)
{
    struct etcd *etcd = *state;
    struct tow_addresses silent = {0};
    int door = -1;
    assert_ok(tow_addresses_of_host(&silent, "127.0.0.1", 0));
    assert_ok(tow_listen(&silent.at[0], SOCK_STREAM, &door));
    uint16_t relayed;
    struct relay *relay = relay_start(etcd->port, &relayed);
    char list[200];
    snprintf(list, sizeof(list), "[::1]:%u, HTTP://127.0.0.1:%u/;localhost:%u,127.0.0.1:%u",
             free_port(), tow_address_port(&silent.at[0]), relayed, etcd->port);
    struct member seeker =
        member_open("seeker", SETTINGS({"etcd_endpoints", list}, {"etcd_lease", "4 s"}));
    struct member peer = member_open("peer", NULL);
    member_publish(&peer, NULL, NULL);
    member_look_up(&seeker, "peer", NULL);
    tow_bytes seen = relay_stop(relay);
    assert_true(count_of(seen, "/nixl/agents/0") > 0); /* the end of a watch's range */
    member_close(&peer);
    member_await(&seeker, "peer", false);
    member_close(&seeker);
    tow_bytes_free(&seen);
    tow_close(&door);
}

static struct member open_secure(const struct etcd *etcd, const char *name, const char *authority,
                                 const char *identity, const char *timeout)
{
    char endpoint[32], ca[96], cert[96], key[96];
    snprintf(endpoint, sizeof(endpoint), "127.0.0.1:%u", etcd->port);
    snprintf(ca, sizeof(ca), "%s/%s.pem", etcd->directory, authority);
    snprintf(cert, sizeof(cert), "%s/%s.pem", etcd->directory, identity);
    snprintf(key, sizeof(key), "%s/%s.key", etcd->directory, identity);
    return member_open(name, SETTINGS({"etcd_endpoints", endpoint}, {"etcd_cacert", ca},
                                      {"etcd_cert", cert}, {"etcd_key", key},
                                      {"discovery_timeout", timeout}));
}

static void tls_checks_the_certificates_of_both_ends(void **state)
{
    struct member a = open_secure(*state, "a", "ca", "good", NULL);
    struct member b = open_secure(*state, "b", "ca", "good", NULL);
    struct member stranger = open_secure(*state, "stranger", "ca", "stranger", "1 s");
    struct member wary = open_secure(*state, "wary", "stranger", "good", "1 s");
    assert_ok(tow_discovery_publish(stranger.discovery, NULL, NULL));
    assert_ok(tow_discovery_publish(wary.discovery, NULL, NULL));
    assert_fails(member_flush(&stranger), TOW_ERR_IO, "etcd at https://127.0.0.1");
    assert_fails(member_flush(&wary), TOW_ERR_IO, "certificate");
    assert_int_equal(etcd_count(*state, ""), 0);
    member_publish(&a, NULL, NULL);
    member_look_up(&b, "a", NULL);
    member_close(&a);
    member_await(&b, "a", false);
    member_close(&b);
    member_close(&stranger);
    member_close(&wary);
}

static void exit_as_child(const char *name)
{
    struct member member = member_open(name, NULL);
    member_publish(&member, NULL, NULL);
    pid_t pid = fork();
    if (pid == 0) {
        bool closed = tow_discovery_unpublish(member.discovery) == TOW_ERR_CLOSED;
        tow_discovery_destroy(member.discovery);
        _exit(!closed);
    }
    int status = -1;
    waitpid(pid, &status, 0);
    tell(CHILD_SOCKET, (uint64_t)status);
    hear(CHILD_SOCKET);
    assert_ok(tow_discovery_publish(member.discovery, "large",
                                    &(tow_bytes){pages_map(8 * MIB), 8 * MIB}));
    exit(0);
}

static void a_fork_leaves_the_keys_and_an_exit_removes_them(void **state)
{
    struct child child = child_start("--exit", "child");
    assert_int_equal(hear(child.fd), 0);
    assert_int_equal(etcd_count(*state, ""), 2);
    tell(child.fd, 0);
    child_finish(&child);
    assert_int_equal(etcd_count(*state, ""), 0);
}

static void miss_libcurl_as_child(const char *name)
{
    struct member member = member_open(name, NULL);
    assert_fails(tow_discovery_publish(member.discovery, NULL, NULL), TOW_ERR_UNSUPPORTED,
                 "etcd needs libcurl");
    member_close(&member);
    exit(0);
}

static void an_unusable_libcurl_is_named(void **state)
{
    struct etcd *etcd = *state;
    char path[128];
    for (int i = 0; i < 2; i++) {
        snprintf(path, sizeof(path), "%s/libcurl%s.so.4", etcd->directory, i ? "-gnutls" : "");
        close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    }
    setenv("LD_LIBRARY_PATH", etcd->directory, 1);
    struct child child = child_start("--no-libcurl", "child");
    unsetenv("LD_LIBRARY_PATH");
    child_finish(&child);
}

static void bad_settings_are_named(void **state)
{
    const char *const cases[][3] = {{"etcd_endpoints", "ftp://127.0.0.1", "neither http"},
                                    {"etcd_endpoints", "127.0.0.1/v3", "not a host"},
                                    {"etcd_endpoints", "[::1", "[address]:port"},
                                    {"etcd_endpoints", ",", "empty"},
                                    {"etcd_endpoints", "me:secret@127.0.0.1", "password"},
                                    {"etcd_user", "secret", "name:password"},
                                    {"etcd_user", ":secret", "name:password"},
                                    {"etcd_password", "secret", "without etcd_user"},
                                    {"etcd_lease", "10", "etcd_lease"},
                                    {"etcd_key", "secret", "etcd_key"}};
    struct member member = member_open("member", NULL);
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        tow_discovery *none = NULL;
        const tow_setting *settings =
            SETTINGS({"etcd_endpoints", "127.0.0.1"}, {cases[i][0], cases[i][1]});
        assert_fails(tow_discovery_create(member.agent, settings, &none), TOW_ERR_INVALID,
                     cases[i][2]);
        assert_null(strstr(tow_last_error(), "secret"));
    }
    member_close(&member);
}

int main(int argc, char **argv)
{
    if (argc == 3)
        (strcmp(argv[1], "--exit") == 0 ? exit_as_child : miss_libcurl_as_child)(argv[2]);
    etcd_clean_environment();
    const struct CMUnitTest tests[] = {
        ETCD_TEST(keys_are_laid_out_as_nixl_has_them),
        ETCD_TEST(a_lookup_works_before_and_after_publishing),
        ETCD_TEST(labels_load_on_top_of_each_other_in_any_order),
        ETCD_TEST(unpublishing_spares_an_agent_whose_name_extends_ours),
        ETCD_TEST(a_key_with_the_wrong_content_loads_nothing),
        ETCD_TEST(large_metadata_is_split_and_never_seen_in_part),
        ETCD_TEST(an_event_behind_large_ones_is_not_held_back),
        ETCD_TEST(dead_and_silent_endpoints_are_passed_over),
        cmocka_unit_test_setup_teardown(tls_checks_the_certificates_of_both_ends, etcd_setup_secure,
                                        etcd_teardown),
        ETCD_TEST(a_fork_leaves_the_keys_and_an_exit_removes_them),
        ETCD_TEST(an_unusable_libcurl_is_named),
        cmocka_unit_test(bad_settings_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
