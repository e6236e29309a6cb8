#include "engines/rma/initiator.h"

#include "engines/rma/hauls.h"
#include "engines/rma/index.h"
#include "engines/rma/lifecycle.h"

static struct tow_rma_initiator *initiator_of(struct tow_rma_worker *worker)
{
    return TOW_CONTAINER(worker, struct tow_rma_initiator, worker);
}

static struct tow_rma_rail *rail_of(struct tow_chain *at)
{
    return TOW_CONTAINER(at, struct tow_rma_rail, entry.node);
}

void tow_rma_initiator_add(struct tow_rma_initiator *initiator, struct tow_rma_rail *rail,
                           const struct tow_rma_far_end *far, struct tow_ref *owner)
{
    tow_rma_rail_init(rail, &initiator->worker, &initiator->sessions, far);
    tow_rma_entry_init(&rail->entry, &initiator->agenda, owner);
}

void tow_rma_initiator_post(struct tow_rma_rail *rail)
{
    tow_rma_entry_post(&rail->entry);
    tow_task_wake(&rail->worker->task);
}

void tow_rma_initiator_stop(struct tow_rma_rail *rail, struct tow_op *op)
{
    if (!tow_rma_backlog_must_stop(&rail->backlog, op))
        return;
    TOW_CHAIN(ended);
    tow_rma_worker_enter(rail->worker);
    if (tow_rma_backlog_must_stop(&rail->backlog, op))
        tow_rma_rail_stop(rail, op, &ended);
    tow_rma_worker_leave(rail->worker);
    tow_ops_complete(&ended);
}

void tow_rma_initiator_cut(struct tow_rma_rail *rail, uint64_t generation)
{
    TOW_CHAIN(ended);
    tow_rma_worker_enter(rail->worker);
    tow_rma_rail_cut(rail, generation, &ended);
    tow_rma_worker_leave(rail->worker);
    tow_ops_complete(&ended);
}

static void receive(struct tow_rma_worker *worker, const struct tow_rma_message *message)
{
    struct tow_range *node =
        tow_index_find(&initiator_of(worker)->sessions, message->header.session);
    if (node)
        tow_rma_rail_receive(TOW_CONTAINER(node, struct tow_rma_rail, by_session), message);
}

/* The last resort for requests that the library does not end: abandons the rails and the worker. */
static void reset(struct tow_rma_initiator *initiator, uint64_t now)
{
    struct tow_rma_agenda *agenda = &initiator->agenda;
    tow_chain_each (at, &agenda->resting)
        tow_rma_entry_rouse(&rail_of(at)->entry);
    tow_chain_each (at, &agenda->active) {
        tow_rma_rail_abandon(rail_of(at), now);
        tow_rma_grants_clear(&rail_of(at)->grants);
        tow_rma_hauls_close_keys(rail_of(at));
    }
    tow_rma_worker_close(&initiator->worker);
    tow_chain_each (at, &agenda->active) {
        rail_of(at)->connection.ep = NULL;
        tow_rma_hauls_close(rail_of(at));
        tow_rma_slots_close(rail_of(at));
        tow_rma_entry_rouse(&rail_of(at)->entry);
    }
}

static bool tend_rail(struct tow_rma_initiator *initiator, struct tow_rma_rail *rail, uint64_t now,
                      struct tow_chain *ended)
{
    rail->entry.roused = false;
    enum tow_rma_outcome outcome = tow_rma_rail_tend(rail, now, ended);
    if (outcome == TOW_RMA_STUCK)
        reset(initiator, now);
    bool busy = outcome != TOW_RMA_QUIET || rail->entry.roused;
    initiator->polling -= rail->polls;
    rail->polls = rail->requests || rail->probe_slot;
    initiator->polling += rail->polls;
    /* No callback tells of a probe's end, so its rail stays active. */
    if (busy || rail->probe_slot)
        return busy;
    if (rail->phase == TOW_RMA_DOWN)
        tow_rma_entry_drop(&rail->entry);
    else
        tow_rma_entry_rest(&rail->entry);
    return false;
}

static bool tend(struct tow_rma_worker *worker, struct tow_chain *ended, uint64_t *due)
{
    struct tow_rma_initiator *initiator = initiator_of(worker);
    struct tow_rma_agenda *agenda = &initiator->agenda;
    uint64_t now = tow_now();
    bool busy = false;
    tow_rma_agenda_begin(agenda, now);
    tow_chain_each (at, &agenda->active)
        busy |= tend_rail(initiator, rail_of(at), now, ended);
    *due = tow_min(*due, tow_rma_agenda_due(agenda));
    /* Not every transport signals that there is room to send again. */
    if (initiator->polling)
        *due = tow_min(*due, now + TOW_MS);
    return busy || agenda->has_roused || !tow_chain_empty(ended);
}

void tow_rma_initiator_init(struct tow_rma_initiator *initiator, struct tow_rma_context *context)
{
    static const struct tow_rma_role role = {false, receive, tend};
    tow_rma_worker_init(&initiator->worker, context, &role);
    tow_rma_agenda_init(&initiator->agenda);
}

void tow_rma_initiator_close(struct tow_rma_initiator *initiator)
{
    struct tow_rma_worker *worker = &initiator->worker;
    TOW_CHAIN(errands);
    tow_rma_agenda_close(&initiator->agenda);
    tow_rma_worker_lock(worker);
    tow_rma_worker_linger(worker, &errands);
    reset(initiator, tow_now());
    while (initiator->agenda.has_mail || !tow_chain_empty(&initiator->agenda.active))
        tend(worker, &errands, &worker->due);
    tow_rma_worker_unlock(worker);
    tow_ops_complete(&errands);
}
