/* The base layer, mostly against plain models. */
#include "support/check.h"

#include "base/codec.h"
#include "base/contest.h"
#include "base/log.h"
#include "base/parse.h"
#include "base/ranges.h"
#include "lists/runs.h"
#include "peers/cost.h"

static bool count_range(struct tow_range *range, void *count)
{
    ++*(size_t *)count;
    return false;
}

static void the_range_index_matches_a_linear_search(void **state)
{
    enum {
        COUNT = 300
    };
    static struct tow_range ranges[COUNT];
    bool present[COUNT] = {0};
    struct tow_ranges index = {0};
    for (int round = 0; round < 20000; round++) {
        size_t i = random_below(COUNT);
        uint64_t space = random_below(3), start = random_below(500),
                 end = start + 1 + random_below(60);
        if (present[i]) {
            tow_ranges_remove(&index, &ranges[i]);
        } else {
            ranges[i] = (struct tow_range){.space = random_below(3), .start = random_below(500)};
            ranges[i].end = ranges[i].start + 1 + random_below(round % 7 ? 40 : 400);
            tow_ranges_insert(&index, &ranges[i]);
        }
        present[i] = !present[i];
        size_t wanted[3] = {0}, found[3] = {0};
        for (const struct tow_range *range = ranges; range < ranges + COUNT; range++) {
            bool here = present[range - ranges] && range->space == space;
            wanted[0] += here && range->start <= start && range->end >= end;
            wanted[1] += here && range->start < end && range->end > start;
            wanted[2] += present[range - ranges];
        }
        tow_ranges_covering(&index, space, start, end, count_range, &found[0]);
        tow_ranges_overlapping(&index, space, start, end, count_range, &found[1]);
        tow_ranges_each(&index, count_range, &found[2]);
        assert_memory_equal(found, wanted, sizeof(found));
    }
}

static void loading_the_range_index_in_order_gives_the_tree_that_inserting_does(void **state)
{
    static struct tow_range ranges[500], inserted[TOW_COUNT(ranges)];
    for (size_t count = 0; count <= TOW_COUNT(ranges); count += 1 + count / 4) {
        struct tow_ranges index = {0}, loaded = {0};
        for (size_t i = 0; i < count; i++) {
            uint64_t start = i % 100 * 10 + random_below(10);
            ranges[i] = (struct tow_range){i / 100, start, start + 1 + random_below(200)};
            tow_ranges_insert(&index, &ranges[i]);
        }
        memcpy(inserted, ranges, sizeof(ranges));
        for (size_t i = 0; i < count; i++) {
            ranges[i] = (struct tow_range){ranges[i].space, ranges[i].start, ranges[i].end};
            tow_ranges_load(&loaded, &ranges[i]);
        }
        tow_ranges_end_load(&loaded);
        assert_ptr_equal(loaded.root, index.root);
        assert_memory_equal(ranges, inserted, sizeof(ranges));
    }
}

static void runs_give_back_the_blocks_that_were_added(void **state)
{
    enum {
        COUNT = 4000
    };
    static tow_block blocks[COUNT];
    struct tow_runs *runs = tow_runs_create();
    uint64_t step = 0;
    for (size_t i = 0; i < COUNT; i++) {
        blocks[i] = i ? blocks[i - 1] : (tow_block){UINT64_MAX - 100, 8, 0};
        step = random_below(4) ? step : random_below(41) - 20;
        blocks[i].address += step;
        blocks[i].length += random_below(20) == 0;
        blocks[i].device += random_below(20) == 0;
    }
    for (size_t i = 0, some; i < COUNT; i += some) {
        some = tow_min(1 + random_below(20), COUNT - i);
        assert_ok(tow_runs_add(runs, &blocks[i], some));
    }
    assert_in_range(runs->count, 100, COUNT - 100);
    for (size_t i = 0, hint = 0; i < 3 * (size_t)COUNT; i++) {
        uint32_t index = (uint32_t)(i < COUNT ? i : random_below(COUNT));
        tow_block block = tow_runs_block(runs, index, &hint);
        assert_memory_equal(&block, &blocks[index], sizeof(block));
    }
    tow_ref_put(&runs->ref);
}

static void regular_blocks_become_one_run(void **state)
{
    struct tow_runs *runs = tow_runs_create();
    for (uint64_t i = 0; i < 100000; i++)
        assert_ok(tow_runs_add(runs, &(tow_block){4096 + i * 96, 64, 1}, 1));
    assert_int_equal(runs->count, 1);
    assert_in_range(runs->capacity, 1, 8);
    tow_ref_put(&runs->ref);
}

static void sizes_are_read_as_people_type_them(void **state)
{
    const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"4096", 4096},          {"32K", 32 * KIB},  {"32k", 32 * KIB},
                {" 32 KiB\n", 32 * KIB}, {"32KB", 32 * KIB}, {"1.5 GiB", 1536 * MIB},
                {"1_000", 1000},         {"8 bytes", 8},     {".5M", MIB / 2}};
    const char *bad[] = {
        "",          "K",    "-1", "1.5", "32 Q", "32 K B", "1e3", "0x10", "99999999999999999999",
        "17000000T", "1.2.3"};
    uint64_t bytes;
    for (size_t i = 0; i < TOW_COUNT(good); i++) {
        assert_ok(tow_parse_size(good[i].text, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < TOW_COUNT(bad); i++)
        assert_fails(tow_parse_size(bad[i], &bytes), TOW_ERR_INVALID, bad[i]);
}

static void durations_and_booleans_are_too(void **state)
{
    uint64_t ns;
    bool value;
    const char *half_minutes[] = {"30000", "30000ms", "30 s", "0.5 min", "30 Seconds"};
    for (size_t i = 0; i < TOW_COUNT(half_minutes); i++) {
        assert_ok(tow_parse_duration(half_minutes[i], &ns));
        assert_int_equal(ns, 30000 * TOW_MS);
    }
    const char *truths[] = {"True", "no", " YES ", "0", "on", "Off"};
    for (size_t i = 0; i < TOW_COUNT(truths); i++) {
        assert_ok(tow_parse_bool(truths[i], &value));
        assert_int_equal(value, i % 2 == 0);
    }
    assert_fails(tow_parse_bool("maybe", &value), TOW_ERR_INVALID, "maybe");
}

static void hosts_are_split_from_ports(void **state)
{
    const struct {
        const char *text, *host;
        uint16_t port;
    } good[] = {{"a.example", "a.example", 7}, {"127.0.0.1:80", "127.0.0.1", 80}, {"::1", "::1", 7},
                {"[::1]", "::1", 7},           {" [::1]:2379 ", "::1", 2379},     {":9", "", 9}};
    const char *bad[] = {"[::1", "[::1]x", "host:", "host:65536", "host:http"};
    char host[32];
    for (size_t i = 0; i < TOW_COUNT(good); i++) {
        uint16_t port = 7;
        assert_ok(tow_parse_host(good[i].text, host, sizeof(host), &port));
        assert_string_equal(host, good[i].host);
        assert_int_equal(port, good[i].port);
    }
    for (size_t i = 0; i < TOW_COUNT(bad); i++)
        assert_fails(tow_parse_host(bad[i], host, sizeof(host), &(uint16_t){0}), TOW_ERR_INVALID,
                     bad[i]);
}

static void keep_line(void *kept, tow_log_level level, const char *line)
{
    strncpy(kept, line, 63);
}

static void a_log_line_stays_one_line(void **state)
{
    char kept[64] = "";
    tow_log_set_handler(keep_line, kept);
    assert_ok(tow_log_set_level("WARNING"));
    tow_log(TOW_LOG_WARN, "%s", "a\nb\033[0m%n");
    tow_log(TOW_LOG_INFO, "too quiet");
    tow_log_set_handler(NULL, NULL);
    assert_string_equal(kept, "a\\x0ab\\x1b[0m%n");
}

static void a_cost_follows_measurements_and_shrugs_off_one_stall(void **state)
{
    const struct tow_route route = {.latency_ns = 1000, .bytes_per_ns = 1};
    const struct tow_plan plan = {.blocks = 1, .bytes = 9000};
    struct tow_cost cost = {0};
    double margin;
    assert_int_equal(tow_cost_estimate(&cost, &route, &plan, &margin), 10000);
    tow_cost_record(&cost, &route, &plan, 5e6); /* connecting */
    for (int i = 0; i < 30; i++)
        tow_cost_record(&cost, &route, &plan, i % 2 ? 29000 : 31000);
    assert_in_range(tow_cost_estimate(&cost, &route, &plan, &margin), 29500, 30500);
    assert_in_range(margin, 1000, 5000);
    tow_cost_record(&cost, &route, &plan, 1e9);
    assert_in_range(tow_cost_estimate(&cost, &route, &plan, &margin), 31000, 60000);
}

/* Each way takes this long for 128 KiB. Returns the share of the bytes that took the second. */
static double race(struct tow_contest *contest, uint64_t *now, uint64_t first_ns,
                   uint64_t second_ns)
{
    unsigned second = 0, steps = 8000;
    for (unsigned i = 0; i < steps; i++) {
        second += contest->choice;
        *now += (contest->choice ? second_ns : first_ns) + (i % 1000 ? 0 : 50 * TOW_MS);
        tow_contest_note(contest, 128 * KIB, *now);
    }
    return (double)second / steps;
}

static void a_contest_follows_the_faster_way_through_pauses(void **state)
{
    struct tow_contest contest = {0};
    uint64_t now = TOW_MS;
    assert_true(race(&contest, &now, 15000, 19000) < 0.1);
    assert_true(race(&contest, &now, 33000, 19000) > 0.9);
    assert_true(race(&contest, &now, 15000, 19000) < 0.16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_range_index_matches_a_linear_search),
        cmocka_unit_test(loading_the_range_index_in_order_gives_the_tree_that_inserting_does),
        cmocka_unit_test(runs_give_back_the_blocks_that_were_added),
        cmocka_unit_test(regular_blocks_become_one_run),
        cmocka_unit_test(sizes_are_read_as_people_type_them),
        cmocka_unit_test(durations_and_booleans_are_too),
        cmocka_unit_test(hosts_are_split_from_ports),
        cmocka_unit_test(a_log_line_stays_one_line),
        cmocka_unit_test(a_contest_follows_the_faster_way_through_pauses),
        cmocka_unit_test(a_cost_follows_measurements_and_shrugs_off_one_stall),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
