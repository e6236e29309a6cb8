/* A stalled object delays only the blocks that are on it, and requests go in order of their ranks.
 */
#include "support/s3_client.h"

#include "base/util.h"

enum {
    RANGES = 20, /* of a request for one object: more than the connections */
    LENGTH = 4096
};

/* The two lists of a request that is being put together. */
struct lists {
    tow_list *local, *remote;
};

/* Adds blocks that are not adjacent in the object, so that each is one call. */
static void add_blocks(struct lists *lists, char *memory, uint64_t object, uint64_t offset,
                       size_t count)
{
    if (!lists->local) {
        assert_ok(tow_list_create(TOW_MEM_HOST, &lists->local));
        assert_ok(tow_list_create(TOW_MEM_OBJECT, &lists->remote));
    }
    list_add_stride(lists->local, (uintptr_t)memory, LENGTH, LENGTH, count);
    assert_ok(tow_list_add_stride(lists->remote, offset, LENGTH, object, 8 * KIB, count));
}

static tow_request *post(struct s3_client *client, struct lists *lists, tow_direction direction,
                         tow_priority priority)
{
    tow_request *request = NULL;
    assert_ok(tow_request_create(client->agent, direction, lists->local, NULL, lists->remote, 0,
                                 &request));
    assert_ok(tow_request_set_priority(request, priority));
    assert_true(tow_request_post(request) >= TOW_OK);
    tow_list_destroy(lists->local);
    tow_list_destroy(lists->remote);
    *lists = (struct lists){0};
    return request;
}

static void finish(tow_request *request, tow_status status)
{
    assert_int_equal(tow_request_wait(request, PATIENCE_MS), status);
    tow_request_release(request);
}

/* Has the relay hold every call for a key that starts with "stalled". */
static void stall(struct s3_client *client, const char *timeout, const char *connections)
{
    s3_reopen(client, timeout, SETTINGS({"connections", connections}));
    http_relay_spoil(client->relay, "* /cache/stalled*", HTTP_HOLD, HTTP_ALWAYS);
}

struct target {
    struct s3_client *client;
    size_t count;
};

static bool holds_as_many(void *arg)
{
    const struct target *target = arg;
    return http_relay_counts(target->client->relay).holding >= target->count;
}

static bool has_passed_as_many(void *arg)
{
    const struct target *target = arg;
    struct http_counts counts = http_relay_counts(target->client->relay);
    return counts.requests - counts.spoilt >= target->count;
}

static void a_read_gets_its_healthy_blocks_past_stalled_objects(void **state)
{
    struct s3_client *client = *state;
    const char *keys[] = {"stalled-0", "stalled-1", "stalled-2", "healthy"};
    struct lists lists = {0};
    stall(client, "1 hour", "4");
    for (size_t i = 0; i < TOW_COUNT(keys); i++) {
        s3_put(&s3, keys[i], client->out + i, MIB);
        add_blocks(&lists, client->back + (i + 1) * MIB, s3_object(client, keys[i]), 0, RANGES);
    }
    tow_request *mixed = post(client, &lists, TOW_READ, TOW_NORMAL);
    wait_until(has_passed_as_many, &(struct target){client, RANGES});
    s3_round_trip(client, "other", 100);
    assert_pending(tow_request_status(mixed));
    assert_in_range(http_relay_counts(client->relay).connections, 5, 12);
    http_relay_clear(client->relay);
    finish(mixed, TOW_OK);
    for (size_t i = 0; i < TOW_COUNT(keys); i++) {
        for (size_t block = 0; block < RANGES; block++)
            assert_memory_equal(client->back + (i + 1) * MIB + block * LENGTH,
                                client->out + i + block * 8 * KIB, LENGTH);
    }
}

static bool exists(void *key)
{
    return s3_has(&s3, key);
}

/* A WRITE takes its objects in the order of their keys. */
static void a_write_stores_its_healthy_object_past_stalled_ones(void **state)
{
    struct s3_client *client = *state;
    const char *keys[] = {"stalled-a", "stalled-b", "stalled-c", "written"};
    struct lists lists = {0};
    tow_stat stat;
    stall(client, "1 hour", "2");
    for (size_t i = 0; i < TOW_COUNT(keys); i++)
        add_blocks(&lists, client->out + i, s3_object(client, keys[i]), 0, 1);
    tow_request *mixed = post(client, &lists, TOW_WRITE, TOW_NORMAL);
    wait_until(exists, "written");
    assert_ok(s3_stat(client, "written", &stat));
    assert_int_equal(stat.size, LENGTH);
    assert_pending(tow_request_status(mixed));
    http_relay_clear(client->relay);
    finish(mixed, TOW_OK);
    for (size_t i = 0; i < TOW_COUNT(keys); i++)
        assert_object(keys[i], client->out + i, LENGTH);
}

static void healthy_traffic_keeps_no_request_for_a_stalled_object_alive(void **state)
{
    struct s3_client *client = *state;
    struct lists lists = {0};
    s3_put(&s3, "busy", client->out, 100);
    stall(client, "1s", "2");
    uint64_t object = s3_object(client, "stalled");
    add_blocks(&lists, client->back + MIB, object, 0, RANGES);
    tow_request *begun = post(client, &lists, TOW_READ, TOW_NORMAL);
    wait_until(holds_as_many, &(struct target){client, 2});
    add_blocks(&lists, client->back + 2 * MIB, object, 0, RANGES);
    tow_request *behind = post(client, &lists, TOW_READ, TOW_NORMAL);
    for (uint64_t deadline = tow_deadline(PATIENCE_MS);
         tow_request_wait(behind, 20) == TOW_PENDING;) {
        assert_true(tow_now() < deadline);
        assert_ok(s3_read(client, "busy", 0, 100));
    }
    finish(behind, TOW_ERR_TIMEOUT);
    assert_pending(tow_request_status(begun)); /* its calls have retries left */
    assert_ok(tow_request_cancel(begun));
    tow_request_release(begun);
}

/* All ranges are of one object and share one connection. The second request's first range is never
 * answered, so only what goes before that can end. */
static void requests_go_by_rank_and_age(void **state)
{
    struct s3_client *client = *state;
    static const struct {
        tow_priority priority;
        size_t count;
    } posts[] = {{TOW_NORMAL, RANGES}, {TOW_NORMAL, RANGES}, {TOW_NORMAL, 2}, {TOW_URGENT, RANGES}};
    tow_request *requests[TOW_COUNT(posts)];
    struct lists lists = {0};
    s3_put(&s3, "ranked", client->out, 4 * MIB);
    s3_reopen(client, "1 hour", SETTINGS({"connections", "1"}));
    uint64_t object = s3_object(client, "ranked");
    http_relay_spoil(client->relay, "GET *bytes=1048576-*", HTTP_HOLD, 1);
    http_relay_spoil(client->relay, "GET *bytes=0-*", HTTP_HOLD, 1);
    add_blocks(&lists, client->back + 8 * MIB, object, 0, 1);
    tow_request *gate = post(client, &lists, TOW_READ, TOW_NORMAL);
    wait_until(holds_as_many, &(struct target){client, 1});
    for (size_t i = 0; i < TOW_COUNT(posts); i++) {
        add_blocks(&lists, client->back + i * MIB, object, i * MIB, posts[i].count);
        requests[i] = post(client, &lists, TOW_READ, posts[i].priority);
    }
    assert_ok(tow_request_cancel(gate));
    tow_request_release(gate);
    for (size_t i = 0; i < TOW_COUNT(posts); i++) {
        if (i != 1)
            finish(requests[i], TOW_OK);
    }
    assert_pending(tow_request_status(requests[1]));
    http_relay_clear(client->relay);
    finish(requests[1], TOW_OK);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        S3_TEST(a_read_gets_its_healthy_blocks_past_stalled_objects),
        S3_TEST(a_write_stores_its_healthy_object_past_stalled_ones),
        S3_TEST(healthy_traffic_keeps_no_request_for_a_stalled_object_alive),
        S3_TEST(requests_go_by_rank_and_age),
    };
    return cmocka_run_group_tests(tests, s3_group_setup, s3_group_teardown);
}
