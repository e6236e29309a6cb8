/* The phases that only some routes can be made to show: page faults and notifying. */
#include "support/pair.h"

#include <sys/mman.h>

#define SIZE (16 * MIB)

static tow_progress progress_of(tow_request *request)
{
    tow_progress progress = {.size = sizeof(progress)};
    assert_ok(tow_request_progress(request, &progress));
    return progress;
}

#ifdef __SANITIZE_THREAD__

/* ThreadSanitizer has page faults of its own for hundreds of runs, and its slow copies hide the
 * request's. So it only watches the threads that keep the count. */
static void assert_faults_once(tow_request *warm, tow_request *cold, const char *what)
{
    assert_ok(run(warm));
    assert_ok(run(cold));
}

#else

static bool runs_without_faults(void *request)
{
    assert_ok(run(request));
    return !progress_of(request).spent_ns[TOW_PHASE_PAGE_FAULTS];
}

static void assert_faults_once(tow_request *warm, tow_request *cold, const char *what)
{
    wait_until(runs_without_faults, warm);
    if (runs_without_faults(cold))
        fail_msg("%s shows no page faults in a %s", pair_routes, what);
    wait_until(runs_without_faults, cold);
}

#endif

static tow_request *request_of(struct pair *pair, tow_direction direction, char *local,
                               uint64_t remote)
{
    tow_request *request;
    tow_list *here = list_of((uintptr_t)local, SIZE, 0, 1), *there = list_of(remote, SIZE, 0, 1);
    assert_ok(tow_request_create(pair->agent, direction, here, pair->peer, there, 0, &request));
    tow_list_destroy(here);
    tow_list_destroy(there);
    return request;
}

/* A READ fills untouched pages here, and a WRITE those of the peer. Everything else is warm. */
static void untouched_memory_shows_as_page_faults_on_either_side(void **state)
{
    static const char *const routes[] = {"map", "ring", "cma", "tcp"};
    for (size_t i = 0; i < sizeof(routes) / sizeof(*routes); i++) {
        pair_routes = routes[i];
        struct pair *pair = *state = pair_open(NULL);
        char *local = pages_map(2 * SIZE);
        /* The pages of tow_alloc() exist from the start. */
        enum remote_memory untouched = pair->memory == ALLOCATED ? MEMFD : pair->memory;
        uint64_t remote = remote_region(&pair->target, 2 * SIZE, untouched);
        assert_ok(tow_register(pair->agent, local, 2 * SIZE, 0));
        remote_introduce(&pair->target, pair->agent);
        for (int direction = TOW_READ; direction <= TOW_WRITE; direction++) {
            bool reads = direction == TOW_READ;
            tow_request *warm = request_of(pair, (tow_direction)direction, local, remote);
            tow_request *cold = request_of(pair, (tow_direction)direction,
                                           local + (reads ? SIZE : 0), remote + (reads ? 0 : SIZE));
            assert_faults_once(warm, cold, reads ? "READ" : "WRITE");
            tow_request_release(warm);
            tow_request_release(cold);
        }
        pair_teardown(state);
        munmap(local, 2 * SIZE);
    }
}

static bool is_notifying(void *request)
{
    return progress_of(request).spent_ns[TOW_PHASE_NOTIFYING] > 5000000;
}

/* On map the bytes need nothing from the peer, and the notification does. */
static void a_request_whose_bytes_have_reached_a_frozen_peer_is_notifying(void **state)
{
    pair_routes = "map";
    struct pair *pair = *state = pair_open(NULL);
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, MIB);
    assert_ok(run(request));
    assert_ok(tow_request_set_notification(request, "x", 1));
    remote_freeze(&pair->target);
    assert_pending(tow_request_post(request));
    wait_until(is_notifying, request);
    tow_progress progress = progress_of(request);
    assert_true(progress.running);
    assert_int_equal(progress.phase, TOW_PHASE_NOTIFYING);
    assert_int_equal(progress.moved_bytes, MIB);
    remote_thaw(&pair->target);
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    tow_request_release(request);
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(untouched_memory_shows_as_page_faults_on_either_side),
        cmocka_unit_test_teardown(a_request_whose_bytes_have_reached_a_frozen_peer_is_notifying,
                                  pair_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
