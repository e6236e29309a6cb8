#include "engines/copy/chunk.h"

#include "base/copy.h"

/* A peer's region has no context, since it is reached through a view in the local one's. */
static bool have_same_contexts(const struct tow_piece *a, const struct tow_piece *b)
{
    return a->local_region->facts.context == b->local_region->facts.context &&
           a->region->facts.context == b->region->facts.context;
}

/* Whether either side is GPU memory that no context owns. */
static bool is_unowned(const struct tow_piece *piece)
{
    return piece->local_region->facts.pages_id || piece->region->facts.pages_id;
}

/* Starts the moves of pieces that have the same contexts as `last`. */
static tow_status start(const struct tow_chunk *chunk, const struct tow_piece *last,
                        bool any_unowned, const struct tow_device_move *moves, size_t count,
                        struct tow_ticket **ticket)
{
    void *local =
        chunk->plan->local.type == TOW_MEM_CUDA ? last->local_region->facts.context : NULL;
    void *remote = chunk->plan->remote.type == TOW_MEM_CUDA ? last->region->facts.context : NULL;
    bool reads = chunk->direction == TOW_READ;
    if (any_unowned && local && remote &&
        last->local_region->facts.device != last->region->facts.device)
        return tow_gpu()->copy_across(ticket, reads ? local : remote, reads ? remote : local, moves,
                                      count);
    return tow_gpu()->copy(ticket, local ? local : remote, moves, count);
}

static tow_status copy_on_gpu(const struct tow_chunk *chunk)
{
    struct tow_device_move moves[TOW_CHUNK_PIECES];
    struct tow_ticket *ticket = NULL;
    tow_status status = TOW_OK;
    bool reads = chunk->direction == TOW_READ, any_unowned = false;
    for (size_t i = 0, count = 0; status == TOW_OK && i < chunk->count; i++) {
        const struct tow_piece *piece = &chunk->pieces[i];
        moves[count++] =
            (struct tow_device_move){reads ? piece->local : piece->remote,
                                     reads ? piece->remote : piece->local, piece->length,
                                     i && piece->region == piece[-1].region &&
                                         piece->local_region == piece[-1].local_region};
        any_unowned |= is_unowned(piece);
        if (i + 1 == chunk->count || !have_same_contexts(piece, piece + 1)) {
            status = start(chunk, piece, any_unowned, moves, count, &ticket);
            any_unowned = false;
            count = 0;
        }
    }
    return tow_gpu()->wait(&ticket, status);
}

static void begin(struct tow_chunk *chunk, const struct tow_op *op)
{
    chunk->plan = op->plan;
    chunk->direction = op->direction;
    chunk->fragile = false;
    chunk->after_fence = op->after_fence;
    chunk->fence = (struct tow_fence){0};
    chunk->retry = TOW_RETRY_NEVER;
}

void tow_chunk_fill(struct tow_chunk *chunk, const struct tow_op *op, const struct tow_slice *slice)
{
    begin(chunk, op);
    chunk->count = tow_plan_pieces(op->plan, slice, chunk->pieces);
    chunk->rows = (struct tow_piece_rows){.count = 1};
}

void tow_chunk_fill_rows(struct tow_chunk *chunk, const struct tow_op *op,
                         const struct tow_piece_rows *rows)
{
    begin(chunk, op);
    chunk->count = 1;
    chunk->pieces[0] = rows->first;
    chunk->rows = *rows;
}

/* A GPU reaches pinned memory by itself, but the driver copies other memory with this thread. */
static bool is_fragile(const struct tow_chunk *chunk, bool with_gpu)
{
    bool fragile = chunk->fragile;
    for (size_t i = 0; !fragile && i < chunk->count; i++) {
        const struct tow_piece *piece = &chunk->pieces[i];
        if (i && piece->region == piece[-1].region && piece->local_region == piece[-1].local_region)
            continue;
        const struct tow_facts *local = &piece->local_region->facts,
                               *remote = &piece->region->facts;
        fragile = (local->fragile && !(with_gpu && local->pinned)) ||
                  (remote->fragile && !(with_gpu && remote->pinned));
    }
    return fragile;
}

/* Between a GPU and fragile memory, by way of a buffer that the driver may touch. */
static tow_status copy_by_buffer(struct tow_chunk *chunk)
{
    char *buffer = malloc(TOW_CHUNK_BYTES), *next = buffer;
    if (!buffer)
        return tow_fail_memory();
    bool host_is_local = chunk->plan->local.type == TOW_MEM_HOST;
    bool from_host = host_is_local == (chunk->direction == TOW_WRITE);
    struct tow_move moves[TOW_CHUNK_PIECES];
    for (size_t i = 0; i < chunk->count; i++) {
        struct tow_piece *piece = &chunk->pieces[i];
        uint64_t *in_host = host_is_local ? &piece->local : &piece->remote;
        moves[i] = from_host ? (struct tow_move){next, tow_pointer(*in_host), piece->length}
                             : (struct tow_move){tow_pointer(*in_host), next, piece->length};
        *in_host = (uintptr_t)next;
        next += piece->length;
    }
    tow_status status = from_host ? tow_copy_checked(moves, chunk->count) : TOW_OK;
    if (status == TOW_OK)
        status = copy_on_gpu(chunk);
    if (status == TOW_OK && !from_host)
        status = tow_copy_checked(moves, chunk->count);
    free(buffer);
    return status;
}

static struct tow_move move_of(const struct tow_piece *piece, tow_direction direction)
{
    char *local = tow_pointer(piece->local), *remote = tow_pointer(piece->remote);
    return direction == TOW_READ ? (struct tow_move){local, remote, piece->length}
                                 : (struct tow_move){remote, local, piece->length};
}

static tow_status copy_rows(const struct tow_chunk *chunk, bool streaming)
{
    uint64_t local = chunk->rows.local_stride, remote = chunk->rows.remote_stride;
    bool reads = chunk->direction == TOW_READ;
    struct tow_strided_move rows = {move_of(chunk->pieces, chunk->direction), chunk->rows.count,
                                    reads ? local : remote, reads ? remote : local};
    if (is_fragile(chunk, false))
        return tow_copy_strided_checked(&rows);
    tow_copy_strided(&rows, streaming);
    return TOW_OK;
}

tow_status tow_chunk_copy(struct tow_chunk *chunk)
{
    if (chunk->plan->local.type == TOW_MEM_CUDA || chunk->plan->remote.type == TOW_MEM_CUDA)
        return is_fragile(chunk, true) ? copy_by_buffer(chunk) : copy_on_gpu(chunk);
    bool streaming = chunk->plan->bytes >= TOW_STREAMING_BYTES;
    if (chunk->rows.count > 1)
        return copy_rows(chunk, streaming);
    struct tow_move moves[TOW_CHUNK_PIECES];
    for (size_t i = 0; i < chunk->count; i++)
        moves[i] = move_of(&chunk->pieces[i], chunk->direction);
    return tow_copy_safely(moves, chunk->count, streaming, is_fragile(chunk, false));
}
