#include "nixl/model/rows.h"

#include "base/util.h"

enum {
    BATCH = 64
};

/* Counts the rows that are not empty, and adds them to `copy` unless that is NULL. */
static tow_status walk(const tow_list *list, size_t count, tow_list *copy, size_t *filled)
{
    tow_block rows[BATCH];
    tow_status status = TOW_OK;
    *filled = 0;
    for (size_t first = 0; status == TOW_OK && first < count; first += BATCH) {
        size_t taken = tow_min(BATCH, count - first);
        status = tow_list_get(list, first, taken, rows);
        for (size_t i = 0; status == TOW_OK && i < taken; i++) {
            *filled += rows[i].length != 0;
            if (copy && rows[i].length)
                status = tow_list_add_blocks(copy, &rows[i], 1);
        }
    }
    return status;
}

tow_status nx_rows_without_empty(const tow_list *list, tow_list **filled)
{
    tow_memory type = tow_list_type(list);
    *filled = NULL;
    if (type != TOW_MEM_HOST && type != TOW_MEM_CUDA) /* in storage, 0 means any length */
        return TOW_OK;
    size_t count = tow_list_count(list), kept;
    tow_status status = walk(list, count, NULL, &kept);
    if (status != TOW_OK || kept == count)
        return status;
    status = tow_list_create(type, filled);
    return status == TOW_OK ? walk(list, count, *filled, &kept) : status;
}
