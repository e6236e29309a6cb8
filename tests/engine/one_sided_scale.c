/* What one fence or deregistration costs beside many peers or files on the host. The cost is the
 * number of instructions, counted by stepping through a child. A sanitised build has too many,
 * and counts system calls. */
#include "agent/agent.h"
#include "backends/shm/grants.h"
#include "backends/shm/shm.h"
#include "net/net.h"
#include "support/process.h"

#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

static tow_agent *agent;
static void *subject;

static void require(bool condition)
{
    if (!condition)
        _exit(1);
}

/* Each is a connection for one-sided copies, as it is after the handshake. */
static void add_peers(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int ends[2], passed;
        struct tow_hello hello = {0};
        struct tow_grant_message message;
        snprintf(hello.name, sizeof(hello.name), "peer %zu", i);
        require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
        tow_grantor_serve(agent->registry.instances.at[TOW_SHM_ID], ends[0], &hello);
        while (tow_message_receive(ends[1], &message, sizeof(message), &passed) > 0)
            close(passed);
    }
    require(agent->services.connections == count);
}

static void add_files(size_t count)
{
    for (void *memory; count--;)
        require(tow_alloc(1, &memory) == TOW_OK && tow_register(agent, memory, 1, 0) == TOW_OK);
}

static void fence(void)
{
    require(tow_peer_fence(agent, "peer 7", 0) == TOW_OK);
}

static void register_and_deregister(void)
{
    require(tow_register(agent, subject, 1, 0) == TOW_OK &&
            tow_deregister(agent, subject, 1) == TOW_OK);
}

/* Stops counting just past `most`. */
static uint64_t cost(void (*act)(void), void (*add)(size_t), size_t count, uint64_t most)
{
    pid_t child = fork();
    if (child == 0) {
        require(tow_agent_create("owner", (tow_setting[]){{"routes", "map"}, {0}}, &agent) ==
                    TOW_OK &&
                tow_alloc(1, &subject) == TOW_OK);
        add(count);
        act();
        require(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
        raise(SIGUSR1);
        act();
        raise(SIGUSR2);
        _exit(1);
    }
    int status = 0;
    uint64_t steps = 0;
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status) &&
           WSTOPSIG(status) != SIGUSR2 && ++steps <= most)
        ptrace(SANITIZED ? PTRACE_SYSCALL : PTRACE_SINGLESTEP, child, NULL, NULL);
    assert_true(WIFSTOPPED(status));
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    return steps;
}

static void assert_grows_at_most(unsigned times, void (*act)(void), void (*add)(size_t), size_t few,
                                 size_t many)
{
    uint64_t with_few = cost(act, add, few, UINT64_MAX);
    uint64_t with_many = cost(act, add, many, times * with_few);
    print_message("%lu steps with %zu, and %lu with %zu\n", with_few, few, with_many, many);
    assert_in_range(with_many, 0, times * with_few);
}

static void a_fence_does_not_look_at_other_peers(void **state)
{
    assert_grows_at_most(2, fence, add_peers, 100, 1000);
}

static void a_deregistration_looks_at_each_peer_once(void **state)
{
    assert_grows_at_most(10, register_and_deregister, add_peers, 25, 250);
}

static void a_registration_does_not_look_at_other_files(void **state)
{
    assert_grows_at_most(2, register_and_deregister, add_files, 100, 2000);
}

int main(void)
{
    allow_many_descriptors();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fence_does_not_look_at_other_peers),
        cmocka_unit_test(a_deregistration_looks_at_each_peer_once),
        cmocka_unit_test(a_registration_does_not_look_at_other_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
