/* The map and cuda_ipc routes: one copy, through a mapping of the owner's memory. */
#pragma once

#include "backends/shm/grantee.h"

/* The tow_copy_chunk of a grantee's `map` copier. */
tow_status tow_map_copy(struct tow_copier *copier, struct tow_chunk *chunk);

/* The routes' objection(): why a peer's region cannot be mapped, or NULL if it can. */
const char *tow_map_objection(const struct tow_region *region);
