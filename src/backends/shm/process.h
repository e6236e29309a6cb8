/* The process at the other end of a Unix socket. */
#ifndef TOW_BACKENDS_SHM_PROCESS_H
#define TOW_BACKENDS_SHM_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

struct tow_process {
    pid_t pid; /* 0 if it is outside our pid namespace */
    bool same_user;
};

struct tow_process tow_process_of(int socket);

/* A descriptor that turns readable when the process has ended, or -1. The socket alone cannot show
 * that while a forked child holds it open. */
int tow_process_open(int socket);

/* Whether the socket is open at the other end and the process, if watched, still runs. */
bool tow_process_lives(int socket, int watch);

#endif
