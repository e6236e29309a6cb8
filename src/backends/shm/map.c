/* The map and cuda_ipc routes: one copy, through a mapping of the owner's memory. */
#include "backends/shm/grantee.h"

#include "backends/shm/cma.h"
#include "backends/shm/shm.h"
#include "base/copy.h"
#include "base/linux.h"
#include "base/os.h"

#include <sys/mman.h>
#include <unistd.h>

/* Fills the page tables for the pages that exist. Holes are left out, since mapping a hole would
 * allocate it in the owner's file system. */
static void map_present_pages(char *start, uint64_t size)
{
    unsigned char present[TOW_HUGE_PAGE / 4096];
    size_t page = (size_t)getpagesize(), count = (size + page - 1) / page;
    if (mincore(start, size, present) != 0)
        return;
    for (size_t first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && (present[end] & 1);)
            end++;
        if (end > first)
            madvise(start + first * page, (end - first) * page, MADV_POPULATE_READ);
    }
}

/* Fills the page tables of each 2 MiB of a view on its first use, which costs a fraction of
 * faulting on each page. */
static void touch(const struct tow_view *view, uint64_t offset, uint64_t length)
{
    for (uint64_t page = offset / TOW_HUGE_PAGE; page * TOW_HUGE_PAGE < offset + length; page++) {
        if (atomic_load_explicit(&view->touched[page], memory_order_relaxed))
            continue;
        atomic_store_explicit(&view->touched[page], true, memory_order_relaxed);
        uint64_t start = page * TOW_HUGE_PAGE;
        map_present_pages(view->base + start, tow_min(TOW_HUGE_PAGE, view->size - start));
    }
}

/* The partial pages at each end of adopted memory are not in its file. This copies a piece's bytes
 * in them by cma, and trims the piece to the rest. Without cma, another route takes the request. */
static tow_status copy_ends(const struct tow_grantee *grantee, struct tow_chunk *chunk,
                            struct tow_piece *piece, const struct tow_shm_key *key)
{
    const struct tow_range *range = &piece->region->range;
    uint64_t end = piece->remote + piece->length;
    uint64_t low = tow_min(tow_max(piece->remote, range->start + key->head), end);
    uint64_t high = tow_max(tow_min(end, range->end - key->tail), low);
    const struct tow_piece ends[] = {{piece->local, piece->remote, low - piece->remote},
                                     {piece->local + (high - piece->remote), high, end - high}};
    if (high - low < piece->length &&
        (!grantee->may_use_cma || chunk->plan->local.type != TOW_MEM_HOST ||
         !tow_cma_move(grantee, chunk->direction, ends, TOW_COUNT(ends)))) {
        chunk->retry = TOW_RETRY_ELSEWHERE;
        return tow_fail(TOW_ERR_IO, "the block at %#lx is partly outside the adopted pages",
                        piece->remote);
    }
    piece->local += low - piece->remote;
    piece->remote = high > low ? low : range->start + key->head;
    piece->length = high - low;
    return TOW_OK;
}

static tow_status fail_unmapped(struct tow_chunk *chunk, const struct tow_region *region)
{
    chunk->retry = TOW_RETRY_ELSEWHERE;
    return tow_fail(TOW_ERR_IO, "cannot map the peer's region at %#lx", region->range.start);
}

/* Turns the remote addresses of `count` pieces that have the same two regions into ours, and adds
 * up their `bytes` from before any is trimmed. TOW_PENDING if their file is not mapped yet. */
static tow_status translate_alike(const struct tow_grantee *grantee, struct tow_chunk *chunk,
                                  struct tow_piece *pieces, size_t count, uint64_t *bytes)
{
    const struct tow_region *region = pieces->region;
    const struct tow_shm_key *key = region->keys[TOW_SHM_ID];
    const struct tow_view *view =
        key->file_slot < grantee->view_count ? &grantee->views[key->file_slot] : NULL;
    bool known = view && view->id == key->file_id;
    if (known ? tow_view_is_awaited(view) : grantee->grants->files[key->file_slot] == key->file_id)
        return TOW_PENDING;
    char *base = NULL;
    if (known && !view->refused && (chunk->direction == TOW_READ || view->writable))
        base = chunk->plan->remote.type == TOW_MEM_HOST ? view->base
               : view->gpu ? tow_gpu_view_base(view->gpu, &pieces->local_region->facts)
                           : NULL;
    if (!base)
        return fail_unmapped(chunk, region);
    chunk->fragile |= view->fragile;
    bool touches = view->honest && chunk->plan->bytes >= TOW_STREAMING_BYTES;
    bool has_ends = (key->head || key->tail) && chunk->rows.count == 1;
    uint64_t to_last_row = (chunk->rows.count - 1) * chunk->rows.remote_stride;
    uint64_t to_offset = key->file_offset - region->range.start - key->head, size = view->size;
    uint64_t sum = 0, touched = UINT64_MAX; /* the huge page in which the last piece ended */
    for (struct tow_piece *piece = pieces; piece < pieces + count; piece++) {
        sum += piece->length * chunk->rows.count;
        if (has_ends && copy_ends(grantee, chunk, piece, key) != TOW_OK)
            return TOW_ERR_IO;
        uint64_t offset = piece->remote + to_offset, end = offset + to_last_row + piece->length;
        if (end > size)
            return fail_unmapped(chunk, region);
        if (touches && (offset / TOW_HUGE_PAGE != touched || end / TOW_HUGE_PAGE != touched)) {
            touch(view, offset, end - offset);
            touched = piece->length ? (end - 1) / TOW_HUGE_PAGE : touched;
        }
        piece->remote = (uintptr_t)base + offset;
    }
    *bytes += sum;
    return TOW_OK;
}

static tow_status translate(const struct tow_grantee *grantee, struct tow_chunk *chunk,
                            uint64_t *bytes)
{
    tow_status status = TOW_OK;
    struct tow_piece *end = chunk->pieces + chunk->count;
    for (struct tow_piece *first = chunk->pieces, *next; status == TOW_OK && first < end;
         first = next) {
        next = first + 1;
        while (next < end && next->region == first->region &&
               next->local_region == first->local_region)
            next++;
        status = translate_alike(grantee, chunk, first, (size_t)(next - first), bytes);
    }
    return status;
}

/* Rows are left out if they lie so far apart that most pages between them would be mapped in vain,
 * or if they reach into the ends of adopted memory. */
uint32_t tow_map_takes_rows(const struct tow_piece_rows *rows)
{
    const struct tow_range *range = &rows->first.region->range;
    const struct tow_shm_key *key = rows->first.region->keys[TOW_SHM_ID];
    uint64_t start = rows->first.remote, first_end = start + rows->first.length;
    if (rows->remote_stride > TOW_HUGE_PAGE || start < range->start + key->head ||
        first_end > range->end - key->tail)
        return 0;
    uint64_t room = range->end - key->tail - first_end;
    return rows->remote_stride ? (uint32_t)tow_min(rows->count, room / rows->remote_stride + 1)
                               : rows->count;
}

tow_status tow_map_copy(struct tow_copier *copier, struct tow_chunk *chunk)
{
    struct tow_grantee *grantee = TOW_CONTAINER(copier, struct tow_grantee, map);
    unsigned hazard;
    tow_status status = tow_grantee_enter(grantee, chunk, &hazard);
    if (status != TOW_OK)
        return status;
    uint64_t bytes = 0;
    status = translate(grantee, chunk, &bytes);
    if (status == TOW_OK)
        status = tow_chunk_copy(chunk);
    if (status == TOW_OK)
        status = tow_grantee_check_alive(grantee); /* a mapping outlives its owner */
    if (status == TOW_OK)
        tow_grantee_count(grantee, hazard,
                          chunk->plan->remote.type == TOW_MEM_CUDA ? TOW_COPY_CUDA_IPC
                                                                   : TOW_COPY_MAP,
                          chunk->direction, bytes);
    tow_grantee_leave(grantee, hazard);
    return status == TOW_PENDING ? tow_grantee_want_files(grantee, chunk->plan) : status;
}

const char *tow_map_objection(const struct tow_region *region)
{
    const struct tow_shm_key *key = region->keys[TOW_SHM_ID];
    if (key && key->file_slot != TOW_NO_FILE)
        return NULL;
    if (region->denies & TOW_NO_READ)
        return "may not be read by peers, and no mapping is write-only";
    return "is not memory that peers can map; allocate it with tow_alloc, or see TOW_ADOPT";
}
