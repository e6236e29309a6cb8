/* A chunk: one slice of an op, resolved to addresses, which this process copies by itself. */
#pragma once

#include "lists/rows.h"
#include "spi/domain.h"
#include "spi/op.h"

#define TOW_CHUNK_BYTES (512 * TOW_KIB) /* at most, if either side is host memory */

enum {
    TOW_CHUNK_PIECES = 512
};

struct tow_chunk {
    const struct tow_plan *plan;
    tow_direction direction;
    struct tow_piece pieces[TOW_CHUNK_PIECES];
    size_t count; /* 0 for an empty op */
    /* If its `count` is above 1, the chunk has one piece, which stands for that many rows at these
     * strides. Its `first` is not kept up to date. */
    struct tow_piece_rows rows;
    bool fragile; /* its remote memory is fragile, though its regions do not say so */
    uint64_t after_fence;

    /* A backend may set these along with a failure; they go into the op. */
    enum tow_retry retry;
    struct tow_fence fence;
};

/* The slice has at most TOW_CHUNK_PIECES blocks. */
void tow_chunk_fill(struct tow_chunk *chunk, const struct tow_op *op,
                    const struct tow_slice *slice);

/* Makes a chunk of rows, which are host memory on both sides and at most TOW_ROW_BYTES long. */
void tow_chunk_fill_rows(struct tow_chunk *chunk, const struct tow_op *op,
                         const struct tow_piece_rows *rows);

/* Copies a chunk whose remote addresses are valid in this process. It may change the pieces, and
 * waits for the GPU if one takes part. */
tow_status tow_chunk_copy(struct tow_chunk *chunk);
