/* Workers follow memory. It needs two NUMA nodes with a core each, as the guest of run.sh has. */
#include "support/check.h"

#include "base/os.h"
#include "base/placement.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

static char *pages[2];

static int place_pages(void **state)
{
    for (int node = 0; node < 2; node++) {
        pages[node] = pages_map(MIB);
        unsigned long nodes = 1ul << node;
        assert_int_equal(syscall(SYS_mbind, pages[node], MIB, MPOL_BIND, &nodes, 64, 0), 0);
        pages[node][0] = 1;
        assert_int_equal(tow_node_of_page(pages[node]), node);
    }
    return 0;
}

static void allow_cores(unsigned long cores)
{
    assert_int_equal(syscall(SYS_sched_setaffinity, 0, sizeof(cores), &cores), 0);
}

/* Starts on core 0, may use `cores`, and copies 64 MiB from the nodes in the bits of `pattern`. */
static int core_after(bool is_worker, unsigned long cores, unsigned pattern)
{
    allow_cores(1);
    allow_cores(cores);
    tow_is_worker = is_worker;
    for (int i = 0; i < 16; i++)
        tow_worker_follow_memory(pages[pattern >> i & 1], 4 * MIB);
    unsigned long left = 0;
    syscall(SYS_sched_getaffinity, 0, sizeof(left), &left);
    assert_int_equal(left, cores);
    return sched_getcpu();
}

static void a_worker_goes_to_the_node_of_its_memory_and_stays_free(void **state)
{
    assert_int_equal(core_after(true, 3, 0xffff), 1);
    assert_int_equal(core_after(true, 3, 0x00ff), 0);
}

static void it_stays_for_mixed_memory_and_where_it_is_bound(void **state)
{
    assert_int_equal(core_after(true, 3, 0x7776), 0);
    assert_int_equal(core_after(true, 1, 0xffff), 0);
}

static void a_callers_thread_never_moves(void **state)
{
    assert_int_equal(core_after(false, 3, 0xffff), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_worker_goes_to_the_node_of_its_memory_and_stays_free),
        cmocka_unit_test(it_stays_for_mixed_memory_and_where_it_is_bound),
        cmocka_unit_test(a_callers_thread_never_moves),
    };
    return cmocka_run_group_tests(tests, place_pages, NULL) != 0;
}
