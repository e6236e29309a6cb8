#include "support/torch_store.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t pid;
static FILE *answers;

int torch_setup(void **state)
{
    int ends[2];
    if (access(TORCH_PYTHON, X_OK) != 0)
        fail_msg("%s is missing; run `make torch-tools`", TORCH_PYTHON);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    setenv("TORCH_CPP_LOG_LEVEL", "ERROR", 1);
    pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (dup2(ends[1], 0) == 0 && dup2(ends[1], 1) == 1)
            execl(TORCH_PYTHON, TORCH_PYTHON, TORCH_SCRIPT, NULL);
        _exit(127);
    }
    assert_true(pid > 0);
    close(ends[1]);
    answers = fdopen(ends[0], "r");
    return !answers;
}

int torch_teardown(void **state)
{
    if (pid <= 0)
        return 0;
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return fclose(answers);
}

bool torch_run(const char *expression)
{
    char answer[256];
    assert_true(dprintf(fileno(answers), "%s\n", expression) > 0);
    assert_non_null(fgets(answer, sizeof(answer), answers));
    return strcmp(answer, "True\n") == 0;
}

static bool holds(void *expression)
{
    usleep(10000);
    return torch_run(expression);
}

void torch_await(const char *expression)
{
    wait_until(holds, (void *)expression);
}

void torch_freeze(void)
{
    assert_int_equal(kill(pid, SIGSTOP), 0);
    assert_int_equal(waitpid(pid, NULL, WUNTRACED), pid);
}

void torch_thaw(void)
{
    assert_int_equal(kill(pid, SIGCONT), 0);
}
