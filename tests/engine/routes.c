/* Which route a request takes, and why. */
#include "base/util.h"
#include "support/pair.h"
#include "support/seccomp.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static const char *reason(tow_request *request, const char *route)
{
    static tow_route_info info;
    for (size_t i = 0; tow_request_explain(request, i, &info) == TOW_OK; i++) {
        if (strcmp(info.name, route) == 0)
            return info.reason;
    }
    return "no such route";
}

static void assert_reason(tow_request *request, const char *route, const char *words)
{
    if (!strstr(reason(request, route), words))
        fail_msg("%s was passed over because \"%s\", not \"%s\"", route, reason(request, route),
                 words);
}

static tow_request *request_for_new(struct pair *pair, enum remote_memory memory)
{
    pair->remote = remote_region(&pair->target, MIB, memory);
    remote_introduce(&pair->target, pair->agent);
    return pair_request(pair, TOW_WRITE, 0, 0, MIB);
}

static void every_kind_of_shared_memory_takes_map(void **state)
{
    struct pair *pair = *state;
    for (enum remote_memory memory = ALLOCATED; memory <= TMPFS_FILE; memory++) {
        tow_request *request = request_for_new(pair, memory);
        random_fill(pair->local, MIB);
        assert_ok(run(request));
        assert_string_equal(tow_request_route(request), "map");
        assert_memory_equal(remote_peek(&pair->target, pair->remote, MIB), pair->local, MIB);
        assert_string_equal(reason(request, "map"), "");
        assert_reason(request, "self", "another agent");
        assert_reason(request, "tcp", "map is faster");
        tow_request_release(request);
    }
}

static void ordinary_memory_starts_on_the_ring_and_tries_cma(void **state)
{
    tow_request *request = pair_request(*state, TOW_READ, 0, 0, MIB);
    assert_string_equal(tow_request_route(request), "ring");
    assert_reason(request, "map", "allocate it with tow_alloc");
    assert_ok(run(request));
    assert_string_equal(tow_request_route(request), "ring");
    assert_ok(run(request));
    assert_string_equal(tow_request_route(request), "cma");
    tow_request_release(request);
}

static void no_large_request_is_spent_on_measuring_cma_at_first(void **state)
{
    for (tow_direction direction = TOW_READ; direction <= TOW_WRITE; direction++) {
        tow_request *request = pair_request(*state, direction, 0, 0, POOL);
        for (int i = 0; i < 3; i++) {
            assert_ok(run(request));
            assert_string_equal(tow_request_route(request), "ring");
        }
        tow_request_release(request);
    }
}

static void the_peers_routes_count_too(void **state)
{
    struct pair *pair = *state;
    remote_stop(&pair->target);
    remote_start(&pair->target, "target", (tow_setting[]){{"routes", "tcp"}, {0}});
    tow_request *request = request_for_new(pair, ALLOCATED);
    assert_ok(run(request));
    assert_string_equal(tow_request_route(request), "tcp");
    assert_reason(request, "ring", "does not offer");
    tow_request_release(request);
}

static void a_transfer_with_no_permitted_route_fails(void **state)
{
    pair_routes = "map";
    struct pair *pair = *state = pair_open(NULL);
    pair_routes = "auto";
    uint64_t ordinary = remote_region(&pair->target, 4096, PRIVATE);
    remote_introduce(&pair->target, pair->agent);
    assert_fails(pair_move(pair, TOW_READ, pair->local, ordinary, 8), TOW_ERR_NO_ROUTE,
                 "tow_alloc");
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 8);
    assert_reason(request, "ring", "TOW_ROUTES");
    tow_request_release(request);
}

static bool maps_no_allocation(void *unused)
{
    char line[512];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (maps && fgets(line, sizeof(line), maps))
        found |= strstr(line, "/memfd:towline (deleted)") != NULL;
    if (maps)
        fclose(maps);
    return !found;
}

static void a_peer_lets_go_of_deregistered_shared_memory(void **state)
{
    struct pair *pair = *state;
    tow_request *request = request_for_new(pair, ALLOCATED);
    assert_ok(run(request));
    assert_false(maps_no_allocation(NULL));
    assert_ok(remote_call(&pair->target, REMOTE_DEREGISTER, pair->remote, MIB, 0));
    wait_until(maps_no_allocation, NULL);
    tow_request_release(request);
}

static void two_agents_in_one_process_may_share_a_name(void **state)
{
    tow_agent *agents[2];
    char bytes[2][8] = {"first", "second"};
    tow_list *lists[2];
    for (int i = 0; i < 2; i++) {
        assert_ok(tow_agent_create("twin", NULL, &agents[i]));
        assert_ok(tow_register(agents[i], bytes[i], 8, 0));
        lists[i] = list_of((uintptr_t)bytes[i], 8, 0, 1);
    }
    tow_bytes blob;
    tow_request *request;
    assert_ok(tow_metadata_export(agents[1], &blob));
    assert_ok(tow_peer_load(agents[0], blob.data, blob.size, NULL));
    assert_ok(tow_request_create(agents[0], TOW_READ, lists[0], "twin", lists[1], 0, &request));
    assert_ok(run(request));
    assert_string_equal(bytes[0], "second");
    tow_request_release(request);
    tow_bytes_free(&blob);
    for (int i = 0; i < 2; i++) {
        assert_ok(tow_agent_destroy(agents[i]));
        tow_list_destroy(lists[i]);
    }
}

static void each_route_that_is_turned_off_gives_way_to_the_next_and_says_so(void **state)
{
    const char *const order[] = {"map", "ring", "cma", "tcp"};
    const char *const permitted[] = {"auto", "ring,cma,tcp", "cma,tcp", "tcp"};
    for (size_t i = 0; i < TOW_COUNT(order); i++) {
        pair_routes = permitted[i];
        struct pair *pair = *state = pair_open(NULL);
        pair->remote = remote_region(&pair->target, MIB, ALLOCATED);
        remote_introduce(&pair->target, pair->agent);
        tow_request *request = pair_request(pair, TOW_READ, 0, 0, MIB);
        assert_ok(run(request));
        assert_string_equal(tow_request_route(request), order[i]);
        for (size_t off = 0; off < i; off++)
            assert_reason(request, order[off], "TOW_ROUTES");
        tow_request_release(request);
        pair_teardown(state);
    }
    pair_routes = "auto";
}

static void peers_and_agents_leave_no_descriptor_behind(void **state)
{
    size_t at_start = open_descriptors();
    void *opened = pair_open(NULL);
    struct pair *pair = opened;
    size_t unconnected = open_descriptors();
    for (int i = 0; i < 10; i++) {
        assert_ok(tow_peer_connect(pair->agent, pair->peer));
        assert_ok(tow_peer_invalidate(pair->agent, pair->peer));
        if (i % 3 == 0) /* otherwise it may be revived */
            wait_for_descriptors(unconnected);
        remote_introduce(&pair->target, pair->agent);
    }
    assert_ok(tow_peer_connect(pair->agent, pair->peer));
    pair_teardown(&opened);
    assert_int_equal(open_descriptors(), at_start);
}

static void count_line(void *count, tow_log_level level, const char *line)
{
    *(int *)count += strstr(line, "route cma") != NULL;
}

/* The filters of these last tests stay for good. */
static void cma_refused_after_connecting_falls_back_with_one_warning(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, MIB);
    int warnings = 0;
    assert_ok(run(request));
    assert_ok(run(request));
    tow_log_set_handler(count_line, &warnings);
    refuse_system_call(SYS_process_vm_writev, EPERM);
    refuse_system_call(SYS_process_vm_readv, EPERM);
    for (int round = 1; round < 6; round++) {
        memset(pair->local, round, MIB);
        assert_ok(run(request));
        assert_string_equal(tow_request_route(request), "ring");
        assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, MIB), MIB, round));
    }
    tow_log_set_handler(NULL, NULL);
    assert_int_equal(warnings, 1);
    assert_reason(request, "cma", "Operation not permitted");
    tow_request_release(request);
}

static void cma_refused_from_the_start_is_off_with_a_reason(void **state)
{
    tow_request *request = pair_request(*state, TOW_WRITE, 0, 0, MIB);
    tow_agent *agent;
    assert_reason(request, "cma", "refuses process_vm_readv");
    assert_fails(tow_agent_create("a", (tow_setting[]){{"routes", "cma"}, {0}}, &agent),
                 TOW_ERR_NO_ROUTE, "refuses process_vm_readv");
    tow_request_release(request);
}

/* Before Linux 6.11 the mappings can only be read as text. */
static void memory_is_recognised_without_the_mapping_query(void **state)
{
    refuse_system_call(SYS_ioctl, ENOTTY);
    struct pair *pair = *state = pair_open(NULL);
    every_kind_of_shared_memory_takes_map(state);
    char *pages = pages_map(8 * KIB);
    mprotect(pages + 4 * KIB, 4 * KIB, PROT_READ);
    assert_ok(tow_register(pair->agent, pages, 8 * KIB, 0));
    assert_fails(pair_move(pair, TOW_READ, pages, pair->remote, 8), TOW_ERR_DENIED, "read-only");
    assert_fails(tow_register(pair->agent, (void *)4096, 8, 0), TOW_ERR_INVALID, "no readable");
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    const struct CMUnitTest tests[] = {
        PAIR_TEST(no_large_request_is_spent_on_measuring_cma_at_first), /* before any is known */
        PAIR_TEST(every_kind_of_shared_memory_takes_map),
        PAIR_TEST(ordinary_memory_starts_on_the_ring_and_tries_cma),
        PAIR_TEST(the_peers_routes_count_too),
        cmocka_unit_test_teardown(a_transfer_with_no_permitted_route_fails, pair_teardown),
        cmocka_unit_test(each_route_that_is_turned_off_gives_way_to_the_next_and_says_so),
        PAIR_TEST(a_peer_lets_go_of_deregistered_shared_memory),
        cmocka_unit_test(two_agents_in_one_process_may_share_a_name),
        cmocka_unit_test(peers_and_agents_leave_no_descriptor_behind),
        PAIR_TEST(cma_refused_after_connecting_falls_back_with_one_warning),
        PAIR_TEST(cma_refused_from_the_start_is_off_with_a_reason),
        cmocka_unit_test_teardown(memory_is_recognised_without_the_mapping_query, pair_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
