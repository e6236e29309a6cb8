/* The map route: one copy, through a mapping of the owner's memory. */
#ifndef TOW_BACKENDS_SHM_MAP_H
#define TOW_BACKENDS_SHM_MAP_H

#include "backends/shm/grantee.h"

tow_status tow_map_copy(struct tow_copier *copier, struct tow_chunk *chunk);
const char *tow_map_objection(const struct tow_region *region);

#endif
