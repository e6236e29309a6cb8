/* Blobs in etcd. One that is too large for a request goes into parts, and its key holds a manifest
 * that is written after them. docs/discovery.md gives the format. */
#pragma once

#include "exchange/store.h"

/* Names the parts of one blob. A label keeps its series, and each blob has a higher generation. */
struct tow_edition {
    uint64_t series, generation;
};

/* Also deletes the parts of earlier generations. */
tow_status tow_split_write(struct tow_store *store, const struct tow_place *place,
                           struct tow_edition edition, tow_bytes blob, int64_t *revision);

/* If `value` is a manifest, replaces it with the blob. TOW_PENDING if a part has been deleted,
 * which means that the key has changed too. */
tow_status tow_split_join(struct tow_store *store, tow_bytes *value);
