/* An agent with a registered buffer, which reaches an S3 server through a relay. */
#pragma once

#include "support/http_relay.h"
#include "support/s3_server.h"

#define S3_POOL (24 * MIB)
#define S3_LARGE (10 * MIB + 12345) /* three parts */
#define SETTINGS(...) ((const tow_setting[]){__VA_ARGS__, {NULL, NULL}})

struct s3_client {
    tow_agent *agent;
    struct http_relay *relay;
    char url[64];     /* the relay's */
    char *out, *back; /* the halves of the buffer; the first is random */
};

extern struct s3_server s3;

/* cmocka's set-up and tear-down: for the group, and for a test. */
int s3_group_setup(void **state);
int s3_group_teardown(void **state);
int s3_setup(void **state);
int s3_teardown(void **state);

#define S3_TEST(name) cmocka_unit_test_setup_teardown(name, s3_setup, s3_teardown)

/* Replaces the agent with one that has this timeout, which may be NULL, and is not configured. */
void s3_renew(struct s3_client *client, const char *timeout);

/* The same, and points it at the relay with `more` settings, which may be NULL. */
void s3_reopen(struct s3_client *client, const char *timeout, const tow_setting *more);

uint64_t s3_object(struct s3_client *client, const char *key);

/* One block, from `out` or into `back`. */
tow_request *s3_request(struct s3_client *client, tow_direction direction, const char *key,
                        uint64_t offset, size_t size);

/* Posts, waits and releases. */
tow_status s3_finish(tow_request *request);

tow_status s3_write(struct s3_client *client, const char *key, size_t size);
tow_status s3_read(struct s3_client *client, const char *key, uint64_t offset, size_t size);
tow_status s3_stat(struct s3_client *client, const char *key, tow_stat *stat);

/* Writes, reads back and compares. */
void s3_round_trip(struct s3_client *client, const char *key, size_t size);

/* Asks the server without Towline. */
void assert_object(const char *key, const void *bytes, size_t size);
