/* Metadata of many regions, which is written as a series. */
#include "support/pair.h"
#include "support/payload.h"

#include "metadata/series.h"

#include <sys/mman.h>

#define SPACING ((size_t)8192)

enum {
    COUNT = 3000,
    NIXL_BYTES_EACH = 44
};

static tow_agent *owner, *reader;
static char *pages, landing[SPACING];

static int setup(void **state)
{
    assert_ok(tow_agent_create("owner", NULL, &owner));
    assert_ok(tow_agent_create("reader", NULL, &reader));
    assert_ok(tow_register(reader, landing, sizeof(landing), 0));
    pages = pages_map(COUNT * SPACING);
    random_fill(pages, COUNT * SPACING);
    return 0;
}

static int teardown(void **state)
{
    assert_ok(tow_agent_destroy(reader));
    assert_ok(tow_agent_destroy(owner));
    return munmap(pages, COUNT * SPACING);
}

static size_t length_of(size_t region)
{
    return 1 + region * 2654435761u % (SPACING - 1);
}

/* Every seventh is read-only. Their serials are not in the order of their addresses. */
static void register_regions(size_t count)
{
    for (size_t turn = 0; turn < count; turn++) {
        size_t i = turn * 1009 % count;
        assert_ok(tow_register(owner, pages + i * SPACING, length_of(i),
                               i % 7 ? 0 : TOW_REGISTER_READ_ONLY));
    }
}

/* Returns the size of the metadata. */
static size_t introduce(void)
{
    tow_bytes blob = {0};
    assert_ok(tow_metadata_export(owner, &blob));
    assert_ok(tow_peer_load(reader, blob.data, blob.size, NULL));
    size_t size = blob.size;
    tow_bytes_free(&blob);
    return size;
}

static tow_status move(tow_direction direction, size_t region, size_t length)
{
    return pair_move(&(struct pair){reader, .peer = "owner"}, direction, landing,
                     (uintptr_t)pages + region * SPACING, length);
}

static void each_region_keeps_its_bounds_and_rights_in_less_room_than_nixls(void **state)
{
    register_regions(COUNT);
    assert_in_range(introduce(), COUNT, COUNT * NIXL_BYTES_EACH * 2 / 3);
    for (size_t i = 0; i < COUNT; i++) {
        assert_ok(move(TOW_READ, i, length_of(i)));
        assert_memory_equal(landing, pages + i * SPACING, length_of(i));
        assert_int_equal(move(TOW_READ, i, length_of(i) + 1), TOW_ERR_NOT_REGISTERED);
        assert_int_equal(move(TOW_WRITE, i, 1), i % 7 ? TOW_OK : TOW_ERR_DENIED);
    }
}

static void regions_may_overlap_and_a_later_series_drops_those_that_went(void **state)
{
    register_regions(COUNT);
    assert_ok(tow_register(owner, pages + 100 * SPACING, 2 * SPACING, 0));
    introduce();
    assert_ok(move(TOW_READ, 101, SPACING));
    assert_ok(move(TOW_READ, COUNT - 1, 1));
    assert_ok(tow_deregister(owner, pages + 100 * SPACING, 2 * SPACING));
    assert_ok(tow_deregister(owner, pages + 5 * SPACING, length_of(5)));
    introduce();
    assert_fails(move(TOW_READ, 101, SPACING), TOW_ERR_NOT_REGISTERED, "block 0");
    assert_fails(move(TOW_READ, 5, 1), TOW_ERR_NOT_REGISTERED, "block 0");
    assert_ok(move(TOW_READ, 101, length_of(101)));
}

static void a_damaged_series_changes_nothing(void **state)
{
    tow_bytes blob = {0};
    register_regions(600);
    assert_ok(tow_metadata_export(owner, &blob));
    for (int round = 0; round < 200; round++) {
        uint8_t *byte = (uint8_t *)blob.data + blob.size / 4 + random_below(blob.size / 2);
        uint8_t flip = (uint8_t)(1 + random_below(255));
        *byte ^= flip;
        assert_fails(tow_peer_load(reader, blob.data, blob.size, NULL), TOW_ERR_BAD_DATA,
                     "damaged");
        *byte ^= flip;
    }
    assert_int_equal(tow_peer_check(reader, "owner", NULL), TOW_ERR_NOT_FOUND);
    tow_bytes_free(&blob);
}

static void a_series_gives_back_records_of_any_size_unless_it_is_cut_short(void **state)
{
    static uint8_t records[60][40];
    size_t sizes[TOW_COUNT(records)];
    struct tow_writer out = {0}, record = {0}, last = {0};
    for (size_t i = 0; i < TOW_COUNT(records); i++) {
        for (size_t at = 0; at < sizeof(*records); at++)
            records[i][at] = i && random_below(4) ? records[i - 1][at] : (uint8_t)random_below(3);
        tow_put(&record, records[i], sizes[i] = random_below(sizeof(*records) + 1));
        tow_series_put(&out, &record, &last);
    }
    for (size_t kept = 0; kept <= out.size; kept++) {
        struct tow_reader in = tow_reader_of(out.data, kept);
        record.size = 0;
        for (size_t i = 0; i < TOW_COUNT(records) && !in.failed; i++) {
            tow_series_get(&in, &record);
            assert_true(in.failed ||
                        (record.size == sizes[i] && !memcmp(record.data, records[i], sizes[i])));
        }
        assert_int_equal(tow_reader_done(&in), kept == out.size);
    }
    free(out.data);
    free(record.data);
    free(last.data);
}

#define AGENTS_TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
    payload_is_unordered = true; /* the two agents map each ring at different addresses */
    const struct CMUnitTest tests[] = {
        AGENTS_TEST(each_region_keeps_its_bounds_and_rights_in_less_room_than_nixls),
        AGENTS_TEST(regions_may_overlap_and_a_later_series_drops_those_that_went),
        AGENTS_TEST(a_damaged_series_changes_nothing),
        cmocka_unit_test(a_series_gives_back_records_of_any_size_unless_it_is_cut_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
