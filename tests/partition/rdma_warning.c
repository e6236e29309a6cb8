/* usage: two_hosts.sh 4 rdma_warning
 * A host with an active RDMA port that ucx cannot use gets one warning, with the cause and the
 * cure. Each case is a process of its own, whose standard error is read. */
#include "support/fake_rdma.h"
#include "support/key_file.h"
#include "support/process.h"

#include <linux/capability.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static void limit_locked_memory(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    assert_int_equal(syscall(SYS_capget, &header, sets), 0);
    sets->effective &= ~(1u << CAP_IPC_LOCK);
    assert_int_equal(syscall(SYS_capset, &header, sets), 0);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * KIB, 64 * KIB}), 0);
}

static int make_two_agents(void)
{
    if (getenv("TOWLINE_TEST_LITTLE_LOCKED_MEMORY"))
        limit_locked_memory();
    for (int i = 0; i < 2; i++) {
        tow_agent *agent;
        if (tow_agent_create("x", NULL, &agent) != TOW_OK) {
            printf("no agent: %s\n", tow_last_error());
            return 0;
        }
        tow_agent_destroy(agent);
    }
    return 0;
}

/* What a process with these variables prints. */
static const char *output_with(const char *variables)
{
    static char output[8192];
    char command[512];
    snprintf(command, sizeof(command), "%s /proc/%d/exe --agents 2>&1", variables, getpid());
    FILE *child = popen(command, "re"); /* NOLINT(cert-env33-c) */
    output[fread(output, 1, sizeof(output) - 1, child)] = '\0';
    if (pclose(child) != 0)
        fail_msg("the process with %s has failed:\n%s", variables, output);
    return output;
}

static void assert_warns(const char *variables, const char *cause, const char *cure)
{
    const char *output = output_with(variables), *warning = strstr(output, "towline warn: ");
    if (!warning || strstr(warning + 1, "towline warn: ") || strstr(output, "no agent") ||
        !strstr(warning, "RDMA port mlx5_0:1 is active") || !strstr(warning, cause) ||
        !strstr(warning, cure))
        fail_msg("%s should warn once of \"%s\" and \"%s\", but gave:\n%s", variables, cause, cure,
                 output);
}

static int reset(void **state)
{
    fake_rdma_clear();
    fake_rdma_add("mlx5_0", 1, "4: ACTIVE");
    fake_rdma_add("mlx5_1", 1, "1: DOWN");
    return 0;
}

static void no_library(void **state)
{
    assert_warns("TOW_UCX_LIB=/nowhere", "UCX cannot be loaded", "TOW_UCX_LIB");
    assert_warns("TOW_UCX_LIB=libm.so.6", "UCX lacks", "install UCX 1.13");
}

/* UCX looks for modules beside the name by which it was loaded, and then where it was installed. */
static void no_infiniband_module_or_one_that_cannot_load(void **state)
{
    const char *variables = "UCX_MODULE_DIR=/nowhere TOW_UCX_LIB=/sys/class/ucx";
    fake_rdma_edit(
        "mkdir -p /sys/class/ucx/ucx; cp -P $TOW_UCX_LIB/lib/libuc[mpst].so* /sys/class/ucx");
    assert_warns(variables, "no InfiniBand module", "TOW_UCX_LIB");
    fake_rdma_edit("sed s/libibverbs.so.1/libibverbs.so.X/ $TOW_UCX_LIB/lib/ucx/libuct_ib.so.0 "
                   ">/sys/class/ucx/ucx/libuct_ib.so.0");
    assert_warns(variables, "libibverbs.so.X", "rdma-core");
    assert_warns("UCX_MODULES=^ib", "UCX_MODULES=^ib", "unset");
}

static void no_device_node(void **state)
{
    fake_rdma_edit("rm /dev/infiniband/uverbs_mlx5_0");
    assert_warns("", "/dev/infiniband", "--device");
    fake_rdma_edit("rm -r /dev/infiniband");
    assert_warns("", "/dev/infiniband", "--device");
    assert_warns("TOW_ROUTES=auto,ucx", "/dev/infiniband", "--device");
}

static void too_little_locked_memory(void **state)
{
    assert_warns("TOWLINE_TEST_LITTLE_LOCKED_MEMORY=1", "64 KiB", "ulimit -l");
}

static void a_list_that_leaves_out_every_active_port(void **state)
{
    assert_warns("UCX_NET_DEVICES=lo", "UCX_NET_DEVICES=lo", "add mlx5_0:1");
    assert_warns("UCX_NET_DEVICES=^mlx5_0", "UCX_NET_DEVICES=^mlx5_0", "mlx5_0:1");
    assert_warns("TOW_UCX_DEVICES=mlx5_1", "device_list", "add mlx5_0:1");
}

/* With the first of these the route starts, and with the second it does not. */
static void a_list_that_leaves_out_every_rdma_transport(void **state)
{
    assert_warns("UCX_TLS=tcp,self", "UCX_TLS=tcp,self", "rc");
    assert_warns("UCX_TLS=^ib", "UCX_TLS=^ib", "rc");
}

static void no_driver_for_the_device(void **state)
{
    assert_warns("", "rdma-core finds no device", "ibverbs-providers");
    assert_warns("TOW_ROUTES=auto,ucx", "rdma-core finds no device", "ibverbs-providers");
    assert_warns("UCX_TLS=rc", "rdma-core finds no device", "ibverbs-providers");
}

static void a_cluster_key(void **state)
{
    char variable[256];
    snprintf(variable, sizeof(variable), "TOW_KEY_FILE=%s", key_file_of(OUR_KEY));
    assert_warns(variable, "cluster key", "TOW_ROUTES=auto,ucx");
}

static void a_named_route_fails_with_the_same_cause(void **state)
{
    const char *output = output_with("TOW_ROUTES=ucx UCX_TLS=rc");
    assert_contains(output, "no agent: route ucx");
    assert_contains(output, "rdma-core finds no device");
    assert_null(strstr(output, "towline warn"));
}

/* With no device left, the route could not start. */
static void an_older_ucx_is_given_the_newer_spellings_in_full(void **state)
{
    const char *output = output_with("TOW_UCX_LIB= TOW_ROUTES=ucx UCX_TLS=tcp UCX_NET_DEVICES=^lo");
    assert_null(strstr(output, "no agent"));
}

static void nothing_is_said_without_the_route_or_an_active_port(void **state)
{
    assert_string_equal(output_with("TOW_ROUTES=ring,tcp"), "");
    assert_string_equal(output_with("TOW_ROUTES=none"), "");
    fake_rdma_edit("echo '2: INIT' >mlx5_0/ports/1/state");
    assert_string_equal(output_with(""), "");
    assert_null(strstr(output_with("TOW_ROUTES=auto,ucx"), "towline"));
    fake_rdma_clear();
    assert_string_equal(output_with("TOW_UCX_LIB=/nowhere"), "");
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "--agents") == 0)
        return make_two_agents();
    if (!getenv("TOWLINE_TEST_NETNS") || !getenv("TOW_UCX_LIB")) {
        fprintf(stderr, "usage: TOW_UCX_LIB=PREFIX two_hosts.sh 4 rdma_warning\n");
        return 2;
    }
    give_ucx_device("all");
    fake_rdma_begin();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(no_library, reset),
        cmocka_unit_test_setup(no_infiniband_module_or_one_that_cannot_load, reset),
        cmocka_unit_test_setup(no_device_node, reset),
        cmocka_unit_test_setup(too_little_locked_memory, reset),
        cmocka_unit_test_setup(a_list_that_leaves_out_every_active_port, reset),
        cmocka_unit_test_setup(a_list_that_leaves_out_every_rdma_transport, reset),
        cmocka_unit_test_setup(no_driver_for_the_device, reset),
        cmocka_unit_test_setup(a_cluster_key, reset),
        cmocka_unit_test_setup(a_named_route_fails_with_the_same_cause, reset),
        cmocka_unit_test_setup(an_older_ucx_is_given_the_newer_spellings_in_full, reset),
        cmocka_unit_test_setup(nothing_is_said_without_the_route_or_an_active_port, reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
