/* The six promises of docs/architecture.md. Where one says that memory is left alone, the test
 * takes away all access to it, so that a late touch crashes, or else checks its bytes. */
#include "conformance/suite.h"

#include "base/codec.h"
#include "base/util.h"
#include "support/forge.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

tow_request *start_endless(struct pair *pair, tow_direction direction)
{
    tow_request *request = pair_endless(pair, direction, 3 * MIB);
    assert_ok(tow_request_set_priority(request, TOW_BACKGROUND));
    assert_ok(tow_peer_connect(pair->agent, pair->peer));
    assert_pending(tow_request_post(request));
    assert_pending(tow_request_wait(request, 2));
    usleep((useconds_t)(2000 + random_below(2000)));
    return request;
}

void flush_route(struct pair *pair)
{
    for (int i = 0; i < 3; i++)
        assert_ok(
            pair_move(pair, TOW_READ, pair->local + POOL / 2, pair->remote + POOL / 2, POOL / 2));
}

static void p1_a_notification_follows_all_its_data_exactly_once(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, POOL);
    for (uint64_t round = 0; round < 6; round++) {
        random_fill(pair->local, POOL);
        uint64_t crc = 0;
        const char *sent = place_view(pair->local, POOL);
        for (size_t at = 0; at < POOL; at += 4096)
            crc += tow_crc32c(0, sent + at, 4096);
        assert_ok(tow_request_set_notification(request, &round, sizeof(round)));
        remote_send(&pair->target, REMOTE_TAKE, PATIENCE_MS, pair->remote, POOL, (tow_bytes){0});
        assert_true(tow_request_post(request) >= 0);
        assert_ok(remote_receive(&pair->target));
        assert_int_equal(pair->target.value, crc);
        assert_memory_equal((char *)pair->target.bytes.data + sizeof("initiator"), &round,
                            sizeof(round));
        assert_ok(tow_request_wait(request, PATIENCE_MS));
        assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    }
    tow_request_release(request);
}

static void p1_done_waits_for_the_notification(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, 100);
    assert_ok(tow_request_set_notification(request, "x", 1));
    assert_ok(run(request));
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    remote_freeze(&pair->target);
    assert_pending(tow_request_post(request));
    assert_pending(tow_request_wait(request, 30));
    remote_thaw(&pair->target);
    assert_ok(tow_request_wait(request, PATIENCE_MS));
    assert_ok(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    tow_request_release(request);
}

static void p1_a_target_may_exit_as_soon_as_it_is_notified(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, POOL);
    assert_ok(tow_request_set_notification(request, "x", 1));
    remote_send(&pair->target, REMOTE_TAKE_AND_EXIT, 0, 0, 0, (tow_bytes){0});
    assert_ok(run(request));
    tow_request_release(request);
}

static void p1_closing_sends_accepted_notifications_in_order(void **state)
{
    enum {
        COUNT = 30000
    };
    struct pair *pair = *state;
    tow_notification *notification;
    remote_meet(&pair->target, pair->agent);
    assert_ok(remote_call(&pair->target, REMOTE_NOTIFY_AND_CLOSE, COUNT, 0, 0));
    for (uint64_t i = 0; i < COUNT; i++) {
        assert_ok(tow_notification_take(pair->agent, 0, &notification));
        assert_memory_equal(notification->data, &i, sizeof(i));
        tow_notification_free(notification);
    }
    assert_pending(tow_notification_take(pair->agent, 0, &notification));
}

static void p1_reloading_a_peer_keeps_its_notifications_in_order(void **state)
{
    struct pair *pair = *state;
    for (char round = 1; round < 6; round++) {
        pair->local[0] = round;
        assert_ok(tow_notify(pair->agent, pair->peer, pair->local, round % 2 ? POOL : 1));
        assert_ok(tow_peer_invalidate(pair->agent, pair->peer));
        remote_introduce(&pair->target, pair->agent);
    }
    for (char round = 1; round < 6; round++) {
        assert_ok(remote_call(&pair->target, REMOTE_TAKE, PATIENCE_MS, 0, 0));
        assert_int_equal(((char *)pair->target.bytes.data)[sizeof("initiator")], round);
    }
}

/* Marks the lower half of the local pool. With `protect`, host memory also loses all access, which
 * shows a late read too, but hides a late write by the kernel. */
static void guard(struct pair *pair, bool protect)
{
    place_fill(pair->local, 0x5a, POOL / 2);
    if (protect && (route_traits & HOST))
        assert_int_equal(mprotect(pair->local, POOL / 2, PROT_NONE), 0);
}

static void assert_untouched(struct pair *pair)
{
    if (route_traits & HOST)
        assert_int_equal(mprotect(pair->local, POOL / 2, PROT_READ | PROT_WRITE), 0);
    assert_true(all_bytes_are(pair->local, POOL / 2, 0x5a));
}

static void p2_nothing_touches_local_memory_after_cancel_or_release(void **state)
{
    struct pair *pair = *state;
    for (int round = 0; round < 8; round++) {
        tow_request *request = start_endless(pair, round % 2 ? TOW_READ : TOW_WRITE);
        if (round & 2)
            tow_request_release(request);
        else
            assert_ok(tow_request_cancel(request));
        guard(pair, round & 4);
        flush_route(pair);
        assert_untouched(pair);
        assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, POOL / 2), POOL / 2, 0));
        place_fill(pair->local, 0, POOL / 2);
        if (!(round & 2))
            tow_request_release(request);
    }
}

/* The first WRITE cannot end, as nothing does while the target is frozen. */
static void p2_a_cancelled_write_neither_notifies_nor_overtakes_a_later_one(void **state)
{
    struct pair *pair = *state;
    tow_request *first = pair_request(pair, TOW_WRITE, 0, 0, POOL / 2);
    tow_request *second = pair_request(pair, TOW_WRITE, POOL / 2, 0, POOL / 2);
    place_fill(pair->local, 1, POOL / 2);
    place_fill(pair->local + POOL / 2, 2, POOL / 2);
    assert_ok(run(second));
    assert_ok(tow_request_set_notification(first, "x", 1));
    remote_freeze(&pair->target);
    assert_pending(tow_request_post(first));
    assert_pending(tow_request_wait(first, 20));
    assert_ok(tow_request_cancel(first));
    assert_pending(tow_request_post(second));
    assert_pending(tow_request_wait(second, 20));
    remote_thaw(&pair->target);
    assert_ok(tow_request_wait(second, PATIENCE_MS));
    flush_route(pair);
    assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, POOL / 2), POOL / 2, 2));
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    tow_request_release(first);
    tow_request_release(second);
}

/* The first WRITE is endless, so this holds on routes that need nothing from the target too. The
 * second is so small that it would arrive first, if it could. "auto" tries each of its routes. */
static void p2_a_cancelled_write_that_is_under_way_does_not_overtake_a_later_one(void **state)
{
    enum {
        SIZE = 64,
        STRIDE = 32 * KIB,
        COUNT = POOL / 2 / STRIDE
    };
    struct pair *pair = *state;
    tow_list *local = list_of((uintptr_t)pair->local + POOL / 2, SIZE, 0, COUNT);
    tow_list *remote = list_of(pair->remote, SIZE, STRIDE, COUNT);
    tow_request *first = pair_endless(pair, TOW_WRITE, POOL / 2), *second;
    assert_ok(tow_request_create(pair->agent, TOW_WRITE, local, pair->peer, remote, 0, &second));
    assert_ok(tow_request_set_notification(first, "x", 1));
    place_fill(pair->local, 1, POOL / 2);
    for (int round = 0; round < 6; round++) {
        /* UCX's TCP may crash when a peer thaws under a cancelled put; see docs/ucx-limits.md. */
        bool freezes =
            (route_traits & (TWO_PROCESSES | IMITATED)) == TWO_PROCESSES && round % 3 != 2;
        flush_route(pair);
        place_fill(pair->local + POOL / 2, 2, SIZE);
        if (freezes)
            remote_freeze(&pair->target);
        assert_pending(tow_request_post(first));
        assert_pending(tow_request_wait(first, 20));
        assert_ok(tow_request_cancel(first));
        assert_true(tow_request_post(second) >= 0);
        assert_true(tow_request_wait(second, 20) >= 0);
        if (freezes)
            remote_thaw(&pair->target);
        assert_ok(tow_request_wait(second, PATIENCE_MS));
        flush_route(pair);
        const char *bytes = remote_peek(&pair->target, pair->remote, POOL / 2);
        for (size_t i = 0; i < COUNT; i++)
            assert_true(all_bytes_are(bytes + i * STRIDE, SIZE, 2));
    }
    assert_pending(remote_call(&pair->target, REMOTE_TAKE, 0, 0, 0));
    tow_request_release(first);
    tow_request_release(second);
    tow_list_destroy(local);
    tow_list_destroy(remote);
}

static void p2_a_read_that_timed_out_writes_nothing_later(void **state)
{
    struct pair *pair = *state;
    tow_request *request = start_endless(pair, TOW_READ);
    remote_freeze(&pair->target);
    assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_TIMEOUT, "no progress");
    place_fill(pair->local, 0x5a, POOL / 2);
    remote_thaw(&pair->target);
    flush_route(pair);
    assert_true(all_bytes_are(pair->local, POOL / 2, 0x5a));
    tow_request_release(request);
}

static void p3_no_peer_writes_a_region_after_deregistration(void **state)
{
    struct pair *pair = *state;
    place_fill(pair->local, 1, POOL);
    for (int round = 0; round < 6; round++) {
        tow_request *request = start_endless(pair, TOW_WRITE);
        assert_ok(remote_call(&pair->target, REMOTE_DEREGISTER, pair->remote, POOL, 0));
        assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, 3 * MIB, 2));
        assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_NOT_REGISTERED, "region");
        assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, 3 * MIB), 3 * MIB, 2));
        tow_request_release(request);
        assert_ok(remote_call(&pair->target, REMOTE_REGISTER, pair->remote, POOL, 0));
        remote_introduce(&pair->target, pair->agent);
    }
}

static void p3_no_peer_reads_a_region_after_deregistration(void **state)
{
    struct pair *pair = *state;
    tow_request *request = start_endless(pair, TOW_READ);
    assert_ok(remote_call(&pair->target, REMOTE_DEREGISTER, pair->remote, POOL, 0));
    assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, POOL, 2));
    assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_NOT_REGISTERED, "region");
    assert_true(all_bytes_are(pair->local, POOL, 0));
    tow_request_release(request);
}

static void p3_a_read_is_never_done_with_a_mixture(void **state)
{
    struct pair *pair = *state;
    assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, POOL, 1));
    tow_request *request = pair_request(pair, TOW_READ, 0, 0, POOL);
    for (int round = 0; round < 20; round++) {
        assert_true(tow_request_post(request) >= 0);
        usleep((useconds_t)random_below(1500));
        assert_ok(remote_call(&pair->target, REMOTE_DEREGISTER, pair->remote, POOL, 0));
        assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, POOL, 2));
        tow_status status = tow_request_wait(request, PATIENCE_MS);
        assert_true(status == TOW_OK ? all_bytes_are(pair->local, POOL, 1)
                                     : status == TOW_ERR_NOT_REGISTERED);
        assert_null(memchr(place_view(pair->local, POOL), 2, POOL));
        tow_request_release(request);
        assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, POOL, 1));
        assert_ok(remote_call(&pair->target, REMOTE_REGISTER, pair->remote, POOL, 0));
        remote_introduce(&pair->target, pair->agent);
        request = pair_request(pair, TOW_READ, 0, 0, POOL);
    }
    tow_request_release(request);
}

static void p3_local_requests_fail_first_and_later_posts_too(void **state)
{
    struct pair *pair = *state;
    char *other = pair->local + POOL / 2;
    assert_ok(place_deregister(pair->agent, pair->local, POOL));
    assert_ok(place_register(pair->agent, other, POOL / 2, 0));
    tow_request *bystander = pair_request(pair, TOW_READ, POOL / 2, 0, 100);
    for (int protect = 0; protect < 2; protect++) {
        assert_ok(place_register(pair->agent, pair->local, POOL / 2, 0));
        tow_request *request = start_endless(pair, TOW_READ);
        assert_ok(place_deregister(pair->agent, pair->local, POOL / 2));
        guard(pair, protect);
        assert_fails(tow_request_wait(request, 0), TOW_ERR_NOT_REGISTERED, "deregistered");
        assert_fails(tow_request_post(request), TOW_ERR_NOT_REGISTERED, "local region");
        assert_ok(run(bystander));
        flush_route(pair);
        assert_untouched(pair);
        tow_request_release(request);
    }
    tow_request_release(bystander);
}

/* Here the remote process is the initiator. Most freezes catch it inside a copy. */
static void p3_a_peer_frozen_inside_a_copy_is_named_and_waited_for(void **state)
{
    struct pair *pair = *state;
    tow_status status = TOW_OK;
    tow_list *twice = list_of((uintptr_t)pair->local, POOL, 0, 2);
    assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, POOL, 1));
    for (int attempt = 0; status == TOW_OK && attempt < 100; attempt++) {
        remote_meet(&pair->target, pair->agent);
        assert_pending(remote_call(&pair->target, REMOTE_WRITE_FOR_EVER, pair->remote,
                                   (uintptr_t)pair->local, POOL));
        usleep(20000);
        remote_freeze(&pair->target);
        assert_ok(place_register(pair->agent, pair->local, POOL, 0));
        status = tow_deregister_list(pair->agent, twice);
        if (status != TOW_OK)
            assert_fails(status, TOW_ERR_TIMEOUT, "peer \"target\"");
        else
            assert_ok(place_register(pair->agent, pair->local, POOL, 0));
        remote_thaw(&pair->target);
    }
    assert_int_equal(status, TOW_ERR_TIMEOUT);
    assert_ok(tow_deregister_list(pair->agent, twice));
    tow_list_destroy(twice);
    place_fill(pair->local, 2, POOL);
    assert_ok(remote_call(&pair->target, REMOTE_CLOSE, 0, 0, 0));
    assert_true(all_bytes_are(pair->local, POOL, 2));
}

static void p3_a_frozen_or_dead_peer_outside_a_copy_holds_nothing_up(void **state)
{
    struct pair *pair = *state;
    remote_meet(&pair->target, pair->agent);
    assert_ok(
        remote_call(&pair->target, REMOTE_WRITE_ONCE, pair->remote, (uintptr_t)pair->local, 8));
    assert_pending(remote_call(&pair->target, REMOTE_WRITE_FOR_EVER, pair->remote,
                               (uintptr_t)pair->local, POOL));
    usleep(20000);
    char unrelated[64];
    remote_freeze(&pair->target);
    assert_ok(tow_register(pair->agent, unrelated, sizeof(unrelated), 0));
    assert_ok(tow_deregister(pair->agent, unrelated, sizeof(unrelated)));
    remote_kill(&pair->target);
    assert_ok(place_deregister(pair->agent, pair->local, POOL));
}

static void p4_a_dead_peer_fails_requests_and_is_never_reported_done(void **state)
{
    struct pair *pair = *state;
    tow_request *small = pair_request(pair, TOW_WRITE, POOL / 2, POOL / 2, 8);
    assert_ok(run(small));
    tow_request *request = start_endless(pair, TOW_READ);
    remote_kill(&pair->target);
    assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_PEER_LOST, "\"target\"");
    assert_fails(run(small), TOW_ERR_PEER_LOST, "\"target\"");
    assert_ok(tow_notify(pair->agent, pair->peer, "x", 1));
    assert_fails(tow_notify_flush(pair->agent, PATIENCE_MS), TOW_ERR_PEER_LOST, "1 notification");
    assert_ok(tow_notify_flush(pair->agent, 0));
    tow_request_release(request);
    tow_request_release(small);
}

static void p4_a_frozen_peer_times_out_and_works_again_when_thawed(void **state)
{
    struct pair *pair = *state;
    tow_request *request = pair_request(pair, TOW_WRITE, 0, 0, MIB);
    assert_ok(tow_request_set_notification(request, "x", 1));
    for (int connected = 0; connected < 2; connected++) {
        remote_freeze(&pair->target);
        assert_fails(run(request), TOW_ERR_TIMEOUT, "\"target\"");
        remote_thaw(&pair->target);
        place_fill(pair->local, 1 + connected, MIB);
        assert_ok(run(request));
        assert_true(
            all_bytes_are(remote_peek(&pair->target, pair->remote, MIB), MIB, 1 + connected));
    }
    tow_request_release(request);
}

static void p4_a_request_that_makes_progress_outlives_the_timeout(void **state)
{
    tow_request *request = start_endless(*state, TOW_WRITE);
    assert_pending(tow_request_wait(request, 900));
    assert_ok(tow_request_cancel(request));
    tow_request_release(request);
}

static void load_forged(struct pair *pair)
{
    assert_ok(tow_peer_invalidate(pair->agent, pair->peer));
    assert_ok(tow_peer_load(pair->agent, pair->target.bytes.data, pair->target.bytes.size, NULL));
}

static void p5_the_wrong_secret_reaches_nothing(void **state)
{
    struct pair *pair = *state;
    assert_ok(remote_call(&pair->target, REMOTE_EXPORT, 0, 0, 0));
    forge_wrong_secret(pair->target.bytes);
    load_forged(pair);
    place_fill(pair->local, 1, 100);
    assert_fails(pair_move(pair, TOW_WRITE, pair->local, pair->remote, 100), TOW_ERR_DENIED,
                 "secret");
    assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, 100), 100, 0));
}

static void p5_the_target_refuses_what_lies_outside_a_region_or_is_read_only(void **state)
{
    struct pair *pair = *state;
    uint64_t start = pair->remote + 4096;
    assert_ok(remote_call(&pair->target, REMOTE_DEREGISTER, pair->remote, POOL, 0));
    place_fill(pair->local, 1, POOL);
    for (unsigned flags = 0; flags <= TOW_REGISTER_READ_ONLY; flags++) {
        assert_ok(remote_call(&pair->target, REMOTE_REGISTER, start, 4096, flags));
        assert_ok(remote_call(&pair->target, REMOTE_EXPORT, 0, 0, 0));
        forge_region(pair->target.bytes, pair->remote, POOL);
        load_forged(pair);
        assert_fails(pair_move(pair, TOW_WRITE, pair->local, start, 4097), TOW_ERR_NOT_REGISTERED,
                     "peer");
        assert_fails(pair_move(pair, TOW_READ, pair->local, start - 1, 2), TOW_ERR_NOT_REGISTERED,
                     "peer");
        if (flags)
            assert_fails(pair_move(pair, TOW_WRITE, pair->local, start, 1), TOW_ERR_DENIED,
                         "read-only");
        assert_true(all_bytes_are(pair->local, POOL, 1));
        assert_ok(pair_move(pair, TOW_READ, pair->local + POOL / 2, start, 4096));
        place_fill(pair->local, 1, POOL);
        assert_true(all_bytes_are(remote_peek(&pair->target, pair->remote, POOL), POOL, 0));
        assert_ok(remote_call(&pair->target, REMOTE_DEREGISTER, start, 4096, 0));
    }
}

static void p5_read_only_memory_is_read_but_not_written(void **state)
{
    struct pair *pair = *state;
    /* Only host memory can be made read-only behind Towline's back. */
    for (unsigned flags = pair->memory >= STORED; flags <= TOW_REGISTER_READ_ONLY; flags++) {
        assert_ok(remote_call(&pair->target, REMOTE_ALLOCATE, 4096, pair->memory, 0));
        uint64_t address = pair->target.value;
        assert_ok(remote_call(&pair->target, REMOTE_FILL, address, 4096, 3));
        if (!flags)
            assert_ok(remote_call(&pair->target, REMOTE_PROTECT, address, 4096, PROT_READ));
        assert_ok(remote_call(&pair->target, REMOTE_REGISTER, address, 4096, flags));
        remote_introduce(&pair->target, pair->agent);
        place_fill(pair->local, 0, 4096);
        assert_fails(pair_move(pair, TOW_WRITE, pair->local, address, 1), TOW_ERR_DENIED,
                     "read-only");
        assert_ok(pair_move(pair, TOW_READ, pair->local, address, 4096));
        assert_true(all_bytes_are(pair->local, 4096, 3));
    }
}

static const int untouched[] = {SIGPIPE, SIGINT,  SIGTERM, SIGUSR1,
                                SIGUSR2, SIGALRM, SIGCHLD, SIGIO};

void reset_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < TOW_COUNT(untouched); i++) {
        signal(untouched[i], SIG_DFL);
        sigaddset(&signals, untouched[i]);
    }
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

static void p6_no_signal_handler_is_installed_or_needed(void **state)
{
    struct pair *pair = *state;
    tow_request *request = start_endless(pair, TOW_WRITE);
    remote_kill(&pair->target); /* a send to it would raise SIGPIPE */
    assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_PEER_LOST, "");
    sigset_t blocked;
    assert_int_equal(pthread_sigmask(SIG_BLOCK, NULL, &blocked), 0);
    for (size_t i = 0; i < TOW_COUNT(untouched); i++) {
        struct sigaction action;
        assert_int_equal(sigaction(untouched[i], NULL, &action), 0);
        assert_true(action.sa_handler == SIG_DFL);
        assert_false(sigismember(&blocked, untouched[i]));
    }
    tow_request_release(request);
}

/* The time that a process's workers have run, and how often. 0 until the first has started. */
static uint64_t worker_activity(pid_t pid)
{
    char path[320], text[64] = "";
    uint64_t sum = 0;
    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    DIR *tasks = opendir(path);
    for (struct dirent *task; tasks && (task = readdir(tasks));) {
        const char *files[] = {"comm", "schedstat"};
        for (size_t i = 0; i == 0 || (i == 1 && strncmp(text, "tow-", 4) == 0); i++) {
            snprintf(path, sizeof(path), "/proc/%d/task/%s/%s", pid, task->d_name, files[i]);
            FILE *file = fopen(path, "r");
            text[0] = '\0';
            if (file && fgets(text, sizeof(text), file))
                sum += i ? tow_crc32c(0, text, strlen(text)) : 0;
            if (file)
                fclose(file);
        }
    }
    if (tasks)
        closedir(tasks);
    return sum;
}

static bool both_sleep(void *arg)
{
    const struct pair *pair = arg;
    pid_t other = pair->target.pid ? pair->target.pid : getpid();
    uint64_t ours = worker_activity(getpid()), theirs = worker_activity(other);
    usleep(300000);
    return ours && theirs && ours == worker_activity(getpid()) && theirs == worker_activity(other);
}

static void p6_idle_agents_sleep(void **state)
{
    struct pair *pair = *state;
    flush_route(pair);
    assert_ok(tow_notify(pair->agent, pair->peer, "x", 1));
    wait_until(both_sleep, pair);
}

const struct suite_case promise_cases[] = {
    CASE(p1_a_notification_follows_all_its_data_exactly_once, ANY),
    CASE(p1_done_waits_for_the_notification, TWO_PROCESSES),
    CASE(p1_a_target_may_exit_as_soon_as_it_is_notified, TWO_PROCESSES),
    CASE(p1_closing_sends_accepted_notifications_in_order, TWO_PROCESSES),
    CASE(p1_reloading_a_peer_keeps_its_notifications_in_order, TWO_PROCESSES | HOST),
    CASE(p2_nothing_touches_local_memory_after_cancel_or_release, IN_PLACE),
    CASE(p2_a_cancelled_write_neither_notifies_nor_overtakes_a_later_one, ANSWERS),
    CASE(p2_a_cancelled_write_that_is_under_way_does_not_overtake_a_later_one, IN_PLACE),
    IMPATIENT_CASE(p2_a_read_that_timed_out_writes_nothing_later, ANSWERS),
    CASE(p3_no_peer_writes_a_region_after_deregistration, IN_PLACE),
    CASE(p3_no_peer_reads_a_region_after_deregistration, ANY),
    CASE(p3_a_read_is_never_done_with_a_mixture, ANY),
    CASE(p3_local_requests_fail_first_and_later_posts_too, ANY),
    IMPATIENT_CASE(p3_a_peer_frozen_inside_a_copy_is_named_and_waited_for, DIRECT | BOTH_WAYS),
    {PAIR_TEST(p3_a_frozen_or_dead_peer_outside_a_copy_holds_nothing_up), TWO_PROCESSES | BOTH_WAYS,
     IMITATED},
    CASE(p4_a_dead_peer_fails_requests_and_is_never_reported_done, TWO_PROCESSES),
    IMPATIENT_CASE(p4_a_frozen_peer_times_out_and_works_again_when_thawed, TWO_PROCESSES),
    IMPATIENT_CASE(p4_a_request_that_makes_progress_outlives_the_timeout, IN_PLACE),
    CASE(p5_the_wrong_secret_reaches_nothing, TWO_PROCESSES),
    CASE(p5_the_target_refuses_what_lies_outside_a_region_or_is_read_only, CHECKS_RANGES),
    CASE(p5_read_only_memory_is_read_but_not_written, ANY),
    CASE(p6_no_signal_handler_is_installed_or_needed, TWO_PROCESSES),
    {PAIR_TEST(p6_idle_agents_sleep), ANY, POLLS},
    {{NULL}},
};
