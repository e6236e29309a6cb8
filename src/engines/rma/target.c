#include "engines/rma/target.h"

#include "engines/rma/docks.h"

#include "engines/rma/index.h"

#include "spi/transport.h"

#include <openssl/crypto.h>

static struct tow_rma_target *target_of(struct tow_rma_worker *worker)
{
    return TOW_CONTAINER(worker->leader, struct tow_rma_target, worker);
}

bool tow_rma_take_name(struct tow_reader name, char *into)
{
    if (name.failed || name.size > TOW_NAME_MAX || memchr(name.data, 0, name.size))
        return false;
    into[name.size] = '\0';
    tow_get(&name, into, name.size);
    return true;
}

static void call_attention(struct tow_rma_session *session)
{
    tow_chain_move(session->needy, &session->in_needy);
}

static void connection_failed(struct tow_rma_connection *connection)
{
    call_attention(TOW_CONTAINER(connection, struct tow_rma_session, connection));
}

/* Counts a new session against TOW_CONNECTIONS. One that replaces another takes over its place. */
static bool count_connection(struct tow_rma_target *target, const struct tow_rma_session *session)
{
    struct tow_rma_session *old = tow_rma_session_find(&target->sessions, session->replaces);
    if (!old || !old->counted)
        return tow_services_admit(target->worker.core->services);
    old->counted = false;
    return true;
}

/* A dismissal is forgotten with the session that brought it. A greeting that comes later still is
 * harmless: its rail has been cut, and so never sends the messages that follow a WELCOME. */
static tow_status admit(struct tow_rma_worker *worker, const struct tow_rma_message *hello)
{
    struct tow_rma_target *target = target_of(worker);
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
    if (!tow_rma_take_name(name, text) || origin.link > TOW_LINKS_MAX ||
        !worker->driver->address_is_whole(in) || hello->header.session == UINT64_MAX ||
        tow_rma_session_find(&target->sessions, hello->header.session))
        return tow_fail(TOW_ERR_BAD_DATA, "the greeting is malformed");
    if (is_striped && tow_rma_batches_have_dismissed(&target->batches, initiator, &origin))
        return tow_fail(TOW_ERR_PEER_LOST, "the link has been dismissed");
    struct tow_rma_session *session = calloc(1, sizeof(*session) + in.size + TOW_RMA_ADDRESS_SLACK);
    if (!session)
        return tow_fail_memory();
    session->needy = &target->needy;
    session->worker = worker;
    session->is_striped = is_striped;
    session->origin = origin;
    tow_rma_borrower_init(&target->leases, &session->borrower, text);
    struct tow_services *services = worker->core->services;
    session->served = services->open_served(services, text, worker->core->route);
    tow_chain_init(&session->in_needy);
    tow_chain_init(&session->parcels);
    tow_chain_init(&session->in_owing);
    tow_chain_init(&session->in_vigil);
    session->address_size = in.size;
    tow_get(&in, session->address, in.size);
    session->initiator = initiator;
    session->borrower.revision = hello->header.status & UINT8_MAX;
    session->generation = (uint32_t)hello->header.status >> 8 & UINT8_MAX;
    session->replaces = hello->header.number;
    session->counted = count_connection(target, session);
    session->arrived_on = hello->reply;
    session->connection.failed = connection_failed;
    tow_index_insert(&target->sessions, &session->by_id, hello->header.session);
    tow_index_insert(&target->initiators, &session->by_initiator, initiator / 2);
    call_attention(session);
    return TOW_OK;
}

/* Adds the keys that the session's NIC has for the regions with these serials. */
static void put_keys(struct tow_rma_leases *leases, const struct tow_rma_session *session,
                     struct tow_reader serials, size_t count, struct tow_writer *out)
{
    for (size_t i = 0; i < count; i++) {
        const struct tow_region *region =
            tow_rma_leases_region(leases, &session->borrower, tow_get_u64(&serials));
        const struct tow_rma_key *key = region ? region->keys[leases->domain] : NULL;
        struct tow_rma_mapping mapping =
            key ? key->mappings[session->worker->context->number] : (struct tow_rma_mapping){0};
        tow_put_u32(out, (uint32_t)mapping.packed_size);
        tow_put(out, mapping.packed, mapping.packed_size);
    }
}

static void grant(struct tow_rma_target *target, struct tow_rma_session *session,
                  const struct tow_rma_message *ask)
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
    tow_rma_send(session->worker, ask->reply, &header, has_keys ? (void *)out.data : &verdicts,
                 has_keys ? out.size : size);
    free(out.data);
}

static tow_status lend(struct tow_rma_target *target, struct tow_rma_session *session,
                       const struct tow_rma_message *message)
{
    if (!session->paired)
        return tow_fail(TOW_ERR_BAD_DATA, "the session has not been welcomed");
    tow_chain_move(&target->owing, &session->in_owing);
    return tow_rma_docks_serve(session->worker, &target->leases, session, message);
}

static void take_goodbye(struct tow_rma_session *session)
{
    session->has_said_goodbye = true;
    tow_rma_session_end_soon(session);
}

/* These may come on any of the initiator's connections, and after their session has ended. */
static void take_notice(struct tow_rma_target *target, struct tow_rma_session *session,
                        const struct tow_rma_header *notice)
{
    if (session && notice->verb == TOW_RMA_ABANDONED)
        tow_rma_session_end_soon(session);
    else if (session)
        tow_rma_leases_take_back(&target->leases, &session->borrower, notice->number);
}

/* It is never refused, so that counting cannot fail a rail. */
static void take_report(struct tow_rma_session *session, struct tow_reader in)
{
    for (int direction = TOW_READ; session && direction <= TOW_WRITE; direction++)
        tow_count_up(&session->served->bytes[direction], tow_get_u64(&in));
}

static void receive(struct tow_rma_worker *worker, const struct tow_rma_message *message)
{
    struct tow_rma_target *target = target_of(worker);
    struct tow_rma_session *session =
        tow_rma_session_find(&target->sessions, message->header.session);
    uint32_t verb = message->header.verb;
    tow_status status = TOW_OK;
    if (verb == TOW_RMA_HELLO)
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
        status = tow_rma_batches_take(&target->batches, session, message);
    else if (verb == TOW_RMA_GOODBYE)
        take_goodbye(session);
    else if (verb == TOW_RMA_PUT || verb == TOW_RMA_FLUSH || verb == TOW_RMA_FETCH)
        status = tow_rma_session_serve(worker, &target->leases, session, message);
    else if (verb == TOW_RMA_STAGE || verb == TOW_RMA_UNSTAGE || verb == TOW_RMA_STORE)
        status = lend(target, session, message);
    if (status != TOW_OK && verb != TOW_RMA_GOODBYE)
        tow_rma_answer(worker, message, TOW_RMA_REFUSAL, status);
}

/* Nothing lands from a connection that has been cut off, so the leases end only after that. */
static void end_session(struct tow_rma_target *target, struct tow_rma_session *session)
{
    struct tow_rma_worker *worker = session->worker;
    tow_ranges_remove(&target->sessions, &session->by_id);
    tow_ranges_remove(&target->initiators, &session->by_initiator);
    tow_rma_void(&session->parcels);
    target->accepted -= session->paired && worker == &target->worker;
    if (!session->has_said_goodbye && session->paired)
        tow_rma_archive_keep(&target->archive, session->by_id.start, session->history);
    bool may_reach =
        !session->has_said_goodbye && tow_rma_leases_are_held(&target->leases, &session->borrower);
    if (session->connection.ep)
        tow_rma_disconnect(worker, &session->connection,
                           may_reach ? TOW_RMA_CUTTING_OFF : TOW_RMA_BY_FORCE);
    tow_rma_worker_settle(worker);
    tow_chain_remove(&session->in_vigil);
    tow_chain_remove(&session->in_needy);
    tow_chain_remove(&session->in_owing);
    tow_rma_docks_end(worker, session);
    tow_rma_leases_end(&target->leases, &session->borrower);
    worker->core->services->connections -= session->counted;
    worker->core->services->close_served(session->served);
    free(session);
}

static bool tell(struct tow_rma_session *session, enum tow_rma_verb verb)
{
    struct tow_rma_header header = {verb, 0, session->by_id.start, TOW_RMA_REVISION};
    return tow_rma_send(session->worker, session->connection.ep, &header, NULL, 0) == TOW_OK;
}

/* Refuses a session. It is accepted first, or on UCX each refusal would put the initiator's count
 * of endpoints further ahead. */
static void turn_away(struct tow_rma_session *session)
{
    static const char cause[] = "it has all the connections that it may (TOW_CONNECTIONS)";
    struct tow_rma_header header = {TOW_RMA_REFUSAL, TOW_ERR_LIMIT, session->by_id.start};
    tow_rma_send(session->worker, session->connection.ep, &header, cause, sizeof(cause) - 1);
    tow_rma_disconnect(session->worker, &session->connection, TOW_RMA_GENTLY);
}

static bool welcome(struct tow_rma_target *target, struct tow_rma_session *session)
{
    struct tow_rma_worker *worker = session->worker;
    if (!worker->driver->accept(worker, session->arrived_on,
                                tow_reader_of(session->address, session->address_size),
                                &session->connection))
        return false;
    if (!session->counted) {
        turn_away(session);
        return false;
    }
    session->paired = true;
    target->accepted += worker == &target->worker;
    tow_rma_vigil_add(&target->vigil, session);
    struct tow_rma_session *old = tow_rma_session_find(&target->sessions, session->replaces);
    if (old && old != session)
        end_session(target, old);
    if (session->replaces)
        session->history = tow_rma_archive_find(&target->archive, session->replaces);
    return tell(session, TOW_RMA_WELCOME);
}

/* Returns whether it has sent any. */
static bool send_owed_answers(struct tow_rma_target *target, uint64_t *due)
{
    bool busy = false;
    tow_chain_each (at, &target->owing) {
        struct tow_rma_session *session = TOW_CONTAINER(at, struct tow_rma_session, in_owing);
        if (tow_rma_docks_answer(session->worker, session, &busy))
            *due = tow_min(*due, tow_now() + TOW_RMA_GPU_POLL_NS);
        else
            tow_chain_remove(at);
    }
    return busy;
}

static bool tend(struct tow_rma_worker *worker, struct tow_chain *ended, uint64_t *due)
{
    struct tow_rma_target *target = target_of(worker);
    bool busy = send_owed_answers(target, due);
    tow_rma_vigil_keep(&target->vigil, &target->leases, due);
    for (struct tow_chain *at; (at = tow_chain_pop(&target->needy)); busy = true) {
        struct tow_rma_session *session = TOW_CONTAINER(at, struct tow_rma_session, in_needy);
        if (session->over || session->connection.failure.status != TOW_OK ||
            !(session->connection.ep || welcome(target, session)))
            end_session(target, session);
    }
    busy |= tow_rma_batches_answer_errands(&target->batches);
    for (struct tow_rma_borrower *borrower;
         tow_chain_empty(&target->needy) &&
         (borrower = tow_rma_leases_next_recall(&target->leases));
         busy = true) {
        struct tow_rma_session *session = TOW_CONTAINER(borrower, struct tow_rma_session, borrower);
        if (tell(session, TOW_RMA_RECALL))
            tow_rma_vigil_await(&target->vigil, session);
        else
            tow_rma_session_end_soon(session);
    }
    return busy;
}

tow_status tow_rma_target_open_worker(struct tow_rma_worker *worker,
                                      struct tow_rma_context *context)
{
    static const struct tow_rma_role role = {true, receive, tend};
    tow_rma_worker_init(worker, context, &role);
    return tow_rma_worker_open(worker);
}

tow_status tow_rma_target_open(struct tow_rma_target *target, struct tow_rma_context *context)
{
    const struct tow_rma_core *core = context->core;
    tow_rma_leases_init(&target->leases, core->services, core->route->name, core->driver->id,
                        &target->worker.task);
    tow_rma_vigil_init(&target->vigil);
    tow_chain_init(&target->needy);
    tow_chain_init(&target->owing);
    tow_rma_batches_init(&target->batches, &target->sessions, &target->initiators);
    tow_rma_archive_init(&target->archive);
    tow_rma_prove(core->services->identity.secret, target->proof);
    tow_rma_prove(core->services->scope_secret, target->scope_proof);
    tow_status status = tow_rma_target_open_worker(&target->worker, context);
    if (status == TOW_OK)
        tow_task_wake(&target->worker.task);
    return status;
}

void tow_rma_target_add(struct tow_rma_target *target, struct tow_rma_worker *worker)
{
    tow_rma_worker_enter(&target->worker);
    tow_rma_worker_follow(worker, &target->worker);
    tow_rma_worker_leave(&target->worker);
}

static struct tow_rma_session *any_session(const struct tow_rma_target *target)
{
    struct tow_range *node = target->sessions.root;
    return node ? TOW_CONTAINER(node, struct tow_rma_session, by_id) : NULL;
}

void tow_rma_target_close(struct tow_rma_target *target)
{
    tow_rma_worker_lock(&target->worker);
    tow_rma_worker_linger(&target->worker, NULL);
    target->is_closing = true;
    for (struct tow_rma_session *session; (session = any_session(target));)
        end_session(target, session);
    tow_rma_batches_answer_errands(&target->batches); /* which frees them */
    for (struct tow_rma_worker *worker = &target->worker; worker; worker = worker->next)
        tow_rma_worker_close(worker);
    tow_rma_archive_clear(&target->archive);
    tow_rma_worker_unlock(&target->worker);
}

struct dismissal {
    uint64_t initiator;
    unsigned left;
};

static bool is_dismissed(struct tow_range *node, void *arg)
{
    const struct dismissal *dismissal = arg;
    const struct tow_rma_session *session =
        TOW_CONTAINER(node, struct tow_rma_session, by_initiator);
    return session->initiator == dismissal->initiator &&
           tow_generation_is_left(session->generation, dismissal->left);
}

void tow_rma_dismiss(void *instance, uint64_t initiator, unsigned left)
{
    struct tow_rma_target *target = instance;
    struct dismissal dismissal = {initiator, left};
    uint64_t number = initiator / 2;
    tow_rma_worker_enter(&target->worker);
    for (struct tow_range *node;
         (node = tow_ranges_covering(&target->initiators, 0, number, number + 1, is_dismissed,
                                     &dismissal));)
        end_session(target, TOW_CONTAINER(node, struct tow_rma_session, by_initiator));
    tow_rma_worker_leave(&target->worker);
}
