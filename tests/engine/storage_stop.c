/* Stopping a request to storage waits for no other request, not even for one that a disk holds. */
#include "support/s3_client.h"

#include "base/util.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* A file whose writes hang for as long as `stalled` is set, as those to a dead mount do. */
struct disk {
    atomic_int fd;
    atomic_bool stalled, entered;
};

static struct disk disks[3];

ssize_t pwritev(int fd, const struct iovec *iovec, int count, off_t offset)
{
    for (size_t i = 0; i < TOW_COUNT(disks); i++) {
        while (disks[i].fd == fd && disks[i].stalled) {
            disks[i].entered = true;
            usleep(1000);
        }
    }
    return syscall(SYS_pwritev, fd, iovec, count, offset, 0);
}

static tow_request *post_write(struct s3_client *client, struct disk *disk, bool stalled)
{
    disk->fd = memfd_create("disk", MFD_CLOEXEC);
    disk->stalled = stalled;
    disk->entered = false;
    tow_list *local = list_of((uintptr_t)client->out, 100, 0, 1), *remote = NULL;
    tow_request *request = NULL;
    assert_ok(tow_list_create(TOW_MEM_FILE, &remote));
    assert_ok(tow_list_add(remote, 0, 100, (uint64_t)disk->fd));
    assert_ok(tow_register_list(client->agent, remote, 0));
    assert_ok(tow_request_create(client->agent, TOW_WRITE, local, NULL, remote, 0, &request));
    assert_pending(tow_request_post(request));
    tow_list_destroy(local);
    tow_list_destroy(remote);
    return request;
}

/* A cancel on a thread of its own. */
struct cancel {
    tow_request *request;
    pthread_t thread;
    atomic_bool begun, returned;
};

static void *run_cancel(void *arg)
{
    struct cancel *cancel = arg;
    cancel->begun = true;
    tow_request_cancel(cancel->request);
    cancel->returned = true;
    return NULL;
}

static void begin_cancel(struct cancel *cancel, tow_request *request)
{
    *cancel = (struct cancel){.request = request};
    assert_int_equal(pthread_create(&cancel->thread, NULL, run_cancel, cancel), 0);
    wait_until(is_set, &cancel->begun);
}

static void assert_cancels(tow_request *request)
{
    static struct cancel cancel;
    begin_cancel(&cancel, request);
    wait_until(is_set, &cancel.returned);
    pthread_join(cancel.thread, NULL);
    assert_fails(tow_request_status(request), TOW_ERR_CANCELED, "cancelled");
    tow_request_release(request);
}

static bool holds_one(void *client)
{
    return http_relay_counts(((struct s3_client *)client)->relay).holding > 0;
}

static void an_s3_read_is_cancelled_while_the_cancel_of_a_file_write_is_stuck(void **state)
{
    struct s3_client *client = *state;
    static struct cancel stuck;
    tow_request *write = post_write(client, &disks[0], true);
    wait_until(is_set, &disks[0].entered);
    begin_cancel(&stuck, write);

    http_relay_spoil(client->relay, "GET *", HTTP_HOLD, 1);
    tow_request *read = s3_request(client, TOW_READ, "held", 0, 100);
    assert_pending(tow_request_post(read));
    wait_until(holds_one, client);
    assert_cancels(read);
    assert_false(stuck.returned);

    disks[0].stalled = false;
    pthread_join(stuck.thread, NULL);
    tow_request_release(write);
}

/* The first write holds the only writing thread until the other two are queued together. */
static void a_file_write_is_cancelled_behind_a_stuck_write_to_another_file(void **state)
{
    struct s3_client *client = *state;
    setenv("TOW_THREADS", "1", 1);
    s3_renew(client, NULL);
    unsetenv("TOW_THREADS");
    tow_request *first = post_write(client, &disks[0], true);
    wait_until(is_set, &disks[0].entered);
    tow_request *stuck = post_write(client, &disks[1], true);
    tow_request *behind = post_write(client, &disks[2], false);
    disks[0].stalled = false;
    wait_until(is_set, &disks[1].entered);

    assert_cancels(behind);
    assert_pending(tow_request_status(stuck));
    assert_int_equal(lseek(disks[2].fd, 0, SEEK_END), 0);

    disks[1].stalled = false;
    assert_ok(tow_request_wait_all((tow_request *[]){first, stuck}, 2, PATIENCE_MS, NULL));
    tow_request_release(first);
    tow_request_release(stuck);
}

static int teardown(void **state)
{
    for (size_t i = 0; i < TOW_COUNT(disks); i++)
        disks[i].stalled = false;
    return s3_teardown(state);
}

#define STOP_TEST(name) cmocka_unit_test_setup_teardown(name, s3_setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STOP_TEST(an_s3_read_is_cancelled_while_the_cancel_of_a_file_write_is_stuck),
        STOP_TEST(a_file_write_is_cancelled_behind_a_stuck_write_to_another_file),
    };
    return cmocka_run_group_tests(tests, s3_group_setup, s3_group_teardown);
}
