#include "engines/objects/attempt.h"

#include "base/os.h"
#include "net/gate.h"

#define DOCUMENT_MAX TOW_MIB

void tow_exchange_advance(struct tow_object_exchange *exchange)
{
    uint64_t now = tow_now();
    tow_patience_renew(&exchange->patience, now);
    exchange->redialled = false;
    tow_poke(&exchange->connection->moved_at, now);
    tow_poke(&exchange->connection->client->moved_at, now);
}

bool tow_exchange_has_timed_out(struct tow_object_exchange *exchange)
{
    struct tow_http_client *client = exchange->connection->client;
    uint64_t now = tow_now();
    if (!tow_patience_spent(&exchange->patience, now))
        return false;
    if (tow_peek(&client->moved_at) + client->timeout_ns / 2 < now ||
        exchange->reprieves == exchange->service->settings->retries)
        return true;
    exchange->reprieves++;
    exchange->redialled = false;
    tow_patience_renew(&exchange->patience, now);
    return false;
}

/* On a slow link, a body that has all been handed to the kernel takes long to leave. So bytes that
 * the server acknowledges count as progress. */
static void note_draining(struct tow_object_exchange *exchange)
{
    if (!exchange->sent || tow_now() < exchange->buffers_full_at)
        return;
    if (tow_http_sockets_drained(&exchange->connection->sockets) && exchange->buffers_full)
        tow_exchange_advance(exchange);
    exchange->buffers_full = true;
}

bool tow_exchange_pass_gate(struct tow_object_exchange *exchange)
{
    exchange->exiting = !tow_gate_enter();
    return !exchange->exiting;
}

static size_t on_header(char *bytes, size_t one, size_t size, void *arg)
{
    struct tow_object_exchange *exchange = arg;
    tow_object_reply_add_header(&exchange->call->reply, &exchange->service->dialect->headers, bytes,
                                size);
    return size;
}

/* Decides whether the body of a GET's reply is the bytes that were asked for. */
static tow_status examine(struct tow_object_exchange *exchange)
{
    struct tow_object_call *call = exchange->call;
    struct tow_object_reply *reply = &call->reply;
    uint64_t first = call->range->offset + call->range->received,
             last = call->range->offset + call->size - 1;
    exchange->examined = true;
    if (reply->status == 206 && reply->length == 0) /* Azurite's answer for an empty blob */
        reply->status = 416;
    if (reply->status == 206) {
        bool ends_early = reply->last < last && reply->last + 1 == reply->total;
        if (reply->first != first || reply->last < first || (reply->last != last && !ends_early))
            return tow_fail(TOW_ERR_IO, "the server did not answer with bytes %lu to %lu", first,
                            last);
        exchange->due = reply->last - first + 1;
    } else if (reply->status == 200 && *reply->etag) {
        if (first != 0 || reply->length > call->size)
            return tow_fail(TOW_ERR_IO, "the server ignored the range that was asked for");
        exchange->due = reply->length;
    } else {
        return TOW_OK;
    }
    if (reply->length != TOW_OBJECT_UNKNOWN && reply->length != exchange->due)
        return tow_fail(TOW_ERR_IO, "the server's Content-Length and Content-Range disagree");
    exchange->streaming = true;
    bool is_whole = first == 0 && (reply->status == 200 || reply->last + 1 == reply->total);
    if (is_whole && !exchange->service->tls)
        memcpy(exchange->expected_crc, reply->stored_crc, TOW_OBJECT_CRC_TEXT);
    return tow_object_range_admit(call->range, reply->etag);
}

static tow_status take_body(struct tow_object_exchange *exchange, const char *bytes, size_t size)
{
    struct tow_object_call *call = exchange->call;
    tow_status status = call->range && !exchange->examined ? examine(exchange) : TOW_OK;
    if (status != TOW_OK)
        return status;
    if (!call->range || !exchange->streaming) {
        tow_put(&exchange->document, bytes, size);
        if (exchange->document.size > DOCUMENT_MAX)
            return tow_fail(TOW_ERR_IO, "the server's reply (%u) is too long", call->reply.status);
        if (call->lingers && call->reply.status == 200 && size && (uint8_t)*bytes <= ' ')
            tow_exchange_advance(exchange); /* a server that is still joining parts sends blanks */
        return exchange->document.failed ? tow_fail_memory() : TOW_OK;
    }
    if (size > exchange->due)
        return tow_fail(TOW_ERR_IO, "the server sent more bytes than it announced");
    status = tow_object_range_scatter(call->range, bytes, size);
    if (status != TOW_OK)
        return status;
    if (*exchange->expected_crc)
        exchange->crc = tow_crc32c(exchange->crc, bytes, size);
    exchange->due -= size;
    exchange->throttling.period = 0;
    tow_exchange_advance(exchange);
    return TOW_OK;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *arg)
{
    struct tow_object_exchange *exchange = arg;
    tow_fault_keep(&exchange->fault, take_body(exchange, bytes, size));
    return exchange->fault.status == TOW_OK ? size : 0;
}

static size_t on_room(char *bytes, size_t one, size_t room, void *arg)
{
    struct tow_object_exchange *exchange = arg;
    struct tow_object_call *call = exchange->call;
    size_t size = tow_min(room, call->size - exchange->sent);
    if (size && call->text) {
        memcpy(bytes, call->text + exchange->sent, size);
    } else if (size) {
        tow_fault_keep(&exchange->fault,
                       tow_object_body_gather(call->body, exchange->sent, bytes, size));
        if (exchange->fault.status != TOW_OK)
            return CURL_READFUNC_ABORT;
        tow_object_body_count(call->body, exchange->sent + size);
    }
    exchange->sent += size;
    if (exchange->sent > exchange->furthest) {
        exchange->furthest = exchange->sent;
        tow_exchange_advance(exchange);
    }
    return size;
}

/* libcurl starts again by itself if a kept connection turns out to be closed. */
static int on_rewind(void *arg, curl_off_t offset, int origin)
{
    if (offset != 0 || origin != SEEK_SET)
        return CURL_SEEKFUNC_CANTSEEK;
    ((struct tow_object_exchange *)arg)->sent = 0;
    return CURL_SEEKFUNC_OK;
}

static void attach_callbacks(struct tow_object_exchange *exchange)
{
    CURLcode (*set)(CURL *, CURLoption, ...) = tow_curl.easy_setopt;
    CURL *easy = exchange->connection->easy;
    set(easy, CURLOPT_HEADERFUNCTION, on_header);
    set(easy, CURLOPT_HEADERDATA, exchange);
    set(easy, CURLOPT_WRITEFUNCTION, on_body);
    set(easy, CURLOPT_WRITEDATA, exchange);
    set(easy, CURLOPT_READFUNCTION, on_room);
    set(easy, CURLOPT_READDATA, exchange);
    set(easy, CURLOPT_SEEKFUNCTION, on_rewind);
    set(easy, CURLOPT_SEEKDATA, exchange);
}

bool tow_exchange_goes_on(const struct tow_object_exchange *exchange, bool in_flight)
{
    struct tow_object_call *call = exchange->call;
    if (exchange->exiting || tow_now() >= exchange->connection->client->closes_at)
        return false;
    bool wanted =
        call->insists || !(exchange->chore->halted || (call->given_up && *call->given_up));
    return wanted || (in_flight && call->lingers && exchange->sent == call->size);
}

static bool has_body(const struct tow_object_call *call)
{
    return tow_object_call_is(call, "PUT") || tow_object_call_is(call, "POST");
}

static tow_status prepare(struct tow_object_exchange *exchange, struct curl_slist **list)
{
    struct tow_object_call *call = exchange->call;
    struct tow_writer url = {0}, headers = {0};
    if (call->range)
        snprintf(call->wanted, sizeof(call->wanted), "bytes=%lu-%lu",
                 call->range->offset + call->range->received, call->range->offset + call->size - 1);
    else if (call->peeks)
        tow_text_copy(call->wanted, sizeof(call->wanted), "bytes=0-0");
    tow_status status =
        exchange->service->dialect->address(exchange->service, call, &url, &headers);
    tow_put_format(&headers, "Expect:%s", exchange->asks_first ? "100-continue" : "");

    CURLcode (*set)(CURL *, CURLoption, ...) = tow_curl.easy_setopt;
    CURL *easy = exchange->connection->easy;
    set(easy, CURLOPT_NOBODY, (long)tow_object_call_is(call, "HEAD"));
    if (!tow_object_call_is(call, "HEAD"))
        set(easy, has_body(call) ? CURLOPT_UPLOAD : CURLOPT_HTTPGET, 1L);
    else
        set(easy, CURLOPT_UPLOAD, 0L);
    set(easy, CURLOPT_INFILESIZE_LARGE, has_body(call) ? (curl_off_t)call->size : (curl_off_t)-1);
    attach_callbacks(exchange);
    if (status == TOW_OK &&
        (url.failed || headers.failed || !tow_http_list_headers((char *)headers.data, list) ||
         set(easy, CURLOPT_URL, url.data) != CURLE_OK ||
         set(easy, CURLOPT_CUSTOMREQUEST, call->method) != CURLE_OK))
        status = tow_fail_memory();
    set(easy, CURLOPT_HTTPHEADER, *list);
    free(url.data);
    free(headers.data);
    return status;
}

/* Runs the transfer to its end. A silent connection is given up once, halfway to the timeout, so
 * that a retry replaces it; but not for a call that lingers, since the server may act on that. */
static tow_status await(struct tow_object_exchange *exchange, CURLcode *code)
{
    struct tow_http_connection *connection = exchange->connection;
    struct tow_object_service *service = exchange->service;
    for (int count;;) {
        if (tow_curl.multi_perform(connection->multi, &count) != CURLM_OK)
            return tow_fail_memory();
        const CURLMsg *ended = tow_curl.multi_info_read(connection->multi, &count);
        if (ended) {
            *code = ended->data.result;
            return TOW_OK;
        }
        if (!tow_exchange_goes_on(exchange, true))
            return TOW_ERR_CANCELED;
        bool last = exchange->redialled || exchange->call->lingers || !service->settings->retries;
        note_draining(exchange);
        if (tow_exchange_has_timed_out(exchange) ||
            (!last && exchange->patience.left <= connection->client->timeout_ns / 2)) {
            exchange->redialled = true;
            exchange->call->passing = true;
            return tow_fail(TOW_ERR_TIMEOUT,
                            "%s made no progress within the timeout (TOW_TIMEOUT_MS)",
                            exchange->call->origin);
        }
        tow_gate_leave();
        bool waited = tow_http_connection_wait(connection, tow_patience_next(&exchange->patience));
        if (!tow_exchange_pass_gate(exchange))
            return TOW_ERR_CANCELED;
        if (!waited)
            return tow_fail_memory();
    }
}

static bool is_complete(const struct tow_object_exchange *exchange)
{
    const struct tow_object_call *call = exchange->call;
    const struct tow_object_reply *reply = &call->reply;
    if (call->range)
        return exchange->streaming && !exchange->due;
    if (has_body(call) && exchange->sent != call->size)
        return false;
    if (call->root)
        return strncmp(reply->root, call->root, strlen(call->root)) == 0;
    if (tow_object_call_is(call, "HEAD"))
        return !call->key || reply->length != TOW_OBJECT_UNKNOWN;
    unsigned created = exchange->service->dialect->created;
    if (created && tow_object_call_is(call, "PUT"))
        return reply->status == created;
    return !call->body || *reply->etag;
}

/* Compares a whole object with its stored CRC32C. Damage on the way does not repeat itself, so
 * wrong bytes that come twice alike are accepted: another program changed the object but not its
 * metadata. */
static tow_status check_received(struct tow_object_exchange *exchange)
{
    char crc[TOW_OBJECT_CRC_TEXT];
    tow_object_crc_text(exchange->crc, crc);
    if (!*exchange->expected_crc || strcmp(crc, exchange->expected_crc) == 0 ||
        strcmp(crc, exchange->last_wrong_crc) == 0)
        return TOW_OK;
    memcpy(exchange->last_wrong_crc, crc, sizeof(crc));
    exchange->crc = 0;
    tow_object_range_rewind(exchange->call->range);
    exchange->call->passing = true;
    return tow_fail(TOW_ERR_IO, "the bytes that came do not have the object's CRC32C");
}

static tow_status judge_refusal(struct tow_object_exchange *exchange)
{
    struct tow_object_call *call = exchange->call;
    unsigned http = call->reply.status;
    call->throttled = http == 503 || http == 429;
    call->passing = (http >= 500 && http != 501) || http == 408 || http == 429;
    return exchange->service->dialect->refuse(exchange->service, call);
}

static tow_status judge_break(struct tow_object_exchange *exchange, CURLcode code)
{
    struct tow_object_call *call = exchange->call;
    tow_status status = tow_http_fail_broken(exchange->connection, code, call->origin);
    bool hopeless = status == TOW_ERR_DENIED || code == CURLE_UNSUPPORTED_PROTOCOL ||
                    code == CURLE_URL_MALFORMAT;
    call->passing = !hopeless;
    call->general = hopeless || code == CURLE_COULDNT_CONNECT || code == CURLE_SSL_CONNECT_ERROR ||
                    code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY;
    /* A server that refuses a body may hang up before its reason can be read. */
    exchange->asks_first = call->body;
    return status;
}

static tow_status judge(struct tow_object_exchange *exchange, CURLcode code)
{
    struct tow_object_call *call = exchange->call;
    struct tow_object_reply *reply = &call->reply;
    if (code == CURLE_OK && call->range && !exchange->examined)
        tow_fault_keep(&exchange->fault, examine(exchange));
    if (exchange->fault.status != TOW_OK)
        return tow_fault_raise(&exchange->fault);
    if (call->range && (reply->status == 416 || call->range->received == call->size))
        return check_received(exchange);
    tow_object_reply_add_document(reply, exchange->document.data, exchange->document.size);
    if (reply->status >= 300 || strcmp(reply->root, "Error") == 0)
        return judge_refusal(exchange);
    if (tow_http_sockets_lacked(&exchange->connection->sockets, code)) {
        call->passing = call->general = true;
        return tow_http_fail_short(exchange->connection->client);
    }
    if (code != CURLE_OK)
        return judge_break(exchange, code);
    if (reply->status / 100 == 2 && is_complete(exchange))
        return check_received(exchange);
    call->passing = true;
    return tow_fail(TOW_ERR_IO, "%s answered %u, but not as %s would", call->origin, reply->status,
                    exchange->service->pool.store->name);
}

tow_status tow_exchange_attempt(struct tow_object_exchange *exchange)
{
    struct tow_http_connection *connection = exchange->connection;
    struct tow_object_call *call = exchange->call;
    exchange->sent = exchange->due = exchange->document.size = 0;
    exchange->examined = exchange->streaming = false;
    exchange->buffers_full = connection->sockets.ran_short = false;
    exchange->buffers_full_at = tow_now() + connection->client->timeout_ns / 16;
    connection->error[0] = '\0';
    /* Time that went into waiting before this attempt does not make its connection a silent one. */
    tow_patience_spent(&exchange->patience, tow_now());
    exchange->redialled |= exchange->patience.left <= connection->client->timeout_ns / 4 * 3;
    if (!tow_exchange_goes_on(exchange, false))
        return TOW_ERR_CANCELED;
    struct curl_slist *headers = NULL;
    CURLcode code = CURLE_OK;
    tow_status status = prepare(exchange, &headers);
    if (status == TOW_OK) {
        bool added = tow_curl.multi_add_handle(connection->multi, connection->easy) == CURLM_OK;
        status = added ? await(exchange, &code) : tow_fail_memory();
        bool cut =
            code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR || code == CURLE_PARTIAL_FILE;
        call->unanswered |= (status != TOW_OK || cut) && exchange->sent == call->size;
        if (!exchange->exiting)
            tow_curl.multi_remove_handle(connection->multi, connection->easy);
    }
    tow_curl.slist_free_all(headers);
    return status == TOW_OK ? judge(exchange, code) : status;
}
