#include "backends/ucx/link.h"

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

static struct tow_ucx_worker *worker_of(const struct tow_ucx_link *link)
{
    return &link->initiator->worker;
}

static void connection_failed(struct tow_ucx_watch *watch)
{
    tow_ucx_initiator_rouse(TOW_CONTAINER(watch, struct tow_ucx_link, watch));
}

void tow_ucx_link_init(struct tow_ucx_link *link, struct tow_ucx_initiator *initiator,
                       const struct tow_ucx_peer *peer, struct tow_ref *owner)
{
    *link = (struct tow_ucx_link){.initiator = initiator, .peer = peer, .owner = owner};
    link->watch.failed = connection_failed;
    tow_chain_init(&link->mail);
    tow_chain_init(&link->in_mail);
    for (size_t i = 0; i < TOW_UCX_QUEUES; i++)
        tow_chain_init(&link->queues[i]);
    tow_chain_init(&link->sending);
    tow_chain_init(&link->awaited);
    tow_chain_init(&link->in_initiator);
    tow_ucx_grants_init(&link->grants);
}

void tow_ucx_link_fail(struct tow_ucx_link *link, ucs_status_t result)
{
    if (link->phase == TOW_UCX_CLOSING || link->fault.status != TOW_OK)
        return;
    tow_fault_keep(&link->fault,
                   tow_fail(result == UCS_ERR_NO_MEMORY ? TOW_ERR_NO_MEMORY : TOW_ERR_PEER_LOST,
                            "the connection failed: %s", tow_ucp.status_string(result)));
    tow_ucx_initiator_rouse(link);
}

void tow_ucx_link_send(struct tow_ucx_link *link, enum tow_ucx_verb verb, uint64_t number,
                       const void *payload, size_t size)
{
    bool notifies = verb == TOW_UCX_NOTIFY || verb == TOW_UCX_NOTIFY_AGAIN;
    struct tow_ucx_header header = {verb, notifies ? (int32_t)link->notes_lost : 0,
                                    link->by_session.start, number};
    ucs_status_t result = tow_ucx_send(worker_of(link), link->watch.ep, &header, payload, size);
    if (result != UCS_OK)
        tow_ucx_link_fail(link, result);
}

void tow_ucx_keep_refusal(struct tow_fault *fault, const struct tow_ucx_message *message)
{
    int32_t status = message->header.status;
    bool known = status < 0 && status >= TOW_ERR_CLOSED;
    tow_fault_keep(fault,
                   tow_fail(known ? (tow_status)status : TOW_ERR_BAD_DATA, "the peer refused: %.*s",
                            (int)tow_min(message->payload.size, 256), message->payload.data));
}

static void take_receipt(struct tow_ucx_link *link, const struct tow_ucx_message *message)
{
    tow_chain_each (at, &link->queues[TOW_UCX_NOTED]) {
        struct tow_op *op = tow_ucx_op_of(at);
        if (op->stamp > message->header.number)
            return;
        if (op->stamp < message->header.number)
            continue;
        op->state = NULL;
        if (message->header.status != TOW_OK)
            tow_ucx_keep_refusal(&op->fault, message);
        tow_ucx_queues_review(link, op);
        return;
    }
}

void tow_ucx_link_receive(struct tow_ucx_link *link, const struct tow_ucx_message *message)
{
    link->moved = true;
    switch (message->header.verb) {
    case TOW_UCX_WELCOME:
        link->phase = TOW_UCX_UP;
        link->abandoned_session = 0;
        break;
    case TOW_UCX_GRANT:
        tow_ucx_window_answer(link, message);
        break;
    case TOW_UCX_RECALL:
        link->recalled = true;
        break;
    case TOW_UCX_RECEIPT:
        take_receipt(link, message);
        break;
    case TOW_UCX_DATA:
    case TOW_UCX_LANDED:
    case TOW_UCX_PUT_FAILED:
    case TOW_UCX_FETCH_FAILED:
        tow_ucx_frames_receive(link, message);
        break;
    default:
        tow_ucx_keep_refusal(&link->fault, message);
    }
}

static tow_status greet(struct tow_ucx_link *link)
{
    const struct tow_ucx_worker *worker = worker_of(link);
    const char *name = worker->context->host->identity.name;
    struct tow_writer out = {0};
    tow_put(&out, link->peer->proof, sizeof(link->peer->proof));
    tow_put_u64(&out, worker->context->host->identity.incarnation);
    tow_put_u32(&out, (uint32_t)strlen(name));
    tow_put(&out, name, strlen(name));
    tow_put(&out, worker->address.data, worker->address.size);
    if (!out.failed)
        tow_ucx_link_send(link, TOW_UCX_HELLO, link->abandoned_session, out.data, out.size);
    free(out.data);
    return out.failed ? tow_fail_memory() : TOW_OK;
}

static tow_status dial(struct tow_ucx_link *link, uint64_t now)
{
    struct tow_ucx_worker *worker = worker_of(link);
    uint64_t session;
    tow_status status = tow_random(&session, sizeof(session));
    if (status == TOW_OK)
        status = tow_ucx_initiator_open(link->initiator);
    if (status == TOW_OK)
        status = tow_ucx_worker_check_room(worker);
    link->dialled = link->peer->address;
    if (status == TOW_OK)
        status = tow_ucx_connect(worker, link->dialled->bytes, &link->watch);
    link->is_short = status == TOW_ERR_NO_MEMORY;
    if (status != TOW_OK)
        return status;
    link->patience = tow_patience_start(STALL_NS, now);
    tow_index_insert(&link->initiator->sessions, &link->by_session, session >> 1 | 1);
    link->phase = TOW_UCX_GREETING;
    link->returns = link->timeouts = 0;
    link->recalled = false;
    if (!tow_ucx_window_open(link))
        return tow_fail_memory();
    /* NIXL answers no greeting, but a flush ends only when UCX has wired the endpoint up. */
    link->unflushed = link->peer->is_nixl;
    return link->peer->is_nixl ? TOW_OK : greet(link);
}

static void hang_up(struct tow_ucx_link *link, uint64_t now, bool force)
{
    link->phase = TOW_UCX_CLOSING;
    link->patience = tow_patience_start(CLOSE_NS, now);
    tow_ranges_remove(&link->initiator->sessions, &link->by_session);
    tow_ucx_frames_give_up(link);
    tow_ucx_probe_stop(&link->probe, worker_of(link));
    /* Without error handling, only the end of the worker ends its requests. */
    if (force && !worker_of(link)->context->handles_errors && link->requests)
        link->patience.left = 0;
    else
        tow_ucx_disconnect(worker_of(link), &link->watch,
                           force && worker_of(link)->context->handles_errors);
}

void tow_ucx_link_abandon(struct tow_ucx_link *link, uint64_t now)
{
    if (link->phase == TOW_UCX_UP)
        link->abandoned_session = link->by_session.start;
    if (link->phase == TOW_UCX_GREETING || link->phase == TOW_UCX_UP)
        hang_up(link, now, true);
}

static void go_down(struct tow_ucx_link *link, struct tow_chain *ended)
{
    tow_ucx_grants_clear(&link->grants);
    tow_ucx_window_close(link);
    tow_ucx_queues_restart(link, ended);
    if (link->fault.status != TOW_OK)
        link->unsettled = false;
    link->fault.status = TOW_OK;
    link->is_short = false;
    link->phase = TOW_UCX_DOWN;
}

static void give_back(struct tow_ucx_link *link)
{
    tow_ucx_grants_clear(&link->grants);
    link->recalled = false;
    if (!link->peer->is_nixl)
        tow_ucx_link_send(link, TOW_UCX_RETURN, ++link->returns, NULL, 0);
}

/* Pings and notifications do not renew leases, or a peer that watches would keep them for ever. */
static bool work(struct tow_ucx_link *link, uint64_t now, uint64_t *due)
{
    if (!link->transfers && link->grants.count && !link->peer->is_nixl && !link->retired) {
        uint64_t expiry = link->used_at + IDLE_NS;
        link->recalled |= now >= expiry;
        *due = link->recalled ? *due : tow_min(*due, expiry);
    }
    if (link->unsettled || link->recalled) {
        if (!tow_ucx_window_settle(link) || !tow_chain_empty(&link->grants.asked))
            return false;
        link->unsettled = false;
        if (link->recalled)
            give_back(link);
    }
    return tow_ucx_window_fill(link);
}

/* UCX 1.13 can abort a target whose initiator vanishes while they wire up, so this takes its time.
 */
static void retire(struct tow_ucx_link *link, uint64_t now, bool stalled, uint64_t *due)
{
    bool clean = link->phase == TOW_UCX_UP && !link->requests && !link->unsettled;
    if (clean && !link->peer->is_nixl)
        tow_ucx_link_send(link, TOW_UCX_GOODBYE, 0, NULL, 0);
    if (clean)
        tow_ucx_grants_clear(&link->grants);
    if (clean || stalled)
        hang_up(link, now, !clean);
    else
        *due = tow_min(*due, now + TOW_MS);
}

/* Takes a look at the link's patience. */
static bool has_waited(struct tow_ucx_link *link, uint64_t now, uint64_t *due)
{
    if (tow_patience_spent(&link->patience, now))
        return true;
    *due = tow_min(*due, tow_patience_next(&link->patience));
    return false;
}

static void note_progress(struct tow_ucx_link *link, uint64_t now)
{
    link->timeouts = link->moved ? 0 : link->timeouts + link->timed_out;
    if (link->moved) {
        tow_ucx_window_pace(link, now - tow_min(now, tow_peek(&link->moved_at)));
        tow_poke(&link->moved_at, now);
    }
    link->moved = link->timed_out = false;
    tow_patience_renew(&link->patience, tow_peek(&link->moved_at));
}

static bool tend_open(struct tow_ucx_link *link, uint64_t now, uint64_t *due)
{
    if (link->watch.failure != UCS_OK)
        tow_ucx_link_fail(link, link->watch.failure);
    if (link->phase == TOW_UCX_GREETING && link->peer->is_nixl && tow_ucx_window_settle(link))
        link->phase = TOW_UCX_UP;
    link->moved |= tow_ucx_probe_check(&link->probe);
    if (link->probe.op)
        tow_ucx_queues_review(link, link->probe.op);
    bool busy = link->phase == TOW_UCX_UP && link->fault.status == TOW_OK && work(link, now, due);
    note_progress(link, now);
    bool stuck =
        !tow_chain_empty(&link->queues[TOW_UCX_DRAINING]) || link->timeouts >= TIMEOUTS_MAX;
    bool stalled = (stuck || link->retired) && has_waited(link, now, due);
    if (link->fault.status != TOW_OK || (stuck && stalled) || link->dialled != link->peer->address)
        tow_ucx_link_abandon(link, now);
    else if (link->retired)
        retire(link, now, stalled, due);
    return busy;
}

bool tow_ucx_link_tend(struct tow_ucx_link *link, uint64_t now, struct tow_chain *ended,
                       uint64_t *due)
{
    if (link->transfers)
        link->used_at = now;
    tow_ucx_queues_collect(link, ended);
    bool busy = false, idle = link->phase == TOW_UCX_DOWN && !link->held;
    if (link->left && !idle)
        tow_fault_keep(&link->fault, tow_fail(TOW_ERR_PEER_LOST, "the route has failed"));
    if (link->phase == TOW_UCX_DOWN && !idle) {
        busy = true;
        if (link->fault.status == TOW_OK)
            tow_fault_keep(&link->fault, dial(link, now));
        if (link->phase == TOW_UCX_DOWN)
            go_down(link, ended);
    }
    if (link->phase == TOW_UCX_GREETING || link->phase == TOW_UCX_UP) {
        busy |= tend_open(link, now, due);
        tow_ucx_queues_collect(link, ended);
    }
    if (link->phase == TOW_UCX_CLOSING && link->requests && has_waited(link, now, due))
        tow_ucx_initiator_reset(link->initiator, now);
    if (link->phase == TOW_UCX_CLOSING && !link->requests) {
        busy = true;
        go_down(link, ended);
    }
    return busy;
}
