/* I/Os of GPU memory. A whole batch shares one stage, whose copies run alongside the file I/O. */
#pragma once

#include "backends/file/io.h"

/* Runs a batch whose I/Os all go in one direction and together fit a stage. `run` does one I/O: it
 * blocks, and records that I/O's failure itself. This function fails if a GPU copy fails, and then
 * no I/O of the batch can be trusted. */
tow_status tow_io_run_staged(struct tow_chain *batch, void (*run)(struct tow_io *io, void *arg),
                             void *arg);
