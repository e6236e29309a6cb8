#include "engines/rma/relay.h"

void tow_rma_relay_init(struct tow_rma_relay *relay, const struct tow_striper *striper)
{
    relay->striper = striper;
    pthread_mutex_init(&relay->lock, NULL);
    tow_chain_init(&relay->rails);
}

void tow_rma_relay_add(struct tow_rma_relay *relay, struct tow_rma_rail *rail)
{
    pthread_mutex_lock(&relay->lock);
    tow_chain_append(&relay->rails, &rail->in_relay);
    pthread_mutex_unlock(&relay->lock);
}

/* A rail that is not up repeats the notice when it next is. */
void tow_rma_relay_post(struct tow_rma_rail *rail, enum tow_rma_verb verb, uint64_t number)
{
    struct tow_rma_relay *relay = rail->peer->relay;
    if (!relay)
        return;
    pthread_mutex_lock(&relay->lock);
    relay->notices[relay->count++ % TOW_RMA_NOTICES] =
        (struct tow_rma_header){verb, 0, rail->by_session.start, number};
    tow_chain_each (at, &relay->rails) {
        struct tow_rma_rail *other = TOW_CONTAINER(at, struct tow_rma_rail, in_relay);
        if (other == rail || other->phase != TOW_RMA_UP)
            continue;
        tow_rma_entry_post(&other->entry);
        tow_task_wake(&other->worker->task);
    }
    pthread_mutex_unlock(&relay->lock);
}

bool tow_rma_relay_has_busy_links(struct tow_rma_relay *relay)
{
    bool any = false;
    pthread_mutex_lock(&relay->lock);
    tow_chain_each (at, &relay->rails) {
        const struct tow_rma_rail *rail = TOW_CONTAINER(at, struct tow_rma_rail, in_relay);
        any |= rail->link && rail->backlog.op_count;
    }
    pthread_mutex_unlock(&relay->lock);
    return any;
}

static struct tow_rma_header next_notice(struct tow_rma_relay *relay, uint64_t *seen)
{
    pthread_mutex_lock(&relay->lock);
    *seen = tow_max(*seen, relay->count - tow_min(relay->count, TOW_RMA_NOTICES));
    struct tow_rma_header notice = relay->notices[(*seen)++ % TOW_RMA_NOTICES];
    pthread_mutex_unlock(&relay->lock);
    return notice;
}

void tow_rma_relay_repeat(struct tow_rma_rail *rail)
{
    struct tow_rma_relay *relay = rail->peer->relay;
    while (relay && rail->relayed < relay->count && rail->fault.status == TOW_OK) {
        struct tow_rma_header notice = next_notice(relay, &rail->relayed);
        if (notice.session == rail->by_session.start)
            continue;
        tow_status result = tow_rma_send(rail->worker, rail->connection.ep, &notice, NULL, 0);
        if (result != TOW_OK)
            tow_rma_rail_fail(rail, result);
    }
}
