#include "towline/storage.h"

#include "agent/agent.h"
#include "base/parse.h"
#include "lists/list.h"
#include "requests/prepared.h"
#include "towline/memory.h"

/* Above the small numbers that callers choose, and still a positive int64 and an exact double. */
#define FIRST_DEVICE (UINT64_C(1) << 48)

tow_status tow_storage_configure(tow_agent *agent, const char *route, const tow_setting *settings)
{
    if (!agent || !route)
        return tow_fail_null();
    size_t i = 0;
    while (tow_routes[i] &&
           !(tow_routes[i]->backend->storage.configure && tow_word_in(route, tow_routes[i]->name)))
        i++;
    if (!tow_routes[i])
        return tow_fail(TOW_ERR_INVALID, "there is no storage route \"%s\"", route);
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    const struct tow_backend *backend = tow_routes[i]->backend;
    void *instance = agent->registry.instances.at[backend->id];
    status = backend->storage.configure(instance, settings);
    tow_route_info info;
    if (status == TOW_OK && !instance && tow_agent_route(agent, i, &info) == TOW_OK)
        status = tow_fail(TOW_ERR_UNSUPPORTED, "%s", info.reason);
    return tow_agent_leave(agent, status);
}

tow_status tow_storage_use_bucket(tow_agent *agent, const char *bucket)
{
    if (!agent || !bucket)
        return tow_fail_null();
    const struct tow_backend *keeper =
        tow_keeper_of(agent->registry.instances.at, TOW_MEM_OBJECT, "");
    if (!keeper || !keeper->storage.use_bucket)
        return tow_fail(TOW_ERR_UNSUPPORTED, "no backend has buckets");
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    void *instance = agent->registry.instances.at[keeper->id];
    return tow_agent_leave(agent, keeper->storage.use_bucket(instance, bucket));
}

static tow_status check_type(tow_memory type)
{
    if (tow_is_storage(type))
        return TOW_OK;
    return tow_fail(TOW_ERR_INVALID, "%s memory is not storage", tow_memory_name(type));
}

static tow_status list_whole(tow_memory type, uint64_t device, const char *description,
                             tow_list **list)
{
    tow_status status = check_type(type);
    if (status == TOW_OK)
        status = tow_list_create(type, list);
    if (status == TOW_OK)
        status = tow_list_add_described(*list, &(tow_block){.device = device}, description,
                                        strlen(description));
    return status;
}

/* Inside the agent. Preparing the storage's first byte finds its region. */
static tow_status keep_version(tow_agent *agent, tow_memory type, uint64_t device)
{
    tow_list *list = NULL;
    tow_prepared *prepared = NULL;
    tow_status status = tow_list_create(type, &list);
    if (status == TOW_OK)
        status = tow_list_add(list, 0, 1, device);
    if (status == TOW_OK && (status = tow_prepare(agent, NULL, list, &prepared)) == TOW_OK) {
        struct tow_region *region = prepared->binding.regions.at[0];
        const struct tow_storage_ops *ops = &tow_backends[region->keeper]->storage;
        status = ops->keep_version
                     ? ops->keep_version(agent->registry.instances.at[region->keeper], region)
                     : tow_fail(TOW_ERR_INVALID, "only an object has versions");
    }
    tow_prepared_release(prepared);
    tow_list_destroy(list);
    return status;
}

static tow_status register_whole(tow_agent *agent, const tow_list *list, uint64_t device,
                                 unsigned flags)
{
    tow_status status = tow_register_list(agent, list, flags & ~(unsigned)TOW_STORAGE_ONE_VERSION);
    if (status != TOW_OK || !(flags & TOW_STORAGE_ONE_VERSION))
        return status;
    if ((status = tow_agent_enter(agent)) == TOW_OK)
        status = tow_agent_leave(agent, keep_version(agent, list->type, device));
    struct tow_fault fault = tow_fault_of(status);
    if (status != TOW_OK)
        tow_deregister_list(agent, list);
    return tow_fault_raise(&fault);
}

tow_status tow_storage_open(tow_agent *agent, tow_memory type, const char *description,
                            unsigned flags, uint64_t *device)
{
    static _Atomic uint64_t next = FIRST_DEVICE;
    if (!description || !device)
        return tow_fail_null();
    if (!*description)
        return tow_fail(TOW_ERR_INVALID, "the path or key is empty");
    tow_list *list = NULL;
    *device = next++;
    tow_status status = list_whole(type, *device, description, &list);
    if (status == TOW_OK)
        status = register_whole(agent, list, *device, flags);
    tow_list_destroy(list);
    return status;
}

tow_status tow_storage_close(tow_agent *agent, tow_memory type, uint64_t device)
{
    tow_list *list = NULL;
    tow_status status = list_whole(type, device, "", &list);
    if (status == TOW_OK)
        status = tow_deregister_list(agent, list);
    tow_list_destroy(list);
    return status;
}

static tow_status query(tow_agent *agent, const tow_list *list, tow_stat *stats)
{
    struct tow_description described;
    tow_status status = tow_list_describe(list, &described);
    if (status != TOW_OK)
        return status;

    size_t count = described.runs->blocks;
    void *_Atomic *instances = agent->registry.instances.at;
    memset(stats, 0, count * sizeof(*stats));
    const char *const *names = (const char *const *)described.names;
    for (size_t first = 0, end = 0; status == TOW_OK && first < count; first = end) {
        const struct tow_backend *keeper = tow_keeper_of(instances, list->type, names[first]);
        while (end < count && tow_keeper_of(instances, list->type, names[end]) == keeper)
            end++;
        status = keeper ? keeper->storage.query(instances[keeper->id], names + first, end - first,
                                                stats + first)
                        : tow_fail(TOW_ERR_UNSUPPORTED, "no backend keeps \"%s\"", names[first]);
    }
    tow_description_release(&described);
    return status;
}

tow_status tow_storage_query(tow_agent *agent, const tow_list *list, tow_stat *stats)
{
    if (!agent || !list || !stats)
        return tow_fail_null();
    tow_status status = check_type(list->type);
    if (status == TOW_OK)
        status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    status = query(agent, list, stats);
    return tow_agent_leave(agent, status);
}
