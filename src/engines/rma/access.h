/* Puts, gets and flushes. Each is a request of the library's, which holds a slot until it ends. */
#pragma once

#include "engines/rma/slots.h"

/* The access that moves a piece with no stop on either side. */
struct tow_rma_access tow_rma_access_of(const struct tow_rma_rail *rail,
                                        const struct tow_piece *piece, void *rkey);

/* Issues an access in the direction of the slot's op. */
void tow_rma_access_issue(struct tow_rma_slot *slot, struct tow_rma_access *access);

/* Holds the slot until all the puts that its rail has issued have landed. */
void tow_rma_access_flush(struct tow_rma_slot *slot);

/* The driver calls this when an access or a flush is over. With a failure comes this thread's last
 * error. */
void tow_rma_access_end(void *token, tow_status result);

/* Whether hardware moves the piece from or to local pages that are pinned. */
bool tow_rma_is_pinned(const struct tow_rma_rail *rail, const struct tow_piece *piece);

/* Call before issuing accesses to the local side of pieces. Fails if the library might touch a
 * fragile page that has lost its backing. */
tow_status tow_rma_try_pages(const struct tow_rma_rail *rail, const struct tow_piece *pieces,
                             size_t count);
