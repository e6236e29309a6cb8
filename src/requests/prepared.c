#include "requests/prepared.h"

#include "lists/list.h"
#include "peers/routing.h"

static void destroy_prepared(struct tow_ref *ref)
{
    tow_prepared *prepared = TOW_CONTAINER(ref, tow_prepared, ref);
    tow_binding_release(&prepared->binding);
    if (prepared->cached)
        tow_cache_released(prepared->requests->cache);
    if (prepared->scope)
        tow_ref_put(&prepared->scope->ref);
    tow_ref_put(&prepared->peer->ref);
    free(prepared);
}

static bool is_uncached(const struct tow_region *region, const void *unused)
{
    return region->facts.uncached;
}

/* The domain that gains from pinning the local side of requests with `remote`, or else 0. */
static uint8_t domain_for(tow_memory type, const tow_prepared *remote)
{
    struct tow_peer *peer = remote->peer;
    struct tow_plan plan = {.local.type = type,
                            .remote = tow_binding_side(&remote->binding, remote->type),
                            .blocks = remote->binding.runs->blocks};
    if (tow_is_storage(remote->type) &&
        !tow_side_find(&plan.remote, plan.blocks, is_uncached, NULL))
        return 0;
    uint32_t routes = tow_routes_suiting(peer, &plan, 0);
    tow_peer_lock(peer);
    routes &= peer->usable;
    tow_peer_unlock(peer);
    const struct tow_backend *backend = routes ? tow_routes[__builtin_ctz(routes)]->backend : NULL;
    return backend && backend->domain.pin ? backend->id : 0;
}

tow_status tow_prepared_create(struct tow_requests *requests, struct tow_peer *peer,
                               const tow_list *list, const tow_prepared *remote, tow_prepared **out)
{
    tow_prepared *prepared = calloc(1, sizeof(*prepared));
    if (!prepared)
        return tow_fail_memory();
    prepared->revivals = peer->revivals;
    struct tow_runs *runs = tow_list_snapshot(list);
    prepared->cached = remote;
    tow_status status = remote ? tow_bind_cached(requests->cache, domain_for(list->type, remote),
                                                 list->type, runs, &prepared->binding)
                               : tow_bind(peer->table, list->type, runs, &prepared->binding);
    tow_ref_put(&runs->ref);
    if (status != TOW_OK) {
        free(prepared);
        return tow_fail(status, "%s \"%.100s\": %s", peer->table->remote ? "peer" : "agent",
                        peer->identity.name, tow_last_error());
    }
    tow_ref_init(&prepared->ref, destroy_prepared);
    tow_ref_get(&peer->ref);
    prepared->requests = requests;
    prepared->peer = peer;
    prepared->type = list->type;
    *out = prepared;
    return TOW_OK;
}

tow_status tow_scope_view_survey(struct tow_scope_view *view)
{
    if (!(view->bounds = reallocarray(NULL, view->regions.count + 1, sizeof(*view->bounds))))
        return tow_fail_memory();
    view->suiting[TOW_MEM_HOST] = view->suiting[TOW_MEM_CUDA] = UINT32_MAX;
    for (size_t i = 0; i < view->regions.count; i++) {
        const struct tow_region *region = view->regions.at[i];
        view->bounds[i] = (struct tow_area_bounds){tow_region_block(region), region->type};
        view->suiting[region->type] =
            tow_routes_reaching(view->peer, region, view->suiting[region->type]);
        view->has_read_only |= !region->facts.writable;
    }
    return TOW_OK;
}

tow_status tow_prepared_of_rows(struct tow_requests *requests, struct tow_scope_view *scope,
                                tow_memory type, const tow_rows *rows, size_t count,
                                tow_prepared **out)
{
    if (type != TOW_MEM_HOST && type != TOW_MEM_CUDA)
        return tow_fail(TOW_ERR_INVALID, "a scope has only host and GPU memory");
    tow_prepared *prepared = malloc(sizeof(*prepared));
    if (!prepared)
        return tow_fail_memory();
    *prepared = (tow_prepared){.requests = requests,
                               .peer = scope->peer,
                               .revivals = scope->revivals,
                               .type = type,
                               .scope = scope};
    tow_status status =
        tow_bind_rows(&scope->regions, scope->bounds, type, rows, count, &prepared->binding);
    if (status != TOW_OK) {
        free(prepared);
        return status;
    }
    tow_ref_init(&prepared->ref, destroy_prepared);
    tow_ref_get(&scope->peer->ref);
    tow_ref_get(&scope->ref);
    *out = prepared;
    return TOW_OK;
}

tow_status tow_prepare_unregistered(const tow_list *list, const tow_prepared *remote,
                                    tow_prepared **prepared)
{
    if (!list || !remote || !prepared)
        return tow_fail_null();
    tow_status status = tow_lifetime_enter(remote->peer->lifetime);
    if (status != TOW_OK)
        return status;
    status = tow_prepared_create(remote->requests, remote->requests->peers->self, list,
                                 tow_is_storage(list->type) ? NULL : remote, prepared);
    tow_lifetime_leave(remote->peer->lifetime);
    return status;
}

/* Appends to `slice` the blocks of `whole` from `index` on that lie in one run, and returns how
 * many those are; or 0 if memory has run out. `places` maps each region of `whole` to its place in
 * `slice`, plus one. */
static uint32_t take_run(struct tow_binding *slice, const struct tow_binding *whole, size_t run,
                         uint32_t index, uint32_t most, uint32_t step, uint32_t *places)
{
    struct tow_run part = whole->runs->at[run];
    uint32_t region = whole->region_of ? whole->region_of[run] : 0;
    part.address = tow_run_block(&part, index).address;
    part.count = (uint32_t)tow_min(most, (part.first + part.count - 1 - index) / step + 1);
    part.stride = part.count > 1 ? part.stride * step : 0;
    if (tow_runs_reserve(slice->runs, 1, 0) != TOW_OK)
        return 0;
    if (whole->regions.count && !places[region]) {
        if (!tow_regions_push(&slice->regions, whole->regions.at[region]))
            return 0;
        tow_ref_get(&whole->regions.at[region]->ref);
        places[region] = (uint32_t)slice->regions.count;
    }
    slice->region_of[slice->runs->count] = places[region] - (places[region] != 0);
    tow_runs_append(slice->runs, part);
    return part.count;
}

static bool cut(struct tow_binding *slice, const struct tow_binding *whole, uint32_t first,
                uint32_t count, uint32_t step)
{
    slice->region_of = reallocarray(NULL, tow_min(count, whole->runs->count) + 1, sizeof(uint32_t));
    uint32_t *places = calloc(whole->regions.count + 1, sizeof(*places));
    bool room = slice->region_of && places;
    size_t run = 0;
    for (uint32_t done = 0, taken; room && done < count; done += taken) {
        uint32_t index = first + done * step;
        run = tow_runs_find(whole->runs, index, run);
        room = (taken = take_run(slice, whole, run, index, count - done, step, places));
    }
    free(places);
    if (slice->regions.count == 1) {
        free(slice->region_of);
        slice->region_of = NULL;
    }
    return room;
}

tow_status tow_prepared_slice(const tow_prepared *prepared, size_t first, size_t count, size_t step,
                              tow_prepared **out)
{
    if (!prepared || !out)
        return tow_fail_null();
    if (tow_lifetime_inherited(prepared->peer->lifetime))
        return tow_lifetime_fail(prepared->peer->lifetime);
    uint32_t blocks = prepared->binding.runs->blocks;
    if (!step || (count && (first >= blocks || count - 1 > (blocks - 1 - first) / step)))
        return tow_fail(TOW_ERR_INVALID,
                        "a list of %u blocks does not have %zu from index %zu in steps of %zu",
                        blocks, count, first, step);
    tow_prepared *slice = malloc(sizeof(*slice));
    struct tow_runs *runs = slice ? tow_runs_create() : NULL;
    if (!runs) {
        free(slice);
        return tow_fail_memory();
    }
    *slice = (tow_prepared){.requests = prepared->requests,
                            .peer = prepared->peer,
                            .revivals = prepared->revivals,
                            .type = prepared->type,
                            .cached = prepared->cached,
                            .binding.runs = runs,
                            .scope = prepared->scope};
    tow_ref_init(&slice->ref, destroy_prepared);
    tow_ref_get(&slice->peer->ref);
    if (slice->scope)
        tow_ref_get(&slice->scope->ref);
    if (!cut(&slice->binding, &prepared->binding, (uint32_t)first, (uint32_t)count,
             (uint32_t)tow_min(step, blocks))) {
        tow_ref_put(&slice->ref);
        return tow_fail_memory();
    }
    *out = slice;
    return TOW_OK;
}

tow_status tow_prepared_regions(const tow_prepared *prepared, tow_list **out)
{
    if (!prepared || !out)
        return tow_fail_null();
    const struct tow_regions *regions = &prepared->binding.regions;
    tow_list *list = NULL;
    tow_status status = tow_list_create(prepared->type, &list);
    for (size_t i = 0; status == TOW_OK && i < regions->count; i++) {
        tow_block block = tow_region_block(regions->at[i]);
        status = tow_list_add_blocks(list, &block, 1);
    }
    if (status == TOW_OK)
        *out = list;
    else
        tow_list_destroy(list);
    return status;
}

tow_status tow_prepared_check_open(const tow_prepared *prepared)
{
    const struct tow_peer *peer = prepared->peer;
    if (peer->schedule.retired || prepared->revivals == peer->revivals)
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
    if (prepared && !tow_lifetime_inherited(prepared->peer->lifetime))
        tow_ref_put(&prepared->ref);
}
