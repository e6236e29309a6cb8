/* Which numbered batches of notifications have arrived, so that one which a striper sends again on
 * another link is delivered once (schedule/preamble.h). It has no lock of its own. */
#pragma once

#include "base/chain.h"
#include "base/ranges.h"
#include "schedule/preamble.h"

enum {
    TOW_SENDERS_MAX = 16384 /* past that, the one that has been silent longest is forgotten */
};

struct tow_receipts {
    struct tow_ranges by_id;
    struct tow_chain senders; /* the one that has been silent longest is first */
    size_t count;
    bool has_forgotten;
};

void tow_receipts_init(struct tow_receipts *receipts);
void tow_receipts_destroy(struct tow_receipts *receipts);

/* Looks up a batch that has `size` bytes after its preamble. If those are to be delivered, it sets
 * `*last` to where the caller then stores the preamble's number. If they have been delivered
 * already, it leaves `*last` alone. It fails with TOW_ERR_PEER_LOST if it cannot tell. */
tow_status tow_receipts_look_up(struct tow_receipts *receipts, const struct tow_preamble *preamble,
                                size_t size, uint64_t **last);
