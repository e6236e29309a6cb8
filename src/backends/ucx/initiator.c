#include "backends/ucx/initiator.h"

#include "backends/ucx/index.h"

static struct tow_ucx_initiator *initiator_of(struct tow_ucx_worker *worker)
{
    return TOW_CONTAINER(worker, struct tow_ucx_initiator, worker);
}

static struct tow_ucx_rail *rail_of(struct tow_chain *at)
{
    return TOW_CONTAINER(at, struct tow_ucx_rail, in_initiator);
}

void tow_ucx_initiator_post(struct tow_ucx_rail *rail, struct tow_op *op)
{
    struct tow_ucx_initiator *initiator = rail->initiator;
    pthread_mutex_lock(&initiator->mail_lock);
    if (op && rail->op_count++ == 0)
        tow_poke(&rail->moved_at, tow_now());
    if (op) {
        op->stamp = 0;
        op->holder = rail;
        tow_chain_append(&rail->mail, &op->node);
    }
    if (tow_chain_empty(&rail->in_mail) && !initiator->closed) {
        tow_ref_get(rail->owner);
        tow_chain_append(&initiator->mail, &rail->in_mail);
        initiator->has_mail = true;
    }
    pthread_mutex_unlock(&initiator->mail_lock);
    tow_task_wake(&initiator->worker.task);
}

void tow_ucx_initiator_rouse(struct tow_ucx_rail *rail)
{
    struct tow_ucx_initiator *initiator = rail->initiator;
    rail->roused = initiator->has_roused = true;
    if (!rail->rests)
        return;
    rail->rests = false;
    if (rail->due != TOW_NEVER)
        tow_ranges_remove(&initiator->timers, &rail->by_due);
    tow_chain_move(&initiator->active, &rail->in_initiator);
}

static void take_mail(struct tow_ucx_initiator *initiator)
{
    pthread_mutex_lock(&initiator->mail_lock);
    initiator->has_mail = false;
    for (struct tow_chain *at; (at = tow_chain_pop(&initiator->mail));) {
        struct tow_ucx_rail *rail = TOW_CONTAINER(at, struct tow_ucx_rail, in_mail);
        if (tow_chain_empty(&rail->in_initiator))
            tow_chain_append(&initiator->active, &rail->in_initiator);
        else
            tow_ref_put(rail->owner); /* never the last */
        tow_ucx_initiator_rouse(rail);
        tow_chain_each (op, &rail->mail)
            tow_ucx_queues_add(rail, tow_op_of(op));
    }
    pthread_mutex_unlock(&initiator->mail_lock);
}

void tow_ucx_initiator_stop(struct tow_ucx_rail *rail, struct tow_op *op)
{
    struct tow_ucx_initiator *initiator = rail->initiator;
    struct tow_chain ended;
    tow_chain_init(&ended);
    tow_ucx_worker_enter(&initiator->worker);
    if (op->holder == rail && op->abort) {
        take_mail(initiator);
        tow_ucx_queues_review(rail, op);
        tow_ucx_queues_collect(rail, &ended);
    }
    tow_ucx_worker_leave(&initiator->worker);
    tow_ops_complete(&ended);
}

static void receive(struct tow_ucx_worker *worker, const struct tow_ucx_message *message)
{
    struct tow_ucx_initiator *initiator = initiator_of(worker);
    struct tow_range *node = tow_index_find(&initiator->sessions, message->header.session);
    if (!node)
        return;
    struct tow_ucx_rail *rail = TOW_CONTAINER(node, struct tow_ucx_rail, by_session);
    tow_ucx_initiator_rouse(rail);
    tow_ucx_rail_receive(rail, message);
}

static struct tow_ucx_rail *first_due(const struct tow_ucx_initiator *initiator)
{
    struct tow_range *node = tow_ranges_first(&initiator->timers);
    return node ? TOW_CONTAINER(node, struct tow_ucx_rail, by_due) : NULL;
}

/* A link with no connection is let go of instead. */
static void rest(struct tow_ucx_initiator *initiator, struct tow_ucx_rail *rail)
{
    tow_chain_remove(&rail->in_initiator);
    if (rail->phase == TOW_UCX_DOWN) {
        tow_ref_put(rail->owner);
        return;
    }
    rail->rests = true;
    tow_chain_append(&initiator->resting, &rail->in_initiator);
    if (rail->due != TOW_NEVER)
        tow_index_insert(&initiator->timers, &rail->by_due, rail->due);
}

static bool tend_rail(struct tow_ucx_initiator *initiator, struct tow_ucx_rail *rail, uint64_t now,
                      struct tow_chain *ended)
{
    rail->roused = false;
    rail->due = TOW_NEVER;
    bool busy = tow_ucx_rail_tend(rail, now, ended, &rail->due) || rail->roused;
    initiator->polling -= rail->polls;
    rail->polls = rail->requests || rail->probe.op;
    initiator->polling += rail->polls;
    /* A probe's end calls nothing back. */
    if (!busy && !rail->probe.op)
        rest(initiator, rail);
    return busy;
}

static bool tend(struct tow_ucx_worker *worker, struct tow_chain *ended, uint64_t *due)
{
    struct tow_ucx_initiator *initiator = initiator_of(worker);
    if (initiator->has_mail)
        take_mail(initiator);
    uint64_t now = tow_now();
    struct tow_ucx_rail *first;
    while ((first = first_due(initiator)) && first->due <= now)
        tow_ucx_initiator_rouse(first);
    bool busy = initiator->has_roused = false;
    tow_chain_each (at, &initiator->active)
        busy |= tend_rail(initiator, rail_of(at), now, ended);
    if ((first = first_due(initiator)))
        *due = tow_min(*due, first->due);
    /* Not every transport signals that there is room to send again. */
    if (initiator->polling)
        *due = tow_min(*due, now + TOW_MS);
    return busy || initiator->has_roused || !tow_chain_empty(ended);
}

void tow_ucx_initiator_reset(struct tow_ucx_initiator *initiator, uint64_t now)
{
    tow_chain_each (at, &initiator->resting)
        tow_ucx_initiator_rouse(rail_of(at));
    tow_chain_each (at, &initiator->active) {
        tow_ucx_rail_abandon(rail_of(at), now);
        tow_ucx_grants_clear(&rail_of(at)->grants);
    }
    tow_ucx_worker_close(&initiator->worker);
    tow_chain_each (at, &initiator->active) {
        rail_of(at)->watch.ep = NULL;
        rail_of(at)->requests = 0;
        tow_ucx_initiator_rouse(rail_of(at));
    }
}

void tow_ucx_initiator_init(struct tow_ucx_initiator *initiator, struct tow_ucx_context *context)
{
    static const struct tow_ucx_role role = {receive, tend};
    tow_ucx_worker_init(&initiator->worker, context, &role);
    tow_chain_init(&initiator->active);
    tow_chain_init(&initiator->resting);
    tow_chain_init(&initiator->mail);
    pthread_mutex_init(&initiator->mail_lock, NULL);
}

tow_status tow_ucx_initiator_open(struct tow_ucx_initiator *initiator)
{
    if (initiator->worker.handle)
        return TOW_OK;
    initiator->opened_at = TOW_NEVER;
    tow_status status = tow_ucx_worker_open(&initiator->worker);
    initiator->opened_at = tow_now();
    return status;
}

/* Every peer has been disconnected, so no op is left. */
void tow_ucx_initiator_close(struct tow_ucx_initiator *initiator)
{
    struct tow_ucx_worker *worker = &initiator->worker;
    struct tow_chain none;
    tow_chain_init(&none);
    pthread_mutex_lock(&initiator->mail_lock);
    initiator->closed = true;
    pthread_mutex_unlock(&initiator->mail_lock);
    pthread_mutex_lock(&worker->lock);
    tow_ucx_worker_linger(worker);
    tow_ucx_initiator_reset(initiator, tow_now());
    while (initiator->has_mail || !tow_chain_empty(&initiator->active))
        tend(worker, &none, &worker->due);
    pthread_mutex_unlock(&worker->lock);
}
