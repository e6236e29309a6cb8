#include "backends/s3/config.h"

#include "backends/s3/text.h"
#include "base/error.h"
#include "base/log.h"
#include "base/parse.h"
#include "base/settings.h"
#include "engines/objects/pool.h"

#include <strings.h>
#include <unistd.h>

#define NAME_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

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
};

static tow_status read_text(const char *text, void *field)
{
    char *copy = *(char **)field = strdup(text);
    if (!copy)
        return tow_fail_memory();
    const char *trimmed = tow_s3_trim(copy);
    memmove(copy, trimmed, strlen(trimmed) + 1);
    return TOW_OK;
}

static tow_status read_scheme(const char *text, void *field)
{
    bool tls = tow_word_in(text, "https https: https://");
    if (!tls && !tow_word_in(text, "http http: http://"))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is neither http nor https", text);
    *(enum choice *)field = tls ? YES : NO;
    return TOW_OK;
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

static tow_status read_count(const char *text, uint64_t least, uint64_t most, unsigned *field)
{
    uint64_t count = 0;
    tow_status status = tow_parse_count(text, least, most, &count);
    *field = (unsigned)count;
    return status;
}

static tow_status read_connections(const char *text, void *field)
{
    return read_count(text, 1, TOW_OBJECT_CONNECTIONS_MAX, field);
}

static tow_status read_retries(const char *text, void *field)
{
    return read_count(text, 0, 100, field);
}

#define AT(member) offsetof(struct draft, member)

static const struct tow_known_setting known[] = {
    {"access_key", NULL, read_text, AT(config.keys.access)},
    {"secret_key", NULL, read_text, AT(config.keys.secret)},
    {"session_token", NULL, read_text, AT(config.keys.token)},
    {"profile", NULL, read_text, AT(profile)},
    {"bucket", "AWS_DEFAULT_BUCKET", read_text, AT(config.bucket)},
    {"endpoint_override", "AWS_ENDPOINT_OVERRIDE", read_text, AT(endpoint)},
    {"scheme", NULL, read_scheme, AT(tls)},
    {"region", "AWS_REGION", read_text, AT(config.region)},
    {"use_virtual_addressing", NULL, read_choice, AT(by_host)},
    {"ca_bundle", "AWS_CA_BUNDLE", read_text, AT(config.ca_bundle)},
    {"req_checksum", "AWS_REQUEST_CHECKSUM_CALCULATION", read_checksum, AT(config.signs_payload)},
    {"resp_checksum", NULL, read_checksum, AT(checks_replies)},
    {"proxy", "TOW_S3_PROXY", read_text, AT(config.proxy)},
    {"part_size", "TOW_S3_PART_SIZE", read_part_size, AT(config.part_size)},
    {"connections", "TOW_S3_CONNECTIONS", read_connections, AT(config.connections)},
    {"retries", "TOW_S3_RETRIES", read_retries, AT(config.retries)},
};

/* Gives an unset field the value of the first of `variables` that is set, or else `last`, which may
 * be NULL. False if memory ran out. */
static bool fill(char **field, const char *const *variables, const char *last)
{
    for (; !*field && variables && *variables; variables++) {
        const char *text = getenv(*variables);
        if (text && text[strspn(text, " \t\r\n")])
            return read_text(text, field) == TOW_OK;
    }
    return *field || !last || read_text(last, field) == TOW_OK;
}

static bool is_printable(const char *text)
{
    for (; text && *text; text++) {
        if ((uint8_t)*text < ' ')
            return false;
    }
    return true;
}

static tow_status check_keys(const struct tow_s3_keys *keys, const char *source)
{
    if (!keys->access != !keys->secret || (keys->token && !keys->access))
        return tow_fail(TOW_ERR_INVALID, "the credentials in %s lack the %s key", source,
                        keys->access ? "secret" : "access");
    if (!is_printable(keys->access) || !is_printable(keys->secret) || !is_printable(keys->token))
        return tow_fail(TOW_ERR_INVALID, "the credentials in %s hold a control character", source);
    return TOW_OK;
}

/* Takes the keys from the settings, or else from the environment, or else leaves them unset. Both
 * keys and the token come from one place, since a token is good only with its own keys. */
static tow_status take_given_keys(struct tow_s3_keys *keys, bool prefer_profile)
{
    if (keys->access || keys->secret || keys->token)
        return check_keys(keys, "the settings");
    if (!prefer_profile && !(fill(&keys->access, WORDS("AWS_ACCESS_KEY_ID"), NULL) &&
                             fill(&keys->secret, WORDS("AWS_SECRET_ACCESS_KEY"), NULL)))
        return TOW_ERR_NO_MEMORY;
    if (!keys->access && !keys->secret)
        return TOW_OK;
    return fill(&keys->token, WORDS("AWS_SESSION_TOKEN"), NULL)
               ? check_keys(keys, "the environment")
               : TOW_ERR_NO_MEMORY;
}

static tow_status take_profile_keys(struct tow_s3_keys *keys, struct tow_s3_profile *profile)
{
    if (profile->indirect && !profile->keys.access)
        return tow_fail(TOW_ERR_UNSUPPORTED,
                        "the AWS profile uses %s, which is not supported; give its keys instead",
                        profile->indirect);
    *keys = profile->keys;
    profile->keys = (struct tow_s3_keys){0};
    return check_keys(keys, "the AWS profile");
}

/* A profile that is missing or unreadable might have named an endpoint or keys. So the route goes
 * on without it only if the endpoint and the keys are known already. */
static tow_status read_profile(struct draft *draft, struct tow_s3_profile *profile)
{
    bool needed = draft->profile || !draft->endpoint || !draft->config.keys.access;
    if (!fill(&draft->profile, WORDS("AWS_PROFILE", "AWS_DEFAULT_PROFILE"), NULL))
        return TOW_ERR_NO_MEMORY;
    tow_status status = tow_s3_profile_read(draft->profile ? draft->profile : "default", profile);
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

static tow_status fall_back(struct draft *draft)
{
    struct tow_s3_config *config = &draft->config;
    struct tow_s3_profile profile = {0};
    if (!fill(&draft->endpoint, WORDS("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), NULL))
        return TOW_ERR_NO_MEMORY;
    tow_status status = take_given_keys(&config->keys, draft->profile);
    if (status == TOW_OK)
        status = read_profile(draft, &profile);
    if (status == TOW_OK && !config->keys.access)
        status = take_profile_keys(&config->keys, &profile);
    if (status == TOW_OK && !(fill(&draft->endpoint, NULL, profile.endpoint) &&
                              fill(&config->region, WORDS("AWS_DEFAULT_REGION"),
                                   profile.region ? profile.region : "us-east-1") &&
                              fill(&config->ca_bundle, NULL, profile.ca_bundle)))
        status = TOW_ERR_NO_MEMORY;
    if (draft->by_host == UNSET && profile.addressing && tow_word_in(profile.addressing, "virtual"))
        draft->by_host = YES;
    tow_s3_profile_free(&profile);
    return status;
}

static bool is_name(const char *text)
{
    return *text && *text != '.' && strlen(text) <= 255 && !text[strspn(text, NAME_BYTES)];
}

static void cut_slashes(char *text)
{
    for (size_t size = strlen(text); size && text[size - 1] == '/';)
        text[--size] = '\0';
}

static tow_status check_names(struct tow_s3_config *config)
{
    char *bucket = config->bucket;
    if (!bucket)
        return tow_fail(TOW_ERR_INVALID, "no bucket is set: give \"bucket\" or AWS_DEFAULT_BUCKET");
    if (strncasecmp(bucket, "s3://", 5) == 0)
        memmove(bucket, bucket + 5, strlen(bucket + 5) + 1);
    cut_slashes(bucket);
    if (!is_name(bucket))
        return tow_fail(TOW_ERR_INVALID, "bucket: \"%s\" is not the name of a bucket", bucket);
    if (!is_name(config->region))
        return tow_fail(TOW_ERR_INVALID, "region: \"%s\" is not a name such as us-east-1",
                        config->region);
    return TOW_OK;
}

/* Leaves the host and port in `*authority`, and what follows their slash in `*path`. */
static tow_status split_endpoint(struct draft *draft, char **authority, char **path)
{
    char *rest = draft->endpoint, *mark = strstr(rest, "://");
    if (strchr(rest, '@'))
        return tow_fail(TOW_ERR_INVALID, "it must not hold a user or a password");
    if (mark) {
        *mark = '\0';
        if (read_scheme(rest, &draft->tls) != TOW_OK)
            return TOW_ERR_INVALID;
        rest = mark + 3;
    }
    cut_slashes(rest);
    *authority = strsep(&rest, "/");
    *path = rest;
    if (rest && rest[strspn(rest, NAME_BYTES "/~")])
        return tow_fail(TOW_ERR_INVALID, "its path may hold only letters, digits and -._~/");

    char host[256];
    uint16_t port = 1;
    if (tow_parse_host(*authority, host, sizeof(host), &port) != TOW_OK)
        return TOW_ERR_INVALID;
    bool six = **authority == '[';
    if (!port || (*authority)[strspn(*authority, NAME_BYTES ":[]")] || !(six || is_name(host)))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not a host, or a host and a port", *authority);
    if (draft->by_host == YES && (six || !host[strspn(host, "0123456789.")]))
        return tow_fail(TOW_ERR_INVALID, "use_virtual_addressing needs a host name, not %s", host);
    return TOW_OK;
}

static tow_status locate(struct draft *draft)
{
    struct tow_s3_config *config = &draft->config;
    char *authority = NULL, *prefix = NULL;
    if (draft->endpoint && split_endpoint(draft, &authority, &prefix) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "the endpoint: %s", tow_last_error());
    config->tls = draft->tls != NO;
    if (config->tls && config->ca_bundle && access(config->ca_bundle, R_OK) != 0)
        return tow_fail_errno(TOW_ERR_INVALID, errno, "ca_bundle: cannot read %s",
                              config->ca_bundle);

    struct tow_writer host = {0}, path = {0};
    tow_put_format(&path, "%s%s", prefix ? "/" : "", prefix ? prefix : "");
    if (draft->by_host == YES)
        tow_put_format(&host, "%s.", config->bucket);
    else
        tow_put_format(&path, "/%s", config->bucket);
    if (authority)
        tow_put_format(&host, "%s", authority);
    else
        tow_put_format(&host, "s3.%s.amazonaws.com%s", config->region,
                       strncmp(config->region, "cn-", 3) == 0 ? ".cn" : "");
    config->host = (char *)host.data;
    config->path = (char *)path.data;
    return host.failed || path.failed ? tow_fail_memory() : TOW_OK;
}

tow_status tow_s3_config_read(struct tow_s3_config *config, const tow_setting *given)
{
    struct draft draft = {.config = {.part_size = 16 * TOW_MIB, .connections = 32, .retries = 7}};
    tow_status status = tow_settings_apply(known, TOW_COUNT(known), given, &draft);
    if (status == TOW_OK)
        status = fall_back(&draft);
    if (status == TOW_OK)
        status = check_names(&draft.config);
    if (status == TOW_OK)
        status = locate(&draft);
    if (status != TOW_OK)
        tow_s3_config_free(&draft.config);
    *config = draft.config;
    free(draft.endpoint);
    free(draft.profile);
    return status;
}

void tow_s3_config_free(struct tow_s3_config *config)
{
    tow_s3_keys_free(&config->keys);
    free(config->bucket);
    free(config->region);
    free(config->ca_bundle);
    free(config->proxy);
    free(config->host);
    free(config->path);
    *config = (struct tow_s3_config){0};
}
