/* usage: two_hosts.sh 4 named_nics
 * tcp keeps to the NICs that are named for UCX. The link that two_hosts.sh makes comes first, and
 * stands for the management network. A second one, data0, has 10.204.0.1 and 10.204.0.2. */
#include "support/fake_rdma.h"
#include "support/hosts.h"
#include "support/pair.h"
#include "support/process.h"

#include "base/util.h"

#include <stdio.h>
#include <unistd.h>

static atomic_int warnings;
static char last_warning[1024];

static void note_warning(void *arg, tow_log_level level, const char *line)
{
    if (level != TOW_LOG_WARN)
        return;
    snprintf(last_warning, sizeof(last_warning), "%s", line);
    warnings++;
}

static bool has_warned(void *arg)
{
    return warnings;
}

static void name_nics(const char *devices)
{
    assert_int_equal(devices ? setenv("UCX_NET_DEVICES", devices, 1) : unsetenv("UCX_NET_DEVICES"),
                     0);
}

/* Each end has its own UCX_NET_DEVICES, or none for NULL. The initiator also gets `setting`. */
static struct pair *open_with(const char *ours, const char *theirs, tow_setting setting)
{
    struct pair *pair = calloc(1, sizeof(*pair));
    warnings = 0;
    name_nics(ours);
    assert_ok(tow_agent_create("initiator", (tow_setting[]){{"routes", "tcp"}, setting, {0}},
                               &pair->agent));
    name_nics(theirs);
    pair->peer = "target";
    remote_start(&pair->target, pair->peer, (tow_setting[]){{"routes", "tcp"}, {0}});
    pair->local = pages_map(POOL);
    assert_ok(tow_register(pair->agent, pair->local, POOL, 0));
    pair->remote = remote_region(&pair->target, POOL, PRIVATE);
    remote_introduce(&pair->target, pair->agent);
    return pair;
}

/* Moves a megabyte each way, and closes the pair. The other links carry a few stray packets. */
static void assert_crosses(struct pair *pair, const char *link)
{
    uint64_t before = interface_bytes(link), management = interface_bytes("near");
    random_fill(pair->local, MIB);
    assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, MIB));
    assert_ok(pair_move(pair, TOW_READ, pair->local + MIB, pair->remote, MIB));
    assert_memory_equal(pair->local, pair->local + MIB, MIB);
    assert_in_range(interface_bytes(link) - before, 2 * MIB, UINT64_MAX);
    if (strcmp(link, "near") != 0)
        assert_in_range(interface_bytes("near") - management, 0, 4 * KIB);
    pair_teardown((void **)&pair);
}

static void assert_takes(const char *ours, const char *theirs, const char *link, int warned)
{
    assert_crosses(open_with(ours, theirs, (tow_setting){0}), link);
    assert_int_equal(warnings, warned);
}

static bool has_used(void *arg)
{
    struct pair *pair = arg;
    uint64_t before[] = {interface_bytes("near"), interface_bytes("data0")};
    assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, POOL));
    return interface_bytes("near") > before[0] + MIB && interface_bytes("data0") > before[1] + MIB;
}

static void assert_takes_both(const char *ours, const char *theirs)
{
    struct pair *pair = open_with(ours, theirs, (tow_setting){0});
    wait_until(has_used, pair);
    pair_teardown((void **)&pair);
    assert_int_equal(warnings, 0);
}

static int reset(void **state)
{
    fake_rdma_clear();
    on_both_hosts("ip link set data0 up; ip address flush dev data0; ip route flush 0/0;"
                  "ip address add 10.204.0.$me/24 dev data0");
    on_both_hosts("until ip link show data0 | grep -q 'state UP'; do sleep 0.01; done");
    return unsetenv("TOW_BIND");
}

static void either_end_keeps_the_bytes_to_the_named_link(void **state)
{
    assert_takes_both(NULL, NULL);
    assert_takes("data0", "data0", "data0", 0);
    assert_takes("data0", NULL, "data0", 0);
    assert_takes(NULL, "data0", "data0", 0);
}

static void every_spelling_of_the_list_counts(void **state)
{
    const char *const lists[] = {"^near,far", "mlx5_9:1, absent0 ,data0", "data[0-3]", "lo,data0"};
    for (size_t i = 0; i < TOW_COUNT(lists); i++)
        assert_takes(lists[i], lists[i], "data0", 0);
    assert_takes_both("all", "");
}

static void the_settings_rank_as_they_do_for_ucx(void **state)
{
    assert_crosses(open_with("near", NULL, (tow_setting){"ucx_devices", "data0"}), "data0");
    const tow_setting config = {"ucx_config", "TLS=rc,tcp,NET_DEVICES=lo,data0,RNDV_THRESH=inf"};
    assert_crosses(open_with(NULL, NULL, config), "data0");
    assert_crosses(open_with("near", NULL, config), "near");
}

static void tow_bind_overrules_the_list(void **state)
{
    setenv("TOW_BIND", "all", 1);
    assert_takes_both("data0", "data0");
}

static void tow_bind_keeps_an_initiator_to_its_nics_too(void **state)
{
    assert_crosses(open_with(NULL, NULL, (tow_setting){"bind", "data0"}), "data0");
    assert_crosses(open_with("near", NULL, (tow_setting){"bind", "lo,10.204.0.1"}), "data0");
}

static void an_rdma_port_stands_for_its_interfaces(void **state)
{
    fake_rdma_add("mlx5_0", 1, "4: ACTIVE");
    fake_rdma_add("mlx5_1", 1, "4: ACTIVE");
    fake_rdma_add("mlx4_0", 1, "4: ACTIVE");
    fake_rdma_add("mlx4_0", 2, "4: ACTIVE");
    fake_rdma_edit("echo data0 >mlx5_0/ports/1/gid_attrs/ndevs/3; mkdir mlx5_1/device/net/data0;"
                   "cd mlx4_0/device/net; mkdir near far data0;"
                   "echo 0 | tee near/dev_port >far/dev_port; echo 1 >data0/dev_port");
    const char *const lists[] = {"mlx5_0:1", "mlx5_1", "mlx4_0:2", "mlx5_[0-1]:1,lo"};
    for (size_t i = 0; i < TOW_COUNT(lists); i++) {
        assert_takes(lists[i], NULL, "data0", 0);
        assert_takes(NULL, lists[i], "data0", 0);
    }
    assert_takes("mlx4_0:1", "mlx4_0:1", "near", 0);
}

/* Bonds, VLANs and bridges all show as an interface's upper_NAME. */
static void it_also_stands_for_the_interfaces_on_top_of_those(void **state)
{
    fake_rdma_add("mlx5_0", 1, "4: ACTIVE");
    fake_rdma_edit("mkdir -p mlx5_0/device/net/port0 ../net/port0/upper_bond0;"
                   "mkdir -p ../net/bond0/upper_data0");
    assert_takes("mlx5_0:1", "mlx5_0:1", "data0", 0);
}

static void nics_without_an_ip_address_leave_the_others_with_one_warning(void **state)
{
    fake_rdma_add("mlx5_0", 1, "4: ACTIVE");
    fake_rdma_add("mlx5_1", 1, "4: ACTIVE");
    fake_rdma_edit("mkdir mlx5_1/device/net/data0");
    on_both_hosts("ip address flush dev data0");
    const char *const lists[] = {"mlx5_0:1", "mlx5_1:1,lo", "absent0"};
    for (size_t i = 0; i < TOW_COUNT(lists); i++) {
        assert_takes(lists[i], lists[i], "near", 1);
        assert_contains(last_warning, "by near");
        assert_contains(last_warning, lists[i]);
        assert_contains(last_warning, "TOW_BIND");
    }
}

/* The warning names the link of the first connection, so the initiator is left only one link. */
static void a_target_warns_too(void **state)
{
    on_both_hosts("ip address flush dev data0");
    struct pair *pair = *state = open_with("absent0", NULL, (tow_setting){0});
    remote_meet(&pair->target, pair->agent);
    assert_int_equal(warnings, 0);
    remote_send(&pair->target, REMOTE_WRITE_ONCE, pair->remote, (uintptr_t)pair->local, KIB,
                (tow_bytes){0});
    assert_ok(remote_receive(&pair->target));
    wait_until(has_warned, NULL);
    assert_contains(last_warning, "by near");
}

/* As on hosts with several rails: only packets from data0's address are routed by data0. */
static void a_route_that_depends_on_the_source_is_found(void **state)
{
    on_both_hosts("ip address flush dev data0; ip address add 10.205.$me.1/24 dev data0;"
                  "ip route add default via 10.203.0.$peer;"
                  "ip route add default dev data0 table 7; ip rule add from 10.205.$me.1 table 7");
    assert_takes("data0", "data0", "data0", 0);
    on_both_hosts("ip rule delete table 7");
}

static void a_routing_table_that_prefers_another_link_gives_a_warning(void **state)
{
    on_both_hosts("ip address flush dev data0; ip address add 10.203.0.1$me/24 dev data0");
    assert_takes("data0", "data0", "near", 1);
    assert_contains(last_warning, "ip rule");
}

/* The peer's host would take packets for data0's address on any link. */
static void no_other_link_stands_in_for_a_named_one_that_is_down(void **state)
{
    struct pair *pair = open_with("data0", "data0", (tow_setting){"timeout_ms", "300"});
    host_run(NEAR, "ip link set data0 down; ip route add default via 10.203.0.2");
    assert_fails(pair_move(pair, TOW_READ, pair->local, pair->remote, MIB), TOW_ERR_TIMEOUT,
                 "UCX_NET_DEVICES=data0");
    host_run(NEAR, "ip link set data0 up");
    pair_connect(pair);
    pair_teardown((void **)&pair);
}

static void ipv6_is_bound_alike(void **state)
{
    on_both_hosts("ip address flush dev data0; ip address add fd00:78::$me/64 dev data0 nodad");
    assert_takes("data0", NULL, "data0", 0);
    assert_takes(NULL, "data0", "data0", 0);
}

static void peers_on_this_host_are_still_reached(void **state)
{
    char far[64];
    snprintf(far, sizeof(far), "%s", getenv("TOWLINE_TEST_NETNS"));
    setenv("TOWLINE_TEST_NETNS", "/proc/self/ns/net", 1);
    assert_takes("data0", "data0", "lo", 0);
    assert_takes("absent0", "absent0", "lo", 0);
    assert_takes("lo", "lo", "lo", 0);
    setenv("TOWLINE_TEST_NETNS", far, 1);
}

static void loopback_alone_offers_no_address(void **state)
{
    struct pair *pair = *state = open_with(NULL, "lo", (tow_setting){0});
    assert_fails(pair_move(pair, TOW_READ, pair->local, pair->remote, KIB), TOW_ERR_NO_ROUTE,
                 "UCX_NET_DEVICES");
}

int main(int argc, char **argv)
{
    hosts_main(argc, argv);
    char command[128];
    snprintf(command, sizeof(command), "ip link add data0 type veth peer name data0 netns %d",
             getpid());
    host_run(FAR, command);
    fake_rdma_begin();
    tow_log_set_handler(note_warning, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(either_end_keeps_the_bytes_to_the_named_link, reset),
        cmocka_unit_test_setup(every_spelling_of_the_list_counts, reset),
        cmocka_unit_test_setup(the_settings_rank_as_they_do_for_ucx, reset),
        cmocka_unit_test_setup(tow_bind_overrules_the_list, reset),
        cmocka_unit_test_setup(tow_bind_keeps_an_initiator_to_its_nics_too, reset),
        cmocka_unit_test_setup(an_rdma_port_stands_for_its_interfaces, reset),
        cmocka_unit_test_setup(it_also_stands_for_the_interfaces_on_top_of_those, reset),
        cmocka_unit_test_setup(nics_without_an_ip_address_leave_the_others_with_one_warning, reset),
        cmocka_unit_test_setup_teardown(a_target_warns_too, reset, pair_teardown),
        cmocka_unit_test_setup(a_route_that_depends_on_the_source_is_found, reset),
        cmocka_unit_test_setup(a_routing_table_that_prefers_another_link_gives_a_warning, reset),
        cmocka_unit_test_setup(no_other_link_stands_in_for_a_named_one_that_is_down, reset),
        cmocka_unit_test_setup(ipv6_is_bound_alike, reset),
        cmocka_unit_test_setup(peers_on_this_host_are_still_reached, reset),
        cmocka_unit_test_setup_teardown(loopback_alone_offers_no_address, reset, pair_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
