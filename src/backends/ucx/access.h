/* Puts, gets and flushes. Each is a request of UCX's, which holds a slot until it ends. */
#pragma once

#include "backends/ucx/slots.h"

/* One put or get. */
struct tow_ucx_access {
    uint64_t local, remote, length;
    ucp_mem_h memory; /* UCX's registration of the local bytes, or NULL */
    bool is_on_gpu;   /* they are GPU memory */
    ucp_rkey_h rkey;
};

/* The access that moves a piece with no stop on either side. */
struct tow_ucx_access tow_ucx_access_of(const struct tow_ucx_rail *rail,
                                        const struct tow_piece *piece, ucp_rkey_h rkey);

/* Issues an access in the direction of the slot's op. */
void tow_ucx_access_issue(struct tow_ucx_slot *slot, const struct tow_ucx_access *access);

/* Holds the slot until all the puts that its rail has issued have landed. */
void tow_ucx_access_flush(struct tow_ucx_slot *slot);

/* Whether hardware moves the piece from or to local pages that are pinned. */
bool tow_ucx_is_pinned(const struct tow_ucx_rail *rail, const struct tow_piece *piece);

/* Call before issuing accesses to the local side of pieces. Fails if UCX would touch a fragile page
 * that has lost its backing. */
tow_status tow_ucx_try_pages(const struct tow_ucx_rail *rail, const struct tow_piece *pieces,
                             size_t count);
