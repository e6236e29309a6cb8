/* The hash that checks weights: XXH3, of 64 bits. */
#pragma once

#include "base/error.h"

/* Fails, with the reason, in a build that has no xxHash. */
tow_status tow_hash_check(void);

/* Start with 0 and pass each result on. */
uint64_t tow_hash(uint64_t before, const void *bytes, size_t size);
