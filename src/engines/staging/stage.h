/* A stage is a pinned buffer that stands in for scattered GPU memory, so that sockets, rings, files
 * and HTTP can move it. Its copies run beside the I/O. One thread at a time uses a stage, and the
 * process keeps those that are given back. */
#pragma once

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
    struct tow_ticket *ticket;
    struct tow_ticket *lead; /* the first copies' own, so that their bytes can be sent early */
    size_t count, current;
    struct tow_stage_span {
        uint64_t offset, address, length;
        uint64_t allocation;
        void *context;
    } spans[TOW_STAGE_SPANS];
};

/* Gives an empty stage. `region` is any of the GPU regions that it will serve. */
tow_status tow_stage_take(const struct tow_region *region, struct tow_stage **stage);

/* Gives `*stage` back, if it is not NULL. It waits for its copies, whose outcome is lost. */
void tow_stage_give(struct tow_stage **stage);

/* Empties a stage whose copies have ended. */
static inline void tow_stage_clear(struct tow_stage *stage)
{
    stage->size = stage->started = stage->count = stage->current = 0;
}

/* Lets the buffer's next `length` bytes, which it returns, stand for those at `address`. There must
 * be room. The region is not kept. */
char *tow_stage_add(struct tow_stage *stage, const struct tow_region *region, uint64_t address,
                    uint64_t length);

/* Starts to fill the buffer from the GPU, from where the last call stopped up to offset `end`. */
tow_status tow_stage_fetch(struct tow_stage *stage, uint64_t end);

/* The same, from the buffer to the GPU. */
tow_status tow_stage_store(struct tow_stage *stage, uint64_t end);

/* Blocks until its copies have ended. Gives `status` if that is a failure, else their outcome. */
static inline tow_status tow_stage_wait(struct tow_stage *stage, tow_status status)
{
    return tow_gpu()->wait(&stage->ticket, tow_gpu()->wait(&stage->lead, status));
}
