#include "backends/s3/call.h"

#include "backends/s3/reply.h"
#include "base/error.h"
#include "base/gate.h"
#include "base/log.h"
#include "base/os.h"

#include <errno.h>
#include <openssl/evp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define BUFFER_SIZE (256 * TOW_KIB)
#define DOCUMENT_MAX TOW_MIB
#define FIRST_PAUSE (50 * TOW_MS)
#define LONGEST_PAUSE (5000 * TOW_MS)

enum {
    INSISTENT_RETRIES = 7,
    QUICK_EXIT = 322 /* CURLOPT_QUICK_EXIT, which older headers lack */
};

/* A call's state across its attempts. */
struct exchange {
    struct tow_s3_connection *connection;
    struct tow_s3_call *call;
    char payload_hash[TOW_S3_HASH_TEXT];
    uint64_t moved_at, furthest; /* refilling the buffers to a silent server is no progress */
    bool redialled, asks_first;
    bool exiting; /* the gate has closed */

    /* Of one attempt. */
    uint64_t sent, due;
    bool examined, streaming;
    struct tow_writer document;
    struct tow_fault fault;
};

static void advance(struct exchange *exchange)
{
    exchange->moved_at = tow_now();
    exchange->redialled = false;
    tow_poke(&exchange->connection->service->moved_at, exchange->moved_at);
}

static bool pass_gate(struct exchange *exchange)
{
    exchange->exiting = !tow_gate_enter();
    return !exchange->exiting;
}

static size_t on_header(char *bytes, size_t one, size_t size, void *arg)
{
    tow_s3_reply_add_header(&((struct exchange *)arg)->call->reply, bytes, size);
    return size;
}

/* Decides whether the body of a GET's reply is the bytes that were asked for. */
static tow_status examine(struct exchange *exchange)
{
    struct tow_s3_call *call = exchange->call;
    const struct tow_s3_reply *reply = &call->reply;
    uint64_t first = call->offset + call->received, last = call->offset + call->size - 1;
    exchange->examined = true;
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
    if (reply->length != TOW_S3_UNKNOWN && reply->length != exchange->due)
        return tow_fail(TOW_ERR_IO, "the server's Content-Length and Content-Range disagree");
    exchange->streaming = true;
    return call->admit(call);
}

static tow_status take_body(struct exchange *exchange, const char *bytes, size_t size)
{
    struct tow_s3_call *call = exchange->call;
    tow_status status = call->scatter && !exchange->examined ? examine(exchange) : TOW_OK;
    if (status != TOW_OK)
        return status;
    if (!call->scatter || !exchange->streaming) {
        tow_put(&exchange->document, bytes, size);
        if (exchange->document.size > DOCUMENT_MAX)
            return tow_fail(TOW_ERR_IO, "the server's reply (%u) is too long", call->reply.status);
        if (call->lingers && call->reply.status == 200 && size && (uint8_t)*bytes <= ' ')
            advance(exchange); /* a server that is still joining parts sends blanks */
        return exchange->document.failed ? tow_fail_memory() : TOW_OK;
    }
    if (size > exchange->due)
        return tow_fail(TOW_ERR_IO, "the server sent more bytes than it announced");
    status = call->scatter(call, bytes, size);
    if (status != TOW_OK)
        return status;
    exchange->due -= size;
    call->received += size;
    advance(exchange);
    return TOW_OK;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *arg)
{
    struct exchange *exchange = arg;
    tow_fault_keep(&exchange->fault, take_body(exchange, bytes, size));
    return exchange->fault.status == TOW_OK ? size : 0;
}

static size_t on_room(char *bytes, size_t one, size_t room, void *arg)
{
    struct exchange *exchange = arg;
    struct tow_s3_call *call = exchange->call;
    size_t size = tow_min(room, call->size - exchange->sent);
    if (size && call->text) {
        memcpy(bytes, call->text + exchange->sent, size);
    } else if (size) {
        tow_fault_keep(&exchange->fault, call->gather(call, exchange->sent, bytes, size));
        if (exchange->fault.status != TOW_OK)
            return CURL_READFUNC_ABORT;
    }
    exchange->sent += size;
    if (exchange->sent > exchange->furthest) {
        exchange->furthest = exchange->sent;
        advance(exchange);
    }
    return size;
}

/* libcurl starts again by itself if a kept connection turns out to be closed. */
static int on_rewind(void *arg, curl_off_t offset, int origin)
{
    if (offset != 0 || origin != SEEK_SET)
        return CURL_SEEKFUNC_CANTSEEK;
    ((struct exchange *)arg)->sent = 0;
    return CURL_SEEKFUNC_OK;
}

static curl_socket_t open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static bool set_up(struct tow_s3_connection *connection)
{
    const struct tow_s3_config *config = &connection->service->config;
    CURLcode (*set)(CURL *, CURLoption, ...) = tow_curl.easy_setopt;
    CURL *easy = connection->easy;
    if (config->ca_bundle) {
        /* Otherwise the system's authorities would be trusted as well. */
        set(easy, CURLOPT_CAPATH, NULL);
        if (set(easy, CURLOPT_CAINFO, config->ca_bundle) != CURLE_OK)
            return false;
    }
    set(easy, CURLOPT_NOSIGNAL, 1L);
    set(easy, (CURLoption)QUICK_EXIT, 1L); /* do not wait for an abandoned name lookup */
    set(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    set(easy, CURLOPT_PATH_AS_IS, 1L);
    set(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    set(easy, CURLOPT_BUFFERSIZE, (long)BUFFER_SIZE);
    set(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)BUFFER_SIZE);
    set(easy, CURLOPT_USERAGENT, "towline");
    set(easy, CURLOPT_ERRORBUFFER, connection->error);
    set(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    set(easy, CURLOPT_HEADERFUNCTION, on_header);
    set(easy, CURLOPT_WRITEFUNCTION, on_body);
    set(easy, CURLOPT_READFUNCTION, on_room);
    set(easy, CURLOPT_SEEKFUNCTION, on_rewind);
    return set(easy, CURLOPT_NOPROXY, "") == CURLE_OK &&
           set(easy, CURLOPT_PROXY, config->proxy ? config->proxy : "") == CURLE_OK;
}

tow_status tow_s3_connection_init(struct tow_s3_connection *connection,
                                  struct tow_s3_service *service)
{
    *connection = (struct tow_s3_connection){.service = service};
    connection->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (connection->wake_fd < 0)
        return tow_fail_errno(TOW_ERR_NO_MEMORY, errno, "cannot make an eventfd");
    bool ready = tow_gate_enter() && (connection->multi = tow_curl.multi_init()) &&
                 (connection->easy = tow_curl.easy_init()) && set_up(connection);
    tow_gate_leave();
    if (ready)
        return TOW_OK;
    tow_s3_connection_destroy(connection);
    return tow_fail(TOW_ERR_NO_MEMORY, "libcurl cannot set up a connection");
}

void tow_s3_connection_destroy(struct tow_s3_connection *connection)
{
    bool open = tow_gate_enter();
    if (open && connection->easy)
        tow_curl.easy_cleanup(connection->easy);
    if (open && connection->multi)
        tow_curl.multi_cleanup(connection->multi);
    tow_gate_leave();
    tow_close(&connection->wake_fd);
}

void tow_s3_connection_wake(struct tow_s3_connection *connection)
{
    eventfd_write(connection->wake_fd, 1);
}

static int ms_until(const struct tow_s3_connection *connection, uint64_t until)
{
    uint64_t now = tow_now();
    until = tow_min(until, connection->service->closes_at);
    return until <= now ? 0 : (int)tow_min((until - now) / TOW_MS + 1, 1000);
}

void tow_s3_connection_nap(struct tow_s3_connection *connection, uint64_t until)
{
    eventfd_t count;
    struct pollfd wake = {.fd = connection->wake_fd, .events = POLLIN};
    if (poll(&wake, 1, ms_until(connection, until)) > 0)
        eventfd_read(wake.fd, &count);
}

static bool goes_on(const struct exchange *exchange, bool in_flight)
{
    struct tow_s3_call *call = exchange->call;
    if (exchange->exiting || tow_now() >= exchange->connection->service->closes_at)
        return false;
    return !call->wanted || call->wanted(call) ||
           (in_flight && call->lingers && exchange->sent == call->size);
}

static tow_status hash_payload(struct exchange *exchange)
{
    struct tow_s3_call *call = exchange->call;
    if (!call->gather) {
        bool done = tow_s3_hash(call->text, call->text ? call->size : 0, exchange->payload_hash);
        return done ? TOW_OK : tow_fail_memory();
    }
    if (!exchange->connection->service->config.signs_payload) {
        tow_text_copy(exchange->payload_hash, TOW_S3_HASH_TEXT, "UNSIGNED-PAYLOAD");
        return TOW_OK;
    }
    uint8_t bytes[16384], digest[32] = {0};
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    tow_status status = TOW_OK;
    bool done = context && EVP_DigestInit(context, EVP_sha256());
    for (uint64_t at = 0, size; done && at < call->size; at += size) {
        size = tow_min(sizeof(bytes), call->size - at);
        status = call->gather(call, at, bytes, size);
        done = status == TOW_OK && EVP_DigestUpdate(context, bytes, size);
        advance(exchange);
    }
    done = done && EVP_DigestFinal(context, digest, NULL);
    EVP_MD_CTX_free(context);
    tow_s3_hex(digest, sizeof(digest), exchange->payload_hash);
    return done || status != TOW_OK ? status : tow_fail_memory();
}

static bool has_body(const struct tow_s3_call *call)
{
    return strcmp(call->method, "PUT") == 0 || strcmp(call->method, "POST") == 0;
}

static bool list_headers(char *lines, struct curl_slist **list)
{
    struct tow_writer header = {0};
    bool done = true;
    for (char *line; done && (line = strsep(&lines, "\n"));) {
        const char *name = strsep(&line, ":");
        header.size = 0;
        tow_s3_print(&header, "%s: %s", name, line);
        struct curl_slist *longer = tow_curl.slist_append(*list, tow_s3_text(&header));
        done = longer && !header.failed;
        *list = longer ? longer : *list;
    }
    free(header.data);
    return done;
}

static tow_status prepare(struct exchange *exchange, struct curl_slist **list)
{
    const struct tow_s3_config *config = &exchange->connection->service->config;
    const struct tow_s3_call *call = exchange->call;
    struct tow_writer path = {0}, url = {0}, headers = {0};
    char range[64];
    snprintf(range, sizeof(range), "bytes=%lu-%lu", call->offset + call->received,
             call->offset + call->size - 1);
    tow_s3_print(&path, "%s%s", config->path, call->key || !*config->path ? "/" : "");
    tow_s3_put_escaped(&path, call->key ? call->key : "", true);
    struct tow_s3_message message = {.method = call->method,
                                     .path = tow_s3_text(&path),
                                     .query = call->query ? call->query : "",
                                     .payload_hash = exchange->payload_hash,
                                     .range = call->scatter ? range : NULL,
                                     .mark = call->mark,
                                     .time = time(NULL)};
    tow_s3_print(&url, "http%s://%s%s%s%s", config->tls ? "s" : "", config->host, message.path,
                 call->query ? "?" : "", message.query);
    tow_status status = tow_s3_sign(config, &message, &headers);
    tow_s3_print(&headers, "Expect:%s", exchange->asks_first ? "100-continue" : "");

    CURLcode (*set)(CURL *, CURLoption, ...) = tow_curl.easy_setopt;
    CURL *easy = exchange->connection->easy;
    set(easy, CURLOPT_NOBODY, (long)(strcmp(call->method, "HEAD") == 0));
    if (strcmp(call->method, "HEAD") != 0)
        set(easy, has_body(call) ? CURLOPT_UPLOAD : CURLOPT_HTTPGET, 1L);
    else
        set(easy, CURLOPT_UPLOAD, 0L);
    set(easy, CURLOPT_INFILESIZE_LARGE, has_body(call) ? (curl_off_t)call->size : (curl_off_t)-1);
    set(easy, CURLOPT_HEADERDATA, exchange);
    set(easy, CURLOPT_WRITEDATA, exchange);
    set(easy, CURLOPT_READDATA, exchange);
    set(easy, CURLOPT_SEEKDATA, exchange);
    if (status == TOW_OK &&
        (path.failed || url.failed || headers.failed || !list_headers((char *)headers.data, list) ||
         set(easy, CURLOPT_URL, url.data) != CURLE_OK ||
         set(easy, CURLOPT_CUSTOMREQUEST, call->method) != CURLE_OK))
        status = tow_fail_memory();
    set(easy, CURLOPT_HTTPHEADER, *list);
    free(path.data);
    free(url.data);
    free(headers.data);
    return status;
}

/* A silent connection is replaced once, halfway to the timeout, unless the server might still act
 * on what it got. */
static tow_status await(struct exchange *exchange, CURLcode *code)
{
    struct tow_s3_connection *connection = exchange->connection;
    struct tow_s3_service *service = connection->service;
    for (int count;;) {
        if (tow_curl.multi_perform(connection->multi, &count) != CURLM_OK)
            return tow_fail_memory();
        const CURLMsg *ended = tow_curl.multi_info_read(connection->multi, &count);
        if (ended) {
            *code = ended->data.result;
            return TOW_OK;
        }
        if (!goes_on(exchange, true))
            return TOW_ERR_CANCELED;
        bool last = exchange->redialled || exchange->call->lingers || !service->config.retries;
        uint64_t due = exchange->moved_at + service->timeout_ns / (last ? 1 : 2);
        if (tow_now() >= due) {
            exchange->redialled = true;
            exchange->call->passing = true;
            return tow_fail(TOW_ERR_TIMEOUT,
                            "%s made no progress within the timeout (TOW_TIMEOUT_MS)",
                            service->config.host);
        }
        eventfd_t wakes;
        struct curl_waitfd wake = {.fd = connection->wake_fd, .events = CURL_WAIT_POLLIN};
        tow_gate_leave();
        CURLMcode waited =
            tow_curl.multi_wait(connection->multi, &wake, 1, ms_until(connection, due), NULL);
        if (!pass_gate(exchange))
            return TOW_ERR_CANCELED;
        if (waited != CURLM_OK)
            return tow_fail_memory();
        if (wake.revents)
            eventfd_read(wake.fd, &wakes);
    }
}

static bool is_complete(const struct exchange *exchange)
{
    const struct tow_s3_call *call = exchange->call;
    const struct tow_s3_reply *reply = &call->reply;
    if (call->scatter)
        return exchange->streaming && !exchange->due;
    if (has_body(call) && exchange->sent != call->size)
        return false;
    if (call->root)
        return strcmp(reply->document.root, call->root) == 0;
    if (strcmp(call->method, "HEAD") == 0)
        return !call->key || reply->length != TOW_S3_UNKNOWN;
    return !call->gather || *reply->etag;
}

static tow_status judge(struct exchange *exchange, CURLcode code)
{
    const struct tow_s3_config *config = &exchange->connection->service->config;
    struct tow_s3_call *call = exchange->call;
    struct tow_s3_reply *reply = &call->reply;
    if (code == CURLE_OK && call->scatter && !exchange->examined)
        tow_fault_keep(&exchange->fault, examine(exchange));
    if (exchange->fault.status != TOW_OK)
        return tow_fault_raise(&exchange->fault);
    if (call->scatter && (reply->status == 416 || call->received == call->size))
        return TOW_OK;
    tow_s3_parse_xml(exchange->document.data, exchange->document.size, &reply->document);
    if (reply->status >= 300 || strcmp(reply->document.root, "Error") == 0)
        return tow_s3_fail_refused(config, call);
    if (code != CURLE_OK) {
        /* A server that refuses a body may hang up before its reason can be read. */
        exchange->asks_first = call->gather;
        return tow_s3_fail_broken(config, call, code, exchange->connection->error);
    }
    if (reply->status / 100 == 2 && is_complete(exchange))
        return TOW_OK;
    call->passing = true;
    return tow_fail(TOW_ERR_IO, "%s answered %u, but not as S3 would", config->host, reply->status);
}

static tow_status attempt(struct exchange *exchange)
{
    struct tow_s3_connection *connection = exchange->connection;
    struct tow_s3_call *call = exchange->call;
    exchange->sent = exchange->due = exchange->document.size = 0;
    exchange->examined = exchange->streaming = call->passing = call->general = false;
    call->reply = (struct tow_s3_reply){0};
    connection->error[0] = '\0';
    if (!goes_on(exchange, false))
        return TOW_ERR_CANCELED;
    struct curl_slist *headers = NULL;
    CURLcode code = CURLE_OK;
    tow_status status = prepare(exchange, &headers);
    if (status == TOW_OK) {
        bool added = tow_curl.multi_add_handle(connection->multi, connection->easy) == CURLM_OK;
        status = added ? await(exchange, &code) : tow_fail_memory();
        if (!exchange->exiting)
            tow_curl.multi_remove_handle(connection->multi, connection->easy);
    }
    tow_curl.slist_free_all(headers);
    return status == TOW_OK ? judge(exchange, code) : status;
}

/* The jitter keeps clients that failed together from coming back together. */
static void back_off(struct exchange *exchange, unsigned failures)
{
    uint64_t longest = tow_min(FIRST_PAUSE << tow_min(failures, 16), LONGEST_PAUSE);
    uint64_t now = tow_now(), jitter = tow_crc32c(0, &now, sizeof(now));
    uint64_t until = now + longest / 2 + jitter % (longest / 2);
    tow_gate_leave();
    while (tow_now() < until && goes_on(exchange, false))
        tow_s3_connection_nap(exchange->connection, until);
    pass_gate(exchange);
}

tow_status tow_s3_call(struct tow_s3_connection *connection, struct tow_s3_call *call)
{
    struct tow_s3_service *service = connection->service;
    struct exchange exchange = {.connection = connection, .call = call, .moved_at = tow_now()};
    unsigned retries = call->insists ? INSISTENT_RETRIES : service->config.retries, failures = 0;
    tow_status status = pass_gate(&exchange) ? hash_payload(&exchange) : TOW_ERR_CANCELED;
    while (status == TOW_OK && (status = attempt(&exchange)) != TOW_OK) {
        if (!call->passing || failures++ == retries)
            break;
        if (tow_now() >= exchange.moved_at + service->timeout_ns) {
            call->general |= status == TOW_ERR_TIMEOUT;
            break;
        }
        tow_log(TOW_LOG_DEBUG, "%s \"%.200s\" is tried again: %s", call->method,
                call->key ? call->key : "", tow_last_error());
        back_off(&exchange, failures - 1);
        if (status != TOW_ERR_TIMEOUT)
            exchange.furthest = 0;
        status = TOW_OK;
    }
    tow_gate_leave();
    free(exchange.document.data);
    call->general |= exchange.exiting;
    if (status == TOW_ERR_CANCELED)
        return tow_fail(status, "the call was given up");
    if (status == TOW_OK || !call->passing)
        advance(&exchange);
    if (status != TOW_OK && call->key)
        tow_set_error("object \"%.200s\": %s%s", call->key, tow_last_error(),
                      failures > 1 ? " (after retries)" : "");
    return status;
}
