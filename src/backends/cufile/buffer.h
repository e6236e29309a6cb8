/* GPU memory that is registered with cuFile. That knows nothing of agents and takes an address only
 * once, so the process has one table. Call in the memory's context, except to drop and free. */
#ifndef TOW_BACKENDS_CUFILE_BUFFER_H
#define TOW_BACKENDS_CUFILE_BUFFER_H

#include "spi/domain.h"

enum {
    TOW_CUFILE_ID = 6,
    TOW_CUFILE_UNREGISTERED = -1 /* in place of flags */
};

struct tow_cufile_buffer;

/* A region's key, which holds its buffer from the first use on. */
tow_status tow_cufile_key_create(void **key);
void tow_cufile_key_free(void *key);

/* How to name memory to cuFile. */
struct tow_cufile_place {
    uint64_t base, end;
    struct tow_cufile_buffer *borrowed; /* from another region; may be NULL */
};

/* Registers the region if this is its first use. Fails if cuFile refuses it. The place holds
 * `address`, but may end before the region does. */
tow_status tow_cufile_place_find(const struct tow_region *region, uint64_t address, int flags,
                                 struct tow_cufile_place *place);
void tow_cufile_place_drop(struct tow_cufile_place *place);

#endif
