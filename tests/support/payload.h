#pragma once

#include <stdatomic.h>

/* While set, ThreadSanitizer does not look at the bytes that a transfer moves. It cannot see the
 * order that another process gives them, and an endless request overwrites itself on purpose. */
extern atomic_bool payload_is_unordered;
