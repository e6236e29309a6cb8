#include "tensors/set.h"

#include "tensors/checkpoint/shelf.h"

static void destroy(struct tow_ref *ref)
{
    tow_tensors *set = TOW_CONTAINER(ref, tow_tensors, ref);
    if (set->crew.count)
        tow_crew_stop(&set->crew);
    struct tow_fault fault = tow_fault_of(TOW_ERR_INVALID); /* keeps the caller's last error */
    if (set->versions)
        tow_ref_put(set->versions);
    if (set->shelf)
        tow_shelf_destroy(set->shelf);
    free(set->file_of);
    free(set->location);
    tow_scope_destroy(set->scope);
    tow_fault_raise(&fault);
    tow_catalog_destroy(&set->catalog);
    pthread_mutex_destroy(&set->lock);
    free(set);
}

tow_tensors *tow_set_create(tow_agent *agent)
{
    tow_tensors *set = calloc(1, sizeof(*set));
    if (!set)
        return NULL;
    tow_ref_init(&set->ref, destroy);
    set->agent = agent;
    set->forks = tow_fork_count();
    pthread_mutex_init(&set->lock, NULL);
    tow_chain_init(&set->running);
    return set;
}

tow_status tow_fail_replaced(const char *name, const char *owner)
{
    return tow_fail_tensor(TOW_ERR_NOT_REGISTERED, name,
                           "has had its storage replaced at \"%.100s\", which must describe its "
                           "tensors again",
                           owner);
}

tow_status tow_set_check_current(const tow_tensors *set, uint32_t index)
{
    if (set->is_replaced && set->is_replaced(set->arg, index))
        return tow_fail_replaced(set->catalog.entries[index].name, tow_tensors_owner(set));
    return TOW_OK;
}

tow_tensor tow_entry_describe(const struct tow_entry *entry)
{
    return (tow_tensor){.name = entry->name,
                        .dtype = entry->dtype,
                        .item_size = entry->item_size,
                        .type = entry->type,
                        .read_only = !entry->writable && entry->area != TOW_NO_INDEX,
                        .rank = entry->rank,
                        .shape = tow_entry_shape(entry),
                        .strides = tow_entry_strides(entry),
                        .global_shape = tow_entry_global(entry),
                        .offset = tow_entry_offset(entry)};
}

const char *tow_tensors_owner(const tow_tensors *set)
{
    if (!set)
        return NULL;
    return set->location ? set->location : tow_scope_owner(set->scope);
}

tow_status tow_tensors_get(const tow_tensors *set, size_t index, tow_tensor *tensor)
{
    if (!set || !tensor)
        return tow_fail_null();
    if (index >= set->catalog.count)
        return tow_fail(TOW_ERR_NOT_FOUND, "the set has no tensor number %zu", index);
    const struct tow_entry *entry = &set->catalog.entries[index];
    tow_area_info area;
    *tensor = tow_entry_describe(entry);
    if (entry->area != TOW_NO_INDEX && tow_scope_area(set->scope, entry->area, &area) == TOW_OK) {
        tensor->device = area.block.device;
        tensor->data = tow_pointer(area.block.address + entry->origin);
    }
    return TOW_OK;
}
