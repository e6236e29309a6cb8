/* What differs by CPU: the copy kernels and the checksum. It links nothing from tests/support, so
 * that scripts/cross.sh can build it alone. */
#include "support/check.h"

#include "base/codec.h"
#include "base/crc.h"

enum {
    SIZE = 65536
};

static _Alignas(64) char from[SIZE], to[SIZE], model[SIZE];

static size_t below(size_t bound)
{
    static uint64_t state;
    state = state * UINT64_C(6364136223846793005) + 1442695040888963407;
    return (state >> 33) % bound;
}

static int fill(void **state)
{
    for (size_t i = 0; i < SIZE; i++)
        from[i] = (char)below(256);
    return 0;
}

static void every_copy_kernel_matches_memcpy_at_every_alignment(void **state)
{
    assert_non_null(tow_copy_kernels()->name);
    for (const struct tow_copy_kernel *kernel = tow_copy_kernels(); kernel->name; kernel++) {
        print_message("%s\n", kernel->name);
        for (int round = 0; round < 3000; round++) {
            struct tow_move moves[20];
            size_t count = below(round % 2 ? 21 : 6), at = 0;
            for (size_t i = 0; i < count; i++) {
                size_t size = below(round % 2 ? 400 : 12000), source = below(SIZE - size);
                at += below(2) ? 0 : below(70);
                moves[i] = (struct tow_move){to + at, from + source, size};
                memcpy(model + at, from + source, size);
                at += size;
            }
            tow_copy_with(kernel, moves, count, round % 5 != 0);
            assert_true(memcmp(to, model, SIZE) == 0);
        }
    }
}

/* Rows of one size have a loop of their own, which joins destinations that touch. */
static void every_copy_kernel_moves_rows_and_nothing_between_them(void **state)
{
    for (const struct tow_copy_kernel *kernel = tow_copy_kernels(); kernel->name; kernel++) {
        for (int round = 0; round < 2000; round++) {
            struct tow_move moves[28];
            size_t count = below(29), size = 100 + below(round % 2 ? 200 : 2100), at = below(64);
            size -= round % 3 ? 0 : size % 64;
            for (size_t i = 0; i < count; i++) {
                size_t source = below(SIZE - size);
                at += below(4) ? 0 : below(70);
                moves[i] = (struct tow_move){to + at, from + source, size};
                memcpy(model + at, from + source, size);
                at += size;
            }
            tow_copy_with(kernel, moves, count, round % 5 != 0);
            assert_true(memcmp(to, model, SIZE) == 0);
        }
    }
}

static void strided_copies_match_memcpy(void **state)
{
    for (int round = 0; round < 3000; round++) {
        size_t size = 1 + below(round % 3 == 0 ? 8 : round % 3 == 1 ? 300 : TOW_ROW_BYTES);
        struct tow_strided_move rows = {{to + below(64), from + below(64), size},
                                        1 + below(28),
                                        size + (below(2) ? 0 : below(200)),
                                        below(size + 200)};
        for (size_t i = 0; i < rows.count; i++)
            memcpy(model + (rows.first.to - to) + i * rows.to_stride,
                   rows.first.from + i * rows.from_stride, size);
        tow_copy_strided(&rows, round % 5 != 0);
        assert_true(memcmp(to, model, SIZE) == 0);
    }
}

static void the_checksum_is_crc32c(void **state)
{
    assert_int_equal(tow_crc32c(tow_crc32c(0, "1234", 4), "56789", 5), 0xe3069283);
    for (int round = 0; round < 60; round++) {
        size_t size = below(round % 2 ? 100 : SIZE - 8), start = below(8);
        uint32_t crc = UINT32_MAX;
        for (size_t bit = 0; bit < 8 * size; bit++) {
            crc ^= bit % 8 ? 0 : (uint8_t)from[start + bit / 8];
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
        }
        assert_int_equal(tow_crc32c(0, from + start, size), ~crc);
    }
}

/* The sum is of the moved bytes, or of others. */
static void check_summed_move(uint32_t (*moving)(uint32_t, const struct tow_summed_move *))
{
    static char stored[3 * 4096];
    size_t size = below(below(2) ? 600 : 8192), start = 1 + below(128);
    struct tow_summed_move job = {{stored + start, from + below(128), size},
                                  below(2) ? stored + start : from + below(4096),
                                  below(2) ? from : NULL,
                                  below(2)};
    memset(stored, 0, sizeof(stored));
    uint32_t expected = (uint32_t)below(1 << 30), crc = moving(expected, &job);
    tow_copy_fence();
    assert_memory_equal(job.move.to, job.move.from, size);
    assert_true(stored[start - 1] == 0 && stored[start + size] == 0);
    for (size_t i = 0; i < size; i++)
        expected = tow_crc32c(expected, job.summed + i, 1);
    assert_int_equal(crc, expected);
}

static void a_summed_move_is_a_copy_and_a_crc32c(void **state)
{
    for (int round = 0; round < 2000; round++)
        check_summed_move(round % 2 ? tow_crc32c_moving : tow_crc32c_moving_narrow);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_copy_kernel_matches_memcpy_at_every_alignment),
        cmocka_unit_test(every_copy_kernel_moves_rows_and_nothing_between_them),
        cmocka_unit_test(strided_copies_match_memcpy),
        cmocka_unit_test(the_checksum_is_crc32c),
        cmocka_unit_test(a_summed_move_is_a_copy_and_a_crc32c),
    };
    return cmocka_run_group_tests(tests, fill, NULL) != 0;
}
