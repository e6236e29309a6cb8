#include "exchange/etcd_client.h"

#include "base/log.h"
#include "base/patience.h"
#include "exchange/grpc.h"

#define TOKEN_HEADER "token: "
#define TOKEN_MAX (8 * TOW_KIB)

static const struct {
    const char *path;
    const ProtobufCMessageDescriptor *reply;
} methods[] = {
    [TOW_ETCD_RANGE] = {"etcdserverpb.KV/Range", &etcd__range_response__descriptor},
    [TOW_ETCD_PUT] = {"etcdserverpb.KV/Put", &etcd__bare_response__descriptor},
    [TOW_ETCD_TXN] = {"etcdserverpb.KV/Txn", &etcd__txn_response__descriptor},
    [TOW_ETCD_GRANT] = {"etcdserverpb.Lease/LeaseGrant", &etcd__lease_response__descriptor},
    [TOW_ETCD_RENEW] = {"etcdserverpb.Lease/LeaseKeepAlive", &etcd__lease_response__descriptor},
    [TOW_ETCD_REVOKE] = {"etcdserverpb.Lease/LeaseRevoke", &etcd__bare_response__descriptor},
    [TOW_ETCD_LOG_IN] = {"etcdserverpb.Auth/Authenticate",
                         &etcd__authenticate_response__descriptor},
    [TOW_ETCD_WATCH] = {"etcdserverpb.Watch/Watch", &etcd__watch_response__descriptor},
};

struct tow_etcd_client {
    const struct tow_options *options;
    struct tow_etcd_owner owner;
    struct tow_grpc grpc;
    size_t endpoint;
    unsigned failed_rounds;
    uint64_t end_by;
    void *reply; /* to the call that is under way */
    bool answered, watch_created;
    bool token_refused; /* etcd has just said that the token is out of date */
    bool logged_in;     /* there is no token even so, if etcd has authentication turned off */
    char *token_header;
};

static bool says(const char *reason, const char *words)
{
    return strstr(reason, words) != NULL;
}

/* etcd's versions give some refusals different codes, and a refused watch has none, so the words
 * count too. */
static tow_status judge(struct tow_etcd_client *client, unsigned code, const char *reason)
{
    client->token_refused = code == TOW_GRPC_UNAUTHENTICATED ||
                            says(reason, "invalid auth token") ||
                            (says(reason, "revision") && says(reason, " is old"));
    bool is_denial = code == TOW_GRPC_INVALID_ARGUMENT || code == TOW_GRPC_PERMISSION_DENIED ||
                     code == TOW_GRPC_OUT_OF_RANGE || says(reason, "permission denied") ||
                     says(reason, "user name is empty") || says(reason, "authentication failed");
    if (client->token_header && says(reason, client->token_header + strlen(TOKEN_HEADER)))
        reason = "its reason is left out, since it quotes the token";
    if (!*reason || code == TOW_GRPC_UNIMPLEMENTED)
        tow_set_error("it answers with gRPC status %u%s%s", code, *reason ? ": " : "", reason);
    else
        tow_set_error("%s", reason);
    if (code == TOW_GRPC_UNAUTHENTICATED && !client->token_header)
        return TOW_ERR_DENIED;
    /* Even a new token is refused if users or roles have just changed again, and that passes. */
    if (client->token_refused)
        return TOW_ERR_IO;
    if (code == TOW_GRPC_NOT_FOUND)
        return TOW_ERR_NOT_FOUND;
    return is_denial ? TOW_ERR_DENIED : TOW_ERR_IO;
}

static tow_status take_reply(void *arg, void *message)
{
    struct tow_etcd_client *client = arg;
    if (client->reply) {
        tow_grpc_free(message);
        return tow_fail(TOW_ERR_IO, "its answer has more than one message");
    }
    client->reply = message;
    return TOW_OK;
}

static tow_status take_events(void *arg, void *message)
{
    struct tow_etcd_client *client = arg;
    const Etcd__WatchResponse *news = message;
    tow_status status = TOW_OK;
    for (size_t i = 0; i < news->n_events; i++)
        client->owner.on_event(client->owner.arg, news->events[i]);
    if (news->canceled) {
        const char *reason = *news->cancel_reason ? news->cancel_reason : "compacted";
        /* A watch that ends later must not pass for the outcome of a call. */
        status = client->watch_created ? TOW_ERR_IO : judge(client, TOW_GRPC_UNKNOWN, reason);
        tow_set_error("cannot watch \"%s/\": %s", client->options->space,
                      client->watch_created ? "it was ended" : tow_last_error());
    }
    client->watch_created |= news->created && !news->canceled;
    tow_grpc_free(message);
    return status;
}

tow_status tow_etcd_create(const struct tow_options *options, struct tow_etcd_owner owner,
                           struct tow_etcd_client **out)
{
    struct tow_etcd_client *client = calloc(1, sizeof(*client));
    if (!client)
        return tow_fail_memory();
    client->options = options;
    client->owner = owner;
    client->end_by = TOW_NEVER;
    tow_status status = tow_grpc_open(&client->grpc, options);
    if (status == TOW_OK)
        *out = client;
    else
        free(client);
    return status;
}

static void log_out(struct tow_etcd_client *client)
{
    free(client->token_header);
    client->token_header = NULL;
    client->logged_in = false;
}

void tow_etcd_destroy(struct tow_etcd_client *client)
{
    tow_grpc_close(&client->grpc);
    log_out(client);
    free(client);
}

void tow_etcd_sleep(struct tow_etcd_client *client, uint64_t deadline)
{
    tow_grpc_poll(&client->grpc, client->owner.wake_fd, deadline);
}

/* Short at first, so that a silent endpoint is left before the lease runs out. */
static uint64_t patience(const struct tow_etcd_client *client)
{
    const struct tow_options *options = client->options;
    if (client->end_by != TOW_NEVER)
        return TOW_FAREWELL_NS / tow_min(options->endpoints.count, 3);
    uint64_t first = tow_max(options->lease_ns / 4, TOW_SECOND);
    return tow_min(first << tow_min(client->failed_rounds, 8), options->timeout_ns);
}

/* Waits until the exchange ends, or until `*enough`. */
static tow_status await(struct tow_etcd_client *client, const struct tow_grpc_exchange *exchange,
                        const bool *enough)
{
    struct tow_patience left = tow_patience_start(patience(client), tow_now());
    while (exchange->running && !*enough) {
        if (client->end_by == TOW_NEVER && *client->owner.abandon)
            return tow_fail(TOW_ERR_CANCELED, "discovery is closing");
        uint64_t now = tow_now();
        if (tow_patience_spent(&left, now) || now >= client->end_by) {
            /* A token names a place in etcd's log. An etcd that was wiped or restored since then
             * says nothing until it gets there. */
            log_out(client);
            return tow_fail(TOW_ERR_IO, "no answer in %lu ms", left.period / TOW_MS);
        }
        tow_etcd_sleep(client, tow_min(tow_patience_next(&left), client->end_by));
    }
    return tow_fault_raise(&exchange->fault);
}

/* Makes one request at the present endpoint. */
static tow_status run(struct tow_etcd_client *client, struct tow_grpc_exchange *exchange,
                      enum tow_etcd_method method, const ProtobufCMessage *message)
{
    bool watches = method == TOW_ETCD_WATCH;
    /* With hasleader, a member that is cut off from the rest fails instead of falling silent. */
    struct tow_grpc_request request = {
        .endpoint = client->options->endpoints.urls[client->endpoint],
        .method = methods[method].path,
        .metadata = {"hasleader: true", client->token_header},
        .message = message,
        .reader = {methods[method].reply, watches ? take_events : take_reply, client}};
    client->token_refused = false;
    tow_status status = tow_grpc_start(&client->grpc, exchange, &request);
    if (status == TOW_OK)
        status = await(client, exchange, watches ? &client->watch_created : &(bool){false});
    client->answered = status == TOW_OK;
    if (status == TOW_OK && !exchange->running && exchange->answer.code != TOW_GRPC_OK)
        return judge(client, exchange->answer.code, exchange->answer.reason);
    return status;
}

static bool has_header(const ProtobufCMessage *reply)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(reply->descriptor, 1);
    return *(Etcd__Header *const *)((const char *)reply + field->offset) != NULL;
}

static tow_status try_call(struct tow_etcd_client *client, enum tow_etcd_method method,
                           const ProtobufCMessage *request, void **reply)
{
    tow_status status = run(client, &client->grpc.call, method, request);
    tow_grpc_stop(&client->grpc, &client->grpc.call);
    /* Anything else that answers must not be taken for an etcd without keys. */
    if (status == TOW_OK && !(client->reply && has_header(client->reply)))
        status = tow_fail(TOW_ERR_IO, "its answer is not that of etcd");
    if (status == TOW_OK && reply)
        *reply = client->reply;
    else
        tow_grpc_free(client->reply);
    client->reply = NULL;
    return status;
}

static tow_status try_watch(struct tow_etcd_client *client, const ProtobufCMessage *request)
{
    tow_etcd_unwatch(client);
    tow_status status = run(client, &client->grpc.stream, TOW_ETCD_WATCH, request);
    if (status == TOW_OK && !tow_etcd_watching(client))
        status = tow_fail(TOW_ERR_IO, "its answer is not that of etcd, which keeps a watch open");
    if (status != TOW_OK)
        tow_etcd_unwatch(client);
    return status;
}

static tow_status try_once(struct tow_etcd_client *client, enum tow_etcd_method method,
                           const ProtobufCMessage *request, void **reply)
{
    return method == TOW_ETCD_WATCH ? try_watch(client, request)
                                    : try_call(client, method, request, reply);
}

static tow_status keep_token(struct tow_etcd_client *client, const char *token)
{
    size_t length = 0;
    while (token[length] > ' ' && token[length] <= '~')
        length++;
    if (length == 0 || length > TOKEN_MAX || token[length])
        return tow_fail(TOW_ERR_IO, "its token is not fit for a header");
    char *header;
    if (asprintf(&header, TOKEN_HEADER "%s", token) < 0)
        return tow_fail_memory();
    client->token_header = header;
    return TOW_OK;
}

static tow_status log_in(struct tow_etcd_client *client)
{
    Etcd__AuthenticateRequest request = ETCD__AUTHENTICATE_REQUEST__INIT;
    request.name = client->options->user;
    request.password = client->options->password;
    void *reply = NULL;
    log_out(client);
    tow_status status = try_call(client, TOW_ETCD_LOG_IN, &request.base, &reply);
    if (status == TOW_OK)
        status = keep_token(client, ((Etcd__AuthenticateResponse *)reply)->token);
    else if (says(client->grpc.call.answer.reason, "authentication is not enabled"))
        status = TOW_OK;
    tow_grpc_free(reply);
    client->logged_in = status == TOW_OK;
    if (status == TOW_OK)
        return TOW_OK;
    /* Events would come that nobody can act on. A new watch has every key read again. */
    tow_etcd_unwatch(client);
    if (status == TOW_ERR_DENIED)
        tow_set_error("cannot log in with etcd_user and etcd_password: %s", tow_last_error());
    return status;
}

/* etcd has not carried out a request that it refuses, so the request can be made again. */
static tow_status try_endpoint(struct tow_etcd_client *client, enum tow_etcd_method method,
                               const ProtobufCMessage *request, void **reply)
{
    tow_status status;
    if (client->logged_in || !client->options->user) {
        status = try_once(client, method, request, reply);
        /* Any denial may be an old token's: etcd 3.4.16 calls that a lack of permission to watch.
         */
        if (!client->options->user || (status != TOW_ERR_DENIED && !client->token_refused))
            return status;
        tow_log(TOW_LOG_DEBUG, "logging in to etcd again, after: %s", tow_last_error());
    }
    status = log_in(client);
    return status == TOW_OK ? try_once(client, method, request, reply) : status;
}

static const char *advice(const struct tow_etcd_client *client, tow_status status)
{
    if (status != TOW_ERR_DENIED)
        return "";
    if (says(tow_last_error(), "permission denied") && client->options->user)
        return "; the user needs a role that covers the namespace";
    if (says(tow_last_error(), "permission denied") || says(tow_last_error(), "name is empty"))
        return "; set etcd_user and etcd_password, or give the certificate's user a role that "
               "covers the namespace";
    return "";
}

tow_status tow_etcd_call(struct tow_etcd_client *client, enum tow_etcd_method method,
                         const ProtobufCMessage *request, void **reply)
{
    const struct tow_endpoints *endpoints = &client->options->endpoints;
    tow_status status = TOW_ERR_IO;
    if (reply)
        *reply = NULL;
    for (size_t i = 0; status == TOW_ERR_IO && i < endpoints->count; i++) {
        status = try_endpoint(client, method, request, reply);
        if (status != TOW_OK)
            tow_set_error("etcd at %s: %s%s", endpoints->urls[client->endpoint], tow_last_error(),
                          advice(client, status));
        if (status == TOW_ERR_IO) {
            tow_log(TOW_LOG_DEBUG, "%s", tow_last_error());
            tow_etcd_unwatch(client);
            client->endpoint = (client->endpoint + 1) % endpoints->count;
        }
    }
    if (status == TOW_ERR_IO)
        client->failed_rounds++;
    return status;
}

tow_status tow_etcd_watch(struct tow_etcd_client *client, const Etcd__WatchRequest *request)
{
    return tow_etcd_call(client, TOW_ETCD_WATCH, &request->base, NULL);
}

void tow_etcd_unwatch(struct tow_etcd_client *client)
{
    tow_grpc_stop(&client->grpc, &client->grpc.stream);
    client->watch_created = false;
}

bool tow_etcd_answered(const struct tow_etcd_client *client)
{
    return client->answered;
}

bool tow_etcd_watching(const struct tow_etcd_client *client)
{
    const struct tow_grpc_exchange *watch = &client->grpc.stream;
    return watch->running && watch->fault.status == TOW_OK && client->watch_created;
}

void tow_etcd_reset_patience(struct tow_etcd_client *client)
{
    client->failed_rounds = 0;
}

void tow_etcd_wind_up(struct tow_etcd_client *client, uint64_t deadline)
{
    tow_etcd_unwatch(client);
    client->end_by = deadline;
}
