/* A packet brings one batch to a version. It is the u64 hash that the batch must then have, and
 * perhaps a delta. Without one, the reader fetches the whole batch.
 *
 * A delta has, for each piece, the u32 number of its changed elements. For each of those it then
 * has the number of unchanged elements before it (see tow_gap_put()), and its new value. */
#pragma once

#include "versions/snapshot.h"

/* Describes the far side of a piece to the owner of `theirs`, the set that has it. */
void tow_packet_order(struct tow_writer *order, const struct tow_tile *piece,
                      const tow_tensors *theirs);

/* Makes the packet for the pieces of an order, which it does not trust. A delta covers the last
 * `age` eras. There is none if `age` is SIZE_MAX, if it would be over half as long as the batch, or
 * if the rows are very short. The caller frees the packet. Returns false for a malformed order, or
 * if memory is short. */
bool tow_packet_make(const struct tow_snapshot *snapshot, struct tow_reader order, size_t age,
                     tow_bytes *packet);

/* Applies the next part of a delta, which it does not trust, to a piece's packed elements. Returns
 * whether any has changed. A malformed delta fails the reader. */
bool tow_packet_apply(struct tow_reader *delta, const struct tow_tile *piece, char *packed);
