#include "mooncake/targets.h"

#include "base/error.h"

#include <search.h>

#define IDLE_NS (600000 * TOW_MS)

/* All of it is under the targets' lock. It stays while it has an inventory or a user. */
struct target {
    const char *address; /* the key of the tree; the text follows the struct */
    struct mc_inventory *inventory;
    uint64_t doubted_at; /* an inventory that is older than this is not handed out */
    struct tow_chain node;
    uint64_t used_at;
    size_t users;
    bool fetching;
    uint64_t failures;      /* of fetches, ever */
    uint64_t failure_began; /* when the last of those was asked for */
    struct tow_fault failure;
};

static int compare_targets(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void destroy_inventory(struct tow_ref *ref)
{
    free(TOW_CONTAINER(ref, struct mc_inventory, ref));
}

static void free_target(void *node)
{
    struct target *target = node;
    if (target->inventory)
        tow_ref_put(&target->inventory->ref);
    free(target);
}

void mc_targets_init(struct mc_targets *targets, tow_agent *agent, tow_discovery *discovery)
{
    *targets = (struct mc_targets){agent, discovery, PTHREAD_MUTEX_INITIALIZER,
                                   PTHREAD_COND_INITIALIZER, .idle_ns = IDLE_NS};
    tow_chain_init(&targets->by_use);
}

void mc_targets_free(struct mc_targets *targets)
{
    tdestroy(targets->tree, free_target);
}

static void add_estates(struct mc_inventory *inventory, const tow_list *regions)
{
    tow_block block;
    for (size_t i = 0, count = tow_list_count(regions); i < count; i++) {
        tow_list_get(regions, i, 1, &block);
        inventory->estates[inventory->count++] =
            (struct mc_estate){block.address, block.length, block.device, tow_list_type(regions)};
    }
}

static int compare_addresses(const void *left, const void *right)
{
    const struct mc_estate *one = left, *other = right;
    return tow_compare({one->address, other->address});
}

static tow_status fetch(const struct mc_targets *targets, const char *address, uint64_t now,
                        struct mc_inventory **out)
{
    char peer[TOW_NAME_MAX + 1];
    tow_list *host = NULL, *gpu = NULL;
    tow_status status = tow_discovery_load(targets->discovery, address, peer);
    if (status == TOW_OK)
        status = tow_peer_regions(targets->agent, peer, TOW_MEM_HOST, &host);
    if (status == TOW_OK)
        status = tow_peer_regions(targets->agent, peer, TOW_MEM_CUDA, &gpu);
    size_t size = (tow_list_count(host) + tow_list_count(gpu)) * sizeof(struct mc_estate);
    struct mc_inventory *inventory = status == TOW_OK ? calloc(1, sizeof(*inventory) + size) : NULL;
    if (inventory) {
        tow_ref_init(&inventory->ref, destroy_inventory);
        tow_text_copy(inventory->peer, sizeof(inventory->peer), peer);
        inventory->asked_at = now;
        add_estates(inventory, host);
        add_estates(inventory, gpu);
        inventory->first_address = inventory->count ? inventory->estates[0].address : 0;
        qsort(inventory->estates, inventory->count, sizeof(struct mc_estate), compare_addresses);
    }
    tow_list_destroy(host);
    tow_list_destroy(gpu);
    *out = inventory;
    return status == TOW_OK && !inventory ? tow_fail_memory() : status;
}

/* Fetches, outside the lock. An engine that has gone from the address is forgotten. */
static void refresh(struct mc_targets *targets, struct target *target)
{
    struct mc_inventory *old = target->inventory, *fresh;
    uint64_t now = tow_now();
    target->fetching = true;
    targets->fetch_count++;
    pthread_mutex_unlock(&targets->lock);
    struct tow_fault fault = tow_fault_of(fetch(targets, target->address, now, &fresh));
    bool gone =
        old && (fresh ? strcmp(old->peer, fresh->peer) != 0 : fault.status == TOW_ERR_PEER_LOST);
    if (gone)
        tow_peer_invalidate(targets->agent, old->peer);
    pthread_mutex_lock(&targets->lock);
    if (fresh || gone)
        target->inventory = fresh;
    if (old && (fresh || gone))
        tow_ref_put(&old->ref);
    if (!fresh) {
        target->failure = fault;
        target->failure_began = now;
        target->failures++;
    }
    target->fetching = false;
    targets->fetch_count--;
    pthread_cond_broadcast(&targets->fetched);
}

/* Shares the failure of a fetch that began after this call did. One that was already running may
 * have been refused before the target came up, so that is shared only if it timed out. */
static tow_status await_inventory(struct mc_targets *targets, struct target *target, uint64_t since)
{
    uint64_t failures = target->failures, began = 0;
    since = tow_max(since, target->doubted_at);
    while (!target->inventory || target->inventory->asked_at < since) {
        began = began ? began : tow_now();
        if (target->failures != failures &&
            (target->failure_began >= began || target->failure.status == TOW_ERR_TIMEOUT))
            return tow_fault_raise(&target->failure);
        if (target->fetching)
            pthread_cond_wait(&targets->fetched, &targets->lock);
        else
            refresh(targets, target);
    }
    return TOW_OK;
}

static struct target *find(const struct mc_targets *targets, const char *address)
{
    struct target **found = tfind(&address, &targets->tree, compare_targets);
    return found ? *found : NULL;
}

static void forget(struct mc_targets *targets, struct target *target)
{
    tdelete(target, &targets->tree, compare_targets);
    tow_chain_remove(&target->node);
    free_target(target);
}

/* Whether the same engine is a target under another spelling too. */
static bool has_alias(struct mc_targets *targets, const struct target *target)
{
    tow_chain_each (node, &targets->by_use) {
        const struct target *other = TOW_CONTAINER(node, struct target, node);
        if (other != target && other->inventory &&
            strcmp(other->inventory->peer, target->inventory->peer) == 0)
            return true;
    }
    return false;
}

/* An engine that restarts takes another port, so nobody asks for its old address again. Nothing is
 * forgotten during a fetch, which may be loading the same engine under another spelling. */
static void forget_idle(struct mc_targets *targets)
{
    uint64_t now = tow_now();
    tow_chain_each (node, &targets->by_use) {
        struct target *target = TOW_CONTAINER(node, struct target, node);
        if (targets->fetch_count || now - target->used_at < targets->idle_ns)
            return;
        if (target->users || target->inventory->ref.count > 1)
            continue;
        if (!has_alias(targets, target))
            tow_peer_invalidate(targets->agent, target->inventory->peer);
        forget(targets, target);
    }
}

static struct target *add(struct mc_targets *targets, const char *address)
{
    forget_idle(targets);
    size_t size = strlen(address) + 1;
    struct target *target = calloc(1, sizeof(*target) + size);
    if (!target)
        return NULL;
    target->address = memcpy(target + 1, address, size);
    tow_chain_init(&target->node);
    if (tsearch(target, &targets->tree, compare_targets))
        return target;
    free(target);
    return NULL;
}

tow_status mc_targets_inventory(struct mc_targets *targets, const char *address, uint64_t since,
                                struct mc_inventory **inventory)
{
    pthread_mutex_lock(&targets->lock);
    struct target *target = find(targets, address);
    if (!target && !(target = add(targets, address))) {
        pthread_mutex_unlock(&targets->lock);
        return tow_fail_memory();
    }
    target->users++;
    target->used_at = tow_now();
    tow_chain_move(&targets->by_use, &target->node);
    tow_status status = await_inventory(targets, target, since);
    if (status == TOW_OK)
        tow_ref_get(&(*inventory = target->inventory)->ref);
    if (--target->users == 0 && !target->inventory)
        forget(targets, target);
    pthread_mutex_unlock(&targets->lock);
    return status;
}

void mc_targets_doubt(struct mc_targets *targets, const char *address)
{
    pthread_mutex_lock(&targets->lock);
    struct target *target = find(targets, address);
    if (target)
        target->doubted_at = tow_now();
    pthread_mutex_unlock(&targets->lock);
}

const struct mc_estate *mc_inventory_find(const struct mc_inventory *inventory, uint64_t address,
                                          uint64_t length)
{
    const struct mc_estate *estate = bsearch(&(struct mc_estate){address, 1}, inventory->estates,
                                             inventory->count, sizeof(*estate), mc_estate_compare);
    return estate && mc_estate_holds(estate, address, length) ? estate : NULL;
}
