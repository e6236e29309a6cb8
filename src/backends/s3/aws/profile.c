#include "backends/s3/aws/profile.h"

#include "backends/s3/aws/guard.h"
#include "backends/s3/aws/respell.h"
#include "base/error.h"
#include "base/os.h"
#include "base/parse.h"
#include "engines/objects/settings.h"
#include "engines/objects/text.h"

#include <aws/common/file.h>
#include <aws/common/string.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#define FILE_MAX (16 * TOW_MIB)

/* The two files, in order of precedence. */
enum {
    CREDENTIALS,
    CONFIG,
    FILES
};

#define AT(member) offsetof(struct tow_aws_profile, member)

/* Of several entries for one field, the first that the files have counts. */
static const struct {
    size_t offset;
    const char *parent, *key; /* `key` is nested under `parent`, unless that is NULL */
} entries[] = {
    {AT(region), NULL, "region"},
    {AT(ca_bundle), NULL, "ca_bundle"},
    {AT(s3_endpoint), NULL, "endpoint_url"},
    {AT(s3_endpoint), "s3", "endpoint_url"},
    {AT(sts_endpoint), NULL, "endpoint_url"},
    {AT(ignores_endpoints), NULL, "ignore_configured_endpoint_urls"},
    {AT(addressing), "s3", "addressing_style"},
    {AT(addressing), NULL, "addressing_style"},
    {AT(fips), NULL, "use_fips_endpoint"},
    {AT(dual_stack), "s3", "use_dualstack_endpoint"},
    {AT(dual_stack), NULL, "use_dualstack_endpoint"},
    {AT(accelerate), "s3", "use_accelerate_endpoint"},
    {AT(without_express_sessions), NULL, "s3_disable_express_session_auth"},
    {AT(role_arn), NULL, "role_arn"},
    {AT(role_session_name), NULL, "role_session_name"},
    {AT(external_id), NULL, "external_id"},
    {AT(duration_seconds), NULL, "duration_seconds"},
    {AT(mfa_serial), NULL, "mfa_serial"},
    {AT(source_profile), NULL, "source_profile"},
    {AT(credential_source), NULL, "credential_source"},
    {AT(web_identity_token_file), NULL, "web_identity_token_file"},
    {AT(sso), NULL, "sso_session"},
    {AT(sso), NULL, "sso_start_url"},
    {AT(instance_endpoint), NULL, "ec2_metadata_service_endpoint"},
    {AT(instance_endpoint_mode), NULL, "ec2_metadata_service_endpoint_mode"},
    {AT(instance_without_v1), NULL, "ec2_metadata_v1_disabled"},
    {AT(instance_timeout), NULL, "metadata_service_timeout"},
};

static char **field_of(struct tow_aws_profile *profile, size_t entry)
{
    return (char **)((char *)profile + entries[entry].offset);
}

/* A file or section that is missing is NULL. */
struct reading {
    const char *name; /* of the profile */
    struct tow_aws_profile *profile;
    struct tow_writer bytes, text; /* the current file as it was read, and respelled */
    char *services;                /* the name of the [services] section that the profile uses */
    struct aws_profile_collection *files[FILES];
    const struct aws_profile *sections[FILES]; /* the profile's section in each file */
};

/* Replaces a leading "~". False if the process has no home directory or may not enter it, as is
 * common in containers. */
static bool expand(struct aws_allocator *allocator, const char *path, char expanded[PATH_MAX])
{
    const char *home = "";
    if (strncmp(path, "~/", 2) == 0) {
        path++;
        const struct aws_string *found = aws_get_home_directory(allocator);
        home = found ? aws_string_c_str(found) : NULL;
        if (!home || (*home && faccessat(AT_FDCWD, home, X_OK, AT_EACCESS) != 0 && errno == EACCES))
            return false;
    }
    snprintf(expanded, PATH_MAX, "%s%s", home, path);
    return true;
}

/* A missing file counts as empty, unless its path has a `~` or `$` that no shell has expanded. */
static tow_status load(const char *path, struct tow_writer *bytes)
{
    int error = tow_put_file(bytes, path, FILE_MAX);
    if (!error || ((error == ENOENT || error == ENOTDIR) && *path != '~' && !strchr(path, '$')))
        return TOW_OK;
    bool is_short = tow_status_of_errno(error) == TOW_ERR_NO_MEMORY;
    return tow_fail_errno(is_short ? TOW_ERR_NO_MEMORY : TOW_ERR_INVALID, error, "cannot read %s",
                          path);
}

static tow_status read_file(struct aws_allocator *allocator, struct reading *reading, int which)
{
    const char *given = getenv(which == CONFIG ? "AWS_CONFIG_FILE" : "AWS_SHARED_CREDENTIALS_FILE");
    const char *usual = which == CONFIG ? "~/.aws/config" : "~/.aws/credentials";
    char path[PATH_MAX];
    if (!expand(allocator, given && *given ? given : usual, path))
        return TOW_OK;
    struct tow_writer *bytes = &reading->bytes;
    bytes->size = reading->text.size = 0;
    tow_status status = load(path, bytes);
    if (status != TOW_OK || !bytes->size)
        return status;
    if (memchr(bytes->data, 0, bytes->size))
        return tow_fail(TOW_ERR_INVALID,
                        "%s: it holds a zero byte, as UTF-16 does; save it as UTF-8", path);
    status = tow_aws_respell((char *)bytes->data, which == CONFIG, reading->name, &reading->text);
    if (status == TOW_OK)
        status = tow_aws_parse(&reading->text, &reading->files[which]);
    if (status != TOW_OK)
        return tow_fail(status, "%s: %s", path, tow_last_error());
    reading->sections[which] =
        tow_aws_section(reading->files[which], AWS_PROFILE_SECTION_TYPE_PROFILE, "default");
    return TOW_OK;
}

static const char *value_of(const struct reading *reading, const char *parent, const char *key)
{
    const char *value = tow_aws_value(reading->sections[CREDENTIALS], parent, key);
    return value ? value : tow_aws_value(reading->sections[CONFIG], parent, key);
}

/* Gives an unset field a copy of `value`, which may be NULL, without quotes or a comment. The
 * parser leaves comments on nested lines. False if memory ran out. */
static bool take(char **field, const char *value)
{
    if (*field || !value)
        return true;
    char *copy = strdup(value);
    if (!copy)
        return false;
    for (char *at = copy; (at = strpbrk(at, " \t")); at++) {
        if (at[1] == '#' || at[1] == ';')
            at[1] = '\0';
    }
    const char *bare = tow_aws_unquote(copy);
    if (*bare)
        *field = memmove(copy, bare, strlen(bare) + 1);
    else
        free(copy);
    return true;
}

/* Both keys and the token come from one file, since a token is good only with its own keys. */
static bool take_keys(const struct reading *reading, struct tow_credential *keys)
{
    bool taken = true;
    for (int which = 0; taken && which < FILES && !keys->id && !keys->secret; which++) {
        const struct aws_profile *section = reading->sections[which];
        tow_credential_free(keys);
        taken = take(&keys->id, tow_aws_value(section, NULL, "aws_access_key_id")) &&
                take(&keys->secret, tow_aws_value(section, NULL, "aws_secret_access_key")) &&
                take(&keys->token, tow_aws_value(section, NULL, "aws_security_token")) &&
                take(&keys->token, tow_aws_value(section, NULL, "aws_session_token"));
    }
    return taken;
}

/* Takes the endpoints from the [services] section that the profile names, if it names one. */
static tow_status take_services(struct reading *reading, struct tow_aws_profile *profile)
{
    if (!take(&reading->services, value_of(reading, NULL, "services")))
        return tow_fail_memory();
    const char *name = reading->services;
    if (!name)
        return TOW_OK;
    const struct aws_profile *services =
        tow_aws_section(reading->files[CONFIG], AWS_PROFILE_SECTION_TYPE_SERVICES, name);
    if (!services)
        return tow_fail(TOW_ERR_INVALID, "the AWS config file has no [services %s]", name);
    if (tow_aws_value(services, NULL, "endpoint_url"))
        return tow_fail(TOW_ERR_INVALID,
                        "in [services %s] of the AWS config file, endpoint_url must be indented "
                        "under a service, such as \"s3 =\"",
                        name);
    bool taken = take(&profile->s3_endpoint, tow_aws_value(services, "s3", "endpoint_url")) &&
                 take(&profile->sts_endpoint, tow_aws_value(services, "sts", "endpoint_url"));
    return taken ? TOW_OK : tow_fail_memory();
}

/* A command keeps its quotes, which are the shell's. It may go on over several lines. */
static bool take_command(char **field, const char *value)
{
    if (value && !(*field = strdup(value)))
        return false;
    for (char *at = *field; at && (at = strchr(at, '\n'));)
        *at = ' ';
    return true;
}

static tow_status take_all(struct reading *reading, struct tow_aws_profile *profile)
{
    profile->found = reading->sections[CREDENTIALS] || reading->sections[CONFIG];
    tow_status status = take_services(reading, profile);
    if (status != TOW_OK)
        return status;
    bool taken =
        take_keys(reading, &profile->keys) &&
        take_command(&profile->credential_process, value_of(reading, NULL, "credential_process"));
    for (size_t i = 0; taken && i < TOW_COUNT(entries); i++)
        taken = take(field_of(profile, i), value_of(reading, entries[i].parent, entries[i].key));
    return taken ? TOW_OK : tow_fail_memory();
}

static tow_status read_all(struct aws_allocator *allocator, void *arg)
{
    struct reading *reading = arg;
    tow_status status = TOW_OK;
    for (int which = 0; status == TOW_OK && which < FILES; which++)
        status = read_file(allocator, reading, which);
    return status == TOW_OK ? take_all(reading, reading->profile) : status;
}

tow_status tow_aws_profile_read(const char *name, struct tow_aws_profile *profile)
{
    struct reading reading = {name, profile};
    *profile = (struct tow_aws_profile){0};
    tow_status status = tow_aws_guard(read_all, &reading);
    free(reading.bytes.data);
    free(reading.text.data);
    free(reading.services);
    if (status != TOW_OK)
        tow_aws_profile_free(profile);
    return status;
}

void tow_aws_profile_free(struct tow_aws_profile *profile)
{
    tow_credential_free(&profile->keys);
    free(profile->credential_process);
    for (size_t i = 0; i < TOW_COUNT(entries); i++) {
        free(*field_of(profile, i));
        *field_of(profile, i) = NULL;
    }
    *profile = (struct tow_aws_profile){0};
}

tow_status tow_aws_read_switch(const char *variable, const char *key, const char *text, bool *on)
{
    const char *set = variable ? tow_object_variable(variable) : NULL;
    *on = false;
    if ((set || text) && tow_parse_bool(set ? set : text, on) != TOW_OK)
        return tow_fail(TOW_ERR_INVALID, "%s: %s", set ? variable : key, tow_last_error());
    return TOW_OK;
}
