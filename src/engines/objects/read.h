/* A READ of objects: ranged GETs, cut from the plan as the pool's threads come free. */
#pragma once

#include "engines/objects/pool.h"

enum {
    TOW_ETAG_SIZE = 160 /* holds an ETag and its terminator */
};

/* One GET, as the store's get() sees it. */
struct tow_object_range {
    const char *key;
    uint64_t offset, size;
    uint64_t received; /* bytes that have been scattered; a GET that was cut resumes after them */
    bool general;      /* get() sets this if its failure would meet a call for any key */
};

extern const struct tow_chore_kind tow_object_reading;

/* Call for each reply, before its bytes are scattered. Fails if an earlier reply in this READ gave
 * the object another ETag. If the keeper has given the region a key, that is TOW_ETAG_SIZE zeroed
 * bytes in which the ETag lasts from one READ to the next, under the pool's lock. */
tow_status tow_object_range_admit(struct tow_object_range *range, const char *etag);

/* Puts the next bytes in the caller's memory. Gives TOW_ERR_CANCELED if the chore has halted. */
tow_status tow_object_range_scatter(struct tow_object_range *range, const void *from, size_t size);

/* Forgets the bytes that have come, because they were damaged. */
void tow_object_range_rewind(struct tow_object_range *range);
