#include "support/hosts.h"

#include "support/process.h"
#include "support/remote.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

static int namespaces[2];

void hosts_main(int argc, char **argv)
{
    const char *far = getenv("TOW_TEST_NETNS");
    if (!far) {
        fprintf(stderr, "usage: two_hosts.sh 4 %s\n", argv[0]);
        exit(2);
    }
    remote_main(argc, argv);
    namespaces[NEAR] = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    namespaces[FAR] = open(far, O_RDONLY | O_CLOEXEC);
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
}

void host_enter(enum host host)
{
    assert_int_equal(setns(namespaces[host], CLONE_NEWNET), 0);
}

void host_run(enum host host, const char *command)
{
    pid_t pid = fork();
    if (pid == 0) {
        if (setns(namespaces[host], CLONE_NEWNET) == 0)
            execlp("sh", "sh", "-ec", command, NULL);
        _exit(127);
    }
    assert_exits_cleanly(pid);
}
