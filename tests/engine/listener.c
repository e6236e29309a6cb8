/* Discovery through NIXL's socket protocol. */
#include "net/net.h"
#include "support/member.h"
#include "support/relay.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define LISTENING SETTINGS({"listen", "0"})

static const char *at(const char *host, uint16_t port)
{
    static char address[64];
    snprintf(address, sizeof(address), "%s:%u", host, port);
    return address;
}

static uint16_t port_of(const struct member *member)
{
    return tow_discovery_port(member->discovery);
}

static tow_status fetch(const struct member *client, const char *address)
{
    assert_ok(tow_discovery_fetch(client->discovery, address));
    return member_flush(client);
}

static void put(int fd, const void *bytes, size_t size)
{
    assert_int_equal(send(fd, bytes, size, MSG_NOSIGNAL), size);
}

static void put_head(int fd, uint64_t length, const char *text)
{
    tell(fd, length);
    put(fd, text, strlen(text));
}

static void put_frame(int fd, const char *command, tow_bytes body)
{
    put_head(fd, strlen(command) + body.size, command);
    put(fd, body.data, body.size);
}

static void expect_frame(int fd, const char *command, tow_bytes body)
{
    size_t size = strlen(command) + body.size;
    assert_int_equal(hear(fd), size);
    char *frame = test_malloc(size);
    assert_int_equal(recv(fd, frame, size, MSG_WAITALL), size);
    assert_memory_equal(frame, command, strlen(command));
    assert_memory_equal(frame + strlen(command), body.data, body.size);
    test_free(frame);
}

static void expect_metadata(int fd, const struct member *from)
{
    tow_bytes blob = {0};
    assert_ok(tow_metadata_export(from->agent, &blob));
    expect_frame(fd, "NIXLCOMM:LOAD", blob);
    tow_bytes_free(&blob);
}

static void expect_service(int fd, const struct member *server)
{
    put_frame(fd, "NIXLCOMM:SEND", (tow_bytes){0});
    expect_metadata(fd, server);
}

static void expect_hang_up(int fd)
{
    assert_int_equal(poll(&(struct pollfd){fd, POLLRDHUP}, 1, PATIENCE_MS), 1);
    close(fd);
}

static int accept_by_hand(int fd)
{
    assert_int_equal(poll(&(struct pollfd){fd, POLLIN}, 1, PATIENCE_MS), 1);
    return accept4(fd, NULL, NULL, SOCK_CLOEXEC);
}

static void serve_as_child(const char *bind)
{
    struct member server = member_open("server", SETTINGS({"listen", "0"}, {"bind", bind}));
    tell(CHILD_SOCKET, port_of(&server));
    tell(CHILD_SOCKET, (uintptr_t)server.page);
    member_await(&server, "client", true);
    member_read(&server, "client", hear(CHILD_SOCKET));
    tell(CHILD_SOCKET, 0);
    member_await(&server, "client", false);
    exit(0); /* with the discovery alive */
}

static void meet_a_child(const char *bind, const char *host)
{
    struct child server = child_start("--serve", bind);
    struct member client = member_open("client", NULL);
    const char *address = at(host, (uint16_t)hear(server.fd));
    assert_ok(fetch(&client, address));
    member_read(&client, "server", hear(server.fd));
    assert_ok(tow_discovery_send(client.discovery, address, NULL));
    tell(server.fd, (uintptr_t)client.page);
    hear(server.fd);
    assert_ok(tow_discovery_withdraw(client.discovery, address));
    member_close(&client); /* which must still deliver that */
    child_finish(&server);
}

static void two_processes_meet_over_ipv4(void **state)
{
    meet_a_child("127.0.0.1:1", "127.0.0.1"); /* the port in "bind" is the tcp route's */
}

static void two_processes_meet_over_ipv6(void **state)
{
    meet_a_child("127.0.0.1, ::1", "[::1]");
}

static void two_processes_meet_by_host_name(void **state)
{
    meet_a_child("127.0.0.1", "localhost");
}

static void partial_and_large_blobs_arrive_in_order(void **state)
{
    struct member server = member_open("server", LISTENING), client = member_open("client", NULL);
    const char *address = at("127.0.0.1", port_of(&server));
    tow_list *few = member_grow(&client, 2), *many = member_grow(&client, 10000);
    tow_bytes connection = {0}, part = {0};
    assert_ok(tow_metadata_export_partial(client.agent, NULL, TOW_EXPORT_CONNECTION, &connection));
    assert_ok(tow_metadata_export_partial(client.agent, few, 0, &part));
    assert_ok(tow_discovery_send(client.discovery, address, NULL));
    assert_ok(tow_discovery_withdraw(client.discovery, address));
    assert_ok(tow_discovery_send(client.discovery, address, &connection));
    assert_ok(tow_discovery_send(client.discovery, address, &part));
    tow_bytes_free(&connection);
    tow_bytes_free(&part);
    assert_ok(fetch(&client, address));
    assert_ok(tow_peer_check(server.agent, "client", few));
    assert_fails(tow_peer_check(server.agent, "client", many), TOW_ERR_NOT_REGISTERED, "");
    tow_bytes large = member_export_padded(&client, 10 * MIB);
    assert_ok(tow_discovery_send(client.discovery, address, &large));
    tow_bytes_free(&large);
    assert_ok(fetch(&client, address));
    assert_ok(tow_peer_check(server.agent, "client", many));
    tow_list_destroy(few);
    tow_list_destroy(many);
    member_close(&client);
    member_close(&server);
}

static void the_client_speaks_nixl_and_obeys_on_its_one_connection(void **state)
{
    uint16_t port;
    int door = listen_anywhere(&port);
    struct member client = member_open("client", NULL), other = member_open("other", NULL);
    assert_ok(tow_discovery_send(client.discovery, at("127.0.0.1", port), NULL));
    assert_ok(tow_discovery_withdraw(client.discovery, at("127.0.0.1", port)));
    assert_ok(tow_discovery_fetch(client.discovery, at("127.0.0.1", port)));
    int fd = accept_by_hand(door);
    expect_metadata(fd, &client);
    char body[64];
    snprintf(body, sizeof(body), "clientNIXLCOMM:INVL#%016lx", tow_agent_incarnation(client.agent));
    expect_frame(fd, "NIXLCOMM:INVL", (tow_bytes){body, strlen(body)});
    expect_frame(fd, "NIXLCOMM:SEND", (tow_bytes){0});
    assert_pending(tow_discovery_flush(client.discovery, 0));
    tow_bytes blob = {0};
    assert_ok(tow_metadata_export(other.agent, &blob));
    put_frame(fd, "NIXLCOMM:LOAD", blob);
    assert_ok(member_flush(&client));
    assert_true(member_knows(&client, "other"));
    put_frame(fd, "NIXLCOMM:INVL", (tow_bytes){"other", 5});
    expect_service(fd, &client);
    assert_false(member_knows(&client, "other"));

    assert_ok(tow_discovery_fetch(client.discovery, at("127.0.0.1", port)));
    expect_frame(fd, "NIXLCOMM:SEND", (tow_bytes){0});
    put_frame(fd, "NIXLCOMM:LOAD", (tow_bytes){blob.data, blob.size - 1});
    assert_fails(member_flush(&client), TOW_ERR_BAD_DATA, "cannot fetch metadata from 127.0.0.1");

    /* The kept connection dies with a request on it. */
    assert_ok(tow_discovery_fetch(client.discovery, at("127.0.0.1", port)));
    expect_frame(fd, "NIXLCOMM:SEND", (tow_bytes){0});
    close(fd);
    fd = accept_by_hand(door);
    expect_frame(fd, "NIXLCOMM:SEND", (tow_bytes){0});
    put_frame(fd, "NIXLCOMM:LOAD", blob);
    assert_ok(member_flush(&client));
    assert_true(member_knows(&client, "other"));
    tow_bytes_free(&blob);
    member_close(&client);
    member_close(&other);
    expect_hang_up(fd);
    close(door);
}

static void a_withdrawal_drops_only_its_own_incarnation(void **state)
{
    struct member server = member_open("server", LISTENING);
    struct member live = member_open("twin", NULL), other = member_open("twin", NULL);
    const char *address = at("127.0.0.1", port_of(&server));

    /* A client of NIXL's gives only a name. */
    int fd = connect_to_port(port_of(&server));
    tow_bytes blob = {0};
    assert_ok(tow_metadata_export(other.agent, &blob));
    put_frame(fd, "NIXLCOMM:LOAD", blob);
    expect_service(fd, &server);
    assert_ok(tow_discovery_send(live.discovery, address, NULL));
    assert_ok(fetch(&live, address));
    put_frame(fd, "NIXLCOMM:INVL", (tow_bytes){"twin", 4});
    expect_service(fd, &server);
    assert_true(member_knows(&server, "twin"));

    assert_ok(tow_discovery_withdraw(other.discovery, address));
    assert_ok(fetch(&other, address));
    member_read(&server, "twin", (uintptr_t)live.page);
    assert_ok(tow_discovery_withdraw(live.discovery, address));
    assert_ok(fetch(&live, address));
    assert_false(member_knows(&server, "twin"));
    close(fd);
    tow_bytes_free(&blob);
    member_close(&other);
    member_close(&live);
    member_close(&server);
}

static void stray_and_oversized_clients_lose_only_their_connection(void **state)
{
    struct member server =
        member_open("server", SETTINGS({"listen", "0"}, {"discovery_timeout", "1 h"}));
    int good = connect_to_port(port_of(&server)), fd = connect_to_port(port_of(&server));
    put(fd, "GET / HT", 8);
    expect_hang_up(fd);
    const struct {
        uint64_t length;
        const char *text;
    } heads[] = {{14ULL + TOW_METADATA_MAX, ""},
                 {12, ""},
                 {1000, "X"},
                 {13, "NIXLCOMM:STOP"},
                 {14, "NIXLCOMM:SEND"},
                 {14 + TOW_NAME_MAX + 30, "NIXLCOMM:INVL"}};
    for (size_t i = 0; i < sizeof(heads) / sizeof(heads[0]); i++) {
        fd = connect_to_port(port_of(&server));
        put_head(fd, heads[i].length, heads[i].text);
        expect_hang_up(fd);
    }
    put_frame(good, "NIXLCOMM:LOAD", (tow_bytes){"not metadata", 12});
    put_frame(good, "NIXLCOMM:INVL", (tow_bytes){"nobody", 6});
    put_frame(good, "NIXLCOMM:SEND", (tow_bytes){0});
    shutdown(good, SHUT_WR);
    expect_metadata(good, &server);
    expect_hang_up(good);
    assert_ok(member_flush(&server));
    member_close(&server);
}

static bool descriptors_are(void *count)
{
    return open_descriptors() == *(size_t *)count;
}

static void stalled_clients_are_dropped_and_idle_ones_kept(void **state)
{
    struct member server =
        member_open("server", SETTINGS({"listen", "0"}, {"discovery_timeout", "1 s"}));
    tow_list_destroy(member_grow(&server, 12000));
    uint16_t port = port_of(&server);
    int idle = connect_to_port(port);
    expect_service(idle, &server);
    size_t with_idle_and_deaf = open_descriptors() + 1;
    int deaf = connect_to_port(port), in_head = connect_to_port(port);
    int in_body = connect_to_port(port);
    put(in_head, "\x20", 1);
    put_head(in_body, TOW_METADATA_MAX, "NIXLCOMM:LOADnixl");
    for (int i = 0; i < 500; i++)
        put_frame(deaf, "NIXLCOMM:SEND", (tow_bytes){0});
    expect_hang_up(in_head);
    expect_hang_up(in_body);
    /* The end of its stream is stuck behind what it has not read, so only the server shows it. */
    wait_until(descriptors_are, &with_idle_and_deaf);
    close(deaf);
    expect_service(idle, &server);
    close(idle);
    member_close(&server);
}

static void a_crowd_of_silent_clients_shuts_nobody_out(void **state)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, files.rlim_max}), 0);
    struct member server = member_open("server", LISTENING);
    setrlimit(RLIMIT_NOFILE, &files);
    int regular = connect_to_port(port_of(&server)), crowd[100];
    expect_service(regular, &server);
    for (int i = 0; i < 100; i++)
        crowd[i] = connect_to_port(port_of(&server));
    expect_hang_up(crowd[0]);
    expect_service(crowd[99], &server);
    expect_service(regular, &server);
    member_close(&server);
    for (int i = 1; i < 100; i++)
        close(crowd[i]);
    close(regular);
}

static void destroy_frees_the_port_and_clients_reconnect(void **state)
{
    struct member server = member_open("first", LISTENING), client = member_open("client", NULL);
    char address[64];
    snprintf(address, sizeof(address), "%s", at("127.0.0.1", port_of(&server)));
    tow_discovery *second = NULL;
    assert_fails(tow_discovery_create(client.agent, SETTINGS({"listen", address}), &second),
                 TOW_ERR_IO, address);
    assert_ok(fetch(&client, address));
    member_close(&server);
    server = member_open("second", SETTINGS({"listen", address}));
    assert_ok(fetch(&client, address));
    assert_true(member_knows(&client, "second"));
    assert_ok(tow_agent_close(server.agent));
    assert_fails(fetch(&client, address), TOW_ERR_NOT_FOUND, "no metadata to give");
    member_close(&server);
    assert_ok(tow_discovery_send(client.discovery, address, NULL));
    assert_fails(member_flush(&client), TOW_ERR_PEER_LOST, strerror(ECONNREFUSED));
    assert_ok(member_flush(&client));
    member_close(&client);
}

static void a_silent_listener_holds_up_no_other(void **state)
{
    uint16_t port;
    int door = listen_anywhere(&port);
    struct member server = member_open("server", LISTENING);
    struct member client = member_open("client", SETTINGS({"discovery_timeout", "1 h"}));
    struct member hasty = member_open("hasty", SETTINGS({"discovery_timeout", "50 ms"}));
    assert_ok(tow_discovery_fetch(client.discovery, at("127.0.0.1", port)));
    assert_ok(tow_discovery_fetch(client.discovery, at("127.0.0.1", port_of(&server))));
    member_await(&client, "server", true);
    assert_fails(fetch(&hasty, at("127.0.0.1", port)), TOW_ERR_TIMEOUT, "nothing moved");
    member_close(&client); /* gives up on the first fetch */
    member_close(&hasty);
    member_close(&server);
    close(door);
}

static void an_unused_discovery_costs_nothing_and_bad_input_is_named(void **state)
{
    setenv("TOW_THREADS", "1", 1); /* further workers start in their own time */
    struct member member = member_open("member", NULL);
    unsetenv("TOW_THREADS");
    size_t threads = running_threads(), descriptors = open_descriptors();
    tow_discovery *unused = NULL, *none = NULL;
    assert_ok(tow_discovery_create(member.agent, NULL, &unused));
    assert_true(running_threads() <= threads);
    assert_int_equal(open_descriptors(), descriptors);
    assert_int_equal(tow_discovery_port(unused), 0);
    assert_fails(tow_discovery_publish(unused, NULL, NULL), TOW_ERR_UNSUPPORTED, "NIXL_ETCD");
    assert_fails(tow_discovery_fetch(unused, "127.0.0.1:x"), TOW_ERR_INVALID, "bad port");
    assert_fails(tow_discovery_fetch(unused, ""), TOW_ERR_INVALID, "address");
    assert_fails(tow_discovery_fetch(unused, NULL), TOW_ERR_INVALID, "NULL");
    assert_fails(tow_discovery_create(member.agent, SETTINGS({"listen", "70000"}), &none),
                 TOW_ERR_INVALID, "not a port");
    assert_fails(tow_discovery_create(member.agent, SETTINGS({"lisen", "0"}), &none),
                 TOW_ERR_INVALID, "lisen");
    tow_discovery_destroy(unused);
    member_close(&member);
}

static void a_forked_child_leaves_the_listener_alone(void **state)
{
    struct member server = member_open("server", LISTENING);
    pid_t pid = fork();
    if (pid == 0) {
        bool closed = tow_discovery_flush(server.discovery, 0) == TOW_ERR_CLOSED &&
                      tow_discovery_fetch(server.discovery, at("127.0.0.1", port_of(&server))) ==
                          TOW_ERR_CLOSED;
        tow_discovery_destroy(server.discovery);
        _exit(!closed);
    }
    int status = -1;
    waitpid(pid, &status, 0);
    assert_int_equal(status, 0);
    int fd = connect_to_port(port_of(&server));
    expect_service(fd, &server);
    close(fd);
    member_close(&server);
}

int main(int argc, char **argv)
{
    setenv("TOW_BIND", "127.0.0.1", 1);
    unsetenv("NIXL_ETCD_ENDPOINTS");
    if (argc == 3)
        serve_as_child(argv[2]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_processes_meet_over_ipv4),
        cmocka_unit_test(two_processes_meet_over_ipv6),
        cmocka_unit_test(two_processes_meet_by_host_name),
        cmocka_unit_test(partial_and_large_blobs_arrive_in_order),
        cmocka_unit_test(the_client_speaks_nixl_and_obeys_on_its_one_connection),
        cmocka_unit_test(a_withdrawal_drops_only_its_own_incarnation),
        cmocka_unit_test(stray_and_oversized_clients_lose_only_their_connection),
        cmocka_unit_test(stalled_clients_are_dropped_and_idle_ones_kept),
        cmocka_unit_test(a_crowd_of_silent_clients_shuts_nobody_out),
        cmocka_unit_test(destroy_frees_the_port_and_clients_reconnect),
        cmocka_unit_test(a_silent_listener_holds_up_no_other),
        cmocka_unit_test(an_unused_discovery_costs_nothing_and_bad_input_is_named),
        cmocka_unit_test(a_forked_child_leaves_the_listener_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
