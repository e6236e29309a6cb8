/* I/Os whose memory is a GPU's. One copy serves a whole batch, and runs beside its I/O. */
#ifndef TOW_BACKENDS_FILE_STAGED_H
#define TOW_BACKENDS_FILE_STAGED_H

#include "backends/file/io.h"

/* The batch goes one way and fits a stage. `run` blocks, and records an I/O's failure itself. Fails
 * if a copy does, and then none of the batch can be trusted. */
tow_status tow_io_run_staged(struct tow_chain *batch, void (*run)(struct tow_io *io, void *arg),
                             void *arg);

#endif
