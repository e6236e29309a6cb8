#include "backends/ucx/initiator.h"

#include "backends/ucx/index.h"

static struct tow_ucx_initiator *initiator_of(struct tow_ucx_worker *worker)
{
    return TOW_CONTAINER(worker, struct tow_ucx_initiator, worker);
}

static struct tow_ucx_link *link_of(struct tow_chain *at)
{
    return TOW_CONTAINER(at, struct tow_ucx_link, in_initiator);
}

void tow_ucx_initiator_post(struct tow_ucx_link *link, struct tow_op *op)
{
    struct tow_ucx_initiator *initiator = link->initiator;
    pthread_mutex_lock(&initiator->mail_lock);
    if (op && link->op_count++ == 0)
        tow_poke(&link->moved_at, tow_now());
    if (op) {
        op->stamp = 0;
        tow_chain_append(&link->mail, &op->link);
    }
    if (tow_chain_empty(&link->in_mail) && !initiator->closed) {
        tow_ref_get(link->owner);
        tow_chain_append(&initiator->mail, &link->in_mail);
        initiator->has_mail = true;
    }
    pthread_mutex_unlock(&initiator->mail_lock);
    tow_task_wake(&initiator->worker.task);
}

static void take_mail(struct tow_ucx_initiator *initiator)
{
    pthread_mutex_lock(&initiator->mail_lock);
    initiator->has_mail = false;
    for (struct tow_chain *at; (at = tow_chain_pop(&initiator->mail));) {
        struct tow_ucx_link *link = TOW_CONTAINER(at, struct tow_ucx_link, in_mail);
        tow_chain_each (op, &link->mail)
            tow_chain_move(&link->ops, op);
        if (!tow_chain_empty(&link->in_initiator))
            tow_ref_put(link->owner); /* never the last */
        tow_chain_move(&initiator->active, &link->in_initiator);
    }
    pthread_mutex_unlock(&initiator->mail_lock);
}

static void rouse_all(struct tow_ucx_initiator *initiator)
{
    tow_chain_each (at, &initiator->resting)
        tow_chain_move(&initiator->active, at);
}

static void receive(struct tow_ucx_worker *worker, const struct tow_ucx_message *message)
{
    struct tow_ucx_initiator *initiator = initiator_of(worker);
    struct tow_range *node = tow_index_find(&initiator->sessions, message->header.session);
    if (!node)
        return;
    struct tow_ucx_link *link = TOW_CONTAINER(node, struct tow_ucx_link, by_session);
    tow_chain_move(&initiator->active, &link->in_initiator);
    tow_ucx_link_receive(link, message);
}

static bool tend(struct tow_ucx_worker *worker, struct tow_chain *ended, uint64_t *due)
{
    struct tow_ucx_initiator *initiator = initiator_of(worker);
    if (initiator->has_mail)
        take_mail(initiator);
    if (initiator->attention && atomic_exchange(&initiator->attention, false))
        rouse_all(initiator);
    bool busy = false;
    uint64_t now = tow_now();
    tow_chain_each (at, &initiator->active) {
        struct tow_ucx_link *link = link_of(at);
        uint64_t link_due = TOW_NEVER;
        busy |= tow_ucx_link_tend(link, now, ended, &link_due);
        *due = tow_min(*due, link_due);
        if (link_due != TOW_NEVER || !tow_chain_empty(&link->ops))
            continue;
        tow_chain_remove(at);
        if (link->phase == TOW_UCX_DOWN)
            tow_ref_put(link->owner);
        else
            tow_chain_append(&initiator->resting, at);
    }
    return busy || !tow_chain_empty(ended);
}

void tow_ucx_initiator_reset(struct tow_ucx_initiator *initiator, uint64_t now)
{
    rouse_all(initiator);
    tow_chain_each (at, &initiator->active) {
        tow_ucx_link_abandon(link_of(at), now);
        tow_ucx_grants_clear(&link_of(at)->grants);
    }
    tow_ucx_worker_close(&initiator->worker);
    tow_chain_each (at, &initiator->active) {
        link_of(at)->watch.ep = NULL;
        link_of(at)->requests = 0;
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
    tend(worker, &none, &worker->due);
    pthread_mutex_unlock(&worker->lock);
}
