/* Descriptor lists. The two kinds differ only in name. */
#include "nixl/capi/handles.h"

/* Either kind of handle, or NULL. */
#define DLIST(handle) ((struct dlist *)(handle))

static nixl_capi_status_t result(tow_status status)
{
    return status == TOW_OK ? NIXL_CAPI_SUCCESS : report(NULL, "a descriptor list", NX_BACKEND);
}

static tow_status put_in_order(struct dlist *dlist)
{
    tow_status status = dlist->out_of_order ? tow_list_sort(dlist->list) : TOW_OK;
    if (status == TOW_OK && dlist->out_of_order)
        dlist->out_of_order = false;
    return status;
}

nx_status dlist_blocks(struct dlist *dlist, const tow_list **list)
{
    *list = dlist->list;
    if ((int)tow_list_type(dlist->list) != (int)dlist->type)
        return tow_fail(NX_NOT_FOUND, "no backend serves memory of type %d", (int)dlist->type);
    return nx_status_of(put_in_order(dlist));
}

static void *create(nixl_capi_mem_type_t type, bool sorted)
{
    struct dlist *dlist = calloc(1, sizeof(*dlist));
    bool known = (unsigned)type < NIXL_CAPI_MEM_UNKNOWN;
    if (!dlist ||
        tow_list_create(known ? (tow_memory)type : TOW_MEM_HOST, &dlist->list) != TOW_OK) {
        free(dlist);
        return NULL;
    }
    dlist->type = type;
    dlist->sorted = sorted;
    return dlist;
}

static nixl_capi_status_t destroy(struct dlist *dlist)
{
    if (dlist)
        tow_list_destroy(dlist->list);
    return freed(dlist);
}

static nixl_capi_status_t add(struct dlist *dlist, tow_block block, const void *metadata,
                              size_t size)
{
    if (!dlist)
        return INVALID;
    if (dlist->sorted)
        dlist->out_of_order = true;
    return result(tow_list_add_described(dlist->list, &block, metadata, metadata ? size : 0));
}

static nixl_capi_status_t get_type(struct dlist *dlist, nixl_capi_mem_type_t *mem_type)
{
    if (!dlist || !mem_type)
        return INVALID;
    *mem_type = dlist->type;
    return NIXL_CAPI_SUCCESS;
}

static nixl_capi_status_t count_of(struct dlist *dlist, size_t *count)
{
    if (!dlist || !count)
        return INVALID;
    *count = tow_list_count(dlist->list);
    return NIXL_CAPI_SUCCESS;
}

static nixl_capi_status_t emptiness(struct dlist *dlist, bool *is_empty)
{
    if (!dlist || !is_empty)
        return INVALID;
    *is_empty = tow_list_count(dlist->list) == 0;
    return NIXL_CAPI_SUCCESS;
}

static nixl_capi_status_t remove_at(struct dlist *dlist, int index)
{
    if (!dlist)
        return INVALID;
    tow_status status = put_in_order(dlist);
    return result(status == TOW_OK ? tow_list_remove(dlist->list, (size_t)index) : status);
}

static nixl_capi_status_t resize(struct dlist *dlist, size_t count)
{
    if (!dlist)
        return INVALID;
    tow_status status = put_in_order(dlist);
    return result(status == TOW_OK ? tow_list_resize(dlist->list, count) : status);
}

static nixl_capi_status_t clear(struct dlist *dlist)
{
    if (!dlist)
        return INVALID;
    tow_list_clear(dlist->list);
    return NIXL_CAPI_SUCCESS;
}

static nixl_capi_status_t print(struct dlist *dlist)
{
    if (!dlist)
        return INVALID;
    tow_status status = put_in_order(dlist);
    size_t count = tow_list_count(dlist->list);
    printf("%zu descriptors of memory type %d\n", count, (int)dlist->type);
    tow_block block;
    for (size_t i = 0; i < count && tow_list_get(dlist->list, i, 1, &block) == TOW_OK; i++)
        printf("  %#lx, %lu bytes, device %lu\n", block.address, block.length, block.device);
    return result(status);
}

static nixl_capi_status_t sorted_mark(struct dlist *dlist, bool *is_sorted)
{
    if (!dlist || !is_sorted)
        return INVALID;
    *is_sorted = dlist->sorted;
    return NIXL_CAPI_SUCCESS;
}

static nixl_capi_status_t verify_sorted(struct dlist *dlist, bool *is_sorted)
{
    if (!dlist || !is_sorted)
        return INVALID;
    tow_status status = put_in_order(dlist);
    *is_sorted = false;
    if (status == TOW_OK && tow_list_count(dlist->list))
        *is_sorted = dlist->sorted = tow_list_is_sorted(dlist->list);
    return result(status);
}

static nixl_capi_status_t overlaps(struct dlist *dlist, bool *has_overlaps)
{
    return dlist && has_overlaps ? result(tow_list_overlaps(dlist->list, has_overlaps)) : INVALID;
}

static nixl_capi_status_t trim(struct dlist *dlist)
{
    return dlist ? NIXL_CAPI_SUCCESS : INVALID;
}

nixl_capi_status_t nixl_capi_xfer_dlist_add_desc(nixl_capi_xfer_dlist_t dlist, uintptr_t addr,
                                                 size_t len, uint64_t dev_id)
{
    return add(DLIST(dlist), (tow_block){addr, len, dev_id}, NULL, 0);
}

nixl_capi_status_t nixl_capi_v05_reg_dlist_add_desc(nixl_capi_reg_dlist_t dlist, uintptr_t addr,
                                                    size_t len, uint64_t dev_id)
{
    return add(DLIST(dlist), (tow_block){addr, len, dev_id}, NULL, 0);
}

nixl_capi_status_t nixl_capi_reg_dlist_add_desc(nixl_capi_reg_dlist_t dlist, uintptr_t addr,
                                                size_t len, uint64_t dev_id, const void *metadata,
                                                size_t metadata_len)
{
    return add(DLIST(dlist), (tow_block){addr, len, dev_id}, metadata, metadata_len);
}

#define DEFINE_LIFE(kind)                                                                          \
    nixl_capi_status_t nixl_capi_create_##kind##_dlist(nixl_capi_mem_type_t type,                  \
                                                       nixl_capi_##kind##_dlist_t *dlist)          \
    {                                                                                              \
        return nixl_capi_v05_create_##kind##_dlist(type, dlist, false);                            \
    }                                                                                              \
    nixl_capi_status_t nixl_capi_v05_create_##kind##_dlist(                                        \
        nixl_capi_mem_type_t type, nixl_capi_##kind##_dlist_t *dlist, bool sorted)                 \
    {                                                                                              \
        return dlist ? made(*dlist = create(type, sorted)) : INVALID;                              \
    }                                                                                              \
    nixl_capi_status_t nixl_capi_destroy_##kind##_dlist(nixl_capi_##kind##_dlist_t dlist)          \
    {                                                                                              \
        return destroy(DLIST(dlist));                                                              \
    }

/* Each defines nixl_capi_xfer_dlist_NAME() and nixl_capi_reg_dlist_NAME() to call `function`. */
#define DEFINE_CALL(name, function)                                                                \
    nixl_capi_status_t nixl_capi_xfer_dlist_##name(nixl_capi_xfer_dlist_t dlist)                   \
    {                                                                                              \
        return function(DLIST(dlist));                                                             \
    }                                                                                              \
    nixl_capi_status_t nixl_capi_reg_dlist_##name(nixl_capi_reg_dlist_t dlist)                     \
    {                                                                                              \
        return function(DLIST(dlist));                                                             \
    }
#define DEFINE_CALL_WITH(name, function, type)                                                     \
    nixl_capi_status_t nixl_capi_xfer_dlist_##name(nixl_capi_xfer_dlist_t dlist, type value)       \
    {                                                                                              \
        return function(DLIST(dlist), value);                                                      \
    }                                                                                              \
    nixl_capi_status_t nixl_capi_reg_dlist_##name(nixl_capi_reg_dlist_t dlist, type value)         \
    {                                                                                              \
        return function(DLIST(dlist), value);                                                      \
    }

DEFINE_LIFE(xfer)
DEFINE_LIFE(reg)
DEFINE_CALL(clear, clear)
DEFINE_CALL(print, print)
DEFINE_CALL(trim, trim)
DEFINE_CALL_WITH(get_type, get_type, nixl_capi_mem_type_t *)
DEFINE_CALL_WITH(desc_count, count_of, size_t *)
DEFINE_CALL_WITH(len, count_of, size_t *)
DEFINE_CALL_WITH(is_empty, emptiness, bool *)
DEFINE_CALL_WITH(rem_desc, remove_at, int)
DEFINE_CALL_WITH(resize, resize, size_t)
DEFINE_CALL_WITH(is_sorted, sorted_mark, bool *)
DEFINE_CALL_WITH(verify_sorted, verify_sorted, bool *)
DEFINE_CALL_WITH(has_overlaps, overlaps, bool *)
