/* libfabric stops puts and gets only by closing an endpoint, which all peers share. These cases
 * check that this stops the right ones, and costs the other peers no request. They run on whatever
 * provider the environment names. */
#include "base/error.h"
#include "support/pair.h"
#include "support/process.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static const tow_setting settings[] = {{"routes", "fabric"}, {0}};

/* An agent of this process that moves bytes of its own to and from one region. */
struct bystander {
    tow_agent *agent;
    char *bytes;
    tow_request *write, *read;
    pthread_t thread;
    atomic_bool stops;
    struct tow_fault fault;
};

enum {
    SHARE = POOL / 4
};

static tow_request *request_of(tow_agent *agent, tow_direction direction, const char *local,
                               const char *peer, uint64_t remote)
{
    tow_list *near = list_of((uintptr_t)local, SHARE, 0, 64), *far = list_of(remote, SHARE, 0, 64);
    tow_request *request;
    assert_ok(tow_request_create(agent, direction, near, peer, far, 0, &request));
    tow_list_destroy(near);
    tow_list_destroy(far);
    return request;
}

static void bystander_aim(struct bystander *bystander, const char *peer, uint64_t remote)
{
    bystander->bytes = pages_map(2 * (size_t)SHARE);
    assert_ok(tow_register(bystander->agent, bystander->bytes, 2 * (size_t)SHARE, 0));
    bystander->write = request_of(bystander->agent, TOW_WRITE, bystander->bytes, peer, remote);
    bystander->read =
        request_of(bystander->agent, TOW_READ, bystander->bytes + SHARE, peer, remote);
}

static void *keep_moving(void *arg)
{
    struct bystander *bystander = arg;
    for (int round = 1; !bystander->stops || round < 3; round++) {
        memset(bystander->bytes, round % 251, SHARE);
        tow_fault_keep(&bystander->fault, run(bystander->write));
        tow_fault_keep(&bystander->fault, run(bystander->read));
        if (memcmp(bystander->bytes, bystander->bytes + SHARE, SHARE) != 0)
            tow_fault_keep(&bystander->fault, tow_fail(TOW_ERR_BAD_DATA, "wrong bytes"));
    }
    return NULL;
}

static void bystander_start(struct bystander *bystander)
{
    assert_int_equal(pthread_create(&bystander->thread, NULL, keep_moving, bystander), 0);
}

static void bystander_finish(struct bystander *bystander)
{
    bystander->stops = true;
    pthread_join(bystander->thread, NULL);
    assert_ok(tow_fault_raise(&bystander->fault));
    tow_request_release(bystander->write);
    tow_request_release(bystander->read);
}

static void load(tow_agent *agent, tow_agent *peer)
{
    tow_bytes blob;
    assert_ok(tow_metadata_export(peer, &blob));
    assert_ok(tow_peer_load(agent, blob.data, blob.size, NULL));
    tow_bytes_free(&blob);
}

static bool has_been_written(void *bytes)
{
    return ((volatile char *)bytes)[POOL - 1] == 1;
}

/* The remote process is the initiator, and is frozen in mid-WRITE. */
static void a_frozen_initiator_is_cut_off_and_others_carry_on(void **state)
{
    struct pair *pair = *state = pair_open("1 s");
    struct bystander bystander = {0};
    char *other = pages_map(SHARE);
    assert_ok(tow_register(pair->agent, other, SHARE, 0));
    assert_ok(tow_agent_create("bystander", settings, &bystander.agent));
    load(bystander.agent, pair->agent);
    bystander_aim(&bystander, "initiator", (uintptr_t)other);
    bystander_start(&bystander);
    assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, POOL, 1));
    remote_meet(&pair->target, pair->agent);
    for (int deregisters = 0; deregisters < 2; deregisters++) {
        assert_pending(remote_call(&pair->target, REMOTE_WRITE_FOR_EVER, pair->remote,
                                   (uintptr_t)pair->local, POOL));
        wait_until(has_been_written, pair->local);
        remote_freeze(&pair->target);
        assert_ok(deregisters ? tow_deregister(pair->agent, pair->local, POOL)
                              : tow_peer_fence(pair->agent, "target", 0));
        memset(pair->local, 2, POOL);
        remote_thaw(&pair->target);

        assert_ok(tow_peer_ping(pair->agent, "target", PATIENCE_MS));
        usleep(100000); /* for bytes that must not come */
        assert_true(all_bytes_are(pair->local, POOL, 2));
    }
    bystander_finish(&bystander);
    assert_ok(tow_agent_destroy(bystander.agent));
}

/* Connects to each TCP socket on which this process listens, and returns how many there are. */
static size_t call_listeners(int *callers, size_t most)
{
    size_t count = 0;
    for (int fd = 0; fd < 1024 && count < most; fd++) {
        struct sockaddr_storage at = {0};
        socklen_t size = sizeof(at);
        int listens = 0;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(listens)});
        if (!listens || getsockname(fd, (struct sockaddr *)&at, &size) || at.ss_family != AF_INET)
            continue;
        callers[count] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        assert_int_equal(connect(callers[count++], (struct sockaddr *)&at, size), 0);
    }
    return count;
}

/* The provider tcp has accepted its socket, and gets its request only once the outlet is closed. */
static void a_cut_survives_a_peer_that_is_still_connecting(void **state)
{
    static const uint8_t request[32] = {3}; /* the version of the provider's protocol */
    struct pair *pair = *state = pair_open("300 ms");
    int callers[8];
    assert_ok(remote_call(&pair->target, REMOTE_FILL, pair->remote, POOL, 1));
    remote_meet(&pair->target, pair->agent);
    assert_pending(remote_call(&pair->target, REMOTE_WRITE_FOR_EVER, pair->remote,
                               (uintptr_t)pair->local, POOL));
    wait_until(has_been_written, pair->local);
    remote_freeze(&pair->target);
    size_t count = call_listeners(callers, TOW_COUNT(callers));
    assert_int_not_equal(count, 0);
    assert_ok(tow_peer_fence(pair->agent, "target", 0));
    for (size_t i = 0; i < count; i++)
        send(callers[i], request, sizeof(request), MSG_NOSIGNAL);

    struct bystander bystander = {0};
    assert_ok(tow_agent_create("bystander", settings, &bystander.agent));
    load(bystander.agent, pair->agent);
    bystander_aim(&bystander, "initiator", (uintptr_t)pair->local);
    bystander_start(&bystander);
    bystander_finish(&bystander);
    assert_ok(tow_agent_destroy(bystander.agent));
    remote_thaw(&pair->target);
    while (count)
        close(callers[--count]);
}

static void cancelling_on_a_frozen_target_costs_other_targets_nothing(void **state)
{
    struct pair *pair = *state;
    struct remote healthy;
    struct bystander bystander = {pair->agent};
    remote_start(&healthy, "healthy", settings);
    uint64_t region = remote_region(&healthy, SHARE, PRIVATE);
    remote_introduce(&healthy, pair->agent);
    bystander_aim(&bystander, "healthy", region);
    bystander_start(&bystander);
    for (tow_direction direction = TOW_READ; direction <= TOW_WRITE; direction++) {
        tow_request *request = pair_endless(pair, direction, POOL);
        assert_ok(pair_move(pair, direction, pair->local, pair->remote, POOL));
        remote_freeze(&pair->target);
        assert_pending(tow_request_post(request));
        assert_pending(tow_request_wait(request, 20));
        assert_ok(tow_request_cancel(request));
        assert_int_equal(mprotect(pair->local, POOL, PROT_NONE), 0);
        remote_thaw(&pair->target);
        assert_ok(tow_peer_ping(pair->agent, "target", PATIENCE_MS));
        assert_int_equal(mprotect(pair->local, POOL, PROT_READ | PROT_WRITE), 0);
        tow_request_release(request);
    }
    bystander_finish(&bystander);
    remote_stop(&healthy);
}

static void a_target_serves_initiators_that_come_and_go(void **state)
{
    struct pair *pair = *state;
    size_t descriptors = 0;
    for (uint64_t i = 0; i < 20; i++) {
        struct pair visit = {.peer = "target", .remote = pair->remote};
        assert_ok(tow_agent_create("visitor", settings, &visit.agent));
        assert_ok(tow_register(visit.agent, &i, sizeof(i), 0));
        remote_introduce(&pair->target, visit.agent);
        assert_ok(pair_move(&visit, TOW_WRITE, &i, pair->remote, sizeof(i)));
        assert_ok(tow_agent_destroy(visit.agent));
        assert_memory_equal(remote_peek(&pair->target, pair->remote, sizeof(i)), &i, sizeof(i));
        descriptors = i == 1 ? descriptors_of(pair->target.pid) : descriptors;
    }
    assert_in_range(descriptors_of(pair->target.pid), 0, descriptors + 8);
}

/* There are more of them than an initiator keeps in one table of addresses. */
static void an_initiator_keeps_its_peers_while_many_others_come_and_go(void **state)
{
    struct pair *pair = *state;
    struct pair visit = {pair->agent, .peer = "host"};
    for (uint64_t i = 1, word; i < (SANITIZED ? 10 : 280); i++) {
        tow_agent *host;
        assert_ok(tow_agent_create("host", settings, &host));
        assert_ok(tow_register(host, &word, sizeof(word), 0));
        load(pair->agent, host);
        memcpy(pair->local, &i, sizeof(i));
        assert_ok(pair_move(&visit, TOW_WRITE, pair->local, (uintptr_t)&word, sizeof(word)));
        assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, sizeof(i)));
        assert_ok(tow_peer_invalidate(pair->agent, "host"));
        assert_ok(tow_agent_destroy(host));
        assert_int_equal(word, i);
        assert_memory_equal(remote_peek(&pair->target, pair->remote, sizeof(i)), &i, sizeof(i));
    }
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    pair_routes = "fabric";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_frozen_initiator_is_cut_off_and_others_carry_on, pair_teardown),
        cmocka_unit_test_teardown(a_cut_survives_a_peer_that_is_still_connecting, pair_teardown),
        PAIR_TEST(cancelling_on_a_frozen_target_costs_other_targets_nothing),
        PAIR_TEST(a_target_serves_initiators_that_come_and_go),
        PAIR_TEST(an_initiator_keeps_its_peers_while_many_others_come_and_go),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
