/* The petition that runs a command. */
#include "engines/objects/petition.h"

#include "base/os.h"
#include "base/patience.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

/* The command gets a process group of its own, so that its children can be ended with it. */
static int spawn(const char *command, int output, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (!error)
        error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error)
        error = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    char *const words[] = {"sh", "-c", (char *)command, NULL};
    if (!error)
        error = posix_spawn(pid, "/bin/sh", &actions, &attributes, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

/* Reads what has been printed so far. False once nothing more can come. */
static bool drain(int fd, struct tow_writer *output)
{
    char piece[4096];
    ssize_t got = 1;
    while (!output->failed && output->size <= TOW_PETITION_BYTES &&
           poll(&(struct pollfd){fd, POLLIN}, 1, 0) > 0 &&
           (got = read(fd, piece, sizeof(piece))) > 0)
        tow_put(output, piece, (size_t)got);
    return got != 0;
}

/* The command's exit counts, and not the end of its output: it may leave a daemon that holds the
 * pipe. A program that reaps all children takes the exit status, which then counts as 0. */
static tow_status collect(const struct tow_petitioner *petitioner, pid_t pid, int fd,
                          struct tow_writer *output)
{
    struct tow_patience patience = tow_patience_start(petitioner->timeout_ns / 4 * 3, tow_now());
    tow_status status = TOW_OK;
    int ending = 0;
    for (bool open = true; status == TOW_OK && waitpid(pid, &ending, WNOHANG) == 0;) {
        if (petitioner->stopping)
            status = tow_petition_fail_stopped();
        else if (output->failed || output->size > TOW_PETITION_BYTES)
            status = tow_fail(TOW_ERR_DENIED, "it prints more than 1 MiB");
        else if (tow_patience_spent(&patience, tow_now()))
            status = tow_fail(TOW_ERR_TIMEOUT, "it did not end in %lu ms (see TOW_TIMEOUT_MS)",
                              patience.period / TOW_MS);
        else if (poll(&(struct pollfd){open ? fd : -1, POLLIN}, 1,
                      open ? TOW_PETITION_LOOK_MS : 1) > 0)
            open = drain(fd, output);
    }
    if (status != TOW_OK) {
        kill(-pid, SIGKILL);
        waitpid(pid, NULL, 0);
        return status;
    }
    drain(fd, output);
    if (WIFSIGNALED(ending))
        return tow_fail(TOW_ERR_DENIED, "it was ended by signal %d", WTERMSIG(ending));
    if (WEXITSTATUS(ending) == 127)
        return tow_fail(TOW_ERR_DENIED, "its program was not found");
    return ending ? tow_fail(TOW_ERR_DENIED, "it exited with status %d", WEXITSTATUS(ending))
                  : TOW_OK;
}

tow_status tow_petition_run(const struct tow_petitioner *petitioner, const char *command,
                            struct tow_writer *output)
{
    int ends[2] = {-1, -1};
    pid_t pid = 0;
    int error = pipe2(ends, O_CLOEXEC) == 0 ? spawn(command, ends[1], &pid) : errno;
    tow_close(&ends[1]);
    tow_status status = error ? tow_fail_errno(TOW_ERR_IO, error, "cannot start /bin/sh")
                              : collect(petitioner, pid, ends[0], output);
    tow_close(&ends[0]);
    tow_put_format(output, "%s", "");
    return output->failed ? tow_fail_memory() : status;
}
