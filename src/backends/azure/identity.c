#include "backends/azure/identity.h"

#include "engines/objects/text.h"

#include <jansson.h>

#define RESOURCE "https%3A%2F%2Fstorage.azure.com%2F"
#define LOGIN_COMMAND                                                                              \
    "az account get-access-token --resource https://storage.azure.com/ --output json"
#define PROBE_NS (2000 * TOW_MS) /* for a machine's service that has never answered */

enum {
    UNTOLD_LIFE_SECONDS = 300 /* `az` before 2.54 tells no usable expiry, but leaves this much */
};

static const struct {
    const char *name;   /* for messages */
    const char *proof;  /* the variable that chooses the source, and holds its `proof` */
    const char *server; /* the variable that names its server */
    const char *usual;  /* its server otherwise; with NULL the source needs that variable too */

    /* For a managed identity: what follows the server, and the names of a header and a parameter.
     */
    const char *target, *proof_header, *client_parameter;
} sources[] = {
    [TOW_AZURE_SECRET] = {"the application's secret", "AZURE_CLIENT_SECRET", "AZURE_AUTHORITY_HOST",
                          "login.microsoftonline.com"},
    [TOW_AZURE_WORKLOAD] = {"the workload identity", "AZURE_FEDERATED_TOKEN_FILE",
                            "AZURE_AUTHORITY_HOST", "login.microsoftonline.com"},
    [TOW_AZURE_HOSTED] = {"the managed identity", "IDENTITY_HEADER", "IDENTITY_ENDPOINT", NULL,
                          "?api-version=2019-08-01", "X-IDENTITY-HEADER", "client_id"},
    [TOW_AZURE_STUDIO] = {"the managed identity", "MSI_SECRET", "MSI_ENDPOINT", NULL,
                          "?api-version=2017-09-01", "secret", "clientid"},
    [TOW_AZURE_MACHINE] = {"the managed identity", NULL, "AZURE_POD_IDENTITY_AUTHORITY_HOST",
                           "http://169.254.169.254",
                           "/metadata/identity/oauth2/token?api-version=2018-02-01", "Metadata",
                           "client_id"},
};

static bool is_set_up(enum tow_azure_source source)
{
    return !sources[source].proof ||
           (tow_object_variable(sources[source].proof) &&
            (sources[source].usual || tow_object_variable(sources[source].server)));
}

static tow_status check_login(const struct tow_azure_identity *identity)
{
    const char *variable = sources[identity->source].proof;
    if (!identity->tenant || !identity->client)
        return tow_fail(TOW_ERR_INVALID, "%s is set, but %s is not", variable,
                        identity->tenant ? "AZURE_CLIENT_ID" : "AZURE_TENANT_ID");
    if (!tow_object_is_name(identity->tenant))
        return tow_fail(TOW_ERR_INVALID, "AZURE_TENANT_ID is not the id or domain of a tenant");
    if (!identity->server.tls)
        return tow_fail(TOW_ERR_INVALID, "AZURE_AUTHORITY_HOST must use https");
    return TOW_OK;
}

tow_status tow_azure_identity_find(struct tow_azure_identity *identity)
{
    while (!is_set_up(identity->source))
        identity->source++;
    if (identity->source != TOW_AZURE_SECRET &&
        tow_object_variable("AZURE_CLIENT_CERTIFICATE_PATH"))
        return tow_fail(TOW_ERR_UNSUPPORTED, "AZURE_CLIENT_CERTIFICATE_PATH is set, but signing in "
                                             "with a certificate is not supported");
    const char *proof = sources[identity->source].proof,
               *variable = sources[identity->source].server;
    const char *usual_client =
        identity->source == TOW_AZURE_STUDIO ? "DEFAULT_IDENTITY_CLIENT_ID" : NULL;
    char *server = NULL;
    bool filled =
        tow_object_fill(&identity->tenant, TOW_WORDS("AZURE_TENANT_ID"), NULL) &&
        tow_object_fill(&identity->client, TOW_WORDS("AZURE_CLIENT_ID", usual_client), NULL) &&
        tow_object_fill(&identity->proof, TOW_WORDS(proof), "true") &&
        tow_object_fill(&server, TOW_WORDS(variable), sources[identity->source].usual);
    tow_status status = filled ? tow_url_read(server, true, &identity->server) : TOW_ERR_NO_MEMORY;
    free(server);
    if (status != TOW_OK)
        return tow_fail(status, "%s: %s", variable, tow_last_error());
    if (!tow_is_printable(identity->proof))
        return tow_fail(TOW_ERR_INVALID, "%s holds a control character", proof);
    return sources[identity->source].target ? TOW_OK : check_login(identity);
}

/* Azure's services write a number of seconds as a number or as a string. 0 if it is neither. */
static int64_t seconds_at(const json_t *answer, const char *key)
{
    const json_t *value = json_object_get(answer, key);
    char *end = "";
    int64_t seconds = json_is_string(value) ? strtoll(json_string_value(value), &end, 10)
                                            : json_integer_value(value);
    return *end || seconds < 0 || seconds > INT64_MAX / 4 ? 0 : seconds;
}

static tow_status read_token(const struct tow_writer *text, const char *key,
                             struct tow_credential *fresh)
{
    json_t *answer = json_loads(tow_text_of(text), 0, NULL);
    const char *token = json_string_value(json_object_get(answer, key));
    int64_t life = seconds_at(answer, "expires_in"), end = seconds_at(answer, "expires_on");
    fresh->expires = end ? end : time(NULL) + (life ? life : UNTOLD_LIFE_SECONDS);
    tow_status status = token && *token ? tow_credential_make(fresh, NULL, NULL, token)
                                        : tow_fail(TOW_ERR_DENIED, "its answer holds no token");
    json_decref(answer);
    return status;
}

/* `secret` is what the request proved the identity with. */
static tow_status fail_refused(const struct tow_petition *petition, const char *secret)
{
    json_t *answer = json_loads(tow_text_of(&petition->reply), 0, NULL);
    const char *reason = json_string_value(json_object_get(answer, "error_description"));
    if (!reason ||
        tow_credential_is_quoted(&(struct tow_credential){.token = (char *)secret}, reason))
        reason = json_string_value(json_object_get(answer, "error"));
    tow_status status = tow_petition_fail_refused(petition, reason ? reason : "");
    json_decref(answer);
    return status;
}

static void put_parameter(struct tow_writer *out, const char *name, const char *value)
{
    tow_put_format(out, "&%s=", name);
    tow_put_escaped(out, value, false);
}

/* Writes the rest of the URL, and then the body. */
static void put_login(const struct tow_azure_identity *identity, const char *secret,
                      struct tow_writer *url, struct tow_writer *body)
{
    tow_put_format(url, "/%s/oauth2/v2.0/token", identity->tenant);
    tow_put_format(body, "grant_type=client_credentials&scope=%s.default", RESOURCE);
    put_parameter(body, "client_id", identity->client);
    if (identity->source == TOW_AZURE_WORKLOAD)
        put_parameter(body, "client_assertion_type",
                      "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
    put_parameter(body,
                  identity->source == TOW_AZURE_WORKLOAD ? "client_assertion" : "client_secret",
                  secret);
}

/* Writes the rest of the URL, and then the header. */
static void put_managed(const struct tow_azure_identity *identity, struct tow_writer *url,
                        struct tow_writer *header)
{
    tow_put_format(url, "%s&resource=%s", sources[identity->source].target, RESOURCE);
    if (identity->client)
        put_parameter(url, sources[identity->source].client_parameter, identity->client);
    tow_put_format(header, "%s:%s\n", sources[identity->source].proof_header, identity->proof);
}

static tow_status ask_server(const struct tow_azure_identity *identity,
                             const struct tow_petitioner *petitioner, const char *secret,
                             struct tow_petition *petition)
{
    const struct tow_url *server = &identity->server;
    struct tow_writer url = {0}, rest = {0};
    tow_put_format(&url, "http%s://%s%s", server->tls ? "s" : "", server->host, server->path);
    petition->nearby = sources[identity->source].target;
    if (petition->nearby)
        put_managed(identity, &url, &rest);
    else
        put_login(identity, secret, &url, &rest);
    petition->method = petition->nearby ? "GET" : "POST";
    petition->url = tow_text_of(&url);
    *(petition->nearby ? &petition->headers : &petition->body) = tow_text_of(&rest);
    tow_status status =
        url.failed || rest.failed ? tow_fail_memory() : tow_petition_ask(petitioner, petition);
    if (status == TOW_OK && petition->status != 200)
        status = fail_refused(petition, secret);
    free(url.data);
    free(rest.data);
    return status;
}

static tow_status ask_login(const struct tow_petitioner *petitioner, struct tow_credential *fresh)
{
    struct tow_writer output = {0};
    tow_status status = tow_petition_run(petitioner, LOGIN_COMMAND, &output);
    if (status == TOW_OK)
        status = read_token(&output, "accessToken", fresh);
    free(output.data);
    return status == TOW_OK
               ? TOW_OK
               : tow_fail(status, "no token from the login of az: %s", tow_last_error());
}

/* A machine's service answers 404 while it is being updated. So does another cloud's, which is the
 * likelier cause unless an identity is named or has worked. */
static tow_status ask_source(const struct tow_azure_identity *identity,
                             const struct tow_petitioner *petitioner, struct tow_petition *petition,
                             struct tow_credential *fresh)
{
    struct tow_writer token = {0};
    tow_status status = identity->source == TOW_AZURE_WORKLOAD
                            ? tow_petition_read_token(identity->proof, &token)
                            : TOW_OK;
    if (status == TOW_OK)
        status = ask_server(identity, petitioner,
                            token.data ? tow_text_of(&token) : identity->proof, petition);
    if (status == TOW_OK)
        status = read_token(&petition->reply, "access_token", fresh);
    free(token.data);
    free(petition->reply.data);
    if (identity->source == TOW_AZURE_MACHINE && petition->status == 404 &&
        (identity->client || identity->proven))
        status = TOW_ERR_IO;
    return status == TOW_OK ? TOW_OK
                            : tow_fail(status, "no token from %s: %s",
                                       sources[identity->source].name, tow_last_error());
}

/* Whichever of the machine and `az` gives the first token gives all later ones. */
tow_status tow_azure_identity_fetch(struct tow_azure_identity *identity,
                                    const struct tow_petitioner *petitioner,
                                    struct tow_credential *fresh)
{
    if (identity->source == TOW_AZURE_LOGIN)
        return ask_login(petitioner, fresh);
    bool is_doubtful = identity->source == TOW_AZURE_MACHINE && !identity->proven;
    struct tow_petition petition = {.connect_ns = is_doubtful ? PROBE_NS : 0};
    tow_status status = ask_source(identity, petitioner, &petition, fresh);
    identity->proven |= status == TOW_OK;
    if (!is_doubtful || !(status == TOW_ERR_DENIED || (status == TOW_ERR_IO && !petition.reached)))
        return status;
    struct tow_fault machine = tow_fault_of(status);
    if ((status = ask_login(petitioner, fresh)) != TOW_OK)
        return tow_fail(status, "%.300s; %s", machine.message, tow_last_error());
    identity->source = TOW_AZURE_LOGIN;
    return TOW_OK;
}

void tow_azure_identity_free(struct tow_azure_identity *identity)
{
    free(identity->tenant);
    free(identity->client);
    free(identity->proof);
}
