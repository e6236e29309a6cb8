/* Peers that come and go while requests run. */
#include "support/pair.h"
#include "support/payload.h"
#include "support/process.h"

#include "base/util.h"

#include <pthread.h>
#include <unistd.h>

static const char *const memory_routes[] = {"map", "ring", "cma", "tcp"};

static uint64_t start_target(struct remote *target, const char *name, const char *routes,
                             size_t size)
{
    remote_start(target, name, (tow_setting[]){{"routes", routes}, {"threads", "1"}, {0}});
    uint64_t pool = remote_region(target, size, strcmp(routes, "map") == 0 ? ALLOCATED : PRIVATE);
    assert_ok(remote_call(target, REMOTE_FILL, pool, size, 1));
    return pool;
}

/* On every route, in both directions, and with the victim as target and as initiator. */
static void a_thousand_kills_in_mid_transfer_crash_no_survivor(void **state)
{
    struct pair pair = {.peer = "target"};
    payload_is_unordered = true;
    assert_ok(tow_agent_create("initiator", NULL, &pair.agent));
    assert_ok(tow_alloc(2 * MIB, (void **)&pair.local));
    assert_ok(tow_register(pair.agent, pair.local, 2 * MIB, 0));
    size_t descriptors = open_descriptors();
    for (int kills = 0; kills < (SANITIZED ? 48 : 1000); kills++) {
        pair.remote = start_target(&pair.target, "target", memory_routes[kills % 4], MIB);
        remote_introduce(&pair.target, pair.agent);
        tow_request *request = pair_endless(&pair, kills & 4 ? TOW_READ : TOW_WRITE, MIB);
        assert_ok(tow_peer_connect(pair.agent, "target"));
        assert_pending(tow_request_post(request));
        if (kills & 8) {
            remote_meet(&pair.target, pair.agent);
            uint64_t place = (uintptr_t)pair.local + MIB;
            assert_ok(remote_call(&pair.target, REMOTE_WRITE_ONCE, pair.remote, place, 8));
            assert_pending(
                remote_call(&pair.target, REMOTE_WRITE_FOR_EVER, pair.remote, place, MIB));
        }
        usleep((useconds_t)(200 + random_below(1500)));
        assert_pending(tow_request_status(request));
        remote_kill(&pair.target);
        assert_fails(tow_request_wait(request, PATIENCE_MS), TOW_ERR_PEER_LOST, "\"target\"");
        tow_request_release(request);
        remote_stop(&pair.target);
    }
    assert_ok(tow_peer_invalidate(pair.agent, "target"));
    wait_for_descriptors(descriptors);
    assert_ok(tow_agent_destroy(pair.agent));
    assert_ok(tow_free(pair.local));
}

struct crowd {
    tow_agent *agent;
    char *local;
    atomic_bool over;
    atomic_uint done, failed, next_lane, wrong;
    pthread_mutex_t lock;
    struct {
        tow_bytes blob;
        uint64_t pool;
    } peers[2];
};

static const char *const names[] = {"steady", "fickle"};

static void publish(struct crowd *crowd, size_t which, struct remote *remote, uint64_t pool)
{
    assert_ok(remote_call(remote, REMOTE_EXPORT, 0, 0, 0));
    pthread_mutex_lock(&crowd->lock);
    tow_bytes_free(&crowd->peers[which].blob);
    crowd->peers[which].blob = remote->bytes;
    crowd->peers[which].pool = pool;
    remote->bytes = (tow_bytes){0};
    pthread_mutex_unlock(&crowd->lock);
}

static void *reload(void *arg)
{
    struct crowd *crowd = arg;
    for (unsigned round = 0; !crowd->over; round++) {
        pthread_mutex_lock(&crowd->lock);
        const tow_bytes *blob = &crowd->peers[1].blob;
        crowd->wrong += tow_peer_load(crowd->agent, blob->data, blob->size, NULL) != TOW_OK;
        pthread_mutex_unlock(&crowd->lock);
        tow_peer_watch(crowd->agent, names[1]);
        usleep((useconds_t)random_below(3000));
        if (round % 3 == 0)
            tow_peer_invalidate(crowd->agent, names[1]);
    }
    return NULL;
}

/* Only requests to the fickle peer may fail, and whatever is done has the right bytes. */
static void *post_and_poll(void *arg)
{
    struct crowd *crowd = arg;
    size_t size = 128 * KIB;
    char *mine = crowd->local + crowd->next_lane++ * size;
    for (size_t which = 0; !crowd->over; which = !which) {
        pthread_mutex_lock(&crowd->lock);
        tow_list *there = list_of(crowd->peers[which].pool, size, 0, 1);
        pthread_mutex_unlock(&crowd->lock);
        tow_list *here = list_of((uintptr_t)mine, size, 0, 1);
        tow_request *request = NULL;
        tow_status status =
            tow_request_create(crowd->agent, TOW_READ, here, names[which], there, 0, &request);
        for (int repost = 0; status == TOW_OK && repost < 3; repost++) {
            memset(mine, 0, size);
            for (status = tow_request_post(request); status == TOW_PENDING;)
                status = tow_request_status(request);
            crowd->wrong +=
                status == TOW_OK && (mine[0] != 1 || memcmp(mine, mine + 1, size - 1) != 0);
        }
        crowd->wrong += status != TOW_OK && which == 0;
        crowd->done += status == TOW_OK && which == 1;
        crowd->failed += status != TOW_OK;
        tow_request_release(request);
        tow_list_destroy(here);
        tow_list_destroy(there);
    }
    return NULL;
}

struct goal {
    atomic_uint *count;
    unsigned least;
};

static bool is_reached(void *arg)
{
    const struct goal *goal = arg;
    return *goal->count >= goal->least;
}

static void
four_threads_post_while_a_fifth_reloads_a_peer_that_is_killed_and_restarted(void **state)
{
    struct crowd crowd = {.local = pages_map(MIB), .lock = PTHREAD_MUTEX_INITIALIZER};
    struct remote steady, fickle;
    pthread_t threads[5];
    assert_ok(tow_agent_create("initiator", NULL, &crowd.agent));
    assert_ok(tow_register(crowd.agent, crowd.local, MIB, 0));
    publish(&crowd, 0, &steady, start_target(&steady, names[0], "auto", MIB));
    remote_introduce(&steady, crowd.agent);
    for (size_t round = 0; round < 12; round++) {
        publish(&crowd, 1, &fickle, start_target(&fickle, names[1], memory_routes[round % 4], MIB));
        for (size_t i = 0; round == 0 && i < TOW_COUNT(threads); i++)
            pthread_create(&threads[i], NULL, i ? post_and_poll : reload, &crowd);
        wait_until(is_reached, &(struct goal){&crowd.done, crowd.done + 5});
        remote_kill(&fickle);
        wait_until(is_reached, &(struct goal){&crowd.failed, crowd.failed + 5});
    }
    crowd.over = true;
    for (size_t i = 0; i < TOW_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(crowd.wrong, 0);
    assert_ok(tow_agent_destroy(crowd.agent));
    remote_stop(&steady);
    for (size_t i = 0; i < 2; i++)
        tow_bytes_free(&crowd.peers[i].blob);
}

/* With one worker and the default timeout, anything that waited for the frozen peer would show. */
static void a_frozen_peer_holds_up_no_other(void **state)
{
    for (size_t i = 0; i < TOW_COUNT(memory_routes); i++) {
        struct pair frozen = {.peer = "frozen", .local = pages_map(POOL)}, other;
        assert_ok(
            tow_agent_create("initiator", (tow_setting[]){{"threads", "1"}, {0}}, &frozen.agent));
        assert_ok(tow_register(frozen.agent, frozen.local, POOL, 0));
        other = frozen;
        other.peer = "other";
        frozen.remote = start_target(&frozen.target, frozen.peer, memory_routes[i], POOL);
        other.remote = start_target(&other.target, other.peer, memory_routes[i], POOL);
        remote_introduce(&frozen.target, frozen.agent);
        remote_introduce(&other.target, other.agent);
        tow_request *stuck = pair_request(&frozen, TOW_WRITE, 0, 0, POOL / 2);
        assert_ok(tow_request_set_notification(stuck, "x", 1));
        assert_ok(run(stuck));
        remote_freeze(&frozen.target);
        assert_pending(tow_request_post(stuck));
        for (int round = 0; round < 20; round++)
            assert_ok(pair_move(&other, TOW_READ, other.local + POOL / 2, other.remote, POOL / 2));
        assert_pending(tow_request_status(stuck));
        remote_thaw(&frozen.target);
        assert_ok(tow_request_wait(stuck, PATIENCE_MS));
        tow_request_release(stuck);
        assert_ok(tow_agent_destroy(frozen.agent));
        remote_stop(&frozen.target);
        remote_stop(&other.target);
    }
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thousand_kills_in_mid_transfer_crash_no_survivor),
        cmocka_unit_test(
            four_threads_post_while_a_fifth_reloads_a_peer_that_is_killed_and_restarted),
        cmocka_unit_test(a_frozen_peer_holds_up_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
