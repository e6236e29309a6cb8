/* The key's file, and tcp with a key or a checksum. */
#include "base/codec.h"
#include "base/error.h"
#include "net/tls.h"
#include "support/forge.h"
#include "support/key_file.h"
#include "support/member.h"
#include "support/pair.h"
#include "support/relay.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIZE (256 * KIB)

static tow_status derive(const char *path, const char *use, uint8_t *key)
{
    tow_agent *agent = NULL;
    tow_status status =
        tow_agent_create("a", SETTINGS({"key_file", path}, {"routes", "none"}), &agent);
    if (status == TOW_OK) {
        struct tow_fault fault = {0};
        tow_fault_keep(&fault, tow_agent_derive_key(agent, use, key));
        tow_agent_destroy(agent);
        status = tow_fault_raise(&fault);
    }
    return status;
}

static void every_spelling_of_a_key_gives_the_same(void **state)
{
    /* From Python's hmac, by RFC 5869 and docs/formats.md. */
    const uint8_t expected[] = {0x83, 0xe1, 0xd6, 0xea, 0x96, 0x98,
                                0x1c, 0xc1, 0x68, 0x4b, 0x71, 0xb6};
    const char *const spellings[] = {
        OUR_KEY,
        OUR_KEY "\n",
        "\xef\xbb\xbf" OUR_KEY "\r\n",
        "000102030405060708090A0B0C0D0E0F\n101112131415161718191A1B1C1DFBFF\n",
        "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwd+/8=\r\n",
        "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwd-_8"};
    uint8_t key[TOW_KEY_SIZE];
    for (size_t i = 0; i < TOW_COUNT(spellings); i++) {
        assert_ok(derive(key_file_of(spellings[i]), "use", key));
        assert_memory_equal(key, expected, sizeof(expected));
    }
    assert_ok(derive(key_file_of(OUR_KEY), "another use", key));
    assert_memory_not_equal(key, expected, sizeof(expected));
    assert_fails(derive(NULL, "use", key), TOW_ERR_NOT_FOUND, "no cluster key");
}

static void a_bad_key_file_is_named_and_a_key_never_is(void **state)
{
    static const char large[5000];
    char directory[] = "/tmp/tow-key-XXXXXX", fifo[64];
    uint8_t key[TOW_KEY_SIZE];
    snprintf(fifo, sizeof(fifo), "%s/fifo", mkdtemp(directory));
    assert_fails(derive(fifo, "", key), TOW_ERR_INVALID, "/fifo\": cannot open it");
    assert_int_equal(mkfifo(fifo, 0600), 0);
    assert_fails(derive(fifo, "", key), TOW_ERR_INVALID, "/fifo\": it is not a regular file");
    assert_fails(derive(directory, "", key), TOW_ERR_INVALID, "not a regular file");
    unlink(fifo);
    rmdir(directory);
    assert_fails(derive(key_file_of(""), "", key), TOW_ERR_INVALID, "too short");
    assert_fails(derive(key_file_of("00112233445566778899aabbccddee\n"), "", key), TOW_ERR_INVALID,
                 "15 bytes is too short");
    assert_fails(derive(key_file_of_bytes(large, sizeof(large)), "", key), TOW_ERR_INVALID,
                 "too large");
    assert_fails(derive(OUR_KEY, "", key), TOW_ERR_INVALID, "the key itself");
    assert_null(strstr(tow_last_error(), "0a0b0c"));
}

static void a_send_ends_only_once_flushed_and_reads_no_byte_twice(void **state)
{
    int fds[2];
    struct tow_records *ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int));
    for (size_t i = 0; i < 2; i++)
        assert_ok(tow_tls_open(fds[i], (const uint8_t *)OUR_KEY, i == 0, &ends[i]));
    char *from = memset(pages_map(SIZE), 7, SIZE), *to = pages_map(SIZE);
    size_t sent = 0, received = 0;
    bool withheld = false;
    for (int rounds = 0; sent < SIZE; rounds++) {
        ssize_t moved = tow_records_send(ends[0], &(struct iovec){from + sent, SIZE - sent}, 1);
        assert_true(moved >= 0 && rounds < 10000);
        sent += (size_t)moved;
        if (sent == SIZE - 1) {
            withheld = true;
            from[sent] = 0;
        }
        moved =
            tow_records_receive(ends[1], &(struct iovec){to + received, SIZE - received}, 1, false);
        assert_true(moved >= 0);
        received += (size_t)moved;
    }
    assert_true(withheld);
    assert_true(all_bytes_are(to, SIZE, 7));
    for (size_t i = 0; i < 2; i++) {
        uint32_t events;
        assert_true(tow_records_rest(ends[i], true, false, &events));
        assert_true(!ends[i]->in.data && !ends[i]->out.data);
        tow_records_destroy(ends[i]);
        close(fds[i]);
    }
}

struct guards {
    const char *key, *checksum;
};

static const struct guards none, keyed = {OUR_KEY}, checked = {NULL, "on"};

/* An initiator, which reaches a target through a relay. */
struct relayed {
    tow_agent *agents[2];
    char *pools[2];
    struct relay *relay;
};

/* With `claimed` from 0 up, the target's metadata is edited to demand that protection. */
static struct relayed relayed_open(struct guards initiator, struct guards target, int claimed)
{
    struct relayed relayed;
    uint16_t port = free_port(), relay_port;
    char bind[32], advertise[32];
    relayed.relay = relay_start(port, &relay_port);
    snprintf(bind, sizeof(bind), "127.0.0.1:%u", port);
    snprintf(advertise, sizeof(advertise), "127.0.0.1:%u", relay_port);
    for (size_t i = 0; i < 2; i++) {
        struct guards guards = i ? target : initiator;
        assert_ok(tow_agent_create(
            i ? "target" : "initiator",
            SETTINGS({"routes", "tcp"}, {"streams", "1"}, {"key_file", key_file_of(guards.key)},
                     {"tcp_checksum", guards.checksum}, {"bind", i ? bind : "127.0.0.1"},
                     {"advertise", i ? advertise : NULL}),
            &relayed.agents[i]));
        relayed.pools[i] = pages_map(SIZE);
        assert_ok(tow_register(relayed.agents[i], relayed.pools[i], SIZE, 0));
    }
    tow_bytes blob;
    assert_ok(tow_metadata_export(relayed.agents[1], &blob));
    if (claimed >= 0)
        forge_protection(blob, (uint8_t)claimed);
    tow_peer_load(relayed.agents[0], blob.data, blob.size, NULL);
    tow_bytes_free(&blob);
    return relayed;
}

/* Whether the start of the initiator's pool has crossed in clear. */
static bool relayed_close(struct relayed *relayed)
{
    tow_bytes seen = relay_stop(relayed->relay);
    bool clear = seen.size && memmem(seen.data, seen.size, relayed->pools[0], 16);
    tow_bytes_free(&seen);
    for (size_t i = 0; i < 2; i++) {
        assert_ok(tow_agent_destroy(relayed->agents[i]));
        munmap(relayed->pools[i], SIZE);
    }
    return clear;
}

static tow_status move(struct relayed *relayed, tow_direction direction, size_t size)
{
    return pair_move(&(struct pair){relayed->agents[0], .peer = "target"}, direction,
                     relayed->pools[0], (uintptr_t)relayed->pools[1], size);
}

static void only_with_a_key_does_nothing_cross_in_clear(void **state)
{
    for (int has_key = 0; has_key < 2; has_key++) {
        struct relayed relayed = relayed_open(has_key ? keyed : none, has_key ? keyed : none, -1);
        random_fill(relayed.pools[0], SIZE);
        assert_ok(move(&relayed, TOW_WRITE, SIZE));
        assert_memory_equal(relayed.pools[0], relayed.pools[1], SIZE);
        assert_ok(move(&relayed, TOW_READ, SIZE));
        assert_ok(tow_notify(relayed.agents[0], "target", relayed.pools[0], 16));
        assert_ok(tow_notify_flush(relayed.agents[0], PATIENCE_MS));
        assert_int_equal(relayed_close(&relayed), !has_key);
    }
}

static void a_missing_key_is_named_and_edited_metadata_is_no_way_round(void **state)
{
    const struct {
        struct guards initiator, target;
        int claimed;
        tow_status status;
        const char *words;
    } cases[] = {
        {keyed, none, -1, TOW_ERR_NO_ROUTE, "only this agent has a cluster key"},
        {none, keyed, -1, TOW_ERR_NO_ROUTE, "only the peer has a cluster key"},
        {keyed, {OTHER_KEY}, -1, TOW_ERR_DENIED, "the same cluster key"},
        {keyed, keyed, 0, TOW_ERR_NO_ROUTE, "cluster key"},
        {none, keyed, 0, TOW_ERR_DENIED, "cluster key"},
        {keyed, none, 2, TOW_ERR_DENIED, "cluster key"},
        {none, checked, 0, TOW_ERR_PEER_LOST, ""},
    };
    for (size_t i = 0; i < TOW_COUNT(cases); i++) {
        struct relayed relayed =
            relayed_open(cases[i].initiator, cases[i].target, cases[i].claimed);
        random_fill(relayed.pools[0], SIZE);
        assert_fails(move(&relayed, TOW_WRITE, 64), cases[i].status, cases[i].words);
        assert_true(all_bytes_are(relayed.pools[1], SIZE, 0));
        assert_true(!relayed_close(&relayed) || !cases[i].initiator.key);
    }
}

static void damage(struct relayed *relayed, tow_direction direction, bool to_target, size_t offset)
{
    char *to = relayed->pools[direction == TOW_WRITE];
    assert_ok(move(relayed, TOW_READ, 8));
    memset(relayed->pools[direction == TOW_READ], 0x55, SIZE);
    memset(to, 0, SIZE);
    relay_flip(relayed->relay, to_target, offset);
    assert_fails(move(relayed, direction, 40 * KIB), TOW_ERR_BAD_DATA, "damaged");
    size_t landed = strspn(to, "\x55");
    assert_true(landed <= 40 * KIB && all_bytes_are(to + landed, SIZE - landed, 0));
}

static void a_flipped_bit_fails_the_request_and_lands_nowhere(void **state)
{
    const struct guards pairs[][2] = {{keyed, keyed}, {checked, none}, {none, checked}};
    for (size_t i = 0; i < TOW_COUNT(pairs); i++) {
        struct relayed relayed = relayed_open(pairs[i][0], pairs[i][1], -1);
        /* The record's head, the frame's and the span. TLS waits out a length that has grown. */
        for (size_t offset = pairs[i][0].key ? 5 : 0; offset < 56; offset += 5)
            damage(&relayed, TOW_WRITE, true, offset);
        damage(&relayed, TOW_WRITE, true, 20 * KIB);
        damage(&relayed, TOW_WRITE, false, 10);
        damage(&relayed, TOW_READ, true, 42);
        damage(&relayed, TOW_READ, false, 20 * KIB);

        tow_notification *notification;
        assert_ok(move(&relayed, TOW_READ, 8));
        relay_flip(relayed.relay, true, 100);
        assert_ok(tow_notify(relayed.agents[0], "target", relayed.pools[0], 200));
        assert_fails(tow_notify_flush(relayed.agents[0], PATIENCE_MS), TOW_ERR_BAD_DATA, "damaged");
        assert_pending(tow_notification_take(relayed.agents[1], 0, &notification));
        relayed_close(&relayed);
    }
}

/* The socket refuses one call and then works, as under a passing lack of memory. */
static void bytes_that_a_failed_send_has_taken_are_not_sent_twice(void **state)
{
    int ends[2], unconnected = socket(AF_UNIX, SOCK_STREAM, 0);
    struct tow_records *sender, *receiver;
    uint8_t key[TOW_KEY_SIZE] = {1};
    char text[] = "once", got[16];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    assert_ok(tow_tls_prepare());
    assert_ok(tow_tls_open(ends[0], key, true, &sender));
    assert_ok(tow_tls_open(ends[1], key, false, &receiver));
    while (!sender->established || !receiver->established) {
        assert_int_equal(tow_records_receive(sender, &(struct iovec){got, 1}, 1, false), 0);
        assert_int_equal(tow_records_receive(receiver, &(struct iovec){got, 1}, 1, false), 0);
    }
    sender->fd = unconnected;
    for (size_t sent = 0; sent < sizeof(text); sender->fd = ends[0]) {
        ssize_t part =
            tow_records_send(sender, &(struct iovec){text + sent, sizeof(text) - sent}, 1);
        sent += part > 0 ? (size_t)part : 0;
    }
    assert_int_equal(tow_records_receive(receiver, &(struct iovec){got, sizeof(got)}, 1, false),
                     sizeof(text));
    tow_records_destroy(sender);
    tow_records_destroy(receiver);
    close(ends[0]);
    close(ends[1]);
    close(unconnected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_that_a_failed_send_has_taken_are_not_sent_twice),
        cmocka_unit_test(every_spelling_of_a_key_gives_the_same),
        cmocka_unit_test(a_bad_key_file_is_named_and_a_key_never_is),
        cmocka_unit_test(a_send_ends_only_once_flushed_and_reads_no_byte_twice),
        cmocka_unit_test(only_with_a_key_does_nothing_cross_in_clear),
        cmocka_unit_test(a_missing_key_is_named_and_edited_metadata_is_no_way_round),
        cmocka_unit_test(a_flipped_bit_fails_the_request_and_lands_nowhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
