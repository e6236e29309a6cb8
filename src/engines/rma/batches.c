#include "engines/rma/batches.h"

#include "net/rdma.h"
#include "schedule/preamble.h"

/* An errand that has been put aside. */
struct errand {
    struct tow_chain node;
    struct tow_rma_header header;
    size_t size;
    uint8_t batch[];
};

/* A search among the sessions of one striper. */
struct search {
    uint64_t initiator;
    struct tow_rma_origin origin;
    bool (*test)(struct tow_rma_session *session, const struct tow_rma_origin *origin);
};

static bool visit_striped(struct tow_range *node, void *arg)
{
    const struct search *search = arg;
    struct tow_rma_session *session = TOW_CONTAINER(node, struct tow_rma_session, by_initiator);
    return session->is_striped && session->initiator == search->initiator &&
           session->origin.striper == search->origin.striper &&
           search->test(session, &search->origin);
}

static bool search_striper(struct tow_rma_batches *batches, struct search search)
{
    uint64_t number = search.initiator / 2;
    return tow_ranges_covering(batches->initiators, 0, number, number + 1, visit_striped, &search);
}

static bool has_dismissed(struct tow_rma_session *session, const struct tow_rma_origin *origin)
{
    return origin->generation < session->floors[origin->link];
}

bool tow_rma_batches_have_dismissed(struct tow_rma_batches *batches, uint64_t initiator,
                                    const struct tow_rma_origin *origin)
{
    return search_striper(batches, (struct search){initiator, *origin, has_dismissed});
}

struct delivery {
    struct tow_rma_worker *worker;
    const struct tow_rma_message *message;
};

static void acknowledge(void *arg)
{
    const struct delivery *delivery = arg;
    tow_rma_answer(delivery->worker, delivery->message, TOW_RMA_RECEIPT, TOW_OK);
}

static void deliver(struct tow_rma_session *session, const struct tow_rma_message *message)
{
    struct tow_services *services = session->worker->core->services;
    uint32_t lost = (uint32_t)message->header.status;
    tow_status status =
        lost < session->notes_lost
            ? tow_fail(TOW_ERR_CANCELED, "later notifications have overtaken these")
            : services->deliver(services, session->borrower.name, message->payload.data,
                                message->payload.size, acknowledge,
                                &(struct delivery){session->worker, message});
    session->notes_lost = (uint32_t)tow_max(session->notes_lost, lost);
    tow_rma_history_note(&session->history, message->header.number, status == TOW_OK);
    if (status != TOW_OK)
        tow_rma_answer(session->worker, message, TOW_RMA_RECEIPT, status);
}

static void deliver_again(struct tow_rma_session *session, const struct tow_rma_message *message)
{
    enum tow_rma_past past = tow_rma_history_look_up(&session->history, message->header.number);
    if (past == TOW_RMA_NEW)
        deliver(session, message);
    else if (past == TOW_RMA_DELIVERED || !message->payload.size)
        tow_rma_answer(session->worker, message, TOW_RMA_RECEIPT, TOW_OK);
    else
        tow_rma_answer(session->worker, message, TOW_RMA_RECEIPT,
                       tow_fail(TOW_ERR_PEER_LOST,
                                "it cannot tell whether these notifications arrived "
                                "before a stalled connection was closed"));
}

static bool end_if_older(struct tow_rma_session *session, const struct tow_rma_origin *origin)
{
    if (session->origin.link == origin->link && session->origin.generation < origin->generation)
        tow_rma_session_end_soon(session);
    return false;
}

/* Where a batch has arrived. */
struct arrival {
    struct tow_rma_batches *batches;
    struct tow_rma_session *session;
};

static void dismiss_link(void *arg, unsigned link, uint64_t generation)
{
    const struct arrival *arrival = arg;
    struct tow_rma_session *bearer = arrival->session;
    bearer->floors[link] = tow_max(bearer->floors[link], generation);
    search_striper(arrival->batches, (struct search){bearer->initiator,
                                                     {bearer->origin.striper, link, generation},
                                                     end_if_older});
}

static bool is_nic_down(void *arg, uint16_t nic)
{
    const struct tow_rma_core *core = ((struct arrival *)arg)->session->worker->core;
    const char *device = nic && nic < core->context_count ? core->contexts[nic]->device : NULL;
    return device && tow_named_nic_is_down(device);
}

/* No connection can be closed from within the library's callback. So an errand only marks the
 * sessions that it dismisses, and is answered once the target has ended them. `status` is the
 * answer. */
static tow_status put_aside(struct tow_rma_batches *batches, struct tow_rma_session *session,
                            const struct tow_rma_message *message, tow_status status)
{
    struct errand *errand = malloc(sizeof(*errand) + message->payload.size);
    if (!errand)
        return tow_fail_memory();
    *errand = (struct errand){.header = message->header, .size = message->payload.size};
    errand->header.status = status;
    memcpy(errand->batch, message->payload.data, errand->size);
    tow_chain_append(&batches->errands, &errand->node);
    session->notes_lost = (uint32_t)tow_max(session->notes_lost, (uint32_t)message->header.status);
    tow_rma_history_note(&session->history, message->header.number, true);
    return TOW_OK;
}

/* Only errands carry dismissals, and they may be repeated freely. */
tow_status tow_rma_batches_take(struct tow_rma_batches *batches, struct tow_rma_session *session,
                                const struct tow_rma_message *message)
{
    static const struct tow_preamble_hooks hooks = {dismiss_link, is_nic_down};
    struct tow_reader batch = message->payload;
    tow_status status =
        tow_preamble_obey(batch.data, batch.size, &hooks, &(struct arrival){batches, session});
    if (tow_rma_is_errand(batch.data, batch.size))
        return put_aside(batches, session, message, status);
    if (status != TOW_OK)
        tow_rma_answer(session->worker, message, TOW_RMA_RECEIPT, status);
    else if (message->header.verb == TOW_RMA_NOTIFY)
        deliver(session, message);
    else
        deliver_again(session, message);
    return TOW_OK;
}

/* An errand has no notification, but it tells the inbox how far its sender has counted. */
static void answer_errand(struct tow_rma_batches *batches, struct errand *errand)
{
    struct tow_rma_session *session =
        tow_rma_session_find(batches->sessions, errand->header.session);
    if (!session || !session->paired)
        return;
    struct tow_services *services = session->worker->core->services;
    struct tow_rma_header *receipt = &errand->header;
    receipt->verb = TOW_RMA_RECEIPT;
    if (receipt->status == TOW_OK)
        receipt->status = services->deliver(services, session->borrower.name, errand->batch,
                                            errand->size, NULL, NULL);
    tow_rma_send(session->worker, session->connection.ep, receipt, NULL, 0);
}

bool tow_rma_batches_answer_errands(struct tow_rma_batches *batches)
{
    bool any = !tow_chain_empty(&batches->errands);
    for (struct tow_chain *at; (at = tow_chain_pop(&batches->errands));) {
        struct errand *errand = TOW_CONTAINER(at, struct errand, node);
        answer_errand(batches, errand);
        free(errand);
    }
    return any;
}

void tow_rma_batches_init(struct tow_rma_batches *batches, struct tow_ranges *sessions,
                          struct tow_ranges *initiators)
{
    batches->sessions = sessions;
    batches->initiators = initiators;
    tow_chain_init(&batches->errands);
}
