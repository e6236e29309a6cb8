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

TOW_API void tow_list_clear(tow_list *list);
TOW_API tow_memory tow_list_type(const tow_list *list);
TOW_API size_t tow_list_count(const tow_list *list);

/* Copies out `count` blocks, starting at index `first`. */
TOW_API tow_status tow_list_get(const tow_list *list, size_t first, size_t count,
                                tow_block *blocks);

/* Checks a list once against the regions of `peer`, or against the agent's own if that is NULL.
 * Each block must lie inside one region. Later changes to `list` do not affect the result. */
TOW_API tow_status tow_prepare(tow_agent *agent, const char *peer, const tow_list *list,
                               tow_prepared **prepared);
TOW_API size_t tow_prepared_count(const tow_prepared *prepared);

/* Requests made from it keep working. */
TOW_API void tow_prepared_release(tow_prepared *prepared);

#endif
