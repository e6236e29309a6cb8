/* The process at the other end of a Unix socket. */
#pragma once

#include "base/loop.h"

#include <sys/types.h>

struct tow_process {
    pid_t pid; /* 0 if it is outside our pid namespace */
    bool same_user;
};

/* Who is at the other end. All zeros if the kernel does not tell. */
struct tow_process tow_process_of(int socket);

/* Returns a pidfd, which turns readable when the process has ended, or -1. The socket alone cannot
 * show that while a forked child holds it open. */
int tow_process_open(int socket);

/* Whether the socket is open at the other end and, unless `pidfd` is -1, the process still runs. */
bool tow_process_lives(int socket, int pidfd);

/* Has the task woken when the socket has a message or the process ends. `pidfd` may be -1. */
tow_status tow_process_await(struct tow_task *task, int socket, int pidfd);
