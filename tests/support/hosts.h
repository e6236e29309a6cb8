/* For the tests that two_hosts.sh runs. This process is on the near host, 10.203.0.1, and remote
 * agents are on the far one, 10.203.0.2. Each has one end of a link, named `near` and `far`. */
#pragma once

#include <stdint.h>

enum host {
    NEAR,
    FAR
};

/* Call first in main(), in place of remote_main(). It exits unless two_hosts.sh is running it. */
void hosts_main(int argc, char **argv);

/* Moves the calling thread. */
void host_enter(enum host host);

/* Runs a shell command on a host. It must succeed. */
void host_run(enum host host, const char *command);

/* Runs it on each host, with $me and $peer set to the hosts' numbers and $end to near or far. */
void on_both_hosts(const char *command);

/* The bytes that have crossed an interface of the calling thread's host, either way. */
uint64_t interface_bytes(const char *interface);
