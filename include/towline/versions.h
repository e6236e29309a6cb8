/* Versions of a set of tensors, for weights that change. An owner publishes them. A pull
 * (towline/tensors.h) from published sets then gets one whole version, moves only what has changed,
 * and is helped by other readers. Every call is thread-safe. docs/weights.md is the guide. */
#ifndef TOWLINE_VERSIONS_H
#define TOWLINE_VERSIONS_H

#include "towline/tensors.h"

#define TOW_DELTA_VERSIONS 8 /* that a reader may be behind, and still get a delta */
#define TOW_READERS_MAX 4096 /* that pull from one published set at once */

typedef struct tow_publish_options {
    size_t size;      /* set to sizeof(tow_publish_options) */
    uint64_t version; /* higher than the last; 0 for the last plus 1 */

    /* NULL, or for each tensor the dtype in which readers get it, or NULL for its own. "float32",
     * "bfloat16" and "float16" are cast to each other. Every version of a set has the same. */
    const char *const *dtypes;

    bool waits_for_stream; /* as in tow_request_post_after() */
    void *stream;

    /* How long to wait for a pull that has reserved the last version; 0 for as long as it takes.
     * If that runs out, nothing is published and the status is TOW_PENDING. */
    unsigned timeout_ms;
} tow_publish_options;

/* Makes the current values of the agent's own set a version, by copying them to host memory. They
 * must keep still until it returns. From then on pulls read that copy, and not the tensors. All the
 * owners of one model must give a version the same number. `options` and `version` may be NULL.
 *
 * A pull that is under way moves on to the new version. This waits only for a pull that has
 * reserved the last version, because it could not otherwise finish. */
TOW_API tow_status tow_tensors_publish(tow_tensors *set, const tow_publish_options *options,
                                       uint64_t *version);

/* Waits until no pull from the published set is under way, and at least `count` readers have pulled
 * its latest version. A reader that has been silent for 5 s no longer counts as pulling.
 * TOW_PENDING if `timeout_ms` runs out first. Unless it is NULL, `having` gets the number of those
 * readers. */
TOW_API tow_status tow_tensors_wait_readers(tow_tensors *set, size_t count, int timeout_ms,
                                            size_t *having);

/* Waits until each of the attached sets has published a version above `after`, and gives the lowest
 * of their latest versions. It fails if an owner has gone or has closed its set. TOW_PENDING if
 * `timeout_ms` runs out first; a later call goes on from there. */
TOW_API tow_status tow_tensors_wait_version(tow_tensors *const *sets, size_t count, uint64_t after,
                                            int timeout_ms, uint64_t *version);

typedef struct tow_update_info {
    size_t size;             /* set to sizeof(tow_update_info) before the call */
    uint64_t version;        /* that our tensors have; 0 unless it has succeeded */
    uint64_t received_bytes; /* of hashes, deltas and whole copies */
    uint64_t relayed_bytes;  /* those of them that came from other readers */
    uint64_t patched_bytes;  /* of our tensors that deltas have brought up to date */
} tow_update_info;

/* Describes the last post of a pull. All is 0 if its sources have not been published. */
TOW_API tow_status tow_transfer_update(tow_transfer *transfer, tow_update_info *info);

#endif
