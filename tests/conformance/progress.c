/* How far a request has come, and where its time has gone. */
#include "conformance/suite.h"

#include "base/util.h"

static tow_progress progress_of(tow_request *request)
{
    tow_progress progress = {.size = sizeof(progress)};
    assert_ok(tow_request_progress(request, &progress));
    return progress;
}

static uint64_t total_of(tow_progress progress)
{
    uint64_t total = 0;
    for (size_t phase = 0; phase < TOW_PHASES; phase++)
        total += progress.spent_ns[phase];
    return total;
}

static void the_phases_add_up_to_the_time_of_each_post(void **state)
{
    struct pair *pair = *state;
    for (size_t size = 8; size <= POOL / 2; size *= 512) {
        for (int direction = TOW_WRITE; direction >= TOW_READ; direction--) {
            tow_request *request = pair_request(pair, (tow_direction)direction, 0, 0, size);
            tow_progress progress = {.size = sizeof(progress)};
            assert_fails(tow_request_progress(request, &progress), TOW_ERR_NOT_POSTED, "not been");
            for (int notifies = 1; notifies >= 0; notifies--) {
                tow_telemetry telemetry = {.size = sizeof(telemetry)};
                assert_ok(tow_request_set_notification(request, notifies ? "x" : NULL, 1));
                assert_ok(run(request));
                assert_ok(tow_request_telemetry(request, &telemetry));
                progress = progress_of(request);
                assert_false(progress.running);
                assert_int_equal(progress.bytes, size);
                assert_int_equal(progress.moved_bytes, size);
                assert_int_equal(progress.phase, notifies ? TOW_PHASE_NOTIFYING : TOW_PHASE_MOVING);
                assert_true(progress.spent_ns[TOW_PHASE_MOVING] +
                            progress.spent_ns[TOW_PHASE_PAGE_FAULTS]);
                assert_true(notifies || !progress.spent_ns[TOW_PHASE_NOTIFYING]);
                /* Telemetry differs only if the post itself outlasted the request. */
                assert_int_equal(tow_max(total_of(progress), telemetry.post_ns),
                                 telemetry.transfer_ns);
            }
            tow_request_release(request);
        }
    }
}

struct goal {
    tow_request *request;
    uint64_t bytes;
};

static bool has_moved(void *arg)
{
    const struct goal *goal = arg;
    return progress_of(goal->request).moved_bytes > goal->bytes;
}

static void progress_rises_while_a_request_runs_and_stays_when_it_is_cancelled(void **state)
{
    struct pair *pair = *state;
    for (int direction = TOW_READ; direction <= TOW_WRITE; direction++) {
        tow_request *request = pair_endless(pair, (tow_direction)direction, MIB);
        assert_pending(tow_request_post(request));
        wait_until(has_moved, &(struct goal){request, 0});
        tow_progress early = progress_of(request);
        assert_true(early.running);
        wait_until(has_moved, &(struct goal){request, early.moved_bytes + 2 * MIB});
        assert_ok(tow_request_cancel(request));
        tow_progress last = progress_of(request);
        assert_false(last.running);
        assert_in_range(last.moved_bytes, 1, last.bytes - 1);
        assert_true(total_of(last) > total_of(early));
        assert_int_equal(total_of(progress_of(request)), total_of(last));
        tow_request_release(request);
    }
}

/* They are WRITEs, since ucx spreads READs over its workers. Both are large, so that they take the
 * same route. */
static void a_request_behind_another_is_queued(void **state)
{
    struct pair *pair = *state;
    tow_request *first = pair_endless(pair, TOW_WRITE, MIB);
    tow_request *second = pair_request(pair, TOW_WRITE, 4 * MIB, 4 * MIB, 4 * MIB);
    assert_pending(tow_request_post(first));
    wait_until(has_moved, &(struct goal){first, 0});
    assert_pending(tow_request_post(second));
    wait_until(has_moved, &(struct goal){first, progress_of(first).moved_bytes + 2 * MIB});
    tow_progress progress = progress_of(second);
    assert_int_equal(progress.phase, TOW_PHASE_QUEUED);
    assert_int_equal(progress.moved_bytes, 0);
    assert_int_equal(progress.spent_ns[TOW_PHASE_MOVING], 0);
    assert_ok(tow_request_cancel(first));
    assert_ok(tow_request_wait(second, PATIENCE_MS));
    assert_true(progress_of(second).spent_ns[TOW_PHASE_QUEUED] >=
                progress.spent_ns[TOW_PHASE_QUEUED]);
    tow_request_release(first);
    tow_request_release(second);
}

static bool has_been_connecting(void *request)
{
    tow_progress progress = progress_of(request);
    return progress.phase == TOW_PHASE_CONNECTING &&
           progress.spent_ns[TOW_PHASE_CONNECTING] > 5 * TOW_MS;
}

static void a_first_request_to_a_frozen_peer_is_connecting(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, MIB);
    remote_freeze(&pair->target);
    assert_pending(tow_request_post(request));
    wait_until(has_been_connecting, request);
    assert_int_equal(progress_of(request).moved_bytes, 0);
    remote_thaw(&pair->target);
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    assert_true(progress_of(request).spent_ns[TOW_PHASE_CONNECTING] > 5 * TOW_MS);
    tow_request_release(request);
}

const struct suite_case progress_cases[] = {
    CASE(the_phases_add_up_to_the_time_of_each_post, ANY),
    CASE(progress_rises_while_a_request_runs_and_stays_when_it_is_cancelled, IN_PLACE),
    CASE(a_request_behind_another_is_queued, MEMORY | HOST),
    CASE(a_first_request_to_a_frozen_peer_is_connecting, TWO_PROCESSES),
    {{NULL}},
};
