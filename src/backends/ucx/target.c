#include "backends/ucx/target.h"

#include "backends/ucx/docks.h"
#include "backends/ucx/packed.h"
#include "base/log.h"
#include "engines/rma/index.h"
#include "lists/envelope.h"
#include "spi/transport.h"

#include <openssl/crypto.h>

enum {
    PAIRING_TRIES = 1024,
    PAIRINGS_AT_ONCE = 16, /* before UCX gets time to free their endpoints */
    SETTLING_ROUNDS = 64
};

static struct tow_ucx_target *target_of(struct tow_ucx_worker *worker)
{
    return TOW_CONTAINER(worker->leader, struct tow_ucx_target, worker);
}

static bool take_name(struct tow_reader name, char *into)
{
    if (name.failed || name.size > TOW_NAME_MAX || memchr(name.data, 0, name.size))
        return false;
    into[name.size] = '\0';
    tow_get(&name, into, name.size);
    return true;
}

static void call_attention(struct tow_ucx_session *session)
{
    tow_chain_move(session->needy, &session->in_needy);
}

static void connection_failed(struct tow_ucx_connection *connection)
{
    call_attention(TOW_CONTAINER(connection, struct tow_ucx_session, connection));
}

/* Counts a new session against TOW_CONNECTIONS. One that replaces another takes over its place. */
static bool count_connection(struct tow_ucx_target *target, const struct tow_ucx_session *session)
{
    struct tow_ucx_session *old = tow_ucx_session_find(&target->sessions, session->replaces);
    if (!old || !old->counted)
        return tow_services_admit(target->worker.context->services);
    old->counted = false;
    return true;
}

/* A dismissal is forgotten with the session that brought it. A greeting that comes later still is
 * harmless: its rail has been cut, and so never sends the messages that follow a WELCOME. */
static tow_status admit(struct tow_ucx_worker *worker, const struct tow_ucx_message *hello)
{
    struct tow_ucx_target *target = target_of(worker);
    struct tow_reader in = hello->payload, proof = tow_get_part(&in, TOW_RMA_PROOF_SIZE);
    if (proof.failed || (CRYPTO_memcmp(proof.data, target->proof, proof.size) != 0 &&
                         CRYPTO_memcmp(proof.data, target->scope_proof, proof.size) != 0))
        return tow_fail(TOW_ERR_DENIED, "the metadata's secret is not its own");
    if (target->is_closing)
        return tow_fail(TOW_ERR_PEER_LOST, "it is closing");
    uint64_t initiator = tow_get_u64(&in);
    struct tow_reader name = tow_get_part(&in, tow_get_u32(&in));
    char text[TOW_NAME_MAX + 1];
    bool is_striped = hello->header.status & TOW_RMA_STRIPED;
    struct tow_rma_origin origin = {0};
    if (is_striped)
        tow_get(&in, &origin, sizeof(origin));
    if (!take_name(name, text) || origin.link > TOW_LINKS_MAX || !tow_ucx_address_is_whole(in) ||
        hello->header.session == UINT64_MAX ||
        tow_ucx_session_find(&target->sessions, hello->header.session))
        return tow_fail(TOW_ERR_BAD_DATA, "the greeting is malformed");
    if (is_striped && tow_ucx_batches_have_dismissed(&target->batches, initiator, &origin))
        return tow_fail(TOW_ERR_PEER_LOST, "the link has been dismissed");
    struct tow_ucx_session *session = calloc(1, sizeof(*session) + in.size + TOW_UCX_ADDRESS_SLACK);
    if (!session)
        return tow_fail_memory();
    session->needy = &target->needy;
    session->worker = worker;
    session->is_striped = is_striped;
    session->origin = origin;
    tow_rma_borrower_init(&target->leases, &session->borrower, text);
    struct tow_services *services = worker->context->services;
    session->served = services->open_served(services, text, target->route);
    tow_chain_init(&session->in_needy);
    tow_chain_init(&session->parcels);
    tow_chain_init(&session->in_owing);
    tow_get(&in, session->address, in.size);
    session->initiator = initiator;
    session->borrower.revision = hello->header.status & UINT8_MAX;
    session->generation = (uint32_t)hello->header.status >> 8 & UINT8_MAX;
    session->replaces = hello->header.number;
    session->counted = count_connection(target, session);
    session->arrived_on = (uintptr_t)hello->reply;
    session->connection.failed = connection_failed;
    tow_index_insert(&target->sessions, &session->by_id, hello->header.session);
    tow_index_insert(&target->initiators, &session->by_initiator, initiator / 2);
    call_attention(session);
    return TOW_OK;
}

/* Adds the keys that the session's NIC has for the regions with these serials. */
static void put_keys(struct tow_rma_leases *leases, const struct tow_ucx_session *session,
                     struct tow_reader serials, size_t count, struct tow_writer *out)
{
    for (size_t i = 0; i < count; i++) {
        const struct tow_region *region =
            tow_rma_leases_region(leases, &session->borrower, tow_get_u64(&serials));
        const struct tow_ucx_key *key = region ? region->keys[TOW_UCX_ID] : NULL;
        struct tow_ucx_mapping mapping =
            key ? key->mappings[session->worker->context->number] : (struct tow_ucx_mapping){0};
        tow_put_u32(out, (uint32_t)mapping.packed_size);
        tow_put(out, mapping.packed, mapping.packed_size);
    }
}

static void grant(struct tow_ucx_target *target, struct tow_ucx_session *session,
                  const struct tow_ucx_message *ask)
{
    struct tow_rma_header header = ask->header;
    struct tow_rma_verdicts verdicts;
    size_t size =
        tow_rma_leases_grant(&target->leases, &session->borrower, &header, ask->payload, &verdicts);
    struct tow_writer out = {0};
    if (session->worker->context->number) {
        tow_put(&out, &verdicts, size);
        put_keys(&target->leases, session, ask->payload, size - sizeof(verdicts.fence_age), &out);
    }
    /* The initiator can do without the keys. */
    bool has_keys = out.size && !out.failed;
    tow_ucx_send(&session->worker->parcels, ask->reply, &header,
                 has_keys ? (void *)out.data : &verdicts, has_keys ? out.size : size);
    free(out.data);
}

static tow_status lend(struct tow_ucx_target *target, struct tow_ucx_session *session,
                       const struct tow_ucx_message *message)
{
    if (!session->paired)
        return tow_fail(TOW_ERR_BAD_DATA, "the session has not been welcomed");
    tow_chain_move(&target->owing, &session->in_owing);
    return tow_ucx_docks_serve(session->worker, &target->leases, session, message);
}

static void take_goodbye(struct tow_ucx_session *session)
{
    session->has_said_goodbye = true;
    tow_ucx_session_end_soon(session);
}

/* These may come on any of the initiator's connections, and after their session has ended. */
static void take_notice(struct tow_ucx_target *target, struct tow_ucx_session *session,
                        const struct tow_rma_header *notice)
{
    if (session && notice->verb == TOW_RMA_ABANDONED)
        tow_ucx_session_end_soon(session);
    else if (session)
        tow_rma_leases_take_back(&target->leases, &session->borrower, notice->number);
}

/* It is never refused, so that counting cannot fail a rail. */
static void take_report(struct tow_ucx_session *session, struct tow_reader in)
{
    for (int direction = TOW_READ; session && direction <= TOW_WRITE; direction++)
        tow_count_up(&session->served->bytes[direction], tow_get_u64(&in));
}

/* NIXL expects no answer, so a loss can only be logged. */
static void deliver_from_nixl(struct tow_services *services, struct tow_reader in)
{
    char sender[TOW_NAME_MAX + 1];
    struct tow_writer batch = {0};
    tow_envelope_enter(&in);
    struct tow_reader name = tow_field_get(&in, "name"), text = tow_field_get(&in, "msg");
    tow_status status = TOW_OK;
    if (in.failed || !take_name(name, sender) || text.size > TOW_NOTIFICATION_MAX) {
        status = tow_fail(TOW_ERR_BAD_DATA, "it is malformed or too large");
    } else {
        tow_put_u32(&batch, (uint32_t)text.size);
        tow_put(&batch, text.data, text.size);
        status = batch.failed
                     ? tow_fail_memory()
                     : services->deliver(services, sender, batch.data, batch.size, NULL, NULL);
    }
    if (status != TOW_OK)
        tow_log(TOW_LOG_WARN, "a notification from a NIXL agent is lost: %s", tow_last_error());
    free(batch.data);
}

static void receive(struct tow_ucx_worker *worker, const struct tow_ucx_message *message)
{
    struct tow_ucx_target *target = target_of(worker);
    struct tow_ucx_session *session =
        tow_ucx_session_find(&target->sessions, message->header.session);
    uint32_t verb = message->header.verb;
    tow_status status = TOW_OK;
    if (!message->reply)
        deliver_from_nixl(worker->context->services, message->payload);
    else if (verb == TOW_RMA_HELLO)
        status = admit(worker, message);
    else if (verb == TOW_RMA_RETURN || verb == TOW_RMA_ABANDONED)
        take_notice(target, session, &message->header);
    else if (verb == TOW_RMA_REPORT)
        take_report(session, message->payload);
    else if (!session || session->over || !session->counted || session->worker != worker)
        status = tow_fail(TOW_ERR_PEER_LOST, "it has ended the session");
    else if (verb == TOW_RMA_ASK)
        grant(target, session, message);
    else if (verb == TOW_RMA_NOTIFY || verb == TOW_RMA_NOTIFY_AGAIN)
        status = tow_ucx_batches_take(&target->batches, session, message);
    else if (verb == TOW_RMA_GOODBYE)
        take_goodbye(session);
    else if (verb == TOW_RMA_PUT || verb == TOW_RMA_FLUSH || verb == TOW_RMA_FETCH)
        status = tow_ucx_session_serve(worker, &target->leases, session, message);
    else if (verb == TOW_RMA_STAGE || verb == TOW_RMA_UNSTAGE || verb == TOW_RMA_STORE)
        status = lend(target, session, message);
    if (status != TOW_OK && verb != TOW_RMA_GOODBYE)
        tow_ucx_answer(worker, message, TOW_RMA_REFUSAL, status);
}

/* Lets UCX deal with what has arrived already. */
static void settle(struct tow_ucx_worker *worker)
{
    for (int i = 0; i < SETTLING_ROUNDS && tow_ucp.worker_progress(worker->handle); i++)
        continue;
}

/* UCX drops what still arrives for a closed endpoint, so the leases end only after that. */
static void end_session(struct tow_ucx_target *target, struct tow_ucx_session *session)
{
    struct tow_ucx_worker *worker = session->worker;
    tow_ranges_remove(&target->sessions, &session->by_id);
    tow_ranges_remove(&target->initiators, &session->by_initiator);
    tow_ucx_void(&session->parcels);
    target->endpoints -= session->paired && worker == &target->worker;
    if (!session->has_said_goodbye && session->paired)
        tow_rma_archive_keep(&target->archive, session->by_id.start, session->history);
    if (session->connection.ep)
        tow_ucx_disconnect(worker, &session->connection, worker->context->handles_errors);
    settle(worker);
    tow_chain_remove(&session->in_needy);
    tow_chain_remove(&session->in_owing);
    tow_ucx_docks_end(worker, session);
    tow_rma_leases_end(&target->leases, &session->borrower);
    worker->context->services->connections -= session->counted;
    worker->context->services->close_served(session->served);
    free(session);
}

/* UCX joins the n-th endpoint that each of two workers makes to the other. The session must own the
 * endpoint that the greeting came on, in order to see it break and to close it. The initiator's
 * count is ahead by the endpoints that it gave up before their greeting arrived, so this makes and
 * closes endpoints until it gets that one. */
static bool pair_up(struct tow_ucx_worker *worker, struct tow_ucx_session *session)
{
    for (int tries = 1; tow_ucx_connect(worker, session->address, &session->connection) == TOW_OK;
         tries++) {
        if ((uintptr_t)session->connection.ep == session->arrived_on ||
            !worker->context->handles_errors)
            return true;
        tow_ucx_disconnect(worker, &session->connection, true);
        if (tries == PAIRING_TRIES)
            break;
        if (tries % PAIRINGS_AT_ONCE == 0)
            settle(worker);
    }
    return false;
}

static bool tell(struct tow_ucx_session *session, enum tow_rma_verb verb)
{
    struct tow_rma_header header = {verb, 0, session->by_id.start, TOW_RMA_REVISION};
    return tow_ucx_send(&session->worker->parcels, session->connection.ep, &header, NULL, 0) ==
           UCS_OK;
}

/* Refuses a session. This follows pair_up(), or each refusal would put the initiator's count of
 * endpoints further ahead. */
static void turn_away(struct tow_ucx_session *session)
{
    static const char cause[] = "it has all the connections that it may (TOW_CONNECTIONS)";
    struct tow_rma_header header = {TOW_RMA_REFUSAL, TOW_ERR_LIMIT, session->by_id.start};
    tow_ucx_send(&session->worker->parcels, session->connection.ep, &header, cause,
                 sizeof(cause) - 1);
    tow_ucx_disconnect(session->worker, &session->connection, false);
}

static bool welcome(struct tow_ucx_target *target, struct tow_ucx_session *session)
{
    if (!pair_up(session->worker, session))
        return false;
    if (!session->counted) {
        turn_away(session);
        return false;
    }
    session->paired = true;
    target->endpoints += session->worker == &target->worker;
    struct tow_ucx_session *old = tow_ucx_session_find(&target->sessions, session->replaces);
    if (old && old != session)
        end_session(target, old);
    if (session->replaces)
        session->history = tow_rma_archive_find(&target->archive, session->replaces);
    return tell(session, TOW_RMA_WELCOME);
}

/* Returns whether it has sent any. */
static bool send_owed_answers(struct tow_ucx_target *target, uint64_t *due)
{
    bool busy = false;
    tow_chain_each (at, &target->owing) {
        struct tow_ucx_session *session = TOW_CONTAINER(at, struct tow_ucx_session, in_owing);
        if (tow_ucx_docks_answer(session->worker, session, &busy))
            *due = tow_min(*due, tow_now() + TOW_UCX_GPU_POLL_NS);
        else
            tow_chain_remove(at);
    }
    return busy;
}

static bool tend(struct tow_ucx_worker *worker, struct tow_chain *ended, uint64_t *due)
{
    struct tow_ucx_target *target = target_of(worker);
    bool busy = send_owed_answers(target, due);
    for (struct tow_chain *at; (at = tow_chain_pop(&target->needy)); busy = true) {
        struct tow_ucx_session *session = TOW_CONTAINER(at, struct tow_ucx_session, in_needy);
        if (session->over || session->connection.failure != UCS_OK ||
            !(session->connection.ep || welcome(target, session)))
            end_session(target, session);
    }
    busy |= tow_ucx_batches_answer_errands(&target->batches);
    for (struct tow_rma_borrower *borrower;
         tow_chain_empty(&target->needy) &&
         (borrower = tow_rma_leases_next_recall(&target->leases));
         busy = true) {
        struct tow_ucx_session *session = TOW_CONTAINER(borrower, struct tow_ucx_session, borrower);
        if (!tell(session, TOW_RMA_RECALL))
            end_session(target, session);
    }
    return busy;
}

tow_status tow_ucx_target_open_worker(struct tow_ucx_worker *worker,
                                      struct tow_ucx_context *context)
{
    static const struct tow_ucx_role role = {receive, tend};
    tow_ucx_worker_init(worker, context, &role);
    tow_status status = tow_ucx_worker_open(worker);
    if (status == TOW_OK)
        context->nics = tow_ucx_address_domains(tow_ucx_worker_address(worker), TOW_UCX_RDMA);
    return status;
}

tow_status tow_ucx_target_open(struct tow_ucx_target *target, struct tow_ucx_context *context,
                               const struct tow_route *route)
{
    target->route = route;
    tow_rma_leases_init(&target->leases, context->services, route->name, TOW_UCX_ID,
                        &target->worker.task);
    tow_chain_init(&target->needy);
    tow_chain_init(&target->owing);
    tow_ucx_batches_init(&target->batches, &target->sessions, &target->initiators);
    tow_rma_archive_init(&target->archive);
    tow_rma_prove(context->services->identity.secret, target->proof);
    tow_rma_prove(context->services->scope_secret, target->scope_proof);
    tow_status status = tow_ucx_target_open_worker(&target->worker, context);
    if (status != TOW_OK)
        return status;
    /* If the interfaces cannot be listed, the address is given out as it is. */
    tow_ucx_homes_find(&target->homes, tow_ucx_worker_address(&target->worker));
    tow_task_wake(&target->worker.task);
    return TOW_OK;
}

void tow_ucx_target_add(struct tow_ucx_target *target, struct tow_ucx_worker *worker)
{
    tow_ucx_worker_enter(&target->worker);
    tow_ucx_worker_follow(worker, &target->worker);
    tow_ucx_worker_leave(&target->worker);
}

static struct tow_ucx_session *any_session(const struct tow_ucx_target *target)
{
    struct tow_range *node = target->sessions.root;
    return node ? TOW_CONTAINER(node, struct tow_ucx_session, by_id) : NULL;
}

void tow_ucx_target_close(struct tow_ucx_target *target)
{
    tow_ucx_worker_lock(&target->worker);
    tow_ucx_worker_linger(&target->worker, NULL);
    target->is_closing = true;
    for (struct tow_ucx_session *session; (session = any_session(target));)
        end_session(target, session);
    tow_ucx_batches_answer_errands(&target->batches); /* which frees them */
    for (struct tow_ucx_worker *worker = &target->worker; worker; worker = worker->next)
        tow_ucx_worker_close(worker);
    tow_rma_archive_clear(&target->archive);
    tow_ucx_worker_unlock(&target->worker);
}

/* If UCX handles errors, it makes an endpoint for each initiator before it lets that initiator put
 * or get. An endpoint that no session has taken over may be a NIXL agent's. */
bool tow_ucx_has_strangers(void *instance, bool if_unsure)
{
    struct tow_ucx_target *target = instance;
    struct tow_ucx_worker *worker = &target->worker;
    if (!target->is_known || !worker->context->handles_errors)
        return target->is_known && if_unsure;
    tow_ucx_worker_enter(worker);
    settle(worker);
    tend(worker, NULL, &worker->due);
    uint64_t endpoints = tow_ucx_count_endpoints(worker);
    bool any = endpoints == UINT64_MAX ? if_unsure : endpoints > target->endpoints;
    tow_ucx_worker_leave(worker);
    return any;
}

struct dismissal {
    uint64_t initiator;
    unsigned left;
};

static bool is_dismissed(struct tow_range *node, void *arg)
{
    const struct dismissal *dismissal = arg;
    const struct tow_ucx_session *session =
        TOW_CONTAINER(node, struct tow_ucx_session, by_initiator);
    return session->initiator == dismissal->initiator &&
           tow_generation_is_left(session->generation, dismissal->left);
}

void tow_ucx_dismiss(void *instance, uint64_t initiator, unsigned left)
{
    struct tow_ucx_target *target = instance;
    struct dismissal dismissal = {initiator, left};
    uint64_t number = initiator / 2;
    tow_ucx_worker_enter(&target->worker);
    for (struct tow_range *node;
         (node = tow_ranges_covering(&target->initiators, 0, number, number + 1, is_dismissed,
                                     &dismissal));)
        end_session(target, TOW_CONTAINER(node, struct tow_ucx_session, by_initiator));
    tow_ucx_worker_leave(&target->worker);
}
