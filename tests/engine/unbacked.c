/* Memory with no pages behind it fails the request and kills nobody, on every route.
 * usage: test_unbacked [SETUP]. It runs in a mount namespace of its own. */
#include "base/util.h"
#include "spi/device.h"
#include "support/key_file.h"
#include "support/mapped_file.h"
#include "support/pair.h"
#include "support/process.h"
#include "support/seccomp.h"
#include "support/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SIZE (4 * MIB)

static const struct setup {
    const char *name, *routes;
    const char *variable, *value;
    const struct store *store;
    bool filtered; /* seccomp refuses process_vm_readv, in this and every later setup */
} setups[] = {
    {"self", "self"},
    {"map", "map"},
    {"ring", "ring"},
    {"cma", "cma"},
    {"auto", "auto"},
    {"tcp", "tcp", "TOW_TCP_CHECKSUM", "off"},
    {"checksum", "tcp", "TOW_TCP_CHECKSUM", "on"},
    {"tls", "tcp", "TOW_KEY_FILE"},
    {"ucx", "ucx"},
#ifndef __SANITIZE_THREAD__ /* it sees no order between a put and the target's own accesses */
    {"ucx-rma", "ucx", "TOW_UCX_METHOD", "rma"},
    {"fabric", "fabric", "FI_PROVIDER", "tcp"},
#endif
    {"file", "self", .store = &file_store},
    {"file-threads", "self", "TOW_FILE_ENGINE", "threads", &file_store},
    {"file-direct", "self", .store = &direct_store},
    {"s3", "self", .store = &s3_store},
    {"map-filtered", "map", .filtered = true},
    {"ring-filtered", "ring", .filtered = true},
};

/* A registered mapping of a file on one side, and the part of the pool that it is paired with. */
struct subject {
    uint64_t local, remote;
    int fd;
};

/* The file is sparse, on a new tmpfs with these options. */
static struct subject subject_make(struct pair *pair, bool is_local, size_t size, const char *room)
{
    struct remote here = {.agent = pair->agent}, *owner = is_local ? &here : &pair->target;
    assert_int_equal(mount("tmpfs", "/dev/shm", "tmpfs", 0, room), 0);
    assert_ok(remote_call(owner, REMOTE_ALLOCATE, size, TMPFS_FILE, 0));
    assert_int_equal(umount2("/dev/shm", MNT_DETACH), 0);
    uint64_t address = owner->value;
    assert_ok(remote_call(owner, REMOTE_REGISTER, address, size, 0));
    if (pair->peer)
        remote_introduce(&pair->target, pair->agent);
    return (struct subject){is_local ? address : (uintptr_t)pair->local,
                            is_local ? pair->remote : address, mapped_file_open(owner, address)};
}

static tow_status move(struct pair *pair, tow_direction direction, struct subject subject,
                       size_t size)
{
    return pair_move(pair, direction, tow_pointer(subject.local), subject.remote, size);
}

/* Storage is never the mapping. */
static int sides(void)
{
    return store ? 1 : 2;
}

static void assert_round_trip(struct pair *pair, struct subject subject)
{
    char *local = tow_pointer(subject.local), *sent = malloc(SIZE);
    random_fill(sent, SIZE);
    memcpy(local, sent, SIZE);
    assert_ok(move(pair, TOW_WRITE, subject, SIZE));
    memset(local, 0, SIZE);
    assert_ok(move(pair, TOW_READ, subject, SIZE));
    assert_memory_equal(local, sent, SIZE);
    free(sent);
}

static void assert_still_works(struct pair *pair)
{
    assert_round_trip(pair, (struct subject){(uintptr_t)pair->local, pair->remote});
}

static void a_sparse_file_on_a_full_tmpfs_fails_the_request(void **state)
{
    struct pair *pair = *state;
    for (int side = 0; side < sides(); side++) {
        for (tow_direction direction = TOW_READ; direction <= TOW_WRITE; direction++) {
            struct subject subject = subject_make(pair, side == 0, SIZE, "size=2m");
            assert_fails(move(pair, direction, subject, SIZE), TOW_ERR_IO, "no pages behind it");
            close(subject.fd);
        }
    }
    assert_still_works(pair);
}

static void a_truncated_file_fails_requests_until_it_grows_again(void **state)
{
    struct pair *pair = *state;
    for (int side = 0; side < sides(); side++) {
        struct subject subject = subject_make(pair, side == 0, SIZE, "size=8m");
        assert_round_trip(pair, subject);
        assert_int_equal(ftruncate(subject.fd, 0), 0);
        for (tow_direction direction = TOW_READ; direction <= TOW_WRITE; direction++) {
            assert_fails(move(pair, direction, subject, SIZE), TOW_ERR_IO, "no pages behind it");
            assert_fails(move(pair, direction, subject, 100), TOW_ERR_IO, "no pages behind it");
        }
        assert_int_equal(ftruncate(subject.fd, 2 * SIZE), 0);
        assert_round_trip(pair, subject);
        close(subject.fd);
    }
}

static bool has_pages(void *fd)
{
    struct stat file;
    return fstat(*(int *)fd, &file) == 0 && (size_t)file.st_blocks * 512 >= SIZE;
}

static void a_file_that_is_truncated_in_mid_transfer_fails_only_its_own_request(void **state)
{
    struct pair *pair = *state;
    for (int side = 0; side < 2; side++) {
        for (tow_direction direction = TOW_READ; direction <= TOW_WRITE; direction++) {
            struct subject subject = subject_make(pair, side == 0, SIZE, "size=8m");
            tow_list *local = list_of(subject.local, SIZE, 0, 1u << 30);
            tow_list *remote = list_of(subject.remote, SIZE, 0, 1u << 30);
            tow_request *request, *other = pair_endless(pair, direction, MIB);
            assert_ok(
                tow_request_create(pair->agent, direction, local, pair->peer, remote, 0, &request));
            assert_ok(tow_request_set_priority(other, TOW_BACKGROUND)); /* so that both move */
            assert_pending(tow_request_post(request));
            assert_pending(tow_request_post(other));
            wait_until(has_pages, &subject.fd);
            assert_int_equal(ftruncate(subject.fd, 0), 0);
            assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_IO, "no pages behind it");
            assert_pending(tow_request_wait(other, 0));
            assert_ok(tow_request_cancel(other));
            tow_request_release(other);
            tow_request_release(request);
            tow_list_destroy(local);
            tow_list_destroy(remote);
            close(subject.fd);
        }
    }
    assert_still_works(pair);
}

static void a_read_allocates_only_the_pages_that_it_reads(void **state)
{
    struct pair *pair = *state;
    size_t page = (size_t)getpagesize(), count = SIZE / page;
    struct subject subject = subject_make(pair, false, 16 * SIZE, "size=128m");
    tow_list *local = list_of(subject.local, page, page, count);
    tow_list *remote = list_of(subject.remote, page, 16 * page, count);
    tow_request *request;
    assert_ok(tow_request_create(pair->agent, TOW_READ, local, pair->peer, remote, 0, &request));
    assert_ok(run(request));
    struct stat file;
    assert_int_equal(fstat(subject.fd, &file), 0);
    assert_in_range(file.st_blocks * 512, 0, SIZE);
    tow_request_release(request);
    tow_list_destroy(local);
    tow_list_destroy(remote);
    close(subject.fd);
}

/* Where the machine has a huge page free, the requests succeed instead. */
static void huge_pages_that_have_run_out_fail_the_request(void **state)
{
    struct pair *pair = *state;
    int fd = memfd_create("huge", MFD_HUGETLB | MFD_ALLOW_SEALING | MFD_CLOEXEC);
    struct stat file;
    assert_int_equal(fstat(fd, &file), 0);
    size_t size = (size_t)file.st_blksize;
    assert_int_equal(ftruncate(fd, (off_t)size), 0);
    assert_int_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    char *huge = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
    assert_ok(tow_register(pair->agent, huge, size, 0));
    tow_status expected = fallocate(fd, 0, 0, (off_t)size) == 0 ? TOW_OK : TOW_ERR_IO;
    for (tow_direction direction = TOW_READ; direction <= TOW_WRITE; direction++)
        assert_int_equal(pair_move(pair, direction, huge, pair->remote, MIB), expected);
    if (pair->peer) {
        remote_meet(&pair->target, pair->agent);
        assert_int_equal(
            remote_call(&pair->target, REMOTE_WRITE_ONCE, pair->remote, (uintptr_t)huge, MIB),
            expected);
    }
    assert_ok(tow_deregister(pair->agent, huge, size));
    munmap(huge, size);
    close(fd);
    assert_still_works(pair);
}

static bool is_fragile(const void *address, size_t size)
{
    struct tow_facts facts;
    assert_ok(tow_detect(TOW_MEM_HOST, &(tow_block){(uintptr_t)address, size}, &facts));
    return facts.fragile;
}

static void only_memory_that_can_lose_its_pages_pays_for_the_check(void **state)
{
    void *allocated;
    assert_ok(tow_alloc(MIB, &allocated));
    assert_false(is_fragile(allocated, MIB));
    assert_ok(tow_free(allocated));
    assert_false(is_fragile(pages_map(MIB), MIB));
    assert_false(is_fragile(mmap(NULL, MIB, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0), MIB));

    int fd = memfd_create("own", MFD_ALLOW_SEALING | MFD_CLOEXEC);
    assert_int_equal(ftruncate(fd, MIB), 0);
    char *shared = mmap(NULL, 2 * MIB, PROT_READ, MAP_SHARED, fd, 0);
    assert_true(is_fragile(shared, MIB));
    assert_true(is_fragile(mmap(NULL, MIB, PROT_READ, MAP_PRIVATE, fd, 0), MIB));
    assert_int_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    assert_false(is_fragile(shared, MIB));
    assert_true(is_fragile(shared, 2 * MIB));
    close(fd);
}

/* In a mount namespace of its own, where the setting only seems to be on. */
static int allocate_without_overcommit(void)
{
    int fd = mount("tmpfs", "/proc/sys/vm", "tmpfs", 0, NULL) == 0
                 ? open("/proc/sys/vm/overcommit_memory", O_WRONLY | O_CREAT | O_CLOEXEC, 0600)
                 : -1;
    assert_int_equal(write(fd, "2\n", 2), 2);
    void *allocated;
    tow_agent *agent;
    assert_ok(tow_agent_create("strict", NULL, &agent));
    assert_ok(tow_alloc(MIB, &allocated));
    struct stat file;
    fd = mapped_file_open(&(struct remote){.agent = agent}, (uintptr_t)allocated);
    assert_int_equal(fstat(fd, &file), 0);
    assert_ok(tow_agent_destroy(agent));
    return (size_t)file.st_blocks * 512 < MIB;
}

static void our_memfds_have_no_holes_where_memory_is_not_overcommitted(void **state)
{
    int channel;
    assert_exits_cleanly(spawn_self("--strict", "", CLONE_NEWNS, &channel));
    close(channel);
}

static int run_setup(const struct setup *setup)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(a_sparse_file_on_a_full_tmpfs_fails_the_request),
        PAIR_TEST(a_truncated_file_fails_requests_until_it_grows_again),
        PAIR_TEST(huge_pages_that_have_run_out_fail_the_request),
        /* The rest are not for storage. */
        PAIR_TEST(a_file_that_is_truncated_in_mid_transfer_fails_only_its_own_request),
        PAIR_TEST(a_read_allocates_only_the_pages_that_it_reads),
    };
    store = setup->store;
    pair_routes = setup->routes;
    if (store && store->possible && !store->possible())
        return getenv("CI") != NULL;
    if (setup->filtered)
        refuse_system_call(SYS_process_vm_readv, EPERM);
    if (setup->variable)
        setenv(setup->variable, setup->value ? setup->value : key_file_of(OUR_KEY), 1);
    print_message("On %s:\n", setup->name);
    int failed =
        _cmocka_run_group_tests(setup->name, tests, store ? 3 : TOW_COUNT(tests), NULL, NULL);
    if (setup->variable)
        unsetenv(setup->variable);
    return failed;
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    if (argc > 1 && strcmp(argv[1], "--strict") == 0)
        return allocate_without_overcommit();
    if (argc < 2 || strcmp(argv[1], "--inside") != 0)
        return execlp("unshare", "unshare", geteuid() ? "-rm" : "-m", argv[0], "--inside", argv[1],
                      NULL);
    setenv("TOW_CUFILE", "off", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_memory_that_can_lose_its_pages_pays_for_the_check),
        cmocka_unit_test(our_memfds_have_no_holes_where_memory_is_not_overcommitted),
    };
    int failed = argc > 2 ? 0 : cmocka_run_group_tests(tests, NULL, NULL);
    for (size_t i = 0; i < TOW_COUNT(setups); i++) {
        if (argc == 2 || strcmp(argv[2], setups[i].name) == 0)
            failed += run_setup(&setups[i]);
    }
    return failed != 0;
}
