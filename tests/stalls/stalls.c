/* On the route `file`, a stalled file or disk delays only the blocks that are on it, and requests
 * go in the order of their ranks. */
#include "stalls/disk.h"
#include "support/gpu.h"
#include "support/payload.h"
#include "support/place.h"
#include "support/process.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#define PAGE (4 * KIB)
#define POOL (4 * MIB)
#define SETTINGS(...) ((const tow_setting[]){__VA_ARGS__, {NULL, NULL}})

enum {
    DEEP = 300,        /* more I/Os than any class has slots */
    FURTHER_FILES = 16 /* that may stall on a filesystem after the first; see docs/storage.md */
};

/* One way in which bytes reach a file. */
struct way {
    const char *name, *engine;
    tow_direction direction;
    int flags;
    size_t length; /* of each block */
    bool is_durable, uses_gpu;
};

static const struct way ways[] = {
    {"writes to the page cache", "auto", TOW_WRITE, 0, PAGE},
    {"reads through the page cache", "auto", TOW_READ, 0, PAGE},
    {"O_DIRECT reads by io_uring", "auto", TOW_READ, O_DIRECT, PAGE},
    {"O_DIRECT writes by io_uring", "auto", TOW_WRITE, O_DIRECT, PAGE},
    {"O_DIRECT reads by threads", "threads", TOW_READ, O_DIRECT, PAGE},
    {"unaligned O_DIRECT reads", "auto", TOW_READ, O_DIRECT, 100},
    {"syncs", "auto", TOW_WRITE, 0, PAGE, .is_durable = true},
    {"GPU memory", "auto", TOW_READ, 0, PAGE, .uses_gpu = true},
};

static struct disk *disks[2];
static tow_agent *agent;
static uint64_t host, gpu; /* places */
static int fds[DISK_FILES];
static size_t fd_count;

static void open_agent(const char *timeout, const tow_setting *file_settings)
{
    assert_ok(tow_agent_create(
        "stalls", SETTINGS({"routes", "self"}, {"threads", "2"}, {"timeout_ms", timeout}), &agent));
    assert_ok(tow_storage_configure(agent, "file", file_settings));
    assert_ok(place_register(agent, tow_pointer(host), POOL, 0));
    assert_ok(place_register(agent, tow_pointer(gpu), POOL, 0));
}

static int close_agent(void **state)
{
    for (size_t i = 0; i < TOW_COUNT(disks); i++)
        disk_release(disks[i]);
    assert_ok(tow_agent_destroy(agent));
    agent = NULL;
    while (fd_count)
        close(fds[--fd_count]);
    for (size_t i = 0; i < TOW_COUNT(disks); i++)
        disk_forget(disks[i]);
    return 0;
}

/* Registers a descriptor, which the tear-down closes, and returns its place. */
static uint64_t enrol(int fd)
{
    uint64_t place = place_of(TOW_MEM_FILE, (uint64_t)(fds[fd_count++] = fd), 0);
    tow_list *list = list_of(place, 0, 0, 1);
    assert_ok(tow_register_list(agent, list, 0));
    tow_list_destroy(list);
    return place;
}

static uint64_t stalled_file(const struct way *way, unsigned file)
{
    uint64_t place = enrol(disk_open(disks[0], file, way->flags));
    disks[0]->stalls[file] = way->is_durable ? DISK_STALLS_SYNCS : DISK_STALLS_ALL;
    return place;
}

/* The two lists of a request that is being put together. */
struct lists {
    tow_list *local, *remote;
};

/* Adds blocks that are not adjacent in the file, so that each is one I/O. */
static void add_blocks(struct lists *lists, uint64_t memory, uint64_t file, size_t length,
                       size_t count)
{
    if (!lists->local)
        *lists = (struct lists){list_of(memory, 0, 0, 0), list_of(file, 0, 0, 0)};
    list_add_stride(lists->local, memory, length, length, count);
    list_add_stride(lists->remote, file, length, 2 * tow_max(length, PAGE), count);
}

static tow_request *post(struct lists *lists, tow_direction direction, unsigned flags,
                         tow_priority priority)
{
    tow_request *request = NULL;
    assert_ok(
        tow_request_create(agent, direction, lists->local, NULL, lists->remote, flags, &request));
    assert_ok(tow_request_set_priority(request, priority));
    assert_true(tow_request_post(request) >= TOW_OK);
    tow_list_destroy(lists->local);
    tow_list_destroy(lists->remote);
    *lists = (struct lists){0};
    return request;
}

static tow_request *post_way(struct lists *lists, const struct way *way)
{
    return post(lists, way->direction, way->is_durable ? TOW_REQUEST_DURABLE : 0, TOW_NORMAL);
}

static void finish(tow_request *request, tow_status status)
{
    assert_int_equal(tow_request_wait(request, PATIENCE_MS), status);
    tow_request_release(request);
}

static bool holds_any(void *disk)
{
    return ((struct disk *)disk)->holding > 0;
}

static void a_cached_read_ends_in_its_post_behind_a_stalled_write(void **state)
{
    struct lists lists = {0};
    char path[] = "stalls-XXXXXX", *bytes = tow_pointer(host + 2 * MIB);
    open_agent(NULL, NULL);
    int fd = mkstemp(path);
    unlink(path);
    uint64_t cached = enrol(fd), stalled = stalled_file(&ways[0], 0);
    assert_int_equal(pwrite(fd, memset(bytes, 7, PAGE), PAGE, 0), PAGE);
    memset(bytes, 0, PAGE);
    bool lacks_nowait = preadv2(fd, &(struct iovec){bytes, 1}, 1, 0, RWF_NOWAIT) != 1;
    for (size_t i = 0; i < 128; i++)
        add_blocks(&lists, host, stalled + i * MIB, MIB, 1);
    tow_request *write = post_way(&lists, &ways[0]);
    wait_until(holds_any, disks[0]);

    add_blocks(&lists, host + 2 * MIB, cached, PAGE, 1);
    tow_request *read = post(&lists, TOW_READ, 0, TOW_NORMAL);
    assert_true(lacks_nowait || tow_request_status(read) == TOW_OK);
    finish(read, TOW_OK);
    assert_true(all_bytes_are(bytes, PAGE, 7));
    assert_pending(tow_request_status(write));
    disk_release(disks[0]);
    finish(write, TOW_OK);
}

/* What a healthy file is due to get. */
struct due {
    struct disk *disk;
    unsigned file;
    size_t bytes, syncs;
};

static bool has_come(void *arg)
{
    const struct due *due = arg;
    return due->disk->bytes[due->file] >= due->bytes && due->disk->syncs[due->file] >= due->syncs;
}

/* One request has `count` stalled files and then a healthy one. Its first stalled file has `first`
 * blocks, and the others `blocks` each. Another request, for the healthy file alone, follows. */
static void assert_healthy_file_moves(const struct way *way, unsigned count, size_t first,
                                      size_t blocks, struct disk *disk)
{
    print_message("%s\n", way->name);
    open_agent(NULL, SETTINGS({"engine", way->engine}));
    struct lists lists = {0};
    struct due due = {disk, DISK_FILES - 2, DEEP * way->length, way->is_durable};
    uint64_t memory = way->uses_gpu ? gpu : host, spared = memory + POOL / 2;
    uint64_t healthy = enrol(disk_open(disk, due.file, way->flags));
    place_fill(tow_pointer(memory), 0, POOL);
    for (unsigned file = 0; file < count; file++)
        add_blocks(&lists, memory, stalled_file(way, file), way->length, file ? blocks : first);
    add_blocks(&lists, spared, healthy, way->length, DEEP);
    tow_request *mixed = post_way(&lists, way);
    wait_until(has_come, &due);
    wait_until(holds_any, disks[0]);

    add_blocks(&lists, spared + due.bytes, healthy + 64 * MIB, way->length, 100);
    finish(post_way(&lists, way), TOW_OK);
    assert_pending(tow_request_status(mixed));
    disk_release(disks[0]);
    finish(mixed, TOW_OK);
    for (unsigned file = 0; file < count; file++)
        assert_true(has_come(&(struct due){disks[0], file, blocks * way->length, due.syncs}));
    assert_true(all_bytes_are(tow_pointer(spared), (DEEP + 100) * way->length,
                              way->direction == TOW_READ ? (uint8_t)(due.file + 1) : 0));
    close_agent(NULL);
}

static void stalled_files_spare_their_filesystem(void **state)
{
    for (size_t i = 0; i < TOW_COUNT(ways); i++)
        assert_healthy_file_moves(&ways[i], 1 + FURTHER_FILES, DEEP, 20, disks[0]);
}

/* The stalled file leaves room in the ring, so the healthy file's I/Os enter it. There they wait
 * for the kernel's workers, of which there are four for each core. */
static void ios_that_are_stuck_inside_io_uring_are_taken_back(void **state)
{
    assert_healthy_file_moves(&ways[2], 1, 100, 100, disks[0]);
}

static void a_disk_with_any_number_of_stalled_files_spares_another(void **state)
{
    for (size_t i = 0; i < TOW_COUNT(ways); i++)
        assert_healthy_file_moves(&ways[i], DEEP, DEEP, 1, disks[1]);
}

/* The healthy request never ends by itself, so it is traffic for as long as the test needs. */
static void only_requests_for_a_stalled_file_time_out(void **state)
{
    struct lists lists = {0};
    open_agent("400", NULL);
    uint64_t stalled = stalled_file(&ways[0], 0), healthy = enrol(disk_open(disks[0], 1, 0));
    add_blocks(&lists, host, stalled, PAGE, DEEP);
    tow_request *begun = post_way(&lists, &ways[0]);
    wait_until(holds_any, disks[0]);
    lists = (struct lists){list_of(host, PAGE, 0, 1 << 30), list_of(healthy, PAGE, 0, 1 << 30)};
    tow_request *endless = post_way(&lists, &ways[0]);
    add_blocks(&lists, host, stalled, PAGE, 1);
    finish(post_way(&lists, &ways[0]), TOW_ERR_TIMEOUT);

    assert_pending(tow_request_wait(endless, 200));
    assert_pending(tow_request_status(begun)); /* the kernel still has its memory */
    disk_release(disks[0]);
    finish(begun, TOW_ERR_TIMEOUT);
    assert_ok(tow_request_cancel(endless));
    finish(endless, TOW_ERR_CANCELED);
}

/* Request number N has the offsets from N * 64 MiB on, and the disk's log shows their order. One
 * I/O is under way at a time, and the first is held until all requests have been posted. */
static void assert_order(const struct way *way)
{
    static const struct {
        tow_priority priority;
        size_t length, count;
    } posts[] = {{TOW_NORMAL, 128 * KIB, 8},
                 {TOW_BACKGROUND, 128 * KIB, 8},
                 {TOW_NORMAL, 128 * KIB, 8},
                 {TOW_NORMAL, PAGE, 2},
                 {TOW_URGENT, 128 * KIB, 2}};
    tow_request *requests[TOW_COUNT(posts)];
    struct lists lists = {0};
    open_agent(NULL, SETTINGS({"engine", way->engine}, {"depth", "1"}));
    uint64_t file = stalled_file(way, 0);
    for (size_t i = 0; i < TOW_COUNT(posts); i++) {
        add_blocks(&lists, host, file + i * 64 * MIB, posts[i].length, posts[i].count);
        requests[i] = post(&lists, way->direction, 0, posts[i].priority);
        wait_until(holds_any, disks[0]);
    }
    disk_release(disks[0]);
    for (size_t i = 0; i < TOW_COUNT(posts); i++)
        finish(requests[i], TOW_OK);
    char order[DISK_LOG + 1] = "";
    for (size_t i = 0; i < disks[0]->logged; i++)
        order[i] = (char)('0' + disks[0]->log[i] / (64 * MIB));
    /* The background request gets one turn whenever 8 MiB worth of turns has passed it. */
    assert_string_equal(order, "0443300000002122222221111111");
    close_agent(NULL);
}

static void requests_go_by_rank_and_age_and_none_starves(void **state)
{
    assert_order(&(struct way){.engine = "threads", .direction = TOW_READ, .flags = O_DIRECT});
    assert_order(&(struct way){.engine = "auto", .direction = TOW_WRITE, .flags = O_DIRECT});
}

#define STALL_TEST(name) cmocka_unit_test_teardown(name, close_agent)

int main(int argc, char **argv)
{
    if (argc < 2 || strcmp(argv[1], "--inside") != 0)
        return execlp("unshare", "unshare", geteuid() ? "-rm" : "-m", argv[0], "--inside", argv[1],
                      NULL);
    if (!(disks[0] = disk_start()) || !(disks[1] = disk_start())) {
        printf("This process may not mount a filesystem on FUSE.\n");
        return 77;
    }
    setenv("TOW_CUFILE", "off", 1);
    allow_many_descriptors();
    payload_is_unordered = true; /* the stalled files share their memory */
    host = (uintptr_t)pages_map(POOL);
    gpu = gpu_alloc(POOL, GPU_DEVICE, 0);
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    const struct CMUnitTest tests[] = {
        STALL_TEST(a_cached_read_ends_in_its_post_behind_a_stalled_write),
        STALL_TEST(stalled_files_spare_their_filesystem),
        STALL_TEST(ios_that_are_stuck_inside_io_uring_are_taken_back),
        STALL_TEST(a_disk_with_any_number_of_stalled_files_spares_another),
        STALL_TEST(only_requests_for_a_stalled_file_time_out),
        STALL_TEST(requests_go_by_rank_and_age_and_none_starves),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (size_t i = 0; i < TOW_COUNT(disks); i++)
        disk_stop(disks[i]);
    return failed;
}
