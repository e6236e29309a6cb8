#include "core/list.h"

#include "towline/peer.h"

#include <stdlib.h>

struct tow_list {
    pthread_mutex_t lock;
    tow_memory type;
    struct tow_runs *runs; /* shared with prepared lists, so copied before a change */
};

static void no_destructor(struct tow_ref *ref)
{
}

/* Never changed, since it always counts as shared. */
static struct tow_runs no_runs = {
    .ref = {1, no_destructor}, .low = UINT64_MAX, .shortest = UINT64_MAX};

static void lock(const tow_list *list)
{
    pthread_mutex_lock((pthread_mutex_t *)&list->lock);
}

static void unlock(const tow_list *list)
{
    pthread_mutex_unlock((pthread_mutex_t *)&list->lock);
}

static struct tow_runs *empty_runs(void)
{
    tow_ref_get(&no_runs.ref);
    return &no_runs;
}

tow_status tow_list_create(tow_memory type, tow_list **out)
{
    if (!out)
        return tow_fail_null();
    if ((unsigned)type >= TOW_MEMORY_TYPES)
        return tow_fail(TOW_ERR_INVALID, "%d is not a memory type", (int)type);
    tow_list *list = calloc(1, sizeof(*list));
    if (!list)
        return tow_fail_memory();
    pthread_mutex_init(&list->lock, NULL);
    list->type = type;
    list->runs = empty_runs();
    *out = list;
    return TOW_OK;
}

void tow_list_destroy(tow_list *list)
{
    if (!list)
        return;
    tow_ref_put(&list->runs->ref);
    pthread_mutex_destroy(&list->lock);
    free(list);
}

static tow_status make_room(tow_list *list, size_t runs, uint64_t blocks)
{
    if (list->runs->ref.count > 1) {
        struct tow_runs *own = tow_runs_clone(list->runs);
        if (!own)
            return tow_fail_memory();
        tow_ref_put(&list->runs->ref);
        list->runs = own;
    }
    return tow_runs_reserve(list->runs, runs, blocks);
}

tow_status tow_list_add(tow_list *list, uint64_t address, uint64_t length, uint64_t device)
{
    return tow_list_add_blocks(list, &(tow_block){address, length, device}, 1);
}

tow_status tow_list_add_blocks(tow_list *list, const tow_block *blocks, size_t count)
{
    if (!list || (!blocks && count))
        return tow_fail_null();
    lock(list);
    tow_status status = make_room(list, 0, count);
    if (status == TOW_OK)
        status = tow_runs_add(list->runs, blocks, count);
    unlock(list);
    return status;
}

tow_status tow_list_add_stride(tow_list *list, uint64_t address, uint64_t length, uint64_t device,
                               uint64_t stride, uint64_t count)
{
    if (!list)
        return tow_fail_null();
    if (count == 0)
        return TOW_OK;
    uint64_t last;
    if (__builtin_mul_overflow(stride, count - 1, &last) ||
        __builtin_add_overflow(address, last, &last))
        return tow_fail(TOW_ERR_INVALID, "%lu blocks, %lu bytes apart from %#lx, overflow", count,
                        stride, address);
    lock(list);
    tow_status status = make_room(list, 1, count);
    if (status == TOW_OK)
        tow_runs_append(list->runs,
                        (struct tow_run){address, length, stride, device, 0, (uint32_t)count});
    unlock(list);
    return status;
}

void tow_list_clear(tow_list *list)
{
    if (!list)
        return;
    lock(list);
    tow_ref_put(&list->runs->ref);
    list->runs = empty_runs();
    unlock(list);
}

tow_memory tow_list_type(const tow_list *list)
{
    return list ? list->type : TOW_MEM_HOST;
}

size_t tow_list_count(const tow_list *list)
{
    if (!list)
        return 0;
    lock(list);
    size_t count = list->runs->blocks;
    unlock(list);
    return count;
}

tow_status tow_list_get(const tow_list *list, size_t first, size_t count, tow_block *blocks)
{
    if (!list || (!blocks && count))
        return tow_fail_null();
    tow_status status = TOW_OK;
    lock(list);
    size_t total = list->runs->blocks, hint = 0;
    if (first > total || count > total - first)
        status = tow_fail(TOW_ERR_INVALID, "index %zu is out of range for a list of %zu blocks",
                          (size_t)tow_max(first, total), total);
    for (size_t i = 0; status == TOW_OK && i < count; i++)
        blocks[i] = tow_runs_block(list->runs, (uint32_t)(first + i), &hint);
    unlock(list);
    return status;
}

struct tow_runs *tow_list_snapshot(const tow_list *list)
{
    lock(list);
    struct tow_runs *runs = list->runs;
    tow_ref_get(&runs->ref);
    unlock(list);
    return runs;
}

static void destroy_prepared(struct tow_ref *ref)
{
    tow_prepared *prepared = TOW_CONTAINER(ref, tow_prepared, ref);
    tow_binding_release(&prepared->binding);
    tow_ref_put(&prepared->peer->ref);
    free(prepared);
}

static tow_status prepare(struct tow_peer *peer, const tow_list *list, tow_prepared **out)
{
    tow_prepared *prepared = calloc(1, sizeof(*prepared));
    if (!prepared)
        return tow_fail_memory();
    prepared->life = peer->life;
    struct tow_runs *runs = tow_list_snapshot(list);
    tow_status status = tow_bind(peer->table, list->type, runs, &prepared->binding);
    tow_ref_put(&runs->ref);
    if (status != TOW_OK) {
        free(prepared);
        return tow_fail(status, "%s \"%.100s\": %s", peer->table->remote ? "peer" : "agent",
                        peer->identity.name, tow_last_error());
    }
    tow_ref_init(&prepared->ref, destroy_prepared);
    tow_ref_get(&peer->ref);
    prepared->peer = peer;
    prepared->type = list->type;
    *out = prepared;
    return TOW_OK;
}

/* With a NULL list this only looks for the peer. */
static tow_status find_and_prepare(tow_agent *agent, const char *name, const tow_list *list,
                                   tow_prepared **prepared)
{
    tow_status status = tow_agent_enter(agent);
    if (status != TOW_OK)
        return status;
    struct tow_peer *peer;
    status = tow_peer_find(agent, name, &peer);
    if (status == TOW_OK) {
        status = list ? prepare(peer, list, prepared) : TOW_OK;
        tow_ref_put(&peer->ref);
    }
    tow_agent_leave(agent);
    return status;
}

tow_status tow_prepare(tow_agent *agent, const char *peer, const tow_list *list,
                       tow_prepared **prepared)
{
    if (!agent || !list || !prepared)
        return tow_fail_null();
    return find_and_prepare(agent, peer, list, prepared);
}

tow_status tow_peer_check(tow_agent *agent, const char *peer, const tow_list *list)
{
    if (!agent)
        return tow_fail_null();
    tow_prepared *prepared = NULL;
    tow_status status = find_and_prepare(agent, peer, list, &prepared);
    tow_prepared_release(prepared);
    return status;
}

tow_status tow_prepared_check_open(const tow_prepared *prepared)
{
    const struct tow_peer *peer = prepared->peer;
    if (peer->retired || prepared->life == peer->life)
        return tow_peer_check_open(peer);
    return tow_fail(TOW_ERR_NOT_FOUND, "peer \"%s\" was invalidated after this list was prepared",
                    peer->identity.name);
}

size_t tow_prepared_count(const tow_prepared *prepared)
{
    return prepared ? prepared->binding.runs->blocks : 0;
}

void tow_prepared_release(tow_prepared *prepared)
{
    if (prepared && !tow_agent_inherited(prepared->peer->agent))
        tow_ref_put(&prepared->ref);
}
