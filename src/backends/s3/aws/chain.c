#include "backends/s3/aws/chain.h"

#include "base/parse.h"
#include "engines/objects/text.h"

#include <arpa/inet.h>
#include <unistd.h>

tow_status tow_aws_keys_check(const struct tow_credential *keys, const char *place)
{
    if (!keys->id != !keys->secret || (keys->token && !keys->id))
        return tow_fail(TOW_ERR_INVALID, "the credentials in %s lack the %s key", place,
                        keys->id ? "secret" : "access");
    if (!tow_is_printable(keys->id) || !tow_is_printable(keys->secret) ||
        !tow_is_printable(keys->token))
        return tow_fail(TOW_ERR_INVALID, "the credentials in %s hold a control character", place);
    return TOW_OK;
}

tow_status tow_aws_keys_from_environment(struct tow_credential *keys)
{
    if (!tow_object_fill(&keys->id, TOW_WORDS("AWS_ACCESS_KEY_ID"), NULL) ||
        !tow_object_fill(&keys->secret, TOW_WORDS("AWS_SECRET_ACCESS_KEY"), NULL))
        return TOW_ERR_NO_MEMORY;
    if (!keys->id && !keys->secret)
        return TOW_OK;
    return tow_object_fill(&keys->token, TOW_WORDS("AWS_SESSION_TOKEN"), NULL)
               ? tow_aws_keys_check(keys, "the environment")
               : TOW_ERR_NO_MEMORY;
}

static tow_status name_role(struct tow_aws_role *role, const char *arn, const char *session_name)
{
    char usual[32];
    snprintf(usual, sizeof(usual), "towline-%d", getpid());
    bool copied = tow_object_fill(&role->arn, NULL, arn) &&
                  tow_object_fill(&role->session_name, NULL, session_name ? session_name : usual);
    return copied ? TOW_OK : TOW_ERR_NO_MEMORY;
}

static tow_status use_web_identity(struct tow_aws_chain *chain, const char *token_file,
                                   const char *arn, const char *session_name)
{
    chain->source = TOW_AWS_WEB_IDENTITY;
    if (!arn)
        return tow_fail(TOW_ERR_INVALID, "a web identity's token file is set, but not its role: "
                                         "give AWS_ROLE_ARN, or role_arn in the profile");
    if (!tow_object_fill(&chain->token_file, NULL, token_file))
        return TOW_ERR_NO_MEMORY;
    return name_role(&chain->identity, arn, session_name);
}

/* The hosts to which AWS's tools send a container's token in clear: loopback, and the agents of ECS
 * and EKS. */
static bool is_container_host(const char *authority)
{
    char host[256];
    struct in_addr four;
    return tow_parse_host(authority, host, sizeof(host), &(uint16_t){0}) == TOW_OK &&
           (tow_word_in(host, "localhost ::1 169.254.170.2 169.254.170.23 fd00:ec2::23") ||
            (inet_pton(AF_INET, host, &four) == 1 && ntohl(four.s_addr) >> 24 == 127));
}

/* Splits a URL, which it destroys, into the chain's `server` and `target`. */
static tow_status locate_container(struct tow_aws_chain *chain, char *url)
{
    char *host = strstr(url, "://");
    if (!host || !tow_is_printable(url))
        return tow_fail(TOW_ERR_INVALID, "it is not a URL");
    char *target = host + 3 + strcspn(host + 3, "/?");
    if (asprintf(&chain->target, "%s%s", *target == '/' ? "" : "/", target) < 0) {
        chain->target = NULL;
        return tow_fail_memory();
    }
    *target = '\0';
    tow_status status = tow_url_read(url, true, &chain->server);
    if (status == TOW_OK && !chain->server.tls && !is_container_host(chain->server.host))
        return tow_fail(TOW_ERR_INVALID,
                        "without https, its host must be loopback or that of ECS or EKS, not %s",
                        chain->server.host);
    return status;
}

static const char *container_variable(void)
{
    static const char *const names[] = {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
                                        "AWS_CONTAINER_CREDENTIALS_FULL_URI"};
    return tow_object_variable(names[0])   ? names[0]
           : tow_object_variable(names[1]) ? names[1]
                                           : NULL;
}

static tow_status use_container(struct tow_aws_chain *chain)
{
    const char *variable = container_variable();
    chain->source = TOW_AWS_CONTAINER;
    if (!variable)
        return tow_fail(TOW_ERR_INVALID, "credential_source is EcsContainer, but no "
                                         "AWS_CONTAINER_CREDENTIALS variable is set");
    char *value = NULL;
    struct tow_writer url = {0};
    bool relative = strstr(variable, "RELATIVE");
    if (tow_object_fill(&value, TOW_WORDS(variable), "") &&
        tow_object_fill(&chain->token_file, TOW_WORDS("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
                        NULL) &&
        tow_object_fill(&chain->token, TOW_WORDS("AWS_CONTAINER_AUTHORIZATION_TOKEN"), NULL))
        tow_put_format(&url, "%s%s%s", relative ? "http://169.254.170.2" : "",
                       relative && *value != '/' ? "/" : "", value);
    tow_status status =
        url.data && !url.failed ? locate_container(chain, (char *)url.data) : tow_fail_memory();
    free(value);
    free(url.data);
    if (status != TOW_OK)
        return tow_fail(status, "%s: %s", variable, tow_last_error());
    if (!tow_is_printable(chain->token))
        return tow_fail(TOW_ERR_INVALID,
                        "AWS_CONTAINER_AUTHORIZATION_TOKEN holds a control character");
    return TOW_OK;
}

static const char *setting_of(const char *variable, const char *in_profile)
{
    const char *set = tow_object_variable(variable);
    return set ? set : in_profile;
}

static tow_status locate_instance(struct tow_aws_chain *chain,
                                  const struct tow_aws_profile *profile)
{
    const char *mode =
        setting_of("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", profile->instance_endpoint_mode);
    if (mode && !tow_word_in(mode, "ipv4 ipv6"))
        return tow_fail(TOW_ERR_INVALID, "its mode \"%s\" is neither IPv4 nor IPv6", mode);
    const char *usual = mode && tow_word_in(mode, "ipv6") ? "[fd00:ec2::254]" : "169.254.169.254";
    char *url = NULL;
    tow_status status =
        tow_object_fill(&url, TOW_WORDS("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
                        profile->instance_endpoint ? profile->instance_endpoint : usual)
            ? tow_url_read(url, false, &chain->server)
            : TOW_ERR_NO_MEMORY;
    free(url);
    return status;
}

static tow_status use_instance(struct tow_aws_chain *chain, const struct tow_aws_profile *profile)
{
    bool disabled = false;
    uint64_t seconds = 1;
    const char *timeout = setting_of("AWS_METADATA_SERVICE_TIMEOUT", profile->instance_timeout);
    tow_status status = tow_aws_read_switch("AWS_EC2_METADATA_DISABLED", NULL, NULL, &disabled);
    if (status != TOW_OK || (disabled && !chain->role_count))
        return status;
    if (disabled)
        return tow_fail(TOW_ERR_INVALID, "credential_source is Ec2InstanceMetadata, but "
                                         "AWS_EC2_METADATA_DISABLED is set");
    if (timeout && tow_parse_count(timeout, 1, 3600, &seconds) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "the metadata service's timeout: %s", tow_last_error());
    if ((status = locate_instance(chain, profile)) != TOW_OK)
        return tow_fail(status, "the metadata service's endpoint: %s", tow_last_error());
    chain->source = TOW_AWS_INSTANCE;
    chain->optional = !chain->role_count;
    chain->timeout_ns = seconds * 1000 * TOW_MS;
    return tow_aws_read_switch("AWS_EC2_METADATA_V1_DISABLED", "ec2_metadata_v1_disabled",
                               profile->instance_without_v1, &chain->without_v1);
}

static tow_status use_named_source(struct tow_aws_chain *chain,
                                   const struct tow_aws_profile *profile)
{
    const char *source = profile->credential_source;
    if (tow_word_in(source, "EcsContainer"))
        return use_container(chain);
    if (tow_word_in(source, "Ec2InstanceMetadata"))
        return use_instance(chain, profile);
    if (!tow_word_in(source, "Environment"))
        return tow_fail(TOW_ERR_INVALID,
                        "credential_source \"%s\" is not Environment, EcsContainer or "
                        "Ec2InstanceMetadata",
                        source);
    tow_status status = tow_aws_keys_from_environment(&chain->keys);
    if (status == TOW_OK && !chain->keys.id)
        return tow_fail(TOW_ERR_INVALID, "credential_source is Environment, which has no keys");
    return status;
}

static tow_status add_role(struct tow_aws_chain *chain, const struct tow_aws_profile *profile)
{
    uint64_t seconds = 3600;
    if (profile->mfa_serial)
        return tow_fail(TOW_ERR_UNSUPPORTED, "mfa_serial needs someone to type a code");
    if (profile->source_profile && profile->credential_source)
        return tow_fail(TOW_ERR_INVALID, "it has both source_profile and credential_source");
    if (chain->role_count == TOW_AWS_ROLES_MAX)
        return tow_fail(TOW_ERR_INVALID,
                        "source_profile leads in a circle, or through more than %d roles",
                        TOW_AWS_ROLES_MAX);
    if (profile->duration_seconds &&
        tow_parse_count(profile->duration_seconds, 900, 43200, &seconds) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "duration_seconds: %s", tow_last_error());
    struct tow_aws_role *role = &chain->roles[chain->role_count++];
    role->seconds = (uint16_t)seconds;
    if (!tow_object_fill(&role->external_id, NULL, profile->external_id))
        return TOW_ERR_NO_MEMORY;
    return name_role(role, profile->role_arn, profile->role_session_name);
}

static bool has_keys(const struct tow_aws_profile *profile)
{
    return profile->keys.id || profile->keys.secret || profile->keys.token;
}

/* Takes what the profile has besides a role. TOW_PENDING if that is nothing. */
static tow_status use_own_source(struct tow_aws_chain *chain, const struct tow_aws_profile *profile)
{
    const struct tow_credential *keys = &profile->keys;
    if (has_keys(profile)) {
        tow_status status = tow_aws_keys_check(keys, "it");
        return status == TOW_OK
                   ? tow_credential_make(&chain->keys, keys->id, keys->secret, keys->token)
                   : status;
    }
    if (profile->credential_process) {
        chain->source = TOW_AWS_PROCESS;
        return tow_object_read_text(profile->credential_process, &chain->command);
    }
    if (profile->sso)
        return tow_fail(
            TOW_ERR_UNSUPPORTED,
            "it uses SSO. Use another profile with \"credential_process = aws configure "
            "export-credentials --profile NAME\"");
    return TOW_PENDING;
}

/* Takes what one profile adds to the chain. TOW_PENDING if it has nothing; otherwise `*next` may
 * name the profile that has the rest. A source profile's keys win over its role, as in AWS's
 * tools. */
static tow_status follow(struct tow_aws_chain *chain, const char *name,
                         const struct tow_aws_profile *profile, const char **next)
{
    bool assumes = profile->role_arn && !(chain->role_count && has_keys(profile));
    bool has_source = profile->source_profile || profile->credential_source;
    if (profile->web_identity_token_file && (assumes ? !has_source : !has_keys(profile)))
        return use_web_identity(chain, profile->web_identity_token_file, profile->role_arn,
                                profile->role_session_name);
    tow_status status = assumes ? add_role(chain, profile) : TOW_OK;
    if (status != TOW_OK)
        return status;
    if (assumes && profile->credential_source)
        return use_named_source(chain, profile);
    if (assumes && profile->source_profile && strcmp(profile->source_profile, name) != 0) {
        *next = profile->source_profile;
        return TOW_OK;
    }
    status = use_own_source(chain, profile);
    if (status == TOW_PENDING && chain->role_count)
        return tow_fail(TOW_ERR_INVALID, "%s",
                        !profile->found ? "it is a source_profile, and does not exist"
                        : assumes ? "its role_arn has no source_profile, credential_source or keys"
                                  : "it is a source_profile, and has no credentials");
    return status;
}

static tow_status follow_profiles(struct tow_aws_chain *chain, const char *name,
                                  const struct tow_aws_profile *profile)
{
    struct tow_aws_profile sources[TOW_AWS_ROLES_MAX] = {0}; /* each is that of one role */
    tow_status status = TOW_OK;
    for (const char *next = name; status == TOW_OK && next;) {
        name = next;
        next = NULL;
        if (chain->role_count) {
            status = tow_aws_profile_read(name, &sources[chain->role_count - 1]);
            profile = &sources[chain->role_count - 1];
        }
        if (status == TOW_OK)
            status = follow(chain, name, profile, &next);
    }
    if (status != TOW_OK && status != TOW_PENDING)
        tow_set_error("the AWS profile \"%s\": %s", name, tow_last_error());
    for (size_t i = 0; i < TOW_COUNT(sources); i++)
        tow_aws_profile_free(&sources[i]);
    return status;
}

tow_status tow_aws_chain_find(struct tow_aws_chain *chain, const char *name,
                              const struct tow_aws_profile *profile)
{
    tow_status status = follow_profiles(chain, name, profile);
    if (status != TOW_PENDING)
        return status;
    const char *token_file = tow_object_variable("AWS_WEB_IDENTITY_TOKEN_FILE");
    if (token_file)
        return use_web_identity(chain, token_file, tow_object_variable("AWS_ROLE_ARN"),
                                tow_object_variable("AWS_ROLE_SESSION_NAME"));
    return container_variable() ? use_container(chain) : use_instance(chain, profile);
}

static void free_role(struct tow_aws_role *role)
{
    free(role->arn);
    free(role->session_name);
    free(role->external_id);
}

void tow_aws_chain_free(struct tow_aws_chain *chain)
{
    tow_credential_free(&chain->keys);
    free(chain->command);
    free(chain->token_file);
    free(chain->token);
    free(chain->target);
    free_role(&chain->identity);
    for (unsigned i = 0; i < chain->role_count; i++)
        free_role(&chain->roles[i]);
}
