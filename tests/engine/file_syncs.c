/* The sync round of a durable WRITE, with an fdatasync() that counts its calls and can hang. */
#include "support/pair.h"
#include "support/place.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    FILES = 3
};

static int fds[FILES];
static atomic_uint syncs[FILES];
static atomic_bool stalled, entered;

int fdatasync(int fildes)
{
    for (size_t i = 0; i < FILES; i++)
        syncs[i] += fds[i] == fildes;
    for (entered = true; stalled;)
        usleep(1000);
    return (int)syscall(SYS_fdatasync, fildes);
}

static void register_files(struct pair *pair)
{
    entered = false;
    for (size_t i = 0; i < FILES; i++) {
        fds[i] = memfd_create("disk", MFD_CLOEXEC);
        syncs[i] = 0;
        tow_list *list = list_of(place_of(TOW_MEM_FILE, (uint64_t)fds[i], 0), 0, 0, 1);
        assert_ok(tow_register_list(pair->agent, list, 0));
        tow_list_destroy(list);
    }
}

static int teardown(void **state)
{
    stalled = false;
    int result = pair_teardown(state);
    for (size_t i = 0; i < FILES; i++)
        close(fds[i]);
    return result;
}

/* The last block goes to file `last`. The other blocks alternate between the files before it. */
static tow_request *durable_write(struct pair *pair, size_t blocks, size_t last)
{
    tow_list *local = list_of((uintptr_t)pair->local, 8, 8, blocks);
    tow_list *remote = list_of(place_of(TOW_MEM_FILE, 0, 0), 0, 0, 0);
    tow_request *request = NULL;
    for (size_t i = 0; i < blocks; i++) {
        int fd = fds[last && i + 1 < blocks ? i % last : last];
        list_add(remote, place_of(TOW_MEM_FILE, (uint64_t)fd, 16 * (blocks - i)), 8);
    }
    assert_ok(tow_request_create(pair->agent, TOW_WRITE, local, NULL, remote, TOW_REQUEST_DURABLE,
                                 &request));
    tow_list_destroy(local);
    tow_list_destroy(remote);
    return request;
}

static void each_post_syncs_each_file_once(void **state)
{
    register_files(*state);
    tow_request *request = durable_write(*state, 3000, FILES - 1);
    for (unsigned posts = 1; posts <= 2; posts++) {
        assert_ok(run(request));
        for (size_t i = 0; i < FILES; i++)
            assert_int_equal(syncs[i], posts);
    }
    tow_request_release(request);
}

static void a_sync_that_outlasts_the_timeout_still_counts(void **state)
{
    register_files(*state);
    tow_request *request = durable_write(*state, 4, 0);
    stalled = true;
    assert_pending(tow_request_post(request));
    wait_until(is_set, &entered);
    assert_pending(tow_request_wait(request, 1000)); /* the agent's timeout is 400 ms */
    stalled = false;
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    assert_int_equal(syncs[0], 1);
    tow_request_release(request);
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    pair_routes = "self";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_post_syncs_each_file_once, pair_setup, teardown),
        cmocka_unit_test_setup_teardown(a_sync_that_outlasts_the_timeout_still_counts,
                                        pair_setup_impatient, teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
