/* The blob of a scope, which docs/formats.md describes. */
#pragma once

#include "metadata/metadata.h"

/* Under the registry's lock. `identity` has the secret for holders of scopes. Unless `writable`,
 * every region is described as read-only. */
tow_status tow_scope_blob_write(const struct tow_identity *identity,
                                const struct tow_registry *registry,
                                const struct tow_regions *regions, const struct tow_scope_key *key,
                                bool writable, struct tow_writer *out);

struct tow_scope_blob {
    struct tow_metadata owner; /* it lists no region */
    struct tow_scope_key key;
    bool writable;
    struct tow_regions regions; /* in the order of the scope's areas */
};

/* Parses and checks all of a blob. The caller releases `regions` whatever the outcome. */
tow_status tow_scope_blob_read(const void *bytes, size_t size, struct tow_scope_blob *blob);
