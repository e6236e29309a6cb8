/* The cma route (cross-memory attach): the kernel copies between two processes' ordinary memory. */
#pragma once

#include "backends/shm/grantee.h"

/* Fails with the reason if the kernel refuses such copies to this process altogether. */
tow_status tow_cma_available(void);

/* Fails with the reason if the kernel refuses copies from the grantee's owner. */
tow_status tow_cma_probe(const struct tow_grantee *grantee);

/* Copies pieces, and returns whether all their bytes moved. Call it after tow_grantee_enter(). */
bool tow_cma_move(const struct tow_grantee *grantee, tow_direction direction,
                  const struct tow_piece *pieces, size_t count);

/* Reads one slice of a READ that is on the ring, as `fetch` in struct tow_wire_client describes. */
bool tow_cma_fetch(struct tow_grantee *grantee, const struct tow_op *op,
                   const struct tow_slice *slice);

/* The tow_copy_chunk of a grantee's `cma` copier. */
tow_status tow_cma_copy(struct tow_copier *copier, struct tow_chunk *chunk);

/* The route's objection(): why it cannot reach a peer's region, or NULL if it can. */
const char *tow_cma_objection(const struct tow_region *region);

/* Maps the owner's beacon, which one_sided.h describes. */
tow_status tow_beacon_create(uint64_t incarnation, struct tow_beacon **beacon);

/* Unmaps a beacon, unless it is NULL. */
void tow_beacon_destroy(struct tow_beacon *beacon);
