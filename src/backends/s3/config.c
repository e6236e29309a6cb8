#include "backends/s3/config.h"

#include "base/log.h"
#include "base/parse.h"
#include "base/settings.h"

#include <strings.h>

enum choice {
    UNSET,
    NO,
    YES
};

struct draft {
    struct tow_s3_config config;
    char *endpoint, *profile;
    enum choice tls, by_host;
    bool checks_replies;
    bool ignores_endpoints; /* those of AWS's own variables and files */
};

static tow_status read_scheme(const char *text, void *field)
{
    bool tls = false;
    tow_status status = tow_url_read_scheme(text, &tls);
    *(enum choice *)field = tls ? YES : NO;
    return status;
}

static tow_status read_choice(const char *text, void *field)
{
    bool value = false;
    tow_status status = tow_parse_bool(text, &value);
    *(enum choice *)field = value ? YES : NO;
    return status;
}

static tow_status read_checksum(const char *text, void *field)
{
    *(bool *)field = tow_word_in(text, "supported when_supported");
    if (*(bool *)field || tow_word_in(text, "required when_required"))
        return TOW_OK;
    return tow_fail(TOW_ERR_INVALID, "\"%s\" is neither required nor supported", text);
}

static tow_status read_part_size(const char *text, void *field)
{
    uint64_t *size = field;
    tow_status status = tow_parse_size(text, size);
    if (status == TOW_OK && (*size < 5 * TOW_MIB || *size > 5120 * TOW_MIB))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not between 5 MiB and 5 GiB", text);
    return status;
}

#define AT(member) offsetof(struct draft, member)

static const struct tow_known_setting known[] = {
    {"access_key", NULL, tow_object_read_text, AT(config.chain.keys.id)},
    {"secret_key", NULL, tow_object_read_text, AT(config.chain.keys.secret)},
    {"session_token", NULL, tow_object_read_text, AT(config.chain.keys.token)},
    {"profile", NULL, tow_object_read_text, AT(profile)},
    {"bucket", "AWS_DEFAULT_BUCKET", tow_object_read_text, AT(config.siting.bucket)},
    {"endpoint_override", "AWS_ENDPOINT_OVERRIDE", tow_object_read_text, AT(endpoint)},
    {"scheme", NULL, read_scheme, AT(tls)},
    {"region", "AWS_REGION", tow_object_read_text, AT(config.region)},
    {"use_virtual_addressing", NULL, read_choice, AT(by_host)},
    {"ca_bundle", "AWS_CA_BUNDLE", tow_object_read_text, AT(config.common.ca_bundle)},
    {"req_checksum", "AWS_REQUEST_CHECKSUM_CALCULATION", read_checksum, AT(config.signs_payload)},
    {"resp_checksum", NULL, read_checksum, AT(checks_replies)},
    {"proxy", "TOW_S3_PROXY", tow_object_read_text, AT(config.common.proxy)},
    {"part_size", "TOW_S3_PART_SIZE", read_part_size, AT(config.common.part_size)},
    {"connections", "TOW_S3_CONNECTIONS", tow_object_read_connections,
     AT(config.common.connections)},
    {"retries", "TOW_S3_RETRIES", tow_object_read_retries, AT(config.common.retries)},
};

/* Takes the keys from the settings, or else from the environment, or else leaves them unset. Both
 * keys and the token come from one place, since a token is good only with its own keys. */
static tow_status take_given_keys(struct tow_credential *keys, bool prefer_profile)
{
    if (keys->id || keys->secret || keys->token)
        return tow_aws_keys_check(keys, "the settings");
    return prefer_profile ? TOW_OK : tow_aws_keys_from_environment(keys);
}

static const char *profile_name(const struct draft *draft)
{
    return draft->profile ? draft->profile : "default";
}

/* A profile that is missing or unreadable might have named an endpoint or keys. So the route goes
 * on without it only if the endpoint and the keys are known already. */
static tow_status read_profile(struct draft *draft, struct tow_aws_profile *profile)
{
    bool has_endpoint = draft->endpoint || tow_object_variable("AWS_ENDPOINT_URL_S3") ||
                        tow_object_variable("AWS_ENDPOINT_URL");
    bool needed = draft->profile || !has_endpoint || !draft->config.chain.keys.id;
    if (!tow_object_fill(&draft->profile, TOW_WORDS("AWS_PROFILE", "AWS_DEFAULT_PROFILE"), NULL))
        return TOW_ERR_NO_MEMORY;
    tow_status status = tow_aws_profile_read(profile_name(draft), profile);
    if (status == TOW_OK && draft->profile && !profile->found)
        status =
            tow_fail(TOW_ERR_INVALID, "the AWS credentials and config files have no profile \"%s\"",
                     draft->profile);
    if (status != TOW_ERR_INVALID || needed)
        return status;
    tow_log(TOW_LOG_WARN, "s3 has its endpoint and keys, so it goes on without a profile: %s",
            tow_last_error());
    return TOW_OK;
}

static tow_status take_switches(struct draft *draft, const struct tow_aws_profile *profile)
{
    struct tow_s3_siting *siting = &draft->config.siting;
    const struct {
        const char *variable, *key, *text;
        bool *on;
    } switches[] = {
        {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls",
         profile->ignores_endpoints, &draft->ignores_endpoints},
        {"AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint", profile->fips, &siting->fips},
        {"AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint", profile->dual_stack,
         &siting->dual_stack},
        {NULL, "use_accelerate_endpoint", profile->accelerate, &siting->accelerate},
        {"AWS_S3_DISABLE_EXPRESS_SESSION_AUTH", "s3_disable_express_session_auth",
         profile->without_express_sessions, &siting->without_sessions},
    };
    tow_status status = TOW_OK;
    for (size_t i = 0; status == TOW_OK && i < TOW_COUNT(switches); i++)
        status = tow_aws_read_switch(switches[i].variable, switches[i].key, switches[i].text,
                                     switches[i].on);
    return status;
}

/* Gives an unset endpoint the value of the service's `variable`, the general one or the profile. */
static bool fill_endpoint(const struct draft *draft, char **endpoint, const char *variable,
                          const char *in_profile)
{
    return draft->ignores_endpoints ||
           tow_object_fill(endpoint, TOW_WORDS(variable, "AWS_ENDPOINT_URL"), in_profile);
}

static tow_status check_bucket(char *bucket)
{
    if (!bucket)
        return tow_fail(TOW_ERR_INVALID,
                        "no bucket is set: give \"bucket\" or AWS_DEFAULT_BUCKET. For Azure, set "
                        "an account and name the blob az://container/name");
    if (strncasecmp(bucket, "s3://", 5) == 0)
        memmove(bucket, bucket + 5, strlen(bucket + 5) + 1);
    for (size_t size = strlen(bucket); size && bucket[size - 1] == '/';)
        bucket[--size] = '\0';
    bool is_arn = strncmp(bucket, "arn:", 4) == 0 && !bucket[strspn(bucket, TOW_NAME_BYTES ":/")];
    if (!is_arn && !tow_object_is_name(bucket))
        return tow_fail(TOW_ERR_INVALID, "bucket: \"%s\" is not the name of a bucket", bucket);
    return TOW_OK;
}

/* Amazon's endpoints for FIPS and for acceleration take a bucket only in the host name. */
static tow_status locate(struct draft *draft, const struct tow_aws_profile *profile)
{
    struct tow_s3_config *config = &draft->config;
    struct tow_s3_siting *siting = &config->siting;
    if (!fill_endpoint(draft, &draft->endpoint, "AWS_ENDPOINT_URL_S3", profile->s3_endpoint) ||
        !tow_object_fill(&config->region, TOW_WORDS("AWS_DEFAULT_REGION"),
                         profile->region ? profile->region : "us-east-1") ||
        !tow_object_fill(&config->common.ca_bundle, NULL, profile->ca_bundle))
        return TOW_ERR_NO_MEMORY;
    siting->endpoint.tls = draft->tls != NO;
    if (draft->endpoint &&
        tow_url_read(draft->endpoint, draft->tls != NO, &siting->endpoint) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "the endpoint: %s", tow_last_error());
    bool by_host = (profile->addressing && tow_word_in(profile->addressing, "virtual")) ||
                   (!draft->endpoint && (siting->fips || siting->accelerate));
    siting->by_host = draft->by_host == UNSET ? by_host : draft->by_host == YES;
    tow_status status = tow_s3_locate(siting, config->region, &config->site);
    if (status == TOW_OK && config->site.tls)
        status = tow_object_check_authorities(&config->common);
    return status;
}

static tow_status locate_sts(struct draft *draft, const struct tow_aws_profile *profile)
{
    struct tow_s3_config *config = &draft->config;
    char *endpoint = NULL;
    if (!fill_endpoint(draft, &endpoint, "AWS_ENDPOINT_URL_STS", profile->sts_endpoint))
        return TOW_ERR_NO_MEMORY;
    tow_status status =
        endpoint ? tow_url_read(endpoint, true, &config->chain.sts)
                 : tow_s3_locate_sts(config->site.region, config->siting.fips, &config->chain.sts);
    free(endpoint);
    if (status == TOW_OK && config->chain.role_count && *config->chain.sts.path)
        status = tow_fail(
            TOW_ERR_INVALID,
            "a role cannot be assumed under a path; set AWS_ENDPOINT_URL_STS to a URL without one");
    return status == TOW_OK ? TOW_OK : tow_fail(status, "STS's endpoint: %s", tow_last_error());
}

static tow_status complete(struct draft *draft, struct tow_aws_profile *profile)
{
    struct tow_aws_chain *chain = &draft->config.chain;
    tow_status status = take_given_keys(&chain->keys, draft->profile);
    if (status == TOW_OK)
        status = read_profile(draft, profile);
    if (status == TOW_OK && !chain->keys.id)
        status = tow_aws_chain_find(chain, profile_name(draft), profile);
    if (status == TOW_OK)
        status = take_switches(draft, profile);
    if (status == TOW_OK)
        status = check_bucket(draft->config.siting.bucket);
    if (status == TOW_OK)
        status = locate(draft, profile);
    if (status == TOW_OK && tow_aws_chain_needs_sts(chain))
        status = locate_sts(draft, profile);
    return status;
}

tow_status tow_s3_config_read(struct tow_s3_config *config, const tow_setting *given)
{
    struct draft draft = {.config.common = TOW_OBJECT_DEFAULTS};
    struct tow_aws_profile profile = {0};
    tow_status status = tow_settings_apply(known, TOW_COUNT(known), given, &draft);
    if (status == TOW_OK)
        status = complete(&draft, &profile);
    if (status != TOW_OK)
        tow_s3_config_free(&draft.config);
    *config = draft.config;
    tow_aws_profile_free(&profile);
    free(draft.endpoint);
    free(draft.profile);
    return status;
}

void tow_s3_config_free(struct tow_s3_config *config)
{
    tow_object_settings_free(&config->common);
    tow_aws_chain_free(&config->chain);
    free(config->siting.bucket);
    free(config->region);
    *config = (struct tow_s3_config){0};
}
