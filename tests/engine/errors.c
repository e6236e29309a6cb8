/* Bad input gets an error that names the cause, and changes nothing. */
#include "support/pair.h"

#include "base/util.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static tow_status create(struct pair *pair, tow_list *local, tow_list *remote)
{
    tow_request *request = NULL;
    tow_status status =
        tow_request_create(pair->agent, TOW_READ, local, pair->peer, remote, 0, &request);
    assert_true(status == TOW_OK || !request);
    tow_request_release(request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
    return status;
}

static void bad_blocks_are_named(void **state)
{
    struct pair *pair = *state;
    uint64_t here = (uintptr_t)pair->local, there = pair->remote;
    assert_ok(create(pair, list_of(here, MIB, MIB, 8), list_of(there, MIB, MIB, 8)));
    assert_fails(create(pair, list_of(here, MIB, MIB, 8), list_of(there + 1, MIB, MIB, 8)),
                 TOW_ERR_NOT_REGISTERED, "peer \"target\": block 7 ");
    assert_fails(create(pair, list_of(here - 1, 8, 8, 2), list_of(there, 8, 8, 2)),
                 TOW_ERR_NOT_REGISTERED, "agent \"initiator\": block 0 ");
    assert_fails(create(pair, list_of(here, UINT64_MAX, 0, 1), list_of(there, UINT64_MAX, 0, 1)),
                 TOW_ERR_INVALID, "overflows");
    assert_fails(create(pair, list_of(here, 8, 8, 2), list_of(there, 8, 8, 3)), TOW_ERR_MISMATCH,
                 "has 2 blocks and the remote list 3");
    assert_fails(create(pair, list_of(here, 8, 16, 2), list_of(there, 9, 16, 2)), TOW_ERR_MISMATCH,
                 "pair 0 has 8 bytes locally and 9");

    tow_list *list = list_of(0, 0, 0, 0);
    assert_ok(tow_list_add(list, there, 8, 3));
    assert_fails(tow_list_add_stride(list, there, 8, 0, UINT64_MAX / 2, 4), TOW_ERR_INVALID,
                 "overflow");
    assert_fails(tow_list_add_stride(list, there, 8, 0, 0, TOW_BLOCKS_MAX), TOW_ERR_LIMIT,
                 "at most");
    assert_int_equal(tow_list_count(list), 1);
    assert_fails(tow_list_get(list, 1, 1, &(tow_block){0}), TOW_ERR_INVALID, "index 1");
    assert_fails(create(pair, list_of(here, 8, 0, 1), list), TOW_ERR_NOT_REGISTERED, "device 3");
}

static void bad_indices_and_swapped_lists_are_named(void **state)
{
    struct pair *pair = *state;
    tow_list *lists[] = {list_of((uintptr_t)pair->local, 8, 16, 4),
                         list_of(pair->remote, 8, 16, 5)};
    tow_prepared *local, *remote;
    tow_request *request;
    assert_ok(tow_prepare(pair->agent, NULL, lists[0], &local));
    assert_ok(tow_prepare(pair->agent, pair->peer, lists[1], &remote));
    assert_ok(tow_list_add(lists[0], 1, 1, 1)); /* must not reach the prepared list */
    assert_int_equal(tow_prepared_count(local), 4);
    const uint32_t fine[] = {3, 0}, past[] = {0, 4}, negative[] = {(uint32_t)-1, 0};
    assert_fails(tow_request_select(TOW_READ, local, past, remote, past, 2, 0, &request),
                 TOW_ERR_INVALID, "local index 4, at position 1");
    assert_fails(tow_request_select(TOW_READ, local, fine, remote, negative, 2, 0, &request),
                 TOW_ERR_INVALID, "remote index -1, at position 0");
    assert_fails(tow_request_select(TOW_READ, local, NULL, remote, NULL, 5, 0, &request),
                 TOW_ERR_INVALID, "has 4 blocks, not 5");
    assert_fails(tow_request_select(TOW_READ, remote, fine, local, fine, 2, 0, &request),
                 TOW_ERR_INVALID, "prepared for peer");
    assert_fails(tow_request_select(7, local, fine, remote, fine, 2, 0, &request), TOW_ERR_INVALID,
                 "neither");
    assert_fails(tow_request_select(TOW_READ, NULL, fine, remote, fine, 2, 0, &request),
                 TOW_ERR_INVALID, "NULL");
    tow_prepared_release(local);
    tow_prepared_release(remote);
    tow_list_destroy(lists[0]);
    tow_list_destroy(lists[1]);
}

static void registration_is_all_or_nothing(void **state)
{
    struct pair *pair = *state;
    char *pages = pages_map(12 * KIB);
    mprotect(pages + 8 * KIB, 4 * KIB, PROT_NONE);
    tow_list *three = list_of((uintptr_t)pages, 4 * KIB, 4 * KIB, 3);
    tow_list *two = list_of((uintptr_t)pages, 4 * KIB, 4 * KIB, 2);
    assert_fails(tow_register_list(pair->agent, three, 0), TOW_ERR_INVALID, "block 2");
    assert_fails(tow_peer_check(pair->agent, NULL, two), TOW_ERR_NOT_REGISTERED, "block 0");
    assert_ok(tow_register_list(pair->agent, two, 0));
    assert_fails(tow_deregister_list(pair->agent, three), TOW_ERR_NOT_REGISTERED, "block 2");
    assert_ok(tow_peer_check(pair->agent, NULL, two));
    munmap(pages, 12 * KIB); /* freed memory may stay registered */
    assert_ok(tow_deregister_list(pair->agent, two));
    assert_fails(tow_register(pair->agent, pair->local, 0, 0), TOW_ERR_INVALID, "empty");
    assert_fails(tow_register(pair->agent, pair->local, SIZE_MAX, 0), TOW_ERR_INVALID, "overflows");
    assert_fails(tow_register(pair->agent, pair->local, 8, 64), TOW_ERR_INVALID, "flags");
    assert_fails(tow_free(pair->local), TOW_ERR_INVALID, "tow_alloc");
    assert_fails(tow_alloc(SIZE_MAX, &(void *){NULL}), TOW_ERR_NO_MEMORY, "more than");
    tow_list_destroy(three);
    tow_list_destroy(two);
}

static void a_read_into_read_only_memory_is_refused(void **state)
{
    static const char constant[64] = "in a read-only segment";
    struct pair *pair = *state;
    assert_ok(tow_register(pair->agent, constant, sizeof(constant), 0));
    assert_fails(pair_move(pair, TOW_READ, constant, pair->remote, 64), TOW_ERR_DENIED,
                 "local region");
    assert_ok(pair_move(pair, TOW_WRITE, constant, pair->remote, 64));
    assert_string_equal(remote_peek(&pair->target, pair->remote, 64), constant);
}

static void every_damaged_or_cut_blob_is_refused(void **state)
{
    struct pair *pair = *state;
    uint64_t extra = remote_region(&pair->target, 4096, ALLOCATED);
    tow_list *list = list_of(extra, 4096, 0, 1);
    for (int partial = 0; partial < 2; partial++) {
        assert_ok(remote_call(&pair->target, partial ? REMOTE_EXPORT_PARTIAL : REMOTE_EXPORT, extra,
                              4096, 0));
        uint8_t *blob = pair->target.bytes.data;
        size_t size = pair->target.bytes.size;
        for (size_t at = 0; at < size; at++) {
            for (unsigned bit = 1; bit < 256; bit *= 2) {
                blob[at] ^= bit;
                assert_true(tow_peer_load(pair->agent, blob, size, NULL) < 0);
                blob[at] ^= bit;
            }
            assert_fails(tow_peer_load(pair->agent, blob, at, NULL), TOW_ERR_BAD_DATA, "metadata");
        }
        assert_fails(tow_peer_load(pair->agent, blob, size + 1, NULL), TOW_ERR_BAD_DATA,
                     "follow its end");
    }
    assert_fails(tow_peer_check(pair->agent, pair->peer, list), TOW_ERR_NOT_REGISTERED, "block 0");
    assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, 64));
    tow_list_destroy(list);
}

static void an_old_blob_does_not_bring_a_dropped_region_back(void **state)
{
    struct pair *pair = *state;
    tow_list *list = list_of(remote_region(&pair->target, 4096, PRIVATE), 4096, 0, 1);
    tow_block block;
    char name[TOW_NAME_MAX + 1];
    remote_introduce(&pair->target, pair->agent);
    tow_bytes old = pair->target.bytes;
    pair->target.bytes = (tow_bytes){0};
    assert_ok(tow_list_get(list, 0, 1, &block));
    assert_ok(remote_call(&pair->target, REMOTE_DEREGISTER, block.address, 4096, 0));
    remote_introduce(&pair->target, pair->agent);
    assert_ok(tow_peer_load(pair->agent, old.data, old.size, name));
    assert_string_equal(name, "target");
    assert_fails(tow_peer_check(pair->agent, pair->peer, list), TOW_ERR_NOT_REGISTERED, "block 0");
    tow_bytes_free(&old);
    tow_list_destroy(list);
}

static void bad_settings_are_named(void **state)
{
    const char *cases[][3] = {{"routes", "ring,pigeon", "no route \"pigeon\""},
                              {"threads", "many", "threads: \"many\""},
                              {"threads", "65", "from 0 to 64"},
                              {"timeout_ms", "0", "between 1 ms"},
                              {"TOW_TIMEOUT_MS", "soon", "not a duration"},
                              {"bind", "127.0.0.1:x", "TOW_BIND"},
                              {"log", "loud", "\"loud\""},
                              {"colour", "red", "no setting \"colour\""}};
    tow_agent *agent = NULL;
    for (size_t i = 0; i < TOW_COUNT(cases); i++)
        assert_fails(
            tow_agent_create("a", (tow_setting[]){{cases[i][0], cases[i][1]}, {0}}, &agent),
            TOW_ERR_INVALID, cases[i][2]);
    setenv("TOW_THREADS", "-1", 1);
    assert_fails(tow_agent_create("a", NULL, &agent), TOW_ERR_INVALID, "TOW_THREADS: \"-1\"");
    assert_null(agent);
    assert_ok(tow_agent_create(
        "a", (tow_setting[]){{"Threads", " 1 "}, {"routes", "TCP; Ring"}, {0}}, &agent));
    unsetenv("TOW_THREADS");
    assert_ok(tow_agent_destroy(agent));
    assert_fails(tow_agent_create("", NULL, &agent), TOW_ERR_INVALID, "name");
}

static void a_full_inbox_fails_the_sender(void **state)
{
    struct pair *pair = *state;
    remote_stop(&pair->target);
    remote_start(&pair->target, "target", (tow_setting[]){{"inbox_size", "1K"}, {0}});
    pair->remote = remote_region(&pair->target, POOL, PRIVATE);
    remote_introduce(&pair->target, pair->agent);
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 8);
    assert_ok(tow_request_set_notification(request, pair->local, 600));
    assert_ok(run(request));
    assert_fails(run(request), TOW_ERR_LIMIT, "untaken notifications");
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    assert_ok(run(request));
    tow_request_release(request);
}

static void a_forked_child_cannot_disturb_the_agent(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, MIB);
    assert_ok(run(request));
    pid_t child = fork();
    if (child == 0) {
        bool refused = tow_request_post(request) == TOW_ERR_CLOSED;
        tow_request_release(request);
        _exit(!refused || tow_agent_destroy(pair->agent) != TOW_OK);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    assert_ok(run(request));
    tow_request_release(request);
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    const struct CMUnitTest tests[] = {
        PAIR_TEST(bad_blocks_are_named),
        PAIR_TEST(bad_indices_and_swapped_lists_are_named),
        PAIR_TEST(registration_is_all_or_nothing),
        PAIR_TEST(a_read_into_read_only_memory_is_refused),
        PAIR_TEST(every_damaged_or_cut_blob_is_refused),
        PAIR_TEST(an_old_blob_does_not_bring_a_dropped_region_back),
        cmocka_unit_test(bad_settings_are_named),
        PAIR_TEST(a_full_inbox_fails_the_sender),
        PAIR_TEST(a_forked_child_cannot_disturb_the_agent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
