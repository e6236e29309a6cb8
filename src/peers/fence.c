#include "peers/fence.h"

#include "base/patience.h"

#include <unistd.h>

/* How long a connection may stay nameless and still be one that Towline is making. */
#define GREETING_NS (1000 * TOW_MS)

enum {
    NAMES_MAX = 65536,
    MET_ROWS = 1024,
    MET_COLUMNS = 16
};

struct tow_fenced {
    struct tow_range range; /* its space is the hash of the name */
    struct tow_chain node;
    struct tow_fence fence;
    char name[];
};

void tow_fences_init(struct tow_fences *fences)
{
    tow_chain_init(&fences->lifted);
}

void tow_fences_destroy(struct tow_fences *fences)
{
    for (struct tow_range *range; (range = fences->by_name.root); free(range))
        tow_ranges_remove(&fences->by_name, range);
    free((void *)fences->met);
}

/* FNV-1a, and never 0. */
static uint64_t hash_of(const char *name)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * UINT64_C(0x100000001b3);
    return hash | UINT64_C(1) << 63;
}

static bool has_name(struct tow_range *range, void *name)
{
    return strcmp(((struct tow_fenced *)range)->name, name) == 0;
}

static struct tow_fenced *find(const struct tow_fences *fences, const char *name)
{
    return (struct tow_fenced *)tow_ranges_covering(&fences->by_name, hash_of(name), 0, 1, has_name,
                                                    (void *)name);
}

static _Atomic uint64_t *row_of(_Atomic uint64_t *met, uint64_t hash)
{
    return met + hash % MET_ROWS * MET_COLUMNS;
}

static bool has_met(struct tow_fences *fences, uint64_t hash)
{
    _Atomic uint64_t *met = fences->met;
    for (size_t i = 0; met && i < MET_COLUMNS; i++) {
        if (row_of(met, hash)[i] == hash)
            return true;
    }
    return false;
}

static void meet(struct tow_fences *fences, uint64_t hash)
{
    if (has_met(fences, hash))
        return;
    if (!fences->met) {
        _Atomic uint64_t *none = NULL, *fresh = calloc(MET_ROWS, MET_COLUMNS * sizeof(*fresh));
        if (!atomic_compare_exchange_strong(&fences->met, &none, fresh))
            free((void *)fresh);
    }
    _Atomic uint64_t *met = fences->met;
    for (size_t i = 0; met && i < MET_COLUMNS; i++) { /* pushes the row's oldest out */
        if (!(hash = atomic_exchange(&row_of(met, hash)[i], hash)))
            break;
    }
}

struct tow_fence tow_fences_find(struct tow_fences *fences, const char *name)
{
    meet(fences, hash_of(name));
    const struct tow_fenced *found = fences->count ? find(fences, name) : NULL;
    return found ? found->fence : fences->floor;
}

static bool drop_oldest(struct tow_fences *fences)
{
    struct tow_chain *node = tow_chain_pop(&fences->lifted);
    if (!node)
        return false;
    struct tow_fenced *oldest = TOW_CONTAINER(node, struct tow_fenced, node);
    fences->floor = oldest->fence;
    tow_ranges_remove(&fences->by_name, &oldest->range);
    fences->count--;
    free(oldest);
    return true;
}

static tow_status record(struct tow_fences *fences, const char *name, bool hold)
{
    struct tow_fenced *fenced = find(fences, name);
    if (!fenced) {
        if (fences->count == NAMES_MAX && !drop_oldest(fences))
            return tow_fail(TOW_ERR_LIMIT, "an agent holds at most %d fences", NAMES_MAX);
        size_t size = strlen(name) + 1;
        if (!(fenced = calloc(1, sizeof(*fenced) + size)))
            return tow_fail_memory();
        memcpy(fenced->name, name, size);
        tow_chain_init(&fenced->node);
        fenced->range = (struct tow_range){hash_of(name), 0, 1};
        tow_ranges_insert(&fences->by_name, &fenced->range);
        fences->count++;
    }
    fences->last_number++;
    fenced->fence = (struct tow_fence){hold ? TOW_FENCE_HELD : fences->last_number, tow_now()};
    tow_chain_remove(&fenced->node);
    if (!hold)
        tow_chain_append(&fences->lifted, &fenced->node);
    return TOW_OK;
}

/* Sets `*obeys` if the name is a loaded Towline agent's. */
static tow_status check_peer(struct tow_peers *peers, const char *name, bool *obeys)
{
    struct tow_peer *peer;
    *obeys = false;
    if (tow_peer_find(peers, name, &peer) != TOW_OK)
        return TOW_OK;
    *obeys = !peer->identity.is_nixl;
    tow_ref_put(&peer->ref);
    if (!*obeys)
        return tow_fail(TOW_ERR_UNSUPPORTED, "\"%s\" is a NIXL agent, which cannot be fenced",
                        name);
    return TOW_OK;
}

static bool has_strangers(const struct tow_registry *registry, bool if_unsure)
{
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (registry->instances.at[id] && tow_backends[id]->nixl.has_strangers &&
            tow_backends[id]->nixl.has_strangers(registry->instances.at[id], if_unsure))
            return true;
    }
    return false;
}

/* NIXL's agents give no name when they connect, so any of them may be the one to fence. Where a
 * backend cannot tell whether one is connected, a name that a Towline initiator has used is taken
 * to be Towline's. */
static tow_status check_strangers(struct tow_fences *fences, struct tow_peers *peers,
                                  const char *name)
{
    struct tow_patience patience = tow_patience_start(GREETING_NS, tow_now());
    while (has_strangers(peers->registry, !has_met(fences, hash_of(name)))) {
        if (tow_patience_spent(&patience, tow_now()))
            return tow_fail(TOW_ERR_UNSUPPORTED,
                            "\"%s\" may be a NIXL agent, which cannot be fenced: no loaded Towline "
                            "agent has that name, and UCX may serve one that gave none",
                            name);
        usleep(1000);
    }
    return TOW_OK;
}

static tow_status await_fence(struct tow_peers *peers, size_t id, const char *name,
                              struct tow_patience *patience)
{
    for (;;) {
        tow_status status = tow_backends[id]->one_sided.await_fence(
            peers->registry->instances.at[id], name, tow_patience_next(patience));
        if (status != TOW_ERR_TIMEOUT || tow_patience_spent(patience, tow_now()))
            return status;
    }
}

static tow_status fence(struct tow_fences *fences, struct tow_peers *peers, const char *name,
                        bool hold)
{
    struct tow_registry *registry = peers->registry;
    pthread_rwlock_wrlock(&registry->table.lock);
    tow_status status = record(fences, name, hold);
    pthread_rwlock_unlock(&registry->table.lock);
    if (status != TOW_OK)
        return status;
    struct tow_patience patience =
        tow_patience_start(peers->services->settings->timeout_ns, tow_now());
    tow_gpu()->settle();
    /* One route that has to wait must not leave the others open. */
    struct tow_fault fault = {0};
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (registry->instances.at[id] && tow_backends[id]->one_sided.fence)
            tow_backends[id]->one_sided.fence(registry->instances.at[id], name);
    }
    for (size_t id = 0; id < tow_backends_end; id++) {
        if (registry->instances.at[id] && tow_backends[id]->one_sided.await_fence)
            tow_fault_keep(&fault, await_fence(peers, id, name, &patience));
    }
    return tow_fault_raise(&fault);
}

tow_status tow_fences_set(struct tow_fences *fences, struct tow_peers *peers, const char *name,
                          bool hold)
{
    bool obeys;
    tow_status status = check_peer(peers, name, &obeys);
    if (status == TOW_OK)
        status = fence(fences, peers, name, hold);
    return status == TOW_OK && !obeys ? check_strangers(fences, peers, name) : status;
}
