#include "agent/register.h"

#include "lists/list.h"
#include "towline/memory.h"

tow_status tow_alloc(size_t size, void **address)
{
    if (!address)
        return tow_fail_null();
    if (size == 0)
        return tow_fail(TOW_ERR_INVALID, "cannot allocate 0 bytes");
    return tow_device_of(TOW_MEM_HOST)
        ->alloc(&(struct tow_wish){size, NULL, TOW_ALLOC_TRANSPARENT, .shared = true}, address);
}

tow_status tow_free(void *address)
{
    return address ? tow_device_of(TOW_MEM_HOST)->free(address) : TOW_OK;
}

tow_status tow_memory_kind(size_t index, tow_memory_info *info)
{
    if (!info)
        return tow_fail_null();
    for (int type = 0; type < TOW_MEMORY_TYPES; type++) {
        const struct tow_device *device = tow_device_of((tow_memory)type);
        if (!device || index--)
            continue;
        info->type = device->type;
        info->usable = device->query(info->detail, sizeof(info->detail)) == TOW_OK;
        if (!info->usable)
            tow_text_copy(info->detail, sizeof(info->detail), tow_last_error());
        return TOW_OK;
    }
    return tow_fail(TOW_ERR_NOT_FOUND, "there are no more memory kinds");
}

static void count_bytes(struct tow_volume *volume, tow_memory type, const struct tow_runs *blocks)
{
    if (tow_is_storage(type))
        return;
    uint64_t bytes = 0;
    for (size_t i = 0; i < blocks->count; i++)
        bytes += blocks->at[i].length * blocks->at[i].count;
    tow_volume_add(volume, bytes);
}

/* Closes the files that a registration has superseded, and leaves its last error as it is. */
static void retire(tow_agent *agent, struct tow_regions *superseded, tow_status status)
{
    if (!superseded->at)
        return;
    struct tow_fault fault = tow_fault_of(status);
    tow_users_stop(&agent->requests.users, &agent->peers, superseded);
    tow_registry_retire(&agent->registry, superseded);
    tow_fault_raise(&fault);
}

static tow_status add(tow_agent *agent, tow_memory type, const struct tow_runs *blocks,
                      char *const *names, unsigned flags)
{
    if (!agent)
        return tow_fail(TOW_ERR_INVALID, "cannot register with a NULL agent");
    if (flags & ~(unsigned)(TOW_REGISTER_READ_ONLY | TOW_REGISTER_NO_PEER_READ |
                            TOW_REGISTER_NO_PEER_WRITE | TOW_REGISTER_ADOPT))
        return tow_fail(TOW_ERR_INVALID, "unknown registration flags %#x", flags);
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    unsigned denies = (flags & TOW_REGISTER_NO_PEER_READ ? TOW_NO_READ : 0) |
                      (flags & TOW_REGISTER_NO_PEER_WRITE ? TOW_NO_WRITE : 0);
    bool adopts =
        ((flags & TOW_REGISTER_ADOPT) || agent->settings.adopt) && !(denies & TOW_NO_READ);
    struct tow_regions superseded = {0};
    status = tow_registry_add(&agent->registry, type, blocks, names, flags & TOW_REGISTER_READ_ONLY,
                              denies, adopts, &superseded);
    retire(agent, &superseded, status);
    if (status == TOW_OK)
        count_bytes(&agent->registered, type, blocks);
    return tow_agent_leave(agent, status);
}

tow_status tow_remove(const struct tow_removal *removal, uint64_t timeout_ns)
{
    struct tow_registry *registry = &removal->agent->registry;
    bool is_repeat = removal->regions.count && removal->regions.at[0]->dead;
    struct tow_withdrawal withdrawal;
    tow_status status =
        removal->regions.count
            ? tow_registry_withdraw_these(registry, &removal->regions, &withdrawal)
            : tow_registry_withdraw(registry, removal->type, removal->blocks, &withdrawal);
    if (status != TOW_OK)
        return status;
    if (withdrawal.dying.count && !is_repeat)
        tow_users_stop(&removal->agent->requests.users, &removal->agent->peers, &withdrawal.dying);
    return tow_registry_settle(registry, &withdrawal, timeout_ns);
}

static tow_status drop(tow_agent *agent, tow_memory type, const struct tow_runs *blocks)
{
    if (!agent)
        return tow_fail(TOW_ERR_INVALID, "cannot deregister from a NULL agent");
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    status = tow_remove(&(struct tow_removal){agent, .type = type, .blocks = blocks},
                        agent->settings.common.timeout_ns);
    if (status == TOW_OK)
        count_bytes(&agent->deregistered, type, blocks);
    return tow_agent_leave(agent, status);
}

tow_status tow_register(tow_agent *agent, const void *address, size_t length, unsigned flags)
{
    struct tow_run run = {.address = (uintptr_t)address, .length = length, .count = 1};
    return add(agent, TOW_MEM_HOST, &(struct tow_runs){.at = &run, .count = 1, .blocks = 1}, NULL,
               flags);
}

tow_status tow_deregister(tow_agent *agent, const void *address, size_t length)
{
    struct tow_run run = {.address = (uintptr_t)address, .length = length, .count = 1};
    return drop(agent, TOW_MEM_HOST, &(struct tow_runs){.at = &run, .count = 1, .blocks = 1});
}

tow_status tow_register_list(tow_agent *agent, const tow_list *list, unsigned flags)
{
    if (!list)
        return tow_fail_null();
    struct tow_description described;
    tow_status status = tow_list_describe(list, &described);
    if (status != TOW_OK)
        return status;
    status = add(agent, tow_list_type(list), described.runs, described.names, flags);
    tow_description_release(&described);
    return status;
}

tow_status tow_deregister_list(tow_agent *agent, const tow_list *list)
{
    if (!list)
        return tow_fail_null();
    struct tow_runs *blocks = tow_list_snapshot(list);
    tow_status status = drop(agent, tow_list_type(list), blocks);
    tow_ref_put(&blocks->ref);
    return status;
}
