/* Registering host memory as on Linux 4.18 in a container: with no PROCMAP_QUERY, no userfaultfd
 * and no newer advice. */
#include "base/util.h"
#include "devices/host/maps.h"
#include "support/process.h"
#include "support/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SIZE (64 * KIB)
#define READ_WRITE (PROT_READ | PROT_WRITE)

enum sort {
    PRIVATE,
    SHARED,
    SHARED_FILE,
    PRIVATE_FILE,
    SHARED_MEMFD,
    SORTS
};

/* The reader reaches the owner by `map` alone. */
static tow_agent *owner, *reader;
static char *landing;
static int file, memfd;

static char *map_as(char *place, size_t size, enum sort sort, int protection, size_t offset)
{
    int fd = sort == SHARED_MEMFD ? memfd : sort >= SHARED_FILE ? file : -1;
    int flags = (sort == PRIVATE || sort == PRIVATE_FILE ? MAP_PRIVATE : MAP_SHARED) |
                (fd < 0 ? MAP_ANONYMOUS : 0) | (place ? MAP_FIXED : 0);
    char *mapped = mmap(place, size, protection, flags, fd, fd < 0 ? 0 : (off_t)offset);
    assert_ptr_not_equal(mapped, MAP_FAILED);
    return mapped;
}

/* Each SIZE bytes of the two files hold their number, counted from 1 and from 101. */
static void fill_files(void)
{
    static char bytes[SIZE];
    for (int i = 0; i < 32; i++) {
        memset(bytes, 1 + i, SIZE);
        assert_int_equal(pwrite(file, bytes, SIZE, i * (off_t)SIZE), SIZE);
        memset(bytes, 101 + i, SIZE);
        assert_int_equal(pwrite(memfd, bytes, SIZE, i * (off_t)SIZE), SIZE);
    }
}

static tow_status move(tow_agent *agent, tow_direction direction, const char *local,
                       const char *peer, const char *remote)
{
    tow_list *here = list_of((uintptr_t)local, SIZE, 0, 1);
    tow_list *there = list_of((uintptr_t)remote, SIZE, 0, 1);
    tow_request *request = NULL;
    tow_status status = tow_request_create(agent, direction, here, peer, there, 0, &request);
    status = status == TOW_OK ? tow_request_post(request) : status;
    status = status == TOW_PENDING ? tow_request_wait(request, PATIENCE_MS) : status;
    tow_request_release(request);
    tow_list_destroy(here);
    tow_list_destroy(there);
    return status;
}

static void introduce(tow_agent *agent, tow_agent *to)
{
    tow_bytes metadata;
    assert_ok(tow_metadata_export(agent, &metadata));
    assert_ok(tow_peer_load(to, metadata.data, metadata.size, NULL));
    tow_bytes_free(&metadata);
}

/* The bytes that this thread has read, from /proc/self/maps among others. */
static uint64_t bytes_read(void)
{
    char text[64] = "";
    int fd = open("/proc/thread-self/io", O_RDONLY | O_CLOEXEC);
    assert_true(read(fd, text, sizeof(text) - 1) > 0);
    close(fd);
    return strtoull(text + strlen("rchar: "), NULL, 10);
}

/* A line of /proc/self/maps has about 100 bytes. */
static void registering_reads_no_list_of_mappings(void **state)
{
    const size_t page = (size_t)getpagesize(), others = 20000;
    char *area = map_as(NULL, others * page + 3 * SIZE, PRIVATE, PROT_NONE, 0);
    for (size_t i = 0; i < others; i += 2)
        assert_int_equal(mprotect(area + i * page, page, PROT_READ), 0);
    char *buffer = area + others * page + SIZE;
    introduce(owner, reader); /* the first time, OpenSSL reads its settings */
    for (int i = 0; i < 2 * SORTS; i++) {
        map_as(buffer, SIZE, (enum sort)(i / 2), i % 2 ? PROT_READ : READ_WRITE, SIZE);
        uint64_t before = bytes_read();
        assert_ok(tow_register(owner, buffer, SIZE, 0));
        introduce(owner, reader);
        assert_ok(tow_deregister(owner, buffer, SIZE));
        assert_in_range(bytes_read() - before, 1, 1000);
    }
    munmap(buffer, SIZE);
    uint64_t before = bytes_read();
    assert_fails(tow_register(owner, buffer, SIZE, 0), TOW_ERR_INVALID, "no readable");
    assert_in_range(bytes_read() - before, 1, 1000);
    munmap(area, others * page + 3 * SIZE);
}

/* Whether the probes say of `address` what the text does. */
static bool is_described_truly(const char *address, size_t guessed_size)
{
    struct tow_maps *maps;
    struct tow_mapping found, listed;
    uint64_t at = (uintptr_t)address;
    if (tow_maps_open(&maps) != TOW_OK)
        return false;
    bool both = tow_maps_find(maps, at, at + guessed_size, &found) == TOW_OK &&
                tow_maps_next(maps, at, &listed) == TOW_OK;
    tow_maps_close(maps);
    return both && found.start == listed.start && found.end == listed.end &&
           found.readable == listed.readable && found.writable == listed.writable &&
           found.shared == listed.shared && found.anonymous == listed.anonymous &&
           found.backing == listed.backing &&
           (!found.shared || (found.device == listed.device && found.inode == listed.inode &&
                              found.offset == listed.offset));
}

/* Returns NULL if every answer was true. The area's ends stay inaccessible, so that what it holds
 * merges with no other thread's. */
static void *remap_and_compare(void *area)
{
    static const int protections[] = {READ_WRITE, READ_WRITE, PROT_READ, PROT_NONE};
    const size_t page = (size_t)getpagesize(), pages = MIB / page;
    char *inside = (char *)area + SIZE;
    unsigned seed = (unsigned)((uintptr_t)area / page);
    map_as(inside, MIB, PRIVATE, READ_WRITE, 0);
    for (int round = 0; round < 300; round++) {
        size_t first = (size_t)rand_r(&seed) % pages;
        size_t count = 1 + (size_t)rand_r(&seed) % (pages - first);
        for (int again = 0; again < 2; again++) { /* the second has bounds that are remembered */
            map_as(inside + first * page, count * page, (enum sort)(rand_r(&seed) % SORTS),
                   protections[rand_r(&seed) % 4], (size_t)rand_r(&seed) % 8 * page);
            if (!is_described_truly(inside + first * page + count * page / 2, 1) ||
                !is_described_truly(inside + (size_t)rand_r(&seed) % MIB, count * page))
                return area;
        }
    }
    return NULL;
}

static void every_mapping_is_described_as_the_kernel_lists_it(void **state)
{
    const size_t each = MIB + 2 * SIZE;
    pthread_t threads[2];
    char *areas = map_as(NULL, 2 * each, PRIVATE, PROT_EXEC, 0);
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, remap_and_compare, areas + i * each), 0);
    void *wrong[2];
    for (size_t i = 0; i < 2; i++)
        pthread_join(threads[i], &wrong[i]);
    assert_true(!wrong[0] && !wrong[1]);
    munmap(areas, 2 * each);
    assert_true(is_described_truly((char *)&each, 1));
    assert_true(is_described_truly((char *)&file, 1));
}

static void a_peer_maps_what_is_at_the_address_now(void **state)
{
    char *area = map_as(NULL, 4 * SIZE, PRIVATE, PROT_NONE, 0), *buffer = area + 2 * SIZE;
    for (size_t i = 0; i < 8; i++) {
        bool is_memfd = i / 2 % 2;
        map_as(area + SIZE, 2 * SIZE, is_memfd ? SHARED_MEMFD : SHARED_FILE, READ_WRITE, i * SIZE);
        assert_ok(tow_register(owner, buffer, SIZE, 0));
        introduce(owner, reader);
        assert_ok(move(reader, TOW_READ, landing, "owner", buffer));
        assert_true(all_bytes_are(landing, SIZE, (is_memfd ? 102 : 2) + (int)i));
        assert_ok(tow_deregister(owner, buffer, SIZE));
    }
    munmap(area, 4 * SIZE);
}

static void memory_that_became_read_only_is_not_written(void **state)
{
    for (enum sort sort = PRIVATE; sort < SORTS; sort++) {
        char *buffer = map_as(NULL, SIZE, sort, READ_WRITE, 20 * SIZE);
        for (int round = 0; round < 3; round++) {
            assert_int_equal(mprotect(buffer, SIZE, round == 1 ? PROT_READ : READ_WRITE), 0);
            assert_ok(tow_register(reader, buffer, SIZE, 0));
            assert_int_equal(move(reader, TOW_READ, buffer, NULL, landing),
                             round == 1 ? TOW_ERR_DENIED : TOW_OK);
            assert_ok(tow_deregister(reader, buffer, SIZE));
        }
        assert_int_equal(mprotect(buffer, SIZE, PROT_NONE), 0);
        assert_fails(tow_register(reader, buffer, SIZE, 0), TOW_ERR_INVALID, "no readable");
        munmap(buffer, SIZE);
    }
}

static void a_file_in_place_of_ordinary_memory_may_be_truncated(void **state)
{
    char *area = map_as(NULL, 3 * SIZE, PRIVATE, PROT_NONE, 0), *buffer = area + SIZE;
    for (enum sort sort = SHARED_FILE; sort <= PRIVATE_FILE; sort++) {
        map_as(buffer, SIZE, PRIVATE, READ_WRITE, 0);
        assert_ok(tow_register(reader, buffer, SIZE, 0));
        assert_ok(tow_deregister(reader, buffer, SIZE));
        map_as(buffer, SIZE, sort, READ_WRITE, 0)[0] = 1;
        assert_ok(tow_register(reader, buffer, SIZE, 0));
        assert_int_equal(ftruncate(file, 0), 0);
        assert_fails(move(reader, TOW_WRITE, buffer, NULL, landing), TOW_ERR_IO, "truncated");
        assert_ok(tow_deregister(reader, buffer, SIZE));
        fill_files();
    }
    munmap(area, 3 * SIZE);
}

/* Memory that may be a file's is copied by the kernel, which this process can no longer ask for.
 * The buffers are unaligned, as malloc()'s are, so adoption leaves their ends private. */
static void copy_without_the_kernel(const char *route, unsigned flags)
{
    refuse_system_call(SYS_process_vm_readv, EFAULT);
    refuse_system_call(SYS_process_vm_writev, EFAULT);
    const tow_setting settings[] = {{"routes", route}, {0}};
    tow_agent *agents[2];
    char *buffers[2];
    for (int i = 0; i < 2; i++) {
        assert_ok(tow_agent_create(i ? "target" : "initiator", settings, &agents[i]));
        buffers[i] = (char *)memset(pages_map(3 * MIB), i, 3 * MIB) + 16;
        assert_ok(tow_register(agents[i], buffers[i], 2 * MIB, i ? flags : 0));
    }
    introduce(agents[1], agents[0]);
    assert_ok(move(agents[0], TOW_READ, buffers[0], "target", buffers[1] + MIB));
    assert_true(all_bytes_are(buffers[0], SIZE, 1));
    for (int i = 0; i < 2; i++)
        assert_ok(tow_agent_destroy(agents[i]));
}

static void ordinary_memory_is_copied_at_full_speed(void **state)
{
    int channel;
    assert_exits_cleanly(spawn_self("copy", "", 0, &channel));
    close(channel);
}

/* Examining a page faults it in, so the pages that are present count the lookups. */
static void the_pages_of_one_buffer_share_their_lookup(void **state)
{
    enum {
        PAGES = 1000
    };
    const size_t page = (size_t)getpagesize();
    unsigned char present[PAGES];
    assert_int_equal(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
    char *buffer = map_as(NULL, PAGES * page, PRIVATE, READ_WRITE, 0);
    tow_list *pages = list_of((uintptr_t)buffer, page, page, PAGES);
    assert_ok(tow_register_list(owner, pages, 0));
    assert_int_equal(mincore(buffer, PAGES * page, present), 0);
    size_t lookups = 0;
    for (size_t i = 0; i < PAGES; i++)
        lookups += present[i] & 1;
    assert_in_range(lookups, 0, 4);
    assert_ok(tow_deregister_list(owner, pages));
    tow_list_destroy(pages);
    munmap(buffer, PAGES * page);
}

static void a_forked_child_is_told_of_its_own_mappings(void **state)
{
    char *buffer = map_as(NULL, SIZE, PRIVATE, READ_WRITE, 0);
    assert_true(is_described_truly(buffer, SIZE));
    pid_t child = fork();
    if (child == 0)
        _exit(!is_described_truly(map_as(buffer, SIZE, PRIVATE_FILE, READ_WRITE, 0), SIZE) ||
              !is_described_truly(map_as(buffer, SIZE, SHARED_FILE, READ_WRITE, SIZE), SIZE));
    assert_exits_cleanly(child);
    munmap(buffer, SIZE);
}

/* The filter stays, so this test is the last. */
static void the_list_serves_where_the_probes_are_refused(void **state)
{
    refuse_system_call(SYS_mremap, EPERM);
    a_peer_maps_what_is_at_the_address_now(state);
    memory_that_became_read_only_is_not_written(state);
    a_file_in_place_of_ordinary_memory_may_be_truncated(state);
}

static int setup(void **state)
{
    static const tow_setting settings[] = {{"routes", "map"}, {0}};
    refuse_system_call(SYS_ioctl, ENOTTY);
    refuse_system_call(SYS_userfaultfd, EPERM);
    if (!SANITIZED) /* a sanitiser needs advice of its own */
        refuse_system_call(SYS_madvise, EINVAL);
    file = open("/dev/shm", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    memfd = memfd_create("buffers", MFD_CLOEXEC);
    fill_files();
    assert_ok(tow_agent_create("owner", settings, &owner));
    assert_ok(tow_agent_create("reader", settings, &reader));
    landing = pages_map(SIZE);
    assert_ok(tow_register(reader, landing, SIZE, 0));
    return 0;
}

static int teardown(void **state)
{
    assert_ok(tow_agent_destroy(reader));
    assert_ok(tow_agent_destroy(owner));
    return 0;
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        copy_without_the_kernel("ring", 0);
        copy_without_the_kernel("map", TOW_REGISTER_ADOPT);
        return 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(registering_reads_no_list_of_mappings),
        cmocka_unit_test(every_mapping_is_described_as_the_kernel_lists_it),
        cmocka_unit_test(a_peer_maps_what_is_at_the_address_now),
        cmocka_unit_test(memory_that_became_read_only_is_not_written),
        cmocka_unit_test(a_file_in_place_of_ordinary_memory_may_be_truncated),
        cmocka_unit_test(the_pages_of_one_buffer_share_their_lookup),
        cmocka_unit_test(a_forked_child_is_told_of_its_own_mappings),
        cmocka_unit_test(ordinary_memory_is_copied_at_full_speed),
        cmocka_unit_test(the_list_serves_where_the_probes_are_refused),
    };
    return cmocka_run_group_tests(tests, setup, teardown) != 0;
}
