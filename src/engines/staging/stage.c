#include "engines/staging/stage.h"

#include "base/os.h"

#include <sys/mman.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tow_stage *spare;

/* The child of a fork has none of the stages' pages, and may have the lock as it was held. */
static void start_afresh(void)
{
    pthread_mutex_init(&lock, NULL);
    while (spare) {
        struct tow_stage *stage = spare;
        spare = stage->next;
        free(stage);
    }
}
TOW_AFTER_FORK(start_afresh)

/* The pages are ours, so that they outlast the context. Without pinning, copies are only slower. */
static tow_status create(void *context, struct tow_stage **out)
{
    struct tow_stage *stage = calloc(1, sizeof(*stage));
    char *bytes =
        mmap(NULL, TOW_STAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!stage || bytes == MAP_FAILED) {
        free(stage);
        if (bytes != MAP_FAILED)
            munmap(bytes, TOW_STAGE_BYTES);
        return tow_fail_memory();
    }
    madvise(bytes, TOW_STAGE_BYTES, MADV_HUGEPAGE);
    madvise(bytes, TOW_STAGE_BYTES, MADV_DONTFORK);
    tow_gpu()->pin(context, bytes, TOW_STAGE_BYTES);
    stage->bytes = bytes;
    *out = stage;
    return TOW_OK;
}

tow_status tow_stage_take(const struct tow_region *region, struct tow_stage **stage)
{
    pthread_mutex_lock(&lock);
    *stage = spare;
    if (spare)
        spare = spare->next;
    pthread_mutex_unlock(&lock);
    return *stage ? TOW_OK : create(region->facts.context, stage);
}

void tow_stage_give(struct tow_stage **slot)
{
    struct tow_stage *stage = *slot;
    if (!stage)
        return;
    if (stage->ticket || stage->lead)
        tow_stage_wait(stage, TOW_OK);
    tow_stage_clear(stage);
    pthread_mutex_lock(&lock);
    stage->next = spare;
    spare = stage;
    pthread_mutex_unlock(&lock);
    *slot = NULL;
}

char *tow_stage_add(struct tow_stage *stage, const struct tow_region *region, uint64_t address,
                    uint64_t length)
{
    struct tow_stage_span *last = stage->count ? &stage->spans[stage->count - 1] : NULL;
    if (last && last->allocation == region->facts.base && last->address + last->length == address &&
        last->offset + last->length == stage->size && stage->started < stage->size)
        last->length += length;
    else if (length)
        stage->spans[stage->count++] = (struct tow_stage_span){
            stage->size, address, length, region->facts.base, region->facts.context};
    stage->size += length;
    return stage->bytes + stage->size - length;
}

static tow_status start(struct tow_stage *stage, uint64_t end, bool stores)
{
    struct tow_device_move moves[TOW_DEVICE_MOVES];
    tow_status status = TOW_OK;
    while (status == TOW_OK && stage->current < stage->count && stage->started < end) {
        const struct tow_stage_span *first = &stage->spans[stage->current], *span = first;
        size_t count = 0;
        for (; count < TOW_DEVICE_MOVES && stage->current < stage->count && stage->started < end &&
               span->context == first->context;
             span++) {
            uint64_t from = tow_max(span->offset, stage->started);
            stage->started = tow_min(end, span->offset + span->length);
            if (from >= stage->started)
                break;
            uint64_t here = (uintptr_t)stage->bytes + from;
            uint64_t there = span->address + (from - span->offset);
            moves[count] = (struct tow_device_move){
                stores ? there : here, stores ? here : there, stage->started - from,
                count && span[-1].allocation == span->allocation};
            count++;
            stage->current += stage->started == span->offset + span->length;
        }
        status = tow_gpu()->copy(&stage->ticket, first->context, moves, count);
    }
    return status;
}

tow_status tow_stage_fetch(struct tow_stage *stage, uint64_t end)
{
    return start(stage, end, false);
}

tow_status tow_stage_store(struct tow_stage *stage, uint64_t end)
{
    return start(stage, end, true);
}
