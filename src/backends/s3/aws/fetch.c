#include "backends/s3/aws/fetch.h"

#include "backends/s3/aws/bridge.h"
#include "backends/s3/aws/guard.h"
#include "base/log.h"
#include "engines/objects/text.h"
#include "net/gate.h"

enum {
    ANONYMOUS_SECONDS = 900 /* until an instance that had no role is asked again */
};

/* One link of the chain: its source, or a role. */
struct step {
    struct aws_credentials_provider *(*make)(struct aws_allocator *, const struct step *);
    const struct tow_aws_chain *chain;
    const struct tow_aws_role *role;
    const char *text;                  /* the container's token, or what the process printed */
    struct tow_credential *credential; /* that of the step before, which this step replaces */
    struct tow_aws_bridge bridge;
};

/* With no profiles, a provider reads none of AWS's files by itself. */
static struct aws_profile_collection *no_profiles(struct aws_allocator *allocator)
{
    struct aws_byte_buf empty = aws_byte_buf_from_c_str("\n");
    return aws_profile_collection_new_from_buffer(allocator, &empty, AWS_PST_CONFIG);
}

static struct aws_credentials_provider *make_role(struct aws_allocator *allocator,
                                                  const struct step *step)
{
    struct aws_credentials_provider_static_options keys = {
        .access_key_id = tow_aws_bytes(step->credential->id),
        .secret_access_key = tow_aws_bytes(step->credential->secret),
        .session_token = tow_aws_bytes(step->credential->token)};
    struct aws_credentials_provider_sts_options options = {
        .bootstrap = step->bridge.bootstrap,
        .tls_ctx = step->bridge.tls,
        .function_table = step->bridge.functions,
        .creds_provider = aws_credentials_provider_new_static(allocator, &keys),
        .role_arn = tow_aws_bytes(step->role->arn),
        .session_name = tow_aws_bytes(step->role->session_name),
        .external_id = tow_aws_bytes(step->role->external_id),
        .duration_seconds = step->role->seconds,
        .profile_collection_cached = no_profiles(allocator)};
    return aws_credentials_provider_new_sts(allocator, &options);
}

static struct aws_credentials_provider *make_web_identity(struct aws_allocator *allocator,
                                                          const struct step *step)
{
    struct aws_credentials_provider_sts_web_identity_options options = {
        .bootstrap = step->bridge.bootstrap,
        .tls_ctx = step->bridge.tls,
        .function_table = step->bridge.functions,
        .region = tow_aws_bytes(step->bridge.region),
        .role_arn = tow_aws_bytes(step->chain->identity.arn),
        .role_session_name = tow_aws_bytes(step->chain->identity.session_name),
        .token_file_path = tow_aws_bytes(step->chain->token_file)};
    return aws_credentials_provider_new_sts_web_identity(allocator, &options);
}

static struct aws_credentials_provider *make_container(struct aws_allocator *allocator,
                                                       const struct step *step)
{
    struct aws_credentials_provider_ecs_options options = {
        .bootstrap = step->bridge.bootstrap,
        .tls_ctx = step->bridge.tls,
        .function_table = step->bridge.functions,
        .host = tow_aws_bytes(step->chain->server.host),
        .path_and_query = tow_aws_bytes(step->chain->target),
        .auth_token = tow_aws_bytes(step->text)};
    return aws_credentials_provider_new_ecs(allocator, &options);
}

static struct aws_credentials_provider *make_instance(struct aws_allocator *allocator,
                                                      const struct step *step)
{
    struct aws_credentials_provider_imds_options options = {
        .bootstrap = step->bridge.bootstrap,
        .function_table = step->bridge.functions,
        .ec2_metadata_v1_disabled = step->chain->without_v1,
        .imds_endpoint = tow_aws_bytes(step->chain->server.host)};
    return aws_credentials_provider_new_imds(allocator, &options);
}

static const struct aws_credentials *parse_output(struct aws_allocator *allocator, const char *text)
{
    static const struct aws_parse_credentials_from_json_doc_options names = {
        "AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration"};
    return aws_parse_credentials_from_json_document(allocator, tow_aws_bytes(text), &names);
}

static tow_status take(struct aws_allocator *allocator, void *arg)
{
    struct step *step = arg;
    const struct aws_credentials *got = step->make ? tow_aws_bridge_ask(step->make(allocator, step))
                                                   : parse_output(allocator, step->text);
    if (!got && step->bridge.fault.status != TOW_OK)
        return tow_fault_raise(&step->bridge.fault);
    if (!got)
        return tow_fail(TOW_ERR_DENIED, "its answer holds no credentials in AWS's format");
    uint64_t expires = aws_credentials_get_expiration_timepoint_seconds(got);
    tow_credential_free(step->credential);
    step->credential->expires = expires > INT64_MAX ? 0 : (int64_t)tow_max(expires, 1);
    return tow_credential_make(step->credential,
                               tow_aws_string(aws_credentials_get_access_key_id(got)),
                               tow_aws_string(aws_credentials_get_secret_access_key(got)),
                               tow_aws_string(aws_credentials_get_session_token(got)));
}

static tow_status take_step(struct step *step)
{
    tow_aws_bridge_open(&step->bridge);
    tow_status status = tow_gate_enter() ? tow_aws_guard(take, step) : tow_petition_fail_stopped();
    tow_gate_leave();
    tow_aws_bridge_close(&step->bridge);
    return status;
}

static tow_status blame(tow_status status, const char *source, const char *name)
{
    if (status != TOW_OK)
        tow_set_error("no credentials from %s%.150s: %s", source, name, tow_last_error());
    return status;
}

static tow_status ask_process(struct step step, struct tow_writer *output)
{
    tow_status status = tow_petition_run(step.bridge.petitioner, step.chain->command, output);
    step.text = tow_text_of(output);
    return blame(status == TOW_OK ? take_step(&step) : status, "credential_process", "");
}

/* The provider reads the token itself, but would not tell why it cannot. */
static tow_status ask_web_identity(struct step step, struct tow_writer *token)
{
    tow_status status = tow_petition_read_token(step.chain->token_file, token);
    step.make = make_web_identity;
    return blame(status == TOW_OK ? take_step(&step) : status, "the web identity of ",
                 step.chain->identity.arn);
}

static tow_status ask_container(struct step step, struct tow_writer *token)
{
    const char *file = step.chain->token_file;
    tow_status status = file ? tow_petition_read_token(file, token) : TOW_OK;
    step.make = make_container;
    step.text = file ? tow_text_of(token) : step.chain->token;
    step.bridge.server = &step.chain->server;
    step.bridge.nearby = true;
    return blame(status == TOW_OK ? take_step(&step) : status, "the container's agent", "");
}

/* Outside EC2 nothing answers at the instance's address, or another cloud's service refuses. */
static tow_status ask_instance(struct step step, bool *optional)
{
    step.make = make_instance;
    step.bridge.server = &step.chain->server;
    step.bridge.nearby = true;
    step.bridge.timeout_ns = step.chain->timeout_ns;
    tow_status status = take_step(&step);
    if (*optional && (status == TOW_ERR_DENIED || (status == TOW_ERR_IO && !step.bridge.reached))) {
        tow_log(TOW_LOG_INFO, "requests to S3 are anonymous, since this host has no role: %s",
                tow_last_error());
        step.credential->expires = time(NULL) + ANONYMOUS_SECONDS;
        return TOW_OK;
    }
    *optional &= status != TOW_OK;
    return blame(status, "the instance's metadata service",
                 *optional ? ", which AWS_EC2_METADATA_DISABLED=true leaves out" : "");
}

tow_status tow_aws_fetch(struct tow_aws_chain *chain, const char *region,
                         const struct tow_petitioner *petitioner, struct tow_credential *fresh)
{
    const struct step start = {
        .chain = chain, .credential = fresh, .bridge = {petitioner, &chain->sts, region}};
    struct tow_writer text = {0};
    tow_status status;
    if (chain->source == TOW_AWS_PROCESS)
        status = ask_process(start, &text);
    else if (chain->source == TOW_AWS_WEB_IDENTITY)
        status = ask_web_identity(start, &text);
    else if (chain->source == TOW_AWS_CONTAINER)
        status = ask_container(start, &text);
    else if (chain->source == TOW_AWS_INSTANCE)
        status = ask_instance(start, &chain->optional);
    else
        status = tow_credential_make(fresh, chain->keys.id, chain->keys.secret, chain->keys.token);
    free(text.data);
    for (unsigned i = chain->role_count; status == TOW_OK && i--;) {
        struct step step = start;
        step.make = make_role;
        step.role = &chain->roles[i];
        status = blame(take_step(&step), "the role ", step.role->arn);
    }
    return status;
}
