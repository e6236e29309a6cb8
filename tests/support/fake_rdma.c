#include "support/fake_rdma.h"

#include "support/process.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

static void run_shell(const char *directory, const char *command)
{
    pid_t pid = fork();
    if (pid == 0) {
        if (chdir(directory) == 0)
            execlp("sh", "sh", "-ec", command, NULL);
        _exit(127);
    }
    assert_exits_cleanly(pid);
}

static bool write_to(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    fputs(text, file);
    return fclose(file) == 0;
}

static bool become_root(void)
{
    char user[32], group[32];
    snprintf(user, sizeof(user), "0 %u 1", getuid());
    snprintf(group, sizeof(group), "0 %u 1", getgid());
    return unshare(CLONE_NEWUSER) == 0 && write_to("/proc/self/setgroups", "deny") &&
           write_to("/proc/self/uid_map", user) && write_to("/proc/self/gid_map", group);
}

/* Neither /sys nor /dev takes new files, so each is covered by links to what it held. */
void fake_rdma_begin(void)
{
    if ((getuid() != 0 && !become_root()) || unshare(CLONE_NEWNS) != 0) {
        perror("this system does not let us make a mount namespace");
        exit(77);
    }
    assert_int_equal(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    run_shell("/sys/class/net",
              "mount -t tmpfs fake /sys/class; cp -R . /sys/class/net; cd /sys/class;"
              "mkdir .real .dev; mount --rbind /dev .real; ln -s $PWD/.real/* .dev;"
              "mount --bind .dev /dev");
    fake_rdma_clear();
}

void fake_rdma_clear(void)
{
    run_shell("/sys/class", "rm -rf infiniband infiniband_verbs /dev/infiniband;"
                            "mkdir infiniband infiniband_verbs /dev/infiniband");
}

void fake_rdma_add(const char *device, int port, const char *state)
{
    char command[512];
    snprintf(command, sizeof(command),
             "device=%s; port=$device/ports/%d; node=uverbs_$device;"
             "mkdir -p $port/gid_attrs/ndevs $device/device/net ../infiniband_verbs/$node;"
             "echo '%s' >$port/state; echo $device >../infiniband_verbs/$node/ibdev;"
             ": >/dev/infiniband/$node",
             device, port, state);
    fake_rdma_edit(command);
}

void fake_rdma_edit(const char *command)
{
    run_shell("/sys/class/infiniband", command);
}
