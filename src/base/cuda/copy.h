/* Copies in which a GPU's memory takes part, on streams that the process shares. */
#ifndef TOW_BASE_CUDA_COPY_H
#define TOW_BASE_CUDA_COPY_H

#include "base/cuda/driver.h"

enum {
    TOW_GPU_MOVES = 1024
};

struct tow_gpu_move {
    uint64_t to, from, size;
    bool joins; /* on both sides it is in the same allocation as the one before */
};

struct tow_gpu_queue;

/* Starts up to TOW_GPU_MOVES copies, in no order, with few calls of the driver. `*queue` starts
 * NULL, and must be waited for even if this fails. */
tow_status tow_gpu_copy(struct tow_gpu_queue **queue, CUcontext context,
                        const struct tow_gpu_move *moves, size_t count);

/* Runs `call` in the context, with the queue's stream. */
tow_status tow_gpu_run(struct tow_gpu_queue **queue, CUcontext context,
                       tow_status (*call)(CUstream stream, const void *arg), const void *arg);

/* Blocks until the queue's work has ended, and gives it back. NULL has none. */
tow_status tow_gpu_wait(struct tow_gpu_queue **queue);

/* Waits too, but a failure in `status`, with its last error, goes first. */
tow_status tow_gpu_finish(struct tow_gpu_queue **queue, tow_status status);

/* Blocks until all that any thread has started so far has ended. */
void tow_gpu_settle(void);

#endif
