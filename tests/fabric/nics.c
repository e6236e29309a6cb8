/* Several NICs and GPUs, on the double of EFA. HWLOC_XMLFILE names a host on which efa_0 shares a
 * switch with GPU 0, efa_1 is on that NUMA node too, and efa_2 and efa_3 are on GPU 1's. */
#include "fabric/efa/efa_double.h"
#include "support/fake_rdma.h"
#include "support/gpu.h"
#include "support/key_file.h"
#include "support/pair.h"
#include "support/place.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum {
    NICS = 4
};

static char faults[] = "/tmp/towline-efa-XXXXXX";
static __typeof__(efa_double_bytes) *bytes_on;
static __typeof__(efa_double_gpu_keys) *gpu_keys_on;
static __typeof__(efa_double_count) *count_of;

static void set_fault(unsigned nic, const char *kind, bool holds)
{
    char path[64];
    snprintf(path, sizeof(path), "%s/efa_%u.%s", faults, nic, kind);
    if (holds)
        close(creat(path, 0600));
    else
        unlink(path);
    usleep(2000); /* the double looks once in a millisecond */
}

static int tear_down(void **state)
{
    for (unsigned nic = 0; nic < NICS; nic++) {
        set_fault(nic, "dead", false);
        set_fault(nic, "silent", false);
    }
    int result = *state ? pair_teardown(state) : 0;
    pair_memory[0] = pair_memory[1] = PRIVATE;
    unsetenv("EFA_DOUBLE_NO_DMABUF");
    unsetenv("EFA_DOUBLE_NO_HMEM");
    unsetenv("EFA_DOUBLE_NO_P2P");
    unsetenv("TOW_FABRIC_HOST_GBPS");
    return result;
}

/* Writes random bytes, reads them back and checks them. Returns the NICs that carried any. */
static unsigned round_trip(struct pair *pair)
{
    uint64_t before[NICS];
    unsigned nics = 0;
    for (unsigned nic = 0; nic < NICS; nic++)
        before[nic] = bytes_on(nic);
    random_fill(pair->local, POOL / 2);
    assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, POOL / 2));
    assert_ok(pair_move(pair, TOW_READ, pair->local + POOL / 2, pair->remote, POOL / 2));
    assert_memory_equal(place_view(pair->local, POOL / 2),
                        place_view(pair->local + POOL / 2, POOL / 2), POOL / 2);
    for (unsigned nic = 0; nic < NICS; nic++)
        nics |= (unsigned)(bytes_on(nic) > before[nic]) << nic;
    return nics;
}

struct wish {
    struct pair *pair;
    unsigned nics, seen;
};

static bool have_all_carried(void *arg)
{
    struct wish *wish = arg;
    wish->seen |= round_trip(wish->pair);
    return (wish->seen & wish->nics) == wish->nics;
}

static void await_use_of(struct pair *pair, unsigned nics)
{
    wait_until(have_all_carried, &(struct wish){pair, nics});
}

static bool keeps_to(void *arg)
{
    struct wish *wish = arg;
    wish->seen = 0;
    for (int i = 0; i < 5; i++)
        wish->seen |= round_trip(wish->pair);
    return wish->seen == wish->nics;
}

static void await_keeping_to(struct pair *pair, unsigned nics)
{
    wait_until(keeps_to, &(struct wish){pair, nics});
}

static bool is_disorderly(void *pair)
{
    struct pair *p = pair;
    round_trip(p);
    assert_ok(tow_notify(p->agent, p->peer, p->local, 256 * KIB));
    assert_ok(remote_call(&p->target, REMOTE_TAKE, PATIENCE_MS, 0, 0));
    assert_memory_equal((char *)p->target.bytes.data + sizeof("initiator"), p->local, 256 * KIB);
    return count_of(EFA_DOUBLE_REORDERED_SENDS) && count_of(EFA_DOUBLE_REORDERED_COMPLETIONS) &&
           count_of(EFA_DOUBLE_EAGAINS);
}

static void bytes_and_messages_survive_reordering_and_refusals(void **state)
{
    wait_until(is_disorderly, *state = pair_open(NULL));
}

/* The page's NUMA node is that of the first two NICs. */
static void a_request_goes_on_when_a_nic_fails_and_the_nic_comes_back(void **state)
{
    static const char *const kinds[] = {"dead", "silent"};
    struct pair *pair = *state = pair_open(NULL);
    tow_request *request = pair_endless(pair, TOW_WRITE, POOL / 2);
    for (size_t i = 0; i < TOW_COUNT(kinds); i++) {
        await_use_of(pair, 3);
        place_fill(pair->local, 1, POOL / 2);
        assert_pending(tow_request_post(request));
        assert_pending(tow_request_wait(request, 10));
        set_fault(1, kinds[i], true);
        assert_pending(tow_request_wait(request, 50));
        assert_ok(tow_request_cancel(request));
        place_fill(pair->local, 2, POOL / 2);
        assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, POOL / 2));
        set_fault(1, kinds[i], false);
        usleep(50000); /* for bytes that must not come */
        assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, POOL / 2), POOL / 2, 2));
    }
    await_use_of(pair, 3);
    tow_request_release(request);
}

/* A newcomer's link 0 is given up once the others work. If that catches it at work, it has to be
 * cut off, so this may take several newcomers. */
static bool newcomer_replaces_no_outlet(void *arg)
{
    struct pair *pair = arg;
    struct remote newcomer;
    uint64_t before = count_of(EFA_DOUBLE_ENDPOINTS);
    remote_start(&newcomer, "newcomer", (tow_setting[]){{"routes", "fabric"}, {0}});
    uint64_t region = remote_region(&newcomer, POOL, PRIVATE);
    remote_meet(&newcomer, pair->agent);
    for (int i = 0; i < 10; i++) {
        assert_ok(remote_call(&newcomer, REMOTE_WRITE_ONCE, region, (uintptr_t)pair->local, 8));
        usleep(20000);
    }
    remote_stop(&newcomer);
    return count_of(EFA_DOUBLE_ENDPOINTS) == before;
}

static void a_new_initiator_does_not_disturb_the_others(void **state)
{
    wait_until(newcomer_replaces_no_outlet, *state = pair_open(NULL));
}

static void the_first_request_passes_a_first_nic_that_is_dead(void **state)
{
    set_fault(0, "dead", true);
    assert_int_equal(round_trip(*state = pair_open(NULL)) & 1, 0);
}

/* The other links neither work nor fail. The request must not time out while it waits for them. */
static void a_dead_first_nic_is_reported_within_a_short_timeout(void **state)
{
    for (unsigned nic = 0; nic < NICS; nic++)
        set_fault(nic, nic ? "silent" : "dead", true);
    struct pair *pair = *state = pair_open("900");
    assert_int_equal(pair_move(pair, TOW_READ, pair->local, pair->remote, 1), TOW_ERR_PEER_LOST);
}

static bool has_links_up(void *pair)
{
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 1);
    tow_link_info link;
    unsigned up = 0;
    assert_ok(run(request));
    for (size_t i = 0; tow_request_link(request, i, &link) == TOW_OK; i++)
        up += link.state == TOW_LINK_UP;
    tow_request_release(request);
    return up >= NICS;
}

static bool keeps_to_one(void *pair)
{
    struct wish wish = {pair};
    keeps_to(&wish);
    return __builtin_popcount(wish.seen) == 1;
}

/* Each NIC of the double has 100 Gbit/s. */
static void host_memory_keeps_to_as_many_nics_as_its_limit_needs(void **state)
{
    setenv("TOW_FABRIC_HOST_GBPS", "100", 1);
    struct pair *pair = *state = pair_open(NULL);
    wait_until(has_links_up, pair);
    wait_until(keeps_to_one, pair);
}

static void open_with_gpus(void **state)
{
    pair_memory[0] = pair_memory[1] = DEVICE;
    *state = pair_open(NULL);
}

static void assert_gpu_keys(unsigned nics)
{
    for (unsigned nic = 0; nic < NICS; nic++)
        assert_int_equal(gpu_keys_on(nic), nics >> nic & 1);
}

static void gpu_memory_keeps_to_its_nearest_nics_while_one_works(void **state)
{
    uint64_t dmabufs = count_of(EFA_DOUBLE_DMABUFS);
    open_with_gpus(state);
    struct pair *pair = *state;
    assert_gpu_keys(1 << 0);
    await_keeping_to(pair, 1 << 0);

    assert_ok(place_deregister(pair->agent, pair->local, POOL));
    gpu_free((uintptr_t)pair->local);
    pair->local = tow_pointer(gpu_alloc(POOL, GPU_DEVICE, 1));
    assert_ok(place_register(pair->agent, pair->local, POOL, 0));
    assert_gpu_keys(1 << 2 | 1 << 3);
    assert_int_equal(count_of(EFA_DOUBLE_DMABUFS), dmabufs + 3);
    set_fault(2, "dead", true);
    await_keeping_to(pair, 1 << 3);
    set_fault(3, "dead", true);
    assert_int_equal(round_trip(pair) & (1 << 2 | 1 << 3), 0);
}

static void gpu_memory_is_registered_by_address_without_dmabuf(void **state)
{
    uint64_t dmabufs = count_of(EFA_DOUBLE_DMABUFS);
    setenv("EFA_DOUBLE_NO_DMABUF", "1", 1);
    open_with_gpus(state);
    assert_gpu_keys(1 << 0);
    assert_int_equal(count_of(EFA_DOUBLE_DMABUFS), dmabufs);
    assert_true(round_trip(*state));
}

static void assert_staged_with(const char *variable, void **state)
{
    setenv(variable, "1", 1);
    open_with_gpus(state);
    assert_gpu_keys(0);
    assert_true(round_trip(*state));
}

static void gpu_memory_is_staged_if_the_provider_has_no_cuda_support(void **state)
{
    assert_staged_with("EFA_DOUBLE_NO_HMEM", state);
}

static void gpu_memory_is_staged_if_the_provider_finds_no_gpudirect(void **state)
{
    assert_staged_with("EFA_DOUBLE_NO_P2P", state);
}

/* Why the route is off for an agent with one setting, or "" if it is on. */
static const char *why_off(const char *name, const char *key, const char *value)
{
    static tow_route_info route;
    tow_agent *agent;
    assert_ok(tow_agent_create("a", (tow_setting[]){{key, value}, {0}}, &agent));
    for (size_t i = 0; tow_agent_route(agent, i, &route) == TOW_OK && strcmp(route.name, name) != 0;
         i++)
        continue;
    assert_ok(tow_agent_destroy(agent));
    return route.reason;
}

static void auto_takes_the_route_where_efa_is_present(void **state)
{
    assert_contains(why_off("fabric", "routes", "auto"), "there is no EFA device");
    fake_rdma_add("efa_0", 1, "4: ACTIVE");
    fake_rdma_edit("mkdir -p efa_0/device; echo 0x15b3 >efa_0/device/vendor");
    assert_contains(why_off("fabric", "routes", "auto"), "there is no EFA device");
    fake_rdma_edit("echo 0x1d0f >efa_0/device/vendor");
    assert_string_equal(why_off("fabric", "routes", "auto"), "");
    assert_contains(why_off("fabric", "key_file", key_file_of(OUR_KEY)), "a cluster key is set");
    assert_contains(why_off("ucx", "fabric_wanted", "True"),
                    "fabric has been asked for in its place");
    fake_rdma_clear();
}

static void a_peer_that_has_ucx_too_is_reached_by_fabric_alone(void **state)
{
    pair_routes = "ucx,fabric,tcp";
    struct pair *pair = *state = pair_open(NULL);
    pair_routes = "fabric";
    assert_true(round_trip(pair));
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, MIB);
    for (unsigned nic = 0; nic < NICS; nic++)
        set_fault(nic, "dead", true);
    assert_ok(run(request));
    assert_string_equal(tow_request_route(request), "tcp");
    for (unsigned nic = 1; nic < NICS; nic++)
        set_fault(nic, "dead", false);
    await_use_of(pair, 1 << 1);
    tow_request_release(request);
}

#define CASE(name) cmocka_unit_test_teardown(name, tear_down)

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    fake_rdma_begin();
    void *efa = dlopen(getenv("TOW_FABRIC_LIB"), RTLD_NOW | RTLD_LOCAL);
    if (!efa || !mkdtemp(faults))
        return 1;
    bytes_on = dlsym(efa, "efa_double_bytes");
    gpu_keys_on = dlsym(efa, "efa_double_gpu_keys");
    count_of = dlsym(efa, "efa_double_count");
    setenv("EFA_DOUBLE_NICS", "4", 1);
    setenv("EFA_DOUBLE_FAULTS", faults, 1);
    pair_routes = "fabric";
    const struct CMUnitTest tests[] = {
        CASE(bytes_and_messages_survive_reordering_and_refusals),
        CASE(a_request_goes_on_when_a_nic_fails_and_the_nic_comes_back),
        CASE(a_new_initiator_does_not_disturb_the_others),
        CASE(the_first_request_passes_a_first_nic_that_is_dead),
        CASE(a_dead_first_nic_is_reported_within_a_short_timeout),
        CASE(host_memory_keeps_to_as_many_nics_as_its_limit_needs),
        CASE(gpu_memory_keeps_to_its_nearest_nics_while_one_works),
        CASE(gpu_memory_is_registered_by_address_without_dmabuf),
        CASE(gpu_memory_is_staged_if_the_provider_has_no_cuda_support),
        CASE(gpu_memory_is_staged_if_the_provider_finds_no_gpudirect),
        CASE(auto_takes_the_route_where_efa_is_present),
        CASE(a_peer_that_has_ucx_too_is_reached_by_fabric_alone),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(faults);
    return failures;
}
