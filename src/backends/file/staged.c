/* I/Os of GPU memory. A whole batch shares one stage, whose copies run alongside the file I/O. */
#include "backends/file/io.h"

#include "engines/staging/stage.h"

/* Points the I/O at the stage in place of GPU memory. Its place in the stage is as aligned as its
 * offset in the file, so O_DIRECT needs no bounce buffer. */
static void redirect(struct tow_io *io, struct tow_stage *stage)
{
    stage->size += (io->offset - stage->size) % tow_min(io->file->memory_unit, 4096);
    char *start = stage->bytes + stage->size;
    for (unsigned i = 0; i < io->count; i++)
        tow_stage_add(stage, io->memory, (uintptr_t)io->next[i].iov_base, io->next[i].iov_len);
    *io->next = (struct iovec){start, io->size};
    io->count = 1;
}

static uint64_t end_of(const struct tow_io *io, const struct tow_stage *stage)
{
    return (uint64_t)((char *)io->next->iov_base - stage->bytes) + io->size;
}

tow_status tow_io_run_staged(struct tow_chain *batch, void (*run)(struct tow_io *io, void *arg),
                             void *arg)
{
    struct tow_io *first = tow_io_of(batch->next);
    struct tow_stage *stage;
    tow_status status = tow_stage_take(first->memory, &stage);
    if (status != TOW_OK)
        return status;
    tow_chain_each (node, batch)
        redirect(tow_io_of(node), stage);
    uint64_t ready = 0;
    tow_chain_each (node, batch) {
        struct tow_io *io = tow_io_of(node);
        uint64_t end = end_of(io, stage);
        if (io->writes && end > ready) {
            ready = tow_max(stage->started, tow_max(end, TOW_STAGE_STEP));
            status = tow_stage_wait(stage, tow_stage_fetch(stage, ready));
            status = status == TOW_OK ? tow_stage_fetch(stage, stage->size) : status;
        }
        if (status != TOW_OK)
            break;
        run(io, arg);
        /* The stage still holds another request's bytes where a read has failed. */
        if (!io->writes && io->failed_bytes)
            memset(stage->bytes + end - io->failed_bytes, 0, io->failed_bytes);
        if (!io->writes && (end - stage->started >= TOW_STAGE_STEP || end == stage->size))
            status = tow_stage_store(stage, end);
    }
    status = tow_stage_wait(stage, status);
    tow_stage_give(&stage);
    return status;
}
