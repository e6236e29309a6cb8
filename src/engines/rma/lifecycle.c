#include "engines/rma/lifecycle.h"

#include "base/os.h"
#include "engines/rma/frames.h"
#include "engines/rma/hauls.h"
#include "engines/rma/index.h"
#include "engines/rma/relay.h"
#include "engines/rma/window.h"
#include "net/rdma.h"

#define STALL_NS (250 * TOW_MS)  /* how long a cancelled op waits for a silent peer */
#define CLOSE_NS (1000 * TOW_MS) /* how long a closed connection's requests have to end */
#define IDLE_NS (1000 * TOW_MS)  /* how long an idle rail keeps its leases */
#define REPORT_NS (250 * TOW_MS) /* how long a rail gathers bytes for a REPORT */
#define TRIALS_NS (20 * TOW_MS)  /* how long a striper takes to start trying its links */
#define NUDGE_MAX_NS (1000 * TOW_MS)

enum {
    TIMEOUTS_MAX = 3 /* in a row, before a silent connection is made anew */
};

/* Passes on the ops that have ended, and notes what each failure means for the rail. */
static void collect(struct tow_rma_rail *rail, struct tow_chain *ended)
{
    for (struct tow_op *op; (op = tow_rma_backlog_pop(&rail->backlog));) {
        bool failed = op->fault.status != TOW_OK;
        rail->draining -= op->state != NULL;
        op->lost_link |= failed && op->retry == TOW_RETRY_ROUTE_OFF;
        if (failed && op->abort == TOW_ERR_TIMEOUT) {
            rail->timed_out = true;
            rail->notes_lost += !op->plan && op->batch_size;
            if (rail->phase == TOW_RMA_GREETING)
                op->retry = TOW_RETRY_ROUTE_OFF;
        }
        /* A notification that has been sent may have arrived, so no other route may send it. */
        if (!op->plan && op->stamp && !tow_rma_is_errand(op->batch, op->batch_size))
            op->retry = TOW_RETRY_NEVER;
        if (failed && op->plan && op->direction == TOW_WRITE && tow_op_has_begun(op))
            rail->unsettled = true;
        tow_chain_append(ended, &op->node);
    }
}

void tow_rma_rail_stop(struct tow_rma_rail *rail, struct tow_op *op, struct tow_chain *ended)
{
    tow_rma_slots_stop(rail, op);
    if (op->pending && !op->state) {
        op->state = rail;
        rail->draining++;
    }
    collect(rail, ended);
    tow_rma_entry_rouse(&rail->entry);
}

/* A batch that has been stopped has no slot any more, and its receipt is ignored. */
static void take_receipt(struct tow_rma_rail *rail, const struct tow_rma_message *message)
{
    tow_chain_each (at, &rail->busy_slots) {
        struct tow_rma_slot *slot = tow_rma_slot_of(at);
        if (slot->kind != TOW_RMA_NOTE || slot->number != message->header.number)
            continue;
        if (message->header.status != TOW_OK)
            tow_rma_keep_refusal(&slot->op->fault, &message->header, message->payload);
        tow_rma_slot_release(slot, TOW_OK);
        return;
    }
}

static void come_up(struct tow_rma_rail *rail)
{
    rail->phase = TOW_RMA_UP;
    tow_rma_backlog_set_connecting(&rail->backlog, false);
}

void tow_rma_rail_receive(struct tow_rma_rail *rail, const struct tow_rma_message *message)
{
    rail->moved = true;
    tow_rma_entry_rouse(&rail->entry);
    switch (message->header.verb) {
    case TOW_RMA_WELCOME:
        come_up(rail);
        rail->abandoned_session = 0;
        rail->revision = message->header.number;
        /* Such a target would not dismiss this agent a second time. */
        if (rail->peer->generation && rail->revision < 2)
            tow_fault_keep(
                &rail->fault,
                tow_fail(TOW_ERR_UNSUPPORTED, "its Towline is too old to return to this route"));
        break;
    case TOW_RMA_GRANT:
        tow_rma_grants_answer(&rail->grants, message->header.number, message->payload);
        tow_rma_backlog_resume(&rail->backlog);
        break;
    case TOW_RMA_RECALL:
        rail->recalled = true;
        break;
    case TOW_RMA_RECEIPT:
        take_receipt(rail, message);
        break;
    case TOW_RMA_DATA:
    case TOW_RMA_LANDED:
    case TOW_RMA_PUT_FAILED:
    case TOW_RMA_FETCH_FAILED:
        tow_rma_frames_receive(rail, message);
        break;
    case TOW_RMA_STAGED:
    case TOW_RMA_STORED:
        tow_rma_hauls_receive(rail, message);
        break;
    default:
        tow_rma_keep_refusal(&rail->fault, &message->header, message->payload);
    }
}

static tow_status greet(struct tow_rma_rail *rail)
{
    const struct tow_rma_worker *worker = rail->worker;
    const char *name = worker->core->services->identity.name;
    struct tow_writer out = {0};
    tow_put(&out, rail->peer->proof, sizeof(rail->peer->proof));
    tow_put_u64(&out, worker->core->services->identity.incarnation);
    tow_put_u32(&out, (uint32_t)strlen(name));
    tow_put(&out, name, strlen(name));
    if (rail->peer->relay)
        tow_put(
            &out,
            &(struct tow_rma_origin){rail->peer->relay->striper->id, rail->link, rail->generation},
            sizeof(struct tow_rma_origin));
    tow_put(&out, worker->address.data, worker->address.size);
    if (!out.failed)
        tow_rma_rail_send(rail, TOW_RMA_HELLO, rail->abandoned_session, out.data, out.size);
    free(out.data);
    return out.failed ? tow_fail_memory() : TOW_OK;
}

static tow_status dial(struct tow_rma_rail *rail, uint64_t now)
{
    struct tow_rma_worker *worker = rail->worker;
    uint64_t session;
    rail->redials = false;
    /* On RoCE, the library could block for seconds while the kernel looks for the peer's MAC
     * address. */
    if (worker->context->device && tow_named_nic_is_down(worker->context->device))
        return tow_fail(TOW_ERR_PEER_LOST, "its NIC has no carrier");
    tow_status status = tow_random(&session, sizeof(session));
    if (status == TOW_OK && !worker->handle)
        status = tow_rma_worker_open(worker);
    rail->dialled = rail->far->address;
    rail->connection.failure.status = TOW_OK;
    rail->connection.is_interrupted = false;
    if (status == TOW_OK)
        status = worker->driver->connect(worker, tow_rma_rail_dialled(rail), &rail->connection);
    rail->is_short = status == TOW_ERR_NO_MEMORY;
    if (status != TOW_OK)
        return status;
    rail->patience = tow_patience_start(STALL_NS, now);
    tow_index_insert(rail->sessions, &rail->by_session, session >> 1 | 1);
    rail->phase = TOW_RMA_GREETING;
    rail->returns = rail->timeouts = 0;
    rail->recalled = false;
    status = tow_rma_window_open(rail);
    if (status != TOW_OK)
        return status;
    /* NIXL answers no greeting, but a flush ends only when the connection is up. */
    rail->unflushed = rail->peer->is_nixl;
    return rail->peer->is_nixl ? TOW_OK : greet(rail);
}

static void begin_closing(struct tow_rma_rail *rail, uint64_t now)
{
    rail->phase = TOW_RMA_CLOSING;
    tow_rma_backlog_set_connecting(&rail->backlog, true);
    rail->patience = tow_patience_start(CLOSE_NS, now);
}

/* With `force`, the library is to end the connection's requests instead of finishing them. */
static void hang_up(struct tow_rma_rail *rail, uint64_t now, bool force)
{
    bool can_force = rail->worker->core->can_force;
    begin_closing(rail, now);
    tow_ranges_remove(rail->sessions, &rail->by_session);
    tow_rma_slots_give_up(rail);
    tow_rma_hauls_tend(rail);
    /* Then only the end of the worker ends its requests. */
    if (force && !can_force && rail->requests)
        rail->patience.left = 0;
    else
        tow_rma_disconnect(rail->worker, &rail->connection,
                           force ? TOW_RMA_BY_FORCE : TOW_RMA_GENTLY);
}

/* The library may never tell the target that a sound connection has been closed. The session would
 * keep its leases, so a new greeting must end it. */
void tow_rma_rail_abandon(struct tow_rma_rail *rail, uint64_t now)
{
    if (rail->phase == TOW_RMA_UP) {
        rail->redials = rail->fault.status == TOW_OK;
        rail->abandoned_session = rail->by_session.start;
        rail->unsettled |= rail->backlog.transfer_count != 0;
        tow_rma_relay_post(rail, TOW_RMA_ABANDONED, 0);
    }
    if (rail->phase == TOW_RMA_GREETING || rail->phase == TOW_RMA_UP)
        hang_up(rail, now, true);
}

/* Each op ends once the library has let go of its memory. The rail itself gets no fault, since that
 * would also fail the ops that come before it has gone down. */
static void fail_ops(struct tow_rma_rail *rail, const char *reason)
{
    struct tow_fault fault = {0};
    tow_fault_keep(&fault, tow_fail(TOW_ERR_PEER_LOST, "%s", reason));
    tow_chain_each (at, &rail->busy_slots) {
        if (tow_rma_slot_of(at)->op)
            tow_op_fail_with(tow_rma_slot_of(at)->op, &fault, TOW_RETRY_ROUTE_OFF);
    }
    tow_rma_backlog_fail(&rail->backlog, &fault, TOW_RETRY_ROUTE_OFF);
}

/* A rail at rest first returns its leases by way of the others. The target then need not cut it
 * off, which on fabric would disturb all its peers. */
void tow_rma_rail_cut(struct tow_rma_rail *rail, uint64_t generation, struct tow_chain *ended)
{
    rail->generation = generation;
    if (rail->phase == TOW_RMA_UP && rail->grants.count && rail->fault.status == TOW_OK &&
        !rail->backlog.op_count && !rail->requests && !rail->unsettled && !rail->unflushed)
        tow_rma_relay_post(rail, TOW_RMA_RETURN, ++rail->returns);
    tow_rma_rail_abandon(rail, tow_now());
    rail->redials = false;
    fail_ops(rail, "its link has been given up");
    collect(rail, ended);
    tow_rma_entry_rouse(&rail->entry);
}

/* Where the ops go that fail with the rail's `fault`. */
static enum tow_retry retry_after_fault(const struct tow_rma_rail *rail)
{
    tow_status status = rail->fault.status;
    if (rail->is_short)
        return rail->abandoned_session ? TOW_RETRY_NEVER : TOW_RETRY_ELSEWHERE;
    bool refused =
        status == TOW_ERR_DENIED || status == TOW_ERR_LIMIT || status == TOW_ERR_NOT_REGISTERED;
    return refused ? TOW_RETRY_NEVER : TOW_RETRY_ROUTE_OFF;
}

/* Whether the rail has a fault that another link need not have. */
static bool blames_link(const struct tow_rma_rail *rail)
{
    tow_status status = rail->fault.status;
    return status != TOW_OK && status != TOW_ERR_DENIED && status != TOW_ERR_NOT_REGISTERED;
}

/* The library has nothing of the rail's any more. Its ops fail if it has a fault, and else start
 * again. */
static void go_down(struct tow_rma_rail *rail, struct tow_chain *ended)
{
    tow_rma_grants_clear(&rail->grants);
    tow_rma_hauls_close(rail);
    tow_rma_slots_close(rail);
    tow_rma_backlog_restart(&rail->backlog, &rail->fault, retry_after_fault(rail));
    /* Once the route is off, other routes have the target end this session first. Until then,
     * requests must keep to this rail, whose next greeting does that. */
    bool turns_off = rail->peer->left;
    tow_chain_each (at, &rail->backlog.ended) {
        struct tow_op *op = tow_op_of(at);
        turns_off |= op->retry == TOW_RETRY_ROUTE_OFF;
        op->lost_link = blames_link(rail) && op->fault.status == rail->fault.status;
    }
    collect(rail, ended);
    if (turns_off)
        rail->unsettled = false;
    rail->fault.status = TOW_OK;
    rail->is_short = false;
    rail->phase = TOW_RMA_DOWN;
}

static void wake_by(struct tow_rma_rail *rail, uint64_t time)
{
    rail->entry.due = tow_min(rail->entry.due, time);
}

static bool owes_report(const struct tow_rma_rail *rail)
{
    return rail->revision >= 3 && (rail->unreported[TOW_READ] || rail->unreported[TOW_WRITE]);
}

static void report(struct tow_rma_rail *rail)
{
    if (owes_report(rail))
        tow_rma_rail_send(rail, TOW_RMA_REPORT, 0, rail->unreported, sizeof(rail->unreported));
    rail->unreported[TOW_READ] = rail->unreported[TOW_WRITE] = rail->report_at = 0;
}

/* Even the first REPORT after a pause waits, so that a lone request does not pay for it. */
static void report_if_due(struct tow_rma_rail *rail, uint64_t now)
{
    if (!owes_report(rail))
        return;
    if (!rail->report_at)
        rail->report_at = now + REPORT_NS;
    if (now >= rail->report_at)
        report(rail);
    else
        wake_by(rail, rail->report_at);
}

static void give_back(struct tow_rma_rail *rail)
{
    tow_rma_grants_clear(&rail->grants);
    rail->recalled = false;
    if (rail->peer->is_nixl)
        return;
    report(rail);
    tow_rma_rail_send(rail, TOW_RMA_RETURN, ++rail->returns, NULL, 0);
    tow_rma_relay_post(rail, TOW_RMA_RETURN, rail->returns);
}

/* Issues slices, unless those under way have to land first. Pings and notifications do not renew
 * leases, or an agent that watches its peer would keep them for ever. */
static bool work(struct tow_rma_rail *rail, uint64_t now)
{
    if (!rail->backlog.transfer_count && rail->grants.count && !rail->peer->is_nixl &&
        !rail->peer->retired) {
        rail->recalled |= now >= rail->used_at + IDLE_NS;
        if (!rail->recalled)
            wake_by(rail, rail->used_at + IDLE_NS);
    }
    if (rail->unsettled || rail->recalled) {
        if (!tow_rma_window_settle(rail) || !tow_chain_empty(&rail->grants.asked))
            return false;
        rail->unsettled = false;
        if (rail->recalled)
            give_back(rail);
    }
    return tow_rma_window_fill(rail);
}

/* UCX 1.13 can abort a target whose initiator vanishes while the two wire up. So a retired peer's
 * rail hangs up only once it is up and has nothing under way, or has stalled. */
static void retire(struct tow_rma_rail *rail, uint64_t now, bool stalled)
{
    bool clean = rail->phase == TOW_RMA_UP && !rail->requests && !rail->unsettled;
    if (clean && !rail->peer->is_nixl) {
        report(rail);
        tow_rma_rail_send(rail, TOW_RMA_GOODBYE, 0, NULL, 0);
    }
    if (clean)
        tow_rma_grants_clear(&rail->grants);
    if (clean || stalled)
        hang_up(rail, now, !clean);
    else
        wake_by(rail, now + TOW_MS);
}

/* Whether the rail's patience is spent. If it is not, the rail is woken for the next look. */
static bool has_waited(struct tow_rma_rail *rail, uint64_t now)
{
    if (tow_patience_spent(&rail->patience, now))
        return true;
    wake_by(rail, tow_patience_next(&rail->patience));
    return false;
}

/* If link 0 fails while no other link is up, the whole route does. But it may only have a dead NIC,
 * so it holds its failure back while the other links are being tried. Its ops must not time out
 * meanwhile, which would hide the cause. */
static bool awaits_trials(struct tow_rma_rail *rail, uint64_t now)
{
    struct tow_rma_relay *relay = rail->peer->relay;
    if (!relay || rail->link || rail->peer->left || !rail->backlog.op_count || !blames_link(rail) ||
        tow_striper_has_links_up(relay->striper))
        return false;
    uint64_t held = now - tow_min(now, rail->patience.moved_at);
    if (held >= rail->worker->core->services->settings->timeout_ns / 4)
        return false;
    wake_by(rail, now + TOW_MS);
    return (held < TRIALS_NS || tow_rma_relay_has_busy_links(relay)) && !has_waited(rail, now);
}

static void note_progress(struct tow_rma_rail *rail, uint64_t now)
{
    rail->timeouts = rail->moved ? 0 : rail->timeouts + rail->timed_out;
    if (rail->moved) {
        tow_rma_window_pace(rail, now - tow_min(now, tow_peek(&rail->backlog.moved_at)));
        tow_poke(&rail->backlog.moved_at, now);
        rail->nudge_at = 0;
    }
    rail->moved = rail->timed_out = false;
    tow_patience_renew(&rail->patience, tow_peek(&rail->backlog.moved_at));
}

static void check_probe(struct tow_rma_rail *rail)
{
    tow_status status = rail->worker->driver->nixl.check_probe(&rail->probe);
    if (status == TOW_PENDING)
        return;
    rail->moved |= status == TOW_OK;
    tow_fault_keep(&rail->probe_slot->op->fault, status);
    tow_rma_slot_release(rail->probe_slot, TOW_OK);
}

/* Each silence is nudged less and less often, since a frozen peer reads none of it. */
static void nudge_if_due(struct tow_rma_rail *rail, uint64_t now)
{
    uint64_t moved_at = tow_peek(&rail->backlog.moved_at);
    if (now >= moved_at + TOW_RMA_NUDGE_NS && now >= rail->nudge_at) {
        rail->worker->driver->nudge(rail->worker, rail->connection.ep);
        rail->nudge_at = now + tow_min((now - moved_at) / 2, NUDGE_MAX_NS);
    }
    wake_by(rail, tow_max(moved_at + TOW_RMA_NUDGE_NS, rail->nudge_at));
}

/* For a rail that is greeting or up. Returns whether it has issued anything. */
static bool tend_open(struct tow_rma_rail *rail, uint64_t now)
{
    if (rail->connection.failure.status != TOW_OK)
        tow_rma_rail_fail(rail, tow_fault_raise(&rail->connection.failure));
    if (rail->phase == TOW_RMA_GREETING && rail->peer->is_nixl && tow_rma_window_settle(rail))
        come_up(rail);
    if (rail->probe_slot)
        check_probe(rail);
    if (rail->phase == TOW_RMA_UP)
        tow_rma_relay_repeat(rail);
    bool busy = rail->phase == TOW_RMA_UP && rail->fault.status == TOW_OK && work(rail, now);
    if (rail->phase == TOW_RMA_UP && rail->fault.status == TOW_OK)
        report_if_due(rail, now);
    note_progress(rail, now);
    if (rail->worker->driver->nudge && rail->backlog.op_count)
        nudge_if_due(rail, now);
    bool stuck = rail->draining || rail->timeouts >= TIMEOUTS_MAX;
    bool stalled = (stuck || rail->peer->retired) && has_waited(rail, now);
    if (rail->fault.status != TOW_OK || (stuck && stalled) || rail->connection.is_interrupted ||
        rail->dialled != rail->far->address)
        tow_rma_rail_abandon(rail, now);
    else if (rail->peer->retired)
        retire(rail, now, stalled);
    return busy;
}

enum tow_rma_outcome tow_rma_rail_tend(struct tow_rma_rail *rail, uint64_t now,
                                       struct tow_chain *ended)
{
    rail->entry.due = TOW_NEVER;
    if (rail->backlog.transfer_count)
        rail->used_at = now;
    if (tow_rma_hauls_tend(rail))
        wake_by(rail, now + TOW_RMA_GPU_POLL_NS);
    if (rail->peer->retired && rail->backlog.op_count) /* which can only be an errand */
        fail_ops(rail, "the peer has been invalidated");
    collect(rail, ended);
    rail->redials &= !rail->peer->left && !rail->peer->retired;
    bool busy = false;
    bool idle = rail->phase == TOW_RMA_DOWN && !rail->backlog.op_count && !rail->redials;
    if (rail->peer->left && !idle)
        tow_fault_keep(&rail->fault, tow_fail(TOW_ERR_PEER_LOST, "the route has failed"));
    if (rail->phase == TOW_RMA_DOWN && !idle) {
        busy = true;
        if (rail->fault.status == TOW_OK)
            tow_fault_keep(&rail->fault, dial(rail, now));
        if (rail->phase == TOW_RMA_DOWN)
            begin_closing(rail, now);
    }
    if (rail->phase == TOW_RMA_GREETING || rail->phase == TOW_RMA_UP) {
        busy |= tend_open(rail, now);
        collect(rail, ended);
    }
    if (rail->phase == TOW_RMA_CLOSING && rail->requests && has_waited(rail, now))
        return TOW_RMA_STUCK;
    if (rail->phase == TOW_RMA_CLOSING && !rail->requests && !awaits_trials(rail, now)) {
        busy = true;
        go_down(rail, ended);
    }
    return busy ? TOW_RMA_BUSY : TOW_RMA_QUIET;
}
