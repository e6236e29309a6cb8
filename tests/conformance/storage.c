/* What only storage has. */
#include "conformance/suite.h"

static void a_failed_block_spoils_no_other(void **state)
{
    enum {
        COUNT = 30,
        SIZE = 12288,
        SHORT = 7
    };
    struct pair *pair = *state;
    tow_list *local = list_of((uintptr_t)pair->local, SIZE / 3, SIZE / 3, COUNT * 3);
    tow_list *remote = list_of(pair->remote, 0, 0, 0);
    for (uint64_t i = 0; i < COUNT; i++) {
        size_t size = i == SHORT ? SIZE / 2 : SIZE;
        assert_ok(remote_call(&pair->target, REMOTE_ALLOCATE, size, STORED, 0));
        uint64_t place = pair->target.value;
        assert_ok(remote_call(&pair->target, REMOTE_FILL, place, size, i + 1));
        assert_ok(remote_call(&pair->target, REMOTE_REGISTER, place, 0, 0));
        list_add_stride(remote, place, SIZE / 3, SIZE / 3, 3);
    }
    tow_request *request;
    tow_status results[COUNT * 3];
    assert_ok(tow_request_create(pair->agent, TOW_READ, local, NULL, remote, 0, &request));
    assert_fails(tow_request_results(request, 0, 1, results), TOW_ERR_NOT_POSTED, "not been");
    for (int round = 0; round < 2; round++) {
        place_fill(pair->local, 0, POOL);
        tow_status status = run(request);
        assert_true(status < 0);
        assert_ok(tow_request_results(request, 0, TOW_COUNT(results), results));
        for (size_t i = 0; i < TOW_COUNT(results); i++) {
            if (i != SHORT * 3)
                assert_int_equal(results[i], i / 3 == SHORT ? status : TOW_OK);
            if (results[i] == TOW_OK)
                assert_true(all_bytes_are(pair->local + i * SIZE / 3, SIZE / 3, (int)i / 3 + 1));
        }
    }
    assert_fails(tow_request_results(request, 1, TOW_COUNT(results), results), TOW_ERR_INVALID,
                 "90 pairs");
    tow_request_release(request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

static void no_block_of_a_cancelled_request_reads_as_done(void **state)
{
    tow_request *request = pair_endless(*state, TOW_READ, MIB);
    tow_status result = TOW_OK;
    assert_pending(tow_request_post(request));
    assert_pending(tow_request_wait(request, 20));
    assert_pending(tow_request_results(request, 0, 1, &result));
    assert_ok(tow_request_cancel(request));
    assert_ok(tow_request_results(request, 0, 1, &result));
    assert_int_equal(result, TOW_ERR_CANCELED);
    tow_request_release(request);
}

static void a_durable_write_is_done(void **state)
{
    struct pair *pair = *state;
    tow_list *local = list_of((uintptr_t)pair->local, POOL / 8, POOL / 8, 8);
    tow_list *remote = list_of(pair->remote, POOL / 8, POOL / 8, 8);
    tow_request *request;
    random_fill(pair->local, POOL);
    assert_ok(tow_request_create(pair->agent, TOW_WRITE, local, NULL, remote, TOW_REQUEST_DURABLE,
                                 &request));
    assert_ok(run(request));
    assert_memory_equal(remote_peek(&pair->target, pair->remote, POOL),
                        place_view(pair->local, POOL), POOL);
    tow_request_release(request);
    assert_fails(tow_request_create(pair->agent, TOW_WRITE, local, NULL, local, TOW_REQUEST_DURABLE,
                                    &request),
                 TOW_ERR_INVALID, "only a request to storage");
    assert_fails(tow_request_create(pair->agent, TOW_WRITE, remote, NULL, local, 0, &request),
                 TOW_ERR_INVALID, "remote side");
    tow_bytes blob;
    assert_fails(tow_metadata_export_partial(pair->agent, remote, 0, &blob), TOW_ERR_NO_ROUTE,
                 "storage");
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

/* Each request has every eighth run of 100 bytes, and some whole sectors between others' parts. */
static void requests_that_share_a_sector_leave_each_other_whole(void **state)
{
    enum {
        COUNT = 8,
        BLOCKS = 40
    };
    struct pair *pair = *state;
    for (size_t size = 100; size < 20000; size = size * 4 + 112) {
        tow_request *requests[COUNT];
        random_fill(pair->local, size * COUNT * BLOCKS);
        for (size_t i = 0; i < COUNT; i++) {
            tow_list *local =
                list_of((uintptr_t)pair->local + i * size, size, size * COUNT, BLOCKS);
            tow_list *remote = list_of(pair->remote + i * size, size, size * COUNT, BLOCKS);
            assert_ok(
                tow_request_create(pair->agent, TOW_WRITE, local, NULL, remote, 0, &requests[i]));
            tow_list_destroy(local);
            tow_list_destroy(remote);
        }
        for (size_t i = 0; i < COUNT; i++)
            assert_true(tow_request_post(requests[i]) >= 0);
        assert_ok(tow_request_wait_all(requests, COUNT, PATIENCE_MS, NULL));
        assert_memory_equal(remote_peek(&pair->target, pair->remote, size * COUNT * BLOCKS),
                            place_view(pair->local, size * COUNT * BLOCKS), size * COUNT * BLOCKS);
        for (size_t i = 0; i < COUNT; i++)
            tow_request_release(requests[i]);
    }
}

const struct suite_case storage_cases[] = {
    CASE(a_failed_block_spoils_no_other, STORAGE),
    CASE(no_block_of_a_cancelled_request_reads_as_done, STORAGE),
    CASE(a_durable_write_is_done, STORAGE),
    CASE(requests_that_share_a_sector_leave_each_other_whole, STORAGE | IN_PLACE),
    {{NULL}},
};
