#include "exchange/options.h"

#include "base/error.h"
#include "base/parse.h"
#include "base/settings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ETCD_PORT = 2379
};

static tow_status read_path(const char *text, void *field)
{
    /* The text is left out in case it is the key itself. */
    if (access(text, R_OK) != 0)
        return tow_fail_errno(TOW_ERR_INVALID, errno, "cannot read the file that it names");
    return tow_setting_text(text, field);
}

static tow_status read_lease(const char *text, void *field)
{
    return tow_setting_span(text, 1000, field);
}

static tow_status read_wait(const char *text, void *field)
{
    return tow_setting_span(text, 0, field);
}

#define FIELD(name) offsetof(struct tow_options, name)

static const struct tow_known_setting known[] = {
    /* No variable, since every agent of the process would then ask for the same port. */
    {"listen", NULL, tow_setting_text, FIELD(listen)},
    {"bind", "TOW_BIND", tow_setting_text, FIELD(bind)},
    {"discovery_timeout", "TOW_DISCOVERY_TIMEOUT", tow_setting_timeout, FIELD(timeout_ns)},
    {"etcd_endpoints", "NIXL_ETCD_ENDPOINTS", tow_setting_text, FIELD(etcd)},
    {"etcd_namespace", "NIXL_ETCD_NAMESPACE", tow_setting_text, FIELD(space)},
    {"etcd_lease", "TOW_ETCD_LEASE", read_lease, FIELD(lease_ns)},
    {"etcd_wait", "TOW_ETCD_WAIT", read_wait, FIELD(wait_ns)},
    {"etcd_cacert", "TOW_ETCD_CACERT", read_path, FIELD(ca_file)},
    {"etcd_cert", "TOW_ETCD_CERT", read_path, FIELD(cert_file)},
    {"etcd_key", "TOW_ETCD_KEY", read_path, FIELD(key_file)},
};

static tow_status parse_endpoint(char *item, bool secure, char *url)
{
    char *rest = item, *separator = strstr(item, "://"), host[256];
    if (separator) {
        *separator = '\0';
        if (!tow_word_in(item, "http https"))
            return tow_fail(TOW_ERR_INVALID, "\"%s\" is neither http nor https", item);
        secure = tow_word_in(item, "https");
        rest = separator + strlen("://");
    }
    size_t length = strcspn(rest, "/?#");
    if (length == 0 || rest[length + strspn(rest + length, "/")])
        return tow_fail(TOW_ERR_INVALID, "\"%s\" is not a host with an optional port", rest);
    rest[length] = '\0';
    uint16_t port = ETCD_PORT;
    tow_status status = tow_parse_host(rest, host, sizeof(host), &port);
    if (status != TOW_OK)
        return status;
    if (!*host)
        return tow_fail(TOW_ERR_INVALID, "\"%s\" has no host", rest);
    bool v6 = strchr(host, ':');
    snprintf(url, TOW_ENDPOINT_TEXT, "%s://%s%s%s:%u", secure ? "https" : "http", v6 ? "[" : "",
             host, v6 ? "]" : "", port);
    return TOW_OK;
}

static tow_status parse_endpoints(struct tow_endpoints *endpoints, const char *text, bool secure)
{
    /* Checked first, so that no later message quotes a password. */
    if (strchr(text, '@'))
        return tow_fail(TOW_ERR_INVALID, "a user name or password is not supported");
    endpoints->urls = calloc(TOW_ENDPOINTS_MAX, sizeof(*endpoints->urls));
    if (!endpoints->urls)
        return tow_fail_memory();
    char item[TOW_ENDPOINT_TEXT];
    tow_status status;
    while ((status = tow_parse_item(&text, item, sizeof(item))) == TOW_OK) {
        if (endpoints->count == TOW_ENDPOINTS_MAX)
            return tow_fail(TOW_ERR_LIMIT, "there are more than %d", TOW_ENDPOINTS_MAX);
        status = parse_endpoint(item, secure, endpoints->urls[endpoints->count++]);
        if (status != TOW_OK)
            return status;
    }
    if (status < 0)
        return status;
    return endpoints->count ? TOW_OK : tow_fail(TOW_ERR_INVALID, "the list is empty");
}

static tow_status finish_etcd(struct tow_options *options)
{
    if (options->key_file && !options->cert_file)
        return tow_fail(TOW_ERR_INVALID, "etcd_key is set without etcd_cert");
    bool secure = options->ca_file || options->cert_file;
    tow_status status = parse_endpoints(&options->endpoints, options->etcd, secure);
    if (status != TOW_OK)
        return tow_fail(status, "etcd_endpoints (NIXL_ETCD_ENDPOINTS): %s", tow_last_error());
    return options->space ? TOW_OK : tow_setting_text("/nixl/agents/", &options->space);
}

tow_status tow_options_read(struct tow_options *options, const tow_setting *given)
{
    *options = (struct tow_options){
        .timeout_ns = 10 * TOW_SECOND, .lease_ns = 10 * TOW_SECOND, .wait_ns = 30 * TOW_SECOND};
    tow_status status = tow_settings_apply(known, TOW_COUNT(known), given, options);
    for (; status == TOW_OK && given && given->key; given++)
        options->bind_is_given |= tow_word_in(given->key, "bind") && given->value && *given->value;
    if (status == TOW_OK && options->etcd)
        status = finish_etcd(options);
    if (status != TOW_OK)
        tow_options_free(options);
    return status;
}

void tow_options_free(struct tow_options *options)
{
    free(options->listen);
    free(options->bind);
    free(options->etcd);
    free(options->space);
    free(options->ca_file);
    free(options->cert_file);
    free(options->key_file);
    free(options->endpoints.urls);
    *options = (struct tow_options){0};
}
