#include "exchange/grpc.h"

#include <endian.h>
#include <sys/eventfd.h>

tow_status tow_grpc_load(void)
{
    tow_status status = tow_libcurl_load();
    if (status != TOW_OK)
        return status;
    const curl_version_info_data *libcurl = tow_curl.version_info(CURLVERSION_NOW);
    if (!(libcurl->features & CURL_VERSION_HTTP2))
        return tow_fail(TOW_ERR_UNSUPPORTED,
                        "this libcurl %s was built without HTTP/2; install one that has it",
                        libcurl->version);
    return TOW_OK;
}

/* Versions are given as 0xXXYYZZ, and `end` is not included. */
static bool libcurl_is_between(unsigned first, unsigned end)
{
    unsigned version = tow_curl.version_info(CURLVERSION_NOW)->version_num;
    return version >= first && version < end;
}

static size_t receive_header(char *line, size_t one, size_t size, void *arg)
{
    struct tow_grpc_exchange *exchange = arg;
    exchange->has_received = true;
    tow_grpc_answer_header(&exchange->answer, line, size);
    return size;
}

static size_t receive_body(char *bytes, size_t one, size_t size, void *arg)
{
    struct tow_grpc_exchange *exchange = arg;
    exchange->has_received = true;
    if (exchange->fault.status == TOW_OK)
        tow_fault_keep(&exchange->fault, tow_grpc_answer_body(&exchange->answer, bytes, size));
    return exchange->fault.status == TOW_OK ? size : 0;
}

/* Told to speak HTTP/2 without TLS, libcurl 7.88 starts the protocol afresh on a connection that it
 * reuses, which breaks it. So it is first asked for no protocol and refused any new socket. That
 * either uses the kept connection, or fails and leads to a second attempt. */
static bool only_reuses(const struct tow_grpc_exchange *exchange)
{
    return exchange->may_reuse && !exchange->secure && libcurl_is_between(0x075800, 0x080000);
}

static curl_socket_t open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
    struct tow_grpc_exchange *exchange = arg;
    if (only_reuses(exchange))
        return CURL_SOCKET_BAD;
    exchange->has_new_socket = true;
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

/* Each attempt has a new handle, since in libcurl 7.61 one that was cut short can never send again.
 * The connections belong to the multi handle. */
static bool make_handle(struct tow_grpc_exchange *exchange, const struct tow_options *options)
{
    CURL *easy = exchange->easy = tow_curl.easy_init();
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
    /* With less room than it reads at once, an older libcurl holds some back, and may lose it. */
    set(easy, CURLOPT_BUFFERSIZE, (long)(128 * TOW_KIB));
    set(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    set(easy, CURLOPT_TCP_KEEPIDLE, 10L);
    set(easy, CURLOPT_TCP_KEEPINTVL, 2L);
    set(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    set(easy, CURLOPT_OPENSOCKETDATA, exchange);
    set(easy, CURLOPT_ERRORBUFFER, exchange->error);
    set(easy, CURLOPT_HEADERFUNCTION, receive_header);
    set(easy, CURLOPT_HEADERDATA, exchange);
    set(easy, CURLOPT_WRITEFUNCTION, receive_body);
    set(easy, CURLOPT_WRITEDATA, exchange);
    return set(easy, CURLOPT_PROXY, "") == CURLE_OK;
}

tow_status tow_grpc_open(struct tow_grpc *grpc, const struct tow_options *options)
{
    grpc->multi = tow_curl.multi_init();
    if (!grpc->multi)
        return tow_fail_memory();
    grpc->options = options;
    tow_curl.multi_setopt(grpc->multi, CURLMOPT_PIPELINING, (long)CURLPIPE_NOTHING);
    tow_curl.multi_setopt(grpc->multi, CURLMOPT_MAXCONNECTS, 2L);
    return TOW_OK;
}

static void halt(struct tow_grpc *grpc, struct tow_grpc_exchange *exchange)
{
    if (exchange->running) {
        /* libcurl would reset the stream alone, and send the next request into the same silence. */
        tow_curl.easy_setopt(exchange->easy, CURLOPT_FORBID_REUSE, 1L);
        tow_curl.multi_remove_handle(grpc->multi, exchange->easy);
    }
    tow_curl.easy_cleanup(exchange->easy);
    exchange->easy = NULL;
    exchange->running = false;
}

void tow_grpc_stop(struct tow_grpc *grpc, struct tow_grpc_exchange *exchange)
{
    halt(grpc, exchange);
    tow_curl.slist_free_all(exchange->headers);
    free(exchange->body.data);
    free(exchange->answer.unread.data);
    exchange->headers = NULL;
    exchange->body = (tow_bytes){0};
    exchange->answer.unread = (struct tow_writer){0};
}

void tow_grpc_close(struct tow_grpc *grpc)
{
    tow_grpc_stop(grpc, &grpc->call);
    tow_grpc_stop(grpc, &grpc->stream);
    tow_curl.multi_cleanup(grpc->multi);
}

static bool set_headers(struct tow_grpc_exchange *exchange, const struct tow_grpc_request *request)
{
    const char *lines[] = {"Content-Type: application/grpc",
                           "TE: trailers",
                           "Expect:",
                           "Accept:",
                           request->metadata[0],
                           request->metadata[1]};
    for (size_t i = 0; i < TOW_COUNT(lines); i++) {
        struct curl_slist *longer =
            lines[i] ? tow_curl.slist_append(exchange->headers, lines[i]) : exchange->headers;
        if (!longer)
            return false;
        exchange->headers = longer;
    }
    return true;
}

static bool set_body(struct tow_grpc_exchange *exchange, const ProtobufCMessage *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    uint8_t *body = malloc(TOW_GRPC_PREFIX + size);
    if (!body)
        return false;
    body[0] = 0;
    memcpy(body + 1, &(uint32_t){htobe32((uint32_t)size)}, sizeof(uint32_t));
    protobuf_c_message_pack(message, body + TOW_GRPC_PREFIX);
    exchange->body = (tow_bytes){body, TOW_GRPC_PREFIX + size};
    return true;
}

static tow_status attempt(struct tow_grpc *grpc, struct tow_grpc_exchange *exchange, bool may_reuse)
{
    exchange->error[0] = '\0';
    exchange->may_reuse = may_reuse;
    exchange->has_new_socket = false;
    if (!make_handle(exchange, grpc->options))
        return tow_fail(TOW_ERR_NO_MEMORY, "libcurl cannot make a handle with these settings");
    CURL *easy = exchange->easy;
    CURLcode (*set)(CURL *, CURLoption, ...) = tow_curl.easy_setopt;
    long protocol = exchange->secure || only_reuses(exchange) ? CURL_HTTP_VERSION_2TLS
                                                              : CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE;
    set(easy, CURLOPT_HTTP_VERSION, protocol);
    set(easy, CURLOPT_FRESH_CONNECT, (long)!may_reuse);
    set(easy, CURLOPT_FORBID_REUSE, (long)(exchange == &grpc->stream));
    set(easy, CURLOPT_HTTPHEADER, exchange->headers);
    set(easy, CURLOPT_POSTFIELDSIZE, (long)exchange->body.size);
    set(easy, CURLOPT_POSTFIELDS, exchange->body.data);
    exchange->running = set(easy, CURLOPT_URL, exchange->url) == CURLE_OK &&
                        tow_curl.multi_add_handle(grpc->multi, easy) == CURLM_OK;
    return exchange->running ? TOW_OK : tow_fail_memory();
}

tow_status tow_grpc_start(struct tow_grpc *grpc, struct tow_grpc_exchange *exchange,
                          const struct tow_grpc_request *request)
{
    tow_grpc_stop(grpc, exchange);
    snprintf(exchange->url, sizeof(exchange->url), "%s/%s", request->endpoint, request->method);
    exchange->secure = strncmp(exchange->url, "https:", strlen("https:")) == 0;
    exchange->answer = (struct tow_grpc_answer){request->reader};
    exchange->fault.status = TOW_OK;
    if (!set_headers(exchange, request) || !set_body(exchange, request->message))
        return tow_fail_memory();
    return attempt(grpc, exchange, exchange == &grpc->call);
}

/* libcurl 7.65.2 to 7.76 drops trailers that arrive by themselves after a body, as etcd's do over
 * TLS. A refusal has no body, and a call that has its reply has worked. */
static bool has_lost_trailers(const struct tow_grpc_answer *answer)
{
    return answer->has_message && !answer->has_code && libcurl_is_between(0x074102, 0x074d00);
}

static tow_status conclude(struct tow_grpc_exchange *exchange, CURLcode result)
{
    if (result == CURLE_OK && has_lost_trailers(&exchange->answer))
        exchange->answer.has_code = true;
    /* The status ends an answer. Some libcurls complain of a reset or a close that follows it. */
    if (result == CURLE_OK || exchange->answer.has_code)
        return tow_grpc_answer_end(&exchange->answer);
    const char *words = *exchange->error ? exchange->error : tow_curl.easy_strerror(result);
    bool never_spoke = !exchange->answer.http_status && result != CURLE_COULDNT_CONNECT &&
                       result != CURLE_COULDNT_RESOLVE_HOST;
    return tow_fail(TOW_ERR_IO, "%s%s", never_spoke ? "no gRPC answer came: " : "", words);
}

static void finish(struct tow_grpc *grpc, struct tow_grpc_exchange *exchange, CURLcode result)
{
    halt(grpc, exchange);
    /* libcurl does not always see that the server has closed a kept connection. */
    if (exchange->may_reuse && !exchange->has_new_socket && !exchange->answer.http_status &&
        result != CURLE_COULDNT_RESOLVE_HOST)
        tow_fault_keep(&exchange->fault, attempt(grpc, exchange, false));
    else if (exchange->fault.status == TOW_OK)
        tow_fault_keep(&exchange->fault, conclude(exchange, result));
}

void tow_grpc_poll(struct tow_grpc *grpc, int wake_fd, uint64_t deadline)
{
    uint64_t now = tow_now(), left_ms = (deadline > now ? deadline - now : 0) / TOW_MS + 1;
    /* libcurl 7.61 may have read the end of an answer already, and would wait for more. */
    if (grpc->call.has_received || grpc->stream.has_received)
        left_ms = 0;
    grpc->call.has_received = grpc->stream.has_received = false;
    struct curl_waitfd wake = {.fd = wake_fd, .events = CURL_WAIT_POLLIN};
    int count;
    tow_curl.multi_wait(grpc->multi, &wake, 1, (int)tow_min(left_ms, INT32_MAX), NULL);
    if (wake.revents)
        eventfd_read(wake.fd, &(eventfd_t){0});
    tow_curl.multi_perform(grpc->multi, &count);
    for (CURLMsg *done; (done = tow_curl.multi_info_read(grpc->multi, &count));)
        finish(grpc, done->easy_handle == grpc->call.easy ? &grpc->call : &grpc->stream,
               done->data.result);
}
