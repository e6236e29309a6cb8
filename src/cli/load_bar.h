/* The progress bar of tow load: one line on standard error, which must be a terminal. */
#pragma once

#include "towline/tensors.h"

/* Draws it over the last one. */
void bar_draw(const tow_transfer_state *state, uint64_t elapsed_ns);

void bar_erase(void);
