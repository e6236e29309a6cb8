/* Work that nobody waits for is finished, or its failure is reported. */
#include "base/util.h"
#include "support/pair.h"

static const char *wanted;
static atomic_int warnings;

static void count_warning(void *unused, tow_log_level level, const char *line)
{
    warnings += level == TOW_LOG_WARN && strstr(line, wanted);
}

static void expect_warnings(const char *words)
{
    tow_log_set_handler(NULL, NULL);
    wanted = words;
    warnings = 0;
    tow_log_set_handler(count_warning, NULL);
}

static bool was_warned(void *unused)
{
    return warnings;
}

static tow_request *post_to_frozen_peer(struct pair *pair)
{
    remote_freeze(&pair->target);
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, MIB);
    assert_pending(tow_request_post(request));
    return request;
}

static void note_end(void *ended)
{
    *(atomic_bool *)ended = true;
}

static void winding_down_finishes_a_detached_request(void **state)
{
    struct pair *pair = *state;
    atomic_bool ended = false;
    memset(pair->local, 7, MIB);
    assert_true(tow_request_detach_then(post_to_frozen_peer(pair), note_end, &ended));
    assert_pending(tow_agent_wind_down(pair->agent, 0));
    assert_false(ended);
    remote_thaw(&pair->target);
    assert_ok(tow_agent_wind_down(pair->agent, PATIENCE_MS));
    assert_true(ended);
    assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, MIB), MIB, 7));
}

static void a_detached_request_logs_its_failure(void **state)
{
    struct pair *pair = *state;
    expect_warnings("nobody waited for has failed: WRITE to \"target\"");
    tow_request_detach(post_to_frozen_peer(pair));
    remote_kill(&pair->target);
    wait_until(was_warned, NULL);
}

static void a_failure_is_logged_only_if_no_call_has_returned_it(void **state)
{
    struct pair *pair = *state;
    expect_warnings("nobody waited for");
    tow_request *told = post_to_frozen_peer(pair), *untold = pair_request(pair, TOW_READ, 0, 0, 8);
    assert_pending(tow_request_post(untold));
    assert_ok(tow_peer_invalidate(pair->agent, "target"));
    assert_fails(tow_request_status(told), TOW_ERR_NOT_FOUND, "WRITE to");
    tow_request_release(told);
    assert_int_equal(warnings, 0);
    tow_request_release(untold);
    assert_int_equal(warnings, 1);
    assert_contains(tow_last_error(), "WRITE to");
}

static void closing_says_what_it_cancelled(void **state)
{
    struct pair *pair = *state;
    expect_warnings("cancelled 1 unfinished request");
    tow_request_detach(post_to_frozen_peer(pair));
    assert_ok(tow_agent_close(pair->agent));
    assert_int_equal(warnings, 1);
}

static void the_notification_after_a_lost_one_fails(void **state)
{
    struct pair *pair = *state;
    assert_ok(tow_peer_connect(pair->agent, "target"));
    remote_kill(&pair->target);
    expect_warnings("1 notification may not have reached");
    assert_ok(tow_notify(pair->agent, "target", "x", 1));
    wait_until(was_warned, NULL);
    assert_fails(tow_notify(pair->agent, "target", "x", 1), TOW_ERR_PEER_LOST, "1 notification");
    assert_fails(tow_notify_flush(pair->agent, PATIENCE_MS), TOW_ERR_PEER_LOST, "1 notification");
    /* A loss that a flush has reported is not reported again. */
    for (int i = 0; i < 2; i++) {
        assert_ok(tow_notify(pair->agent, "target", "x", 1));
        assert_fails(tow_notify_flush(pair->agent, PATIENCE_MS), TOW_ERR_PEER_LOST, "");
    }
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    pair_routes = "tcp";
    const struct CMUnitTest tests[] = {
        PAIR_TEST(winding_down_finishes_a_detached_request),
        PAIR_TEST(a_detached_request_logs_its_failure),
        PAIR_TEST(a_failure_is_logged_only_if_no_call_has_returned_it),
        PAIR_TEST(closing_says_what_it_cancelled),
        PAIR_TEST(the_notification_after_a_lost_one_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
