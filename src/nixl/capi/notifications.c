#include "nixl/capi/handles.h"

#include "base/codec.h"

/* Holds at least one notification. */
struct sender {
    tow_notification **at;
    size_t count, capacity;
};

struct nixl_capi_notif_map_s {
    struct sender *senders; /* by name */
    size_t count, capacity;
    tow_notification *unfiled; /* taken when there was no memory to file it */
};

static const char *name_of(const struct sender *sender)
{
    return sender->at[0]->sender;
}

static struct sender *find(nixl_capi_notif_map_t map, const char *name, size_t *place)
{
    size_t low = 0, high = map->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        int order = strcmp(name, name_of(&map->senders[middle]));
        if (order == 0)
            return &map->senders[middle];
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    *place = low;
    return NULL;
}

static bool append(struct sender *sender, tow_notification *notification)
{
    if (!tow_grow(&sender->at, &sender->capacity, sender->count + 1, sizeof(tow_notification *)))
        return false;
    sender->at[sender->count++] = notification;
    return true;
}

static bool file(nixl_capi_notif_map_t map, tow_notification *notification)
{
    size_t place = 0;
    struct sender *known = find(map, notification->sender, &place), fresh = {0};
    if (known)
        return append(known, notification);
    if (!tow_grow(&map->senders, &map->capacity, map->count + 1, sizeof(fresh)) ||
        !append(&fresh, notification))
        return false;
    memmove(map->senders + place + 1, map->senders + place, (map->count++ - place) * sizeof(fresh));
    map->senders[place] = fresh;
    return true;
}

nixl_capi_status_t nixl_capi_get_notifs(nixl_capi_agent_t agent, nixl_capi_notif_map_t notif_map,
                                        nixl_capi_opt_args_t opt_args)
{
    if (!agent || !notif_map)
        return INVALID;
    nx_status status = nx_check_remote_backend(&agent->nx, options_of(opt_args), NX_BACKEND);
    for (size_t i = 0; status == NX_SUCCESS && i < NX_TAKEN_PER_CALL; i++) {
        if (!notif_map->unfiled)
            status = nx_status_of(tow_notification_take(agent->nx.agent, 0, &notif_map->unfiled));
        if (status == NX_SUCCESS && !file(notif_map, notif_map->unfiled))
            status = nx_status_of(tow_fail_memory());
        else
            notif_map->unfiled = NULL;
    }
    return report(agent, __func__, status == NX_IN_PROG ? NX_SUCCESS : status);
}

nixl_capi_status_t nixl_capi_gen_notif(nixl_capi_agent_t agent, const char *remote_agent,
                                       const void *data, size_t len, nixl_capi_opt_args_t opt_args)
{
    if (!agent || !remote_agent || (!data && len))
        return INVALID;
    return report(agent, __func__,
                  nx_notify(&agent->nx, remote_agent, data, len, options_of(opt_args)));
}

nixl_capi_status_t nixl_capi_create_notif_map(nixl_capi_notif_map_t *notif_map)
{
    return notif_map ? made(*notif_map = calloc(1, sizeof(**notif_map))) : INVALID;
}

nixl_capi_status_t nixl_capi_notif_map_clear(nixl_capi_notif_map_t map)
{
    if (!map)
        return INVALID;
    while (map->count) {
        struct sender *sender = &map->senders[--map->count];
        for (size_t i = 0; i < sender->count; i++)
            tow_notification_free(sender->at[i]);
        free(sender->at);
    }
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_destroy_notif_map(nixl_capi_notif_map_t notif_map)
{
    if (nixl_capi_notif_map_clear(notif_map) == NIXL_CAPI_SUCCESS) {
        tow_notification_free(notif_map->unfiled);
        free(notif_map->senders);
    }
    return freed(notif_map);
}

nixl_capi_status_t nixl_capi_notif_map_size(nixl_capi_notif_map_t map, size_t *size)
{
    if (!map || !size)
        return INVALID;
    *size = map->count;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_notif_map_get_agent_at(nixl_capi_notif_map_t map, size_t index,
                                                    const char **agent_name)
{
    if (!map || !agent_name || index >= map->count)
        return INVALID;
    *agent_name = name_of(&map->senders[index]);
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_notif_map_get_notifs_size(nixl_capi_notif_map_t map,
                                                       const char *agent_name, size_t *size)
{
    const struct sender *sender = map && agent_name ? find(map, agent_name, &(size_t){0}) : NULL;
    if (!sender || !size)
        return INVALID;
    *size = sender->count;
    return NIXL_CAPI_SUCCESS;
}

nixl_capi_status_t nixl_capi_notif_map_get_notif(nixl_capi_notif_map_t map, const char *agent_name,
                                                 size_t index, const void **data, size_t *len)
{
    const struct sender *sender = map && agent_name ? find(map, agent_name, &(size_t){0}) : NULL;
    if (!sender || !data || !len || index >= sender->count)
        return INVALID;
    *data = sender->at[index]->data;
    *len = sender->at[index]->size;
    return NIXL_CAPI_SUCCESS;
}
