/* A fork while other threads allocate, register and adopt memory. */
#include "support/process.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static tow_agent *inherited;
static atomic_bool finished;

static bool use_memory(tow_agent *agent, bool adopts)
{
    void *bytes = adopts ? pages_map(MIB) : NULL;
    return (adopts || tow_alloc(MIB, &bytes) == TOW_OK) &&
           tow_register(agent, bytes, MIB, adopts ? TOW_REGISTER_ADOPT : 0) == TOW_OK &&
           tow_deregister(agent, bytes, MIB) == TOW_OK &&
           (adopts ? munmap(bytes, MIB) == 0 : tow_free(bytes) == TOW_OK);
}

static void *keep_using_memory(void *adopts)
{
    while (!finished) {
        if (!use_memory(inherited, adopts))
            abort();
    }
    return NULL;
}

static bool child_works(void)
{
    tow_agent *agent;
    return tow_register(inherited, &agent, 1, 0) == TOW_ERR_CLOSED &&
           tow_agent_create("child", NULL, &agent) == TOW_OK && use_memory(agent, false) &&
           use_memory(agent, true) && tow_agent_destroy(agent) == TOW_OK;
}

/* The sanitisers' allocators do not survive a fork among busy threads, so the child may hang in its
 * first malloc(), before fork() returns. With them, only the parent's side is tested. */
static void fork_once(void)
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0)
        _exit(!SANITIZED && !child_works());
    if (SANITIZED) {
        kill(child, SIGKILL);
        assert_int_equal(waitpid(child, NULL, 0), child);
    } else {
        assert_exits_cleanly(child);
    }
}

static void the_child_finds_no_lock_held(void **state)
{
    pthread_t threads[2];
    assert_ok(tow_agent_create("parent", NULL, &inherited));
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, keep_using_memory, i ? threads : NULL),
                         0);
    for (int round = 0; round < 50; round++)
        fork_once();
    finished = true;
    for (size_t i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    assert_ok(tow_agent_destroy(inherited));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_child_finds_no_lock_held)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
