/* A snapshot is the copy of a set's tensors that readers pull, and a history of its changes. Its
 * owner sees to it that nothing here reads it while it is being refreshed. */
#pragma once

#include "versions/changes.h"
#include "versions/piece.h"

/* A run of one tensor's elements that is compared at once. */
struct tow_snapshot_section {
    uint64_t start; /* in the snapshot's memory */
    uint64_t bytes;
    size_t piece; /* where in `pieces` it is described */
};

/* What has changed from version `base` to the next one. */
struct tow_era {
    uint64_t base;
    struct tow_changes **changes; /* by section */
    uint64_t bytes;               /* that they take */
    uint64_t dense_bytes;         /* of the sections whose changes are dense */
};

/* Starts zeroed. */
struct tow_snapshot {
    tow_tensors *set; /* has the same entries as the one that it copies */
    char *memory;
    uint64_t size;
    uint64_t *starts; /* by entry: where in the memory it is */

    struct tow_snapshot_section *sections; /* in the order of their starts */
    size_t section_count, section_capacity;
    struct tow_writer pieces;

    struct tow_era eras[TOW_DELTA_VERSIONS]; /* the latest first */
    size_t era_count;
};

/* Makes a snapshot that has no values yet. `dtypes` is as in tow_publish_options. It must be closed
 * even if this fails. */
tow_status tow_snapshot_open(struct tow_snapshot *snapshot, const tow_tensors *set,
                             const char *const *dtypes);

/* Fails unless the snapshot has the dtypes that are asked for. */
tow_status tow_snapshot_check_dtypes(const struct tow_snapshot *snapshot, const tow_tensors *set,
                                     const char *const *dtypes);

/* Copies the set's values, on several threads. `base` is the version that the snapshot has had, or
 * 0 if its values mean nothing. After a failure they mean nothing. */
tow_status tow_snapshot_refresh(struct tow_snapshot *snapshot, tow_tensors *set, uint64_t base);

/* Fails as tow_scope_close() does, and may be repeated. */
tow_status tow_snapshot_close(struct tow_snapshot *snapshot);

/* How many eras lie between version `base` and now, or SIZE_MAX if the history has no such base. */
size_t tow_snapshot_age(const struct tow_snapshot *snapshot, uint64_t base);

/* Whether a reader of version `base` gets deltas that are much shorter than a whole copy. */
bool tow_snapshot_favours(const struct tow_snapshot *snapshot, uint64_t base);

/* `count` elements of one tensor that lie side by side from byte `start` of the memory on. */
struct tow_element_run {
    uint64_t start, count, item;
};

/* Sets a bit, from bit `at` on, for each element that has changed in the last `age` eras. */
void tow_snapshot_mark(const struct tow_snapshot *snapshot, size_t age, struct tow_element_run run,
                       uint64_t *bits, uint64_t at);
