/* Credentials that MinIO's own STS issues, and their renewal beside transfers. It runs in a network
 * namespace of its own. tests/cloud has the other sources. */
#include "support/s3_client.h"

#include "base/os.h"

#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Prints keys that expire in a second or two, and counts its runs. */
#define SHORT_LIVED                                                                                \
    "echo >>runs && printf '{\"Version\": 1, \"AccessKeyId\": \"" S3_ACCESS_KEY                    \
    "\", \"SecretAccessKey\": \"" S3_SECRET_KEY "\", \"Expiration\": \"%s\"}' "                    \
    "$(date -u -d '2 seconds' +%FT%TZ)"

static void use_profile(struct s3_client *client, const char *timeout, const char *text)
{
    assert_int_equal(chdir(s3.directory), 0);
    FILE *file = fopen("config", "we");
    assert_non_null(file);
    fprintf(file, "[default]\n%s\n", text);
    fclose(file);
    setenv("AWS_CONFIG_FILE", "config", 1);
    setenv("AWS_ENDPOINT_URL", client->url, 1);
    s3_renew(client, timeout);
    assert_ok(tow_storage_configure(client->agent, "s3",
                                    SETTINGS({"bucket", S3_BUCKET}, {"part_size", "5 MiB"})));
}

static off_t size_of(const char *path)
{
    struct stat about = {0};
    stat(path, &about);
    return about.st_size;
}

static void a_role_beside_static_keys_is_assumed(void **state)
{
    struct s3_client *client = *state;
    use_profile(client, NULL,
                "role_arn = arn:aws:iam::123456789012:role/cache\n"
                "aws_access_key_id = " S3_ACCESS_KEY "\naws_secret_access_key = " S3_SECRET_KEY);
    http_relay_spoil(client->relay, "POST / *", HTTP_SLOW_DOWN, 1);
    http_relay_spoil(client->relay, "*/cache/*Credential=" S3_ACCESS_KEY "/*", HTTP_FORBID,
                     HTTP_ALWAYS);
    s3_round_trip(client, "assumed", S3_LARGE);
    assert_int_equal(http_relay_counts(client->relay).spoilt, 1);
}

static void a_role_that_is_refused_names_the_cause(void **state)
{
    use_profile(*state, NULL,
                "role_arn = arn:aws:iam::123456789012:role/cache\n"
                "aws_access_key_id = " S3_ACCESS_KEY "\naws_secret_access_key = hush");
    assert_fails(s3_write(*state, "refused", 1), TOW_ERR_DENIED, "role/cache: http://127.0.0.1:");
    assert_non_null(strstr(tow_last_error(), "answered 403"));
    assert_false(s3_has(&s3, "refused"));
}

static void credentials_are_renewed_while_many_threads_use_them(void **state)
{
    struct s3_client *client = *state;
    use_profile(client, NULL, "credential_process = " SHORT_LIVED);
    for (uint64_t deadline = tow_deadline(PATIENCE_MS); size_of("runs") < 3; usleep(100000)) {
        tow_request *requests[4];
        assert_true(tow_now() < deadline);
        for (size_t i = 0; i < TOW_COUNT(requests); i++) {
            requests[i] = s3_request(client, TOW_WRITE, &"abcd"[i], 0, 100);
            tow_request_post(requests[i]);
        }
        assert_ok(tow_request_wait_all(requests, TOW_COUNT(requests), PATIENCE_MS, NULL));
        for (size_t i = 0; i < TOW_COUNT(requests); i++)
            tow_request_release(requests[i]);
    }
}

static bool has_bytes(void *path)
{
    return size_of(path) > 0;
}

static void a_process_that_hangs_holds_up_neither_cancel_nor_close(void **state)
{
    struct s3_client *client = *state;
    char text[16] = "";
    use_profile(client, "1 hour", "credential_process = echo $$ >pid && exec sleep 3600");
    tow_request *request = s3_request(client, TOW_WRITE, "hung", 0, 1);
    assert_pending(tow_request_post(request));
    wait_until(has_bytes, "pid");
    assert_ok(tow_request_cancel(request));
    assert_fails(tow_request_status(request), TOW_ERR_CANCELED, "cancelled");
    tow_request_release(request);

    FILE *file = fopen("pid", "re");
    assert_true(file && fgets(text, sizeof(text), file));
    fclose(file);
    pid_t pid = (pid_t)strtol(text, NULL, 10);
    assert_int_equal(kill(pid, 0), 0);
    s3_renew(client, NULL);
    assert_int_equal(kill(pid, 0), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        S3_TEST(a_role_beside_static_keys_is_assumed),
        S3_TEST(a_role_that_is_refused_names_the_cause),
        S3_TEST(credentials_are_renewed_while_many_threads_use_them),
        S3_TEST(a_process_that_hangs_holds_up_neither_cancel_nor_close),
    };
    return cmocka_run_group_tests(tests, s3_group_setup, s3_group_teardown);
}
