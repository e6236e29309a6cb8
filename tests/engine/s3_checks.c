/* Bytes that are damaged on their way over plain HTTP, and requests beyond S3's limits. */
#include "support/s3_client.h"

#include "base/util.h"
#include "support/process.h"

#include <sys/resource.h>
#include <unistd.h>

#define SMALL 300000
#define TWO_PARTS (5 * MIB + 7)
#define WITH_MD5 "PUT *content-md5*"
#define WITH_CRC "*x-amz-checksum-*"

static size_t spoilt(struct s3_client *client)
{
    return http_relay_counts(client->relay).spoilt;
}

static void become_anonymous(struct s3_client *client)
{
    s3_open_to_all(&s3);
    s3_renew(client, NULL);
    assert_ok(tow_storage_configure(
        client->agent, "s3",
        SETTINGS({"endpoint_override", client->url}, {"bucket", S3_BUCKET}, {"part_size", "5M"})));
}

/* Damages the first PUT of an object of fresh bytes. `usual` befalls each later request. */
static void assert_survives(struct s3_client *client, size_t size, enum http_fault damage,
                            const enum http_fault *usual)
{
    http_relay_clear(client->relay);
    http_relay_spoil(client->relay, "PUT *", damage, 1);
    if (usual)
        http_relay_spoil(client->relay, "*", *usual, HTTP_ALWAYS);
    random_fill(client->out, size);
    assert_ok(s3_write(client, "public", size));
    assert_true(spoilt(client) >= 1);
    assert_object("public", client->out, size);
}

/* The first write of an agent carries an MD5 too, and the later ones only a CRC32C. */
static void a_damaged_put_or_part_is_sent_again(void **state)
{
    struct s3_client *client = *state;
    const size_t sizes[] = {SMALL, TWO_PARTS, SMALL};
    for (int anonymous = 0; anonymous < 2; anonymous++) {
        if (anonymous)
            become_anonymous(client);
        for (size_t i = 0; i < TOW_COUNT(sizes); i++)
            assert_survives(client, sizes[i], HTTP_DAMAGE_BODY, NULL);
        http_relay_spoil(client->relay, WITH_MD5, HTTP_FORBID, HTTP_ALWAYS);
        assert_ok(s3_write(client, "public", SMALL));
    }
}

static void damage_that_stays_fails_the_write_and_leaves_the_old_object(void **state)
{
    struct s3_client *client = *state;
    s3_reopen(client, NULL, SETTINGS({"retries", "1"}));
    assert_ok(s3_write(client, "kept", 3));
    http_relay_spoil(client->relay, "PUT *", HTTP_DAMAGE_BODY, HTTP_ALWAYS);
    assert_fails(s3_write(client, "kept", SMALL), TOW_ERR_IO, "checksum");
    assert_object("kept", client->out, 3);
}

static void a_server_that_ignores_the_crc_gets_an_md5(void **state)
{
    struct s3_client *client = *state;
    const enum http_fault ignores = HTTP_IGNORE_CRC;
    become_anonymous(client);
    assert_survives(client, TWO_PARTS, HTTP_DAMAGE_IGNORING_CRC, &ignores);
    assert_survives(client, SMALL, HTTP_DAMAGE_IGNORING_CRC, &ignores);

    /* So does one that takes over from a server that checked it. */
    become_anonymous(client);
    assert_survives(client, SMALL, HTTP_DAMAGE_BODY, NULL);
    assert_survives(client, SMALL, HTTP_DAMAGE_IGNORING_CRC, &ignores);
}

static void a_server_that_refuses_the_crc_gets_an_md5(void **state)
{
    struct s3_client *client = *state;
    const size_t sizes[] = {SMALL, TWO_PARTS};
    for (size_t i = 0; i < TOW_COUNT(sizes); i++) {
        s3_reopen(client, NULL, NULL);
        http_relay_clear(client->relay);
        http_relay_spoil(client->relay, WITH_CRC, HTTP_NOT_IMPLEMENTED, HTTP_ALWAYS);
        http_relay_spoil(client->relay, "PUT *", HTTP_DAMAGE_BODY, 1);
        s3_round_trip(client, "refused", sizes[i]);
        s3_round_trip(client, "refused", SMALL);
        assert_int_equal(spoilt(client), 2);
    }
}

static void a_whole_object_that_comes_damaged_is_read_again(void **state)
{
    struct s3_client *client = *state;
    http_relay_spoil(client->relay, "GET *", HTTP_CUT_REPLY, 1);
    http_relay_spoil(client->relay, "GET *", HTTP_DAMAGE_REPLY, 2);
    s3_round_trip(client, "read", SMALL);
    assert_int_equal(spoilt(client), 3);

    s3_reopen(client, NULL, SETTINGS({"retries", "0"}));
    http_relay_spoil(client->relay, "GET *", HTTP_DAMAGE_REPLY, 1);
    tow_request *request = s3_request(client, TOW_READ, "read", 0, SMALL);
    tow_status result;
    tow_request_post(request);
    assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_IO, "CRC32C");
    assert_ok(tow_request_results(request, 0, 1, &result));
    assert_int_equal(result, TOW_ERR_IO);
    tow_request_release(request);
}

/* Blocks that repeat one stretch of memory cannot be joined, and listing them all takes 6 GiB. */
static void an_object_of_8_tib_is_refused_without_going_through_its_blocks(void **state)
{
    struct s3_client *client = *state;
    const uint64_t count = (UINT64_C(8) << 40) / (64 * KIB);
    tow_list *local = list_of((uintptr_t)client->out, 64 * KIB, 0, count), *remote = NULL;
    tow_request *request;
    assert_ok(tow_list_create(TOW_MEM_OBJECT, &remote));
    assert_ok(tow_list_add_stride(remote, 0, 64 * KIB, s3_object(client, "huge"), 64 * KIB, count));

    struct rlimit before;
    getrlimit(RLIMIT_DATA, &before);
    setrlimit(RLIMIT_DATA,
              &(struct rlimit){process_status(getpid(), "VmData") + 64 * MIB, before.rlim_max});
    tow_status status =
        tow_request_create(client->agent, TOW_WRITE, local, NULL, remote, 0, &request);
    setrlimit(RLIMIT_DATA, &before);
    assert_fails(status, TOW_ERR_LIMIT, "an object in S3 has at most 5 TiB");
    assert_int_equal(http_relay_counts(client->relay).requests, 0);
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        S3_TEST(a_damaged_put_or_part_is_sent_again),
        S3_TEST(damage_that_stays_fails_the_write_and_leaves_the_old_object),
        S3_TEST(a_server_that_ignores_the_crc_gets_an_md5),
        S3_TEST(a_server_that_refuses_the_crc_gets_an_md5),
        S3_TEST(a_whole_object_that_comes_damaged_is_read_again),
        S3_TEST(an_object_of_8_tib_is_refused_without_going_through_its_blocks),
    };
    return cmocka_run_group_tests(tests, s3_group_setup, s3_group_teardown);
}
