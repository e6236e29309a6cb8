/* Making a request: pairing the blocks and checking them. */
#include "requests/request.h"

#include "peers/routing.h"

static void destroy(struct tow_ref *ref)
{
    tow_request *request = TOW_CONTAINER(ref, tow_request, ref);
    tow_users_drop_request(&request->requests->users, request);
    if (request->local)
        tow_ref_put(&request->local->ref);
    tow_ref_put(&request->remote->ref);
    free(request->notification.data);
    free(request->job.op.verdicts);
    free(request->refusal);
    free(request);
}

static tow_status check_indices(const struct tow_side *side, uint32_t count, const char *which)
{
    uint32_t blocks = side->runs->blocks;
    if (!side->picks && count > blocks)
        return tow_fail(TOW_ERR_INVALID, "the %s list has %u blocks, not %u", which, blocks, count);
    unsigned any_bad = 0; /* no early exit, so that this is vectorised */
    for (uint32_t i = 0; side->picks && i < count; i++)
        any_bad |= side->picks[i] >= blocks;
    for (uint32_t i = 0; any_bad && i < count; i++) {
        if (side->picks[i] >= blocks)
            return tow_fail(TOW_ERR_INVALID,
                            "%s index %d, at position %u, is out of range for a list of %u blocks",
                            which, (int)side->picks[i], i, blocks);
    }
    return TOW_OK;
}

static tow_status measure(struct tow_plan *plan)
{
    const struct tow_runs *local = plan->local.runs, *remote = plan->remote.runs;
    bool overflow = false;
    if (local->shortest == local->longest && remote->shortest == remote->longest &&
        local->longest == remote->longest) {
        plan->block_length = local->longest;
        overflow = __builtin_mul_overflow(plan->block_length, plan->blocks, &plan->bytes);
    } else {
        size_t local_run = 0, remote_run = 0;
        for (uint32_t i = 0, alike; i < plan->blocks; i += alike) {
            tow_block here = tow_runs_block(local, tow_side_index(&plan->local, i), &local_run);
            tow_block there = tow_runs_block(remote, tow_side_index(&plan->remote, i), &remote_run);
            if (here.length != there.length)
                return tow_fail(TOW_ERR_MISMATCH,
                                "pair %u has %lu bytes locally and %lu bytes remotely", i,
                                here.length, there.length);
            alike = tow_plan_alike(plan, &(struct tow_walk){local_run, remote_run}, i);
            uint64_t bytes;
            overflow |= __builtin_mul_overflow(here.length, alike, &bytes);
            overflow |= __builtin_add_overflow(plan->bytes, bytes, &plan->bytes);
        }
    }
    if (overflow || plan->bytes > INT64_MAX)
        return tow_fail(TOW_ERR_LIMIT, "the request's total length overflows");
    return TOW_OK;
}

static bool is_read_only(const struct tow_region *region, const void *unused)
{
    return !region->facts.writable;
}

static bool is_unreadable(const struct tow_region *region, const void *unused)
{
    return region->denies & TOW_NO_READ;
}

static tow_status check(tow_request *request)
{
    struct tow_plan *plan = &request->plan;
    struct tow_peer *peer = request->peer;
    tow_status status = check_indices(&plan->local, plan->blocks, "local");
    if (status == TOW_OK)
        status = check_indices(&plan->remote, plan->blocks, "remote");
    if (status == TOW_OK)
        status = measure(plan);
    if (status != TOW_OK)
        return status;
    /* A side with no region has only empty blocks, so nothing has to move. An object is the
     * exception: an empty WRITE creates it, and that needs a local region. */
    if (plan->blocks && !plan->local.region_count && plan->remote.type == TOW_MEM_OBJECT)
        return tow_fail(TOW_ERR_NOT_REGISTERED,
                        "for an empty object, the local block must lie in a registered region");
    if (!plan->local.region_count || !plan->remote.region_count)
        plan->blocks = 0;

    bool writes = request->job.op.direction == TOW_WRITE;
    const struct tow_scope_view *written = (writes ? request->remote : request->local)->scope;
    if (written && !written->writable && plan->blocks)
        return tow_fail(TOW_ERR_DENIED, "\"%.100s\" has shared this memory only to be read",
                        written->peer->identity.name);
    const struct tow_region *region = written && !written->has_read_only
                                          ? NULL
                                          : tow_side_find(writes ? &plan->remote : &plan->local,
                                                          plan->blocks, is_read_only, NULL);
    if (region && tow_is_storage(region->type))
        return tow_fail(TOW_ERR_DENIED, "device %lu (%s) is read-only", region->device,
                        region->name ? region->name : "a descriptor");
    if (region)
        return tow_fail(TOW_ERR_DENIED, "the %s region at %#lx is %s", writes ? "remote" : "local",
                        region->range.start,
                        writes && is_unreadable(region, NULL) ? "closed to peers" : "read-only");
    const struct tow_scope_view *scope = request->remote->scope;
    if (!writes && peer->table->remote && !scope &&
        (region = tow_side_find(&plan->remote, plan->blocks, is_unreadable, NULL)))
        return tow_fail(TOW_ERR_DENIED, "peers may not read the remote region at %#lx",
                        region->range.start);

    const struct tow_backend *keeper =
        tow_is_storage(plan->remote.type) && plan->remote.region_count
            ? tow_backends[plan->remote.regions[0]->keeper]
            : NULL;
    if (keeper && keeper->storage.vet &&
        (status = keeper->storage.vet(plan, request->job.op.direction)) != TOW_OK)
        return status;

    request->suiting =
        tow_routes_suiting(peer, plan, scope ? scope->suiting[plan->remote.type] : 0);
    for (int i = 0; request->direct && tow_routes[i]; i++)
        request->suiting &= ~((uint32_t)!tow_routes[i]->direct << i);
    tow_peer_lock(peer);
    status = tow_prepared_check_open(request->remote);
    if (status == TOW_OK && !(request->suiting & peer->usable))
        status = tow_request_fail_routes(request);
    tow_peer_unlock(peer);
    return status;
}

static struct tow_side make_side(const tow_prepared *prepared, const uint32_t *indices,
                                 size_t count, uint32_t *storage)
{
    struct tow_side side = tow_binding_side(&prepared->binding, prepared->type);
    if (indices)
        side.picks = memcpy(storage, indices, count * sizeof(*indices));
    return side;
}

static bool is_on_disk(tow_memory type)
{
    return type == TOW_MEM_FILE || type == TOW_MEM_BLOCK;
}

static tow_status check_arguments(tow_direction direction, const tow_prepared *local,
                                  const tow_prepared *remote, size_t count, unsigned flags)
{
    if (direction != TOW_READ && direction != TOW_WRITE)
        return tow_fail(TOW_ERR_INVALID, "%d is neither TOW_READ nor TOW_WRITE", (int)direction);
    if (flags & ~(unsigned)(TOW_REQUEST_NO_MERGE | TOW_REQUEST_DURABLE | TOW_REQUEST_DIRECT |
                            TOW_REQUEST_DEFER_FAILURE))
        return tow_fail(TOW_ERR_INVALID, "unknown request flags %#x", flags);
    if ((flags & TOW_REQUEST_DURABLE) && !tow_is_storage(remote->type))
        return tow_fail(TOW_ERR_INVALID, "only a request to storage can be durable");
    if ((flags & TOW_REQUEST_DIRECT) && !is_on_disk(remote->type))
        return tow_fail(TOW_ERR_INVALID, "only a request to a file or block device can be direct");
    if (tow_is_storage(local->type))
        return tow_fail(TOW_ERR_INVALID, "storage must be the remote side of a request");
    if (count > TOW_BLOCKS_MAX)
        return tow_fail(TOW_ERR_LIMIT, "a request holds at most %u blocks", TOW_BLOCKS_MAX);
    if (local->requests != remote->requests)
        return tow_fail(TOW_ERR_INVALID, "the two lists were prepared by different agents");
    if (remote->cached)
        return tow_fail(TOW_ERR_INVALID, "unregistered memory can only be the local side");
    if (local->peer->table->remote)
        return tow_fail(TOW_ERR_INVALID, "the local list was prepared for peer \"%s\"",
                        local->peer->identity.name);
    if (tow_lifetime_inherited(local->peer->lifetime))
        return tow_lifetime_fail(local->peer->lifetime);
    return TOW_OK;
}

tow_status tow_request_select(tow_direction direction, tow_prepared *local,
                              const uint32_t *local_indices, tow_prepared *remote,
                              const uint32_t *remote_indices, size_t count, unsigned flags,
                              tow_request **out)
{
    if (!local || !remote || !out)
        return tow_fail_null();
    tow_status status = check_arguments(direction, local, remote, count, flags);
    if (status != TOW_OK)
        return status;
    size_t local_count = local_indices ? count : 0, remote_count = remote_indices ? count : 0;
    tow_request *request =
        malloc(sizeof(*request) + (local_count + remote_count) * sizeof(uint32_t));
    if (!request)
        return tow_fail_memory();
    memset(request, 0, sizeof(*request));
    tow_ref_init(&request->ref, destroy);
    tow_ref_get(&local->ref);
    tow_ref_get(&remote->ref);
    request->local = local;
    request->remote = remote;
    request->requests = remote->requests;
    request->peer = remote->peer;
    request->plan = (struct tow_plan){
        .local = make_side(local, local_indices, count, request->indices),
        .remote = make_side(remote, remote_indices, count, request->indices + local_count),
        .blocks = (uint32_t)count,
        .merge = !(flags & TOW_REQUEST_NO_MERGE),
        .key = tow_prepared_key(remote)};
    request->direct = local->type == TOW_MEM_CUDA && is_on_disk(remote->type) &&
                      ((flags & TOW_REQUEST_DIRECT) || remote->requests->settings->direct_storage);
    request->pairs = (uint32_t)count;
    request->defers = flags & TOW_REQUEST_DEFER_FAILURE;
    request->job.is_request = true;
    request->job.owner = &request->ref;
    request->job.op.direction = direction;
    request->job.op.durable = direction == TOW_WRITE && (flags & TOW_REQUEST_DURABLE);
    request->job.op.complete = tow_request_op_done;
    request->route = TOW_NO_ROUTE;
    atomic_init(&request->status, TOW_ERR_NOT_POSTED);

    status = check(request);
    if (status == TOW_OK)
        *out = request;
    else
        tow_ref_put(&request->ref);
    return status;
}
