/* Gathering the tiles that come from a checkpoint into legs that each read much of one file at
 * once.
 *
 * A tile with long rows is read straight into our tensor, by a leg of the kind TOW_LEG_DEEP. Any
 * other is in a span: a stretch of the file that a leg reads whole into its slot, gaps and all. */
#pragma once

#include "tensors/leg.h"

/* A span starts and ends on a multiple of this in its file, and starts on one in memory, as
 * O_DIRECT needs. */
#define TOW_SPAN_UNIT (4 * TOW_KIB)

/* The tiles of one party that is a checkpoint, cut into pieces. Starts zeroed. */
struct tow_reads {
    struct tow_piece_of_file *pieces;
    size_t count, capacity;
    struct tow_writer tiles; /* of the pieces */
};

/* Adds a tile of our tensor `root`, which is sorted by its far side. */
tow_status tow_reads_add(struct tow_reads *reads, const tow_tensors *checkpoint, uint32_t root,
                         const struct tow_tile *tile, bool casts);

/* Appends the legs for all that has been added. */
tow_status tow_reads_finish(struct tow_reads *reads, const tow_tensors *checkpoint, uint32_t party,
                            struct tow_legs *legs);

void tow_reads_destroy(struct tow_reads *reads);
