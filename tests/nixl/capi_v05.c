/* A program written for the 0.5.0 header. capi.c covers what the two headers share. */
#include "nixl/expect.h"

#include "nixl_capi_v05.h"

static void sorted_lists_pair_blocks_in_order(void **state)
{
    static char bytes[] = "aabbcc------";
    nixl_capi_agent_t agent;
    nixl_capi_mem_list_t mems;
    nixl_capi_params_t params;
    nixl_capi_backend_t backend;
    nixl_capi_reg_dlist_t regions;
    nixl_capi_xfer_dlist_t local, remote;
    nixl_capi_xfer_dlist_handle_t handle;
    nixl_capi_xfer_req_t request;
    size_t count;
    OK(nixl_capi_create_agent("old", &agent));
    OK(nixl_capi_get_plugin_params(agent, "UCX", &mems, &params));
    OK(nixl_capi_create_backend(agent, "UCX", params, &backend));
    OK(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_DRAM, &regions, false));
    OK(nixl_capi_reg_dlist_add_desc(regions, (uintptr_t)bytes, sizeof(bytes), 0));
    assert_gives(nixl_capi_reg_dlist_len(regions, &count), count, 1);
    OK(nixl_capi_register_mem(agent, regions, NULL));

    OK(nixl_capi_create_xfer_dlist(NIXL_CAPI_MEM_DRAM, &local, true));
    OK(nixl_capi_create_xfer_dlist(NIXL_CAPI_MEM_DRAM, &remote, false));
    for (uintptr_t i = 0; i < 3; i++) {
        OK(nixl_capi_xfer_dlist_add_desc(local, (uintptr_t)bytes + 4 - 2 * i, 2, 0));
        OK(nixl_capi_xfer_dlist_add_desc(remote, (uintptr_t)bytes + 10 - 2 * i, 2, 0));
    }
    OK(nixl_capi_create_xfer_dlist_handle(&handle));
    FAILS(nixl_capi_agent_prep_xfer_dlist(agent, "nobody", remote, handle, NULL));
    OK(nixl_capi_agent_prep_xfer_dlist(agent, "", local, handle, NULL));
    OK(nixl_capi_agent_prep_xfer_dlist(agent, "old", remote, handle, NULL));
    OK(nixl_capi_destroy_xfer_dlist_handle(handle));
    OK(nixl_capi_agent_make_xfer_req(agent, NIXL_CAPI_XFER_OP_WRITE, local, remote, "old", &request,
                                     NULL));
    OK(finish(agent, request, nixl_capi_post_xfer_req(agent, request, NULL)));
    assert_string_equal(bytes, "aabbccccbbaa");

    OK(nixl_capi_release_xfer_req(agent, request));
    OK(nixl_capi_destroy_xfer_req(request));
    OK(nixl_capi_destroy_xfer_dlist(local));
    OK(nixl_capi_destroy_xfer_dlist(remote));
    OK(nixl_capi_destroy_reg_dlist(regions));
    OK(nixl_capi_destroy_backend(backend));
    OK(nixl_capi_destroy_mem_list(mems));
    OK(nixl_capi_destroy_params(params));
    OK(nixl_capi_destroy_agent(agent));
}

static void order_and_overlaps_match_a_search_of_all_pairs(void **state)
{
    for (int round = 0; round < 2000; round++) {
        nixl_capi_xfer_dlist_t xfer;
        nixl_capi_reg_dlist_t reg;
        tow_block blocks[6];
        size_t count = random_below(7);
        bool marked = random_below(3) == 0, overlaps = false, ordered = count > 0, flag;
        OK(nixl_capi_create_xfer_dlist(NIXL_CAPI_MEM_DRAM, &xfer, marked));
        OK(nixl_capi_create_reg_dlist(NIXL_CAPI_MEM_FILE, &reg, marked));
        for (tow_block *b = blocks; b < blocks + count; b++) {
            *b = (tow_block){random_below(40), 1 + random_below(9), random_below(2)};
            OK(nixl_capi_xfer_dlist_add_desc(xfer, b->address, b->length, b->device));
            OK(nixl_capi_reg_dlist_add_desc(reg, b->address, b->length, b->device));
            for (const tow_block *a = blocks; a < b; a++) {
                overlaps |= a->device == b->device && a->address < b->address + b->length &&
                            b->address < a->address + a->length;
                ordered &= marked || (a->device * 100 + a->address) * 100 + a->length <=
                                         (b->device * 100 + b->address) * 100 + b->length;
            }
        }
        assert_gives(nixl_capi_xfer_dlist_has_overlaps(xfer, &flag), flag, overlaps);
        assert_gives(nixl_capi_reg_dlist_has_overlaps(reg, &flag), flag, overlaps);
        assert_gives(nixl_capi_xfer_dlist_is_sorted(xfer, &flag), flag, marked);
        assert_gives(nixl_capi_xfer_dlist_verify_sorted(xfer, &flag), flag, ordered);
        assert_gives(nixl_capi_reg_dlist_verify_sorted(reg, &flag), flag, ordered);
        assert_gives(nixl_capi_reg_dlist_is_sorted(reg, &flag), flag, count ? ordered : marked);
        OK(nixl_capi_destroy_xfer_dlist(xfer));
        OK(nixl_capi_destroy_reg_dlist(reg));
    }
}

/* Anything quadratic would run into the test's time limit. */
static void a_million_descending_blocks_are_sorted_and_checked(void **state)
{
    nixl_capi_xfer_dlist_t list;
    bool flag;
    OK(nixl_capi_create_xfer_dlist(NIXL_CAPI_MEM_DRAM, &list, true));
    for (uintptr_t i = 1000000; i; i--)
        OK(nixl_capi_xfer_dlist_add_desc(list, i * 8, 8, 0));
    assert_gives(nixl_capi_xfer_dlist_verify_sorted(list, &flag), flag, true);
    assert_gives(nixl_capi_xfer_dlist_has_overlaps(list, &flag), flag, false);
    OK(nixl_capi_destroy_xfer_dlist(list));
}

int main(void)
{
    setenv("TOW_BIND", "127.0.0.1", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sorted_lists_pair_blocks_in_order),
        cmocka_unit_test(order_and_overlaps_match_a_search_of_all_pairs),
        cmocka_unit_test(a_million_descending_blocks_are_sorted_and_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
