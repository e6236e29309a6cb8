/* TOW_POLL=busy, and small requests that end inside their post. */
#include "support/pair.h"

#include "base/util.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/mman.h>

enum {
    INITIATORS = 5,
    LOOKS = 50
};

/* How many of a process's workers are running, or waiting for a core. */
static size_t awake_workers(pid_t pid)
{
    char path[300], line[100];
    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    DIR *tasks = opendir(path);
    size_t awake = 0;
    for (struct dirent *task; tasks && (task = readdir(tasks));) {
        snprintf(path, sizeof(path), "/proc/%d/task/%s/stat", pid, task->d_name);
        FILE *file = fopen(path, "r");
        awake += file && fgets(line, sizeof(line), file) && strstr(line, "(tow-worker) R");
        if (file)
            fclose(file);
    }
    if (tasks)
        closedir(tasks);
    return awake;
}

static bool one_spins(void *remote)
{
    size_t looks = 0;
    while (looks < LOOKS && awake_workers(((struct remote *)remote)->pid) == 1)
        looks++;
    return looks == LOOKS;
}

static bool all_sleep(void *remote)
{
    return awake_workers(((struct remote *)remote)->pid) == 0;
}

static void write_and_check(struct pair *pair, struct remote *target, size_t size)
{
    random_fill(pair->local, size);
    assert_ok(pair_move(pair, TOW_WRITE, pair->local, pair->remote, size));
    assert_memory_equal(remote_peek(target, pair->remote, size), pair->local, size);
}

static void serve_busily(const char *threads)
{
    struct remote target;
    struct pair pairs[INITIATORS];
    remote_start(&target, "target", (tow_setting[]){{"poll", " Busy"}, {"threads", threads}, {0}});
    uint64_t remote = remote_region(&target, POOL, PRIVATE);
    for (size_t i = 0; i < INITIATORS; i++) {
        struct pair *pair = &pairs[i];
        *pair = (struct pair){.peer = "target", .local = pages_map(POOL), .remote = remote};
        const tow_setting settings[] = {{"routes", i % 2 ? "tcp" : "ring"}, {0}};
        assert_ok(tow_agent_create((char[]){(char)('a' + i), 0}, settings, &pair->agent));
        assert_ok(tow_register(pair->agent, pair->local, POOL, 0));
        remote_introduce(&target, pair->agent);
    }
    for (size_t round = 0; round < 3; round++) {
        for (size_t i = 0; i < INITIATORS; i++)
            write_and_check(&pairs[i], &target, (i + round) % 3 ? 8 : POOL);
        wait_until(one_spins, &target);
    }
    for (size_t i = 0; i < INITIATORS; i++) {
        assert_ok(tow_agent_destroy(pairs[i].agent));
        munmap(pairs[i].local, POOL);
    }
    wait_until(all_sleep, &target);
    remote_stop(&target);
}

static void one_worker_of_a_busy_agent_spins_for_as_long_as_it_has_peers(void **state)
{
    serve_busily("1");
    serve_busily("4");
}

static void a_busy_agent_closes_while_it_spins(void **state)
{
    struct pair *pair = *state;
    remote_stop(&pair->target);
    remote_start(&pair->target, "target", (tow_setting[]){{"poll", "busy"}, {0}});
    pair->remote = remote_region(&pair->target, POOL, PRIVATE);
    remote_introduce(&pair->target, pair->agent);
    write_and_check(pair, &pair->target, 8);
    wait_until(one_spins, &pair->target);
    assert_ok(remote_call(&pair->target, REMOTE_CLOSE, 0, 0, 0));
    assert_int_equal(pair_move(pair, TOW_READ, pair->local, pair->remote, 8), TOW_ERR_PEER_LOST);
}

static void another_way_to_poll_is_refused(void **state)
{
    tow_agent *agent;
    assert_fails(tow_agent_create("a", (tow_setting[]){{"poll", "fast"}, {0}}, &agent),
                 TOW_ERR_INVALID, "neither sleep nor busy");
}

static void note_end(void *has_ended, tow_status status)
{
    *(atomic_bool *)has_ended = status == TOW_OK;
}

static void requests_that_nobody_polls_end_among_small_ones_that_end_at_once(void **state)
{
    struct pair *pair = *state;
    tow_request *small = pair_request(pair, TOW_READ, 0, 0, 8);
    for (size_t round = 0; round < 60; round++) {
        atomic_bool has_ended = false;
        tow_request *other = pair_request(pair, TOW_WRITE, MIB, MIB, round % 2 ? 8 : MIB);
        assert_ok(tow_request_on_end(other, note_end, &has_ended));
        remote_poke(&pair->target, pair->remote, &round, sizeof(round));
        for (size_t i = 0; i < 20; i++)
            assert_ok(run(small));
        assert_true(tow_request_post(other) >= 0);
        wait_until(is_set, &has_ended);
        assert_memory_equal(pair->local, &round, sizeof(round));
        tow_request_release(other);
    }
    tow_request_release(small);
}

int main(int argc, char **argv)
{
    remote_main(argc, argv);
    pair_routes = "ring";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_worker_of_a_busy_agent_spins_for_as_long_as_it_has_peers),
        PAIR_TEST(a_busy_agent_closes_while_it_spins),
        cmocka_unit_test(another_way_to_poll_is_refused),
        PAIR_TEST(requests_that_nobody_polls_end_among_small_ones_that_end_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
