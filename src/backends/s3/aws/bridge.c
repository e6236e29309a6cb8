#include "backends/s3/aws/bridge.h"

#include "backends/s3/aws/guard.h"
#include "backends/s3/aws/sign.h"
#include "base/parse.h"
#include "engines/objects/text.h"
#include "net/gate.h"

#include <aws/common/clock.h>
#include <aws/common/string.h>
#include <aws/http/request_response.h>
#include <aws/io/channel_bootstrap.h>
#include <aws/io/stream.h>
#include <aws/io/tls_channel_handler.h>

/* A provider has one request at a time. Its handles are opaque to it, so each is the bridge. */
static _Thread_local struct {
    struct tow_aws_bridge *bridge;
    struct aws_allocator *allocator;
    struct aws_http_make_request_options request;

    /* The provider's next step. It asks for that while it holds a lock, so the step has to wait. */
    aws_retry_strategy_on_retry_token_acquired_fn *step;
    void *step_data;
} current;

#define HANDLE ((void *)current.bridge)

static struct aws_http_connection_manager *
new_manager(struct aws_allocator *allocator,
            const struct aws_http_connection_manager_options *options)
{
    current.allocator = allocator;
    return HANDLE;
}

static void release_manager(struct aws_http_connection_manager *manager)
{
}

static void acquire_connection(struct aws_http_connection_manager *manager,
                               aws_http_connection_manager_on_connection_setup_fn *callback,
                               void *data)
{
    callback(HANDLE, AWS_ERROR_SUCCESS, data);
}

static int release_connection(struct aws_http_connection_manager *manager,
                              struct aws_http_connection *connection)
{
    return AWS_OP_SUCCESS;
}

static void close_connection(struct aws_http_connection *connection)
{
}

static struct aws_http_stream *make_request(struct aws_http_connection *connection,
                                            const struct aws_http_make_request_options *options)
{
    current.request = *options;
    return HANDLE;
}

static int activate(struct aws_http_stream *stream)
{
    return AWS_OP_SUCCESS;
}

static struct aws_http_connection *connection_of(const struct aws_http_stream *stream)
{
    return HANDLE;
}

static int status_of(const struct aws_http_stream *stream, int *status)
{
    *status = (int)current.bridge->petition.status;
    return AWS_OP_SUCCESS;
}

static void release_stream(struct aws_http_stream *stream)
{
}

static const char *body_of(const struct aws_http_message *message)
{
    struct aws_input_stream *stream = aws_http_message_get_body_stream(message);
    struct aws_byte_buf body;
    int64_t length = 0;
    if (!stream || aws_input_stream_get_length(stream, &length) || !length)
        return NULL;
    aws_byte_buf_init(&body, current.allocator, (size_t)length);
    aws_input_stream_seek(stream, 0, AWS_SSB_BEGIN);
    aws_input_stream_read(stream, &body);
    return tow_aws_string(aws_byte_cursor_from_buf(&body));
}

/* The server's own words are left out, since some servers quote the token that they refuse. */
static tow_status fail_refused(const struct tow_petition *petition)
{
    char code[64];
    tow_xml_pick(petition->reply.data, petition->reply.size,
                 &(struct tow_xml_field){"Code", code, sizeof(code)}, 1);
    tow_status status = tow_petition_fail_refused(petition, code);
    bool passing = tow_word_in(code, "Throttling IDPCommunicationError InvalidIdentityToken");
    return passing ? TOW_ERR_IO : status;
}

static tow_status send_request(struct tow_aws_bridge *bridge,
                               const struct aws_http_message *message)
{
    struct aws_byte_cursor method = {0}, target = {0};
    aws_http_message_get_request_method(message, &method);
    aws_http_message_get_request_path(message, &target);
    bridge->url.size = bridge->headers.size = 0;
    tow_put_format(&bridge->url, "http%s://%s%s" PRInSTR, bridge->server->tls ? "s" : "",
                   bridge->server->host, bridge->server->path, AWS_BYTE_CURSOR_PRI(target));
    tow_aws_put_headers(message, &bridge->headers);
    struct tow_petition next = {tow_aws_string(method),
                                tow_text_of(&bridge->url),
                                tow_text_of(&bridge->headers),
                                body_of(message),
                                bridge->nearby,
                                bridge->timeout_ns};
    free(bridge->petition.reply.data);
    bridge->petition = next;
    if (bridge->url.failed || bridge->headers.failed)
        return tow_fail_memory();
    tow_gate_leave();
    tow_status status = tow_petition_ask(bridge->petitioner, &bridge->petition);
    if (!tow_gate_enter())
        tow_aws_escape();
    return status == TOW_OK && bridge->petition.status != 200 ? fail_refused(&bridge->petition)
                                                              : status;
}

/* If an instance fails to give a token, the provider asks without one. The 401 that follows says
 * nothing new, and must not hide that the first failure may pass. */
static void note_outcome(struct tow_aws_bridge *bridge, tow_status status)
{
    bridge->reached |= bridge->petition.reached;
    if (bridge->fault.status != TOW_ERR_IO || bridge->petition.status != 401)
        bridge->fault = tow_fault_of(status);
}

/* A refusal reaches the provider as a failure with no body, which it could take for a role's name.
 * A server that could not be reached is not tried again. */
static void serve_request(struct tow_aws_bridge *bridge)
{
    struct aws_http_make_request_options request = current.request;
    current.request.request = NULL;
    if (bridge->fault.status == TOW_OK || bridge->petition.reached)
        note_outcome(bridge, send_request(bridge, request.request));
    int error = bridge->fault.status == TOW_OK ? AWS_ERROR_SUCCESS : AWS_ERROR_UNKNOWN;
    struct aws_byte_cursor body =
        aws_byte_cursor_from_array(bridge->petition.reply.data, bridge->petition.reply.size);
    if (bridge->petition.status && request.on_response_headers)
        request.on_response_headers(HANDLE, AWS_HTTP_HEADER_BLOCK_MAIN, NULL, 0, request.user_data);
    if (!error && request.on_response_body(HANDLE, &body, request.user_data))
        error = AWS_ERROR_UNKNOWN;
    request.on_complete(HANDLE, error, request.user_data);
}

static void keep_credentials(struct aws_credentials *credentials, int error, void *result)
{
    aws_credentials_acquire(credentials);
    *(struct aws_credentials **)result = credentials;
}

const struct aws_credentials *tow_aws_bridge_ask(struct aws_credentials_provider *provider)
{
    struct aws_credentials *credentials = NULL;
    if (!provider ||
        aws_credentials_provider_get_credentials(provider, keep_credentials, &credentials))
        return NULL;
    while (current.step || current.request.request) {
        aws_retry_strategy_on_retry_token_acquired_fn *step = current.step;
        current.step = NULL;
        if (step)
            step(HANDLE, AWS_ERROR_SUCCESS, HANDLE, current.step_data);
        else
            serve_request(current.bridge);
    }
    return credentials;
}

void tow_aws_bridge_open(struct tow_aws_bridge *bridge)
{
    static struct aws_client_bootstrap bootstrap;
    static struct aws_auth_http_system_vtable functions = {
        .aws_http_connection_manager_new = new_manager,
        .aws_http_connection_manager_release = release_manager,
        .aws_http_connection_manager_acquire_connection = acquire_connection,
        .aws_http_connection_manager_release_connection = release_connection,
        .aws_http_connection_make_request = make_request,
        .aws_http_stream_activate = activate,
        .aws_http_stream_get_connection = connection_of,
        .aws_http_stream_get_incoming_response_status = status_of,
        .aws_http_stream_release = release_stream,
        .aws_http_connection_close = close_connection,
        .aws_high_res_clock_get_ticks = aws_high_res_clock_get_ticks};
    current = (__typeof__(current)){bridge};
    bridge->bootstrap = &bootstrap;
    bridge->tls = HANDLE;
    bridge->functions = &functions;
}

void tow_aws_bridge_close(struct tow_aws_bridge *bridge)
{
    free(bridge->petition.reply.data);
    free(bridge->url.data);
    free(bridge->headers.data);
    current.bridge = NULL;
}

/* packaging/aws renames aws-c-auth's own versions of these three. Its way to a region and an
 * endpoint knows neither Towline's settings nor an endpoint that is a URL. */

const struct aws_auth_http_system_vtable *g_aws_credentials_provider_http_function_table;

struct aws_string *aws_credentials_provider_resolve_region_from_env(struct aws_allocator *allocator)
{
    return aws_string_new_from_c_str(allocator, current.bridge->region);
}

int aws_credentials_provider_construct_endpoint(
    struct aws_allocator *allocator, struct aws_string **out_endpoint,
    const struct aws_string *region, const struct aws_string *service_name_host,
    const struct aws_string *service_name_env, const struct aws_string *service_name_property,
    const struct aws_profile_collection *profile_collection, const struct aws_profile *profile,
    const struct aws_byte_cursor *suffix_override, bool swap_region_and_service_name)
{
    *out_endpoint = aws_string_new_from_c_str(allocator, current.bridge->server->host);
    return AWS_OP_SUCCESS;
}

/* Retries, from aws-c-io. A provider makes none: a call that needs its credential repeats it all.
 */

struct aws_retry_strategy *aws_retry_strategy_new_exponential_backoff(
    struct aws_allocator *allocator, const struct aws_exponential_backoff_retry_options *config)
{
    return HANDLE;
}

struct aws_retry_strategy *
aws_retry_strategy_new_standard(struct aws_allocator *allocator,
                                const struct aws_standard_retry_options *config)
{
    return HANDLE;
}

int aws_retry_strategy_acquire_retry_token(
    struct aws_retry_strategy *retry_strategy, const struct aws_byte_cursor *partition_id,
    aws_retry_strategy_on_retry_token_acquired_fn *on_acquired, void *user_data,
    uint64_t timeout_ms)
{
    current.step = on_acquired;
    current.step_data = user_data;
    return AWS_OP_SUCCESS;
}

int aws_retry_strategy_schedule_retry(struct aws_retry_token *token,
                                      enum aws_retry_error_type error_type,
                                      aws_retry_strategy_on_retry_ready_fn *retry_ready,
                                      void *user_data)
{
    return aws_raise_error(AWS_IO_MAX_RETRIES_EXCEEDED);
}

bool aws_io_error_code_is_retryable(int error_code)
{
    return false;
}

int aws_retry_token_record_success(struct aws_retry_token *token)
{
    return AWS_OP_SUCCESS;
}

/* With `tls` in a provider's options, it leaves the check of a host to its caller. */
int aws_host_resolver_resolve_host(struct aws_host_resolver *resolver,
                                   const struct aws_string *host_name,
                                   aws_on_host_resolved_result_fn *res,
                                   const struct aws_host_resolution_config *config, void *user_data)
{
    return aws_raise_error(AWS_ERROR_UNSUPPORTED_OPERATION);
}

int aws_tls_connection_options_set_server_name(struct aws_tls_connection_options *conn_options,
                                               struct aws_allocator *allocator,
                                               const struct aws_byte_cursor *server_name)
{
    return AWS_OP_SUCCESS;
}

struct aws_client_bootstrap *aws_client_bootstrap_acquire(struct aws_client_bootstrap *bootstrap)
{
    return bootstrap;
}
