#include "engines/objects/settings.h"

#include "base/error.h"
#include "base/parse.h"
#include "engines/objects/pool.h"
#include "engines/objects/text.h"

#include <unistd.h>

tow_status tow_object_read_text(const char *text, void *field)
{
    char *copy = *(char **)field = strdup(text);
    if (!copy)
        return tow_fail_memory();
    const char *trimmed = tow_trim(copy);
    memmove(copy, trimmed, strlen(trimmed) + 1);
    return TOW_OK;
}

static tow_status read_count(const char *text, uint64_t least, uint64_t most, unsigned *field)
{
    uint64_t count = 0;
    tow_status status = tow_parse_count(text, least, most, &count);
    *field = (unsigned)count;
    return status;
}

tow_status tow_object_read_connections(const char *text, void *field)
{
    return read_count(text, 1, TOW_OBJECT_CONNECTIONS_MAX, field);
}

tow_status tow_object_read_retries(const char *text, void *field)
{
    return read_count(text, 0, 100, field);
}

const char *tow_object_variable(const char *name)
{
    const char *text = getenv(name);
    return text && text[strspn(text, " \t\r\n")] ? text : NULL;
}

bool tow_object_fill(char **field, const char *const *variables, const char *last)
{
    for (; !*field && variables && *variables; variables++) {
        const char *text = tow_object_variable(*variables);
        if (text)
            return tow_object_read_text(text, field) == TOW_OK;
    }
    return *field || !last || tow_object_read_text(last, field) == TOW_OK;
}

bool tow_object_is_name(const char *text)
{
    return *text && *text != '.' && strlen(text) <= 255 && !text[strspn(text, TOW_NAME_BYTES)];
}

tow_status tow_url_read_scheme(const char *text, bool *tls)
{
    *tls = tow_word_in(text, "https https: https://");
    if (!*tls && !tow_word_in(text, "http http: http://"))
        return tow_fail(TOW_ERR_INVALID, "\"%.20s\" is neither http nor https", text);
    return TOW_OK;
}

static tow_status read_host(const char *authority, struct tow_url *url)
{
    char host[256];
    uint16_t port = 1;
    bool six = *authority == '[';
    if (authority[strspn(authority, TOW_NAME_BYTES ":[]")]) /* it may be a misplaced secret */
        return tow_fail(TOW_ERR_INVALID, "its host may hold only letters, digits and -._");
    if (tow_parse_host(authority, host, sizeof(host), &port) != TOW_OK)
        return TOW_ERR_INVALID;
    if (!port || !(six || tow_object_is_name(host)) || strlen(authority) >= sizeof(url->host))
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not a host, or a host and a port", authority);
    tow_text_copy(url->host, sizeof(url->host), authority);
    url->numeric = six || !host[strspn(host, "0123456789.")];
    return TOW_OK;
}

tow_status tow_url_read(const char *text, bool tls, struct tow_url *url)
{
    char copy[TOW_URL_PATH_MAX];
    *url = (struct tow_url){.tls = tls};
    if (strchr(text, '@'))
        return tow_fail(TOW_ERR_INVALID, "it must not hold a user or a password");
    if (strlen(text) >= sizeof(copy))
        return tow_fail(TOW_ERR_INVALID, "it has more than %zu bytes", sizeof(copy) - 1);
    tow_text_copy(copy, sizeof(copy), text);
    char *rest = copy, *mark = strstr(rest, "://");
    if (mark) {
        *mark = '\0';
        if (tow_url_read_scheme(rest, &url->tls) != TOW_OK)
            return TOW_ERR_INVALID;
        rest = mark + 3;
    }
    for (size_t size = strlen(rest); size && rest[size - 1] == '/';)
        rest[--size] = '\0';
    char *path = rest + strcspn(rest, "/");
    if (path[strspn(path, TOW_NAME_BYTES "/~")])
        return tow_fail(TOW_ERR_INVALID, "its path may hold only letters, digits and -._~/");
    tow_text_copy(url->path, sizeof(url->path), path);
    *path = '\0';
    return read_host(rest, url);
}

tow_status tow_object_check_authorities(const struct tow_object_settings *settings)
{
    if (settings->ca_bundle && access(settings->ca_bundle, R_OK) != 0)
        return tow_fail_errno(TOW_ERR_INVALID, errno, "ca_bundle: cannot read %s",
                              settings->ca_bundle);
    return TOW_OK;
}

void tow_object_settings_free(struct tow_object_settings *settings)
{
    free(settings->ca_bundle);
    free(settings->proxy);
}
