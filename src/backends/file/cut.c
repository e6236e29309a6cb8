/* From a request's blocks to I/Os, and back. */
#include "backends/file/io.h"

#include "backends/file/order.h"
#include "schedule/verdicts.h"

/* Bounds the time that one cut holds the lock. */
enum {
    PAIRS_MAX = 1024
};

static struct tow_piece pair_at(const struct tow_op *op, struct tow_walk *walk, uint32_t turn)
{
    return tow_plan_pair(op->plan, walk, tow_order_pair(op, turn));
}

static uint32_t begin(struct tow_io *io, struct tow_op *op, bool syncs)
{
    io->op = op;
    io->file = NULL;
    io->writes = op->direction == TOW_WRITE;
    io->syncs = syncs;
    io->sorts = io->fragile = false;
    io->slice = (struct tow_slice){op->cursor, op->cursor, 0};
    io->size = io->failed_bytes = io->count = 0;
    io->next = io->vectors;
    return (uint32_t)tow_min(op->plan->blocks, (uint64_t)op->cursor.block + PAIRS_MAX);
}

static bool add(struct tow_io *io, uint64_t address, uint64_t length)
{
    struct iovec *last = io->count ? &io->vectors[io->count - 1] : NULL;
    if (last && (uintptr_t)last->iov_base + last->iov_len == address)
        last->iov_len += length;
    else if (io->count < TOW_IO_VECTORS)
        io->vectors[io->count++] = (struct iovec){tow_pointer(address), length};
    else
        return false;
    io->size += length;
    return true;
}

void tow_io_cut(struct tow_io *io, struct tow_op *op)
{
    struct tow_walk walk = {0};
    struct tow_position *at = &op->cursor;
    uint64_t room = 0;
    for (uint32_t stop = begin(io, op, false); at->block < stop;) {
        struct tow_piece piece = pair_at(op, &walk, at->block);
        uint64_t offset = piece.remote + at->offset, rest = piece.length - at->offset;
        if (rest && !io->file) {
            io->file = tow_file_of(piece.region);
            io->memory = piece.local_region;
            io->offset = offset;
            /* A long stretch is cut on a boundary, so that only its ends can be unaligned. */
            room = TOW_IO_BYTES - offset % io->file->write_unit;
        } else if (rest &&
                   (!op->plan->merge || tow_file_of(piece.region) != io->file ||
                    offset != io->offset + io->size ||
                    (op->plan->local.type == TOW_MEM_CUDA && piece.local_region != io->memory))) {
            break;
        }
        uint64_t length = tow_min(rest, room - io->size);
        if (length && !add(io, piece.local + at->offset, length))
            break;
        if (length && piece.local_region != io->memory)
            io->memory = NULL;
        io->fragile |= length && piece.local_region->facts.fragile;
        at->offset += length;
        if (length < rest)
            break;
        *at = (struct tow_position){at->block + 1, 0};
    }
    io->slice.end = *at;
    io->slice.bytes = io->size;
}

void tow_io_cut_sort(struct tow_io *io, struct tow_op *op)
{
    struct tow_piece first = tow_plan_pair(op->plan, &(struct tow_walk){0}, 0);
    begin(io, op, false);
    io->file = tow_file_of(first.region);
    io->sorts = true;
}

void tow_io_cut_sync(struct tow_io *io, struct tow_op *op)
{
    struct tow_walk walk = {0};
    for (uint32_t stop = begin(io, op, true); !io->file && op->cursor.block < stop;) {
        struct tow_piece piece = tow_plan_pair(op->plan, &walk, op->cursor.block++);
        const uint32_t *region_of = op->plan->remote.region_of;
        bool *synced = (bool *)op->state + (region_of ? region_of[walk.remote_run] : 0);
        io->file = *synced ? NULL : tow_file_of(piece.region);
        *synced = true;
    }
}

void tow_io_fail_unfinished(const struct tow_io *io, tow_status status)
{
    struct tow_walk walk = {0};
    uint64_t done = io->slice.begin.offset + io->slice.bytes - io->size;
    uint32_t stop = io->slice.end.block + (io->slice.end.offset > 0);
    for (uint32_t turn = io->slice.begin.block; turn < stop; turn++) {
        uint64_t length = pair_at(io->op, &walk, turn).length;
        if (length > done)
            tow_op_fail_blocks(io->op, tow_order_pair(io->op, turn), 1, status);
        done -= tow_min(done, length);
    }
}
