/* Private memory that becomes shared while it is registered. tests/faults fails it halfway. */
#include "support/pair.h"
#include "support/payload.h"
#include "support/process.h"

#include "base/util.h"
#include "spi/device.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE (5 * MIB)
#define PAGE ((size_t)getpagesize())

static tow_agent *owner, *reader;
static char *copy;

static bool is_shared(const char *address)
{
    struct tow_facts facts;
    assert_ok(tow_detect(TOW_MEM_HOST, &(tow_block){(uintptr_t)address, 1}, &facts));
    return facts.shared;
}

static void open_agents(const char *routes)
{
    assert_ok(tow_agent_create("owner", (tow_setting[]){{"adopt", "Yes"}, {0}}, &owner));
    assert_ok(tow_agent_create("reader", (tow_setting[]){{"routes", routes}, {0}}, &reader));
    copy = pages_map(SIZE);
    assert_ok(tow_register(reader, copy, SIZE, 0));
}

static int setup(void **state)
{
    open_agents("auto");
    return 0;
}

static int teardown(void **state)
{
    assert_ok(tow_agent_destroy(reader));
    assert_ok(tow_agent_destroy(owner));
    return munmap(copy, SIZE);
}

static char *filled(size_t size, int value)
{
    return memset(pages_map(size), value, size);
}

/* Writes random bytes there, changes them as the owner would, reads them, and says by which route.
 */
static const char *round_trip(char *there, size_t size)
{
    tow_bytes blob = {0};
    tow_request *requests[2];
    tow_list *lists[] = {list_of((uintptr_t)copy, size, 0, 1),
                         list_of((uintptr_t)there, size, 0, 1)};
    assert_ok(tow_metadata_export(owner, &blob));
    assert_ok(tow_peer_load(reader, blob.data, blob.size, NULL));
    for (int i = TOW_READ; i <= TOW_WRITE; i++)
        assert_ok(tow_request_create(reader, i, lists[0], "owner", lists[1], 0, &requests[i]));
    for (int i = TOW_READ; i <= TOW_WRITE; i++) {
        random_fill(i == TOW_READ ? there : copy, size);
        assert_ok(run(requests[i]));
        assert_true(memcmp(there, copy, size) == 0);
    }
    const char *route = tow_request_route(requests[TOW_WRITE]);
    for (int i = 0; i < 2; i++) {
        tow_request_release(requests[i]);
        tow_list_destroy(lists[i]);
    }
    tow_bytes_free(&blob);
    return route;
}

static void bytes_survive_both_moves_and_take_map_between(void **state)
{
    size_t size = 70 * MIB, descriptors = open_descriptors();
    char *bytes = pages_map(size), *expected = pages_map(size);
    random_fill(bytes, size - MIB); /* the rest has no pages yet */
    memcpy(expected, bytes, size);
    assert_ok(tow_register(owner, bytes, size, 0));
    assert_true(is_shared(bytes) && is_shared(bytes + size - 1));
    assert_true(memcmp(bytes, expected, size) == 0);
    assert_string_equal(round_trip(bytes + 30 * MIB, SIZE), "map");
    memcpy(expected + 30 * MIB, copy, SIZE);
    assert_ok(tow_deregister(owner, bytes, size));
    assert_true(!is_shared(bytes) && !is_shared(bytes + size - 1));
    assert_true(memcmp(bytes, expected, size) == 0);
    assert_ok(tow_peer_invalidate(reader, "owner"));
    wait_for_descriptors(descriptors);
    munmap(bytes, size);
    munmap(expected, size);
}

struct scribe {
    char *bytes;
    size_t size;
    atomic_bool has_begun, stops;
    uint64_t rounds;
};

/* Counts up a word in every page. ThreadSanitizer does not know that the kernel orders these. */
__attribute__((no_sanitize("thread"))) static void *scribble(void *arg)
{
    struct scribe *scribe = arg;
    for (size_t page = PAGE; !scribe->stops; scribe->rounds++) {
        for (size_t at = 0; at < scribe->size; at += page)
            ++*(volatile uint64_t *)(scribe->bytes + at);
        scribe->has_begun = true;
    }
    return NULL;
}

static void no_write_is_lost_while_pages_move_in_or_out(void **state)
{
    struct scribe scribe = {pages_map(40 * MIB), 40 * MIB};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, scribble, &scribe), 0);
    wait_until(is_set, &scribe.has_begun);
    for (int i = 0; i < 3; i++) {
        assert_ok(tow_register(owner, scribe.bytes, scribe.size, 0));
        assert_true(is_shared(scribe.bytes));
        assert_ok(tow_deregister(owner, scribe.bytes, scribe.size));
    }
    scribe.stops = true;
    pthread_join(thread, NULL);
    for (size_t at = 0; at < scribe.size; at += PAGE)
        assert_int_equal(*(uint64_t *)(scribe.bytes + at), scribe.rounds);
    munmap(scribe.bytes, scribe.size);
}

static void it_is_off_unless_the_setting_or_the_flag_asks(void **state)
{
    char *bytes = filled(SIZE, 1);
    for (unsigned flags = 0; flags <= TOW_REGISTER_ADOPT; flags += TOW_REGISTER_ADOPT) {
        assert_ok(tow_register(reader, bytes, SIZE, flags));
        assert_int_equal(is_shared(bytes), flags != 0);
        assert_ok(tow_deregister(reader, bytes, SIZE));
    }
}

static void unaligned_ends_stay_private_and_are_moved_all_the_same(void **state)
{
    for (int with_cma = 0; with_cma < 2; with_cma++) {
        open_agents(with_cma ? "auto" : "map,ring");
        char *pages = filled(SIZE, 7), *bytes = pages + 16;
        size_t size = SIZE - 116;
        assert_ok(tow_register(owner, bytes, size, 0));
        assert_true(!is_shared(bytes) && is_shared(pages + PAGE) && !is_shared(bytes + size - 1));
        assert_string_equal(round_trip(pages + PAGE, SIZE - 2 * PAGE), "map");
        const char *route = with_cma ? "map" : "ring";
        assert_string_equal(round_trip(bytes, size), route);
        assert_string_equal(round_trip(bytes + 1, 8), route);
        assert_string_equal(round_trip(bytes + size - 9, 8), route);
        for (int round = 0; round < 100; round++) {
            size_t length = 1 + random_below(2 * PAGE), edge = random_below(2 * PAGE);
            round_trip(round % 2 ? bytes + edge : bytes + size - edge - length, length);
        }
        assert_true(all_bytes_are(pages, 16, 7) && all_bytes_are(bytes + size, 100, 7));
        teardown(state);
        assert_false(is_shared(pages + PAGE));
    }
}

static void pages_move_only_where_no_agent_has_a_region(void **state)
{
    char *bytes = filled(SIZE, 1), *inner = bytes + 2 * MIB;
    assert_ok(tow_register(reader, inner, MIB, 0));
    assert_ok(tow_register(owner, bytes, SIZE, 0));
    assert_false(is_shared(bytes));
    assert_ok(tow_deregister(owner, bytes, SIZE));
    assert_ok(tow_deregister(reader, inner, MIB));

    for (int twice = 0; twice < 2; twice++)
        assert_ok(tow_register(owner, bytes, SIZE, 0));
    assert_ok(tow_register(owner, inner, MIB, 0));
    assert_ok(tow_deregister(owner, bytes, SIZE));
    assert_string_equal(round_trip(bytes, SIZE), "map");
    assert_ok(tow_deregister(owner, bytes, SIZE));
    assert_true(!is_shared(inner - 1) && is_shared(inner) && !is_shared(inner + MIB));
    assert_string_equal(round_trip(inner, MIB), "map");
    assert_ok(tow_deregister(owner, inner, MIB));
    assert_true(!is_shared(inner) && memcmp(inner, copy, MIB) == 0);
}

static void a_pool_that_is_registered_page_by_page_is_adopted_whole(void **state)
{
    char *bytes = filled(SIZE, 1);
    tow_list *pages = list_of((uintptr_t)bytes, 64 * KIB, 64 * KIB, SIZE / (64 * KIB));
    assert_ok(tow_register_list(owner, pages, 0));
    assert_string_equal(round_trip(bytes + 3 * MIB, 64 * KIB), "map");
    assert_ok(tow_deregister_list(owner, pages));
    assert_true(!is_shared(bytes) && all_bytes_are(bytes, 3 * MIB, 1));

    list_add(pages, 8, 8);
    assert_fails(tow_register_list(owner, pages, 0), TOW_ERR_INVALID, "no readable host memory");
    assert_true(!is_shared(bytes) && all_bytes_are(bytes, 3 * MIB, 1));
    tow_list_destroy(pages);
}

static void pages_stay_shared_under_a_region_that_did_not_ask_or_a_later_lock(void **state)
{
    char *bytes = filled(SIZE, 1), *locked = filled(SIZE, 1);
    assert_ok(tow_register(owner, bytes, SIZE, 0));
    assert_ok(tow_register(owner, locked, SIZE, 0));
    assert_ok(tow_register(reader, bytes, MIB, 0));
    assert_int_equal(mlock2(locked, PAGE, 0), 0);
    assert_ok(tow_deregister(owner, bytes, SIZE));
    assert_ok(tow_deregister(owner, locked, SIZE));
    assert_ok(tow_deregister(reader, bytes, MIB));
    assert_true(is_shared(bytes) && !is_shared(bytes + MIB) && is_shared(locked));
    assert_true(all_bytes_are(bytes, SIZE, 1) && all_bytes_are(locked, SIZE, 1));
}

static void deregistering_page_by_page_does_not_use_up_the_mappings(void **state)
{
    size_t count = 4200;
    char *bytes = filled(count * PAGE, 1);
    tow_list *pages = list_of((uintptr_t)bytes, PAGE, PAGE, count);
    assert_ok(tow_register_list(owner, pages, 0));
    for (size_t i = 0; i < count; i++)
        assert_ok(tow_deregister(owner, bytes + i * PAGE, PAGE));
    assert_true(!is_shared(bytes + 4095 * PAGE) && is_shared(bytes + 4096 * PAGE));
    assert_true(all_bytes_are(bytes, count * PAGE, 1));
    tow_list_destroy(pages);
}

static void a_forked_child_writes_only_its_own_copy(void **state)
{
    char *bytes = filled(SIZE, 1), byte;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_ok(tow_register(owner, bytes, SIZE, 0));
    pid_t pid = fork();
    if (pid == 0) {
        memset(bytes, 2, MIB);
        _exit(read(ends[0], &byte, 1) != 1 || !all_bytes_are(bytes, MIB, 2) ||
              !all_bytes_are(bytes + MIB, SIZE - MIB, 1));
    }
    assert_ok(tow_deregister(owner, bytes, SIZE));
    assert_true(all_bytes_are(bytes, SIZE, 1));
    memset(bytes, 3, SIZE);
    assert_int_equal(write(ends[1], "", 1), 1);
    assert_exits_cleanly(pid);
    close(ends[0]);
    close(ends[1]);
}

static void memory_freed_while_registered_is_not_brought_back(void **state)
{
    size_t descriptors = open_descriptors();
    char *bytes = filled(SIZE, 1), *other = bytes + 2 * MIB;
    assert_ok(tow_register(owner, bytes, SIZE, 0));
    assert_int_equal(munmap(bytes + MIB, MIB), 0);
    assert_ptr_equal(
        mmap(other, MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
        other);
    memset(other, 2, MIB);
    assert_int_equal(mprotect(other + MIB, MIB, PROT_READ), 0);
    assert_ok(tow_deregister(owner, bytes, SIZE));
    assert_int_equal(msync(bytes + MIB, PAGE, MS_ASYNC), -1);
    assert_true(is_shared(other) && all_bytes_are(other, MIB, 2));
    assert_true(!is_shared(bytes) && all_bytes_are(bytes, MIB, 1));
    struct tow_facts facts;
    assert_ok(tow_detect(TOW_MEM_HOST, &(tow_block){(uintptr_t)other + MIB, MIB}, &facts));
    assert_true(facts.anonymous && !facts.writable && all_bytes_are(other + MIB, 2 * MIB, 1));
    assert_int_equal(open_descriptors(), descriptors);

    bytes = filled(SIZE, 1);
    assert_ok(tow_register(owner, bytes, SIZE, 0));
    assert_ptr_equal(
        mmap(bytes, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
        bytes);
    assert_ok(tow_register(owner, bytes, SIZE, 0));
    assert_string_not_equal(round_trip(bytes, SIZE), "map");
}

static void small_locked_read_only_and_closed_memory_is_left_alone(void **state)
{
    char *bytes[] = {filled(SIZE, 1), filled(SIZE, 1), filled(SIZE, 1), filled(SIZE, 1)};
    assert_int_equal(mlock2(bytes[1] + MIB, PAGE, 0), 0);
    assert_int_equal(mprotect(bytes[2], SIZE, PROT_READ), 0);
    for (size_t i = 0; i < TOW_COUNT(bytes); i++) {
        assert_ok(tow_register(owner, bytes[i], i ? SIZE : MIB - 1,
                               i == 3 ? TOW_REGISTER_NO_PEER_READ : 0));
        assert_false(is_shared(bytes[i]));
    }
}

static void a_peer_in_another_process_maps_it(void **state)
{
    struct pair *pair = *state;
    uint64_t start = pair->remote + 100;
    assert_ok(remote_call(&pair->target, REMOTE_DEREGISTER, pair->remote, POOL, 0));
    assert_ok(remote_call(&pair->target, REMOTE_REGISTER, start, SIZE, TOW_REGISTER_ADOPT));
    remote_introduce(&pair->target, pair->agent);
    random_fill(pair->local, SIZE);
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 100, SIZE);
    assert_ok(run(request));
    assert_string_equal(tow_request_route(request), "map");
    assert_ok(remote_call(&pair->target, REMOTE_DEREGISTER, start, SIZE, 0));
    assert_true(memcmp(remote_peek(&pair->target, start, SIZE), pair->local, SIZE) == 0);
    assert_fails(run(request), TOW_ERR_NOT_REGISTERED, "no longer has");
    tow_request_release(request);
}

#define ADOPTION_TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    payload_is_unordered = true; /* the two agents map each ring at different addresses */
    const struct CMUnitTest tests[] = {
        ADOPTION_TEST(bytes_survive_both_moves_and_take_map_between),
        ADOPTION_TEST(no_write_is_lost_while_pages_move_in_or_out),
        ADOPTION_TEST(it_is_off_unless_the_setting_or_the_flag_asks),
        cmocka_unit_test(unaligned_ends_stay_private_and_are_moved_all_the_same),
        ADOPTION_TEST(pages_move_only_where_no_agent_has_a_region),
        ADOPTION_TEST(a_pool_that_is_registered_page_by_page_is_adopted_whole),
        ADOPTION_TEST(a_forked_child_writes_only_its_own_copy),
        ADOPTION_TEST(memory_freed_while_registered_is_not_brought_back),
        ADOPTION_TEST(small_locked_read_only_and_closed_memory_is_left_alone),
        ADOPTION_TEST(pages_stay_shared_under_a_region_that_did_not_ask_or_a_later_lock),
        ADOPTION_TEST(deregistering_page_by_page_does_not_use_up_the_mappings),
        PAIR_TEST(a_peer_in_another_process_maps_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
