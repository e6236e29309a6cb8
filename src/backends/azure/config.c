#include "backends/azure/config.h"

#include "base/parse.h"
#include "base/settings.h"
#include "engines/objects/text.h"

#include <strings.h>

#define URL_VARIABLE "AZURE_STORAGE_ACCOUNT_URL"
#define CONNECTION_VARIABLE "AZURE_STORAGE_CONNECTION_STRING"
#define BASE64_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+/"

/* Microsoft publishes these for its emulator. */
#define EMULATOR_ACCOUNT "devstoreaccount1"
#define EMULATOR_KEY                                                                               \
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="

struct draft {
    struct tow_azure_config config;
    char *url, *connection;
};

/* The parts of a connection string that matter. One that it lacks is NULL. */
struct connection {
    const char *protocol, *account, *key, *signature, *endpoint, *suffix, *emulator;
};

static tow_status read_part_size(const char *text, void *field)
{
    uint64_t *size = field;
    tow_status status = tow_parse_size(text, size);
    if (status == TOW_OK && (*size < TOW_MIB || *size > 4000 * TOW_MIB))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not between 1 MiB and 4000 MiB", text);
    return status;
}

#define AT(member) offsetof(struct draft, member)

static const struct tow_known_setting known[] = {
    {"account_url", NULL, tow_object_read_text, AT(url)},
    {"connection_string", NULL, tow_object_read_text, AT(connection)},
    {"container_name", "AZURE_STORAGE_CONTAINER_NAME", tow_object_read_text, AT(config.container)},
    {"ca_bundle", "AZURE_CA_BUNDLE", tow_object_read_text, AT(config.common.ca_bundle)},
    {"proxy", "TOW_AZURE_PROXY", tow_object_read_text, AT(config.common.proxy)},
    {"part_size", "TOW_AZURE_PART_SIZE", read_part_size, AT(config.common.part_size)},
    {"connections", "TOW_AZURE_CONNECTIONS", tow_object_read_connections,
     AT(config.common.connections)},
    {"retries", "TOW_AZURE_RETRIES", tow_object_read_retries, AT(config.common.retries)},
};

bool tow_azure_is_in_environment(void)
{
    return tow_object_variable(URL_VARIABLE) || tow_object_variable(CONNECTION_VARIABLE);
}

/* Azure's own containers start with a dollar sign. The server has the finer rules. */
bool tow_azure_is_container(const char *text, size_t length)
{
    size_t start = *text == '$';
    return length >= 3 && length <= 63 &&
           start + strspn(text + start, "abcdefghijklmnopqrstuvwxyz0123456789-") >= length;
}

static tow_status take_signature(struct tow_credential *fixed, const char *query)
{
    query += *query == '?';
    if (query[strspn(query, TOW_NAME_BYTES "%&=:/+,~")] ||
        (strncmp(query, "sig=", 4) != 0 && !strstr(query, "&sig=")))
        return tow_fail(TOW_ERR_INVALID,
                        "its shared access signature is not a query with \"sig=\"");
    return tow_credential_make(fixed, NULL, query, NULL);
}

/* In Azure's own domains a path is a container, as in the URL of a container's signature. */
static tow_status take_container(struct tow_azure_config *config)
{
    char *path = config->account.path;
    if (!*path || !strstr(config->account.host, ".blob."))
        return TOW_OK;
    if (config->container && strcmp(config->container, path + 1) != 0)
        return tow_fail(TOW_ERR_INVALID, "its path is not the container \"%.100s\"",
                        config->container);
    bool filled = tow_object_fill(&config->container, NULL, path + 1);
    *path = '\0';
    return filled ? TOW_OK : TOW_ERR_NO_MEMORY;
}

/* Takes the account's URL, which it destroys, and any signature in it. */
static tow_status take_url(struct tow_azure_config *config, char *text)
{
    const char *url = strsep(&text, "?");
    tow_status status = tow_url_read(url, true, &config->account);
    if (status == TOW_OK && text && *text)
        status = take_signature(&config->fixed, text);
    return status == TOW_OK ? take_container(config) : status;
}

/* No failure quotes the text, since any piece of it may be a key. */
static tow_status split_connection(char *text, struct connection *parts)
{
    const struct {
        const char *name, **value;
    } names[] = {{"DefaultEndpointsProtocol", &parts->protocol},
                 {"AccountName", &parts->account},
                 {"AccountKey", &parts->key},
                 {"SharedAccessSignature", &parts->signature},
                 {"BlobEndpoint", &parts->endpoint},
                 {"EndpointSuffix", &parts->suffix},
                 {"UseDevelopmentStorage", &parts->emulator}};
    size_t size = strlen(text), place = 0;
    if (size > 1 && strchr("\"'", *text) && text[size - 1] == *text) {
        text[size - 1] = '\0';
        text++;
    }
    for (char *value; (value = strsep(&text, ";"));) {
        const char *name = tow_trim(strsep(&value, "="));
        bool is_known = (!*name && !value) ||
                        tow_word_in(name, "QueueEndpoint TableEndpoint FileEndpoint DfsEndpoint "
                                          "BlobSecondaryEndpoint QueueSecondaryEndpoint "
                                          "TableSecondaryEndpoint FileSecondaryEndpoint");
        place++;
        for (size_t i = 0; value && i < TOW_COUNT(names); i++) {
            if (strcasecmp(name, names[i].name) == 0) {
                *names[i].value = tow_trim(value);
                is_known = true;
            }
        }
        if (!is_known)
            return tow_fail(TOW_ERR_INVALID,
                            "its part %zu is none that Azure's have, such as \"AccountName=...\"",
                            place);
    }
    return TOW_OK;
}

static tow_status take_key(struct tow_credential *fixed, const struct connection *parts)
{
    size_t size = strlen(parts->key), digits = strspn(parts->key, BASE64_BYTES);
    if (!parts->account)
        return tow_fail(TOW_ERR_INVALID, "it has an AccountKey but no AccountName");
    if (!digits || size % 4 || size > 256 || size - digits > 2 ||
        parts->key[digits + strspn(parts->key + digits, "=")])
        return tow_fail(TOW_ERR_INVALID, "its AccountKey is not in base64");
    tow_credential_free(fixed);
    return tow_credential_make(fixed, parts->account, parts->key, NULL);
}

static tow_status take_connection(struct tow_azure_config *config, char *text)
{
    struct connection parts = {0};
    tow_status status = split_connection(text, &parts);
    if (status != TOW_OK)
        return status;
    if (parts.emulator && tow_word_in(parts.emulator, "true"))
        parts = (struct connection){.account = EMULATOR_ACCOUNT,
                                    .key = EMULATOR_KEY,
                                    .endpoint = "http://127.0.0.1:10000/" EMULATOR_ACCOUNT};
    if (!parts.endpoint && !parts.account)
        return tow_fail(TOW_ERR_INVALID, "it has neither AccountName nor BlobEndpoint");
    if (parts.account && !tow_object_is_name(parts.account))
        return tow_fail(TOW_ERR_INVALID, "its AccountName is not a name");
    struct tow_writer url = {0};
    if (parts.endpoint)
        tow_put_format(&url, "%s", parts.endpoint);
    else
        tow_put_format(&url, "%s://%s.blob.%s", parts.protocol ? parts.protocol : "https",
                       parts.account, parts.suffix ? parts.suffix : "core.windows.net");
    status = url.failed ? tow_fail_memory() : take_url(config, (char *)url.data);
    free(url.data);
    if (status == TOW_OK && parts.key)
        return take_key(&config->fixed, &parts);
    if (status == TOW_OK && parts.signature && !config->fixed.secret)
        return take_signature(&config->fixed, parts.signature);
    return status;
}

/* The environment names the account only if the settings do not. */
static tow_status take_account(struct draft *draft)
{
    struct tow_azure_config *config = &draft->config;
    if (!draft->url && !draft->connection &&
        !(tow_object_fill(&draft->connection, TOW_WORDS(CONNECTION_VARIABLE), NULL) &&
          tow_object_fill(&draft->url, TOW_WORDS(URL_VARIABLE), NULL)))
        return TOW_ERR_NO_MEMORY;
    if (!draft->url && !draft->connection)
        return tow_fail(TOW_ERR_INVALID,
                        "no account is set: give \"account_url\" or "
                        "\"connection_string\", or " URL_VARIABLE " or " CONNECTION_VARIABLE);
    tow_status status = draft->connection ? take_connection(config, draft->connection)
                                          : take_url(config, draft->url);
    if (status != TOW_OK)
        return tow_fail(status, "%s: %s",
                        draft->connection ? "the connection string" : "the account's URL",
                        tow_last_error());
    config->has_identity = !draft->connection && !config->fixed.secret;
    if (config->has_identity && !config->account.tls)
        return tow_fail(TOW_ERR_INVALID, "the account's URL: a token is sent only over https");
    return config->has_identity ? tow_azure_identity_find(&config->identity) : TOW_OK;
}

tow_status tow_azure_config_read(struct tow_azure_config *config, const tow_setting *given)
{
    struct draft draft = {.config.common = TOW_OBJECT_DEFAULTS};
    tow_status status = tow_settings_apply(known, TOW_COUNT(known), given, &draft);
    if (status == TOW_OK)
        status = take_account(&draft);
    const char *container = draft.config.container;
    if (status == TOW_OK && container && !tow_azure_is_container(container, strlen(container)))
        status =
            tow_fail(TOW_ERR_INVALID,
                     "container_name: \"%.63s\" is not 3 to 63 small letters, digits and hyphens",
                     strpbrk(container, "?=") ? "..." : container);
    if (status == TOW_OK && draft.config.account.tls)
        status = tow_object_check_authorities(&draft.config.common);
    if (status != TOW_OK)
        tow_azure_config_free(&draft.config);
    *config = draft.config;
    free(draft.url);
    free(draft.connection);
    return status;
}

void tow_azure_config_free(struct tow_azure_config *config)
{
    tow_object_settings_free(&config->common);
    tow_credential_free(&config->fixed);
    tow_azure_identity_free(&config->identity);
    free(config->container);
    *config = (struct tow_azure_config){0};
}
