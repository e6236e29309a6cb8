/* The life of a request. */
#include "conformance/suite.h"

#include "base/util.h"

#include <poll.h>
#include <pthread.h>

static void a_request_can_be_posted_again_and_again(void **state)
{
    struct pair *pair = *state;
    for (size_t size = 1; size <= POOL / 2; size = size * 9 + 1) {
        tow_request *write = pair_request(pair, TOW_WRITE, 1, 3, size);
        tow_request *read = pair_request(pair, TOW_READ, POOL / 2, 3, size);
        assert_fails(tow_request_status(write), TOW_ERR_NOT_POSTED, "not been posted");
        for (int round = 0; round < 3; round++) {
            random_fill(pair->local + 1, size);
            assert_ok(run(write));
            assert_memory_equal(remote_peek(&pair->target, pair->remote + 3, size),
                                place_view(pair->local + 1, size), size);
            assert_ok(run(read));
            assert_memory_equal(place_view(pair->local + POOL / 2, size),
                                place_view(pair->local + 1, size), size);
        }
        if (strcmp(expected_route, "auto") != 0)
            assert_string_equal(tow_request_route(write), expected_route);
        tow_request_release(write);
        tow_request_release(read);
    }
}

/* An empty tensor's address is 0. */
static void an_empty_block_may_lie_anywhere(void **state)
{
    struct pair *pair = *state;
    tow_list *here = list_of(place_of(place_type((uintptr_t)pair->local), 0, 0), 0, 0, 2);
    tow_list *there = list_of(place_of(place_type(pair->remote), 0, 0), 0, 0, 2);
    tow_request *request;
    assert_ok(tow_request_create(pair->agent, TOW_WRITE, here, pair->peer, there, 0, &request));
    assert_ok(tow_request_set_notification(request, "", 0));
    assert_ok(run(request));
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    tow_status results[2] = {TOW_PENDING, TOW_PENDING};
    assert_ok(tow_request_results(request, 0, 2, results));
    assert_ok(results[1]);
    tow_request_release(request);

    for (uint64_t at = 0; at < 2 * KIB; at += KIB) {
        list_add(here, (uintptr_t)pair->local + at, KIB);
        list_add(there, pair->remote + at, KIB);
        assert_ok(tow_list_add(here, UINT64_MAX, 0, 7));
        assert_ok(tow_list_add(there, 1, 0, 7));
    }
    place_fill(pair->local, 0x5a, 2 * KIB);
    for (int reads = 0; reads < 2; reads++) {
        assert_ok(tow_request_create(pair->agent, reads ? TOW_READ : TOW_WRITE, here, pair->peer,
                                     there, 0, &request));
        assert_ok(run(request));
        tow_request_release(request);
        assert_true(all_bytes_are(place_view(pair->local, 2 * KIB), 2 * KIB, 0x5a));
        place_fill(pair->local, 0, 2 * KIB);
    }
    tow_list_destroy(here);
    tow_list_destroy(there);
}

static void an_empty_request_carries_its_notification(void **state)
{
    struct pair *pair = *state;
    tow_list *nothing = list_of((uintptr_t)pair->local, 0, 0, 0),
             *nowhere = list_of(pair->remote, 0, 0, 0);
    tow_request *request;
    assert_ok(
        tow_request_create(pair->agent, TOW_WRITE, nothing, pair->peer, nowhere, 0, &request));
    assert_ok(tow_request_set_notification(request, "", 0));
    assert_ok(run(request));
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    assert_int_equal(pair->target.bytes.size, sizeof("initiator"));

    assert_ok(tow_request_set_notification(request, NULL, 0));
    assert_ok(run(request));
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    tow_request_release(request);
    tow_list_destroy(nothing);
    tow_list_destroy(nowhere);
}

static void a_repost_while_active_is_refused_and_changes_nothing(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_endless(pair, TOW_READ, MIB);
    tow_telemetry telemetry = {.size = sizeof(telemetry)};
    assert_pending(tow_request_post(request));
    assert_fails(tow_request_post(request), TOW_ERR_ACTIVE, "still active");
    assert_fails(tow_request_set_notification(request, "x", 1), TOW_ERR_ACTIVE, "still active");
    assert_pending(tow_request_telemetry(request, &telemetry));
    assert_pending(tow_request_wait(request, 20));
    assert_ok(tow_request_cancel(request));
    assert_fails(tow_request_status(request), TOW_ERR_CANCELED, "cancelled");
    tow_request_release(request);
}

static void a_small_request_is_not_stuck_behind_a_large_one(void **state)
{
    struct pair *pair = *state;
    tow_request *both[] = {pair_endless(pair, TOW_READ, MIB),
                           pair_request(pair, TOW_WRITE, 2 * MIB, 2 * MIB, 64 * KIB)};
    size_t index = 9;
    assert_pending(tow_request_post(both[0]));
    tow_request_post(both[1]);
    assert_ok(tow_request_wait_any(both, 2, PATIENCE_MS, &index));
    assert_int_equal(index, 1);
    assert_pending(tow_request_wait_all(both, 2, 10, &index));
    assert_ok(tow_request_cancel(both[0]));
    assert_fails(tow_request_wait_all(both, 2, 0, &index), TOW_ERR_CANCELED, "cancelled");
    assert_int_equal(index, 0);
    tow_request_release(both[0]);
    tow_request_release(both[1]);
}

/* Posts a request of 1 MiB behind an endless one, and waits for it. */
static void assert_gets_past(struct pair *pair, tow_priority endless, tow_priority other)
{
    tow_request *both[] = {pair_endless(pair, TOW_READ, MIB),
                           pair_request(pair, TOW_WRITE, 2 * MIB, 2 * MIB, MIB)};
    assert_ok(tow_request_set_priority(both[0], endless));
    assert_ok(tow_request_set_priority(both[1], other));
    assert_pending(tow_request_post(both[0]));
    assert_fails(tow_request_set_priority(both[0], other), TOW_ERR_ACTIVE, "active");
    assert_ok(run(both[1]));
    assert_fails(tow_request_set_priority(both[1], (tow_priority)3), TOW_ERR_INVALID, "priority");
    assert_ok(tow_request_cancel(both[0]));
    tow_request_release(both[0]);
    tow_request_release(both[1]);
}

static void an_urgent_request_passes_and_a_background_one_never_starves(void **state)
{
    assert_gets_past(*state, TOW_NORMAL, TOW_URGENT);
    assert_gets_past(*state, TOW_NORMAL, TOW_BACKGROUND);
}

static void many_requests_can_be_active_at_once(void **state)
{
    enum {
        COUNT = 500,
        SIZE = 16001
    };
    struct pair *pair = *state;
    tow_request *requests[COUNT];
    random_fill(pair->local, POOL);
    for (size_t i = 0; i < COUNT; i++) {
        requests[i] = pair_request(pair, TOW_WRITE, i * SIZE, i * SIZE, SIZE);
        assert_true(tow_request_post(requests[i]) >= 0);
    }
    assert_ok(tow_request_wait_all(requests, COUNT, PATIENCE_MS, NULL));
    size_t total = (size_t)COUNT * SIZE;
    assert_memory_equal(remote_peek(&pair->target, pair->remote, total),
                        place_view(pair->local, total), total);
    for (size_t i = 0; i < COUNT; i++)
        tow_request_release(requests[i]);
}

static bool turns_readable(tow_agent *agent, int timeout_ms)
{
    return poll(&(struct pollfd){tow_agent_fd(agent), POLLIN, 0}, 1, timeout_ms) == 1;
}

static void a_transfer_finishes_when_nobody_polls(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, POOL);
    tow_telemetry telemetry = {.size = sizeof(telemetry)};
    for (int round = 1; round <= 3; round++) {
        place_fill(pair->local, round, POOL);
        tow_agent_clear_fd(pair->agent);
        assert_false(turns_readable(pair->agent, 0));
        assert_true(tow_request_post(request) >= 0);
        if (round == 3) /* a caller that helps for a while, then leaves */
            tow_request_wait(request, 0), tow_request_wait(request, 0);
        assert_true(turns_readable(pair->agent, PATIENCE_MS));
        assert_ok(tow_request_telemetry(request, &telemetry));
        assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, POOL), POOL, round));
    }
    tow_request_release(request);
}

static void a_detached_request_finishes(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, POOL);
    place_fill(pair->local, 7, POOL);
    assert_ok(tow_request_set_notification(request, "done", 4));
    assert_true(tow_request_post(request) >= 0);
    tow_request_detach(request);
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, PATIENCE_MS, 0, 0));
    assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, POOL), POOL, 7));
}

static void the_descriptor_announces_a_notification(void **state)
{
    struct pair *pair = *state;
    tow_notification *notification;
    remote_meet(&pair->target, pair->agent);
    tow_agent_clear_fd(pair->agent);
    assert_pending(tow_notification_take(pair->agent, 5, &notification));
    assert_false(turns_readable(pair->agent, 0));
    assert_ok(remote_call(&pair->target, REMOTE_NOTIFY_AND_CLOSE, 1, 0, 0));
    assert_true(turns_readable(pair->agent, PATIENCE_MS));
    assert_ok(tow_notification_take(pair->agent, 0, &notification));
    assert_string_equal(notification->sender, "target");
    tow_notification_free(notification);
}

static void a_notification_may_be_large_and_binary(void **state)
{
    struct pair *pair = *state;
    random_fill(pair->local, 3 * MIB);
    assert_ok(tow_notify(pair->agent, pair->peer, pair->local, 3 * MIB));
    assert_ok(tow_notify_flush(pair->agent, PATIENCE_MS));
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    assert_int_equal(pair->target.bytes.size, sizeof("initiator") + 3 * MIB);
    assert_memory_equal((char *)pair->target.bytes.data + sizeof("initiator"), pair->local,
                        3 * MIB);
    assert_fails(tow_notify(pair->agent, pair->peer, pair->local, TOW_NOTIFICATION_MAX + 1),
                 TOW_ERR_LIMIT, "at most");
}

static void telemetry_counts_blocks_before_and_after_merging(void **state)
{
    struct pair *pair = *state;
    tow_list *local = list_of((uintptr_t)pair->local, 1000, 1000, 30);
    tow_list *remote = list_of(pair->remote, 1000, 1000, 10);
    list_add_stride(remote, pair->remote + MIB, 1000, 1000, 18);
    list_add_stride(remote, pair->remote + 2 * MIB, 1000, 1001, 2);
    for (unsigned flags = 0; flags <= TOW_REQUEST_NO_MERGE; flags++) {
        tow_request *request;
        tow_telemetry telemetry = {.size = sizeof(telemetry)};
        assert_ok(
            tow_request_create(pair->agent, TOW_READ, local, pair->peer, remote, flags, &request));
        uint64_t before = tow_now();
        assert_ok(run(request));
        uint64_t after = tow_now();
        assert_ok(tow_request_telemetry(request, &telemetry));
        assert_int_equal(telemetry.bytes, 30000);
        assert_int_equal(telemetry.blocks, 30);
        assert_int_equal(telemetry.merged_blocks, flags ? 30 : 4);
        assert_in_range(telemetry.start_ns, before, after);
        assert_in_range(telemetry.post_ns, 1, telemetry.transfer_ns);
        assert_in_range(telemetry.start_ns + telemetry.transfer_ns, before, after);
        tow_request_release(request);
    }
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

static void the_estimate_grows_with_size_and_learns(void **state)
{
    struct pair *pair = *state;
    tow_request *small = pair_request(pair, TOW_READ, 0, 0, 8);
    tow_request *large = pair_request(pair, TOW_READ, 0, 0, POOL);
    uint64_t for_small, guess, learnt, margin;
    assert_ok(tow_request_estimate(small, &for_small, &margin));
    assert_ok(tow_request_estimate(large, &guess, &margin));
    assert_true(guess > 5 * for_small);
    assert_int_equal(margin, guess);
    for (int i = 0; i < 6; i++)
        assert_ok(run(large));
    assert_ok(tow_request_estimate(large, &learnt, &margin));
    assert_int_not_equal(learnt, guess);
    assert_int_not_equal(margin, learnt);
    tow_request_release(small);
    tow_request_release(large);
}

static void connecting_early_leaves_no_trace(void **state)
{
    struct pair *pair = *state;
    assert_ok(tow_peer_connect(pair->agent, pair->peer));
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    assert_fails(tow_peer_connect(pair->agent, "nobody"), TOW_ERR_NOT_FOUND, "\"nobody\"");
}

struct worker {
    pthread_t thread;
    struct pair *pair;
    tow_request *write, *read;
    size_t offset;
    bool right;
};

enum {
    SHARE = 200 * 1024
};

static void *round_trips(void *arg)
{
    struct worker *worker = arg;
    char *out = worker->pair->local + worker->offset, *back = out + POOL / 2;
    char *sent = malloc(SHARE), *seen = malloc(SHARE);
    for (int round = 0; worker->right && round < 40; round++) {
        memset(sent, round + (int)(worker->offset / SHARE), SHARE);
        place_write((uintptr_t)out, sent, SHARE);
        tow_status status = tow_request_post(worker->write);
        while (status == TOW_PENDING)
            status = tow_request_status(worker->write);
        worker->right = status == TOW_OK && run(worker->read) == TOW_OK;
        place_read(seen, (uintptr_t)back, SHARE);
        worker->right &= memcmp(sent, seen, SHARE) == 0;
    }
    free(sent);
    free(seen);
    return NULL;
}

static void threads_share_an_agent_while_regions_come_and_go(void **state)
{
    struct pair *pair = *state;
    struct worker workers[4];
    for (size_t i = 0; i < TOW_COUNT(workers); i++) {
        size_t at = i * SHARE;
        workers[i] = (struct worker){.pair = pair, .offset = at, .right = true};
        workers[i].write = pair_request(pair, TOW_WRITE, at, at, SHARE);
        workers[i].read = pair_request(pair, TOW_READ, at + POOL / 2, at, SHARE);
        pthread_create(&workers[i].thread, NULL, round_trips, &workers[i]);
    }
    for (int round = 0; round < 30; round++) {
        uint64_t extra = remote_region(&pair->target, 64 * KIB, pair->memory);
        remote_introduce(&pair->target, pair->agent);
        assert_ok(pair_move(pair, TOW_WRITE, pair->local + 3 * MIB, extra, 64 * KIB));
        assert_ok(remote_call(&pair->target, REMOTE_DEREGISTER, extra, 64 * KIB, 0));
    }
    for (size_t i = 0; i < TOW_COUNT(workers); i++) {
        pthread_join(workers[i].thread, NULL);
        assert_true(workers[i].right);
        tow_request_release(workers[i].write);
        tow_request_release(workers[i].read);
    }
}

static void handles_outlive_their_agent(void **state)
{
    struct pair *pair = *state;
    tow_list *list = list_of((uintptr_t)pair->local, 8, 0, 1);
    tow_prepared *prepared;
    tow_request *request = pair_endless(pair, TOW_WRITE, MIB), *other;
    assert_ok(tow_prepare(pair->agent, NULL, list, &prepared));
    assert_pending(tow_request_post(request));
    assert_ok(tow_agent_close(pair->agent));
    assert_fails(place_register(pair->agent, pair->local, 8, 0), TOW_ERR_CLOSED, "is closed");
    assert_ok(tow_agent_destroy(pair->agent));
    pair->agent = NULL;
    assert_fails(tow_request_status(request), TOW_ERR_CLOSED, "closed");
    assert_fails(tow_request_post(request), TOW_ERR_CLOSED, "closed");
    assert_fails(tow_request_select(TOW_READ, prepared, NULL, prepared, NULL, 1, 0, &other),
                 TOW_ERR_CLOSED, "closed");
    tow_prepared_release(prepared);
    tow_request_release(request);
    tow_list_destroy(list);
}

const struct suite_case transfer_cases[] = {
    CASE(a_request_can_be_posted_again_and_again, IN_PLACE),
    CASE(an_empty_block_may_lie_anywhere, MEMORY),
    CASE(an_empty_request_carries_its_notification, ANY),
    CASE(a_repost_while_active_is_refused_and_changes_nothing, ANY),
    CASE(a_small_request_is_not_stuck_behind_a_large_one, IN_PLACE),
    CASE(an_urgent_request_passes_and_a_background_one_never_starves, IN_PLACE),
    CASE(many_requests_can_be_active_at_once, IN_PLACE),
    CASE(a_transfer_finishes_when_nobody_polls, ANY),
    CASE(a_detached_request_finishes, ANY),
    CASE(the_descriptor_announces_a_notification, TWO_PROCESSES),
    CASE(a_notification_may_be_large_and_binary, MEMORY | HOST),
    CASE(telemetry_counts_blocks_before_and_after_merging, ANY),
    CASE(the_estimate_grows_with_size_and_learns, ANY),
    CASE(connecting_early_leaves_no_trace, MEMORY),
    CASE(threads_share_an_agent_while_regions_come_and_go, IN_PLACE),
    CASE(handles_outlive_their_agent, IN_PLACE),
    {{NULL}},
};
