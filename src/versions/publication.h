/* A publication makes the versions of one of the agent's own sets, and serves them.
 *
 * A set may be shared before it is published. So its blob has a door: a small scope, in which the
 * first version leaves the card of the publication's desk. The desk exhibits the snapshot's blob.
 */
#pragma once

#include "base/wakeup.h"
#include "versions/audience.h"
#include "versions/desk.h"
#include "versions/snapshot.h"

struct tow_publication {
    tow_tensors *set;

    pthread_mutex_t door_lock; /* guards the next two */
    char *door;                /* the u32 size of the card, and the card */
    tow_scope *door_scope;

    /* Held throughout a publish, and to close. It guards changes to the next two. */
    pthread_mutex_t publishing;
    struct tow_snapshot snapshot;
    struct tow_desk desk;

    /* The desk takes this lock, so Towline is never called under it. It guards the rest. */
    pthread_mutex_t lock;
    struct tow_wakeup wakeup;
    uint64_t version; /* that the snapshot has, or 0 while it has none that is whole */
    uint64_t latest;  /* the last that was published */
    uint64_t coming;  /* that is being published, or 0 */
    unsigned packers; /* threads that are making packets from the snapshot */
    struct tow_audience audience;
    bool is_closed;
};

/* For a publication that is zeroed. */
void tow_publication_init(struct tow_publication *publication, tow_tensors *set);

/* Makes the blob of the door. */
tow_status tow_publication_share(struct tow_publication *publication, tow_bytes *door);

/* These serve tow_tensors_publish() and tow_tensors_wait_readers(). */
tow_status tow_publication_publish(struct tow_publication *publication,
                                   const tow_publish_options *options, uint64_t *version);
tow_status tow_publication_wait_readers(struct tow_publication *publication, size_t count,
                                        uint64_t deadline, size_t *having);

/* Waits for a publish that is copying, and frees the snapshot. It fails as tow_scope_close() does,
 * and may be repeated. */
tow_status tow_publication_close(struct tow_publication *publication);
