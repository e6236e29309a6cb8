/* usage: test_rdma_links PATTERN
 * Striping and failover over the four soft-RoCE devices that links.sh has made. Link i joins the
 * initiator's device rxe_near<i> with the target's device in the same subnet, which has the other
 * number. The route tcp is permitted, on loopback, and must stay unused. */
#include "support/gpu.h"
#include "support/pair.h"
#include "support/place.h"
#include "support/process.h"

#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define SIZE (16 * MIB)

static char *local, expected[SIZE];
static uint64_t remote, segments_before;

static void run_shell(const char *command)
{
    pid_t pid = fork();
    if (pid == 0)
        _exit(execle("/bin/sh", "sh", "-c", command, NULL,
                     (char *[]){"PATH=/usr/bin:/usr/sbin", NULL}));
    assert_exits_cleanly(pid);
}

static uint64_t number_in(const char *path)
{
    char line[32] = "";
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    assert_non_null(fgets(line, sizeof(line), file));
    fclose(file);
    return strtoull(line, NULL, 10);
}

/* The packets that a device has sent and received. One holds up to 4 KiB. */
static uint64_t packets_of(const char *side, unsigned number)
{
    uint64_t packets = 0;
    for (int way = 0; way < 2; way++) {
        char path[128];
        snprintf(path, sizeof(path), "/sys/class/infiniband/rxe_%s%u/ports/1/hw_counters/%s_pkts",
                 side, number, way ? "rcvd" : "sent");
        packets += number_in(path);
    }
    return packets;
}

/* The TCP segments that the guest has sent. Of the two lines for TCP, the first has the names. */
static uint64_t tcp_segments(void)
{
    char line[1024];
    uint64_t segments = UINT64_MAX;
    FILE *counters = fopen("/proc/net/snmp", "re");
    assert_non_null(counters);
    while (fgets(line, sizeof(line), counters)) {
        char *field = line + strlen("Tcp:");
        for (int column = 0; strncmp(line, "Tcp:", 4) == 0 && column < 11; column++)
            segments = strtoull(field, &field, 10);
    }
    fclose(counters);
    assert_int_not_equal(segments, UINT64_MAX);
    return segments;
}

static tow_link_info link_between(struct pair *pair, unsigned near, unsigned far)
{
    char name[64];
    snprintf(name, sizeof(name), "rxe_near%u:1 to rxe_far%u:1", near, far);
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 1);
    tow_link_info found = {.state = TOW_LINK_DOWN}, one;
    for (size_t i = 0; tow_request_link(request, i, &one) == TOW_OK; i++)
        found = strcmp(one.name, name) == 0 ? one : found;
    tow_request_release(request);
    return found;
}

struct wish {
    struct pair *pair;
    unsigned near, far;
};

/* Links are tried only while there are requests. */
static bool is_up(void *arg)
{
    const struct wish *wish = arg;
    struct pair *pair = wish->pair;
    assert_ok(pair_move(pair, TOW_READ, pair->local, pair->remote, 4 * KIB));
    return link_between(pair, wish->near, wish->far).state == TOW_LINK_UP;
}

static void await_links(struct pair *pair)
{
    for (unsigned i = 0; i < 2; i++)
        wait_until(is_up, &(struct wish){pair, i, !i});
}

/* Breaks or mends the bridge's port of one device. The port is set down, which takes the device's
 * carrier, or else it leaves the bridge. A command would start too late under emulation. */
static void set_port(const char *side, unsigned number, bool by_carrier, bool works)
{
    struct ifreq request = {.ifr_flags = works ? IFF_UP : 0};
    snprintf(request.ifr_name, sizeof(request.ifr_name), "to-%s%u", side, number);
    if (!by_carrier) {
        request.ifr_ifindex = (int)if_nametoindex(request.ifr_name);
        snprintf(request.ifr_name, sizeof(request.ifr_name), "switch");
    }
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    assert_int_equal(ioctl(fd,
                           by_carrier ? SIOCSIFFLAGS
                           : works    ? SIOCBRADDIF
                                      : SIOCBRDELIF,
                           &request),
                     0);
    close(fd);
}

static int with_host_memory(void **state)
{
    segments_before = tcp_segments();
    struct pair *pair = *state = pair_open("120 s");
    local = pair_memory[0] ? tow_pointer(gpu_alloc(SIZE, GPU_DEVICE, 0)) : pages_map(SIZE);
    assert_ok(place_register(pair->agent, local, SIZE, 0));
    remote = remote_region(&pair->target, SIZE, pair->memory);
    remote_introduce(&pair->target, pair->agent);
    await_links(pair);
    return 0;
}

static int with_gpu_memory(void **state)
{
    pair_memory[0] = pair_memory[1] = DEVICE;
    with_host_memory(state);
    pair_memory[0] = pair_memory[1] = PRIVATE;
    return 0;
}

static int tear_down(void **state)
{
    uint64_t start = tow_now();
    pair_teardown(state);
    print_message("The agents closed in %lu ms.\n", (tow_now() - start) / TOW_MS);
    set_port("near", 0, true, true);
    assert_int_equal(tcp_segments(), segments_before);
    return 0;
}

static tow_request *post_fresh(struct pair *pair, tow_direction direction)
{
    /* Each stretch of 512 bytes differs from the others, and from what it has held before. */
    static uint64_t count;
    for (size_t at = 0; at < SIZE; at += 512)
        memcpy(expected + at, &(uint64_t){++count}, sizeof(count));
    if (direction == TOW_READ)
        remote_poke(&pair->target, remote, expected, SIZE);
    else
        place_write((uintptr_t)local, expected, SIZE);
    tow_list *here = list_of((uintptr_t)local, SIZE, 0, 1), *there = list_of(remote, SIZE, 0, 1);
    tow_request *request;
    assert_ok(tow_request_create(pair->agent, direction, here, pair->peer, there, 0, &request));
    tow_list_destroy(here);
    tow_list_destroy(there);
    assert_ok(tow_request_set_notification(request, "done", 4));
    assert_pending(tow_request_post(request));
    return request;
}

static void assert_ends_well(struct pair *pair, tow_request *request)
{
    assert_ok(tow_request_wait(request, 2 * PATIENCE_MS));
    assert_string_equal(tow_request_route(request), "ucx");
    tow_request_release(request);
    assert_int_equal(memcmp(place_view(local, SIZE), expected, SIZE), 0);
    assert_int_equal(memcmp(remote_peek(&pair->target, remote, SIZE), expected, SIZE), 0);
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
}

/* Checks which devices of each side carry a part of one request, as bits by number. */
static void assert_takes_devices(struct pair *pair, tow_direction direction, unsigned near,
                                 unsigned far)
{
    const char *const sides[] = {"near", "far"};
    uint64_t before[4];
    for (unsigned i = 0; i < 4; i++)
        before[i] = packets_of(sides[i / 2], i % 2);
    assert_ends_well(pair, post_fresh(pair, direction));
    for (unsigned i = 0; i < 4; i++) {
        uint64_t packets = packets_of(sides[i / 2], i % 2) - before[i];
        print_message("rxe_%s%u: %lu packets%s", sides[i / 2], i % 2, packets, i < 3 ? ", " : "\n");
        assert_int_equal(packets > 64, (near | far << 2) >> i & 1);
    }
}

static void one_request_takes_both_devices(void **state)
{
    assert_takes_devices(*state, TOW_READ, 3, 3);
    assert_takes_devices(*state, TOW_WRITE, 3, 3);
}

struct traffic {
    unsigned link;
    uint64_t packets;
};

static bool has_carried(void *arg)
{
    const struct traffic *traffic = arg;
    return packets_of("near", traffic->link) > traffic->packets;
}

static void break_under_request(struct pair *pair, tow_direction direction, const char *side,
                                unsigned link, bool by_carrier)
{
    unsigned device = strcmp(side, "near") == 0 ? link : !link;
    uint64_t failures = link_between(pair, link, !link).failures;
    struct traffic traffic = {link, packets_of("near", link) + 64};
    tow_request *request = post_fresh(pair, direction);
    wait_until(has_carried, &traffic);
    set_port(side, device, by_carrier, false);
    uint64_t broken_at = tow_now();
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    print_message("The request ended %lu ms after the break.\n", (tow_now() - broken_at) / TOW_MS);
    assert_ends_well(pair, request);
    tow_link_info info = link_between(pair, link, !link);
    assert_int_equal(info.state, TOW_LINK_DOWN);
    assert_true(info.failures > failures);
    assert_takes_devices(pair, direction, 1u << !link, 1u << link);

    set_port(side, device, by_carrier, true);
    await_links(pair);
    assert_takes_devices(pair, direction, 3, 3);
}

static void a_request_survives_the_loss_of_a_carrier_and_the_link_returns(void **state)
{
    break_under_request(*state, TOW_READ, "near", 0, true);
    break_under_request(*state, TOW_WRITE, "far", 1, true);
}

static void a_request_survives_a_link_that_drops_everything_and_the_link_returns(void **state)
{
    break_under_request(*state, TOW_READ, "far", 1, false);
    break_under_request(*state, TOW_WRITE, "near", 0, false);
}

/* The bridge holds back the first WRITE's packets for rxe_far0, and delivers them after the second
 * WRITE. They are in order, so they have arrived once the link is up again. */
static void no_late_put_lands_and_the_lost_link_holds_no_lease(void **state)
{
    struct pair *pair = *state;
    assert_takes_devices(pair, TOW_WRITE, 3, 3);
    run_shell("tc qdisc replace dev to-far0 root handle 1: tbf rate 8bit burst 10kb limit 64m");
    for (int i = 0; i < 2; i++)
        assert_ends_well(pair, post_fresh(pair, TOW_WRITE));
    assert_int_equal(link_between(pair, 1, 0).state, TOW_LINK_DOWN);
    assert_ok(remote_call(&pair->target, REMOTE_FENCE, 0, 0, 0));
    uint64_t before = number_in("/sys/class/net/far0/statistics/rx_bytes");
    run_shell("tc qdisc replace dev to-far0 root handle 1: tbf rate 10gbit burst 1mb limit 64m");
    await_links(pair);
    run_shell("tc qdisc delete dev to-far0 root");
    assert_true(number_in("/sys/class/net/far0/statistics/rx_bytes") > before + 48 * KIB);
    assert_int_equal(memcmp(remote_peek(&pair->target, remote, SIZE), expected, SIZE), 0);
}

/* UCX is told to give GPU memory to one device, and takes the first on each side. Those two are in
 * different subnets, so their link is made for the occasion. */
static void gpu_memory_keeps_to_its_own_devices_while_they_work(void **state)
{
    struct pair *pair = *state;
    wait_until(is_up, &(struct wish){pair, 0, 0});
    assert_takes_devices(pair, TOW_READ, 1, 1);
    assert_takes_devices(pair, TOW_WRITE, 1, 1);
    set_port("near", 0, true, false);
    assert_ends_well(pair, post_fresh(pair, TOW_WRITE));
    assert_takes_devices(pair, TOW_READ, 2, 1);
    /* The agents must also close while that device is down. */
}

#define CASE(name, set_up) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    bool is_target = getenv("UCX_NET_DEVICES");
    setenv("UCX_NET_DEVICES", is_target ? "rxe_far0:1,rxe_far1:1" : "rxe_near0:1,rxe_near1:1", 1);
    remote_main(argc, argv);
    pair_routes = "ucx,tcp";
    const struct CMUnitTest tests[] = {
        CASE(one_request_takes_both_devices, with_host_memory),
        CASE(a_request_survives_the_loss_of_a_carrier_and_the_link_returns, with_host_memory),
        CASE(a_request_survives_a_link_that_drops_everything_and_the_link_returns,
             with_host_memory),
        CASE(no_late_put_lands_and_the_lost_link_holds_no_lease, with_host_memory),
        CASE(gpu_memory_keeps_to_its_own_devices_while_they_work, with_gpu_memory),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
