#include "engines/rma/grants.h"

#include "engines/rma/index.h"

enum {
    PRUNE_SLACK = 256
};

static struct tow_rma_grant *grant_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_rma_grant, node);
}

void tow_rma_grants_init(struct tow_rma_grants *grants, const struct tow_rma_opener *opener)
{
    *grants = (struct tow_rma_grants){.opener = opener, .prune_at = PRUNE_SLACK};
    tow_chain_init(&grants->others);
    tow_chain_init(&grants->asked);
}

static void drop(struct tow_rma_grants *grants, struct tow_rma_grant *grant)
{
    tow_ranges_remove(&grants->index, &grant->by_region);
    tow_chain_remove(&grant->node);
    if (grant->is_open)
        grants->opener->close(grants, grant->handle);
    tow_ref_put(&grant->region->ref);
    free(grant->key);
    free(grant);
    grants->last = NULL;
    grants->count--;
}

/* No request uses a region that only its grant holds. */
static void prune(struct tow_rma_grants *grants)
{
    tow_chain_each (at, &grants->others) {
        if (grant_of(at)->region->ref.count == 1)
            drop(grants, grant_of(at));
    }
    grants->prune_at = 2 * grants->count + PRUNE_SLACK;
}

static tow_status add(struct tow_rma_grants *grants, const struct tow_region *region)
{
    if (grants->count >= grants->prune_at)
        prune(grants);
    struct tow_rma_grant *grant = calloc(1, sizeof(*grant));
    if (!grant)
        return tow_fail_memory();
    grant->region = (struct tow_region *)region;
    tow_ref_get(&grant->region->ref);
    tow_index_insert(&grants->index, &grant->by_region, (uintptr_t)region);
    tow_chain_append(&grants->others, &grant->node);
    grants->count++;
    grants->last = grant;
    return TOW_OK;
}

tow_status tow_rma_grants_find(struct tow_rma_grants *grants, const struct tow_region *region,
                               struct tow_rma_grant **grant)
{
    tow_status status = TOW_OK;
    if (!grants->last || grants->last->region != region) {
        struct tow_range *node = tow_index_find(&grants->index, (uintptr_t)region);
        if (node)
            grants->last = TOW_CONTAINER(node, struct tow_rma_grant, by_region);
        else
            status = add(grants, region);
    }
    *grant = grants->last;
    return status;
}

tow_status tow_rma_grants_open(struct tow_rma_grants *grants, struct tow_rma_grant *grant)
{
    tow_status status =
        grant->is_open ? TOW_OK : grants->opener->open(grants, grant, &grant->handle);
    grant->is_open = status == TOW_OK;
    return status;
}

static tow_status fence_off(struct tow_op *op, struct tow_fence fence)
{
    op->fence = fence;
    return tow_fail_fenced();
}

static bool serves(const struct tow_rma_grant *grant, const struct tow_op *op)
{
    return grant->lease == TOW_RMA_LEASED &&
           (!(grant->verdict & TOW_RMA_MOVABLE) || (op->stamp && grant->ask >= op->stamp));
}

/* A held fence grants no lease, so nothing announces its release. Its refusal therefore applies
 * only to the ops that were waiting when the refused ASK went out. A later op asks again. */
tow_status tow_rma_grants_check(const struct tow_rma_grants *grants,
                                const struct tow_rma_grant *grant, const struct tow_region *region,
                                struct tow_op *op)
{
    if (grant->lease == TOW_RMA_REFUSED)
        return tow_fail(TOW_ERR_NOT_REGISTERED, "the peer has deregistered the region at %#lx",
                        region->range.start);
    if (serves(grant, op))
        return tow_fence_stops(grants->fence.number, op->after_fence) ? fence_off(op, grants->fence)
                                                                      : TOW_OK;
    if (!op->stamp)
        op->stamp = grants->asks + 1;
    return op->stamp <= grants->refused_ask ? fence_off(op, grants->refusing) : TOW_PENDING;
}

void tow_rma_grants_ask(struct tow_rma_grants *grants, const struct tow_op *op,
                        struct tow_rma_ask *ask)
{
    uint64_t end = tow_min(op->plan->blocks, op->cursor.block + 4 * (uint64_t)TOW_RMA_ASK_MAX);
    struct tow_walk walk = {0};
    for (uint32_t pair = op->cursor.block; pair < end && ask->count < TOW_RMA_ASK_MAX; pair++) {
        struct tow_piece piece = tow_plan_pair(op->plan, &walk, pair);
        struct tow_rma_grant *grant;
        if (!piece.length || tow_rma_grants_find(grants, piece.region, &grant) != TOW_OK ||
            grant->is_asked || grant->lease == TOW_RMA_REFUSED || serves(grant, op))
            continue;
        grant->is_asked = true;
        tow_chain_move(&grants->asked, &grant->node);
        ask->serials[ask->count++] = piece.region->serial;
    }
}

/* A region's key never changes. If there is no memory to keep it, the grant has none. */
static void keep_key(struct tow_rma_grant *grant, struct tow_reader key)
{
    if (grant->key || !key.size || !(grant->key = malloc(key.size)))
        return;
    grant->key_size = key.size;
    memcpy(grant->key, key.data, key.size);
}

void tow_rma_grants_answer(struct tow_rma_grants *grants, uint64_t fence_number,
                           struct tow_reader payload)
{
    bool is_held = fence_number == TOW_FENCE_HELD;
    *(is_held ? &grants->refusing : &grants->fence) =
        tow_fence_heard(fence_number, tow_get_u64(&payload));
    if (is_held)
        grants->refused_ask = grants->asks;
    tow_chain_each (at, &grants->asked)
        grant_of(at)->verdict = tow_get_u8(&payload);
    tow_chain_each (at, &grants->asked) {
        struct tow_rma_grant *grant = grant_of(at);
        keep_key(grant, tow_get_part(&payload, tow_get_u32(&payload)));
        grant->ask = grants->asks;
        grant->is_asked = false;
        grant->lease = is_held                         ? TOW_RMA_UNASKED
                       : grant->verdict & TOW_RMA_LENT ? TOW_RMA_LEASED
                                                       : TOW_RMA_REFUSED;
        tow_chain_move(&grants->others, at);
    }
}

void tow_rma_grants_clear(struct tow_rma_grants *grants)
{
    tow_chain_each (at, &grants->asked)
        drop(grants, grant_of(at));
    tow_chain_each (at, &grants->others)
        drop(grants, grant_of(at));
}
