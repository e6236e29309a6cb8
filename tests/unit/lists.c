/* Editing and serialising lists, against a plain array. */
#include "support/check.h"

struct entry {
    tow_block block;
    uint64_t note; /* the metadata is its first (note % 9) bytes */
};

static void assert_same(const tow_list *list, const struct entry *model, size_t count, bool notes)
{
    assert_int_equal(tow_list_count(list), count);
    for (size_t i = 0; i < count; i++) {
        tow_block block;
        tow_bytes metadata;
        assert_ok(tow_list_get(list, i, 1, &block));
        assert_memory_equal(&block, &model[i].block, sizeof(block));
        assert_ok(tow_list_get_metadata(list, i, &metadata));
        assert_int_equal(metadata.size, notes ? model[i].note % 9 : 0);
        assert_true(!metadata.data || memcmp(metadata.data, &model[i].note, metadata.size) == 0);
        tow_bytes_free(&metadata);
    }
}

static void assert_survives_serialising(const tow_list *list, const struct entry *model,
                                        size_t count, tow_list_form form)
{
    tow_bytes bytes;
    tow_list *back;
    assert_ok(tow_list_serialize(list, form, &bytes));
    assert_fails(tow_list_deserialize(bytes.data, random_below(bytes.size), form, &back),
                 TOW_ERR_BAD_DATA, "too few");
    assert_ok(tow_list_deserialize(bytes.data, bytes.size, form, &back));
    assert_int_equal(tow_list_type(back), TOW_MEM_FILE);
    assert_same(back, model, count, form == TOW_LIST_REGISTRATION);
    tow_list_destroy(back);
    tow_bytes_free(&bytes);
}

static size_t edit(tow_list *list, struct entry *model, size_t count)
{
    struct entry fresh = {{count * 16 + random_below(8) / 7, 8, 0},
                          random_below(2) * random_below(UINT64_MAX)};
    size_t at = random_below(count + 1), choice = random_below(10);
    if (choice == 0) {
        at = random_below(count + 4);
        assert_ok(tow_list_resize(list, at));
        memset(model + count, 0, 4 * sizeof(*model));
        return at;
    }
    if (choice == 1 && at < count) {
        assert_ok(tow_list_remove(list, at));
        memmove(model + at, model + at + 1, (count - at) * sizeof(*model));
        return count - 1;
    }
    if (choice == 2 && at < count) {
        assert_ok(tow_list_set(list, at, &fresh.block, &fresh.note, fresh.note % 9));
        model[at] = fresh;
        return count;
    }
    assert_ok(tow_list_add_described(list, &fresh.block, &fresh.note, fresh.note % 9));
    model[count] = fresh;
    return count + 1;
}

static void edits_match_an_array_and_leave_copies_alone(void **state)
{
    static struct entry model[1000], before[1000];
    tow_list *list, *copy;
    assert_ok(tow_list_create(TOW_MEM_FILE, &list));
    for (size_t round = 0, count = 0; round < 3000; round++) {
        size_t count_before = count;
        memcpy(before, model, sizeof(model));
        assert_ok(tow_list_copy(list, round % 2, &copy));
        count = edit(list, model, count);
        assert_same(list, model, count, true);
        assert_same(copy, before, count_before, round % 2);
        tow_list_destroy(copy);
        assert_survives_serialising(list, model, count, round % 3);
    }
    tow_list_destroy(list);
}

static void sorting_takes_the_metadata_along(void **state)
{
    const struct entry sorted[] = {{{9, 1, 0}, 1}, {{9, 1, 0}, 2}, {{9, 2, 0}, 0}, {{1, 1, 1}, 3}};
    const size_t order[] = {3, 0, 1, 2};
    tow_list *list;
    assert_ok(tow_list_create(TOW_MEM_FILE, &list));
    for (const size_t *i = order; i < order + 4; i++)
        assert_ok(
            tow_list_add_described(list, &sorted[*i].block, &sorted[*i].note, sorted[*i].note));
    assert_false(tow_list_is_sorted(list));
    assert_ok(tow_list_sort(list));
    assert_same(list, sorted, 4, true);
    tow_list_destroy(list);
}

static void the_stored_form_is_fixed_and_checked(void **state)
{
    uint8_t bytes[] = "\3\0\0\0"
                      "\1\0\0\0\0\0\0\0"
                      "\x10\0\0\0\0\0\0\0"
                      "\x20\0\0\0\0\0\0\0"
                      "\7\0\0\0\0\0\0\0"
                      "\1\0\0\0\0\0\0\0"
                      "\1";
    size_t size = sizeof(bytes) - 1;
    tow_list *list;
    assert_ok(tow_list_deserialize(bytes, size, TOW_LIST_REGISTRATION, &list));
    assert_int_equal(tow_list_type(list), TOW_MEM_OBJECT);
    assert_same(list, &(struct entry){{0x10, 0x20, 7}, 1}, 1, true);
    tow_list_destroy(list);
    assert_fails(tow_list_deserialize(bytes, size, TOW_LIST_TRANSFER, &list), TOW_ERR_BAD_DATA,
                 "too many");
    bytes[11] = 0x7f;
    assert_fails(tow_list_deserialize(bytes, size, TOW_LIST_REGISTRATION, &list), TOW_ERR_BAD_DATA,
                 "too few");
    bytes[0] = 5;
    assert_fails(tow_list_deserialize(bytes, size, TOW_LIST_REGISTRATION, &list), TOW_ERR_BAD_DATA,
                 "type 5");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(edits_match_an_array_and_leave_copies_alone),
        cmocka_unit_test(sorting_takes_the_metadata_along),
        cmocka_unit_test(the_stored_form_is_fixed_and_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
