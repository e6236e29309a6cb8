/* Edits to metadata that keep its checksums right, to test what the target itself refuses. Each
 * takes a blob with a connection and at least one region. */
#pragma once

#include "support/check.h"

enum {
    SECRET_SIZE = 32
};

const uint8_t *forge_find_secret(tow_bytes blob);
void forge_wrong_secret(tow_bytes blob);

/* Sets what the tcp of an agent with no other route demands. */
void forge_protection(tow_bytes blob, uint8_t protection);

/* Makes the first region `block`, and open to reads and writes. */
void forge_region(tow_bytes blob, uint64_t place, uint64_t length);
