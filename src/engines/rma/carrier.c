#include "engines/rma/carrier.h"

#include "base/log.h"
#include "schedule/striper.h"

/* How long link 0 may take to connect, if another link is connected. It is not cut sooner, because
 * UCX 1.13 can abort a target whose initiator vanishes while the two wire up. */
#define LATE_NS (500 * TOW_MS)

static struct tow_rma_carrier *carrier_of(struct tow_carrier *base)
{
    return TOW_CONTAINER(base, struct tow_rma_carrier, base);
}

static void complete_errand(struct tow_op *op)
{
    struct tow_rma_carrier *carrier = TOW_CONTAINER(op, struct tow_rma_carrier, link.errand.op);
    struct tow_ref *owner = carrier->rails->entry.owner;
    if (op->fault.status != TOW_OK)
        tow_log(TOW_LOG_DEBUG, "an errand on the link %s has failed: %s", carrier->link.name,
                op->fault.message);
    carrier->complete_errand(op);
    tow_ref_put(owner);
}

/* Any other op keeps its peer allocated. An errand does not, and a rail that has gone down lets go
 * of the peer before its ops are completed. */
static void hold_for_errand(struct tow_rma_carrier *carrier, struct tow_op *op)
{
    tow_ref_get(carrier->rails->entry.owner);
    carrier->complete_errand = op->complete;
    op->complete = complete_errand;
}

/* WRITEs and notifications keep to the first rail, so that none overtakes an abandoned WRITE. A
 * READ takes the rail with the fewest ops, unless such a WRITE may still land. */
static void submit(struct tow_carrier *base, struct tow_op *op)
{
    struct tow_rma_carrier *carrier = carrier_of(base);
    struct tow_rma_rail *best = carrier->rails;
    if (op == &carrier->link.errand.op)
        hold_for_errand(carrier, op);
    bool spreads = op->plan && op->direction == TOW_READ && !best->unsettled;
    for (unsigned i = 1; spreads && i < carrier->rail_count; i++) {
        if (carrier->rails[i].backlog.op_count < best->backlog.op_count)
            best = &carrier->rails[i];
    }
    if (tow_rma_backlog_add(&best->backlog, op))
        tow_rma_initiator_post(best);
    else
        op->complete(op);
}

static void hand_over(struct tow_carrier *base)
{
    struct tow_rma_carrier *carrier = carrier_of(base);
    for (unsigned i = 0; i < carrier->rail_count; i++) {
        if (carrier->rails[i].backlog.op_count)
            tow_task_hand_over(&carrier->rails[i].worker->task);
    }
}

static bool help(struct tow_carrier *base)
{
    struct tow_rma_carrier *carrier = carrier_of(base);
    for (unsigned i = 0; i < carrier->rail_count; i++) {
        if (carrier->rails[i].backlog.op_count)
            return tow_rma_worker_help(carrier->rails[i].worker);
    }
    return false;
}

/* Making a worker can take seconds, which are no fault of the peer's. */
static uint64_t since_opening(const struct tow_rma_rail *rail, uint64_t moved)
{
    return tow_max(moved, tow_min(rail->worker->opened_at, tow_now()));
}

static uint64_t moved_at(struct tow_carrier *base, const struct tow_op *op)
{
    struct tow_rma_carrier *carrier = carrier_of(base);
    /* A NIC serves puts and gets for a frozen process, so those behind a ping prove nothing. */
    if (op->is_probe && !carrier->rails->far->takes_frames)
        return since_opening(carrier->rails, tow_peek(&carrier->rails[0].probe_moved_at));
    uint64_t oldest = tow_now();
    for (unsigned i = 0; i < carrier->rail_count; i++) {
        struct tow_rma_rail *rail = &carrier->rails[i];
        if (rail->backlog.op_count)
            oldest = tow_min(oldest, since_opening(rail, tow_peek(&rail->backlog.moved_at)));
    }
    return oldest;
}

static bool unsettled(struct tow_carrier *base)
{
    return carrier_of(base)->rails[0].unsettled;
}

/* Link 0 may have a NIC that is dead, and its ops are not to wait for that. */
static bool is_overtaken(struct tow_rma_carrier *carrier)
{
    const struct tow_striper *striper = carrier->link.striper;
    bool any = false;
    for (unsigned i = 1; striper && !carrier->link.number && i < striper->link_count; i++)
        any |= carrier_of(striper->links[i]->carrier)->rails->phase == TOW_RMA_UP;
    return any && tow_now() > moved_at(&carrier->base, &carrier->link.errand.op) + LATE_NS;
}

static bool is_connecting(struct tow_carrier *base)
{
    struct tow_rma_carrier *carrier = carrier_of(base);
    bool any = false;
    for (unsigned i = 0; i < carrier->rail_count; i++)
        any |= carrier->rails[i].backlog.op_count && carrier->rails[i].phase != TOW_RMA_UP;
    return any && !is_overtaken(carrier);
}

static void stop(struct tow_carrier *base, struct tow_op *op)
{
    struct tow_rma_carrier *carrier = carrier_of(base);
    for (unsigned i = 0; i < carrier->rail_count; i++)
        tow_rma_initiator_stop(&carrier->rails[i], op);
}

static const struct tow_carrier_ops carrier_ops = {
    .submit = submit,
    .stop = stop,
    .help = help,
    .hand_over = hand_over,
    .moved_at = moved_at,
    .unsettled = unsettled,
    .is_connecting = is_connecting,
};

struct tow_rma_carrier *tow_rma_carrier_create(unsigned rail_count)
{
    struct tow_rma_carrier *carrier =
        calloc(1, sizeof(*carrier) + rail_count * sizeof(*carrier->rails));
    if (!carrier)
        return NULL;
    carrier->base.ops = &carrier_ops;
    carrier->rail_count = rail_count;
    return carrier;
}

void tow_rma_carrier_tell(struct tow_rma_carrier *carrier)
{
    for (unsigned i = 0; i < carrier->rail_count; i++)
        tow_rma_initiator_post(&carrier->rails[i]);
}

uint64_t tow_rma_carrier_cut(struct tow_rma_carrier *carrier)
{
    carrier->cuts++;
    for (unsigned i = 0; i < carrier->rail_count; i++)
        tow_rma_initiator_cut(&carrier->rails[i], carrier->cuts);
    return carrier->cuts;
}
