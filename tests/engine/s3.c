/* Objects on a server that works. */
#include "support/s3_client.h"

#include "base/util.h"

#include <malloc.h>
#include <stdio.h>
#include <unistd.h>

static tow_list *object_list(void)
{
    tow_list *list = NULL;
    assert_ok(tow_list_create(TOW_MEM_OBJECT, &list));
    return list;
}

/* Destroys the lists. */
static tow_status pair_up(struct s3_client *client, tow_direction direction, tow_list *local,
                          tow_list *remote, tow_request **request)
{
    tow_status status =
        tow_request_create(client->agent, direction, local, NULL, remote, 0, request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
    return status;
}

static void objects_of_any_size_arrive_whole(void **state)
{
    struct s3_client *client = *state;
    const size_t sizes[] = {S3_LARGE, 10 * MIB, 5 * MIB + 1, 5 * MIB, 70001, 1, 0};
    for (size_t i = 0; i < TOW_COUNT(sizes); i++) {
        s3_round_trip(client, "sizes", sizes[i]);
        assert_object("sizes", client->out, sizes[i]);
    }
    assert_int_equal(s3_open_uploads(&s3), 0);
    assert_fails(s3_read(client, "sizes", 0, 1), TOW_ERR_IO, "past its end");
}

static void shuffled_blocks_tile_several_objects(void **state)
{
    enum {
        COUNT = 3000,
        SIZE = 4001,
        SMALL = 100
    };
    struct s3_client *client = *state;
    /* Two devices may name one object. */
    uint64_t devices[] = {s3_object(client, "large"), s3_object(client, "large"),
                          s3_object(client, "small")};
    char *model = malloc((size_t)COUNT * SIZE);
    for (int direction = TOW_WRITE; direction >= TOW_READ; direction--) {
        char *base = direction == TOW_WRITE ? client->out : client->back;
        tow_list *local = list_of((uintptr_t)base, SIZE, SIZE, COUNT), *remote = object_list();
        for (size_t i = 0; i < COUNT; i++) {
            size_t slot = (i / 50 * 7 % 60) * 50 + (direction == TOW_WRITE ? 49 - i % 50 : i % 50);
            assert_ok(tow_list_add(remote, (slot < SMALL ? slot : slot - SMALL) * SIZE, SIZE,
                                   devices[slot < SMALL ? 2 : slot / 50 % 2]));
            if (direction == TOW_WRITE)
                memcpy(model + slot * SIZE, base + i * SIZE, SIZE);
            else
                memcpy(client->out + i * SIZE, model + slot * SIZE, SIZE);
        }
        tow_request *request;
        size_t before = http_relay_counts(client->relay).requests;
        assert_ok(pair_up(client, (tow_direction)direction, local, remote, &request));
        assert_ok(s3_finish(request));
        assert_int_equal(http_relay_counts(client->relay).requests - before,
                         direction == TOW_WRITE ? 1 + 5 : COUNT / 50);
    }
    assert_object("small", model, (size_t)SMALL * SIZE);
    assert_object("large", model + (size_t)SMALL * SIZE, (size_t)(COUNT - SMALL) * SIZE);
    assert_true(memcmp(client->back, client->out, (size_t)COUNT * SIZE) == 0);
    free(model);
}

static void a_write_that_does_not_tile_is_refused_unsent(void **state)
{
    struct s3_client *client = *state;
    const struct {
        uint64_t offset, stride, count;
        tow_status status;
        const char *words;
    } cases[] = {
        {1, 0, 1, TOW_ERR_INVALID, "\"gaps\": no block has bytes 0 to 0"},
        {0, MIB + 5, 2, TOW_ERR_INVALID, "no block has bytes 1048576 to 1048580"},
        {0, MIB - 1, 2, TOW_ERR_INVALID, "overlap at byte 1048575"},
        {0, 0, 1 << 30, TOW_ERR_INVALID, "overlap at byte 0"},
    };
    for (size_t i = 0; i < TOW_COUNT(cases); i++) {
        tow_list *remote = object_list();
        tow_request *request;
        assert_ok(tow_list_add_stride(remote, cases[i].offset, MIB, s3_object(client, "gaps"),
                                      cases[i].stride, cases[i].count));
        assert_fails(pair_up(client, TOW_WRITE,
                             list_of((uintptr_t)client->out, MIB, 0, cases[i].count), remote,
                             &request),
                     cases[i].status, cases[i].words);
    }
    assert_int_equal(http_relay_counts(client->relay).connections, 0);
}

static void a_missing_and_a_short_object_fail_only_their_blocks(void **state)
{
    enum {
        COUNT = 100,
        MISSING = 17,
        SHORT = 60
    };
    struct s3_client *client = *state;
    tow_list *remote = object_list();
    for (size_t i = 0; i < COUNT; i++) {
        char key[32];
        snprintf(key, sizeof(key), "batch/%zu", i);
        if (i != MISSING)
            s3_put(&s3, key, client->out + i * 2000, i == SHORT ? 1999 : 2000);
        assert_ok(tow_list_add_stride(remote, 0, 1000, s3_object(client, key), 1000, 2));
    }
    tow_request *request;
    tow_status results[2 * COUNT];
    assert_ok(pair_up(client, TOW_READ,
                      list_of((uintptr_t)client->back, 1000, 1000, TOW_COUNT(results)), remote,
                      &request));
    tow_request_post(request);
    assert_true(tow_request_wait(request, PATIENCE_MS) < 0);
    assert_ok(tow_request_results(request, 0, TOW_COUNT(results), results));
    for (size_t i = 0; i < TOW_COUNT(results); i++) {
        assert_int_equal(results[i], i / 2 == MISSING     ? TOW_ERR_NOT_FOUND
                                     : i == 2 * SHORT + 1 ? TOW_ERR_IO
                                                          : TOW_OK);
        if (results[i] == TOW_OK)
            assert_memory_equal(client->back + i * 1000, client->out + i * 1000, 1000);
    }
    tow_request_release(request);
    assert_fails(s3_read(client, "batch/17", 0, S3_LARGE), TOW_ERR_NOT_FOUND, "\"batch/17\"");
    assert_fails(s3_read(client, "batch/60", 1999, 1), TOW_ERR_IO, "\"batch/60\": the read goes");
}

static void awkward_keys_are_stored_as_they_are(void **state)
{
    struct s3_client *client = *state;
    const char *keys[] = {"a b",    "a+b",        "a%20b",     "k=v&x?uploads", "naïve/鍵/🔑",
                          "#;,@$!", "~*'()\"<>[", "100%.../x", "tab\there"};
    for (size_t i = 0; i < TOW_COUNT(keys); i++) {
        tow_stat stat;
        size_t size = i == 3 || i == 4 ? 5 * MIB + i : 100 + i;
        s3_round_trip(client, keys[i], size);
        assert_true(s3_has(&s3, keys[i]));
        assert_ok(s3_stat(client, keys[i], &stat));
        assert_int_equal(stat.size, size);
    }
    /* MinIO refuses these, which shows that they reach it unchanged. */
    const char *paths[] = {"x/../dots", "./dots", "x//dots"};
    for (size_t i = 0; i < TOW_COUNT(paths); i++)
        assert_fails(s3_write(client, paths[i], 1), TOW_ERR_IO, "400 XMinioInvalid");

    char endless[1026] = "";
    uint64_t device;
    memset(endless, 'k', sizeof(endless) - 1);
    assert_fails(tow_storage_open(client->agent, TOW_MEM_OBJECT, endless, 0, &device),
                 TOW_ERR_LIMIT, "1024 bytes");
}

static void an_object_without_a_key_goes_by_its_device(void **state)
{
    struct s3_client *client = *state;
    tow_list *remote = object_list();
    tow_request *request;
    assert_ok(tow_list_add(remote, 0, 64, 42));
    assert_ok(tow_register_list(client->agent, remote, 0));
    assert_ok(
        pair_up(client, TOW_WRITE, list_of((uintptr_t)client->out, 64, 0, 1), remote, &request));
    assert_ok(s3_finish(request));
    assert_object("42", client->out, 64);
}

static void a_query_tells_what_exists(void **state)
{
    struct s3_client *client = *state;
    tow_list *list = object_list();
    tow_stat stats[40];
    int64_t before = time(NULL);
    for (size_t i = 0; i < TOW_COUNT(stats); i++) {
        char key[32];
        snprintf(key, sizeof(key), "asked/%zu", i);
        if (i % 3 == 0)
            s3_put(&s3, key, client->out, i);
        assert_ok(tow_list_add_described(list, &(tow_block){0}, key, strlen(key)));
    }
    assert_ok(tow_storage_query(client->agent, list, stats));
    for (size_t i = 0; i < TOW_COUNT(stats); i++) {
        assert_int_equal(stats[i].exists, i % 3 == 0);
        assert_int_equal(stats[i].size, i % 3 ? 0 : i);
        if (stats[i].exists)
            assert_in_range(stats[i].modified, before - 1, time(NULL) + 1);
    }
    tow_list_destroy(list);
}

static void a_wrong_secret_or_bucket_is_named(void **state)
{
    struct s3_client *client = *state;
    tow_stat stat;
    s3_reopen(client, NULL, SETTINGS({"secret_key", "guesswork"}, {"endpoint_override", s3.url}));
    assert_fails(s3_write(client, "denied", 5 * MIB), TOW_ERR_DENIED, "SignatureDoesNotMatch");
    assert_null(strstr(tow_last_error(), "guesswork"));
    assert_fails(s3_write(client, "denied", S3_LARGE), TOW_ERR_DENIED, "SignatureDoesNotMatch");
    assert_fails(s3_read(client, "denied", 0, 1), TOW_ERR_DENIED, "SignatureDoesNotMatch");
    assert_fails(s3_stat(client, "denied", &stat), TOW_ERR_DENIED, "403");

    s3_reopen(client, NULL, SETTINGS({"bucket", "absent"}));
    assert_fails(s3_write(client, "key", 1), TOW_ERR_INVALID, "no bucket \"absent\"");
    assert_fails(s3_read(client, "key", 0, 1), TOW_ERR_INVALID, "no bucket \"absent\"");
    assert_fails(s3_stat(client, "key", &stat), TOW_ERR_INVALID, "no bucket \"absent\"");
}

static void tls_checks_the_server_in_both_addressing_styles(void **state)
{
    struct s3_client *client = *state;
    struct s3_server secure;
    char by_name[32];
    s3_start(&secure, true);
    snprintf(by_name, sizeof(by_name), "localhost:%u", secure.port);
    s3_reopen(client, NULL, SETTINGS({"endpoint_override", secure.url}));
    assert_fails(s3_write(client, "tls", 1), TOW_ERR_DENIED, "certificate");
    for (int style = 0; style < 3; style++) {
        s3_reopen(client, NULL,
                  SETTINGS({"endpoint_override", style ? by_name : secure.url},
                           {"use_virtual_addressing", style == 1 ? "Yes" : "no"},
                           {"ca_bundle", secure.certificate}));
        const char *key = style ? "by host" : "by path";
        tow_stat stat;
        if (style == 2) { /* the certificate does not name plain localhost */
            assert_fails(s3_write(client, key, 1), TOW_ERR_DENIED, "localhost");
            continue;
        }
        assert_ok(s3_stat(client, key, &stat));
        assert_false(stat.exists);
        s3_round_trip(client, key, S3_LARGE);
        assert_true(s3_has(&secure, key));
    }
    s3_stop(&secure);
}

static void a_proxy_is_used_if_a_setting_names_it(void **state)
{
    struct s3_client *client = *state;
    s3_reopen(client, NULL, SETTINGS({"endpoint_override", s3.url}, {"proxy", client->url}));
    s3_round_trip(client, "proxied", 100);
    assert_int_equal(http_relay_counts(client->relay).requests, 2);
}

static void a_small_request_shares_the_connection_of_an_endless_one(void **state)
{
    struct s3_client *client = *state;
    s3_reopen(client, NULL, SETTINGS({"connections", "1"}));
    s3_put(&s3, "endless", client->out, 100);
    tow_list *remote = object_list();
    tow_request *endless;
    assert_ok(tow_list_add_stride(remote, 0, 100, s3_object(client, "endless"), 0, 1 << 30));
    assert_ok(pair_up(client, TOW_READ, list_of((uintptr_t)client->back + MIB, 100, 0, 1 << 30),
                      remote, &endless));
    assert_pending(tow_request_post(endless));
    s3_round_trip(client, "brief", 1000);
    assert_pending(tow_request_status(endless));
    assert_ok(tow_request_cancel(endless));
    tow_request_release(endless);
}

static void cycles_reuse_connections_and_leak_nothing(void **state)
{
    struct s3_client *client = *state;
    size_t descriptors = 0, heap = 0;
    s3_reopen(client, NULL, SETTINGS({"connections", "1"}));
    s3_put(&s3, "cycle", client->out, 100);
    for (int round = 0; round < 1200; round++) {
        if (round == 200) {
            descriptors = open_descriptors();
            heap = mallinfo2().uordblks;
        }
        uint64_t device = s3_object(client, round % 5 == 4 ? "never" : "cycle");
        tow_list *remote = object_list();
        tow_request *request;
        assert_ok(tow_list_add(remote, 0, 100, device));
        assert_ok(pair_up(client, round % 10 ? TOW_READ : TOW_WRITE,
                          list_of((uintptr_t)client->out, 100, 0, 1), remote, &request));
        assert_int_equal(s3_finish(request), round % 5 == 4 ? TOW_ERR_NOT_FOUND : TOW_OK);
        assert_ok(tow_storage_close(client->agent, TOW_MEM_OBJECT, device));
    }
    assert_int_equal(open_descriptors(), descriptors);
    assert_in_range(mallinfo2().uordblks, 0, heap + 16 * KIB);
    assert_int_equal(http_relay_counts(client->relay).connections, 1);
}

static void closing_gives_back_every_descriptor(void **state)
{
    struct s3_client *client = *state;
    size_t descriptors = open_descriptors();
    s3_reopen(client, NULL, SETTINGS({"endpoint_override", s3.url}));
    s3_round_trip(client, "closing", S3_LARGE);
    s3_renew(client, NULL);
    assert_int_equal(open_descriptors(), descriptors);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        S3_TEST(objects_of_any_size_arrive_whole),
        S3_TEST(shuffled_blocks_tile_several_objects),
        S3_TEST(a_write_that_does_not_tile_is_refused_unsent),
        S3_TEST(a_missing_and_a_short_object_fail_only_their_blocks),
        S3_TEST(awkward_keys_are_stored_as_they_are),
        S3_TEST(an_object_without_a_key_goes_by_its_device),
        S3_TEST(a_query_tells_what_exists),
        S3_TEST(a_wrong_secret_or_bucket_is_named),
        S3_TEST(tls_checks_the_server_in_both_addressing_styles),
        S3_TEST(a_proxy_is_used_if_a_setting_names_it),
        S3_TEST(a_small_request_shares_the_connection_of_an_endless_one),
        S3_TEST(cycles_reuse_connections_and_leak_nothing),
        S3_TEST(closing_gives_back_every_descriptor),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, s3_group_setup, s3_group_teardown);
}
