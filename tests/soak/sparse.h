/* Each agent also registers a sparse file, which it keeps truncating, on a tmpfs that is too small
 * for all of them and is at times full. Peers read and write it, and nobody may die of that. */
#pragma once

#include "soak/board.h"
#include "towline/agent.h"

/* For the parent, before it starts any agent. */
void sparse_mount(void);
void sparse_fill(bool full);

/* For an agent. The first returns the file's address. */
uint64_t sparse_open(struct board *board, tow_agent *agent, int me);
void sparse_step(int peer, const char *name, uint64_t address);
void sparse_close(void);
