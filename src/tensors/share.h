/* The blob of a set, which docs/formats.md describes. */
#pragma once

#include "tensors/set.h"

/* `door` is that of a set that may be published (see versions/publication.h), or else NULL. */
tow_status tow_blob_write(const tow_tensors *set, bool writable, const tow_bytes *door,
                          tow_bytes *blob);

/* Makes an attached set. It loads the blob's agent as a peer, unless `beside` is a scope of that
 * agent's. `door` gets a part of the blob, which is empty if there is none. */
tow_status tow_blob_read(tow_agent *agent, tow_scope *beside, struct tow_reader blob,
                         struct tow_reader *door, tow_tensors **set);
