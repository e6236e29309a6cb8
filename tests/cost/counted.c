/* Whatever happens to each of N requests, regions or peers costs O(N) in all. The engine is built
 * to count the basic blocks that it runs, and each case is tried at two sizes. */
#include "base/error.h"
#include "support/member.h"
#include "support/pair.h"
#include "support/process.h"
#include "support/relay.h"
#include "support/store.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    REQUESTS = 20000,
    PEERS = 2000,
    /* For ten times the work. A search tree adds a third, and a walk over the others tenfold. */
    GROWTH_MAX = 20
};

static _Atomic uint64_t steps;
static _Thread_local bool is_caller;
static atomic_bool counts_workers;

void __sanitizer_cov_trace_pc(void); /* NOLINT(bugprone-reserved-identifier) */

void __sanitizer_cov_trace_pc(void) /* NOLINT(bugprone-reserved-identifier) */
{
    if (is_caller || atomic_load_explicit(&counts_workers, memory_order_relaxed))
        atomic_fetch_add_explicit(&steps, 1, memory_order_relaxed);
}

static tow_request *requests[REQUESTS];

static void assert_linear(const char *what, uint64_t (*cost_of)(size_t count), size_t count)
{
    uint64_t few = cost_of(count / 10), many = cost_of(count);
    print_message("%s: %lu steps for %zu, %.1f times that for %zu\n", what, few, count / 10,
                  (double)many / (double)few, count);
    assert_true(few >= count / 10);
    assert_true(many <= GROWTH_MAX * few);
}

static void assert_all_end_with(size_t count, tow_status status)
{
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(tow_request_wait(requests[i], PATIENCE_MS), status);
        tow_request_release(requests[i]);
    }
}

static bool waits_for_peer(void)
{
    return strstr("ring tcp ucx", pair_routes);
}

/* Requests stay active because the peer is frozen, or else because they are endless. The work of
 * copying those is left out, so only the caller's steps count. */
static struct pair *open_stuck_pair(const char *timeout)
{
    struct pair *pair = pair_open(timeout);
    for (int tries = 0; pair_move(pair, TOW_READ, pair->local, pair->remote, 8); tries++)
        assert_true(tries < 20);
    if (waits_for_peer())
        remote_freeze(&pair->target);
    counts_workers = waits_for_peer();
    return pair;
}

static uint64_t close_pair(struct pair *pair)
{
    uint64_t cost = steps;
    counts_workers = false;
    pair_teardown((void **)&pair);
    return cost;
}

static void post_all(struct pair *pair, size_t count)
{
    for (size_t i = 0; i < count; i++)
        requests[i] = pair_endless(pair, TOW_READ, MIB);
    steps = 0;
    for (size_t i = 0; i < count; i++)
        assert_pending(tow_request_post(requests[i]));
}

static uint64_t post_and_cancel(size_t count)
{
    struct pair *pair = open_stuck_pair("1 h");
    post_all(pair, count);
    for (size_t i = count; i--;)
        assert_ok(tow_request_cancel(requests[i]));
    assert_all_end_with(count, TOW_ERR_CANCELED);
    return close_pair(pair);
}

static void cancelling(void **state)
{
    static const char *const routes[] = {"self", "map", "cma", "ring", "tcp", "ucx"};
    for (size_t i = 0; i < TOW_COUNT(routes); i++)
        assert_linear(pair_routes = routes[i], post_and_cancel, REQUESTS);
    pair_routes = "self";
    store = &file_store;
    assert_linear("file", post_and_cancel, REQUESTS);
}

static uint64_t post_and_time_out(size_t count)
{
    struct pair *pair = open_stuck_pair("500 ms");
    post_all(pair, count);
    assert_all_end_with(count, TOW_ERR_TIMEOUT);
    return close_pair(pair);
}

static uint64_t post_and_invalidate(size_t count)
{
    struct pair *pair = open_stuck_pair("1 h");
    post_all(pair, count);
    assert_ok(tow_peer_invalidate(pair->agent, pair->peer));
    assert_all_end_with(count, TOW_ERR_NOT_FOUND);
    return close_pair(pair);
}

static uint64_t post_and_lose_peer(size_t count)
{
    struct pair *pair = open_stuck_pair("1 h");
    post_all(pair, count);
    remote_kill(&pair->target);
    assert_all_end_with(count, TOW_ERR_PEER_LOST);
    return close_pair(pair);
}

static void failing(void **state)
{
    pair_routes = "tcp";
    assert_linear("timeouts", post_and_time_out, REQUESTS);
    assert_linear("invalidation", post_and_invalidate, REQUESTS);
    assert_linear("a dead peer", post_and_lose_peer, REQUESTS);
}

/* One prepared list holds all the regions, and each request picks its own. */
static uint64_t deregister_under_requests(size_t count)
{
    struct pair *pair = open_stuck_pair("1 h");
    char *memory = pages_map(16 * count);
    tow_list *here = list_of((uintptr_t)memory, 8, 16, count);
    tow_list *there = list_of(pair->remote, 8, 0, 1);
    tow_prepared *local = NULL, *remote = NULL;
    assert_ok(tow_register_list(pair->agent, here, 0));
    assert_ok(tow_prepare(pair->agent, NULL, here, &local));
    assert_ok(tow_prepare(pair->agent, pair->peer, there, &remote));
    for (uint32_t i = 0; i < count; i++) {
        assert_ok(tow_request_select(TOW_READ, local, &i, remote, NULL, 1, 0, &requests[i]));
        assert_pending(tow_request_post(requests[i]));
    }
    steps = 0;
    for (size_t i = 0; i < count; i++) {
        assert_pending(tow_request_status(requests[i]));
        assert_ok(tow_deregister(pair->agent, memory + 16 * i, 8));
        assert_int_equal(tow_request_status(requests[i]), TOW_ERR_NOT_REGISTERED);
        tow_request_release(requests[i]);
    }
    tow_prepared_release(local);
    tow_prepared_release(remote);
    tow_list_destroy(here);
    tow_list_destroy(there);
    munmap(memory, 16 * count);
    return close_pair(pair);
}

static void deregistering(void **state)
{
    pair_routes = "tcp";
    assert_linear("regions in use", deregister_under_requests, REQUESTS);
}

static tow_bytes blobs[PEERS];
static char word[8];

/* Each is loaded, sent a request that times out, outlives a deregistration, and is closed. */
static uint64_t meet_silent_peers(size_t count)
{
    tow_agent *agent = NULL;
    char name[TOW_NAME_MAX + 1], other[8];
    tow_list *list = list_of((uintptr_t)word, sizeof(word), 0, 1);
    assert_ok(tow_agent_create("a", SETTINGS({"routes", "tcp"}, {"timeout_ms", "500"}), &agent));
    assert_ok(tow_register(agent, word, sizeof(word), 0));
    counts_workers = true;
    steps = 0;
    for (size_t i = 0; i < count; i++) {
        assert_ok(tow_peer_load(agent, blobs[i].data, blobs[i].size, name));
        assert_ok(tow_request_create(agent, TOW_READ, list, name, list, 0, &requests[i]));
        assert_pending(tow_request_post(requests[i]));
        assert_ok(tow_register(agent, other, sizeof(other), 0));
        assert_ok(tow_deregister(agent, other, sizeof(other)));
    }
    assert_all_end_with(count, TOW_ERR_TIMEOUT);
    assert_ok(tow_agent_destroy(agent));
    counts_workers = false;
    tow_list_destroy(list);
    return steps;
}

static void many_peers(void **state)
{
    uint16_t port;
    int silent = listen_anywhere(&port);
    char name[16], address[32];
    snprintf(address, sizeof(address), "127.0.0.1:%u", port);
    allow_many_descriptors();
    for (size_t i = 0; i < PEERS; i++) {
        tow_agent *peer = NULL;
        snprintf(name, sizeof(name), "%zu", i);
        assert_ok(tow_agent_create(
            name, SETTINGS({"routes", "tcp"}, {"advertise", address}, {"threads", "1"}), &peer));
        assert_ok(tow_register(peer, word, sizeof(word), 0));
        assert_ok(tow_metadata_export(peer, &blobs[i]));
        assert_ok(tow_agent_destroy(peer));
    }
    assert_linear("peers", meet_silent_peers, PEERS);
    close(silent);
}

static int forget_store(void **state)
{
    store = NULL;
    return 0;
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    is_caller = true;
    if (argc == 2)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(cancelling, forget_store),
        cmocka_unit_test(failing),
        cmocka_unit_test(deregistering),
        cmocka_unit_test(many_peers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
