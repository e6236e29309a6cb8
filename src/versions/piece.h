/* A piece is a tile of at most TOW_BATCH_SIZE. Its near side is in one of our tensors, and its far
 * side in a snapshot, whose tensors are contiguous in C's order. Hashes and deltas take a piece's
 * elements in that order. */
#pragma once

#include "tensors/cover.h"
#include "tensors/steps.h"
#include "versions/protocol.h"

typedef tow_status (*tow_part_visit)(void *arg, const struct tow_box *part);

/* Cuts a box whose elements have `item` bytes into parts that fit a piece, and visits them in C's
 * order until one visit fails. */
tow_status tow_cut_box(const struct tow_box *box, uint64_t item, tow_part_visit visit, void *arg);

/* The box of the whole tensor that an entry has. */
struct tow_box tow_box_of(const struct tow_entry *entry);

/* Makes the piece for a box that both entries have. */
void tow_piece_of(struct tow_tile *piece, const struct tow_box *box, const struct tow_entry *ours,
                  const struct tow_entry *theirs);

static inline uint64_t tow_piece_bytes(const struct tow_tile *piece)
{
    return tow_tile_elements(piece) * piece->entry[TOW_FAR]->item_size;
}

/* Takes the next of the pieces that were put with their tow_tile_size(), or returns false. */
bool tow_piece_next(struct tow_reader *pieces, struct tow_tile *piece);

/* Packs the far side of a piece from offset 0 on, and says whether the near side is the same: its
 * elements lie in C's order, with no gap and in the far side's dtype. */
bool tow_piece_pack(struct tow_tile *piece);

/* Through a tray, one thread's CPU reaches any piece of a set. Starts zeroed, apart from `set`. */
struct tow_tray {
    tow_tensors *set;
    struct tow_slots_memory memory;
};

/* Gives the piece's elements, packed and in the far side's dtype. They are the tensor's own if it
 * has them so, and otherwise a copy that lasts until the tray's next use. */
tow_status tow_tray_load(struct tow_tray *tray, const struct tow_tile *piece, char **packed);

/* Puts packed elements in the tensor, unless they are there. The two sides have one dtype. */
tow_status tow_tray_store(struct tow_tray *tray, const struct tow_tile *piece, char *packed);

/* Waits for the work that is now on a CUDA stream, as tow_request_post_after() does. */
tow_status tow_tray_await(struct tow_tray *tray, void *stream);
