/* Slices of a prepared list, against the indices that they stand for. */
#include "support/check.h"

enum {
    REGIONS = 5,
    WORDS = 40, /* in each */
    BLOCKS = 100
};

static uint64_t source[REGIONS][WORDS], copy[BLOCKS], model[BLOCKS];
static tow_agent *agent;
static tow_prepared *destination;

/* Strides of any length, in any of the regions. Each word of `source` holds its own address. */
static tow_prepared *prepare_at_random(void)
{
    tow_list *list = NULL;
    tow_prepared *prepared = NULL;
    assert_ok(tow_list_create(TOW_MEM_HOST, &list));
    for (size_t done = 0, count; done < BLOCKS; done += count) {
        uint64_t *first = &source[random_below(REGIONS)][random_below(10)], step = random_below(3);
        count = 1 + random_below(BLOCKS - done < 15 ? BLOCKS - done : 15);
        list_add_stride(list, (uintptr_t)first, 8, 8 * step, count);
        for (size_t i = 0; i < count; i++)
            model[done + i] = first[i * step] = (uintptr_t)&first[i * step];
    }
    assert_ok(tow_prepare(agent, NULL, list, &prepared));
    tow_list_destroy(list);
    return prepared;
}

static void a_slice_has_its_blocks_and_only_their_regions(void **state)
{
    for (int round = 0; round < 500; round++) {
        tow_prepared *whole = prepare_at_random(), *slice = NULL;
        size_t first = random_below(BLOCKS), step = 1 + random_below(1 + random_below(30));
        size_t count = random_below((BLOCKS - 1 - first) / step + 2);
        assert_ok(tow_prepared_slice(whole, first, count, step, &slice));
        tow_prepared_release(whole);
        assert_int_equal(tow_prepared_count(slice), count);
        tow_request *request = NULL;
        assert_ok(tow_request_select(TOW_READ, destination, NULL, slice, NULL, count, 0, &request));
        assert_true(tow_request_post(request) >= 0);
        assert_ok(tow_request_wait(request, PATIENCE_MS));
        tow_request_release(request);

        unsigned used = 0, listed = 0;
        for (size_t i = 0; i < count; i++) {
            assert_int_equal(copy[i], model[first + i * step]);
            used |= 1u << (copy[i] - (uintptr_t)source) / sizeof(*source);
        }
        tow_list *regions = NULL;
        assert_ok(tow_prepared_regions(slice, &regions));
        for (size_t i = 0; i < tow_list_count(regions); i++) {
            tow_block region;
            assert_ok(tow_list_get(regions, i, 1, &region));
            assert_int_equal(region.length, sizeof(*source));
            listed ^= 1u << (region.address - (uintptr_t)source) / sizeof(*source);
        }
        assert_int_equal(listed, used);
        tow_list_destroy(regions);
        tow_prepared_release(slice);
    }
}

static void a_slice_past_the_end_is_refused(void **state)
{
    const size_t cases[][3] = {{BLOCKS, 1, 1}, {1, BLOCKS, 1}, {0, 2, SIZE_MAX}, {0, 1, 0}};
    tow_prepared *slice = NULL;
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
        assert_fails(tow_prepared_slice(destination, cases[i][0], cases[i][1], cases[i][2], &slice),
                     TOW_ERR_INVALID, "a list of 100 blocks");
}

/* The empty block follows one of a region that is read-only, and later gone. */
static void an_empty_block_does_not_depend_on_its_neighbour(void **state)
{
    static uint64_t neighbour[2];
    uint64_t *from = &source[0][0], *to = &source[1][0];
    tow_list *lists[2];
    tow_prepared *sides[2];
    assert_ok(tow_register(agent, neighbour, sizeof(neighbour), TOW_REGISTER_READ_ONLY));
    for (int i = 0; i < 2; i++) {
        lists[i] = list_of((uintptr_t)neighbour, 8, 0, 1);
        assert_ok(tow_list_add(lists[i], 0, 0, 0));
        assert_ok(tow_list_add(lists[i], (uintptr_t)(i ? to : from), 8, 0));
        assert_ok(tow_prepare(agent, NULL, lists[i], &sides[i]));
    }
    const uint32_t picks[] = {1, 2};
    for (uint64_t round = 1; round <= 2; round++) {
        tow_request *request = NULL;
        *from = round;
        assert_ok(tow_request_select(TOW_WRITE, sides[0], picks, sides[1], picks, 2, 0, &request));
        if (round == 2)
            assert_ok(tow_deregister(agent, neighbour, sizeof(neighbour)));
        assert_true(tow_request_post(request) >= 0);
        assert_ok(tow_request_wait(request, PATIENCE_MS));
        assert_int_equal(*to, round);
        tow_request_release(request);
    }
    for (int i = 0; i < 2; i++) {
        tow_prepared_release(sides[i]);
        tow_list_destroy(lists[i]);
    }
}

static int set_up(void **state)
{
    tow_list *list = list_of((uintptr_t)copy, 8, 8, BLOCKS);
    assert_ok(tow_agent_create("a", NULL, &agent));
    assert_ok(tow_register(agent, copy, sizeof(copy), 0));
    for (size_t i = 0; i < REGIONS; i++)
        assert_ok(tow_register(agent, source[i], sizeof(*source), 0));
    assert_ok(tow_prepare(agent, NULL, list, &destination));
    tow_list_destroy(list);
    return 0;
}

static int tear_down(void **state)
{
    tow_prepared_release(destination);
    return tow_agent_destroy(agent);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slice_has_its_blocks_and_only_their_regions),
        cmocka_unit_test(a_slice_past_the_end_is_refused),
        cmocka_unit_test(an_empty_block_does_not_depend_on_its_neighbour),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down) != 0;
}
