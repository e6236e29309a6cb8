/* Which objects exist: the store's stat() for each key, in parallel. */
#pragma once

#include "engines/objects/pool.h"

/* Blocks. The pool must have been started, and `stats` must be zeroed. */
tow_status tow_object_query(struct tow_object_pool *pool, const char *const *keys, size_t count,
                            tow_stat *stats);
