#include "support/s3_client.h"

#include <stdio.h>
#include <sys/mman.h>

struct s3_server s3 = {.access_key = S3_ACCESS_KEY, .secret_key = S3_SECRET_KEY};

int s3_group_setup(void **state)
{
    s3_clean_environment();
    s3_start(&s3, false);
    return 0;
}

int s3_group_teardown(void **state)
{
    s3_stop(&s3);
    return 0;
}

int s3_setup(void **state)
{
    struct s3_client *client = *state = calloc(1, sizeof(*client));
    uint16_t port;
    s3_clean_environment();
    client->relay = http_relay_start(s3.port, &port);
    snprintf(client->url, sizeof(client->url), "http://127.0.0.1:%u", port);
    client->out = pages_map(S3_POOL);
    client->back = client->out + S3_POOL / 2;
    random_fill(client->out, S3_POOL / 2);
    s3_reopen(client, NULL, NULL);
    return 0;
}

int s3_teardown(void **state)
{
    struct s3_client *client = *state;
    http_relay_clear(client->relay);
    assert_ok(tow_agent_destroy(client->agent));
    http_relay_stop(client->relay);
    munmap(client->out, S3_POOL);
    free(client);
    return 0;
}

void s3_renew(struct s3_client *client, const char *timeout)
{
    assert_ok(tow_agent_destroy(client->agent));
    assert_ok(tow_agent_create("client", SETTINGS({"routes", "self"}, {"timeout_ms", timeout}),
                               &client->agent));
    assert_ok(tow_register(client->agent, client->out, S3_POOL, 0));
}

void s3_reopen(struct s3_client *client, const char *timeout, const tow_setting *more)
{
    tow_setting settings[8] = {{"endpoint_override", client->url}};
    for (size_t i = 1; more && more->key; i++)
        settings[i] = *more++;
    s3_renew(client, timeout);
    assert_ok(s3_configure(&s3, client->agent, settings));
}

uint64_t s3_object(struct s3_client *client, const char *key)
{
    uint64_t device = 0;
    assert_ok(tow_storage_open(client->agent, TOW_MEM_OBJECT, key, 0, &device));
    return device;
}

tow_request *s3_request(struct s3_client *client, tow_direction direction, const char *key,
                        uint64_t offset, size_t size)
{
    tow_list *local =
        list_of((uintptr_t)(direction == TOW_WRITE ? client->out : client->back), size, 0, 1);
    tow_list *remote = NULL;
    tow_request *request = NULL;
    assert_ok(tow_list_create(TOW_MEM_OBJECT, &remote));
    assert_ok(tow_list_add(remote, offset, size, s3_object(client, key)));
    assert_ok(tow_request_create(client->agent, direction, local, NULL, remote, 0, &request));
    tow_list_destroy(local);
    tow_list_destroy(remote);
    return request;
}

tow_status s3_finish(tow_request *request)
{
    tow_request_post(request);
    tow_status status = tow_request_wait(request, PATIENCE_MS);
    tow_request_release(request);
    return status;
}

tow_status s3_write(struct s3_client *client, const char *key, size_t size)
{
    return s3_finish(s3_request(client, TOW_WRITE, key, 0, size));
}

tow_status s3_read(struct s3_client *client, const char *key, uint64_t offset, size_t size)
{
    memset(client->back, 0, size);
    return s3_finish(s3_request(client, TOW_READ, key, offset, size));
}

tow_status s3_stat(struct s3_client *client, const char *key, tow_stat *stat)
{
    tow_list *list = NULL;
    assert_ok(tow_list_create(TOW_MEM_OBJECT, &list));
    assert_ok(tow_list_add_described(list, &(tow_block){0}, key, strlen(key)));
    tow_status status = tow_storage_query(client->agent, list, stat);
    tow_list_destroy(list);
    return status;
}

void s3_round_trip(struct s3_client *client, const char *key, size_t size)
{
    assert_ok(s3_write(client, key, size));
    assert_ok(s3_read(client, key, 0, size));
    assert_true(memcmp(client->back, client->out, size) == 0);
}

void assert_object(const char *key, const void *bytes, size_t size)
{
    tow_bytes object = s3_get(&s3, key);
    assert_int_equal(object.size, size);
    assert_true(object.data && memcmp(object.data, bytes, size) == 0);
    free(object.data);
}
