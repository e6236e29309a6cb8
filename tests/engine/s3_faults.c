/* Objects on a server that fails, lies or freezes. */
#include "support/s3_client.h"

#include "base/os.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define OPEN "POST *uploads=*"
#define PART "PUT *partNumber=2*"
#define COMPLETE "POST *uploadId=*"
#define DROP "DELETE *"

static size_t spoilt(struct s3_client *client)
{
    return http_relay_counts(client->relay).spoilt;
}

static bool holds_one(void *client)
{
    return http_relay_counts(((struct s3_client *)client)->relay).holding > 0;
}

static bool holds_none(void *client)
{
    return !holds_one(client);
}

static bool no_upload_is_open(void *unused)
{
    return s3_open_uploads(&s3) == 0;
}

static tow_request *post_until_held(struct s3_client *client, tow_direction direction,
                                    const char *key, size_t size, const char *pattern)
{
    http_relay_spoil(client->relay, pattern, HTTP_HOLD, 1);
    tow_request *request = s3_request(client, direction, key, 0, size);
    assert_pending(tow_request_post(request));
    wait_until(holds_one, client);
    return request;
}

static void cancel(tow_request *request)
{
    assert_ok(tow_request_cancel(request));
    assert_fails(tow_request_status(request), TOW_ERR_CANCELED, "cancelled");
    tow_request_release(request);
}

static void every_call_is_repeated_after_a_passing_fault(void **state)
{
    struct s3_client *client = *state;
    const enum http_fault faults[] = {HTTP_SLOW_DOWN, HTTP_ERROR_IN_200, HTTP_EMPTY_200,
                                      HTTP_CUT_REQUEST};
    const char *calls[] = {OPEN, PART, COMPLETE, "GET *bytes=5242880-*", "PUT /cache/one *"};
    for (size_t i = 0; i < TOW_COUNT(faults); i++) {
        http_relay_clear(client->relay);
        for (size_t call = 0; call < TOW_COUNT(calls); call++)
            http_relay_spoil(client->relay, calls[call], faults[i], 2);
        random_fill(client->out, S3_LARGE);
        s3_round_trip(client, "many", S3_LARGE);
        s3_round_trip(client, "one", 300000);
        assert_int_equal(spoilt(client), 2 * TOW_COUNT(calls));
    }
    tow_stat stat;
    http_relay_spoil(client->relay, "HEAD *", HTTP_SLOW_DOWN, 2);
    assert_ok(s3_stat(client, "one", &stat));
    assert_int_equal(stat.size, 300000);
    assert_true(no_upload_is_open(NULL));
}

static void a_cut_reply_is_resumed_and_a_lost_one_is_made_up_for(void **state)
{
    struct s3_client *client = *state;
    http_relay_spoil(client->relay, "GET *", HTTP_CUT_REPLY, 5);
    http_relay_spoil(client->relay, PART, HTTP_LOSE_REPLY, 1);
    http_relay_spoil(client->relay, COMPLETE, HTTP_LOSE_REPLY, 1);
    s3_round_trip(client, "resumed", S3_LARGE);
    assert_int_equal(spoilt(client), 7);
}

static void a_fault_that_stays_leaves_the_old_object_and_no_upload(void **state)
{
    struct s3_client *client = *state;
    const struct {
        const char *call;
        enum http_fault fault;
        tow_status status;
        const char *words;
    } cases[] = {
        {OPEN, HTTP_ERROR_IN_200, TOW_ERR_IO, "200 InternalError"},
        {PART, HTTP_FORBID, TOW_ERR_DENIED, "403 AccessDenied"},
        {PART, HTTP_CUT_REQUEST, TOW_ERR_IO, "object \"kept\""},
        {COMPLETE, HTTP_ERROR_IN_200, TOW_ERR_IO, "200 InternalError"},
        {COMPLETE, HTTP_EMPTY_200, TOW_ERR_IO, "not as S3 would"},
    };
    s3_reopen(client, NULL, SETTINGS({"retries", "1"}));
    s3_put(&s3, "kept", "old", 3);
    for (size_t i = 0; i < TOW_COUNT(cases); i++) {
        http_relay_spoil(client->relay, cases[i].call, cases[i].fault, HTTP_ALWAYS);
        http_relay_spoil(client->relay, DROP, HTTP_SLOW_DOWN, 1);
        assert_fails(s3_write(client, "kept", S3_LARGE), cases[i].status, cases[i].words);
        wait_until(no_upload_is_open, NULL);
        assert_object("kept", "old", 3);
        http_relay_clear(client->relay);
    }
    s3_round_trip(client, "kept", S3_LARGE);
}

static void slow_down_is_borne_past_the_retries_until_the_timeout(void **state)
{
    struct s3_client *client = *state;
    s3_reopen(client, NULL, SETTINGS({"retries", "1"}));
    http_relay_spoil(client->relay, "PUT *", HTTP_SLOW_DOWN, 4);
    s3_round_trip(client, "patient", 100);
    assert_int_equal(spoilt(client), 4);

    s3_reopen(client, "8s", NULL);
    http_relay_spoil(client->relay, "*", HTTP_SLOW_DOWN, HTTP_ALWAYS);
    tow_request *read = s3_request(client, TOW_READ, "patient", 0, 100);
    assert_pending(tow_request_post(read));
    assert_fails(s3_write(client, "patient", 200), TOW_ERR_IO, "503 SlowDown");
    assert_fails(tow_request_wait(read, PATIENCE_MS), TOW_ERR_IO, "503 SlowDown");
    tow_request_release(read);
    assert_object("patient", client->out, 100);
}

static void an_upload_that_has_vanished_is_not_taken_for_complete(void **state)
{
    struct s3_client *client = *state;
    assert_ok(s3_write(client, "vanished", S3_LARGE));
    http_relay_spoil(client->relay, COMPLETE, HTTP_NO_SUCH_UPLOAD, 1);
    assert_fails(s3_write(client, "vanished", S3_LARGE), TOW_ERR_IO, "404 NoSuchUpload");
    wait_until(no_upload_is_open, NULL);
}

static void one_refused_object_spoils_no_other_of_a_write(void **state)
{
    struct s3_client *client = *state;
    const char *keys[] = {"first", "refused", "third"};
    tow_list *local = list_of((uintptr_t)client->out, 100, 100, 6), *remote = NULL;
    assert_ok(tow_list_create(TOW_MEM_OBJECT, &remote));
    for (size_t i = 0; i < 6; i++)
        assert_ok(tow_list_add(remote, i / 3 * 100, 100, s3_object(client, keys[i % 3])));
    http_relay_spoil(client->relay, "PUT */refused *", HTTP_FORBID, 1);
    tow_request *request;
    tow_status results[6];
    assert_ok(tow_request_create(client->agent, TOW_WRITE, local, NULL, remote, 0, &request));
    tow_request_post(request);
    assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_DENIED, "\"refused\"");
    assert_ok(tow_request_results(request, 0, 6, results));
    for (size_t i = 0; i < 6; i++) {
        assert_int_equal(results[i], i % 3 == 1 ? TOW_ERR_DENIED : TOW_OK);
        assert_int_equal(s3_has(&s3, keys[i % 3]), i % 3 != 1);
    }
    tow_request_release(request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

static void other_bytes_than_those_asked_for_are_not_taken(void **state)
{
    struct s3_client *client = *state;
    s3_put(&s3, "ranges", client->out, 1000);
    http_relay_spoil(client->relay, "GET *", HTTP_SHIFT_RANGE, 1);
    assert_fails(s3_read(client, "ranges", 200, 500), TOW_ERR_IO, "bytes 200 to 699");
    assert_true(all_bytes_are(client->back, 500, 0));
    http_relay_spoil(client->relay, "GET *", HTTP_IGNORE_RANGE, 2);
    assert_fails(s3_read(client, "ranges", 200, 500), TOW_ERR_IO, "ignored the range");
    assert_ok(s3_read(client, "ranges", 0, 1000));
    assert_memory_equal(client->back, client->out, 1000);
}

static void a_read_never_mixes_two_versions(void **state)
{
    struct s3_client *client = *state;
    s3_reopen(client, NULL, SETTINGS({"connections", "1"}));
    s3_put(&s3, "versions", client->out, 6 * MIB);
    tow_request *request =
        post_until_held(client, TOW_READ, "versions", 6 * MIB, "GET *bytes=5242880-*");
    s3_put(&s3, "versions", client->out + 1, 6 * MIB);
    http_relay_clear(client->relay);
    assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_IO, "replaced while");
    assert_ok(s3_finish(request));
    assert_true(memcmp(client->back, client->out + 1, 6 * MIB) == 0);
}

static void a_signed_payload_that_is_damaged_is_sent_again(void **state)
{
    struct s3_client *client = *state;
    s3_reopen(client, NULL, SETTINGS({"req_checksum", "Supported"}));
    http_relay_spoil(client->relay, PART, HTTP_DAMAGE_BODY, 1);
    s3_round_trip(client, "signed", S3_LARGE);
    assert_int_equal(spoilt(client), 1);
}

static void an_error_never_repeats_the_token(void **state)
{
    struct s3_client *client = *state;
    s3_reopen(client, NULL, SETTINGS({"session_token", "hush-hush"}));
    http_relay_spoil(client->relay, "*X-Amz-Security-Token: hush-hush*", HTTP_FORBID, 1);
    assert_fails(s3_read(client, "token", 0, 1), TOW_ERR_DENIED, "AccessDenied");
    assert_null(strstr(tow_last_error(), "hush"));
}

static void a_cancelled_write_leaves_no_object_and_no_upload(void **state)
{
    struct s3_client *client = *state;
    const char *calls[] = {OPEN, PART};
    for (size_t i = 0; i < TOW_COUNT(calls); i++) {
        tow_request *request = post_until_held(client, TOW_WRITE, "cancelled", S3_LARGE, calls[i]);
        assert_int_equal(s3_open_uploads(&s3), i);
        cancel(request);
        mprotect(client->out, S3_POOL, PROT_NONE);
        http_relay_clear(client->relay);
        wait_until(holds_none, client);
        wait_until(no_upload_is_open, NULL);
        assert_false(s3_has(&s3, "cancelled"));
        mprotect(client->out, S3_POOL, PROT_READ | PROT_WRITE);
    }
}

static void a_write_cancelled_at_any_moment_is_all_or_nothing(void **state)
{
    struct s3_client *client = *state;
    const size_t size = 5 * MIB + 1;
    s3_reopen(client, NULL, SETTINGS({"endpoint_override", s3.url}));
    tow_request *request = s3_request(client, TOW_WRITE, "moment", 0, size);
    for (int round = 1; round <= 24; round++) {
        memset(client->out, round, size);
        tow_request_post(request);
        tow_request_wait(request, round == 1 ? PATIENCE_MS : (int)random_below(1u << round % 8));
        assert_ok(tow_request_cancel(request));
        memset(client->out, 0xff, size);
        tow_bytes object = s3_get(&s3, "moment");
        assert_int_equal(object.size, size);
        int version = *(uint8_t *)object.data;
        assert_in_range(version, tow_request_status(request) == TOW_OK ? round : 1, round);
        assert_true(all_bytes_are(object.data, size, version));
        free(object.data);
    }
    tow_request_release(request);
    wait_until(no_upload_is_open, NULL);
}

static long naps(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

static void only_a_thread_that_spins_on_one_request_naps(void **state)
{
    struct s3_client *client = *state;
    tow_request *both[] = {post_until_held(client, TOW_WRITE, "spun", 100, "PUT *"),
                           s3_request(client, TOW_WRITE, "spun", 0, 200)};
    http_relay_spoil(client->relay, "PUT *", HTTP_HOLD, 1);
    assert_pending(tow_request_post(both[1]));
    long before = naps();
    for (int i = 0; i < 5000; i++)
        assert_pending(tow_request_status(both[i % 2]));
    assert_in_range(naps() - before, 0, 49);
    for (uint64_t deadline = tow_deadline(PATIENCE_MS); naps() - before < 100;) {
        assert_true(tow_now() < deadline);
        assert_pending(tow_request_status(both[0]));
    }
    http_relay_clear(client->relay);
    assert_ok(tow_request_wait_all(both, 2, PATIENCE_MS, NULL));
    tow_request_release(both[0]);
    tow_request_release(both[1]);
}

static void a_cancelled_write_does_not_land_on_a_later_one(void **state)
{
    struct s3_client *client = *state;
    cancel(post_until_held(client, TOW_WRITE, "order", 100, "PUT *"));
    tow_request *later = s3_request(client, TOW_WRITE, "order", 0, 200);
    assert_pending(tow_request_post(later));
    s3_round_trip(client, "bystander", 100);
    assert_pending(tow_request_wait(later, 50));
    http_relay_clear(client->relay);
    assert_ok(tow_request_wait(later, PATIENCE_MS));
    wait_until(holds_none, client);
    assert_object("order", client->out, 200);
    tow_request_release(later);
}

static void a_frozen_server_holds_up_neither_cancel_nor_close(void **state)
{
    struct s3_client *client = *state;
    s3_reopen(client, "1 hour", NULL);
    s3_put(&s3, "frozen", client->out, 100);
    tow_request *read = post_until_held(client, TOW_READ, "frozen", 100, "GET *");
    cancel(read);
    http_relay_clear(client->relay);
    wait_until(holds_none, client);
    assert_true(all_bytes_are(client->back, 100, 0));

    tow_request *write = post_until_held(client, TOW_WRITE, "frozen", S3_LARGE, PART);
    http_relay_spoil(client->relay, DROP, HTTP_HOLD, HTTP_ALWAYS);
    cancel(write);
    s3_renew(client, NULL);
    assert_int_equal(s3_open_uploads(&s3), 1);
    http_relay_clear(client->relay);
    wait_until(no_upload_is_open, NULL);
    assert_object("frozen", client->out, 100);
}

static void an_upload_is_dropped_once_the_server_is_back(void **state)
{
    struct s3_client *client = *state;
    tow_request *write = post_until_held(client, TOW_WRITE, "later", S3_LARGE, PART);
    http_relay_spoil(client->relay, DROP, HTTP_CUT_REQUEST, HTTP_ALWAYS);
    cancel(write);
    assert_int_equal(s3_open_uploads(&s3), 1);
    http_relay_clear(client->relay);
    wait_until(no_upload_is_open, NULL);
}

static void a_stopped_server_times_out_and_works_again(void **state)
{
    struct s3_client *client = *state;
    tow_stat stat;
    s3_reopen(client, "1s", SETTINGS({"endpoint_override", s3.url}));
    tow_request *both[] = {s3_request(client, TOW_WRITE, "stopped", 0, 5 * MIB),
                           s3_request(client, TOW_READ, "stopped", 0, S3_LARGE)};
    assert_int_equal(kill(s3.pid, SIGSTOP), 0);
    assert_int_equal(waitpid(s3.pid, NULL, WUNTRACED), s3.pid);
    tow_status statuses[] = {tow_request_post(both[0]), tow_request_post(both[1]),
                             s3_stat(client, "stopped", &stat)};
    for (size_t i = 0; i < TOW_COUNT(both); i++) {
        statuses[i] = tow_request_wait(both[i], PATIENCE_MS);
        tow_request_release(both[i]);
    }
    kill(s3.pid, SIGCONT);
    for (size_t i = 0; i < TOW_COUNT(statuses); i++)
        assert_int_equal(statuses[i], TOW_ERR_TIMEOUT);
    s3_put(&s3, "going", client->out, 100);
    assert_ok(s3_read(client, "going", 0, 100));
}

static void a_silent_connection_is_replaced(void **state)
{
    struct s3_client *client = *state;
    s3_put(&s3, "silent", client->out, 100);
    s3_reopen(client, "3s", NULL);
    http_relay_spoil(client->relay, "GET *", HTTP_HOLD, 1);
    assert_ok(s3_read(client, "silent", 0, 100));
    assert_int_equal(spoilt(client), 1);
}

static void a_closed_port_fails_a_large_batch_as_a_whole(void **state)
{
    struct s3_client *client = *state;
    s3_reopen(client, NULL,
              SETTINGS({"endpoint_override", "http://127.0.0.1:1"}, {"retries", "2"}));
    tow_list *local = list_of((uintptr_t)client->back, 1, 0, 1 << 30), *remote = NULL;
    tow_request *request;
    assert_ok(tow_list_create(TOW_MEM_OBJECT, &remote));
    assert_ok(tow_list_add_stride(remote, 0, 1, s3_object(client, "key"), 0, 1 << 30));
    assert_ok(tow_request_create(client->agent, TOW_READ, local, NULL, remote, 0, &request));
    assert_fails(s3_finish(request), TOW_ERR_IO, "http://127.0.0.1:1");
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        S3_TEST(every_call_is_repeated_after_a_passing_fault),
        S3_TEST(a_cut_reply_is_resumed_and_a_lost_one_is_made_up_for),
        S3_TEST(a_fault_that_stays_leaves_the_old_object_and_no_upload),
        S3_TEST(slow_down_is_borne_past_the_retries_until_the_timeout),
        S3_TEST(an_upload_that_has_vanished_is_not_taken_for_complete),
        S3_TEST(one_refused_object_spoils_no_other_of_a_write),
        S3_TEST(other_bytes_than_those_asked_for_are_not_taken),
        S3_TEST(a_read_never_mixes_two_versions),
        S3_TEST(a_signed_payload_that_is_damaged_is_sent_again),
        S3_TEST(an_error_never_repeats_the_token),
        S3_TEST(a_cancelled_write_leaves_no_object_and_no_upload),
        S3_TEST(a_write_cancelled_at_any_moment_is_all_or_nothing),
        S3_TEST(only_a_thread_that_spins_on_one_request_naps),
        S3_TEST(a_cancelled_write_does_not_land_on_a_later_one),
        S3_TEST(a_frozen_server_holds_up_neither_cancel_nor_close),
        S3_TEST(an_upload_is_dropped_once_the_server_is_back),
        S3_TEST(a_stopped_server_times_out_and_works_again),
        S3_TEST(a_silent_connection_is_replaced),
        S3_TEST(a_closed_port_fails_a_large_batch_as_a_whole),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, s3_group_setup, s3_group_teardown);
}
