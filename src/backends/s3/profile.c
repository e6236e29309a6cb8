#include "backends/s3/profile.h"

#include "backends/s3/text.h"
#include "base/error.h"
#include "base/parse.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define FILE_MAX (16 * TOW_MIB)

static const struct {
    const char *names;
    size_t offset;
} fields[] = {
    {"aws_access_key_id", offsetof(struct tow_s3_profile, keys.access)},
    {"aws_secret_access_key", offsetof(struct tow_s3_profile, keys.secret)},
    {"aws_session_token aws_security_token", offsetof(struct tow_s3_profile, keys.token)},
    {"region", offsetof(struct tow_s3_profile, region)},
    {"endpoint_url", offsetof(struct tow_s3_profile, endpoint)},
    {"ca_bundle", offsetof(struct tow_s3_profile, ca_bundle)},
    {"addressing_style", offsetof(struct tow_s3_profile, addressing)},
};

static const char *const indirect[] = {"role_arn", "credential_process", "sso_session",
                                       "sso_start_url"};

static char *unquote(char *text)
{
    text = tow_s3_trim(text);
    size_t size = strlen(text);
    if (size < 2 || !strchr("\"'", *text) || text[size - 1] != *text)
        return text;
    text[size - 1] = '\0';
    return text + 1;
}

static void cut_comment(char *line)
{
    for (char *at = line; (at = strpbrk(at, "#;")); at++) {
        if (at == line || at[-1] == ' ' || at[-1] == '\t') {
            *at = '\0';
            return;
        }
    }
}

static bool opens_profile(char *heading, const char *name)
{
    heading[strcspn(heading, "]")] = '\0';
    heading = tow_s3_trim(heading);
    if (strncasecmp(heading, "profile", 7) == 0 && (heading[7] == ' ' || heading[7] == '\t'))
        heading += 7;
    heading = unquote(heading);
    return strcmp(name, "default") == 0 ? tow_word_in(heading, name) : strcmp(heading, name) == 0;
}

static tow_status assign(struct tow_s3_profile *profile, const char *key, const char *value)
{
    for (size_t i = 0; *value && i < TOW_COUNT(indirect); i++) {
        if (tow_word_in(key, indirect[i]))
            profile->indirect = indirect[i];
    }
    for (size_t i = 0; *value && i < TOW_COUNT(fields); i++) {
        char **field = (char **)((char *)profile + fields[i].offset);
        if (!tow_word_in(key, fields[i].names))
            continue;
        free(*field);
        if (!(*field = strdup(value)))
            return tow_fail_memory();
    }
    return TOW_OK;
}

static tow_status parse(char *text, const char *name, struct tow_s3_profile *profile)
{
    bool inside = false;
    tow_status status = TOW_OK;
    for (char *line; status == TOW_OK && (line = strsep(&text, "\r\n"));) {
        cut_comment(line);
        line = tow_s3_trim(line);
        char *sign = strpbrk(line, "=:");
        if (*line == '[') {
            inside = opens_profile(line + 1, name);
            profile->found |= inside;
        } else if (inside && sign) {
            *sign = '\0';
            status = assign(profile, line, unquote(sign + 1));
        }
    }
    return status;
}

/* Leaves out a byte order mark and zero bytes, which turns UTF-16 from Windows into ASCII. */
static tow_status load(const char *path, struct tow_writer *text)
{
    FILE *file = fopen(path, "re");
    if (!file && (errno == ENOENT || errno == ENOTDIR))
        return TOW_OK;
    if (!file)
        return tow_fail_errno(TOW_ERR_INVALID, errno, "cannot read %s", path);
    size_t count = 0;
    for (int byte; count <= FILE_MAX && (byte = getc(file)) != EOF; count++) {
        if (byte && (text->size || byte < 0x80))
            tow_put_u8(text, (uint8_t)byte);
    }
    int error = ferror(file) ? errno : count > FILE_MAX ? EFBIG : 0;
    fclose(file);
    tow_put_u8(text, 0);
    if (error)
        return tow_fail_errno(TOW_ERR_INVALID, error, "cannot read %s", path);
    return text->failed ? tow_fail_memory() : TOW_OK;
}

static tow_status read_file(const char *variable, const char *usual, const char *name,
                            struct tow_s3_profile *profile)
{
    const char *given = getenv(variable), *home = getenv("HOME");
    const char *path = given && *given ? given : usual;
    char expanded[PATH_MAX];
    if (strncmp(path, "~/", 2) == 0) {
        if (!home)
            return TOW_OK;
        snprintf(expanded, sizeof(expanded), "%s%s", home, path + 1);
        path = expanded;
    }
    struct tow_writer text = {0};
    tow_status status = load(path, &text);
    if (status == TOW_OK)
        status = parse((char *)text.data, name, profile);
    else if (status == TOW_ERR_INVALID && !(given && *given))
        status = TOW_OK; /* containers often run as a user who may not enter HOME */
    free(text.data);
    return status;
}

tow_status tow_s3_profile_read(const char *name, struct tow_s3_profile *profile)
{
    *profile = (struct tow_s3_profile){0};
    tow_status status = read_file("AWS_CONFIG_FILE", "~/.aws/config", name, profile);
    struct tow_s3_keys lesser = profile->keys;
    profile->keys = (struct tow_s3_keys){0};
    if (status == TOW_OK)
        status = read_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", name, profile);
    if (profile->keys.access || profile->keys.secret) {
        tow_s3_keys_free(&lesser);
    } else {
        tow_s3_keys_free(&profile->keys);
        profile->keys = lesser;
    }
    return status;
}

void tow_s3_keys_free(struct tow_s3_keys *keys)
{
    free(keys->access);
    free(keys->secret);
    free(keys->token);
    *keys = (struct tow_s3_keys){0};
}

void tow_s3_profile_free(struct tow_s3_profile *profile)
{
    tow_s3_keys_free(&profile->keys);
    free(profile->region);
    free(profile->endpoint);
    free(profile->ca_bundle);
    free(profile->addressing);
}
