#include "backends/ucx/rail.h"

#include "backends/ucx/frames.h"
#include "backends/ucx/index.h"
#include "backends/ucx/initiator.h"
#include "backends/ucx/window.h"
#include "base/os.h"

#include <stdlib.h>
#include <string.h>

#define STALL_NS (250 * TOW_MS) /* how long a cancelled op waits for a silent peer */
#define CLOSE_NS (1000 * TOW_MS)
#define IDLE_NS (1000 * TOW_MS) /* an idle link keeps its leases this long */

enum {
    TIMEOUTS_MAX = 3 /* in a row, before a silent connection is made anew */
};

static struct tow_ucx_worker *worker_of(const struct tow_ucx_rail *rail)
{
    return &rail->initiator->worker;
}

static void connection_failed(struct tow_ucx_watch *watch)
{
    tow_ucx_initiator_rouse(TOW_CONTAINER(watch, struct tow_ucx_rail, watch));
}

void tow_ucx_rail_init(struct tow_ucx_rail *rail, struct tow_ucx_initiator *initiator,
                       const struct tow_ucx_peer *peer, struct tow_ref *owner)
{
    *rail = (struct tow_ucx_rail){.initiator = initiator, .peer = peer, .owner = owner};
    rail->watch.failed = connection_failed;
    tow_chain_init(&rail->mail);
    tow_chain_init(&rail->in_mail);
    for (size_t i = 0; i < TOW_UCX_QUEUES; i++)
        tow_chain_init(&rail->queues[i]);
    tow_chain_init(&rail->sending);
    tow_chain_init(&rail->awaited);
    tow_chain_init(&rail->in_initiator);
    tow_ucx_grants_init(&rail->grants);
}

void tow_ucx_rail_fail(struct tow_ucx_rail *rail, ucs_status_t result)
{
    if (rail->phase == TOW_UCX_CLOSING || rail->fault.status != TOW_OK)
        return;
    tow_fault_keep(&rail->fault,
                   tow_fail(result == UCS_ERR_NO_MEMORY ? TOW_ERR_NO_MEMORY : TOW_ERR_PEER_LOST,
                            "the connection failed: %s", tow_ucp.status_string(result)));
    tow_ucx_initiator_rouse(rail);
}

void tow_ucx_rail_send(struct tow_ucx_rail *rail, enum tow_ucx_verb verb, uint64_t number,
                       const void *payload, size_t size)
{
    bool notifies = verb == TOW_UCX_NOTIFY || verb == TOW_UCX_NOTIFY_AGAIN;
    struct tow_ucx_header header = {verb, notifies ? (int32_t)rail->notes_lost : 0,
                                    rail->by_session.start, number};
    ucs_status_t result = tow_ucx_send(worker_of(rail), rail->watch.ep, &header, payload, size);
    if (result != UCS_OK)
        tow_ucx_rail_fail(rail, result);
}

void tow_ucx_keep_refusal(struct tow_fault *fault, const struct tow_ucx_message *message)
{
    int32_t status = message->header.status;
    bool known = status < 0 && status >= TOW_ERR_CLOSED;
    tow_fault_keep(fault,
                   tow_fail(known ? (tow_status)status : TOW_ERR_BAD_DATA, "the peer refused: %.*s",
                            (int)tow_min(message->payload.size, 256), message->payload.data));
}

static void take_receipt(struct tow_ucx_rail *rail, const struct tow_ucx_message *message)
{
    tow_chain_each (at, &rail->queues[TOW_UCX_NOTED]) {
        struct tow_op *op = tow_op_of(at);
        if (op->stamp > message->header.number)
            return;
        if (op->stamp < message->header.number)
            continue;
        op->state = NULL;
        if (message->header.status != TOW_OK)
            tow_ucx_keep_refusal(&op->fault, message);
        tow_ucx_queues_review(rail, op);
        return;
    }
}

void tow_ucx_rail_receive(struct tow_ucx_rail *rail, const struct tow_ucx_message *message)
{
    rail->moved = true;
    switch (message->header.verb) {
    case TOW_UCX_WELCOME:
        rail->phase = TOW_UCX_UP;
        rail->abandoned_session = 0;
        break;
    case TOW_UCX_GRANT:
        tow_ucx_window_answer(rail, message);
        break;
    case TOW_UCX_RECALL:
        rail->recalled = true;
        break;
    case TOW_UCX_RECEIPT:
        take_receipt(rail, message);
        break;
    case TOW_UCX_DATA:
    case TOW_UCX_LANDED:
    case TOW_UCX_PUT_FAILED:
    case TOW_UCX_FETCH_FAILED:
        tow_ucx_frames_receive(rail, message);
        break;
    default:
        tow_ucx_keep_refusal(&rail->fault, message);
    }
}

static tow_status greet(struct tow_ucx_rail *rail)
{
    const struct tow_ucx_worker *worker = worker_of(rail);
    const char *name = worker->context->services->identity.name;
    struct tow_writer out = {0};
    tow_put(&out, rail->peer->proof, sizeof(rail->peer->proof));
    tow_put_u64(&out, worker->context->services->identity.incarnation);
    tow_put_u32(&out, (uint32_t)strlen(name));
    tow_put(&out, name, strlen(name));
    tow_put(&out, worker->address.data, worker->address.size);
    if (!out.failed)
        tow_ucx_rail_send(rail, TOW_UCX_HELLO, rail->abandoned_session, out.data, out.size);
    free(out.data);
    return out.failed ? tow_fail_memory() : TOW_OK;
}

static tow_status dial(struct tow_ucx_rail *rail, uint64_t now)
{
    struct tow_ucx_worker *worker = worker_of(rail);
    uint64_t session;
    tow_status status = tow_random(&session, sizeof(session));
    if (status == TOW_OK)
        status = tow_ucx_initiator_open(rail->initiator);
    if (status == TOW_OK)
        status = tow_ucx_worker_check_room(worker);
    rail->dialled = rail->peer->address;
    if (status == TOW_OK)
        status = tow_ucx_connect(worker, rail->dialled->bytes, &rail->watch);
    rail->is_short = status == TOW_ERR_NO_MEMORY;
    if (status != TOW_OK)
        return status;
    rail->patience = tow_patience_start(STALL_NS, now);
    tow_index_insert(&rail->initiator->sessions, &rail->by_session, session >> 1 | 1);
    rail->phase = TOW_UCX_GREETING;
    rail->returns = rail->timeouts = 0;
    rail->recalled = false;
    if (!tow_ucx_window_open(rail))
        return tow_fail_memory();
    /* NIXL answers no greeting, but a flush ends only when UCX has wired the endpoint up. */
    rail->unflushed = rail->peer->is_nixl;
    return rail->peer->is_nixl ? TOW_OK : greet(rail);
}

static void hang_up(struct tow_ucx_rail *rail, uint64_t now, bool force)
{
    rail->phase = TOW_UCX_CLOSING;
    rail->patience = tow_patience_start(CLOSE_NS, now);
    tow_ranges_remove(&rail->initiator->sessions, &rail->by_session);
    tow_ucx_frames_give_up(rail);
    tow_ucx_probe_stop(&rail->probe, worker_of(rail));
    /* Without error handling, only the end of the worker ends its requests. */
    if (force && !worker_of(rail)->context->handles_errors && rail->requests)
        rail->patience.left = 0;
    else
        tow_ucx_disconnect(worker_of(rail), &rail->watch,
                           force && worker_of(rail)->context->handles_errors);
}

void tow_ucx_rail_abandon(struct tow_ucx_rail *rail, uint64_t now)
{
    if (rail->phase == TOW_UCX_UP)
        rail->abandoned_session = rail->by_session.start;
    if (rail->phase == TOW_UCX_GREETING || rail->phase == TOW_UCX_UP)
        hang_up(rail, now, true);
}

static void go_down(struct tow_ucx_rail *rail, struct tow_chain *ended)
{
    tow_ucx_grants_clear(&rail->grants);
    tow_ucx_window_close(rail);
    tow_ucx_queues_restart(rail, ended);
    if (rail->fault.status != TOW_OK)
        rail->unsettled = false;
    rail->fault.status = TOW_OK;
    rail->is_short = false;
    rail->phase = TOW_UCX_DOWN;
}

static void give_back(struct tow_ucx_rail *rail)
{
    tow_ucx_grants_clear(&rail->grants);
    rail->recalled = false;
    if (!rail->peer->is_nixl)
        tow_ucx_rail_send(rail, TOW_UCX_RETURN, ++rail->returns, NULL, 0);
}

/* Pings and notifications do not renew leases, or a peer that watches would keep them for ever. */
static bool work(struct tow_ucx_rail *rail, uint64_t now, uint64_t *due)
{
    if (!rail->transfers && rail->grants.count && !rail->peer->is_nixl && !rail->retired) {
        uint64_t expiry = rail->used_at + IDLE_NS;
        rail->recalled |= now >= expiry;
        *due = rail->recalled ? *due : tow_min(*due, expiry);
    }
    if (rail->unsettled || rail->recalled) {
        if (!tow_ucx_window_settle(rail) || !tow_chain_empty(&rail->grants.asked))
            return false;
        rail->unsettled = false;
        if (rail->recalled)
            give_back(rail);
    }
    return tow_ucx_window_fill(rail);
}

/* UCX 1.13 can abort a target whose initiator vanishes while they wire up, so this takes its time.
 */
static void retire(struct tow_ucx_rail *rail, uint64_t now, bool stalled, uint64_t *due)
{
    bool clean = rail->phase == TOW_UCX_UP && !rail->requests && !rail->unsettled;
    if (clean && !rail->peer->is_nixl)
        tow_ucx_rail_send(rail, TOW_UCX_GOODBYE, 0, NULL, 0);
    if (clean)
        tow_ucx_grants_clear(&rail->grants);
    if (clean || stalled)
        hang_up(rail, now, !clean);
    else
        *due = tow_min(*due, now + TOW_MS);
}

/* Takes a look at the link's patience. */
static bool has_waited(struct tow_ucx_rail *rail, uint64_t now, uint64_t *due)
{
    if (tow_patience_spent(&rail->patience, now))
        return true;
    *due = tow_min(*due, tow_patience_next(&rail->patience));
    return false;
}

static void note_progress(struct tow_ucx_rail *rail, uint64_t now)
{
    rail->timeouts = rail->moved ? 0 : rail->timeouts + rail->timed_out;
    if (rail->moved) {
        tow_ucx_window_pace(rail, now - tow_min(now, tow_peek(&rail->moved_at)));
        tow_poke(&rail->moved_at, now);
    }
    rail->moved = rail->timed_out = false;
    tow_patience_renew(&rail->patience, tow_peek(&rail->moved_at));
}

static bool tend_open(struct tow_ucx_rail *rail, uint64_t now, uint64_t *due)
{
    if (rail->watch.failure != UCS_OK)
        tow_ucx_rail_fail(rail, rail->watch.failure);
    if (rail->phase == TOW_UCX_GREETING && rail->peer->is_nixl && tow_ucx_window_settle(rail))
        rail->phase = TOW_UCX_UP;
    rail->moved |= tow_ucx_probe_check(&rail->probe);
    if (rail->probe.op)
        tow_ucx_queues_review(rail, rail->probe.op);
    bool busy = rail->phase == TOW_UCX_UP && rail->fault.status == TOW_OK && work(rail, now, due);
    note_progress(rail, now);
    bool stuck =
        !tow_chain_empty(&rail->queues[TOW_UCX_DRAINING]) || rail->timeouts >= TIMEOUTS_MAX;
    bool stalled = (stuck || rail->retired) && has_waited(rail, now, due);
    if (rail->fault.status != TOW_OK || (stuck && stalled) || rail->dialled != rail->peer->address)
        tow_ucx_rail_abandon(rail, now);
    else if (rail->retired)
        retire(rail, now, stalled, due);
    return busy;
}

bool tow_ucx_rail_tend(struct tow_ucx_rail *rail, uint64_t now, struct tow_chain *ended,
                       uint64_t *due)
{
    if (rail->transfers)
        rail->used_at = now;
    tow_ucx_queues_collect(rail, ended);
    bool busy = false, idle = rail->phase == TOW_UCX_DOWN && !rail->held;
    if (rail->left && !idle)
        tow_fault_keep(&rail->fault, tow_fail(TOW_ERR_PEER_LOST, "the route has failed"));
    if (rail->phase == TOW_UCX_DOWN && !idle) {
        busy = true;
        if (rail->fault.status == TOW_OK)
            tow_fault_keep(&rail->fault, dial(rail, now));
        if (rail->phase == TOW_UCX_DOWN)
            go_down(rail, ended);
    }
    if (rail->phase == TOW_UCX_GREETING || rail->phase == TOW_UCX_UP) {
        busy |= tend_open(rail, now, due);
        tow_ucx_queues_collect(rail, ended);
    }
    if (rail->phase == TOW_UCX_CLOSING && rail->requests && has_waited(rail, now, due))
        tow_ucx_initiator_reset(rail->initiator, now);
    if (rail->phase == TOW_UCX_CLOSING && !rail->requests) {
        busy = true;
        go_down(rail, ended);
    }
    return busy;
}
