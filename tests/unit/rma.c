/* How a rail's ops wait for leases and start again, with no RDMA library. */
#include "support/check.h"

#include "engines/rma/backlog.h"
#include "engines/rma/grants.h"
#include "engines/rma/pairing.h"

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

static const uint32_t all_nics[] = {UINT32_MAX, UINT32_MAX};

/* Gives each side RDMA ports without IP addresses. */
static struct tow_rma_pairing pairing_of(unsigned local, unsigned remote)
{
    struct tow_rma_pairing pairing = {.counts = {local, remote}};
    for (unsigned i = 0; i < TOW_RMA_NICS_MAX; i++)
        pairing.places[0][i].is_rdma = pairing.places[1][i].is_rdma = true;
    return pairing;
}

/* Adds all the pairs that are wanted, and checks them. Each is written as its two numbers. */
static void assert_adds(struct tow_rma_pairing *pairing, const uint32_t *sets, bool uses_all,
                        const char *expected)
{
    char added[3 * TOW_RMA_NICS_MAX + 1] = "";
    for (struct tow_rma_pair pair; tow_rma_pairing_next(pairing, sets, uses_all, &pair);) {
        assert_true(pairing->pair_count < TOW_RMA_NICS_MAX);
        pairing->pairs[pairing->pair_count++] = pair;
        snprintf(added + strlen(added), 4, "%s%c%c", *added ? " " : "", (char)('0' + pair.nics[0]),
                 (char)('0' + pair.nics[1]));
    }
    assert_string_equal(added, expected);
}

static void nics_pair_by_position_and_each_gets_a_link(void **state)
{
    struct tow_rma_pairing even = pairing_of(4, 4), uneven = pairing_of(4, 2);
    assert_adds(&even, all_nics, true, "00 11 22 33");
    assert_adds(&uneven, all_nics, true, "00 11 30 21");
}

static void a_common_subnet_comes_first_and_no_pair_lacks_a_route(void **state)
{
    struct tow_rma_pairing pairing = pairing_of(3, 3);
    for (uint8_t i = 0; i < 3; i++) {
        pairing.places[0][i] = (struct tow_rma_place){true, 4, 24, 16, {10, 0, i, 1}};
        pairing.places[1][i] = (struct tow_rma_place){true, 4, 24, 16, {10, 0, !i, 2}};
    }
    pairing.places[1][2].ip[1] = 1;
    assert_adds(&pairing, all_nics, true, "01 10 20");
}

static void only_nics_whose_links_do_not_answer_are_paired_anew(void **state)
{
    struct tow_rma_pairing pairing = pairing_of(3, 3);
    assert_adds(&pairing, all_nics, true, "00 11 22");
    pairing.pairs[1].is_in_vain = true;
    assert_adds(&pairing, all_nics, false, "");
    pairing.pairs[2].is_in_vain = true;
    assert_adds(&pairing, all_nics, false, "12 21");
}

static void the_nics_beside_two_gpus_get_links_of_their_own(void **state)
{
    struct tow_rma_pairing pairing = pairing_of(4, 4);
    assert_adds(&pairing, all_nics, true, "00 11 22 33");
    assert_adds(&pairing, (uint32_t[]){1, UINT32_MAX}, false, "");
    assert_adds(&pairing, (uint32_t[]){3, 3}, false, "");
    assert_adds(&pairing, (uint32_t[]){1, 8}, false, "03");
    assert_adds(&pairing, (uint32_t[]){12, 3}, false, "30 21");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_transfer_that_waits_for_a_lease_keeps_its_place_and_holds_up_no_other),
        cmocka_unit_test(on_a_new_connection_notifications_keep_their_order_and_transfers_rewind),
        cmocka_unit_test(a_held_fence_refuses_only_the_transfers_that_waited_for_that_ask),
        cmocka_unit_test(nics_pair_by_position_and_each_gets_a_link),
        cmocka_unit_test(a_common_subnet_comes_first_and_no_pair_lacks_a_route),
        cmocka_unit_test(only_nics_whose_links_do_not_answer_are_paired_anew),
        cmocka_unit_test(the_nics_beside_two_gpus_get_links_of_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
