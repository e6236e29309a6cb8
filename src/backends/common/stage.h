/* The staging pipeline: a pinned buffer that stands in for scattered GPU memory, so that sockets,
 * rings, files and HTTP can move it. Its copies run beside the I/O. One thread at a time uses a
 * stage, and the process keeps those that are given back. */
#ifndef TOW_BACKENDS_COMMON_STAGE_H
#define TOW_BACKENDS_COMMON_STAGE_H

#include "base/cuda/copy.h"
#include "spi/domain.h"

#define TOW_STAGE_BYTES (2 * TOW_MIB)

/* Enough to keep the I/O busy while the next copy runs. */
#define TOW_STAGE_STEP (256 * TOW_KIB)

enum {
    TOW_STAGE_SPANS = 2048
};

struct tow_stage {
    struct tow_stage *next;
    char *bytes;
    uint64_t size;    /* in use; the owner may raise it to leave a gap */
    uint64_t started; /* copies have been started for the bytes before this */
    struct tow_gpu_queue *queue;
    size_t count, current;
    struct tow_stage_span {
        uint64_t offset, address, length;
        uint64_t allocation;
        CUcontext context;
    } spans[TOW_STAGE_SPANS];
};

/* `region` is any that it will serve. */
tow_status tow_stage_take(const struct tow_region *region, struct tow_stage **stage);

/* Waits for its copies, whose outcome is lost. NULL is fine. */
void tow_stage_give(struct tow_stage **stage);

/* Once its copies have been waited for. */
static inline void tow_stage_clear(struct tow_stage *stage)
{
    stage->size = stage->started = stage->count = stage->current = 0;
}

/* Lets the buffer's next `length` bytes, which it returns, stand for those at `address`. There must
 * be room. The region is not kept. */
char *tow_stage_add(struct tow_stage *stage, const struct tow_region *region, uint64_t address,
                    uint64_t length);

/* Starts to copy what has not been, up to `end` in the buffer: from the GPU, or to it. */
tow_status tow_stage_fetch(struct tow_stage *stage, uint64_t end);
tow_status tow_stage_store(struct tow_stage *stage, uint64_t end);

/* Waits for what has been started. A failure in `status` goes first. */
static inline tow_status tow_stage_wait(struct tow_stage *stage, tow_status status)
{
    return tow_gpu_finish(&stage->queue, status);
}

#endif
