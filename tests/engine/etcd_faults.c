/* Discovery through etcd while it, or a peer, fails and returns. */
#include "base/util.h"
#include "support/etcd_server.h"
#include "support/relay.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void publish_as_child(const char *name)
{
    struct member member = member_open(name, SETTINGS({"etcd_lease", "2 s"}));
    member_publish(&member, NULL, NULL);
    member_publish(&member, "extra", NULL);
    tell(CHILD_SOCKET, (uintptr_t)member.page);
    hear(CHILD_SOCKET);
    member_close(&member);
    exit(0);
}

/* On return `seeker` has acted on everything that happened in etcd before the call. */
static void catch_up(const struct member *seeker)
{
    struct member passer = member_open("passer", NULL);
    member_publish(&passer, NULL, NULL);
    member_look_up(seeker, "passer", NULL);
    member_close(&passer);
    member_await(seeker, "passer", false);
}

static void await_keys(struct etcd *etcd, const char *prefix, size_t count)
{
    for (int waited_ms = 0; etcd_count(etcd, prefix) != count; waited_ms += 50) {
        assert_true(waited_ms < PATIENCE_MS);
        usleep(50000);
    }
}

static void count_drops(void *drops, tow_log_level level, const char *line)
{
    *(int *)drops += strstr(line, "dropped \"peer\"") != NULL;
}

static void an_outage_drops_nobody_and_publishing_resumes(void **state)
{
    struct etcd *etcd = *state;
    struct member seeker = member_open("seeker", SETTINGS({"etcd_wait", "2 s"}));
    struct member peer = member_open("peer", SETTINGS({"discovery_timeout", "2 s"}));
    member_publish(&peer, NULL, NULL);
    member_look_up(&seeker, "peer", NULL);
    int drops = 0;
    tow_log_set_handler(count_drops, &drops);
    assert_ok(tow_log_set_level("info"));
    etcd_kill(etcd);
    assert_ok(tow_discovery_publish(peer.discovery, "extra", NULL));
    assert_ok(tow_discovery_lookup(seeker.discovery, "other", NULL));
    assert_fails(member_flush(&peer), TOW_ERR_IO, "etcd at http://127.0.0.1");
    assert_fails(member_flush(&seeker), TOW_ERR_IO, "etcd at http://127.0.0.1");
    assert_true(member_knows(&seeker, "peer"));
    etcd_start(etcd);
    await_keys(etcd, "/nixl/agents//peer/", 3);
    catch_up(&seeker);
    member_close(&peer);
    member_await(&seeker, "peer", false);
    member_close(&seeker);
    tow_log_set_handler(NULL, NULL);
    assert_ok(tow_log_set_level("warn"));
    assert_int_equal(drops, 1);
}

/* A request that was made before the fault, and that a drop of its peer would end for good. */
static tow_request *make_read(const struct member *member, uint64_t page)
{
    tow_list *local = list_of((uintptr_t)member->page + 2 * KIB, 8, 0, 1);
    tow_list *remote = list_of(page, 8, 0, 1);
    tow_request *request = NULL;
    assert_ok(tow_request_create(member->agent, TOW_READ, local, "peer", remote, 0, &request));
    tow_list_destroy(local);
    tow_list_destroy(remote);
    return request;
}

static void assert_still_reads(const struct member *member, tow_request *request)
{
    memset(member->page + 2 * KIB, 0, 8);
    assert_true(tow_request_post(request) >= 0);
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    assert_string_equal(member->page + 2 * KIB, "peer");
}

static void a_peer_stays_while_etcd_is_wiped(void **state)
{
    struct etcd *etcd = *state;
    struct child peer = child_start("--publish", "peer");
    struct member seeker = member_open("seeker", NULL);
    uint64_t page = hear(peer.fd);
    member_look_up(&seeker, "peer", NULL);
    tow_request *request = make_read(&seeker, page);
    kill(peer.pid, SIGSTOP);
    etcd_kill(etcd);
    etcd_wipe(etcd);
    etcd_start(etcd);
    catch_up(&seeker);
    kill(peer.pid, SIGCONT);
    assert_still_reads(&seeker, request);
    await_keys(etcd, "/nixl/agents//peer/", 3);
    tow_request_release(request);
    tell(peer.fd, 0);
    child_finish(&peer);
    member_await(&seeker, "peer", false);
    member_close(&seeker);
}

static void a_peer_stays_while_etcd_is_frozen_past_its_lease(void **state)
{
    struct etcd *etcd = *state;
    struct child peer = child_start("--publish", "peer");
    struct member seeker = member_open("seeker", NULL);
    uint64_t page = hear(peer.fd);
    member_look_up(&seeker, "peer", NULL);
    tow_request *request = make_read(&seeker, page);
    kill(etcd->pid, SIGSTOP);
    for (uint64_t end = tow_deadline(3000); tow_now() < end; usleep(10000))
        assert_still_reads(&seeker, request);
    /* Otherwise a renewal that was waiting might beat the lease's end. */
    kill(peer.pid, SIGSTOP);
    kill(etcd->pid, SIGCONT);
    await_keys(etcd, "/nixl/agents//peer/", 0);
    catch_up(&seeker);
    kill(peer.pid, SIGCONT);
    await_keys(etcd, "/nixl/agents//peer/", 3);
    assert_still_reads(&seeker, request);
    tow_request_release(request);
    child_kill(&peer);
    member_close(&seeker);
}

static void a_peer_that_is_cut_from_etcd_stays_until_it_dies(void **state)
{
    struct etcd *etcd = *state;
    struct member seeker = member_open("seeker", NULL);
    uint16_t port;
    struct relay *relay = relay_start(etcd->port, &port);
    char endpoint[32];
    snprintf(endpoint, sizeof(endpoint), "127.0.0.1:%u", port);
    struct member peer =
        member_open("peer", SETTINGS({"etcd_endpoints", endpoint}, {"etcd_lease", "2 s"}));
    member_publish(&peer, NULL, NULL);
    member_look_up(&seeker, "peer", NULL);
    tow_request *request = make_read(&seeker, (uintptr_t)peer.page);
    free(relay_stop(relay).data);
    await_keys(etcd, "/nixl/agents//peer/", 0);
    catch_up(&seeker);
    assert_still_reads(&seeker, request);
    tow_request_release(request);
    member_close(&peer);
    member_await(&seeker, "peer", false);
    member_close(&seeker);
}

static void a_silent_peer_goes_with_its_lease_and_returns(void **state)
{
    struct child peer = child_start("--publish", "peer");
    setenv("TOW_TIMEOUT_MS", "1 s", 1);
    struct member seeker = member_open("seeker", NULL), weary = member_open("weary", NULL);
    unsetenv("TOW_TIMEOUT_MS");
    uint64_t page = hear(peer.fd);
    member_look_up(&seeker, "peer", NULL);
    member_look_up(&weary, "peer", NULL);
    assert_ok(tow_peer_invalidate(weary.agent, "peer"));
    kill(peer.pid, SIGSTOP);
    member_await(&seeker, "peer", false);
    catch_up(&weary);
    kill(peer.pid, SIGCONT);
    member_await(&seeker, "peer", true);
    member_read(&seeker, "peer", page);
    catch_up(&weary);
    assert_false(member_knows(&weary, "peer"));
    child_kill(&peer);
    member_close(&seeker);
    member_close(&weary);
}

static void deleted_keys_are_written_again(void **state)
{
    struct member peer = member_open("peer", NULL);
    member_publish(&peer, NULL, NULL);
    member_publish(&peer, "extra", NULL);
    assert_string_equal(etcdctl(*state, "del", "--prefix", "/nixl/"), "3\n");
    await_keys(*state, "", 3);
    assert_string_equal(etcdctl(*state, "del", "/nixl/agents//peer/extra"), "1\n");
    await_keys(*state, "", 3);
    member_close(&peer);
}

static void a_deletion_that_was_missed_and_compacted_still_counts(void **state)
{
    struct etcd *etcd = *state;
    struct child gone = child_start("--publish", "gone");
    struct member seeker = member_open("seeker", NULL);
    struct member stays = member_open("stays", SETTINGS({"etcd_lease", "5 min"}));
    hear(gone.fd);
    member_publish(&stays, NULL, NULL);
    member_look_up(&seeker, "gone", NULL);
    member_look_up(&seeker, "stays", NULL);
    etcd_kill(etcd);
    child_kill(&gone);

    uint16_t known_port = etcd->port;
    etcd->port = free_port();
    etcd_start(etcd);
    etcdctl(etcd, "del", "--prefix", "/nixl/agents//gone/");
    etcdctl(etcd, "put", "filler", "1");
    const char *revision = strstr(etcdctl(etcd, "put", "-w", "json", "filler", "2"), "revision\":");
    char number[24];
    snprintf(number, sizeof(number), "%ld", strtol(revision + strlen("revision\":"), NULL, 10));
    etcdctl(etcd, "compaction", "--physical", number);
    etcd_kill(etcd);
    assert_true(member_knows(&seeker, "gone"));

    etcd->port = known_port;
    etcd_start(etcd);
    member_await(&seeker, "gone", false);
    catch_up(&seeker);
    assert_true(member_knows(&seeker, "stays"));
    member_close(&stays);
    member_await(&seeker, "stays", false);
    member_close(&seeker);
}

static void an_old_lease_never_drops_a_restarted_peer(void **state)
{
    struct child old = child_start("--publish", "peer");
    struct member seeker = member_open("seeker", SETTINGS({"etcd_wait", "0"}));
    struct member direct = member_open("direct", NULL);
    hear(old.fd);
    member_look_up(&seeker, "peer", NULL);
    member_look_up(&seeker, "peer", "extra");
    member_look_up(&direct, "peer", "extra");
    struct member fresh = member_open("peer", NULL);
    tow_bytes blob = {0};
    assert_ok(tow_metadata_export(fresh.agent, &blob));
    assert_ok(tow_peer_load(direct.agent, blob.data, blob.size, NULL));
    child_kill(&old);
    member_publish(&fresh, NULL, &blob);
    /* The old one's label is still there, and must not bring it back. */
    assert_ok(tow_discovery_lookup(seeker.discovery, "peer", "extra"));
    assert_fails(member_flush(&seeker), TOW_ERR_NOT_FOUND, "not published");
    await_keys(*state, "/nixl/agents//peer/extra", 0);
    catch_up(&seeker);
    catch_up(&direct);
    member_read(&seeker, "peer", (uintptr_t)fresh.page);
    member_read(&direct, "peer", (uintptr_t)fresh.page);
    member_close(&fresh);
    member_await(&seeker, "peer", false);
    member_close(&seeker);
    member_close(&direct);
    tow_bytes_free(&blob);
}

static bool has_had_two_watches(void *etcd)
{
    return etcd_calls(etcd, "Watch") >= 2;
}

/* A connection that a NAT has forgotten would never answer again. */
static void a_silent_connection_is_replaced(void **state)
{
    struct etcd *etcd = *state;
    uint16_t port;
    struct relay *relay = relay_start(etcd->port, &port);
    char endpoint[32];
    snprintf(endpoint, sizeof(endpoint), "127.0.0.1:%u", port);
    struct member peer =
        member_open("peer", SETTINGS({"etcd_endpoints", endpoint}, {"etcd_lease", "1 min"},
                                     {"discovery_timeout", "1 s"}));
    member_publish(&peer, NULL, NULL);
    kill(etcd->pid, SIGSTOP);
    assert_ok(tow_discovery_publish(peer.discovery, "extra", NULL));
    assert_fails(member_flush(&peer), TOW_ERR_IO, "no answer");
    kill(etcd->pid, SIGCONT);
    wait_until(has_had_two_watches, etcd);
    await_keys(etcd, "/nixl/agents//peer/", 3);
    member_close(&peer);
    tow_bytes seen = relay_stop(relay);
    assert_true(count_of(seen, "PRI * HTTP/2.0") >= 4);
    tow_bytes_free(&seen);
}

static void an_idle_agent_only_renews_its_lease(void **state)
{
    struct etcd *etcd = *state;
    uint16_t port;
    struct relay *relay = relay_start(etcd->port, &port);
    char endpoint[32];
    snprintf(endpoint, sizeof(endpoint), "127.0.0.1:%u", port);
    size_t others = etcd_calls(etcd, "") - etcd->controls;
    struct member idle =
        member_open("idle", SETTINGS({"etcd_endpoints", endpoint}, {"etcd_lease", "4 s"}));
    member_publish(&idle, NULL, NULL);
    /* A longer lease that nobody renews serves as the clock. */
    char lease[17];
    snprintf(lease, sizeof(lease), "%s", etcdctl(etcd, "lease", "grant", "5") + strlen("lease "));
    etcdctl(etcd, "put", "--lease", lease, "/nixl/agents//clock/", "");
    await_keys(etcd, "/nixl/agents//clock/", 0);
    assert_int_equal(etcd_count(etcd, ""), 2);
    member_close(&idle);
    tow_bytes seen = relay_stop(relay);
    size_t renewals = etcd_calls(etcd, "LeaseKeepAlive");
    assert_true(renewals > 0);
    /* The watch, the grant, the write, the notice of withdrawal and the revocation. */
    assert_int_equal(etcd_calls(etcd, "") - etcd->controls - others, renewals + 5);
    assert_int_equal(count_of(seen, "PRI * HTTP/2.0"), 2); /* the start of a connection */
    tow_bytes_free(&seen);
}

int main(int argc, char **argv)
{
    if (argc == 3)
        publish_as_child(argv[2]);
    etcd_clean_environment();
    const struct CMUnitTest tests[] = {
        ETCD_TEST(an_outage_drops_nobody_and_publishing_resumes),
        ETCD_TEST(a_peer_stays_while_etcd_is_wiped),
        ETCD_TEST(a_peer_stays_while_etcd_is_frozen_past_its_lease),
        ETCD_TEST(a_peer_that_is_cut_from_etcd_stays_until_it_dies),
        ETCD_TEST(a_silent_peer_goes_with_its_lease_and_returns),
        ETCD_TEST(deleted_keys_are_written_again),
        ETCD_TEST(a_deletion_that_was_missed_and_compacted_still_counts),
        ETCD_TEST(an_old_lease_never_drops_a_restarted_peer),
        ETCD_TEST(a_silent_connection_is_replaced),
        ETCD_TEST(an_idle_agent_only_renews_its_lease),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
