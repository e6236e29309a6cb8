#include "engines/objects/call.h"

#include "base/log.h"
#include "base/os.h"
#include "engines/objects/attempt.h"
#include "net/gate.h"

#define FIRST_PAUSE (50 * TOW_MS)
#define LONGEST_PAUSE (5000 * TOW_MS)
#define PASS_NAP_NS (2 * TOW_MS)

enum {
    INSISTENT_RETRIES = 7,
    MENDS_MAX = 3
};

/* How often a call has failed, in each way. */
struct setbacks {
    unsigned failures, throttles, mends;
};

/* Whether a body needs a checksum. TLS guards the bytes itself. A signed SHA-256 is no substitute,
 * since some servers do not compare it with the body. */
static bool checks_bodies(const struct tow_object_service *service)
{
    return service->signs_payload || !service->tls;
}

bool tow_object_service_offers_crc(const struct tow_object_service *service)
{
    return checks_bodies(service) && service->crc != TOW_OBJECT_CRC_LACKING;
}

static tow_status hash_payload(struct tow_object_exchange *exchange)
{
    const struct tow_object_service *service = exchange->service;
    struct tow_object_call *call = exchange->call;
    if (!call->body) {
        bool done = tow_object_hash(call->text, call->text ? call->size : 0, call->digests.sha256);
        return done ? TOW_OK : tow_fail_memory();
    }
    if (!checks_bodies(service))
        return TOW_OK;
    exchange->trusts_crc = call->offers_crc && service->crc == TOW_OBJECT_CRC_CHECKED;
    tow_status status = tow_object_digest(call->body, !exchange->trusts_crc, service->signs_payload,
                                          &call->digests);
    tow_exchange_advance(exchange);
    return status;
}

/* Notes what an attempt has shown about the server's support for CRC32C. Returns true if the call
 * must be made again, with an MD5. */
static bool learn_about_crc(struct tow_object_exchange *exchange, tow_status status)
{
    struct tow_object_service *service = exchange->service;
    struct tow_object_call *call = exchange->call;
    if (status != TOW_OK) {
        bool refused = call->offers_crc && service->crc != TOW_OBJECT_CRC_CHECKED &&
                       !call->passing && !call->general &&
                       (call->reply.status == 400 || call->reply.status == 501);
        exchange->crc_refused |= refused;
        call->offers_crc &= !refused;
        return refused;
    }
    if (exchange->crc_refused)
        service->crc = TOW_OBJECT_CRC_LACKING;
    if (!call->offers_crc || !call->body)
        return false;
    if (strcmp(call->reply.crc, call->digests.crc32c) == 0) {
        enum tow_object_crc_support untried = TOW_OBJECT_CRC_UNTRIED;
        atomic_compare_exchange_strong(&service->crc, &untried, TOW_OBJECT_CRC_CHECKED);
        return false;
    }
    service->crc = TOW_OBJECT_CRC_LACKING;
    return exchange->trusts_crc;
}

static bool is_tired_of_throttling(struct tow_object_exchange *exchange)
{
    return exchange->throttling.period && tow_patience_spent(&exchange->throttling, tow_now());
}

/* Sleeps outside the gate. False if the call is not wanted any more, or its time is up. */
static bool sleep_until(struct tow_object_exchange *exchange, uint64_t until)
{
    bool lives = true;
    tow_gate_leave();
    while (
        (lives = tow_exchange_goes_on(exchange, false) && !tow_exchange_has_timed_out(exchange)) &&
        tow_now() < until && !is_tired_of_throttling(exchange))
        tow_http_connection_nap(exchange->connection,
                                tow_min(until, tow_now() + exchange->patience.period / 32 + 1));
    return tow_exchange_pass_gate(exchange) && lives;
}

/* Once a fetch has failed, the call gives up a little before its request would time out, so that
 * the request fails with that cause. */
static bool awaits_pass(struct tow_object_exchange *exchange)
{
    return sleep_until(exchange, tow_now() + PASS_NAP_NS) &&
           (exchange->lack.status == TOW_OK ||
            exchange->patience.left > exchange->patience.period / 8);
}

static tow_status take_pass(struct tow_object_exchange *exchange)
{
    struct tow_object_call *call = exchange->call;
    tow_status status;
    while ((status = tow_wallet_take(&exchange->service->wallet, &call->pass)) == TOW_PENDING &&
           awaits_pass(exchange))
        continue;
    if (status != TOW_PENDING)
        exchange->lack = tow_fault_of(status);
    if (status == TOW_OK) {
        const struct tow_credential *credential = &call->pass->credential;
        call->anonymous = !credential->secret && !credential->token;
        return TOW_OK;
    }
    if (!tow_exchange_goes_on(exchange, false))
        return TOW_ERR_CANCELED;
    call->general = true;
    call->passing = status == TOW_ERR_IO;
    if (exchange->lack.status == TOW_OK)
        return tow_fail(TOW_ERR_TIMEOUT, "no credentials came within the timeout (TOW_TIMEOUT_MS)");
    return tow_fault_raise(&exchange->lack);
}

/* Each attempt takes a pass of its own, so a long call outlives its first credential. */
static tow_status attempt(struct tow_object_exchange *exchange)
{
    struct tow_object_call *call = exchange->call;
    tow_status status;
    do {
        call->passing = call->throttled = call->mended = call->general = call->swept = false;
        call->reply = (struct tow_object_reply){0};
        if ((status = take_pass(exchange)) == TOW_OK)
            status = tow_exchange_attempt(exchange);
        tow_pass_put(&call->pass);
    } while (learn_about_crc(exchange, status) && (status = hash_payload(exchange)) == TOW_OK);
    return status;
}

/* The jitter keeps clients that failed together from coming back together. */
static void back_off(struct tow_object_exchange *exchange, unsigned failures)
{
    uint64_t longest = tow_min(FIRST_PAUSE << tow_min(failures, 16), LONGEST_PAUSE);
    uint64_t now = tow_now(), jitter = tow_crc32c(0, &now, sizeof(now));
    uint64_t least = exchange->lack.status == TOW_OK ? 0 : TOW_WALLET_REST_NS;
    sleep_until(exchange, now + tow_max(least, longest / 2 + jitter % (longest / 2)));
}

/* Throttling uses up time and not retries. The call gives up a little before its request would time
 * out, so that the request fails with the server's words. */
static bool bears_throttling(struct tow_object_exchange *exchange)
{
    uint64_t timeout = exchange->connection->client->timeout_ns;
    if (!exchange->throttling.period)
        exchange->throttling = tow_patience_start(timeout - timeout / 8, tow_now());
    bool tired = is_tired_of_throttling(exchange);
    exchange->call->general |= tired;
    return !tired;
}

/* After a failed attempt. Waits for the time of the next, or returns false if there is none. */
static bool tries_again(struct tow_object_exchange *exchange, struct setbacks *setbacks,
                        tow_status status)
{
    struct tow_object_call *call = exchange->call;
    unsigned retries = call->insists ? INSISTENT_RETRIES : exchange->service->settings->retries;
    bool mended = call->mended && setbacks->mends++ < MENDS_MAX;
    bool may_pass = call->passing && retries &&
                    (call->throttled ? bears_throttling(exchange) : setbacks->failures < retries);
    if (!mended && !may_pass)
        return false;
    if (tow_exchange_has_timed_out(exchange)) {
        call->general |= status == TOW_ERR_TIMEOUT;
        return false;
    }
    tow_log(TOW_LOG_DEBUG, "%s \"%.200s\" is tried again: %s", call->method,
            call->key ? call->key : "", tow_last_error());
    if (!call->throttled)
        exchange->throttling.period = 0;
    if (!mended) {
        back_off(exchange, setbacks->failures + setbacks->throttles);
        ++*(call->throttled ? &setbacks->throttles : &setbacks->failures);
    }
    if (status != TOW_ERR_TIMEOUT)
        exchange->furthest = 0;
    return true;
}

tow_status tow_object_call(struct tow_object_thread *thread, struct tow_object_call *call)
{
    struct tow_object_exchange exchange = {
        .service = tow_object_service_of(thread->pool),
        .connection = &thread->connection,
        .chore = thread->chore,
        .call = call,
        .patience = tow_patience_start(thread->pool->client.timeout_ns, tow_now())};
    struct setbacks setbacks = {0};
    tow_status status =
        tow_exchange_pass_gate(&exchange) ? hash_payload(&exchange) : TOW_ERR_CANCELED;
    if (status == TOW_OK) {
        while ((status = attempt(&exchange)) != TOW_OK && tries_again(&exchange, &setbacks, status))
            continue;
    }
    tow_gate_leave();
    free(exchange.document.data);
    call->general |= exchange.exiting;
    if (status == TOW_ERR_CANCELED)
        return tow_fail(status, "the call was given up");
    if (status == TOW_OK || !call->passing)
        tow_exchange_advance(&exchange);
    if (status != TOW_OK && call->key)
        tow_set_error("object \"%.200s\": %s%s", call->key, tow_last_error(),
                      setbacks.failures + setbacks.throttles ? " (after retries)" : "");
    return status;
}

tow_status tow_object_call_fail(const struct tow_object_call *call, tow_status status,
                                const char *hint)
{
    const char *code = call->reply.code, *message = call->reply.message;
    if (tow_credential_is_quoted(&call->pass->credential, message))
        message = "";
    return tow_fail(status, "%s answered %u%s%s%s%.240s%s", call->origin, call->reply.status,
                    *code ? " " : "", code, *message ? ": " : "", message, hint);
}

tow_status tow_object_get(struct tow_object_thread *thread, struct tow_object_range *range)
{
    struct tow_object_call call = {
        .method = "GET", .key = range->key, .size = range->size, .range = range};
    tow_status status = tow_object_call(thread, &call);
    range->general = call.general;
    return status;
}

tow_status tow_object_head(struct tow_object_thread *thread, struct tow_object_call *call,
                           tow_stat *stat)
{
    *call = (struct tow_object_call){.method = "HEAD", .key = call->key};
    tow_status status = tow_object_call(thread, call);
    if (status == TOW_OK)
        *stat = (tow_stat){
            .exists = true, .size = call->reply.length, .modified = call->reply.modified};
    return status;
}
