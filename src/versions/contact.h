/* A contact is a reader's way to the versions of one attached set: through its door to its desk,
 * and from there to its snapshot (see publication.h). It is thread-safe. */
#pragma once

#include "tensors/set.h"
#include "versions/inquiry.h"

/* What an open contact has. None of it changes while the attached set lasts. */
struct tow_contact_info {
    tow_scope *desk;
    tow_tensors *snapshot;
    uint64_t lineage; /* tells the snapshot from all others, and only its readers know it */
};

/* Gives an attached set its contact. The door's blob is copied. */
tow_status tow_contact_create(tow_tensors *set, struct tow_reader door);

/* Takes the contact's next steps, and never blocks. TOW_PENDING while it is on its way, or the set
 * has not been published. After a failure the next call tries again. */
tow_status tow_contact_open(tow_tensors *set, struct tow_contact_info *info);

/* Serves tow_tensors_wait_version(). */
tow_status tow_contacts_await(tow_tensors *const *sets, size_t count, uint64_t after,
                              uint64_t deadline, uint64_t *version);
