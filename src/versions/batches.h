/* Cutting a pull into batches. Readers that have the same layout and the same owners cut theirs
 * alike, and so can serve each other. */
#pragma once

#include "versions/piece.h"

/* Pieces from one party that lie in one type of our memory. */
struct tow_batch {
    uint32_t party;
    uint32_t piece_count;
    uint64_t bytes;
    struct tow_writer pieces; /* each with its tow_tile_size() */
    uint64_t version;         /* that its bytes are thought to have, or 0 */
};

/* Starts zeroed. */
struct tow_batches {
    struct tow_batch *at;
    size_t count, capacity;
    uint64_t bytes;
    uint64_t view; /* a hash of all their pieces */
};

/* Cuts the tensors of an order whose parties are snapshots. `held` has, by our root, the version
 * that it is thought to have. The order is left with the tensors that cannot be cut: those that
 * need a cast, or that the parties do not have as we do. */
tow_status tow_batches_cut(struct tow_batches *batches, struct tow_order *order,
                           const uint64_t *held);

void tow_batches_destroy(struct tow_batches *batches);

static inline struct tow_reader tow_batch_pieces(const struct tow_batch *batch)
{
    return tow_reader_of(batch->pieces.data, batch->pieces.size);
}
