/* Cuts a part's blocks into I/Os. */
#include "backends/file/io.h"

static void begin(struct tow_io *io, struct tow_file_part *part)
{
    io->part = part;
    io->op = part->admission->op;
    io->file = tow_part_file(part);
    io->writes = io->op->direction == TOW_WRITE;
    io->syncs = !part->cut.stretch;
    io->fragile = false;
    io->slice = (struct tow_slice){part->cut.cursor, part->cut.cursor, 0};
    io->size = io->failed_bytes = io->count = 0;
    io->next = io->vectors;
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

void tow_io_cut(struct tow_io *io, struct tow_file_part *part)
{
    begin(io, part);
    if (io->syncs)
        return;
    const struct tow_op *op = io->op;
    struct tow_walk walk = {0};
    struct tow_position *at = &part->cut.cursor;
    const uint32_t *order = part->admission->split.order;
    uint64_t room = 0,
             stop = tow_min(part->cut.stretch->end, (uint64_t)at->block + TOW_CUT_PAIRS_MAX);
    while (at->block < stop) {
        struct tow_piece piece =
            tow_plan_pair(op->plan, &walk, order ? order[at->block] : at->block);
        uint64_t offset = piece.remote + at->offset, rest = piece.length - at->offset;
        if (rest && !io->size) {
            io->memory = piece.local_region;
            io->offset = offset;
            /* A long stretch is cut on a boundary, so that only its ends can be unaligned. */
            room = TOW_IO_BYTES - offset % io->file->write_unit;
        } else if (rest &&
                   (!op->plan->merge || offset != io->offset + io->size ||
                    (op->plan->local.type == TOW_MEM_CUDA && piece.local_region != io->memory))) {
            break;
        }
        uint64_t length = tow_min(rest, room - io->size);
        if (length && !add(io, piece.local + at->offset, length))
            break;
        io->fragile |= length && piece.local_region->facts.fragile;
        if (length && piece.local_region != io->memory)
            io->memory = NULL;
        at->offset += length;
        if (length < rest)
            break;
        *at = (struct tow_position){at->block + 1, 0};
    }
    io->slice.end = *at;
    io->slice.bytes = io->size;
}
