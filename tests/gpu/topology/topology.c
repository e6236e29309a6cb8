/* Spots and distances on the made-up host of samples/two_sockets.xml, which HWLOC_XMLFILE names.
 *
 * NUMA node 0 has the NICs near0 and near1, and the double's GPU 0 shares a switch with near0. Node
 * 1 has near2, near3 and GPU 1. Each NIC nearN is also the RDMA device mlx5_N. */
#include "support/gpu.h"
#include "support/place.h"

#include "schedule/nearness.h"
#include "spi/domain.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_uint bindings;

/* hwloc calls this in place of the C library's. */
__attribute__((visibility("default"))) int sched_setaffinity(pid_t pid, size_t size,
                                                             const cpu_set_t *set)
{
    bindings++;
    return (int)syscall(SYS_sched_setaffinity, pid, size, set);
}

/* The distances from a spot to near0 up to near3, as the initials of beside, near and far. */
static const char *distances_from(const struct tow_spot *spot)
{
    static char initials[5];
    assert_non_null(spot);
    for (int i = 0; i < 4; i++) {
        const char name[] = {'n', 'e', 'a', 'r', (char)('0' + i), '\0'};
        assert_non_null(tow_spot_of_nic(name));
        initials[i] = "bnf"[tow_distance_between(spot, tow_spot_of_nic(name))];
    }
    return initials;
}

/* A touched page of node 0, even if the machine that runs the test has other nodes too. */
static char *page_of_node_0(void)
{
    char *page = pages_map(4 * KIB);
    syscall(SYS_mbind, page, 4 * KIB, MPOL_BIND, &(unsigned long){1}, 2UL, 0);
    *page = 1;
    return page;
}

/* The spot of a plan whose local side is an empty block and then `length` bytes at `place`. */
static const struct tow_spot *spot_of_plan(uint64_t place, uint64_t length)
{
    tow_block block = place_block(place, 1);
    struct tow_region region = {0}, *regions = &region;
    assert_ok(tow_detect(place_type(place), &block, &region.facts));
    struct tow_run at[] = {{.count = 1},
                           {.address = block.address, .length = length, .first = 1, .count = 1}};
    struct tow_runs runs = {.at = at, .count = TOW_COUNT(at)};
    struct tow_plan plan = {
        .local = {&runs, &regions, 1, .type = place_type(place)}, .blocks = 2, .bytes = length};
    return tow_spot_of_plan(&plan);
}

static void assert_holds_in_a_child(bool (*check)(void))
{
    int output = memfd_create("output", 0), status = 0;
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        bool holds = check();
        fflush(NULL);
        _exit(!holds);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(lseek(output, 0, SEEK_END), 0);
    close(output);
}

static bool loads_the_real_host(void)
{
    unsetenv("HWLOC_XMLFILE");
    return tow_topology_load() == TOW_OK && !bindings && !tow_spot_of_nic("lo") &&
           !tow_spot_of_nic("near0");
}

static void loading_binds_no_thread_and_prints_nothing(void **state)
{
    assert_holds_in_a_child(loads_the_real_host);
}

static bool lacks_hwloc(void)
{
    setenv("TOW_HWLOC_LIB", "/nowhere/libhwloc.so.15", 1);
    return tow_topology_load() == TOW_ERR_UNSUPPORTED && strstr(tow_last_error(), "/nowhere") &&
           !tow_spot_of_nic("near0") && !tow_spot_of_page(&bindings);
}

static void a_missing_hwloc_is_a_reason_and_leaves_every_spot_unknown(void **state)
{
    assert_holds_in_a_child(lacks_hwloc);
}

static void nothing_has_a_spot_before_the_load(void **state)
{
    assert_null(tow_spot_of_pci("0000:d0:00.0"));
    assert_null(spot_of_plan((uintptr_t)page_of_node_0(), 1));
    assert_false(tow_topology_is_loaded());
}

static void devices_are_beside_near_or_far(void **state)
{
    char summary[64];
    assert_ok(tow_topology_describe(summary, sizeof(summary)));
    assert_string_equal(summary, "2 NUMA nodes, 8 network devices");
    assert_string_equal(distances_from(tow_spot_of_pci("0000:d0:00.0")), "bnff");
    assert_string_equal(distances_from(tow_spot_of_pci("0000:D1:00.0")), "ffnn");
    assert_string_equal(distances_from(tow_spot_of_nic("mlx5_3")), "ffnb");
    assert_null(tow_spot_of_nic("near0.100"));
    assert_null(tow_spot_of_pci("0000:99:00.0"));
    assert_int_equal(tow_distance_between(NULL, tow_spot_of_nic("near3")), TOW_NEAR);
}

static void a_plan_is_where_its_first_bytes_are(void **state)
{
    char *page = page_of_node_0();
    assert_ok(tow_topology_load());
    assert_string_equal(distances_from(spot_of_plan((uintptr_t)page + 100, 1)), "nnff");
    assert_null(spot_of_plan((uintptr_t)page, 0));
    for (int device = 0; device < 2; device++) {
        uint64_t place = gpu_alloc(MIB, GPU_DEVICE, device);
        assert_string_equal(distances_from(spot_of_plan(place, MIB)), device ? "ffnn" : "bnff");
        gpu_free(place);
    }
}

/* A process loads once, so the first three must come before any test that loads. */
int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loading_binds_no_thread_and_prints_nothing),
        cmocka_unit_test(a_missing_hwloc_is_a_reason_and_leaves_every_spot_unknown),
        cmocka_unit_test(nothing_has_a_spot_before_the_load),
        cmocka_unit_test(devices_are_beside_near_or_far),
        cmocka_unit_test(a_plan_is_where_its_first_bytes_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
