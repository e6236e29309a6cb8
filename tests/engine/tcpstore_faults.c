/* Bad settings for a TCPStore, and servers that answer as no TCPStore would. */
#include "base/error.h"
#include "support/member.h"
#include "support/relay.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define BYTES(text) text, sizeof(text) - 1

enum ending {
    STAY_SILENT,
    HANG_UP,
    TRICKLE
};

/* What a server does with its first connection, and what a lookup there must fail with. */
struct script {
    bool answers_ping;
    const char *bytes;
    size_t size;
    enum ending ending;
    const char *op_timeout;
    tow_status status;
    const char *words;
    int listener;
};

static void *play(void *arg)
{
    const struct script *script = arg;
    poll(&(struct pollfd){script->listener, POLLIN}, 1, PATIENCE_MS);
    int fd = accept4(script->listener, NULL, NULL, SOCK_CLOEXEC);
    char heard[256];
    /* The client's first ten bytes end with the number of its ping. */
    if (recv(fd, heard, 10, MSG_WAITALL) == 10 && script->answers_ping) {
        send(fd, heard + 6, 4, MSG_NOSIGNAL);
        recv(fd, heard, 1, 0);
    }
    send(fd, script->bytes, script->size, MSG_NOSIGNAL);
    while (script->ending == TRICKLE && send(fd, "x", 1, MSG_NOSIGNAL) == 1)
        usleep(10000);
    while (script->ending == STAY_SILENT && recv(fd, heard, sizeof(heard), 0) > 0)
        continue;
    close(fd);
    return NULL;
}

static void a_server_that_answers_garbage_fails_the_lookup(void **state)
{
    /* After a 0, which says that the key exists, comes the size of its value. */
    struct script scripts[] = {
        {false, BYTES("HTTP/1.1 400 Bad Request\r\n\r\n"), STAY_SILENT, "30 s", TOW_ERR_IO,
         "not that of a TCPStore"},
        {false, BYTES(""), HANG_UP, "30 s", TOW_ERR_IO, "the connection broke"},
        {true, BYTES("\7"), STAY_SILENT, "30 s", TOW_ERR_IO, "not that of a TCPStore"},
        {true, BYTES("\0\377\377\377\377\377\377\377\377"), STAY_SILENT, "30 s", TOW_ERR_LIMIT,
         "over the limit"},
        {true, BYTES("\0\0\0\0\100\0\0\0\0short"), HANG_UP, "30 s", TOW_ERR_IO,
         "the connection broke"},
        {true, BYTES("\0\0\0\0\100\0\0\0\0"), TRICKLE, "200", TOW_ERR_IO, "no answer in 200 ms"},
    };
    /* The first agent of a process opens descriptors that stay. */
    struct member first = member_open("first", NULL);
    member_close(&first);
    for (size_t i = 0; i < TOW_COUNT(scripts); i++) {
        struct script *script = &scripts[i];
        uint16_t port;
        char endpoint[32];
        script->listener = listen_anywhere(&port);
        snprintf(endpoint, sizeof(endpoint), "127.0.0.1:%u", port);
        size_t before = open_descriptors();
        pthread_t server;
        assert_int_equal(pthread_create(&server, NULL, play, script), 0);
        struct member seeker = member_open(
            "seeker", SETTINGS({"tcpstore_endpoint", endpoint}, {"tcpstore_timeout", "0"},
                               {"tcpstore_op_timeout", script->op_timeout}));
        assert_ok(tow_discovery_lookup(seeker.discovery, "peer", NULL));
        assert_fails(member_flush(&seeker), script->status, script->words);
        member_close(&seeker);
        pthread_join(server, NULL);
        wait_for_descriptors(before);
        close(script->listener);
    }
}

static tow_status try_settings(const tow_setting *settings)
{
    tow_agent *agent;
    tow_discovery *discovery = NULL;
    assert_ok(tow_agent_create("agent", SETTINGS({"routes", "none"}), &agent));
    struct tow_fault fault = {0};
    tow_fault_keep(&fault, tow_discovery_create(agent, settings, &discovery));
    tow_discovery_destroy(discovery);
    assert_ok(tow_agent_destroy(agent));
    return tow_fault_raise(&fault);
}

static void a_bad_endpoint_is_refused_by_name(void **state)
{
    static const char *const endpoints[] = {
        ":29500",         "localhost:",      "localhost:0",         "localhost:65536",
        "localhost:12ab", "localhost 29500", "localhost:1,[::1]:1", "[::1:29500",
        "::1:65536",      "tcp://",          "http://localhost:1",  "me:secret@localhost:1"};
    for (size_t i = 0; i < TOW_COUNT(endpoints); i++) {
        assert_fails(try_settings(SETTINGS({"tcpstore_endpoint", endpoints[i]})), TOW_ERR_INVALID,
                     "NIXL_TCPSTORE_ENDPOINT");
        assert_null(strstr(tow_last_error(), "secret"));
    }
}

static void every_timeout_that_nixl_takes_is_taken(void **state)
{
    static const char *const keys[] = {"NIXL_TCPSTORE_TIMEOUT_MS", "NIXL_TCPSTORE_OP_TIMEOUT_MS"};
    static const char *const values[] = {"0", "-1", "9223372036854775807", " 1.5 s "};
    for (size_t i = 0; i < TOW_COUNT(keys); i++) {
        for (size_t j = 0; j < TOW_COUNT(values); j++)
            assert_ok(
                try_settings(SETTINGS({"tcpstore_endpoint", "localhost"}, {keys[i], values[j]})));
        assert_ok(try_settings(SETTINGS({keys[i], "soon"})));
        assert_fails(try_settings(SETTINGS({"tcpstore_endpoint", "localhost"}, {keys[i], "soon"})),
                     TOW_ERR_INVALID, keys[i]);
    }
}

static void two_stores_are_refused_unless_only_one_is_given_by_key(void **state)
{
    char endpoint[32];
    snprintf(endpoint, sizeof(endpoint), "127.0.0.1:%u", free_port());
    setenv("NIXL_ETCD_ENDPOINTS", endpoint, 1);
    setenv("NIXL_TCPSTORE_ENDPOINT", endpoint, 1);
    assert_fails(try_settings(NULL), TOW_ERR_INVALID, "mutually exclusive");
    assert_fails(
        try_settings(SETTINGS({"etcd_endpoints", endpoint}, {"tcpstore_endpoint", endpoint})),
        TOW_ERR_INVALID, "mutually exclusive");
    static const char *const winners[][2] = {{"etcd_endpoints", "etcd at"},
                                             {"tcpstore_endpoint", "the TCPStore at"}};
    for (size_t i = 0; i < TOW_COUNT(winners); i++) {
        struct member seeker =
            member_open("seeker", SETTINGS({winners[i][0], endpoint}, {"etcd_wait", "0"},
                                           {"tcpstore_timeout", "0"}));
        assert_ok(tow_discovery_lookup(seeker.discovery, "peer", NULL));
        assert_fails(member_flush(&seeker), TOW_ERR_IO, winners[i][1]);
        member_close(&seeker);
    }
}

static int clear_environment(void **state)
{
    return unsetenv("NIXL_ETCD_ENDPOINTS") | unsetenv("NIXL_TCPSTORE_ENDPOINT");
}

#define TEST(name) cmocka_unit_test_setup(name, clear_environment)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_server_that_answers_garbage_fails_the_lookup),
        TEST(a_bad_endpoint_is_refused_by_name),
        TEST(every_timeout_that_nixl_takes_is_taken),
        TEST(two_stores_are_refused_unless_only_one_is_given_by_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
