/* Sharing a mapped file leaves the fcntl locks that either process holds on it. */
#include "support/mapped_file.h"
#include "support/pair.h"
#include "support/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    CLOSE_RANGE = 436 /* the system call */
};

static void lock(int fd)
{
    assert_int_equal(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}), 0);
}

/* A lock of the open file conflicts even with this process's own. */
static bool is_locked(int fd)
{
    struct flock wanted = {.l_type = F_WRLCK};
    assert_int_equal(fcntl(fd, F_OFD_GETLK, &wanted), 0);
    return wanted.l_type != F_UNLCK;
}

static void share_locked(struct pair *pair, int fd, bool mappable)
{
    assert_int_equal(ftruncate(fd, MIB), 0);
    char *bytes = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    lock(fd);
    assert_ok(tow_register(pair->agent, bytes, MIB, 0));
    assert_true(is_locked(fd));
    if (mappable) {
        remote_meet(&pair->target, pair->agent);
        assert_ok(
            remote_call(&pair->target, REMOTE_WRITE_ONCE, pair->remote, (uintptr_t)bytes, MIB));
        assert_true(all_bytes_are(bytes, MIB, 7));
    }
    assert_ok(tow_deregister(pair->agent, bytes, MIB));
    assert_true(is_locked(fd));
    munmap(bytes, MIB);
    close(fd);
}

static void the_owner_keeps_its_lock(void **state)
{
    struct pair *pair = *state;
    assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, MIB, 7));
    char name[] = "/dev/shm/towline-test-XXXXXX";
    int named = mkostemp(name, O_CLOEXEC);
    share_locked(pair, named, true);
    unlink(name);
    share_locked(pair, memfd_create("locked", MFD_CLOEXEC), true);
    share_locked(pair, open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), false);
}

static void the_initiator_keeps_its_lock(void **state)
{
    struct pair *pair = *state;
    for (enum remote_memory memory = MEMFD; memory <= TMPFS_FILE; memory++) {
        uint64_t address = remote_region(&pair->target, MIB, memory);
        remote_introduce(&pair->target, pair->agent);
        assert_ok(remote_call(&pair->target, REMOTE_FILL, address, MIB, memory));
        int fd = mapped_file_open(&pair->target, address);
        lock(fd);
        assert_ok(pair_move(pair, TOW_READ, pair->local, address, MIB));
        assert_true(all_bytes_are(pair->local, MIB, (int)memory));
        assert_true(is_locked(fd));
        close(fd);
    }
}

static void also_on_a_kernel_without_close_range(void **state)
{
    refuse_system_call(CLOSE_RANGE, ENOSYS);
    the_initiator_keeps_its_lock(state);
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    pair_routes = "map";
    const struct CMUnitTest tests[] = {
        PAIR_TEST(the_owner_keeps_its_lock),
        PAIR_TEST(the_initiator_keeps_its_lock),
        PAIR_TEST(also_on_a_kernel_without_close_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
