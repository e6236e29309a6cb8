/* The cma route: the kernel copies between two processes' ordinary memory. */
#ifndef TOW_BACKENDS_SHM_CMA_H
#define TOW_BACKENDS_SHM_CMA_H

#include "backends/shm/grantee.h"

/* Each fails with the reason if the kernel refuses: altogether, or for the link's owner. */
tow_status tow_cma_available(void);
tow_status tow_cma_probe(const struct tow_grantee *grantee);

/* After tow_link_enter(). Says whether all the bytes were copied. */
bool tow_cma_move(const struct tow_grantee *grantee, tow_direction direction,
                  const struct tow_piece *pieces, size_t count);

/* For the ring: see `fetch` in struct tow_wire_client. */
bool tow_cma_fetch(struct tow_grantee *grantee, const struct tow_op *op,
                   const struct tow_slice *slice);

tow_status tow_cma_copy(struct tow_copier *copier, struct tow_chunk *chunk);
const char *tow_cma_objection(const struct tow_region *region);

tow_status tow_beacon_create(uint64_t incarnation, struct tow_beacon **beacon);
void tow_beacon_destroy(struct tow_beacon *beacon);

#endif
