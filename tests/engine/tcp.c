/* What is particular to the tcp route. */
#include "backends/common/handshake.h"
#include "backends/common/wire.h"
#include "support/forge.h"
#include "support/pair.h"
#include "support/process.h"
#include "support/relay.h"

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

/* Speaks the protocol by hand, and returns once the target has sent its challenge. */
static int shake_hands(uint16_t port, const uint8_t *secret, bool honestly)
{
    struct tow_hello hello = {.magic = TOW_HELLO_MAGIC, .purpose = TOW_FOR_WIRE, .name = "by hand"};
    struct tow_challenge challenge;
    uint8_t proof[TOW_PROOF_SIZE];
    memcpy(&hello.target, secret - sizeof(hello.target), sizeof(hello.target));
    int fd = connect_to_port(port);
    assert_int_equal(send(fd, &hello, sizeof(hello), 0), sizeof(hello));
    assert_int_equal(recv(fd, &challenge, sizeof(challenge), MSG_WAITALL), sizeof(challenge));
    assert_ok(tow_proof_make(secret, TOW_BY_INITIATOR, &hello, challenge.nonce, proof));
    assert_int_equal(send(fd, honestly ? proof : challenge.proof, sizeof(proof), 0), sizeof(proof));
    return fd;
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

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    pair_routes = "tcp";
    const struct CMUnitTest tests[] = {
        PAIR_TEST(the_secret_never_crosses_the_wire),
        PAIR_TEST(a_cut_connection_fails_one_request_and_is_remade),
        PAIR_TEST(a_new_agent_on_the_old_port_refuses_old_metadata),
        PAIR_TEST(dead_and_silent_addresses_are_passed_over),
        PAIR_TEST(many_small_transfers_use_a_fixed_number_of_sockets),
        PAIR_TEST(the_target_serves_only_proven_and_well_formed_frames),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
