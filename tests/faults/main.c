/* usage: faults ROUTES [FILE_ENGINE|tensors|versions]
 * Runs a whole transfer, from creating two agents to destroying them, once for each allocation and
 * system call in it, with that one failing. The step that meets the fault may fail. It must then
 * succeed when tried again, and in the end nothing may be left. Under two_hosts.sh the target is on
 * the far host. */
#include "faults/tensors.h"
#include "support/check.h"
#include "support/hosts.h"

#include "base/util.h"
#include "devices/host/maps_probe.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define BLOCK (4 * KIB)
#define BLOCKS 40
#define SIZE (BLOCK * BLOCKS * 2)
#define ADOPTED (MIB + SIZE)
#define PATIENT_MS 10000

enum {
    /* Calls that poll come again as often as they are asked for. */
    OCCURRENCES_MAX = 12,
    TRIES = 4
};

static const char *routes, *engine;
static char description[64];
static char *adoptable; /* the target's pool, with TOW_ADOPT */
static bool has_two_hosts, moves_tensors, publishes;
static struct fault current;

struct trial {
    tow_agent *agents[2];
    char *pools[2];
    uint64_t file;
    tow_list *lists[2];
    tow_request *requests[2]; /* by direction */
    uint8_t round, written;
};

static size_t size_of(int side)
{
    return adoptable && side ? ADOPTED : SIZE;
}

static tow_status create(struct trial *trial, int side)
{
    tow_setting settings[] = {{"routes", routes}, {"timeout_ms", "100"}, {"log", "off"}, {0}};
    return tow_agent_create(side ? "target" : "initiator", settings, &trial->agents[side]);
}

static tow_status allocate(struct trial *trial, int side)
{
    if (adoptable && side) {
        trial->pools[side] = adoptable;
        return TOW_OK;
    }
    return tow_alloc(SIZE, (void **)&trial->pools[side]);
}

static tow_status enrol(struct trial *trial, int side)
{
    if (engine && side)
        return tow_storage_open(trial->agents[0], TOW_MEM_FILE, description, 0, &trial->file);
    return tow_register(trial->agents[side], trial->pools[side], size_of(side), 0);
}

static tow_status meet(struct trial *trial, int side)
{
    tow_bytes blob = {0};
    tow_status status = tow_metadata_export(trial->agents[side], &blob);
    if (status == TOW_OK)
        status = tow_peer_load(trial->agents[!side], blob.data, blob.size, NULL);
    tow_bytes_free(&blob);
    return status;
}

static tow_status list(struct trial *trial, int side)
{
    bool stored = engine && side;
    tow_status status = trial->lists[side] ? TOW_OK
                                           : tow_list_create(stored ? TOW_MEM_FILE : TOW_MEM_HOST,
                                                             &trial->lists[side]);
    if (status != TOW_OK)
        return status;
    return tow_list_add_stride(trial->lists[side], stored ? 100 : (uintptr_t)trial->pools[side],
                               BLOCK, stored ? trial->file : 0, 2 * BLOCK, BLOCKS);
}

static tow_status make(struct trial *trial, int side)
{
    tow_direction direction = side ? TOW_WRITE : TOW_READ;
    return tow_request_create(trial->agents[0], direction, trial->lists[0],
                              engine ? NULL : "target", trial->lists[1],
                              engine ? TOW_REQUEST_DURABLE : 0, &trial->requests[direction]);
}

static tow_status post_and_wait(tow_request *request)
{
    tow_status status = tow_request_post(request);
    status = status == TOW_PENDING ? tow_request_wait(request, PATIENT_MS) : status;
    assert_int_not_equal(status, TOW_PENDING);
    return status;
}

static void assert_blocks_are(const char *pool, int value)
{
    for (size_t i = 0; i < BLOCKS; i++) {
        assert_true(all_bytes_are(pool + 2 * i * BLOCK, BLOCK, value));
        assert_true(all_bytes_are(pool + (2 * i + 1) * BLOCK, BLOCK, 0));
    }
}

static void fill_blocks(char *pool, int value)
{
    for (size_t i = 0; i < BLOCKS; i++)
        memset(pool + 2 * i * BLOCK, value, BLOCK);
}

/* Those of earlier rounds may have come although their requests failed. */
static void assert_notified_once(struct trial *trial)
{
    int count = 0;
    tow_notification *notification;
    while (tow_notification_take(trial->agents[!engine], 0, &notification) == TOW_OK) {
        count += *(const uint8_t *)notification->data == trial->round;
        tow_notification_free(notification);
    }
    assert_int_equal(count, 1);
}

static tow_status write_blocks(struct trial *trial)
{
    fill_blocks(trial->pools[0], trial->written = ++trial->round);
    tow_status status = tow_request_set_notification(trial->requests[TOW_WRITE], &trial->round, 1);
    status = status == TOW_OK ? post_and_wait(trial->requests[TOW_WRITE]) : status;
    if (status == TOW_OK && !engine)
        assert_blocks_are(trial->pools[1], trial->round);
    if (status == TOW_OK)
        assert_notified_once(trial);
    return status;
}

static tow_status read_blocks(struct trial *trial)
{
    fill_blocks(trial->pools[0], 0);
    tow_status status = post_and_wait(trial->requests[TOW_READ]);
    if (status == TOW_OK)
        assert_blocks_are(trial->pools[0], trial->round);
    return status;
}

static tow_status move(struct trial *trial, int side)
{
    return side ? read_blocks(trial) : write_blocks(trial);
}

static tow_status converse(struct trial *trial, int side)
{
    if (engine)
        return TOW_OK;
    if (side)
        return tow_peer_fence(trial->agents[1], "initiator", 0);
    trial->round++;
    tow_status status = tow_peer_ping(trial->agents[0], "target", TOW_FOREVER);
    if (status == TOW_OK)
        status = tow_notify(trial->agents[0], "target", &trial->round, 1);
    if (status == TOW_OK && (status = tow_notify_flush(trial->agents[0], TOW_FOREVER)) == TOW_OK)
        assert_notified_once(trial);
    return status;
}

static tow_status withdraw(struct trial *trial, int side)
{
    if (engine && side)
        return tow_storage_close(trial->agents[0], TOW_MEM_FILE, trial->file);
    return tow_deregister(trial->agents[side], trial->pools[side], size_of(side));
}

/* Pages are moved in steps of 32 MiB, so this lies across such a boundary, and can fail halfway. */
static void renew_adoptable(void)
{
    static char *area;
    size_t step = 32 * MIB;
    area = area ? area : pages_map(3 * step);
    assert_ptr_equal(mmap(area, 3 * step, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                     area);
    adoptable = area + 2 * step - (uintptr_t)area % step - SIZE / 2 + 8;
    memset(adoptable + SIZE, 9, ADOPTED - SIZE);
}

/* Pages that could not be made private again are let go of at the next adoption. */
static void check_and_drop_adoptable(struct trial *trial)
{
    assert_blocks_are(adoptable, trial->written);
    assert_true(all_bytes_are(adoptable + SIZE, ADOPTED - SIZE, 9));
    renew_adoptable();
    assert_ok(create(trial, 1));
    assert_ok(enrol(trial, 1));
    assert_ok(tow_agent_destroy(trial->agents[1]));
}

/* Links are found and tried beside the first requests, and nothing waits for that. */
static tow_status find_links(struct trial *trial, int side)
{
    usleep(has_two_hosts ? 1500 : 0);
    return has_two_hosts ? read_blocks(trial) : TOW_OK;
}

static tow_status take_step(tow_status (*step)(struct trial *, int), struct trial *trial, int side)
{
    bool is_far = has_two_hosts && side && (step == create || step == meet);
    if (is_far)
        host_enter(FAR);
    tow_status status = step(trial, side);
    if (is_far)
        host_enter(NEAR);
    return status;
}

static bool run_trial(const struct fault *fault)
{
    static tow_status (*const steps[])(struct trial *, int) = {
        create, allocate, enrol, meet, list, make, move, find_links, converse, withdraw};
    if (moves_tensors)
        return run_tensor_trial(routes, publishes, fault);
    struct trial trial = {0};
    inject_begin(fault);
    for (size_t i = 0; i < 2 * TOW_COUNT(steps); i++) {
        tow_status status = take_step(steps[i / 2], &trial, (int)(i % 2));
        for (int tries = 0; status != TOW_OK && tries < TRIES; tries++) {
            assert_true(status < 0 && *tow_last_error());
            if (status != TOW_ERR_TIMEOUT || tries) /* a busy machine can cause a timeout too */
                assert_true(inject_end());
            status = take_step(steps[i / 2], &trial, (int)(i % 2));
        }
        assert_ok(status);
    }
    for (int side = 0; side < 2; side++) {
        tow_request_release(trial.requests[side]);
        tow_list_destroy(trial.lists[side]);
    }
    for (int side = 0; side < 2; side++) {
        assert_ok(tow_agent_destroy(trial.agents[side]));
        assert_ok(tow_free(trial.pools[side] == adoptable ? NULL : trial.pools[side]));
    }
    unlink(strchr(description, ':') + 1);
    bool struck = inject_end();
    if (adoptable)
        check_and_drop_adoptable(&trial);
    return struck;
}

static void print_fault(void)
{
    fprintf(stderr, "The fault was in call %u%s of %s, from:\n", current.occurrence,
            current.lasting ? " and later" : "", inject_site_name(current.site));
    inject_print_site(current.site);
}

static void each_call_fails_in_turn(void **state)
{
    if (getenv("TOW_ADOPT"))
        renew_adoptable();
    run_trial(NULL);   /* for what the process sets up once */
    tow_probes_work(); /* and for what it would set up after a query that failed */
    inject_forget_sites();
    run_trial(NULL);
    struct holdings before = inject_holdings();
    size_t descriptors = open_descriptors(), faults = 0;
    for (size_t site = 0; site < inject_site_count(); site++) {
        /* A trial of versions takes long, so each site fails once, at its first call. */
        unsigned last = publishes ? 1 : OCCURRENCES_MAX;
        for (unsigned n = publishes, struck = true; struck && n <= last; n++) {
            current = (struct fault){site, (unsigned)tow_max(n, 1), n == 0};
            struck = run_trial(&current);
            faults += struck;
            struct holdings after = inject_holdings();
            assert_int_equal(after.allocations, before.allocations);
            /* The process keeps up to 16 buffers for records. */
            assert_in_range(after.large_allocations, 0,
                            getenv("TOW_KEY_FILE") || has_two_hosts ? 16
                                                                    : before.large_allocations);
            assert_int_equal(after.mapped_pages, before.mapped_pages);
            assert_int_equal(after.threads, before.threads);
            assert_int_equal(open_descriptors(), descriptors);
        }
    }
    current.occurrence = 0;
    print_message("%zu faults at %zu sites\n", faults, inject_site_count());
    assert_true(faults > 200);
}

int main(int argc, char **argv)
{
    if ((has_two_hosts = getenv("TOWLINE_TEST_NETNS"))) {
        hosts_main(1, argv);
        unsetenv("UCX_NET_DEVICES");
    }
    routes = argv[1];
    publishes = argc > 2 && strcmp(argv[2], "versions") == 0;
    moves_tensors = publishes || (argc > 2 && strcmp(argv[2], "tensors") == 0);
    engine = argc > 2 && !moves_tensors ? argv[2] : NULL;
    if (engine)
        setenv("TOW_FILE_ENGINE", engine, 1);
    snprintf(description, sizeof(description), "rw,create%s:faults-%d",
             engine && strcmp(engine, "threads") == 0 ? "" : ",direct", getpid());
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_call_fails_in_turn)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    inject_end();
    if (failed && current.occurrence)
        print_fault();
    unlink(strchr(description, ':') + 1);
    return failed != 0;
}
