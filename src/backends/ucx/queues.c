#include "backends/ucx/queues.h"

#include "backends/ucx/frames.h"
#include "backends/ucx/initiator.h"
#include "backends/ucx/window.h"

static void line_up(struct tow_ucx_rail *rail, struct tow_op *op)
{
    tow_chain_move(&rail->queues[op->plan ? TOW_UCX_READY : TOW_UCX_NOTES], &op->node);
}

void tow_ucx_queues_add(struct tow_ucx_rail *rail, struct tow_op *op)
{
    rail->held++;
    rail->transfers += op->plan != NULL;
    line_up(rail, op);
    tow_ucx_queues_review(rail, op);
}

bool tow_ucx_queues_review(struct tow_ucx_rail *rail, struct tow_op *op)
{
    if (!tow_ucx_op_done(op) && !op->abort && op->fault.status == TOW_OK)
        return false;
    tow_chain_move(&rail->queues[TOW_UCX_OVER], &op->node);
    tow_ucx_initiator_rouse(rail);
    return true;
}

static bool has_written(const struct tow_op *op)
{
    return op->plan && op->direction == TOW_WRITE && (op->cursor.block || op->cursor.offset);
}

/* Such a notification may have arrived, so no other route may send it. */
static bool was_sent(const struct tow_op *op)
{
    return !op->plan && (op->waiting || op->stamp);
}

static void end(struct tow_ucx_rail *rail, struct tow_op *op, struct tow_chain *ended)
{
    if (rail->probe.op == op)
        tow_ucx_probe_stop(&rail->probe, &rail->initiator->worker);
    tow_ucx_window_forget(rail, op);
    tow_chain_move(ended, &op->node);
    rail->held--;
    rail->transfers -= op->plan != NULL;
    rail->op_count--;
    op->holder = NULL;
}

static void count_timeout(struct tow_ucx_rail *rail, struct tow_op *op)
{
    rail->timed_out = true;
    rail->notes_lost += !op->plan && op->batch_size;
    if (rail->phase == TOW_UCX_GREETING && !was_sent(op))
        op->retry = TOW_RETRY_ROUTE_OFF;
}

void tow_ucx_queues_collect(struct tow_ucx_rail *rail, struct tow_chain *ended)
{
    for (struct tow_chain *at; (at = tow_chain_pop(&rail->queues[TOW_UCX_OVER]));) {
        struct tow_op *op = tow_op_of(at);
        bool failed = op->fault.status != TOW_OK || (!tow_ucx_op_done(op) && tow_op_failed(op));
        if (failed && op->abort == TOW_ERR_TIMEOUT)
            count_timeout(rail, op);
        if (failed && op->pending)
            tow_ucx_frames_disown(rail, op);
        if (op->pending) {
            tow_chain_move(&rail->queues[op->abort ? TOW_UCX_DRAINING : TOW_UCX_ISSUED], at);
            continue;
        }
        if (failed && has_written(op))
            rail->unsettled = true;
        end(rail, op, ended);
    }
}

static enum tow_retry retry_after_fault(const struct tow_ucx_rail *rail, const struct tow_op *op)
{
    tow_status status = rail->fault.status;
    if (rail->is_short)
        return rail->abandoned_session ? TOW_RETRY_NEVER : TOW_RETRY_ELSEWHERE;
    bool refused =
        status == TOW_ERR_DENIED || status == TOW_ERR_LIMIT || status == TOW_ERR_NOT_REGISTERED;
    return was_sent(op) || refused ? TOW_RETRY_NEVER : TOW_RETRY_ROUTE_OFF;
}

/* A Towline peer tells a repeated notification by its `stamp`. NIXL would deliver it twice. */
static void restart_or_fail(struct tow_ucx_rail *rail, struct tow_op *op, struct tow_chain *ended)
{
    bool done = tow_ucx_op_done(op);
    op->state = NULL;
    op->pending = 0;
    if (done || tow_op_failed(op)) {
        rail->unsettled |= !done && has_written(op) && rail->fault.status == TOW_OK;
    } else if (rail->fault.status != TOW_OK) {
        op->fault = rail->fault;
        op->retry = retry_after_fault(rail, op);
    } else if (was_sent(op) && op->batch_size && rail->peer->is_nixl) {
        tow_fault_keep(
            &op->fault,
            tow_fail(TOW_ERR_PEER_LOST,
                     "the connection had stalled, and was closed to end another request"));
    } else {
        op->cursor = (struct tow_position){0};
        op->waiting = false;
        line_up(rail, op);
        return;
    }
    end(rail, op, ended);
}

void tow_ucx_queues_restart(struct tow_ucx_rail *rail, struct tow_chain *ended)
{
    struct tow_chain all;
    tow_chain_init(&all);
    for (size_t i = 0; i < TOW_UCX_QUEUES; i++) {
        tow_chain_each (at, &rail->queues[i])
            tow_chain_move(&all, at);
    }
    tow_chain_each (at, &all)
        restart_or_fail(rail, tow_op_of(at), ended);
}
