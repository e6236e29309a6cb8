#include "backends/ucx/target.h"

#include "backends/ucx/index.h"
#include "backends/ucx/packed.h"
#include "backends/ucx/session.h"
#include "backends/ucx/ucx.h"
#include "base/envelope.h"
#include "base/log.h"
#include "base/os.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

enum {
    PAIRING_TRIES = 64,
    SETTLING_ROUNDS = 64
};

static struct tow_ucx_target *target_of(struct tow_ucx_worker *worker)
{
    return TOW_CONTAINER(worker, struct tow_ucx_target, worker);
}

static struct tow_ucx_session *find_session(struct tow_ucx_target *target, uint64_t id)
{
    struct tow_range *node = tow_index_find(&target->sessions, id);
    return node ? TOW_CONTAINER(node, struct tow_ucx_session, by_id) : NULL;
}

/* A failure carries this thread's last error. */
static void answer(struct tow_ucx_target *target, const struct tow_ucx_message *message,
                   enum tow_ucx_verb verb, tow_status status)
{
    struct tow_ucx_header header = {verb, status, message->header.session, message->header.number};
    const char *cause = status == TOW_OK ? "" : tow_last_error();
    tow_ucx_send(&target->worker, message->reply, &header, cause, strlen(cause));
}

static bool take_name(struct tow_reader name, char *into)
{
    if (name.failed || name.size > TOW_NAME_MAX || memchr(name.data, 0, name.size))
        return false;
    into[name.size] = '\0';
    tow_get(&name, into, name.size);
    return true;
}

static bool seat(struct tow_ucx_target *target, struct tow_ucx_session *session)
{
    pthread_mutex_lock(&target->leases_lock);
    while (session->seat < target->seat_count && target->seats[session->seat])
        session->seat++;
    bool room = tow_grow(&target->seats, &target->seat_capacity, session->seat + 1,
                         sizeof(struct tow_ucx_session *));
    if (room) {
        target->seats[session->seat] = session;
        target->seat_count = tow_max(target->seat_count, session->seat + 1);
        session->lease = ++target->last_lease;
    }
    pthread_mutex_unlock(&target->leases_lock);
    return room;
}

/* A successor inherits the place of the session that it ends. */
static bool count_connection(struct tow_ucx_target *target, const struct tow_ucx_session *session)
{
    struct tow_ucx_session *old = find_session(target, session->replaces);
    if (!old || !old->counted)
        return tow_host_admit(target->worker.context->host);
    old->counted = false;
    return true;
}

static tow_status admit(struct tow_ucx_target *target, const struct tow_ucx_message *hello)
{
    struct tow_reader in = hello->payload, proof = tow_get_part(&in, TOW_UCX_PROOF_SIZE);
    if (proof.failed || CRYPTO_memcmp(proof.data, target->proof, proof.size) != 0)
        return tow_fail(TOW_ERR_DENIED, "the metadata's secret is not its own");
    uint64_t initiator = tow_get_u64(&in);
    struct tow_reader name = tow_get_part(&in, tow_get_u32(&in));
    char text[TOW_NAME_MAX + 1];
    if (!take_name(name, text) || !tow_ucx_address_is_whole(in) ||
        hello->header.session == UINT64_MAX || find_session(target, hello->header.session))
        return tow_fail(TOW_ERR_BAD_DATA, "the greeting is malformed");
    struct tow_ucx_session *session = calloc(1, sizeof(*session) + in.size + TOW_UCX_ADDRESS_SLACK);
    if (session)
        tow_text_copy(session->name, sizeof(session->name), text);
    if (!session || !seat(target, session)) {
        free(session);
        return tow_fail_memory();
    }
    tow_get(&in, session->address, in.size);
    session->initiator = initiator;
    session->replaces = hello->header.number;
    session->counted = count_connection(target, session);
    session->arrived_on = (uintptr_t)hello->reply;
    session->watch.alarm = &target->attention;
    tow_index_insert(&target->sessions, &session->by_id, hello->header.session);
    target->attention = true;
    return TOW_OK;
}

/* Under `leases_lock`. A new number voids all that was granted under the old one. */
static void count_returns(struct tow_ucx_target *target, struct tow_ucx_session *session,
                          uint64_t returns)
{
    if (returns <= session->returns)
        return;
    session->returns = returns;
    session->lease = ++target->last_lease;
    session->borrows = session->fenced = session->recall_wanted = session->recalled = false;
}

/* Returns the verdict. */
static uint8_t lend(struct tow_ucx_target *target, struct tow_ucx_session *session, uint64_t serial)
{
    struct tow_range *node = tow_index_find(&target->keys, serial);
    if (!node)
        return 0;
    struct tow_ucx_key *key = TOW_CONTAINER(node, struct tow_ucx_key, by_serial);
    size_t before = key->lease_capacity;
    if (key->revoked ||
        !tow_grow(&key->leases, &key->lease_capacity, session->seat + 1, sizeof(uint64_t)))
        return 0;
    memset(key->leases + before, 0, (key->lease_capacity - before) * sizeof(uint64_t));
    key->leases[session->seat] = session->lease;
    session->borrows = true;
    return (uint8_t)(TOW_UCX_LENT | tow_region_denies(key->region));
}

static void take_back(struct tow_ucx_target *target, struct tow_ucx_session *session,
                      uint64_t returns)
{
    pthread_mutex_lock(&target->leases_lock);
    count_returns(target, session, returns);
    pthread_mutex_unlock(&target->leases_lock);
}

/* The pin makes a fence either show in this answer or find the leases to recall. */
static void grant(struct tow_ucx_target *target, struct tow_ucx_session *session,
                  const struct tow_ucx_message *message)
{
    struct tow_reader serials = message->payload;
    struct tow_host *host = target->worker.context->host;
    struct {
        uint64_t fence_age;
        uint8_t verdicts[TOW_UCX_ASK_MAX];
    } out;
    size_t count = tow_min(serials.size / sizeof(uint64_t), TOW_UCX_ASK_MAX);
    host->pin(host);
    struct tow_fence fence = host->fence_of(host, session->name);
    if (fence.number == TOW_FENCE_HELD)
        count = 0;
    pthread_mutex_lock(&target->leases_lock);
    count_returns(target, session, message->header.number);
    for (size_t i = 0; i < count; i++)
        out.verdicts[i] = lend(target, session, tow_get_u64(&serials));
    pthread_mutex_unlock(&target->leases_lock);
    host->unpin(host);
    out.fence_age = tow_fence_age(fence);
    struct tow_ucx_header header = {
        .verb = TOW_UCX_GRANT, .session = message->header.session, .number = fence.number};
    tow_ucx_send(&target->worker, message->reply, &header, &out, sizeof(out.fence_age) + count);
}

struct delivery {
    struct tow_ucx_target *target;
    const struct tow_ucx_message *message;
};

static void acknowledge(void *arg)
{
    const struct delivery *delivery = arg;
    answer(delivery->target, delivery->message, TOW_UCX_RECEIPT, TOW_OK);
}

static void deliver(struct tow_ucx_target *target, struct tow_ucx_session *session,
                    const struct tow_ucx_message *message)
{
    struct tow_host *host = target->worker.context->host;
    uint32_t lost = (uint32_t)message->header.status;
    tow_status status =
        lost < session->notes_lost
            ? tow_fail(TOW_ERR_CANCELED, "later notifications have overtaken these")
            : host->deliver(host, session->name, message->payload.data, message->payload.size,
                            acknowledge, &(struct delivery){target, message});
    session->notes_lost = (uint32_t)tow_max(session->notes_lost, lost);
    if (status != TOW_OK)
        answer(target, message, TOW_UCX_RECEIPT, status);
}

/* NIXL expects no answer, so a loss can only be logged. */
static void deliver_from_nixl(struct tow_host *host, struct tow_reader in)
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
        status = batch.failed ? tow_fail_memory()
                              : host->deliver(host, sender, batch.data, batch.size, NULL, NULL);
    }
    if (status != TOW_OK)
        tow_log(TOW_LOG_WARN, "a notification from a NIXL agent is lost: %s", tow_last_error());
    free(batch.data);
}

static void receive(struct tow_ucx_worker *worker, const struct tow_ucx_message *message)
{
    struct tow_ucx_target *target = target_of(worker);
    struct tow_ucx_session *session = find_session(target, message->header.session);
    uint32_t verb = message->header.verb;
    tow_status status = TOW_OK;
    if (!message->reply)
        deliver_from_nixl(worker->context->host, message->payload);
    else if (verb == TOW_UCX_HELLO)
        status = admit(target, message);
    else if (!session || session->over || !session->counted)
        status = tow_fail(TOW_ERR_PEER_LOST, "it has ended the session");
    else if (verb == TOW_UCX_ASK)
        grant(target, session, message);
    else if (verb == TOW_UCX_RETURN)
        take_back(target, session, message->header.number);
    else if (verb == TOW_UCX_NOTIFY)
        deliver(target, session, message);
    else if (verb == TOW_UCX_GOODBYE)
        target->attention = session->over = true;
    else if (verb == TOW_UCX_PUT || verb == TOW_UCX_FLUSH || verb == TOW_UCX_FETCH)
        status = tow_ucx_session_serve(target, session, message);
    if (status != TOW_OK && verb != TOW_UCX_GOODBYE)
        answer(target, message, TOW_UCX_REFUSAL, status);
}

/* UCX drops what still arrives for a closed endpoint, so only then do the leases end. */
static void end_session(struct tow_ucx_target *target, struct tow_ucx_session *session)
{
    struct tow_ucx_worker *worker = &target->worker;
    tow_ranges_remove(&target->sessions, &session->by_id);
    tow_ucx_void(worker, session);
    if (session->watch.ep)
        tow_ucx_disconnect(worker, &session->watch, worker->context->handles_errors);
    for (int i = 0; i < SETTLING_ROUNDS && tow_ucp.worker_progress(worker->handle); i++)
        continue;
    pthread_mutex_lock(&target->leases_lock);
    target->seats[session->seat] = NULL;
    pthread_mutex_unlock(&target->leases_lock);
    worker->context->host->connections -= session->counted;
    free(session);
}

/* UCX joins the n-th endpoint that each of two workers makes to the other. Taking over the one that
 * the greeting came on is what lets us see it break, and close it. The initiator is ahead by those
 * that it gave up before they were heard of. */
static bool pair_up(struct tow_ucx_worker *worker, struct tow_ucx_session *session)
{
    for (int tries = 1; tow_ucx_connect(worker, session->address, &session->watch) == TOW_OK;
         tries++) {
        if ((uintptr_t)session->watch.ep == session->arrived_on || !worker->context->handles_errors)
            return true;
        tow_ucx_disconnect(worker, &session->watch, true);
        if (tries == PAIRING_TRIES)
            break;
    }
    return false;
}

static bool tell(struct tow_ucx_target *target, struct tow_ucx_session *session,
                 enum tow_ucx_verb verb)
{
    struct tow_ucx_header header = {.verb = verb, .session = session->by_id.start};
    return tow_ucx_send(&target->worker, session->watch.ep, &header, NULL, 0) == UCS_OK;
}

/* It comes after pairing, or each refusal would put the initiator one endpoint further ahead. */
static void turn_away(struct tow_ucx_target *target, struct tow_ucx_session *session)
{
    static const char cause[] = "it has all the connections that it may (TOW_CONNECTIONS)";
    struct tow_ucx_header header = {TOW_UCX_REFUSAL, TOW_ERR_LIMIT, session->by_id.start};
    tow_ucx_send(&target->worker, session->watch.ep, &header, cause, sizeof(cause) - 1);
    tow_ucx_disconnect(&target->worker, &session->watch, false);
}

static bool welcome(struct tow_ucx_target *target, struct tow_ucx_session *session)
{
    if (!pair_up(&target->worker, session))
        return false;
    if (!session->counted) {
        turn_away(target, session);
        return false;
    }
    struct tow_ucx_session *old = find_session(target, session->replaces);
    if (old && old != session)
        end_session(target, old);
    return tell(target, session, TOW_UCX_WELCOME);
}

static bool pass_on_recall(struct tow_ucx_target *target, struct tow_ucx_session *session)
{
    pthread_mutex_lock(&target->leases_lock);
    bool due = session->recall_wanted && !session->recalled;
    session->recalled |= due;
    pthread_mutex_unlock(&target->leases_lock);
    return !due || tell(target, session, TOW_UCX_RECALL);
}

static bool tend(struct tow_ucx_worker *worker, struct tow_chain *ended, uint64_t *due)
{
    struct tow_ucx_target *target = target_of(worker);
    if (!target->attention || !atomic_exchange(&target->attention, false))
        return false;
    for (size_t i = 0; i < target->seat_count; i++) {
        struct tow_ucx_session *session = target->seats[i];
        if (!session)
            continue;
        bool lives = !session->over && session->watch.failure == UCS_OK &&
                     (session->watch.ep || welcome(target, session)) &&
                     pass_on_recall(target, session);
        if (!lives)
            end_session(target, session);
    }
    return true;
}

tow_status tow_ucx_target_open(struct tow_ucx_target *target, struct tow_ucx_context *context)
{
    static const struct tow_ucx_role role = {receive, tend};
    pthread_mutex_init(&target->leases_lock, NULL);
    tow_ucx_prove(&context->host->identity, target->proof);
    tow_ucx_worker_init(&target->worker, context, &role);
    tow_status status = tow_ucx_worker_open(&target->worker);
    if (status == TOW_OK)
        tow_task_wake(&target->worker.task);
    return status;
}

void tow_ucx_target_close(struct tow_ucx_target *target)
{
    pthread_mutex_lock(&target->worker.lock);
    tow_ucx_worker_linger(&target->worker);
    for (size_t i = 0; i < target->seat_count; i++) {
        if (target->seats[i])
            end_session(target, target->seats[i]);
    }
    tow_ucx_worker_close(&target->worker);
    for (size_t i = 0; i < target->seat_count; i++) /* those that came during the closing */
        free(target->seats[i]);
    free(target->seats);
    pthread_mutex_unlock(&target->worker.lock);
}

void tow_ucx_target_dismiss(struct tow_ucx_target *target, uint64_t initiator)
{
    pthread_mutex_lock(&target->worker.lock);
    for (size_t i = 0; i < target->seat_count; i++) {
        if (target->seats[i] && target->seats[i]->initiator == initiator)
            end_session(target, target->seats[i]);
    }
    pthread_mutex_unlock(&target->worker.lock);
    tow_task_wake(&target->worker.task); /* that may have used up the event that it sleeps for */
}

void tow_ucx_target_offer(struct tow_ucx_target *target, struct tow_ucx_key *key, uint64_t serial)
{
    pthread_mutex_lock(&target->leases_lock);
    tow_index_insert(&target->keys, &key->by_serial, serial);
    pthread_mutex_unlock(&target->leases_lock);
}

void tow_ucx_target_revoke(struct tow_ucx_target *target, struct tow_ucx_key *key)
{
    pthread_mutex_lock(&target->leases_lock);
    key->revoked = true;
    pthread_mutex_unlock(&target->leases_lock);
}

void tow_ucx_target_forget(struct tow_ucx_target *target, struct tow_ucx_key *key)
{
    pthread_mutex_lock(&target->leases_lock);
    tow_ranges_remove(&target->keys, &key->by_serial);
    pthread_mutex_unlock(&target->leases_lock);
}

static void call_attention(struct tow_ucx_target *target)
{
    target->attention = true;
    tow_task_wake(&target->worker.task);
}

/* Sets the last error to name a holder, if there is one. */
static bool recall(struct tow_ucx_target *target, const struct tow_region *region)
{
    const struct tow_ucx_key *key = region->keys[TOW_UCX_ID];
    bool held = false, news = false;
    pthread_mutex_lock(&target->leases_lock);
    for (size_t i = 0; key && i < tow_min(key->lease_capacity, target->seat_count); i++) {
        struct tow_ucx_session *session = target->seats[i];
        if (!session || session->lease != key->leases[i])
            continue;
        tow_set_error("peer \"%.100s\" has not given back its lease on the region at %#lx, and may "
                      "still reach it over ucx",
                      session->name, region->range.start);
        news |= !session->recall_wanted;
        held = session->recall_wanted = true;
    }
    pthread_mutex_unlock(&target->leases_lock);
    if (news)
        call_attention(target);
    return held;
}

tow_status tow_ucx_target_drain(struct tow_ucx_target *target, struct tow_region *const *regions,
                                size_t count, uint64_t deadline)
{
    for (size_t i = 0; i < count; i++)
        recall(target, regions[i]);
    unsigned rounds = 0;
    for (size_t i = 0; i < count; i++) {
        while (recall(target, regions[i])) {
            if (tow_now() >= deadline)
                return TOW_ERR_TIMEOUT;
            tow_backoff(&rounds);
        }
    }
    return TOW_OK;
}

void tow_ucx_target_fence(struct tow_ucx_target *target, const char *name)
{
    bool any = false;
    pthread_mutex_lock(&target->leases_lock);
    for (size_t i = 0; i < target->seat_count; i++) {
        struct tow_ucx_session *session = target->seats[i];
        if (session && session->borrows && strcmp(session->name, name) == 0)
            any = session->fenced = session->recall_wanted = true;
    }
    pthread_mutex_unlock(&target->leases_lock);
    if (any)
        call_attention(target);
}

static bool has_fenced_leases(struct tow_ucx_target *target, const char *name)
{
    bool any = false;
    pthread_mutex_lock(&target->leases_lock);
    for (size_t i = 0; !any && i < target->seat_count; i++) {
        const struct tow_ucx_session *session = target->seats[i];
        any = session && session->fenced && strcmp(session->name, name) == 0;
    }
    pthread_mutex_unlock(&target->leases_lock);
    return any;
}

tow_status tow_ucx_target_await_fence(struct tow_ucx_target *target, const char *name,
                                      uint64_t deadline)
{
    for (unsigned rounds = 0; has_fenced_leases(target, name); tow_backoff(&rounds)) {
        if (tow_now() >= deadline)
            return tow_fail(TOW_ERR_TIMEOUT,
                            "peer \"%.100s\" has not given back its leases, and may still reach "
                            "memory over ucx",
                            name);
    }
    return TOW_OK;
}
