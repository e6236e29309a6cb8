/* Lists of blocks. A list stores evenly spaced blocks as one run, however they were added. */
#ifndef TOWLINE_LIST_H
#define TOWLINE_LIST_H

#include "towline/agent.h"

typedef struct tow_list tow_list;
typedef struct tow_prepared tow_prepared;

TOW_API tow_status tow_list_create(tow_memory type, tow_list **list);
TOW_API void tow_list_destroy(tow_list *list);

/* Blocks are checked when the list is used. A failed call adds nothing. */
TOW_API tow_status tow_list_add(tow_list *list, uint64_t address, uint64_t length, uint64_t device);
TOW_API tow_status tow_list_add_blocks(tow_list *list, const tow_block *blocks, size_t count);

/* Adds `count` blocks of `length` bytes that start `stride` bytes apart. */
TOW_API tow_status tow_list_add_stride(tow_list *list, uint64_t address, uint64_t length,
                                       uint64_t device, uint64_t stride, uint64_t count);

/* Adds a block with metadata, which is copied. Storage is registered by it, as a path or a key. */
TOW_API tow_status tow_list_add_described(tow_list *list, const tow_block *block,
                                          const void *metadata, size_t size);

TOW_API void tow_list_clear(tow_list *list);
TOW_API tow_memory tow_list_type(const tow_list *list);
TOW_API size_t tow_list_count(const tow_list *list);

/* Copies out `count` blocks, starting at index `first`. */
TOW_API tow_status tow_list_get(const tow_list *list, size_t first, size_t count,
                                tow_block *blocks);

/* Copies out a block's metadata; `data` is NULL if it has none. */
TOW_API tow_status tow_list_get_metadata(const tow_list *list, size_t index, tow_bytes *metadata);

/* These edit a list. After a set or a remove, each block is stored on its own rather than in runs.
 * Resizing to a larger count adds blocks of all zeros. */
TOW_API tow_status tow_list_set(tow_list *list, size_t index, const tow_block *block,
                                const void *metadata, size_t size);
TOW_API tow_status tow_list_remove(tow_list *list, size_t index);
TOW_API tow_status tow_list_resize(tow_list *list, size_t count);

/* The order is by device, address and length, and equal blocks keep theirs. O(n log n). */
TOW_API tow_status tow_list_sort(tow_list *list);
TOW_API bool tow_list_is_sorted(const tow_list *list);

/* Whether two blocks of one device share a byte. O(n log n). */
TOW_API tow_status tow_list_overlaps(const tow_list *list, bool *overlaps);

typedef enum tow_list_form {
    TOW_LIST_TRANSFER = 0,     /* the blocks alone */
    TOW_LIST_REGISTRATION = 1, /* with their metadata */
    TOW_LIST_RUNS = 2,         /* the blocks alone, serialised in 40 bytes for each run */
} tow_list_form;

TOW_API tow_status tow_list_copy(const tow_list *list, tow_list_form form, tow_list **copy);

/* TOW_LIST_TRANSFER and TOW_LIST_REGISTRATION give the bytes of the nixl-sys crate's XferDescList
 * and RegDescList (see docs/formats.md). The bytes do not say which form they have. */
TOW_API tow_status tow_list_serialize(const tow_list *list, tow_list_form form, tow_bytes *bytes);
TOW_API tow_status tow_list_deserialize(const void *bytes, size_t size, tow_list_form form,
                                        tow_list **list);

/* Checks a list once against the regions of `peer`, or against the agent's own if that is NULL.
 * Each block must lie inside one region, unless it is an empty block of memory. Later changes to
 * `list` do not affect the result. */
TOW_API tow_status tow_prepare(tow_agent *agent, const char *peer, const tow_list *list,
                               tow_prepared **prepared);

/* Prepares local memory for requests with `remote`. Memory that is not registered comes from the
 * registration cache, and must stay mapped whenever such a request is active. */
TOW_API tow_status tow_prepare_unregistered(const tow_list *list, const tow_prepared *remote,
                                            tow_prepared **prepared);

/* Every `step`-th block of `prepared` from index `first` on, `count` in all. Evenly spaced blocks
 * stay one run, so this takes no memory for each. */
TOW_API tow_status tow_prepared_slice(const tow_prepared *prepared, size_t first, size_t count,
                                      size_t step, tow_prepared **slice);

/* Makes a list of the regions that hold its blocks, such as for tow_metadata_export_partial(). */
TOW_API tow_status tow_prepared_regions(const tow_prepared *prepared, tow_list **regions);

TOW_API size_t tow_prepared_count(const tow_prepared *prepared);

/* Gives up the handle. Requests that were made from it keep working. */
TOW_API void tow_prepared_release(tow_prepared *prepared);

#endif
