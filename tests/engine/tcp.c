/* What is particular to the tcp route. */
#include "engines/wire/handshake.h"
#include "engines/wire/wire.h"
#include "net/net.h"
#include "support/forge.h"
#include "support/pair.h"
#include "support/process.h"
#include "support/relay.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

/* Replaces the target with one on `port`, which tells peers to come to `advertise`. */
static void restart(struct pair *pair, uint16_t port, const char *advertise)
{
    char bind[32];
    snprintf(bind, sizeof(bind), "127.0.0.1:%u", port);
    remote_stop(&pair->target);
    remote_start(&pair->target, "target",
                 (tow_setting[]){{"bind", bind}, {"advertise", advertise}, {0}});
    pair->remote = remote_region(&pair->target, POOL, PRIVATE);
}

static struct relay *put_relay_between(struct pair *pair)
{
    uint16_t port = free_port(), relay_port;
    struct relay *relay = relay_start(port, &relay_port);
    char advertise[32];
    snprintf(advertise, sizeof(advertise), "127.0.0.1:%u", relay_port);
    restart(pair, port, advertise);
    remote_introduce(&pair->target, pair->agent);
    return relay;
}

static void the_secret_never_crosses_the_wire(void **state)
{
    struct pair *pair = *state;
    struct relay *relay = put_relay_between(pair);
    random_fill(pair->local, 64);
    assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, 64));
    tow_bytes seen = relay_stop(relay);
    assert_non_null(memmem(seen.data, seen.size, pair->local, 64));
    for (size_t at = 0; at < SECRET_SIZE; at += 8)
        assert_null(memmem(seen.data, seen.size, forge_find_secret(pair->target.bytes) + at, 8));
    tow_bytes_free(&seen);
}

static void a_cut_connection_fails_one_request_and_is_remade(void **state)
{
    struct pair *pair = *state;
    struct relay *relay = put_relay_between(pair);
    tow_request *request = pair_endless(pair, TOW_WRITE, MIB);
    assert_ok(tow_peer_connect(pair->agent, pair->peer));
    assert_pending(tow_request_post(request));
    assert_pending(tow_request_wait(request, 20));
    relay_cut(relay);
    assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_PEER_LOST, "connection broke");
    memset(pair->local, 3, POOL);
    assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, POOL));
    assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, POOL), POOL, 3));
    tow_request_release(request);
    tow_bytes seen = relay_stop(relay);
    tow_bytes_free(&seen);
}

static void a_new_agent_on_the_old_port_refuses_old_metadata(void **state)
{
    struct pair *pair = *state;
    uint16_t port = free_port();
    restart(pair, port, "");
    remote_introduce(&pair->target, pair->agent);
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, 64);
    restart(pair, port, "");
    assert_fails(run(request), TOW_ERR_PEER_LOST, "another agent listens there");
    tow_request_release(request);
}

static void dead_and_silent_addresses_are_passed_over(void **state)
{
    struct pair *pair = *state;
    struct remote silent;
    uint16_t port = free_port(), silent_port = free_port();
    char text[96];
    snprintf(text, sizeof(text), "127.0.0.1:%u", silent_port);
    remote_start(&silent, "silent", (tow_setting[]){{"bind", text}, {0}});
    assert_ok(remote_call(&silent, REMOTE_EXPORT, 0, 0, 0));
    remote_freeze(&silent);
    snprintf(text, sizeof(text), "[::1]:%u, 127.0.0.1:%u, 127.0.0.1", port, silent_port);
    restart(pair, port, text);
    remote_introduce(&pair->target, pair->agent);
    assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, POOL));
    remote_stop(&silent);
}

static void many_small_transfers_use_a_fixed_number_of_sockets(void **state)
{
    struct pair *pair = *state;
    assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, 8));
    size_t before = open_descriptors();
    for (int done = 0; done < (SANITIZED ? 5000 : 100000); done += 50) {
        tow_request *requests[50];
        for (size_t i = 0; i < TOW_COUNT(requests); i++) {
            requests[i] = pair_request(pair, TOW_READ, 8 * i, 0, 8);
            assert_true(tow_request_post(requests[i]) >= 0);
        }
        assert_ok(tow_request_wait_all(requests, TOW_COUNT(requests), PATIENCE_MS, NULL));
        for (size_t i = 0; i < TOW_COUNT(requests); i++)
            tow_request_release(requests[i]);
    }
    assert_int_equal(open_descriptors(), before);
}

/* A connection that speaks the protocol by hand. */
struct by_hand {
    int fd;
    uint8_t proof[TOW_PROOF_SIZE];
};

/* Returns once the target has sent its challenge. A dishonest proof is the target's own. */
static struct by_hand greet_for(uint8_t lane, uint16_t port, const uint8_t *secret,
                                uint64_t generation, bool honestly)
{
    struct tow_hello hello = {.magic = TOW_HELLO_MAGIC,
                              .generation = generation,
                              .purpose = TOW_FOR_WIRE,
                              .lane = lane,
                              .name = "by hand"};
    struct tow_challenge challenge;
    struct by_hand call = {connect_to_port(port)};
    memcpy(&hello.target, secret - sizeof(hello.target), sizeof(hello.target));
    assert_int_equal(send(call.fd, &hello, sizeof(hello), 0), sizeof(hello));
    assert_int_equal(recv(call.fd, &challenge, sizeof(challenge), MSG_WAITALL), sizeof(challenge));
    assert_ok(tow_proof_make(secret, TOW_BY_INITIATOR, &hello, challenge.nonce, call.proof));
    if (!honestly)
        memcpy(call.proof, challenge.proof, sizeof(call.proof));
    return call;
}

/* Restarts the target on the port that it returns. `identity` gets its number, then its secret. */
static uint16_t restart_for_hands(struct pair *pair, uint8_t identity[static 8 + SECRET_SIZE])
{
    uint16_t port = free_port();
    restart(pair, port, "");
    assert_ok(remote_call(&pair->target, REMOTE_EXPORT, 0, 0, 0));
    memcpy(identity, forge_find_secret(pair->target.bytes) - 8, 8 + SECRET_SIZE);
    return port;
}

static struct by_hand greet(uint16_t port, const uint8_t *secret, uint64_t generation,
                            bool honestly)
{
    return greet_for(0, port, secret, generation, honestly);
}

static int prove(struct by_hand call)
{
    assert_int_equal(send(call.fd, call.proof, sizeof(call.proof), 0), sizeof(call.proof));
    return call.fd;
}

static int shake_hands(uint16_t port, const uint8_t *secret, bool honestly)
{
    return prove(greet(port, secret, 0, honestly));
}

/* The target's status, or 1 if it hung up. */
static int64_t write_span(int fd, uint64_t address, uint64_t bytes)
{
    struct {
        struct tow_frame frame;
        struct tow_span span;
        char payload[8];
    } message = {{.kind = TOW_FRAME_WRITE, .spans = 1, .bytes = bytes},
                 {address, 1 << TOW_SPAN_LENGTH_BITS | 8},
                 "payload"};
    struct tow_reply reply;
    send(fd, &message, sizeof(message), MSG_NOSIGNAL);
    return recv(fd, &reply, sizeof(reply), MSG_WAITALL) == sizeof(reply) ? reply.status : 1;
}

static void the_target_serves_only_proven_and_well_formed_frames(void **state)
{
    struct pair *pair = *state;
    uint16_t port = free_port();
    uint8_t identity[8 + SECRET_SIZE], *secret = identity + 8;
    restart(pair, port, "");
    remote_introduce(&pair->target, pair->agent);
    memcpy(identity, forge_find_secret(pair->target.bytes) - 8, sizeof(identity));
    int stalled = connect_to_port(port);

    int fd = shake_hands(port, secret, false); /* echoes the target's own proof */
    assert_int_equal(write_span(fd, pair->remote, 8), 1);
    close(fd);
    fd = shake_hands(port, secret, true);
    assert_int_equal(write_span(fd, pair->remote + POOL - 7, 8), TOW_ERR_NOT_REGISTERED);
    assert_int_equal(write_span(fd, UINT64_MAX - 3, 8), TOW_ERR_NOT_REGISTERED);
    assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, POOL), POOL, 0));
    assert_int_equal(write_span(fd, pair->remote + POOL - 8, 8), TOW_OK);
    assert_int_equal(write_span(fd, pair->remote, 9), 1);
    close(fd);
    assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote + POOL - 8, 8));
    assert_string_equal(pair->local, "payload");
    close(stalled);
}

/* The target's status for a batch of one notification. */
static int64_t notify_as(int fd, uint8_t kind, uint64_t batch_id)
{
    struct tow_frame frame = {.kind = kind, .bytes = 5, .batch_id = batch_id};
    struct tow_reply reply;
    assert_int_equal(send(fd, &frame, sizeof(frame), MSG_MORE), sizeof(frame));
    assert_int_equal(send(fd, "\1\0\0\0n", 5, 0), 5);
    assert_int_equal(recv(fd, &reply, sizeof(reply), MSG_WAITALL), sizeof(reply));
    return reply.status;
}

static int64_t notify(int fd)
{
    return notify_as(fd, TOW_FRAME_NOTIFY, 0);
}

/* As when a partition holds up the first connection's proof, and the second is gone before that. */
static void a_late_connection_does_not_land_behind_its_successor(void **state)
{
    struct pair *pair = *state;
    uint8_t identity[8 + SECRET_SIZE], *secret = identity + 8;
    uint16_t port = restart_for_hands(pair, identity);
    struct by_hand first = greet(port, secret, 1, true);
    int second = prove(greet(port, secret, 2, true));
    assert_int_equal(notify(second), TOW_OK);
    shutdown(second, SHUT_WR);
    assert_int_equal(recv(second, &(char){0}, 1, 0), 0);
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 20, 0, 0));

    assert_int_equal(notify(prove(first)), TOW_ERR_CANCELED);
    assert_int_equal(write_span(first.fd, pair->remote, 8), TOW_ERR_CANCELED);
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, 8), 8, 0));
    close(first.fd);
    close(second);
}

/* As when the target has forgotten the initiator, and a scout or a further lane of the old
 * generation is the first to reach it again. */
static void a_repeat_is_delivered_only_if_the_target_has_seen_its_first_connection(void **state)
{
    struct pair *pair = *state;
    uint8_t identity[8 + SECRET_SIZE], *secret = identity + 8;
    uint16_t port = restart_for_hands(pair, identity);
    int further = prove(greet_for(2, port, secret, 1, true));
    assert_int_equal(write_span(further, pair->remote, 8), TOW_OK);

    int unseen = prove(greet_for(1, port, secret, 4, true));
    uint64_t batch_id = UINT64_C(2) * TOW_LANES_MAX;
    assert_int_equal(notify_as(unseen, TOW_FRAME_NOTIFY_AGAIN, batch_id), TOW_ERR_PEER_LOST);
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));

    int seen = prove(greet_for(2, port, secret, 4, true));
    batch_id = UINT64_C(3) * TOW_LANES_MAX + 1;
    assert_int_equal(notify_as(seen, TOW_FRAME_NOTIFY_AGAIN, batch_id), TOW_OK);
    assert_int_equal(notify_as(seen, TOW_FRAME_NOTIFY_AGAIN, batch_id), TOW_OK);
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, PATIENCE_MS, 0, 0));
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    close(further);
    close(unseen);
    close(seen);
}

static void a_server_wildcard_stands_for_the_bound_addresses(void **state)
{
    const char *const cases[][3] = {{"0.0.0.0:80", "127.0.0.1:7, ::1", "127.0.0.1:80"},
                                    {"[::]:80", "::1", "[::1]:80"},
                                    {"80", "127.0.0.1", "127.0.0.1:80"},
                                    {"0.0.0.0:80", NULL, "0.0.0.0:80"},
                                    {"127.0.0.2:80", "127.0.0.1", "127.0.0.2:80"}};
    for (size_t i = 0; i < TOW_COUNT(cases); i++) {
        struct tow_addresses list = {0};
        char text[TOW_ADDRESS_TEXT];
        assert_ok(tow_addresses_to_serve(&list, cases[i][0], cases[i][1], 1));
        assert_int_equal(list.count, 1);
        assert_string_equal(tow_address_text(list.at, text), cases[i][2]);
    }
}

static void a_stream_within_the_host_is_not_paced_at_either_end(void **state)
{
    tow_agent *other;
    tow_bytes blob = {0};
    struct pair *pair = *state;
    assert_ok(tow_agent_create("other", NULL, &other));
    assert_ok(tow_metadata_export(other, &blob));
    assert_ok(tow_peer_load(pair->agent, blob.data, blob.size, NULL));
    assert_ok(tow_peer_connect(pair->agent, "other"));
    size_t ends = 0;
    for (int fd = 0; fd < 1024; fd++) {
        char control[16] = "";
        struct sockaddr_storage remote;
        if (getpeername(fd, (struct sockaddr *)&remote, &(socklen_t){sizeof(remote)}) != 0 ||
            getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, control, &(socklen_t){sizeof(control)}) !=
                0)
            continue;
        assert_string_equal(control, "reno");
        ends++;
    }
    assert_true(ends >= 2);
    tow_bytes_free(&blob);
    assert_ok(tow_agent_destroy(other));
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    pair_routes = "tcp";
    const struct CMUnitTest tests[] = {
        PAIR_TEST(a_stream_within_the_host_is_not_paced_at_either_end),
        PAIR_TEST(the_secret_never_crosses_the_wire),
        PAIR_TEST(a_cut_connection_fails_one_request_and_is_remade),
        PAIR_TEST(a_new_agent_on_the_old_port_refuses_old_metadata),
        PAIR_TEST(dead_and_silent_addresses_are_passed_over),
        PAIR_TEST(many_small_transfers_use_a_fixed_number_of_sockets),
        PAIR_TEST(the_target_serves_only_proven_and_well_formed_frames),
        PAIR_TEST(a_late_connection_does_not_land_behind_its_successor),
        PAIR_TEST(a_repeat_is_delivered_only_if_the_target_has_seen_its_first_connection),
        cmocka_unit_test(a_server_wildcard_stands_for_the_bound_addresses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
