/* S3 requests in a process that is paused, behind a slow link, or short of descriptors. */
#include "support/s3_client.h"

#include "base/os.h"
#include "support/process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LIMIT = 256,
    RESERVED = LIMIT / 8
};

/* The roles below run in a child, which has no relay or server to share its fate. */
static struct s3_client child_client(const char *url, const char *timeout, const tow_setting *more)
{
    struct s3_client client = {.out = pages_map(S3_POOL)};
    client.back = client.out + S3_POOL / 2;
    snprintf(client.url, sizeof(client.url), "%s", url);
    random_fill(client.out, S3_LARGE);
    s3_reopen(&client, timeout, more);
    return client;
}

static void write_once(const char *url)
{
    struct s3_client client = child_client(url, "2s", NULL);
    assert_ok(s3_write(&client, "paused", 100));
    assert_ok(tow_agent_destroy(client.agent));
}

/* Leaves free only the descriptors that are reserved for the application. */
static void fill_up(void)
{
    int fd;
    while ((fd = open("/", O_PATH)) < LIMIT - RESERVED)
        assert_true(fd >= 0);
    close(fd);
}

static void run_short(const char *url)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, limit.rlim_max});
    struct s3_client client = child_client(url, NULL, NULL);
    uint64_t device;
    fill_up();
    assert_fails(tow_storage_open(client.agent, TOW_MEM_OBJECT, "short", 0, &device),
                 TOW_ERR_NO_MEMORY, "too few file descriptors");

    /* Enough for one connection, which then needs no more, not even to reconnect. */
    for (int fd = LIMIT - RESERVED - 6; fd < LIMIT - RESERVED; fd++)
        close(fd);
    s3_object(&client, "short");
    fill_up();
    size_t held = open_descriptors();
    s3_round_trip(&client, "short", S3_LARGE);
    assert_int_equal(open_descriptors(), held);
    assert_ok(tow_agent_destroy(client.agent));
    setrlimit(RLIMIT_NOFILE, &limit);
}

static bool holds_one(void *client)
{
    return http_relay_counts(((struct s3_client *)client)->relay).holding > 0;
}

/* The reply comes only once the child runs again, so it cannot be waiting when the child wakes. */
static void a_pause_longer_than_the_timeout_fails_no_write(void **state)
{
    struct s3_client *client = *state;
    int channel;
    http_relay_spoil(client->relay, "PUT *", HTTP_HOLD, 1);
    pid_t child = spawn_self("write", client->url, 0, &channel);
    wait_until(holds_one, client);
    assert_int_equal(kill(child, SIGSTOP), 0);
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    usleep(2200000);
    assert_int_equal(kill(child, SIGCONT), 0);
    usleep(50000);
    http_relay_clear(client->relay);
    assert_exits_cleanly(child);
    close(channel);
}

/* The kernel takes the whole body at once, and then needs twice the timeout to deliver it. */
static void a_body_that_is_still_leaving_is_progress(void **state)
{
    struct s3_client *client = *state;
    s3_reopen(client, "2s", NULL);
    http_relay_throttle(client->relay, 512 * KIB);
    assert_ok(s3_write(client, "slow", 2 * MIB));
    assert_object("slow", client->out, 2 * MIB);
    assert_int_equal(http_relay_counts(client->relay).connections, 1);
}

static void a_call_is_not_failed_while_others_keep_the_link_busy(void **state)
{
    struct s3_client *client = *state;
    s3_put(&s3, "busy", client->out, 100);
    s3_reopen(client, "2s", NULL);
    http_relay_spoil(client->relay, "PUT *", HTTP_HOLD, 1);
    tow_request *starved = s3_request(client, TOW_WRITE, "starved", 0, 100);
    assert_pending(tow_request_post(starved));
    wait_until(holds_one, client);
    for (uint64_t until = tow_deadline(2500); tow_now() < until;) {
        assert_ok(s3_read(client, "busy", 0, 100));
        assert_pending(tow_request_wait(starved, 50));
    }
    http_relay_clear(client->relay);
    assert_ok(tow_request_wait(starved, PATIENCE_MS));
    tow_request_release(starved);
}

static void a_shortage_of_descriptors_is_named_and_spares_the_applications(void **state)
{
    struct s3_client *client = *state;
    int channel;
    http_relay_spoil(client->relay, "GET *", HTTP_CUT_REPLY, 2);
    assert_exits_cleanly(spawn_self("short", client->url, 0, &channel));
    assert_int_equal(http_relay_counts(client->relay).connections, 3);
    close(channel);
}

int main(int argc, char **argv)
{
    if (argc > 2) {
        (strcmp(argv[1], "write") == 0 ? write_once : run_short)(argv[2]);
        return 0;
    }
    const struct CMUnitTest tests[] = {
        S3_TEST(a_pause_longer_than_the_timeout_fails_no_write),
        S3_TEST(a_body_that_is_still_leaving_is_progress),
        S3_TEST(a_call_is_not_failed_while_others_keep_the_link_busy),
        S3_TEST(a_shortage_of_descriptors_is_named_and_spares_the_applications),
    };
    return cmocka_run_group_tests(tests, s3_group_setup, s3_group_teardown);
}
