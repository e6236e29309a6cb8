#include "engines/objects/petition.h"

#include "base/error.h"
#include "base/os.h"
#include "base/patience.h"
#include "engines/objects/connection.h"
#include "engines/objects/text.h"
#include "net/gate.h"

#define LONGEST_REQUEST_NS (10000 * TOW_MS)

/* What follows the origin may hold secrets. */
static int origin_length(const char *url)
{
    const char *host = strstr(url, "://");
    host = host ? host + 3 : url;
    return (int)(host - url + (ptrdiff_t)strcspn(host, "/?"));
}

static size_t on_header(char *bytes, size_t one, size_t size, void *arg)
{
    char line[32];
    snprintf(line, sizeof(line), "%.*s", (int)tow_min(size, sizeof(line) - 1), bytes);
    if (strncmp(line, "HTTP/", 5) == 0)
        ((struct tow_petition *)arg)->status = strtoul(line + strcspn(line, " "), NULL, 10);
    return size;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *arg)
{
    struct tow_writer *reply = &((struct tow_petition *)arg)->reply;
    tow_put(reply, bytes, size);
    return reply->failed || reply->size > TOW_PETITION_BYTES ? 0 : size;
}

static bool begin(struct tow_http_connection *connection, struct tow_petition *petition,
                  struct curl_slist **headers)
{
    CURLcode (*set)(CURL *, CURLoption, ...) = tow_curl.easy_setopt;
    CURL *easy = connection->easy;
    struct tow_writer lines = {0};
    tow_put_format(&lines, "Expect:\n%s", petition->headers ? petition->headers : "");
    bool listed = !lines.failed && tow_http_list_headers((char *)lines.data, headers);
    free(lines.data);
    if (strcmp(petition->method, "GET") != 0)
        set(easy, CURLOPT_POSTFIELDS, petition->body ? petition->body : "");
    set(easy, CURLOPT_HTTPHEADER, *headers);
    set(easy, CURLOPT_HEADERFUNCTION, on_header);
    set(easy, CURLOPT_HEADERDATA, petition);
    set(easy, CURLOPT_WRITEFUNCTION, on_body);
    set(easy, CURLOPT_WRITEDATA, petition);
    return listed && set(easy, CURLOPT_URL, petition->url) == CURLE_OK &&
           set(easy, CURLOPT_CUSTOMREQUEST, petition->method) == CURLE_OK &&
           tow_curl.multi_add_handle(connection->multi, easy) == CURLM_OK;
}

/* Called inside the gate. `*inside` tells whether the gate has let it in again. */
static tow_status await(const struct tow_petitioner *petitioner,
                        struct tow_http_connection *connection, struct tow_petition *petition,
                        bool *inside)
{
    char origin[300];
    snprintf(origin, sizeof(origin), "%.*s", origin_length(petition->url), petition->url);
    uint64_t period = tow_min(petitioner->timeout_ns / 3, LONGEST_REQUEST_NS);
    struct tow_patience patience = tow_patience_start(
        petition->timeout_ns ? tow_min(petition->timeout_ns, period) : period, tow_now());
    for (int count; *inside && !petitioner->stopping;) {
        if (tow_curl.multi_perform(connection->multi, &count) != CURLM_OK)
            return tow_fail_memory();
        const CURLMsg *ended = tow_curl.multi_info_read(connection->multi, &count);
        petition->reached |= petition->status || tow_http_sockets_drained(&connection->sockets);
        if (ended && tow_http_sockets_lacked(&connection->sockets, ended->data.result))
            return tow_http_fail_short(connection->client);
        if (ended && ended->data.result != CURLE_OK)
            return tow_http_fail_broken(connection, ended->data.result, origin);
        if (ended)
            return TOW_OK;
        if (tow_patience_spent(&patience, tow_now()) ||
            (petition->connect_ns && !petition->reached &&
             patience.period - patience.left > petition->connect_ns))
            return tow_fail(TOW_ERR_IO, "%s did not answer in %lu ms", origin,
                            (patience.period - patience.left) / TOW_MS);
        tow_gate_leave();
        tow_http_connection_wait(connection, tow_deadline(TOW_PETITION_LOOK_MS));
        *inside = tow_gate_enter();
    }
    return tow_petition_fail_stopped();
}

tow_status tow_petition_ask(const struct tow_petitioner *petitioner, struct tow_petition *petition)
{
    struct tow_http_client client = {"the source of credentials", petitioner->ca_bundle,
                                     petition->nearby ? NULL : petitioner->proxy,
                                     .closes_at = TOW_NEVER};
    struct tow_http_connection connection;
    tow_status status = tow_http_connection_init(&connection, &client, true);
    if (status != TOW_OK)
        return status;
    struct curl_slist *headers = NULL;
    bool inside = tow_gate_enter();
    if (inside && !begin(&connection, petition, &headers))
        status = tow_fail_memory();
    else
        status = await(petitioner, &connection, petition, &inside);
    if (inside)
        tow_curl.multi_remove_handle(connection.multi, connection.easy);
    tow_gate_leave();
    tow_http_connection_destroy(&connection);
    tow_curl.slist_free_all(headers);
    tow_put_format(&petition->reply, "%s", "");
    return petition->reply.failed ? tow_fail_memory() : status;
}

tow_status tow_petition_fail_refused(const struct tow_petition *petition, const char *reason)
{
    unsigned http = petition->status;
    bool passing = (http >= 500 && http != 501) || http == 408 || http == 410 || http == 429;
    return tow_fail(passing ? TOW_ERR_IO : TOW_ERR_DENIED, "%.*s answered %u%s%.*s",
                    origin_length(petition->url), petition->url, http, *reason ? " " : "",
                    (int)tow_min(strcspn(reason, "\r\n"), 300), reason);
}

/* The file is being replaced every hour or so, and may be missing or empty for a moment. */
tow_status tow_petition_read_token(const char *path, struct tow_writer *token)
{
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode)) /* a pipe could block for ever */
        return tow_fail(TOW_ERR_INVALID, "%s is not a regular file", path);
    int error = tow_put_file(token, path, TOW_PETITION_BYTES);
    if (error)
        return tow_fail_errno(error == EACCES ? TOW_ERR_DENIED : TOW_ERR_IO, error,
                              "cannot read the token in %s", path);
    const char *bare = tow_trim((char *)token->data);
    token->size = strlen(bare);
    memmove(token->data, bare, token->size + 1);
    if (!token->size || !tow_is_printable(tow_text_of(token)))
        return tow_fail(TOW_ERR_IO, "%s does not hold a token on one line", path);
    return TOW_OK;
}
