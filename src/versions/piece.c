#include "versions/piece.h"

#include "tensors/convert.h"

/* Each dimension inside `cut` is whole in a part, and each outside it has one index. */
tow_status tow_cut_box(const struct tow_box *box, uint64_t item, tow_part_visit visit, void *arg)
{
    uint64_t room = TOW_BATCH_SIZE / item;
    size_t cut = box->rank;
    for (; cut && box->high[cut - 1] - box->low[cut - 1] <= room; cut--)
        room /= box->high[cut - 1] - box->low[cut - 1];
    struct tow_box part = *box;
    for (;;) {
        for (size_t i = 0; i < cut; i++)
            part.high[i] = tow_min(part.low[i] + (i + 1 == cut ? room : 1), box->high[i]);
        tow_status status = visit(arg, &part);
        size_t moving = cut;
        for (; moving && part.high[moving - 1] == box->high[moving - 1]; moving--)
            part.low[moving - 1] = box->low[moving - 1];
        if (status != TOW_OK || !moving)
            return status;
        part.low[moving - 1] = part.high[moving - 1];
    }
}

struct tow_box tow_box_of(const struct tow_entry *entry)
{
    struct tow_box box = {entry->rank};
    for (size_t i = 0; i < box.rank; i++) {
        box.low[i] = tow_entry_offset(entry)[i];
        box.high[i] = box.low[i] + tow_entry_shape(entry)[i];
    }
    return box;
}

void tow_piece_of(struct tow_tile *piece, const struct tow_box *box, const struct tow_entry *ours,
                  const struct tow_entry *theirs)
{
    *piece = (struct tow_tile){{ours, theirs}, .rank = box->rank};
    for (size_t side = 0; side < 2; side++) {
        const struct tow_entry *entry = piece->entry[side];
        piece->start[side] = (int64_t)entry->origin;
        for (size_t i = 0; i < box->rank; i++) {
            int64_t stride = piece->axes[i].stride[side] = tow_entry_strides(entry)[i];
            piece->axes[i].count = box->high[i] - box->low[i];
            piece->start[side] += stride * (int64_t)(box->low[i] - tow_entry_offset(entry)[i]);
        }
    }
    tow_tile_sort(piece, TOW_FAR);
}

bool tow_piece_next(struct tow_reader *pieces, struct tow_tile *piece)
{
    if (!pieces->size)
        return false;
    tow_get(pieces, piece, offsetof(struct tow_tile, axes));
    tow_get(pieces, piece->axes, piece->rank * sizeof(*piece->axes));
    return true;
}

static bool sides_match(const struct tow_tile *piece)
{
    bool match = tow_dtypes_agree(piece->entry[TOW_NEAR], piece->entry[TOW_FAR]);
    for (size_t i = 0; i < piece->rank; i++)
        match &= piece->axes[i].stride[TOW_NEAR] == piece->axes[i].stride[TOW_FAR];
    return match;
}

bool tow_piece_pack(struct tow_tile *piece)
{
    tow_tile_pack(piece, TOW_FAR, 0);
    return sides_match(piece);
}

/* The tray's first half is for packed elements in C's order. The second is for those of memory
 * that the CPU cannot touch, packed in the order that they have there. */
static tow_status fit(struct tow_tray *tray)
{
    return tow_slots_memory_fit(&tray->memory, tray->set->agent, TOW_BATCH_SIZE, 1);
}

/* Runs a request between the tray and the set, and frees the lists. */
static tow_status run(struct tow_tray *tray, struct tow_row_lists *lists, tow_direction direction,
                      tow_memory type, void *const *stream)
{
    tow_request *request = NULL;
    tow_status status = tow_row_lists_request(lists, direction,
                                              (tow_scope *[]){tray->memory.scope, tray->set->scope},
                                              (tow_memory[]){TOW_MEM_HOST, type}, &request);
    if (status == TOW_OK)
        status = stream ? tow_request_post_after(request, *stream) : tow_request_post(request);
    if (status == TOW_PENDING)
        status = tow_request_wait(request, TOW_FOREVER);
    tow_request_release(request);
    return status;
}

/* Moves the near side of a piece from or to the tray's second half. */
static tow_status ferry(struct tow_tray *tray, const struct tow_tile *piece,
                        tow_direction direction)
{
    const struct tow_entry *entry = piece->entry[TOW_NEAR];
    struct tow_tile hop = *piece;
    tow_tile_take_side(&hop, TOW_FAR, piece, TOW_NEAR);
    tow_tile_pack(&hop, TOW_NEAR, TOW_BATCH_SIZE);
    tow_tile_sort(&hop, TOW_FAR);
    struct tow_ruling ruling = tow_tile_rule(&hop);
    struct tow_row_lists lists = {0};
    tow_status status = tow_row_lists_add(&lists, &hop, &ruling, (uint32_t[]){0, entry->area});
    if (status == TOW_OK)
        status = run(tray, &lists, direction, entry->type, NULL);
    tow_row_lists_destroy(&lists);
    return status;
}

/* Makes `reached` a piece whose near side the CPU can touch, and whose far side is packed. Gives
 * what the near side's offsets count from. */
static tow_status reach(struct tow_tray *tray, const struct tow_tile *piece,
                        struct tow_tile *reached, char **base)
{
    *reached = *piece;
    if (piece->entry[TOW_NEAR]->touchable) {
        tow_area_info area = {0};
        tow_scope_area(tray->set->scope, piece->entry[TOW_NEAR]->area, &area);
        *base = tow_pointer(area.block.address);
        return tow_piece_pack(reached) ? TOW_OK : fit(tray);
    }
    tow_status status = fit(tray);
    tow_tile_pack(reached, TOW_NEAR, TOW_BATCH_SIZE);
    tow_piece_pack(reached);
    *base = tray->memory.bytes;
    return status;
}

tow_status tow_tray_load(struct tow_tray *tray, const struct tow_tile *piece, char **packed)
{
    struct tow_tile reached;
    char *base;
    tow_status status = reach(tray, piece, &reached, &base);
    if (status == TOW_OK && !piece->entry[TOW_NEAR]->touchable)
        status = ferry(tray, piece, TOW_READ);
    if (status != TOW_OK)
        return status;
    *packed = sides_match(&reached) ? base + reached.start[TOW_NEAR] : tray->memory.bytes;
    if (!sides_match(&reached))
        tow_convert(&reached, TOW_FAR, (char *[]){base, *packed});
    return TOW_OK;
}

tow_status tow_tray_store(struct tow_tray *tray, const struct tow_tile *piece, char *packed)
{
    struct tow_tile reached;
    char *base;
    tow_status status = reach(tray, piece, &reached, &base);
    if (status != TOW_OK)
        return status;
    if (packed != base + reached.start[TOW_NEAR])
        tow_convert(&reached, TOW_NEAR, (char *[]){base, packed});
    return piece->entry[TOW_NEAR]->touchable ? TOW_OK : ferry(tray, piece, TOW_WRITE);
}

/* It reads one byte of a GPU tensor, if there is any, since that says whose default stream is
 * meant. */
tow_status tow_tray_await(struct tow_tray *tray, void *stream)
{
    const struct tow_catalog *catalog = &tray->set->catalog;
    uint32_t first = 0;
    while (first < catalog->count && catalog->entries[first].type != TOW_MEM_CUDA)
        first++;
    size_t count = first < catalog->count;
    tow_rows landing = {0, 1, 0, 1}, byte = {count ? catalog->entries[first].area : 0, 1, 0, 1};
    struct tow_row_lists lists = {{&landing, &byte}, count, .blocks = count};
    tow_status status = fit(tray);
    return status == TOW_OK
               ? run(tray, &lists, TOW_READ, count ? TOW_MEM_CUDA : TOW_MEM_HOST, &stream)
               : status;
}
