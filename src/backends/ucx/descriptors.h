/* UCX opens descriptors by itself, and aborts if they run out at some points. So each step that
 * makes it open some first checks that they are there, besides those left to the application. */
#ifndef TOW_BACKENDS_UCX_DESCRIPTORS_H
#define TOW_BACKENDS_UCX_DESCRIPTORS_H

#include "towline/types.h"

enum {
    TOW_UCX_WORKER_DESCRIPTORS = 64,
    TOW_UCX_SOCKET_DESCRIPTORS = 4 /* for an endpoint over TCP, which has one for each lane */
};

/* Fails with TOW_ERR_NO_MEMORY unless `count` are free, which is at most a worker's. */
tow_status tow_ucx_need_descriptors(unsigned count, const char *what);

#endif
