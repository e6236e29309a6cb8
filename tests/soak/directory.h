/* Each process has a second agent, which meets the others' through etcd and keeps one request to
 * each. Whatever befalls etcd, that request must stay usable for as long as its peer lives. */
#ifndef TESTS_SOAK_DIRECTORY_H
#define TESTS_SOAK_DIRECTORY_H

#include "soak/board.h"

/* `etcd_host` is a descriptor of the network namespace on whose loopback etcd listens. */
void directory_open(struct board *board, int me, uint64_t life, int etcd_host);
void directory_step(int peer);

/* Whether it has read the present life of every other process since the faults ended. */
bool directory_has_recovered(void);
void directory_close(void);

#endif
