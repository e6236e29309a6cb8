#include "tensors/reads.h"

#include "tensors/checkpoint/shelf.h"

/* In bytes. docs/checkpoints.md states them. */
struct sizes {
    /* A row this long is worth a read of its own, and a gap this long is worth skipping. */
    uint64_t row;
    uint64_t span;     /* the most in one span */
    uint64_t straight; /* the most in a leg that reads into our tensors */
};

static const struct sizes *sizes_for(const tow_tensors *checkpoint)
{
    static const struct sizes files = {64 * TOW_KIB, 2 * TOW_MIB, 16 * TOW_MIB};
    static const struct sizes objects = {TOW_MIB, 8 * TOW_MIB, 32 * TOW_MIB};
    return checkpoint->shelf->type == TOW_MEM_OBJECT ? &objects : &files;
}

struct tow_piece_of_file {
    uint32_t file, root;
    uint64_t begin, end; /* of its elements in the file */
    size_t tile_at;      /* in the `tiles` */
    bool is_straight;    /* it is read into our tensor, and not in a span */
    bool could_be;       /* it is one short row, which may join a straight read that it follows */
};

struct cutter {
    struct tow_reads *reads;
    const struct sizes *sizes;
    struct tow_piece_of_file piece; /* what the pieces of the tile have in common */
    uint64_t item_size;             /* of the wider dtype */
};

/* From the first byte in the file to the last, of the axes from number `first` on. */
static uint64_t extent_from(const struct tow_tile *tile, size_t first)
{
    uint64_t extent = tile->entry[TOW_FAR]->item_size;
    for (size_t i = first; i < tile->rank; i++)
        extent += (tile->axes[i].count - 1) * (uint64_t)tile->axes[i].stride[TOW_FAR];
    return extent;
}

static tow_status keep(struct cutter *cutter, const struct tow_tile *tile)
{
    struct tow_reads *reads = cutter->reads;
    if (!tow_grow(&reads->pieces, &reads->capacity, reads->count + 1, sizeof(*reads->pieces)))
        return tow_fail_memory();
    struct tow_piece_of_file *piece = &reads->pieces[reads->count++];
    *piece = cutter->piece;
    piece->begin = (uint64_t)tile->start[TOW_FAR];
    piece->end = piece->begin + extent_from(tile, 0);
    piece->tile_at = reads->tiles.size;
    tow_put(&reads->tiles, tile, tow_tile_size(tile));
    return reads->tiles.failed ? tow_fail_memory() : TOW_OK;
}

/* How many indices of the outermost axis fit in one piece, which may be none. A piece of a span has
 * half its size, so that tiles whose rows interleave in the file still share their spans. */
static uint64_t indices_that_fit(const struct cutter *cutter, const struct tow_tile *tile)
{
    const struct sizes *sizes = cutter->sizes;
    uint64_t bytes = tow_tile_elements(tile) / tile->axes->count * cutter->item_size;
    if (cutter->piece.is_straight)
        return sizes->straight / bytes;
    uint64_t most = sizes->span / 2, extent = extent_from(tile, 1);
    uint64_t stride = (uint64_t)tile->axes->stride[TOW_FAR];
    bool skips_gaps = extent >= sizes->row && stride - extent >= sizes->row;
    if (extent > most)
        return 0;
    return tow_min(most / bytes, skips_gaps ? 1 : (most - extent) / stride + 1);
}

static tow_status cut(struct cutter *cutter, const struct tow_tile *tile)
{
    if (!tile->rank)
        return keep(cutter, tile);
    const struct tow_axis *axis = tile->axes;
    uint64_t fit = indices_that_fit(cutter, tile);
    size_t dropped = fit <= 1; /* one index at a time needs no axis */
    struct tow_tile part = {{tile->entry[0], tile->entry[1]}, .rank = tile->rank - dropped};
    memcpy(part.axes, axis + dropped, part.rank * sizeof(*axis));
    tow_status status = TOW_OK;
    for (uint64_t at = 0; status == TOW_OK && at < axis->count; at += dropped ? 1 : fit) {
        for (size_t side = 0; side < 2; side++)
            part.start[side] = tile->start[side] + (int64_t)at * axis->stride[side];
        if (!dropped)
            part.axes->count = tow_min(axis->count - at, fit);
        status = dropped ? cut(cutter, &part) : keep(cutter, &part);
    }
    return status;
}

tow_status tow_reads_add(struct tow_reads *reads, const tow_tensors *checkpoint, uint32_t root,
                         const struct tow_tile *tile, bool casts)
{
    const struct tow_entry *ours = tile->entry[TOW_NEAR], *theirs = tile->entry[TOW_FAR];
    const struct sizes *sizes = sizes_for(checkpoint);
    uint64_t row = tow_tile_rule(tile).length;
    bool has_rows = !casts;
    for (size_t i = 0; i < tile->rank; i++)
        has_rows &= tile->axes[i].stride[TOW_NEAR] >= 0;
    struct cutter cutter = {reads,
                            sizes,
                            {checkpoint->file_of[theirs->area], root,
                             .is_straight = has_rows && row >= sizes->row,
                             .could_be = has_rows && row == extent_from(tile, 0)},
                            tow_max(ours->item_size, theirs->item_size)};
    return cut(&cutter, tile);
}

struct joiner {
    const tow_tensors *checkpoint;
    uint32_t party;
    struct tow_legs *legs;
    struct tow_leg *open[2]; /* by whether it is straight; NULL at first */
};

static bool has_room(const struct joiner *joiner, const struct tow_leg *leg,
                     const struct tow_piece_of_file *piece, const struct tow_tile *tile)
{
    const struct sizes *sizes = sizes_for(joiner->checkpoint);
    const struct tow_entry *ours = tile->entry[TOW_NEAR];
    if (!leg || leg->file != piece->file || leg->types[TOW_NEAR] != ours->type)
        return false;
    if (leg->kind == TOW_LEG_DEEP)
        return leg->slot_bytes + tow_tile_slot_bytes(tile) <= sizes->straight;
    return (leg->kind == TOW_LEG_STAGED) == ours->touchable &&
           piece->begin < leg->span_end + sizes->row &&
           piece->end - leg->span_begin <= sizes->span &&
           leg->slot_bytes + tow_tile_slot_bytes(tile) <= sizes->span;
}

static struct tow_leg *leg_for(struct joiner *joiner, const struct tow_piece_of_file *piece,
                               const struct tow_tile *tile)
{
    struct tow_leg *straight = joiner->open[true], **open = &joiner->open[piece->is_straight];
    if (piece->could_be && has_room(joiner, straight, piece, tile) &&
        straight->span_end == piece->begin)
        return straight;
    if (has_room(joiner, *open, piece, tile))
        return *open;
    const struct tow_entry *ours = tile->entry[TOW_NEAR];
    enum tow_leg_kind spanning = ours->touchable ? TOW_LEG_STAGED : TOW_LEG_RELAYED;
    struct tow_leg *leg = *open =
        tow_legs_add(joiner->legs, piece->is_straight ? TOW_LEG_DEEP : spanning, joiner->party);
    if (leg) {
        leg->types[TOW_NEAR] = ours->type;
        leg->types[TOW_FAR] = joiner->checkpoint->shelf->type;
        leg->file = piece->file;
        leg->span_begin = piece->begin;
    }
    return leg;
}

static tow_status join(struct joiner *joiner, const struct tow_piece_of_file *piece,
                       const struct tow_tile *tile)
{
    struct tow_leg *leg = leg_for(joiner, piece, tile);
    if (!leg || !tow_grow(&leg->roots, &leg->root_capacity, leg->root_count + 1, sizeof(uint32_t)))
        return tow_fail_memory();
    leg->roots[leg->root_count++] = piece->root;
    leg->bytes += tow_tile_elements(tile) * tile->entry[TOW_FAR]->item_size;
    leg->slot_bytes += tow_tile_slot_bytes(tile);
    leg->span_end = tow_max(leg->span_end, piece->end);
    tow_put(&leg->tiles, tile, tow_tile_size(tile));
    return leg->tiles.failed ? tow_fail_memory() : TOW_OK;
}

static int by_number(const void *a, const void *b)
{
    return tow_compare({*(const uint32_t *)a, *(const uint32_t *)b});
}

/* Puts the leg's roots in order, once each, and widens its span to whole units. */
static void finish_leg(struct tow_leg *leg, const struct tow_shelf *shelf)
{
    size_t count = 1;
    qsort(leg->roots, leg->root_count, sizeof(*leg->roots), by_number);
    for (size_t i = 1; i < leg->root_count; i++) {
        if (leg->roots[i] != leg->roots[count - 1])
            leg->roots[count++] = leg->roots[i];
    }
    leg->root_count = count;
    if (leg->kind == TOW_LEG_DEEP)
        return;
    leg->span_begin -= leg->span_begin % TOW_SPAN_UNIT;
    leg->span_end += -leg->span_end % TOW_SPAN_UNIT;
    leg->span_end = tow_min(leg->span_end, shelf->files[leg->file].size);
    leg->slot_bytes = tow_max(leg->slot_bytes, leg->span_end - leg->span_begin + TOW_SPAN_UNIT);
}

static int by_place(const void *a, const void *b)
{
    const struct tow_piece_of_file *one = a, *other = b;
    return tow_compare({one->file, other->file}, {one->begin, other->begin},
                       {one->tile_at, other->tile_at});
}

static int by_first_root(const void *a, const void *b)
{
    const struct tow_leg *one = *(struct tow_leg *const *)a, *other = *(struct tow_leg *const *)b;
    return tow_compare({*one->roots, *other->roots}, {one->file, other->file},
                       {one->span_begin, other->span_begin});
}

/* Pieces are joined in the order of the files. The legs then start in the order of our set. */
tow_status tow_reads_finish(struct tow_reads *reads, const tow_tensors *checkpoint, uint32_t party,
                            struct tow_legs *legs)
{
    if (!reads->count)
        return TOW_OK;
    struct joiner joiner = {checkpoint, party, legs};
    size_t first = legs->count;
    qsort(reads->pieces, reads->count, sizeof(*reads->pieces), by_place);
    for (size_t i = 0; i < reads->count; i++) {
        const struct tow_piece_of_file *piece = &reads->pieces[i];
        const uint8_t *kept = reads->tiles.data + piece->tile_at;
        struct tow_tile tile;
        memcpy(&tile, kept, offsetof(struct tow_tile, axes));
        memcpy(&tile, kept, tow_tile_size(&tile));
        tow_status status = join(&joiner, piece, &tile);
        if (status != TOW_OK)
            return status;
    }
    for (size_t i = first; i < legs->count; i++)
        finish_leg(legs->at[i], checkpoint->shelf);
    qsort(legs->at + first, legs->count - first, sizeof(struct tow_leg *), by_first_root);
    return TOW_OK;
}

void tow_reads_destroy(struct tow_reads *reads)
{
    free(reads->pieces);
    free(reads->tiles.data);
}
