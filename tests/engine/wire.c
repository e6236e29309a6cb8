/* Connections of tcp and ring, when a process is paused or short of descriptors. */
#include "base/util.h"
#include "support/pair.h"
#include "support/process.h"
#include "support/relay.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const routes[] = {"tcp", "ring"};

static void close_pair(struct pair *pair)
{
    pair_teardown((void *[]){pair});
}

static tow_status fetch(struct pair *pair)
{
    return pair_move(pair, TOW_READ, pair->local, pair->remote, MIB);
}

/* Stops this process for longer than a target waits for a handshake. The targets of `early` go on
 * at the start of that. */
static void pause_self(struct pair *const *early, size_t count)
{
    pid_t self = getpid(), pid = fork();
    if (pid == 0) {
        kill(self, SIGSTOP);
        usleep(100000);
        for (size_t i = 0; i < count; i++)
            kill(early[i]->target.pid, SIGCONT);
        usleep(5500000);
        kill(self, SIGCONT);
        _exit(0);
    }
    assert_exits_cleanly(pid);
}

/* The first two pairs are in their handshakes, and the others have their frames under way. */
static void a_pause_of_the_initiator_fails_nothing(void **state)
{
    struct pair *pairs[4];
    tow_request *requests[4];
    for (size_t i = 0; i < 4; i++) {
        pair_routes = routes[i % 2];
        pairs[i] = pair_open("4 s");
        assert_ok(remote_call(&pairs[i]->target, REMOTE_FILL, pairs[i]->remote, MIB, 7));
        requests[i] = pair_request(pairs[i], TOW_READ, 0, 0, MIB);
        assert_ok(i < 2 ? TOW_OK : tow_peer_ping(pairs[i]->agent, "target", PATIENCE_MS));
    }
    for (size_t i = 0; i < 4; i++) {
        remote_freeze(&pairs[i]->target);
        assert_pending(tow_request_post(requests[i]));
        assert_ok(tow_peer_watch(pairs[i]->agent, "target"));
    }
    assert_pending(tow_request_wait(requests[3], 50));
    pause_self(pairs, 2);
    assert_pending(tow_request_wait(requests[3], 50));
    for (size_t i = 0; i < 4; i++)
        remote_thaw(&pairs[i]->target);
    for (size_t i = 0; i < 4; i++) {
        assert_ok(tow_request_wait(requests[i], PATIENCE_MS));
        assert_true(all_bytes_are(pairs[i]->local, MIB, 7));
        assert_ok(tow_peer_ping(pairs[i]->agent, "target", PATIENCE_MS));
        assert_pending(tow_departure_take(pairs[i]->agent, 0, &(tow_departure){0}));
        tow_request_release(requests[i]);
        close_pair(pairs[i]);
    }
}

static bool has_descriptor(pid_t pid, rlim_t fd)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/fd/%lu", pid, fd);
    return lstat(path, &(struct stat){0}) == 0;
}

static rlim_t first_free_descriptor(pid_t pid)
{
    rlim_t fd = 0;
    while (has_descriptor(pid, fd))
        fd++;
    return fd;
}

/* Returns the limit that it had. */
static rlim_t limit_descriptors(pid_t pid, rlim_t most)
{
    struct rlimit old;
    assert_int_equal(prlimit(pid, RLIMIT_NOFILE, NULL, &old), 0);
    assert_int_equal(prlimit(pid, RLIMIT_NOFILE, &(struct rlimit){most, old.rlim_max}, NULL), 0);
    return old.rlim_cur;
}

static void a_target_with_no_descriptor_to_spare_says_so_and_is_not_gone(void **state)
{
    for (size_t i = 0; i < 4; i++) {
        pair_routes = routes[i % 2];
        struct pair *pair = pair_open(NULL);
        /* Loading a peer on this host knocks on its socket, which would take a descriptor now. */
        remote_stop(&pair->target);
        remote_start(&pair->target, "target", (tow_setting[]){{"routes", pair_routes}, {0}});
        pair->remote = remote_region(&pair->target, POOL, PRIVATE);
        pid_t pid = pair->target.pid;
        rlim_t plenty = limit_descriptors(pid, first_free_descriptor(pid) + i / 2);
        remote_introduce(&pair->target, pair->agent);
        assert_ok(tow_peer_watch(pair->agent, pair->peer));
        for (int round = 0; round < 20; round++) {
            assert_fails(fetch(pair), TOW_ERR_NO_MEMORY, "the peer is short of file descriptors");
            assert_fails(tow_peer_ping(pair->agent, pair->peer, PATIENCE_MS), TOW_ERR_NO_MEMORY,
                         "descriptors");
        }
        limit_descriptors(pid, plenty);
        if (fetch(pair) != TOW_OK) /* it may have waited on a connection that was being refused */
            assert_ok(fetch(pair));
        assert_pending(tow_departure_take(pair->agent, 0, &(tow_departure){0}));
        close_pair(pair);
    }
}

static void a_flood_of_connections_leaves_the_application_its_descriptors(void **state)
{
    enum {
        LIMIT = 128,
        RESERVED = LIMIT / 8
    };
    struct remote target;
    char bind[32];
    uint16_t port = free_port();
    snprintf(bind, sizeof(bind), "127.0.0.1:%u", port);
    remote_start(&target, "target", (tow_setting[]){{"routes", "tcp"}, {"bind", bind}, {0}});
    assert_ok(remote_call(&target, REMOTE_EXPORT, 0, 0, 0));
    rlim_t plenty = limit_descriptors(target.pid, LIMIT);
    int flood[LIMIT];
    for (size_t i = 0; i < LIMIT; i++)
        flood[i] = connect_to_port(port);
    setsockopt(flood[LIMIT - 1], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){PATIENCE_MS / 2000},
               sizeof(struct timeval));
    for (ssize_t got = 1; got;) /* the last is turned away once the others have been dealt with */
        assert_true((got = recv(flood[LIMIT - 1], bind, sizeof(bind), 0)) >= 0);
    for (size_t i = 0; i < RESERVED; i++) /* each keeps a descriptor */
        assert_ok(remote_call(&target, REMOTE_ALLOCATE, 4096, MEMFD, 0));
    for (size_t i = 0; i < LIMIT; i++)
        close(flood[i]);
    limit_descriptors(target.pid, plenty);
    remote_stop(&target);
}

static void an_initiator_leaves_the_application_its_last_descriptor(void **state)
{
    pair_routes = "tcp";
    struct pair *pair = *state = pair_open(NULL);
    rlim_t plenty = limit_descriptors(0, first_free_descriptor(getpid()) + 1);
    tow_status status = fetch(pair);
    limit_descriptors(0, plenty);
    assert_fails(status, TOW_ERR_NO_MEMORY, "this process is short of file descriptors");
    assert_ok(fetch(pair));
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_target_with_no_descriptor_to_spare_says_so_and_is_not_gone),
        cmocka_unit_test(a_flood_of_connections_leaves_the_application_its_descriptors),
        cmocka_unit_test_teardown(an_initiator_leaves_the_application_its_last_descriptor,
                                  pair_teardown),
        cmocka_unit_test(a_pause_of_the_initiator_fails_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
