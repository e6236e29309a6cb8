/* Each process has a second agent, which meets the others' through etcd and keeps one request to
 * each. Whatever befalls etcd, that request must stay usable for as long as its peer lives. */
#pragma once

#include "soak/board.h"

void directory_open(struct board *board, int me, uint64_t life);
void directory_step(int peer);

/* Whether it has read the present life of every other process since the faults ended. */
bool directory_has_recovered(void);
void directory_close(void);
