/* How a rail's ops wait for leases and start again, with no RDMA library. */
#include "support/check.h"

#include "engines/rma/backlog.h"
#include "engines/rma/grants.h"

static const struct tow_plan plan = {.blocks = 10};

static void add(struct tow_rma_backlog *backlog, struct tow_op *op)
{
    tow_chain_init(&op->node);
    assert_true(tow_rma_backlog_add(backlog, op));
}

static void a_transfer_that_waits_for_a_lease_keeps_its_place_and_holds_up_no_other(void **state)
{
    struct tow_rma_backlog backlog = {0};
    struct tow_op waiting = {.plan = &plan}, other = {.plan = &plan};
    tow_rma_backlog_init(&backlog);
    add(&backlog, &waiting);
    waiting.cursor.block = 4;
    tow_rma_backlog_issue(&backlog, &waiting, true);
    add(&backlog, &other);
    tow_rma_backlog_park(&backlog, &waiting);
    tow_rma_backlog_return(&backlog, &waiting, false);
    assert_null(tow_rma_backlog_pop(&backlog));
    assert_ptr_equal(tow_rma_backlog_next(&backlog.transfers, TOW_ALL_RANKS), &other);
    tow_rma_backlog_issue(&backlog, &other, false);
    assert_null(tow_rma_backlog_next(&backlog.transfers, TOW_ALL_RANKS));
    tow_rma_backlog_resume(&backlog);
    assert_ptr_equal(tow_rma_backlog_next(&backlog.transfers, TOW_ALL_RANKS), &waiting);
    assert_int_equal(waiting.cursor.block, 4);
}

static void on_a_new_connection_notifications_keep_their_order_and_transfers_rewind(void **state)
{
    struct tow_rma_backlog backlog = {0};
    struct tow_op notes[3] = {0}, transfer = {.plan = &plan, .cursor.block = 4};
    tow_rma_backlog_init(&backlog);
    add(&backlog, &transfer);
    for (size_t i = 0; i < 3; i++)
        add(&backlog, &notes[i]);
    for (size_t i = 0; i < 2; i++) {
        tow_rma_backlog_issue(&backlog, &notes[i], false);
        tow_rma_backlog_return(&backlog, &notes[i], true);
    }
    tow_rma_backlog_restart(&backlog, &(struct tow_fault){0}, TOW_RETRY_NEVER);
    assert_null(tow_rma_backlog_pop(&backlog));
    assert_int_equal(transfer.cursor.block, 0);
    for (size_t i = 0; i < 3; i++) {
        assert_ptr_equal(tow_rma_backlog_next(&backlog.notes, TOW_ALL_RANKS), &notes[i]);
        tow_rma_backlog_issue(&backlog, &notes[i], false);
    }
}

static void a_held_fence_refuses_only_the_transfers_that_waited_for_that_ask(void **state)
{
    const struct tow_rma_grant unasked = {0};
    const struct tow_region region = {0};
    const uint64_t age = 0;
    struct tow_op before = {0}, after = {0};
    struct tow_rma_grants grants;
    tow_rma_grants_init(&grants, NULL);
    assert_pending(tow_rma_grants_check(&grants, &unasked, &region, &before));
    grants.asks++;
    assert_pending(tow_rma_grants_check(&grants, &unasked, &region, &after));
    tow_rma_grants_answer(&grants, TOW_FENCE_HELD, tow_reader_of(&age, sizeof(age)));
    assert_fails(tow_rma_grants_check(&grants, &unasked, &region, &before), TOW_ERR_FENCED,
                 "fenced");
    assert_pending(tow_rma_grants_check(&grants, &unasked, &region, &after));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_transfer_that_waits_for_a_lease_keeps_its_place_and_holds_up_no_other),
        cmocka_unit_test(on_a_new_connection_notifications_keep_their_order_and_transfers_rewind),
        cmocka_unit_test(a_held_fence_refuses_only_the_transfers_that_waited_for_that_ask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
