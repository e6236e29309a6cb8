#include "engines/rma/turn.h"

#include "engines/rma/access.h"
#include "engines/rma/keys.h"

static bool fits_frames(const struct tow_rma_rail *rail, const struct tow_plan *plan)
{
    return !rail->peer->is_nixl && plan->local.type == TOW_MEM_HOST &&
           plan->remote.type == TOW_MEM_HOST;
}

static bool must_stage_remote(const struct tow_rma_rail *rail, const struct tow_rma_grant *grant)
{
    struct tow_reader key = tow_rma_rail_key(rail, grant);
    return !key.size || (grant->verdict & TOW_RMA_STALE) ||
           !(rail->worker->core->never_stages || rail->worker->driver->reaches(rail->far, key));
}

/* A NIXL agent lends no stage. If no NIC reaches its GPU memory, CUDA's IPC may, and that needs GPU
 * memory on this side too. */
static bool must_stage_local(const struct tow_rma_rail *rail, const struct tow_piece *piece)
{
    const struct tow_rma_core *core = rail->worker->core;
    const struct tow_rma_key *key = tow_rma_key_of(core, piece->local_region);
    bool hopes_for_ipc =
        rail->peer->is_nixl && piece->region->type == TOW_MEM_CUDA &&
        !core->driver->reaches(rail->far, tow_rma_listed_key_of(core, piece->region));
    unsigned context = rail->worker->context->number;
    return !key || !key->mappings[context].memory ||
           !(core->never_stages || hopes_for_ipc ||
             ((key->on_nics >> context & 1) && rail->far->by_rdma)) ||
           tow_region_is_remapped(piece->local_region);
}

static bool lends_stages(const struct tow_rma_rail *rail)
{
    return !rail->peer->is_nixl && rail->revision >= 2;
}

static tow_status pass_on(struct tow_op *op, tow_status status)
{
    op->retry = TOW_RETRY_ELSEWHERE;
    return status;
}

/* Checks the lease and the rights for a piece's remote region. */
static tow_status check_remote(struct tow_rma_rail *rail, struct tow_rma_turn *turn,
                               struct tow_rma_grant *grant)
{
    const struct tow_region *region = grant->region;
    if (rail->peer->is_nixl)
        return TOW_OK;
    turn->stages_remote |= region->type == TOW_MEM_CUDA && must_stage_remote(rail, grant);
    if (turn->stages_remote && !lends_stages(rail))
        return pass_on(turn->op, tow_fail(TOW_ERR_UNSUPPORTED,
                                          "no NIC reaches the peer's GPU memory, and its Towline "
                                          "is too old to stage that"));
    tow_status status = tow_rma_grants_check(&rail->grants, grant, region, turn->op);
    turn->remote_is_fragile |= (grant->verdict & TOW_RMA_FRAGILE) != 0;
    turn->lacks_key |= rail->far->number && !turn->in_frames && !tow_rma_rail_key(rail, grant).size;
    /* The target checks the rights of frames and stages, but it never sees a put or a get. */
    if (status != TOW_OK || turn->in_frames || turn->stages_remote)
        return status;
    return tow_rma_check_rights(grant->verdict, turn->op->direction == TOW_WRITE,
                                region->range.start);
}

/* The library may need a CUDA context to open the key of GPU memory, and this process may have
 * none. That memory can still be staged. */
static tow_status open_keys(struct tow_rma_rail *rail, struct tow_rma_turn *turn,
                            struct tow_rma_grant **grants)
{
    for (size_t i = 0; i < turn->count && !turn->stages_remote; i++) {
        tow_status status = tow_rma_grants_open(&rail->grants, grants[i]);
        turn->rkeys[i] = grants[i]->handle;
        if (status == TOW_OK)
            continue;
        if (grants[i]->region->type != TOW_MEM_CUDA || !lends_stages(rail))
            return pass_on(turn->op, status);
        grants[i]->verdict |= TOW_RMA_STALE;
        turn->stages_remote = true;
    }
    return TOW_OK;
}

/* Where hardware does not move a piece, the library copies it with the CPU, and a fragile page that
 * has lost its backing would kill the process. Frames are copied with a check, and they need no
 * key. */
static tow_status mind_fragile_pages(const struct tow_rma_rail *rail, struct tow_rma_turn *turn)
{
    bool risks_remote = turn->remote_is_fragile && rail->far->copies, risks_local = false;
    for (const struct tow_piece *piece = turn->pieces; piece < turn->pieces + turn->count; piece++)
        risks_local |= piece->local_region->facts.fragile && !tow_rma_is_pinned(rail, piece);
    turn->needs_frames =
        (risks_remote || risks_local || turn->lacks_key) && fits_frames(rail, turn->op->plan);
    if (risks_remote && !turn->needs_frames)
        return pass_on(turn->op, tow_fail(TOW_ERR_UNSUPPORTED,
                                          "without RDMA, %s cannot safely pair GPU memory with a "
                                          "file that the peer has mapped",
                                          rail->worker->driver->library));
    return TOW_OK;
}

/* Without RDMA, UCX carries out a put that arrives after its link's dismissal. It also aborts a
 * target that cannot answer a get, and link 0 is cut while it still works. */
static bool prefers_frames(const struct tow_rma_rail *rail, const struct tow_op *op)
{
    return op->share && rail->far->lets_puts_linger && (op->direction == TOW_WRITE || !rail->link);
}

tow_status tow_rma_turn_plan(struct tow_rma_rail *rail, struct tow_rma_turn *turn)
{
    struct tow_op *op = turn->op;
    struct tow_rma_grant *grants[TOW_RMA_SPANS_MAX];
    turn->in_frames = (rail->far->takes_frames || op->waiting || prefers_frames(rail, op)) &&
                      fits_frames(rail, op->plan);
    turn->remote_is_fragile = turn->lacks_key = turn->needs_frames = false;
    turn->stages_local = turn->stages_remote = false;
    op->retry = TOW_RETRY_NEVER;
    for (size_t i = 0; i < turn->count; i++) {
        const struct tow_piece *piece = &turn->pieces[i];
        if (tow_rma_grants_find(&rail->grants, piece->region, &grants[i]) != TOW_OK)
            return pass_on(op, TOW_ERR_NO_MEMORY);
        bool is_new = !i || grants[i] != grants[i - 1];
        tow_status status = is_new ? check_remote(rail, turn, grants[i]) : TOW_OK;
        if (status != TOW_OK)
            return status;
        is_new |= i && piece->local_region != piece[-1].local_region;
        if (is_new && !turn->stages_local && op->plan->local.type == TOW_MEM_CUDA)
            turn->stages_local = must_stage_local(rail, piece);
    }
    if (turn->in_frames)
        return TOW_OK;
    tow_status status = mind_fragile_pages(rail, turn);
    return status != TOW_OK || turn->needs_frames ? status : open_keys(rail, turn, grants);
}
