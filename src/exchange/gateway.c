#include "exchange/gateway.h"

#include "base/codec.h"
#include "base/error.h"
#include "base/log.h"
#include "base/patience.h"
#include "net/libcurl.h"

#include <sys/eventfd.h>

#define REPLY_MAX (64 * TOW_MIB)

enum grpc_code {
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_OUT_OF_RANGE = 11,
    GRPC_UNAUTHENTICATED = 16
};

struct transfer {
    CURL *easy;
    bool running;
    CURLcode result;
    struct tow_writer in;
    char error[CURL_ERROR_SIZE];
};

struct tow_gateway {
    const struct tow_options *options;
    struct tow_gateway_owner owner;
    CURLM *multi;
    struct curl_slist *headers;
    size_t endpoint;
    unsigned failed_rounds;
    uint64_t end_by;
    struct transfer call, watch;
    bool answered, watch_created;
    struct tow_fault watch_fault;
};

/* A call's error is at the top of its reply, and a stream's is under "error". */
static tow_status judge(const json_t *reply)
{
    const json_t *error = json_object_get(reply, "error");
    if (!json_is_object(error))
        error = reply;
    const char *message = json_string_value(json_object_get(error, "message"));
    const json_t *code = json_object_get(error, "grpc_code");
    if (!message)
        return tow_fail(TOW_ERR_IO, "its answer is not that of etcd 3.4 or later");
    switch (json_integer_value(code ? code : json_object_get(error, "code"))) {
    case GRPC_NOT_FOUND:
        return tow_fail(TOW_ERR_NOT_FOUND, "%s", message);
    case GRPC_INVALID_ARGUMENT:
    case GRPC_PERMISSION_DENIED:
    case GRPC_OUT_OF_RANGE:
    case GRPC_UNAUTHENTICATED:
        return tow_fail(TOW_ERR_DENIED, "%s", message);
    default:
        return tow_fail(TOW_ERR_IO, "%s", message);
    }
}

static size_t receive(char *bytes, size_t one, size_t size, void *arg)
{
    struct tow_writer *in = arg;
    tow_put(in, bytes, size);
    return in->failed || in->size > REPLY_MAX ? 0 : size;
}

static tow_status read_watch_line(struct tow_gateway *gateway, const struct tow_writer *line)
{
    json_t *message = json_loadb((const char *)line->data, line->size, 0, NULL);
    const json_t *result = json_object_get(message, "result");
    const json_t *events = json_object_get(result, "events");
    tow_status status = result ? TOW_OK : judge(message);
    if (json_is_true(json_object_get(result, "canceled"))) {
        const char *reason = json_string_value(json_object_get(result, "cancel_reason"));
        status = tow_fail(TOW_ERR_IO, "it ended the watch: %s", reason ? reason : "compacted");
    }
    gateway->watch_created |= status == TOW_OK;
    for (size_t i = 0; i < json_array_size(events); i++)
        gateway->owner.on_event(gateway->owner.arg, json_array_get(events, i));
    json_decref(message);
    return status;
}

static size_t receive_watch(char *bytes, size_t one, size_t size, void *arg)
{
    struct tow_gateway *gateway = arg;
    struct tow_writer *line = &gateway->watch.in;
    for (size_t at = 0, length; at < size; at += length) {
        const char *end = memchr(bytes + at, '\n', size - at);
        length = end ? (size_t)(end - bytes) + 1 - at : size - at;
        if (receive(bytes + at, one, length, line) == 0)
            return 0;
        if (!end)
            break;
        tow_status status = read_watch_line(gateway, line);
        free(line->data);
        *line = (struct tow_writer){0};
        if (status != TOW_OK) {
            tow_fault_keep(&gateway->watch_fault, status);
            return 0;
        }
    }
    return size;
}

static curl_socket_t open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static bool configure(struct tow_gateway *gateway, struct transfer *transfer,
                      curl_write_callback write, void *arg)
{
    const struct tow_options *options = gateway->options;
    CURL *easy = transfer->easy = tow_curl.easy_init();
    if (!easy)
        return false;
    CURLcode (*set)(CURL *, CURLoption, ...) = tow_curl.easy_setopt;
    if (options->ca_file) {
        /* Otherwise the system's authorities would be trusted as well. */
        set(easy, CURLOPT_CAPATH, NULL);
        if (set(easy, CURLOPT_CAINFO, options->ca_file) != CURLE_OK)
            return false;
    }
    set(easy, CURLOPT_SSLCERT, options->cert_file);
    set(easy, CURLOPT_SSLKEY, options->key_file);
    set(easy, CURLOPT_KEYPASSWD, ""); /* never ask at the terminal */
    set(easy, CURLOPT_NOSIGNAL, 1L);
    set(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    set(easy, CURLOPT_HTTPHEADER, gateway->headers);
    set(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    set(easy, CURLOPT_TCP_KEEPIDLE, 10L);
    set(easy, CURLOPT_TCP_KEEPINTVL, 2L);
    set(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    set(easy, CURLOPT_ERRORBUFFER, transfer->error);
    set(easy, CURLOPT_WRITEFUNCTION, write);
    set(easy, CURLOPT_WRITEDATA, arg);
    return set(easy, CURLOPT_PROXY, "") == CURLE_OK;
}

static bool add_header(struct tow_gateway *gateway, const char *header)
{
    struct curl_slist *longer = tow_curl.slist_append(gateway->headers, header);
    gateway->headers = longer ? longer : gateway->headers;
    return longer;
}

tow_status tow_gateway_create(const struct tow_options *options, struct tow_gateway_owner owner,
                              struct tow_gateway **out)
{
    struct tow_gateway *gateway = calloc(1, sizeof(*gateway));
    if (!gateway)
        return tow_fail_memory();
    gateway->options = options;
    gateway->owner = owner;
    gateway->end_by = TOW_NEVER;
    gateway->multi = tow_curl.multi_init();
    /* With Hasleader, a member that is cut off from the rest fails instead of falling silent. */
    if (!gateway->multi || !add_header(gateway, "Content-Type: application/json") ||
        !add_header(gateway, "Expect:") || !add_header(gateway, "Grpc-Metadata-Hasleader: true") ||
        !configure(gateway, &gateway->call, receive, &gateway->call.in) ||
        !configure(gateway, &gateway->watch, receive_watch, gateway)) {
        tow_gateway_destroy(gateway);
        return tow_fail(TOW_ERR_NO_MEMORY, "libcurl cannot make a handle with these settings");
    }
    *out = gateway;
    return TOW_OK;
}

static void halt(struct tow_gateway *gateway, struct transfer *transfer)
{
    if (transfer->running)
        tow_curl.multi_remove_handle(gateway->multi, transfer->easy);
    transfer->running = false;
}

static void clear(struct tow_gateway *gateway, struct transfer *transfer)
{
    halt(gateway, transfer);
    free(transfer->in.data);
    transfer->in = (struct tow_writer){0};
}

void tow_gateway_destroy(struct tow_gateway *gateway)
{
    clear(gateway, &gateway->call);
    clear(gateway, &gateway->watch);
    tow_curl.easy_cleanup(gateway->call.easy);
    tow_curl.easy_cleanup(gateway->watch.easy);
    tow_curl.multi_cleanup(gateway->multi);
    tow_curl.slist_free_all(gateway->headers);
    free(gateway);
}

void tow_gateway_sleep(struct tow_gateway *gateway, uint64_t deadline)
{
    uint64_t now = tow_now(), left = deadline > now ? deadline - now : 0;
    struct curl_waitfd wake = {.fd = gateway->owner.wake_fd, .events = CURL_WAIT_POLLIN};
    int count;
    tow_curl.multi_wait(gateway->multi, &wake, 1, (int)tow_min(left / TOW_MS + 1, INT32_MAX), NULL);
    if (wake.revents)
        eventfd_read(wake.fd, &(eventfd_t){0});
    tow_curl.multi_perform(gateway->multi, &count);
    for (CURLMsg *done; (done = tow_curl.multi_info_read(gateway->multi, &count));) {
        struct transfer *transfer =
            done->easy_handle == gateway->call.easy ? &gateway->call : &gateway->watch;
        transfer->result = done->data.result;
        halt(gateway, transfer);
    }
}

/* Short at first, so that a silent endpoint is left before the lease runs out. */
static uint64_t patience(const struct tow_gateway *gateway)
{
    const struct tow_options *options = gateway->options;
    if (gateway->end_by != TOW_NEVER)
        return TOW_FAREWELL_NS / tow_min(options->endpoints.count, 3);
    uint64_t first = tow_max(options->lease_ns / 4, TOW_SECOND);
    return tow_min(first << tow_min(gateway->failed_rounds, 8), options->timeout_ns);
}

/* Runs a transfer until it ends, or until `*enough`. */
static tow_status run(struct tow_gateway *gateway, struct transfer *transfer, const char *path,
                      const char *body, const bool *enough)
{
    char url[TOW_ENDPOINT_TEXT + 32];
    snprintf(url, sizeof(url), "%s/v3/%s", gateway->options->endpoints.urls[gateway->endpoint],
             path);
    clear(gateway, transfer);
    transfer->error[0] = '\0';
    transfer->result = CURLE_OK;
    if (tow_curl.easy_setopt(transfer->easy, CURLOPT_URL, url) != CURLE_OK ||
        tow_curl.easy_setopt(transfer->easy, CURLOPT_COPYPOSTFIELDS, body) != CURLE_OK ||
        tow_curl.multi_add_handle(gateway->multi, transfer->easy) != CURLM_OK)
        return tow_fail_memory();
    transfer->running = true;
    struct tow_patience left = tow_patience_start(patience(gateway), tow_now());
    while (transfer->running && !*enough) {
        if (gateway->end_by == TOW_NEVER && *gateway->owner.abandon)
            return tow_fail(TOW_ERR_CANCELED, "discovery is closing");
        uint64_t now = tow_now();
        if (tow_patience_spent(&left, now) || now >= gateway->end_by)
            return tow_fail(TOW_ERR_IO, "no answer in %lu ms", left.period / TOW_MS);
        tow_gateway_sleep(gateway, tow_min(tow_patience_next(&left), gateway->end_by));
    }
    if (transfer->result == CURLE_OK)
        return TOW_OK;
    return tow_fail(TOW_ERR_IO, "%s",
                    *transfer->error ? transfer->error : tow_curl.easy_strerror(transfer->result));
}

static tow_status try_call(struct tow_gateway *gateway, const char *path, const char *body,
                           json_t **out)
{
    struct transfer *call = &gateway->call;
    tow_status status = run(gateway, call, path, body, &(bool){false});
    json_t *reply = NULL;
    gateway->answered = status == TOW_OK;
    if (status == TOW_OK) {
        reply = json_loadb((const char *)call->in.data, call->in.size, 0, NULL);
        /* Anything else that answers must not be taken for an etcd without keys. */
        if (!json_object_get(reply, "header") &&
            !json_object_get(json_object_get(reply, "result"), "header"))
            status = judge(reply);
    }
    clear(gateway, call);
    if (status == TOW_OK && out)
        *out = reply;
    else
        json_decref(reply);
    return status;
}

static tow_status try_watch(struct tow_gateway *gateway, const char *path, const char *body,
                            json_t **unused)
{
    gateway->watch_created = false;
    gateway->watch_fault.status = TOW_OK;
    tow_status status = run(gateway, &gateway->watch, path, body, &gateway->watch_created);
    if (gateway->watch_fault.status != TOW_OK)
        status = tow_fault_raise(&gateway->watch_fault);
    else if (status == TOW_OK && !tow_gateway_watching(gateway))
        status = judge(NULL);
    if (status != TOW_OK)
        tow_gateway_unwatch(gateway);
    return status;
}

static tow_status
try_each(struct tow_gateway *gateway, const char *path, json_t *request, json_t **reply,
         tow_status (*attempt)(struct tow_gateway *, const char *, const char *, json_t **))
{
    const struct tow_endpoints *endpoints = &gateway->options->endpoints;
    char *body = request ? json_dumps(request, JSON_COMPACT) : NULL;
    json_decref(request);
    if (!body)
        return tow_fail_memory();
    tow_status status = TOW_ERR_IO;
    for (size_t i = 0; status == TOW_ERR_IO && i < endpoints->count; i++) {
        status = attempt(gateway, path, body, reply);
        if (status != TOW_OK)
            tow_set_error("etcd at %s: %s", endpoints->urls[gateway->endpoint], tow_last_error());
        if (status == TOW_ERR_IO) {
            tow_log(TOW_LOG_DEBUG, "%s", tow_last_error());
            tow_gateway_unwatch(gateway);
            gateway->endpoint = (gateway->endpoint + 1) % endpoints->count;
        }
    }
    free(body);
    if (status == TOW_ERR_IO)
        gateway->failed_rounds++;
    return status;
}

tow_status tow_gateway_call(struct tow_gateway *gateway, const char *path, json_t *request,
                            json_t **reply)
{
    return try_each(gateway, path, request, reply, try_call);
}

tow_status tow_gateway_watch(struct tow_gateway *gateway, json_t *request)
{
    return try_each(gateway, "watch", request, NULL, try_watch);
}

void tow_gateway_unwatch(struct tow_gateway *gateway)
{
    clear(gateway, &gateway->watch);
}

bool tow_gateway_answered(const struct tow_gateway *gateway)
{
    return gateway->answered;
}

bool tow_gateway_watching(const struct tow_gateway *gateway)
{
    return gateway->watch.running && gateway->watch_created;
}

void tow_gateway_reset_patience(struct tow_gateway *gateway)
{
    gateway->failed_rounds = 0;
}

void tow_gateway_wind_up(struct tow_gateway *gateway, uint64_t deadline)
{
    tow_gateway_unwatch(gateway);
    gateway->end_by = deadline;
}
