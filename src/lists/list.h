#pragma once

#include "lists/runs.h"
#include "towline/list.h"

#include <pthread.h>

struct tow_list {
    pthread_mutex_t lock;
    tow_memory type;
    struct tow_runs *runs; /* shared with prepared lists, so copied before a change */
    tow_bytes *metadata;   /* by block; those past `metadata_count` have none */
    size_t metadata_count, metadata_capacity;
};

/* The list's blocks as they are now, with a reference. */
struct tow_runs *tow_list_snapshot(const tow_list *list);

/* A snapshot that, for storage, also has each block's metadata as text. */
struct tow_description {
    struct tow_runs *runs;
    char **names;
};

/* On failure there is nothing to release. */
tow_status tow_list_describe(const tow_list *list, struct tow_description *description);
void tow_description_release(struct tow_description *description);

static inline void tow_list_lock(const tow_list *list)
{
    pthread_mutex_lock((pthread_mutex_t *)&list->lock);
}

static inline void tow_list_unlock(const tow_list *list)
{
    pthread_mutex_unlock((pthread_mutex_t *)&list->lock);
}

/* The functions below run under the list's lock. */

static inline tow_bytes tow_list_metadata_of(const tow_list *list, size_t index)
{
    return index < list->metadata_count ? list->metadata[index] : (tow_bytes){0};
}

/* Makes the runs the list's own, with room for more. */
tow_status tow_list_make_room(tow_list *list, size_t runs, uint64_t blocks);
tow_status tow_list_check_range(const tow_list *list, size_t first, size_t count);
tow_status tow_list_put_metadata(tow_list *list, size_t index, const void *data, size_t size);

/* Drops the metadata of all blocks from `count` on. */
void tow_list_cut_metadata(tow_list *list, size_t count);
