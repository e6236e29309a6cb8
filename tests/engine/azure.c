/* Blobs on Azurite, through a relay that injects faults. */
#include "support/s3_client.h"

#include "backends/azure/config.h"

#include <stdio.h>

#define BLOB(name) "az://" S3_BUCKET "/" name
#define BLOCK "PUT *comp=block *"
#define COMMIT "PUT *comp=blocklist *"

static int start(void **state)
{
    s3_clean_environment();
    s3_start_azurite(&s3);
    return 0;
}

static bool holds_one(void *client)
{
    return http_relay_counts(((struct s3_client *)client)->relay).holding > 0;
}

static void blobs_of_any_size_and_name_come_back(void **state)
{
    struct s3_client *client = *state;
    tow_stat stat;
    s3_round_trip(client, BLOB("large"), S3_LARGE);
    assert_object("large", client->out, S3_LARGE);
    s3_round_trip(client, BLOB("a b/+%20?&=#é"), 100);
    assert_object("a%20b/%2B%2520%3F%26%3D%23%C3%A9", client->out, 100);
    assert_ok(s3_write(client, "az:///empty", 0));
    assert_ok(s3_stat(client, BLOB("empty"), &stat));
    assert_true(stat.exists && stat.size == 0 && stat.modified > 0);
    assert_fails(s3_read(client, BLOB("empty"), 0, 1), TOW_ERR_IO, "past its end");
    assert_fails(s3_read(client, BLOB("large"), S3_LARGE - 1, 2), TOW_ERR_IO, "past its end");
}

static void what_is_missing_or_misnamed_is_told_apart(void **state)
{
    struct s3_client *client = *state;
    tow_stat stat;
    assert_ok(s3_stat(client, BLOB("absent"), &stat));
    assert_false(stat.exists);
    assert_fails(s3_read(client, BLOB("absent"), 0, 1), TOW_ERR_NOT_FOUND, "no such blob");
    assert_fails(s3_stat(client, "az://lost/a", &stat), TOW_ERR_INVALID, "no container \"lost\"");
    assert_fails(s3_write(client, "az://lost/a", 1), TOW_ERR_INVALID, "no container \"lost\"");
    const char *bad[] = {"az://cache",    "az://cache/",       "az://Cache/a",
                         "az://cache/a.", "az://cache/a/../b", "az://cache/a\\b",
                         "az://cache/a/", "az://cache/a./b",   "az://cache/a//b"};
    for (size_t i = 0; i < TOW_COUNT(bad); i++)
        assert_fails(s3_stat(client, bad[i], &stat), TOW_ERR_INVALID, bad[i]);
    assert_fails(s3_stat(client, BLOB("a?sv=1&sig=hush"), &stat), TOW_ERR_INVALID, "signature");
    assert_null(strstr(tow_last_error(), "hush"));
    char name[1100] = "az:///";
    memset(name + strlen(name), 'x', 1025);
    assert_fails(s3_stat(client, name, &stat), TOW_ERR_LIMIT, "1024 characters");
}

static void every_call_is_repeated_after_a_passing_fault(void **state)
{
    struct s3_client *client = *state;
    const enum http_fault faults[] = {HTTP_SLOW_DOWN, HTTP_EMPTY_200, HTTP_LOSE_REPLY};
    const char *calls[] = {BLOCK, COMMIT, "GET *bytes=5242880-*", "PUT */one *"};
    for (size_t i = 0; i < TOW_COUNT(faults); i++) {
        for (size_t call = 0; call < TOW_COUNT(calls); call++)
            http_relay_spoil(client->relay, calls[call], faults[i], 1);
    }
    http_relay_spoil(client->relay, BLOCK, HTTP_DAMAGE_BODY, 1);
    http_relay_spoil(client->relay, "GET */one *", HTTP_DAMAGE_REPLY, 1);
    s3_round_trip(client, BLOB("many"), S3_LARGE);
    s3_round_trip(client, BLOB("one"), 300000);
    assert_int_equal(http_relay_counts(client->relay).spoilt,
                     TOW_COUNT(faults) * TOW_COUNT(calls) + 2);
}

static void a_failed_write_leaves_the_old_blob(void **state)
{
    struct s3_client *client = *state;
    s3_put(&s3, "kept", "old", 3);
    http_relay_spoil(client->relay, "PUT *0002A%3D*", HTTP_FORBID, 1);
    assert_fails(s3_write(client, BLOB("kept"), S3_LARGE), TOW_ERR_DENIED, "403");
    assert_object("kept", "old", 3);
    s3_round_trip(client, BLOB("kept"), S3_LARGE);
}

/* The other writer's commit makes the server discard the blocks that wait. */
static void a_write_that_another_overtakes_sends_its_blocks_again(void **state)
{
    struct s3_client *client = *state;
    http_relay_spoil(client->relay, COMMIT, HTTP_HOLD, 1);
    tow_request *request = s3_request(client, TOW_WRITE, BLOB("shared"), 0, S3_LARGE);
    assert_pending(tow_request_post(request));
    wait_until(holds_one, client);
    assert_ok(s3_write(client, BLOB("shared"), 5 * MIB + 1));
    size_t before = http_relay_counts(client->relay).requests;
    http_relay_clear(client->relay);
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    assert_int_equal(http_relay_counts(client->relay).requests - before, 1 + 3 + 1);
    tow_request_release(request);
    assert_object("shared", client->out, S3_LARGE);
}

static void the_prefix_is_an_ordinary_key_until_there_is_an_account(void **state)
{
    struct s3_client *client = *state;
    s3_renew(client, NULL);
    assert_ok(tow_storage_configure(client->agent, "s3", SETTINGS({"bucket", "b"})));
    tow_request *before = s3_request(client, TOW_READ, BLOB("a"), 0, 1);
    assert_ok(s3_configure(&s3, client->agent, NULL));
    tow_request *after = s3_request(client, TOW_READ, BLOB("a"), 0, 1);
    tow_request *plain = s3_request(client, TOW_READ, "a", 0, 1);
    assert_string_equal(tow_request_route(before), "s3");
    assert_string_equal(tow_request_route(after), "azure");
    assert_string_equal(tow_request_route(plain), "s3");
    tow_request_release(before);
    tow_request_release(after);
    tow_request_release(plain);
}

static void accounts_are_taken_as_people_type_them(void **state)
{
    const char *cases[][6] = {
        {"connection_string",
         (" DefaultEndpointsProtocol=https;AccountName=me;AccountKey=a2V5;"
          "EndpointSuffix=core.chinacloudapi.cn\r\n"),
         "me.blob.core.chinacloudapi.cn", "", "a2V5"},
        {"connection_string", "\"accountname = me;\r\n ACCOUNTKEY=a2V5cw==;QueueEndpoint=x;\"",
         "me.blob.core.windows.net", "", "a2V5cw=="},
        {"connection_string",
         "BlobEndpoint=https://me.blob.x/;SharedAccessSignature=?sv=1&sig=s%3D", "me.blob.x", "",
         "sv=1&sig=s%3D"},
        {"connection_string", "UseDevelopmentStorage=True", "127.0.0.1:10000",
         ("/" AZURITE_ACCOUNT), AZURITE_KEY},
        {"account_url", "HTTPS://me.blob.x/box?sig=s", "me.blob.x", "", "sig=s", "box"},
        {"account_url", "me.blob.x/", "me.blob.x", ""},
    };
    s3_clean_environment();
    setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=other", 1);
    for (size_t i = 0; i < TOW_COUNT(cases); i++) {
        struct tow_azure_config config;
        assert_ok(tow_azure_config_read(&config, SETTINGS({cases[i][0], cases[i][1]})));
        assert_string_equal(config.account.host, cases[i][2]);
        assert_string_equal(config.account.path, cases[i][3]);
        assert_int_equal(config.has_identity, !cases[i][4]);
        if (cases[i][4])
            assert_string_equal(config.fixed.secret, cases[i][4]);
        if (cases[i][5])
            assert_string_equal(config.container, cases[i][5]);
        tow_azure_config_free(&config);
    }
}

static void a_bad_account_is_named_and_its_secret_is_not(void **state)
{
    const char *cases[][3] = {
        {"connection_string", "hush==", "part 1"},
        {"connection_string", "AccountName=me;AcountKey=hush", "part 2"},
        {"connection_string", "AccountName=me;AccountKey=hush!", "not in base64"},
        {"connection_string", "AccountName=me AccountKey=hush", "AccountName is not a name"},
        {"connection_string", "AccountKey=hush", "neither AccountName nor BlobEndpoint"},
        {"connection_string", "BlobEndpoint=https://h;AccountKey=hush", "no AccountName"},
        {"account_url", "AccountName=me;AccountKey=hush", "the account's URL"},
        {"account_url", "https://me.blob.x/?sv=hush", "not a query with \"sig=\""},
        {"account_url", "https://me.blob.x/other?sig=hush", "not the container \"box\""},
        {"account_url", "http://me.blob.x", "only over https"},
        {"part_size", "5 GiB", "4000 MiB"},
        {"retries", "1", "no account is set"},
    };
    s3_clean_environment();
    setenv("AZURE_STORAGE_CONTAINER_NAME", "box", 1);
    for (size_t i = 0; i < TOW_COUNT(cases); i++) {
        struct tow_azure_config config;
        assert_fails(tow_azure_config_read(&config, SETTINGS({cases[i][0], cases[i][1]})),
                     TOW_ERR_INVALID, cases[i][2]);
        assert_null(strstr(tow_last_error(), "hush"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        S3_TEST(blobs_of_any_size_and_name_come_back),
        S3_TEST(what_is_missing_or_misnamed_is_told_apart),
        S3_TEST(every_call_is_repeated_after_a_passing_fault),
        S3_TEST(a_failed_write_leaves_the_old_blob),
        S3_TEST(a_write_that_another_overtakes_sends_its_blocks_again),
        S3_TEST(the_prefix_is_an_ordinary_key_until_there_is_an_account),
        cmocka_unit_test(accounts_are_taken_as_people_type_them),
        cmocka_unit_test(a_bad_account_is_named_and_its_secret_is_not),
    };
    return cmocka_run_group_tests(tests, start, s3_group_teardown);
}
