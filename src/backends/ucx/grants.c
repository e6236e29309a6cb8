#include "backends/ucx/grants.h"

#include "backends/ucx/index.h"
#include "backends/ucx/protocol.h"
#include "backends/ucx/ucx.h"

#include <stdlib.h>

enum {
    PRUNE_SLACK = 256
};

static struct tow_ucx_grant *grant_of(struct tow_chain *node)
{
    return TOW_CONTAINER(node, struct tow_ucx_grant, node);
}

void tow_ucx_grants_init(struct tow_ucx_grants *grants)
{
    *grants = (struct tow_ucx_grants){.prune_at = PRUNE_SLACK};
    tow_chain_init(&grants->all);
    tow_chain_init(&grants->asked);
}

static void drop(struct tow_ucx_grants *grants, struct tow_ucx_grant *grant)
{
    tow_ranges_remove(&grants->index, &grant->by_key);
    tow_chain_remove(&grant->node);
    tow_ucp.rkey_destroy(grant->rkey);
    tow_ref_put(&grant->key->ref);
    free(grant);
    grants->last = NULL;
    grants->count--;
}

/* A key that only its grant holds has lost its region, so no request uses it. */
static void prune(struct tow_ucx_grants *grants)
{
    tow_chain_each (rail, &grants->all) {
        if (grant_of(rail)->key->ref.count == 1)
            drop(grants, grant_of(rail));
    }
    grants->prune_at = 2 * grants->count + PRUNE_SLACK;
}

static tow_status add(struct tow_ucx_grants *grants, ucp_ep_h ep, const struct tow_region *region)
{
    if (grants->count >= grants->prune_at)
        prune(grants);
    struct tow_ucx_grant *grant = calloc(1, sizeof(*grant));
    if (!grant)
        return tow_fail_memory();
    grant->key = region->keys[TOW_UCX_ID];
    ucs_status_t result = tow_ucx_key_open(grant->key, ep, &grant->rkey);
    if (result != UCS_OK) {
        free(grant);
        return tow_fail(TOW_ERR_IO, "UCX cannot use the key of the region at %#lx: %s",
                        region->range.start, tow_ucp.status_string(result));
    }
    tow_ref_get(&grant->key->ref);
    tow_index_insert(&grants->index, &grant->by_key, (uintptr_t)grant->key);
    tow_chain_append(&grants->all, &grant->node);
    grants->count++;
    grants->last = grant;
    return TOW_OK;
}

tow_status tow_ucx_grants_find(struct tow_ucx_grants *grants, ucp_ep_h ep,
                               const struct tow_region *region, struct tow_ucx_grant **grant)
{
    const void *key = region->keys[TOW_UCX_ID];
    tow_status status = TOW_OK;
    if (!grants->last || grants->last->key != key) {
        struct tow_range *node = tow_index_find(&grants->index, (uintptr_t)key);
        if (node)
            grants->last = TOW_CONTAINER(node, struct tow_ucx_grant, by_key);
        else
            status = add(grants, ep, region);
    }
    *grant = grants->last;
    return status;
}

size_t tow_ucx_grants_ask(struct tow_ucx_grants *grants, ucp_ep_h ep, const struct tow_plan *plan,
                          struct tow_position from, uint64_t *serials, size_t room)
{
    uint64_t end = tow_min(plan->blocks, (uint64_t)from.block + 4 * (uint64_t)TOW_UCX_ASK_MAX);
    struct tow_walk walk = {0};
    size_t count = 0;
    for (uint32_t pair = from.block; pair < end && count < room; pair++) {
        struct tow_piece piece = tow_plan_pair(plan, &walk, pair);
        struct tow_ucx_grant *grant;
        if (!piece.length || tow_ucx_grants_find(grants, ep, piece.region, &grant) != TOW_OK ||
            grant->lease != TOW_UCX_UNASKED)
            continue;
        grant->lease = TOW_UCX_ASKED;
        tow_chain_move(&grants->asked, &grant->node);
        serials[count++] = piece.region->serial;
    }
    return count;
}

void tow_ucx_grants_answer(struct tow_ucx_grants *grants, struct tow_reader verdicts)
{
    tow_chain_each (rail, &grants->asked) {
        uint8_t verdict = tow_get_u8(&verdicts);
        grant_of(rail)->lease = verdict & TOW_UCX_LENT ? TOW_UCX_LEASED : TOW_UCX_REFUSED;
        grant_of(rail)->denies = verdict & (TOW_NO_READ | TOW_NO_WRITE);
        grant_of(rail)->fragile = verdict & TOW_UCX_FRAGILE;
        tow_chain_move(&grants->all, rail);
    }
}

void tow_ucx_grants_unask(struct tow_ucx_grants *grants)
{
    tow_chain_each (rail, &grants->asked) {
        grant_of(rail)->lease = TOW_UCX_UNASKED;
        tow_chain_move(&grants->all, rail);
    }
}

void tow_ucx_grants_clear(struct tow_ucx_grants *grants)
{
    tow_chain_each (rail, &grants->asked)
        drop(grants, grant_of(rail));
    tow_chain_each (rail, &grants->all)
        drop(grants, grant_of(rail));
}
