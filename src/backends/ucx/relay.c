#include "backends/ucx/relay.h"

void tow_ucx_relay_init(struct tow_ucx_relay *relay)
{
    pthread_mutex_init(&relay->lock, NULL);
    tow_chain_init(&relay->rails);
}

void tow_ucx_relay_add(struct tow_ucx_relay *relay, struct tow_ucx_rail *rail)
{
    pthread_mutex_lock(&relay->lock);
    tow_chain_append(&relay->rails, &rail->in_relay);
    pthread_mutex_unlock(&relay->lock);
}

/* A rail that is not up repeats the notice when it next is. */
void tow_ucx_relay_post(struct tow_ucx_rail *rail, enum tow_rma_verb verb, uint64_t number)
{
    struct tow_ucx_relay *relay = rail->peer->relay;
    if (!relay)
        return;
    pthread_mutex_lock(&relay->lock);
    relay->notices[relay->count++ % TOW_UCX_NOTICES] =
        (struct tow_rma_header){verb, 0, rail->by_session.start, number};
    tow_chain_each (at, &relay->rails) {
        struct tow_ucx_rail *other = TOW_CONTAINER(at, struct tow_ucx_rail, in_relay);
        if (other == rail || other->phase != TOW_UCX_UP)
            continue;
        tow_rma_entry_post(&other->entry);
        tow_task_wake(&other->worker->task);
    }
    pthread_mutex_unlock(&relay->lock);
}

static struct tow_rma_header next_notice(struct tow_ucx_relay *relay, uint64_t *seen)
{
    pthread_mutex_lock(&relay->lock);
    *seen = tow_max(*seen, relay->count - tow_min(relay->count, TOW_UCX_NOTICES));
    struct tow_rma_header notice = relay->notices[(*seen)++ % TOW_UCX_NOTICES];
    pthread_mutex_unlock(&relay->lock);
    return notice;
}

void tow_ucx_relay_repeat(struct tow_ucx_rail *rail)
{
    struct tow_ucx_relay *relay = rail->peer->relay;
    while (relay && rail->relayed < relay->count && rail->fault.status == TOW_OK) {
        struct tow_rma_header notice = next_notice(relay, &rail->relayed);
        if (notice.session == rail->by_session.start)
            continue;
        ucs_status_t result =
            tow_ucx_send(&rail->worker->parcels, rail->connection.ep, &notice, NULL, 0);
        if (result != UCS_OK)
            tow_ucx_rail_fail(rail, result);
    }
}
