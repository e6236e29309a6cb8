/* Moves a worker to a better core. It stays free to run on all the cores that it could before, so
 * the kernel may move it again. On any other thread, these do nothing. */
#pragma once

#include "base/util.h"

/* Leaves the current core, at most every 2 ms. The scheduler tends to wake a thread on its waker's
 * core, and takes milliseconds to part two that are both busy. */
void tow_worker_step_aside(void);

/* The worker has copied `bytes`, some of them at `address`. If such memory is on one other NUMA
 * node time after time, the worker goes there. */
void tow_worker_follow_memory(const void *address, uint64_t bytes);

/* The NUMA node of the page at `address`. It is negative if the page has never been touched, or the
 * kernel does not tell. Any thread may ask. */
int tow_node_of_page(const void *address);
