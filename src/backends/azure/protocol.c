#include "backends/azure/protocol.h"

#include "backends/azure/azure.h"
#include "base/parse.h"

#include <openssl/hmac.h>

#define VERSION "2021-08-06"
#define ESCAPED_PADDING "%3D%3D"

enum {
    NAME_CHARACTERS = 1024
};

/* What follows the prefix: a container, which may be empty, a slash and a blob's name. */
static const char *path_of(const char *key)
{
    return key + strlen(TOW_AZURE_PREFIX);
}

/* Azure may drop an empty segment of a name or the dots at a segment's end, and reads a backslash
 * as a slash. Two names would then be one blob. */
static bool has_alias(const char *slash)
{
    return strchr("./", slash[strlen(slash) - 1]) || strstr(slash, "./") || strstr(slash, "//") ||
           strchr(slash, '\\');
}

tow_status tow_azure_check_key(struct tow_object_service *service, const char *key)
{
    const char *path = path_of(key), *slash = strchr(path, '/');
    if (strstr(key, "?sig=") || (strchr(key, '?') && strstr(key, "&sig=")))
        return tow_fail(
            TOW_ERR_INVALID,
            "a shared access signature goes in the account's URL, and not in a blob's name");
    if (!slash || !slash[1] ||
        (slash != path && !tow_azure_is_container(path, (size_t)(slash - path))))
        return tow_fail(TOW_ERR_INVALID, "\"%.100s\" is not az://container/name", key);
    if (slash == path && !tow_azure_of(service)->config.container)
        return tow_fail(TOW_ERR_INVALID,
                        "\"%.100s\" names no container, and neither "
                        "\"container_name\" nor AZURE_STORAGE_CONTAINER_NAME is set",
                        key);
    size_t characters = 0;
    for (const char *at = slash + 1; *at; at++)
        characters += ((uint8_t)*at & 0xc0) != 0x80;
    if (characters > NAME_CHARACTERS || strlen(slash + 1) > (size_t)4 * NAME_CHARACTERS)
        return tow_fail(TOW_ERR_LIMIT,
                        "the name \"%.40s...\" has more than %d characters, which is Azure's limit",
                        slash + 1, NAME_CHARACTERS);
    if (has_alias(slash))
        return tow_fail(TOW_ERR_INVALID,
                        "Azure may take \"%.200s\" for another name, since it has a backslash, or "
                        "a segment that is empty or ends in a dot",
                        key);
    return TOW_OK;
}

/* strftime() would use the process's language. */
static void write_date(char *text, size_t size)
{
    struct tm at;
    gmtime_r(&(time_t){time(NULL)}, &at);
    snprintf(text, size, "%.3s, %02d %.3s %d %02d:%02d:%02d GMT",
             &"SunMonTueWedThuFriSat"[3 * (size_t)at.tm_wday], at.tm_mday,
             &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * (size_t)at.tm_mon], at.tm_year + 1900,
             at.tm_hour, at.tm_min, at.tm_sec);
}

/* Writes a sorted query as a signature has it. Only a block's id has escapes, at its end. */
static void put_canonical_query(struct tow_writer *out, const char *query)
{
    for (size_t length; query && *query; query += length + (query[length] == '&')) {
        size_t name = strcspn(query, "="), plain = strcspn(query, "&%");
        length = strcspn(query, "&");
        tow_put_format(out, "\n%.*s:%.*s%s", (int)name, query, (int)(plain - name - 1),
                       query + name + 1, plain < length ? "==" : "");
    }
}

/* `headers` holds the headers that start with x-ms-, sorted. */
static bool sign(const struct tow_object_call *call, const char *path, struct tow_writer *headers)
{
    const struct tow_credential *account = &call->pass->credential;
    char length[24] = "", signature[48];
    if (tow_object_call_is(call, "PUT") && call->size)
        snprintf(length, sizeof(length), "%lu", call->size);
    struct tow_writer text = {0};
    tow_put_format(&text, "%s\n\n\n%s\n%s\n\n\n\n\n\n\n\n%s/%s%s", call->method, length,
                   call->digests.md5, tow_text_of(headers), account->id, path);
    put_canonical_query(&text, call->query);
    uint8_t key[256], code[32];
    int digits = (int)strlen(account->secret);
    int size = EVP_DecodeBlock(key, (const uint8_t *)account->secret, digits) -
               (digits - (int)strcspn(account->secret, "="));
    bool done =
        !text.failed && size > 0 && HMAC(EVP_sha256(), key, size, text.data, text.size, code, NULL);
    free(text.data);
    if (done) {
        EVP_EncodeBlock((uint8_t *)signature, code, sizeof(code));
        tow_put_format(headers, "Authorization:SharedKey %s:%s\n", account->id, signature);
    }
    return done;
}

static void put_headers(const struct tow_object_call *call, struct tow_writer *headers)
{
    char date[80];
    write_date(date, sizeof(date));
    bool is_whole = call->body && !call->query;
    const char *sorted[][2] = {
        {"x-ms-blob-type", is_whole ? "BlockBlob" : NULL},
        {"x-ms-date", date},
        {TOW_AZURE_STORED_CRC_HEADER, is_whole ? call->digests.crc32c : NULL},
        {TOW_AZURE_MARK_HEADER, call->mark},
        {"x-ms-range", call->wanted},
        {"x-ms-version", VERSION},
    };
    for (size_t i = 0; i < TOW_COUNT(sorted); i++) {
        if (sorted[i][1] && *sorted[i][1])
            tow_put_format(headers, "%s:%s\n", sorted[i][0], sorted[i][1]);
    }
}

tow_status tow_azure_address(struct tow_object_service *service, struct tow_object_call *call,
                             struct tow_writer *url, struct tow_writer *headers)
{
    const struct tow_azure_config *config = &tow_azure_of(service)->config;
    const struct tow_credential *credential = &call->pass->credential;
    const char *path = path_of(call->key);
    snprintf(call->origin, sizeof(call->origin), "http%s://%s", config->account.tls ? "s" : "",
             config->account.host);
    tow_put_format(url, "%s%s/%s", call->origin, config->account.path,
                   *path == '/' ? config->container : "");
    tow_put_escaped(url, path, true);
    put_headers(call, headers);
    if (url->failed ||
        (credential->id && !sign(call, tow_text_of(url) + strlen(call->origin), headers)))
        return tow_fail_memory();
    if (credential->token)
        tow_put_format(headers, "Authorization:Bearer %s\n", credential->token);
    if (*call->digests.md5)
        tow_put_format(headers, "Content-MD5:%s\n", call->digests.md5);
    if (call->query)
        tow_put_format(url, "?%s", call->query);
    if (credential->secret && !credential->id)
        tow_put_format(url, "%c%s", call->query ? '&' : '?', credential->secret);
    return TOW_OK;
}

tow_status tow_azure_refuse(struct tow_object_service *service, struct tow_object_call *call)
{
    const char *code = call->reply.code, *path = path_of(call->key);
    unsigned http = call->reply.status;
    bool bad_credential =
        http == 401 ||
        tow_word_in(code, "AuthenticationFailed InvalidAuthenticationInfo AccountIsDisabled");
    call->general = bad_credential;
    call->passing |= tow_word_in(code, "Md5Mismatch");
    call->throttled |= tow_word_in(code, "OperationTimedOut");
    call->swept = tow_word_in(code, "InvalidBlockList");
    if (strstr(call->reply.message, "sig=")) /* some gateways quote the URL */
        *call->reply.message = '\0';
    if (*path == '/')
        path = tow_azure_of(service)->config.container;
    if (tow_word_in(code, "ContainerNotFound"))
        return tow_fail(TOW_ERR_INVALID, "there is no container \"%.*s\" at %s",
                        (int)strcspn(path, "/"), path, call->origin);
    if (http == 404 && tow_word_in(code, "BlobNotFound") && !tow_object_call_is(call, "PUT"))
        return tow_fail(TOW_ERR_NOT_FOUND, "there is no such blob");
    if (bad_credential)
        call->mended = tow_wallet_drop(&service->wallet, call->pass, TOW_WALLET_AGE_MS);
    if (bad_credential || http == 403 || (call->anonymous && (http == 404 || http == 409)))
        return tow_object_call_fail(call, TOW_ERR_DENIED,
                                    call->anonymous ? " (no credentials were given)" : "");
    return tow_object_call_fail(call, TOW_ERR_IO, "");
}

/* An id is in base64, less its padding. The blocks that wait in a blob must have ids of one length,
 * so these have the 64 bytes that Azure's libraries for C++ and Go use. */
static void put_block_id(struct tow_writer *out, const char *id, unsigned part)
{
    tow_put_format(out, "%.32s%053uA", id, part);
}

void tow_azure_put_upload_query(struct tow_writer *out, const char *id, unsigned part)
{
    if (part) {
        tow_put_format(out, "blockid=");
        put_block_id(out, id, part);
    }
    tow_put_format(out, "%s", part ? ESCAPED_PADDING "&comp=block" : "comp=blocklist");
}

void tow_azure_put_blocks(struct tow_writer *out, const char *id,
                          const struct tow_object_receipt *receipts, unsigned count)
{
    tow_put_format(out, "<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>");
    for (unsigned part = 1; part <= count; part++) {
        tow_put_format(out, "<Latest>");
        put_block_id(out, id, part);
        tow_put_format(out, "==</Latest>");
    }
    tow_put_format(out, "</BlockList>");
}
