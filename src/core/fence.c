#include "core/fence.h"

#include "core/peer.h"
#include "towline/peer.h"

#include <stdlib.h>
#include <string.h>

enum {
    BUCKETS = 4096,
    NAMES_MAX = 65536
};

struct tow_fenced {
    struct tow_fenced *next;
    struct tow_chain link;
    struct tow_fence fence;
    char name[];
};

static struct tow_fenced **slot_of(const struct tow_fences *fences, const char *name)
{
    struct tow_fenced **slot = &fences->buckets[tow_crc32c(0, name, strlen(name)) % BUCKETS];
    while (*slot && strcmp((*slot)->name, name) != 0)
        slot = &(*slot)->next;
    return slot;
}

void tow_fences_init(struct tow_fences *fences)
{
    tow_chain_init(&fences->lifted);
}

void tow_fences_destroy(struct tow_fences *fences)
{
    for (size_t i = 0; fences->buckets && i < BUCKETS; i++) {
        for (struct tow_fenced *one = fences->buckets[i], *next; one; one = next) {
            next = one->next;
            free(one);
        }
    }
    free(fences->buckets);
}

struct tow_fence tow_fences_find(const struct tow_fences *fences, const char *name)
{
    const struct tow_fenced *found = fences->buckets ? *slot_of(fences, name) : NULL;
    return found ? found->fence : fences->floor;
}

static bool drop_oldest(struct tow_fences *fences)
{
    struct tow_chain *link = tow_chain_pop(&fences->lifted);
    if (!link)
        return false;
    struct tow_fenced *oldest = TOW_CONTAINER(link, struct tow_fenced, link);
    fences->floor = oldest->fence;
    *slot_of(fences, oldest->name) = oldest->next;
    fences->count--;
    free(oldest);
    return true;
}

static tow_status record(struct tow_fences *fences, const char *name, bool hold)
{
    if (!fences->buckets && !(fences->buckets = calloc(BUCKETS, sizeof(struct tow_fenced *))))
        return tow_fail_memory();
    struct tow_fenced *fenced = *slot_of(fences, name);
    if (!fenced) {
        if (fences->count == NAMES_MAX && !drop_oldest(fences))
            return tow_fail(TOW_ERR_LIMIT, "an agent holds at most %d fences", NAMES_MAX);
        size_t size = strlen(name) + 1;
        if (!(fenced = calloc(1, sizeof(*fenced) + size)))
            return tow_fail_memory();
        memcpy(fenced->name, name, size);
        tow_chain_init(&fenced->link);
        *slot_of(fences, name) = fenced;
        fences->count++;
    }
    fences->last_number++;
    fenced->fence = (struct tow_fence){hold ? TOW_FENCE_HELD : fences->last_number, tow_now()};
    tow_chain_remove(&fenced->link);
    if (!hold)
        tow_chain_append(&fences->lifted, &fenced->link);
    return TOW_OK;
}

static tow_status check_peer(tow_agent *agent, const char *name)
{
    struct tow_peer *peer;
    if (tow_peer_find(agent, name, &peer) != TOW_OK)
        return TOW_OK;
    bool is_nixl = peer->identity.is_nixl;
    tow_ref_put(&peer->ref);
    if (is_nixl)
        return tow_fail(TOW_ERR_UNSUPPORTED, "\"%s\" is a NIXL agent, which cannot be fenced",
                        name);
    return TOW_OK;
}

static tow_status fence(tow_agent *agent, const char *name, bool hold)
{
    struct tow_registry *registry = &agent->registry;
    pthread_rwlock_wrlock(&registry->table.lock);
    tow_status status = record(&agent->fences, name, hold);
    pthread_rwlock_unlock(&registry->table.lock);
    if (status != TOW_OK)
        return status;
    uint64_t deadline = tow_now() + agent->settings.timeout_ns;
    for (tow_memory type = 0; (int)type < TOW_MEMORY_TYPES; type++) {
        if (tow_kind_of(type) && tow_kind_of(type)->settle)
            tow_kind_of(type)->settle();
    }
    /* One route that has to wait must not leave the others open. */
    struct tow_fault fault = {0};
    for (size_t id = 0; id < TOW_BACKENDS_MAX; id++) {
        if (registry->backends[id] && tow_backends[id]->fence)
            tow_backends[id]->fence(registry->backends[id], name);
    }
    for (size_t id = 0; id < TOW_BACKENDS_MAX; id++) {
        if (registry->backends[id] && tow_backends[id]->await_fence)
            tow_fault_keep(&fault,
                           tow_backends[id]->await_fence(registry->backends[id], name, deadline));
    }
    return tow_fault_raise(&fault);
}

tow_status tow_peer_fence(tow_agent *agent, const char *peer, unsigned flags)
{
    if (!agent || !peer)
        return tow_fail_null();
    if (flags & ~(unsigned)TOW_FENCE_HOLD)
        return tow_fail(TOW_ERR_INVALID, "unknown fence flags %#x", flags);
    if (!*peer || strlen(peer) > TOW_NAME_MAX)
        return tow_fail(TOW_ERR_INVALID, "a peer's name has 1 to %d bytes", TOW_NAME_MAX);
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    status = check_peer(agent, peer);
    if (status == TOW_OK)
        status = fence(agent, peer, flags & TOW_FENCE_HOLD);
    tow_agent_leave(agent);
    return status;
}
